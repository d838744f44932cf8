//! A consumer's settings, and finding where it starts.

use super::session::Identity;
use super::{Failure, Job, LeaseConsumer, OffsetConsumer, OnFailure, Shutdown, handler};
use crate::client::{Client, cluster::Target};
use crate::model::{Error, ErrorCode, Filter, Joiner, MemberId, Mode, Name, Result, Start, Topic};
use async_io::Timer;
use std::hash::{BuildHasher, RandomState};
use std::{marker::PhantomData, time::Duration};

const TOPIC_POLL: Duration = Duration::from_millis(100);
const POLL_TIME_MAX: Duration = Duration::from_secs(10);

/// Sets up a consumer; the last call picks its kind. `C` is the async or the blocking client.
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it is opened"]
pub struct ConsumerBuilder<C = Client> {
    pub(super) target: Target,
    pub(super) settings: Settings,
    client: PhantomData<C>,
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub topic: String,
    pub group: Option<String>,
    label: Option<String>,
    pub mode: Mode,
    pub start: Start,
    pub wait_for_topic: bool,
    pub stand_by: bool,
    pub filter: Filter,
    pub stop_at_end: bool,
    pub stop_after: u64,
    pub prefetch_bytes: Option<usize>,
    pub prefetch_messages: Option<u32>,
    pub lease_time: Duration,
    pub renew: bool,
    pub ordered: bool,
    pub pipelined: bool,
    pub concurrency: u32,
    pub on_failure: OnFailure,
    pub shutdown: Shutdown,
}

/// What a consumer is to read.
pub(super) struct Place {
    pub topic: Topic,
    pub start: Start,
    /// Each queue's end, if it is to stop there.
    pub ends: Option<Vec<u64>>,
}

/// Settings for every kind of consumer.
impl<C> ConsumerBuilder<C> {
    pub(in crate::client) fn new(target: Target, topic: &str) -> Self {
        let settings = Settings {
            topic: topic.to_owned(),
            group: None,
            label: None,
            mode: Mode::Lease,
            start: Start::Beginning,
            wait_for_topic: false,
            stand_by: false,
            filter: Filter::default(),
            stop_at_end: false,
            stop_after: u64::MAX,
            prefetch_bytes: None,
            prefetch_messages: None,
            lease_time: Duration::from_secs(30),
            renew: true,
            ordered: false,
            pipelined: true,
            concurrency: 8,
            on_failure: OnFailure::Retry,
            shutdown: Shutdown::default(),
        };
        Self { target, settings, client: PhantomData }
    }

    /// Reads as this group, which is created if need be. Default: none, which leaves no state on the broker,
    /// and which only an offset consumer can do with.
    pub fn group(mut self, group: impl AsRef<str>) -> Self {
        self.settings.group = Some(group.as_ref().to_owned());
        self
    }

    /// What operators see this member as. Default: the program's name and process id.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.settings.label = Some(label.into());
        self
    }

    /// Which messages to get, by [`Filter::tags`] or [`Filter::sql`]. A group skips the others. Default: all.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.settings.filter = filter;
        self
    }

    /// Where to start, unless the group has read the topic before. Default: the beginning.
    pub fn start(mut self, start: Start) -> Self {
        self.settings.start = start;
        self
    }

    /// Whether to end after the messages that are stored when the consumer opens. Default: it waits for more.
    ///
    /// A lease consumer may also get some that are newer, and ends as soon as it can lease nothing: it does
    /// not wait for retries, nor for what other members hold.
    pub fn stop_at_end(mut self, stop: bool) -> Self {
        self.settings.stop_at_end = stop;
        self
    }

    /// Ends after handing out this many messages. Default: no limit.
    pub fn stop_after(mut self, messages: u64) -> Self {
        self.settings.stop_after = messages;
        self
    }

    /// Whether opening waits for a missing topic to be created. Default: it fails.
    pub fn wait_for_topic(mut self, wait: bool) -> Self {
        self.settings.wait_for_topic = wait;
        self
    }

    /// Whether opening waits, with a logged warning, while the group's members conflict with this one.
    /// Default: it fails with `Conflict`.
    pub fn stand_by(mut self, stand_by: bool) -> Self {
        self.settings.stand_by = stand_by;
        self
    }

    /// The most to read ahead from each broker, however many queues there are. Default: 8 MiB by lease, 32 MiB by offset.
    ///
    /// It is read in parts of 1 MiB, and a message that is larger than that counts as one part.
    pub fn prefetch_bytes(mut self, bytes: usize) -> Self {
        self.settings.prefetch_bytes = Some(bytes);
        self
    }
}

/// Settings for lease consumers and handlers.
impl<C> ConsumerBuilder<C> {
    /// How long a lease lasts, from 100 ms to 12 hours: how long a frozen or cut-off consumer keeps its
    /// messages from the others. Default: 30 s.
    pub fn lease_time(mut self, time: Duration) -> Self {
        self.settings.lease_time = time;
        self
    }

    /// Whether leases are renewed until their messages are settled. Default: they are. If not, work that
    /// outlasts its lease counts as a failed attempt, unless it [extends](super::LeasedMessage::extend) it.
    pub fn renew(mut self, renew: bool) -> Self {
        self.settings.renew = renew;
        self
    }

    /// Makes the group ordered, for all of its members and from now on: each queue has one holder, who works
    /// on it one message at a time, and a failed message is retried in place.
    pub fn ordered(mut self) -> Self {
        self.settings.ordered = true;
        self
    }

    /// Whether to have several lease requests out during a backlog. Default: it does, which is faster.
    /// If not, a lone member gets each queue's first deliveries in order.
    pub fn pipelined(mut self, pipelined: bool) -> Self {
        self.settings.pipelined = pipelined;
        self
    }

    /// The most messages to lease ahead. Within that it leases what it took in the last 100 ms.
    /// Default: no limit, or the concurrency for a handler.
    pub fn prefetch_messages(mut self, messages: u32) -> Self {
        self.settings.prefetch_messages = Some(messages);
        self
    }

    /// How many handlers run at once, at least 1. Default: 8.
    pub fn concurrency(mut self, handlers: u32) -> Self {
        self.settings.concurrency = handlers.max(1);
        self
    }

    /// What to do when a handler fails. Default: the broker retries the message.
    pub fn on_failure(mut self, policy: OnFailure) -> Self {
        self.settings.on_failure = policy;
        self
    }

    /// The signal that ends `run`. Default: none.
    pub fn shutdown(mut self, shutdown: &Shutdown) -> Self {
        self.settings.shutdown = shutdown.clone();
        self
    }
}

impl ConsumerBuilder {
    /// Runs `handler` on each of the group's messages, several at once on the caller's task, until it is
    /// [shut down](Self::shutdown). `Ok` acks the message; an error or a panic is a [failure](OnFailure).
    ///
    /// It waits out outages and `Conflict`s with a logged warning, unless it is to stop at the end.
    pub async fn run<F>(self, handler: impl Fn(Job) -> F) -> Result<()>
    where
        F: Future<Output = Result<(), Failure>>,
    {
        handler::run(&self.target, &self.settings, handler).await
    }

    /// Opens a consumer that leases the group's messages, and acks or fails each.
    pub async fn open(self) -> Result<LeaseConsumer> {
        LeaseConsumer::open(&self.target, &self.settings).await
    }

    /// Opens a consumer that reads queues in order and commits offsets. A group's members share the queues.
    pub async fn by_offset(self) -> Result<OffsetConsumer> {
        OffsetConsumer::open(&self.target, self.settings, Mode::Offset).await
    }

    /// Opens a member of the group that gets every message from its start on, and commits nothing.
    pub async fn broadcast(self) -> Result<OffsetConsumer> {
        OffsetConsumer::open(&self.target, self.settings, Mode::Broadcast).await
    }
}

impl Settings {
    pub(super) fn with_mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// How long the broker may hold a request for messages.
    pub(super) fn poll_time(client: &Client) -> Duration {
        POLL_TIME_MAX.min(client.deadline / 2)
    }

    pub(super) fn group(&self) -> Result<Option<Name>> {
        self.group.as_deref().map(str::parse).transpose()
    }

    pub(super) fn required_group(&self, purpose: &str) -> Result<Name> {
        let message = || format!("{purpose} need a group: name one, or read by offset");
        self.group()?.ok_or_else(|| Error::new(ErrorCode::Invalid, message()))
    }

    pub(super) fn identity(&self, group: Name, topic: &Topic, start: Start) -> Identity {
        let label = self.label.clone().unwrap_or_else(|| {
            let program = std::env::current_exe().unwrap_or_default();
            format!("{}[{}]", program.file_name().unwrap_or_default().display(), std::process::id())
        });
        // Not `fastrand`, which the application may have seeded alike in every process.
        let (member, filter) = (MemberId(RandomState::new().hash_one(&label).max(1)), self.filter.clone());
        Identity {
            group,
            topic: topic.into(),
            joiner: Joiner {
                member,
                label,
                mode: self.mode,
                filter,
                start,
                held: Vec::new(),
                is_rejoining: false,
            },
            stands_by: self.stand_by,
        }
    }

    pub(super) async fn find_place(&self, client: &Client) -> Result<Place> {
        let mut start = self.start;
        let status = loop {
            match client.topic(&self.topic).await {
                Err(error) if self.wait_for_topic && error.code() == ErrorCode::UnknownTopic => {}
                found => break found?,
            }
            // All that the topic will hold comes after the end that the caller meant.
            if start == Start::End {
                start = Start::Beginning;
            }
            Timer::after(TOPIC_POLL).await;
        };
        let ends = self.stop_at_end.then(|| status.ranges.iter().map(|range| range.end).collect());
        Ok(Place { topic: status.topic, start, ends })
    }
}
