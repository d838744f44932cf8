//! A run's topics and group on a Remoting broker, which last as long as the run.

use super::{Translator, refusal, socket::Socket};
use crate::load::target::{Link, Target, finally, wait};
use crate::load::{Error, Result, Settings, admin::Queue, admin::fresh_name};
use crate::model::{self, BrokerStatus, FlushMode, Name, QueueRange, Timestamp, TopicId};
use crate::wire::TopicRef;
use crate::wire::remoting::Command;
use crate::wire::remoting::codes::{reply, request};
use bytes::Bytes;
use futures_lite::future::poll_fn;
use serde::Deserialize;
use serde_json::json;
use std::time::{Duration, Instant};
use std::{collections::HashMap, thread};

/// Remoting has no way to ask for the broker's default. This is `mqadmin`'s.
const QUEUES_DEFAULT: u32 = 8;
const READ_AND_WRITE: u32 = 6;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The broker's figures.
#[derive(Deserialize)]
struct Runtime {
    table: HashMap<String, String>,
}

/// A connection that carries no load.
pub struct Session<'a> {
    addr: &'a str,
    settings: &'a Settings,
    socket: Socket,
    last_id: i32,
    /// New for each run. It is the group's, and begins the topics'.
    name: Name,
    /// The broker's settings, one `key=value` a line.
    config: String,
    topics: Vec<TopicRef>,
}

impl<'a> Session<'a> {
    /// Does `work` with a new group, and afterwards deletes that and the topics.
    pub fn with<T>(
        addr: &'a str,
        settings: &'a Settings,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (socket, name) = (wait(settings.timeout, Socket::open(addr))?, fresh_name()?);
        let mut session =
            Self { addr, settings, socket, last_id: 0, name, config: String::new(), topics: Vec::new() };
        let config = session.call(Command::request(request::GET_BROKER_CONFIG))?.body;
        session.config = String::from_utf8_lossy(&config).into();
        let group = json!({ "groupName": session.name });
        session.call(Command::request(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).with_json(&group))?;
        let result = work(&mut session);
        // Or RocketMQ would make the deleted queues' files again.
        let result = finally(result, || session.await_dispatch());
        finally(result, || session.clean_up())
    }

    fn clean_up(&mut self) -> Result<Command> {
        while let Some(topic) = self.topics.pop() {
            self.call(Command::request(request::DELETE_TOPIC_IN_BROKER).with("topic", topic.name))?;
        }
        let delete = Command::request(request::DELETE_SUBSCRIPTIONGROUP).with("groupName", &self.name);
        self.call(delete.with("cleanOffset", true))
    }

    /// The reply to `request`, whatever its code.
    fn exchange(&mut self, mut request: Command) -> Result<Command> {
        self.last_id += 1;
        request.opaque = self.last_id;
        request.write(&mut self.socket.outbound);
        loop {
            let read = |frame: &[u8]| Command::read(&Bytes::copy_from_slice(frame));
            let reply = wait(self.settings.timeout, poll_fn(|cx| self.socket.poll_frame(cx, read)))?;
            if reply.is_reply() && reply.opaque == request.opaque {
                return Ok(reply);
            }
        }
    }

    fn call(&mut self, request: Command) -> Result<Command> {
        require_success(request.code, self.exchange(request)?)
    }

    fn setting(&self, key: &str) -> &str {
        let value = self.config.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        value.unwrap_or_default().trim()
    }

    fn runtime(&mut self) -> Result<HashMap<String, String>> {
        let (code, started) = (request::GET_BROKER_RUNTIME_INFO, Instant::now());
        loop {
            let reply = self.exchange(Command::request(code))?;
            // RocketMQ fails this until it has sampled its figures, a second after it starts.
            if reply.code != reply::SYSTEM_ERROR || started.elapsed() >= self.settings.timeout {
                return Ok(require_success(code, reply)?.json::<Runtime>()?.table);
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Waits until all that the broker has stored so far is in its queues. RocketMQ acknowledges before that.
    fn await_dispatch(&mut self) -> Result<()> {
        let (mut goal, mut furthest, mut moved_at) = (None, 0, Instant::now());
        loop {
            let runtime = self.runtime()?;
            let [stored, behind] = ["commitLogMaxOffset", "dispatchBehindBytes"]
                .map(|key| runtime.get(key).and_then(|figure| figure.parse::<u64>().ok()).unwrap_or(0));
            let dispatched = stored.saturating_sub(behind);
            if dispatched >= *goal.get_or_insert(stored) {
                return Ok(());
            } else if dispatched > furthest {
                (furthest, moved_at) = (dispatched, Instant::now());
            } else if moved_at.elapsed() >= self.settings.timeout {
                return Err(Error::Stalled(self.settings.timeout));
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn queue(&mut self, topic: TopicRef, index: u32) -> Result<Queue> {
        let mut offset = |code| {
            let request = Command::request(code).with("topic", &topic.name).with("queueId", index);
            Ok::<u64, Error>(self.call(request)?.get::<i64>("offset")?.try_into().unwrap_or(0))
        };
        let range =
            QueueRange { start: offset(request::GET_MIN_OFFSET)?, end: offset(request::GET_MAX_OFFSET)? };
        Ok(Queue { topic, index, range })
    }
}

impl Target for Session<'_> {
    fn connect(&self) -> Result<Link> {
        let socket = wait(self.settings.timeout, Socket::open(self.addr))?;
        let translator =
            Translator::new(socket, self.settings, self.name.clone(), self.setting("brokerName"));
        Ok(Link::Remoting(translator.into()))
    }

    /// Only the release and the flush mode: Remoting tells nothing of shards or syncs.
    fn status(&mut self) -> Result<BrokerStatus> {
        let version = self.runtime()?.remove("brokerVersionDesc").unwrap_or_default();
        let flush =
            if self.setting("flushDiskType") == "SYNC_FLUSH" { FlushMode::Group } else { FlushMode::Async };
        let (shards, log, parked, clock_steps) = Default::default();
        Ok(BrokerStatus {
            version,
            started_at: Timestamp(0),
            flush,
            shards,
            log,
            parked,
            clock_steps,
            disk: Default::default(),
        })
    }

    fn create_topics(&mut self, settings: &Settings) -> Result<()> {
        let queues = settings.queues.unwrap_or(QUEUES_DEFAULT);
        for number in 0..settings.topics {
            let name: Name = format!("{}-{number}", self.name).parse()?;
            let create = Command::request(request::UPDATE_AND_CREATE_TOPIC)
                .with("topic", &name)
                .with("defaultTopic", "TBW102")
                .with("readQueueNums", queues)
                .with("writeQueueNums", queues)
                .with("perm", READ_AND_WRITE)
                .with("topicFilterType", "SINGLE_TAG")
                .with("order", false);
            self.call(create)?;
            self.topics.push(TopicRef { id: TopicId(number), name });
        }
        Ok(())
    }

    fn queues(&mut self, settings: &Settings) -> Result<Vec<Queue>> {
        self.await_dispatch()?;
        let (indexes, topics) = (0..settings.queues.unwrap_or(QUEUES_DEFAULT), self.topics.clone());
        let places = indexes.flat_map(|index| topics.iter().map(move |topic| (topic.clone(), index)));
        places.map(|(topic, index)| self.queue(topic, index)).collect()
    }
}

fn require_success(code: i32, reply: Command) -> Result<Command> {
    if reply.code == reply::SUCCESS {
        return Ok(reply);
    }
    let cause = refusal(&reply);
    Err(model::Error::new(cause.code(), format!("request {code} failed: {cause}")).into())
}
