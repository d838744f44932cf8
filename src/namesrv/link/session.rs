//! The requests that bring one name server up to date, be it ringmq's or RocketMQ's.

use super::peer::{Failure, Peer};
use crate::model::limits::NAME_BYTES_MAX;
use crate::namesrv::registration::{DataVersion, Member, Registration, TopicRoute};
use crate::wire::remoting::codes::request;
use crate::wire::remoting::routes::{BrokerData, Clusters, QueueData, Route};
use crate::wire::remoting::{Command, FRAME_BYTES_MAX};
use smol_str::SmolStr;
use std::time::SystemTime;

/// A topic takes its name twice, and less than this besides.
const TOPIC_JSON_BYTES: usize = 128;
const REGISTRATION_TOPICS_MAX: usize = 25_000;
const _: () = assert!(REGISTRATION_TOPICS_MAX * (2 * NAME_BYTES_MAX + TOPIC_JSON_BYTES) < FRAME_BYTES_MAX);
/// More changes than this go faster as a registration than one by one.
const SINGLE_CHANGES_MAX: usize = 1000;
/// RocketMQ 5.2.0. Older name servers may not change a single topic, or may delete one in every cluster.
const SINGLE_TOPIC_RELEASE: i32 = 453;

pub type Topics = [(SmolStr, TopicRoute)];

/// A broker's standing on one connection.
pub struct Session {
    pub peer: Peer,
    member: Member,
    version: DataVersion,
    is_registered: bool,
}

impl Session {
    pub async fn open(addr: &str, member: Member) -> Result<Self, Failure> {
        let timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let version = DataVersion { timestamp, ..DataVersion::default() };
        Ok(Self { peer: Peer::connect(addr).await?, member, version, is_registered: false })
    }

    pub fn is_registered(&self) -> bool {
        self.is_registered
    }

    /// Names every topic. Unless they `are_changed`, a name server adds only those that it lacks, and so
    /// keeps what an operator did to the write permission.
    pub async fn register_all(&mut self, topics: &Topics, are_changed: bool) -> Result<(), Failure> {
        if !self.is_registered {
            self.check_name().await?;
        }
        // RocketMQ takes a single topic for a change, and refuses that from a broker that it does not know.
        if topics.is_empty() || topics.len() == 1 && !self.is_registered {
            self.peer
                .call(Registration::new(self.member.clone(), self.version, Vec::new()).request())
                .await?;
        }
        self.register(topics, are_changed).await?;
        self.is_registered = true;
        Ok(())
    }

    pub async fn check_name(&mut self) -> Result<(), Failure> {
        let all = Clusters::read(&self.peer.call(Clusters::request()).await?)?;
        check_name(&self.member, all.brokers.get(&self.member.name))
    }

    async fn register(&mut self, topics: &Topics, are_changed: bool) -> Result<(), Failure> {
        for part in topics.chunks(REGISTRATION_TOPICS_MAX) {
            self.version.counter += i64::from(are_changed);
            self.peer
                .call(Registration::new(self.member.clone(), self.version, part.into()).request())
                .await?;
        }
        Ok(())
    }

    /// Names some topics, deleted ones as [`TopicRoute::GONE`], and leaves the rest alone.
    pub async fn change(&mut self, topics: &Topics) -> Result<(), Failure> {
        if self.knows_single_topics() && topics.len() <= SINGLE_CHANGES_MAX {
            // Not a registration: a name server can be set to delete whatever one leaves out.
            for (name, route) in topics {
                let body = Route { queues: vec![route.on(self.member.name.clone())], ..Route::default() };
                let change = Command::request(request::REGISTER_TOPIC_IN_NAMESRV).with("topic", name);
                self.peer.call(change.with("order", route.is_ordered).with_json(&body)).await?;
            }
        } else {
            self.register(topics, true).await?;
        }
        for (name, _) in topics.iter().filter(|(_, route)| *route == TopicRoute::GONE) {
            self.clear(name).await?;
        }
        Ok(())
    }

    /// RocketMQ's name server goes on listing a broker that has no queues of a topic, and can delete a
    /// topic only from many brokers at once. So the last of them to empty its share deletes it.
    async fn clear(&mut self, topic: &str) -> Result<(), Failure> {
        let Some(route) = self.peer.route(topic).await? else { return Ok(()) };
        let is_spared = |queues: &&QueueData| {
            let mut outsiders = route.brokers.iter().filter(|broker| broker.cluster != self.member.cluster);
            self.knows_single_topics() && outsiders.any(|broker| broker.name == queues.broker_name)
        };
        let mut affected = route.queues.iter().filter(|queues| !is_spared(queues));
        let is_listed = route.master(&self.member.name).is_some();
        if is_listed && affected.all(|queues| TopicRoute::of(queues, false) == TopicRoute::GONE) {
            let deletion = Command::request(request::DELETE_TOPIC_IN_NAMESRV).with("topic", topic);
            self.peer.call(deletion.with("clusterName", &self.member.cluster)).await?;
        }
        Ok(())
    }

    fn knows_single_topics(&self) -> bool {
        self.peer.release >= SINGLE_TOPIC_RELEASE
    }

    pub async fn unregister(mut self) {
        if self.is_registered {
            _ = self.peer.call(self.member.request(request::UNREGISTER_BROKER)).await;
        }
    }
}

/// Two brokers of one name would take each other's place in turn, and strand the messages sent to either.
pub fn check_name(member: &Member, listed: Option<&BrokerData>) -> Result<(), Failure> {
    match listed.into_iter().flat_map(|broker| broker.addrs.values()).find(|addr| **addr != member.addr) {
        Some(addr) => Err(Failure::NameTaken { addr: addr.clone() }),
        None => Ok(()),
    }
}
