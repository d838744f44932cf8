//! Searching the runs, by offset, time or key.

use super::archive::Rows;
use super::{Archive, Entry, Extent, Generation, KeyRow, ParkedRow, QueueRow, Row, RunId, Target, owner};
use crate::model::QueueId;
use crate::store::{Result, StoreError, record::Spot};
use std::ops::{Range, RangeInclusive};

/// What one run has of a queue.
enum Probe {
    Nothing,
    OnlyEarlier,
    Found(Vec<Entry>),
}

impl Archive {
    /// The entries from `target` on, which lies in one of `generations`. They are all in that one.
    pub async fn find(
        &self,
        queue: QueueId,
        target: Target,
        extent: Extent,
        generations: RangeInclusive<u32>,
    ) -> Result<Vec<Entry>> {
        let run_of =
            |it: Generation| RunId { generation: it.number, part: owner(queue, it.shards as usize) as u32 };
        let mut candidates = self.generations(generations);
        let (first, mut earliest) = (candidates.first().copied(), None);
        while let Some(&generation) = candidates.get(candidates.len() / 2) {
            let middle = candidates.len() / 2;
            let probed = self.read(run_of(generation), async |rows| probe(rows, queue, target, extent).await);
            match probed.await?.unwrap_or(Probe::Nothing) {
                Probe::Nothing => _ = candidates.remove(middle),
                Probe::OnlyEarlier => _ = candidates.drain(..=middle),
                Probe::Found(entries) => {
                    let exact = matches!(target, Target::Offset(offset) if entries[0].first_offset <= offset);
                    candidates.truncate(if exact { 0 } else { middle });
                    earliest = Some(entries);
                }
            }
        }
        earliest.ok_or_else(|| match first {
            Some(first) => self.damaged(first, (run_of(first), QueueRow::KIND), 0),
            None => StoreError::Expired { position: 0 },
        })
    }

    /// The records of a run that have an id or a key with this hash, in log order.
    pub async fn find_hash(&self, run: RunId, hash: u32) -> Result<Vec<Spot>> {
        let look = async |mut rows: Rows<KeyRow>| {
            let mut spots = Vec::new();
            for slot in rows.partition_point(|row| row.hash < hash).await?..rows.count() {
                match rows.get(slot).await? {
                    row if row.hash == hash => spots.push(row.spot()),
                    _ => break,
                }
            }
            Ok(spots)
        };
        Ok(self.read(run, look).await?.unwrap_or_default())
    }

    /// The rows of a run that are `wanted`.
    pub async fn rows<R: Row>(&self, run: RunId, wanted: impl Fn(&R) -> bool) -> Result<Vec<R>> {
        let look = async |mut rows: Rows<R>| {
            let mut found = Vec::new();
            for slot in 0..rows.count() {
                found.extend(Some(rows.get(slot).await?).filter(&wanted));
            }
            Ok(found)
        };
        Ok(self.read(run, look).await?.unwrap_or_default())
    }

    /// The rows of a run's parked records that start in these `ranges` of positions, which are in order.
    pub async fn parked_rows(
        &self,
        run: RunId,
        ranges: impl Iterator<Item = Range<u64>> + Clone,
    ) -> Result<Vec<ParkedRow>> {
        /// Passing over more rows than this costs more than a search.
        const STEPS_MAX: usize = 64;
        let look = async |mut rows: Rows<ParkedRow>| {
            let (mut found, mut slot) = (Vec::new(), 0);
            for range in ranges.clone() {
                let near = slot + STEPS_MAX;
                while slot < rows.count() {
                    match rows.get(slot).await? {
                        row if row.position >= range.end => break,
                        row if row.position >= range.start => found.push(row),
                        _ if slot == near => {
                            slot = rows.partition_point(|row| row.position < range.start).await?;
                            continue;
                        }
                        _ => {}
                    }
                    slot += 1;
                }
            }
            Ok(found)
        };
        Ok(self.read(run, look).await?.unwrap_or_default())
    }
}

async fn probe(
    mut rows: Rows<'_, QueueRow>,
    queue: QueueId,
    target: Target,
    mut extent: Extent,
) -> Result<Probe> {
    let before =
        |(found, entry): QueueRow| found < queue || (found == queue && target.is_after_entry(&entry));
    let (first, mut entries) = (rows.partition_point(before).await?, Vec::new());
    for slot in first..rows.count() {
        let (found, entry) = rows.get(slot).await?;
        entries.extend((found == queue).then_some(entry));
        if found != queue || !extent.take(&entry) {
            break;
        }
    }
    Ok(if !entries.is_empty() {
        Probe::Found(entries)
    } else if first > 0 && rows.get(first - 1).await?.0 == queue {
        Probe::OnlyEarlier
    } else {
        Probe::Nothing
    })
}
