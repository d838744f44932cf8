//! A member of the run's group: the requests that the roles which lease have in common.

use super::{Error, Result, admin::Admin, tally::Tally, target::Link};
use crate::model::limits::{FETCH_BYTES_MAX, LEASE_MS_MAX};
use crate::model::{
    self, ErrorCode, Filter, Joiner, Lease, MemberId, Mode, Name, QueueBatch, Span, Start, Verdict,
};
use crate::wire::{Reply, Request, TopicRef};

pub struct Member {
    group: Name,
    id: MemberId,
    serial: u64,
    messages_max: u32,
}

/// The number of messages under each verdict of a request.
pub type Counts = Vec<u32>;

impl Member {
    /// Joins on a new connection, to lease `messages_max` at a time.
    pub fn join(
        admin: &Admin,
        group: &Name,
        topic: &TopicRef,
        start: Start,
        messages_max: u32,
    ) -> Result<(Self, Link)> {
        let member = MemberId(fastrand::u64(1..));
        let label = "ringmq bench".into();
        let joiner = Joiner {
            member,
            label,
            mode: Mode::Lease,
            filter: Filter::default(),
            start,
            held: Vec::new(),
            is_rejoining: false,
        };
        let connection =
            admin.connect_with(&Request::Join { group: group.clone(), topic: topic.clone(), joiner })?;
        Ok((Self { group: group.clone(), id: member, serial: 0, messages_max }, connection))
    }

    /// A lease that will not lapse, and the most messages that it brings.
    pub fn lease(&mut self, wait_ms: u32) -> (Request, u32) {
        self.serial += 1;
        let Self { serial, messages_max, .. } = *self;
        let lease = Lease {
            serial,
            messages_max,
            bytes_max: FETCH_BYTES_MAX,
            lease_ms: LEASE_MS_MAX,
            wait_ms,
            alone: false,
        };
        (Request::Lease { member: self.id, lease }, messages_max)
    }

    /// The request that settles `batches`, if there are any.
    pub fn settle(
        &self,
        batches: &[QueueBatch],
        verdict: impl Fn(&QueueBatch) -> Verdict,
    ) -> Option<(Request, Counts)> {
        let mut verdicts: Vec<(Span, Verdict)> = Vec::new();
        for batch in batches {
            let span = batch.span();
            match verdicts.last_mut() {
                Some((last, _)) if (last.queue, last.offsets().end) == (span.queue, span.first_offset) => {
                    last.count += span.count
                }
                _ => verdicts.push((span, verdict(batch))),
            }
        }
        let counts = verdicts.iter().map(|(span, _)| span.count).collect();
        (!batches.is_empty())
            .then(|| (Request::Settle { group: self.group.clone(), member: self.id, verdicts }, counts))
    }
}

/// Takes the reply to [`Member::settle`], and returns for how many messages the verdict held.
pub fn count_settled(counts: &Counts, reply: Reply, tally: &mut Tally) -> Result<u64> {
    let Reply::Settled(held) = reply else { return Err(Error::unexpected(reply)) };
    let mut settled = 0;
    for (&count, held) in counts.iter().zip(held) {
        if held {
            settled += u64::from(count);
        } else {
            let lost = model::Error::new(ErrorCode::Fenced, "a lease was lost before it was settled");
            tally.record_error(lost, count.into());
        }
    }
    Ok(settled)
}
