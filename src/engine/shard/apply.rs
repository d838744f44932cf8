//! What a shard does with the writer's stream: the same in a replay as live.

use super::{Awaited, Phase, Shard, Trigger};
use crate::broker::{Changed, retry_topic_name};
use crate::engine::links::{ToShard, ToWriter};
use crate::runtime;
use crate::store::Result;
use crate::store::checkpoint::Checkpoint;
use crate::store::fact::{Fact, Setting};
use crate::store::index::{Generation, RunId};
use crate::store::record::{Records, Spot};
use futures_util::future::try_join_all;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

impl Shard {
    pub(super) async fn heed(self: &Rc<Self>, notice: ToShard) -> Result<()> {
        match notice {
            ToShard::Restore(checkpoint, indexed_to) => self.restore(&checkpoint, indexed_to).await?,
            ToShard::Restored => self.state.borrow_mut().end_restore(),
            ToShard::Open => {
                self.state.borrow_mut().open(self.common.clock.now().steady);
                self.enter(Phase::Serving);
            }
            ToShard::Committed { records, own } => {
                self.apply(&records);
                self.applied_to.set(records.position + records.bytes.len() as u64);
                if self.phase.get() != Phase::Replaying {
                    self.trim_tail(records.position);
                    let position = records.position;
                    self.log.keep(records);
                    own.then(|| self.finish_oldest_submission(position));
                }
            }
            ToShard::Advanced(position) => self.trim_tail(position),
            ToShard::Checkpoint(generation) => self.checkpoint(generation),
            ToShard::Due(positions) => self.state.borrow_mut().heed_due(positions),
            ToShard::Thinned(news) => {
                self.log.files.close_replaced();
                self.archive.note_thinned(&news.thinned, &news.emptied);
            }
            ToShard::Survey => {
                self.surveys_due.update(|count| count + 1);
                self.survey_due.notify();
            }
        }
        Ok(())
    }

    async fn restore(
        &self,
        Checkpoint { tip, generations, parts, .. }: &Checkpoint,
        indexed_to: u64,
    ) -> Result<()> {
        self.archive.extend(generations);
        self.applied_to.set(tip.position);
        let wanted = self.state.borrow_mut().restore(parts, indexed_to);
        for (run, cells) in wanted.parked {
            let rows = self.archive.parked_rows(run, cells.ranges()).await?;
            self.state.borrow_mut().restore_parked(run, cells.base(), rows);
        }
        for run in wanted.once {
            let rows = self.archive.rows(run, |_| true).await?;
            self.state.borrow_mut().restore_once(rows);
        }
        Ok(())
    }

    fn apply(&self, records: &Records) {
        let mut state = self.state.borrow_mut();
        let (version, mut topics) = (state.catalog().version(), Vec::new());
        for (position, record) in records.iter() {
            match &record.fact {
                Fact::Setting(Setting::Topic(topic)) => topics.push(Some(topic.name.clone())),
                Fact::Setting(Setting::TopicDeleted(id)) => {
                    topics.extend(state.catalog().topic_by_id(*id).map(|it| Some(it.name.clone())))
                }
                // A group has a retry topic to name before anything has failed.
                Fact::Setting(Setting::Group(group)) if !state.catalog().has_group(group.id) => {
                    topics.push(Some(retry_topic_name(&group.name)))
                }
                Fact::Setting(Setting::GroupDeleted(id)) => {
                    topics.extend(state.catalog().group_by_id(*id).map(|it| Some(retry_topic_name(&it.name))))
                }
                Fact::Setting(Setting::Writable(_)) => topics.push(None),
                // A waiting pull is from before it.
                Fact::Reset { queue, .. } => self.held.release(&Awaited::Queue(*queue)),
                _ => {}
            }
            match state.apply(&record.fact, Spot { position, size: record.size() as u32 }) {
                Changed::Nothing => {}
                Changed::Queue(queue) => {
                    self.held.release(&Awaited::Queue(queue));
                    self.fire(Trigger::Topic(queue.topic));
                }
                Changed::Topic(topic) => {
                    self.held.release_if(|it| matches!(it, Awaited::Queue(queue) if queue.topic == topic))
                }
            }
        }
        if let freed @ 1.. = state.take_freed_bytes() {
            self.common.space.freed.fetch_add(freed, Relaxed);
        }
        if state.catalog().version() != version {
            self.catalog_changed.notify();
            // Every shard does both at this same point in the log, so none waits for a notice that is not coming.
            self.forget_supply(|_| true);
            self.unwatch(|_| true);
            self.held.release_if(|awaited| matches!(awaited, Awaited::Roster(_)));
            drop(state);
            self.topic_watcher
                .borrow()
                .iter()
                .for_each(|watcher| topics.iter().for_each(|name| watcher(self, name.as_ref())));
        }
    }

    /// Parked records take their memory from the tail cache.
    fn trim_tail(&self, log_end: u64) {
        let catalog_bytes = self.state.borrow().catalog().memory_bytes(self.common.shards);
        let bytes = self.common.sizes.tail_beside(self.common.scheduled.load(Relaxed), catalog_bytes);
        self.log.forget_before(log_end.saturating_sub(bytes as u64));
    }

    fn checkpoint(self: &Rc<Self>, generation: Generation) {
        let (run, position) =
            (RunId { generation: generation.number, part: self.number as u32 }, generation.end);
        let (runs, part) = self.state.borrow_mut().checkpoint(run, position, self.common.clock.now());
        self.archive.extend(&[generation]);
        let (files, shard) = (self.archive.add(generation, run.part, runs), self.clone());
        let save = async move {
            let write = async |file| {
                shard.common.patiently(async || shard.archive.write(generation, file).await).await
            };
            let written = try_join_all(files.into_iter().map(write)).await;
            shard
                .to_writer
                .push(written.map_or_else(ToWriter::Failed, |_| ToWriter::Saved { position, part }))
        };
        runtime::spawn_local(save).detach();
    }
}
