//! The fake clock. Only the executor moves it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

/// Only differences between instants can be seen, so any origin gives the same history.
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
const WALL_ORIGIN: Duration = Duration::from_secs(1_800_000_000);

/// A deadline, and a number that tells equal ones apart.
type Key = (Duration, u64);

thread_local! {
    static ELAPSED: Cell<Duration> = Cell::default();
    static TIMERS: RefCell<BTreeMap<Key, Waker>> = RefCell::default();
    static TIMERS_EVER: Cell<u64> = Cell::default();
}

pub fn now() -> Instant {
    *ORIGIN + elapsed()
}

pub fn wall_time() -> SystemTime {
    SystemTime::UNIX_EPOCH + WALL_ORIGIN + elapsed()
}

pub(super) fn elapsed() -> Duration {
    ELAPSED.get()
}

pub(super) fn next_deadline() -> Option<Duration> {
    TIMERS.with_borrow(|timers| timers.first_key_value().map(|((deadline, _), _)| *deadline))
}

pub(super) fn advance_to(time: Duration) {
    ELAPSED.set(time);
    while next_deadline().is_some_and(|deadline| deadline <= time) {
        TIMERS.with_borrow_mut(BTreeMap::pop_first).into_iter().for_each(|(_, waker)| waker.wake());
    }
}

pub struct Timer(Key);

impl Timer {
    pub fn new(wait: Duration) -> Self {
        Self((elapsed().saturating_add(wait), TIMERS_EVER.replace(TIMERS_EVER.get() + 1)))
    }
}

impl Future for Timer {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        if self.0.0 <= elapsed() {
            return Poll::Ready(());
        }
        TIMERS.with_borrow_mut(|timers| timers.insert(self.0, context.waker().clone()));
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        _ = TIMERS.try_with(|timers| timers.borrow_mut().remove(&self.0));
    }
}

pub async fn sleep(wait: Duration) {
    Timer::new(wait).await;
}
