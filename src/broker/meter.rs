//! Counts of recent traffic. They are in memory only, and do no work between one count and the next.

use super::RosterKey;
use crate::model::Timestamp;
use hashlink::LruCache;
use std::ops::Add;

const MINUTE_MS: u64 = 60_000;
const DAY_MS: u64 = 24 * 60 * MINUTE_MS;
/// Over which a topic's and a group's traffic is told, and the broker's.
pub const GROUP_PERIODS_MS: [u64; 3] = [MINUTE_MS, 60 * MINUTE_MS, DAY_MS];
const FLOW_PERIODS_MS: [u64; 3] = [10_000, MINUTE_MS, 10 * MINUTE_MS];
/// A period has this many slots. With the one that is filling, a count reaches back up to one slot further.
const SLOTS: usize = 20;
/// How many pairs of a group and a topic one shard counts for, at 1 KiB each. The longest idle is forgotten.
const READERS_MAX: usize = 16_384;

/// What happened in a period.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rate {
    pub messages: u64,
    /// The requests that carried them.
    pub requests: u64,
    /// How long the period was.
    pub seconds: f64,
}

impl Rate {
    pub fn messages_a_second(&self) -> f64 {
        if self.messages == 0 { 0.0 } else { self.messages as f64 / self.seconds }
    }

    pub fn requests_a_second(&self) -> f64 {
        if self.requests == 0 { 0.0 } else { self.requests as f64 / self.seconds }
    }
}

/// Joins the counts of two shards for one period.
impl Add for Rate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let (messages, requests) = (self.messages + other.messages, self.requests + other.requests);
        Self { messages, requests, seconds: self.seconds.max(other.seconds) }
    }
}

#[derive(Clone, Copy)]
struct Meter {
    slot_ms: u64,
    /// When the first slot ends.
    full_at: u64,
    /// Messages and requests, newest first.
    slots: [(u64, u64); SLOTS + 1],
}

impl Meter {
    fn over(period_ms: u64) -> Self {
        Self { slot_ms: period_ms / SLOTS as u64, full_at: 0, slots: Default::default() }
    }

    #[inline]
    fn note(&mut self, now: Timestamp, messages: u64) {
        self.advance(now);
        self.slots[0] = (self.slots[0].0 + messages, self.slots[0].1 + 1);
    }

    #[inline]
    fn advance(&mut self, Timestamp(now): Timestamp) {
        if now >= self.full_at {
            let passed = ((now - self.full_at) / self.slot_ms + 1).min(self.slots.len() as u64) as usize;
            self.slots.rotate_right(passed);
            self.slots[..passed].fill((0, 0));
            self.full_at = (now / self.slot_ms + 1) * self.slot_ms;
        }
    }

    fn rate(mut self, now: Timestamp) -> Rate {
        self.advance(now);
        let (messages, requests) =
            self.slots.iter().fold((0, 0), |sum, slot| (sum.0 + slot.0, sum.1 + slot.1));
        let period_ms = SLOTS as u64 * self.slot_ms + now.0 % self.slot_ms;
        Rate { messages, requests, seconds: period_ms as f64 / 1000.0 }
    }
}

/// One kind of request, in the whole of a shard.
pub struct Flow {
    recent: [Meter; 3],
    /// Has a slot for each day.
    days: Meter,
    messages: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FlowFigures {
    /// Over ten seconds, a minute and ten minutes.
    pub recent: [Rate; 3],
    /// The messages since the broker started: until now, until today began in UTC, and until yesterday did.
    pub totals: [u64; 3],
}

impl Default for Flow {
    fn default() -> Self {
        Self {
            recent: FLOW_PERIODS_MS.map(Meter::over),
            days: Meter::over(DAY_MS * SLOTS as u64),
            messages: 0,
        }
    }
}

impl Flow {
    #[inline]
    fn note(&mut self, now: Timestamp, messages: u64) {
        self.recent.iter_mut().for_each(|meter| meter.note(now, messages));
        self.days.note(now, messages);
        self.messages += messages;
    }

    pub fn figures(&self, now: Timestamp) -> FlowFigures {
        let mut days = self.days;
        days.advance(now);
        let before_today = self.messages - days.slots[0].0;
        let totals = [self.messages, before_today, before_today - days.slots[1].0];
        FlowFigures { recent: self.recent.map(|meter| meter.rate(now)), totals }
    }
}

impl Add for FlowFigures {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            recent: std::array::from_fn(|at| self.recent[at] + other.recent[at]),
            totals: std::array::from_fn(|at| self.totals[at] + other.totals[at]),
        }
    }
}

/// What one shard has counted. The times that it is given must not fall.
pub struct Meters {
    pub puts: Flow,
    /// The reads that brought messages, and those that brought none.
    pub gets: Flow,
    pub misses: Flow,
    readers: LruCache<RosterKey, [Meter; 3]>,
}

impl Default for Meters {
    fn default() -> Self {
        let (puts, gets, misses) = Default::default();
        Self { puts, gets, misses, readers: LruCache::new(READERS_MAX) }
    }
}

impl Meters {
    #[inline]
    pub fn note_put(&mut self, now: Timestamp, messages: u32) {
        self.puts.note(now, messages.into());
    }

    pub fn note_get(&mut self, now: Timestamp, messages: u64) {
        if messages == 0 { &mut self.misses } else { &mut self.gets }.note(now, messages);
    }

    /// Counts messages of a topic that a group has got.
    pub fn note_read(&mut self, reader: RosterKey, now: Timestamp, messages: u64) {
        let note = |meters: &mut [Meter; 3]| meters.iter_mut().for_each(|meter| meter.note(now, messages));
        match self.readers.get_mut(&reader) {
            _ if messages == 0 => {}
            Some(meters) => note(meters),
            None => {
                let mut meters = GROUP_PERIODS_MS.map(Meter::over);
                note(&mut meters);
                self.readers.insert(reader, meters);
            }
        }
    }

    /// What a group has got of a topic in each of the [`GROUP_PERIODS_MS`].
    pub fn reads(&self, reader: RosterKey, now: Timestamp) -> [Rate; 3] {
        self.readers.peek(&reader).map(|meters| meters.map(|meter| meter.rate(now))).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{GroupId, TopicId};

    const NOON: u64 = 20_000 * DAY_MS + DAY_MS / 2;

    #[test]
    fn a_count_stays_for_its_period_and_leaves_within_a_slot_of_its_end() {
        let (mut meters, reader) = (Meters::default(), (GroupId(1), TopicId(2)));
        meters.note_read(reader, Timestamp(NOON + 1234), 30);
        let after = |wait| meters.reads(reader, Timestamp(NOON + 1234 + wait)).map(|rate| rate.messages);
        assert_eq!([after(0), after(MINUTE_MS), after(63_000)], [[30, 30, 30], [30, 30, 30], [0, 30, 30]]);
        assert_eq!(
            [after(DAY_MS), after(DAY_MS + DAY_MS / 20), after(900 * DAY_MS)],
            [[0, 0, 30], [0; 3], [0; 3]]
        );
    }

    #[test]
    fn a_steady_flow_shows_its_rate_over_every_period() {
        let (mut meters, end) = (Meters::default(), NOON + 11 * MINUTE_MS + 770);
        (NOON..end).step_by(10).for_each(|now| meters.note_put(Timestamp(now), 3));
        for rate in meters.puts.figures(Timestamp(end)).recent {
            assert_eq!((rate.messages_a_second().round(), rate.requests_a_second().round()), (300.0, 100.0));
        }
    }

    #[test]
    fn totals_are_cut_at_midnight_even_on_an_idle_day() {
        let mut meters = Meters::default();
        [(0, 1), (1, 20), (2, 300)]
            .into_iter()
            .for_each(|(day, count)| meters.note_get(Timestamp(NOON + day * DAY_MS), count));
        let on = |day: u64| meters.gets.figures(Timestamp(NOON + day * DAY_MS)).totals;
        assert_eq!([on(2), on(3), on(4)], [[321, 21, 1], [321, 321, 21], [321; 3]]);
    }

    #[test]
    fn the_reader_that_has_been_idle_longest_makes_room() {
        let (mut meters, reader, now) = (Meters::default(), |id| (GroupId(id), TopicId(0)), Timestamp(NOON));
        (0..READERS_MAX as u32).chain([0, u32::MAX]).for_each(|id| meters.note_read(reader(id), now, 1));
        assert_eq!([0, 1, 2, u32::MAX].map(|id| meters.reads(reader(id), now)[0].messages), [2, 0, 1, 1]);
    }
}
