//! The proof that a flow lost, doubled, reordered and damaged nothing.
//!
//! Each producer numbers its messages to each queue from 0. A healthy track is one counter, so the proof
//! covers every message in constant memory.

use super::payload::{Payload, Stamp};
use crate::model::MessageView;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, ops::Range};

/// What became of a run's messages, warm-up included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    /// Messages that the broker acknowledged, or those of a backlog that had to arrive.
    pub acknowledged: u64,
    /// Messages that arrived.
    pub received: u64,
    /// Acknowledged, and never arrived.
    pub lost: u64,
    /// Arrived once more.
    pub doubled: u64,
    /// Arrived after a later message from the same producer to the same queue.
    pub reordered: u64,
    /// Arrived with another body, or were never sent to that queue.
    pub damaged: u64,
    /// Arrived before they were due.
    #[serde(default)]
    pub early: u64,
}

impl Verdict {
    /// Whether every message arrived once, whole, in order and no sooner than it was due.
    pub fn is_clean(&self) -> bool {
        [self.lost, self.doubled, self.reordered, self.damaged, self.early] == [0; 5]
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            acknowledged: self.acknowledged + other.acknowledged,
            received: self.received + other.received,
            lost: self.lost + other.lost,
            doubled: self.doubled + other.doubled,
            reordered: self.reordered + other.reordered,
            damaged: self.damaged + other.damaged,
            early: self.early + other.early,
        }
    }
}

/// The messages of one producer to one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TrackId {
    pub producer: u16,
    /// The queue's place among all the run's queues.
    pub queue: usize,
}

/// A producer's account of one track.
pub struct Sent<'a> {
    pub track: TrackId,
    pub messages: u64,
    /// The numbers in sends that failed, which therefore need not arrive.
    pub failed: &'a [Range<u64>],
}

/// Which of a run of numbers have arrived.
#[derive(Debug, Default)]
pub struct Track {
    next: u64,
    /// The numbers below `next` that have not arrived, as the start and end of each gap.
    gaps: BTreeMap<u64, u64>,
}

impl Track {
    #[inline]
    pub fn arrive(&mut self, number: u64, verdict: &mut Verdict) {
        if number >= self.next {
            self.skip_to(number);
            self.next += 1;
        } else if let Some((&start, &end)) = self.gaps.range(..=number).next_back()
            && number < end
        {
            verdict.reordered += 1;
            self.gaps.remove(&start);
            self.gaps.extend([(start, number), (number + 1, end)].into_iter().filter(|(from, to)| from < to));
        } else {
            verdict.doubled += 1;
        }
    }

    #[inline]
    fn skip_to(&mut self, number: u64) {
        if number > self.next {
            self.gaps.insert(self.next, number);
            self.next = number;
        }
    }

    /// How many of `numbers`, which are below `next`, have not arrived.
    fn missing(&self, numbers: &Range<u64>) -> u64 {
        let gaps = self.gaps.range(..numbers.end).rev().take_while(|(_, end)| **end > numbers.start);
        gaps.map(|(&start, &end)| end.min(numbers.end) - start.max(numbers.start)).sum()
    }

    pub fn arrived_from(&self, number: u64) -> u64 {
        self.next - number - self.missing(&(number..self.next))
    }
}

/// One consumer's account of what arrived.
#[derive(Debug, Default)]
pub struct Verifier {
    tracks: HashMap<TrackId, Track>,
    pub verdict: Verdict,
}

impl Verifier {
    /// Checks messages from `queue`, and calls `arrived` with the first stamp and the length of each stretch
    /// of messages that were sent together. Messages of other runs are passed over.
    pub fn check<'a>(
        &mut self,
        payload: &Payload,
        queue: usize,
        messages: impl IntoIterator<Item = MessageView<'a>>,
        mut arrived: impl FnMut(Stamp, u64),
    ) {
        let stamped = messages.into_iter().map(|message| (Stamp::read(message.id), message.body));
        let mut messages = stamped.filter(|(stamp, _)| stamp.run == payload.run).peekable();
        while let Some(&(first, _)) = messages.peek() {
            let track = self.tracks.entry(TrackId { producer: first.producer, queue }).or_default();
            let together = |stamp: Stamp| (stamp.producer, stamp.sent_at) == (first.producer, first.sent_at);
            let mut count = 0;
            while let Some((stamp, body)) = messages.next_if(|(stamp, _)| together(*stamp)) {
                track.arrive(stamp.number, &mut self.verdict);
                self.verdict.damaged += u64::from(payload.message(stamp.number).body != body);
                count += 1;
            }
            self.verdict.received += count;
            arrived(first, count);
        }
    }
}

/// Sets what consumers saw, each in queues of its own, against what producers sent.
pub fn judge<'a>(
    verifiers: impl IntoIterator<Item = Verifier>,
    sent: impl Iterator<Item = Sent<'a>>,
) -> Verdict {
    let (mut tracks, mut verdict) = (HashMap::default(), Verdict::default());
    for verifier in verifiers {
        tracks.extend(verifier.tracks);
        verdict = verdict.plus(verifier.verdict);
    }
    for Sent { track, messages, failed } in sent {
        let mut track: Track = tracks.remove(&track).unwrap_or_default();
        track.skip_to(messages);
        let excused: u64 = failed.iter().map(|numbers| track.missing(numbers)).sum();
        verdict.acknowledged +=
            messages - failed.iter().map(|numbers| numbers.end - numbers.start).sum::<u64>();
        verdict.lost += track.missing(&(0..messages)) - excused;
        verdict.damaged += track.arrived_from(messages);
    }
    verdict.damaged += tracks.values().map(|track| track.arrived_from(0)).sum::<u64>();
    verdict
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Batch, BatchBuilder};

    const CLEAN: Verdict =
        Verdict { acknowledged: 6, received: 6, lost: 0, doubled: 0, reordered: 0, damaged: 0, early: 0 };

    fn batch(payload: &Payload, run: u32, producer: u16, number: u64, count: u32) -> Batch {
        payload.batch(&mut BatchBuilder::default(), Stamp { run, producer, number, sent_at: number }, count)
    }

    /// Judges a producer's six messages to queue 0.
    fn verdict_of(payload: &Payload, arrivals: &[(usize, Batch)], failed: &[Range<u64>]) -> Verdict {
        let mut verifier = Verifier::default();
        arrivals.iter().for_each(|(queue, batch)| verifier.check(payload, *queue, batch.iter(), |_, _| {}));
        judge(
            [verifier],
            [Sent { track: TrackId { producer: 0, queue: 0 }, messages: 6, failed }].into_iter(),
        )
    }

    fn verdict(numbers: &[u64], failed: &[Range<u64>]) -> Verdict {
        let payload = Payload::new(16);
        let arrivals = numbers.iter().map(|&number| (0, batch(&payload, payload.run, 0, number, 1)));
        verdict_of(&payload, &arrivals.collect::<Vec<_>>(), failed)
    }

    #[test]
    fn a_faithful_flow_is_clean() {
        assert_eq!(verdict(&[0, 1, 2, 3, 4, 5], &[]), CLEAN);
        assert!(CLEAN.is_clean());
    }

    #[test]
    fn loss_is_caught_at_the_start_middle_and_end() {
        assert_eq!(verdict(&[1, 2, 4], &[]), Verdict { received: 3, lost: 3, ..CLEAN });
        assert_eq!(verdict(&[], &[]), Verdict { received: 0, lost: 6, ..CLEAN });
    }

    #[test]
    fn a_double_is_caught_and_hides_no_loss() {
        assert_eq!(verdict(&[0, 1, 1, 3, 4, 5], &[]), Verdict { doubled: 1, lost: 1, ..CLEAN });
    }

    #[test]
    fn reordering_is_caught_and_is_not_loss() {
        assert_eq!(verdict(&[0, 4, 2, 1, 3, 5], &[]), Verdict { reordered: 3, ..CLEAN });
        let late_twice = verdict(&[1, 0, 0, 2, 3, 4, 5], &[]);
        assert_eq!(late_twice, Verdict { received: 7, reordered: 1, doubled: 1, ..CLEAN });
    }

    #[test]
    fn failed_sends_need_not_arrive() {
        let found = verdict(&[0, 4], &[1..3, 4..6]);
        assert_eq!(found, Verdict { acknowledged: 2, received: 2, lost: 1, ..CLEAN });
    }

    #[test]
    fn changed_bodies_and_strays_are_damage() {
        let payload = Payload::new(16);
        let changed = batch(&Payload::new(16), payload.run, 0, 0, 6);
        assert_eq!(verdict_of(&payload, &[(0, changed)], &[]), Verdict { damaged: 6, ..CLEAN });
        let wrong_queue = (1, batch(&payload, payload.run, 0, 0, 6));
        assert_eq!(verdict_of(&payload, &[wrong_queue], &[]), Verdict { lost: 6, damaged: 6, ..CLEAN });
        assert_eq!(verdict(&[0, 1, 2, 3, 4, 5, 9], &[]), Verdict { received: 7, damaged: 1, ..CLEAN });
    }

    #[test]
    fn other_runs_are_passed_over() {
        let payload = Payload::new(16);
        let arrivals = [payload.run ^ 1, payload.run].map(|run| (0, batch(&payload, run, 0, 0, 6)));
        assert_eq!(verdict_of(&payload, &arrivals, &[]), CLEAN);
    }

    #[test]
    fn messages_sent_together_are_timed_together() {
        let payload = Payload::new(16);
        let parts = [(0, 0, 3), (1, 0, 2), (1, 2, 4)].map(|(producer, number, count)| {
            batch(&payload, payload.run, producer, number, count).into_bytes()
        });
        let mut stretches = Vec::new();
        let joined = Batch::parse(parts.concat().into()).unwrap();
        Verifier::default()
            .check(&payload, 0, joined.iter(), |first, count| stretches.push((first.sent_at, count)));
        assert_eq!(stretches, [(0, 3), (0, 2), (2, 4)]);
    }
}
