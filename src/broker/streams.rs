//! Producer streams: what makes a resend harmless, and keeps a pipeline in order after a refusal.

use crate::hashing::HashMap;
use crate::model::codec::encoded;
use crate::model::limits::STREAM_SENDS_MAX;
use crate::model::{Error, ErrorCode, Placed, Result, Sequence, Timestamp};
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

    /// Messages that are consecutive in their stream and, if they have offsets, in their queue.
    #[derive(Clone, Copy, Debug)]
    struct Stretch {
        first: u64,
        count: u64,
        /// `None` until it is applied, unless it has offsets.
        placed: Option<Placed>,
    }
}

/// What a stream knows of a send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    Never,
    Before(Option<Placed>),
}

impl Stretch {
    fn end(&self) -> u64 {
        self.first + self.count
    }

    /// Where the stream's message `number` is, or would be if the stretch went on.
    fn place_of(&self, number: u64) -> Option<Placed> {
        match self.placed {
            Some(Placed::Offset(offset)) => Some(Placed::Offset(offset + (number - self.first))),
            other => other,
        }
    }
}

impl Streams {
    /// Whether these `count` messages were sent before. It is an error if they are neither known nor next.
    #[inline]
    pub fn check(&self, sequence: Sequence, count: u32) -> Result<Seen> {
        if sequence.stream == 0 {
            return Ok(Seen::Never);
        }
        let other = || self.others.as_ref()?.get(&sequence.stream);
        let stream = Some(&self.latest).filter(|latest| latest.id == sequence.stream).or_else(other);
        let stretches = stream.map_or(&[][..], |stream| &stream.stretches);
        let next = stretches.last().map_or(0, Stretch::end);
        if sequence.first == next {
            return Ok(Seen::Never);
        }
        let stretch = stretches.get(stretches.partition_point(|it| it.end() <= sequence.first));
        match stretch.filter(|it| it.first <= sequence.first && sequence.first + u64::from(count) <= it.end())
        {
            Some(stretch) => Ok(Seen::Before(stretch.place_of(sequence.first))),
            None => {
                let message =
                    format!("the send starts at message {} of its stream, not {next}", sequence.first);
                Err(Error::new(ErrorCode::OutOfSequence, message))
            }
        }
    }

    /// Notes a stream's next send. `now` is by the steady clock, so that no step ages a stream.
    #[inline]
    pub fn note(&mut self, sequence: Sequence, count: u32, placed: Option<Placed>, now: Timestamp) {
        if sequence.stream == 0 {
            return;
        }
        let Stream { stretches, used_at, .. } = self.stream(sequence.stream);
        *used_at = now;
        let has_offsets = matches!(placed, Some(Placed::Offset(_)));
        match stretches.last_mut() {
            Some(last)
                if has_offsets && last.end() == sequence.first && last.place_of(sequence.first) == placed =>
            {
                return last.count += u64::from(count);
            }
            _ => stretches.push(Stretch { first: sequence.first, count: count.into(), placed }),
        }
        let answered = sequence.first.saturating_sub(sequence.unanswered.into());
        let stale = stretches.partition_point(|stretch| stretch.end() <= answered);
        let stale = stale.max(stretches.len().saturating_sub(STREAM_SENDS_MAX));
        // Only once they are half, so that each is moved once.
        if stale * 2 >= stretches.len() {
            stretches.drain(..stale);
        }
    }

    /// Fills in the place of a send that was noted without one.
    pub fn place(&mut self, sequence: Sequence, placed: Placed) {
        if sequence.stream != 0 {
            let stretches = &mut self.stream(sequence.stream).stretches;
            if let Ok(at) = stretches.binary_search_by_key(&sequence.first, |stretch| stretch.first) {
                stretches[at].placed = Some(placed);
            }
        }
    }

    #[inline]
    fn stream(&mut self, id: u64) -> &mut Stream {
        if self.latest.id != id {
            let known = self.others.as_mut().and_then(|others| others.remove(&id));
            self.make_latest(known.unwrap_or(Stream { id, ..Stream::default() }));
        }
        &mut self.latest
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
        // Measured against the newest stream, so that neither a replay nor a long stop forgets any early.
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
            let stretches = stream.stretches.iter().filter_map(|it| match it.placed? {
                Placed::Offset(offset) => {
                    (offset < end).then(|| Stretch { count: it.count.min(end - offset), ..*it })
                }
                _ => Some(*it),
            });
            let mut stretches = SmallVec::from_iter(stretches);
            // A pending send may have pushed out all that is applied. The stream must still know where it goes on.
            let answered = stream.stretches.first().and_then(|pending| pending.first.checked_sub(1));
            if let Some(first) = answered.filter(|_| stretches.is_empty()) {
                stretches.push(Stretch { first, count: 1, placed: Some(Placed::Duplicate) });
            }
            Stream { stretches, ..*stream }
        });
        saved.filter(|saved| !saved.stretches.is_empty()).collect()
    }

    pub fn restore(saved: Vec<Stream>, now: Timestamp) -> Self {
        let mut streams = Self::default();
        saved
            .into_iter()
            .for_each(|stream| streams.make_latest(Stream { used_at: stream.used_at.min(now), ..stream }));
        streams
    }
}
