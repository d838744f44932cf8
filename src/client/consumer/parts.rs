//! A consumer as one part for each broker. A lone broker's part is used directly.
//!
//! The parts of a cluster are served in turn. One whose broker is away is passed over, and only when all
//! are is that an error.

use super::builder::Settings;
use super::session::is_outage;
use crate::client::cluster::{Survey, Target, Watch};
use crate::client::{BrokerName, Client, Cluster};
use crate::model::{Error, ErrorCode, Mode, Name, Result, Start};
use async_io::Timer;
use futures_lite::{FutureExt, future};
use futures_util::future::join_all;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

/// The wait before opening again, and before a part that has failed is tried again.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// After so long with one message, the application may find nothing leased ahead. The quickest broker would
/// then always win, so the one whose turn it is gets a head start.
const SLOW_WORK: Duration = Duration::from_millis(500);
const HEAD_START: Duration = Duration::from_millis(20);

/// A consumer of one broker.
pub(super) trait Part: Sized + Send + 'static {
    type Batch;

    fn open(client: &Client, settings: &Settings) -> impl Future<Output = Result<Self>> + Send;
    /// The future must lose nothing when it is dropped, and its task must still be woken.
    fn receive(&mut self, messages_max: u32) -> impl Future<Output = Result<Option<Self::Batch>>>;
    fn count(batch: &Self::Batch) -> u32;
}

pub(super) enum Parts<P> {
    One(P),
    Many(Fleet<P>),
}

pub(super) struct Fleet<P>(Arc<Shared<P>>);

struct Shared<P> {
    state: Mutex<State<P>>,
    stops_at_end: bool,
    watch: Watch,
}

struct State<P> {
    seats: Vec<Seat<P>>,
    turn: usize,
    /// How many more messages to hand out.
    remaining: u64,
    /// When the last was, until the application asks again.
    handed_at: Option<Instant>,
    head_start_until: Option<Instant>,
    waiters: Vec<Waker>,
    /// Why there is no part on these brokers, as last logged.
    refusals: BTreeMap<BrokerName, Error>,
    /// If it stops at the end: why some broker was left out, until that has been reported.
    omission: Option<Error>,
}

struct Seat<P> {
    broker: BrokerName,
    part: P,
    /// Why and when it last failed, unless its broker has been heard of since.
    failure: Option<(Error, Instant)>,
    warned_at: Option<Instant>,
}

impl<P: Part> Parts<P> {
    pub async fn open(target: &Target, settings: &Settings) -> Result<Self> {
        match target {
            Target::Broker(client) => P::open(client, settings).await.map(Self::One),
            Target::Cluster(cluster) => Fleet::open(cluster, settings).await.map(Self::Many),
        }
    }

    /// What `look` makes of each part.
    pub fn map<T>(&self, mut look: impl FnMut(&P) -> T) -> Vec<T> {
        match self {
            Self::One(part) => vec![look(part)],
            Self::Many(fleet) => fleet.0.lock().seats.iter().map(|seat| look(&seat.part)).collect(),
        }
    }

    /// From now on it takes up no more brokers, and hands out nothing.
    pub fn end(&self) {
        if let Self::Many(fleet) = self {
            fleet.0.change(|state| state.remaining = 0);
        }
    }

    pub fn is_many(&self) -> bool {
        matches!(self, Self::Many(_))
    }
}

impl<P: Part> Fleet<P> {
    async fn open(cluster: &Cluster, settings: &Settings) -> Result<Self> {
        let (topic, opened_at): (Name, _) = (settings.topic.parse()?, SystemTime::now().into());
        let (seats, turn, handed_at, head_start_until, waiters, refusals, omission) = Default::default();
        let remaining = settings.stop_after;
        let state =
            State { seats, turn, remaining, handed_at, head_start_until, waiters, refusals, omission };
        let (watch, nudges) = Watch::new();
        let shared = Arc::new(Shared { state: Mutex::new(state), stops_at_end: settings.stop_at_end, watch });

        // A part must not wait, or it would hold up the others.
        let (mut own, mut warning) = (settings.clone(), None);
        (own.stand_by, own.wait_for_topic) = (false, false);
        loop {
            let survey = cluster.survey(&topic, false).await;
            if own.start != Start::Beginning && has_resumed(&survey, &own).await {
                own.start = Start::Beginning;
            }
            let refusals = shared.seat(&survey, &own).await;
            let is_seated = !shared.lock().seats.is_empty();
            let is_bearable = |error: &Error| is_absence(error) || settings.stand_by && error.is_transient();
            let mut errors = refusals.values().filter(|error| !(is_seated && is_bearable(error)));
            match errors.next().cloned().or(survey.require_holder().err()) {
                None => {
                    shared.lock().omission = omission_in(&survey, &refusals).filter(|_| settings.stop_at_end);
                    break shared.warn_of(refusals);
                }
                Some(error) if error.code() == ErrorCode::UnknownTopic && settings.wait_for_topic => {
                    // All that the topic will hold comes after the end that the caller meant.
                    if own.start == Start::End {
                        own.start = Start::Beginning;
                    }
                }
                Some(error) if error.is_transient() && settings.stand_by => {
                    if warning.replace(error.clone()).as_ref() != Some(&error) {
                        tracing::warn!("{error}; standing by");
                    }
                }
                Some(error) => return Err(error),
            }
            Timer::after(RETRY_PAUSE).await;
        }

        if !settings.stop_at_end {
            // For brokers that are found later, so that nothing stored on them from now on is skipped.
            own.start = match own.start {
                Start::End => Start::Time(opened_at),
                Start::Offset(_) => Start::Beginning,
                start => start,
            };
            let weak = Arc::downgrade(&shared);
            cluster.watch(topic, nudges, async move |survey| {
                if let Some(shared) = weak.upgrade() {
                    shared.warn_of(shared.seat(&survey, &own).await);
                }
            })?;
        }
        Ok(Self(shared))
    }

    pub async fn receive(&self, messages_max: u32) -> Result<Option<P::Batch>> {
        let (mut ended, mut alarm) = (Vec::new(), None);
        future::poll_fn(|cx| {
            let (mut state, mut wake_at) = (self.0.lock(), None);
            let received = state.poll_seats(cx, &self.0, messages_max, &mut ended, &mut wake_at);
            if received.is_pending() {
                if !state.waiters.iter().any(|waiter| waiter.will_wake(cx.waker())) {
                    state.waiters.push(cx.waker().clone());
                }
                alarm = wake_at.map(Timer::at);
                if alarm.as_mut().is_some_and(|alarm| alarm.poll(cx).is_ready()) {
                    cx.waker().wake_by_ref();
                }
            } else if state.remaining == 0 {
                state.waiters.drain(..).for_each(Waker::wake);
            }
            received
        })
        .await
    }
}

impl<P: Part> Shared<P> {
    /// Opens a part on each holder that has none, and returns why some could not be.
    async fn seat(&self, survey: &Survey, settings: &Settings) -> BTreeMap<BrokerName, Error> {
        let mut unseated = Vec::new();
        self.change(|state| {
            let has_room = state.remaining > 0 || state.seats.is_empty();
            for holder in &survey.holders {
                match state.seats.iter_mut().find(|seat| seat.broker == holder.name) {
                    Some(seat) => _ = seat.failure.take_if(|_| holder.topic.readable),
                    None if has_room => unseated.push(holder),
                    None => {}
                }
            }
        });
        let mut refusals = BTreeMap::new();
        let opened = join_all(Vec::from_iter(unseated.iter().map(|it| P::open(&it.client, settings)))).await;
        self.change(|state| {
            for (broker, opened) in unseated.iter().map(|holder| holder.name).zip(opened) {
                match opened {
                    Ok(part) => state.seats.push(Seat { broker, part, failure: None, warned_at: None }),
                    Err(error) => _ = refusals.insert(broker, error),
                }
            }
        });
        refusals
    }

    fn warn_of(&self, refusals: BTreeMap<BrokerName, Error>) {
        let mut state = self.lock();
        for (broker, error) in refusals.iter().filter(|(name, it)| state.refusals.get(name) != Some(it)) {
            tracing::warn!("cannot read from broker {broker} for now: {error}");
        }
        state.refusals = refusals;
    }

    fn change(&self, change: impl FnOnce(&mut State<P>)) {
        let mut state = self.lock();
        change(&mut state);
        state.waiters.drain(..).for_each(Waker::wake);
    }

    fn lock(&self) -> MutexGuard<'_, State<P>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<P: Part> State<P> {
    /// `ended` holds the brokers that have told this caller that they have no more.
    fn poll_seats(
        &mut self,
        cx: &mut Context,
        shared: &Shared<P>,
        messages_max: u32,
        ended: &mut Vec<BrokerName>,
        wake_at: &mut Option<Instant>,
    ) -> Poll<Result<Option<P::Batch>>> {
        let (messages_max, now) = (self.remaining.min(messages_max.max(1).into()) as u32, Instant::now());
        if messages_max == 0 {
            return Poll::Ready(Ok(None));
        }
        if self.handed_at.take().is_some_and(|handed_at| now > handed_at + SLOW_WORK) {
            self.head_start_until = Some(now + HEAD_START);
        }
        *wake_at = self.head_start_until.filter(|&until| now < until);
        for step in 0..if wake_at.is_some() { 1 } else { self.seats.len() } {
            let index = (self.turn + step) % self.seats.len();
            let seat = &mut self.seats[index];
            let rests_until = seat.failure.as_ref().map(|&(_, failed_at)| failed_at + RETRY_PAUSE);
            if ended.contains(&seat.broker) || (shared.stops_at_end && seat.failure.is_some()) {
                continue;
            }
            if let Some(until) = rests_until.filter(|&until| now < until) {
                *wake_at = Some(wake_at.map_or(until, |earlier| earlier.min(until)));
                continue;
            }
            let polled = std::pin::pin!(seat.part.receive(messages_max)).poll(cx);
            match polled {
                Poll::Pending => {}
                Poll::Ready(Ok(None)) => ended.push(seat.broker),
                Poll::Ready(Ok(Some(batch))) => {
                    (seat.failure, self.handed_at, self.head_start_until) = (None, Some(now), None);
                    self.remaining -= u64::from(P::count(&batch));
                    self.turn = (self.turn + 1) % self.seats.len();
                    return Poll::Ready(Ok(Some(batch)));
                }
                Poll::Ready(Err(error)) => {
                    self.on_failure(index, error, &shared.watch, now)?;
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
        }
        let is_over =
            |it: &Seat<P>| ended.contains(&it.broker) || shared.stops_at_end && it.failure.is_some();
        if !self.seats.iter().all(is_over) {
            return Poll::Pending;
        }
        // The end has not been reached on a broker that failed, or was left out.
        let failure = self.seats.iter_mut().find_map(|seat| Some(seat.failure.take()?.0));
        Poll::Ready(failure.or_else(|| self.omission.take()).map_or(Ok(None), Err))
    }

    /// Returns the error, unless the other parts can go on without this one.
    fn on_failure(&mut self, index: usize, error: Error, watch: &Watch, now: Instant) -> Result<()> {
        let broker = self.seats[index].broker;
        let error = Error::new(error.code(), format!("broker {broker}: {error}"));
        if error.code() == ErrorCode::UnknownTopic && self.seats.len() > 1 {
            self.seats.remove(index);
            return Ok(());
        }
        if !is_absence(&error) || error.code() == ErrorCode::UnknownTopic {
            return Err(error);
        }
        self.seats[index].failure = Some((error.clone(), now));
        let is_last = self.seats.iter().all(|seat| seat.failure.is_some());
        let seat = &mut self.seats[index];
        if seat.warned_at.is_none_or(|warned_at| now > warned_at + WARNING_INTERVAL) {
            seat.warned_at = Some(now);
            watch.nudge();
            if !is_last {
                tracing::warn!("{error}; going on with the other brokers");
            }
        }
        if is_last { Err(error) } else { Ok(()) }
    }
}

/// Whether `error` says that one broker has nothing to give, whatever the others have.
fn is_absence(error: &Error) -> bool {
    is_outage(error)
        || matches!(error.code(), ErrorCode::Unreachable | ErrorCode::Closed | ErrorCode::UnknownTopic)
}

/// Why part of the topic goes unread. A silent broker counts only if it has keys: any other may have been retired.
fn omission_in(survey: &Survey, refusals: &BTreeMap<BrokerName, Error>) -> Option<Error> {
    let has_keys = |broker| survey.keys.iter().any(|keys| keys.brokers.contains(broker));
    let (broker, cause) = survey.silent.iter().filter(|it| has_keys(it.0)).chain(refusals).next()?;
    Some(Error::new(cause.code(), format!("topic {} was not read on broker {broker}: {cause}", survey.topic)))
}

/// Whether the group has read the topic on some broker. What any other holds is then new to it.
async fn has_resumed(survey: &Survey, settings: &Settings) -> bool {
    let Some(group) = settings.group.as_ref().filter(|_| settings.mode != Mode::Broadcast) else {
        return false;
    };
    let statuses = join_all(Vec::from_iter(survey.holders.iter().map(|it| it.client.group(group)))).await;
    statuses.iter().flatten().flat_map(|status| &status.queues).any(|queue| queue.topic == survey.topic)
}
