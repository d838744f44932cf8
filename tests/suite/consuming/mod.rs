//! Groups, through the client and through `ringmq consume`.

mod commands;
mod exec;
mod filters;
mod handlers;
mod leases;
mod offsets;
mod retries;
mod topics;

use crate::support::{Broker, PATIENCE, wait_until};
use ringmq::client::blocking::{Client, LeaseConsumer};
use ringmq::client::{DeadLetter, Job, LeasedMessage};
use ringmq::model::{Filter, GroupChange, Message};
use std::task::Poll;

/// A broker with a topic `t` of 4 queues, and a group `g` that retries twice, after 10 ms.
fn start() -> (Broker, Client) {
    let broker = Broker::start();
    let client = broker.client();
    client.create_topic("t", Some(4)).unwrap();
    client
        .create_group("g", &[GroupChange::RetriesMax(Some(2)), GroupChange::RetryWaitsMs(vec![10])])
        .unwrap();
    (broker, client)
}

/// Stores each of `numbers` as a body in `t`, by turns in its 4 queues.
fn store_numbers(client: &Client, numbers: std::ops::Range<u32>) {
    for queue in 0..4 {
        let own = numbers.clone().filter(|number| number % 4 == queue);
        let messages = Vec::from_iter(own.map(|number| Message::new(number.to_string())));
        client.producer("t").queue(queue).open().unwrap().send_batch(&messages).unwrap();
    }
}

/// Stores each of `tags` in queue 0 of `t`, as both tag and body.
fn store_tags(client: &Client, tags: &[&str]) {
    let messages = Vec::from_iter(tags.iter().map(|&tag| Message::new(tag.to_owned()).tag(tag)));
    client.producer("t").queue(0).open().unwrap().send_batch(&messages).unwrap();
}

#[track_caller]
fn next(consumer: &LeaseConsumer) -> LeasedMessage {
    let Poll::Ready(message) = consumer.receive_timeout(PATIENCE).unwrap() else { panic!("no message came") };
    message.unwrap()
}

fn body(job: &Job) -> String {
    String::from_utf8(job.body().into()).unwrap()
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort_unstable();
    items
}

/// Waits until `g` has `count` dead letters, and returns them.
#[track_caller]
fn dead_letters(client: &Client, count: u64) -> Vec<DeadLetter> {
    wait_until("the dead letters", || client.group("g").unwrap().dead_letters == count);
    client.dead_letters("g", &Filter::default()).unwrap()
}

/// Waits until `g` has finished every message, retries included.
#[track_caller]
fn wait_until_drained(client: &Client) {
    wait_until("the group to finish", || {
        let status = client.group("g").unwrap();
        // A first member is shown a moment before the queues are, and until then there is no lag.
        !status.queues.is_empty()
            && status.lag() == 0
            && status.topics.iter().any(|topic| topic.retrying == 0)
    });
}

/// Waits until `g` has `count` members.
#[track_caller]
fn wait_for_members(client: &Client, count: usize) {
    let members = || client.group("g").unwrap().topics.iter().map(|topic| topic.members.len()).sum::<usize>();
    wait_until("the members", || members() == count);
}
