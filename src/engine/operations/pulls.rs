//! Consumers that divide a topic's queues among themselves and keep their own places in them.

use crate::broker::{Move, check_queue};
use crate::engine::{Credit, Read, Shard};
use crate::model::{Fetched, GroupId, MemberId, Name, QueueId, Result, Start, Timestamp, Topic};
use crate::store::index::{Extent, Target};
use std::rc::Rc;

/// A fetch on behalf of a group.
#[derive(Clone, Copy)]
pub(super) struct Puller {
    pub group: GroupId,
    /// The consumer's place, which is taken when the pull arrives and never when it wakes.
    pub commit: Option<u64>,
}

pub enum Pulled {
    Fetched(Fetched),
    /// The group was reset, and reads from `offset`.
    Moved {
        offset: u64,
        end_offset: u64,
    },
}

/// Where a group's consumer starts in a queue.
pub enum Resume {
    /// The group has been there.
    At(u64),
    /// It has not, and the queue is new to it.
    Beginning,
    /// It has not, and the consumer chooses.
    Unplaced,
}

impl Shard {
    /// As [`Self::fetch`]. It also moves the group forward to `commit`, without waiting for the log.
    pub async fn pull(
        self: &Rc<Self>,
        (group, commit): (&Name, Option<u64>),
        (topic, queue): (&Topic, u32),
        read: Read,
        wait_ms: u32,
        reader: &Rc<Credit>,
    ) -> Result<Pulled> {
        let group =
            if commit.is_some() { self.pulled_listing(group, topic).await? } else { self.group(group)?.id };
        let pulled =
            self.fetch_for(Some(Puller { group, commit }), (topic, queue), read, wait_ms, reader).await?;
        if let Pulled::Fetched(fetched) = &pulled {
            self.meter_get(Some((group, topic.id)), &fetched.batches);
        }
        Ok(pulled)
    }

    /// Moves the group to `offset`: back too, if it `may_rewind`. Unless it `is_awaited`, that rides a later commit.
    pub async fn commit_pulled(
        self: &Rc<Self>,
        group: &Name,
        (topic, queue): (&Topic, u32),
        offset: u64,
        (may_rewind, is_awaited): (bool, bool),
    ) -> Result<()> {
        let (queue, group) = (check_queue(topic, queue)?, self.pulled_listing(group, topic).await?);
        let work = async move |owner: Rc<Self>| {
            owner.decide_for(is_awaited, |state, log| {
                state.move_group(group, queue, offset, Move::Pulled { may_rewind }, log)
            })?;
            if is_awaited { owner.committed().await } else { Ok(()) }
        };
        self.ask(self.owner(queue), work).await
    }

    /// With `places`, a queue that is new to the group stays so, however long its consumer takes to commit.
    pub async fn resume(
        self: &Rc<Self>,
        group: &Name,
        (topic, queue): (&Topic, u32),
        places: bool,
    ) -> Result<Resume> {
        let (queue, group) = (check_queue(topic, queue)?, self.group(group)?.id);
        let work = async move |owner: Rc<Self>| {
            // A consumer that takes a queue over must see the last one's commit, which may be pending.
            owner.committed().await?;
            if let Some(place) = owner.state.borrow().place(group, queue) {
                return Ok(Resume::At(place.offset));
            }
            if !owner.is_new_to(group, queue).await? {
                return Ok(Resume::Unplaced);
            }
            if places {
                owner.decide(|state, log| state.move_group(group, queue, 0, Move::First, log))?;
            }
            Ok(Resume::Beginning)
        };
        self.ask(self.owner(queue), work).await
    }

    /// Places the group in each of the topic's queues where it has not been: at the beginning, or with `from_end`,
    /// at the end of those that are not new to it.
    pub async fn place_group(self: &Rc<Self>, group: &Name, topic: &Topic, from_end: bool) -> Result<()> {
        let group = self.group(group)?.id;
        let start = async move |owner: &Self, queue| {
            let skips = from_end
                && owner.state.borrow().place(group, queue).is_none()
                && !owner.is_new_to(group, queue).await?;
            Ok((
                owner.offset_of(queue, if skips { Start::End } else { Start::Beginning }).await?,
                Move::First,
            ))
        };
        self.move_group(group, topic.queue_ids().zip(self.of_each_queue(topic.queue_ids(), start).await?))
            .await
    }

    async fn is_new_to(&self, group: GroupId, queue: QueueId) -> Result<bool> {
        let first_stored_at = self.stored_at(queue, 0).await?;
        self.state.borrow().is_new_to(group, queue, first_stored_at, self.now().wall)
    }

    /// When the message at `offset` was stored, or the oldest if that has expired.
    pub async fn store_time(
        self: &Rc<Self>,
        (topic, queue): (&Topic, u32),
        offset: u64,
    ) -> Result<Option<Timestamp>> {
        let queue = check_queue(topic, queue)?;
        self.ask(self.owner(queue), async move |owner| owner.stored_at(queue, offset).await).await
    }

    pub(super) async fn stored_at(&self, queue: QueueId, offset: u64) -> Result<Option<Timestamp>> {
        if let Some(oldest) = self.state.borrow().oldest(queue).filter(|oldest| offset < oldest.end_offset())
        {
            return Ok(Some(oldest.stored_at));
        }
        Ok(self
            .locate(queue, Target::Offset(offset), Extent::ONE_RECORD)
            .await?
            .first()
            .map(|entry| entry.stored_at))
    }

    /// Takes or renews `holder`'s lock on each queue, and returns whether it has each.
    pub async fn lock(
        self: &Rc<Self>,
        group: &Name,
        holder: MemberId,
        queues: Vec<QueueId>,
    ) -> Result<Vec<bool>> {
        let group = self.group(group)?.id;
        let work = async move |owner: Rc<Self>, share: Vec<(QueueId, ())>| {
            let lock = |(queue, ())| {
                owner.decide(|state, log| state.lock(group, queue, holder, owner.now(), log)) == Ok(true)
            };
            let locked = share.into_iter().map(lock).collect();
            owner.committed().await.map(|()| locked)
        };
        self.on_owners(queues.into_iter().map(|queue| (queue, ())), work).await
    }

    pub async fn unlock(self: &Rc<Self>, group: &Name, holder: MemberId, queues: Vec<QueueId>) -> Result<()> {
        let group = self.group(group)?.id;
        let unlock = async move |owner: &Self, queue| {
            owner.decide(|state, log| state.unlock(group, queue, holder, log));
            Ok(())
        };
        self.of_each_queue(queues, unlock).await.map(drop)
    }

    /// Makes the group's retry topic before anything has failed, for consumers that read it as any other.
    pub async fn prepare_retries(self: &Rc<Self>, group: &Name) -> Result<()> {
        let need = self.state.borrow().catalog().retries_needed(&*self.group(group)?);
        match need {
            Some(need) => self.change_settings(move |catalog| catalog.provide(need)).await,
            None => Ok(()),
        }
    }

    /// The topic whose retries go through this `queue` of the group's retry topic, if it has one yet.
    pub fn retried_topic(&self, group: &Name, queue: u32) -> Result<Option<Name>> {
        Ok(self.group(group)?.retried_topic(queue).cloned())
    }

    /// As [`Self::listing`], but such a consumer may read its group's own retries and dead letters, unlisted.
    pub(super) async fn pulled_listing(self: &Rc<Self>, group: &Name, topic: &Topic) -> Result<GroupId> {
        let known = self.group(group)?;
        if known.filter(&topic.name).is_some() || known.is_own_topic(&topic.name) {
            return Ok(known.id);
        }
        self.listing(group, topic).await
    }
}
