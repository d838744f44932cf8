//! The stated limits: their table, and the refusals past them.

use crate::connections::{frame, greeted, reply};
use crate::support::raw::{Raw, billing, fetch_from, send_request};
use crate::support::{Broker, wait_for};
use ringmq::model::limits::*;
use ringmq::model::{Error, ErrorCode, GroupChange, MemberId, Message, Span, TopicChange, Verdict, When};
use ringmq::wire::remoting::codes::{reply::SERVICE_NOT_AVAILABLE, request::GET_BROKER_CONFIG};
use ringmq::wire::remoting::{Command, FRAME_BYTES_MAX};
use ringmq::wire::{Fetch, Reply, Request};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::collections::BTreeMap;
use std::io::Write;

macro_rules! by_name {
    ($($name:ident)*) => { BTreeMap::from([$((stringify!($name), $name as u64)),*]) };
}

/// The cells of each row of the table of limits.
fn table() -> Vec<Vec<&'static str>> {
    let lines = include_str!("../../../docs/limits.md").lines().skip_while(|line| !line.starts_with("|---"));
    let rows = lines.skip(1).take_while(|line| line.starts_with('|'));
    rows.map(|row| row.split('|').skip(1).map(|cell| cell.trim_matches([' ', '`'])).collect()).collect()
}

/// In bytes or milliseconds.
fn amount(cell: &str) -> u64 {
    let (number, unit) = cell.split_once(' ').unwrap_or((cell, "bytes"));
    let units = [
        ("bytes", 1),
        ("KiB", 1 << 10),
        ("MiB", 1 << 20),
        ("s", 1000),
        ("hours", 3_600_000),
        ("days", 86_400_000),
    ];
    number.replace(',', "").parse::<u64>().unwrap() * BTreeMap::from(units)[unit]
}

fn stated(what: &str) -> u64 {
    amount(table().iter().find(|row| row[0] == what).unwrap()[1])
}

#[test]
fn the_table_states_every_limit_as_it_is() {
    let constants = by_name! {
        ATTRIBUTE_BYTES_MAX BATCH_BYTES_MAX BODY_BYTES_MAX CLIENT_ID_BYTES_MAX CONNECTION_BYTES CONNECTION_FETCHES_MAX
        CONNECTION_HELD_BYTES_MAX CONNECTION_MEMBERS_MAX ERROR_BYTES_MAX FETCH_BYTES_MAX FETCH_WAIT_MS_MAX
        FILTER_BYTES_MAX FILTER_DEPTH_MAX GROUPS_MAX GROUP_MEMBERS_MAX GROUP_NAME_BYTES_MAX GROUP_TOPICS_MAX
        LABELS_BYTES_MAX LABEL_BYTES_MAX LEASE_MS_MAX LISTING_MAX NAME_BYTES_MAX ORIGIN_BYTES_MAX QUEUE_RANGES_MAX
        REMOTING_BATCH_MESSAGES_MAX REMOTING_PROPERTY_BYTES_MAX REPLY_BYTES_MAX REQUEST_BYTES_MAX SETTLE_SPANS_MAX
        STREAM_SENDS_MAX TOPICS_MAX TOPIC_NAME_BYTES_MAX TOPIC_QUEUES_MAX TRANSACTION_MESSAGES_MAX WAITS_MAX WAIT_MS_MAX
    };
    let named = table().into_iter().filter(|row| !row[2].is_empty());
    assert_eq!(BTreeMap::from_iter(named.map(|row| (row[2], amount(row[1])))), constants);
    let declared = include_str!("../../../src/model/limits.rs").split("pub const ").skip(1);
    for name in declared.map(|rest| rest.split_once(':').unwrap().0) {
        assert!(constants.contains_key(name), "docs/limits.md lacks {name}");
    }
    assert_eq!(stated("A Remoting frame"), FRAME_BYTES_MAX as u64);
}

#[test]
fn a_refusal_names_the_limit_and_its_size() {
    let broker = Broker::start();
    let mut raw = Raw::open(broker.addr(), 1, &[]).unwrap();
    let (topic, named) = (raw.topic.clone(), |length: usize| "n".repeat(length).parse().unwrap());
    let create = |length, queues| Request::CreateTopic { name: named(length), queues, exist_ok: false };
    let group = |name, changes| Request::ConfigureGroup { name, create: true, changes };
    let send = |when, count: usize| {
        send_request(&topic, 0, when, (0..count).map(|id| (id as u128, Message::new(""))))
    };
    let label = TopicChange::Label { name: "n".into(), value: Some("v".repeat(LABELS_BYTES_MAX)) };
    let span = Span { queue: topic.queue_ids().next().unwrap(), resets: 0, first_offset: 0, count: 1 };
    let verdicts = vec![(span, Verdict::Ack); SETTLE_SPANS_MAX + 1];
    let cases = [
        (create(TOPIC_NAME_BYTES_MAX + 1, 1), "a topic's name", TOPIC_NAME_BYTES_MAX),
        (create(1, TOPIC_QUEUES_MAX + 1), "queues in a topic", TOPIC_QUEUES_MAX as usize),
        (group(named(GROUP_NAME_BYTES_MAX + 1), vec![]), "a group's name", GROUP_NAME_BYTES_MAX),
        (
            group(billing(), vec![GroupChange::RetryWaitsMs(vec![1; WAITS_MAX + 1])]),
            "a retry schedule",
            WAITS_MAX,
        ),
        (
            Request::ConfigureTopic { name: topic.name.clone(), changes: vec![label] },
            "labels",
            LABELS_BYTES_MAX,
        ),
        (send(When::After(WAIT_MS_MAX + 1), 1), "until a timer is due", WAIT_MS_MAX as usize),
        (
            send(When::OnCommit(billing()), TRANSACTION_MESSAGES_MAX + 1),
            "in a transaction",
            TRANSACTION_MESSAGES_MAX,
        ),
        (Request::Settle { group: billing(), member: MemberId(1), verdicts }, "spans", SETTLE_SPANS_MAX),
    ];
    for (request, what, limit) in cases {
        let refusal = raw.call(request).unwrap_err();
        let text = refusal.to_string();
        assert_eq!(refusal.code(), ErrorCode::LimitExceeded, "{text}");
        assert!(text.contains(what) && text.ends_with(&format!("over the limit of {limit}")), "{text}");
    }
}

#[track_caller]
fn assert_full(refusal: &Error, what: &str) {
    let text = refusal.to_string();
    assert!(refusal.code() == ErrorCode::Full && text.contains(what) && text.contains("--memory"), "{text}");
}

#[test]
fn one_connection_too_many_is_told_why_in_either_protocol() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let broker = Broker::start();
    // The table is for 1 GiB, and this broker has a sixteenth of that.
    let count = stated("Connections") / 16;
    let mut seated = Vec::from_iter((0..count).map(|_| greeted(&broker)));
    let (0, Reply::Error(refusal)) = reply(&mut greeted(&broker)) else { panic!("it was not refused") };
    assert_full(&refusal, &format!("{count} connections"));
    let ask = || broker.remote().call(Command::request(GET_BROKER_CONFIG));
    let refused = ask();
    assert_eq!((refused.code, refused.remark), (SERVICE_NOT_AVAILABLE, refusal.to_string()));

    seated[0].write_all(&frame(1, &Request::ListTopics)).unwrap();
    assert_eq!(reply(&mut seated[0]), (1, Reply::Topics(vec![])));
    seated.pop();
    wait_for("the seat to be free", || (ask().code == 0).then_some(()));
}

#[test]
fn a_connection_with_too_many_waiting_requests_is_refused_alone() {
    let broker = Broker::start_with(&["--shards", "1"]);
    let mut raw = Raw::open(broker.addr(), 1, &[]).unwrap();
    let filter = ringmq::model::Filter::tags(&"t".repeat(8000)).unwrap();
    let waiting = Request::Fetch(Fetch { wait_ms: 60_000, filter, ..fetch_from(&raw.topic, 0, 0) });
    let mut greedy = greeted(&broker);
    greedy.write_all(&frame(1, &waiting).repeat(1200)).unwrap();
    let (_, Reply::Error(refusal)) = reply(&mut greedy) else { panic!("it was not refused") };
    assert_full(&refusal, "waiting requests");
    assert!(matches!(raw.call(Request::Fetch(fetch_from(&raw.topic, 0, 0))), Ok(Reply::Fetched(_))));
}
