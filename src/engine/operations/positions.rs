//! Messages that a client names by their position in the log, and failures that it reports without a lease.

use crate::broker::Terms;
use crate::engine::Shard;
use crate::engine::shard::unreadable;
use crate::model::{
    Batch, Cause, Error, ErrorCode, FoundPlace, Lookup, Name, Origin, QueueId, Result, StoredBatch,
};
use crate::store::fact::Fact;
use crate::store::index::{Extent, Target};
use crate::store::log::Loaded;
use std::rc::Rc;

/// One message, alone in its batch.
pub struct Located {
    pub queue: QueueId,
    /// Its offset is 0 if it `is_parked`.
    pub stored: StoredBatch,
    pub is_parked: bool,
}

/// What a consumer without leases asks for a message that it has failed.
#[derive(Clone, Copy, Default)]
pub struct SendBack {
    /// Whether it is a dead letter, whatever the limit.
    pub is_final: bool,
    /// In place of the group's.
    pub retries_max: Option<u32>,
    /// The delay level to wait, from 1, in place of the group's schedule.
    pub level: Option<u32>,
}

impl From<SendBack> for Terms {
    fn from(SendBack { is_final, retries_max, level }: SendBack) -> Self {
        Self { is_final, may_be_last: true, retries_max, level, ..Self::default() }
    }
}

impl Shard {
    /// The message at `position`. If that was parked and has been released, it is the copy in its queue.
    pub async fn message_at(self: &Rc<Self>, position: u64) -> Result<Located> {
        self.confirm(position).await?.ok_or_else(|| {
            Error::new(ErrorCode::Invalid, format!("there is no message at position {position}"))
        })
    }

    /// A body can hold anything, a record too, so only what a queue's owner knows of is believed.
    async fn confirm(self: &Rc<Self>, position: u64) -> Result<Option<Located>> {
        for spot in self.log.files.spots_that_may_number(position).await.map_err(unreadable)? {
            let Some(Loaded { fact, messages }) = self.log.read_doubted(spot).await.map_err(unreadable)?
            else {
                continue;
            };
            let (start, number) = (spot.position, (position - spot.position) as u32);
            let Some(contents) = fact.contents().filter(|contents| number < contents.count) else { continue };
            let first_offset =
                if let Fact::Messages(stamp) = &fact { Some(stamp.first_offset) } else { None };
            let (queue, stored_at) = (contents.queue, contents.stored_at);
            let is_known = async move |owner: Rc<Self>| match first_offset {
                Some(offset) => {
                    let entries = owner.locate(queue, Target::Offset(offset), Extent::ONE_RECORD).await?;
                    Ok(entries.first().is_some_and(|entry| entry.position == start))
                }
                None => Ok(owner.state.borrow().parked_place(start) != FoundPlace::Dropped),
            };
            let mut rest =
                StoredBatch { first_offset: first_offset.unwrap_or(0), position: start, stored_at, messages };
            rest.split_front(number, usize::MAX);
            let stored = rest.split_front(1, usize::MAX);
            if self.ask(self.owner(queue), is_known).await? {
                return Ok(Some(Located { queue, stored, is_parked: first_offset.is_none() }));
            }
            if let Some(id) =
                stored.messages.iter().next().map(|message| message.id).filter(|_| first_offset.is_none())
            {
                return Ok(self.find_in(queue.topic, Lookup::Id(id), .., 1).await?.pop());
            }
        }
        Ok(None)
    }

    /// Fails the message at `position` for the group, and waits for the commit.
    pub async fn send_back(self: &Rc<Self>, group: &Name, position: u64, asked: SendBack) -> Result<()> {
        let (group, Located { queue, stored, is_parked }) =
            (self.group(group)?.id, self.message_at(position).await?);
        if is_parked {
            return Err(Error::new(
                ErrorCode::Invalid,
                format!("the message at position {position} has not been delivered"),
            ));
        }
        let work = async move |owner: Rc<Self>| {
            let _memory = owner.admission.acquire(stored.messages.bytes().len()).await;
            owner
                .providing(|state, now, log| state.send_back(group, queue, &stored, asked.into(), now, log))
                .await?;
            owner.committed().await
        };
        self.ask(self.owner(queue), work).await
    }

    /// Takes a consumer's own `copy` of a message of `topic` that has failed `attempts` times. Returns its position
    /// once it is committed. A group that locks queues has made its retries in place, so this is a dead letter.
    pub async fn send_copy_back(
        self: &Rc<Self>,
        (group, topic): (&Name, &Name),
        copy: Batch,
        attempts: u32,
        asked: SendBack,
    ) -> Result<u64> {
        let id = self.group(group)?.id;
        let _memory = self.admission.take(copy.bytes().len());
        let Some(message) = copy.iter().next() else {
            return Err(Error::new(ErrorCode::Invalid, "there is no message"));
        };
        let locks =
            self.on_every_shard(async move |shard| Ok(shard.state.borrow().has_lock(id, shard.now().steady)));
        let terms = SendBack { is_final: asked.is_final || locks.await?.contains(&true), ..asked }.into();
        let original = match self.topic(topic) {
            Ok(known) => self.find_in(known.id, Lookup::Id(message.id), .., 1).await?.pop(),
            Err(_) => None,
        };
        let (queue, offset, position) =
            original.map_or((0, 0, 0), |it| (it.queue.index, it.stored.first_offset, it.stored.position));
        let (topic, group, due, cause, error) =
            (topic.clone(), group.clone(), self.now().wall, Cause::Failed, String::new());
        let origin = Origin { topic, queue, offset, position, group, attempts, due, cause, error };
        self.providing(|state, now, log| state.park_copy(id, &message, origin.clone(), terms, now, log))
            .await?;
        self.committed_position().await
    }
}
