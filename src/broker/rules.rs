//! The time, and the broker's settings that decide how long things wait.

use crate::model::{GroupSettings, Timestamp};
use crate::store::fact::{Due, Wait};

/// The index of the delay level that a first retry waits.
const FIRST_RETRY_LEVEL: usize = 2;
const ORDERED_RETRY_WAIT_MS: u64 = 1000;

/// The time by two clocks, which agree when the broker starts. Both are rounded down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    /// For what is stored or shown, and for timers set to an instant.
    pub wall: Timestamp,
    /// For every other wait. It never steps.
    pub steady: Timestamp,
}

impl Now {
    /// By the clock that is behind, so that a step of the other ends nothing early.
    pub fn earlier(self) -> Timestamp {
        self.wall.min(self.steady)
    }

    /// When a wait that starts now is surely over.
    pub fn due_after(self, wait_ms: u64) -> Due {
        let wait_ms = wait_ms + u64::from(wait_ms > 0);
        Due { wall: self.wall.after(wait_ms), steady: self.steady.after(wait_ms) }
    }
}

#[derive(Clone, Debug)]
pub struct Rules {
    /// At least one.
    pub delay_levels_ms: Vec<u64>,
    /// Takes the place of the ladder and of the ordered groups' second.
    pub retry_wait_ms: Option<u64>,
    pub timer_ms_max: u64,
    pub transaction_timeout_ms: u64,
    pub check_interval_ms: u64,
    pub checks_max: u32,
    /// For topics with no age of their own.
    pub retention_ms: u64,
    /// What topics, their queues and groups may take in memory, on all shards together.
    pub catalog_bytes_max: usize,
    /// From here on, for each shard.
    pub transactions_max: usize,
    pub streams_max: usize,
    pub idempotency_keys_max: usize,
}

impl Rules {
    /// How long a message waits after its `attempts`th failure.
    pub fn retry_wait(&self, settings: &GroupSettings, attempts: u32) -> (Wait, u64) {
        let (step, own) = (attempts.saturating_sub(1) as usize, &settings.retry_waits_ms);
        let ordered = settings.ordered.then_some(ORDERED_RETRY_WAIT_MS);
        match own.get(step).or(own.last()).copied().or(self.retry_wait_ms).or(ordered) {
            Some(wait_ms) => (Wait::RETRY, wait_ms),
            None => self.level(FIRST_RETRY_LEVEL + step),
        }
    }

    /// The delay level at `index`, or else the last.
    pub fn level(&self, index: usize) -> (Wait, u64) {
        let index = index.min(self.delay_levels_ms.len() - 1);
        (Wait::level(index), self.delay_levels_ms[index])
    }
}
