//! Groups: their settings, and their places in queues.

use crate::broker::{Backlog, Move, Need, OPERATOR, RosterKey, SETTINGS_SHARD, check_queue};
use crate::engine::Shard;
use crate::engine::shard::Awaited;
use crate::model::{
    Error, ErrorCode, Filter, GroupChange, GroupId, GroupQueue, GroupSettings, GroupStatus, GroupTopic,
    MemberId, Name, QueueId, QueueOffset, Result, Start, Subscription, Topic,
};
use crate::store::fact::{Group, Listing};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

impl Shard {
    /// Every group's name, sorted.
    pub fn groups(&self) -> Vec<Name> {
        let mut names: Vec<_> =
            self.state.borrow().catalog().groups().map(|group| group.name.clone()).collect();
        names.sort_unstable();
        names
    }

    pub async fn configure_group(
        self: &Rc<Self>,
        name: Name,
        create: bool,
        changes: Vec<GroupChange>,
    ) -> Result<GroupSettings> {
        if !changes.is_empty() || self.group(&name).is_err() {
            let name = name.clone();
            self.change_settings(move |catalog| catalog.configure_group(name, create, changes)).await?;
        }
        Ok(self.group(&name)?.settings.clone())
    }

    /// Creates the group if need be, and places it at `start` if it has never read the topic.
    pub async fn subscribe(self: &Rc<Self>, name: Name, topic: &Topic, start: Start) -> Result<Subscription> {
        self.configure_group(name.clone(), true, Vec::new()).await?;
        let group = self.listing(&name, topic).await?;
        let resumed = self.places(group, topic).await?.iter().any(Option::is_some);
        // A queue or a topic that was made after the group began is read whole, wherever the group began.
        let is_remade =
            self.group(&name)?.listing(&topic.name).is_some_and(|listing| listing.first_id != topic.id);
        let resumed = resumed || is_remade;
        let starts = self.seek(topic, if resumed { Start::Beginning } else { start }).await?;
        self.move_group(group, topic.queue_ids().zip(starts.into_iter().map(|offset| (offset, Move::First))))
            .await?;
        let places = (0..).zip(self.places(group, topic).await?);
        let offsets =
            places.map(|(queue, place)| place.unwrap_or(QueueOffset { queue, ..QueueOffset::default() }));
        Ok(Subscription { resumed, offsets: offsets.collect() })
    }

    /// Moves the group forward, never back, in the queues where `member` is not fenced.
    pub async fn commit(
        self: &Rc<Self>,
        group: &Name,
        topic: &Topic,
        member: MemberId,
        offsets: &[QueueOffset],
    ) -> Result<()> {
        let checked = offsets.iter().map(|&QueueOffset { queue, offset, resets }| {
            Ok((check_queue(topic, queue)?, (offset, Move::Forward { member, resets })))
        });
        // Only a queue's last offset counts, so that one request logs at most one record for each.
        let moves = checked.collect::<Result<BTreeMap<_, _>>>()?;
        let group = self.listing(group, topic).await?;
        // Ends only grow, so once every offset has passed, none is refused after another has been logged.
        let check = async |owner: Rc<Self>, share: Vec<(QueueId, (u64, Move))>| {
            share
                .into_iter()
                .map(|(queue, (offset, _))| owner.state.borrow().check_offset(queue, offset))
                .collect()
        };
        self.on_owners(moves.clone(), check).await?;
        self.move_group(group, moves).await
    }

    /// Ends the group's leases on the topic, and has its offset consumers go on from `start`.
    pub async fn reset_group(self: &Rc<Self>, group: &Name, topic: &Topic, start: Start) -> Result<Vec<u64>> {
        let (key, offsets) = ((self.listing(group, topic).await?, topic.id), self.seek(topic, start).await?);
        self.reset(key, topic.queue_ids().zip(offsets.clone())).await.map(|()| offsets)
    }

    pub(super) async fn reset(
        self: &Rc<Self>,
        key: RosterKey,
        offsets: impl IntoIterator<Item = (QueueId, u64)>,
    ) -> Result<()> {
        self.move_group(key.0, offsets.into_iter().map(|(queue, offset)| (queue, (offset, Move::Reset))))
            .await?;
        let renew = async move |shard: Rc<Self>| {
            shard.state.borrow_mut().rosters.renew(key);
            shard.held.release(&Awaited::Roster(key));
            Ok(())
        };
        self.ask(SETTINGS_SHARD, renew).await
    }

    /// Refuses a group that has open transactions, since no producer would be asked about them.
    pub async fn delete_group(self: &Rc<Self>, name: Name) -> Result<()> {
        if self.has_group(&name) && !self.transactions(Some(name.clone()), 0, 1).await?.is_empty() {
            let message =
                format!("group {name} has open transactions: decide them with `ringmq transaction`");
            return Err(Error::new(ErrorCode::Conflict, message));
        }
        self.change_settings(move |catalog| catalog.delete_group(&name)).await
    }

    pub async fn describe_group(self: &Rc<Self>, name: Name) -> Result<GroupStatus> {
        let group = self.group(&name)?;
        let (id, mut topics, mut queues) = (group.id, Vec::new(), Vec::new());
        let describe =
            async move |shard: Rc<Self>| Ok(shard.state.borrow().rosters.describe(id, shard.now().steady));
        let mut rosters: HashMap<_, _> = self.ask(SETTINGS_SHARD, describe).await?.into_iter().collect();
        let (read, retry_topic, dead_letter_topics) = {
            let state = self.state.borrow();
            let listed = group.topics.iter().filter_map(|it| state.catalog().topic(&it.topic).ok());
            let all = listed.chain(rosters.keys().filter_map(|id| state.catalog().topic_by_id(*id).ok()));
            let read = BTreeMap::from_iter(all.map(|topic| (topic.name.clone(), topic.clone())));
            (read, state.catalog().retry_topic(&group).cloned(), state.catalog().dead_letter_topics(&group))
        };
        let retries = self.backlogs(id, retry_topic.iter().flat_map(Topic::queue_ids)).await?;
        let retrying = |name: &Name| {
            let own = group
                .retry_queues(name)
                .into_iter()
                .flatten()
                .filter_map(|index| retries.get(index as usize));
            own.map(|backlog| backlog.parked + backlog.unfinished).sum()
        };
        // The retries of a deleted topic wait for another of its name.
        for Listing { topic, filter, .. } in
            group.topics.iter().filter(|it| !read.contains_key(&it.topic)).cloned()
        {
            let (retrying, members, refused) = (retrying(&topic), Vec::new(), Vec::new());
            topics.extend((retrying > 0).then_some(GroupTopic { topic, filter, members, refused, retrying }));
        }
        for (name, topic) in read {
            let (filter, [members, refused]) =
                (group.filter(&name), rosters.remove(&topic.id).unwrap_or_default());
            // A topic that is not listed has only broadcast members, which owe nothing.
            let backlogs = self.backlogs(id, topic.queue_ids().filter(|_| filter.is_some())).await?;
            queues.extend((0..).zip(backlogs).map(
                |(queue, Backlog { watermark, end, unfinished, leased, lost, .. })| GroupQueue {
                    topic: name.clone(),
                    queue,
                    offset: watermark,
                    end,
                    lag: unfinished,
                    leased,
                    lost,
                },
            ));
            let (filter, retrying) = (filter.cloned().unwrap_or_default(), retrying(&name));
            topics.push(GroupTopic { topic: name, filter, members, refused, retrying });
        }
        topics.sort_unstable_by(|a, b| a.topic.cmp(&b.topic));
        let dead_letters =
            self.backlogs(OPERATOR, dead_letter_topics.iter().flat_map(Topic::queue_ids)).await?;
        let dead_letters = dead_letters.iter().map(|backlog| backlog.unfinished).sum();
        Ok(GroupStatus { name, settings: group.settings.clone(), topics, queues, dead_letters })
    }

    pub fn group_settings(&self, name: &Name) -> Result<GroupSettings> {
        Ok(self.group(name)?.settings.clone())
    }

    pub fn has_group(&self, name: &Name) -> bool {
        self.state.borrow().catalog().group(name).is_ok()
    }

    /// Each topic that the group has read, and the filter by which it skips messages there.
    pub fn group_topics(&self, name: &Name) -> Result<Vec<(Name, Filter)>> {
        Ok(self.group(name)?.topics.iter().map(|it| (it.topic.clone(), it.filter.clone())).collect())
    }

    pub(super) fn group(&self, name: &Name) -> Result<Rc<Group>> {
        self.state.borrow().catalog().group(name).cloned()
    }

    /// The group's id, once it lists the topic as one that it reads.
    pub(super) async fn listing(self: &Rc<Self>, group: &Name, topic: &Topic) -> Result<GroupId> {
        let group = self.group(group)?;
        if group.filter(&topic.name).is_none() {
            let need = Need::Listing { group: group.id, topic: topic.name.clone() };
            self.change_settings(move |catalog| catalog.provide(need)).await?;
        }
        Ok(group.id)
    }

    pub(super) async fn places(
        self: &Rc<Self>,
        group: GroupId,
        topic: &Topic,
    ) -> Result<Vec<Option<QueueOffset>>> {
        self.of_each_queue(topic.queue_ids(), async move |owner, queue| {
            Ok(owner.state.borrow().place(group, queue))
        })
        .await
    }

    async fn backlogs(
        self: &Rc<Self>,
        group: GroupId,
        queues: impl Iterator<Item = QueueId>,
    ) -> Result<Vec<Backlog>> {
        self.of_each_queue(queues, async move |owner, queue| Ok(owner.state.borrow().backlog(group, queue)))
            .await
    }

    /// Makes every move that is not refused, and waits for their commit.
    pub(super) async fn move_group(
        self: &Rc<Self>,
        group: GroupId,
        moves: impl IntoIterator<Item = (QueueId, (u64, Move))>,
    ) -> Result<()> {
        let work = async move |owner: Rc<Self>, share: Vec<(QueueId, (u64, Move))>| {
            let one = |(queue, (offset, how))| {
                owner.decide(|state, log| {
                    state.move_group(group, queue, offset, how, &mut |fact, body| {
                        owner.meter_move(how, fact);
                        log(fact, body);
                    })
                })
            };
            let results = share.into_iter().map(one).collect();
            owner.committed().await.map(|()| results)
        };
        self.on_owners(moves, work).await?.into_iter().collect()
    }
}
