//! How many messages to lease ahead: about as many as the application has just taken.
//!
//! What one member leases the others cannot, and its crash costs each such message an attempt. So a slow
//! application leases nothing ahead, while a fast one doubles its share with each round trip.

use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_millis(100);

pub struct Appetite {
    period_start: Instant,
    taken: u64,
    taken_before: u64,
}

impl Appetite {
    pub fn new(now: Instant) -> Self {
        Self { period_start: now, taken: 0, taken_before: 0 }
    }

    pub fn on_taken(&mut self, count: u32, now: Instant) {
        if now >= self.period_start + PERIOD {
            let taken_before = if now < self.period_start + 2 * PERIOD { self.taken } else { 0 };
            *self = Self { taken_before, ..Self::new(now) };
        }
        self.taken += u64::from(count);
    }

    pub fn messages(&self, now: Instant) -> u64 {
        if now < self.period_start + 2 * PERIOD { self.taken.max(self.taken_before) } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_the_last_two_periods() {
        let start = Instant::now();
        let mut appetite = Appetite::new(start);
        appetite.on_taken(5, start);
        appetite.on_taken(3, start);
        appetite.on_taken(1, start + PERIOD);
        assert_eq!([1, 3].map(|periods| appetite.messages(start + periods * PERIOD)), [8, 0]);
        appetite.on_taken(2, start + 9 * PERIOD);
        assert_eq!(appetite.messages(start + 9 * PERIOD), 2);
    }
}
