//! How a broker keeps name servers told.

use super::fixtures::{Line, ROUTE, StandIn, name, name_server, registrar};
use crate::support::{wait_for, wait_until};
use futures_lite::future::block_on;
use ringmq::namesrv::{BrokerIdentity, NameServer, Registrar, TopicRoute};
use ringmq::wire::remoting::Command;
use ringmq::wire::remoting::codes::{reply, request::*};
use ringmq::wire::remoting::routes::{Route, TopicList};
use serde_json::{Value, json};
use std::net::TcpListener;
use std::slice;

#[test]
fn the_own_name_server_has_a_change_when_the_call_returns() {
    let server = name_server();
    let (broker, mut line) = (registrar("a", Some(&server), &[], &["x", "y"]), Line::to(server.addr()));
    broker.set_topic(&name("z"), Some(ROUTE));
    broker.set_topic(&name("x"), None);
    assert_eq!(["x", "y", "z"].map(|topic| line.shares(topic).concat()), ["", "a6", "a6"]);
    broker.replace_topics(vec![(name("z"), TopicRoute { perm: 4, ..ROUTE })]);
    assert_eq!(["y", "z"].map(|topic| line.shares(topic).concat()), ["", "a4"]);
    assert_eq!(block_on(broker.route(&name("z"))), line.route("z"));
    broker.stop();
    broker.replace_topics(vec![(name("z"), ROUTE)]);
    assert_eq!(line.route("z"), None);
}

#[test]
fn a_topic_spans_brokers_and_leaves_them_one_by_one() {
    let (servers, mute) = ([name_server(), name_server()], TcpListener::bind("127.0.0.1:0").unwrap());
    let addrs =
        [mute.local_addr().unwrap(), servers[0].addr(), servers[1].addr()].map(|addr| addr.to_string());
    let [a, b] = ["a", "b"].map(|broker| registrar(broker, None, &addrs, &["t"]));
    let all_say = |shares: &str| {
        for mut line in servers.iter().map(|server| Line::to(server.addr())) {
            wait_until(shares, || line.shares("t").concat() == shares);
        }
    };
    all_say("a6b6");
    assert_eq!(wait_for("a route", || block_on(a.route(&name("t")))).brokers.len(), 2);
    a.set_topic(&name("t"), None);
    all_say("b6");
    b.replace_topics(vec![(name("t"), TopicRoute { perm: 4, ..ROUTE })]);
    a.set_topic(&name("t"), Some(ROUTE));
    all_say("a6b4");
    drop(b);
    all_say("a6");
}

#[test]
fn a_name_server_that_restarts_is_told_everything() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = NameServer::start(listener.try_clone().unwrap()).unwrap();
    let addr = server.addr().to_string();
    let broker = registrar("a", None, slice::from_ref(&addr), &["kept", "deleted"]);
    let route = wait_for("the registration", || block_on(broker.route(&name("kept"))));
    drop(server);
    assert_eq!(block_on(broker.route(&name("kept"))), Some(route), "it remembers");
    broker.set_topic(&name("deleted"), None);
    broker.set_topic(&name("new"), Some(ROUTE));

    let (_server, mut line) = (NameServer::start(listener).unwrap(), Line::to(&addr));
    wait_until("the new registration", || line.route("new").is_some());
    assert_eq!(["kept", "deleted"].map(|topic| line.shares(topic).concat()), ["a6", ""]);
}

#[test]
fn keys_keep_their_queues_while_a_broker_of_an_ordered_topic_is_down() {
    let server = name_server();
    let (addrs, mut line) = ([server.addr().to_string()], Line::to(server.addr()));
    let [a, b] = ["a", "b"].map(|broker| registrar(broker, None, &addrs, &["plain"]));
    wait_until("both brokers", || line.shares("plain").len() == 2);
    [&a, &b]
        .iter()
        .for_each(|broker| broker.set_topic(&name("t"), Some(TopicRoute { is_ordered: true, ..ROUTE })));
    wait_until("both shares", || line.shares("t").len() == 2);
    drop(a);
    wait_until("one broker", || line.shares("plain") == ["b6"]);
    let route = line.route("t").unwrap();
    assert_eq!(
        (route.order_topic_conf.as_deref(), route.master("a")),
        (Some("a:4;b:4"), Some("a.invalid:1"))
    );
    assert_eq!(line.shares("t"), ["a6", "b6"]);
}

#[test]
fn a_broker_registers_nowhere_while_any_name_server_shows_another_of_its_name() {
    let (server, [own, other]) = (name_server(), [name_server(), name_server()]);
    let mut unaware = [&own, &other].map(|server| Line::to(server.addr()));
    let mut line = Line::to(server.addr());
    let holder = registrar("a", None, &[server.addr().to_string()], &["first"]);
    wait_until("the first broker", || line.route("first").is_some());
    let mut upstream = Line::to(server.addr());
    let relay = StandIn::start(move |request| upstream.call(request.clone()));
    let identity = BrokerIdentity { cluster: name("c"), name: name("a"), addr: "second.invalid:1".into() };
    let namesake =
        Registrar::start(identity, Some(&own), &[other.addr().to_string(), relay.addr.clone()]).unwrap();
    namesake.replace_topics(vec![(name("second"), ROUTE)]);
    wait_until("a second try", || relay.requests().len() >= 2);
    assert_eq!((line.route("first").unwrap().master("a"), line.route("second")), (Some("a.invalid:1"), None));
    assert!(unaware.iter_mut().all(|line| line.route("second").is_none()));
    drop(holder);
    for line in unaware.iter_mut().chain([&mut line]) {
        wait_until("the second broker", || line.route("second").is_some());
    }
}

#[test]
fn sixty_thousand_topics_are_routable_and_one_more_does_not_resend_them() {
    let server = name_server();
    let (mut line, mut upstream) = (Line::to(server.addr()), Line::to(server.addr()));
    let relay = StandIn::start(move |request| upstream.call(request.clone()));
    // So long that one frame cannot hold them.
    let topics: Vec<_> = (0..60_000).map(|number| format!("{number:0127}")).collect();
    let broker = registrar(
        "a",
        None,
        slice::from_ref(&relay.addr),
        &Vec::from_iter(topics.iter().map(String::as_str)),
    );
    wait_until("the first part", || relay.requests().iter().any(|request| request.code == REGISTER_BROKER));
    broker.set_topic(&name("one-more"), Some(ROUTE));
    wait_until("the new topic", || line.route("one-more").is_some());

    let listed: TopicList = line.call(Command::request(GET_ALL_TOPIC_LIST_FROM_NAMESERVER)).json().unwrap();
    assert_eq!(listed.topics.len(), 60_001);
    assert!(topics.iter().step_by(499).all(|topic| line.shares(topic) == ["a6"]));
    let carrier = wait_for("its request", || {
        relay.requests().into_iter().find(|it| it.text("topic") == Some("one-more"))
    });
    assert!(carrier.body.len() < 1000);
}

/// Stands in for a RocketMQ name server, where `shared` is also on another broker. Those keep a broker in
/// a route though it has no queues.
fn rocketmq(release: i32) -> StandIn {
    StandIn::start(move |request| {
        let mut route = json!({
            "brokerDatas": [{ "brokerName": "a", "cluster": "c", "brokerAddrs": { "0": "a.invalid:1" } }],
            "queueDatas": [{ "brokerName": "a" }],
        });
        if request.text("topic") == Some("shared") {
            route["queueDatas"]
                .as_array_mut()
                .unwrap()
                .push(json!({ "brokerName": "b", "readQueueNums": 1 }));
        }
        let mut answer = Command::reply(reply::SUCCESS).with_json(&route);
        answer.version = release;
        answer
    })
}

#[test]
fn rocketmqs_name_server_is_told_to_delete_only_what_no_other_broker_has() {
    let server = rocketmq(515);
    let broker = registrar("a", None, slice::from_ref(&server.addr), &["shared", "alone"]);
    let asked =
        |code, topic| server.requests().into_iter().find(|it| (it.code, it.text("topic")) == (code, topic));
    wait_for("the registration", || asked(REGISTER_BROKER, None));
    broker.set_topic(&name("shared"), None);
    let emptied = wait_for("the change", || asked(REGISTER_TOPIC_IN_NAMESRV, Some("shared")));
    let queues = Route::read(&emptied).unwrap().queues.remove(0);
    assert_eq!((queues.perm, queues.read_queues, queues.write_queues), (0, 0, 0));
    broker.set_topic(&name("alone"), None);
    let deletion = wait_for("the deletion", || asked(DELETE_TOPIC_IN_NAMESRV, Some("alone")));
    assert_eq!(
        (deletion.text("clusterName"), asked(DELETE_TOPIC_IN_NAMESRV, Some("shared"))),
        (Some("c"), None)
    );
    broker.stop();
    wait_for("the farewell", || asked(UNREGISTER_BROKER, None));
}

#[test]
fn an_old_name_server_gets_each_change_as_a_registration_of_a_new_version() {
    let server = rocketmq(409);
    let broker = registrar("a", None, slice::from_ref(&server.addr), &["first"]);
    let registrations = |count| {
        let all = server.requests().into_iter().filter(|request| request.code == REGISTER_BROKER);
        let bodies =
            all.map(|request| request.json::<Value>().unwrap()["topicConfigSerializeWrapper"].take());
        Some(Vec::from_iter(bodies)).filter(|bodies| bodies.len() >= count)
    };
    let opening = wait_for("the registration", || registrations(2));
    assert_eq!(opening[0]["topicConfigTable"], json!({}), "a first one with a single topic would be refused");
    broker.set_topic(&name("second"), Some(ROUTE));
    let change = wait_for("the change", || registrations(3)).remove(2);
    let topic =
        json!({ "topicName": "second", "readQueueNums": 4, "writeQueueNums": 4, "perm": 6, "order": false });
    assert_eq!(change["topicConfigTable"], json!({ "second": topic }));
    assert_ne!(change["dataVersion"], opening[1]["dataVersion"]);
}
