//! Making, changing, showing and deleting topics.

use super::listing::Listing;
use super::{attributes, deleted, invalid};
use crate::model::{Labels, Name, TopicChange};
use crate::namesrv::TopicRoute;
use crate::server::remoting::Session;
use crate::server::remoting::refusal::{Answer, Refusal, success};
use crate::server::remoting::topics::{
    ORDER_LABEL, WRITE_QUEUES_LABEL, find_route, implicit, is_reserved, retrying_group, route,
};
use crate::wire::remoting::{Command, codes::reply, routes::perm};
use serde::Deserialize;
use serde_json::{Value, json};

const LISTING: Listing =
    Listing { first: "topicSeq", count: "maxTopicNum", total: "totalTopicNum", table: "topicConfigTable" };
const ORDER_ATTRIBUTE: &str = "order";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    topic_name: String,
    read_queue_nums: u32,
    write_queue_nums: u32,
    perm: u32,
    #[serde(default)]
    order: bool,
    attributes: Option<attributes::Edits>,
}

pub async fn update(session: &Session, request: &Command) -> Answer {
    let config = Config {
        topic_name: request.get("topic")?,
        read_queue_nums: request.get("readQueueNums")?,
        write_queue_nums: request.get("writeQueueNums")?,
        perm: request.get("perm")?,
        order: matches!(request.text("order"), Some("true" | "1")),
        attributes: request.text("attributes").map(attributes::parse).transpose()?,
    };
    define(session, config).await.map(|()| success())
}

pub async fn update_many(session: &Session, request: &Command) -> Answer {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        topic_config_list: Vec<Config>,
    }
    let configs = request.json::<Body>()?.topic_config_list;
    super::for_each(configs, |config| define(session, config)).await
}

async fn define(Session { shard, .. }: &Session, config: Config) -> Answer<()> {
    let name = config.topic_name.parse()?;
    if is_reserved(&name) {
        return Err(brokers_own(&name));
    }
    if config.perm > perm::READ | perm::WRITE | perm::INHERIT {
        return Err(invalid(format!("perm {} is not 2 (write), 4 (read) or 6 (both)", config.perm)).into());
    }
    let (writes, group) = (config.write_queue_nums, retrying_group(&name));
    let queues = shard.queue_count(&name).unwrap_or(1).max(config.read_queue_nums).max(writes);
    let mut edits = config.attributes.unwrap_or_default();
    // Tools say `order=false` whenever they are not told otherwise, so only the attribute clears the mark.
    let order = attributes::take_switch(&mut edits, ORDER_ATTRIBUTE)?.or(config.order.then_some(true));
    let mut labels = attributes::labels(edits)?;
    labels.extend(order.map(|order| (ORDER_LABEL.into(), order.then(|| true.to_string()))));
    // Without the label, queues that are added in another way take sends too.
    labels
        .push((WRITE_QUEUES_LABEL.into(), (writes < queues && group.is_none()).then(|| writes.to_string())));
    let changes = labels.into_iter().map(|(name, value)| TopicChange::Label { name, value }).chain([
        TopicChange::Readable(config.perm & perm::READ != 0),
        TopicChange::Writable(config.perm & perm::WRITE != 0),
    ]);
    match group {
        // A retry topic's queues follow from the topics that its group reads.
        Some(group) => {
            shard.configure_group(group.clone(), true, Vec::new()).await?;
            shard.prepare_retries(&group).await?;
            shard.configure_topic(name, changes.collect()).await?;
        }
        None => shard.define_topic(name, queues, changes.collect()).await?,
    }
    Ok(())
}

pub async fn delete(session: &Session, request: &Command) -> Answer {
    let name = request.get("topic")?;
    if is_reserved(&name) || implicit(session.identity(), &session.shard).iter().any(|(own, _)| *own == name)
    {
        return Err(brokers_own(&name));
    }
    deleted(session.shard.delete_topic(name).await)
}

fn brokers_own(name: &Name) -> Refusal {
    Refusal::new(reply::NO_PERMISSION, format!("topic {name} is the broker's own"))
}

/// The route of a topic that exists or is implicit.
pub fn known_route(session: &Session, name: &Name) -> Answer<TopicRoute> {
    let missing = || Refusal::new(reply::TOPIC_NOT_EXIST, format!("there is no topic {name}"));
    find_route(session.identity(), &session.shard, name).ok_or_else(missing)
}

pub fn show(session: &Session, request: &Command) -> Answer {
    let name = request.get("topic")?;
    let labels = session.shard.topic(&name).map(|topic| topic.labels).unwrap_or_default();
    Ok(success().with_json(&config(&name, known_route(session, &name)?, &labels)))
}

pub fn list(session: &Session, request: &Command) -> Answer {
    let (shard, places) = (&session.shard, LISTING.places(request)?);
    let mut implied = implicit(session.identity(), shard);
    implied.retain(|(name, _)| shard.queue_count(name).is_err());
    implied.dedup_by(|a, b| a.0 == b.0);
    let before = implied.len();
    let page = shard.topic_page(places.start.saturating_sub(before)..places.end.saturating_sub(before));
    let implied =
        implied.into_iter().skip(places.start).map(|(name, route)| (name, route, Labels::default()));
    let made = page.items.into_iter().map(|topic| (topic.name.clone(), route(&topic), topic.labels));
    let items =
        implied.chain(made).map(|(name, route, labels)| (name.clone(), config(&name, route, &labels)));
    Ok(LISTING.reply(shard, (places, before + page.total), items))
}

pub fn list_implicit(session: &Session) -> Command {
    let names = implicit(session.identity(), &session.shard).into_iter().map(|(name, _)| name);
    success().with_json(&json!({ "topicList": Vec::from_iter(names) }))
}

fn config(name: &Name, route: TopicRoute, labels: &Labels) -> Value {
    json!({
        "topicName": name,
        "readQueueNums": route.read_queues,
        "writeQueueNums": route.write_queues,
        "perm": route.perm,
        "order": route.is_ordered,
        "topicFilterType": "SINGLE_TAG",
        "topicSysFlag": 0,
        "attributes": attributes::of(labels),
    })
}
