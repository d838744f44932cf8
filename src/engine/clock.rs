//! The broker's two clocks.

use crate::broker::Now;
use crate::model::Timestamp;
use crate::runtime;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

const NANOS_A_MILLISECOND: i128 = 1_000_000;

/// Moves the wall clock that a broker sees, for tests. Clones move the same one.
#[derive(Clone, Debug, Default)]
pub struct ClockOffset(Arc<AtomicI64>);

impl ClockOffset {
    /// Steps it forward, or back if `milliseconds` is negative.
    pub fn step(&self, milliseconds: i64) {
        self.0.fetch_add(milliseconds, Relaxed);
    }

    fn wall_nanos(&self) -> i128 {
        let since_epoch = runtime::wall_time().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        since_epoch.as_nanos() as i128 + i128::from(self.0.load(Relaxed)) * NANOS_A_MILLISECOND
    }
}

pub struct Clock {
    offset: ClockOffset,
    started: Instant,
    started_nanos: i128,
}

impl Clock {
    pub fn new(offset: ClockOffset) -> Self {
        // The wall clock is read first, so that the steady one is never ahead of it.
        let started_nanos = offset.wall_nanos();
        Self { offset, started: runtime::now(), started_nanos }
    }

    pub fn started_at(&self) -> Timestamp {
        timestamp(self.started_nanos)
    }

    #[inline]
    pub fn now(&self) -> Now {
        Now { wall: timestamp(self.offset.wall_nanos()), steady: timestamp(self.steady_nanos()) }
    }

    /// How long it is until `time` by the steady clock.
    pub fn until_steady(&self, time: Timestamp) -> Duration {
        until(time, self.steady_nanos())
    }

    pub fn until_wall(&self, time: Timestamp) -> Duration {
        until(time, self.offset.wall_nanos())
    }

    #[inline]
    fn steady_nanos(&self) -> i128 {
        self.started_nanos + (runtime::now() - self.started).as_nanos() as i128
    }
}

#[inline]
fn timestamp(nanos: i128) -> Timestamp {
    Timestamp(u64::try_from(nanos).unwrap_or_default() / NANOS_A_MILLISECOND as u64)
}

fn until(time: Timestamp, now_nanos: i128) -> Duration {
    Duration::from_nanos(
        (i128::from(time.0) * NANOS_A_MILLISECOND - now_nanos).clamp(0, u64::MAX.into()) as u64
    )
}
