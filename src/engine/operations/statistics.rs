//! Figures for operators: how much goes in and out, and how far behind each group is.

use crate::broker::{FlowFigures, GROUP_PERIODS_MS, Move, Rate, RosterKey};
use crate::engine::Shard;
use crate::model::{GroupId, Name, QueueId, Result, Start, StoredBatch, Timestamp, Topic};
use crate::runtime;
use crate::store::fact::Fact;
use std::rc::Rc;

/// The whole broker's traffic.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub puts: FlowFigures,
    /// The reads that brought messages, and those that brought none.
    pub gets: FlowFigures,
    pub misses: FlowFigures,
    /// The longest that a parked message has been due without being released.
    pub overdue_ms: u64,
    /// How many parked records are due, and not yet released.
    pub due_records: u64,
    /// The position after the newest record in the log.
    pub log_end: u64,
}

/// A group's progress in one topic.
pub struct Reading {
    pub group: Name,
    pub topic: Topic,
    /// What it has got in the last minute, hour and day.
    pub gets: [Rate; 3],
    pub queues: Vec<QueueReading>,
}

pub struct QueueReading {
    /// The offset of the oldest message that the group has not finished.
    pub offset: u64,
    /// That, plus the later messages that it has finished or holds.
    pub handed_out: u64,
    pub end: u64,
    /// When the message before `offset` was stored.
    pub reached: Option<Timestamp>,
}

/// The file system that has the log.
pub struct DiskSpace {
    pub total_bytes: u64,
    pub used_bytes: u64,
    /// What an ordinary user may still fill.
    pub free_bytes: u64,
}

impl Shard {
    /// Counts a read's messages, also for the group that it was made for, if that is known.
    pub(super) fn meter_get<'a>(
        &self,
        reader: Option<RosterKey>,
        got: impl IntoIterator<Item = &'a StoredBatch>,
    ) {
        let messages = got.into_iter().map(|stored| u64::from(stored.messages.count())).sum();
        let (mut meters, now) = (self.meters.borrow_mut(), self.now().steady);
        meters.note_get(now, messages);
        reader.into_iter().for_each(|reader| meters.note_read(reader, now, messages));
    }

    /// An offset consumer's fetches name no group, so the group's count is what its commits pass.
    pub(super) fn meter_move(&self, how: Move, fact: &Fact) {
        if let (Move::Forward { .. }, Fact::Finished(finished)) = (how, fact) {
            let messages = finished.offsets.iter().map(|range| range.end - range.start).sum();
            self.meters.borrow_mut().note_read(
                (finished.group, finished.queue.topic),
                self.now().steady,
                messages,
            );
        }
    }

    pub async fn traffic(self: &Rc<Self>) -> Result<Traffic> {
        let look = async |shard: Rc<Self>| {
            let (meters, now) = (shard.meters.borrow(), shard.now());
            let [puts, gets, misses] =
                [&meters.puts, &meters.gets, &meters.misses].map(|it| it.figures(now.steady));
            let overdue_ms = shard.state.borrow().overdue_ms(now.wall);
            let due_records = shard.state.borrow().due_records();
            Ok(Traffic { puts, gets, misses, overdue_ms, due_records, log_end: shard.applied_to.get() })
        };
        let join = |all: Traffic, one: Traffic| Traffic {
            puts: all.puts + one.puts,
            gets: all.gets + one.gets,
            misses: all.misses + one.misses,
            overdue_ms: all.overdue_ms.max(one.overdue_ms),
            due_records: all.due_records + one.due_records,
            log_end: all.log_end.max(one.log_end),
        };
        Ok(self.on_every_shard(look).await?.into_iter().fold(Traffic::default(), join))
    }

    /// The messages stored in the topic in the last minute, hour and day. The index knows of no requests.
    pub async fn puts(self: &Rc<Self>, topic: &Topic) -> Result<[Rate; 3]> {
        let count = async |owner: &Self, queue| {
            let (now, mut counts) = (owner.time(), [0; 3]);
            for (count, period_ms) in counts.iter_mut().zip(GROUP_PERIODS_MS) {
                let first =
                    owner.offset_of(queue, Start::Time(Timestamp(now.0.saturating_sub(period_ms)))).await?;
                *count = owner.state.borrow().end(queue).saturating_sub(first);
            }
            Ok(counts)
        };
        let counts = self.of_each_queue(topic.queue_ids(), count).await?;
        Ok(std::array::from_fn(|at| Rate {
            messages: counts.iter().map(|counts| counts[at]).sum(),
            requests: 0,
            seconds: GROUP_PERIODS_MS[at] as f64 / 1000.0,
        }))
    }

    /// For each of the topic's queues, its end and when its newest message was stored.
    pub async fn queue_ends(self: &Rc<Self>, topic: &Topic) -> Result<Vec<(u64, Timestamp)>> {
        let look = async |owner: &Self, queue| {
            let state = owner.state.borrow();
            Ok((state.end(queue), state.last_stored_at(queue)))
        };
        self.of_each_queue(topic.queue_ids(), look).await
    }

    /// The progress of each group in the topic beside it. It takes two visits to each shard, however many they are.
    pub async fn readings(self: &Rc<Self>, pairs: Vec<(Name, Topic)>) -> Result<Vec<Reading>> {
        let keys = pairs.iter().map(|(group, topic)| Ok((self.group(group)?.id, topic.id)));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let queues =
            pairs.iter().zip(&keys).flat_map(|((_, topic), key)| topic.queue_ids().map(|id| (id, key.0)));
        let mut queues = self.on_owners(queues, Self::read_queues).await?.into_iter();
        let count = async move |shard: Rc<Self>| {
            let (meters, now) = (shard.meters.borrow(), shard.now().steady);
            Ok(Vec::from_iter(keys.into_iter().map(|key| meters.reads(key, now))))
        };
        let counts = self.on_every_shard(count).await?;
        let reading = |(place, (group, topic)): (usize, (Name, Topic))| Reading {
            gets: std::array::from_fn(|at| {
                counts.iter().fold(Rate::default(), |sum, one| sum + one[place][at])
            }),
            queues: queues.by_ref().take(topic.queues as usize).collect(),
            group,
            topic,
        };
        Ok(pairs.into_iter().enumerate().map(reading).collect())
    }

    async fn read_queues(self: Rc<Self>, share: Vec<(QueueId, GroupId)>) -> Result<Vec<QueueReading>> {
        let mut readings = Vec::with_capacity(share.len());
        for (queue, group) in share {
            let backlog = self.state.borrow().backlog(group, queue);
            let handed_out = self.state.borrow().handed_out(group, queue);
            let reached = match backlog.watermark.checked_sub(1) {
                Some(last) => self.stored_at(queue, last).await?,
                None => None,
            };
            readings.push(QueueReading { offset: backlog.watermark, handed_out, end: backlog.end, reached });
            runtime::yield_if_needed().await;
        }
        Ok(readings)
    }

    /// When the oldest message in any queue was stored.
    pub async fn earliest(self: &Rc<Self>) -> Result<Option<Timestamp>> {
        let look = async |shard: Rc<Self>| {
            let (queues, mut earliest) = (shard.state.borrow().filled_queues(), None);
            for queue in queues {
                earliest = earliest.into_iter().chain(shard.stored_at(queue, 0).await?).min();
                crate::runtime::yield_if_needed().await;
            }
            Ok(earliest)
        };
        Ok(self.on_every_shard(look).await?.into_iter().flatten().min())
    }

    pub fn disk_space(&self) -> Option<DiskSpace> {
        let disk = rustix::fs::statvfs(&self.config().data_dir).ok()?;
        Some(DiskSpace {
            total_bytes: disk.f_blocks * disk.f_frsize,
            used_bytes: disk.f_blocks.saturating_sub(disk.f_bfree) * disk.f_frsize,
            free_bytes: disk.f_bavail * disk.f_frsize,
        })
    }
}
