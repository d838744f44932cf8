//! Joining and leaving groups, and the queues that offset consumers are assigned.

use crate::broker::{RosterKey, SETTINGS_SHARD};
use crate::engine::Shard;
use crate::engine::shard::{Awaited, Want};
use crate::model::limits::FETCH_BYTES_MAX;
use crate::model::{
    Assignment, Error, ErrorCode, Filter, Joiner, MemberId, Mode, Name, QueueId, QueueOffset, Result, Start,
    Subscription, Topic,
};
use crate::runtime;
use std::{cell::Cell, rc::Rc, time::Instant};

/// Members come back this often, which is when overdue handovers and silent members are noticed.
const HEARTBEAT_WAIT_MS_MAX: u32 = 3000;

/// One member of a group, on the shard that holds its connection. It must end in [`Shard::leave`].
pub struct Membership {
    pub(super) key: RosterKey,
    pub(super) member: MemberId,
    pub(super) mode: Mode,
    pub(super) filter: Filter,
    token: u64,
    /// Where a broadcast member starts.
    starts: Vec<QueueOffset>,
    /// Shared with the membership that this one renews, whose requests may still be waiting.
    has_ended: Rc<Cell<bool>>,
    /// The highest serial of a lease request, once one has been answered.
    pub(super) serial: Cell<Option<u64>>,
    /// The largest record that its queues are known to have.
    pub(super) record_bytes_max: Cell<u32>,
}

impl Membership {
    pub(super) fn check(&self) -> Result<()> {
        if self.has_ended.get() { Err(Self::absent()) } else { Ok(()) }
    }

    /// The answer to a request from a member that has no membership.
    pub fn absent() -> Error {
        Error::new(ErrorCode::NotMember, "the member has not joined on this connection")
    }

    /// Takes the place of an `earlier` membership of the same member, or returns that if it must be left.
    pub fn renew(&mut self, earlier: Rc<Self>) -> Option<Rc<Self>> {
        if earlier.key != self.key {
            return Some(earlier);
        }
        (self.has_ended, self.token) = (earlier.has_ended.clone(), self.token.max(earlier.token));
        None
    }
}

impl Shard {
    /// As [`Self::enrol`], and places the group at the joiner's start if it has never read the topic.
    pub async fn join(
        self: &Rc<Self>,
        name: Name,
        topic: &Topic,
        joiner: Joiner,
    ) -> Result<(Membership, Subscription)> {
        let Joiner { mode, start, .. } = joiner;
        let mut membership = self.enrol(&name, topic, joiner).await?;
        let subscription = match mode {
            Mode::Broadcast => self.broadcast_starts(membership.key, topic, start).await,
            _ => self.subscribe(name, topic, start).await,
        };
        match subscription {
            Ok(subscription) => {
                membership.starts.extend(subscription.offsets.iter().filter(|_| mode == Mode::Broadcast));
                Ok((membership, subscription))
            }
            Err(error) => self.leave(&membership, true).await.and(Err(error)),
        }
    }

    /// Creates the group if need be, and makes `joiner` a member of it for `topic`.
    pub async fn enrol(self: &Rc<Self>, name: &Name, topic: &Topic, joiner: Joiner) -> Result<Membership> {
        let Joiner { member, mode, ref filter, .. } = joiner;
        if member == MemberId(0) {
            return Err(Error::new(ErrorCode::Invalid, "a member's id must not be 0"));
        }
        self.configure_group(name.clone(), true, Vec::new()).await?;
        let (key, filter, now) = ((self.group(name)?.id, topic.id), filter.clone(), self.now().steady);
        let token = self.change_with_rosters(move |catalog, rosters| {
            let (group, topic) = (catalog.group_by_id(key.0)?, catalog.topic_by_id(key.1)?);
            let setting = match mode {
                Mode::Broadcast => None,
                _ => catalog.subscribe(group.id, &topic.name, Some(&joiner.filter))?,
            };
            let token = rosters.join(key, &joiner, group.filter(&topic.name), topic.queues, now)?;
            if let Some(old) =
                group.filter(&topic.name).filter(|old| setting.is_some() && !joiner.filter.covers(old))
            {
                tracing::warn!(
                    "group {} now skips what {:?} does not select of {}; its filter was {:?}",
                    group.name,
                    joiner.filter.to_string(),
                    topic.name,
                    old.to_string()
                );
            }
            Ok((setting, token))
        });
        let (token, has_ended, serial) = (token.await?, Rc::default(), None.into());
        let record_bytes_max = FETCH_BYTES_MAX.into();
        Ok(Membership {
            key,
            member,
            mode,
            filter,
            token,
            starts: Vec::new(),
            has_ended,
            serial,
            record_bytes_max,
        })
    }

    /// Refuses a member whose filter a wider one has replaced, or whose group or topic has been deleted.
    pub fn check_member(&self, membership: &Membership) -> Result<()> {
        membership.check()?;
        let (state, (group, topic)) = (self.state.borrow(), membership.key);
        let (known, name) = (state.catalog().group_by_id(group)?, &state.catalog().topic_by_id(topic)?.name);
        match known
            .filter(name)
            .filter(|filter| membership.mode != Mode::Broadcast && **filter != membership.filter)
        {
            Some(filter) => {
                let message = format!(
                    "a member with the filter `{filter}` has taken over from `{}`",
                    membership.filter
                );
                Err(Error::new(ErrorCode::Conflict, message))
            }
            None => Ok(()),
        }
    }

    /// Whether `topic` carries the group's own retries or dead letters, which no member of it can join.
    pub fn is_own_topic(&self, group: &Name, topic: &Name) -> Result<bool> {
        Ok(self.group(group)?.is_own_topic(topic))
    }

    async fn broadcast_starts(
        self: &Rc<Self>,
        key: RosterKey,
        topic: &Topic,
        start: Start,
    ) -> Result<Subscription> {
        let (places, starts) = (self.places(key.0, topic).await?, self.seek(topic, start).await?);
        let offsets = (0..).zip(places).zip(starts).map(|((queue, place), offset)| QueueOffset {
            queue,
            offset,
            resets: place.map_or(0, |place| place.resets),
        });
        Ok(Subscription { resumed: false, offsets: offsets.collect() })
    }

    /// Ends a membership. Unless it `is_graceful`, each message that the member holds is charged an attempt.
    pub async fn leave(self: &Rc<Self>, membership: &Membership, is_graceful: bool) -> Result<()> {
        let Membership { key, member, token, .. } = *membership;
        membership.has_ended.set(true);
        self.forget_supply(|want| {
            matches!(*want, Want::Leases { group, topic, member: own } if (group, topic) == key && [member, MemberId(0)].contains(&own))
        });
        let end = async move |owner: Rc<Self>| {
            owner.unwatch(|want| *want == Want::Leases { group: key.0, topic: key.1, member });
            owner.decide(|state, log| state.end_member(key, member, is_graceful, owner.now(), log));
            owner.committed().await
        };
        let leave = async move |shard: Rc<Self>| {
            if shard.state.borrow_mut().rosters.leave(key, member, token, is_graceful, shard.now().steady) {
                shard.held.release(&Awaited::Roster(key));
                shard.on_every_shard(end).await?;
            }
            Ok(())
        };
        self.ask(SETTINGS_SHARD, leave).await
    }

    /// Waits up to `wait_ms` for an assignment other than `generation`, and returns the present one.
    pub async fn heartbeat(
        self: &Rc<Self>,
        membership: &Membership,
        generation: u64,
        held: Vec<u32>,
        wait_ms: u32,
    ) -> Result<Assignment> {
        let Membership { key, member, mode, .. } = *membership;
        if matches!(mode, Mode::Lease | Mode::Pull) {
            return Err(Error::new(
                ErrorCode::Invalid,
                "only offset and broadcast members have an assignment",
            ));
        }
        let work = async move |shard: Rc<Self>| {
            shard.state.borrow_mut().rosters.heartbeat(key, member, generation, &held, shard.now().steady);
            shard
                .assignment(key, member, mode, generation, Self::deadline(wait_ms.min(HEARTBEAT_WAIT_MS_MAX)))
                .await
        };
        let mut assignment = self.ask(SETTINGS_SHARD, work).await?;
        for place in &mut assignment.queues {
            *place = *membership
                .starts
                .get(place.queue as usize)
                .filter(|start| start.resets == place.resets)
                .unwrap_or(place);
        }
        Ok(assignment)
    }

    async fn assignment(
        self: &Rc<Self>,
        key: RosterKey,
        member: MemberId,
        mode: Mode,
        seen: u64,
        deadline: Instant,
    ) -> Result<Assignment> {
        let look = || {
            let mut state = self.state.borrow_mut();
            let (is_paused, queues) = (
                state.catalog().group_by_id(key.0)?.settings.paused,
                state.catalog().topic_by_id(key.1)?.queues,
            );
            if state.rosters.refresh(key, queues, is_paused, self.now().steady) {
                self.held.release(&Awaited::Roster(key));
            }
            state.rosters.share(key, member)
        };
        let mut share = look()?;
        while share.generation == seen && runtime::now() < deadline {
            self.hold(Awaited::Roster(key), deadline).await?;
            share = look()?;
        }
        // Sent before this shard next decides anything, so owners hear of assignments in the order made.
        let assign = async move |owner: Rc<Self>, queues: Vec<(QueueId, ())>| {
            let assignee = (mode == Mode::Offset).then_some(member);
            let places = queues
                .into_iter()
                .map(|(queue, ())| owner.state.borrow_mut().assign(key.0, queue, assignee))
                .collect();
            owner.committed().await.and(places)
        };
        let queues = self
            .on_owners(share.queues.into_iter().map(|index| (QueueId { topic: key.1, index }, ())), assign)
            .await?;
        Ok(Assignment {
            generation: share.generation,
            paused: share.is_paused,
            incomplete: share.is_incomplete,
            queues,
        })
    }
}
