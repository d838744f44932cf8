//! The keeper: the core that watches the disk's room, and gives back the space of what has expired.
//!
//! It works from published checkpoints alone, so it acts only on what is committed and durable, and no shard waits
//! for it. It is not pinned, and runs on whichever CPU has time.

mod reclaimer;
mod thinning;

use super::cores::Common;
use super::links::{FromKeeper, KeeperLinks};
use super::local::{Signal, timeout};
use crate::broker::Urgency;
use crate::runtime;
use crate::store::checkpoint::Checkpoint;
use crate::store::disk::Access;
use crate::store::{RESERVE_FILE_NAME, Result};
use futures_channel::mpsc::UnboundedSender;
use futures_lite::{StreamExt, future};
use reclaimer::Reclaimer;
use std::cell::{Cell, RefCell};
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(250);
/// While the log grows, or space is short.
const QUICK_TICK: Duration = Duration::from_millis(20);
/// The indexes are measured at least this often, and for at most a fiftieth of the time.
const INDEX_PAUSE_MAX: Duration = Duration::from_secs(10);
const INDEX_PAUSE_FACTOR: u32 = 50;
/// Between checkpoints that are taken only so that space can be given back, unless space is short.
const CHECKPOINT_PAUSE: Duration = Duration::from_secs(1);

struct Keeper {
    common: Arc<Common>,
    to_writer: UnboundedSender<FromKeeper>,
    /// The newest checkpoint, until it is taken.
    published: RefCell<Option<Arc<Checkpoint>>>,
    /// What that, or the last, had live.
    held_bytes: Cell<u64>,
    has_ended: Cell<bool>,
    news: Signal,
}

/// Runs from when the log has been recovered until the writer ends.
pub async fn run(common: Arc<Common>, KeeperLinks { mut from_writer, to_writer }: KeeperLinks) -> Result<()> {
    let Some(first) = from_writer.next().await else { return Ok(()) };
    let (published, held_bytes, has_ended, news) = Default::default();
    let keeper = Keeper { common, to_writer, published, held_bytes, has_ended, news };
    keeper.receive(first);
    let listen = async {
        while let Some(checkpoint) = from_writer.next().await {
            keeper.receive(checkpoint);
        }
        keeper.has_ended.set(true);
        keeper.news.notify();
    };
    let report = |result: Result<()>| result.inspect_err(|_| keeper.tell_writer(FromKeeper::Failed));
    // Neither is cut short, so that no change to the directory outlives the broker.
    let work =
        future::zip(async { report(keeper.gauge().await) }, async { report(Reclaimer::run(&keeper).await) });
    let ((), (gauged, reclaimed)) = future::zip(listen, work).await;
    gauged.and(reclaimed)
}

impl Keeper {
    fn receive(&self, checkpoint: Option<Arc<Checkpoint>>) {
        self.held_bytes.set(checkpoint.iter().flat_map(|it| &it.parts).map(|part| part.held_bytes).sum());
        self.published.replace(checkpoint);
        self.news.notify();
    }

    fn tell_writer(&self, mail: FromKeeper) {
        _ = self.to_writer.unbounded_send(mail);
    }

    /// Waits for `pause`, or until `is_over`. Returns whether the broker still runs.
    async fn pause(&self, pause: Duration, is_over: impl Fn() -> bool) -> bool {
        timeout(pause, self.news.until(|| self.has_ended.get() || is_over())).await;
        !self.has_ended.get()
    }

    /// Keeps the room up to date and the reserve in place, and asks for a checkpoint when enough has died.
    async fn gauge(&self) -> Result<()> {
        let (common, space, segment) = (&self.common, &self.common.space, self.common.sizes.segment);
        let (mut position, mut asked_at, mut indexes) = (0, runtime::now(), (runtime::now(), Duration::ZERO));
        loop {
            let before = std::mem::replace(&mut position, space.position.load(Relaxed));
            let (now, is_short) = (runtime::now(), space.urgency() > Urgency::Plenty);
            let is_busy = position - before >= segment / 64;
            let pause = if position != before && common.config.disk_limit.is_some() {
                indexes.1
            } else {
                INDEX_PAUSE_MAX
            };
            if now >= indexes.0 + pause {
                common.measure_indexes().await?;
                indexes = (now, (runtime::now() - now) * INDEX_PAUSE_FACTOR);
            }
            common.measure().await?;
            self.keep_reserve().await?;

            let freed = space.freed.load(Relaxed).saturating_sub(space.freed_at_checkpoint.load(Relaxed));
            let enough = if is_short {
                segment / 64
            } else {
                (self.held_bytes.get() / 8).clamp(segment / 64, segment / 4)
            };
            if freed >= enough && now >= asked_at + if is_short { 5 * QUICK_TICK } else { CHECKPOINT_PAUSE } {
                self.tell_writer(FromKeeper::WantsCheckpoint);
                asked_at = now;
            }
            if !self
                .pause(if is_busy || (is_short && position != before) { QUICK_TICK } else { TICK }, || false)
                .await
            {
                return Ok(());
            }
        }
    }

    async fn keep_reserve(&self) -> Result<()> {
        let (common, bytes) = (&self.common, self.common.sizes.reserve);
        if common.space.reserve_bytes.load(Relaxed) == bytes || common.spare_bytes() < bytes as i64 {
            return Ok(());
        }
        // Its content means nothing, so it needs no sync.
        let make = async { common.disk.open(RESERVE_FILE_NAME, Access::Create).await?.allocate(bytes).await };
        match make.await {
            Ok(()) => common.space.reserve_bytes.store(bytes, Relaxed),
            Err(cause) => {
                common.space.reserve_bytes.store(0, Relaxed);
                cause.unless_no_space()?;
                common.disk.remove_if_there(RESERVE_FILE_NAME).await?;
            }
        }
        common.measure().await
    }
}
