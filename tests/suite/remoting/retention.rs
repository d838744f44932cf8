//! Queues that no longer start at 0, and a full disk.

use super::{bodies, heartbeat, held, in_queue, position, pull, send, with};
use crate::support::space::fill_disk;
use crate::support::{Broker, wait_until};
use ringmq::wire::remoting::codes::{reply, request};
use ringmq::wire::remoting::{Command, StoredMessage};
use serde_json::Value;

/// A pull's code, next offset, and the queue's bounds.
fn outcome(reply: &Command) -> (i32, [u64; 3]) {
    (reply.code, ["nextBeginOffset", "minOffset", "maxOffset"].map(|field| reply.get(field).unwrap()))
}

#[test]
fn a_pull_from_before_the_start_is_moved_to_it_and_tools_see_the_start() {
    let broker = Broker::start();
    let mut remote = broker.remote();
    let figures = |remote: &mut super::Remote| {
        remote.ok(Command::request(request::GET_BROKER_RUNTIME_INFO)).json::<Value>().unwrap()["table"].take()
    };
    let gone = position(&remote.ok(send("a", &[("KEYS", "k")])));
    remote.ok(send("b", &[]));
    remote.commit(1);
    assert!(figures(&mut remote)["earliestMessageTimeStamp"].is_string());
    assert_eq!(broker.client().purge_topic("orders"), Ok(2));
    assert_eq!(outcome(&remote.call(held(pull("orders", 1)))), (reply::PULL_OFFSET_MOVED, [2, 2, 2]));
    assert_eq!(outcome(&remote.call(pull("orders", 2))), (reply::PULL_NOT_FOUND, [2, 2, 2]));
    let ask = |code| in_queue(code, "orders", 0);
    assert_eq!(remote.ok(ask(request::GET_EARLIEST_MSG_STORETIME)).get("timestamp"), Ok(-1));
    assert!(figures(&mut remote)["earliestMessageTimeStamp"].is_null());

    remote.ok(send("c", &[]));
    for offset in [-1, 0, 1] {
        let moved = remote.call(with(pull("orders", 0), "queueOffset", offset));
        assert_eq!((outcome(&moved), moved.body.len()), ((reply::PULL_OFFSET_MOVED, [2, 2, 3]), 0));
    }
    let pulled = remote.call(pull("orders", 2));
    assert_eq!((outcome(&pulled), bodies(&pulled)), ((reply::SUCCESS, [3, 2, 3]), vec!["c".into()]));
    remote.ok(heartbeat("a", "*"));
    assert_eq!(remote.offset(0), Some(2));
    // As in RocketMQ, a new group's consumers choose where to start once something has expired.
    let newcomer = with(ask(request::QUERY_CONSUMER_OFFSET), "consumerGroup", "new");
    assert_eq!(remote.call(newcomer).code, reply::QUERY_NOT_FOUND);
    for request in
        [ask(request::GET_MIN_OFFSET), ask(request::SEARCH_OFFSET_BY_TIMESTAMP).with("timestamp", 0)]
    {
        assert_eq!(remote.ok(request).get("offset"), Ok(2));
    }

    let stored_at = StoredMessage::read(&mut &pulled.body[..]).unwrap().stored_at;
    assert_eq!(remote.ok(ask(request::GET_EARLIEST_MSG_STORETIME)).get("timestamp"), Ok(stored_at));
    let queues = remote.ok(ask(request::GET_TOPIC_STATS_INFO)).body;
    assert!(str::from_utf8(&queues).unwrap().contains(r#""minOffset":2"#), "{queues:?}");
    let by_key = ask(request::QUERY_MESSAGE).with("key", "k").with("maxNum", 8);
    assert_eq!(remote.call(by_key).code, reply::QUERY_NOT_FOUND);
    let by_position = remote.call(Command::request(request::VIEW_MESSAGE_BY_ID).with("offset", gone));
    assert_eq!((by_position.code, by_position.body.len()), (reply::SYSTEM_ERROR, 0));
}

#[test]
fn a_full_disk_is_a_service_that_is_not_available_until_the_group_commits() {
    let broker = Broker::start_with(&["--disk-limit", "32MiB"]);
    let mut remote = broker.remote();
    remote.ok(send("first", &[]));
    remote.commit(0);
    let end = fill_disk(&broker.client(), "orders").0 + 1;
    for properties in [&[][..], &[("DELAY", "1")], &[("TRAN_MSG", "true"), ("PGROUP", "shop")]] {
        let refused = remote.call(send("more", properties));
        assert_eq!(refused.code, reply::SERVICE_NOT_AVAILABLE, "{}", refused.remark);
        assert!(
            refused.remark.contains("orders") && refused.remark.contains("billing"),
            "{}",
            refused.remark
        );
    }
    remote.ok(with(send("fine", &[]), "b", "quiet"));
    let figures = remote.ok(Command::request(request::GET_BROKER_RUNTIME_INFO)).json::<Value>().unwrap();
    assert!(figures["table"]["commitLogDiskRatio"].as_str().unwrap().parse::<f64>().unwrap() > 0.5);

    assert_eq!(bodies(&remote.ok(pull("orders", 0)))[0], "first");
    remote.commit(end);
    wait_until("sends to resume", || remote.call(send("again", &[])).code == reply::SUCCESS);
    assert_eq!(remote.await_message("orders", end).body, "again");
}
