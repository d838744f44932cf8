//! Send-back, the retry topic and dead letters.

use super::*;
use crate::support::{Broker, wait_until};

fn send_back(position: u64, level: i32, retries_max: i32) -> Command {
    let request =
        Command::request(request::CONSUMER_SEND_MSG_BACK).with("group", "billing").with("offset", position);
    request.with("delayLevel", level).with("maxReconsumeTimes", retries_max)
}

#[test]
fn a_message_comes_back_until_its_limit_across_kills_and_a_redrive_starts_it_again() {
    let mut broker = Broker::start_with(&QUICK);
    broker.store("orders", 0, &["a", "b", "c"]);
    let original = broker.remote().await_message("orders", 1);
    // The consumer has committed first.
    broker.remote().commit(3);
    let mut last = original.clone();
    for (attempts, topic, offset) in [(1, RETRIES, 0), (2, RETRIES, 1), (3, DEAD_LETTERS, 0)] {
        broker.remote().ok(send_back(last.position, 0, 2));
        broker.restart();
        last = broker.remote().await_message(topic, offset);
        assert_eq!((&*last.body, &*last.topic, last.reconsume_times), ("b", topic, attempts));
        assert_eq!(
            (&*last.properties["RETRY_TOPIC"], &last.properties["UNIQ_KEY"]),
            ("orders", &original.properties["UNIQ_KEY"])
        );
        assert!(last.properties["ORIGIN_MESSAGE_ID"].ends_with(&format!("{:016X}", original.position)));
    }
    assert_eq!(broker.client().group("billing").unwrap().dead_letters, 1);
    broker.run(&["dlq", "redrive", "billing", "--all"]).success();
    assert_eq!(broker.remote().await_message(RETRIES, 2).reconsume_times, 0);
}

#[test]
fn a_message_at_every_size_limit_can_be_sent_back() {
    let broker = Broker::start_with(&QUICK);
    let (mut remote, topic, note) = (broker.remote(), "t".repeat(127), "n".repeat(32_000 - "note".len() - 2));
    let sent = remote.ok(with(send(&"b".repeat(4 << 20), &[("note", &note)]), "b", &topic));
    remote.ok(send_back(position(&sent), 0, 16));
    let retry = remote.await_message(RETRIES, 0);
    assert!(
        retry.body.len() == 4 << 20
            && retry.properties["note"] == note
            && retry.properties["RETRY_TOPIC"] == topic
    );
    remote.ok(send_back(retry.position, -1, 16));
    assert_eq!(remote.await_message(DEAD_LETTERS, 0).properties["note"], note);
}

#[test]
fn a_position_that_is_no_messages_is_refused_even_if_a_body_mimics_a_record() {
    let broker = Broker::start_with(&QUICK);
    let mut remote = broker.remote();
    let real = position(&remote.ok(send("real", &[])));
    let log = std::fs::read_dir(broker.data_dir().join("log"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .min()
        .unwrap();
    let record = std::fs::read(&log).unwrap()[real as usize..][..512].to_vec();
    let carrier = position(&remote.ok(send("", &[]).with_body(record.clone())));
    let copy = std::fs::read(&log).unwrap()[carrier as usize..]
        .windows(512)
        .position(|bytes| bytes == record)
        .unwrap();
    for position in [0, real - 1, real + 1, carrier + copy as u64, carrier + (1 << 20), u64::MAX] {
        assert!(
            remote.call(send_back(position, 0, 16)).remark.contains("there is no message at position"),
            "{position}"
        );
    }
    let parked = position(&remote.ok(send("later", &[("TIMER_DELAY_SEC", "3600")])));
    assert!(remote.call(send_back(parked, 0, 16)).remark.contains("has not been delivered"));
    assert_eq!(broker.client().topics().unwrap().len(), 1);
}

#[test]
fn a_consumers_own_copy_is_a_retry_and_past_the_limit_or_under_a_lock_a_dead_letter() {
    let broker = Broker::start_with(&QUICK);
    let mut remote = broker.remote();
    remote.ok(send("first", &[]));
    remote.ok(send("x", &[("UNIQ_KEY", "k")]));
    remote.ok(heartbeat("one", "*"));
    let copy = |times| {
        with(send("x", &[("UNIQ_KEY", "k"), ("RETRY_TOPIC", "orders"), ("DELAY", "3")]), "b", RETRIES)
            .with("j", times)
            .with("l", 2)
    };
    remote.ok(copy(2));
    assert_eq!(remote.await_message(RETRIES, 0).reconsume_times, 2);
    remote.ok(copy(3));
    assert_eq!(remote.await_message(DEAD_LETTERS, 0).reconsume_times, 3);
    let lock = json!({"clientId": "one", "consumerGroup": "billing", "mqSet": [{"topic": "orders", "brokerName": "b", "queueId": 0}]});
    remote.ok(Command::request(request::LOCK_BATCH_MQ).with_json(&lock));
    remote.ok(copy(2));
    assert_eq!(remote.await_message(DEAD_LETTERS, 1).reconsume_times, 2);
    let listed = broker.run(&["dlq", "export", "billing"]).success();
    let letter: Value = serde_json::from_str(listed.lines().next().unwrap()).unwrap();
    assert_eq!((&letter["origin"]["topic"], &letter["origin"]["offset"]), (&json!("orders"), &json!(1)));
}

#[test]
fn a_retry_waits_for_a_consumer_of_its_own_topic() {
    let broker = Broker::start_with(&QUICK);
    let mut remote = broker.remote();
    let sent = remote.ok(with(send("x", &[]), "b", "refunds"));
    remote.ok(send_back(position(&sent), 0, 16));
    wait_until("the retry", || remote.call(pull(RETRIES, 0)).code == reply::SUCCESS);
    remote.ok(heartbeat("one", "*"));
    assert_eq!(remote.call(push_pull(RETRIES, 0)).code, reply::PULL_NOT_FOUND);
    assert_eq!(broker.run(&["consume", "refunds", "--group", "billing", "--count", "1"]).success(), "x\n");
}

#[test]
fn a_copy_that_names_its_topic_without_the_namespace_is_still_a_retry_of_it() {
    let broker = Broker::start_with(&QUICK);
    let mut remote = broker.remote();
    remote.ok(with(send("x", &[]), "b", "eu%orders"));
    remote.ok(in_queue(request::UPDATE_CONSUMER_OFFSET, "eu%orders", 0).with("commitOffset", 0));
    remote.ok(with(send("x", &[("RETRY_TOPIC", "orders")]), "b", RETRIES).with("j", 1));
    assert_eq!(remote.await_message(RETRIES, 0).properties["RETRY_TOPIC"], "eu%orders");
}
