//! What expires, and when.

use super::{BRIEF, SMALL_SEGMENTS, await_expiry_pass, await_offsets, create, lease, store_apart};
use crate::support::space::{BULKY_BYTES, MIB, flood, held_offsets};
use crate::support::{Broker, wait_until, words};
use ringmq::model::{Fate, Filter, Message, TopicChange};
use serde_json::json;
use std::time::Duration;

#[test]
fn old_messages_expire_as_far_as_the_slowest_group_has_come() {
    let mut broker = Broker::start_with(&["--retention", "50ms"]);
    let client = broker.client();
    create(&client, "t", &["quick", "slow"]);
    broker.run(&["topic", "create", "lasting", "--retention", "1h"]).success();
    for topic in ["t", "unread", "lasting"] {
        store_apart(&broker, topic, &["a", "b", "c"]);
    }
    assert_eq!(broker.run(&["consume", "t", "-g", "quick"]).success(), "a\nb\nc\n");
    assert_eq!(broker.run(&["consume", "t", "-g", "slow", "-n", "1"]).success(), "a\n");
    await_expiry_pass(&broker);
    await_offsets(&client, "unread", 3..3);
    await_offsets(&client, "t", 1..3);
    assert_eq!(held_offsets(&client, "lasting"), 0..3);

    // What has expired stays so, however long messages are kept from now on.
    broker.restart_with(&[]);
    assert_eq!((held_offsets(&client, "unread"), held_offsets(&client, "t")), (3..3, 1..3));
    broker.restart();
    assert_eq!(broker.run(&["consume", "t", "-g", "slow"]).success(), "b\nc\n");
    await_offsets(&client, "t", 3..3);
    let status = client.topic("t").unwrap();
    assert_eq!((status.bytes, status.lost), (0, 0));
    assert_eq!(broker.run(&["produce", "t", "d", "--json"]).json()["offset"], 3);
}

#[test]
fn a_group_that_is_deleted_lets_go() {
    let broker = Broker::start_with(&["--retention", "50ms"]);
    let client = broker.client();
    create(&client, "t", &["forgotten"]);
    broker.store("t", 0, &["a"]);
    await_expiry_pass(&broker);
    assert_eq!(held_offsets(&client, "t"), 0..1);
    client.delete_group("forgotten").unwrap();
    await_offsets(&client, "t", 1..1);
}

#[test]
fn a_topic_keeps_the_newest_that_fit_its_size_and_what_is_unconsumed() {
    let broker = Broker::start();
    let client = broker.client();
    for (topic, groups) in [("awaited", &["g"][..]), ("unbounded", &[]), ("bounded", &[])] {
        create(&client, topic, groups);
        if topic != "unbounded" {
            broker.run(&["topic", "set", topic, "--retention-size", "1MiB"]).success();
        }
        flood(&client, topic, 16);
    }
    wait_until("the topic to shrink", || client.topic("bounded").unwrap().bytes <= MIB);
    await_expiry_pass(&broker);
    let kept = held_offsets(&client, "bounded");
    assert!(kept.end == 16 && (4..8).contains(&kept.clone().count()), "{kept:?}");
    assert_eq!(broker.bodies("bounded").len(), kept.count());
    assert_eq!((held_offsets(&client, "awaited"), held_offsets(&client, "unbounded")), (0..16, 0..16));
}

#[test]
fn the_broker_keeps_the_newest_that_fit_its_size_and_gives_the_space_back() {
    let broker = Broker::start_with(&[SMALL_SEGMENTS, ["--retention-size", "2MiB"]].concat());
    let client = broker.client();
    flood(&client, "older", 64);
    flood(&client, "newer", 64);
    let disk = || client.status().unwrap().disk;
    wait_until("the topics to shrink", || disk().held_bytes <= 2 * MIB);
    wait_until("the space to come back", || broker.log_bytes() < 6 * MIB && disk().reclaimed_bytes > 8 * MIB);
    let kept = held_offsets(&client, "newer");
    assert!(kept.end == 64 && kept.clone().count() as u64 * BULKY_BYTES >= MIB, "{kept:?}");
    assert_eq!(broker.bodies("newer").len(), kept.count());
    assert_eq!(held_offsets(&client, "older"), 64..64);
}

#[test]
fn a_topic_that_opts_in_loses_what_is_unconsumed_or_parked_and_shows_it() {
    let mut broker = Broker::start();
    let client = broker.client();
    create(&client, "t", &["done", "slow"]);
    store_apart(&broker, "t", &["a", "b", "c"]);
    broker.run(&["consume", "t", "-g", "done"]).success();
    broker.run(&["consume", "t", "-g", "slow", "-n", "1"]).success();
    let timer = Message::new("later").deliver_after(Duration::from_secs(3600));
    let ticket = client.producer("t").open().unwrap().send(timer).unwrap().ticket().unwrap();
    broker.run(&["topic", "set", "t", "--retention", "50ms", "--drop-unconsumed"]).success();
    await_offsets(&client, "t", 3..3);
    wait_until("the timer to expire", || client.status().unwrap().parked.timers == 0);

    for _ in 0..2 {
        assert_eq!(broker.run(&["topic", "describe", "t", "--json"]).json()["lost"], 3);
        let [slow, done] = ["slow", "done"].map(|it| broker.run(&["group", "describe", it, "--json"]).json());
        assert_eq!(json!([slow["lost"], slow["lag"], done["lost"]]), json!([2, 0, 0]));
        broker.restart();
    }
    assert_ne!(client.cancel_timer(ticket).unwrap(), Fate::Delivered);
    assert!(broker.run(&["topic", "describe", "t"]).success().contains("\nlost 3 messages"));
    let shown = broker.run(&["group", "describe", "slow"]).success();
    assert!(words(&shown).ends_with(&[
        vec!["TOPIC", "QUEUE", "OFFSET", "END", "LAG", "LEASED", "LOST"],
        vec!["t", "0", "3", "3", "0", "0", "2"]
    ]));
    assert!(!broker.run(&["group", "describe", "done"]).success().to_lowercase().contains("lost"));
}

#[test]
fn dead_letters_expire_once_they_are_taken_off_the_list_or_their_topic_opts_in() {
    let broker = Broker::start();
    let client = broker.client();
    create(&client, "t", &[]);
    let consumer = client.consumer("t").group("g").open().unwrap();
    for (body, count) in ["a", "b"].into_iter().zip(1..) {
        broker.store("t", 0, &[body]);
        lease(&consumer).reject("no");
        wait_until("the dead letter", || client.group("g").unwrap().dead_letters == count);
    }
    client.configure_topic("%DLQ%g", &[BRIEF]).unwrap();
    await_expiry_pass(&broker);
    let letters = client.dead_letters("g", &Filter::default()).unwrap();
    assert_eq!(client.purge_dead_letters("g", &letters[..1]), Ok(1));
    wait_until("the purged one to expire", || broker.bodies("%DLQ%g") == ["b"]);
    assert_eq!(client.topic("%DLQ%g").unwrap().lost, 0);

    client.configure_topic("%DLQ%g", &[TopicChange::DropsUnconsumed(true)]).unwrap();
    wait_until("the other to expire", || client.group("g").unwrap().dead_letters == 0);
    assert_eq!(client.topic("%DLQ%g").unwrap().lost, 1);
    assert_eq!(client.dead_letters("g", &Filter::default()), Ok(Vec::new()));
    assert_eq!(client.redrive_dead_letters("g", &letters), Ok(0));
}
