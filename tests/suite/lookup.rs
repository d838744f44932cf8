//! Finding messages by id, key and offset once their index has left memory.

use crate::support::{Broker, wait_until};
use ringmq::client::{Receipt, blocking::Client};
use ringmq::model::{Filter, FoundPlace, GroupChange, Lookup, Message, MessageId, Standing};
use std::{fs, path::PathBuf};

const SHARED_KEYS: usize = 7;

fn by_key(topic: &str, key: &str) -> Lookup {
    Lookup::Key { topic: topic.parse().unwrap(), key: key.into() }
}

/// Sends 150 more to `t`, each with a key of its own and a shared one, and one to `u` with the same keys.
fn send_more(client: &Client, sent: &mut Vec<Receipt>) {
    let message = |number: usize| {
        Message::new(number.to_string())
            .key(format!("own-{number}"))
            .key(format!("shared-{}", number % SHARED_KEYS))
    };
    client.producer("u").open().unwrap().send(message(sent.len())).unwrap();
    let producer = client.producer("t").open().unwrap();
    sent.extend((sent.len()..sent.len() + 150).map(|number| producer.send(message(number)).unwrap()));
}

fn assert_all_are_found(client: &Client, sent: &[Receipt]) {
    let find = |lookup, count_max| {
        let found = client.find_messages(lookup, count_max).unwrap();
        Vec::from_iter(found.iter().map(|found| {
            let message = found.message.iter().next().unwrap();
            (message.id, found.queue, found.place, String::from_utf8(message.body.into()).unwrap())
        }))
    };
    let expected = |number: usize| {
        let receipt = &sent[number];
        (
            receipt.id,
            receipt.queue,
            FoundPlace::Stored { offset: receipt.offset().unwrap() },
            number.to_string(),
        )
    };
    for (number, receipt) in sent.iter().enumerate().step_by(5) {
        let (queue, offset) = (receipt.queue, receipt.offset().unwrap());
        let by_offset = Lookup::Offset { topic: "t".parse().unwrap(), queue, offset };
        for lookup in [Lookup::Id(receipt.id), by_key("t", &format!("own-{number}")), by_offset] {
            assert_eq!(find(lookup.clone(), 10), [expected(number)], "{lookup:?}");
        }
    }
    let newest_first = Vec::from_iter((0..sent.len()).step_by(SHARED_KEYS).rev().map(expected));
    assert_eq!(find(by_key("t", "shared-0"), 1000), newest_first);
    assert_eq!(find(by_key("t", "shared-0"), 3), newest_first[..3]);
    assert_eq!((find(by_key("t", "absent"), 10), find(Lookup::Id(MessageId(0)), 10)), (vec![], vec![]));
}

fn key_runs(broker: &Broker) -> Vec<PathBuf> {
    let paths = fs::read_dir(broker.data_dir().join("index")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|kind| kind == "keys")).collect()
}

/// Stops it cleanly and starts it with `shards`. Nothing is replayed, so only the runs know the messages.
fn seal_and_reopen(broker: &mut Broker, shards: &str) {
    broker.terminate().success();
    broker.restart_with(&["--shards", shards]);
    wait_until("a start with no replay", || broker.process.stderr().contains("replayed_bytes=0"));
}

#[test]
fn sealed_runs_answer_after_a_clean_stop_and_with_any_number_of_shards() {
    let (mut broker, mut sent) = (Broker::start(), Vec::new());
    for shards in ["3", "5", "1", "3"] {
        let runs_before = key_runs(&broker).len();
        send_more(&broker.client(), &mut sent);
        seal_and_reopen(&mut broker, shards);
        assert!(key_runs(&broker).len() > runs_before);
        assert_all_are_found(&broker.client(), &sent);
        assert!(!broker.process.stderr().contains("rebuilding"), "{}", broker.process.stderr());
    }
}

#[test]
fn a_kill_and_the_loss_of_the_key_runs_hide_no_message() {
    let (mut broker, mut sent) = (Broker::start(), Vec::new());
    send_more(&broker.client(), &mut sent);
    seal_and_reopen(&mut broker, "3");
    send_more(&broker.client(), &mut sent);
    broker.kill();
    let lost = key_runs(&broker);
    lost.iter().for_each(|path| fs::remove_file(path).unwrap());
    broker.restart_with(&["--shards", "4"]);
    assert_all_are_found(&broker.client(), &sent);
    assert!(!lost.is_empty() && lost.iter().all(|path| path.exists()), "they are rebuilt");
}

#[test]
fn each_groups_standing_outlasts_a_kill_and_another_number_of_shards() {
    let mut broker = Broker::start();
    let client = broker.client();
    let id = client.producer("t").open().unwrap().send(Message::new("x").tag("a")).unwrap().id;
    for group in ["acks", "fails", "rejects", "returns"] {
        client.create_group(group, &[GroupChange::RetryWaitsMs(vec![3_600_000])]).unwrap();
        let consumer = client.consumer("t").group(group).stop_after(1).open().unwrap();
        let message = consumer.receive().unwrap().unwrap();
        match group {
            "acks" => message.ack(),
            "fails" => message.fail("later"),
            "rejects" => message.reject("never"),
            _ => message.give_back(),
        }
        consumer.close().unwrap();
    }
    let skipping = client.consumer("t").group("skips").filter(Filter::tags("b").unwrap());
    skipping.stop_at_end(true).run(|_| panic!("it is not selected")).unwrap();
    wait_until("the skip", || client.group("skips").unwrap().lag() == 0);

    let standings = || client.find_messages(Lookup::Id(id), 1).unwrap().remove(0).groups;
    let before = standings();
    use Standing::{Acked, Dead, Filtered, Retrying, Waiting};
    let kinds = Vec::from_iter(before.iter().map(|group| group.standing));
    assert!(matches!(kinds[..], [Acked, Retrying { .. }, Dead, Waiting, Filtered]), "{before:?}");
    broker.restart();
    assert_eq!(standings(), before);
    seal_and_reopen(&mut broker, "5");
    assert_eq!(standings(), before);
}
