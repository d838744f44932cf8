//! Expiry, purging, and the space that comes back.

mod commands;
mod consumers;
mod expiry;
mod survivors;

use crate::support::space::held_offsets;
use crate::support::{Broker, PATIENCE, wait_until};
use ringmq::client::LeasedMessage;
use ringmq::client::blocking::{Client, LeaseConsumer};
use ringmq::model::TopicChange;
use std::{ops::Range, task::Poll};

const SMALL_SEGMENTS: [&str; 2] = ["--segment-size", "1MiB"];
const BRIEF: TopicChange = TopicChange::RetentionMs(Some(50));

/// Makes a topic of one queue, which each of `groups` reads from its beginning.
fn create(client: &Client, topic: &str, groups: &[&str]) {
    client.create_topic(topic, Some(1)).unwrap();
    for group in groups {
        client.consumer(topic).group(group).by_offset().unwrap().close().unwrap();
    }
}

/// Stores each of `bodies` in a record of its own, since a record expires whole.
fn store_apart(broker: &Broker, topic: &str, bodies: &[&str]) {
    bodies.iter().for_each(|body| broker.store(topic, 0, &[body]));
}

#[track_caller]
fn await_offsets(client: &Client, topic: &str, expected: Range<u64>) {
    wait_until("messages to expire", || held_offsets(client, topic).start >= expected.start);
    assert_eq!(held_offsets(client, topic), expected);
}

/// Returns once a message that is newer than all others has expired by the age of [`BRIEF`].
fn await_expiry_pass(broker: &Broker) {
    let client = broker.client();
    // A queue on every shard.
    if client.create_topic("witness", Some(8)).is_ok() {
        client.configure_topic("witness", &[BRIEF]).unwrap();
    }
    (0..8).for_each(|queue| broker.store("witness", queue, &["gone"]));
    let is_empty = || client.topic("witness").unwrap().ranges.iter().all(|range| range.start == range.end);
    wait_until("the witnesses to expire", is_empty);
}

#[track_caller]
fn lease(consumer: &LeaseConsumer) -> LeasedMessage {
    let Poll::Ready(message) = consumer.receive_timeout(PATIENCE).unwrap() else { panic!("no message came") };
    message.unwrap()
}
