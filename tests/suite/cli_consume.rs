//! `ringmq consume`.

use crate::support::{Broker, Process, read_all, wait_until};
use ringmq::model::Message;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::io::Read;

const LINE_BYTES: usize = 1000;
/// What a pipe holds by default, with 4 KiB pages.
const PIPE_BYTES: usize = 64 << 10;

/// Stores 2,000 numbered lines in `t`, far more than a pipe holds, and returns them.
fn store_backlog(broker: &Broker) -> String {
    let lines = String::from_iter((0..2000).map(|number| format!("{number:0>0$}\n", LINE_BYTES - 1)));
    broker.run_on(&["produce", "t"], &lines).success();
    lines
}

/// How many bytes of the backlog group `g` has committed.
fn committed_bytes(broker: &Broker) -> usize {
    broker.client().group("g").unwrap().queues[0].offset as usize * LINE_BYTES
}

#[test]
fn a_file_comes_back_and_the_next_run_goes_on_where_this_one_stopped() {
    let mut broker = Broker::start();
    let orders = String::from_iter((0..5000).map(|number| format!("{{\"order\":{number}}}\n")));
    assert_eq!(broker.run_on(&["produce", "orders"], &orders).success(), "stored 5000 messages in orders\n");
    let consume = ["consume", "orders", "--group", "billing"];
    assert_eq!(broker.run(&consume).success(), orders);
    assert_eq!(broker.run(&consume).success(), "");
    broker.run(&["produce", "orders", "late"]).success();
    broker.restart();
    assert_eq!(broker.run(&consume).success(), "late\n");
}

#[test]
fn count_commits_only_what_it_printed() {
    let broker = Broker::start();
    broker.store("t", 0, &["a", "b", "c"]);
    broker.store("t", 5, &["d", "e"]);
    let runs = ["0", "2", "2", "2"].map(|n| broker.run(&["consume", "t", "-g", "g", "--count", n]).success());
    assert_eq!(runs.each_ref().map(|run| run.lines().count()), [0, 2, 2, 1]);
    let mut lines = Vec::from_iter(runs.iter().flat_map(|run| run.lines()));
    lines.sort_unstable();
    assert_eq!(lines, ["a", "b", "c", "d", "e"]);
}

#[test]
fn a_closed_pipe_ends_it_quietly_with_no_more_committed_than_was_written() {
    let broker = Broker::start();
    let lines = store_backlog(&broker);
    let (mut consume, mut stdout) = Process::spawn_piped(&mut broker.command(&["consume", "t", "-g", "g"]));
    let mut head = vec![0; 800 * LINE_BYTES];
    stdout.read_exact(&mut head).unwrap();
    drop(stdout);
    let finished = consume.finish();
    assert_eq!((finished.status.code(), finished.stderr.as_str()), (Some(0), ""));
    let committed = committed_bytes(&broker);
    assert!((1..=head.len() + PIPE_BYTES).contains(&committed), "{committed}");
    assert!(broker.run(&["consume", "t", "-g", "g"]).success() == lines[committed..]);
}

#[test]
fn ctrl_c_is_obeyed_while_the_reader_has_stalled() {
    let broker = Broker::start();
    store_backlog(&broker);
    let (mut consume, mut stdout) = Process::spawn_piped(&mut broker.command(&["consume", "t", "-g", "g"]));
    stdout.read_exact(&mut [0]).unwrap();
    consume.signal(Signal::INT);
    consume.finish().assert_error("interrupted");
    assert!(committed_bytes(&broker) <= 1 + stdout.read_to_end(&mut Vec::new()).unwrap());
}

#[test]
fn without_a_group_it_leaves_no_state() {
    let broker = Broker::start();
    broker.store("t", 0, &["a", "b"]);
    let client = broker.client();
    let before = client.status().unwrap().log.bytes;
    for _ in 0..2 {
        assert_eq!(broker.run(&["consume", "t"]).success(), "a\nb\n");
    }
    broker.run(&["consume", "typo", "--group", "g"]).assert_error("there is no topic typo");
    assert_eq!((client.groups().unwrap(), client.status().unwrap().log.bytes), (Vec::new(), before));
}

#[test]
fn follow_waits_for_the_topic_outlasts_a_restart_and_commits_on_ctrl_c() {
    let mut broker = Broker::start();
    let args = ["consume", "t", "--group", "g", "--follow", "--from", "end"];
    let mut consume = Process::spawn(&mut broker.command(&args));
    wait_until("the note", || consume.stderr().contains("waiting for topic t"));
    broker.store("t", 0, &["first"]);
    wait_until("the first message", || consume.stdout() == "first\n");
    wait_until("its commit", || broker.client().group("g").unwrap().lag() == 0);
    broker.restart();
    broker.store("t", 7, &["second"]);
    wait_until("the second message", || consume.stdout() == "first\nsecond\n");
    consume.signal(Signal::INT);
    consume.finish().success();
    assert_eq!(broker.client().group("g").unwrap().lag(), 0);
}

#[test]
fn from_places_a_reader_but_not_a_group_that_has_progress() {
    let broker = Broker::start();
    broker.store("t", 0, &["a", "b"]);
    let all = "a\nb\n";
    for (from, rest) in
        [("beginning", all), ("end", ""), ("1", "b\n"), ("1h", all), ("2999-01-01T00:00Z", "")]
    {
        assert_eq!(broker.run(&["consume", "t", "--from", from]).success(), rest, "{from}");
    }
    assert_eq!(broker.run(&["consume", "t", "-g", "g", "--from", "end"]).success(), "");
    broker.store("t", 0, &["c"]);
    let resumed = broker.run(&["consume", "t", "-g", "g", "--from", "beginning"]);
    assert!(resumed.stderr.contains("ringmq group reset"), "{}", resumed.stderr);
    assert_eq!(resumed.success(), "c\n");
}

#[test]
fn json_has_every_field_and_carries_any_bytes() {
    let broker = Broker::start();
    let messages =
        [Message::new("two\nlines").tag("x").key("a").property("p", "v"), Message::new(vec![255, 0])];
    broker.client().producer("t").open().unwrap().send_batch(&messages).unwrap();
    let first = read_all(broker.client().consumer("t")).remove(0);
    let output = broker.run(&["consume", "t", "--json"]).success();
    let lines = Vec::from_iter(output.lines().map(|line| line.parse::<Value>().unwrap()));
    let expected = json!({
        "topic": "t", "queue": 3, "offset": 0, "id": first.message().id.to_string(),
        "born_at": first.message().born_at, "stored_at": first.stored_at(),
        "tag": "x", "keys": ["a"], "properties": { "p": "v" }, "body": "two\nlines",
    });
    assert_eq!((lines.len(), &lines[0]), (2, &expected));
    assert_eq!((lines[1].get("body"), &lines[1]["body_base64"]), (None, &json!("/wA=")));
}
