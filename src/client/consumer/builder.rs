//! A consumer's settings, and finding where it starts.

use super::{OffsetConsumer, prefetch::Prefetch};
use crate::client::Client;
use crate::model::{ErrorCode, Name, Result, Start, Subscription, TopicStatus};
use crate::wire::{Request, TopicRef};
use async_io::Timer;
use std::time::Duration;

const TOPIC_POLL: Duration = Duration::from_millis(100);

/// Sets up a consumer; the last call picks its kind. `C` is the async or the blocking client.
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it is opened"]
pub struct ConsumerBuilder<C = Client> {
    pub(in crate::client) client: C,
    topic: String,
    group: Option<String>,
    start: Start,
    stop_at_end: bool,
    wait_for_topic: bool,
    prefetch_bytes: usize,
}

impl<C> ConsumerBuilder<C> {
    pub(in crate::client) fn new(client: C, topic: &str) -> Self {
        let (group, start, stop_at_end, wait_for_topic) = Default::default();
        Self {
            client,
            topic: topic.to_owned(),
            group,
            start,
            stop_at_end,
            wait_for_topic,
            prefetch_bytes: 32 << 20,
        }
    }

    /// Reads as this group, which is created if need be. Default: none, which leaves no state on the broker.
    pub fn group(mut self, group: impl AsRef<str>) -> Self {
        self.group = Some(group.as_ref().to_owned());
        self
    }

    /// Where to start, unless the group has read the topic before. Default: the beginning.
    pub fn start(mut self, start: Start) -> Self {
        self.start = start;
        self
    }

    /// Whether to end after the messages that are stored when the consumer opens. Default: it waits for more.
    pub fn stop_at_end(mut self, stop: bool) -> Self {
        self.stop_at_end = stop;
        self
    }

    /// Whether opening waits for a missing topic to be created. Default: it fails.
    pub fn wait_for_topic(mut self, wait: bool) -> Self {
        self.wait_for_topic = wait;
        self
    }

    /// How much to fetch ahead, however many queues there are. Default: 32 MiB.
    ///
    /// It is fetched in parts of 1 MiB, and a message that is larger than that counts as one part.
    pub fn prefetch_bytes(mut self, bytes: usize) -> Self {
        self.prefetch_bytes = bytes;
        self
    }

    pub(in crate::client) async fn by_offset_on(&self, client: &Client) -> Result<OffsetConsumer> {
        let group: Option<Name> = self.group.as_deref().map(str::parse).transpose()?;
        let (status, start) = self.find_topic(client).await?;
        let topic = TopicRef::from(&status.topic);
        let subscription = match group.clone() {
            Some(group) => {
                let request = Request::Subscribe { group, topic: topic.clone(), start };
                expect_reply!(client.call(request).await?, Subscription)?
            }
            None => {
                let request = Request::Seek { topic: topic.clone(), start };
                let offsets = (0..).zip(expect_reply!(client.call(request).await?, Offsets)?);
                Subscription {
                    resumed: false,
                    offsets: offsets
                        .map(|(queue, offset)| crate::model::QueueOffset { queue, offset, resets: 0 })
                        .collect(),
                }
            }
        };
        let ends: Vec<u64> = status.ranges.iter().map(|range| range.end).collect();
        let ends = self.stop_at_end.then_some(&ends[..]);
        let prefetch = Prefetch::new(
            topic.clone(),
            &Vec::from_iter(subscription.offsets.iter().map(|it| it.offset)),
            ends,
            self.prefetch_bytes,
            client.deadline,
        );
        Ok(OffsetConsumer::new(client.clone(), topic, group, &subscription, prefetch))
    }

    async fn find_topic(&self, client: &Client) -> Result<(TopicStatus, Start)> {
        let mut start = self.start;
        loop {
            match client.topic(&self.topic).await {
                Err(error) if self.wait_for_topic && error.code() == ErrorCode::UnknownTopic => {}
                found => return Ok((found?, start)),
            }
            // All that the topic will hold comes after the end that the caller meant.
            if start == Start::End {
                start = Start::Beginning;
            }
            Timer::after(TOPIC_POLL).await;
        }
    }
}

impl ConsumerBuilder {
    /// Opens a consumer that reads every queue in order, and commits offsets.
    pub async fn by_offset(self) -> Result<OffsetConsumer> {
        self.by_offset_on(&self.client).await
    }
}
