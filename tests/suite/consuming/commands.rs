//! `ringmq consume` as a member of a group, printing.

use super::{
    dead_letters, next, sorted, start, store_numbers, store_tags, wait_for_members, wait_until_drained,
};
use crate::support::{Process, wait_until};
use ringmq::model::Message;
use rustix::process::Signal;
use serde_json::json;

fn numbers(text: &str) -> Vec<u32> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn counted_runs_take_each_message_once_and_each_queue_in_order() {
    let (broker, client) = start();
    store_numbers(&client, 0..100);
    for mode in ["lease", "offset"] {
        let run = |_| broker.run(&["consume", "t", "-g", mode, "--mode", mode, "-n", "37"]).success();
        let runs = [(); 3].map(run).map(|text| numbers(&text));
        assert_eq!(runs.each_ref().map(Vec::len), [37, 37, 26]);
        let mut all = runs.concat();
        all.sort_by_key(|number| number % 4);
        assert_eq!(all, Vec::from_iter((0..4).flat_map(|queue| (queue..100).step_by(4))), "{mode}");
    }
    let broadcast =
        || numbers(&broker.run(&["consume", "t", "-g", "b", "--mode", "broadcast"]).success()).len();
    assert_eq!([broadcast(), broadcast()], [100, 100]);
}

#[test]
fn filters_select_and_a_bad_one_is_a_usage_error() {
    let (broker, client) = start();
    store_tags(&client, &["A", "B", "C"]);
    client.producer("t").open().unwrap().send(Message::new("big").property("total", "100")).unwrap();
    assert_eq!(broker.run(&["consume", "t", "--tags", "C || A"]).success(), "A\nC\n");
    assert_eq!(broker.run(&["consume", "t", "-g", "g", "--sql", "total > 99"]).success(), "big\n");
    wait_until_drained(&client);
    for (args, cause) in
        [(["--sql", "total >"], "position"), (["--tags", "A ||"], "position"), (["--exec", "cat"], "--group")]
    {
        let run = broker.run(&[&["consume", "t"][..], &args].concat());
        assert!(run.status.code() == Some(2) && run.stderr.contains(cause), "{}", run.stderr);
    }
    broker.run(&["consume", "t", "-g", "g", "--mode", "offset", "--ordered"]).assert_error("--mode lease");
}

#[test]
fn json_shows_the_origin_of_a_retry_and_of_a_dead_letter() {
    let (broker, client) = start();
    broker.store("t", 3, &["rejected", "retried"]);
    let consumer = client.consumer("t").group("g").stop_after(2).open().unwrap();
    next(&consumer).reject("never");
    next(&consumer).fail("later");
    consumer.close().unwrap();
    let retry = broker.run(&["consume", "t", "-g", "g", "--json", "--follow", "-n", "1"]).json();
    assert_eq!([&retry["topic"], &retry["queue"], &retry["offset"]], [&json!("t"), &json!(3), &json!(1)]);
    assert_eq!([&retry["origin"]["attempts"], &retry["origin"]["error"]], [&json!(1), &json!("later")]);
    dead_letters(&client, 1);
    let letter = broker.run(&["consume", "%DLQ%g", "--json"]).json();
    assert_eq!([&letter["origin"]["topic"], &letter["origin"]["error"]], ["t", "never"]);
}

#[test]
fn a_rolling_change_of_filter_skips_nothing_that_a_member_wants() {
    let (broker, client) = start();
    let follow =
        |tags| Process::spawn(&mut broker.command(&["consume", "t", "-g", "g", "-f", "--tags", tags]));
    let mut old = follow("A");
    store_tags(&client, &["A"]);
    wait_until("the old member", || old.stdout() == "A\n");
    broker.run(&["consume", "t", "-g", "g", "--tags", "B"]).assert_error("filter");
    let new = follow("A || B");
    wait_until("the old member to be refused", || old.stderr().contains("warning"));
    store_tags(&client, &["B", "A", "C", "B"]);
    wait_until("the new member", || new.stdout() == "B\nA\nB\n");
    old.signal(Signal::TERM);
    assert_eq!(old.finish().success(), "A\n");
    wait_until_drained(&client);
}

#[test]
fn the_queues_of_a_killed_offset_member_go_to_the_other() {
    let (broker, client) = start();
    let follow =
        || Process::spawn(&mut broker.command(&["consume", "t", "-g", "g", "-f", "--mode", "offset"]));
    let (mut doomed, survivor) = (follow(), follow());
    wait_for_members(&client, 2);
    doomed.signal(Signal::KILL);
    doomed.finish();
    store_numbers(&client, 0..20);
    wait_until("every message", || survivor.stdout().lines().count() == 20);
    assert_eq!(sorted(numbers(&survivor.stdout())), Vec::from_iter(0..20));
    wait_until_drained(&client);
}

#[test]
fn a_refused_consumer_does_not_make_the_group_ordered() {
    let (broker, client) = start();
    let _member = client.consumer("t").group("g").open().unwrap();
    broker.run(&["consume", "t", "-g", "g", "--ordered", "--tags", "B"]).assert_error("filter");
    assert!(!client.group("g").unwrap().settings.ordered);
}

#[test]
fn a_paused_group_is_noted() {
    let (broker, client) = start();
    client.pause_group("g").unwrap();
    let run = broker.run(&["consume", "t", "-g", "g"]);
    assert!(run.stderr.contains("note: group g is paused"), "{}", run.stderr);
}
