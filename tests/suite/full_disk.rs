//! `--disk-limit`, and producers that meet it.

use crate::support::space::{BULKY_BYTES, MIB, bulky, fill_disk, flood, held_offsets, space_taken};
use crate::support::{Broker, receive, wait_for, wait_until, words};
use ringmq::client::ClientOptions;
use ringmq::client::blocking::Client;
use ringmq::model::{ErrorCode, Message, Outcome};
use serde_json::json;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::{thread, time::Duration};

const LIMIT: u64 = 32 * MIB;

/// A broker with the smallest limit, and a topic `hog` that the group `forgotten` has yet to read.
fn start() -> (Broker, Client) {
    let broker = Broker::start_with(&["--disk-limit", "32MiB"]);
    let client = broker.client();
    client.create_topic("hog", Some(1)).unwrap();
    client.consumer("hog").group("forgotten").by_offset().unwrap().close().unwrap();
    (broker, client)
}

/// Measures the data directory until the result is called, which checks that it kept to the limit.
fn watch(broker: &Broker) -> impl FnOnce() + use<> {
    let (dir, (stop, stopped)) = (broker.data_dir(), mpsc::channel::<()>());
    let watcher = thread::spawn(move || {
        let mut peak = 0;
        while stopped.recv_timeout(Duration::from_millis(25)) == Err(RecvTimeoutError::Timeout) {
            // Twice, since one look may count both a file and the one that replaces it.
            peak = peak.max(space_taken(&dir).min(space_taken(&dir)));
        }
        peak
    });
    move || {
        drop(stop);
        let peak = watcher.join().unwrap();
        assert!((LIMIT / 4..=LIMIT).contains(&peak), "the directory took {peak} bytes");
    }
}

/// Acks the next `count` messages of `hog`, which must be those from `first` on.
fn drain(client: &Client, first: u64, count: u64) {
    let consumer =
        client.consumer("hog").group("forgotten").pipelined(false).stop_after(count).open().unwrap();
    for offset in first..first + count {
        let message = consumer.receive().unwrap().unwrap();
        assert_eq!((message.offset(), message.body().len() as u64), (offset, BULKY_BYTES));
        message.ack();
    }
    consumer.close().unwrap();
}

#[test]
fn the_hog_is_refused_by_name_while_others_go_on_and_resumes_once_it_is_drained() {
    let (mut broker, client) = start();
    let check_limit = watch(&broker);
    let (stored, refusal) = fill_disk(&client, "hog");
    assert!(stored * BULKY_BYTES > LIMIT / 2, "only {stored} were stored");
    assert_eq!((refusal.outcome(), refusal.is_transient()), (Outcome::NotStored, true));

    for _ in 0..2 {
        let refused = broker.run(&["produce", "hog", "more"]);
        ["the message was not stored", "hog", "forgotten"].iter().for_each(|it| refused.assert_error(it));
        broker.run(&["produce", "quiet", "fine"]).success();
        assert_eq!(held_offsets(&client, "hog"), 0..stored);
        wait_until("the disk's use to be known", || client.status().unwrap().disk.topics.len() == 2);
        let disk = broker.run(&["status", "--json"]).json()["disk"].take();
        let (hog, quiet) = (&disk["topics"][0], &disk["topics"][1]);
        assert_eq!(
            json!([
                disk["limit_bytes"],
                hog["topic"],
                hog["is_refused"],
                hog["groups"][0]["group"],
                quiet["is_refused"]
            ]),
            json!([LIMIT, "hog", true, "forgotten", false])
        );
        assert!((stored * BULKY_BYTES..=LIMIT).contains(&disk["used_bytes"].as_u64().unwrap()), "{disk}");
        broker.restart();
    }
    wait_until("status to name the hog", || {
        let shown = broker.run(&["status"]).success();
        shown.contains("sends to hog, for lack of space")
            && words(&shown).iter().any(|row| row.starts_with(&["hog", "refused", "forgotten"]))
    });

    drain(&client, 0, stored);
    let producer = client.producer("hog").open().unwrap();
    wait_until("sends to resume", || producer.send(bulky()).is_ok());
    assert_eq!((held_offsets(&client, "hog").end, client.topic("hog").unwrap().lost), (stored + 1, 0));
    assert_eq!(broker.bodies("quiet"), ["fine"; 2]);
    check_limit();
}

#[test]
fn a_pipeline_stops_at_the_refusal_and_a_patient_one_goes_on_in_order_as_room_is_made() {
    let (broker, client) = start();
    let check_limit = watch(&broker);
    let line = [vec![b'x'; BULKY_BYTES as usize], vec![b'\n']].concat();
    let run = broker.run_on(&["produce", "hog"], line.repeat(256));
    let stored = held_offsets(&client, "hog").end;
    run.assert_error(&format!("line {}: ", stored + 1));
    run.assert_error("forgotten");
    run.assert_error(&format!("Stored before that line: {stored} messages. From it on: 0 stored, 0 may"));

    // With no end to its retries, it is the deadline that fails a message.
    let options = ClientOptions { deadline: Duration::from_secs(1) };
    let impatient = Client::connect_with(broker.addr(), options).unwrap();
    let producer = impatient.producer("hog").retries(u32::MAX).open().unwrap();
    // Its last attempt may happen to be under way just then, so try until one is not.
    let failure = || producer.send(Message::new("small")).err().filter(|it| it.code() != ErrorCode::TimedOut);
    let error = wait_for("a refusal", failure);
    assert!(error.code() == ErrorCode::DiskFull && error.to_string().contains("forgotten"), "{error}");

    let total = stored + 32;
    let producer = client.producer("hog").retries(u32::MAX).buffer_bytes(MIB as usize / 2).open().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            (stored..total)
                .for_each(|number| drop(producer.enqueue(bulky().tag(number.to_string())).unwrap()));
            producer.flush().unwrap();
        });
        let mut consumer = client.consumer("hog").group("forgotten").by_offset().unwrap();
        for offset in 0..total {
            let message = receive(&mut consumer).unwrap().unwrap();
            let number = message.message().tag().map_or(offset, |tag| tag.parse().unwrap());
            assert_eq!((message.offset(), number), (offset, offset));
            consumer.finish(message.progress());
        }
    });
    assert_eq!((held_offsets(&client, "hog").end, client.topic("hog").unwrap().lost), (total, 0));
    check_limit();
}

#[test]
fn with_no_room_for_any_topic_the_broker_restarts_takes_acks_and_can_be_purged() {
    let (mut broker, client) = start();
    let check_limit = watch(&broker);
    flood(&client, "hog", 8);
    let half = client.producer("hog").transactional("shop").unwrap().begin(Message::new("half")).unwrap();
    // No group reads these, so nothing shows that they may go early.
    let mut topics = Vec::new();
    while topics.last().is_none_or(|(_, stored)| *stored > 0) {
        let topic = format!("unread-{}", topics.len());
        topics.push((topic.clone(), fill_disk(&client, &topic).0));
    }
    broker.restart();
    let refusal = client.producer("hog").open().unwrap().send(bulky()).unwrap_err();
    assert!(refusal.code() == ErrorCode::DiskFull && refusal.to_string().contains("unread-0"), "{refusal}");
    topics.iter().for_each(|(topic, stored)| assert_eq!(held_offsets(&client, topic), 0..*stored));

    drain(&client, 0, 4);
    half.rollback().unwrap();
    broker.restart();
    assert_eq!(client.group("forgotten").unwrap().lag(), 4);
    assert_eq!(client.purge_topic("unread-0"), Ok(topics[0].1));
    let producer = client.producer("hog").open().unwrap();
    wait_until("sends to resume", || producer.send(bulky()).is_ok());
    drain(&client, 4, 5);
    check_limit();
}
