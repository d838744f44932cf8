//! Who is connected, and the questions that are passed on to them.

use super::{invalid, messages};
use crate::model::{MemberStatus, Mode, Name};
use crate::server::remoting::Session;
use crate::server::remoting::directory::Client;
use crate::server::remoting::refusal::{Answer, Refusal, success};
use crate::server::remoting::subscription::{SubscriptionData, is_by_tag};
use crate::wire::remoting::Command;
use crate::wire::remoting::codes::{reply, request};
use futures_util::future::join_all;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// For a client that does not speak Remoting itself, or has not said.
const OTHER_LANGUAGE: &str = "OTHER";

fn language(client: &Client) -> &str {
    if client.language.is_empty() { OTHER_LANGUAGE } else { &client.language }
}

fn connection(client: &Client) -> Value {
    json!({ "clientId": client.id, "clientAddr": client.peer, "language": language(client), "version": client.version })
}

pub async fn consumers(session: &Session, request: &Command) -> Answer {
    let group: Name = request.get("consumerGroup")?;
    let clients = session.office.front.directory.consumers(&group);
    let silent = silent_members(session, &group, &clients).await;
    let [kind, model, start] = match (clients.last().map(|it| &it.consumers[&group].data), silent.first()) {
        (Some(data), _) => [data.consume_type(), data.message_model(), data.consume_from_where()],
        (None, Some((_, member))) => {
            let model = if member.mode == Mode::Broadcast { "BROADCASTING" } else { "CLUSTERING" };
            ["CONSUME_PASSIVELY", model, "CONSUME_FROM_LAST_OFFSET"]
        }
        (None, None) => return Err(offline(reply::CONSUMER_NOT_ONLINE, &group)),
    };
    let labels = BTreeSet::from_iter(silent.iter().map(|(_, member)| &member.label));
    let unheard =
        |label| json!({ "clientId": label, "clientAddr": "", "language": OTHER_LANGUAGE, "version": 0 });
    let connections = clients.iter().map(|client| connection(client)).chain(labels.into_iter().map(unheard));
    let filters = silent.iter().map(|(topic, member)| {
        (topic.as_str(), json!({ "topic": topic, "subString": member.filter, "subVersion": 0 }))
    });
    let subscribed = subscriptions(&clients, &group).into_iter().map(|(topic, data)| (topic, shown(data)));
    Ok(success().with_json(&json!({
        "connectionSet": Vec::from_iter(connections),
        "subscriptionTable": BTreeMap::from_iter(filters.chain(subscribed)),
        "consumeType": kind,
        "messageModel": model,
        "consumeFromWhere": start,
    })))
}

/// The members that send no heartbeat, each with its topic: native ones, and those who pop through a proxy.
async fn silent_members(session: &Session, group: &Name, heard: &[Arc<Client>]) -> Vec<(Name, MemberStatus)> {
    // The label of a member that speaks Remoting ends in its address.
    let endings = BTreeSet::from_iter(heard.iter().map(|client| format!("{})", client.peer)));
    let is_silent = |member: &MemberStatus| {
        member.mode != Mode::Pull
            && member.label.rsplit_once('(').is_none_or(|(_, end)| !endings.contains(end))
    };
    let topics = session.shard.describe_group(group.clone()).await.map(|it| it.topics).unwrap_or_default();
    let members = topics.into_iter().flat_map(|it| std::iter::repeat(it.topic).zip(it.members));
    members.filter(|(_, member)| is_silent(member)).collect()
}

fn offline(code: i32, group: &Name) -> Refusal {
    Refusal::new(code, format!("group {group} is not online"))
}

/// For each topic, the newest subscription of a member that is not refused.
fn subscriptions<'a>(clients: &'a [Arc<Client>], group: &Name) -> BTreeMap<&'a str, &'a SubscriptionData> {
    let consumers = clients.iter().map(|client| &client.consumers[group]);
    let mut all = Vec::from_iter(
        consumers.flat_map(|it| it.data.subscriptions().iter().map(|data| (!it.is_refused, data))),
    );
    all.sort_by_key(|(is_served, data)| (*is_served, data.version()));
    all.into_iter().map(|(_, data)| (data.topic.as_str(), data)).collect()
}

fn shown(data: &SubscriptionData) -> Value {
    let (kind, text) = (data.expression_type.as_deref(), data.sub_string.as_deref().unwrap_or("*"));
    let tags = text.split("||").map(str::trim).filter(|tag| is_by_tag(kind) && !matches!(*tag, "" | "*"));
    json!({
        "topic": data.topic,
        "subString": text,
        "expressionType": kind.filter(|_| !is_by_tag(kind)).unwrap_or("TAG"),
        "subVersion": data.version(),
        "tagsSet": BTreeSet::from_iter(tags),
    })
}

pub fn subscription(session: &Session, request: &Command) -> Answer {
    let (group, topic): (Name, Name) = (request.get("group")?, request.get("topic")?);
    let clients = session.office.front.directory.consumers(&group);
    let data = subscriptions(&clients, &group).remove(topic.as_str()).map(shown);
    Ok(success().with_json(&json!({ "group": group, "topic": topic, "subscriptionData": data })))
}

pub fn producers(session: &Session, request: &Command) -> Answer {
    let group = request.get("producerGroup")?;
    match Vec::from_iter(session.office.front.directory.producers(&group).iter().map(|it| connection(it))) {
        connections if connections.is_empty() => Err(offline(reply::SYSTEM_ERROR, &group)),
        connections => Ok(success().with_json(&json!({ "connectionSet": connections }))),
    }
}

pub fn all_producers(session: &Session) -> Command {
    let (clients, mut table) = (session.office.front.directory.all(), BTreeMap::<_, Vec<_>>::new());
    for client in &clients {
        let shown = json!({ "clientId": client.id, "remoteIP": client.peer, "language": language(client), "version": client.version });
        client.producers.iter().for_each(|group| table.entry(group).or_default().push(shown.clone()));
    }
    success().with_json(&json!({ "data": table }))
}

/// Passes `request` on to the consumer that it names, and its reply back.
pub async fn relay(session: &Session, request: Command) -> Answer {
    let (group, id): (Name, String) = (request.get("consumerGroup")?, request.get("clientId")?);
    let client =
        session.office.front.directory.named(&id).into_iter().rfind(|it| it.consumers.contains_key(&group));
    let absent =
        || Refusal::new(reply::SYSTEM_ERROR, format!("consumer {id:?} of group {group} is not online"));
    let mut asked = Command::request(request.code).with_body(request.body);
    asked.fields = request.fields;
    client.ok_or_else(absent)?.address.call(asked).await
}

pub async fn consume_directly(session: &Session, request: &Command) -> Answer {
    let id: String = request.get("msgId")?;
    // An offset id is a host of either length, then the position.
    let position = id.get(id.len().saturating_sub(16)..).filter(|_| matches!(id.len(), 32 | 56));
    let position = position.and_then(|digits| u64::from_str_radix(digits, 16).ok());
    let position = position.ok_or_else(|| invalid(format!("{id:?} is not an offset id")))?;
    let mut request = request.clone().with_body(messages::at(session, position).await?);
    request.fields.remove("brokerName");
    relay(session, request.with("brokerName", &session.identity().name)).await
}

/// Asks the group's consumers, or one, where they are in a topic.
pub async fn offsets(session: &Session, request: &Command) -> Answer {
    let (group, topic): (Name, Name) = (request.get("group")?, request.get("topic")?);
    let mut clients = session.office.front.directory.consumers(&group);
    if clients.is_empty() {
        return Err(offline(reply::SYSTEM_ERROR, &group));
    }
    clients.retain(|client| request.text("clientAddr").is_none_or(|id| client.id == id));
    let asked =
        Command::request(request::GET_CONSUMER_STATUS_FROM_CLIENT).with("topic", topic).with("group", group);
    let answers = join_all(clients.iter().map(|client| client.address.call(asked.clone()))).await;
    let entries = clients.iter().zip(answers).filter_map(|(client, answer)| {
        Some(format!("{}:{}", json!(client.id), table_in(&answer.ok()?.body)?))
    });
    Ok(success().with_body(format!(r#"{{"consumerTable":{{{}}}}}"#, Vec::from_iter(entries).join(","))))
}

/// The table in a consumer's answer. Its keys are objects, so no JSON library reads it; no name has a brace.
fn table_in(body: &[u8]) -> Option<&str> {
    let (_, rest) = str::from_utf8(body).ok()?.split_once(r#""messageQueueTable":"#)?;
    let mut depth = 0;
    let end = rest.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth <= 0
    })?;
    rest.get(..=end).filter(|table| table.starts_with('{'))
}
