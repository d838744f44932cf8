//! When to stop leasing for the sake of suspects, which are only ever worked on alone.
//!
//! Getting alone means letting every handler finish, and one may never. So each try has a time limit, after
//! which leasing goes on for four times as long. The limit doubles, so slow handlers do finish in the end.

use crate::model::Suspects;
use std::time::{Duration, Instant};

const PATIENCE_MIN: Duration = Duration::from_secs(1);
const PATIENCE_MAX: Duration = Duration::from_secs(600);

pub struct Quarantine {
    /// How long a suspect is left alone with the application.
    solitude: Duration,
    patience: Duration,
    /// Until when only a member that holds nothing may lease.
    closed_until: Instant,
    next_try: Instant,
}

impl Quarantine {
    pub fn new(solitude: Duration, now: Instant) -> Self {
        Self { solitude, patience: PATIENCE_MIN, closed_until: now, next_try: now }
    }

    pub fn is_closed(&self, now: Instant) -> bool {
        now < self.closed_until
    }

    pub fn on_leased(&mut self, suspects: Suspects, alone: bool, now: Instant) {
        if alone {
            *self = Self::new(self.solitude, now);
        }
        match suspects {
            Suspects::This => self.close_for(self.solitude, now),
            Suspects::Waiting if now >= self.next_try => {
                self.close_for(self.patience, now);
                self.patience = PATIENCE_MAX.min(2 * self.patience);
            }
            Suspects::Waiting | Suspects::None => {}
        }
    }

    fn close_for(&mut self, time: Duration, now: Instant) {
        (self.closed_until, self.next_try) = (now + time, now + 5 * time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handler_that_never_ends_costs_a_fifth_of_the_time_in_ever_longer_tries() {
        let start = Instant::now();
        let mut quarantine = Quarantine::new(Duration::from_secs(30), start);
        let closed = (0..35).filter(|&second| {
            let now = start + Duration::from_secs(second);
            quarantine.on_leased(Suspects::Waiting, false, now);
            quarantine.is_closed(now)
        });
        assert_eq!(Vec::from_iter(closed), [0, 5, 6, 15, 16, 17, 18]);
    }
}
