//! Where a broker listens, and what it tells clients of that.

use super::*;
use crate::support::{Broker, PATIENCE, Process, ringmq, scratch_dir};
use ringmq::client::blocking::Client;
use ringmq::wire::remoting::routes::Route;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

fn route(broker: &Broker, topic: &str) -> Option<Route> {
    let reply = Remote::open(&broker.namesrv_addr()).call(Route::request(topic));
    (reply.code != reply::TOPIC_NOT_EXIST).then(|| Route::read(&reply).unwrap())
}

#[test]
fn routes_and_message_ids_carry_the_advertised_address() {
    let broker = Broker::start_with(&["--advertise", "localhost:4242"]);
    let mut remote = broker.remote();
    assert!(remote.ok(send("a", &[])).text("msgId").unwrap().starts_with("7F00000100001092"));
    assert_eq!(remote.await_message("orders", 0).store_host, "127.0.0.1:4242");
    assert_eq!(route(&broker, "orders").unwrap().master("broker-a"), Some("localhost:4242"));
}

#[test]
fn a_route_follows_its_topic_at_once_and_the_implicit_topics_have_one() {
    let mut broker = Broker::start();
    let queues = |broker: &Broker, topic| {
        route(broker, topic).map(|route| (route.queues[0].write_queues, route.queues[0].perm))
    };
    assert_eq!((queues(&broker, "orders"), queues(&broker, "TBW102")), (None, Some((8, 7))));
    ["DefaultCluster", "broker-a", "DefaultCluster_REPLY_TOPIC", "RMQ_SYS_TRACE_TOPIC"]
        .iter()
        .for_each(|topic| assert_eq!(queues(&broker, topic), Some((1, 6))));
    // The address in a route takes the native protocol too.
    Client::connect(broker.remoting_addr()).unwrap().create_topic("orders", Some(3)).unwrap();
    assert_eq!(queues(&broker, "orders"), Some((3, 6)));
    broker.remote().ok(heartbeat("one", "*"));
    broker.restart();
    assert_eq!((queues(&broker, "orders"), queues(&broker, RETRIES)), (Some((3, 6)), Some((2, 6))));
    broker.client().delete_topic("orders").unwrap();
    assert_eq!(queues(&broker, "orders"), None);
    broker.client().create_group("native", &[]).unwrap();
    assert_eq!(queues(&broker, "%RETRY%native"), Some((2, 6)));
    broker.client().delete_group("native").unwrap();
    assert_eq!(queues(&broker, "%RETRY%native"), None);
}

#[test]
fn a_binary_header_is_answered_and_a_broken_frame_ends_only_its_own_connection() {
    let broker = Broker::start();
    let mut other = broker.remote();
    let open = |bytes: &[u8]| {
        let mut socket = TcpStream::connect(broker.remoting_addr()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(bytes).and_then(|()| socket.shutdown(std::net::Shutdown::Write)).unwrap();
        let mut answer = Vec::new();
        socket.read_to_end(&mut answer).unwrap();
        answer
    };
    let unknown_code = b"\0\0\0\x19\x01\0\0\x15\x27\x0f\x09\x01\x3d\0\0\0\x05\0\0\0\0\0\0\0\0\0\0\0\0";
    let reply = Command::read(&open(unknown_code).into()).unwrap();
    assert_eq!((reply.code, reply.opaque), (reply::REQUEST_CODE_NOT_SUPPORTED, 5));
    for broken in
        [&b"\x01\0\0\0"[..], b"\0\0\0\x06\0\0\0\x02{]", b"\0\0\0\x04\x07\0\0\0", b"\0\0\0\x04\0\0\0\x09"]
    {
        assert_eq!(open(broken), b"");
    }
    other.ok(send("a", &[]));
}

#[test]
fn a_port_that_is_taken_or_an_address_that_clients_cannot_use_stops_the_start() {
    let (taken, dir) = (TcpListener::bind("127.0.0.1:0").unwrap(), scratch_dir());
    let (addr, port) =
        (taken.local_addr().unwrap().to_string(), taken.local_addr().unwrap().port().to_string());
    for (args, advice) in [
        (&["--remoting", &addr][..], "another with --remoting"),
        (&["--vip-port", &port], "another with --vip-port"),
        (&["--namesrv-listen", &addr], "another with --namesrv-listen"),
        (&["--advertise", "0.0.0.0:10911"], "--advertise must give the HOST:PORT"),
        (&["--remoting", "off", "--namesrv", &addr], "cannot be off with a name server"),
    ] {
        let mut serve = ringmq(&["serve", "--listen", "127.0.0.1:0", "--data-dir"]);
        let ended = Process::run(serve.arg(dir.path().join("data")).args(args), b"");
        assert!(ended.stderr.contains(advice), "{args:?}: {}", ended.stderr);
    }
    assert!(!dir.path().join("data").exists());
    assert!(!Broker::start_with(&["--remoting", "off"]).process.stdout().contains("remoting="));
}
