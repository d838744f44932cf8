//! What a core asks of its thread: the time, timers, tasks and channels.
//!
//! `store` and `engine` reach these only through here. Unit tests get `simulation::runtime` in its place, which
//! runs every core on one thread, in an order and on a clock that a seed decides.

use glommio::{Latency, Shares, TaskQueueHandle};
use std::time::{Instant, SystemTime};

pub use glommio::channels::shared_channel::{ConnectedSender, SharedReceiver, SharedSender, new_bounded};
pub use glommio::timer::{Timer, sleep};
pub use glommio::{Task, spawn_local, yield_if_needed};

#[inline]
pub fn now() -> Instant {
    Instant::now()
}

#[inline]
pub fn wall_time() -> SystemTime {
    SystemTime::now()
}

/// Lets the core's other tasks, and its reactor, have a turn.
pub async fn yield_now() {
    glommio::executor().yield_now().await;
}

/// Tasks that get a small part of the core while it is busy.
pub struct LowPriority(TaskQueueHandle);

impl LowPriority {
    /// `shares` are against 1,000 for everything else.
    pub fn new(shares: usize, name: &str) -> Self {
        Self(glommio::executor().create_task_queue(Shares::Static(shares), Latency::NotImportant, name))
    }

    pub fn spawn<T: 'static>(&self, work: impl Future<Output = T> + 'static) -> Task<T> {
        glommio::spawn_local_into(work, self.0).expect("a task queue lives as long as its executor")
    }
}
