//! A message that keeps failing, with the broker killed between its attempts.

use super::{body, dead_letters, next, start, wait_until_drained};
use crate::support::Broker;
use ringmq::client::blocking::Client;
use ringmq::model::{GroupChange, Message};

/// Fails the next message of `g`, then kills the broker. Returns the message's body and attempt.
fn fail_and_kill(broker: &mut Broker, client: &Client) -> (String, u32) {
    let consumer = client.consumer("t").group("g").stop_after(1).open().unwrap();
    let message = next(&consumer);
    let delivery = (body(&message), message.attempt());
    message.fail("no");
    consumer.close().unwrap();
    broker.restart();
    delivery
}

/// Acks all that `group` can lease now, and returns the bodies.
fn drain(client: &Client, group: &str) -> Vec<String> {
    let (consumer, mut bodies) =
        (client.consumer("t").group(group).stop_at_end(true).open().unwrap(), vec![]);
    while let Some(message) = consumer.receive().unwrap() {
        bodies.push(body(&message));
        message.ack();
    }
    consumer.close().unwrap();
    bodies
}

#[test]
fn two_retries_end_in_a_whole_dead_letter_and_another_group_sees_the_message_once() {
    let (mut broker, client) = start();
    // A third wait, if the dead letter had to sit it out, would outlast the test.
    client.configure_group("g", &[GroupChange::RetryWaitsMs(vec![10, 10, 3_600_000])]).unwrap();
    let message = Message::new("bad").tag("paid").key("order-1").property("total", "7");
    let id = client.producer("t").open().unwrap().send(message).unwrap().id;
    assert_eq!(drain(&client, "other"), ["bad"]);
    for attempt in 1..=3 {
        assert_eq!(fail_and_kill(&mut broker, &client), ("bad".into(), attempt));
    }
    let letters = dead_letters(&client, 1);
    let (dead, origin) = (letters[0].message(), &letters[0].origin);
    assert_eq!((dead.id, origin.topic.as_str(), origin.attempts, &*origin.error), (id, "t", 3, "no"));
    assert_eq!((dead.body, dead.tag()), (&b"bad"[..], Some("paid")));
    assert!(dead.keys().eq(["order-1"]) && dead.properties().eq([("total", "7")]));
    assert_eq!(drain(&client, "g"), [""; 0]);

    assert_eq!(client.redrive_dead_letters("g", &letters), Ok(1));
    broker.restart();
    let consumer = client.consumer("t").group("g").open().unwrap();
    let redriven = next(&consumer);
    assert_eq!((redriven.id(), redriven.attempt()), (id, 1));
    redriven.ack();
    wait_until_drained(&client);
    assert_eq!((drain(&client, "other"), broker.bodies("t")), (vec![], vec!["bad".into()]));
}

#[test]
fn an_ordered_queue_stays_blocked_across_kills_until_a_limit_sends_its_head_to_the_groups_own_topic() {
    let (mut broker, client) = start();
    let graveyard = GroupChange::DeadLetterTopic(Some("graveyard".parse().unwrap()));
    client
        .configure_group("g", &[GroupChange::Ordered(true), GroupChange::RetriesMax(None), graveyard])
        .unwrap();
    broker.store("t", 0, &["bad", "behind"]);
    for attempt in 1..=4 {
        assert_eq!(fail_and_kill(&mut broker, &client), ("bad".into(), attempt));
    }
    client.configure_group("g", &[GroupChange::RetriesMax(Some(4))]).unwrap();
    assert_eq!(fail_and_kill(&mut broker, &client), ("bad".into(), 5));
    assert_eq!(dead_letters(&client, 1)[0].origin.attempts, 5);
    assert_eq!(broker.bodies("graveyard"), ["bad"]);
    assert_eq!(drain(&client, "g"), ["behind"]);
}
