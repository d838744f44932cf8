//! The handle on a broker that applications share.

use super::driver::{self, Answer, Call, Command};
use super::{
    BrokerName, Connection, ConsumerBuilder, OnBroker, ProducerBuilder, address::Address, cluster::Target,
};
use crate::model::{Error, ErrorCode, Result};
use crate::wire::{Reply, Request};
use futures_channel::mpsc::{self, UnboundedSender};
use futures_lite::StreamExt;
use std::time::Duration;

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
    pub(super) addr: Address,
    pub(super) deadline: Duration,
}

impl Client {
    /// Connects to `host:port`. If no broker answers, this fails at once rather than wait for one.
    pub async fn connect(addr: impl AsRef<str>) -> Result<Self> {
        Self::connect_with(addr, ClientOptions::default()).await
    }

    /// As [`Self::connect`], with other settings.
    pub async fn connect_with(addr: impl AsRef<str>, options: ClientOptions) -> Result<Self> {
        let address = Address::new(None, addr.as_ref());
        let connection = address.connect().await?;
        Self::start(address, Some(connection), &options)
    }

    pub(super) fn start(
        addr: Address,
        connection: Option<Connection>,
        options: &ClientOptions,
    ) -> Result<Self> {
        let commands = driver::spawn(&addr, connection)?;
        Ok(Self { commands, addr, deadline: options.deadline.min(DEADLINE_MAX) })
    }

    /// The broker's name, if this came from a [`Cluster`](super::Cluster).
    pub fn name(&self) -> Option<BrokerName> {
        self.addr.broker
    }

    /// The broker's `host:port`.
    pub fn addr(&self) -> String {
        self.addr.get()
    }

    /// Marks `value` as this broker's.
    pub fn label<T>(&self, value: T) -> OnBroker<T> {
        OnBroker { broker: self.name(), value }
    }

    /// Refuses `what` if it is another broker's, since here it could name some other message.
    pub(super) fn check_owner(&self, what: &str, owner: Option<BrokerName>) -> Result<()> {
        let Some(owner) = owner.filter(|&owner| Some(owner) != self.name()) else { return Ok(()) };
        let message =
            format!("the {what} belongs to broker {owner}: reach that one through its name servers");
        Err(Error::new(ErrorCode::Invalid, message))
    }

    /// Starts to set up a producer for `topic`.
    pub fn producer(&self, topic: impl AsRef<str>) -> ProducerBuilder {
        ProducerBuilder::new(Target::Broker(self.clone()), topic.as_ref())
    }

    /// Starts to set up a consumer of `topic`.
    pub fn consumer(&self, topic: impl AsRef<str>) -> ConsumerBuilder {
        ConsumerBuilder::new(Target::Broker(self.clone()), topic.as_ref())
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
