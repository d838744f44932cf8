//! The consumer that reads queues in order and keeps one offset for each.

mod prefetch;
mod share;

use super::builder::{Place, Settings};
use super::session::{Session, State, TICK};
use super::{Received, ReceivedBatch};
use crate::client::{Client, compression::next_run, driver::Answer, handle::DRIVER_LIVES};
use crate::model::{Error, ErrorCode, Fetched, Mode, Name, QueueOffset, Result};
use crate::wire::{Reply, Request};
use foldhash::HashMap;
use futures_channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures_lite::{FutureExt, StreamExt, future};
use prefetch::Prefetch;
use share::Share;
use std::{collections::VecDeque, fmt, time::Instant};

const PREFETCH_BYTES: usize = 32 << 20;

/// Reads queues of a topic, each in order, through reconnections and the topic's growth.
///
/// As a member of a group it reads the queues that the broker assigns to it, and no message is committed
/// until you say that it is finished. Without a group, or as a broadcast member, it reads them all.
pub struct OffsetConsumer {
    client: Client,
    topic: Name,
    member: Option<Session<Share>>,
    /// Which version of the member's queues is being read.
    version: u64,
    resets: HashMap<u32, u32>,
    prefetch: Prefetch,
    answers: (UnboundedSender<Answer>, UnboundedReceiver<Answer>),
    /// The rest of the reply that is being handed out, and where the next fetch of its queue starts.
    batches: VecDeque<ReceivedBatch>,
    next_offset: u64,
    /// How many more messages to hand out.
    remaining: u64,
}

enum Event {
    Fetched(Answer),
    Reassigned(u64, Vec<QueueOffset>),
    Failed(Error),
    Finished,
}

impl OffsetConsumer {
    pub(super) async fn open(client: &Client, settings: &Settings, mode: Mode) -> Result<Self> {
        let group = match mode {
            Mode::Broadcast => Some(settings.required_group("broadcasts")?),
            _ => settings.group()?,
        };
        let Place { topic, start, ends } = settings.find_place(client).await?;
        let (bytes, wait) = (settings.prefetch_bytes.unwrap_or(PREFETCH_BYTES), Settings::poll_time(client));
        let mut prefetch = Prefetch::new(&topic, settings.filter.clone(), ends, bytes, wait);
        let member = if let Some(group) = group {
            let identity = settings.identity(group, &topic, mode, start);
            let share = Share::new(identity.clone(), wait, Instant::now());
            Some(Session::open(client, identity, share, TICK).await?)
        } else {
            let request = Request::Seek { topic: (&topic).into(), start };
            prefetch.read_all(expect_reply!(client.call(request).await?, Offsets)?);
            None
        };
        let (version, resets, batches, next_offset) = Default::default();
        let (client, answers, remaining) = (client.clone(), mpsc::unbounded(), settings.stop_after);
        Ok(Self {
            client,
            topic: topic.name,
            member,
            version,
            resets,
            prefetch,
            answers,
            batches,
            next_offset,
            remaining,
        })
    }

    /// Whether the group had read the topic before, so that its progress took the place of the start.
    pub fn resumed(&self) -> bool {
        self.member.as_ref().is_some_and(|member| member.resumed)
    }

    /// The next message. `None` only after [`stop_at_end`](super::ConsumerBuilder::stop_at_end) or
    /// [`stop_after`](super::ConsumerBuilder::stop_after).
    ///
    /// Cancelling this loses nothing. Nor does an error, such as a broker that stays away past the
    /// client's deadline: the next call goes on from the same place.
    ///
    /// A compressed body that does not decompress is reported once, as [`ErrorCode::Malformed`], in the place
    /// of its message. That stays in the topic, and the next call goes on after it.
    pub async fn receive(&mut self) -> Result<Option<Received>> {
        Ok(self.receive_batch(1).await?.map(Received))
    }

    /// As [`Self::receive`], for at least one and at most `messages_max` messages of one queue.
    pub async fn receive_batch(&mut self, messages_max: u32) -> Result<Option<ReceivedBatch>> {
        while self.remaining > 0 {
            if let Some(batch) = self.hand_out(self.remaining.min(messages_max.max(1).into()) as u32)? {
                self.remaining -= u64::from(batch.messages.count());
                return Ok(Some(batch));
            }
            self.send_fetches();
            match self.next_event().await {
                Event::Fetched((queue, answer)) => match answer.and_then(|it| expect_reply!(it, Fetched)) {
                    Ok(fetched) => self.take_up(queue, fetched),
                    Err(error) => {
                        // The other queues' fetches most likely fail alike, and one report is enough.
                        self.answers = mpsc::unbounded();
                        self.prefetch.restart();
                        return Err(error);
                    }
                },
                Event::Reassigned(version, queues) => {
                    (self.version, self.answers) = (version, mpsc::unbounded());
                    self.resets = queues.iter().map(|it| (it.queue, it.resets)).collect();
                    self.prefetch.read_only(queues.iter().map(|it| (it.queue, it.offset)));
                }
                Event::Failed(error) => return Err(error),
                Event::Finished => break,
            }
        }
        Ok(None)
    }

    /// Says that a message, and all before it in its queue, are processed. That is committed in the
    /// background: within about 200 ms, before the queue goes to another member, and on closing.
    ///
    /// It does nothing without a group, or in a broadcast member.
    pub fn finish(&self, progress: QueueOffset) {
        if let Some(member) = &self.member {
            member.shared.update(|state, _| state.role.finish(progress));
        }
    }

    /// Stores, as the group's progress, every message that has been handed out of the queues that it holds.
    ///
    /// Returns `false` if the broker fenced some of it off, because the queue has gone to another member or
    /// the group was reset. Those messages may be delivered again; the consumer itself goes on.
    pub async fn commit(&mut self) -> Result<bool> {
        let offsets = self.committer()?.shared.update(|state, _| state.role.finish_all());
        self.commit_offsets(&offsets).await
    }

    /// As [`Self::commit`], with the given progress, for when processing lags. Progress never moves back.
    pub async fn commit_offsets(&self, offsets: &[QueueOffset]) -> Result<bool> {
        let shared = &self.committer()?.shared;
        let (offsets, request) = shared.update(|state, _| {
            let offsets = Vec::from_iter(offsets.iter().map(|&progress| state.role.stretch(progress)));
            (offsets.clone(), state.role.commit_request(offsets))
        });
        let answer = if offsets.is_empty() { Ok(Reply::Done) } else { self.client.call(request).await };
        shared.update(|State { role, .. }, _| {
            role.refusal.clone().map_or(Ok(()), Err)?;
            Ok(role.on_committed(&offsets, answer)? & !std::mem::take(&mut role.fenced))
        })
    }

    /// Commits what is [finished](Self::finish), and leaves the group.
    ///
    /// Dropping the consumer does the same in the background, which the end of the process may cut short.
    pub async fn close(self) -> Result<()> {
        self.leave().await
    }

    pub(super) async fn leave(&self) -> Result<()> {
        let Some(member) = &self.member else { return Ok(()) };
        member.close().await
    }

    fn committer(&self) -> Result<&Session<Share>> {
        let member =
            self.member.as_ref().filter(|member| member.shared.update(|state, _| state.role.commits()));
        let message = "a consumer without a group, or a broadcast member, has nothing to commit to";
        member.ok_or_else(|| Error::new(ErrorCode::Invalid, message))
    }

    async fn next_event(&mut self) -> Event {
        let (version, finished) = (self.version, self.prefetch.is_finished());
        let news = |State { role, error, .. }: &mut State<Share>, _| match error.take() {
            Some(error) => Some(Event::Failed(error)),
            None if role.version != version => Some(Event::Reassigned(role.version, role.readable())),
            None => (finished && role.is_complete()).then_some(Event::Finished),
        };
        let membership = async {
            match &self.member {
                Some(member) => member.shared.wait(news).await,
                None if finished => Event::Finished,
                None => future::pending().await,
            }
        };
        membership.or(async { Event::Fetched(self.answers.1.next().await.expect(DRIVER_LIVES)) }).await
    }

    fn send_fetches(&mut self) {
        while let Some(fetch) = self.prefetch.next_fetch() {
            let queue = fetch.queue;
            self.client.submit(Request::Fetch(fetch), queue, self.answers.0.clone());
        }
    }

    fn take_up(&mut self, queue: u32, mut fetched: Fetched) {
        self.prefetch.on_fetched(queue, &mut fetched);
        // Now, so that the next reply travels while this one is processed.
        self.send_fetches();
        let resets = self.resets.get(&queue).copied().unwrap_or(0);
        let batches = fetched.batches.into_iter().filter(|batch| batch.messages.count() > 0);
        self.batches = batches.map(|stored| ReceivedBatch::new(queue, resets, stored)).collect();
        self.next_offset = fetched.next_offset;
        self.note_progress(queue, None);
    }

    fn hand_out(&mut self, messages_max: u32) -> Result<Option<ReceivedBatch>> {
        let Some(rest) = self.batches.front_mut() else { return Ok(None) };
        let mut batch = rest.split_front(next_run(&rest.messages, messages_max));
        self.batches.pop_front_if(|rest| rest.messages.count() == 0);
        let decompressed = batch.decompress();
        // A message that cannot be handed out is passed over, as if by the filter.
        if !self.note_progress(batch.queue, decompressed.is_ok().then(|| batch.progress().offset)) {
            return Ok(None);
        }
        decompressed.map_err(|cause| {
            let place = format!("offset {} in queue {} of {}", batch.first_offset, batch.queue, self.topic);
            Error::new(cause.code(), format!("passed over {place}: {cause}"))
        })?;
        Ok(Some(batch))
    }

    /// If the member's queues have changed, this drops the reply instead, and returns `false`.
    fn note_progress(&mut self, queue: u32, handed: Option<u64>) -> bool {
        let Some(member) = &self.member else { return true };
        let passed = self.batches.front().map_or(self.next_offset, |rest| rest.first_offset);
        let current = member.shared.update(|State { role, .. }, _| {
            (role.version == self.version).then(|| role.on_read(queue, handed, passed)).is_some()
        });
        if !current {
            self.batches.clear();
        }
        current
    }
}

impl fmt::Debug for OffsetConsumer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("OffsetConsumer").field("topic", &self.topic).finish_non_exhaustive()
    }
}
