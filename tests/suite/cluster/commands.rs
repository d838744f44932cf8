//! `--namesrv` and `--broker`.

use super::{Site, sorted};
use crate::support::{Process, ringmq, wait_until, words};
use ringmq::model::ErrorCode;
use ringmq::wire::remoting::codes::{reply, request};
use ringmq::wire::remoting::routes::{BrokerData, Clusters, Route};
use ringmq::wire::remoting::{Command, frame_len};
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

fn field(array: &Value, name: &str) -> Value {
    array.as_array().unwrap().iter().map(|object| object[name].clone()).collect()
}

#[test]
fn commands_work_on_every_broker_or_on_the_one_that_is_picked() {
    let (site, a, mut b) = Site::start();
    let both = json!(["broker-a", "broker-b"]);
    assert_eq!(field(&site.run(&["topic", "create", "t", "--queues", "2", "--json"]).json(), "broker"), both);
    site.run(&["topic", "create", "t"]).assert_error("topic t exists");
    Process::run(&mut site.command(&["produce", "t"]), b"1\n2\n3\n4\n").success();
    let listed = site.run(&["topic", "list"]).success();
    assert_eq!(words(&listed)[1..], [["broker-a", "t", "2", "2"], ["broker-b", "t", "2", "2"]]);
    assert_eq!(field(&site.run(&["status", "--json"]).json(), "broker"), both);

    site.run(&["topic", "set", "t", "--writable", "false", "--broker", "broker-a"]).success();
    assert_eq!(field(&site.run(&["topic", "show", "t", "--json"]).json(), "writable"), json!([false, true]));
    let shown = site.run(&["topic", "describe", "t"]).success();
    assert!(shown.starts_with("topic t: 4 messages on 2 brokers; keys go to broker-a,broker-b"), "{shown}");
    assert!(shown.contains("readable, not writable"), "{shown}");
    let ticket = site.run(&["produce", "t", "later", "--after", "1h", "--json"]).json()["ticket"].take();
    let ticket = ticket.as_str().unwrap();
    assert!(ticket.ends_with("@broker-b"), "{ticket}");
    a.broker.run(&["timer", "cancel", ticket, "--force"]).assert_error("could not be cancelled");
    site.run(&["timer", "cancel", ticket, "--force"]).success();

    site.run(&["group", "create", "g", "--retries", "0"]).success();
    let failed = site.run(&["consume", "t", "-g", "g", "--exec", "echo $RINGMQ_BROKER; false"]).success();
    assert_eq!(sorted(failed.lines()), ["broker-a", "broker-a", "broker-b", "broker-b"]);
    let letters = || site.run(&["dlq", "list", "g", "--json"]).json();
    wait_until("the dead letters", || letters().as_array().unwrap().len() == 4);
    let last = letters()[3].take();
    let found = site.run(&["message", "get", last["id"].as_str().unwrap(), "--json"]).json();
    assert_eq!((field(&found, "broker"), &last["broker"]), (json!(["broker-b"]), &both[1]));
    assert_eq!(site.run(&["dlq", "redrive", "g", "--all", "--json"]).json()["redriven"], 4);
    let redriven = site.run(&["consume", "t", "-g", "g", "-n", "4", "-f"]).success();
    assert_eq!(sorted(redriven.lines()), ["1", "2", "3", "4"]);
    let reset = site.run(&["group", "reset", "g", "--to", "beginning", "--force"]).success();
    assert!(reset.starts_with("group g: 4 messages behind on 2 brokers"), "{reset}");

    site.kill(&mut b);
    let (read, shown) = (site.run(&["consume", "t"]), site.run(&["group", "show", "g"]));
    for partial in [&read, &shown] {
        assert!(partial.stderr.contains("broker broker-b has part of topic t"), "{}", partial.stderr);
    }
    shown.success();
    read.assert_error("topic t was not read on broker broker-b");
    assert_eq!(str::from_utf8(&read.stdout).unwrap().lines().count(), 2);
    site.run(&["status", "--broker", "broker-b"]).assert_error("no name server lists broker broker-b");
    site.run(&["group", "pause", "g"]).assert_error("broker broker-b is away");
    assert!(a.broker.client().group("g").unwrap().settings.paused);
    site.run(&["topic", "set", "t", "--key-brokers", "broker-a", "--writable", "--force"]).success();
    assert_eq!(site.run(&["produce", "t", "x", "--key", "k", "--json"]).json()["broker"], "broker-a");
    site.run(&["topic", "delete", "t", "--force"]).success();
    assert_eq!(a.broker.client().topic("t").unwrap_err().code(), ErrorCode::UnknownTopic);
}

#[test]
fn a_flag_wins_over_the_other_ones_variable_and_one_name_server_is_enough() {
    let (mut site, a, _b) = Site::start();
    assert!(site.run(&["status", "--json", "--addr", a.broker.addr()]).json().is_object());
    assert!(site.run(&["topic", "--addr", a.broker.addr(), "list"]).success().starts_with("TOPIC"));
    let both = site.run(&["topic", "list", "--addr", a.broker.addr(), "--namesrv", &site.list]);
    assert_eq!(both.status.code(), Some(2), "{}", both.stderr);
    a.broker.run(&["status", "--broker", "broker-a"]).assert_error("--namesrv");
    site.run(&["status", "--namesrv", "localhost"]).assert_error("not a list of name servers");

    drop(site.name_servers.remove(0));
    let statuses = a.broker.run(&["status", "--json", "--namesrv", &site.list.replace(';', ", ")]).json();
    assert_eq!(field(&statuses, "broker"), json!(["broker-a", "broker-b"]));
}

/// Answers Remoting, and like RocketMQ hangs up on anything else, once it has 12 bytes. As a name server
/// it has `old` on itself alone, and every other topic on `ringmq_addr` too.
fn serve_as_rocketmq(mut socket: TcpStream, ringmq_addr: &str) -> Option<()> {
    let mut frame = vec![0; 12];
    socket.read_exact(&mut frame).ok()?;
    frame.resize(frame_len(&frame).ok()??, 0);
    socket.read_exact(&mut frame[12..]).ok()?;
    let asked = Command::read(&frame.into()).ok()?;
    let brokers = [("rocket", socket.local_addr().ok()?.to_string()), ("broker-a", ringmq_addr.into())].map(
        |(name, addr)| BrokerData { addrs: [(0, addr)].into(), name: name.into(), ..Default::default() },
    );
    let (mut answer, mut bytes) = (Command::reply(reply::SUCCESS), Vec::new());
    answer = if asked.code == request::GET_ROUTEINFO_BY_TOPIC {
        let count = if asked.text("topic") == Some("old") { 1 } else { 2 };
        answer.with_json(&Route { brokers: brokers[..count].into(), ..Route::default() })
    } else {
        answer.with_json(&Clusters {
            brokers: brokers.map(|it| (it.name.clone(), it)).into(),
            ..Default::default()
        })
    };
    answer.write(&mut bytes);
    socket.write_all(&bytes).ok()
}

#[test]
fn a_rocketmq_broker_in_a_route_is_named_once_and_left_out() {
    let broker = crate::support::Broker::start();
    broker.store("t", 0, &["first"]);
    let (listener, addr) = (TcpListener::bind("127.0.0.1:0").unwrap(), broker.remoting_addr());
    let list = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || listener.incoming().flatten().for_each(|it| _ = serve_as_rocketmq(it, &addr)));
    let run = |args: &[&str]| Process::run(ringmq(args).args(["--namesrv", &list]), b"");

    let produced = run(&["produce", "t", "second", "--key", "k"]);
    assert_eq!(produced.stderr.matches("is RocketMQ").count(), 1, "{}", produced.stderr);
    produced.success();
    assert_eq!(sorted(run(&["consume", "t"]).success().lines()), ["first", "second"]);
    run(&["produce", "old", "no"]).assert_error("topic old is only on RocketMQ's rocket");
    assert_eq!(broker.client().topics().unwrap().len(), 1);
}
