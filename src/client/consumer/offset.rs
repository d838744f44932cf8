//! The consumer that reads every queue in order and keeps one offset for each.

use super::{Received, ReceivedBatch, prefetch::Prefetch};
use crate::client::{Client, driver::Answer, handle::DRIVER_LIVES};
use crate::model::{Error, ErrorCode, Fetched, Name, QueueOffset, Result, StoredBatch, Subscription};
use crate::wire::{Request, TopicRef};
use futures_channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures_lite::StreamExt;
use std::collections::{BTreeMap, VecDeque};
use std::fmt;

/// Reads all queues of a topic, each in order, through reconnections and the topic's growth.
///
/// Nothing is committed unless you ask. It does not share queues with other consumers of its group: each
/// would get every message.
pub struct OffsetConsumer {
    client: Client,
    topic: TopicRef,
    group: Option<Name>,
    resumed: bool,
    prefetch: Prefetch,
    answers: (UnboundedSender<Answer>, UnboundedReceiver<Answer>),
    /// The rest of the reply that is being handed out, and its queue.
    batches: VecDeque<StoredBatch>,
    queue: u32,
    /// By queue, the offset after the last message that was handed out since the last commit.
    uncommitted: BTreeMap<u32, u64>,
}

impl OffsetConsumer {
    pub(super) fn new(
        client: Client,
        topic: TopicRef,
        group: Option<Name>,
        subscription: &Subscription,
        prefetch: Prefetch,
    ) -> Self {
        let (batches, queue, uncommitted) = Default::default();
        let (resumed, answers) = (subscription.resumed, mpsc::unbounded());
        Self { client, topic, group, resumed, prefetch, answers, batches, queue, uncommitted }
    }

    /// Whether the group had read the topic before, so that its progress took the place of the start.
    pub fn resumed(&self) -> bool {
        self.resumed
    }

    /// The next message. `None` only after [`stop_at_end`](super::ConsumerBuilder::stop_at_end).
    ///
    /// Cancelling this loses nothing. Nor does an error, such as a broker that stays away past the
    /// client's deadline: the next call goes on from the same place.
    pub async fn receive(&mut self) -> Result<Option<Received>> {
        Ok(self.receive_batch(1).await?.map(Received))
    }

    /// As [`Self::receive`], for at least one and at most `messages_max` messages of one queue.
    pub async fn receive_batch(&mut self, messages_max: u32) -> Result<Option<ReceivedBatch>> {
        loop {
            if let Some(batch) = self.hand_out(messages_max.max(1)) {
                return Ok(Some(batch));
            }
            self.send_fetches();
            if self.prefetch.is_finished() {
                return Ok(None);
            }
            let (queue, answer) = self.answers.1.next().await.expect(DRIVER_LIVES);
            match answer.and_then(|reply| expect_reply!(reply, Fetched)) {
                Ok(fetched) => self.take_up(queue, fetched),
                Err(error) => {
                    // The other queues' fetches most likely fail alike, and one report is enough.
                    self.answers = mpsc::unbounded();
                    self.prefetch.restart();
                    return Err(error);
                }
            }
        }
    }

    /// Stores, as the group's progress, every message that has been handed out.
    pub async fn commit(&mut self) -> Result<()> {
        let offsets =
            self.uncommitted.iter().map(|(&queue, &offset)| QueueOffset { queue, offset, resets: 0 });
        self.commit_offsets(&offsets.collect::<Vec<_>>()).await?;
        self.uncommitted.clear();
        Ok(())
    }

    /// Stores the given progress, for when processing lags behind receiving. Progress never moves back.
    pub async fn commit_offsets(&self, offsets: &[QueueOffset]) -> Result<()> {
        let no_group =
            || Error::new(ErrorCode::Invalid, "a consumer without a group has nothing to commit to");
        let group = self.group.clone().ok_or_else(no_group)?;
        if offsets.is_empty() {
            return Ok(());
        }
        let request = Request::Commit {
            group,
            topic: self.topic.clone(),
            member: Default::default(),
            offsets: offsets.to_vec(),
        };
        expect_reply!(self.client.call(request).await?, Done)
    }

    fn send_fetches(&mut self) {
        while let Some(fetch) = self.prefetch.next_fetch() {
            let queue = fetch.queue;
            self.client.submit(Request::Fetch(fetch), queue, self.answers.0.clone());
        }
    }

    fn take_up(&mut self, queue: u32, fetched: Fetched) {
        self.prefetch.on_fetched(queue, &fetched);
        // Now, so that the next reply travels while this one is processed.
        self.send_fetches();
        // A power cut in `async` mode can shorten a queue, and a commit past its end would be refused.
        self.uncommitted.entry(queue).and_modify(|offset| *offset = fetched.next_offset.min(*offset));
        self.batches = fetched.batches.into_iter().filter(|batch| batch.messages.count() > 0).collect();
        self.queue = queue;
    }

    fn hand_out(&mut self, messages_max: u32) -> Option<ReceivedBatch> {
        let rest = self.batches.front_mut()?;
        let batch = ReceivedBatch {
            queue: self.queue,
            first_offset: rest.first_offset,
            stored_at: rest.stored_at,
            messages: rest.messages.split_front(messages_max, usize::MAX),
        };
        rest.first_offset = batch.progress().offset;
        self.uncommitted.insert(self.queue, rest.first_offset);
        self.batches.pop_front_if(|rest| rest.messages.count() == 0);
        Some(batch)
    }
}

impl fmt::Debug for OffsetConsumer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("OffsetConsumer");
        fields.field("topic", &self.topic).field("group", &self.group).finish_non_exhaustive()
    }
}
