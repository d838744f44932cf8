//! The run's clock, and the part of the run that is measured.

use crate::model::Timestamp;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

/// Shared by all threads. Times are nanoseconds into the run, and the window's ends only move earlier.
#[derive(Debug)]
pub struct Window {
    origin: Instant,
    /// The wall clock's reading since the epoch, taken after `origin`, so that it makes nothing look early.
    wall_origin: Duration,
    length: u64,
    opens: AtomicU64,
    closes: AtomicU64,
}

impl Window {
    /// Starts the clock.
    pub fn start(warmup: Duration, duration: Duration) -> Self {
        let (opens, length) = (warmup.as_nanos() as u64, duration.as_nanos() as u64);
        let (origin, wall_origin) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        Self { origin, wall_origin, length, opens: opens.into(), closes: (opens + length).into() }
    }

    #[inline]
    pub fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    pub fn instant(&self, time: u64) -> Instant {
        self.origin + Duration::from_nanos(time)
    }

    /// When the wall clock shows `time`.
    #[inline]
    pub fn time_of(&self, time: Timestamp) -> u64 {
        Duration::from_millis(time.0).saturating_sub(self.wall_origin).as_nanos() as u64
    }

    /// When the warm-up ends. What completes from then on is measured.
    #[inline]
    pub fn opens(&self) -> u64 {
        self.opens.load(Relaxed)
    }

    /// When the last request may start.
    #[inline]
    pub fn closes(&self) -> u64 {
        self.closes.load(Relaxed)
    }

    /// Cuts the warm-up short, if it is still on.
    #[inline]
    pub fn open_by(&self, now: u64) {
        if now < self.opens() {
            self.opens.fetch_min(now, Relaxed);
            self.close_by(now + self.length);
        }
    }

    /// Cuts the run short, if it is still on.
    pub fn close_by(&self, now: u64) {
        self.closes.fetch_min(now, Relaxed);
    }
}
