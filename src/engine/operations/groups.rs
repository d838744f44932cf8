//! Groups and their progress.

use super::queues_of;
use crate::broker::{Move, check_queue};
use crate::engine::Shard;
use crate::model::{
    GroupId, GroupQueue, GroupStatus, Name, QueueId, QueueOffset, Result, Start, Subscription, Topic,
};
use crate::store::record::Setting;
use std::{collections::BTreeSet, rc::Rc};

impl Shard {
    /// Every group's name, sorted.
    pub fn groups(&self) -> Vec<Name> {
        let mut names: Vec<_> = self.state.borrow().catalog().groups().cloned().collect();
        names.sort_unstable();
        names
    }

    /// Creates the group if need be, and places it at `start` if it has never read the topic.
    pub async fn subscribe(self: &Rc<Self>, name: Name, topic: &Topic, start: Start) -> Result<Subscription> {
        if self.group(&name).is_err() {
            let name = name.clone();
            self.change_setting(move |catalog| catalog.create_group(name)).await?;
        }
        let group = self.group(&name)?;
        let resumed = self.progress(group, topic).await?.iter().any(Option::is_some);
        // A queue that was added after the group began is read whole, wherever the group began.
        let starts = self.seek(topic, if resumed { Start::Beginning } else { start }).await?;
        self.move_group(group, queues_of(topic).zip(starts), Move::First).await?;
        let offsets = (0..)
            .zip(self.progress(group, topic).await?)
            .map(|(queue, offset)| QueueOffset { queue, offset: offset.unwrap_or_default(), resets: 0 })
            .collect();
        Ok(Subscription { resumed, offsets })
    }

    /// Moves the group forward, never back.
    pub async fn commit(self: &Rc<Self>, group: &Name, topic: &Topic, offsets: &[QueueOffset]) -> Result<()> {
        let checked = offsets.iter().map(|it| Ok((check_queue(topic, it.queue)?, it.offset)));
        // Only a queue's last offset counts, so that one request logs at most one record for each.
        let offsets = checked.collect::<Result<std::collections::BTreeMap<_, _>>>()?;
        let group = self.group(group)?;
        // Ends only grow, so once every offset has passed, no queue can refuse after another has logged.
        let check = async |owner: &Self, queue, offset| owner.state.borrow().check_offset(queue, offset);
        self.on_owners(offsets.iter().map(|(queue, offset)| (*queue, *offset)), false, check).await?;
        self.move_group(group, offsets.into_iter(), Move::Forward).await
    }

    pub async fn reset_group(self: &Rc<Self>, group: &Name, topic: &Topic, start: Start) -> Result<Vec<u64>> {
        let (group, offsets) = (self.group(group)?, self.seek(topic, start).await?);
        self.move_group(group, queues_of(topic).zip(offsets.iter().copied()), Move::Anywhere).await?;
        Ok(offsets)
    }

    pub async fn delete_group(self: &Rc<Self>, name: Name) -> Result<()> {
        self.change_setting(move |catalog| Ok(Some(Setting::GroupDeleted(catalog.group(&name)?)))).await
    }

    pub async fn describe_group(self: &Rc<Self>, name: Name) -> Result<GroupStatus> {
        let group = self.group(&name)?;
        let read = move |shard: &Self| {
            BTreeSet::from_iter(shard.state.borrow().progress_of(group).map(|it| it.0.topic))
        };
        let ids: BTreeSet<_> = self.on_every_shard(read).await?.into_iter().flatten().collect();
        let topic = |id| self.state.borrow().catalog().topic_by_id(id).ok().cloned();
        let mut topics: Vec<_> = ids.into_iter().filter_map(topic).collect();
        topics.sort_unstable_by(|a, b| a.name.cmp(&b.name));

        let all = topics.iter().flat_map(|topic| queues_of(topic).map(|queue| (queue, topic.name.clone())));
        let describe = async move |owner: &Self, queue: QueueId, topic| {
            let state = owner.state.borrow();
            let offset = state.progress(group, queue).unwrap_or_default();
            Ok(GroupQueue {
                topic,
                queue: queue.index,
                offset,
                end: state.end(queue),
                lag: state.end(queue) - offset,
                leased: 0,
            })
        };
        Ok(GroupStatus {
            name,
            settings: Default::default(),
            topics: vec![],
            dead_letters: 0,
            queues: self.on_owners(all, false, describe).await?,
        })
    }

    fn group(&self, name: &Name) -> Result<GroupId> {
        self.state.borrow().catalog().group(name)
    }

    async fn progress(self: &Rc<Self>, group: GroupId, topic: &Topic) -> Result<Vec<Option<u64>>> {
        self.of_each_queue(topic, async move |owner, queue| Ok(owner.state.borrow().progress(group, queue)))
            .await
    }

    async fn move_group(
        self: &Rc<Self>,
        group: GroupId,
        offsets: impl Iterator<Item = (QueueId, u64)>,
        how: Move,
    ) -> Result<()> {
        let work = async move |owner: &Self, queue, offset| {
            owner.decide_one(|state| state.move_progress(group, queue, offset, how))
        };
        self.on_owners(offsets, true, work).await.map(drop)
    }
}
