//! The writer: the core that appends to the log, and tells the shards what is committed.
//!
//! It only gathers, writes and syncs. After a failed write or sync it acknowledges nothing more and ends,
//! which halts every shard.

mod checkpoints;
mod commits;
mod recovery;
mod scan;
mod shards;

use super::ServerError;
use super::cores::Common;
use super::links::{ToShard, WriterLinks};
use crate::store::log::{Appender, FrameKind};
use checkpoints::Checkpoints;
use shards::Shards;
use std::sync::Arc;

type Result<T> = std::result::Result<T, ServerError>;

/// Recovers the log, then commits until every shard has drained.
pub async fn run(common: Arc<Common>, links: WriterLinks) -> Result<()> {
    let WriterLinks { to_keeper, from_keeper, to_shards, from_shards } = links;
    let mut shards = Shards::connect(to_shards, from_shards).await;
    let (mut log, mut checkpoints) = recovery::recover(&common, &mut shards).await?;
    mark(FrameKind::Start, &mut log, &mut shards, &mut checkpoints).await?;
    checkpoints.share_with(Some(to_keeper));
    shards.tell_all(|| ToShard::Open);
    shards.flush().await?;

    commits::run(&common, &mut log, &mut shards, &mut checkpoints, from_keeper).await?;
    checkpoints.share_with(None);

    mark(FrameKind::Stop, &mut log, &mut shards, &mut checkpoints).await?;
    checkpoints.begin(log.tip(), &mut shards).await?;
    match checkpoints.settle(0, &mut shards).await {
        Err(ServerError::Store(cause)) if cause.is_no_space() => {
            tracing::warn!("stopping with no checkpoint: {cause}")
        }
        settled => settled?,
    }
    log.close().await?;
    tracing::info!("stopped cleanly");
    Ok(())
}

async fn mark(
    kind: FrameKind,
    log: &mut Appender,
    shards: &mut Shards,
    checkpoints: &mut Checkpoints,
) -> Result<()> {
    if log.tip().room().is_none() {
        roll(0, log, shards, checkpoints).await?;
    }
    log.mark(kind).await?;
    checkpoints.note_durable(log.durable());
    Ok(())
}

/// Moves to the next segment. A generation never spans two, so a checkpoint begins.
async fn roll(
    payload_len: usize,
    log: &mut Appender,
    shards: &mut Shards,
    checkpoints: &mut Checkpoints,
) -> Result<()> {
    log.roll(payload_len).await?;
    checkpoints.note_durable(log.durable());
    checkpoints.begin(log.tip(), shards).await
}
