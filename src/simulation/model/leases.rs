//! Leases, retries and dead letters: one holder at a time, in order where that is asked, and never after an ack.

use super::sends::Sent;
use super::time::Moment;
use super::{Model, Style};
use crate::model::{Cause, Fate, MemberId, QueueBatch, QueueId, Span, Verdict};
use crate::runtime;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// Stands for a whole queue of an ordered group.
const WHOLE_QUEUE: u64 = u64::MAX;

/// What has become of one message in one group.
#[derive(Debug, Default)]
pub struct Course {
    /// The most failed attempts that a delivery has shown, and when.
    attempts: Option<(u32, Instant)>,
    /// The attempts that it had when it was last failed, and when that was asked for.
    failed: Option<(u32, Moment)>,
    /// Its copies in the retry topic: attempts, queue and offset.
    copies: BTreeSet<(u32, QueueId, u64)>,
    redrives: usize,
    may_be_rejected: bool,
    pub may_be_done: bool,
    done_at: Option<Instant>,
}

/// What has become of one offset since the group's last reset there.
#[derive(Debug, Default)]
pub struct Slot {
    holder: Option<Request>,
    finished_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub group: usize,
    pub member: MemberId,
    pub made: Moment,
    pub lease: Duration,
}

/// One leased message.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub span: Span,
    sent: Sent,
    attempts: u32,
    is_in_place: bool,
}

impl Delivery {
    fn slot(&self, offset: u64) -> (QueueId, u32, u64) {
        (self.span.queue, self.span.resets, offset)
    }
}

impl Model {
    pub fn leased(&mut self, request: Request, batches: &[QueueBatch]) -> Vec<Delivery> {
        let mut deliveries: Vec<Delivery> = Vec::new();
        for QueueBatch { queue, resets, stored } in batches {
            let is_retry = !self.topics.contains_key(&queue.topic);
            if !is_retry {
                self.saw(*queue, stored);
            }
            for (first_offset, message) in (stored.first_offset..).zip(stored.messages.iter()) {
                let delivery = Delivery {
                    span: Span { queue: *queue, resets: *resets, first_offset, count: 1 },
                    sent: self.identify(&message),
                    attempts: message.origin().map_or(0, |origin| origin.attempts),
                    is_in_place: !is_retry && self.groups[request.group].style == Style::Ordered,
                };
                self.check_order(request.group, delivery, &deliveries);
                self.hold(request, delivery);
                self.deliver(request, delivery, is_retry);
                deliveries.push(delivery);
            }
        }
        deliveries
    }

    fn check_order(&self, group: usize, delivery: Delivery, ahead: &[Delivery]) {
        let (group, Span { queue, first_offset, .. }) = (&self.groups[group], delivery.span);
        if !delivery.is_in_place || self.may_be_taken(queue.topic, None) {
            return;
        }
        let slots = &self.topics[&queue.topic].queues[queue.index as usize].slots;
        let before = (0..first_offset).rev().map(|offset| (offset, slots.get(&offset).copied()));
        let Some((offset, sent)) = before.take(8).find(|(offset, sent)| group.is_owed(queue, *offset, *sent))
        else {
            return;
        };
        let may_be_over = |course: &Course| {
            let may_be_dead = course.attempts.is_some_and(|(attempts, _)| attempts >= group.retries_max);
            course.may_be_done || course.may_be_rejected || may_be_dead
        };
        let is_ahead = ahead.iter().any(|other| Some(other.sent) == sent);
        let is_over = sent.and_then(|sent| group.courses.get(&sent)).is_some_and(may_be_over);
        assert!(is_ahead || is_over, "{} got {delivery:?} before it finished offset {offset}", group.name);
    }

    fn hold(&mut self, request: Request, delivery: Delivery) {
        // A purge ends the leases on what it takes, and so opens an ordered queue to others.
        let is_exclusive = delivery.is_in_place && !self.may_be_taken(delivery.span.queue.topic, None);
        let (life, group) = (self.time.life, &mut self.groups[request.group]);
        let runs = |it: &Request| it.made.life == life && runtime::now() < it.made.at + it.lease;
        for offset in [delivery.span.first_offset].into_iter().chain(is_exclusive.then_some(WHOLE_QUEUE)) {
            let slot = group.slots.entry(delivery.slot(offset)).or_default();
            let rival = slot.holder.replace(request).filter(|other| other.member != request.member);
            assert!(!(runs(&request) && rival.as_ref().is_some_and(runs)), "two members hold {delivery:?}");
            let is_open = slot.finished_at.is_none_or(|at| request.made.at < at);
            assert!(is_open, "{} had finished {delivery:?}, and got it again", group.name);
        }
    }

    fn deliver(&mut self, request: Request, delivery: Delivery, is_retry: bool) {
        let (group, Delivery { span, sent, attempts, .. }) = (&mut self.groups[request.group], delivery);
        assert!(group.selects(sent), "the filter of {} does not select {delivery:?}", group.name);
        let was_reset = group.was_reset(self.sends[sent.0].draft.queue.topic);
        let course = group.courses.entry(sent).or_default();
        course.copies.extend(is_retry.then_some((attempts, span.queue, span.first_offset)));
        let is_earlier = |at: Instant| at < request.made.at;
        let copies = course.copies.iter().filter(|copy| copy.0 == attempts).count();
        let wait = Duration::from_millis(group.retry_wait_ms);
        let is_early = |(before, at): (u32, Moment)| {
            attempts > before && before < group.retries_max && self.time.waited_since(at) < wait
        };
        let fault = match () {
            _ if was_reset => None,
            _ if course.done_at.is_some_and(is_earlier) => Some("after its ack"),
            _ if copies > 1 + course.redrives => Some("released twice"),
            _ if course.redrives > 0 => None,
            _ if course.attempts.is_some_and(|(most, at)| attempts < most && is_earlier(at)) => {
                Some("with fewer attempts")
            }
            _ if course.failed.is_some_and(is_early) => Some("before its wait was over"),
            _ => None,
        };
        if let Some(fault) = fault {
            panic!("{} got {delivery:?} {fault}: {course:?}", group.name);
        }
        if course.attempts.is_none_or(|(most, _)| attempts > most) {
            course.attempts = Some((attempts, runtime::now()));
        }
    }

    /// The member is about to give up, in whatever way, what `request` leased.
    pub fn letting_go(&mut self, request: Request, deliveries: &[Delivery]) {
        let keys = deliveries.iter().flat_map(|it| [it.slot(it.span.first_offset), it.slot(WHOLE_QUEUE)]);
        for key in keys {
            let slot = self.groups[request.group].slots.entry(key).or_default();
            slot.holder.take_if(|holder| holder.member == request.member);
        }
    }

    pub fn settling(&mut self, group: usize, delivery: Delivery, verdict: &Verdict) {
        let course = self.groups[group].courses.entry(delivery.sent).or_default();
        course.may_be_done |= *verdict == Verdict::Ack;
        course.may_be_rejected |= matches!(verdict, Verdict::Reject(_));
    }

    /// Takes a verdict that held, and was asked for at `asked`.
    pub fn settled(&mut self, group: usize, delivery: Delivery, verdict: &Verdict, asked: Moment) {
        let group = &mut self.groups[group];
        let course = group.courses.entry(delivery.sent).or_default();
        match verdict {
            Verdict::Ack => course.done_at = Some(runtime::now()),
            Verdict::Fail(_) => course.failed = Some((delivery.attempts, asked)),
            Verdict::Reject(_) => {}
            Verdict::Return | Verdict::Extend(_) => return,
        }
        if *verdict == Verdict::Ack || !delivery.is_in_place {
            let slot = group.slots.entry(delivery.slot(delivery.span.first_offset)).or_default();
            slot.finished_at = Some(runtime::now());
        }
    }

    /// Takes a whole listing of a group's dead letters, or with `None` of abandoned transactions.
    pub fn listed(&mut self, group: Option<usize>, batches: &[QueueBatch]) -> Vec<Delivery> {
        let mut letters: Vec<Delivery> = Vec::new();
        for QueueBatch { queue, stored, .. } in batches {
            for (first_offset, message) in (stored.first_offset..).zip(stored.messages.iter()) {
                let (sent, origin) = (self.identify(&message), message.origin().expect("it has an origin"));
                let is_repeat = letters.iter().any(|other| other.sent == sent);
                let span = Span { queue: *queue, resets: 0, first_offset, count: 1 };
                letters.push(Delivery { span, sent, attempts: origin.attempts, is_in_place: false });
                let home = self.sends[sent.0].draft.queue;
                let Some(group) = group else {
                    assert!(
                        origin.cause == Cause::Abandoned && !is_repeat,
                        "{sent:?} is listed as {origin:?}"
                    );
                    self.decided(sent.0, Fate::Abandoned);
                    continue;
                };
                self.place(sent, QueueId { index: origin.queue, ..home }, origin.offset);
                let group = &self.groups[group];
                let is_due = |course: &Course| {
                    (origin.attempts > group.retries_max || course.may_be_rejected)
                        && (group.was_reset(home.topic) || (course.done_at.is_none() && !is_repeat))
                };
                let course = group.courses.get(&sent);
                assert!(course.is_some_and(is_due), "{sent:?} is a dead letter, {origin:?}: {course:?}");
            }
        }
        letters
    }

    pub fn taking(&mut self, group: usize, letter: Delivery, redrive: bool) {
        let course = self.groups[group].courses.entry(letter.sent).or_default();
        course.redrives += usize::from(redrive);
        course.may_be_done |= !redrive;
    }

    pub fn purged_letter(&mut self, group: usize, letter: Delivery) {
        self.groups[group].courses.entry(letter.sent).or_default().done_at = Some(runtime::now());
    }
}
