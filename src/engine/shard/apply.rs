//! What a shard does with the writer's stream: the same in a replay as live.

use super::{Awaited, Phase, Shard, Trigger};
use crate::broker::{Changed, Sealed, Wanted, retry_topic_name};
use crate::engine::links::{ToShard, ToWriter};
use crate::runtime;
use crate::store::Result;
use crate::store::checkpoint::Checkpoint;
use crate::store::fact::{Fact, Setting};
use crate::store::index::{Generation, RunId};
use crate::store::record::{Records, Spot};
use futures_lite::FutureExt;
use futures_util::future::try_join_all;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

impl Shard {
    pub(super) async fn heed(self: &Rc<Self>, notice: ToShard) -> Result<()> {
        match notice {
            ToShard::Restore(checkpoint) => self.restore(&checkpoint).await?,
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
        }
        Ok(())
    }

    async fn restore(&self, Checkpoint { tip, generations, parts }: &Checkpoint) -> Result<()> {
        self.archive.extend(generations);
        self.segment.set(tip.segment);
        self.applied_to.set(tip.position);
        let wanted = self.state.borrow_mut().restore(parts, tip.position);
        for (run, blocks) in wanted.parked {
            let (slots, base) =
                (Wanted::slots(&blocks), self.archive.generation(run.generation).start.position);
            let rows = self.archive.rows(run, Some(&slots)).await?;
            self.state.borrow_mut().restore_parked(run, base, &slots, rows);
        }
        self.state.borrow_mut().restore_checks(wanted.checks);
        for run in wanted.once {
            let rows = self.archive.rows(run, None).await?;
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
        let bytes = self.common.sizes.tail_beside(self.common.scheduled.load(Relaxed));
        self.log.forget_before(log_end.saturating_sub(bytes as u64));
    }

    fn checkpoint(self: &Rc<Self>, generation: Generation) {
        let (run, end) =
            (RunId { generation: self.archive.next_generation(), part: self.number as u32 }, generation.end);
        let sealed = self.state.borrow_mut().checkpoint(run, end.position, self.common.clock.now());
        let (Sealed { queues, keys, parked, once, state }, archive) = (sealed, &self.archive);
        archive.extend(&[generation]);
        let mut writes = vec![archive.add(run, queues).boxed_local(), archive.add(run, keys).boxed_local()];
        // The state names the ones that it needs of these.
        writes.extend((!parked.is_empty()).then(|| archive.add(run, parked).boxed_local()));
        writes.extend((!once.is_empty()).then(|| archive.add(run, once).boxed_local()));
        self.segment.set(end.segment);
        let (saved, shard) = (ToWriter::Saved { position: end.position, state }, self.clone());
        let save = async move {
            shard.to_writer.push(try_join_all(writes).await.map_or_else(ToWriter::Failed, |_| saved))
        };
        runtime::spawn_local(save).detach();
    }
}
