//! Runs every core's tasks on one thread. A core keeps its own tasks in order, as glommio does; the seed
//! decides which core goes next, and which is held up for a while.

use super::time::{advance_to, elapsed, next_deadline};
use futures_channel::oneshot;
use futures_lite::future::{BoxedLocal, FutureExt};
use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;

/// What a task's turn costs, so that time passes for one that spins.
const TURN: Duration = Duration::from_micros(2);
const TURNS_MAX: u64 = 20_000_000;
const TURNS_A_HOLD_UP: u32 = 200;
const HOLD_UP_MICROS_MAX: u64 = 20_000;
/// The lane of the future given to [`run`], which is no part of the broker.
const OUTSIDE: Lane = Lane(0);

/// A queue of tasks that run in the order that they were woken.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Lane(usize);

#[derive(Default)]
struct Executor {
    tasks: BTreeMap<u64, Slot>,
    tasks_ever: u64,
    lanes: Vec<Queue>,
    current: Lane,
}

#[derive(Default)]
struct Queue {
    woken: VecDeque<u64>,
    held_until: Duration,
}

struct Slot {
    lane: Lane,
    /// `None` during its turn.
    work: Option<(BoxedLocal<()>, Waker)>,
    is_woken: bool,
    is_cancelled: bool,
}

thread_local! {
    static EXECUTOR: RefCell<Executor> = RefCell::default();
}

/// Runs `main` to its end. A thread may do so once.
pub fn run<T: 'static>(seed: u64, main: impl Future<Output = T> + 'static) -> T {
    // The engine draws from the thread's generator.
    fastrand::seed(seed);
    assert!(Lane::new() == OUTSIDE, "each simulation needs a thread of its own");
    let mut main = OUTSIDE.spawn(main);
    for _ in 0..TURNS_MAX {
        if let Ok(Some(output)) = main.output.try_recv() {
            drop_tasks(|_| true);
            return output;
        }
        match EXECUTOR.with_borrow_mut(Executor::choose) {
            Ok(id) => {
                give_turn(id);
                advance_to(elapsed() + TURN);
            }
            Err(held_until) => {
                let next = held_until.into_iter().chain(next_deadline()).min();
                advance_to(next.expect("every task waits, and none for a timer"));
            }
        }
    }
    panic!("the run has not ended after {TURNS_MAX} turns");
}

/// Ends every task of the broker where it stands, as the death of its process would.
pub fn kill_cores() {
    drop_tasks(|lane| lane != OUTSIDE);
}

fn drop_tasks(is_doomed: impl Fn(Lane) -> bool) {
    let take = |executor: &RefCell<Executor>| {
        Vec::from_iter(executor.borrow_mut().tasks.extract_if(.., |_, slot| is_doomed(slot.lane)))
    };
    let doomed = EXECUTOR.try_with(take);
    drop(doomed);
}

impl Executor {
    /// The next task to run, or else when a lane that is held up goes on.
    fn choose(&mut self) -> Result<u64, Option<Duration>> {
        let now = elapsed();
        let is_ready = |queue: &Queue| !queue.woken.is_empty() && queue.held_until <= now;
        let count = self.lanes.iter().filter(|queue| is_ready(queue)).count();
        let mut ready = self.lanes.iter_mut().filter(|queue| is_ready(queue));
        let Some(queue) = ready.nth(fastrand::usize(..count.max(1))) else {
            let held = self.lanes.iter().filter(|queue| !queue.woken.is_empty());
            return Err(held.map(|queue| queue.held_until).min());
        };
        if fastrand::u32(..TURNS_A_HOLD_UP) == 0 {
            queue.held_until = now + Duration::from_micros(fastrand::u64(..HOLD_UP_MICROS_MAX));
        }
        queue.woken.pop_front().ok_or(None)
    }

    fn wake(&mut self, id: u64) {
        if let Some(slot) = self.tasks.get_mut(&id)
            && !std::mem::replace(&mut slot.is_woken, true)
        {
            self.lanes[slot.lane.0].woken.push_back(id);
        }
    }
}

fn give_turn(id: u64) {
    let taken = EXECUTOR.with_borrow_mut(|executor| {
        let slot = executor.tasks.get_mut(&id)?;
        slot.is_woken = false;
        Some((slot.work.take()?, slot.is_cancelled, std::mem::replace(&mut executor.current, slot.lane)))
    });
    let Some(((mut work, waker), is_cancelled, before)) = taken else { return };
    let is_over = is_cancelled || work.poll(&mut Context::from_waker(&waker)).is_ready();
    let rest = (!is_over).then_some((work, waker));
    EXECUTOR.with_borrow_mut(|executor| {
        executor.current = before;
        match executor.tasks.get_mut(&id) {
            Some(slot) if !is_over => slot.work = rest,
            _ => _ = executor.tasks.remove(&id),
        }
    });
}

struct Wakes(u64);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        _ = EXECUTOR.try_with(|executor| executor.borrow_mut().wake(self.0));
    }
}

impl Lane {
    pub fn new() -> Self {
        EXECUTOR.with_borrow_mut(|executor| {
            executor.lanes.push(Queue::default());
            Self(executor.lanes.len() - 1)
        })
    }

    pub fn current() -> Self {
        EXECUTOR.with_borrow(|executor| executor.current)
    }

    pub fn spawn<T: 'static>(self, work: impl Future<Output = T> + 'static) -> Task<T> {
        let task = self.add(work);
        EXECUTOR.with_borrow_mut(|executor| executor.wake(task.id));
        task
    }

    fn add<T: 'static>(self, work: impl Future<Output = T> + 'static) -> Task<T> {
        let (sender, output) = oneshot::channel();
        let work = async move { _ = sender.send(work.await) }.boxed_local();
        EXECUTOR.with_borrow_mut(|executor| {
            assert!(!executor.lanes.is_empty(), "in a unit test, tasks run only inside a simulation");
            executor.tasks_ever += 1;
            let id = executor.tasks_ever;
            let work = Some((work, Arc::new(Wakes(id)).into()));
            executor.tasks.insert(id, Slot { lane: self, work, is_woken: false, is_cancelled: false });
            Task { id, output, is_detached: false }
        })
    }
}

/// Like glommio's, it gives the task its first turn before it returns.
pub fn spawn_local<T: 'static>(work: impl Future<Output = T> + 'static) -> Task<T> {
    let task = Lane::current().add(work);
    give_turn(task.id);
    task
}

/// Dropping it cancels the task.
#[must_use]
pub struct Task<T> {
    id: u64,
    output: oneshot::Receiver<T>,
    is_detached: bool,
}

impl<T> Task<T> {
    pub fn detach(mut self) {
        self.is_detached = true;
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<T> {
        ready!(self.output.poll(context)).map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        let cancel = |executor: &RefCell<Executor>| {
            let mut executor = executor.borrow_mut();
            executor.tasks.entry(self.id).and_modify(|slot| slot.is_cancelled = true);
            executor.wake(self.id);
        };
        if !self.is_detached {
            _ = EXECUTOR.try_with(cancel);
        }
    }
}
