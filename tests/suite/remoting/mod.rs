//! What RocketMQ's applications ask of a broker, request by request. They use the topic `orders`.

mod admin;
mod groups;
mod overload;
mod pops;
mod ports;
mod retention;
mod retries;
mod sends;
mod waiting;

use crate::support::remoting::Remote;
use crate::support::wait_for;
use ringmq::wire::remoting::codes::{reply, request};
use ringmq::wire::remoting::{Command, StoredMessage, properties};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const RETRIES: &str = "%RETRY%billing";
const DEAD_LETTERS: &str = "%DLQ%billing";
/// So that every step of the retry ladder is short.
const QUICK: [&str; 2] = ["--delay-levels", "10ms"];

/// One message of a reply.
#[derive(Clone, Debug)]
struct Got {
    topic: String,
    body: String,
    queue: u32,
    offset: u64,
    position: u64,
    flag: u32,
    sys_flag: u32,
    reconsume_times: u32,
    store_host: String,
    properties: BTreeMap<String, String>,
}

fn messages(reply: &Command) -> Vec<Got> {
    let mut rest = &reply.body[..];
    let next = || {
        let message = (!rest.is_empty()).then(|| StoredMessage::read(&mut rest).unwrap())?;
        let StoredMessage { queue, offset, position, flag, sys_flag, reconsume_times, .. } = message;
        assert!(message.properties.len() <= properties::BYTES_MAX);
        let pairs = properties::parse(str::from_utf8(message.properties).unwrap());
        let properties = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        let (topic, body, store_host) = (
            message.topic.into(),
            String::from_utf8_lossy(message.body).into(),
            message.store_host.to_string(),
        );
        Some(Got {
            topic,
            body,
            queue,
            offset,
            position,
            flag,
            sys_flag,
            reconsume_times,
            store_host,
            properties,
        })
    };
    std::iter::from_fn(next).collect()
}

fn bodies(reply: &Command) -> Vec<String> {
    messages(reply).into_iter().map(|message| message.body).collect()
}

fn text_of(properties: &[(&str, &str)]) -> String {
    properties.iter().map(|(name, value)| format!("{name}\u{1}{value}\u{2}")).collect()
}

/// `request`, with one field changed or added.
fn with(mut request: Command, name: &'static str, value: impl std::fmt::Display) -> Command {
    request.fields.remove(name);
    request.with(name, value)
}

/// To queue 0, making a topic of one queue if there is none.
fn send(body: &str, properties: &[(&str, &str)]) -> Command {
    let header =
        Command::request(request::SEND_MESSAGE_V2).with("a", "shop").with("b", "orders").with("c", "TBW102");
    let header = header.with("d", 1).with("e", 0).with("f", 0).with("g", 1_700_000_000_000_u64).with("h", 0);
    header.with("i", text_of(properties)).with_body(body.to_owned())
}

/// The position in the reply to a send of one message.
fn position(reply: &Command) -> u64 {
    u64::from_str_radix(&reply.text("msgId").unwrap()[16..], 16).unwrap()
}

fn in_queue(code: i32, topic: &str, queue: u32) -> Command {
    Command::request(code).with("consumerGroup", "billing").with("topic", topic).with("queueId", queue)
}

/// As a push consumer makes it, of queue 0, but without waiting.
fn push_pull(topic: &str, offset: u64) -> Command {
    let pull = in_queue(request::PULL_MESSAGE, topic, 0).with("queueOffset", offset).with("maxMsgNums", 32);
    pull.with("sysFlag", 0)
        .with("subVersion", 1)
        .with("expressionType", "TAG")
        .with("suspendTimeoutMillis", 50_000)
}

/// With a subscription of its own.
fn pull(topic: &str, offset: u64) -> Command {
    with(push_pull(topic, offset), "sysFlag", 4).with("subscription", "*")
}

/// `pull`, allowed to wait.
fn held(pull: Command) -> Command {
    let flags = pull.get::<u32>("sysFlag").unwrap() | 2;
    with(pull, "sysFlag", flags)
}

/// Of a push consumer of `billing`.
fn heartbeat(id: &str, tags: &str) -> Command {
    let subscription =
        |topic, tags| json!({"topic": topic, "subString": tags, "expressionType": "TAG", "subVersion": 1});
    let consumer = json!({
        "groupName": "billing", "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING",
        "subscriptionDataSet": [subscription("orders", tags), subscription(RETRIES, "*")],
    });
    Command::request(request::HEART_BEAT).with_json(&json!({"clientID": id, "consumerDataSet": [consumer]}))
}

impl Remote {
    /// Waits for the message at `offset` of queue 0, in a topic that may not exist yet.
    #[track_caller]
    fn await_message(&mut self, topic: &str, offset: u64) -> Got {
        wait_for("a message", || messages(&self.call(held(pull(topic, offset)))).into_iter().next())
    }

    fn members(&mut self) -> Value {
        let reply =
            self.call(Command::request(request::GET_CONSUMER_LIST_BY_GROUP).with("consumerGroup", "billing"));
        reply.json::<Value>().map_or(json!([]), |body| body["consumerIdList"].clone())
    }

    fn commit(&mut self, offset: u64) {
        self.ok(in_queue(request::UPDATE_CONSUMER_OFFSET, "orders", 0).with("commitOffset", offset));
    }

    /// Where the group is to start in one of the topic's queues.
    fn offset(&mut self, queue: u32) -> Option<u64> {
        let reply = self.call(in_queue(request::QUERY_CONSUMER_OFFSET, "orders", queue));
        assert!([reply::SUCCESS, reply::QUERY_NOT_FOUND].contains(&reply.code), "{}", reply.remark);
        reply.optional("offset").unwrap()
    }
}
