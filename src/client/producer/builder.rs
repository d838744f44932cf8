//! A producer's settings.

use super::{Outbox, Producer, TransactionalProducer};
use crate::client::Client;
use crate::model::limits::BATCH_BYTES_MAX;
use crate::model::{Error, ErrorCode, Name, Result, Topic};
use crate::wire::{Reply, Request};

#[derive(Clone, Debug)]
pub(super) struct Options {
    pub create_topic: bool,
    pub retries: u32,
    pub batch_bytes: usize,
    pub buffer_bytes: usize,
    pub queue: Option<u32>,
}

impl Options {
    /// The request that finds a topic's size.
    pub fn lookup(&self, name: Name) -> Request {
        if self.create_topic {
            Request::CreateTopic { name, queues: 0, exist_ok: true }
        } else {
            Request::DescribeTopic { name }
        }
    }

    /// The topic in the reply to [`Self::lookup`].
    pub fn looked_up(reply: Reply) -> Result<Topic> {
        match reply {
            Reply::TopicStatus(status) => Ok(status.topic),
            other => expect_reply!(other, Topic),
        }
    }
}

/// Sets up a [`Producer`]. `C` is the async or the blocking client.
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it is opened"]
pub struct ProducerBuilder<C = Client> {
    pub(in crate::client) client: C,
    topic: String,
    options: Options,
}

impl<C> ProducerBuilder<C> {
    pub(in crate::client) fn new(client: C, topic: &str) -> Self {
        let options = Options {
            create_topic: true,
            retries: 2,
            batch_bytes: 256 << 10,
            buffer_bytes: 32 << 20,
            queue: None,
        };
        Self { client, topic: topic.to_owned(), options }
    }

    /// Whether a missing topic is created, with the broker's default number of queues. Default: it is.
    pub fn create_topic(mut self, create: bool) -> Self {
        self.options.create_topic = create;
        self
    }

    /// How many times a batch is sent again after a failed attempt. Default: 2.
    ///
    /// Waiting for a connection is no attempt, and is bounded only by the client's deadline.
    pub fn retries(mut self, retries: u32) -> Self {
        self.options.retries = retries;
        self
    }

    /// The size at which a batch is full. A larger message goes alone. Default: 256 KiB.
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.options.batch_bytes = bytes;
        self
    }

    /// How much may await acknowledgement before senders have to wait. Default: 32 MiB.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.options.buffer_bytes = bytes;
        self
    }

    /// Sends every message without a key or an idempotency key to this queue, which keeps them in order.
    /// Default: each batch of them goes to the next queue.
    pub fn queue(mut self, queue: u32) -> Self {
        self.options.queue = Some(queue);
        self
    }

    pub(in crate::client) async fn open_on(&self, client: &Client) -> Result<Producer> {
        let options = self.options.clone();
        if options.batch_bytes > BATCH_BYTES_MAX {
            return Err(Error::over_limit("bytes in a batch", options.batch_bytes, BATCH_BYTES_MAX));
        }
        if options.buffer_bytes == 0 {
            return Err(Error::new(ErrorCode::Invalid, "a producer's buffer cannot be 0 bytes"));
        }
        let topic = Options::looked_up(client.call(options.lookup(self.topic.parse()?)).await?)?;
        if let Some(queue) = options.queue.filter(|&queue| queue >= topic.queues) {
            let message = format!("topic {} has {} queues, so no queue {queue}", topic.name, topic.queues);
            return Err(Error::new(ErrorCode::UnknownQueue, message));
        }
        Ok(Producer::new(client.clone(), Outbox::new(topic, options, client.deadline)))
    }

    pub(in crate::client) async fn transactional_on(
        &self,
        client: &Client,
        group: &str,
    ) -> Result<TransactionalProducer> {
        let group: Name = group.parse()?;
        let producer = self.open_on(client).await?;
        client.create_group(group.as_str(), &[]).await?;
        Ok(TransactionalProducer { producer, group })
    }
}

impl ProducerBuilder {
    /// Finds or creates the topic, and returns the producer.
    pub async fn open(self) -> Result<Producer> {
        self.open_on(&self.client).await
    }

    /// Finds or creates the topic and the producers' `group`, and returns a producer of transactions.
    pub async fn transactional(self, group: impl AsRef<str>) -> Result<TransactionalProducer> {
        self.transactional_on(&self.client, group.as_ref()).await
    }
}
