//! Bodies that a RocketMQ producer compressed, through the client and the commands.

use crate::support::raw::{Raw, billing};
use crate::support::{Broker, next_text, receive, wait_until};
use base64::prelude::{BASE64_STANDARD, Engine};
use ringmq::client::{Decision, original_body};
use ringmq::model::{
    Attribute, BatchBuilder, Compression, ErrorCode, Filter, Lookup, MessageId, Sequence, Timestamp, When,
};
use ringmq::wire::Request;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};
use std::{io::Write, sync::mpsc};

type Body = (Option<Compression>, Vec<u8>);

const READABLE: [&str; 5] = ["plain", "zlib", "lz4", "zstd", "last"];
const DAMAGED: &[u8] = b"not zlib";

fn zlib(text: &str) -> Body {
    (Some(Compression::Zlib), miniz_oxide::deflate::compress_to_vec_zlib(text.as_bytes(), 5))
}

fn damaged() -> Body {
    (Some(Compression::Zlib), DAMAGED.into())
}

/// Sends `bodies` as one batch to the one queue of `orders`, with ids from 0.
fn send(broker: &Broker, when: When, bodies: &[Body]) {
    let (mut raw, mut batch) = (Raw::open(broker.addr(), 1, &[]).unwrap(), BatchBuilder::default());
    for (id, (compression, body)) in (0..).zip(bodies) {
        let describe = |add: &mut dyn FnMut(Attribute)| {
            compression.map(Attribute::Compression).into_iter().chain([Attribute::Key("k")]).for_each(add);
            MessageId(id)
        };
        batch.push_parts(Timestamp(1), body, describe).unwrap();
    }
    let (topic, sequence) = (raw.topic.name.clone(), Sequence::default());
    raw.call(Request::Send { topic, queue: 0, sequence, when, batch: batch.finish() }).unwrap();
}

/// A broker with the [`READABLE`] bodies, and a damaged one at offset 4.
fn broker_with_every_kind() -> Broker {
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    lz4.write_all(b"lz4").unwrap();
    let lz4 = (Some(Compression::Lz4), lz4.finish().unwrap());
    let zstd = (Some(Compression::Zstd), compress_to_vec(&b"zstd"[..], CompressionLevel::Fastest));
    let (broker, plain) = (Broker::start(), |text: &str| (None, text.into()));
    send(&broker, When::Now, &[plain("plain"), zlib("zlib"), lz4, zstd, damaged(), plain("last")]);
    broker
}

#[test]
fn an_offset_consumer_reports_a_damaged_body_once_and_goes_on() {
    let broker = broker_with_every_kind();
    let client = broker.client();
    let mut consumer = client.consumer("orders").group("ledger").by_offset().unwrap();
    assert_eq!([(); 4].map(|()| next_text(&mut consumer)), READABLE[..4]);
    let error = receive(&mut consumer).unwrap_err();
    assert!(error.code() == ErrorCode::Malformed && error.to_string().contains("offset 4"), "{error}");
    assert_eq!(consumer.commit(), Ok(true));
    assert_eq!(client.group("ledger").unwrap().lag(), 1);
    assert_eq!(next_text(&mut consumer), "last");

    let printed = broker.run(&["consume", "orders"]);
    printed.assert_error("1 message could not be printed");
    assert_eq!(Vec::from_iter(str::from_utf8(&printed.stdout).unwrap().lines()), READABLE);
}

#[test]
fn a_damaged_body_becomes_a_dead_letter_with_its_bytes_and_holds_up_no_ordered_group() {
    let broker = broker_with_every_kind();
    broker.run(&["group", "set", "billing", "--ordered", "--retries", "unlimited"]).success();
    let exec = ["consume", "orders", "-g", "billing", "-n", "5", "-f", "--on-failure", "block", "--exec"];
    let printed = broker.run(&[&exec[..], &["cat; echo"]].concat()).success();
    assert_eq!(Vec::from_iter(printed.lines()), READABLE);

    wait_until("the dead letter", || broker.client().group("billing").unwrap().dead_letters == 1);
    let letter = broker.run(&["dlq", "export", "billing"]).json();
    assert_eq!((letter.get("body"), letter.get("body_base64")), (None, None));
    assert_eq!((&letter["compression"], &letter["offset"]), (&json!("zlib"), &json!(4)));
    assert_eq!(letter["compressed_base64"], BASE64_STANDARD.encode(DAMAGED));
    assert!(letter["origin"]["error"].as_str().unwrap().contains("does not decompress"), "{letter}");
}

#[test]
fn retries_dead_letters_and_lookups_have_the_original_body() {
    let (broker, large) = (Broker::start(), "x".repeat(5 << 20));
    send(&broker, When::Now, &[zlib("apples")]);
    broker.run(&["group", "set", "billing", "--retries", "1", "--retry-waits", "1ms"]).success();
    let client = broker.client();
    let consumer = client.consumer("orders").group("billing").open().unwrap();
    for attempt in [1, 2] {
        let message = consumer.receive().unwrap().unwrap();
        assert_eq!((&message.body()[..], message.attempt()), (&b"apples"[..], attempt));
        message.fail("no");
    }
    wait_until("the dead letter", || client.group("billing").unwrap().dead_letters == 1);
    assert_eq!(client.dead_letters("billing", &Filter::default()).unwrap()[0].message().body, b"apples");
    assert_eq!(broker.run(&["dlq", "export", "billing"]).json()["body"], "apples");
    let found = client.find_messages(Lookup::Id(MessageId(0)), 1).unwrap();
    assert_eq!(found[0].message.iter().next().unwrap().body, b"apples");
    let found: Value = broker.run(&["message", "find", "orders", "--key", "k", "--json"]).json();
    assert_eq!(found[0]["body"], "apples");

    send(&broker, When::Now, &[zlib(&large)]);
    assert!(consumer.receive().unwrap().unwrap().body() == large, "it may outgrow the limit for sends");
}

#[test]
fn a_check_has_the_original_body_and_a_damaged_one_is_left_to_die() {
    let checks = ["--transaction-timeout", "50ms", "--transaction-check-interval", "50ms"];
    let broker = Broker::start_with(&[&checks[..], &["--transaction-checks", "20"]].concat());
    [damaged(), zlib("apples")]
        .into_iter()
        .for_each(|body| send(&broker, When::OnCommit(billing()), &[body]));
    let client = broker.client();
    let open = client.transactions(None).unwrap();
    let [unreadable, readable] = [0, 1].map(|index| open[index].messages.iter().next().unwrap());
    assert!(original_body(&unreadable).is_err() && readable.body == b"apples");

    let (asked, bodies) = mpsc::channel();
    let _checks = client.producer("orders").transactional("billing").unwrap().answer_checks(move |check| {
        asked.send(check.message().body.to_vec()).unwrap();
        Decision::Commit
    });
    wait_until("the dead letter", || client.group("billing").unwrap().dead_letters == 1);
    assert!(bodies.try_iter().all(|body| body == b"apples"));
    assert_eq!(broker.bodies("orders"), ["apples"]);
}
