//! The idempotency keys that one shard's queues have seen within their topics' windows.

use crate::hashing::HashMap;
use crate::model::codec::Encode;
use crate::model::{Error, ErrorCode, QueueId, Result, Timestamp};
use crate::store::fact::Once;
use crate::store::index::{OnceRow, RunId};
use std::collections::BTreeMap;

/// At the limit, expired keys are looked for at most this often.
const SWEEP_PAUSE_MS: u64 = 1000;
const SWEEP_COUNT_MIN: usize = 1024;

#[derive(Debug, Default)]
pub struct OnceKeys {
    /// Applied and pending, each with its end by the steady clock.
    until: HashMap<(u64, u64), Timestamp>,
    sweep_count: usize,
    swept_at: Timestamp,
    /// The open generation's.
    recent: Vec<OnceRow>,
    /// The runs that hold the rest, each with the last of its ends. A checkpoint has only this list.
    pub runs: BTreeMap<RunId, Timestamp>,
}

/// Wide enough that two keys never share one by chance.
pub fn hash(queue: QueueId, key: &str) -> (u64, u64) {
    let hash = xxhash_rust::xxh3::xxh3_128(&[&queue.encoded()[..], key.as_bytes()].concat());
    ((hash >> 64) as u64, hash as u64)
}

impl OnceKeys {
    /// Takes a key for `window_ms`, and returns whether it is new.
    pub fn claim(
        &mut self,
        hash: (u64, u64),
        window_ms: u64,
        count_max: usize,
        now: Timestamp,
    ) -> Result<bool> {
        if self.until.get(&hash).is_some_and(|until| *until > now) {
            return Ok(false);
        }
        let is_full = self.until.len() >= count_max;
        if if is_full {
            now >= self.swept_at.after(SWEEP_PAUSE_MS)
        } else {
            self.until.len() >= self.sweep_count
        } {
            self.sweep(now);
        }
        if self.until.len() >= count_max {
            let message = format!(
                "a shard holds {count_max} idempotency keys, its limit: shorten a topic's window, or raise --memory"
            );
            return Err(Error::new(ErrorCode::Full, message));
        }
        self.until.insert(hash, now.after(window_ms));
        Ok(true)
    }

    fn sweep(&mut self, now: Timestamp) {
        self.until.retain(|_, until| *until > now);
        (self.sweep_count, self.swept_at) = (SWEEP_COUNT_MIN.max(2 * self.until.len()), now);
    }

    pub fn index(&mut self, row: OnceRow) {
        self.recent.push(row);
    }

    /// Takes a key from before the broker started.
    pub fn recall(&mut self, once: Once, started_at: Timestamp) {
        if once.until > started_at {
            self.until.insert(once.hash, once.until);
        }
    }

    /// Gives up the recent rows, which go into `run`.
    pub fn seal(&mut self, run: RunId, now: Timestamp) -> Vec<OnceRow> {
        self.runs.retain(|_, until| *until > now);
        self.runs.extend(self.recent.iter().map(|row| row.once.until).max().map(|until| (run, until)));
        std::mem::take(&mut self.recent)
    }
}
