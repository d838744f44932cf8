//! Leasing messages, and settling them.

use super::{Membership, messages::check_readable};
use crate::broker::{Ask, Now, POPPERS, Pick, within};
use crate::engine::shard::{Supplied, Trigger, Visit, Want};
use crate::engine::{Credit, Read, Shard};
use crate::model::limits::{FETCH_BYTES_MAX, SETTLE_SPANS_MAX};
use crate::model::{
    Error, ErrorCode, Fetched, Lease, Leased, MemberId, Mode, Name, QueueId, Result, Span, Suspects, Verdict,
};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

/// The most reads in one visit to an owner, so that a filter that selects nothing does not hold its core.
const READS_MAX: usize = 64;

impl Shard {
    /// Leases messages from whichever of the member's queues has any. `reader` is as for [`Self::fetch`].
    pub async fn lease(
        self: &Rc<Self>,
        membership: &Membership,
        lease: Lease,
        reader: &Rc<Credit>,
    ) -> Result<Leased> {
        let highest =
            membership.serial.replace(membership.serial.get().map(|highest| highest.max(lease.serial)));
        let may_be_repeat = highest.is_none_or(|highest| lease.serial <= highest);
        let leased = self.lease_for((membership, membership.member), lease, may_be_repeat, reader).await?;
        membership.serial.update(|highest| highest.max(Some(lease.serial)));
        Ok(leased)
    }

    /// As [`Self::lease`], but the leases outlast the membership. Each that runs out is a failed attempt, and comes
    /// back at once. They are settled with [`Self::ack_popped`] and [`Self::hide_popped`].
    pub async fn pop(
        self: &Rc<Self>,
        membership: &Membership,
        lease: Lease,
        may_be_repeat: bool,
        reader: &Rc<Credit>,
    ) -> Result<Leased> {
        self.lease_for((membership, POPPERS), lease, may_be_repeat, reader).await
    }

    pub async fn ack_popped(
        self: &Rc<Self>,
        group: &Name,
        spans: impl IntoIterator<Item = Span>,
    ) -> Result<Vec<bool>> {
        self.settle(group, POPPERS, spans.into_iter().map(|span| (span, Verdict::Ack)).collect()).await
    }

    /// Has popped messages come back `lease_ms` from now, as an attempt if that `counts`. Returns whether it held.
    pub async fn hide_popped(
        self: &Rc<Self>,
        group: &Name,
        span: Span,
        lease_ms: u32,
        counts: bool,
    ) -> Result<bool> {
        let group = self.group(group)?.id;
        let work = async move |owner: Rc<Self>| {
            let group = owner.state.borrow().catalog().group_by_id(group)?.clone();
            Ok(owner.decide(|state, log| {
                let held = state.settle(
                    (&group, POPPERS),
                    (span, Verdict::Extend(lease_ms)),
                    &mut Vec::new(),
                    owner.now(),
                    log,
                );
                held.then(|| state.count_lapse(group.id, span, counts)).is_some()
            }))
        };
        self.ask(self.owner(span.queue), work).await
    }

    /// Leases to `member` what the membership may have. What an earlier try of the request leased is given back.
    async fn lease_for(
        self: &Rc<Self>,
        (membership, member): (&Membership, MemberId),
        mut lease: Lease,
        may_be_repeat: bool,
        reader: &Rc<Credit>,
    ) -> Result<Leased> {
        let ((group, topic), serial) = (membership.key, lease.serial);
        if membership.mode != Mode::Lease || serial == 0 || lease.messages_max == 0 || lease.lease_ms == 0 {
            let message =
                "a lease needs a member in lease mode, and a serial, a count and a time that are not 0";
            return Err(Error::new(ErrorCode::Invalid, message));
        }
        let undo = async move |owner: Rc<Self>| {
            owner.decide(|state, _| state.undo_lease(group, topic, member, serial));
            Ok(())
        };
        if may_be_repeat {
            self.on_every_shard(undo).await?;
        }
        lease.bytes_max = lease.bytes_max.min(FETCH_BYTES_MAX);
        let ask = Ask { group, topic, member, filter: membership.filter.clone(), lease };
        let visit = async |owner, visit| {
            let _room =
                self.room_for_reply(reader, lease.bytes_max.max(membership.record_bytes_max.get())).await;
            let ask = ask.clone();
            let (supplied, record_bytes_max) =
                self.ask(owner, async move |owner| owner.supply_leases(ask, visit).await).await?;
            membership.record_bytes_max.set(record_bytes_max);
            Ok(supplied)
        };
        let leased = self.poll_owners(lease.wait_ms, || self.want_of(membership), visit).await?;

        if let Err(ended) = membership.check() {
            return self.on_every_shard(undo).await.and(Err(ended));
        }
        let ordered = self.state.borrow().catalog().group_by_id(group)?.settings.ordered;
        self.meter_get(Some((group, topic)), leased.iter().flat_map(|it| &it.batches).map(|it| &it.stored));
        Ok(Leased { ordered, ..leased.unwrap_or_default() })
    }

    /// What the member is after, if it may lease at all.
    fn want_of(&self, membership: &Membership) -> Result<Want> {
        self.check_member(membership)?;
        let (state, (group, topic)) = (self.state.borrow(), membership.key);
        let known = state.catalog().group_by_id(group)?;
        check_readable(state.catalog().topic_by_id(topic)?)?;
        // A failure cannot be refused, so past the producers' limit it is leases that stop.
        if self.common.scheduled.load(Relaxed) > self.common.sizes.parked / 8 * 9 {
            return Err(Error::new(ErrorCode::Full, "the broker holds as many retries as --memory allows"));
        }
        Ok(Want::Leases {
            group,
            topic,
            member: if known.settings.ordered { membership.member } else { MemberId(0) },
        })
    }

    /// Leases what this shard has. Also returns the size of the largest record in the member's queues here.
    async fn supply_leases(self: Rc<Self>, ask: Ask, visit: Visit) -> Result<(Supplied<Leased>, u32)> {
        let mut queues = self.state.borrow().queues_of(ask.group, ask.topic)?;
        let mut now = self.now();
        let pick = |queue: &QueueId, now: Now| self.state.borrow().pick(&ask, *queue, now.steady);
        let suspect = || queues.iter().position(|queue| pick(queue, now).is_some_and(|pick| pick.is_suspect));
        let first = ask.lease.alone.then(suspect).flatten().or(visit.turn.checked_rem(queues.len()));
        queues.rotate_left(first.unwrap_or_default());

        let (mut leased, mut room) =
            (Leased::default(), Read::of(0..0, ask.lease.messages_max, ask.lease.bytes_max));
        let (mut rest, mut reads, mut must_commit) = (&queues[..], 0, false);
        while let Some(queue) = rest.first().filter(|_| reads < READS_MAX && room.messages_max > 0) {
            let picked = pick(queue, now);
            let is_passed = picked.as_ref().is_some_and(|it| it.is_suspect)
                && !(ask.lease.alone && leased.batches.is_empty());
            let Some(picked) = picked.filter(|_| !is_passed) else {
                leased.suspects = if is_passed { Suspects::Waiting } else { leased.suspects };
                rest = &rest[1..];
                continue;
            };
            let read =
                Read { offsets: picked.offsets.clone(), filter: picked.filter.clone(), ..room.clone() };
            let fetched = match self.read_cached(*queue, &read)? {
                Some(fetched) => fetched,
                // Only this queue is kept from others meanwhile, whose messages could overtake these.
                None if leased.batches.iter().all(|batch| batch.queue == *queue) => {
                    let fetched = self.read_pick(&ask, &picked, read).await;
                    now = self.now();
                    if fetched.is_err() && !leased.batches.is_empty() {
                        break;
                    }
                    fetched?
                }
                None => break,
            };
            let sizes = fetched
                .batches
                .iter()
                .map(|batch| (batch.messages.count(), batch.messages.bytes().len() as u32));
            let (count, bytes) = sizes.fold((0, 0), |sum, size| (sum.0 + size.0, sum.1 + size.1));
            if bytes > room.bytes_max && !leased.batches.is_empty() {
                break;
            }
            reads += 1;
            let granted = self.decide(|state, log| {
                state.grant(&ask, &picked, fetched, now, &mut |fact, body| {
                    must_commit |= picked.is_ordered;
                    log(fact, body);
                })
            });
            if !granted.is_empty() {
                (room.messages_max, room.bytes_max) =
                    (room.messages_max - count, room.bytes_max.saturating_sub(bytes));
                leased.batches.extend(granted);
                if picked.is_suspect {
                    leased.suspects = Suspects::This;
                    break;
                }
            }
        }

        let has_more = queues.iter().any(|queue| pick(queue, now).is_some());
        if !has_more {
            self.watch(Trigger::Topic(ask.topic), &visit);
            queues
                .iter()
                .find(|queue| queue.topic != ask.topic)
                .inspect(|it| self.watch(Trigger::Topic(it.topic), &visit));
        }
        let record_bytes_max = queues.iter().map(|queue| self.state.borrow().record_bytes_max(*queue)).max();
        if must_commit {
            self.committed().await?;
        }
        let found =
            Some(leased).filter(|leased| !leased.batches.is_empty() || leased.suspects != Suspects::None);
        Ok((Supplied { found, has_more }, record_bytes_max.unwrap_or_default()))
    }

    async fn read_pick(self: &Rc<Self>, ask: &Ask, pick: &Pick, read: Read) -> Result<Fetched> {
        self.decide(|state, _| state.set_reading(ask.group, pick.queue, true));
        let fetched = self.read(pick.queue, read).await;
        self.decide(|state, _| state.set_reading(ask.group, pick.queue, false));
        fetched
    }

    /// Takes a member's verdicts, and returns whether each held, once they are committed.
    pub async fn settle(
        self: &Rc<Self>,
        group: &Name,
        member: MemberId,
        verdicts: Vec<(Span, Verdict)>,
    ) -> Result<Vec<bool>> {
        within("spans in one request", verdicts.len(), SETTLE_SPANS_MAX)?;
        let group = self.group(group)?.id;
        let work = async move |owner: Rc<Self>, share: Vec<(QueueId, (Span, Verdict))>| {
            let (group, now, mut failures) =
                (owner.state.borrow().catalog().group_by_id(group)?.clone(), owner.now(), Vec::new());
            let settle = |(_, verdict)| {
                owner.decide(|state, log| state.settle((&group, member), verdict, &mut failures, now, log))
            };
            let held = share.into_iter().map(settle).collect();
            owner.fail(failures).await?;
            owner.committed().await.map(|()| held)
        };
        self.on_owners(verdicts.into_iter().map(|verdict| (verdict.0.queue, verdict)), work).await
    }
}
