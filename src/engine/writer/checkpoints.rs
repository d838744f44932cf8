//! Taking checkpoints while the log goes on.
//!
//! A marker goes down every shard's stream at one position. The checkpoint is published once every shard
//! has saved its part, and the log is durable up to there.

use super::{Result, Shards};
use crate::engine::cores::Common;
use crate::engine::links::{ToKeeper, ToShard, ToWriter};
use crate::runtime;
use crate::store::checkpoint::{Checkpoint, Part};
use crate::store::index::Generation;
use crate::store::log::{LogId, Tip};
use futures_channel::mpsc::UnboundedSender;
use futures_lite::future::{self, BoxedLocal, FutureExt};
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::{collections::VecDeque, sync::Arc};

/// Each holds its index entries in memory, so past this the log waits.
pub const UNPUBLISHED_MAX: usize = 2;

pub struct Checkpoints {
    common: Arc<Common>,
    log: LogId,
    generations: Vec<Generation>,
    /// The open generation's number, where it starts, and how many records it has.
    number: u32,
    start: u64,
    records: usize,
    durable: u64,
    gathering: VecDeque<Gathering>,
    publishing: Option<BoxedLocal<Result<Arc<Checkpoint>>>>,
    /// The newest that has been published, until the keeper has it.
    unshared: ToKeeper,
    keeper: Option<UnboundedSender<ToKeeper>>,
}

struct Gathering {
    generation: Generation,
    /// `None` for a generation from before the snapshot, where the shards' state is not that of its end.
    tip: Option<Tip>,
    parts: Vec<Option<Part>>,
}

impl Checkpoints {
    /// Goes on from `last`, which was published if it `is_indexed`.
    pub fn after(last: &Arc<Checkpoint>, is_indexed: bool, common: Arc<Common>) -> Self {
        Self {
            common,
            log: last.tip.log,
            generations: last.generations.clone(),
            number: last.next_generation,
            start: if is_indexed { last.tip.position } else { 0 },
            records: 0,
            durable: 0,
            gathering: VecDeque::new(),
            publishing: None,
            unshared: is_indexed.then(|| last.clone()),
            keeper: None,
        }
    }

    /// Starts the keeper on the newest checkpoint, or with `None` ends it.
    pub fn share_with(&mut self, keeper: Option<UnboundedSender<ToKeeper>>) {
        self.keeper = keeper;
        self.keeper.iter().for_each(|keeper| _ = keeper.unbounded_send(self.unshared.take()));
    }

    /// Forgets the generations that thinning has left nothing of, which are sorted.
    pub fn forget(&mut self, emptied: &[u32]) {
        self.generations.retain(|it| emptied.binary_search(&it.number).is_err());
    }

    pub fn note_durable(&mut self, position: u64) {
        self.durable = self.durable.max(position);
    }

    /// Notes a frame whose records the shards are about to get, and begins a checkpoint if one is due.
    pub async fn note_frame(&mut self, records: usize, tip: Tip, shards: &mut Shards) -> Result<()> {
        self.note_records(records);
        if self.is_due(tip.position) { self.begin(tip, shards).await } else { shards.flush().await }
    }

    pub fn note_records(&mut self, records: usize) {
        self.records += records;
    }

    /// Whether the open generation is as large as one may be, if it ends at `position`.
    pub fn is_due(&self, position: u64) -> bool {
        self.records >= self.common.sizes.generation_records
            || position - self.start >= self.common.sizes.generation
    }

    /// Ends the open generation at `end`, unless it is empty. The shards must have been given everything before it.
    pub async fn begin(&mut self, end: Tip, shards: &mut Shards) -> Result<()> {
        self.common.space.freed_at_checkpoint.store(self.common.space.freed.load(Relaxed), Relaxed);
        self.seal(end.position, Some(end), shards).await
    }

    /// As [`Self::begin`]. With no `tip` there are only runs, and no checkpoint.
    pub async fn seal(&mut self, end: u64, tip: Option<Tip>, shards: &mut Shards) -> Result<()> {
        if end > self.start {
            let (Self { number, start, log, .. }, checksum) =
                (&*self, tip.map_or(0, |tip| tip.last_checksum));
            let generation = Generation {
                number: *number,
                start: *start,
                end,
                shards: shards.count() as u32,
                log: *log,
                checksum,
            };
            (self.number, self.start, self.records) = (self.number + 1, end, 0);
            self.gathering.push_back(Gathering { generation, tip, parts: vec![None; shards.count()] });
            shards.tell_all(|| ToShard::Checkpoint(generation));
        }
        shards.flush().await
    }

    pub fn unpublished(&self) -> usize {
        self.gathering.len() + usize::from(self.publishing.is_some())
    }

    /// Whether a checkpoint waits for the log to be synced.
    pub fn awaits_sync(&self) -> bool {
        self.gathering.back().is_some_and(|newest| newest.generation.end > self.durable)
    }

    pub fn note_saved(&mut self, shard: usize, position: u64, part: Part) {
        let gathering = self.gathering.iter_mut().find(|it| it.generation.end == position);
        gathering.expect("shards save only when asked").parts[shard] = Some(part);
    }

    /// Ready each time that a checkpoint has been published.
    pub fn poll_published(&mut self, context: &mut Context) -> Poll<Result<()>> {
        let complete =
            |it: &mut Gathering| it.generation.end <= self.durable && it.parts.iter().all(Option::is_some);
        if self.publishing.is_none()
            && let Some(Gathering { generation, tip, parts }) = self.gathering.pop_front_if(complete)
        {
            self.generations.push(generation);
            let Some(tip) = tip else { return Poll::Ready(Ok(())) };
            let (generations, parts) = (self.generations.clone(), parts.into_iter().flatten().collect());
            let checkpoint = Checkpoint { tip, generations, next_generation: generation.number + 1, parts };
            let common = self.common.clone();
            let publish = async move {
                common.patiently(async || checkpoint.publish(&*common.disk).await).await?;
                Ok(Arc::new(checkpoint))
            };
            self.publishing = Some(runtime::spawn_local(publish).boxed_local());
        }
        let Some(publishing) = &mut self.publishing else { return Poll::Pending };
        let published = ready!(publishing.poll(context));
        (self.publishing, self.unshared) = (None, Some(published?));
        self.keeper.iter().for_each(|keeper| _ = keeper.unbounded_send(self.unshared.take()));
        Poll::Ready(Ok(()))
    }

    /// Waits until at most `unpublished` remain. For when no request is being served.
    pub async fn settle(&mut self, unpublished: usize, shards: &mut Shards) -> Result<()> {
        while self.unpublished() > unpublished {
            future::poll_fn(|context| {
                while let Poll::Ready((shard, mail)) = shards.poll_mail(context)? {
                    for item in mail {
                        match item {
                            ToWriter::Saved { position, part } => self.note_saved(shard, position, part),
                            ToWriter::Failed(cause) => return Poll::Ready(Err(cause.into())),
                            // From a request whose connection was closed on it. Nobody was told that it is stored.
                            ToWriter::Submit(_)
                            | ToWriter::Schedule { .. }
                            | ToWriter::Drained
                            | ToWriter::Errand(_) => {}
                        }
                    }
                }
                self.poll_published(context)
            })
            .await?;
        }
        Ok(())
    }
}
