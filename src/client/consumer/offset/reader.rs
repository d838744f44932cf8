//! An offset consumer's dealings with one broker.

use super::{prefetch::Prefetch, share::Share};
use crate::client::consumer::builder::{Place, Settings};
use crate::client::consumer::parts::Part;
use crate::client::consumer::session::{Session, State, TICK};
use crate::client::{
    BrokerName, Client, ReceivedBatch, compression::next_run, driver::Answer, handle::DRIVER_LIVES,
};
use crate::model::{Error, Fetched, Mode, Name, QueueOffset, Result};
use crate::wire::{Reply, Request};
use foldhash::HashMap;
use futures_channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures_lite::{FutureExt, StreamExt, future};
use std::{collections::VecDeque, sync::Arc, time::Instant};

const PREFETCH_BYTES: usize = 32 << 20;

pub struct Reader {
    client: Client,
    pub topic: Name,
    pub member: Option<Arc<Member>>,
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

/// A reader's place in its group.
pub struct Member {
    pub client: Client,
    pub session: Session<Share>,
}

enum Event {
    Fetched(u32, Result<Fetched>),
    Reassigned(u64, Vec<QueueOffset>),
    Failed(Error),
    Finished,
}

impl Part for Reader {
    type Batch = ReceivedBatch;

    async fn open(client: &Client, settings: &Settings) -> Result<Self> {
        let group = match settings.mode {
            Mode::Broadcast => Some(settings.required_group("broadcasts")?),
            _ => settings.group()?,
        };
        let Place { topic, start, ends } = settings.find_place(client).await?;
        let (bytes, wait) = (settings.prefetch_bytes.unwrap_or(PREFETCH_BYTES), Settings::poll_time(client));
        let mut prefetch = Prefetch::new(&topic, settings.filter.clone(), ends, bytes, wait);
        let member = if let Some(group) = group {
            let identity = settings.identity(group, &topic, start);
            let share = Share::new(identity.clone(), wait, Instant::now());
            let session = Session::open(client, identity, share, TICK).await?;
            Some(Arc::new(Member { client: client.clone(), session }))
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

    async fn receive(&mut self, messages_max: u32) -> Result<Option<ReceivedBatch>> {
        while self.remaining > 0 {
            if let Some(batch) = self.hand_out(self.remaining.min(messages_max.max(1).into()) as u32)? {
                self.remaining -= u64::from(batch.messages.count());
                return Ok(Some(batch));
            }
            self.send_fetches();
            match self.next_event().await {
                Event::Fetched(queue, answer) => match answer {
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

    fn count(batch: &ReceivedBatch) -> u32 {
        batch.messages.count()
    }
}

impl Reader {
    pub fn broker(&self) -> Option<BrokerName> {
        self.client.name()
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
                Some(member) => member.session.shared.wait(news).await,
                None if finished => Event::Finished,
                None => future::pending().await,
            }
        };
        let fetched = async {
            let (queue, answer) = self.answers.1.next().await.expect(DRIVER_LIVES);
            Event::Fetched(queue, answer.and_then(|it| expect_reply!(it, Fetched)))
        };
        membership.or(fetched).await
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
        self.batches =
            batches.map(|stored| ReceivedBatch::new(self.client.name(), queue, resets, stored)).collect();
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
        let current = member.session.shared.update(|State { role, .. }, _| {
            (role.version == self.version).then(|| role.on_read(queue, handed, passed)).is_some()
        });
        if !current {
            self.batches.clear();
        }
        current
    }
}

impl Member {
    /// Returns whether nothing was fenced. Unless `is_patient`, it does not wait for a broker that is away.
    pub async fn commit(&self, offsets: Vec<QueueOffset>, is_patient: bool) -> Result<bool> {
        let shared = &self.session.shared;
        let (offsets, request) = shared.update(|state, _| {
            let offsets = Vec::from_iter(offsets.iter().map(|&progress| state.role.stretch(progress)));
            (offsets.clone(), state.role.commit_request(offsets))
        });
        let commit = async {
            let answer = if offsets.is_empty() { Ok(Reply::Done) } else { self.client.call(request).await };
            shared.update(|State { role, .. }, _| {
                role.refusal.clone().map_or(Ok(()), Err)?;
                Ok(role.on_committed(&offsets, answer)? & !std::mem::take(&mut role.fenced))
            })
        };
        let committed = self.session.confirmation(is_patient, commit).await;
        if !is_patient && committed == Ok(false) {
            // For when the broker is back.
            shared.update(|state, _| offsets.iter().for_each(|&progress| state.role.finish(progress)));
        }
        committed
    }
}
