//! Reading by offset: from a queue's tail, as a group that commits, and all that a restart has kept.

use super::{Client, TOPICS};
use crate::engine::Read;
use crate::model::{Fetched, MemberId, Name, QueueId, QueueOffset, QueueRange, Result, Start, Topic};
use crate::runtime;
use crate::simulation::world::{pause, pick};
use std::time::Duration;

impl Client {
    async fn fetch(&self, topic: &Topic, index: u32, from: u64, wait_ms: u32) -> Result<Fetched> {
        let queue = QueueId { topic: topic.id, index };
        let before = self.world.model().range(queue);
        let read = Read::of(from..u64::MAX, pick(&[2, 16, 256]), pick(&[2 << 10, 1 << 20]));
        let fetched = self.shard.fetch(topic, index, read, wait_ms, &self.credit).await?;
        let Fetched { start_offset, next_offset, end_offset, .. } = fetched;
        self.world
            .note(format_args!("fetch {queue:?} {from}..{next_offset} of {start_offset}..{end_offset}"));
        self.world.model().fetched(queue, from, before, &fetched);
        Ok(fetched)
    }

    /// Checks all that a broker which has just started has in its topics.
    pub async fn audit(&self) -> Result<()> {
        let mut topics = self.shard.topics();
        topics.retain(|topic| TOPICS.contains(&topic.name.as_str()));
        self.world.model().recovered(&topics);
        for topic in topics {
            self.world.model().saw_topic(&topic);
            for index in 0..topic.queues {
                let mut fetched = self.fetch(&topic, index, 0, 0).await?;
                while fetched.next_offset < fetched.end_offset {
                    fetched = self.fetch(&topic, index, fetched.next_offset, 0).await?;
                }
            }
        }
        self.world.model().all_read();
        Ok(())
    }

    /// Sees messages as soon as they are released, or now and then reads from further back.
    pub(super) async fn tail(&self, topic: &Name, index: u32) -> Result<()> {
        let Some(topic) = self.topic(topic).ok().filter(|topic| index < topic.queues) else {
            runtime::sleep(Duration::from_millis(200)).await;
            return Ok(());
        };
        let end = self.world.model().range(QueueId { topic: topic.id, index }).end;
        let mut from = fastrand::u64(end.saturating_sub(30)..=end);
        while self.is_on() && !self.world.chance(20) {
            from = self.fetch(&topic, index, from, 1000).await?.next_offset;
        }
        Ok(())
    }

    /// Tells the model where a group begins, if this is its first subscription to the topic.
    pub(super) async fn begin(&self, group: usize, topic: &Topic, offsets: &[QueueOffset]) -> Result<()> {
        if !self.world.model().groups[group].reads(topic.id) {
            // What expired before the group was there is not owed to it.
            let status = self.shard.describe_topic(&topic.name).await?;
            self.shard.same_topic(topic.id, &topic.name)?;
            let mut model = self.world.model();
            for (queue, range) in topic.queue_ids().zip(&status.ranges) {
                model.saw_range(queue, QueueRange::default(), *range);
            }
            let starts = (0..).zip(status.ranges.iter().map(|range| range.start));
            let places = offsets.iter().map(|place| (place.queue, place.offset));
            model.groups[group].began(topic.id, starts.chain(places));
        }
        Ok(())
    }

    pub(super) async fn read_by_offset(&self, group: usize, topic: &Name) -> Result<()> {
        let (topic, name) = (self.topic(topic)?, self.world.model().groups[group].name.clone());
        let reached = |queue| self.world.model().groups[group].reached(queue);
        let before = Vec::from_iter(topic.queue_ids().map(reached));
        let start = pick(&[Start::Beginning, Start::End, Start::Offset(3)]);
        let places = self.shard.subscribe(name.clone(), &topic, start).await?.offsets;
        self.begin(group, &topic, &places).await?;
        for ((queue, before), place) in topic.queue_ids().zip(before).zip(places) {
            self.world.model().saw_place(group, queue, before, place);
            let offset = self.fetch(&topic, queue.index, place.offset, 0).await?.next_offset;
            if offset > place.offset && !self.world.chance(4) {
                self.world.model().groups[group].passing(queue, offset);
                self.shard.commit(&name, &topic, MemberId(0), &[QueueOffset { offset, ..place }]).await?;
                self.world.note(format_args!("{name} committed {offset} in {queue:?}"));
                self.world.model().groups[group].reach(queue, (place.resets, offset));
            }
        }
        pause(500).await;
        Ok(())
    }
}
