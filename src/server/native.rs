//! The native protocol: translating its requests into the broker's operations.

use super::connection::{Protocol, spawn};
use super::replies::Replies;
use crate::engine::{Membership, Read, Shard, Stored};
use crate::model::codec::Sink;
use crate::model::limits::{CONNECTION_FETCHES_MAX, CONNECTION_MEMBERS_MAX, REQUEST_BYTES_MAX};
use crate::model::{Error, ErrorCode, Joiner, MemberId, Name, Result, Subscription, Topic};
use crate::wire::{self, Fetch, Reply, Request, TopicRef};
use bytes::Bytes;
use foldhash::HashMap;
use futures_lite::future::BoxedLocal;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// What a request holds while it runs, besides its own bytes: most, and those that consumers send in floods.
const REQUEST_OVERHEAD_BYTES: usize = 64 << 10;
const FREQUENT_OVERHEAD_BYTES: usize = 1 << 10;

/// One connection's requests.
pub struct Session {
    shard: Rc<Shard>,
    replies: Rc<Replies>,
    members: RefCell<HashMap<MemberId, Rc<Membership>>>,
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
            Ok(Request::Send { topic, queue, sequence, when, batch }) => {
                self.shard.send(
                    (&topic, queue),
                    sequence,
                    when,
                    batch,
                    self.promise(id, |stored: Stored| Reply::Appended(stored.appended)),
                );
            }
            Ok(Request::Resolve { ticket, deliver }) => {
                let (memory, answer) =
                    (self.replies.backlog.take(FREQUENT_OVERHEAD_BYTES), self.promise(id, Reply::Fate));
                self.shard.resolve(ticket, deliver, move |result| {
                    drop(memory);
                    answer(result);
                });
            }
            Ok(request) => match wait_ms(&request) {
                Some(wait_ms) => self.start_poll(id, request, wait_ms),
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
    pub fn greet(shard: &Rc<Shard>, replies: &Rc<Replies>, greeting: &[u8]) -> Option<Rc<Self>> {
        replies.push(|out| out.put(&wire::greeting()));
        // A newer client may go on in this version, which it can read from the greeting.
        wire::parse_greeting(*greeting.first_chunk()?).ok().filter(|version| *version >= wire::VERSION)?;
        let (shard, replies) = (shard.clone(), replies.clone());
        Some(Rc::new(Self { shard, replies, members: RefCell::default(), is_closed: false.into() }))
    }

    /// Notes that request `id` is owed a reply, and returns what sends it.
    #[inline]
    fn promise<T, R: FnOnce(T) -> Reply>(&self, id: u32, reply: R) -> impl FnOnce(Result<T>) + use<T, R> {
        let replies = self.replies.clone();
        replies.owe();
        move |result| replies.pay(|out| out.push_frame(id, &result.map_or_else(Reply::Error, reply)))
    }

    fn start(self: &Rc<Self>, id: u32, request: Request, size: usize) {
        let is_frequent = matches!(request, Request::Settle { .. } | Request::Commit { .. });
        let memory = self
            .replies
            .backlog
            .take(size + if is_frequent { FREQUENT_OVERHEAD_BYTES } else { REQUEST_OVERHEAD_BYTES });
        let (session, answer) = (self.clone(), self.promise(id, |reply| reply));
        spawn(async move {
            // A listing can be large, so few are made at once, and none for a connection that is not reading.
            let _room = if is_listing(&request) {
                Some(session.replies.fetched.acquire(1 << 20).await)
            } else {
                None
            };
            answer(session.perform(request).await);
            drop(memory);
        });
    }

    /// Starts a request that may wait. A connection that is ending does not wait for what may never come.
    fn start_poll(self: &Rc<Self>, id: u32, request: Request, wait_ms: u32) {
        let (session, held) = (self.clone(), self.replies.hold());
        let owed = (wait_ms == 0).then(|| self.replies.owe());
        spawn(async move {
            let reply = match held {
                ..=CONNECTION_FETCHES_MAX => session.poll(request).await,
                _ => {
                    Err(Error::over_limit("waiting requests on one connection", held, CONNECTION_FETCHES_MAX))
                }
            };
            session.replies.release(|out| out.push_frame(id, &reply.unwrap_or_else(Reply::Error)));
            owed.inspect(|()| session.replies.pay(|_| ()));
        });
    }

    fn refuse(&self, id: u32, error: Error) {
        self.replies.push(|out| out.push_frame(id, &Reply::Error(error)));
    }

    fn end_memberships(&self) {
        self.is_closed.set(true);
        self.members.take().into_values().for_each(|membership| self.abandon(membership));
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
        self.members.borrow().get(&member).cloned().ok_or_else(Membership::absent)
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
        let (mut membership, subscription) = self.shard.join(group, &self.topic(topic)?, joiner).await?;
        let earlier = self.members.borrow_mut().remove(&member);
        earlier.and_then(|earlier| membership.renew(earlier)).into_iter().for_each(|left| self.abandon(left));
        self.members.borrow_mut().insert(member, membership.into());
        if self.is_closed.get() {
            self.end_memberships();
        }
        Ok(subscription)
    }

    async fn leave(&self, member: MemberId) -> Result<()> {
        let membership = self.members.borrow_mut().remove(&member);
        match membership {
            Some(membership) => self.shard.leave(&membership, true).await,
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
