//! Starting from what is on disk: the last checkpoint, then a replay of the frames after it.

use super::checkpoints::UNPUBLISHED_MAX;
use super::{Checkpoints, Result, Shards};
use crate::broker::{Audience, is_readable};
use crate::engine::cores::Common;
use crate::engine::links::ToShard;
use crate::model::FlushMode;
use crate::runtime;
use crate::store::checkpoint::Checkpoint;
use crate::store::disk::{Access, BLOCK_BYTES};
use crate::store::index;
use crate::store::log::{Appender, FrameKind, Log, Scanned, Scanner, Snapshot, Walk};
use crate::store::record::Records;
use crate::store::{Damage, RESERVE_FILE_NAME};
use futures_lite::FutureExt;
use std::sync::atomic::Ordering::Relaxed;
use std::{ops::Range, sync::Arc};

/// Brings the shards up to the log's end, and returns that end.
pub async fn recover(common: &Arc<Common>, shards: &mut Shards) -> Result<(Appender, Checkpoints)> {
    let log = Log::open(common.disk.clone(), common.sizes.segment).await?;
    log.files.iter().for_each(|file| common.layout.put(*file));
    let (last, is_indexed) = match Checkpoint::load(&log).await?.filter(|it| it.parts.iter().all(is_readable))
    {
        Some(checkpoint) => (Arc::new(checkpoint), true),
        None => (Arc::new(Checkpoint::unindexed(&log).await?), false),
    };
    if !is_indexed && !last.parts.iter().all(is_readable) {
        return Err(Snapshot::corrupt(&*log.disk, Damage::Snapshot).into());
    }
    index::remove_strays(&*log.disk, &last.generations, is_indexed).await?;
    if log.disk.list("").await?.iter().any(|name| name == RESERVE_FILE_NAME) {
        let bytes = log.disk.open(RESERVE_FILE_NAME, Access::Read).await?.size().await?;
        common.space.reserve_bytes.store(bytes, Relaxed);
    }
    shards.tell_all(|| ToShard::Restore(last.clone(), if is_indexed { last.tip.position } else { 0 }));

    let mut checkpoints = Checkpoints::after(&last, is_indexed, common.clone());
    if !is_indexed && log.thinned_at().is_some() {
        reindex(&log, last.tip.position, &mut checkpoints, shards).await?;
    }
    shards.tell_all(|| ToShard::Restored);
    if log.thinned_at().is_some() {
        checkpoints.begin(last.tip, shards).await?;
    }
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
    common.space.position.store(tip.position, Relaxed);
    common.measure_indexes().await?;
    common.measure().await?;
    let (write_through, common) = (common.config.flush != FlushMode::Async, common.clone());
    let make_segment = move |base, bytes_min| {
        let common = common.clone();
        runtime::spawn_local(async move { common.make_segment(tip.log, base, bytes_min).await }).boxed_local()
    };
    Ok((Appender::open(&log, tip, Box::new(make_segment), write_through).await?, checkpoints))
}

/// Hands the shards the records before the snapshot, which is at `end`, and has them make runs of those.
async fn reindex(log: &Log, end: u64, checkpoints: &mut Checkpoints, shards: &mut Shards) -> Result<()> {
    checkpoints.note_durable(end);
    // The last generation may reach into the header of a segment that has no frame before `end`.
    for file in log.files.iter().filter(|file| file.base + (BLOCK_BYTES as u64) < end) {
        checkpoints.seal(file.base, None, shards).await?;
        let mut walk = Walk::open(&*log.disk, log.id, *file, file.base..end).await?;
        while let Some((start, records)) = walk.next().await? {
            if checkpoints.is_due(start) {
                checkpoints.seal(start, None, shards).await?;
            }
            checkpoints.note_records(distribute(&records, shards));
            shards.flush().await?;
            checkpoints.settle(UNPUBLISHED_MAX, shards).await?;
        }
        checkpoints.settle(UNPUBLISHED_MAX, shards).await?;
    }
    Ok(())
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
