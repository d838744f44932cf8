//! Consumers of a topic that spans brokers.

use super::{Site, sorted};
use crate::support::{PATIENCE, next_text, receive, text, wait_until};
use ringmq::client::blocking::LeaseConsumer;
use ringmq::model::{ErrorCode, Start, TopicChange};
use std::{sync::Mutex, task::Poll};

fn ack_next(consumer: &LeaseConsumer) -> String {
    let Poll::Ready(Some(message)) = consumer.receive_timeout(PATIENCE).unwrap() else { panic!("none came") };
    let body = String::from_utf8(message.body().into()).unwrap();
    assert!(message.broker().unwrap().as_str().ends_with(&body[..1]), "{body}");
    message.ack();
    body
}

#[test]
fn every_kind_reads_a_broker_that_dies_returns_or_appears() {
    let (site, a, mut b) = Site::start();
    let cluster = site.cluster();
    cluster.create_topic("t", Some(2)).unwrap();
    b.broker.store("t", 0, &["b-old"]);
    let from_end = |group| cluster.consumer("t").group(group).start(Start::End);
    let leaser = from_end("leases").open().unwrap();
    let mut readers = [from_end("offsets").by_offset().unwrap(), from_end("all").broadcast().unwrap()];
    let mut expect = |bodies: &[&str]| {
        assert_eq!(sorted(bodies.iter().map(|_| ack_next(&leaser))), bodies);
        for reader in &mut readers {
            assert_eq!(sorted(bodies.iter().map(|_| next_text(reader))), bodies);
        }
        (leaser.flush().unwrap(), readers[0].commit().unwrap())
    };
    a.broker.store("t", 0, &["a-1"]);
    b.broker.store("t", 1, &["b-1"]);
    assert_eq!(expect(&["a-1", "b-1"]), (true, true));

    site.kill(&mut b);
    a.broker.store("t", 1, &["a-2"]);
    expect(&["a-2"]);
    site.revive(&mut b);
    b.broker.store("t", 0, &["b-2"]);
    let c = site.add("broker-c");
    c.broker.store("t", 0, &["c-1"]);
    expect(&["b-2", "c-1"]);
    for node in [&a, &b, &c] {
        let client = node.broker.client();
        wait_until("no lag", || ["leases", "offsets"].iter().all(|it| client.group(it).unwrap().lag() == 0));
    }
}

#[test]
fn offsets_go_to_their_own_broker_and_a_commit_does_not_wait_for_a_dead_one() {
    let (site, a, mut b) = Site::start();
    a.broker.store("t", 0, &["a"]);
    b.broker.store("t", 0, &["b"]);
    let mut consumer = site.cluster().consumer("t").group("g").by_offset().unwrap();
    let mut both = [(); 2].map(|()| receive(&mut consumer).unwrap().unwrap());
    both.sort_by_key(text);
    let unnamed = consumer.commit_offsets(&[both[0].progress().value]);
    assert_eq!(unnamed.unwrap_err().code(), ErrorCode::Invalid);
    assert_eq!(consumer.commit_offsets(&[both[0].progress()]), Ok(true));
    assert_eq!([&a, &b].map(|node| node.broker.client().group("g").unwrap().lag()), [0, 1]);

    site.kill(&mut b);
    assert_eq!(consumer.commit(), Ok(false));
    site.revive(&mut b);
    wait_until("the late commit", || b.broker.client().group("g").unwrap().lag() == 0);
}

#[test]
fn handlers_stop_at_a_count_or_at_the_end_of_all_brokers() {
    let (site, a, b) = Site::start();
    a.broker.store("t", 0, &["1", "2", "3"]);
    b.broker.store("t", 0, &["4", "5", "6"]);
    let (cluster, seen) = (site.cluster(), Mutex::new(Vec::new()));
    cluster.producer("t").open().unwrap();
    for (limit, total) in [(4, 4), (u64::MAX, 6)] {
        let consumer = cluster.consumer("t").group("g").stop_at_end(true).stop_after(limit);
        let handle = |job: ringmq::client::Job| {
            seen.lock().unwrap().push((job.body(), job.attempt()));
            Ok(())
        };
        consumer.run(handle).unwrap();
        assert_eq!(seen.lock().unwrap().len(), total);
    }
    assert_eq!(sorted(seen.into_inner().unwrap()), ["1", "2", "3", "4", "5", "6"].map(|it| (it.into(), 1)));
}

#[test]
fn a_group_that_began_at_the_end_skips_nothing_of_a_broker_that_came_while_it_was_stopped() {
    let (site, a, b) = Site::start();
    a.broker.store("t", 0, &["old"]);
    let cluster = site.cluster();
    let consumer = || cluster.consumer("t").group("g").start(Start::End).by_offset().unwrap();
    consumer().close().unwrap();
    b.broker.store("t", 0, &["new"]);
    assert_eq!(next_text(&mut consumer()), "new");
}

#[test]
fn a_topic_that_is_unreadable_or_deleted_on_one_broker_is_read_on_the_other() {
    let (site, a, b) = Site::start();
    let cluster = site.cluster();
    cluster.create_topic("t", Some(1)).unwrap();
    b.broker.client().configure_topic("t", &[TopicChange::Readable(false)]).unwrap();
    let mut consumer = cluster.consumer("t").by_offset().unwrap();
    b.broker.store("t", 0, &["b-1"]);
    a.broker.store("t", 0, &["a-1"]);
    assert_eq!(next_text(&mut consumer), "a-1");
    b.broker.client().configure_topic("t", &[TopicChange::Readable(true)]).unwrap();
    assert_eq!(next_text(&mut consumer), "b-1");

    b.broker.client().delete_topic("t").unwrap();
    a.broker.store("t", 0, &["a-2"]);
    assert_eq!(next_text(&mut consumer), "a-2");
    a.broker.client().delete_topic("t").unwrap();
    assert_eq!(receive(&mut consumer).unwrap_err().code(), ErrorCode::UnknownTopic);
}

#[test]
fn a_start_at_an_offset_skips_nothing_of_a_broker_that_comes_later() {
    let (site, a, b) = Site::start();
    a.broker.store("t", 0, &["a-0", "a-1"]);
    let mut consumer = site.cluster().consumer("t").start(Start::Offset(1)).by_offset().unwrap();
    assert_eq!(next_text(&mut consumer), "a-1");
    b.broker.store("t", 0, &["b-0", "b-1"]);
    assert_eq!(next_text(&mut consumer), "b-0");
}

#[test]
fn a_run_to_the_end_that_leaves_out_a_broker_fails_after_the_others_messages() {
    let (site, a, mut b) = Site::start();
    site.cluster().create_topic("t", Some(1)).unwrap();
    a.broker.store("t", 0, &["a"]);
    site.kill(&mut b);
    let seen = Mutex::new(Vec::new());
    let ran = site.cluster().consumer("t").group("g").stop_at_end(true).run(|job| {
        seen.lock().unwrap().push(job.body());
        Ok(())
    });
    assert_eq!(ran.unwrap_err().code(), ErrorCode::Unreachable);
    assert_eq!(seen.into_inner().unwrap(), ["a"]);
    assert_eq!(a.broker.client().group("g").unwrap().lag(), 0);
}
