//! Verdicts on their way to the broker. Those that gather while earlier ones commit merge into spans.

use crate::client::consumer::session::is_outage;
use crate::model::{Error, Result, Span, Verdict, limits::ERROR_BYTES_MAX};
use std::collections::BTreeMap;

const IN_FLIGHT_MAX: usize = 2;
/// Few enough to fit a request even if each has the longest error.
const SPANS_MAX: usize = 4096;
/// How far back to look for a span to join, since concurrent handlers finish in several queues by turns.
const MERGE_DEPTH: usize = 16;

/// One request's verdicts, by its number in the order of sending.
type Parcels = BTreeMap<u64, Vec<(Span, Verdict)>>;

#[derive(Default)]
pub struct Verdicts {
    unsent: Parcels,
    in_flight: Parcels,
    /// The number of the parcel that may still grow.
    open: u64,
    /// After a refusal, nothing is sent until the next tick.
    pub resting: bool,
    /// Whether a verdict came too late, since the application last asked.
    pub lost: bool,
    pub refusal: Option<Error>,
}

impl Verdicts {
    pub fn push(&mut self, span: Span, mut verdict: Verdict) {
        if let Verdict::Fail(error) | Verdict::Reject(error) = &mut verdict {
            error.truncate(error.floor_char_boundary(ERROR_BYTES_MAX));
        }
        let parcel = self.unsent.entry(self.open).or_default();
        // Never past another verdict on the same queue, whose order may matter.
        let previous = parcel.iter_mut().rev().take(MERGE_DEPTH).find(|(it, _)| it.queue == span.queue);
        match previous {
            Some((it, said))
                if *said == verdict && it.resets == span.resets && it.offsets().end == span.first_offset =>
            {
                it.count += span.count;
            }
            _ => parcel.push((span, verdict)),
        }
        self.open += u64::from(parcel.len() >= SPANS_MAX);
    }

    pub fn is_empty(&self) -> bool {
        self.unsent.is_empty() && self.in_flight.is_empty()
    }

    /// Whether the broker has yet to confirm how some message ended.
    pub fn has_outcome(&self) -> bool {
        let mut all = self.unsent.values().chain(self.in_flight.values()).flatten();
        all.any(|(_, said)| !matches!(said, Verdict::Return | Verdict::Extend(_)))
    }

    /// Stands for every verdict so far.
    pub fn mark(&self) -> u64 {
        self.open + u64::from(self.unsent.contains_key(&self.open))
    }

    pub fn is_answered(&self, mark: u64) -> bool {
        [&self.unsent, &self.in_flight]
            .iter()
            .all(|parcels| parcels.keys().next().is_none_or(|&it| it >= mark))
    }

    pub fn has_parcel(&self) -> bool {
        !self.unsent.is_empty() && self.in_flight.len() < IN_FLIGHT_MAX && !self.resting
    }

    pub fn next_parcel(&mut self) -> Option<(u64, Vec<(Span, Verdict)>)> {
        let (number, parcel) = self.has_parcel().then(|| self.unsent.pop_first())??;
        self.open = self.open.max(number + 1);
        self.in_flight.insert(number, parcel.clone());
        Some((number, parcel))
    }

    /// Returns the verdicts that came after their leases were lost.
    pub fn on_answer(&mut self, number: u64, held: Result<Vec<bool>>) -> Vec<(Span, Verdict)> {
        let parcel = self.in_flight.remove(&number).unwrap_or_default();
        match held {
            Ok(held) => {
                // What is given back may well have been taken back already.
                let lost = parcel
                    .into_iter()
                    .zip(held)
                    .filter(|((_, said), held)| !held && *said != Verdict::Return);
                let lost = Vec::from_iter(lost.map(|(verdict, _)| verdict));
                self.lost |= !lost.is_empty();
                return lost;
            }
            Err(error) if error.is_transient() => {
                self.resting = !is_outage(&error);
                self.unsent.insert(number, parcel);
            }
            Err(error) => self.refusal = Some(error),
        }
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ErrorCode, QueueId, TopicId};

    fn span(index: u32, first_offset: u64, count: u32) -> Span {
        Span { queue: QueueId { topic: TopicId(1), index }, resets: 0, first_offset, count }
    }

    #[test]
    fn acks_merge_across_queues_but_not_across_a_failure() {
        let mut verdicts = Verdicts::default();
        let fail = Verdict::Fail("no".into());
        for offset in 0..4 {
            verdicts.push(span(0, offset, 1), Verdict::Ack);
            verdicts.push(span(1, offset, 1), if offset == 1 { fail.clone() } else { Verdict::Ack });
        }
        let ack = |span| (span, Verdict::Ack);
        let expected =
            vec![ack(span(0, 0, 4)), ack(span(1, 0, 1)), (span(1, 1, 1), fail), ack(span(1, 2, 2))];
        assert_eq!(verdicts.next_parcel(), Some((0, expected)));
    }

    #[test]
    fn parcels_whose_replies_are_lost_go_again_in_order() {
        let mut verdicts = Verdicts::default();
        let sent = [0, 1, 2].map(|offset| {
            verdicts.push(span(0, offset, 1), Verdict::Ack);
            verdicts.next_parcel()
        });
        assert_eq!(sent[2], None);
        for number in [1, 0] {
            verdicts.on_answer(number, Err(Error::new(ErrorCode::ConnectionLost, "")));
        }
        assert_eq!([(); 3].map(|()| verdicts.next_parcel()), sent);
        verdicts.on_answer(0, Ok(vec![true]));
        assert_eq!((verdicts.is_answered(1), verdicts.is_answered(2)), (true, false));
    }
}
