//! Leasing messages to members, and what ends a lease.

use super::{Failure, State, Terms};
use crate::broker::progress::{Held, Lapse};
use crate::broker::{Log, Now};
use crate::model::limits::{ERROR_BYTES_MAX, LEASE_MS_MAX, QUEUE_RANGES_MAX};
use crate::model::{
    BatchBuilder, Cause, Fetched, Filter, GroupId, Lease, MemberId, Origin, QueueBatch, QueueId, Result,
    Span, Timestamp, TopicId, Verdict,
};
use crate::store::fact::{Fact, Finished, Group, Head};
use crate::store::record::Body;
use std::ops::Range;

/// Holds the leases that belong to no connection: anybody may settle them, and they fail by running out.
pub const POPPERS: MemberId = MemberId(u64::MAX - 1);
/// Leases that end this close together are looked at together, since a look goes through them all.
const ALARM_GAP_MS_MIN: u64 = 10;

/// A member's request for messages.
#[derive(Clone, Debug)]
pub struct Ask {
    pub group: GroupId,
    pub topic: TopicId,
    pub member: MemberId,
    pub filter: Filter,
    pub lease: Lease,
}

/// Offsets that a request may lease, once they have been read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pick {
    pub queue: QueueId,
    pub offsets: Range<u64>,
    /// Retries were selected before, so for them it is none.
    pub filter: Filter,
    pub is_suspect: bool,
    /// Whether the queue is one of the topic's, in an ordered group.
    pub is_ordered: bool,
    resets: u32,
}

impl State {
    /// This shard's queues from which the group gets the topic's messages, retries first.
    pub fn queues_of(&self, group: GroupId, topic: TopicId) -> Result<Vec<QueueId>> {
        let (group, topic) = (self.catalog.group_by_id(group)?, self.catalog.topic_by_id(topic)?);
        let retries = self.catalog.retry_topic(group).zip(group.retry_queues(&topic.name));
        let retries = retries.into_iter().flat_map(|(retries, indexes)| {
            let made = indexes.into_iter().filter(|index| *index < retries.queues);
            made.map(|index| QueueId { topic: retries.id, index })
        });
        let all = retries.chain((0..topic.queues).map(|index| QueueId { topic: topic.id, index }));
        Ok(all.filter(|queue| self.owns(*queue)).collect())
    }

    /// What the request could lease from `id` now.
    pub fn pick(&self, ask: &Ask, id: QueueId, now: Timestamp) -> Option<Pick> {
        let (queue, group) = (self.queues.get(&id)?, self.catalog.group_by_id(ask.group).ok()?);
        // A wider filter may have taken over since the request came, and this one would skip its messages.
        let filter = group.filter(&self.catalog.topic_by_id(ask.topic).ok()?.name);
        let settings = filter.is_some_and(|filter| *filter == ask.filter).then_some(&group.settings)?;
        let (end, is_retry) =
            (Some(queue.end()).filter(|end| *end > 0 && !settings.paused)?, id.topic != ask.topic);
        let (is_ordered, progress) = (settings.ordered && !is_retry, queue.groups.get(&ask.group));
        let mut offsets = match progress {
            Some(progress) => progress.available(end, ask.member, is_ordered, now)?,
            None => Some(queue.next_start..end).filter(|all| !all.is_empty())?,
        };
        let head = progress.map(|progress| &progress.latest.head).filter(|_| is_ordered);
        let lapsed = head.is_some_and(|head| head.has_failed(offsets.start) && head.cause == Cause::Lapsed);
        let is_suspect = lapsed || (is_retry && id.index % 2 == 1);
        if is_suspect || head.is_some_and(|head| offsets.start < head.singly_before) {
            offsets.end = offsets.start + 1;
        }
        let filter = if is_retry { Filter::default() } else { ask.filter.clone() };
        Some(Pick {
            queue: id,
            offsets,
            filter,
            is_suspect,
            is_ordered,
            resets: progress.map_or(0, |it| it.latest.resets),
        })
    }

    /// Keeps other requests off the queue while a pick is read from disk, or lets them back.
    pub fn set_reading(&mut self, group: GroupId, queue: QueueId, is_reading: bool) {
        self.open_progress(group, queue).into_iter().for_each(|progress| progress.is_reading = is_reading);
        self.news.topics.extend((!is_reading).then_some(queue.topic));
    }

    /// Leases what was read of a pick, and finishes what its filter passed over. Returns nothing if the pick
    /// no longer holds. Whatever it logs for an ordered queue must commit before the messages go out.
    pub fn grant(&mut self, ask: &Ask, pick: &Pick, fetched: Fetched, now: Now, log: Log) -> Vec<QueueBatch> {
        let (Ask { group, member, lease, .. }, &Pick { queue, resets, .. }) = (ask, pick);
        let read = pick.offsets.start..fetched.next_offset;
        let holds = |again: Pick| {
            again.resets == resets && again.offsets.start == read.start && again.offsets.end >= read.end
        };
        if read.is_empty() || !self.pick(ask, queue, now.steady).is_some_and(holds) {
            return Vec::new();
        }
        let Ok(progress) = self.open_progress(*group, queue) else { return Vec::new() };
        let lease_ms = lease.lease_ms.min(LEASE_MS_MAX);
        let is_alone = lease.alone && (pick.is_suspect || lease.messages_max == 1);
        let held = Held {
            member: *member,
            serial: lease.serial,
            until: now.due_after(lease_ms.into()).steady,
            lapse: lapse_of(*member, is_alone),
        };
        let mut batches =
            Vec::from_iter(fetched.batches.into_iter().map(|stored| QueueBatch { queue, resets, stored }));
        let mut passed = read.start;
        for offsets in batches.iter().map(|batch| batch.span().offsets()) {
            progress.finish(passed..offsets.start);
            passed = offsets.end;
            progress.hold(offsets, held);
        }
        let skipped = progress.finish(passed..read.end);
        let Some(first) = batches.first_mut() else {
            log(
                &Fact::Finished(Finished { group: *group, queue, offsets: skipped.into_iter().collect() }),
                Body::default(),
            );
            return batches;
        };
        if pick.is_ordered {
            progress.is_inherited = false;
            self.note_holder(*group, queue, *member, lease_ms, log);
            self.add_origin(*group, first);
        }
        self.set_alarm(*group, queue, held.until);
        batches
    }

    /// Logs who holds an ordered queue, so that nobody else gets it too soon after a restart.
    pub(super) fn note_holder(
        &mut self,
        group: GroupId,
        queue: QueueId,
        holder: MemberId,
        lease_ms: u32,
        log: Log,
    ) {
        let Ok(progress) = self.open_progress(group, queue) else { return };
        let head = &mut progress.latest.head;
        if head.holder != holder || head.lease_ms < lease_ms {
            (head.holder, head.lease_ms) = (holder, lease_ms);
            log(&Fact::Head { group, queue, head: head.clone() }, Body::default());
        }
        progress.reserved_until = Timestamp(0);
    }

    /// Makes a message that is retried in place look like any other retry.
    fn add_origin(&self, group: GroupId, QueueBatch { queue, stored, .. }: &mut QueueBatch) -> Option<()> {
        let head = Some(&self.progress(group, *queue)?.latest.head)
            .filter(|head| head.has_failed(stored.first_offset))?;
        let (topic, group) =
            (self.catalog.topic_by_id(queue.topic).ok()?, self.catalog.group_by_id(group).ok()?);
        let Head { offset, attempts, due, cause, error, .. } = head.clone();
        let (topic, group) = (topic.name.clone(), group.name.clone());
        let origin = Origin {
            topic,
            queue: queue.index,
            offset,
            position: stored.position,
            group,
            attempts,
            due,
            cause,
            error,
        };
        let mut copy = BatchBuilder::default();
        stored.messages.iter().for_each(|message| copy.push_copy(&message, Some(&origin)));
        stored.messages = copy.finish();
        Some(())
    }

    /// Takes a member's verdict, and returns whether it held for the whole span. The `failures` that it adds
    /// must each be taken to [`Self::end_failure`].
    pub fn settle(
        &mut self,
        (group, member): (&Group, MemberId),
        (span, verdict): (Span, Verdict),
        failures: &mut Vec<Failure>,
        now: Now,
        log: Log,
    ) -> bool {
        let (queue, offsets, end) = (span.queue, span.offsets(), self.end(span.queue));
        let is_ordered = self.is_ordered(group, queue);
        if offsets.is_empty() || offsets.end > end {
            return false;
        }
        let Some(progress) =
            self.open_progress(group.id, queue).ok().filter(|it| it.latest.resets == span.resets)
        else {
            return false;
        };
        // Finishing them would open the queue while its new holder is at work.
        if is_ordered && !progress.leases_where(|held| held.member != member).is_empty() {
            return false;
        }
        let mut parts = progress.held_by(member, offsets.clone());
        // Leases are not logged, so what nobody has may be this member's from before a restart.
        let is_holder = progress.latest.head.holder == member && progress.is_idle();
        let may_adopt = match verdict {
            Verdict::Extend(_) => !is_ordered || is_holder || !parts.is_empty() && progress.is_inherited,
            _ => !is_ordered || progress.latest.head.holder == member && progress.is_inherited,
        };
        if may_adopt && progress.latest.offsets.len() < 2 * QUEUE_RANGES_MAX {
            let held = Held { member, serial: 0, until: now.steady, lapse: lapse_of(member, false) };
            parts.extend(progress.untaken(offsets.clone()).map(|part| (part, held)));
            parts.sort_unstable_by_key(|(part, _)| part.start);
        }
        let holds = parts.iter().map(|(part, _)| part.end - part.start).sum::<u64>() == u64::from(span.count);
        let was_stuck = is_ordered || progress.is_crowded();
        match verdict {
            Verdict::Ack if parts.is_empty() && progress.latest.offsets.len() >= 2 * QUEUE_RANGES_MAX => {}
            Verdict::Ack => {
                let news = progress.finish(offsets).map(|range| Finished {
                    group: group.id,
                    queue,
                    offsets: [range].into(),
                });
                news.into_iter().for_each(|finished| log(&Fact::Finished(finished), Body::default()));
            }
            Verdict::Return => {
                parts.into_iter().for_each(|(part, _)| progress.give_back(part));
                self.news.topics.push(queue.topic);
            }
            Verdict::Extend(lease_ms) => {
                let lease_ms = lease_ms.min(LEASE_MS_MAX);
                let until = now.due_after(lease_ms.into()).steady;
                parts.iter().for_each(|(part, held)| progress.hold(part.clone(), Held { until, ..*held }));
                if is_ordered && !parts.is_empty() {
                    self.note_holder(group.id, queue, member, lease_ms, log);
                }
                self.set_alarm(group.id, queue, until);
            }
            Verdict::Fail(ref error) | Verdict::Reject(ref error) => {
                let error = error[..error.floor_char_boundary(ERROR_BYTES_MAX)].to_owned();
                let (cause, is_final) = (Cause::Failed, matches!(verdict, Verdict::Reject(_)));
                let terms = Terms { is_final, may_be_last: true, ..Terms::default() };
                let Span { resets, .. } = span;
                let failure = Failure { group: group.id, queue, resets, offsets, cause, error, terms };
                self.begin_failures(group, failure, parts, failures, now, log);
            }
        }
        self.news.topics.extend(was_stuck.then_some(queue.topic));
        holds
    }

    /// Says whether the popped messages of `span` count as failed when their lease runs out.
    pub fn count_lapse(&mut self, group: GroupId, span: Span, counts: bool) {
        let lapse = if counts { Lapse::Failure } else { Lapse::Return };
        let Some(progress) = self.progress_mut(group, span.queue) else { return };
        progress
            .held_by(POPPERS, span.offsets())
            .into_iter()
            .for_each(|(part, held)| progress.hold(part, Held { lapse, ..held }));
    }

    pub(super) fn is_ordered(&self, group: &Group, queue: QueueId) -> bool {
        group.settings.ordered
            && self.catalog.retry_topic(group).is_none_or(|retries| retries.id != queue.topic)
    }

    /// Gives back, uncharged, what a member leased with the request `serial`, whose reply it never got.
    pub fn undo_lease(&mut self, group: GroupId, topic: TopicId, member: MemberId, serial: u64) {
        for queue in self.queues_of(group, topic).unwrap_or_default() {
            self.give_back_where(group, queue, |held| held.member == member && held.serial == serial);
        }
    }

    /// Ends all that a member has on this shard. Unless it left gracefully, each lease counts as an attempt.
    pub fn end_member(
        &mut self,
        (group, topic): (GroupId, TopicId),
        member: MemberId,
        is_graceful: bool,
        now: Now,
        log: Log,
    ) {
        for queue in self.queues_of(group, topic).unwrap_or_default() {
            let Some(progress) = self.progress_mut(group, queue) else {
                continue;
            };
            if progress.assignee == member {
                progress.assignee = MemberId(0);
            }
            let is_holder = progress.latest.head.holder == member;
            if !is_graceful {
                self.lapse(
                    group,
                    queue,
                    |held| held.member == member,
                    "its consumer's connection ended",
                    now,
                    log,
                );
                continue;
            }
            self.give_back_where(group, queue, |held| held.member == member);
            if is_holder {
                self.note_holder(group, queue, MemberId(0), 0, log);
                self.news.topics.push(queue.topic);
            }
        }
    }

    fn give_back_where(&mut self, group: GroupId, queue: QueueId, wanted: impl Fn(&Held) -> bool) {
        let Some(progress) = self.progress_mut(group, queue) else {
            return;
        };
        let leases = progress.leases_where(wanted);
        leases.iter().for_each(|(offsets, _)| progress.give_back(offsets.clone()));
        self.news.topics.extend(leases.first().map(|_| queue.topic));
    }

    fn lapse(
        &mut self,
        id: GroupId,
        queue: QueueId,
        wanted: impl Fn(&Held) -> bool,
        error: &str,
        now: Now,
        log: Log,
    ) {
        let (Ok(group), Some(progress)) = (self.catalog.group_by_id(id).cloned(), self.progress(id, queue))
        else {
            return;
        };
        let (parts, resets, mut lapses) = (progress.leases_where(wanted), progress.latest.resets, Vec::new());
        let (cause, error) = (Cause::Lapsed, error.into());
        let failure =
            Failure { group: id, queue, resets, offsets: 0..0, cause, error, terms: Terms::default() };
        self.begin_failures(&group, failure, parts, &mut lapses, now, log);
        self.news.lapses.append(&mut lapses);
    }

    pub(super) fn set_alarm(&mut self, group: GroupId, queue: QueueId, at: Timestamp) {
        let Ok(progress) = self.open_progress(group, queue) else { return };
        if progress.alarm.is_none_or(|alarm| at < alarm) {
            if let Some(later) = progress.alarm.replace(at) {
                self.alarms.remove(&(later, group, queue));
            }
            self.alarms.insert((at, group, queue));
        }
    }

    /// When [`Self::tick`] next has something to do.
    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.alarms.first().map(|(at, ..)| *at)
    }

    /// Lapses the leases that have run out, and reopens the ordered queues whose waits have.
    pub fn tick(&mut self, now: Now, log: Log) {
        while let Some(alarm @ (_, group, queue)) =
            self.alarms.first().copied().filter(|(at, ..)| *at <= now.steady)
        {
            self.alarms.remove(&alarm);
            let Ok(progress) = self.open_progress(group, queue) else { continue };
            progress.alarm = None;
            self.give_back_where(group, queue, |held| {
                held.until <= now.steady && held.lapse == Lapse::Return
            });
            self.lapse(group, queue, |held| held.until <= now.steady, "its lease ran out", now, log);
            self.news.topics.push(queue.topic);
            if let Some(next) =
                self.progress(group, queue).and_then(|progress| progress.next_deadline(now.steady))
            {
                self.set_alarm(group, queue, next.max(now.steady.after(ALARM_GAP_MS_MIN)));
            }
        }
    }
}

fn lapse_of(member: MemberId, is_alone: bool) -> Lapse {
    match member {
        POPPERS => Lapse::Failure,
        _ if is_alone => Lapse::Alone,
        _ => Lapse::Shared,
    }
}

impl Head {
    pub(super) fn has_failed(&self, offset: u64) -> bool {
        self.attempts > 0 && self.offset == offset
    }
}
