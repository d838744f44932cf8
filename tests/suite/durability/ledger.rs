//! A seeded workload that remembers every promise the broker made, and checks them after a crash.

use crate::support::raw::{fetch_from, send_request};
use async_io::block_on;
use ringmq::client::Connection;
use ringmq::model::{
    Appended, ErrorCode, Fetched, MemberId, Message, Name, Placed, QueueOffset, Result, Start, Topic, When,
};
use ringmq::wire::{Reply, Request};
use std::collections::{BTreeMap, BTreeSet, HashMap};

const QUEUES: u32 = 5;

/// A queue and an offset.
type Place = (u32, u64);

pub struct Ledger {
    random: fastrand::Rng,
    body_bytes_max: usize,
    /// Each send's first id, with its queue and its number of messages.
    sends: BTreeMap<u128, (u32, u32)>,
    next_id: u128,
    /// Acknowledged or delivered.
    promised: BTreeMap<Place, u128>,
    /// Sends that a check found missing, which must stay so.
    cut: BTreeSet<u128>,
    committed: [u64; QUEUES as usize],
}

impl Ledger {
    pub fn new(seed: u64, body_bytes_max: usize) -> Self {
        let (sends, promised, cut, committed) = Default::default();
        Self {
            random: fastrand::Rng::with_seed(seed),
            body_bytes_max,
            sends,
            next_id: 1,
            promised,
            cut,
            committed,
        }
    }

    pub fn promised(&self) -> usize {
        self.promised.len()
    }

    /// For a flush mode that promises nothing across a power cut. What is there must still be whole.
    pub fn release_promises(&mut self) {
        (self.promised, self.committed) = Default::default();
    }

    /// Sends, tails and commits, all pipelined, while `go_on` says so or until the broker is lost.
    pub fn work(&mut self, addr: &str, go_on: impl FnMut(&Self) -> bool) -> Result<()> {
        let result = block_on(self.rounds(addr, go_on));
        assert!(result.as_ref().err().is_none_or(|error| error.is_transient()), "{result:?}");
        result
    }

    /// Works for so many rounds on a broker that must stay up.
    pub fn fill(&mut self, addr: &str, rounds: usize) {
        let mut left = 0..rounds;
        self.work(addr, |_| left.next().is_some()).unwrap();
    }

    async fn rounds(&mut self, addr: &str, mut go_on: impl FnMut(&Self) -> bool) -> Result<()> {
        let (mut connection, topic, mut read) = subscribe(addr).await?;
        while go_on(self) {
            let mut sends = HashMap::new();
            for _ in 0..self.random.u32(1..=6) {
                let first = self.next_id;
                sends.insert(connection.push(&self.send(&topic)), first);
            }
            let queue = self.random.u32(..QUEUES);
            let offset = read[queue as usize];
            let offsets = vec![QueueOffset { queue, offset, resets: 0 }];
            connection.push(&Request::Commit {
                group: group(),
                topic: (&topic).into(),
                member: MemberId(0),
                offsets,
            });
            connection.push(&Request::Fetch(fetch_from(&topic, queue, offset)));
            for _ in 0..sends.len() + 2 {
                match connection.reply().await? {
                    (id, Reply::Appended(Appended { placed: Placed::Offset(offset), .. })) => {
                        let (first, (queue, count)) = (sends[&id], self.sends[&sends[&id]]);
                        (0..count).for_each(|at| {
                            self.promise((queue, offset + u64::from(at)), first + u128::from(at))
                        });
                    }
                    (_, Reply::Fetched(fetched)) => {
                        self.contents(&fetched)
                            .into_iter()
                            .for_each(|(at, id)| self.promise((queue, at), id));
                        read[queue as usize] = fetched.next_offset;
                    }
                    (_, Reply::Done) => self.committed[queue as usize] = offset,
                    (_, Reply::Error(error)) => return Err(error),
                    (_, other) => panic!("{other:?}"),
                }
            }
        }
        Ok(())
    }

    fn send(&mut self, topic: &Topic) -> Request {
        let (queue, count, first) = (self.random.u32(..QUEUES), self.random.u32(1..=3), self.next_id);
        self.sends.insert(first, (queue, count));
        self.next_id += u128::from(count);
        send_request(
            topic,
            queue,
            When::Now,
            (first..self.next_id).map(|id| (id, Message::new(self.body(id)))),
        )
    }

    fn body(&self, id: u128) -> Vec<u8> {
        let length = fastrand::Rng::with_seed(id as u64).usize(..=self.body_bytes_max / 8);
        (id as u64 | 1 << 63).to_le_bytes().repeat(length)
    }

    fn promise(&mut self, place: Place, id: u128) {
        assert_eq!(*self.promised.entry(place).or_insert(id), id, "two messages at {place:?}");
    }

    /// Each message's offset and id, once its body has been checked.
    fn contents(&self, fetched: &Fetched) -> Vec<(u64, u128)> {
        let messages =
            fetched.batches.iter().flat_map(|batch| (batch.first_offset..).zip(batch.messages.iter()));
        let checked = messages
            .inspect(|(at, message)| assert!(message.body == self.body(message.id.0), "body at {at}"));
        checked.map(|(at, message)| (at, message.id.0)).collect()
    }

    /// Reads everything, and checks it against all that was promised. What it reads is then promised too.
    pub fn check(&mut self, addr: &str) -> Result<()> {
        let mut found = BTreeMap::new();
        block_on(async {
            let (mut connection, topic, progress) = subscribe(addr).await?;
            for queue in 0..QUEUES {
                let mut offset = 0;
                loop {
                    let Reply::Fetched(fetched) =
                        connection.call(&Request::Fetch(fetch_from(&topic, queue, offset))).await?
                    else {
                        panic!()
                    };
                    found.extend(self.contents(&fetched).into_iter().map(|(at, id)| ((queue, at), id)));
                    offset = fetched.next_offset;
                    if offset == fetched.end_offset {
                        break;
                    }
                }
                assert_eq!(found.range((queue, 0)..).count() as u64, offset, "queue {queue} has a gap");
                let (stored, promised) = (progress[queue as usize], self.committed[queue as usize]);
                assert!(
                    (promised..=offset).contains(&stored),
                    "the group is at {stored}, not {promised} to {offset}"
                );
            }
            Ok::<_, ringmq::model::Error>(())
        })?;
        for (place, id) in &self.promised {
            assert_eq!(found.get(place), Some(id), "at {place:?}");
        }
        let places: BTreeMap<u128, Place> = found.iter().map(|(place, id)| (*id, *place)).collect();
        assert_eq!(places.len(), found.len(), "a message is stored twice");
        for (&first, &(queue, count)) in &self.sends {
            let stored =
                Vec::from_iter(places.range(first..first + u128::from(count)).map(|(_, place)| *place));
            let Some(&(_, offset)) = stored.first() else {
                self.cut.insert(first);
                continue;
            };
            assert!(!self.cut.contains(&first), "send {first} was cut, and has returned");
            assert_eq!(
                stored,
                Vec::from_iter((0..count).map(|at| (queue, offset + u64::from(at)))),
                "send {first}"
            );
        }
        self.promised = found;
        Ok(())
    }

    /// Checks that reading everything meets corruption, and returns the broker's message.
    pub fn meet_corruption(&mut self, addr: &str) -> String {
        let error = self.check(addr).unwrap_err();
        assert_eq!(error.code(), ErrorCode::Corrupt, "{error}");
        error.to_string()
    }
}

fn group() -> Name {
    "auditors".parse().unwrap()
}

async fn subscribe(addr: &str) -> Result<(Connection, Topic, Vec<u64>)> {
    let mut connection = Connection::open(addr).await?;
    let create = Request::CreateTopic { name: "ledger".parse()?, queues: QUEUES, exist_ok: true };
    let Reply::Topic(topic) = connection.call(&create).await? else { panic!() };
    let subscribe = Request::Subscribe { group: group(), topic: (&topic).into(), start: Start::Beginning };
    let Reply::Subscription(subscription) = connection.call(&subscribe).await? else { panic!() };
    Ok((connection, topic, subscription.offsets.iter().map(|it| it.offset).collect()))
}
