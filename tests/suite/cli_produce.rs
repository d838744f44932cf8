//! `ringmq produce`.

use crate::support::{Broker, Fate, Process, Proxy, read_all, scratch_dir, wait_until};
use ringmq::model::limits::BODY_BYTES_MAX;
use serde_json::json;
use std::{fs, io::Write};

#[test]
fn line_endings_marks_and_blank_lines_are_not_messages() {
    let broker = Broker::start();
    let text = "\u{FEFF}größe\r\n\r\n \t\n  padded \nlast";
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for (topic, input) in [("utf8", text.as_bytes()), ("utf16", &utf16)] {
        let report = broker.run_on(&["produce", topic], input).success();
        assert_eq!(report, format!("stored 3 messages in {topic}, and skipped 2 blank lines\n"));
        assert_eq!(broker.bodies(topic), ["größe", "  padded ", "last"]);
    }
    let report = broker.run(&["produce", "empty", "--json"]).json();
    assert_eq!(report, json!({ "topic": "empty", "messages": 0, "blank_lines": 0 }));
}

#[test]
fn flags_apply_to_a_body_and_to_every_line() {
    let broker = Broker::start();
    let flags = ["--tag", "paid", "--key", "a", "--key", "b", "--property", "sum=1=1", "--property", "none="];
    let report = broker.run(&[&["produce", "t", "body", "--json"], &flags[..]].concat()).json();
    broker.run_on(&[&["produce", "t"], &flags[..]].concat(), "one\ntwo\n").success();

    assert_eq!(broker.bodies("t"), ["body", "one", "two"]);
    let stored = read_all(broker.client().consumer("t"));
    let id = stored[0].message().id.to_string();
    assert_eq!(report, json!({ "topic": "t", "messages": 1, "id": id, "queue": 3, "offset": 0 }));
    for message in stored.iter().map(|it| it.message()) {
        assert_eq!((message.tag(), message.keys().collect()), (Some("paid"), vec!["a", "b"]));
        assert_eq!(Vec::from_iter(message.properties()), [("sum", "1=1"), ("none", "")]);
    }
}

#[test]
fn a_file_is_one_untouched_message_and_a_bad_one_leaves_no_topic() {
    let (broker, dir) = (Broker::start(), scratch_dir());
    let path = dir.path().join("body");
    let produce = || broker.run(&["produce", "t", "--file", path.to_str().unwrap()]);
    produce().assert_error("cannot read");
    fs::write(&path, vec![0; BODY_BYTES_MAX + 1]).unwrap();
    produce().assert_error("over the limit");
    assert_eq!(broker.client().topics(), Ok(Vec::new()));

    let body = b"\xEF\xBB\xBFa\r\n\n\xFF\0";
    fs::write(&path, body).unwrap();
    produce().success();
    assert_eq!(
        Vec::from_iter(read_all(broker.client().consumer("t")).iter().map(|it| it.body())),
        [&body[..]]
    );
}

#[test]
fn only_spread_uses_more_than_one_queue() {
    let broker = Broker::start();
    let input = format!("{}\n", "x".repeat(1000)).repeat(1000);
    for (args, spread) in [(&["produce", "t"][..], false), (&["produce", "u", "--spread"], true)] {
        broker.run_on(args, &input).success();
        let ends = Vec::from_iter(broker.client().topic(args[1]).unwrap().ranges.iter().map(|it| it.end));
        assert_eq!((ends.iter().sum::<u64>(), !ends.contains(&1000)), (1000, spread));
    }
}

#[test]
fn a_line_is_sent_without_waiting_for_the_next() {
    let broker = Broker::start();
    broker.client().create_topic("t", None).unwrap();
    let mut produce = Process::spawn(&mut broker.command(&["produce", "t"]));
    let mut stdin = produce.take_stdin();
    stdin.write_all(b"x\n").unwrap();
    wait_until("the line to be stored", || broker.bodies("t") == ["x"]);
    drop(stdin);
    assert_eq!(produce.finish().success(), "stored 1 message in t\n");
}

#[test]
fn a_line_that_is_too_long_is_named_with_what_was_stored() {
    let broker = Broker::start();
    let run = broker.run_on(&["produce", "t"], format!("a\n\n{}\nb\n", "x".repeat(BODY_BYTES_MAX + 1)));
    run.assert_error("line 3 is over the limit");
    run.assert_error("Stored before that: 1 message");
    assert_eq!(broker.bodies("t"), ["a"]);
}

#[test]
fn a_failure_says_whether_the_message_may_be_stored() {
    let broker = Broker::start_with(&["--segment-size", "1MiB"]);
    let proxy = Proxy::start(broker.addr(), |_| Fate::CutAfter);
    broker.run(&["produce", "t", "x", "--addr", proxy.addr()]).assert_error("may or may not be stored");
    let lines = broker.run_on(&["produce", "t", "--addr", proxy.addr()], "x\n");
    lines.assert_error("0 stored, 1 may or may not be");
    broker.run_on(&["produce", "t"], "x".repeat(600 << 10)).assert_error("0 stored, 0 may or may not be");
}
