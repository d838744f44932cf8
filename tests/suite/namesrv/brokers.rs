//! Real brokers and their name servers.

use super::fixtures::{Line, name_server};
use crate::support::{Broker, wait_until};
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
