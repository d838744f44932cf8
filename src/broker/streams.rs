//! Producer streams: what makes a resend harmless, and keeps a pipeline in order after a refusal.

use crate::model::codec::encoded;
use crate::model::limits::STREAM_SENDS_MAX;
use crate::model::{Error, ErrorCode, QueueId, Result, Sequence, Timestamp};
use crate::store::record::Stamp;
use foldhash::HashMap;
use std::collections::VecDeque;

/// Far longer than any client goes on resending.
const IDLE_MS_MAX: u64 = 15 * 60 * 1000;

/// Every stream of one shard's queues, applied and pending alike.
#[derive(Debug, Default)]
pub struct Streams(HashMap<(QueueId, u64), Stream>);

#[derive(Debug, Default)]
struct Stream {
    /// Where the sends that may come again were stored. Never empty.
    stretches: VecDeque<Stretch>,
    used_at: Timestamp,
}

encoded! {
    /// Messages that are consecutive both in their stream and in their queue.
    #[derive(Clone, Copy, Debug)]
    struct Stretch {
        first: u64,
        first_offset: u64,
        count: u64,
    }

    #[derive(Debug)]
    pub struct SavedStream {
        pub queue: QueueId,
        stream: u64,
        used_at: Timestamp,
        stretches: Vec<Stretch>,
    }
}

impl Stretch {
    fn end(&self) -> u64 {
        self.first + self.count
    }
}

impl Streams {
    /// The first offset that these `count` messages already have, or `None` if they are new and next.
    pub fn check(&self, queue: QueueId, sequence: Sequence, count: u32) -> Result<Option<u64>> {
        if sequence.stream == 0 {
            return Ok(None);
        }
        let stretches = self.0.get(&(queue, sequence.stream)).map(|stream| &stream.stretches);
        let next = stretches.and_then(VecDeque::back).map_or(0, Stretch::end);
        if sequence.first == next {
            return Ok(None);
        }
        let stretch = stretches.and_then(|all| all.get(all.partition_point(|it| it.end() <= sequence.first)));
        match stretch.filter(|it| it.first <= sequence.first && sequence.first + u64::from(count) <= it.end())
        {
            Some(stretch) => Ok(Some(stretch.first_offset + (sequence.first - stretch.first))),
            None => {
                let message =
                    format!("the send starts at message {} of its stream, not {next}", sequence.first);
                Err(Error::new(ErrorCode::OutOfSequence, message))
            }
        }
    }

    pub fn note(&mut self, stamp: &Stamp) {
        let Stamp { queue, sequence, first_offset, count, stored_at, .. } = *stamp;
        if sequence.stream == 0 {
            return;
        }
        let Stream { stretches, used_at } = self.0.entry((queue, sequence.stream)).or_default();
        *used_at = stored_at;
        match stretches.back_mut() {
            Some(last) if last.first_offset + last.count == first_offset && last.end() == sequence.first => {
                last.count += u64::from(count);
            }
            _ => stretches.push_back(Stretch { first: sequence.first, first_offset, count: count.into() }),
        }
        let answered = sequence.first.saturating_sub(sequence.unanswered.into());
        while stretches.len() > STREAM_SENDS_MAX || stretches[0].end() <= answered {
            stretches.pop_front();
        }
    }

    /// Forgets idle streams, and the least recently used beyond `count_max`.
    pub fn expire(&mut self, count_max: usize) {
        let mut times: Vec<u64> = self.0.values().map(|stream| stream.used_at.0).collect();
        // Measured against the newest stream, so that a replay and a clock step forget nothing early.
        let mut oldest = times.iter().max().map_or(0, |newest| newest.saturating_sub(IDLE_MS_MAX));
        if let Some(excess) = times.len().checked_sub(count_max + 1) {
            oldest = oldest.max(*times.select_nth_unstable(excess).1);
        }
        self.0.retain(|_, stream| stream.used_at.0 >= oldest);
    }

    /// The applied part of each stream: what lies before its queue's `end`.
    pub fn save(&self, end: impl Fn(QueueId) -> u64) -> Vec<SavedStream> {
        let saved = self.0.iter().map(|(&(queue, stream), Stream { stretches, used_at })| {
            let end = end(queue);
            let applied = stretches.iter().filter(|stretch| stretch.first_offset < end);
            let stretches =
                applied.map(|it| Stretch { count: it.count.min(end - it.first_offset), ..*it }).collect();
            SavedStream { queue, stream, used_at: *used_at, stretches }
        });
        saved.filter(|saved| !saved.stretches.is_empty()).collect()
    }

    pub fn restore(&mut self, SavedStream { queue, stream, used_at, stretches }: SavedStream) {
        self.0.insert((queue, stream), Stream { stretches: stretches.into(), used_at });
    }
}
