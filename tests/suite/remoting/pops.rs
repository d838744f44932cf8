//! Pops and their handles.

use super::*;
use crate::support::Broker;
use ringmq::model::GroupChange;

const AN_HOUR: u32 = 3_600_000;

fn pop(invisible_ms: u32) -> Command {
    let request = with(in_queue(request::POP_MESSAGE, "orders", 0), "queueId", -1).with("maxMsgNums", 32);
    request.with("invisibleTime", invisible_ms).with("pollTime", 50_000).with("initMode", 1).with("exp", "*")
}

fn is_drained(remote: &mut Remote) -> bool {
    remote.call(with(pop(AN_HOUR), "pollTime", 0)).code == reply::POLLING_TIMEOUT
}

/// A request about a popped message, made from its handle as clients do.
fn about(code: i32, message: &Got) -> Command {
    let handle = &message.properties["POP_CK"];
    let topic = if handle.split(' ').nth(4) == Some("1") { "%RETRY%billing_orders" } else { "orders" };
    in_queue(code, topic, message.queue).with("offset", message.offset).with("extraInfo", handle)
}

fn hide(message: &Got, invisible_ms: u32) -> Command {
    about(request::CHANGE_MESSAGE_INVISIBLETIME, message).with("invisibleTime", invisible_ms)
}

#[test]
fn a_popped_message_that_is_never_acked_is_a_dead_letter_at_the_groups_limit() {
    let broker = Broker::start();
    broker.store("orders", 0, &["a"]);
    broker.client().create_group("billing", &[GroupChange::RetriesMax(Some(2))]).unwrap();
    let mut remote = broker.remote();
    for attempts in 0..3 {
        let got = messages(&remote.ok(pop(1))).remove(0);
        assert_eq!((&*got.body, &*got.topic, got.reconsume_times), ("a", "orders", attempts));
    }
    assert_eq!(remote.await_message(DEAD_LETTERS, 0).reconsume_times, 3);
    assert!(is_drained(&mut remote));
}

#[test]
fn a_pop_outlasts_its_connection_and_any_other_can_settle_it() {
    let mut broker = Broker::start();
    broker.store("orders", 0, &["a", "b", "c", "d"]);
    let [a, b, c, _] = &messages(&broker.remote().ok(pop(AN_HOUR)))[..] else { panic!() };
    let mut remote = broker.remote();
    assert!(is_drained(&mut remote));
    remote.ok(about(request::ACK_MESSAGE, a));
    assert_eq!(remote.call(hide(a, 0)).code, reply::NO_MESSAGE);

    remote.ok(hide(b, 0));
    let retry = messages(&remote.ok(pop(AN_HOUR))).remove(0);
    assert_eq!((&*retry.body, retry.reconsume_times), ("b", 1));
    remote.ok(about(request::ACK_MESSAGE, &retry));
    remote.ok(hide(c, 0).with("suspend", true));
    let again = messages(&remote.ok(pop(AN_HOUR))).remove(0);
    assert_eq!((&*again.body, again.reconsume_times), ("c", 0));

    let mark: u32 = c.properties["POP_CK"].split(' ').nth(3).unwrap().parse().unwrap();
    let acks = json!({"acks": [{"c": "billing", "t": "orders", "r": "0", "q": 0, "rq": mark, "pt": 0, "it": 0, "so": 1, "b": "Ag=="}]});
    remote.ok(Command::request(request::BATCH_ACK_MESSAGE).with_json(&acks));
    broker.restart();
    let mut remote = broker.remote();
    assert_eq!(bodies(&remote.ok(pop(AN_HOUR))), ["d"]);
    assert!(is_drained(&mut remote));
}

#[test]
fn a_handle_from_a_deleted_topic_acks_nothing_of_its_successor() {
    let broker = Broker::start();
    broker.store("orders", 0, &["old"]);
    let mut remote = broker.remote();
    let old = messages(&remote.ok(pop(AN_HOUR))).remove(0);
    broker.client().delete_topic("orders").unwrap();
    broker.store("orders", 0, &["new"]);
    assert_eq!(remote.call(about(request::ACK_MESSAGE, &old)).code, reply::NO_MESSAGE);
    assert_eq!(bodies(&remote.ok(pop(AN_HOUR))), ["new"]);
}

#[test]
fn an_ordered_pop_holds_its_queue_and_a_repeat_of_it_gets_the_same_messages() {
    let broker = Broker::start();
    broker.store("orders", 0, &["a", "b"]);
    let mut remote = broker.remote();
    let ordered =
        |attempt| with(pop(AN_HOUR), "maxMsgNums", 1).with("order", true).with("attemptId", attempt);
    assert_eq!(bodies(&remote.ok(ordered("1"))), ["a"]);
    assert!(is_drained(&mut remote));
    let a = messages(&remote.ok(ordered("1"))).remove(0);
    remote.ok(hide(&a, 0));
    let again = messages(&remote.ok(ordered("2"))).remove(0);
    assert_eq!((&*again.body, again.reconsume_times), ("a", 1));
    let expired = again.properties["POP_CK"].replace(&format!(" {AN_HOUR} "), " 0 ");
    assert_eq!(
        remote.call(with(about(request::ACK_MESSAGE, &again), "extraInfo", expired)).code,
        reply::NO_MESSAGE
    );
    assert!(is_drained(&mut remote));
    remote.ok(about(request::ACK_MESSAGE, &again));
    assert_eq!(bodies(&remote.ok(ordered("3"))), ["b"]);
}

#[test]
fn a_pop_is_refused_beside_a_member_that_pulls_or_filters_otherwise() {
    let broker = Broker::start();
    let (mut puller, mut popper) = (broker.remote(), broker.remote());
    puller.ok(send("a", &[("TAGS", "A")]));
    puller.ok(heartbeat("one", "A"));
    assert!(popper.call(with(pop(AN_HOUR), "exp", "A")).remark.contains("in pull mode"));
    puller.ok(Command::request(request::UNREGISTER_CLIENT).with("consumerGroup", "billing"));
    assert_eq!(bodies(&popper.ok(with(pop(AN_HOUR), "exp", "A"))), ["a"]);
    assert!(popper.call(with(pop(AN_HOUR), "exp", "B")).remark.contains("would skip messages"));
}

#[test]
fn a_group_that_is_set_to_pop_keeps_its_retries_only_from_those_who_pop() {
    let broker = Broker::start_with(&QUICK);
    let (mut puller, mut popper) = (broker.remote(), broker.remote());
    let sent = puller.ok(send("a", &[]));
    puller.ok(heartbeat("one", "*"));
    let mode = json!({"topic": "orders", "consumerGroup": "billing", "mode": "POP"});
    puller.ok(Command::request(request::SET_MESSAGE_REQUEST_MODE).with_json(&mode));
    puller.ok(push_pull("orders", 0));
    assert_eq!(broker.client().group("billing").unwrap().topics[0].members.len(), 1);
    puller.ok(Command::request(request::CONSUMER_SEND_MSG_BACK)
        .with("group", "billing")
        .with("offset", position(&sent)));
    assert_eq!(bodies(&puller.ok(held(push_pull(RETRIES, 0)))), ["a"]);

    popper.ok(heartbeat("two", "*"));
    let asking = json!({"topic": "orders", "consumerGroup": "billing", "clientId": "two"});
    let assigned: Value =
        popper.ok(Command::request(request::QUERY_ASSIGNMENT).with_json(&asking)).json().unwrap();
    assert_eq!(assigned["messageQueueAssignments"][0]["mode"], "POP");
    assert_eq!(popper.call(push_pull(RETRIES, 0)).code, reply::PULL_NOT_FOUND);
}
