//! Who is connected, and the questions that are passed on to them.

use super::super::{bodies, heartbeat, send, with};
use super::{about, by_queue, define_topic};
use crate::support::{Broker, remoting::Remote, wait_until};
use ringmq::wire::remoting::Command;
use ringmq::wire::remoting::codes::{reply, request::*};
use serde_json::json;

fn of_group(code: i32) -> Command {
    Command::request(code).with("consumerGroup", "billing")
}

/// Answers the broker's next request with this code, and returns that request.
fn answer(consumer: &mut Remote, code: i32, body: &'static str) -> Command {
    let (asked, mut answer) = (consumer.request(code), Command::reply(reply::SUCCESS).with_body(body));
    answer.opaque = asked.opaque;
    consumer.write(&answer);
    asked
}

#[test]
fn consumers_of_either_protocol_are_listed_while_they_are_connected() {
    let broker = Broker::start();
    let (mut tool, mut consumer, list) =
        (broker.remote(), broker.remote(), of_group(GET_CONSUMER_CONNECTION_LIST));
    tool.ok(define_topic("orders", 1));
    consumer.ok(heartbeat("a", "red || blue"));
    let shown = tool.view(list.clone());
    let [connection] = &shown["connectionSet"].as_array().unwrap()[..] else { panic!("{shown}") };
    assert_eq!(
        [&connection["clientId"], &connection["language"], &shown["messageModel"]],
        ["a", "JAVA", "CLUSTERING"]
    );
    assert_eq!(shown["subscriptionTable"]["orders"]["tagsSet"], json!(["blue", "red"]));
    let one = tool.view(about(QUERY_SUBSCRIPTION_BY_CONSUMER, "orders").with("group", "billing"));
    assert_eq!(one["subscriptionData"], shown["subscriptionTable"]["orders"]);
    drop(consumer);
    wait_until("the group is offline", || tool.call(list.clone()).code == reply::CONSUMER_NOT_ONLINE);

    let _native = broker.client().consumer("orders").group("audit").open().unwrap();
    let shown = tool.view(with(list, "consumerGroup", "audit"));
    assert_eq!(
        [&shown["connectionSet"][0]["language"], &shown["subscriptionTable"]["orders"]["topic"]],
        ["OTHER", "orders"]
    );
}

#[test]
fn producers_are_listed_by_group() {
    let broker = Broker::start();
    let (mut tool, mut producer) = (broker.remote(), broker.remote());
    let list = Command::request(GET_PRODUCER_CONNECTION_LIST).with("producerGroup", "shop");
    tool.refuses(list.clone(), reply::SYSTEM_ERROR, "not online");
    let said = json!({ "clientID": "p", "producerDataSet": [{ "groupName": "shop" }] });
    producer.ok(Command::request(HEART_BEAT).with_json(&said));
    assert_eq!(tool.view(list)["connectionSet"][0]["clientId"], "p");
    assert_eq!(tool.view(Command::request(GET_ALL_PRODUCER_INFO))["data"]["shop"][0]["clientId"], "p");
}

#[test]
fn questions_reach_the_consumer_that_they_name_and_its_answers_come_back() {
    let broker = Broker::start();
    let (mut tool, mut consumer) = (broker.remote(), broker.remote());
    let id: String = tool.ok(send("one", &[])).get("msgId").unwrap();
    consumer.ok(heartbeat("a", "*"));
    tool.refuses(
        of_group(GET_CONSUMER_RUNNING_INFO).with("clientId", "b"),
        reply::SYSTEM_ERROR,
        "not online",
    );

    let call =
        tool.start(of_group(GET_CONSUMER_RUNNING_INFO).with("clientId", "a").with("jstackEnable", true));
    assert_eq!(answer(&mut consumer, GET_CONSUMER_RUNNING_INFO, "fine").get("jstackEnable"), Ok(true));
    assert_eq!(tool.reply(call).body, "fine");

    let directly = of_group(CONSUME_MESSAGE_DIRECTLY).with("clientId", "a");
    tool.refuses(directly.clone().with("msgId", "é".repeat(16)), reply::SYSTEM_ERROR, "not an offset id");
    let call = tool.start(directly.with("msgId", id));
    let asked = answer(&mut consumer, CONSUME_MESSAGE_DIRECTLY, "done");
    assert_eq!((bodies(&asked), asked.text("brokerName")), (vec!["one".into()], Some("broker-a")));
    assert_eq!(tool.reply(call).body, "done");

    let call = tool.start(about(INVOKE_BROKER_TO_GET_CONSUMER_STATUS, "orders").with("group", "billing"));
    let status = r#"{"messageQueueTable":{{"brokerName":"broker-a","queueId":0,"topic":"orders"}:7},"x":{}}"#;
    answer(&mut consumer, GET_CONSUMER_STATUS_FROM_CLIENT, status);
    assert_eq!(by_queue(&tool.reply(call)), json!({ "consumerTable": { "a": { "orders/0": 7 } } }));
}

#[test]
fn a_consumer_that_leaves_without_answering_is_an_error() {
    let broker = Broker::start();
    let (mut tool, mut consumer) = (broker.remote(), broker.remote());
    consumer.ok(heartbeat("a", "*"));
    let call = tool.start(of_group(GET_CONSUMER_RUNNING_INFO).with("clientId", "a"));
    consumer.request(GET_CONSUMER_RUNNING_INFO);
    drop(consumer);
    assert_eq!(tool.reply(call).remark, "the client did not answer");
}
