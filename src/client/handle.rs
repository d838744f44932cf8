//! The handle on a broker that applications share.

use super::driver::{self, Answer, Call, Command};
use super::{Connection, ConsumerBuilder, ProducerBuilder};
use crate::model::Result;
use crate::wire::{Reply, Request};
use futures_channel::mpsc::{self, UnboundedSender};
use futures_lite::StreamExt;
use std::{sync::Arc, time::Duration};

/// Far enough to mean "never", near enough to add to an `Instant`.
const DEADLINE_MAX: Duration = Duration::from_secs(365 * 24 * 3600);
pub(super) const DRIVER_LIVES: &str = "the client's thread outlives its handles";

/// Settings for a [`Client`] and all that it makes.
#[derive(Clone, Debug)]
pub struct ClientOptions {
    /// How long a request or a message may take, retries and waiting for a connection included.
    /// Default: 30 s.
    pub deadline: Duration,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self { deadline: Duration::from_secs(30) }
    }
}

/// A handle on one broker, which reconnects by itself.
///
/// Clones share one background thread and its connections. The thread ends when the last clone, producer
/// and consumer are dropped and every buffered message has settled.
#[derive(Clone, Debug)]
pub struct Client {
    commands: UnboundedSender<Command>,
    pub(super) addr: Arc<str>,
    pub(super) deadline: Duration,
}

impl Client {
    /// Connects to `host:port`. If no broker answers, this fails at once rather than wait for one.
    pub async fn connect(addr: impl AsRef<str>) -> Result<Self> {
        Self::connect_with(addr, ClientOptions::default()).await
    }

    /// As [`Self::connect`], with other settings.
    pub async fn connect_with(addr: impl AsRef<str>, options: ClientOptions) -> Result<Self> {
        let addr = addr.as_ref();
        let commands = driver::spawn(addr, Connection::open(addr).await?)?;
        Ok(Self { commands, addr: addr.into(), deadline: options.deadline.min(DEADLINE_MAX) })
    }

    /// Starts to set up a producer for `topic`.
    pub fn producer(&self, topic: impl AsRef<str>) -> ProducerBuilder {
        ProducerBuilder::new(self.clone(), topic.as_ref())
    }

    /// Starts to set up a consumer of `topic`.
    pub fn consumer(&self, topic: impl AsRef<str>) -> ConsumerBuilder {
        ConsumerBuilder::new(self.clone(), topic.as_ref())
    }

    pub(super) async fn call(&self, request: Request) -> Result<Reply> {
        let (answers, mut answer) = mpsc::unbounded();
        self.submit(request, 0, answers);
        answer.next().await.expect(DRIVER_LIVES).1
    }

    /// Sends `request`. Its answer arrives on `answers`, with `tag`.
    pub(super) fn submit(&self, request: Request, tag: u32, answers: UnboundedSender<Answer>) {
        self.command(Command::Call(Call::new(request, tag, answers, self.deadline)));
    }

    pub(super) fn command(&self, command: Command) {
        self.commands.unbounded_send(command).expect(DRIVER_LIVES);
    }
}
