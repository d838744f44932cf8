//! The lease member's state machine: when to lease, what to hand out, and what to tell the broker. No I/O.
//!
//! Only what the application has taken is renewed. What it leaves waiting is given back long before its
//! lease ends, so that other members can have it, and so that nothing is handed out after its lease.

use super::{appetite::Appetite, horizon::Horizon, quarantine::Quarantine, stock::Stock, verdicts::Verdicts};
use crate::client::consumer::session::{Role, TICK};
use crate::model::limits::LEASE_MS_MAX;
use crate::model::{
    Error, Lease, Leased, MemberId, Name, QueueBatch, QueueId, Result, Span, Subscription, Suspects, Verdict,
};
use crate::wire::{Reply, Request};
use std::time::{Duration, Instant};

const LEASE_BYTES: usize = 1 << 20;
const LEASES_OUT_MAX: usize = 4;
const SHELF_TIME_MAX: Duration = Duration::from_secs(1);
/// How many messages of busy queues an ordered member puts up with, in search of a queue that is free.
const BLOCKED_MAX: u64 = 64;

pub struct Terms {
    pub group: Name,
    pub member: MemberId,
    pub lease_time: Duration,
    pub renew: bool,
    pub pipelined: bool,
    pub prefetch_messages: u64,
    pub prefetch_bytes: usize,
    /// How long the broker may hold a request.
    pub wait: Duration,
    /// How many more messages to hand out.
    pub remaining: u64,
    /// Given if it is to stop at the end.
    pub horizon: Option<Horizon>,
}

pub struct Holder {
    terms: Terms,
    stock: Stock,
    pub verdicts: Verdicts,
    appetite: Appetite,
    quarantine: Quarantine,
    pub ordered: bool,
    joined: bool,
    wound_down: bool,
    /// How many messages the application is waiting for.
    wanted: u32,
    /// Whether the last lease found the end.
    exhausted: bool,
    out: Vec<Asked>,
    last_serial: u64,
    /// The serials of requests that got no reply, to be sent again.
    unanswered: Vec<u64>,
    /// The verdicts that the broker must have before the next lease.
    barrier: u64,
    /// How many messages the last lease brought, if it was large enough to suggest more.
    backlog: Option<u64>,
    /// After a lease that was answered at once with nothing: when to ask again, and whether it was alone.
    lull: Option<(Instant, bool)>,
    renew_at: Instant,
}

struct Asked {
    lease: Lease,
    /// Whether earlier messages were given up since, so that what it brings may be out of turn.
    overtaken: bool,
}

pub enum Errand {
    Lease { serial: u64 },
    Settle { parcel: u64 },
    Survey,
}

impl Holder {
    pub fn new(terms: Terms, now: Instant) -> Self {
        let (stock, verdicts, ordered, joined, wanted, exhausted) = Default::default();
        let (out, last_serial, unanswered, barrier, backlog, lull) = Default::default();
        let (appetite, quarantine) = (Appetite::new(now), Quarantine::new(terms.lease_time, now));
        Self {
            terms,
            stock,
            verdicts,
            appetite,
            quarantine,
            ordered,
            joined,
            wound_down: false,
            wanted,
            exhausted,
            out,
            last_serial,
            unanswered,
            barrier,
            backlog,
            lull,
            renew_at: now,
        }
    }

    /// Messages and the key to settle them by; `Some(None)` at the end; `None` if the caller must wait.
    pub fn take(&mut self, messages_max: u32, now: Instant) -> Option<Option<(u64, QueueBatch)>> {
        let messages_max = self.terms.remaining.min(messages_max.into()) as u32;
        if messages_max == 0 {
            return Some(None);
        }
        self.clear_shelf(now);
        if let Some((key, batch)) = self.stock.take(messages_max, self.ordered) {
            let count = batch.stored.messages.count();
            self.appetite.on_taken(count, now);
            (self.wanted, self.terms.remaining) = (0, self.terms.remaining - u64::from(count));
            return Some(Some((key, batch)));
        }
        if self.stock.waiting_messages == 0 && std::mem::take(&mut self.exhausted) {
            (self.wanted, self.appetite) = (0, Appetite::new(now));
            return Some(None);
        }
        self.wanted = messages_max;
        None
    }

    /// Takes note that a message which was taken never reached the application.
    pub fn on_withheld(&mut self) {
        self.terms.remaining += u64::from(!self.wound_down);
    }

    pub fn settle(&mut self, key: u64, verdict: Verdict) {
        let Some(span) = self.stock.release(key) else { return };
        let (acked, returned) = (verdict == Verdict::Ack, verdict == Verdict::Return);
        if returned {
            self.send_back(span);
        } else {
            self.verdicts.push(span, verdict);
        }
        if returned || (self.ordered && !acked) {
            self.give_back(Some(span.queue));
        }
    }

    pub fn extend(&mut self, key: u64, time: Duration, now: Instant) {
        let Some(taken) = self.stock.taken.get_mut(&key) else { return };
        let floor = if self.terms.renew { self.terms.lease_time } else { Duration::ZERO };
        let lease_ms = milliseconds(time.max(floor));
        taken.extended_to = Some(now + Duration::from_millis(lease_ms.into()));
        self.verdicts.push(taken.span, Verdict::Extend(lease_ms));
    }

    /// Asks the broker whether `key` is still leased. [`Self::holds`] knows once the mark is answered.
    pub fn check(&mut self, key: u64, now: Instant) -> u64 {
        if self.terms.renew {
            self.extend(key, Duration::ZERO, now);
        }
        self.verdicts.mark()
    }

    pub fn holds(&self, key: u64, now: Instant) -> bool {
        self.stock.taken.get(&key).is_some_and(|taken| {
            let end = taken.extended_to.unwrap_or(taken.leased_at + self.terms.lease_time);
            !taken.lost && (self.terms.renew || now < end)
        })
    }

    fn keeps_order(&self) -> bool {
        self.ordered || !self.terms.pipelined
    }

    fn is_alone(&self) -> bool {
        self.stock.is_empty() && self.out.is_empty() && self.verdicts.is_empty()
    }

    /// Gives back what waits from one queue, or from all.
    fn give_back(&mut self, queue: Option<QueueId>) {
        self.stock.clear(queue).into_iter().for_each(|span| self.send_back(span));
        (self.barrier, self.exhausted) = (self.verdicts.mark(), false);
        self.out.iter_mut().for_each(|asked| asked.overtaken = true);
    }

    fn send_back(&mut self, span: Span) {
        self.terms.horizon.iter_mut().for_each(|horizon| horizon.on_returned(span));
        self.verdicts.push(span, Verdict::Return);
        self.barrier = self.verdicts.mark();
    }

    fn clear_shelf(&mut self, now: Instant) {
        let shelf_time = SHELF_TIME_MAX.min(self.terms.lease_time / 3);
        if self.stock.waiting_since().is_some_and(|since| now > since + shelf_time) {
            // If the application still waits, it will say so again.
            self.wanted = 0;
            self.give_back(None);
        }
    }

    fn renew(&mut self, now: Instant) {
        let time = self.terms.lease_time;
        self.renew_at = now + time / 3;
        let mut taken = Vec::from_iter(self.stock.taken.values());
        taken.sort_unstable_by_key(|it| (it.span.queue, it.span.first_offset));
        for taken in taken {
            let asked_for =
                taken.extended_to.map_or(Duration::ZERO, |end| end.saturating_duration_since(now));
            self.verdicts.push(taken.span, Verdict::Extend(milliseconds(time.max(asked_for))));
        }
    }

    /// How many messages to ask for now, if any.
    fn hunger(&self, now: Instant) -> Option<u64> {
        let coming = match (self.out.len(), self.backlog) {
            (0, _) => 0,
            (out @ ..LEASES_OUT_MAX, Some(each)) if !self.keeps_order() && !self.out[0].lease.alone => {
                out as u64 * each
            }
            _ => return None,
        };
        let (terms, alone) = (&self.terms, self.is_alone());
        let in_lull = self.lull.is_some_and(|(until, was_alone)| now < until && (was_alone || !alone));
        let held_back = in_lull || (self.quarantine.is_closed(now) && !alone);
        let full = self.stock.waiting_bytes + self.out.len() * LEASE_BYTES >= terms.prefetch_bytes;
        if !self.joined || self.exhausted || held_back || full || !self.verdicts.is_answered(self.barrier) {
            return None;
        }
        let stocked = self.stock.waiting_messages + coming;
        let target = self.appetite.messages(now).min(terms.prefetch_messages).max(self.wanted.into());
        let hunger = if stocked <= target / 2 {
            target - stocked
        } else if self.ordered && self.wanted > 0 && stocked < target + BLOCKED_MAX {
            target
        } else {
            0
        };
        Some(hunger.min(terms.remaining.saturating_sub(stocked))).filter(|&hunger| hunger > 0)
    }

    fn next_lease(&mut self, now: Instant) -> Option<Lease> {
        let messages_max = self.hunger(now)?.try_into().unwrap_or(u32::MAX);
        let serial = self.unanswered.pop().unwrap_or_else(|| {
            self.last_serial += 1;
            self.last_serial
        });
        let waits = self.terms.horizon.is_none() && self.out.is_empty();
        let lease = Lease {
            serial,
            messages_max,
            bytes_max: self.terms.prefetch_bytes.min(LEASE_BYTES) as u32,
            lease_ms: milliseconds(self.terms.lease_time),
            wait_ms: if waits { milliseconds(self.terms.wait) } else { 0 },
            alone: self.is_alone(),
        };
        self.out.push(Asked { lease, overtaken: false });
        Some(lease)
    }

    fn on_leased(&mut self, asked: &Asked, leased: Leased, now: Instant) {
        let (alone, bytes_before, messages_before) =
            (asked.lease.alone, self.stock.waiting_bytes, self.stock.waiting_messages);
        self.ordered = leased.ordered;
        self.quarantine.on_leased(leased.suspects, alone, now);
        let unwanted = !self.joined || self.terms.remaining == 0 || (asked.overtaken && self.keeps_order());
        for batch in leased.batches.into_iter().filter(|batch| batch.stored.messages.count() > 0) {
            if !unwanted && self.terms.horizon.as_mut().is_none_or(|horizon| horizon.admits(&batch)) {
                self.stock.add(batch, now);
            } else {
                self.send_back(batch.span());
            }
        }
        let messages = self.stock.waiting_messages - messages_before;
        self.backlog = (self.stock.waiting_bytes - bytes_before >= LEASE_BYTES / 2).then_some(messages);
        self.lull = None;
        if messages > 0 {
            // Whoever waits is about to look, and will say so if these are of no use.
            (self.wanted, self.exhausted) = (0, false);
        } else if !asked.overtaken {
            let (stops, suspects) = (self.terms.horizon.is_some(), leased.suspects != Suspects::None);
            // An ordered queue may have more to give once what is held of it is settled.
            self.exhausted = stops && !suspects && self.out.is_empty() && (alone || !self.ordered);
            let answered_at_once = suspects || (stops && self.ordered);
            self.lull = (answered_at_once && !self.exhausted).then_some((now + TICK / 2, alone));
        }
    }
}

impl Role for Holder {
    type Errand = Errand;

    fn held(&self) -> Vec<u32> {
        Vec::new()
    }

    fn on_joined(&mut self, subscription: &Subscription, now: Instant) {
        self.joined = true;
        self.terms.horizon.iter_mut().for_each(|horizon| horizon.on_joined(subscription));
        // A restarted broker would lease again what is being worked on, or is done, unless it hears first.
        self.renew(now);
        self.barrier = self.verdicts.mark();
    }

    fn on_ousted(&mut self, _: Option<&Error>) {
        self.joined = false;
        self.give_back(None);
    }

    fn on_tick(&mut self, now: Instant) {
        self.verdicts.resting = false;
        self.clear_shelf(now);
        if self.joined && self.terms.renew && now >= self.renew_at {
            self.renew(now);
        }
    }

    fn has_request(&self, now: Instant) -> bool {
        self.verdicts.has_parcel() || self.hunger(now).is_some()
    }

    fn next_request(&mut self, now: Instant) -> Option<(Request, Errand)> {
        let member = self.terms.member;
        if let Some((parcel, verdicts)) = self.verdicts.next_parcel() {
            let request = Request::Settle { group: self.terms.group.clone(), member, verdicts };
            return Some((request, Errand::Settle { parcel }));
        }
        if self.terms.horizon.as_mut().is_some_and(|horizon| horizon.begin_survey(now)) {
            return Some((Request::DescribeGroup { name: self.terms.group.clone() }, Errand::Survey));
        }
        let lease = self.next_lease(now)?;
        Some((Request::Lease { member, lease }, Errand::Lease { serial: lease.serial }))
    }

    fn on_answer(&mut self, errand: Errand, answer: Result<Reply>, now: Instant) -> Result<()> {
        match errand {
            Errand::Settle { parcel } => {
                let lost =
                    self.verdicts.on_answer(parcel, answer.and_then(|reply| expect_reply!(reply, Settled)));
                // Whatever cost that lease, a reset say, most likely cost those that wait as well.
                if !lost.is_empty() {
                    self.give_back(None);
                }
                let unextended = lost.into_iter().filter(|(_, said)| matches!(said, Verdict::Extend(_)));
                unextended.for_each(|(span, _)| self.stock.mark_lost(span));
            }
            Errand::Survey => {
                let status = answer.and_then(|reply| expect_reply!(reply, GroupStatus)).ok();
                self.terms.horizon.iter_mut().for_each(|horizon| horizon.on_surveyed(status.as_ref(), now));
            }
            Errand::Lease { serial } => {
                let index = self.out.iter().position(|asked| asked.lease.serial == serial);
                let asked = self.out.remove(index.expect("each request is answered once"));
                let leased = answer.and_then(|reply| expect_reply!(reply, Leased));
                let leased = leased.inspect_err(|_| self.unanswered.push(serial))?;
                self.on_leased(&asked, leased, now);
            }
        }
        Ok(())
    }

    fn wind_down(&mut self) {
        (self.terms.remaining, self.wound_down) = (0, true);
        self.give_back(None);
    }

    fn may_leave(&self) -> bool {
        if self.joined {
            self.verdicts.is_empty() && self.out.iter().all(|asked| asked.lease.wait_ms > 0)
        } else {
            // Its leases ended with its membership, so there is nothing to give back or extend.
            !self.verdicts.has_outcome()
        }
    }
}

fn milliseconds(time: Duration) -> u32 {
    time.as_millis().clamp(1, LEASE_MS_MAX.into()) as u32
}
