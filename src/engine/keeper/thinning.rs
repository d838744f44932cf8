//! Replacing some of the log's files by one that has only their live records, and their runs likewise.
//!
//! A crash at any point leaves the old files or the new one. Runs that list more than is left do no harm.

use super::reclaimer::Reclaimer;
use crate::broker::{Job, Urgency};
use crate::engine::links::{FromKeeper, Thinned};
use crate::runtime;
use crate::store::fact::Fact;
use crate::store::index::{self, Generation, OnceRow, Runs, owner};
use crate::store::log::{FOLDER, LogFile, ThinWriter};
use crate::store::record::{Body, Spot};
use crate::store::{Result, StoreError};
use std::sync::Arc;

/// How much of the log one read covers. A commit may have to wait behind it for the disk.
const STEP_BYTES: u64 = 256 << 10;

impl Reclaimer<'_> {
    pub async fn thin(&mut self, job: &Job) -> Result<LogFile> {
        let (common, tip) = (&self.keeper.common, self.checkpoint.tip);
        let (mut thinned, mut emptied) = (Vec::new(), Vec::new());
        let copy = async |out: &mut ThinWriter| {
            for (generation, may_be_live) in self.estimates.generations_of(job) {
                match if may_be_live { self.copy(generation, out).await? } else { None } {
                    Some(runs) if (job.seed.base..job.seed.end).contains(&generation.start) => {
                        self.replace_runs(generation, runs).await?;
                        thinned.push(generation.number);
                    }
                    // The runs of a thinned file that only joins another have little to lose.
                    Some(_) => {}
                    None => emptied.push(generation),
                }
            }
            Ok(())
        };
        let file =
            ThinWriter::publish(&*common.disk, (tip.log, job.base()..job.end(), tip.position), copy).await?;
        common.layout.put(file);

        let news = Arc::new(Thinned {
            thinned,
            emptied: emptied.iter().map(|generation| generation.number).collect(),
        });
        self.archive.note_thinned(&news.thinned, &news.emptied);
        self.estimates.note_thinned(job, file, &news.emptied);
        self.keeper.tell_writer(FromKeeper::Thinned(news));

        self.files.close_replaced();
        for old in job.files.iter().filter(|old| old.name() != file.name()) {
            common.disk.remove(&old.name()).await?;
        }
        common.disk.sync_folder(FOLDER).await?;
        self.remove_runs(emptied.iter().flat_map(Generation::file_names)).await?;
        Ok(file)
    }

    /// Nobody looks for what is dead, so this need not wait for the thinned file.
    async fn replace_runs(&self, generation: Generation, runs: Vec<Runs>) -> Result<()> {
        let mut kept = Vec::new();
        for (part, runs) in (0..).zip(runs) {
            for file @ (_, kind) in self.archive.add(generation, part, runs) {
                self.archive.write(generation, file).await.or_else(StoreError::unless_no_space)?;
                kept.push(generation.file_name(part, kind));
            }
            self.archive.forget_unwritten();
        }
        self.remove_runs(generation.file_names().filter(|name| !kept.contains(name))).await?;
        self.archive.note_thinned(&[generation.number], &[]);
        Ok(())
    }

    async fn remove_runs(&self, names: impl Iterator<Item = String>) -> Result<()> {
        for name in names {
            // Most kinds of run are absent from most generations.
            self.keeper.common.disk.remove_if_there(&format!("{}/{name}", index::FOLDER)).await?;
        }
        Ok(())
    }

    /// Copies what is live of a generation. Returns each part's runs of that, unless there is nothing.
    async fn copy(&self, generation: Generation, out: &mut ThinWriter<'_>) -> Result<Option<Vec<Runs>>> {
        let (mut spots, mut keys) = (Vec::new(), Vec::new());
        for run in generation.runs() {
            spots.extend(self.live_messages(run).await?);
            spots.extend(self.live_parked(run).await?);
            keys.extend(self.live_keys(run).await?);
        }
        spots.sort_unstable_by_key(|spot| spot.position);
        keys.retain(|key| spots.binary_search_by_key(&key.position, |spot| spot.position).is_err());
        keys.sort_unstable_by_key(|key| key.position);
        if spots.is_empty() && keys.is_empty() {
            return Ok(None);
        }

        let mut runs = Vec::from_iter((0..generation.shards).map(|_| Runs::default()));
        let mut keep = async |position, fact: &Fact, record: &[u8]| {
            let part = fact.indexed_queue().map_or(0, |queue| owner(queue, generation.shards as usize));
            runs[part].index(fact, Spot { position, size: record.len() as u32 });
            out.push(position, record).await
        };
        let (mut rest, mut keys) = (&spots[..], keys.into_iter().peekable());
        while let Some(first) = rest.first() {
            let (began, count) =
                (runtime::now(), rest.partition_point(|it| it.position < first.position + STEP_BYTES));
            let spans = self.files.load(&rest[..count]).await?;
            for (number, spot) in rest[..count].iter().enumerate() {
                let span = spans.get(spans.partition_point(|span| span.end() < spot.end()));
                let (record, bytes) = match span.and_then(|span| span.record(*spot)) {
                    Some(Ok(record)) => record,
                    // One read does not always cover the step.
                    None if number > 0 => break,
                    failed => {
                        return Err(self.files.fault(spot.position, failed.and_then(Result::err)).await);
                    }
                };
                while let Some(key) = keys.next_if(|key| key.position < spot.position) {
                    let (fact, record) = key_record(key);
                    keep(key.position, &fact, &record).await?;
                }
                keep(spot.position, &record.fact, bytes).await?;
                rest = &rest[1..];
            }
            // With space to spare, the disk is left to commits for at least half of the time.
            let share = u32::from(self.keeper.common.space.urgency() == Urgency::Plenty);
            if !self.keeper.pause((runtime::now() - began) * share, || false).await {
                return Err(StoreError::Expired { position: first.position });
            }
        }
        for key in keys {
            let (fact, record) = key_record(key);
            keep(key.position, &fact, &record).await?;
        }
        Ok(Some(runs))
    }
}

fn key_record(OnceRow { queue, once, .. }: OnceRow) -> (Fact, Vec<u8>) {
    let (fact, mut record) = (Fact::Key { queue, once }, Vec::new());
    Body::default().write_header(&fact, &mut record);
    (fact, record)
}
