//! Taking checkpoints while the log goes on.
//!
//! A marker goes down every shard's stream at one position. The checkpoint is published once every shard
//! has saved its part, and the log is durable up to there.

use super::{Result, Shards};
use crate::engine::cores::Common;
use crate::engine::links::{ToShard, ToWriter};
use crate::runtime;
use crate::store::checkpoint::Checkpoint;
use crate::store::index::Generation;
use crate::store::log::Tip;
use bytes::Bytes;
use futures_lite::future::{self, BoxedLocal, FutureExt};
use std::task::{Context, Poll, ready};
use std::{collections::VecDeque, sync::Arc};

/// Each holds its index entries in memory, so past this the log waits.
pub const UNPUBLISHED_MAX: usize = 2;

pub struct Checkpoints {
    common: Arc<Common>,
    generations: Vec<Generation>,
    /// Where the open generation starts, and how many records it has.
    start: Tip,
    records: usize,
    durable: u64,
    gathering: VecDeque<Gathering>,
    publishing: Option<BoxedLocal<Result<()>>>,
}

struct Gathering {
    generation: Generation,
    parts: Vec<Option<Bytes>>,
}

impl Checkpoints {
    pub fn after(last: &Checkpoint, common: Arc<Common>) -> Self {
        let (generations, gathering) = (last.generations.clone(), VecDeque::new());
        Self { common, generations, start: last.tip, records: 0, durable: 0, gathering, publishing: None }
    }

    pub fn note_durable(&mut self, position: u64) {
        self.durable = self.durable.max(position);
    }

    /// Notes a frame whose records the shards are about to get, and begins a checkpoint if one is due.
    pub async fn note_frame(&mut self, records: usize, tip: Tip, shards: &mut Shards) -> Result<()> {
        self.records += records;
        let sizes = self.common.sizes;
        if self.records >= sizes.generation_records || tip.position - self.start.position >= sizes.generation
        {
            return self.begin(tip, shards).await;
        }
        shards.flush().await
    }

    /// Ends the open generation at `end`. The shards must have been given everything before it.
    pub async fn begin(&mut self, end: Tip, shards: &mut Shards) -> Result<()> {
        let generation = Generation { start: self.start, end, shards: shards.count() as u32 };
        (self.start, self.records) = (end, 0);
        self.gathering.push_back(Gathering { generation, parts: vec![None; shards.count()] });
        shards.tell_all(|| ToShard::Checkpoint(generation));
        shards.flush().await
    }

    pub fn unpublished(&self) -> usize {
        self.gathering.len() + usize::from(self.publishing.is_some())
    }

    /// Whether a checkpoint waits for the log to be synced.
    pub fn awaits_sync(&self) -> bool {
        self.gathering.back().is_some_and(|newest| newest.generation.end.position > self.durable)
    }

    pub fn note_saved(&mut self, shard: usize, position: u64, state: Bytes) {
        let gathering = self.gathering.iter_mut().find(|it| it.generation.end.position == position);
        gathering.expect("shards save only when asked").parts[shard] = Some(state);
    }

    /// Ready each time that a checkpoint has been published.
    pub fn poll_published(&mut self, context: &mut Context) -> Poll<Result<()>> {
        let complete =
            |it: &mut Gathering| it.generation.end.position <= self.durable && !it.parts.contains(&None);
        if self.publishing.is_none()
            && let Some(Gathering { generation, parts }) = self.gathering.pop_front_if(complete)
        {
            self.generations.push(generation);
            let (generations, parts) = (self.generations.clone(), parts.into_iter().flatten().collect());
            let (checkpoint, disk) =
                (Checkpoint { tip: generation.end, generations, parts }, self.common.disk.clone());
            self.publishing = Some(
                runtime::spawn_local(async move { Ok(checkpoint.publish(&*disk).await?) }).boxed_local(),
            );
        }
        let Some(publishing) = &mut self.publishing else { return Poll::Pending };
        let result = ready!(publishing.poll(context));
        self.publishing = None;
        Poll::Ready(result)
    }

    /// Waits until at most `unpublished` remain. For when no request is being served.
    pub async fn settle(&mut self, unpublished: usize, shards: &mut Shards) -> Result<()> {
        while self.unpublished() > unpublished {
            future::poll_fn(|context| {
                while let Poll::Ready((shard, mail)) = shards.poll_mail(context)? {
                    for item in mail {
                        match item {
                            ToWriter::Saved { position, state } => self.note_saved(shard, position, state),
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
