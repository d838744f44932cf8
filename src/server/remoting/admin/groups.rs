//! Making, changing, showing and deleting groups.

use super::listing::Listing;
use super::topics::known_route;
use super::{attributes, deleted};
use crate::model::{GroupChange, GroupSettings, Name};
use crate::server::remoting::Session;
use crate::server::remoting::assignment::POP_LABEL_PREFIX;
use crate::server::remoting::pull::NO_BROADCAST_LABEL;
use crate::server::remoting::refusal::{Answer, Refusal, success};
use crate::server::remoting::topics::retrying_group;
use crate::wire::remoting::{Command, codes::reply};
use serde::Deserialize;
use serde_json::{Map, Value, json};

const LISTING: Listing = Listing {
    first: "groupSeq",
    count: "maxGroupNum",
    total: "totalGroupNum",
    table: "subscriptionGroupTable",
};
/// Holds, as JSON, the settings that only RocketMQ's tools and proxy act on, where they are not [`defaults`].
const OTHERS_LABEL: &str = "rocketmq.config";
/// Stands for no limit.
const RETRIES_MAX: u32 = i32::MAX as u32;

/// What it leaves out goes back to its default, but for attributes.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    group_name: String,
    retry_max_times: Option<u32>,
    consume_enable: Option<bool>,
    consume_broadcast_enable: Option<bool>,
    consume_message_orderly: Option<bool>,
    attributes: Option<attributes::Edits>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

fn defaults() -> Value {
    json!({
        "brokerId": 0,
        "consumeFromMinEnable": true,
        "consumeTimeoutMinute": 15,
        "groupRetryPolicy": { "type": "CUSTOMIZED" },
        "groupSysFlag": 0,
        "notifyConsumerIdsChangedEnable": true,
        "retryQueueNums": 1,
        "whichBrokerWhenConsumeSlowly": 1,
    })
}

pub async fn update(session: &Session, request: &Command) -> Answer {
    define(session, request.json()?).await.map(|()| success())
}

pub async fn update_many(session: &Session, request: &Command) -> Answer {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        group_config_list: Vec<Config>,
    }
    super::for_each(request.json::<Body>()?.group_config_list, |config| define(session, config)).await
}

async fn define(session: &Session, mut config: Config) -> Answer<()> {
    let defaults = defaults();
    config.others.retain(|name, value| !value.is_null() && defaults[name] != *value);
    let mut labels = attributes::labels(config.attributes.unwrap_or_default())?;
    labels.extend([
        (OTHERS_LABEL.into(), (!config.others.is_empty()).then(|| Value::from(config.others).to_string())),
        (
            NO_BROADCAST_LABEL.into(),
            (config.consume_broadcast_enable == Some(false)).then(|| true.to_string()),
        ),
    ]);
    let retries_max = config.retry_max_times.or(GroupSettings::default().retries_max);
    let changes = labels.into_iter().map(|(name, value)| GroupChange::Label { name, value }).chain([
        GroupChange::RetriesMax(retries_max.filter(|count| *count < RETRIES_MAX)),
        GroupChange::Paused(config.consume_enable == Some(false)),
        GroupChange::Ordered(config.consume_message_orderly == Some(true)),
    ]);
    session.shard.configure_group(config.group_name.parse()?, true, changes.collect()).await?;
    Ok(())
}

pub async fn delete(session: &Session, request: &Command) -> Answer {
    let name = request.get("groupName")?;
    // The second is 4.x's name for it.
    let is_thorough = ["cleanOffset", "removeOffset"].iter().any(|flag| request.text(flag) == Some("true"));
    if !is_thorough && session.shard.has_group(&name) {
        check_idle(session, &name).await?;
    }
    deleted(session.shard.delete_group(name).await)
}

/// Unless told otherwise RocketMQ keeps a deleted group's offsets and retries, and here they go with it.
async fn check_idle(session: &Session, name: &Name) -> Answer<()> {
    let topics = session.shard.describe_group(name.clone()).await?.topics;
    let has_members = topics.iter().any(|topic| !topic.members.is_empty())
        || !session.office.front.directory.consumers(name).is_empty();
    let why = match topics.iter().map(|topic| topic.retrying).sum::<u64>() {
        0 if !has_members => return Ok(()),
        0 => "connected members".into(),
        retries => format!("pending retries ({retries})"),
    };
    let remark = format!(
        "group {name} has {why}, and deleting it deletes its offsets and retries: add `-r true` \
         (--removeOffset) to do so anyway"
    );
    Err(Refusal::new(reply::NO_PERMISSION, remark))
}

pub async fn show(session: &Session, request: &Command) -> Answer {
    let name = request.get("group")?;
    session.ensure_group(&name).await?;
    Ok(success().with_json(&config(&name, &session.shard.group_settings(&name)?)))
}

pub fn list(Session { shard, .. }: &Session, request: &Command) -> Answer {
    let places = LISTING.places(request)?;
    let page = shard.group_page(places.clone());
    let items = page.items.into_iter().map(|(name, settings)| (name.clone(), config(&name, &settings)));
    Ok(LISTING.reply(shard, (places, page.total), items))
}

fn config(name: &Name, settings: &GroupSettings) -> Value {
    let (mut config, labels) = (defaults(), &settings.labels);
    let others = labels.get(OTHERS_LABEL).and_then(|text| serde_json::from_str::<Map<_, _>>(text).ok());
    others.into_iter().flatten().for_each(|(name, value)| config[name] = value);
    config["groupName"] = name.as_str().into();
    config["retryMaxTimes"] = settings.retries_max.unwrap_or(u32::MAX).min(RETRIES_MAX).into();
    config["consumeEnable"] = (!settings.paused).into();
    config["consumeBroadcastEnable"] = labels.get(NO_BROADCAST_LABEL).is_none().into();
    config["consumeMessageOrderly"] = settings.ordered.into();
    config["attributes"] = json!(attributes::of(labels));
    config
}

/// Says whether the group's push consumers that ask for an assignment pop a topic or pull it.
pub async fn set_mode(session: &Session, request: &Command) -> Answer {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        topic: String,
        consumer_group: String,
        #[serde(default)]
        mode: Mode,
    }
    #[derive(Default, Deserialize, PartialEq)]
    #[serde(rename_all = "UPPERCASE")]
    enum Mode {
        #[default]
        Pull,
        Pop,
    }
    let body: Body = request.json()?;
    let (topic, group): (Name, Name) = (body.topic.parse()?, body.consumer_group.parse()?);
    if retrying_group(&topic).is_some() {
        return Err(Refusal::new(
            reply::NO_PERMISSION,
            "retries are read as the topic that they came from is",
        ));
    }
    known_route(session, &topic)?;
    session.ensure_group(&group).await?;
    let (name, value) =
        (format!("{POP_LABEL_PREFIX}{topic}"), (body.mode == Mode::Pop).then(|| true.to_string()));
    session.shard.configure_group(group, false, vec![GroupChange::Label { name, value }]).await?;
    Ok(success())
}
