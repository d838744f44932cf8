//! Waking every executor now and then, because one can fall asleep with a task ready to run.
//!
//! glommio 0.12 takes "preempted before any task ran" for "idle". So a thread that loses its CPU at the wrong moment
//! sleeps until its next event, which a core in recovery never gets. A timer is no remedy: its own task may be the one.

use slab::Slab;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{future::poll_fn, io, task::Poll, task::Waker, thread, time::Duration};

const PERIOD: Duration = Duration::from_millis(100);

/// A waker of each executor in the process. `None` while no thread wakes them.
static WATCHED: Mutex<Option<Slab<Option<Waker>>>> = Mutex::new(None);

fn watched() -> MutexGuard<'static, Option<Slab<Option<Waker>>>> {
    WATCHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An executor's place among the watched.
pub struct Watch(usize);

impl Watch {
    /// Call this before the thread is pinned, or the watchdog may be too.
    pub fn new() -> io::Result<Self> {
        let mut watched = watched();
        if watched.is_none() {
            thread::Builder::new().name("watchdog".into()).spawn(wake_all)?;
        }
        Ok(Self(watched.get_or_insert_default().insert(None)))
    }

    /// Has the executor that polls `work` woken until that ends.
    pub async fn over<T>(self, work: impl Future<Output = T>) -> T {
        let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        if let Some(all) = &mut *watched() {
            all[self.0] = Some(waker);
        }
        work.await
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        watched().iter_mut().for_each(|all| drop(all.remove(self.0)));
    }
}

fn wake_all() {
    loop {
        thread::sleep(PERIOD);
        let mut watched = watched();
        match watched.as_ref().filter(|all| !all.is_empty()) {
            Some(all) => all.iter().filter_map(|(_, waker)| waker.as_ref()).for_each(Waker::wake_by_ref),
            None => return *watched = None,
        }
    }
}
