//! What a shard does with the writer's stream: the same in a replay as live.

use super::{Phase, Shard};
use crate::broker::Changed;
use crate::engine::links::{ToShard, ToWriter};
use crate::store::index::Generation;
use crate::store::record::Records;
use std::rc::Rc;

impl Shard {
    pub(super) fn heed(self: &Rc<Self>, notice: ToShard) {
        match notice {
            ToShard::Restore(checkpoint) => {
                self.state.borrow_mut().restore(&checkpoint.parts);
                self.archive.restore(&checkpoint.generations);
                self.segment.set(checkpoint.tip.segment);
            }
            ToShard::Open => self.enter(Phase::Serving),
            ToShard::Committed { records, own } => {
                self.apply(&records);
                if own {
                    self.log.advance_to(records.position);
                    self.log.keep(records);
                    self.finish_oldest_submission();
                }
            }
            ToShard::Advanced(position) => self.log.advance_to(position),
            ToShard::Checkpoint(generation) => self.checkpoint(generation),
        }
    }

    fn apply(&self, records: &Records) {
        let mut state = self.state.borrow_mut();
        let version = state.catalog().version();
        for (position, record) in records.iter() {
            match state.apply(&record.fact, position, record.size()) {
                Changed::Nothing => {}
                Changed::Queue(queue) => self.held.release(queue),
                Changed::Topic(topic) => self.held.release_topic(topic),
            }
        }
        if state.catalog().version() != version {
            self.catalog_changed.notify();
        }
    }

    fn checkpoint(self: &Rc<Self>, generation: Generation) {
        let number = self.archive.next_generation();
        let (entries, state) = self.state.borrow_mut().checkpoint(number, self.common.sizes.streams);
        let (write, shard) = (self.archive.add(generation, self.number, &entries), self.clone());
        self.segment.set(generation.end.segment);
        let saved = ToWriter::Saved { position: generation.end.position, state };
        glommio::spawn_local(async move {
            shard.to_writer.push(write.await.map_or_else(ToWriter::Failed, |()| saved))
        })
        .detach();
    }
}
