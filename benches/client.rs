//! The Rust client as applications call it, one message at a time, against a durable broker in this process.

use criterion::{Criterion, Throughput};
use ringmq::client::blocking::Client;
use ringmq::model::Message;
use ringmq::server::{Config, Server};
use std::time::{Duration, Instant};

/// Runs `measure` on a broker of its own, so that the disk never holds more than one sample.
fn with_broker(measure: impl FnOnce(Client) -> Duration) -> Duration {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let server =
        Server::start(Config { listen: "127.0.0.1:0".parse().unwrap(), ..Config::new(dir.path()) }).unwrap();
    measure(Client::connect(server.addr().to_string()).unwrap())
}

fn enqueue(client: &Client, message: &Message, count: u64) -> Duration {
    let (producer, started) = (client.producer("bench").open().unwrap(), Instant::now());
    (0..count).for_each(|_| _ = producer.enqueue(message).unwrap());
    producer.flush().unwrap();
    started.elapsed()
}

fn send(client: &Client, message: &Message, count: u64) -> Duration {
    let (producer, started) = (client.producer("bench").open().unwrap(), Instant::now());
    (0..count).for_each(|_| _ = producer.send(message).unwrap());
    started.elapsed()
}

fn receive(client: &Client, message: &Message, count: u64) -> Duration {
    enqueue(client, message, count);
    let (mut consumer, started) = (client.consumer("bench").by_offset().unwrap(), Instant::now());
    (0..count).for_each(|_| _ = consumer.receive().unwrap().unwrap());
    started.elapsed()
}

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    for size in [128, 1024] {
        let (mut group, message) =
            (criterion.benchmark_group(format!("{size}B")), Message::new(vec![7; size]));
        group.throughput(Throughput::Elements(1));
        for (name, work) in [("enqueue", enqueue as fn(&_, &_, _) -> _), ("send", send), ("receive", receive)]
        {
            group.bench_function(name, |timer| {
                timer.iter_custom(|count| with_broker(|client| work(&client, &message, count)))
            });
        }
    }
    criterion.final_summary();
}
