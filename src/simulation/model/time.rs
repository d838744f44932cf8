//! How much time the broker may believe to have passed.

use crate::runtime;
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Time {
    /// The sums of the wall clock's steps.
    forward: Duration,
    pub back: Duration,
    /// How many times the broker has been started.
    pub life: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub at: Instant,
    pub life: u32,
    forward: Duration,
}

impl Time {
    pub fn now(&self) -> Moment {
        Moment { at: runtime::now(), life: self.life, forward: self.forward }
    }

    pub fn step(&mut self, step_ms: i64) {
        *if step_ms > 0 { &mut self.forward } else { &mut self.back } +=
            Duration::from_millis(step_ms.unsigned_abs());
    }

    /// The most that the wall clock can have gained, in whole milliseconds, on any reading since `then`.
    pub fn wall_since(&self, then: Moment) -> Duration {
        runtime::now() - then.at + (self.forward - then.forward) + Duration::from_millis(1)
    }

    /// For a wait that ignores steps. Across a restart, only the wall clock can tell.
    pub fn waited_since(&self, then: Moment) -> Duration {
        if then.life == self.life { runtime::now() - then.at } else { self.wall_since(then) }
    }
}
