//! Finding what is live in each generation, and choosing the files to thin.

use super::{Keeper, TICK};
use crate::broker::{Estimates, Holdings};
use crate::store::checkpoint::Checkpoint;
use crate::store::index::{Archive, Generation, OnceRow, QueueRow, RunId};
use crate::store::log::{Log, LogFile, LogFiles, Snapshot};
use crate::store::record::Spot;
use crate::store::{Result, StoreError};
use std::cell::OnceCell;
use std::sync::{Arc, atomic::Ordering::Relaxed};

/// It reads each run from end to end, so it has no use for more.
const INDEX_CACHE_BYTES: usize = 64 << 10;
/// What is left of a record that is kept for its idempotency key.
const KEY_RECORD_BYTES: u64 = 64;

pub(super) struct Reclaimer<'a> {
    pub keeper: &'a Keeper,
    pub archive: Archive,
    pub files: LogFiles,
    pub estimates: Estimates,
    pub checkpoint: Arc<Checkpoint>,
    /// The checkpoint's, once they are needed.
    holdings: OnceCell<Holdings>,
    /// Whether the snapshot is the checkpoint's.
    is_restated: bool,
    next_generation: u32,
}

impl<'a> Reclaimer<'a> {
    pub async fn run(keeper: &'a Keeper) -> Result<()> {
        let (common, has_news) = (&keeper.common, || keeper.published.borrow().is_some());
        keeper.news.until(|| has_news() || keeper.has_ended.get()).await;
        let Some(checkpoint) = keeper.published.borrow().clone() else { return Ok(()) };
        let mut reclaimer = Self {
            keeper,
            archive: Archive::new(common.disk.clone(), common.layout.clone(), INDEX_CACHE_BYTES),
            files: LogFiles::new(common.disk.clone(), common.layout.clone()),
            estimates: Estimates::default(),
            checkpoint,
            holdings: OnceCell::new(),
            is_restated: false,
            next_generation: 0,
        };
        reclaimer.mend_snapshot().await.or_else(StoreError::unless_no_space)?;
        while keeper.pause(TICK, has_news).await {
            match reclaimer.reclaim().await {
                Err(cause) if cause.is_no_space() => common.note_no_space().await?,
                result => result?,
            }
            reclaimer.holdings.take();
        }
        Ok(())
    }

    /// A start from a checkpoint does not read the snapshot, so its loss could go unseen until it is needed.
    async fn mend_snapshot(&mut self) -> Result<()> {
        let common = &self.keeper.common;
        let log =
            Log { disk: common.disk.clone(), id: self.checkpoint.tip.log, files: common.layout.files() };
        match Snapshot::load(&log).await {
            Err(cause)
                if cause.unreadable_file().is_some()
                    || matches!(cause, StoreError::MissingSegment { .. }) =>
            {
                tracing::error!("writing the snapshot again from the checkpoint: {cause}");
                self.restate().await
            }
            loaded => loaded.map(drop),
        }
    }

    async fn restate(&mut self) -> Result<()> {
        if !self.is_restated {
            self.checkpoint.snapshot().publish(&*self.keeper.common.disk).await?;
            self.is_restated = true;
        }
        Ok(())
    }

    pub fn holdings(&self) -> &Holdings {
        self.holdings
            .get_or_init(|| Holdings::of(&self.checkpoint.parts, self.keeper.common.clock.now().earlier()))
    }

    /// Thins until nothing more is worth it. Between two files, it goes over to any newer checkpoint.
    async fn reclaim(&mut self) -> Result<()> {
        let common = &self.keeper.common;
        while !self.keeper.has_ended.get() {
            let published = self.keeper.published.take();
            let is_new = published.map(|checkpoint| self.take(checkpoint)).is_some();
            let mut closed = common.layout.files();
            closed.retain(|file| file.end <= self.checkpoint.tip.position);
            if is_new && !closed.is_empty() {
                self.estimate().await?;
            }
            let (urgency, room_bytes) = (common.space.urgency(), common.space.available_bytes());
            let Some(job) = self.estimates.plan(&closed, urgency, room_bytes, common.sizes.segment / 2)
            else {
                break;
            };
            self.restate().await?;
            let thinned = self.thin(&job).await;
            self.files.close_replaced();
            match thinned {
                Ok(file) => {
                    let before: u64 = job.files.iter().map(|file| file.bytes).sum();
                    tracing::debug!(
                        before,
                        after = file.bytes,
                        live = job.live_bytes,
                        "thinned into {}",
                        file.name()
                    );
                    common.space.reclaimed.fetch_add(before.saturating_sub(file.bytes), Relaxed);
                    common.measure().await?;
                }
                Err(StoreError::Expired { .. }) if self.keeper.has_ended.get() => {}
                Err(cause)
                    if cause.unreadable_file().is_some() || matches!(cause, StoreError::Expired { .. }) =>
                {
                    tracing::error!("a file is kept whole for now: {cause}");
                    let is_named =
                        |file: &&LogFile| cause.unreadable_file() == Some(&common.disk.path(&file.name()));
                    self.estimates.note_damaged(*job.files.iter().find(is_named).unwrap_or(&job.seed));
                }
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }

    fn take(&mut self, checkpoint: Arc<Checkpoint>) {
        let new = &checkpoint.generations
            [checkpoint.generations.partition_point(|it| it.number < self.next_generation)..];
        self.archive.extend(new);
        new.iter().for_each(|generation| self.estimates.add(*generation));
        self.next_generation = checkpoint.next_generation;
        (self.checkpoint, self.holdings, self.is_restated) = (checkpoint, OnceCell::new(), false);
    }

    /// Makes estimates again until they are near what the shards have live.
    async fn estimate(&mut self) -> Result<()> {
        let held_bytes: u64 = self.checkpoint.parts.iter().map(|part| part.held_bytes).sum();
        let tolerated = (self.keeper.common.sizes.segment / 16).min(held_bytes / 8);
        if self.estimates.excess(held_bytes) <= tolerated {
            return Ok(());
        }
        let mut estimates = std::mem::take(&mut self.estimates);
        let Holdings { parked, once, .. } = self.holdings();
        estimates.restate(|generation| {
            let bytes = generation.runs().filter_map(|run| Some(parked.get(&run)?.1)).sum();
            (bytes, generation.runs().any(|run| once.contains(&run)))
        });
        self.estimates = estimates;
        let mut excess = self.estimates.excess(held_bytes);
        for generation in self.estimates.doubted() {
            if excess <= tolerated || self.keeper.has_ended.get() {
                break;
            }
            match self.live_bytes(generation).await {
                Ok((messages, keys)) => {
                    excess = excess.saturating_sub(self.estimates.correct(generation.number, messages, keys));
                }
                Err(cause) if cause.unreadable_file().is_some() => {
                    tracing::error!("cannot tell what has expired: {cause}")
                }
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }

    /// What the generation's live messages take, and what its idempotency keys would.
    async fn live_bytes(&self, generation: Generation) -> Result<(u64, u64)> {
        let (mut messages, mut keys) = (0, 0);
        for run in generation.runs() {
            messages += self.live_messages(run).await?.iter().map(|spot| u64::from(spot.size)).sum::<u64>();
            keys += self.live_keys(run).await?.len() as u64 * KEY_RECORD_BYTES;
        }
        Ok((messages, keys))
    }

    pub async fn live_messages(&self, run: RunId) -> Result<Vec<Spot>> {
        let starts = &self.holdings().starts;
        let is_live =
            |(queue, entry): &QueueRow| starts.get(queue).is_some_and(|start| entry.first_offset >= *start);
        Ok(self.archive.rows(run, is_live).await?.iter().map(|(_, entry)| entry.spot()).collect())
    }

    pub async fn live_parked(&self, run: RunId) -> Result<Vec<Spot>> {
        let Some((cells, _)) = self.holdings().parked.get(&run) else { return Ok(Vec::new()) };
        let rows = self.archive.parked_rows(run, cells.ranges()).await?;
        Ok(rows.iter().map(|row| Spot { position: row.position, size: row.size }).collect())
    }

    pub async fn live_keys(&self, run: RunId) -> Result<Vec<OnceRow>> {
        let (Holdings { starts, once, .. }, now) =
            (self.holdings(), self.keeper.common.clock.now().earlier());
        match once.contains(&run) {
            true => {
                self.archive
                    .rows(run, |row: &OnceRow| row.once.until > now && starts.contains_key(&row.queue))
                    .await
            }
            false => Ok(Vec::new()),
        }
    }
}
