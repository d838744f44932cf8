//! The native protocol: translating its requests into the broker's operations.

use super::connection::{Protocol, spawn};
use super::gate::{Gate, SendTurn};
use super::quota::Portion;
use super::replies::Replies;
use crate::engine::{Membership, Read, Shard, Stored};
use crate::model::codec::Sink;
use crate::model::limits::{CONNECTION_MEMBERS_MAX, REQUEST_BYTES_MAX};
use crate::model::{Error, ErrorCode, Joiner, MemberId, Name, Result, Subscription, Topic};
use crate::wire::{self, Fetch, Reply, Request, TopicRef};
use bytes::Bytes;
use foldhash::HashMap;
use futures_lite::future::{BoxedLocal, FutureExt};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// One connection's requests.
pub struct Session {
    shard: Rc<Shard>,
    gate: Rc<Gate>,
    replies: Rc<Replies>,
    members: RefCell<HashMap<MemberId, (Rc<Membership>, Portion)>>,
    is_closed: Cell<bool>,
}

impl Protocol for Session {
    #[inline]
    fn frame_len(bytes: &[u8]) -> Result<Option<usize>> {
        wire::frame_len(bytes, REQUEST_BYTES_MAX)
    }

    #[inline]
    fn handle(self: &Rc<Self>, frame: &Bytes) -> Result<Option<BoxedLocal<()>>> {
        let (id, request) = wire::read_frame(frame);
        match request {
            Err(error) => self.refuse(id, error),
            Ok(_) if self.shard.is_stopping() => self.refuse(id, Shard::refusal_when_stopping()),
            Ok(send @ Request::Send { .. }) if self.shard.admission.is_ready() => self.send(id, send, None),
            Ok(send @ Request::Send { .. }) => {
                return Ok(Some(self.clone().send_in_turn(id, send, frame.len()).boxed_local()));
            }
            Ok(Request::Resolve { ticket, deliver }) => {
                let (memory, answer) = (self.gate.run(0, true), self.promise(id, Reply::Fate));
                self.shard.resolve(ticket, deliver, move |result| {
                    drop(memory);
                    answer(result);
                });
            }
            Ok(request) => match wait_ms(&request) {
                Some(wait_ms) => self.start_poll(id, request, frame.len(), wait_ms),
                None => self.start(id, request, frame.len()),
            },
        }
        Ok(None)
    }

    fn explain(&self, error: Error) {
        self.refuse(0, error);
    }

    fn close(self: &Rc<Self>) {
        self.end_memberships();
    }
}

impl Session {
    /// Answers a client's `greeting`, and starts a session unless the client cannot use one.
    pub fn greet(gate: &Rc<Gate>, greeting: Bytes) -> Option<Rc<Self>> {
        gate.replies.push(|out| out.put(&wire::greeting()));
        // A newer client may go on in this version, which it can read from the greeting.
        wire::parse_greeting(*greeting.first_chunk()?).ok().filter(|version| *version >= wire::VERSION)?;
        let (shard, gate, replies) = (gate.commons.shard.clone(), gate.clone(), gate.replies.clone());
        Some(Rc::new(Self { shard, gate, replies, members: RefCell::default(), is_closed: false.into() }))
    }

    /// Notes that request `id` is owed a reply, and returns what sends it.
    #[inline]
    fn promise<T, R: FnOnce(T) -> Reply>(&self, id: u32, reply: R) -> impl FnOnce(Result<T>) + use<T, R> {
        let replies = self.replies.clone();
        replies.owe();
        move |result| replies.pay(|out| out.push_frame(id, &result.map_or_else(Reply::Error, reply)))
    }

    #[inline]
    fn send(&self, id: u32, send: Request, turn: SendTurn) {
        let Request::Send { topic, queue, sequence, when, batch } = send else {
            unreachable!("it is a send")
        };
        let reply = move |stored: Stored| {
            drop(turn);
            Reply::Appended(stored.appended)
        };
        self.shard.send((&topic, queue), sequence, when, batch, self.promise(id, reply));
    }

    /// The socket is not read meanwhile, which slows the sender down.
    async fn send_in_turn(self: Rc<Self>, id: u32, send: Request, size: usize) {
        self.replies.owe();
        match self.gate.send_turn(size).await {
            _ if self.shard.is_stopping() => self.refuse(id, Shard::refusal_when_stopping()),
            turn => self.send(id, send, turn),
        }
        self.replies.pay(|_| ());
    }

    fn start(self: &Rc<Self>, id: u32, request: Request, size: usize) {
        let is_frequent = matches!(request, Request::Settle { .. } | Request::Commit { .. });
        let memory = self.gate.run(size, is_frequent);
        let (session, answer) = (self.clone(), self.promise(id, |reply| reply));
        spawn(async move {
            let _turn = if is_listing(&request) { Some(session.gate.listing_turn().await) } else { None };
            answer(session.perform(request).await);
            drop(memory);
        });
    }

    /// Starts a request that may wait. A connection that is ending does not wait for what may never come.
    fn start_poll(self: &Rc<Self>, id: u32, request: Request, size: usize, wait_ms: u32) {
        let (session, memory) = match self.gate.poll(size) {
            Ok(memory) => (self.clone(), memory),
            Err(refusal) => return self.refuse(id, refusal),
        };
        self.replies.hold();
        let owed = (wait_ms == 0).then(|| self.replies.owe());
        spawn(async move {
            let reply = session.poll(request).await;
            drop(memory);
            session.replies.release(|out| out.push_frame(id, &reply.unwrap_or_else(Reply::Error)));
            owed.inspect(|()| session.replies.pay(|_| ()));
        });
    }

    fn refuse(&self, id: u32, error: Error) {
        self.replies.push(|out| out.push_frame(id, &Reply::Error(error)));
    }

    fn end_memberships(&self) {
        self.is_closed.set(true);
        self.members.take().into_values().for_each(|(membership, _)| self.abandon(membership));
    }

    fn abandon(&self, membership: Rc<Membership>) {
        // It is no fault of a consumer that the broker stops.
        if !self.shard.is_stopping() {
            let shard = self.shard.clone();
            spawn(async move { _ = shard.leave(&membership, false).await });
        }
    }

    fn topic(&self, topic: &TopicRef) -> Result<Topic> {
        self.shard.same_topic(topic.id, &topic.name)
    }

    fn membership(&self, member: MemberId) -> Result<Rc<Membership>> {
        self.members
            .borrow()
            .get(&member)
            .map(|(membership, _)| membership.clone())
            .ok_or_else(Membership::absent)
    }

    async fn poll(&self, request: Request) -> Result<Reply> {
        let (shard, reader) = (&self.shard, &self.replies.fetched);
        match request {
            Request::Fetch(Fetch {
                topic,
                queue,
                offset,
                messages_max,
                bytes_max,
                wait_ms,
                queues_known,
                filter,
            }) => {
                let (topic, read) = (
                    self.topic(&topic)?,
                    Read { filter, ..Read::of(offset..u64::MAX, messages_max, bytes_max) },
                );
                let wait_ms = if (1..topic.queues).contains(&queues_known) { 0 } else { wait_ms };
                shard.fetch(&topic, queue, read, wait_ms, reader).await.map(Reply::Fetched)
            }
            Request::Lease { member, lease } => {
                shard.lease(&*self.membership(member)?, lease, reader).await.map(Reply::Leased)
            }
            Request::Heartbeat { member, generation, held, wait_ms } => shard
                .heartbeat(&*self.membership(member)?, generation, held, wait_ms)
                .await
                .map(Reply::Assignment),
            Request::Checks { group, count_max, wait_ms } => {
                let closed = || Error::new(ErrorCode::ConnectionLost, "the producer has gone");
                let is_there = || if self.is_closed.get() { Err(closed()) } else { Ok(()) };
                shard.checks(group, (count_max, wait_ms), is_there, reader).await.map(Reply::Transactions)
            }
            _ => unreachable!("only these wait"),
        }
    }

    async fn join(&self, group: Name, topic: &TopicRef, joiner: Joiner) -> Result<Subscription> {
        let (member, count) = (joiner.member, self.members.borrow().len() + 1);
        if count > CONNECTION_MEMBERS_MAX {
            return Err(Error::over_limit("members on one connection", count, CONNECTION_MEMBERS_MAX));
        }
        let memory = self.gate.commons.budget.for_member(&joiner.filter, count - 1)?;
        let (mut membership, subscription) = self.shard.join(group, &self.topic(topic)?, joiner).await?;
        let earlier = self.members.borrow_mut().remove(&member);
        earlier
            .and_then(|(earlier, _)| membership.renew(earlier))
            .into_iter()
            .for_each(|left| self.abandon(left));
        self.members.borrow_mut().insert(member, (membership.into(), memory));
        if self.is_closed.get() {
            self.end_memberships();
        }
        Ok(subscription)
    }

    async fn leave(&self, member: MemberId) -> Result<()> {
        let membership = self.members.borrow_mut().remove(&member);
        match membership {
            Some((membership, _)) => self.shard.leave(&membership, true).await,
            None => Ok(()),
        }
    }

    async fn perform(&self, request: Request) -> Result<Reply> {
        let (shard, done) = (&self.shard, |()| Reply::Done);
        match request {
            Request::Settle { group, member, verdicts } => {
                shard.settle(&group, member, verdicts).await.map(Reply::Settled)
            }
            Request::Commit { group, topic, member, offsets } => {
                shard.commit(&group, &self.topic(&topic)?, member, &offsets).await.map(done)
            }
            // Boxed, or every acknowledgement's task would be as large as the largest of these.
            rare => Box::pin(self.administer(rare)).await,
        }
    }

    async fn administer(&self, request: Request) -> Result<Reply> {
        let (shard, done) = (&self.shard, |()| Reply::Done);
        match request {
            Request::Seek { topic, start } => {
                shard.seek(&self.topic(&topic)?, start).await.map(Reply::Offsets)
            }
            Request::Subscribe { group, topic, start } => {
                shard.subscribe(group, &self.topic(&topic)?, start).await.map(Reply::Subscription)
            }
            Request::Join { group, topic, joiner } => {
                self.join(group, &topic, joiner).await.map(Reply::Subscription)
            }
            Request::Leave { member } => self.leave(member).await.map(done),
            Request::CreateTopic { name, queues, exist_ok } => {
                shard.create_topic(name, queues, exist_ok).await.map(Reply::Topic)
            }
            Request::DescribeTopic { name } => shard.describe_topic(&name).await.map(Reply::TopicStatus),
            Request::ListTopics => Ok(Reply::Topics(shard.topics())),
            Request::GrowTopic { name, queues } => shard.grow_topic(name, queues).await.map(Reply::Topic),
            Request::DeleteTopic { name } => shard.delete_topic(name).await.map(done),
            Request::PurgeTopic { name } => shard.purge_topic(&name).await.map(Reply::Count),
            Request::ConfigureTopic { name, changes } => {
                shard.configure_topic(name, changes).await.map(Reply::Topic)
            }
            Request::DescribeGroup { name } => shard.describe_group(name).await.map(Reply::GroupStatus),
            Request::ListGroups => Ok(Reply::Groups(shard.groups())),
            Request::ResetGroup { group, topic, start } => {
                shard.reset_group(&group, &self.topic(&topic)?, start).await.map(Reply::Offsets)
            }
            Request::DeleteGroup { name } => shard.delete_group(name).await.map(done),
            Request::ConfigureGroup { name, create, changes } => {
                shard.configure_group(name, create, changes).await.map(Reply::GroupSettings)
            }
            Request::ListDeadLetters { group, from, filter, messages_max } => {
                shard.dead_letters(group, from, filter, messages_max).await.map(Reply::DeadLetters)
            }
            Request::TakeDeadLetters { group, redrive, spans } => {
                shard.take_dead_letters(&group, redrive, spans).await.map(Reply::Count)
            }
            Request::Status => shard.status().await.map(Reply::BrokerStatus),
            Request::ListTransactions { group, after, count_max } => {
                shard.transactions(group, after, count_max).await.map(Reply::Transactions)
            }
            Request::Find { lookup, count_max } => shard.find(lookup, count_max).await.map(Reply::Found),
            _ => unreachable!("the others have paths of their own"),
        }
    }
}

/// How long a request may wait, if it is of a kind that does.
fn wait_ms(request: &Request) -> Option<u32> {
    match request {
        Request::Fetch(fetch) => Some(fetch.wait_ms),
        Request::Lease { lease, .. } => Some(lease.wait_ms),
        Request::Heartbeat { wait_ms, .. } | Request::Checks { wait_ms, .. } => Some(*wait_ms),
        _ => None,
    }
}

fn is_listing(request: &Request) -> bool {
    use Request::{DescribeGroup, Find, ListDeadLetters, ListGroups, ListTopics, ListTransactions};
    matches!(
        request,
        ListTopics
            | ListGroups
            | DescribeGroup { .. }
            | ListDeadLetters { .. }
            | ListTransactions { .. }
            | Find { .. }
    )
}
