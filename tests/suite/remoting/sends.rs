//! Sending and pulling, within Remoting and across protocols.

use super::*;
use crate::support::{Broker, read_all};
use ringmq::model::{Message, TopicChange};
use ringmq::wire::remoting::BatchEntry;

const KEY: &str = "7F00000102374E0E2F2A08F271500040";

#[test]
fn a_message_is_the_same_through_either_protocol_and_outlasts_a_kill() {
    let mut broker = Broker::start();
    let properties =
        [("TAGS", "paid"), ("KEYS", "a b"), ("UNIQ_KEY", KEY), ("WAIT", "true"), ("région", "eu")];
    let sent = broker.remote().ok(with(send("first", &properties), "h", -2));
    assert_eq!((sent.text("queueOffset"), sent.text("transactionId")), (Some("0"), Some(KEY)));
    let native = Message::new("second").tag("new").key("c").key("d").property("note", "x\u{2}TAGS\u{1}y");
    let receipt = broker.client().producer("orders").open().unwrap().send(native).unwrap();
    broker.restart();

    let [first, second] = &messages(&broker.remote().ok(pull("orders", 0)))[..] else { panic!() };
    assert_eq!((&*first.body, first.position, first.flag as i32), ("first", position(&sent), -2));
    properties
        .iter()
        .filter(|(name, _)| *name != "WAIT")
        .for_each(|(name, value)| assert_eq!(first.properties[*name], *value));
    assert_eq!((&*second.properties["TAGS"], &*second.properties["KEYS"], second.offset), ("new", "c d", 1));
    assert_eq!(
        (&second.properties["UNIQ_KEY"], &*second.properties["note"]),
        (&receipt.id.to_string(), "x␂TAGS\u{1}y")
    );

    let received = read_all(broker.client().consumer("orders")).remove(0);
    let read = received.message();
    assert_eq!(
        (read.id.to_string(), read.tag(), Vec::from_iter(read.keys())),
        (KEY.into(), Some("paid"), vec!["a", "b"])
    );
    assert_eq!(Vec::from_iter(read.properties()), [("région", "eu")]);
}

#[test]
fn a_unique_key_of_any_form_and_the_compression_flags_come_back_as_sent() {
    let broker = Broker::start();
    let mut remote = broker.remote();
    let keys = [format!("01{KEY}"), KEY.to_lowercase(), format!("0x{KEY}"), "order-17".into()];
    for (offset, (key, sys_flag)) in (0..).zip(keys.iter().zip([0, 0x101, 0x201, 0x301])) {
        remote.ok(with(send("x", &[("UNIQ_KEY", key)]), "f", sys_flag));
        let got = remote.await_message("orders", offset);
        assert_eq!((&got.properties["UNIQ_KEY"], got.sys_flag), (key, sys_flag));
    }
}

#[test]
fn pipelined_sends_that_make_their_topic_keep_their_order() {
    let broker = Broker::start();
    let mut remote = broker.remote();
    let sends =
        Vec::from_iter((0..200).map(|number| remote.start(with(send(&number.to_string(), &[]), "d", 4))));
    (0..)
        .zip(sends)
        .for_each(|(offset, opaque)| assert_eq!(remote.reply(opaque).get("queueOffset"), Ok(offset)));
    assert_eq!(broker.client().topic("orders").unwrap().topic.queues, 4);
}

#[test]
fn each_message_of_a_batch_has_an_id_and_a_position_of_its_own() {
    let broker = Broker::start();
    let (mut remote, mut body, text) = (broker.remote(), Vec::new(), "x".repeat(1000));
    (0..200).for_each(|flag| BatchEntry { flag, body: text.as_bytes(), properties: "" }.write(&mut body));
    let mut batch = send("", &[]).with_body(body);
    batch.code = request::SEND_BATCH_MESSAGE;
    let sent = remote.ok(batch);
    let got = messages(&remote.ok(with(pull("orders", 0), "maxMsgNums", 200).with("maxMsgBytes", 1 << 20)));
    let positions =
        sent.text("msgId").unwrap().split(',').map(|id| u64::from_str_radix(&id[16..], 16).unwrap());
    assert_eq!(
        Vec::from_iter(got.iter().map(|it| (it.flag, it.position))),
        Vec::from_iter((0..200).zip(positions))
    );
    assert_eq!(
        std::collections::BTreeSet::from_iter(got.iter().map(|it| &it.properties["UNIQ_KEY"])).len(),
        200
    );
}

#[test]
fn a_pull_past_the_end_is_corrected_to_the_end_and_one_at_the_end_waits() {
    let broker = Broker::start();
    let mut remote = broker.remote();
    remote.ok(send("a", &[("TAGS", "A")]));
    let outcome = |reply: Command| (reply.code, reply.get::<u64>("nextBeginOffset").unwrap());
    assert_eq!(outcome(remote.call(held(pull("orders", 2)))), (reply::PULL_OFFSET_MOVED, 1));
    assert_eq!(outcome(remote.call(pull("orders", 1))), (reply::PULL_NOT_FOUND, 1));
    assert_eq!(
        outcome(remote.call(with(pull("orders", 0), "subscription", "B ||"))),
        (reply::PULL_RETRY_IMMEDIATELY, 1)
    );
    let waiting =
        remote.start(held(with(with(pull("orders", 1), "expressionType", "SQL92"), "subscription", "n > 1")));
    remote.ok(send("b", &[("n", "2")]));
    assert_eq!(bodies(&remote.reply(waiting)), ["b"]);
}

#[test]
fn a_send_that_cannot_be_stored_is_refused_with_its_cause() {
    let broker = Broker::start_with(&["--max-message-size", "1KiB", "--timer-max", "1h"]);
    let mut remote = broker.remote();
    remote.ok(send("a", &[]));
    let illegal = reply::MESSAGE_ILLEGAL;
    for (request, code, cause) in [
        (with(send("a", &[]), "b", "../x.y"), illegal, "not a valid name"),
        (with(send("a", &[]), "b", "TBW102"), reply::NO_PERMISSION, "holds no messages"),
        (with(with(send("a", &[]), "b", "other"), "c", "none"), reply::TOPIC_NOT_EXIST, "no topic other"),
        (with(send("a", &[]), "e", 1), reply::SYSTEM_ERROR, "no queue 1"),
        (with(send("a", &[]), "e", "one"), illegal, "the field e"),
        (send(&"a".repeat(1025), &[]), illegal, "limit of 1024"),
        (send("a", &[("note", &"a".repeat(32_000))]), illegal, "bytes of properties"),
        (send("a", &[("TIMER_DELAY_SEC", "3601")]), illegal, "until a timer is due"),
        (send("a", &[("TIMER_DELAY_MS", "soon")]), illegal, "not a whole number"),
        (send("short", &[]).with("m", true), illegal, "ends in the middle"),
        (Command::request(9999), reply::REQUEST_CODE_NOT_SUPPORTED, "9999"),
    ] {
        let reply = remote.call(request);
        assert!(reply.code == code && reply.remark.contains(cause), "{cause}: {reply:?}");
    }
    broker.client().configure_topic("orders", &[TopicChange::Writable(false)]).unwrap();
    assert_eq!(remote.call(send("a", &[])).code, reply::NO_PERMISSION);
    assert_eq!(broker.bodies("orders"), ["a"]);
    assert_eq!(broker.client().topics().unwrap().len(), 1);
}

#[test]
fn a_broker_can_refuse_to_make_topics_and_groups() {
    let broker = Broker::start_with(&["--auto-create-topics", "false", "--auto-create-groups", "false"]);
    let mut remote = broker.remote();
    assert_eq!(remote.call(send("a", &[])).code, reply::TOPIC_NOT_EXIST);
    broker.store("orders", 0, &["a"]);
    remote.ok(heartbeat("one", "*"));
    assert_eq!(remote.call(pull("orders", 0)).code, reply::SUBSCRIPTION_GROUP_NOT_EXIST);
    remote.ok(with(pull("orders", 0), "consumerGroup", "TOOLS_CONSUMER"));
}

#[test]
fn native_properties_past_rocketmqs_limit_are_left_out_and_counted() {
    let broker = Broker::start();
    let message = Message::new("a").property("long", "x".repeat(40_000)).property("short", "y");
    broker.client().producer("orders").queue(0).open().unwrap().send(message).unwrap();
    let properties = broker.remote().await_message("orders", 0).properties;
    assert_eq!(
        (properties.get("long"), &*properties["short"], &*properties["RINGMQ_OMITTED"]),
        (None, "y", "1")
    );
}

#[test]
fn a_reply_reaches_the_producer_that_asked_and_no_other() {
    let broker = Broker::start();
    let (mut asker, mut answerer) = (broker.remote(), broker.remote());
    asker.ok(send("ping", &[("REPLY_TO_CLIENT", "asker@1")]));
    assert_eq!(answerer.await_message("orders", 0).properties["CLUSTER"], "DefaultCluster");
    let reply_to = |id| {
        let mut request = with(send("pong", &[("REPLY_TO_CLIENT", id)]), "b", "DefaultCluster_REPLY_TOPIC");
        request.code = request::SEND_REPLY_MESSAGE_V2;
        request
    };
    assert!(answerer.call(reply_to("asker@2")).remark.contains("is not connected"));
    let replying = answerer.start(reply_to("asker@1"));
    let pushed = asker.request(request::PUSH_REPLY_MESSAGE_TO_CLIENT);
    assert_eq!(pushed.body, "pong");
    let mut taken = Command::reply(reply::SUCCESS);
    taken.opaque = pushed.opaque;
    asker.write(&taken);
    assert_eq!(answerer.reply(replying).code, reply::SUCCESS);
}
