//! The operator, who changes topics and groups and sets the clock, and shares the disk with other programs.

use super::{Client, PRODUCERS, QUEUES_MAX, TOPICS};
use crate::model::{Result, Start, Topic, TopicChange};
use crate::simulation::model::name;
use crate::simulation::world::{Mood, one_in, pause, pick};

const HOUR_MS: i64 = 3_600_000;

impl Client {
    pub(super) async fn operate(&self) -> Result<()> {
        self.shard.configure_group(name(PRODUCERS), true, Vec::new()).await?;
        for missing in TOPICS.map(name).into_iter().filter(|topic| self.shard.topic(topic).is_err()) {
            let topic = self.shard.create_topic(missing, fastrand::u32(1..QUEUES_MAX), false).await?;
            self.world.model().saw_topic(&topic);
            let window_ms = self.world.model().rules.idempotency_window.as_millis() as u64;
            // A longer window, which the topic has until now, only turns away more.
            self.configure(&topic, TopicChange::IdempotencyWindowMs(window_ms)).await?;
        }
        pause(250).await;
        if self.world.mood.get() != Mood::Wild || !self.is_on() {
            return Ok(());
        }
        let [_, lossy, remade] = TOPICS.map(|topic| self.topic(&name(topic)));
        let topic = self.topic(&name(pick(&TOPICS)))?;
        match fastrand::u8(..16) {
            0 => {
                let grown = self.shard.grow_topic(topic.name, QUEUES_MAX.min(topic.queues + 1)).await?;
                self.world.model().saw_topic(&grown);
            }
            1 => self.delete(&remade?).await?,
            2 => self.purge(&lossy?).await?,
            3 => self.configure(&lossy?, TopicChange::DropsUnconsumed(one_in(2))).await?,
            4..=6 => {
                let age_ms = pick(&[None, Some(300), Some(1000), Some(3000)]);
                self.configure(&topic, TopicChange::RetentionMs(age_ms)).await?;
            }
            7 => self.configure(&topic, TopicChange::RetentionBytes(pick(&[None, Some(16 << 10)]))).await?,
            8 | 9 => self.reset(&topic).await?,
            10 => self.step_clock(),
            _ => self.share_disk(),
        }
        Ok(())
    }

    async fn configure(&self, topic: &Topic, change: TopicChange) -> Result<()> {
        self.world.note(format_args!("configure {:?}: {change:?}", topic.id));
        self.world.model().configuring(topic.id, &change);
        let changed = self.shard.configure_topic(topic.name.clone(), vec![change]).await?;
        self.world.model().configured(&changed);
        Ok(())
    }

    async fn delete(&self, topic: &Topic) -> Result<()> {
        self.world.note(format_args!("delete {:?}", topic.id));
        self.world.model().deleting(topic.id);
        self.shard.delete_topic(topic.name.clone()).await?;
        self.world.model().deleted(topic.id);
        Ok(())
    }

    pub async fn purge_all(&self) -> Result<()> {
        for topic in TOPICS {
            self.purge(&self.topic(&name(topic))?).await?;
        }
        Ok(())
    }

    async fn purge(&self, topic: &Topic) -> Result<()> {
        self.world.note(format_args!("purge {:?}", topic.id));
        self.world.model().purging(topic.id);
        self.shard.purge_topic(&topic.name).await?;
        self.world.model().purged(topic.id);
        Ok(())
    }

    async fn reset(&self, topic: &Topic) -> Result<()> {
        let (group, name, offset, before) = {
            let mut model = self.world.model();
            let end = topic.queue_ids().map(|queue| model.range(queue).end).min().unwrap_or(0);
            let (number, offset) =
                (fastrand::usize(..model.groups.len()), end.saturating_sub(fastrand::u64(..12)));
            let group = &mut model.groups[number];
            if !group.may_be_reset || !group.reads(topic.id) {
                return Ok(());
            }
            group.resetting(topic.id, offset);
            let before = Vec::from_iter(topic.queue_ids().map(|queue| group.reached(queue).0));
            (number, group.name.clone(), offset, before)
        };
        self.world.note(format_args!("reset {name} in {:?} to {offset}", topic.id));
        let offsets = self.shard.reset_group(&name, topic, Start::Offset(offset)).await?;
        for ((queue, resets), offset) in topic.queue_ids().zip(before).zip(offsets) {
            self.world.model().groups[group].reach(queue, (resets + 1, offset));
        }
        Ok(())
    }

    fn step_clock(&self) {
        // A broker forgets a producer's stream after a quarter of an hour, and no client resends so late.
        let is_resending = !self.world.flights.borrow().is_empty();
        let far_ms = if is_resending { -HOUR_MS } else { pick(&[HOUR_MS, -HOUR_MS]) };
        self.world.step_clock(if one_in(3) { far_ms } else { fastrand::i64(-2000..2000) });
    }

    fn share_disk(&self) {
        let disk = self.world.disk.borrow();
        if self.world.is_disk_shared && one_in(3) {
            let left_bytes = pick(&[0, 16 << 10, 200 << 10]);
            self.world.note(format_args!("the disk is filled but for {left_bytes}"));
            disk.fill(left_bytes);
        } else if self.world.is_disk_shared {
            self.world.note(format_args!("the disk is freed"));
            disk.free();
        }
    }
}
