//! What a name server answers to RocketMQ's brokers, clients and tools.

use super::fixtures::{Line, name_server, registrar};
use crate::support::{Process, ringmq, wait_for, wait_until};
use ringmq::wire::remoting::Command;
use ringmq::wire::remoting::codes::{reply, request::*};
use ringmq::wire::remoting::routes::{Clusters, TopicList};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::io::Write;

fn from_rocketmq(code: i32, id: u32) -> Command {
    let request = Command::request(code).with("clusterName", "old").with("brokerName", "rmq.1");
    request.with("brokerId", id).with("brokerAddr", format_args!("192.0.2.{id}:10911"))
}

/// In the form that a RocketMQ broker sends, bare keys and all.
fn registration(id: u32) -> Command {
    let body = r#"{"filterServerList":[],"topicConfigSerializeWrapper":{
        "dataVersion":{"counter":5,"stateVersion":0,"timestamp":7},"topicQueueMappingInfoMap":{"s":{"currIdMap":{0:0}}},
        "topicConfigTable":{"orders":{"attributes":{},"order":false,"perm":6,"readQueueNums":8,
        "topicFilterType":"SINGLE_TAG","topicName":"orders","topicSysFlag":0,"writeQueueNums":2}}}}"#;
    from_rocketmq(REGISTER_BROKER, id)
        .with("haServerAddr", format_args!("192.0.2.{id}:10912"))
        .with_body(body)
}

#[test]
fn a_rocketmq_master_and_its_slave_register_and_leave() {
    let server = name_server();
    let [mut master, mut slave, mut client] = [(); 3].map(|()| Line::to(server.addr()));
    assert_eq!(master.call(registration(0)).code, reply::SUCCESS);
    let told = slave.call(registration(1));
    assert_eq!(
        [told.text("masterAddr"), told.text("haServerAddr")],
        [Some("192.0.2.0:10911"), Some("192.0.2.0:10912")]
    );

    let route = client.route("orders").unwrap();
    assert_eq!(
        (route.queues[0].read_queues, route.queues[0].write_queues, route.brokers[0].addrs.len()),
        (8, 2, 2)
    );
    let members: Value = client.call(from_rocketmq(GET_BROKER_MEMBER_GROUP, 0)).json().unwrap();
    assert_eq!(members["brokerMemberGroup"]["brokerAddrs"]["1"], "192.0.2.1:10911");
    for (counter, changed) in [(5, "false"), (6, "true")] {
        let query =
            from_rocketmq(QUERY_DATA_VERSION, 0).with_json(&json!({ "counter": counter, "timestamp": 7 }));
        assert_eq!(master.call(query).text("changed"), Some(changed));
    }

    drop(master);
    wait_until("the master to be dropped", || client.route("orders").unwrap().master("rmq.1").is_none());
    assert_eq!(slave.call(from_rocketmq(UNREGISTER_BROKER, 1)).code, reply::SUCCESS);
    assert_eq!(client.route("orders"), None);
}

#[test]
fn tools_list_close_and_delete_topics() {
    let server = name_server();
    let (_own, mut line) = (registrar("a", Some(&server), &[], &["orders", "ours"]), Line::to(server.addr()));
    line.call(registration(0));
    let mut list = |request| {
        let mut topics = line.call(request).json::<TopicList>().unwrap().topics;
        topics.sort();
        topics
    };
    assert_eq!(list(Command::request(GET_ALL_TOPIC_LIST_FROM_NAMESERVER)), ["orders", "ours"]);
    assert_eq!(list(Command::request(GET_TOPICS_BY_CLUSTER).with("cluster", "old")), ["orders"]);
    assert_eq!(list(Command::request(GET_SYSTEM_TOPIC_LIST_FROM_NS)), ["a", "c", "old", "rmq.1"]);
    assert_eq!(
        Clusters::read(&line.call(Clusters::request())).unwrap().brokers["a"].master(),
        Some("a.invalid:1")
    );

    let wiped = line.call(Command::request(WIPE_WRITE_PERM_OF_BROKER).with("brokerName", "a"));
    assert_eq!((wiped.get("wipeTopicCount"), line.shares("orders").join(" ")), (Ok(2), "a4 rmq.16".into()));
    let added = line.call(Command::request(ADD_WRITE_PERM_OF_BROKER).with("brokerName", "a"));
    line.call(Command::request(DELETE_TOPIC_IN_NAMESRV).with("topic", "orders").with("clusterName", "old"));
    assert_eq!((added.get("addTopicCount"), line.shares("orders").join(" ")), (Ok(2), "a6".into()));
    assert_eq!(
        line.call(Command::request(DELETE_TOPIC_IN_NAMESRV).with("topic", "absent")).code,
        reply::SUCCESS
    );
}

#[test]
fn values_are_kept_until_they_are_deleted() {
    let server = name_server();
    let mut line = Line::to(server.addr());
    let mut call =
        |code| line.call(Command::request(code).with("namespace", "n").with("key", "k").with("value", "v"));
    assert_eq!([GET_KV_CONFIG, DELETE_KV_CONFIG, PUT_KV_CONFIG].map(|code| call(code).code), [22, 0, 0]);
    assert_eq!(call(GET_KV_CONFIG).text("value"), Some("v"));
    assert_eq!(call(GET_KVLIST_BY_NAMESPACE).json(), Ok(json!({ "table": { "k": "v" } })));
    let afterwards = [DELETE_KV_CONFIG, GET_KV_CONFIG, GET_KVLIST_BY_NAMESPACE];
    assert_eq!(afterwards.map(|code| call(code).code), [0, 22, 22]);
}

#[test]
fn a_bad_request_is_answered_and_a_bad_frame_ends_only_its_connection() {
    let server = name_server();
    let mut line = Line::to(server.addr());
    line.send(&Command::one_way(9999)).unwrap();
    for (mut request, code, cause) in [
        (Command::request(318).with_body("kvConfigPath=elsewhere"), 3, "318 not supported"),
        (Command::request(GET_ROUTEINFO_BY_TOPIC), 1, "topic is missing"),
        (registration(0).with_body("{"), 1, "the body is wrong"),
        (registration(0).with_body(&b"\x78\xda"[..]), 1, "the compressed body is wrong"),
    ] {
        request.opaque = 77;
        let answer = line.call(request);
        assert!((answer.code, answer.opaque) == (code, 77) && answer.remark.contains(cause), "{answer:?}");
    }
    for garbage in [&b"GET "[..], b"\0\0\0\x05\0\0\0\x01{"] {
        let mut other = Line::to(server.addr());
        other.0.write_all(garbage).unwrap();
        assert_eq!(other.receive().unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    }
    assert_eq!(line.route("orders"), None);
}

#[test]
fn the_command_serves_until_it_is_told_to_stop() {
    let mut process = Process::spawn(&mut ringmq(&["namesrv", "--listen", "127.0.0.1:0"]));
    let addr = wait_for("the name server to be ready", || {
        Some(process.stdout().strip_prefix("ringmq ready namesrv=")?.strip_suffix('\n')?.to_owned())
    });
    assert_eq!(Line::to(&addr).route("orders"), None);
    Process::run(&mut ringmq(&["namesrv", "--listen", &addr]), b"").assert_error("--listen");
    process.signal(Signal::TERM);
    assert_eq!(process.finish().success().lines().count(), 1);
}
