//! Making, changing, listing and deleting topics.

use super::super::{RETRIES, heartbeat, pull, send, with};
use super::{about, define_topic};
use crate::support::{Broker, remoting::Remote, wait_until};
use ringmq::wire::remoting::codes::{reply, request::*};
use ringmq::wire::remoting::{Command, routes::Route};
use serde_json::{Value, json};

fn shape(remote: &mut Remote, topic: &str) -> [Value; 3] {
    let config = remote.view(about(GET_TOPIC_CONFIG, topic));
    ["readQueueNums", "writeQueueNums", "perm"].map(|name| config[name].clone())
}

#[test]
fn a_topic_is_given_back_as_it_was_defined_also_after_a_crash() {
    let mut broker = Broker::start();
    let define = with(with(define_topic("orders", 3), "order", true), "writeQueueNums", 2);
    broker.remote().ok(define.clone().with("attributes", "+message.type=FIFO,+owner=shop"));
    broker.remote().ok(define.with("attributes", "-owner,+reserve.time=48"));
    broker.kill();
    broker.restart();
    let expected = json!({
        "topicName": "orders", "readQueueNums": 3, "writeQueueNums": 2, "perm": 6, "order": true,
        "topicFilterType": "SINGLE_TAG", "topicSysFlag": 0,
        "attributes": { "message.type": "FIFO", "reserve.time": "48" },
    });
    let mut remote = broker.remote();
    assert_eq!(remote.view(about(GET_TOPIC_CONFIG, "orders")), expected);
    assert_eq!(remote.view(Command::request(GET_ALL_TOPIC_CONFIG))["topicConfigTable"]["orders"], expected);
}

#[test]
fn only_the_attribute_unmarks_an_ordered_topic() {
    let broker = Broker::start();
    let (mut remote, plain) = (broker.remote(), define_topic("orders", 1));
    for (request, is_ordered) in [
        (with(plain.clone(), "order", true), true),
        (with(plain.clone(), "perm", 4), true),
        (plain.clone().with("attributes", "+order=false"), false),
        (plain.clone(), false),
        (plain.clone().with("attributes", "+order=true"), true),
        (plain.with("attributes", "-order"), false),
    ] {
        remote.ok(request);
        let config = remote.view(about(GET_TOPIC_CONFIG, "orders"));
        assert_eq!((&config["order"], &config["attributes"]), (&json!(is_ordered), &json!({})));
    }
}

#[test]
fn the_brokers_own_topics_are_not_deleted() {
    let broker = Broker::start();
    let mut remote = broker.remote();
    for topic in ["RMQ_SYS_TRACE_TOPIC", "DefaultCluster", "broker-a", "DefaultCluster_REPLY_TOPIC"] {
        remote.ok(with(send("kept", &[]), "b", topic));
        remote.refuses(about(DELETE_TOPIC_IN_BROKER, topic), reply::NO_PERMISSION, topic);
        assert_eq!(broker.bodies(topic), ["kept"]);
    }
}

#[test]
fn fewer_queues_stop_writes_to_the_rest_and_hide_none() {
    let broker = Broker::start();
    let (mut remote, mut namesrv) = (broker.remote(), Remote::open(&broker.namesrv_addr()));
    remote.ok(define_topic("orders", 4));
    remote.ok(define_topic("orders", 2));
    assert_eq!(shape(&mut remote, "orders"), [4, 2, 6]);
    wait_until("the route follows", || {
        let route = Route::read(&namesrv.ok(Route::request("orders"))).unwrap();
        (route.queues[0].read_queues, route.queues[0].write_queues) == (4, 2)
    });
    remote.ok(define_topic("orders", 5));
    broker.client().grow_topic("orders", 6).unwrap();
    assert_eq!(shape(&mut remote, "orders"), [6, 6, 6]);
}

#[test]
fn a_permission_closes_a_topic_to_sends_or_to_reads() {
    let broker = Broker::start();
    let mut remote = broker.remote();
    remote.ok(with(define_topic("orders", 1), "perm", 2));
    remote.ok(send("one", &[]));
    remote.refuses(pull("orders", 0), reply::NO_PERMISSION, "closed to reads");
    remote.ok(with(define_topic("orders", 1), "perm", 4));
    remote.refuses(send("two", &[]), reply::NO_PERMISSION, "closed to sends");
    assert_eq!(broker.bodies("orders"), ["one"]);
}

#[test]
fn a_definition_that_is_wrong_in_any_part_makes_nothing() {
    let broker = Broker::start();
    let (mut remote, good) = (broker.remote(), define_topic("orders", 1));
    for (field, value, cause) in [
        ("topic", "../orders", "not a valid name"),
        ("topic", &"t".repeat(128), "127"),
        ("readQueueNums", "5000", "4096"),
        ("writeQueueNums", "-1", "writeQueueNums"),
        ("perm", "8", "perm 8"),
        ("attributes", "message.type=FIFO", "neither"),
        ("attributes", "+message.type=SORTED", "message.type"),
        ("attributes", "+order=no", "order"),
        ("attributes", &format!("+note={}", "x".repeat(70_000)), "bytes of labels"),
    ] {
        remote.refuses(with(good.clone(), field, value), reply::SYSTEM_ERROR, cause);
    }
    for reserved in ["TBW102", "SCHEDULE_TOPIC_XXXX"] {
        remote.refuses(define_topic(reserved, 1), reply::NO_PERMISSION, reserved);
        remote.refuses(about(DELETE_TOPIC_IN_BROKER, reserved), reply::NO_PERMISSION, reserved);
    }
    assert_eq!(broker.client().topics().unwrap(), []);
}

#[test]
fn a_retry_topic_keeps_the_queues_that_its_group_needs() {
    let broker = Broker::start();
    let mut remote = broker.remote();
    remote.ok(define_topic(RETRIES, 1));
    assert_eq!(shape(&mut remote, RETRIES), [2, 2, 6]);
    remote.ok(define_topic("orders", 1));
    remote.ok(heartbeat("a", "*"));
    remote.ok(define_topic(RETRIES, 8));
    assert_eq!(shape(&mut remote, RETRIES), [2, 2, 6]);
}

#[test]
fn a_topic_can_be_deleted_twice() {
    let broker = Broker::start();
    let mut remote = broker.remote();
    remote.ok(send("one", &[]));
    remote.ok(about(DELETE_TOPIC_IN_BROKER, "orders"));
    remote.ok(about(DELETE_TOPIC_IN_BROKER, "orders"));
    remote.refuses(about(GET_TOPIC_CONFIG, "orders"), reply::TOPIC_NOT_EXIST, "orders");
    remote.refuses(about(GET_TOPIC_STATS_INFO, "orders"), reply::TOPIC_NOT_EXIST, "orders");
}

#[test]
fn pages_of_any_size_hold_every_topic_once() {
    let broker = Broker::start();
    let (mut remote, made) = (broker.remote(), Vec::from_iter((0..300).map(|number| format!("t{number}"))));
    let config = |name| json!({ "topicName": name, "readQueueNums": 1, "writeQueueNums": 1, "perm": 6 });
    let list = json!({ "topicConfigList": Vec::from_iter(made.iter().map(config)) });
    remote.ok(Command::request(UPDATE_AND_CREATE_TOPIC_LIST).with_json(&list));
    remote.ok(define_topic("DefaultCluster", 2));
    let implicit = remote.view(Command::request(GET_SYSTEM_TOPIC_LIST_FROM_BROKER))["topicList"].clone();
    let mut all = [made, serde_json::from_value(implicit).unwrap()].concat();
    all.sort_unstable();
    for size in [2, 61, all.len() - 1, 2000] {
        let fields = ["topicSeq", "maxTopicNum", "totalTopicNum", "topicConfigTable"];
        assert_eq!(remote.pages(GET_ALL_TOPIC_CONFIG, fields, size), all, "{size}");
    }
    let whole = remote.view(Command::request(GET_ALL_TOPIC_CONFIG));
    assert_eq!(whole["topicConfigTable"].as_object().unwrap().len(), all.len());
    remote.ok(about(DELETE_TOPIC_IN_BROKER, "t7"));
    assert_ne!(remote.view(Command::request(GET_ALL_TOPIC_CONFIG))["dataVersion"], whole["dataVersion"]);
}
