//! `ringmq consume --exec`.

use super::{dead_letters, sorted, start, store_numbers, wait_for_members, wait_until_drained};
use crate::support::{Broker, Process, scratch_dir, wait_until};
use ringmq::model::{Cause, GroupChange, Message};
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use std::{fs, path::Path};

/// A follower in `g` that runs `script` in `dir`.
fn follow(broker: &Broker, dir: &Path, script: &str, args: &[&str]) -> Process {
    Process::spawn(
        broker.command(&["consume", "t", "-g", "g", "-f", "--exec", script]).args(args).current_dir(dir),
    )
}

fn lines(dir: &Path, name: &str) -> Vec<String> {
    fs::read_to_string(dir.join(name)).unwrap_or_default().lines().map(str::to_owned).collect()
}

#[test]
fn the_body_is_the_input_and_the_rest_is_only_data_in_the_environment() {
    let (broker, client) = start();
    let message = Message::new("two\nlines").tag("$(echo x)\0").key("a b").key("c").property("p", "'\"");
    let id = client.producer("t").open().unwrap().send(&message).unwrap().id;
    let script = r#"cat; printf '|%s' "$RINGMQ_TOPIC" "$RINGMQ_GROUP" "$RINGMQ_OFFSET" "$RINGMQ_ID" \
        "$RINGMQ_ATTEMPT" "$RINGMQ_TAG" "$RINGMQ_KEY" "$RINGMQ_KEYS" "$RINGMQ_PROPERTIES""#;
    let consume = || broker.run(&["consume", "t", "-g", "g", "--exec", script]).success();
    let rest = r#"a b|["a b","c"]|{"p":"'\""}"#;
    assert_eq!(consume(), format!("two\nlines|t|g|0|{id}|1|$(echo x)\u{FFFD}|{rest}"));
    assert_eq!(consume(), "");
}

#[test]
fn a_failure_keeps_the_status_and_the_end_of_standard_error() {
    let ((broker, client), dir) = (start(), scratch_dir());
    // More than a pipe holds, and never read.
    broker.store("t", 0, &[&"x".repeat(200_000)]);
    let mut consume =
        follow(&broker, dir.path(), "seq 2000 >&2; echo \"try $RINGMQ_ATTEMPT\" >&2; exit 7", &[]);
    let error = dead_letters(&client, 1).remove(0).origin.error;
    assert!(error.starts_with("exit status: 7: ") && error.ends_with("\n2000\ntry 3"), "{error}");
    consume.signal(Signal::INT);
    assert!(consume.finish().stderr.contains("try 1"));
}

#[test]
fn policies_and_count_apply_to_commands() {
    let (broker, client) = start();
    broker.store("t", 0, &["a", "b", "c"]);
    let run = |policy| {
        let script = "cat; test $RINGMQ_ATTEMPT = 2";
        broker
            .run(&["consume", "t", "-g", "g", "-n", "1", "--exec", script, "--on-failure", policy])
            .success()
    };
    assert_eq!(["skip", "retry-here=1", "block"].map(run), ["a", "bb", "cc"]);
    let status = client.group("g").unwrap();
    assert_eq!((status.lag(), status.topics[0].retrying), (0, 0));
}

#[test]
fn ctrl_c_lets_running_commands_finish() {
    let ((broker, client), dir) = (start(), scratch_dir());
    store_numbers(&client, 0..3);
    let script = "echo >> started; for i in $(seq 6000); do test -e go && exit; sleep 0.01; done";
    let mut consume = follow(&broker, dir.path(), script, &["--concurrency", "3"]);
    wait_until("three commands at once", || lines(dir.path(), "started").len() == 3);
    consume.signal(Signal::INT);
    fs::write(dir.path().join("go"), "").unwrap();
    consume.finish().success();
    let status = client.group("g").unwrap();
    assert_eq!((status.lag(), status.topics[0].retrying), (0, 0));
}

#[test]
fn a_message_that_kills_every_consumer_is_one_dead_letter_though_the_broker_restarts() {
    let ((mut broker, client), dir) = (start(), scratch_dir());
    broker.store("t", 0, &["a", "poison", "b", "c"]);
    let script = r#"body=$(cat); if [ $body = poison ]; then echo $RINGMQ_ATTEMPT >> attempts; kill -9 $PPID
        else echo $body >> done; fi"#;
    for _ in 0..3 {
        assert_eq!(follow(&broker, dir.path(), script, &[]).finish().status.code(), None);
        wait_until("the lapse", || client.group("g").unwrap().topics[0].members.is_empty());
        wait_until("its record", || is_charged(&broker, lines(dir.path(), "attempts").len()));
        broker.restart();
    }
    let _survivor = follow(&broker, dir.path(), script, &[]);
    wait_until_drained(&client);
    let [letter] = &dead_letters(&client, 1)[..] else { panic!("one dead letter") };
    assert_eq!((letter.message().body, letter.origin.cause), (&b"poison"[..], Cause::Lapsed));
    assert_eq!(lines(dir.path(), "attempts"), ["1", "2", "3"]);
    let mut done = sorted(lines(dir.path(), "done"));
    done.dedup();
    assert_eq!(done, ["a", "b", "c"]);
}

/// Whether the log has `attempts` failures of the message at offset 1 of queue 0.
fn is_charged(broker: &Broker, attempts: usize) -> bool {
    let lookup = ringmq::model::Lookup::Offset { topic: "t".parse().unwrap(), queue: 0, offset: 1 };
    broker.client().find_messages(lookup, 1).unwrap()[0].groups[0].attempts as usize == attempts
}

#[test]
fn an_ordered_group_gains_a_member_loses_one_and_outlasts_a_restart() {
    let ((mut broker, client), dir) = (start(), scratch_dir());
    client.configure_group("g", &[GroupChange::RetriesMax(None)]).unwrap();
    let script = "echo $(cat) >> done";
    let member = |broker: &Broker| {
        follow(broker, dir.path(), script, &["--ordered", "--concurrency", "4", "--lease", "3s"])
    };
    let progress = |count| wait_until("progress", || lines(dir.path(), "done").len() >= count);
    store_numbers(&client, 0..200);
    let mut first = member(&broker);
    progress(10);
    let _second = member(&broker);
    wait_for_members(&client, 2);
    store_numbers(&client, 200..400);
    progress(220);
    first.signal(Signal::KILL);
    store_numbers(&client, 400..600);
    progress(420);
    broker.restart();
    wait_until_drained(&client);

    let done = Vec::from_iter(lines(dir.path(), "done").iter().map(|line| line.parse::<u32>().unwrap()));
    for queue in 0..4 {
        // What was done but not yet acked is repeated; nothing may come before its turn.
        let mut next = queue;
        for &number in done.iter().filter(|&number| number % 4 == queue) {
            assert!(number <= next, "{number} came before {next}");
            next = next.max(number + 4);
        }
        assert_eq!(next, 600 + queue);
    }
}

#[test]
fn a_blank_command_is_a_usage_error() {
    let run = Process::run(&mut crate::support::ringmq(&["consume", "t", "-g", "g", "--exec", " "]), b"");
    assert!(run.status.code() == Some(2) && run.stderr.contains("blank"), "{}", run.stderr);
}

#[test]
fn a_variable_that_is_too_long_for_the_environment_is_unset() {
    let (broker, client) = start();
    client
        .producer("t")
        .open()
        .unwrap()
        .send(Message::new("x").property("p", "\u{1}".repeat(30_000)))
        .unwrap();
    let run = broker.run(&["consume", "t", "-g", "g", "--exec", "cat; echo \" ${RINGMQ_PROPERTIES-unset}\""]);
    assert_eq!(run.success(), "x unset\n");
}

#[test]
fn a_command_that_cannot_start_stops_the_consumer_and_skips_nothing() {
    let ((broker, client), dir) = (start(), scratch_dir());
    broker.store("t", 0, &["a"]);
    let mut consume = follow(&broker, dir.path(), "true", &["--on-failure", "skip"]);
    wait_for_members(&client, 1);
    wait_until_drained(&client);
    // No file can be opened from here on.
    let limit = Rlimit { current: Some(3), maximum: Some(3) };
    prlimit(Pid::from_raw(consume.id() as i32), Resource::Nofile, limit).unwrap();
    broker.store("t", 0, &["b"]);
    consume.finish().assert_error("cannot run the command");
    assert_eq!(
        broker.run(&["consume", "t", "-g", "g", "--exec", "cat; echo $RINGMQ_ATTEMPT"]).success(),
        "b1\n"
    );
}

#[test]
fn a_closed_output_stops_the_consumer_and_charges_nothing() {
    let (broker, client) = start();
    let (mut consume, stdout) =
        Process::spawn_piped(&mut broker.command(&["consume", "t", "-g", "g", "-f", "--exec", "cat"]));
    drop(stdout);
    store_numbers(&client, 0..8);
    consume.finish().success();
    let status = client.group("g").unwrap();
    assert_eq!((status.lag(), status.topics[0].retrying, status.dead_letters), (8, 0, 0));
}

#[test]
fn a_command_that_outlives_its_consumer_has_the_whole_body() {
    let ((broker, _client), dir) = (start(), scratch_dir());
    broker.store("t", 0, &[&"x".repeat(200_000)]);
    follow(&broker, dir.path(), "kill -9 $PPID; wc -c > length", &[]).finish();
    assert_eq!(lines(dir.path(), "length"), ["200000"]);
}

#[test]
fn a_second_signal_ends_the_commands_too() {
    let ((broker, _client), dir) = (start(), scratch_dir());
    broker.store("t", 0, &["x"]);
    let script =
        "exec 2>&-; trap 'echo ended; exit' TERM; echo began; for i in $(seq 600); do sleep 0.1; done";
    let mut consume = follow(&broker, dir.path(), script, &[]);
    wait_until("the command", || consume.stdout() == "began\n");
    consume.signal(Signal::INT);
    consume.signal(Signal::TERM);
    assert_eq!(consume.finish().stdout, b"began\nended\n");
}

#[test]
fn what_a_command_leaves_running_does_not_hold_its_message() {
    let ((broker, client), dir) = (start(), scratch_dir());
    broker.store("t", 0, &["x"]);
    let script = "touch stay; (while test -e stay; do sleep 0.01; done; echo late >&2) > /dev/null &";
    let consume = follow(&broker, dir.path(), script, &[]);
    wait_for_members(&client, 1);
    wait_until_drained(&client);
    fs::remove_file(dir.path().join("stay")).unwrap();
    wait_until("its standard error", || consume.stderr().contains("late"));
}
