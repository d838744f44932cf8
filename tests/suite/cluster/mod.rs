//! The client and the commands on several brokers, behind two name servers.

mod commands;
mod consuming;
mod producing;
mod retention;

use crate::support::{Broker, Finished, Process, ringmq, wait_for, wait_until};
use ringmq::client::blocking::Cluster;
use ringmq::client::{BrokerName, ClientOptions};
use ringmq::model::TopicChange;
use rustix::process::Signal;
use std::{process::Command, time::Duration};

struct Site {
    name_servers: Vec<Process>,
    /// Their addresses, as `--namesrv` takes them.
    list: String,
}

/// A broker that knows its name.
struct Node {
    broker: Broker,
    name: BrokerName,
}

fn addr_of(name_server: &Process) -> String {
    wait_for("the ready line", || {
        name_server.stdout().strip_prefix("ringmq ready namesrv=")?.strip_suffix('\n').map(str::to_owned)
    })
}

impl Site {
    /// With `broker-a` and `broker-b`.
    fn start() -> (Self, Node, Node) {
        let start = |_| Process::spawn(&mut ringmq(&["namesrv", "--listen", "127.0.0.1:0"]));
        let name_servers = Vec::from_iter((0..2).map(start));
        let list = Vec::from_iter(name_servers.iter().map(addr_of)).join(";");
        let site = Self { name_servers, list };
        let [a, b] = ["broker-a", "broker-b"].map(|name| site.add(name));
        (site, a, b)
    }

    /// Starts a broker, and waits until every name server lists it.
    fn add(&self, name: &str) -> Node {
        let broker = Broker::start_with(&self.serve_args(name, "127.0.0.1:0"));
        self.wait_for_listing(name, true);
        Node { broker, name: name.parse().unwrap() }
    }

    fn kill(&self, node: &mut Node) {
        node.broker.kill();
        self.wait_for_listing(node.name.as_str(), false);
    }

    /// Starts a broker again, on another port.
    fn revive(&self, node: &mut Node) {
        node.broker.restart_with(&self.serve_args(node.name.as_str(), "127.0.0.1:0"));
        self.wait_for_listing(node.name.as_str(), true);
    }

    fn kill_name_servers(&mut self) {
        for mut name_server in self.name_servers.drain(..) {
            name_server.signal(Signal::KILL);
            name_server.finish();
        }
    }

    fn serve_args<'a>(&'a self, name: &'a str, remoting: &'a str) -> Vec<&'a str> {
        let checks = ["--transaction-timeout", "200ms", "--transaction-check-interval", "200ms"];
        let ports = ["--remoting", remoting, "--vip-port", "off"];
        [&["--namesrv", &self.list, "--broker-name", name], &checks[..], &ports].concat()
    }

    fn wait_for_listing(&self, name: &str, is_listed: bool) {
        for addr in self.list.split(';') {
            wait_until("a name server to take note", || {
                let brokers = Cluster::connect(addr).unwrap().brokers().unwrap_or_default();
                brokers.iter().any(|it| it.name().unwrap().as_str() == name) == is_listed
            });
        }
    }

    fn cluster(&self) -> Cluster {
        Cluster::connect(&self.list).unwrap()
    }

    /// For a test that waits for a deadline to pass.
    fn impatient_cluster(&self) -> Cluster {
        Cluster::connect_with(&self.list, ClientOptions { deadline: Duration::from_secs(3) }).unwrap()
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = ringmq(args);
        command.env("RINGMQ_NAMESRV", &self.list);
        command
    }

    fn run(&self, args: &[&str]) -> Finished {
        Process::run(&mut self.command(args), b"")
    }
}

impl Node {
    fn set_writable(&self, writable: bool) {
        self.broker.client().configure_topic("t", &[TopicChange::Writable(writable)]).unwrap();
    }
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

/// Its futures can be spawned on a runtime with several threads.
#[test]
fn the_async_client_is_send() {
    let (site, _a, _b) = Site::start();
    let list = site.list.clone();
    let work = async move {
        let cluster = ringmq::client::Cluster::connect(list).await?;
        let producer = cluster.producer("t").transactional("shop").await?;
        drop(Box::new(producer.answer_checks(async |_| ringmq::client::Decision::Unknown)) as Box<dyn Send>);
        let mut reader = cluster.consumer("t").group("g").stop_at_end(true).by_offset().await?;
        let leaser = cluster.consumer("t").group("h").stop_at_end(true).open().await?;
        let is_empty = reader.receive().await?.is_none() && leaser.receive().await?.is_none();
        let is_stored = reader.commit().await? && leaser.flush().await?;
        reader.close().await.and(leaser.close().await).map(|()| is_empty && is_stored)
    };
    assert_eq!(std::thread::spawn(|| async_io::block_on(work)).join().unwrap(), Ok(true));
}
