//! The client for programs without an async runtime. Each call blocks on its async twin.

use super::cluster::Target;
use super::{
    BrokerName, ClientOptions, ConsumerBuilder, DeadLetter, DeadLetterPage, OnBroker, ProducerBuilder,
    Receipt,
};
use crate::model::{
    BrokerStatus, DeadLetterCursor, Fate, Filter, Found, GroupChange, GroupSettings, GroupStatus, Lookup,
    Message, Name, Result, Start, Ticket, Topic, TopicChange, TopicStatus, Transaction,
};
use futures_lite::future::block_on;
use std::borrow::Borrow;

pub use super::consumer::blocking::{LeaseConsumer, OffsetConsumer};
pub use super::producer::blocking::{CheckBack, HalfMessage, TransactionalProducer};

/// Declares methods that block on the methods of the same name in the wrapped type.
macro_rules! twins {
    ($twin:ident: $(fn $name:ident($this:ty $(, $argument:ident: $type:ty)*) -> $output:ty;)*) => {$(
        #[doc = concat!("See [`", stringify!($name), "`](crate::client::", stringify!($twin), "::", stringify!($name), ").")]
        pub fn $name(self: $this, $($argument: $type),*) -> Result<$output> {
            block_on(self.0.$name($($argument),*))
        }
    )*};
}
pub(super) use twins;

/// The blocking twin of [`super::Client`].
#[derive(Clone, Debug)]
pub struct Client(super::Client);

impl Client {
    /// See [`connect`](super::Client::connect).
    pub fn connect(addr: impl AsRef<str>) -> Result<Self> {
        block_on(super::Client::connect(addr)).map(Self)
    }

    /// See [`connect_with`](super::Client::connect_with).
    pub fn connect_with(addr: impl AsRef<str>, options: ClientOptions) -> Result<Self> {
        block_on(super::Client::connect_with(addr, options)).map(Self)
    }

    /// Starts to set up a producer for `topic`.
    pub fn producer(&self, topic: impl AsRef<str>) -> ProducerBuilder<Self> {
        ProducerBuilder::new(Target::Broker(self.0.clone()), topic.as_ref())
    }

    /// Starts to set up a consumer of `topic`.
    pub fn consumer(&self, topic: impl AsRef<str>) -> ConsumerBuilder<Self> {
        ConsumerBuilder::new(Target::Broker(self.0.clone()), topic.as_ref())
    }

    /// See [`name`](super::Client::name).
    pub fn name(&self) -> Option<BrokerName> {
        self.0.name()
    }

    twins! { Client:
        fn create_topic(&Self, name: &str, queues: Option<u32>) -> Topic;
        fn topic(&Self, name: &str) -> TopicStatus;
        fn topics(&Self) -> Vec<Topic>;
        fn grow_topic(&Self, name: &str, queues: u32) -> Topic;
        fn purge_topic(&Self, name: &str) -> u64;
        fn delete_topic(&Self, name: &str) -> ();
        fn group(&Self, name: &str) -> GroupStatus;
        fn groups(&Self) -> Vec<Name>;
        fn reset_group(&Self, name: &str, topic: &str, start: Start) -> Vec<u64>;
        fn delete_group(&Self, name: &str) -> ();
        fn status(&Self) -> BrokerStatus;
        fn configure_topic(&Self, name: &str, changes: &[TopicChange]) -> Topic;
        fn create_group(&Self, name: &str, changes: &[GroupChange]) -> GroupSettings;
        fn configure_group(&Self, name: &str, changes: &[GroupChange]) -> GroupSettings;
        fn pause_group(&Self, name: &str) -> GroupSettings;
        fn resume_group(&Self, name: &str) -> GroupSettings;
        fn dead_letters(&Self, group: &str, filter: &Filter) -> Vec<DeadLetter>;
        fn dead_letter_page(&Self, group: &str, filter: &Filter, from: Option<DeadLetterCursor>, count_max: u32)
            -> DeadLetterPage;
        fn redrive_dead_letters(&Self, group: &str, letters: &[DeadLetter]) -> u64;
        fn purge_dead_letters(&Self, group: &str, letters: &[DeadLetter]) -> u64;
        fn transactions(&Self, group: Option<&str>) -> Vec<Transaction>;
        fn transaction_page(&Self, group: Option<&str>, after: Option<Ticket>) -> Vec<Transaction>;
        fn commit_transaction(&Self, ticket: impl Into<OnBroker<Ticket>>) -> Fate;
        fn rollback_transaction(&Self, ticket: impl Into<OnBroker<Ticket>>) -> Fate;
        fn cancel_timer(&Self, ticket: impl Into<OnBroker<Ticket>>) -> Fate;
        fn find_messages(&Self, lookup: Lookup, count_max: u32) -> Vec<Found>;
    }
}

impl From<super::Client> for Client {
    fn from(client: super::Client) -> Self {
        Self(client)
    }
}

/// The blocking twin of [`super::Cluster`].
#[derive(Clone, Debug)]
pub struct Cluster(super::Cluster);

impl Cluster {
    /// See [`connect`](super::Cluster::connect).
    pub fn connect(name_servers: impl AsRef<str>) -> Result<Self> {
        block_on(super::Cluster::connect(name_servers)).map(Self)
    }

    /// See [`connect_with`](super::Cluster::connect_with).
    pub fn connect_with(name_servers: impl AsRef<str>, options: ClientOptions) -> Result<Self> {
        block_on(super::Cluster::connect_with(name_servers, options)).map(Self)
    }

    /// Starts to set up a producer for `topic`.
    pub fn producer(&self, topic: impl AsRef<str>) -> ProducerBuilder<Client> {
        ProducerBuilder::new(Target::Cluster(self.0.clone()), topic.as_ref())
    }

    /// Starts to set up a consumer of `topic`.
    pub fn consumer(&self, topic: impl AsRef<str>) -> ConsumerBuilder<Client> {
        ConsumerBuilder::new(Target::Cluster(self.0.clone()), topic.as_ref())
    }

    /// See [`brokers`](super::Cluster::brokers).
    pub fn brokers(&self) -> Result<Vec<Client>> {
        Ok(block_on(self.0.brokers())?.into_iter().map(Client).collect())
    }

    /// See [`broker`](super::Cluster::broker).
    pub fn broker(&self, name: &str) -> Result<Client> {
        block_on(self.0.broker(name)).map(Client)
    }

    twins! { Cluster:
        fn create_topic(&Self, name: &str, queues: Option<u32>) -> Vec<OnBroker<Topic>>;
        fn create_topic_on(&Self, broker: &str, name: &str, queues: Option<u32>) -> Topic;
        fn purge_topic(&Self, name: &str) -> Vec<OnBroker<u64>>;
        fn key_brokers(&Self, topic: &str) -> Vec<BrokerName>;
        fn set_key_brokers(&Self, topic: &str, brokers: &[BrokerName]) -> ();
        fn commit_transaction(&Self, ticket: OnBroker<Ticket>) -> Fate;
        fn rollback_transaction(&Self, ticket: OnBroker<Ticket>) -> Fate;
        fn cancel_timer(&Self, ticket: OnBroker<Ticket>) -> Fate;
    }
}

impl From<super::Cluster> for Cluster {
    fn from(cluster: super::Cluster) -> Self {
        Self(cluster)
    }
}

impl ProducerBuilder<Client> {
    /// Finds or creates the topic, and returns the producer.
    pub fn open(self) -> Result<Producer> {
        block_on(self.open_producer()).map(Producer)
    }

    /// Finds or creates the topic and the producers' `group`, and returns a producer of transactions.
    pub fn transactional(self, group: impl AsRef<str>) -> Result<TransactionalProducer> {
        block_on(self.open_transactional(group.as_ref())).map(TransactionalProducer)
    }
}

/// The blocking twin of [`super::Producer`].
#[derive(Clone, Debug)]
pub struct Producer(super::Producer);

impl Producer {
    /// See [`enqueue`](super::Producer::enqueue).
    #[inline]
    pub fn enqueue(&self, message: impl Borrow<Message>) -> Result<Delivery> {
        block_on(self.0.enqueue(message)).map(Delivery)
    }

    twins! { Producer:
        fn send(&Self, message: impl Borrow<Message>) -> Receipt;
        fn send_batch(&Self, messages: &[Message]) -> Vec<Receipt>;
        fn flush(&Self) -> ();
    }
}

/// The blocking twin of [`super::Delivery`].
#[derive(Debug)]
pub struct Delivery(super::Delivery);

impl Delivery {
    /// Waits until the message has settled.
    pub fn wait(self) -> Result<Receipt> {
        block_on(self.0)
    }

    /// How the message ended, or `None` while it is under way.
    #[inline]
    pub fn result(&self) -> Option<Result<Receipt>> {
        self.0.result()
    }
}
