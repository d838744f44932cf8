//! A producer's buffer: routes messages, gathers them into batches, and decides when each batch goes.
//!
//! There is no linger timer. A batch goes as soon as its queue has few others outstanding, and else
//! gathers until one of those is answered or it is full. No I/O here: the driver carries the requests.

use super::builder::Options;
use super::delivery::{Completion, Delivery, Landing};
use super::spread::{Detour, Member};
use super::stream::{Label, Settled, Stream};
use crate::client::{BrokerName, Client};
use crate::model::limits::BATCH_BYTES_MAX;
use crate::model::{
    Batch, BatchBuilder, Error, ErrorCode, Message, MessageId, Name, Outcome, Result, Timestamp, Topic, When,
    queue_for_key,
};
use crate::wire::{Reply, Request};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// With this many batches outstanding for a queue, its next one waits to be full. Two, so that one can
/// travel while the broker commits the other.
const GATHER_FROM: usize = 2;
/// The pause after a refusal that may pass, so that the retries are not spent in an instant.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// What keeping a batch costs besides its messages. It counts against the buffer for all but plain batches,
/// since those are the only ones sure to grow large when many wait.
const BATCH_OVERHEAD_BYTES: usize = 512;
/// How often one batch goes to another broker, before its failure is final.
const MOVES_MAX: u32 = 4;

/// What a request was sent for.
#[derive(Clone, Copy)]
pub enum Errand {
    Batch { queue: u32, serial: u64 },
    Lookup,
}

pub struct Outbox {
    topic: Name,
    broker: Option<BrokerName>,
    /// Only in a cluster.
    detour: Option<Detour>,
    options: Options,
    deadline: Duration,
    /// The topic's size, as last heard.
    queues: u32,
    /// One for each queue that the topic has or had.
    lanes: Vec<Lane>,
    /// The lanes with unsettled batches.
    busy: BTreeSet<u32>,
    /// Where messages without a key go, until the batch there is sealed.
    sticky: u32,
    /// By serial.
    unsettled: BTreeMap<u64, Unsettled>,
    next_serial: u64,
    /// The serial of the first batch that was routed by the present number of queues.
    barrier: u64,
    next_id: u128,
    bytes: usize,
    lookup: Lookup,
    /// Until when, and for which refusal. It is kept until a batch is stored, or none is left.
    pause: Option<(Instant, Error)>,
    first_failure: Option<Error>,
    /// Whether a batch was begun or filled since the last dispatch.
    pub(super) has_news: bool,
    /// Batches that have settled, and have yet to be announced.
    pub(super) completed: Vec<Arc<Completion>>,
    /// Batches that have yet to be handed to the broker that they go to instead.
    pub(super) strays: Vec<(Arc<Member>, Stray)>,
    /// Those that have gone. A flush still waits for them here, or it could miss one in passing.
    departed: VecDeque<Arc<Completion>>,
}

/// A batch that is not stored, on its way to another broker.
pub struct Stray {
    cargo: Cargo,
    completion: Arc<Completion>,
}

struct Cargo {
    label: Label,
    batch: Batch,
    moves: u32,
}

#[derive(Default)]
struct Lane {
    gathering: Option<Gathering>,
    stream: Stream,
    /// The size of the last batch, as a guess at the next.
    batch_bytes: usize,
}

struct Gathering {
    label: Label,
    builder: BatchBuilder,
    completion: Arc<Completion>,
}

struct Unsettled {
    completion: Arc<Completion>,
    /// What it takes of the buffer, without its messages until it is sealed.
    bytes: usize,
    queue: u32,
    /// Kept if it may go to another broker.
    cargo: Option<Box<Cargo>>,
}

#[derive(PartialEq)]
enum Lookup {
    Done,
    Due,
    Sent,
}

impl Outbox {
    pub(super) fn new(topic: Topic, options: Options, client: &Client, detour: Option<Detour>) -> Self {
        let mut outbox = Self {
            topic: topic.name,
            broker: client.name(),
            detour,
            options,
            deadline: client.deadline,
            queues: 0,
            lanes: Vec::new(),
            busy: BTreeSet::new(),
            sticky: 0,
            unsettled: BTreeMap::new(),
            next_serial: 0,
            barrier: 0,
            next_id: u128::from(super::unguessable()) << 64,
            bytes: 0,
            lookup: Lookup::Done,
            pause: None,
            first_failure: None,
            has_news: false,
            completed: Vec::new(),
            strays: Vec::new(),
            departed: VecDeque::new(),
        };
        outbox.resize(topic.queues);
        outbox
    }

    pub fn is_empty(&self) -> bool {
        self.unsettled.is_empty()
    }

    /// Any room admits any message, so that small ones cannot starve a large one.
    pub(super) fn has_room(&self) -> bool {
        self.bytes < self.options.buffer_bytes
    }

    /// One for each batch that has not settled.
    pub(super) fn completions(&self) -> Vec<Arc<Completion>> {
        self.unsettled.values().map(|batch| &batch.completion).chain(&self.departed).cloned().collect()
    }

    pub(super) fn take_failure(&mut self) -> Option<Error> {
        self.first_failure.take()
    }

    /// Adds `messages`, of which there is at least one, to one batch. Returns the first one's delivery.
    #[inline]
    pub(super) fn add(&mut self, messages: &[Message], born_at: Timestamp) -> Result<Delivery> {
        let bytes = messages.iter().map(Message::encoded_len).sum::<Result<usize>>()?;
        if bytes > BATCH_BYTES_MAX {
            return Err(Error::over_limit("bytes in a batch", bytes, BATCH_BYTES_MAX));
        }
        let (when, alone) = (&messages[0].when, goes_alone(messages)?);
        let chosen = self.chosen_queue(messages)?;
        let queue = loop {
            let queue = chosen.unwrap_or(self.sticky);
            match &self.lanes[queue as usize].gathering {
                Some(batch)
                    if !alone
                        && batch.label.when == *when
                        && batch.builder.encoded_len() + bytes <= self.options.batch_bytes =>
                {
                    break queue;
                }
                Some(_) => self.seal(queue),
                None => {
                    self.begin_batch(queue, bytes, when, alone);
                    break queue;
                }
            }
        };
        let batch = self.lanes[queue as usize].gathering.as_mut().expect("a batch was found or begun");
        let first = Delivery::new(MessageId(self.next_id), batch.builder.count(), batch.completion.clone());
        for message in messages {
            batch.builder.push(message, MessageId(self.next_id), born_at).expect("its size was checked");
            self.next_id += 1;
        }
        self.bytes += bytes;
        if alone || batch.builder.encoded_len() >= self.options.batch_bytes {
            self.seal(queue);
        }
        Ok(first)
    }

    /// Takes another broker's batch, with or without room: it was buffered already.
    pub(super) fn adopt(&mut self, Stray { mut cargo, completion }: Stray) {
        let (queue, serial, bytes) = (self.sticky, self.next_serial, cargo.batch.bytes().len());
        // A stream takes its batches in the order of their serials.
        self.seal(queue);
        cargo.label = Label { serial, barrier: self.barrier, ..cargo.label };
        cargo.moves += 1;
        self.lanes[queue as usize].stream.push(cargo.label.clone(), cargo.batch.clone());
        self.unsettled.insert(serial, Unsettled { completion, bytes, queue, cargo: Some(Box::new(cargo)) });
        self.busy.insert(queue);
        self.sticky = (queue + 1) % self.queues;
        self.bytes += bytes;
        self.next_serial += 1;
    }

    /// Hands `send` every request that may go now, with its deadline.
    pub fn dispatch(&mut self, now: Instant, mut send: impl FnMut(&Request, Instant, Errand)) {
        let Some(&oldest_serial) = self.unsettled.keys().next() else { return };
        if self.pause.as_ref().is_some_and(|(until, _)| now < *until) {
            return;
        }
        if self.lookup == Lookup::Due {
            self.lookup = Lookup::Sent;
            send(&self.options.lookup(self.topic.clone()), now + self.deadline, Errand::Lookup);
        }
        if self.lookup != Lookup::Done {
            return;
        }
        self.each_busy_lane(|outbox, queue| {
            if outbox.lanes[queue as usize].stream.len() < GATHER_FROM {
                outbox.seal(queue);
            }
            let stream = &mut outbox.lanes[queue as usize].stream;
            while let Some((label, sequence, batch)) = stream.next_send(oldest_serial) {
                let request =
                    Request::Send { topic: outbox.topic.clone(), queue, sequence, when: label.when, batch };
                send(&request, label.deadline, Errand::Batch { queue, serial: label.serial });
            }
        });
        self.has_news = false;
    }

    pub fn on_answer(&mut self, errand: Errand, answer: Result<Reply>, now: Instant) {
        let Errand::Batch { queue, serial } = errand else { return self.on_lookup(answer) };
        let appended = answer.and_then(|reply| expect_reply!(reply, Appended));
        match &appended {
            Ok(appended) if appended.queues > self.queues => self.resize(appended.queues),
            Ok(_) => {}
            Err(error) => self.on_send_error(queue, error, now),
        }
        self.pause.take_if(|(until, _)| appended.is_ok() && *until <= now);
        let mut settled = Vec::new();
        let placed = appended.map(|appended| appended.placed);
        self.lanes[queue as usize].stream.on_answer(serial, placed, self.options.retries, now, &mut settled);
        self.settle(settled, now);
    }

    /// Fails with `cause` the overdue batches that are not in flight. While the broker `is_down`, those that
    /// may go to another do.
    pub fn expire(&mut self, now: Instant, cause: &Error, is_down: bool) {
        let leaves = is_down && self.detour.as_ref().and_then(Detour::take).is_some();
        // A broker that is up has said why they wait.
        let refusal = self.pause.as_ref().filter(|_| !is_down).map(|(_, refusal)| refusal.clone());
        let (cause, mut settled) = (refusal.as_ref().unwrap_or(cause), Vec::new());
        self.each_busy_lane(|outbox, queue| {
            let gathering = &outbox.lanes[queue as usize].gathering;
            if leaves || gathering.as_ref().is_some_and(|it| it.label.deadline <= now) {
                outbox.seal(queue);
            }
            let stream = &mut outbox.lanes[queue as usize].stream;
            stream.expire(now, cause, &mut settled);
            if leaves {
                stream.evict(cause, &mut settled);
            }
        });
        self.settle(settled, now);
    }

    /// The queue that keys or settings pick, if any.
    #[inline]
    fn chosen_queue(&self, messages: &[Message]) -> Result<Option<u32>> {
        let keys = messages.iter().filter_map(super::ordering_key);
        let mut picks = keys.map(|key| queue_for_key(key, self.queues));
        let Some(queue) = picks.next() else { return Ok(self.options.queue) };
        if picks.any(|other| other != queue) {
            let message = "the keys in a batch pick different queues: send such messages one by one";
            return Err(Error::new(ErrorCode::Invalid, message));
        }
        Ok(Some(queue))
    }

    fn begin_batch(&mut self, queue: u32, bytes: usize, when: &When, alone: bool) {
        let (serial, deadline) = (self.next_serial, Instant::now() + self.deadline);
        let (lane, completion) = (&mut self.lanes[queue as usize], Arc::<Completion>::default());
        let mut builder = BatchBuilder::default();
        let plain = !alone && *when == When::Now;
        let (guess, overhead) = if plain { (lane.batch_bytes, 0) } else { (0, BATCH_OVERHEAD_BYTES) };
        builder.reserve(bytes.max(guess.min(self.options.batch_bytes)));
        let unsettled = Unsettled { completion: completion.clone(), bytes: overhead, queue, cargo: None };
        self.unsettled.insert(serial, unsettled);
        self.bytes += overhead;
        let label = Label { serial, barrier: self.barrier, deadline, when: when.clone() };
        lane.gathering = Some(Gathering { label, builder, completion });
        self.busy.insert(queue);
        self.next_serial += 1;
        self.has_news = true;
    }

    /// Ends the batch that is gathering for `queue`, if there is one.
    fn seal(&mut self, queue: u32) {
        let lane = &mut self.lanes[queue as usize];
        let Some(Gathering { label, mut builder, .. }) = lane.gathering.take() else { return };
        lane.batch_bytes = builder.encoded_len();
        let (batch, may_move) = (builder.finish(), self.detour.as_ref().is_some_and(|it| it.is_open));
        self.unsettled.entry(label.serial).and_modify(|it| {
            it.bytes += lane.batch_bytes;
            it.cargo =
                may_move.then(|| Box::new(Cargo { label: label.clone(), batch: batch.clone(), moves: 0 }));
        });
        lane.stream.push(label, batch);
        if queue == self.sticky {
            self.sticky = (queue + 1) % self.queues;
        }
        self.has_news = true;
    }

    /// Visits the busy lanes, and forgets those that have fallen idle.
    fn each_busy_lane(&mut self, mut visit: impl FnMut(&mut Self, u32)) {
        let mut busy = std::mem::take(&mut self.busy);
        busy.retain(|&queue| {
            visit(self, queue);
            let lane = &self.lanes[queue as usize];
            lane.gathering.is_some() || lane.stream.len() > 0
        });
        self.busy = busy;
    }

    /// Keys move with the number of queues, so what is routed from now on waits for all that came before.
    fn resize(&mut self, queues: u32) {
        self.each_busy_lane(Self::seal);
        self.barrier = self.next_serial;
        self.queues = queues.max(1);
        self.lanes.resize_with(self.lanes.len().max(self.queues as usize), Lane::default);
        self.sticky = fastrand::u32(..self.queues);
    }

    fn on_send_error(&mut self, queue: u32, error: &Error, now: Instant) {
        if error.code() == ErrorCode::DiskFull {
            // So that what is gathering fails with the batches before it.
            self.seal(queue);
        }
        match error.code() {
            ErrorCode::UnknownTopic | ErrorCode::UnknownQueue if self.lookup == Lookup::Done => {
                self.lookup = Lookup::Due;
            }
            ErrorCode::Stopping => {}
            _ if error.is_transient() && error.outcome() == Outcome::NotStored => {
                self.pause = Some((now + RETRY_PAUSE, error.clone()));
            }
            _ => {}
        }
    }

    fn on_lookup(&mut self, answer: Result<Reply>) {
        self.lookup = Lookup::Done;
        // If it failed, the next send is refused again, which spends a retry and asks for another.
        if let Ok(topic) = answer.and_then(Options::looked_up)
            && topic.queues != self.queues
        {
            self.resize(topic.queues);
        }
    }

    fn settle(&mut self, settled: Vec<Settled>, now: Instant) {
        for (serial, result) in settled {
            let Unsettled { completion, bytes, queue, cargo } =
                self.unsettled.remove(&serial).expect("a batch settles once");
            self.bytes -= bytes;
            if let Err(error) = &result {
                if let Some(member) = self.detour.as_ref().and_then(|detour| detour.take_after(error))
                    && let Some(cargo) = cargo.filter(|it| it.moves < MOVES_MAX && now < it.label.deadline)
                {
                    while self.departed.pop_front_if(|completion| completion.is_settled()).is_some() {}
                    self.departed.push_back(completion.clone());
                    self.strays.push((member, Stray { cargo: *cargo, completion }));
                    continue;
                }
                self.first_failure.get_or_insert_with(|| error.clone());
            }
            completion.settle(result.map(|placement| Landing { broker: self.broker, queue, placement }));
            self.completed.push(completion);
        }
        self.pause.take_if(|_| self.unsettled.is_empty());
    }
}

/// Whether `messages` need a batch to themselves: a ticket or an idempotency key stands for a whole one.
#[inline]
fn goes_alone(messages: &[Message]) -> Result<bool> {
    let (first, keyed) = (&messages[0], messages.iter().any(|message| message.idempotency_key.is_some()));
    let refuse =
        |cause| Err(Error::new(ErrorCode::Invalid, format!("{cause}: send such messages one by one")));
    if keyed && messages.len() > 1 {
        return refuse("a message in a batch has an idempotency key");
    }
    if messages[1..].iter().any(|message| message.when != first.when) {
        return refuse("the messages in a batch have different delays");
    }
    Ok(keyed || !matches!(first.when, When::Now | When::Level(_)))
}
