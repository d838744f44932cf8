//! A membership of a group, kept up by a thread and a connection of its own.
//!
//! The thread goes on while the application is busy, and a membership ends with its connection, so it shares
//! neither. It joins, joins again and leaves; what a member does in between is up to its [`Role`].

use crate::client::{Client, link::Link, spawn_thread};
use crate::model::{Error, ErrorCode, Joiner, Mode, Name, Outcome, Result, Start, Subscription};
use crate::wire::{Reply, Request, TopicRef};
use async_io::Timer;
use futures_lite::{StreamExt, future};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

/// How often a role's timers are looked at, unless it needs better.
pub const TICK: Duration = Duration::from_millis(100);
/// The wait before joining again after a refusal.
pub const REFUSAL_PAUSE: Duration = Duration::from_millis(250);

/// One kind of member, as a state machine with no I/O.
pub trait Role: Send + 'static {
    /// What it needs to act on a request's answer.
    type Errand: Send;

    /// The queues to claim on joining.
    fn held(&self) -> Vec<u32>;
    fn on_joined(&mut self, subscription: &Subscription, now: Instant);
    /// The broker no longer counts it as a member, or may not.
    fn on_ousted(&mut self, cause: Option<&Error>);
    fn on_tick(&mut self, now: Instant);
    /// Whether [`Self::next_request`] should not wait for a tick.
    fn has_request(&self, now: Instant) -> bool;
    fn next_request(&mut self, now: Instant) -> Option<(Request, Self::Errand)>;
    /// An error ends the membership, which is then sought again.
    fn on_answer(&mut self, errand: Self::Errand, answer: Result<Reply>, now: Instant) -> Result<()>;
    /// From now on it takes no more work.
    fn wind_down(&mut self);
    /// Whether the broker has all that it was to be told.
    fn may_leave(&self) -> bool;
}

/// Who is to be a member of what.
#[derive(Clone, Debug)]
pub struct Identity {
    pub group: Name,
    pub topic: TopicRef,
    pub joiner: Joiner,
    /// Whether opening waits out a conflict or an outage.
    pub stands_by: bool,
}

/// The owner's end of a membership. Dropping it leaves the group, in the background.
pub struct Session<R: Role> {
    pub shared: Arc<Shared<R>>,
    /// Whether the group had read the topic before.
    pub resumed: bool,
}

/// What the application and the thread share.
pub struct Shared<R>(Mutex<State<R>>);

pub struct State<R> {
    pub role: R,
    /// What the next `receive` is to report.
    pub error: Option<Error>,
    /// Known from the first join on.
    resumed: Option<bool>,
    is_member: bool,
    closing: bool,
    ended: Option<Result<()>>,
    thread: Option<Waker>,
    waiters: Vec<Waker>,
}

impl<R: Role> Session<R> {
    /// Starts the thread, and waits until it has joined.
    pub async fn open(client: &Client, identity: Identity, role: R, tick: Duration) -> Result<Self> {
        let (error, resumed, is_member, closing, ended, thread, waiters) = Default::default();
        let state = State { role, error, resumed, is_member, closing, ended, thread, waiters };
        let shared = Arc::new(Shared(Mutex::new(state)));
        let (now, (term, reported, leave_by)) = (Instant::now(), Default::default());
        let stands_by = identity.stands_by;
        let mut keeper = Keeper {
            identity,
            link: Link::new(&client.addr, None),
            patience: client.deadline,
            stage: Stage::Out { join_at: now },
            term,
            heard_at: now,
            reported,
            leave_by,
            tick: Timer::interval(tick),
        };
        let mut session = Self { shared: shared.clone(), resumed: false };
        spawn_thread("ringmq-member", move || {
            async_io::block_on(future::poll_fn(|cx| keeper.poll(cx, &shared)))
        })?;
        let joined = |state: &mut State<R>, _| state.resumed.map(Ok).or_else(|| state.error.take().map(Err));
        session.resumed = loop {
            match session.shared.wait(joined).await {
                Err(error) => stand_by(error, stands_by)?,
                Ok(resumed) => break resumed,
            }
        };
        Ok(session)
    }

    /// Tells the broker what it has yet to hear, and leaves.
    pub async fn close(&self) -> Result<()> {
        self.begin_closing();
        self.shared.wait(|state, _| state.ended.clone()).await
    }

    /// Whether the broker `confirms` something. Unless `is_patient`, the answer is no while that is away.
    pub async fn confirmation(
        &self,
        is_patient: bool,
        confirms: impl Future<Output = Result<bool>>,
    ) -> Result<bool> {
        let is_away = self.shared.wait(|state, _| (!is_patient && !state.is_member).then_some(Ok(false)));
        future::or(confirms, is_away).await
    }

    fn begin_closing(&self) {
        let mut state = self.shared.lock();
        state.closing = true;
        state.role.wind_down();
        state.thread.take().into_iter().for_each(Waker::wake);
    }
}

impl<R: Role> Drop for Session<R> {
    fn drop(&mut self) {
        self.begin_closing();
    }
}

impl<R: Role> Shared<R> {
    /// Changes the state, and wakes the thread if that gave it something to send.
    pub fn update<T>(&self, change: impl FnOnce(&mut State<R>, Instant) -> T) -> T {
        let (mut state, now) = (self.lock(), Instant::now());
        let result = change(&mut state, now);
        let thread =
            if state.thread.is_some() && state.role.has_request(now) { state.thread.take() } else { None };
        drop(state);
        thread.into_iter().for_each(Waker::wake);
        result
    }

    /// Repeats `probe` whenever the state may have changed, until it finds something.
    pub async fn wait<T>(&self, mut probe: impl FnMut(&mut State<R>, Instant) -> Option<T>) -> T {
        future::poll_fn(|cx| {
            self.update(|state, now| {
                let found = probe(state, now);
                if found.is_none() && !state.waiters.iter().any(|waiter| waiter.will_wake(cx.waker())) {
                    state.waiters.push(cx.waker().clone());
                }
                found.map_or(Poll::Pending, Poll::Ready)
            })
        })
        .await
    }

    /// Has every [`Self::wait`] look again.
    pub fn notify(&self) {
        let waiters = std::mem::take(&mut self.lock().waiters);
        waiters.into_iter().for_each(Waker::wake);
    }

    fn lock(&self) -> MutexGuard<'_, State<R>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The thread's own state.
struct Keeper<R: Role> {
    identity: Identity,
    link: Link<Errand<R::Errand>>,
    patience: Duration,
    stage: Stage,
    /// Counts joins, so that a late refusal does not end the membership that came after it.
    term: u64,
    /// When the broker last answered, or its absence was last reported.
    heard_at: Instant,
    /// When a refusal was last reported, if it has not joined since.
    reported: Option<Instant>,
    leave_by: Option<Instant>,
    tick: Timer,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Out { join_at: Instant },
    Joining,
    In,
    Leaving,
}

enum Errand<E> {
    Join,
    Leave,
    Role { term: u64, errand: E },
}

impl<R: Role> Keeper<R> {
    fn poll(&mut self, cx: &mut Context, shared: &Shared<R>) -> Poll<()> {
        loop {
            // Reading and parsing are slow, so they are done without the lock.
            let answer = self.link.poll_answer(cx);
            let ticked = self.tick.poll_next(cx).is_ready();
            let news = answer.is_ready() || ticked;
            let (mut state, now) = (shared.lock(), Instant::now());
            if let Poll::Ready((errand, answer)) = answer {
                self.on_answer(&mut state, errand, answer, now);
            }
            if ticked {
                self.on_tick(&mut state, now);
            }
            let sent = self.send(&mut state, now);
            let (again, ended) = (news || sent, state.ended.is_some());
            state.thread = (!again).then(|| cx.waker().clone());
            drop(state);
            if news || ended {
                shared.notify();
            }
            if ended {
                return Poll::Ready(());
            }
            if !again {
                return Poll::Pending;
            }
        }
    }

    fn on_answer(
        &mut self,
        state: &mut State<R>,
        errand: Errand<R::Errand>,
        answer: Result<Reply>,
        now: Instant,
    ) {
        if !answer.as_ref().is_err_and(is_outage) {
            self.heard_at = now;
        }
        match errand {
            Errand::Join => match answer.and_then(|reply| expect_reply!(reply, Subscription)) {
                Ok(subscription) => self.on_joined(state, &subscription, now),
                Err(error) => self.oust(state, Some(error), now),
            },
            // If it failed, closing the connection ends the membership.
            Errand::Leave => state.ended = Some(Ok(())),
            Errand::Role { term, errand } => match state.role.on_answer(errand, answer, now) {
                Err(error) if term == self.term && self.stage == Stage::In => {
                    self.oust(state, Some(error), now)
                }
                _ => {}
            },
        }
    }

    fn on_joined(&mut self, state: &mut State<R>, subscription: &Subscription, now: Instant) {
        (self.stage, self.term, self.reported) = (Stage::In, self.term + 1, None);
        state.error.take_if(|error| matches!(error.code(), ErrorCode::Conflict | ErrorCode::Unreachable));
        state.is_member = true;
        state.resumed.get_or_insert(subscription.resumed);
        state.role.on_joined(subscription, now);
        if self.identity.joiner.mode == Mode::Broadcast {
            // It keeps its own place from here on, and a queue that is new to it is new altogether.
            self.identity.joiner.start = Start::Beginning;
        }
    }

    fn oust(&mut self, state: &mut State<R>, cause: Option<Error>, now: Instant) {
        state.is_member = false;
        state.role.on_ousted(cause.as_ref());
        let refusal = cause.filter(|error| !is_outage(error) && error.code() != ErrorCode::NotMember);
        self.stage = Stage::Out { join_at: if refusal.is_some() { now + REFUSAL_PAUSE } else { now } };
        let repeated = self.reported.is_some_and(|reported| now < reported + self.patience);
        if let Some(error) = refusal.filter(|error| !(repeated && error.is_transient())) {
            (state.error, self.reported) = (Some(error), Some(now));
        }
    }

    fn on_tick(&mut self, state: &mut State<R>, now: Instant) {
        self.link.expire(now);
        state.role.on_tick(now);
        if self.stage == Stage::In {
            self.heard_at = now;
        } else if now >= self.heard_at + self.patience {
            (state.error, self.heard_at) = (Some(self.link.unreachable()), now);
        }
    }

    /// Returns whether the link has new work to be polled for.
    fn send(&mut self, state: &mut State<R>, now: Instant) -> bool {
        if self.stage == Stage::In && !self.link.is_open() {
            self.oust(state, None, now);
        }
        if state.closing {
            let overdue = now >= *self.leave_by.get_or_insert(now + self.patience);
            match (state.role.may_leave(), self.stage) {
                (false, _) if overdue => state.ended = Some(Err(self.link.unreachable())),
                (true, Stage::Out { .. }) => state.ended = Some(Ok(())),
                (true, Stage::In) => {
                    self.stage = Stage::Leaving;
                    return self.push(
                        &Request::Leave { member: self.identity.joiner.member },
                        Errand::Leave,
                        now,
                    );
                }
                _ => {}
            }
        }
        if !self.link.is_open() {
            return self.link.reopen();
        }
        match self.stage {
            Stage::Out { join_at } if join_at <= now && state.ended.is_none() => {
                let Identity { group, topic, joiner, .. } = self.identity.clone();
                let joiner =
                    Joiner { held: state.role.held(), is_rejoining: state.resumed.is_some(), ..joiner };
                self.stage = Stage::Joining;
                self.push(&Request::Join { group, topic, joiner }, Errand::Join, now)
            }
            Stage::Joining | Stage::Leaving => false,
            Stage::Out { .. } | Stage::In => state.role.next_request(now).is_some_and(|(request, errand)| {
                self.push(&request, Errand::Role { term: self.term, errand }, now)
            }),
        }
    }

    fn push(&mut self, request: &Request, errand: Errand<R::Errand>, now: Instant) -> bool {
        // Roles ask to be held for no more than half of the deadline.
        self.link.push(request, now + self.patience, errand);
        true
    }
}

/// Logs an error that is worth waiting out, if the caller is `willing`. Any other is passed on.
pub fn stand_by(error: Error, willing: bool) -> Result<()> {
    if !(willing && error.is_transient()) {
        return Err(error);
    }
    tracing::warn!("{error}; standing by");
    Ok(())
}

/// Whether `error` says only that the broker is away.
pub fn is_outage(error: &Error) -> bool {
    error.outcome() == Outcome::Unknown || error.code() == ErrorCode::Stopping
}
