//! Topics as RocketMQ's clients see them: their routes, and those that every broker seems to have.

use super::refusal::{Answer, Refusal};
use super::{Front, Identity, Session};
use crate::engine::Shard;
use crate::model::{Name, RETRY_TOPIC_PREFIX, Result, Topic};
use crate::namesrv::TopicRoute;
use crate::wire::remoting::{codes::reply, routes::perm};
use std::collections::BTreeMap;

/// A producer borrows this one's route for a topic that does not exist yet.
pub const TEMPLATE_TOPIC: &str = "TBW102";
/// Has a queue for each delay level. It shows how many messages wait, and holds none itself.
pub const SCHEDULE_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";

/// Tools find a group's brokers by the route of its retry topic, so that has one from the start.
const UNUSED_RETRY_ROUTE: TopicRoute =
    TopicRoute { read_queues: 2, write_queues: 2, perm: perm::READ | perm::WRITE, is_ordered: false };

/// The labels under which a topic keeps what only RocketMQ's clients act on.
pub const WRITE_QUEUES_LABEL: &str = "rocketmq.writeQueueNums";
pub const ORDER_LABEL: &str = "rocketmq.order";

/// The topics that have a route before they exist. All but the first two are made on first use.
pub fn implicit(identity: &Identity, shard: &Shard) -> Vec<(Name, TopicRoute)> {
    let (config, open) = (shard.config(), perm::READ | perm::WRITE);
    let route = |name: &str, queues, perm| {
        Some((
            name.parse().ok()?,
            TopicRoute { read_queues: queues, write_queues: queues, perm, is_ordered: false },
        ))
    };
    let routes = [
        route(TEMPLATE_TOPIC, shard.default_queues(), open | perm::INHERIT)
            .filter(|_| config.remoting.creates_topics),
        route(SCHEDULE_TOPIC, config.delay_levels.len() as u32, perm::READ),
        route(TRACE_TOPIC, 1, open),
        route(identity.cluster.as_str(), 1, open),
        route(identity.name.as_str(), 1, open),
        route(&format!("{}_REPLY_TOPIC", identity.cluster), 1, open),
    ];
    routes.into_iter().flatten().collect()
}

/// The topic's own settings, whether the broker takes sends or not.
pub fn route(topic: &Topic) -> TopicRoute {
    let write_queues = topic.labels.get(WRITE_QUEUES_LABEL).and_then(|count| count.parse().ok());
    TopicRoute {
        read_queues: topic.queues,
        write_queues: topic.queues.min(write_queues.unwrap_or(u32::MAX)),
        perm: u32::from(topic.readable) * perm::READ + u32::from(topic.writable) * perm::WRITE,
        is_ordered: topic.labels.get(ORDER_LABEL).is_some(),
    }
}

/// The route of a topic that exists or is implicit.
pub fn find_route(identity: &Identity, shard: &Shard, name: &Name) -> Option<TopicRoute> {
    let implied = || match retrying_group(name) {
        Some(group) => shard.has_group(&group).then_some(UNUSED_RETRY_ROUTE),
        None => implicit(identity, shard).into_iter().find(|(own, _)| own == name).map(|(_, route)| route),
    };
    shard.topic(name).ok().map(|topic| route(&topic)).or_else(implied)
}

/// Every topic's route, sorted by name.
pub fn all_routes(identity: &Identity, shard: &Shard) -> Vec<(Name, TopicRoute)> {
    let retries = shard.groups().into_iter().filter_map(|group| retry_topic(&group).ok());
    let implied = implicit(identity, shard).into_iter().chain(retries.map(|name| (name, UNUSED_RETRY_ROUTE)));
    let made = shard.topics().into_iter().map(|topic| (topic.name.clone(), route(&topic)));
    BTreeMap::from_iter(implied.chain(made)).into_iter().collect()
}

/// Tells the name servers of one topic, or of all.
pub fn announce(Front { identity, registrar, .. }: &Front, shard: &Shard, name: Option<&Name>) {
    let allowed = if shard.is_writable() { u32::MAX } else { !perm::WRITE };
    let limit = |route: TopicRoute| TopicRoute { perm: route.perm & allowed, ..route };
    match name {
        Some(name) => registrar.set_topic(name, find_route(identity, shard, name).map(limit)),
        None => registrar.replace_topics(
            all_routes(identity, shard).into_iter().map(|(name, route)| (name, limit(route))).collect(),
        ),
    }
}

pub fn is_reserved(name: &Name) -> bool {
    [TEMPLATE_TOPIC, SCHEDULE_TOPIC].contains(&name.as_str())
}

/// Fails for a name that is too long to be a group's.
pub fn retry_topic(group: &Name) -> Result<Name> {
    format!("{RETRY_TOPIC_PREFIX}{group}").parse()
}

/// The group whose retry topic this is.
pub fn retrying_group(topic: &Name) -> Option<Name> {
    topic.as_str().strip_prefix(RETRY_TOPIC_PREFIX)?.parse().ok()
}

impl Session {
    /// The topic, after making it if it is implicit.
    pub(super) async fn ensure_topic(&self, name: &Name) -> Answer<Topic> {
        match self.shard.topic(name) {
            Ok(topic) => Ok(topic),
            Err(_) if is_reserved(name) => {
                Err(Refusal::new(reply::NO_PERMISSION, format!("{name} holds no messages")))
            }
            Err(missing) => {
                let queues = find_route(self.identity(), &self.shard, name).ok_or(missing)?.read_queues;
                match retrying_group(name) {
                    Some(group) => Box::pin(self.shard.prepare_retries(&group)).await?,
                    None => _ = Box::pin(self.shard.create_topic(name.clone(), queues, true)).await?,
                }
                Ok(self.shard.topic(name)?)
            }
        }
    }
}
