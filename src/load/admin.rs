//! What a run asks of a broker, in the native protocol, besides its load: connections, topics and counters.

use super::target::{Link, Target, finally, wait};
use super::{Error, Result, Settings};
use crate::client::Connection;
use crate::model::{BrokerStatus, Filter, GroupChange, Name, QueueId, QueueRange};
use crate::wire::{Fetch, Reply, Request, TopicRef};
use std::time::Duration;

/// Enough for set-up requests to share their commits.
const PIPELINED_MAX: usize = 1024;

/// One of the run's queues.
#[derive(Clone, Debug)]
pub struct Queue {
    pub topic: TopicRef,
    pub index: u32,
    /// What it held when it was looked up.
    pub range: QueueRange,
}

impl Queue {
    pub fn id(&self) -> QueueId {
        QueueId { topic: self.topic.id, index: self.index }
    }

    pub fn length(&self) -> u64 {
        self.range.end.saturating_sub(self.range.start)
    }

    pub fn fetch(
        &self,
        offset: u64,
        messages_max: u32,
        bytes_max: u32,
        wait_ms: u32,
        filter: Filter,
    ) -> Request {
        let (topic, queue) = (self.topic.clone(), self.index);
        Request::Fetch(Fetch {
            topic,
            queue,
            offset,
            messages_max,
            bytes_max,
            wait_ms,
            queues_known: 0,
            filter,
        })
    }
}

/// A connection that carries no load. Every call blocks, for `timeout` at most between replies.
pub struct Admin<'a> {
    addr: &'a str,
    timeout: Duration,
    connection: Connection,
}

impl<'a> Admin<'a> {
    pub fn open(addr: &'a str, timeout: Duration) -> Result<Self> {
        Ok(Self { addr, timeout, connection: wait(timeout, Connection::open(addr))? })
    }

    /// Another connection, on which `request` has succeeded.
    pub fn connect_with(&self, request: &Request) -> Result<Link> {
        let mut connection = wait(self.timeout, Connection::open(self.addr))?;
        wait(self.timeout, connection.call(request))?;
        Ok(Link::Native(connection))
    }

    pub fn call(&mut self, request: &Request) -> Result<Reply> {
        wait(self.timeout, self.connection.call(request))
    }

    /// Does `work` with a new group, and deletes that afterwards.
    pub fn with_group<T>(
        &mut self,
        changes: Vec<GroupChange>,
        work: impl FnOnce(&mut Self, &Name) -> Result<T>,
    ) -> Result<T> {
        let name = fresh_name()?;
        self.call(&Request::ConfigureGroup { name: name.clone(), create: true, changes })?;
        finally(work(self, &name), || self.call(&Request::DeleteGroup { name }))
    }

    fn pipeline(
        &mut self,
        count: u32,
        request: impl Fn(u32) -> Result<Request>,
        mut on_reply: impl FnMut(Reply) -> Result<()>,
    ) -> Result<()> {
        let mut numbers = 0..count;
        let mut unanswered = 0;
        loop {
            for number in numbers.by_ref().take(PIPELINED_MAX - unanswered) {
                self.connection.push(&request(number)?);
                unanswered += 1;
            }
            if unanswered == 0 {
                return Ok(());
            }
            on_reply(wait(self.timeout, self.connection.reply())?.1)?;
            unanswered -= 1;
        }
    }
}

impl Target for Admin<'_> {
    fn connect(&self) -> Result<Link> {
        wait(self.timeout, Connection::open(self.addr)).map(Link::Native)
    }

    fn status(&mut self) -> Result<BrokerStatus> {
        match self.call(&Request::Status)? {
            Reply::BrokerStatus(status) => Ok(status),
            other => Err(Error::unexpected(other)),
        }
    }

    fn create_topics(&mut self, settings: &Settings) -> Result<()> {
        let queues = settings.queues.unwrap_or(0);
        let create =
            |number| Ok(Request::CreateTopic { name: settings.topic_name(number)?, queues, exist_ok: true });
        self.pipeline(settings.topics, create, |reply| match reply {
            Reply::Topic(_) => Ok(()),
            other => Err(Error::unexpected(other)),
        })
    }

    fn queues(&mut self, settings: &Settings) -> Result<Vec<Queue>> {
        let mut queues = Vec::new();
        let describe = |number| Ok(Request::DescribeTopic { name: settings.topic_name(number)? });
        self.pipeline(settings.topics, describe, |reply| {
            let Reply::TopicStatus(status) = reply else { return Err(Error::unexpected(reply)) };
            let queue = |(index, range)| Queue { topic: (&status.topic).into(), index, range };
            queues.extend((0..).zip(status.ranges).map(queue));
            Ok(())
        })?;
        queues.sort_unstable_by_key(|queue| (queue.index, queue.topic.id));
        Ok(queues)
    }
}

/// A name that no other run has.
pub fn fresh_name() -> Result<Name> {
    Ok(format!("ringmq-bench-{:08x}", fastrand::u32(..)).parse()?)
}
