//! The ConsumeQueue: from a queue's offsets and times to log positions.
//!
//! A queue's newest entries are in memory, in its [`QueueIndex`]. Each checkpoint ends a [`Generation`]:
//! every shard then seals its entries into one immutable, sorted run. Runs are caches, and one that is
//! missing or damaged is rebuilt from the log when it is next needed.

mod archive;
mod entry;
mod queue;
mod run;

pub use archive::{Archive, Generation, remove_strays};
pub use entry::{Entry, Extent, Target};
pub use queue::{Place, QueueIndex};

use crate::model::QueueId;

pub const FOLDER: &str = "index";

/// Which of `shards` owns a queue. Consecutive queues go to consecutive shards, and topics are staggered.
pub fn owner(queue: QueueId, shards: usize) -> usize {
    (queue.topic.0 as usize + queue.index as usize) % shards
}
