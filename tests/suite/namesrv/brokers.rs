//! Real brokers and their name servers.

use super::fixtures::{Line, name_server};
use crate::support::{Broker, wait_until};
use ringmq::client::blocking::Cluster;
use ringmq::model::{Message, TopicChange};
use ringmq::wire::remoting::routes::Clusters;

#[test]
fn a_broker_runs_its_own_name_server_which_gives_the_advertised_address() {
    let broker = Broker::start_with(&["--advertise", "localhost:7", "--default-queues", "5"]);
    let mut line = Line::to(broker.namesrv_addr());
    broker.client().create_topic("orders", None).unwrap();
    wait_until("the route", || line.route("orders").is_some());
    let route = line.route("orders").unwrap();
    assert_eq!((route.master("broker-a"), route.queues[0].write_queues), (Some("localhost:7"), 5));
}

#[test]
fn brokers_come_and_go_on_every_name_server() {
    let servers = [name_server(), name_server()];
    let list = format!("{};{}", servers[0].addr(), servers[1].addr());
    let [mut a, mut b] =
        ["a", "b"].map(|name| Broker::start_with(&["--namesrv", &list, "--broker-name", name]));
    assert!(!a.process.stdout().contains("namesrv="));
    let all_say = |shares: &str| {
        for mut line in servers.iter().map(|server| Line::to(server.addr())) {
            wait_until(shares, || line.shares("orders").concat() == shares);
        }
    };
    for broker in [&a, &b] {
        broker.client().create_topic("orders", None).unwrap();
    }
    all_say("a6b6");
    a.kill();
    all_say("b6");
    a.restart();
    all_say("a6b6");
    b.terminate().success();
    all_say("a6");
    let mut line = Line::to(servers[0].addr());
    let brokers = Clusters::read(&line.call(Clusters::request())).unwrap().brokers;
    assert_eq!((brokers.len(), brokers["a"].master()), (1, Some(&*a.remoting_addr())));
    a.run(&["topic", "delete", "orders", "--force"]).success();
    all_say("");
}

#[test]
fn a_native_producer_avoids_a_dead_broker_that_an_ordered_route_still_lists() {
    let server = name_server();
    let (addr, mut line) = (server.addr().to_string(), Line::to(server.addr()));
    let [mut a, b] = ["a", "b"].map(|name| Broker::start_with(&["--namesrv", &addr, "--broker-name", name]));
    for client in [a.client(), b.client()] {
        let mark = TopicChange::Label { name: "rocketmq.order".into(), value: Some("true".into()) };
        client.create_topic("orders", None).unwrap();
        client.configure_topic("orders", &[mark]).unwrap();
    }
    // Changes may be registered in any order, but a restart names all at once.
    a.restart();
    a.client().create_topic("plain", None).unwrap();
    wait_until("both brokers", || line.shares("plain") == ["a6"] && line.shares("orders").len() == 2);
    a.kill();
    wait_until("one broker", || line.route("plain").is_none());
    assert_eq!(line.shares("orders"), ["a6", "b6"]);
    let producer = Cluster::connect(&addr).unwrap().producer("orders").open().unwrap();
    (0..4).for_each(|_| _ = producer.send(Message::new("keyless")).unwrap());
    assert_eq!(b.bodies("orders").len(), 4);
}
