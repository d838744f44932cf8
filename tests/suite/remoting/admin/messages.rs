//! Looking messages up.

use super::super::{bodies, messages, position, send, with};
use super::about;
use crate::support::Broker;
use ringmq::model::Message;
use ringmq::wire::remoting::Command;
use ringmq::wire::remoting::codes::{reply, request::*};

fn query(key: &str) -> Command {
    let query = about(QUERY_MESSAGE, "orders").with("key", key).with("maxNum", 32);
    query.with("beginTimestamp", 0).with("endTimestamp", i64::MAX)
}

#[test]
fn messages_of_either_protocol_are_found_by_key_and_by_both_ids() {
    let broker = Broker::start();
    let (mut remote, unique_key) = (broker.remote(), "7F00000102374E0E2F2A08F2708A003A");
    let sent = remote.ok(send("one", &[("KEYS", "red blue"), ("UNIQ_KEY", unique_key)]));
    remote.ok(send("two", &[("KEYS", "blue"), ("UNIQ_KEY", "odd-id")]));
    let producer = broker.client().producer("orders").open().unwrap();
    let native = producer.send(Message::new("three").key("blue")).unwrap().id.to_string();

    assert_eq!(bodies(&remote.ok(query("blue"))), ["three", "two", "one"]);
    assert_eq!(bodies(&remote.ok(with(query("blue"), "maxNum", 1))), ["three"]);
    for (key, body) in [(unique_key, "one"), ("odd-id", "two"), (&native, "three")] {
        assert_eq!(bodies(&remote.ok(query(key).with("_UNIQUE_KEY_QUERY", true))), [body]);
        assert_eq!(bodies(&remote.ok(query(key))), [body]);
    }
    let view = |offset| Command::request(VIEW_MESSAGE_BY_ID).with("offset", offset);
    let found = messages(&remote.ok(view(position(&sent)))).remove(0);
    assert_eq!([&found.topic, &found.body, &found.properties["UNIQ_KEY"]], ["orders", "one", unique_key]);
    remote.refuses(view(position(&sent) + 1), reply::SYSTEM_ERROR, "no message");
}

#[test]
fn a_search_keeps_to_its_time_and_its_topic() {
    let broker = Broker::start();
    let mut remote = broker.remote();
    let earliest = about(GET_EARLIEST_MSG_STORETIME, "orders").with("queueId", 0);
    assert_eq!(remote.ok(earliest.clone()).get("timestamp"), Ok(-1));
    remote.ok(send("one", &[("KEYS", "red")]));
    let stored_at: i64 = remote.ok(earliest).get("timestamp").unwrap();
    let exact = with(with(query("red"), "beginTimestamp", stored_at), "endTimestamp", stored_at);
    assert_eq!(bodies(&remote.ok(exact.clone())), ["one"]);
    for missing in [
        with(exact.clone(), "beginTimestamp", stored_at + 1),
        with(exact.clone(), "endTimestamp", stored_at - 1),
        with(exact, "topic", "other"),
        query("green"),
    ] {
        remote.refuses(missing, reply::QUERY_NOT_FOUND, "no message");
    }
}
