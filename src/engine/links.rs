//! The channels between cores, and what travels on them.
//!
//! Each is single-producer, single-consumer, and carries batches. What is in them is bounded by the credit
//! that shards take when they admit a request.

use super::{Shard, errands::Errand};
use crate::broker::{Audience, Mark};
use crate::model::LogCounters;
use crate::runtime::{SharedReceiver, SharedSender, new_bounded};
use crate::store::index::Generation;
use crate::store::log::Submission;
use crate::store::record::Records;
use crate::store::{
    StoreError,
    checkpoint::{Checkpoint, Part},
};
use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{ops::Range, rc::Rc, sync::Arc};
use sync_wrapper::SyncWrapper;

const BATCHES_MAX: usize = 16;

pub enum ToWriter {
    Submit(Submitted),
    /// The shard's run for the generation that ends at `position` is durable, and this is its state there.
    Saved {
        position: u64,
        part: Part,
    },
    /// Parked records to say are due when they are, and the positions of those no longer to.
    Schedule {
        marks: Vec<Mark>,
        unmarks: Vec<u64>,
    },
    /// The shard has closed its connections. It still serves other shards.
    Drained,
    Failed(StoreError),
    Errand(Errand),
}

#[derive(Default)]
pub struct Submitted {
    pub records: Submission,
    pub requests: usize,
    /// The records that other shards must apply too.
    pub shared: Vec<(Range<usize>, Audience)>,
}

pub enum ToShard {
    /// Always first, with the position up to which the log is indexed.
    Restore(Arc<Checkpoint>, u64),
    /// The records so far were from before the restored state, and were only to be indexed.
    Restored,
    /// The replay is over.
    Open,
    /// Records to apply. With `own`, they are the shard's oldest submission that was still pending.
    Committed {
        records: Records,
        own: bool,
    },
    /// The log has reached this position. Lets a quiet shard free its part of the tail cache.
    Advanced(u64),
    /// Everything up to the generation's end has been sent: seal it and save.
    Checkpoint(Generation),
    /// The positions of parked records that are due, in order.
    Due(Vec<u64>),
    Thinned(Arc<Thinned>),
    /// For shard 0: the log has grown by enough for it to look at what holds the disk.
    Survey,
}

pub enum FromKeeper {
    /// Much has expired since the last.
    WantsCheckpoint,
    Thinned(Arc<Thinned>),
    /// It ends with the cause, once the writer has.
    Failed,
}

/// Files have been replaced. These generations have new runs, and those have nothing left. Both are sorted.
pub struct Thinned {
    pub thinned: Vec<u32>,
    pub emptied: Vec<u32>,
}

/// Each checkpoint as it is published. The first says that the log is recovered, and may be none.
pub type ToKeeper = Option<Arc<Checkpoint>>;

pub struct KeeperLinks {
    pub from_writer: UnboundedReceiver<ToKeeper>,
    pub to_writer: UnboundedSender<FromKeeper>,
}

/// Work for another shard.
pub type Job = Box<dyn FnOnce(&Rc<Shard>) + Send>;

pub struct ToPeer {
    /// The receiver first catches up to this catalog version, so it knows every id in the jobs.
    pub catalog_version: u64,
    /// Wrapped because glommio's channel asks for `Sync`, which a job, run once by one shard, does not need.
    pub jobs: SyncWrapper<Vec<Job>>,
}

pub struct ShardLinks {
    pub to_writer: SharedSender<Vec<ToWriter>>,
    pub from_writer: SharedReceiver<Vec<ToShard>>,
    /// With each peer's number.
    pub to_peers: Vec<(usize, SharedSender<ToPeer>)>,
    pub from_peers: Vec<SharedReceiver<ToPeer>>,
}

pub struct WriterLinks {
    pub to_keeper: UnboundedSender<ToKeeper>,
    pub from_keeper: UnboundedReceiver<FromKeeper>,
    /// By shard.
    pub to_shards: Vec<SharedSender<Vec<ToShard>>>,
    pub from_shards: Vec<SharedReceiver<Vec<ToWriter>>>,
}

pub fn connect(shards: usize) -> (WriterLinks, KeeperLinks, Vec<ShardLinks>) {
    let ((to_keeper, from_writer), (to_writer, from_keeper)) = (unbounded(), unbounded());
    let keeper = KeeperLinks { from_writer, to_writer };
    let mut writer = WriterLinks { to_keeper, from_keeper, to_shards: Vec::new(), from_shards: Vec::new() };
    let mut all = Vec::with_capacity(shards);
    for _ in 0..shards {
        let ((to_writer, from_shard), (to_shard, from_writer)) =
            (new_bounded(BATCHES_MAX), new_bounded(BATCHES_MAX));
        writer.to_shards.push(to_shard);
        writer.from_shards.push(from_shard);
        all.push(ShardLinks { to_writer, from_writer, to_peers: Vec::new(), from_peers: Vec::new() });
    }
    for from in 0..shards {
        for to in (0..shards).filter(|to| *to != from) {
            let (sender, receiver) = new_bounded(BATCHES_MAX);
            all[from].to_peers.push((to, sender));
            all[to].from_peers.push(receiver);
        }
    }
    (writer, keeper, all)
}

/// Written by the writer once a frame, and read only for a status request.
#[derive(Default)]
pub struct SharedCounters([AtomicU64; 4]);

impl SharedCounters {
    pub fn add(&self, LogCounters { messages, frames, syncs, bytes }: LogCounters) {
        for (counter, amount) in self.0.iter().zip([messages, frames, syncs, bytes]) {
            counter.fetch_add(amount, Relaxed);
        }
    }

    pub fn get(&self) -> LogCounters {
        let [messages, frames, syncs, bytes] = self.0.each_ref().map(|counter| counter.load(Relaxed));
        LogCounters { messages, frames, syncs, bytes }
    }
}
