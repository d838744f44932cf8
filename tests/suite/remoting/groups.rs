//! Members, offsets, resets and locks.

use super::*;
use crate::support::{Broker, read_all, text, wait_until};
use ringmq::model::{GroupChange, Start};

#[test]
fn members_hear_of_joins_leaves_and_lost_connections() {
    let broker = Broker::start();
    broker.store("orders", 0, &["a"]);
    let [mut one, mut two, mut three] = [(); 3].map(|()| broker.remote());
    for (remote, id) in [(&mut one, "one"), (&mut two, "two"), (&mut three, "three")] {
        remote.ok(heartbeat(id, "*"));
    }
    assert_eq!(one.members(), json!(["one", "three", "two"]));
    assert_eq!(broker.client().group("billing").unwrap().topics[0].members.len(), 3);
    two.ok(Command::request(request::UNREGISTER_CLIENT)
        .with("clientID", "two")
        .with("consumerGroup", "billing"));
    drop(three);
    (0..5).for_each(|_| {
        assert_eq!(one.request(request::NOTIFY_CONSUMER_IDS_CHANGED).text("consumerGroup"), Some("billing"))
    });
    assert_eq!(one.members(), json!(["one"]));
}

#[test]
fn consumers_that_share_a_client_id_take_different_shares() {
    let broker = Broker::start();
    broker.store("orders", 0, &["a"]);
    let mut members = ["a", "twin", "twin", "twin", "z"].map(|id| (id, broker.remote()));
    members.iter_mut().for_each(|(id, remote)| _ = remote.ok(heartbeat(id, "*")));
    let places = members.map(|(id, mut remote)| {
        let mut ids: Vec<String> = serde_json::from_value(remote.members()).unwrap();
        ids.sort();
        (ids.iter().position(|own| own == id).unwrap(), ids.len(), remote)
    });
    assert_eq!(
        places.each_ref().map(|(place, count, _)| (*place, *count)),
        [0, 1, 2, 3, 4].map(|place| (place, 5))
    );
}

#[test]
fn a_filter_that_would_skip_anothers_messages_is_refused_and_a_wider_one_takes_over() {
    let broker = Broker::start();
    let [mut a, mut b, mut both] = [(); 3].map(|()| broker.remote());
    a.ok(send("a", &[("TAGS", "A")]));
    a.ok(heartbeat("a", "A"));
    b.ok(heartbeat("b", "B"));
    assert_eq!(b.members(), json!(["a"]));
    assert!(b.call(push_pull("orders", 0)).remark.contains("would skip messages"));
    assert!(broker.client().group("billing").unwrap().topics[0].refused[0].label.starts_with("b ("));
    assert_eq!(bodies(&a.ok(push_pull("orders", 0))), ["a"]);

    let waiting = a.start(held(push_pull("orders", 1)));
    both.ok(heartbeat("both", "A || B"));
    both.ok(send("b", &[("TAGS", "B")]));
    assert_eq!(a.reply(waiting).code, reply::NO_PERMISSION);
    wait_until("the old member to lose its share", || both.members() == json!(["both"]));
    assert_eq!(bodies(&both.ok(push_pull("orders", 1))), ["b"]);
}

#[test]
fn a_subscription_that_changes_skips_nothing_that_it_selects() {
    let broker = Broker::start();
    let mut remote = broker.remote();
    remote.ok(send("a", &[("TAGS", "A")]));
    remote.ok(heartbeat("one", "A"));
    let waiting = remote.start(held(push_pull("orders", 1)));
    remote.ok(heartbeat("one", "A || B"));
    remote.ok(send("b", &[("TAGS", "B")]));
    let woken = remote.reply(waiting);
    assert!(bodies(&woken) == ["b"] || woken.get("nextBeginOffset") == Ok(1), "{woken:?}");
    // A pull can be ahead of its heartbeat.
    remote.ok(send("c", &[("TAGS", "C")]));
    assert_eq!(bodies(&remote.ok(with(push_pull("orders", 1), "subVersion", 2))), ["b", "c"]);
    assert_eq!(bodies(&remote.ok(push_pull("orders", 1))), ["b"]);
}

#[test]
fn a_loosely_written_heartbeat_subscribes_and_bad_sql_is_refused() {
    let broker = Broker::start();
    let mut remote = broker.remote();
    (1..3).for_each(|number| _ = remote.ok(send(&number.to_string(), &[("n", &number.to_string())])));
    let subscription = |condition| json!({"topic": "orders", "subString": condition, "expressionType": "SQL92", "subVersion": "7", "codeSet": ["1"]});
    let consumer = json!({"groupName": "billing", "consumeType": 1, "messageModel": 1, "subscriptionDataSet": [subscription("n = 2")]});
    let body = json!({"clientID": "cpp", "consumerDataSet": [consumer], "producerDataSet": null});
    assert!(remote.ok(Command::request(request::HEART_BEAT).with_json(&body)).version >= 232);
    assert_eq!(bodies(&remote.ok(with(push_pull("orders", 0), "subVersion", 0))), ["2"]);
    let check = Command::request(request::CHECK_CLIENT_CONFIG)
        .with_json(&json!({"subscriptionData": subscription("n = ")}));
    assert_eq!(remote.call(check).code, reply::SUBSCRIPTION_PARSE_FAILED);
}

#[test]
fn an_offset_is_shared_with_native_consumers_and_outlasts_a_kill() {
    let mut broker = Broker::start();
    broker.store("orders", 0, &["a", "b", "c", "d"]);
    let mut remote = broker.remote();
    remote.commit(3);
    // An application may seek back, but a push consumer that does so has only lost its queue.
    remote.commit(1);
    remote.ok(heartbeat("one", "*"));
    remote.ok(with(push_pull("orders", 3), "sysFlag", 1).with("commitOffset", 2));
    remote.commit(0);
    broker.remote().commit(0);
    assert_eq!(remote.offset(0), Some(2));
    broker.restart();
    assert_eq!(
        Vec::from_iter(read_all(broker.client().consumer("orders").group("billing")).iter().map(text)),
        ["c", "d"]
    );
}

#[test]
fn a_reset_moves_an_online_consumer_whatever_it_goes_on_committing() {
    let mut broker = Broker::start();
    broker.store("orders", 0, &["a", "b"]);
    let mut remote = broker.remote();
    remote.ok(heartbeat("one", "*"));
    remote.commit(2);
    let waiting = remote.start(held(push_pull("orders", 2)));
    broker.client().reset_group("billing", "orders", Start::Beginning).unwrap();
    let moved = remote.reply(waiting);
    assert_eq!((moved.code, moved.get("nextBeginOffset")), (reply::PULL_OFFSET_MOVED, Ok(0)));
    broker.restart();
    let mut remote = broker.remote();
    remote.commit(2);
    assert_eq!(remote.offset(0), Some(0));
    assert_eq!(bodies(&remote.ok(push_pull("orders", 0))), ["a", "b"]);
    remote.commit(1);
    assert_eq!(remote.offset(0), Some(1));
    broker.client().configure_group("billing", &[GroupChange::Paused(true)]).unwrap();
    assert!(remote.call(push_pull("orders", 1)).remark.contains("is paused"));
}

#[test]
fn a_new_group_reads_a_queue_whole_if_it_is_empty_young_or_newer_than_the_group() {
    let mut broker = ringmq::testing::Broker::start_with(|config| config.shards = Some(3)).unwrap();
    let client = ringmq::client::blocking::Client::connect(broker.addr()).unwrap();
    let mut remote = Remote::open(&broker.server().remoting_addr().unwrap().to_string());
    let (to_queue, an_hour) = (|queue| with(with(send("x", &[]), "d", 3), "e", queue), 3_600_000);
    client.create_group("early", &[]).unwrap();
    remote.ok(to_queue(0));
    broker.step_clock(an_hour);
    remote.ok(to_queue(1));
    broker.step_clock(an_hour / 12);
    remote.ok(heartbeat("one", "*"));
    assert_eq!([0, 1, 2].map(|queue| remote.offset(queue)), [None, Some(0), Some(0)]);
    remote.ok(with(in_queue(request::QUERY_CONSUMER_OFFSET, "orders", 0), "consumerGroup", "early"));

    client.grow_topic("orders", 4).unwrap();
    (2..4).for_each(|queue| _ = remote.ok(to_queue(queue)));
    broker.step_clock(an_hour);
    assert_eq!([0, 1, 2, 3].map(|queue| remote.offset(queue)), [None, Some(0), Some(0), Some(0)]);
}

#[test]
fn a_lock_has_one_holder_even_across_a_kill() {
    let mut broker = Broker::start();
    broker.store("orders", 0, &["a"]);
    let queues = json!([{"topic": "orders", "brokerName": "broker-a", "queueId": 0}]);
    let request = |code, id| {
        Command::request(code)
            .with_json(&json!({"clientId": id, "consumerGroup": "billing", "mqSet": queues}))
    };
    let locks = |broker: &Broker, id| {
        broker.remote().ok(request(request::LOCK_BATCH_MQ, id)).json::<Value>().unwrap()["lockOKMQSet"]
            == queues
    };
    assert_eq!(["one", "two", "one"].map(|id| locks(&broker, id)), [true, false, true]);
    broker.restart();
    assert_eq!(["two", "one"].map(|id| locks(&broker, id)), [false, true]);
    let never_placed = in_queue(request::QUERY_CONSUMER_OFFSET, "orders", 0).with("setZeroIfNotFound", false);
    assert_eq!(broker.remote().call(never_placed).code, reply::QUERY_NOT_FOUND);
    broker.remote().ok(request(request::UNLOCK_BATCH_MQ, "two"));
    assert!(!locks(&broker, "two"));
    broker.remote().ok(request(request::UNLOCK_BATCH_MQ, "one"));
    assert!(locks(&broker, "two"));
}

#[test]
fn the_broker_assigns_each_member_its_share_of_the_queues() {
    let broker = Broker::start();
    let mut members = ["a", "b"].map(|id| (id, broker.remote()));
    members[0].1.ok(with(send("x", &[]), "d", 3));
    members.iter_mut().for_each(|(id, remote)| _ = remote.ok(heartbeat(id, "*")));
    for (strategy, expected) in [("AVG", [vec![0, 1], vec![2]]), ("AVG_BY_CIRCLE", [vec![0, 2], vec![1]])] {
        let shares = members.each_mut().map(|(id, remote)| {
            let body = json!({"topic": "orders", "consumerGroup": "billing", "clientId": id, "strategyName": strategy});
            let reply: Value = remote.ok(Command::request(request::QUERY_ASSIGNMENT).with_json(&body)).json().unwrap();
            Vec::from_iter(reply["messageQueueAssignments"].as_array().unwrap().iter().map(|it| it["messageQueue"]["queueId"].as_u64().unwrap()))
        });
        assert_eq!(shares, expected);
    }
}

#[test]
fn a_member_that_is_refused_on_one_topic_displaces_nobody_on_another() {
    let broker = Broker::start();
    ["orders", "refunds"].iter().for_each(|topic| broker.store(topic, 0, &["a"]));
    let heartbeat = |id, orders, refunds| {
        let subscriptions =
            json!([{"topic": "orders", "subString": orders}, {"topic": "refunds", "subString": refunds}]);
        let consumer = json!({"groupName": "billing", "subscriptionDataSet": subscriptions});
        Command::request(request::HEART_BEAT)
            .with_json(&json!({"clientID": id, "consumerDataSet": [consumer]}))
    };
    let (mut old, mut new) = (broker.remote(), broker.remote());
    old.ok(heartbeat("old", "A", "A || B"));
    new.ok(heartbeat("new", "A || B", "A"));
    old.ok(heartbeat("old", "A", "A || B"));
    assert_eq!(old.members(), json!(["old"]));
}
