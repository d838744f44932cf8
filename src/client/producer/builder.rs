//! A producer's settings.

use super::{Outbox, Outlet, Producer, Route, Spread, TransactionalProducer};
use crate::client::{Client, cluster::Target};
use crate::model::limits::BATCH_BYTES_MAX;
use crate::model::{Error, ErrorCode, Name, Result, Topic};
use crate::wire::{Reply, Request};
use std::marker::PhantomData;

#[derive(Clone, Debug)]
pub(super) struct Options {
    pub create_topic: bool,
    pub retries: u32,
    pub batch_bytes: usize,
    pub buffer_bytes: usize,
    pub queue: Option<u32>,
    /// The producers' group, if it sends transactions.
    pub group: Option<Name>,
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

    /// Makes sure that `topic`, on the broker of `client`, can take what the producer is to send.
    pub async fn prepare(&self, client: &Client, topic: &Topic) -> Result<()> {
        if let Some(queue) = self.queue.filter(|&queue| queue >= topic.queues) {
            let message = format!("topic {} has {} queues, so no queue {queue}", topic.name, topic.queues);
            return Err(Error::new(ErrorCode::UnknownQueue, message));
        }
        if let Some(group) = &self.group {
            client.create_group(group.as_str(), &[]).await?;
        }
        Ok(())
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
    target: Target,
    topic: String,
    options: Options,
    client: PhantomData<C>,
}

impl<C> ProducerBuilder<C> {
    pub(in crate::client) fn new(target: Target, topic: &str) -> Self {
        let options = Options {
            create_topic: true,
            retries: 2,
            batch_bytes: 256 << 10,
            buffer_bytes: 32 << 20,
            queue: None,
            group: None,
        };
        Self { target, topic: topic.to_owned(), options, client: PhantomData }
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
    /// In a cluster they count as one key, and so stay with one broker. Default: each batch of them goes to the next queue.
    pub fn queue(mut self, queue: u32) -> Self {
        self.options.queue = Some(queue);
        self
    }

    pub(in crate::client) async fn open_producer(self) -> Result<Producer> {
        let (options, topic) = (self.options, self.topic.parse()?);
        if options.batch_bytes > BATCH_BYTES_MAX {
            return Err(Error::over_limit("bytes in a batch", options.batch_bytes, BATCH_BYTES_MAX));
        }
        if options.buffer_bytes == 0 {
            return Err(Error::new(ErrorCode::Invalid, "a producer's buffer cannot be 0 bytes"));
        }
        Ok(Producer(match self.target {
            Target::Broker(client) => {
                let topic = Options::looked_up(client.call(options.lookup(topic)).await?)?;
                options.prepare(&client, &topic).await?;
                Route::Direct(Outlet::new(&client, Outbox::new(topic, options, &client, None)))
            }
            Target::Cluster(cluster) => Route::Spread(Spread::open(&cluster, topic, options).await?),
        }))
    }

    pub(in crate::client) async fn open_transactional(
        mut self,
        group: &str,
    ) -> Result<TransactionalProducer> {
        let group = self.options.group.insert(group.parse()?).clone();
        Ok(TransactionalProducer { producer: self.open_producer().await?, group })
    }
}

impl ProducerBuilder {
    /// Finds or creates the topic, and returns the producer.
    pub async fn open(self) -> Result<Producer> {
        self.open_producer().await
    }

    /// Finds or creates the topic and the producers' `group`, and returns a producer of transactions.
    pub async fn transactional(self, group: impl AsRef<str>) -> Result<TransactionalProducer> {
        self.open_transactional(group.as_ref()).await
    }
}
