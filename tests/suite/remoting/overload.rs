//! A client whose one connection carries more sends than the disk takes.

use super::*;
use crate::support::Broker;
use crate::support::raw::Raw;
use std::{thread, time::Duration};

/// A broker whose syncs take `delay`, which admits 2 MiB of sends and holds 4 MiB more.
fn slow_broker(delay: &str) -> Broker {
    let mut broker = Broker::start();
    broker.remote().ok(send("first", &[]));
    broker.remote().ok(heartbeat("one", "*"));
    broker.restart_with(&["--shards", "1", "--sync-delay", delay]);
    broker
}

/// A body of 64 KiB that starts with `number`.
fn large(number: usize) -> String {
    format!("{number:04}{}", " ".repeat(65_532))
}

/// The numbers of the stored messages, but for the first.
fn stored(broker: &Broker) -> Vec<usize> {
    broker.bodies("orders")[1..].iter().map(|body| body[..4].parse().unwrap()).collect()
}

#[test]
fn a_disk_that_stalls_fails_no_send() {
    let broker = slow_broker("500ms");
    let mut remote = broker.remote();
    let sends = Vec::from_iter((0..100).map(|number| {
        thread::sleep(Duration::from_millis(10));
        remote.start(send(&format!("{number:04}"), &[]))
    }));
    sends.into_iter().for_each(|send| assert_eq!(remote.reply(send).code, reply::SUCCESS));
    assert_eq!(stored(&broker), Vec::from_iter(0..100));
}

#[test]
fn other_requests_pass_held_sends_and_refused_ones_never_appear() {
    let broker = slow_broker("500ms");
    let (mut remote, mut bystander) = (broker.remote(), broker.remote());
    let queues = json!([{"topic": "orders", "brokerName": "broker-a", "queueId": 0}]);
    let lock = Command::request(request::LOCK_BATCH_MQ)
        .with_json(&json!({"clientId": "one", "consumerGroup": "billing", "mqSet": queues}));
    remote.ok(heartbeat("one", "*"));
    remote.ok(lock.clone());
    bystander.ok(with(send("makes its topic", &[]), "b", "quiet"));

    let sends = Vec::from_iter((0..300).map(|number| send(&large(number), &[])));
    let sends = Vec::from_iter(sends.into_iter().map(|send| remote.start(send)));
    let ack = in_queue(request::UPDATE_CONSUMER_OFFSET, "orders", 0).with("commitOffset", 1);
    let others = [heartbeat("one", "*"), lock, ack].map(|request| remote.start(request));
    bystander.ok(with(send("is served", &[]), "b", "quiet"));

    let replies = Vec::from_iter((0..sends.len() + others.len()).map(|_| remote.next_reply()));
    let (refused, served): (Vec<_>, Vec<_>) = replies.into_iter().partition(|it| it.code != reply::SUCCESS);
    assert!(!refused.is_empty());
    for refusal in refused {
        // Java's 4.9 client does not retry `SYSTEM_BUSY`.
        assert_eq!(refusal.code, reply::SERVICE_NOT_AVAILABLE);
        assert!(sends.contains(&refusal.opaque) && refusal.remark.contains("--memory"), "{}", refusal.remark);
    }
    assert!(sends.contains(&served.last().unwrap().opaque), "a request waited behind every send");
    let accepted =
        Vec::from_iter(served.iter().filter_map(|it| sends.iter().position(|send| *send == it.opaque)));
    assert!(accepted.is_sorted());
    assert_eq!(stored(&broker), accepted);
    assert_eq!(remote.offset(0), Some(1));
}

#[test]
fn one_way_sends_are_slowed_and_never_dropped() {
    let broker = slow_broker("50ms");
    let mut remote = broker.remote();
    for number in 0..200 {
        let (send, mut one_way) = (send(&large(number), &[]), Command::one_way(request::SEND_MESSAGE_V2));
        one_way.fields = send.fields;
        remote.write(&one_way.with_body(send.body));
    }
    drop(remote);
    broker.remote().await_message("orders", 200);
    assert_eq!(stored(&broker), Vec::from_iter(0..200));
}

#[test]
fn subscriptions_count_against_memory() {
    let broker = Broker::start();
    Raw::open(broker.addr(), 1, &[]).unwrap();
    let (mut kept, huge) = (Vec::new(), heartbeat("greedy", &"t".repeat(1 << 20)));
    let refusal = loop {
        let mut remote = broker.remote();
        match remote.call(huge.clone()) {
            Command { code: reply::SUCCESS, .. } if kept.len() < 8 => kept.push(remote),
            other => break other,
        }
    };
    assert_eq!(refusal.remark, "the broker holds as many subscriptions as --memory allows");
    kept[0].ok(huge);
    kept.pop();
    wait_for("room", || {
        (broker.remote().call(heartbeat("modest", "*")).code == reply::SUCCESS).then_some(())
    });
}
