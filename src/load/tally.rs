//! What one thread has measured. Threads share nothing but a gauge until they end.

use super::{Latency, window::Window};
use crate::model;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Messages that completed in one way.
#[derive(Debug, Default)]
pub struct Completions {
    /// One sample for each message after the warm-up.
    pub latency: Latency,
    /// When the last of them completed.
    pub last_at: u64,
    /// Messages so far, warm-up included, for another thread to watch.
    pub gauge: Arc<AtomicU64>,
}

/// One thread's measurements.
#[derive(Debug, Default)]
pub struct Tally {
    pub acknowledged: Completions,
    pub received: Completions,
    /// Messages in requests that failed, warm-up included.
    pub errors: Arc<AtomicU64>,
    /// Messages that a consumer failed on purpose. They are not measured, but show that the broker answers.
    pub failed: Arc<AtomicU64>,
    pub first_error: Option<model::Error>,
    /// How long messages that were never sent had been due when the run gave up on them.
    pub unsent: Latency,
    /// How late this thread made requests that nothing else was holding back.
    pub lateness: Latency,
    /// Whether a connection stopped because it had sent its share of the data, or found no more to lease.
    pub data_ran_out: bool,
    /// The thread's CPU time over its lifetime; after a merge, the busiest thread's.
    pub cpu_share: f64,
}

impl Completions {
    /// Notes `messages` that completed at `now` and each took `nanos`.
    #[inline]
    pub fn record(&mut self, window: &Window, now: u64, nanos: u64, messages: u64) {
        // Only this thread writes the gauge, which spares the cost of an atomic addition.
        self.gauge.store(self.gauge.load(Relaxed) + messages, Relaxed);
        if now >= window.opens() && messages > 0 {
            self.latency.record(nanos, messages);
            self.last_at = now;
        }
    }

    /// Notes `messages` that were `due` after a `wait`. The wait is taken off the time of their arrival,
    /// so that the window holds as many arrivals as sends.
    #[inline]
    pub fn record_due(&mut self, window: &Window, now: u64, (due, wait): (u64, u64), messages: u64) {
        self.record(window, now.saturating_sub(wait), now.saturating_sub(due), messages);
    }

    fn merge(&mut self, other: &Self) {
        self.latency.merge(&other.latency);
        self.last_at = self.last_at.max(other.last_at);
    }
}

impl Tally {
    pub fn record_error(&mut self, error: model::Error, messages: u64) {
        self.errors.fetch_add(messages, Relaxed);
        self.first_error.get_or_insert(error);
    }

    pub fn merge(&mut self, other: Self) {
        self.acknowledged.merge(&other.acknowledged);
        self.received.merge(&other.received);
        self.errors.fetch_add(other.errors.load(Relaxed), Relaxed);
        self.first_error = self.first_error.take().or(other.first_error);
        self.unsent.merge(&other.unsent);
        self.lateness.merge(&other.lateness);
        self.data_ran_out |= other.data_ran_out;
        self.cpu_share = self.cpu_share.max(other.cpu_share);
    }
}
