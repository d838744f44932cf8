//! Group commit: the writer's loop while the broker serves.

use super::checkpoints::UNPUBLISHED_MAX;
use super::scan::Scan;
use super::{Checkpoints, Result, Shards, roll};
use crate::broker::{Audience, FRAME_BYTES_MAX, Pace, Pacer, SETTINGS_SHARD, Waiting};
use crate::engine::ServerError;
use crate::engine::cores::Common;
use crate::engine::links::{FromKeeper, Submitted, ToShard, ToWriter};
use crate::model::{FlushMode, LogCounters};
use crate::runtime::{self, Timer};
use crate::store::disk::free_returned;
use crate::store::log::{Appender, LogFiles, Tip, Written};
use futures_channel::mpsc::UnboundedReceiver;
use futures_lite::StreamExt;
use futures_lite::future::{self, BoxedLocal, FutureExt};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// How long written data may stay unsynced in async mode.
const ASYNC_SYNC_INTERVAL: Duration = Duration::from_millis(500);

struct Commits<'a> {
    common: &'a Common,
    log: &'a mut Appender,
    shards: &'a mut Shards,
    checkpoints: &'a mut Checkpoints,
    pacer: Pacer,
    scan: Scan<'a>,
    /// For errands.
    reader: Rc<LogFiles>,
    keeper: UnboundedReceiver<FromKeeper>,
    wants_checkpoint: bool,
    /// Each with its shard and the time that it came.
    queue: VecDeque<(usize, Submitted, Instant)>,
    queued_requests: usize,
    queued_bytes: usize,
    /// In log order, which is the order that they commit in.
    writes: VecDeque<Write>,
    committed: Tip,
    /// The position last told to every shard.
    announced: u64,
    /// In async mode: when the oldest write that no sync covers ended, and the sync under way.
    unsynced_since: Option<Instant>,
    sync: Option<BoxedLocal<Result<u64>>>,
    alarm: Option<(Instant, Timer)>,
    /// Whether a write that is due waits for the space ahead to be clear.
    awaits_clear: bool,
    /// The size of a write that waits for the next segment. The keeper is heard meanwhile, since it may free the space.
    awaits_spare: Option<usize>,
    shards_serving: usize,
}

struct Write {
    done: BoxedLocal<crate::store::Result<Written>>,
    started: Instant,
    shares: Vec<Share>,
    requests: usize,
    records: usize,
    messages: u64,
}

/// One submission's part of a frame.
struct Share {
    shard: usize,
    size: usize,
    shared: Vec<(Range<usize>, Audience)>,
}

/// Commits until every shard has drained and nothing is left.
pub async fn run(
    common: &Common,
    log: &mut Appender,
    shards: &mut Shards,
    checkpoints: &mut Checkpoints,
    keeper: UnboundedReceiver<FromKeeper>,
) -> Result<()> {
    let mut commits = Commits {
        pacer: Pacer::new(common.config.flush, common.config.flush_window),
        scan: Scan::new(common),
        reader: LogFiles::new(common.disk.clone(), common.layout.clone()).into(),
        keeper,
        wants_checkpoint: false,
        queue: VecDeque::new(),
        queued_requests: 0,
        queued_bytes: 0,
        writes: VecDeque::new(),
        committed: log.tip(),
        announced: 0,
        unsynced_since: None,
        sync: None,
        alarm: None,
        awaits_clear: false,
        awaits_spare: None,
        shards_serving: shards.count(),
        common,
        log,
        shards,
        checkpoints,
    };
    let result = commits.run().await;
    common.space.is_stopping.store(true, Relaxed);
    // After a failure too: no write of this broker may land once another has the directory.
    for write in commits.writes {
        let _ = write.done.await;
    }
    result.and(future::poll_fn(|context| log.poll_clear(context)).await.map_err(Into::into))
}

impl Commits<'_> {
    async fn run(&mut self) -> Result<()> {
        while self.shards_serving > 0 || !self.queue.is_empty() || !self.writes.is_empty() {
            let wake_at = [self.start_writes().await?, self.start_sync()].into_iter().flatten().min();
            if self.alarm.as_ref().map(|(at, _)| *at) != wake_at {
                self.alarm = wake_at.map(|at| (at, Timer::new(at.saturating_duration_since(runtime::now()))));
            }
            if let Some((write, written)) = future::poll_fn(|context| self.poll_events(context)).await? {
                self.commit(write, written).await?;
            }
            if self.checkpoints.unpublished() == 0 && std::mem::take(&mut self.wants_checkpoint) {
                self.checkpoints.begin(self.committed, self.shards).await?;
            }
            self.shards.flush().await?;
            free_returned();
        }
        self.finish_sync().await
    }

    /// Ready when anything has happened; with a write, if the oldest has ended.
    fn poll_events(&mut self, context: &mut Context) -> Poll<Result<Option<(Write, Written)>>> {
        let mut happened = false;
        while let Poll::Ready((shard, mail)) = self.shards.poll_mail(context)? {
            self.receive(shard, mail)?;
            happened = true;
        }
        while let Poll::Ready(Some(mail)) = self.keeper.poll_next(context) {
            self.heed_keeper(mail)?;
            happened = true;
        }
        if let Some(Poll::Ready(durable)) = self.sync.as_mut().map(|sync| sync.poll(context)) {
            self.sync = None;
            self.note_synced(durable?);
            happened = true;
        }
        happened |= self.log.poll_clear(context)?.is_ready() && std::mem::take(&mut self.awaits_clear);
        if let Some(payload_len) = self.awaits_spare {
            happened |= self.log.poll_spare(payload_len, context)?.is_ready();
        }
        happened |= self.checkpoints.poll_published(context)?.is_ready();
        happened |= self.shards_serving > 0 && self.scan.poll_due(context, self.shards).is_ready();
        happened |= self.alarm.take_if(|(_, timer)| timer.poll(context).is_ready()).is_some();
        if let Some(Poll::Ready(written)) = self.writes.front_mut().map(|write| write.done.poll(context)) {
            let write = self.writes.pop_front();
            return Poll::Ready(Ok(write.zip(Some(written?))));
        }
        if happened { Poll::Ready(Ok(None)) } else { Poll::Pending }
    }

    fn receive(&mut self, shard: usize, mail: Vec<ToWriter>) -> Result<()> {
        let now = runtime::now();
        for item in mail {
            match item {
                ToWriter::Submit(submitted) => {
                    self.queued_requests += submitted.requests;
                    self.queued_bytes += submitted.records.size();
                    self.queue.push_back((shard, submitted, now));
                }
                ToWriter::Saved { position, part } => self.checkpoints.note_saved(shard, position, part),
                ToWriter::Schedule { marks, unmarks } => self.scan.update(shard, marks, unmarks),
                ToWriter::Errand(errand) => errand.start(&self.reader),
                ToWriter::Drained => self.shards_serving -= 1,
                ToWriter::Failed(cause) => return Err(cause.into()),
            }
        }
        Ok(())
    }

    fn heed_keeper(&mut self, mail: FromKeeper) -> Result<()> {
        match mail {
            FromKeeper::WantsCheckpoint => self.wants_checkpoint = true,
            FromKeeper::Thinned(news) => {
                self.reader.close_replaced();
                self.checkpoints.forget(&news.emptied);
                self.shards.tell_all(|| ToShard::Thinned(news.clone()));
            }
            FromKeeper::Failed => return Err(ServerError::CoreLost),
        }
        Ok(())
    }

    /// Starts every write that is due, and returns when the next will be, if that is a matter of time.
    async fn start_writes(&mut self) -> Result<Option<Instant>> {
        self.awaits_spare = None;
        while let Some((_, oldest, since)) = self.queue.front()
            && self.checkpoints.unpublished() <= UNPUBLISHED_MAX
        {
            let waiting = Waiting { requests: self.queued_requests, bytes: self.queued_bytes, since: *since };
            let now = runtime::now();
            match self.pacer.pace(waiting, self.writes.len(), now) {
                Pace::Now => {}
                Pace::At(later) => return Ok(Some(later)),
                Pace::AfterAWrite => break,
            }
            match self.log.tip().room().filter(|room| *room >= oldest.records.size()) {
                Some(_) if !self.log.is_clear_for(self.queued_bytes) => {
                    self.awaits_clear = true;
                    break;
                }
                Some(room) => {
                    self.pacer.started(waiting);
                    self.start_write(room, now);
                }
                None if self.writes.is_empty() => {
                    let payload_len = oldest.records.size();
                    let spare =
                        future::poll_fn(|context| Poll::Ready(self.log.poll_spare(payload_len, context)));
                    if spare.await?.is_pending() {
                        self.awaits_spare = Some(payload_len);
                        break;
                    }
                    self.finish_sync().await?;
                    roll(payload_len, self.log, self.shards, self.checkpoints).await?;
                    (self.committed, self.unsynced_since) = (self.log.tip(), None);
                }
                None => break,
            }
        }
        Ok(None)
    }

    fn start_write(&mut self, room: usize, now: Instant) {
        let limit =
            if self.common.config.flush == FlushMode::PerRequest { 0 } else { room.min(FRAME_BYTES_MAX) };
        let mut size = 0;
        let fitting = self.queue.iter().take_while(|(_, submitted, _)| {
            size += submitted.records.size();
            size <= limit
        });
        let count = fitting.count().max(1);
        let write = self.log.append(self.queue.range(..count).map(|(_, submitted, _)| &submitted.records));
        let done = runtime::spawn_local(write).boxed_local();
        let mut write =
            Write { done, started: now, shares: Vec::new(), requests: 0, records: 0, messages: 0 };
        for (shard, Submitted { records, requests, shared }, _) in self.queue.drain(..count) {
            write.shares.push(Share { shard, size: records.size(), shared });
            write.requests += requests;
            write.records += records.index_weight();
            write.messages += records.messages();
            self.queued_requests -= requests;
            self.queued_bytes -= records.size();
        }
        self.writes.push_back(write);
    }

    async fn commit(&mut self, write: Write, Written { records, tip }: Written) -> Result<()> {
        let (now, durable) = (runtime::now(), self.common.config.flush != FlushMode::Async);
        let behind: usize = self.writes.iter().map(|write| write.requests).sum();
        self.pacer.committed(write.started, now, write.requests + behind + self.queued_requests);
        let bytes = tip.position - std::mem::replace(&mut self.committed, tip).position;
        self.common.space.position.store(tip.position, Relaxed);
        if tip.position >= self.common.space.survey_at.load(Relaxed) {
            self.common.space.survey_at.store(u64::MAX, Relaxed);
            self.shards.mail_to(SETTINGS_SHARD).push(ToShard::Survey);
        }
        self.common.counters.add(LogCounters { messages: write.messages, frames: 1, syncs: 0, bytes });
        if write.messages > 0 {
            self.common.busy_at.store(self.common.clock.now().steady.0, Relaxed);
        }
        if durable {
            self.note_synced(tip.position);
        } else {
            self.unsynced_since.get_or_insert(now);
        }

        let mut at = 0;
        for Share { shard: origin, size, shared } in write.shares {
            let records = records.slice(at..at + size);
            at += size;
            for (range, audience) in shared {
                for shard in audience.shards(self.shards.count()).filter(|shard| *shard != origin) {
                    self.shards
                        .mail_to(shard)
                        .push(ToShard::Committed { records: records.slice(range.clone()), own: false });
                }
            }
            self.shards.mail_to(origin).push(ToShard::Committed { records, own: true });
        }
        if tip.position - self.announced >= self.common.sizes.tail as u64 / 8 {
            self.announced = tip.position;
            self.shards.tell_all(|| ToShard::Advanced(tip.position));
        }
        self.checkpoints.note_frame(write.records, tip, self.shards).await?;
        self.log.prepare();
        Ok(())
    }

    /// In async mode, starts a sync if one is due, and otherwise returns when one will be.
    fn start_sync(&mut self) -> Option<Instant> {
        let due = self.unsynced_since.filter(|_| self.sync.is_none())? + ASYNC_SYNC_INTERVAL;
        if due > runtime::now() && !self.checkpoints.awaits_sync() {
            return Some(due);
        }
        let (sync, covered) = (self.log.sync(), self.committed.position);
        self.sync = Some(async move { Ok(sync.await.map(|()| covered)?) }.boxed_local());
        self.unsynced_since = None;
        None
    }

    /// Only one of two overlapping syncs is told of a failed write, so one must end before the next starts.
    async fn finish_sync(&mut self) -> Result<()> {
        if let Some(sync) = self.sync.take() {
            self.note_synced(sync.await?);
        }
        Ok(())
    }

    fn note_synced(&mut self, position: u64) {
        self.log.note_durable(position);
        self.checkpoints.note_durable(position);
        self.common.counters.add(LogCounters { syncs: 1, ..LogCounters::default() });
    }
}
