//! Translating native requests into the broker's operations.

use crate::engine::{Read, Shard};
use crate::model::limits::CONNECTION_FETCHES_MAX;
use crate::model::{Error, Result, Topic};
use crate::server::replies::Replies;
use crate::wire::{self, Fetch, Reply, Request, TopicRef};
use bytes::Bytes;
use std::{rc::Rc, time::Duration};

/// What a request that is neither a send nor a fetch is taken to hold, besides its own bytes.
const REQUEST_OVERHEAD_BYTES: usize = 64 << 10;

/// One connection's requests.
pub struct Session {
    shard: Rc<Shard>,
    replies: Rc<Replies>,
}

impl Session {
    pub fn new(shard: Rc<Shard>, replies: Rc<Replies>) -> Self {
        Self { shard, replies }
    }

    /// Starts one request. Its reply is queued whenever it is ready.
    #[inline]
    pub fn handle(&self, frame: &Bytes) {
        let (id, request) = wire::read_frame(frame);
        let replies = self.replies.clone();
        match request {
            Err(error) => self.refuse(id, error),
            Ok(_) if self.shard.is_stopping() => self.refuse(id, Shard::refusal_when_stopping()),
            Ok(Request::Send { topic, queue, sequence, batch, .. }) => {
                replies.owe();
                self.shard.send(&topic, queue, sequence, batch, move |result| {
                    replies.pay(|out| out.push_frame(id, &result.map_or_else(Reply::Error, Reply::Appended)));
                });
            }
            Ok(Request::Fetch(request)) => {
                let (shard, held) = (self.shard.clone(), replies.hold());
                let is_owed = request.wait_ms == 0;
                is_owed.then(|| replies.owe());
                spawn(async move {
                    let reply = match held {
                        ..=CONNECTION_FETCHES_MAX => fetch(&shard, request, &replies).await,
                        _ => Err(Error::over_limit(
                            "unanswered fetches on one connection",
                            held,
                            CONNECTION_FETCHES_MAX,
                        )),
                    };
                    replies.release(|out| out.push_frame(id, &reply.unwrap_or_else(Reply::Error)));
                    is_owed.then(|| replies.pay(|_| ()));
                });
            }
            Ok(request) => {
                replies.owe();
                let (shard, memory) =
                    (self.shard.clone(), replies.backlog.take(frame.len() + REQUEST_OVERHEAD_BYTES));
                spawn(async move {
                    // A list can be large, so it is not made for a connection that is not reading.
                    replies.fetched.ready().await;
                    let reply = perform(&shard, request).await.unwrap_or_else(Reply::Error);
                    replies.pay(|out| out.push_frame(id, &reply));
                    drop(memory);
                });
            }
        }
    }

    fn refuse(&self, id: u32, error: Error) {
        self.replies.push(|out| out.push_frame(id, &Reply::Error(error)));
    }
}

fn spawn(task: impl Future<Output = ()> + 'static) {
    glommio::spawn_local(task).detach();
}

fn resolve(shard: &Shard, topic: &TopicRef) -> Result<Topic> {
    shard.same_topic(topic.id, &topic.name)
}

async fn fetch(shard: &Rc<Shard>, request: Fetch, replies: &Replies) -> Result<Reply> {
    let Fetch { topic, queue, offset, messages_max, bytes_max, wait_ms, .. } = request;
    let read = Read { offset, messages_max, bytes_max, wait: Duration::from_millis(wait_ms.into()) };
    shard.fetch(&resolve(shard, &topic)?, queue, read, &replies.fetched).await.map(Reply::Fetched)
}

async fn perform(shard: &Rc<Shard>, request: Request) -> Result<Reply> {
    let done = |()| Reply::Done;
    match request {
        Request::Send { .. } | Request::Fetch(_) => unreachable!("these have paths of their own"),
        Request::Seek { topic, start } => {
            shard.seek(&resolve(shard, &topic)?, start).await.map(Reply::Offsets)
        }
        Request::Subscribe { group, topic, start } => {
            shard.subscribe(group, &resolve(shard, &topic)?, start).await.map(Reply::Subscription)
        }
        Request::Commit { group, topic, offsets, .. } => {
            shard.commit(&group, &resolve(shard, &topic)?, &offsets).await.map(done)
        }
        Request::CreateTopic { name, queues, exist_ok } => {
            shard.create_topic(name, queues, exist_ok).await.map(Reply::Topic)
        }
        Request::DescribeTopic { name } => shard.describe_topic(&name).await.map(Reply::TopicStatus),
        Request::ListTopics => Ok(Reply::Topics(shard.topics())),
        Request::GrowTopic { name, queues } => shard.grow_topic(name, queues).await.map(Reply::Topic),
        Request::DeleteTopic { name } => shard.delete_topic(name).await.map(done),
        Request::DescribeGroup { name } => shard.describe_group(name).await.map(Reply::GroupStatus),
        Request::ListGroups => Ok(Reply::Groups(shard.groups())),
        Request::ResetGroup { group, topic, start } => {
            shard.reset_group(&group, &resolve(shard, &topic)?, start).await.map(Reply::Offsets)
        }
        Request::DeleteGroup { name } => shard.delete_group(name).await.map(done),
        Request::Status => Ok(Reply::BrokerStatus(shard.status())),
        _ => Err(Error::new(crate::model::ErrorCode::Unsupported, "not supported")),
    }
}
