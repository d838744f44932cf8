//! Producer streams: what makes a resend harmless, and keeps a pipeline in order after a refusal.

use crate::model::codec::encoded;
use crate::model::limits::STREAM_SENDS_MAX;
use crate::model::{Error, ErrorCode, Result, Sequence, Timestamp};
use crate::store::record::Stamp;
use foldhash::HashMap;
use smallvec::SmallVec;

/// Far longer than any client goes on resending.
const IDLE_MS_MAX: u64 = 15 * 60 * 1000;

/// The streams of one queue, applied and pending alike.
#[derive(Debug, Default)]
pub struct Streams {
    /// The last used, or one of id 0. It lies in the queue, so a queue's only producer costs no cache miss.
    latest: Stream,
    others: Option<Box<HashMap<u64, Stream>>>,
}

encoded! {
    #[derive(Clone, Debug, Default)]
    pub struct Stream {
        id: u64,
        used_at: Timestamp,
        /// Where the sends that may come again were stored.
        stretches: SmallVec<[Stretch; 1]>,
    }

    /// Messages that are consecutive both in their stream and in their queue.
    #[derive(Clone, Copy, Debug)]
    struct Stretch {
        first: u64,
        first_offset: u64,
        count: u64,
    }
}

impl Stretch {
    fn end(&self) -> u64 {
        self.first + self.count
    }
}

impl Streams {
    /// The first offset that these `count` messages already have, or `None` if they are new and next.
    #[inline]
    pub fn check(&self, sequence: Sequence, count: u32) -> Result<Option<u64>> {
        if sequence.stream == 0 {
            return Ok(None);
        }
        let other = || self.others.as_ref()?.get(&sequence.stream);
        let stream = Some(&self.latest).filter(|latest| latest.id == sequence.stream).or_else(other);
        let stretches = stream.map_or(&[][..], |stream| &stream.stretches);
        let next = stretches.last().map_or(0, Stretch::end);
        if sequence.first == next {
            return Ok(None);
        }
        let stretch = stretches.get(stretches.partition_point(|it| it.end() <= sequence.first));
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

    #[inline]
    pub fn note(&mut self, stamp: &Stamp) {
        let Stamp { sequence, first_offset, count, stored_at, .. } = *stamp;
        if sequence.stream == 0 {
            return;
        }
        if self.latest.id != sequence.stream {
            let known = self.others.as_mut().and_then(|others| others.remove(&sequence.stream));
            self.make_latest(known.unwrap_or(Stream { id: sequence.stream, ..Stream::default() }));
        }
        let Stream { stretches, used_at, .. } = &mut self.latest;
        *used_at = stored_at;
        match stretches.last_mut() {
            Some(last) if last.first_offset + last.count == first_offset && last.end() == sequence.first => {
                return last.count += u64::from(count);
            }
            _ => stretches.push(Stretch { first: sequence.first, first_offset, count: count.into() }),
        }
        let answered = sequence.first.saturating_sub(sequence.unanswered.into());
        let stale = stretches.partition_point(|stretch| stretch.end() <= answered);
        let stale = stale.max(stretches.len().saturating_sub(STREAM_SENDS_MAX));
        // Only once they are half, so that each is moved once.
        if stale * 2 >= stretches.len() {
            stretches.drain(..stale);
        }
    }

    fn make_latest(&mut self, stream: Stream) {
        let former = std::mem::replace(&mut self.latest, stream);
        if former.id != 0 {
            self.others.get_or_insert_default().insert(former.id, former);
        }
    }

    fn iter(&self) -> impl Iterator<Item = &Stream> {
        let others = self.others.iter().flat_map(|others| others.values());
        others.chain([&self.latest]).filter(|stream| stream.id != 0)
    }

    /// When the streams to keep were last used, at the earliest: none is idle, and they are about `count_max`.
    pub fn keep_since<'a>(all: impl Iterator<Item = &'a Self>, count_max: usize) -> Timestamp {
        let mut times: Vec<u64> = all.flat_map(Self::iter).map(|stream| stream.used_at.0).collect();
        // Measured against the newest stream, so that a replay and a clock step forget nothing early.
        let mut oldest = times.iter().max().map_or(0, |newest| newest.saturating_sub(IDLE_MS_MAX));
        if let Some(excess) = times.len().checked_sub(count_max + 1) {
            oldest = oldest.max(*times.select_nth_unstable(excess).1);
        }
        Timestamp(oldest)
    }

    pub fn forget_before(&mut self, time: Timestamp) {
        self.others.iter_mut().for_each(|others| others.retain(|_, stream| stream.used_at >= time));
        self.others.take_if(|others| others.is_empty());
        if self.latest.used_at < time {
            self.latest = Stream::default();
        }
    }

    /// The applied part of each stream: what lies before the queue's `end`.
    pub fn save(&self, end: u64) -> Vec<Stream> {
        let saved = self.iter().map(|stream| {
            let applied = stream.stretches.iter().filter(|stretch| stretch.first_offset < end);
            let stretches = applied.map(|it| Stretch { count: it.count.min(end - it.first_offset), ..*it });
            Stream { stretches: stretches.collect(), ..*stream }
        });
        saved.filter(|saved| !saved.stretches.is_empty()).collect()
    }

    pub fn restore(saved: Vec<Stream>) -> Self {
        let mut streams = Self::default();
        saved.into_iter().for_each(|stream| streams.make_latest(stream));
        streams
    }
}
