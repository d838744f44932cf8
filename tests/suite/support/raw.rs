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
        let Topic { name, queues, .. } = self.topic.clone();
        let requests = sends.into_iter().map(|(ids, when)| {
            let (queue, mut batch) = ((ids.start % u128::from(queues)) as u32, BatchBuilder::default());
            ids.for_each(|id| batch.push(&Message::new(vec![1; size]), MessageId(id), Timestamp(0)).unwrap());
            Request::Send {
                topic: name.clone(),
                queue,
                sequence: Sequence::default(),
                when,
                batch: batch.finish(),
            }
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
        self.serial += 1;
        let lease = Lease {
            serial: self.serial,
            messages_max,
            bytes_max: 1 << 20,
            lease_ms: 3_600_000,
            wait_ms,
            alone: true,
        };
        let Reply::Leased(leased) = self.call(Request::Lease { member: self.member, lease })? else {
            panic!()
        };
        Ok(leased)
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
            let (topic, filter) = ((&status.topic).into(), Filter::default());
            let mut fetch = Fetch {
                topic,
                queue,
                offset: 0,
                messages_max: u32::MAX,
                bytes_max: 1 << 20,
                wait_ms: 0,
                queues_known: 0,
                filter,
            };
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
