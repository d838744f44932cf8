//! The lease member's races, on a fake clock and with the test as the broker.

use super::holder::{Errand, Holder, Terms};
use crate::client::consumer::session::Role;
use crate::model::{
    BatchBuilder, Error, ErrorCode, Lease, Leased, MemberId, Message, MessageId, QueueBatch, QueueId,
    StoredBatch, Subscription, Timestamp, TopicId, Verdict,
};
use crate::wire::{Reply, Request};
use std::ops::Range;
use std::time::{Duration, Instant};

struct Member {
    holder: Holder,
    now: Instant,
}

impl Member {
    fn new() -> Self {
        let terms = Terms {
            group: "g".parse().unwrap(),
            member: MemberId(1),
            lease_time: Duration::from_secs(30),
            renew: true,
            pipelined: true,
            prefetch_messages: u64::MAX,
            prefetch_bytes: 8 << 20,
            wait: Duration::from_secs(10),
            remaining: u64::MAX,
            horizon: None,
        };
        let now = Instant::now();
        let mut member = Self { holder: Holder::new(terms, now), now };
        member.join();
        member
    }

    fn join(&mut self) {
        self.holder.on_joined(&Subscription { resumed: false, offsets: Vec::new() }, self.now);
    }

    /// The key and offset of the next message.
    fn take(&mut self) -> Option<(u64, u64)> {
        self.holder.take(1, self.now).flatten().map(|(key, batch)| (key, batch.stored.first_offset))
    }

    fn lease(&mut self) -> Lease {
        let Some((Request::Lease { lease, .. }, _)) = self.holder.next_request(self.now) else {
            panic!("no lease")
        };
        lease
    }

    fn grant(&mut self, lease: Lease, offsets: Range<u64>) {
        let mut messages = BatchBuilder::default();
        offsets.clone().for_each(|_| messages.push(&Message::new(""), MessageId(0), Timestamp(0)).unwrap());
        let stored = StoredBatch {
            first_offset: offsets.start,
            position: 0,
            stored_at: Timestamp(0),
            messages: messages.finish(),
        };
        let batches = vec![QueueBatch { queue: QueueId { topic: TopicId(1), index: 0 }, resets: 0, stored }];
        let reply = Reply::Leased(Leased { batches, ordered: true, ..Leased::default() });
        self.holder.on_answer(Errand::Lease { serial: lease.serial }, Ok(reply), self.now).unwrap();
    }

    /// Confirms the next verdicts, which nothing may follow until then, and returns them.
    fn confirm(&mut self) -> Vec<(Range<u64>, Verdict)> {
        let Some((Request::Settle { verdicts, .. }, errand)) = self.holder.next_request(self.now) else {
            panic!("no verdicts")
        };
        assert!(!self.holder.has_request(self.now));
        self.holder.on_answer(errand, Ok(Reply::Settled(vec![true; verdicts.len()])), self.now).unwrap();
        verdicts.into_iter().map(|(span, verdict)| (span.offsets(), verdict)).collect()
    }

    /// Leases `offsets`, and takes the first.
    fn start(&mut self, offsets: Range<u64>) -> u64 {
        assert_eq!(self.take(), None);
        let lease = self.lease();
        self.grant(lease, offsets);
        self.take().unwrap().0
    }
}

#[test]
fn a_lease_whose_reply_is_lost_keeps_its_serial_and_waits_for_what_is_held_to_be_claimed() {
    let mut member = Member::new();
    member.start(0..1);
    let lost = member.lease();
    let error = Error::new(ErrorCode::ConnectionLost, "");
    member.holder.on_answer(Errand::Lease { serial: lost.serial }, Err(error), member.now).unwrap_err();
    member.holder.on_ousted(None);
    member.join();
    assert_eq!(member.confirm(), [(0..1, Verdict::Extend(30_000))]);
    assert_eq!(member.lease(), lost);
}

#[test]
fn an_ordered_lease_that_crosses_a_failure_is_not_handed_out() {
    let mut member = Member::new();
    let key = member.start(0..2);
    assert_eq!(member.take(), None);
    let crossing = member.lease();
    member.holder.settle(key, Verdict::Fail("no".into()));
    member.grant(crossing, 2..4);
    assert_eq!(member.take(), None);
    assert_eq!(member.confirm(), [(0..1, Verdict::Fail("no".into())), (1..4, Verdict::Return)]);
    assert!(member.lease().alone);
}

#[test]
fn a_slow_application_keeps_only_what_it_has_taken() {
    let mut member = Member::new();
    member.start(0..5);
    member.now += Duration::from_secs(10);
    member.holder.on_tick(member.now);
    assert_eq!(member.confirm(), [(1..5, Verdict::Return), (0..1, Verdict::Extend(30_000))]);
    assert!(!member.holder.has_request(member.now));
}
