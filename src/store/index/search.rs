//! Searching the runs, by offset, time or key.

use super::archive::Rows;
use super::{Archive, Entry, Extent, KeyRow, QueueRow, Row, RunId, Target, owner};
use crate::model::QueueId;
use crate::store::{Result, record::Spot};
use std::ops::RangeInclusive;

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
        let run_of = |generation| RunId {
            generation,
            part: owner(queue, self.generation(generation).shards as usize) as u32,
        };
        let mut candidates: Vec<u32> = generations.clone().collect();
        let mut earliest = None;
        while let Some(&generation) = candidates.get(candidates.len() / 2) {
            let middle = candidates.len() / 2;
            match self.read(run_of(generation), async |rows| probe(rows, queue, target, extent).await).await?
            {
                Probe::Nothing => _ = candidates.remove(middle),
                Probe::OnlyEarlier => _ = candidates.drain(..=middle),
                Probe::Found(entries) => {
                    let exact = matches!(target, Target::Offset(offset) if entries[0].first_offset <= offset);
                    candidates.truncate(if exact { 0 } else { middle });
                    earliest = Some(entries);
                }
            }
        }
        earliest.ok_or_else(|| self.damaged((run_of(*generations.start()), QueueRow::KIND), 0))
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
        self.read(run, look).await
    }

    /// The rows in `slots` of a run, or all of its rows.
    pub async fn rows<R: Row>(&self, run: RunId, slots: Option<&[u32]>) -> Result<Vec<R>> {
        let look = async |mut rows: Rows<R>| {
            let count = slots.map_or(rows.count(), <[u32]>::len);
            let mut found = Vec::with_capacity(count);
            for number in 0..count {
                found.push(rows.get(slots.map_or(number, |slots| slots[number] as usize)).await?);
            }
            Ok(found)
        };
        self.read(run, look).await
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
