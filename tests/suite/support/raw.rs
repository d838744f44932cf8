//! The native protocol with no client logic in between: no retry, no renewal, no hidden request.

use async_io::block_on;
use ringmq::client::Connection;
use ringmq::model::{
    Batch, BatchBuilder, Filter, GroupChange, Joiner, Lease, Leased, MemberId, Message, MessageId, Mode,
    Name, Origin, Placed, Result, Sequence, Span, Start, Timestamp, Topic, Verdict, When,
};
use ringmq::wire::{Fetch, Reply, Request};
use std::collections::HashMap;

/// A connection that works on the topic `orders` as the group `billing`. Messages are known by their ids.
pub struct Raw {
    connection: Connection,
    /// The topic.
    pub topic: Topic,
    member: MemberId,
    /// That of the last lease request.
    pub serial: u64,
}

/// The group that a [`Raw`] works as.
pub fn billing() -> Name {
    "billing".parse().unwrap()
}

/// A send of `messages` as one batch, outside any producer's sequence.
pub fn send_request(
    topic: &Topic,
    queue: u32,
    when: When,
    messages: impl IntoIterator<Item = (u128, Message)>,
) -> Request {
    let mut batch = BatchBuilder::default();
    for (id, message) in messages {
        batch.push(&message, MessageId(id), Timestamp(0)).unwrap();
    }
    Request::Send {
        topic: topic.name.clone(),
        queue,
        sequence: Sequence::default(),
        when,
        batch: batch.finish(),
    }
}

/// A fetch of up to 1 MiB that neither filters nor waits.
pub fn fetch_from(topic: &Topic, queue: u32, offset: u64) -> Fetch {
    Fetch {
        topic: topic.into(),
        queue,
        offset,
        messages_max: 1000,
        bytes_max: 1 << 20,
        wait_ms: 0,
        queues_known: 0,
        filter: Filter::default(),
    }
}

/// Each leased message's id and origin, with a span of it alone.
pub fn each_leased(leased: &Leased) -> Vec<(u128, Option<Origin>, Span)> {
    let each = leased.batches.iter().flat_map(|batch| {
        let messages = batch.span().offsets().zip(batch.stored.messages.iter());
        messages
            .map(|(first_offset, it)| (it.id.0, it.origin(), Span { first_offset, count: 1, ..batch.span() }))
    });
    each.collect()
}

impl Raw {
    /// Connects, makes the topic and the group if need be, and makes `changes` to the group.
    pub fn open(addr: &str, queues: u32, changes: &[GroupChange]) -> Result<Self> {
        let mut connection = block_on(Connection::open(addr))?;
        let create = Request::CreateTopic { name: "orders".parse()?, queues, exist_ok: true };
        let Reply::Topic(topic) = block_on(connection.call(&create))? else { panic!() };
        block_on(connection.call(&Request::ConfigureGroup {
            name: billing(),
            create: true,
            changes: changes.into(),
        }))?;
        Ok(Self { connection, topic, member: MemberId(0), serial: 0 })
    }

    /// One request, with a refusal as an error.
    pub fn call(&mut self, request: Request) -> Result<Reply> {
        block_on(self.connection.call(&request))
    }

    /// Pipelines requests, and returns their replies in order.
    pub fn call_all(&mut self, requests: impl IntoIterator<Item = Request>) -> Result<Vec<Reply>> {
        let ids = Vec::from_iter(requests.into_iter().map(|request| self.connection.push(&request)));
        let mut replies =
            ids.iter().map(|_| block_on(self.connection.reply())).collect::<Result<HashMap<_, _>>>()?;
        let in_order = ids.iter().map(|id| replies.remove(id).unwrap());
        in_order.map(|reply| if let Reply::Error(error) = reply { Err(error) } else { Ok(reply) }).collect()
    }

    /// Sends each batch of ids to the queue that its first picks.
    pub fn send(
        &mut self,
        sends: impl IntoIterator<Item = (std::ops::Range<u128>, When)>,
        size: usize,
    ) -> Result<Vec<Placed>> {
        let topic = self.topic.clone();
        let requests = sends.into_iter().map(|(ids, when)| {
            let queue = (ids.start % u128::from(topic.queues)) as u32;
            send_request(&topic, queue, when, ids.map(|id| (id, Message::new(vec![1; size]))))
        });
        let placed =
            |reply| if let Reply::Appended(appended) = reply { appended.placed } else { panic!("{reply:?}") };
        Ok(self.call_all(requests)?.into_iter().map(placed).collect())
    }

    /// Becomes a member that leases.
    pub fn join(&mut self, member: u64) -> Result<()> {
        self.member = MemberId(member);
        let (label, filter, held) = Default::default();
        let joiner = Joiner {
            member: self.member,
            label,
            mode: Mode::Lease,
            filter,
            start: Start::Beginning,
            held,
            is_rejoining: false,
        };
        self.call(Request::Join { group: billing(), topic: (&self.topic).into(), joiner }).map(drop)
    }

    /// Leases for an hour.
    pub fn lease(&mut self, messages_max: u32, wait_ms: u32) -> Result<Leased> {
        Ok(self.lease_all([messages_max], wait_ms)?.remove(0))
    }

    /// Pipelines a lease of each size.
    pub fn lease_all(&mut self, sizes: impl IntoIterator<Item = u32>, wait_ms: u32) -> Result<Vec<Leased>> {
        let requests = Vec::from_iter(sizes.into_iter().map(|messages_max| {
            self.serial += 1;
            let lease = Lease {
                serial: self.serial,
                messages_max,
                bytes_max: 1 << 20,
                lease_ms: 3_600_000,
                wait_ms,
                alone: true,
            };
            Request::Lease { member: self.member, lease }
        }));
        let leased = |reply| if let Reply::Leased(leased) = reply { leased } else { panic!("{reply:?}") };
        Ok(self.call_all(requests)?.into_iter().map(leased).collect())
    }

    /// Gives verdicts, all of which must hold.
    pub fn settle(&mut self, verdicts: Vec<(Span, Verdict)>) -> Result<()> {
        let all_held = Reply::Settled(vec![true; verdicts.len()]);
        assert_eq!(self.call(Request::Settle { group: billing(), member: self.member, verdicts })?, all_held);
        Ok(())
    }

    /// The sorted ids of all that a topic holds, if it exists.
    pub fn ids_in(&mut self, topic: &str) -> Vec<u128> {
        let Ok(Reply::TopicStatus(status)) =
            self.call(Request::DescribeTopic { name: topic.parse().unwrap() })
        else {
            return Vec::new();
        };
        let mut batches: Vec<Batch> = Vec::new();
        for (queue, range) in (0..).zip(status.ranges) {
            let mut fetch = fetch_from(&status.topic, queue, 0);
            while fetch.offset < range.end {
                let Ok(Reply::Fetched(fetched)) = self.call(Request::Fetch(fetch.clone())) else { panic!() };
                fetch.offset = fetched.next_offset;
                batches.extend(fetched.batches.into_iter().map(|batch| batch.messages));
            }
        }
        let mut ids = Vec::from_iter(batches.iter().flat_map(Batch::iter).map(|message| message.id.0));
        ids.sort_unstable();
        ids
    }

    /// How many messages are parked.
    pub fn parked(&mut self) -> u64 {
        let Ok(Reply::BrokerStatus(status)) = self.call(Request::Status) else { panic!() };
        let parked = status.parked;
        parked.timers
            + parked.retries
            + parked.transactions
            + parked.levels.iter().map(|it| it.messages).sum::<u64>()
    }
}
