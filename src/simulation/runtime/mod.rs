//! The simulation's stand-in for `src/runtime.rs`: the same names, on one thread and a fake clock.

mod channel;
mod executor;
mod time;

pub use channel::{ConnectedSender, SharedReceiver, SharedSender, new_bounded};
pub use executor::{Lane, Task, kill_cores, run, spawn_local};
pub use futures_lite::future::{yield_now, yield_now as yield_if_needed};
pub use time::{Timer, now, sleep, wall_time};

pub struct LowPriority(Lane);

impl LowPriority {
    pub fn new(_shares: usize, _name: &str) -> Self {
        Self(Lane::new())
    }

    pub fn spawn<T: 'static>(&self, work: impl Future<Output = T> + 'static) -> Task<T> {
        self.0.spawn(work)
    }
}
