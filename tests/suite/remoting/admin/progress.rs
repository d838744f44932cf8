//! What queues hold, how far groups are, and resets.

use super::super::{RETRIES, heartbeat, held, pull, send, with};
use super::{about, define_group, define_topic};
use crate::support::{Broker, remoting::Remote, wait_until};
use ringmq::wire::remoting::codes::{reply, request::*};
use ringmq::wire::remoting::{Command, StoredMessage};
use serde_json::{Value, json};

/// Makes `orders` with two queues, and returns the store times of three messages in the first, which all differ.
fn fill(remote: &mut Remote) -> [u64; 3] {
    remote.ok(define_topic("orders", 2));
    [0, 1, 2].map(|offset| {
        remote.ok(send("m", &[]));
        let stored_at =
            StoredMessage::read(&mut &remote.ok(pull("orders", offset)).body[..]).unwrap().stored_at;
        wait_until("the clock moves", || {
            std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() > stored_at.into()
        });
        stored_at
    })
}

fn progress() -> Command {
    Command::request(GET_CONSUME_STATS).with("consumerGroup", "billing")
}

fn reset(timestamp: impl std::fmt::Display) -> Command {
    let reset = about(INVOKE_BROKER_TO_RESET_OFFSET, "orders").with("group", "billing");
    reset.with("timestamp", timestamp).with("isForce", true).with("queueId", -1).with("offset", -1)
}

fn keys(table: &Value) -> Vec<&str> {
    table.as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn a_topic_shows_its_queues_and_the_schedule_what_waits() {
    let broker = Broker::start_with(&["--delay-levels", "1h 2h"]);
    let mut remote = broker.remote();
    let times = fill(&mut remote);
    remote.ok(send("later", &[("DELAY", "2")]));
    let row = |end, time| json!({ "minOffset": 0, "maxOffset": end, "lastUpdateTimestamp": time });
    let mut table = |topic| remote.view(about(GET_TOPIC_STATS_INFO, topic))["offsetTable"].clone();
    assert_eq!(table("orders"), json!({ "orders/0": row(3, times[2]), "orders/1": row(0, 0) }));
    assert_eq!(
        table("SCHEDULE_TOPIC_XXXX"),
        json!({ "SCHEDULE_TOPIC_XXXX/0": row(0, 0), "SCHEDULE_TOPIC_XXXX/1": row(1, 0) })
    );
    assert_eq!(table("RMQ_SYS_TRACE_TOPIC"), json!({ "RMQ_SYS_TRACE_TOPIC/0": row(0, 0) }));
}

#[test]
fn a_group_shows_its_place_in_its_topics_and_its_retries() {
    let broker = Broker::start();
    let mut remote = broker.remote();
    assert_eq!(remote.view(progress())["offsetTable"], json!({}));
    let times = fill(&mut remote);
    remote.ok(heartbeat("a", "*"));
    remote.commit(1);
    remote.ok(pull("orders", 2));

    let table = remote.view(progress())["offsetTable"].clone();
    assert_eq!(keys(&table), ["%RETRY%billing/0", "%RETRY%billing/1", "orders/0", "orders/1"]);
    let row = json!({ "brokerOffset": 3, "consumerOffset": 1, "pullOffset": 2, "lastTimestamp": times[0] });
    assert_eq!(table["orders/0"], row);
    assert_eq!(
        keys(&remote.view(progress().with("topic", "orders"))["offsetTable"]),
        ["orders/0", "orders/1"]
    );

    let all = remote.view(Command::request(GET_BROKER_CONSUME_STATS).with("isOrder", false));
    assert_eq!([&all["totalDiff"], &all["totalInflightDiff"]], [2, 1]);
    assert_eq!(all["consumeStatsList"][0]["billing"][0]["offsetTable"]["orders/0"], row);
    let spans = remote.view(about(QUERY_CONSUME_TIME_SPAN, "orders").with("group", "billing"));
    let span = ["minTimeStamp", "consumeTimeStamp", "maxTimeStamp"]
        .map(|name| &spans["consumeTimeSpanSet"][0][name]);
    assert_eq!(span, [times[0], times[0], times[2]]);

    remote.ok(Command::request(UNREGISTER_CLIENT).with("consumerGroup", "billing"));
    remote.ok(define_group(json!({ "groupName": "idle" })));
    for topic in ["orders", RETRIES] {
        assert_eq!(remote.view(about(QUERY_TOPIC_CONSUME_BY_WHO, topic))["groupList"], json!(["billing"]));
    }
    let read = remote.view(Command::request(QUERY_TOPICS_BY_CONSUMER).with("group", "billing"));
    assert_eq!(read["topicList"], json!(["orders", RETRIES]));
}

#[test]
fn a_reset_goes_to_a_time_the_end_or_one_offset_and_unforced_only_back() {
    let broker = Broker::start();
    let mut remote = broker.remote();
    let times = fill(&mut remote);
    let unforced = |time| with(reset(time), "isForce", false);
    let exact = |offset| with(with(unforced(0), "queueId", 0), "offset", offset);
    for (request, offset) in
        [(reset(-1), 3), (reset(times[1]), 1), (unforced(times[2]), 1), (unforced(times[0]), 0)]
    {
        assert_eq!(remote.view(request)["offsetTable"], json!({ "orders/0": offset, "orders/1": 0 }));
        assert_eq!(remote.offset(0), Some(offset));
    }
    assert_eq!(remote.view(exact(2))["offsetTable"], json!({ "orders/0": 2 }));
    remote.refuses(exact(4), reply::SYSTEM_ERROR, "past the queue's end");
    remote.refuses(with(exact(0), "queueId", 2), reply::SYSTEM_ERROR, "no queue 2");
    remote.refuses(with(reset(0), "group", "nobody"), reply::SUBSCRIPTION_GROUP_NOT_EXIST, "nobody");
    remote.refuses(with(reset(0), "topic", "other"), reply::TOPIC_NOT_EXIST, "other");
    assert_eq!(remote.offset(0), Some(2));
}

#[test]
fn a_waiting_consumer_learns_of_a_reset_and_cannot_undo_it() {
    let broker = Broker::start();
    let (mut consumer, mut tool) = (broker.remote(), broker.remote());
    fill(&mut consumer);
    consumer.ok(heartbeat("a", "*"));
    consumer.commit(3);
    let waiting = consumer.start(held(pull("orders", 3)));
    tool.ok(reset(0));
    let moved = consumer.reply(waiting);
    assert_eq!((moved.code, moved.get("nextBeginOffset")), (reply::PULL_OFFSET_MOVED, Ok(0)));
    consumer.commit(3);
    assert_eq!(consumer.offset(0), Some(0));
    assert_eq!(keys(&tool.view(with(reset(-1), "topic", RETRIES))["offsetTable"]).len(), 2);
}
