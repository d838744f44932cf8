//! Indexes: from a queue's offsets and times, and from keys and ids, to log positions.
//!
//! The newest entries are in memory. Each checkpoint ends a [`Generation`]: every shard then seals its
//! entries into immutable runs, one for each kind of [`Row`]. Runs are caches, and one that is missing or
//! damaged is rebuilt from the log when it is next needed.

mod archive;
mod entry;
mod queue;
mod rows;
mod run;
mod search;

pub use archive::{Archive, Generation, RunId, remove_strays};
pub use entry::{Entry, Extent, Target};
pub use queue::{Place, QueueIndex, SavedIndex};
pub use rows::{KeyRow, OnceRow, ParkedRow, QueueRow, Row, Runs};

use crate::model::QueueId;

#[cfg(any(test, fuzzing))]
pub mod formats {
    pub use super::run::{PAGE_BYTES, Page, Seed, encode, page_rows};
}

pub const FOLDER: &str = "index";

/// Which of `shards` owns a queue. Consecutive queues go to consecutive shards, and topics are staggered.
pub fn owner(queue: QueueId, shards: usize) -> usize {
    (queue.topic.0 as usize + queue.index as usize) % shards
}
