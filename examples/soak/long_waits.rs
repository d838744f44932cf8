//! A timer, a retry and an open transaction outlast the retention of their topic, under steady traffic.

use crate::broker::{Broker, PATIENCE};
use crate::gauges::{Folder, megabytes};
use crate::ledger::{Group, Ledger, Serial};
use crate::readers::{self, retries};
use crate::senders::{Sender, persistent};
use anyhow::{Result, ensure};
use humantime::{format_duration, parse_duration};
use ringmq::client::blocking::LeaseConsumer;
use std::task::Poll;
use std::time::{Duration, Instant};

const TOPIC: &str = "steady";
const GROUPS: &[Group] = &[Group::Workers];
const TURN: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Settings {
    /// The broker's --retention
    #[arg(long, default_value = "60s", value_parser = parse_duration)]
    retention: Duration,
}

struct Traffic<'a> {
    sender: Sender<'a>,
    consumer: LeaseConsumer,
    wait: Duration,
    /// The message that fails once.
    failing: Serial,
}

impl Traffic<'_> {
    /// Consumes for a moment, and then until nothing is ready.
    fn consume(&self) -> Result<()> {
        let (ledger, end) = (self.sender.ledger, Instant::now() + TURN);
        let time_left = || end.saturating_duration_since(Instant::now());
        while let Poll::Ready(Some(message)) = self.consumer.receive_timeout(time_left())? {
            let serial = readers::on_lease(ledger, &message, self.wait)?;
            if serial == self.failing && message.attempt() == 1 {
                readers::fail(ledger, message)?;
            } else {
                ledger.finish(serial, Group::Workers);
                message.ack();
            }
        }
        Ok(())
    }
}

pub fn run(mut broker: Broker, &Settings { retention }: &Settings) -> Result<()> {
    let wait = 5 * retention;
    println!("long-waits: {} under a retention of {}", format_duration(wait), format_duration(retention));
    broker.set("--retention", format_duration(retention)).set("--segment-size", "2MiB").start()?;
    let (client, ledger) = (broker.connect()?, &Ledger::default());
    client.create_topic(TOPIC, Some(4))?;
    client.create_group(Group::Workers.name(), &retries(None, wait))?;
    let consumer = client.consumer(TOPIC).group(Group::Workers.name()).open()?;
    let sender = Sender { ledger, producer: persistent(&client, TOPIC).open()?, groups: GROUPS };

    let began = Instant::now();
    sender.send(wait, |message| message.deliver_after(wait))?.1?;
    let (failing, answer) = sender.send(Duration::ZERO, |message| message)?;
    answer?;
    let (undecided, message) = ledger.open(GROUPS, Duration::ZERO);
    ledger.bar(undecided, "its transaction has not committed")?;
    let half = persistent(&client, TOPIC).transactional("producers")?.begin(message)?;
    ledger.set_promised(undecided, true);

    let traffic = Traffic { sender, consumer, wait, failing };
    while began.elapsed() < wait - retention / 4 {
        traffic.sender.batch(200)?;
        traffic.consume()?;
    }
    let (kept, written) = (Folder::measure(&broker.data_dir.join("log")).bytes, client.status()?.log.bytes);
    println!("  {:<28} {} of {} written", "log", megabytes(kept), megabytes(written));
    ensure!(kept < written / 2, "the traffic's space was not reclaimed");
    let ranges = client.topic(TOPIC)?.ranges;
    ensure!(
        ranges.iter().all(|range| range.start > 0),
        "a queue's oldest messages are still there: {ranges:?}"
    );

    // So all three must come from what thinning has left of the log.
    broker.kill()?;
    broker.delete_indexes()?;
    broker.start()?;
    ledger.unbar(undecided);
    half.commit()?;
    while ledger.audit(wait + PATIENCE)?.all > 0 {
        broker.check_running()?;
        traffic.consume()?;
    }
    ledger.print_counts();
    println!("  the timer, the retry and the transaction all arrived, and none early");
    Ok(())
}
