//! Who is a member of which group, and which queues each offset consumer has. None of it is logged.

use super::within;
use crate::hashing::HashMap;
use crate::model::limits::{GROUP_MEMBERS_MAX, LABEL_BYTES_MAX};
use crate::model::{
    Error, ErrorCode, Filter, GroupId, Joiner, MemberId, MemberStatus, Mode, Result, Timestamp, TopicId,
};
use std::collections::{BTreeMap, VecDeque};

/// An offset or broadcast member that is silent for this long is dropped.
const SILENCE_MS_MAX: u64 = 30_000;
/// How long a member has to give up a queue.
const HANDOVER_MS_MAX: u64 = 10_000;
/// After a restart of the broker, how long queues wait for the members that had them.
const REJOIN_MS_MAX: u64 = 3000;
/// How long a filter outlives members that may come back, so that none of their messages is skipped.
const FILTER_GUARD_MS: u64 = 10_000;
/// How long a refused member is shown.
const REFUSAL_MS_MAX: u64 = 60_000;
const REFUSALS_MAX: usize = 32;
const NOBODY: MemberId = MemberId(0);

pub type RosterKey = (GroupId, TopicId);

#[derive(Debug)]
pub struct Rosters {
    rosters: HashMap<RosterKey, Roster>,
    started_at: Timestamp,
    /// Starts from the time, so that no generation from before a restart comes again.
    last_generation: u64,
}

#[derive(Debug, Default)]
struct Roster {
    members: BTreeMap<MemberId, Member>,
    /// By queue.
    seats: Vec<Seat>,
    refused: VecDeque<(MemberId, MemberStatus, Timestamp)>,
    filter_guarded_until: Timestamp,
    seats_reserved_until: Timestamp,
    is_paused: bool,
    /// Whether the seats' targets may be out of date.
    is_unbalanced: bool,
}

#[derive(Debug)]
struct Member {
    /// Tells this membership from an earlier one of the same member, on a connection that is yet to close.
    token: u64,
    status: MemberStatus,
    heard_at: Timestamp,
    /// 0 if its assignment has changed since it was last given one.
    generation: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Seat {
    holder: MemberId,
    target: MemberId,
    /// When the holder was asked to give it up.
    revoked_at: Option<Timestamp>,
}

/// What a member is to read.
#[derive(Debug, PartialEq, Eq)]
pub struct Share {
    pub generation: u64,
    pub queues: Vec<u32>,
    pub is_paused: bool,
    pub is_incomplete: bool,
}

impl Rosters {
    pub fn new(started_at: Timestamp) -> Self {
        Self { rosters: HashMap::default(), started_at, last_generation: started_at.0 << 16 }
    }

    /// Adds a member, unless it conflicts with the others or with the group's `filter`. Returns its token.
    pub fn join(
        &mut self,
        key: RosterKey,
        joiner: &Joiner,
        filter: Option<&Filter>,
        queues: u32,
        now: Timestamp,
    ) -> Result<u64> {
        let filter_guarded_until = self.started_at.after(FILTER_GUARD_MS);
        let roster =
            self.rosters.entry(key).or_insert_with(|| Roster { filter_guarded_until, ..Roster::default() });
        roster.drop_silent(now);
        let label = joiner.label[..joiner.label.floor_char_boundary(LABEL_BYTES_MAX)].to_owned();
        let status =
            MemberStatus { label, mode: joiner.mode, filter: joiner.filter.clone(), queues: Vec::new() };
        roster.refused.retain(|(member, ..)| *member != joiner.member);
        within("members of a group on one topic", roster.members.len() + 1, GROUP_MEMBERS_MAX)?;
        if joiner.mode != Mode::Broadcast {
            if let Some(conflict) = roster.conflict(joiner, filter, now) {
                roster.refuse(joiner.member, status, now);
                return Err(Error::new(ErrorCode::Conflict, conflict));
            }
            let outdated = |_: &MemberId, it: &mut Member| {
                it.status.mode != Mode::Broadcast && it.status.filter != joiner.filter
            };
            for (id, member) in Vec::from_iter(roster.members.extract_if(.., outdated)) {
                roster.refuse(id, member.status, now);
            }
            roster.filter_guarded_until = Timestamp(0);
        }
        roster.seats.resize(roster.seats.len().max(queues as usize), Seat::default());
        if joiner.mode == Mode::Offset {
            if !joiner.held.is_empty() && roster.members.is_empty() {
                roster.seats_reserved_until = self.started_at.after(REJOIN_MS_MAX);
            }
            let had =
                joiner.held.iter().map(|queue| *queue as usize).filter(|queue| *queue < queues as usize);
            for queue in had {
                if !roster.members.contains_key(&roster.seats[queue].holder) {
                    roster.seats[queue] =
                        Seat { holder: joiner.member, target: joiner.member, revoked_at: None };
                }
            }
        }
        self.last_generation += 1;
        roster.members.insert(
            joiner.member,
            Member { token: self.last_generation, status, heard_at: now, generation: 0 },
        );
        roster.is_unbalanced = true;
        Ok(self.last_generation)
    }

    /// Ends a membership. Returns whether the member has gone, and has not joined again since.
    pub fn leave(
        &mut self,
        key: RosterKey,
        member: MemberId,
        token: u64,
        is_graceful: bool,
        now: Timestamp,
    ) -> bool {
        let Some(roster) = self.rosters.get_mut(&key) else { return true };
        match roster.members.get(&member) {
            Some(known) if known.token != token => return false,
            Some(_) => roster.remove(member, is_graceful, now),
            None => {}
        }
        true
    }

    /// Notes that a member lives, has seen `generation`, and works on the queues `held`.
    pub fn heartbeat(&mut self, key: RosterKey, id: MemberId, generation: u64, held: &[u32], now: Timestamp) {
        let Some(Roster { members, seats, .. }) = self.rosters.get_mut(&key) else { return };
        let Some(member) = members.get_mut(&id) else { return };
        member.heard_at = now;
        if generation != 0 && generation == member.generation {
            let revoked = (0..).zip(seats).filter(|(_, seat)| seat.holder == id && seat.revoked_at.is_some());
            revoked.filter(|(queue, _)| !held.contains(queue)).for_each(|(_, seat)| seat.holder = NOBODY);
        }
    }

    /// Brings the seats up to date, and returns whether any member has a new assignment to take.
    pub fn refresh(&mut self, key: RosterKey, queues: u32, is_paused: bool, now: Timestamp) -> bool {
        let Some(roster) = self.rosters.get_mut(&key) else { return false };
        let awaiting =
            |roster: &Roster| roster.members.values().filter(|member| member.generation == 0).count();
        roster.drop_silent(now);
        let before = awaiting(roster);
        if roster.seats.len() < queues as usize || roster.is_paused != is_paused {
            roster.seats.resize(roster.seats.len().max(queues as usize), Seat::default());
            (roster.is_paused, roster.is_unbalanced) = (is_paused, true);
            roster.members.values_mut().for_each(|member| member.generation = 0);
        }
        if now >= roster.seats_reserved_until && std::mem::take(&mut roster.is_unbalanced) {
            roster.balance();
        }
        roster.move_seats(now);
        awaiting(roster) > before
    }

    /// Gives every member a new generation, because the group was reset.
    pub fn renew(&mut self, key: RosterKey) {
        let members = self.rosters.get_mut(&key).into_iter().flat_map(|roster| roster.members.values_mut());
        members.for_each(|member| member.generation = 0);
    }

    pub fn share(&mut self, key: RosterKey, id: MemberId) -> Result<Share> {
        let gone = || {
            Error::new(ErrorCode::NotMember, "the member was silent for too long, or its filter was replaced")
        };
        let roster = self.rosters.get_mut(&key).ok_or_else(gone)?;
        let member = roster.members.get_mut(&id).ok_or_else(gone)?;
        if member.generation == 0 {
            self.last_generation += 1;
            member.generation = self.last_generation;
        }
        let (generation, is_offset) = (member.generation, member.status.mode == Mode::Offset);
        let is_coming = |seat: &Seat| seat.holder != id && seat.target == id;
        let is_incomplete = is_offset && (roster.is_unbalanced || roster.seats.iter().any(is_coming));
        Ok(Share { generation, queues: roster.queues_of(id), is_paused: roster.is_paused, is_incomplete })
    }

    /// For each of the group's topics that has any: its members, and those lately refused.
    pub fn describe(&self, group: GroupId, now: Timestamp) -> Vec<(TopicId, [Vec<MemberStatus>; 2])> {
        let own = self.rosters.iter().filter(|((id, _), _)| *id == group).map(|((_, topic), roster)| {
            let members = roster.members.iter();
            let members =
                members.map(|(id, it)| MemberStatus { queues: roster.queues_of(*id), ..it.status.clone() });
            (*topic, [members.collect(), roster.refusals(now).cloned().collect()])
        });
        own.filter(|(_, lists): &(_, [Vec<_>; 2])| lists.iter().any(|list| !list.is_empty())).collect()
    }

    pub fn retain(&mut self, keep: impl Fn(RosterKey) -> bool) {
        self.rosters.retain(|key, _| keep(*key));
    }
}

impl Roster {
    fn conflict(&self, joiner: &Joiner, filter: Option<&Filter>, now: Timestamp) -> Option<String> {
        let mut others =
            self.members.iter().filter(|(id, it)| **id != joiner.member && it.status.mode != Mode::Broadcast);
        let other = others.next().map(|(_, member)| &member.status);
        if let Some(MemberStatus { label, mode, .. }) = other.filter(|other| other.mode != joiner.mode) {
            let mode = format!("{mode:?}").to_lowercase();
            return Some(format!(
                "the group's member {label:?} reads this topic in {mode} mode, and all must do alike"
            ));
        }
        let filter = filter.filter(|filter| !joiner.filter.covers(filter))?;
        let user = match other {
            Some(other) => format!("its member {:?}", other.label),
            None if joiner.is_rejoining => "a member that took over from this one".into(),
            None if now < self.filter_guarded_until => "a member that may be back within 10 s".into(),
            None => return None,
        };
        let wanted = &joiner.filter;
        Some(format!(
            "the group's filter is `{filter}`, for {user}, and `{wanted}` would skip messages that it selects: \
             widen the filter, stop the other members, or use another group"
        ))
    }

    fn refuse(&mut self, member: MemberId, status: MemberStatus, now: Timestamp) {
        self.refused.push_front((member, status, now));
        self.refused.truncate(REFUSALS_MAX);
    }

    fn refusals(&self, now: Timestamp) -> impl Iterator<Item = &MemberStatus> {
        self.refused
            .iter()
            .take_while(move |(.., at)| now < at.after(REFUSAL_MS_MAX))
            .map(|(_, status, _)| status)
    }

    fn remove(&mut self, id: MemberId, is_graceful: bool, now: Timestamp) {
        let counted = self.members.remove(&id).is_some_and(|member| member.status.mode != Mode::Broadcast);
        // A refused member that keeps trying would take over while this one only restarts.
        if counted && (!is_graceful || self.refusals(now).next().is_some()) {
            self.filter_guarded_until = now.after(FILTER_GUARD_MS);
        }
        self.is_unbalanced = true;
    }

    fn drop_silent(&mut self, now: Timestamp) {
        let silent = self.members.iter().filter(|(_, it)| {
            matches!(it.status.mode, Mode::Offset | Mode::Broadcast)
                && now > it.heard_at.after(SILENCE_MS_MAX)
        });
        Vec::from_iter(silent.map(|(id, _)| *id)).into_iter().for_each(|id| self.remove(id, false, now));
    }

    fn queues_of(&self, id: MemberId) -> Vec<u32> {
        let has_all = self.members.get(&id).is_some_and(|member| member.status.mode == Mode::Broadcast);
        let own =
            (0..).zip(&self.seats).filter(|(_, seat)| has_all || (seat.holder == id && seat.target == id));
        own.map(|(queue, _)| queue).collect()
    }

    /// Evens out the targets, and moves as few as it can.
    fn balance(&mut self) {
        let sharing = self.members.iter().filter(|(_, member)| member.status.mode == Mode::Offset);
        let mut owned: BTreeMap<MemberId, Vec<usize>> = sharing.map(|(id, _)| (*id, Vec::new())).collect();
        let mut free = Vec::new();
        for (queue, seat) in self.seats.iter().enumerate() {
            owned.get_mut(&seat.target).unwrap_or(&mut free).push(queue);
        }
        let mut owned = Vec::from_iter(owned);
        owned.sort_by_key(|(_, queues)| std::cmp::Reverse(queues.len()));
        let (count, sharers) = (self.seats.len(), owned.len().max(1));
        let quota = |rank: usize| count / sharers + usize::from(rank < count % sharers);
        for (rank, (_, queues)) in owned.iter_mut().enumerate() {
            free.extend(queues.drain(quota(rank).min(queues.len())..));
        }
        free.iter().for_each(|queue| self.seats[*queue].target = NOBODY);
        for (rank, (id, queues)) in owned.iter().enumerate() {
            free.drain(..quota(rank) - queues.len()).for_each(|queue| self.seats[queue].target = *id);
        }
    }

    fn move_seats(&mut self, now: Timestamp) {
        for seat in
            self.seats.iter_mut().filter(|seat| seat.holder != seat.target || seat.revoked_at.is_some())
        {
            let is_overdue = seat.revoked_at.is_some_and(|at| now >= at.after(HANDOVER_MS_MAX));
            let is_held =
                self.members.get(&seat.holder).is_some_and(|member| member.status.mode == Mode::Offset);
            let changed = if seat.holder == seat.target || is_overdue || !is_held {
                (seat.holder, seat.revoked_at) = (seat.target, None);
                seat.target
            } else if seat.revoked_at.is_none() {
                seat.revoked_at = Some(now);
                seat.holder
            } else {
                continue;
            };
            self.members.entry(changed).and_modify(|member| member.generation = 0);
        }
    }
}

#[cfg(test)]
mod tests;
