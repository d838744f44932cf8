//! Running a function on each leased message.
//!
//! A worker receives a message, runs the handler and settles. The async client polls several workers on the
//! caller's task, and the blocking one gives each a thread.

use super::{
    Job, LeaseConsumer, LeasedMessage,
    builder::Settings,
    session::{REFUSAL_PAUSE, stand_by},
};
use crate::client::cluster::Target;
use crate::model::{Error, ErrorCode, Result};
use async_io::Timer;
use futures_channel::oneshot;
use futures_lite::{FutureExt, StreamExt, future};
use futures_util::{future::Shared, stream::FuturesUnordered};
use std::sync::{Arc, Mutex, PoisonError};
use std::{any::Any, panic::AssertUnwindSafe, thread, time::Duration};

/// Why a handler failed: any error, or text by `.into()`. Its text and its sources' are kept with the message.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A [`Failure`] that no retry can mend. The message becomes a dead letter at once, whatever the policy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Reject(pub String);

/// A [`Failure`] that is the consumer's fault, not the message's. Whatever the policy, the message goes back
/// uncharged, and the consumer's [`Shutdown`] is requested.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the consumer cannot go on")]
pub struct Halt;

/// What to do when a handler returns an error or panics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFailure {
    /// Fail the message, so that the broker retries it on the group's schedule.
    #[default]
    Retry,
    /// Run the handler again in this process first. The broker hears only how the last run ended.
    RetryHere {
        /// How many more times.
        times: u32,
        /// The wait before each.
        wait: Duration,
    },
    /// Run the handler again until it succeeds. In an ordered group, or with a concurrency of 1, nothing
    /// overtakes the message. A shutdown gives it back uncharged, and a lost lease ends the runs.
    Block {
        /// The wait before each run.
        wait: Duration,
    },
    /// Log the failure, and ack the message.
    Skip,
}

/// Tells handlers to stop: running ones finish, and messages that were not started go back uncharged.
/// Clones are the same signal.
#[derive(Clone, Debug)]
pub struct Shutdown {
    sender: Arc<Mutex<Option<oneshot::Sender<()>>>>,
    receiver: Shared<oneshot::Receiver<()>>,
}

impl Default for Shutdown {
    fn default() -> Self {
        let (sender, receiver) = oneshot::channel();
        Self {
            sender: Arc::new(Mutex::new(Some(sender))),
            receiver: futures_util::FutureExt::shared(receiver),
        }
    }
}

impl Shutdown {
    /// Gives the signal, and returns at once.
    pub fn request(&self) {
        self.sender.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    /// Ready from the signal on.
    pub async fn requested(&self) {
        _ = self.receiver.clone().await;
    }

    /// The outcome of `work`, unless the signal comes first.
    async fn unless_requested<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let requested = async {
            self.requested().await;
            None
        };
        requested.or(async { Some(work.await) }).await
    }
}

pub(super) async fn run<F>(target: &Target, settings: &Settings, handler: impl Fn(Job) -> F) -> Result<()>
where
    F: Future<Output = Result<(), Failure>>,
{
    let Some(crew) = Crew::open(target, settings).await? else { return Ok(()) };
    let workers = FuturesUnordered::from_iter((0..settings.concurrency).map(|_| crew.work(&handler)));
    let worked = workers.fold(Ok(()), Result::and).await;
    worked.and(crew.consumer.leave().await)
}

pub(super) fn run_on_threads(
    target: &Target,
    settings: &Settings,
    handler: impl Fn(Job) -> Result<(), Failure> + Sync,
) -> Result<()> {
    let Some(crew) = future::block_on(Crew::open(target, settings))? else { return Ok(()) };
    let work = || future::block_on(crew.work(&|job| future::ready(handler(job))));
    let worked = thread::scope(|scope| {
        let spawn = |_| {
            thread::Builder::new().name("ringmq-handler".into()).spawn_scoped(scope, work).map_err(|cause| {
                crew.consumer.wind_down();
                Error::new(ErrorCode::LimitExceeded, format!("cannot start a thread: {cause}"))
            })
        };
        let workers = (0..settings.concurrency).map(spawn).collect::<Result<Vec<_>>>()?;
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().expect("a worker catches its handler's panics"))
    });
    worked.and(future::block_on(crew.consumer.leave()))
}

struct Crew {
    consumer: LeaseConsumer,
    policy: OnFailure,
    shutdown: Shutdown,
    /// Whether to wait out transient errors. A run that is to end must not wait for ever.
    persists: bool,
}

impl Crew {
    /// `None` if it is shut down first.
    async fn open(target: &Target, settings: &Settings) -> Result<Option<Self>> {
        let mut settings = settings.clone();
        settings.prefetch_messages.get_or_insert(settings.concurrency);
        let (shutdown, persists) = (settings.shutdown.clone(), !settings.stop_at_end);
        settings.stand_by |= persists;
        let join = async {
            loop {
                match LeaseConsumer::open(target, &settings).await {
                    Err(error) => stand_by(error, persists)?,
                    opened => return opened,
                }
                Timer::after(REFUSAL_PAUSE).await;
            }
        };
        let consumer = shutdown.unless_requested(join).await.transpose()?;
        Ok(consumer.map(|consumer| Self { consumer, policy: settings.on_failure, shutdown, persists }))
    }

    async fn work<F: Future<Output = Result<(), Failure>>>(&self, handler: &impl Fn(Job) -> F) -> Result<()> {
        loop {
            match self.shutdown.unless_requested(self.consumer.receive()).await {
                Some(Ok(Some(message))) => self.handle(message, handler).await,
                Some(Ok(None)) => return Ok(()),
                Some(Err(error)) => {
                    stand_by(error, self.persists).inspect_err(|_| self.consumer.wind_down())?
                }
                None => {
                    self.consumer.wind_down();
                    return Ok(());
                }
            }
            // A handler that never waits would otherwise keep the caller's thread to itself.
            future::yield_now().await;
        }
    }

    async fn handle<F>(&self, message: LeasedMessage, handler: &impl Fn(Job) -> F)
    where
        F: Future<Output = Result<(), Failure>>,
    {
        let (mut job, mut failures) = (Job::clone(&message), 0_u32);
        loop {
            let attempt = job.attempt();
            let error = match AssertUnwindSafe(async { handler(job).await }).catch_unwind().await {
                Ok(Ok(())) => return message.ack(),
                Ok(Err(failure)) if failure.is::<Reject>() => return message.reject(failure),
                Ok(Err(failure)) if failure.is::<Halt>() => {
                    self.shutdown.request();
                    return message.give_back();
                }
                Ok(Err(failure)) => failure_text(&failure),
                Err(panic) => panic_text(panic),
            };
            tracing::warn!(
                "message {} of {} failed at attempt {attempt}: {error}",
                message.id(),
                message.topic()
            );
            failures = failures.saturating_add(1);
            let wait = match self.policy {
                OnFailure::RetryHere { times, wait } if failures <= times => wait,
                OnFailure::Block { wait } => wait,
                OnFailure::Retry | OnFailure::RetryHere { .. } => return message.fail(error),
                OnFailure::Skip => return message.ack(),
            };
            let still_leased = async {
                Timer::after(wait).await;
                message.is_still_leased().await
            };
            match self.shutdown.unless_requested(still_leased).await {
                Some(true) => job = message.after_failure(failures, error),
                None if !matches!(self.policy, OnFailure::Block { .. }) => return message.fail(error),
                // Without the lease, another run could come after those of later messages.
                Some(false) | None => return message.give_back(),
            }
        }
    }
}

fn failure_text(failure: &Failure) -> String {
    let sources = std::iter::successors(failure.source(), |cause| cause.source());
    sources.fold(failure.to_string(), |text, cause| format!("{text}: {cause}"))
}

fn panic_text(panic: Box<dyn Any + Send>) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    format!("panicked: {}", text.unwrap_or("no message"))
}
