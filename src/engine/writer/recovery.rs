//! Starting from what is on disk: the last checkpoint, then a replay of the frames after it.

use super::checkpoints::UNPUBLISHED_MAX;
use super::{Checkpoints, Result, Shards};
use crate::broker::Audience;
use crate::engine::cores::Common;
use crate::engine::links::ToShard;
use crate::model::FlushMode;
use crate::store::checkpoint::Checkpoint;
use crate::store::index;
use crate::store::log::{Appender, FrameKind, Log, Scanned, Scanner};
use crate::store::record::Records;
use std::{ops::Range, sync::Arc};

/// Brings the shards up to the log's end, and returns that end.
pub async fn recover(common: &Arc<Common>, shards: &mut Shards) -> Result<(Appender, Checkpoints)> {
    let log = Log::open(common.disk.clone(), common.sizes.segment).await?;
    let last = Arc::new(Checkpoint::load(&log).await?);
    index::remove_strays(&*log.disk, &last.generations).await?;
    shards.tell_all(|| ToShard::Restore(last.clone()));

    let mut checkpoints = Checkpoints::after(&last, common.clone());
    let mut scanner = Scanner::open(&*log.disk, last.tip).await?;
    let (position, damage) = loop {
        let (kind, records) = match scanner.next().await? {
            Scanned::Frame(kind, records) => (kind, records),
            Scanned::End { position, damage } => break (position, damage),
        };
        let mut tip = scanner.tip();
        if kind == FrameKind::SegmentEnd {
            tip.enter(log.segment_at(tip.segment.end())?);
            scanner = Scanner::open(&*log.disk, tip).await?;
            checkpoints.begin(tip, shards).await?;
        } else {
            checkpoints.note_frame(distribute(&records, shards), tip, shards).await?;
        }
        checkpoints.note_durable(tip.position);
        checkpoints.settle(UNPUBLISHED_MAX, shards).await?;
    };

    let tip = scanner.tip();
    if log.vouches_for(tip.position).await? {
        return Err(tip.segment.corrupt(&*log.disk, position, damage).into());
    }
    if !scanner.is_at_blank() {
        tracing::warn!(position = tip.position, "cut a torn write from the end of the log");
    }
    tracing::info!(position = tip.position, replayed_bytes = tip.position - last.tip.position, "recovered");
    let write_through = common.config.flush != FlushMode::Async;
    Ok((Appender::open(&log, tip, common.sizes.segment, write_through).await?, checkpoints))
}

/// Hands each shard its records, neighbours together, and returns their weight in the index.
fn distribute(records: &Records, shards: &mut Shards) -> usize {
    let mut stretches: Vec<(Audience, Range<usize>)> = Vec::new();
    let mut count = 0;
    for (position, record) in records.iter() {
        let (audience, start) =
            (Audience::of(&record.fact, shards.count()), (position - records.position) as usize);
        match stretches.last_mut() {
            Some((last, range)) if *last == audience => range.end += record.size(),
            _ => stretches.push((audience, start..start + record.size())),
        }
        count += record.fact.index_weight();
    }
    for (audience, range) in stretches {
        for shard in audience.shards(shards.count()) {
            shards
                .mail_to(shard)
                .push(ToShard::Committed { records: records.slice(range.clone()), own: false });
        }
    }
    count
}
