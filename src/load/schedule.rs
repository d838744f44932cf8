//! When each request of an open-loop run is meant to be sent. Times are nanoseconds into the run.

use super::Latency;

const NANOS_PER_SECOND: u128 = 1_000_000_000;
/// Writing off a backlog of any size takes this many histogram updates at most.
const WRITE_OFF_STEPS_MAX: u64 = 4096;

/// One connection's share of a fixed rate. It never slips: a late request makes no later one less due.
#[derive(Debug)]
pub struct Schedule {
    rate: u128,
    connections: u128,
    /// Staggers the connections, so that together they send evenly and not in bursts.
    stagger: u128,
    sent: u64,
}

impl Schedule {
    /// For connection `number` of `connections`, which send `rate` messages a second, `batch` at a time.
    pub fn new(rate: u64, batch: u32, number: u32, connections: u32) -> Self {
        let stagger = u128::from(number) * u128::from(batch);
        Self { rate: rate.into(), connections: connections.into(), stagger, sent: 0 }
    }

    /// When the next request is due.
    #[inline]
    pub fn due(&self) -> u64 {
        ((u128::from(self.sent) * self.connections + self.stagger) * NANOS_PER_SECOND / self.rate) as u64
    }

    /// Notes a request for `messages`.
    #[inline]
    pub fn advance(&mut self, messages: u32) {
        self.sent += u64::from(messages);
    }

    /// Makes `messages` due again, which a request asked for and did not get.
    pub fn put_back(&mut self, messages: u32) {
        self.sent -= u64::from(messages);
    }

    /// Gives up on what was due before `until`, and records how long each message had waited by `now`.
    pub fn write_off(&mut self, until: u64, now: u64, unsent: &mut Latency) {
        let due_in_all = (u128::from(until) * self.rate).div_ceil(NANOS_PER_SECOND);
        let end = due_in_all.saturating_sub(self.stagger).div_ceil(self.connections) as u64;
        let step = end.saturating_sub(self.sent).div_ceil(WRITE_OFF_STEPS_MAX);
        while self.sent < end {
            let messages = step.min(end - self.sent);
            unsent.record(now.saturating_sub(self.due()), messages);
            self.sent += messages;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = NANOS_PER_SECOND as u64;

    #[test]
    fn connections_take_even_turns() {
        let mut times = Vec::new();
        for number in 0..4 {
            let mut schedule = Schedule::new(1000, 10, number, 4);
            while schedule.due() < SECOND {
                times.push(schedule.due());
                schedule.advance(10);
            }
        }
        times.sort();
        assert_eq!(times, (0..100).map(|turn| turn * SECOND / 100).collect::<Vec<_>>());
    }

    #[test]
    fn an_uneven_rate_does_not_drift() {
        let mut schedule = Schedule::new(3, 1, 0, 1);
        (0..3 * 86_400).for_each(|_| schedule.advance(1));
        assert_eq!(schedule.due(), 86_400 * SECOND);
    }

    #[test]
    fn unsent_messages_are_all_recorded_with_their_wait() {
        let (mut schedule, mut unsent) = (Schedule::new(1_000_000, 1, 1, 2), Latency::default());
        schedule.advance(500_000);
        schedule.write_off(10 * SECOND, 11 * SECOND, &mut unsent);
        assert_eq!(unsent.count(), 4_500_000);
        let tenths = [0.0, 0.5, 1.0].map(|quantile| (unsent.at(quantile) as f64 / 1e8).round());
        assert_eq!(tenths, [10.0, 55.0, 100.0]);
        assert!(schedule.due() >= 10 * SECOND);
    }
}
