//! `ringmq bench` against the real broker: counts and shapes, never speed.

use crate::support::{Broker, Finished, Process, ringmq, scratch_dir, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::fs;

/// With its header, a body of 68 bytes takes 100, so `--max-data` sets an exact number of messages.
pub const COUNTED: &str = "--size 68 --warmup 0s --duration 1h";

fn words(args: &str) -> Vec<&str> {
    ["bench"].into_iter().chain(args.split_whitespace()).collect()
}

pub fn bench(broker: &Broker, args: &str) -> Finished {
    broker.run(&words(args))
}

pub fn stored(broker: &Broker) -> u64 {
    broker.run(&["status", "--json"]).json()["log"]["messages"].as_u64().unwrap()
}

#[track_caller]
pub fn assert_rising_percentiles(latency: &Value) {
    let points = ["p50", "p90", "p99", "p999", "p9999", "max"].map(|name| latency[name].as_f64().unwrap());
    assert!(points[0] > 0.0 && points.is_sorted(), "{latency}");
}

#[test]
fn produce_reports_exactly_what_the_broker_stored() {
    let broker = Broker::start();
    let shape = "--batch 10 --connections 4 --threads 2 --topics 3 --queues 5";
    let report = bench(&broker, &format!("produce --json {COUNTED} {shape} --max-data 400000")).json();
    assert_eq!([&report["messages"], &report["errors"], &report["queues"]], [4000, 0, 15]);
    assert_eq!(stored(&broker), 4000);
    assert!(report["messages_per_second"].as_f64().unwrap() > 0.0);
    assert!(report["broker"]["messages_per_sync"].as_f64().unwrap() >= 10.0);
    assert_rising_percentiles(&report["latency_us"]);
}

#[test]
fn an_open_loop_accounts_for_every_message_that_fell_due() {
    let broker = Broker::start();
    for (rate, shape, due) in
        [(1000, "--connections 3", 200), (500_000_000, "--batch 1 --in-flight 1", 100_000_000)]
    {
        let report =
            bench(&broker, &format!("produce --json --rate {rate} {shape} --warmup 0s --duration 200ms"))
                .json();
        assert_eq!(report["messages"].as_u64().unwrap() + report["unsent"].as_u64().unwrap(), due);
        if due > 200 {
            assert_eq!(report["kept_pace"], false);
            assert!(report["latency_us"]["p50"].as_f64().unwrap() >= 1e6, "unsent messages wait a second");
        }
    }
}

#[test]
fn a_flow_is_verified_again_and_again_in_the_same_topics() {
    let broker = Broker::start();
    for shape in
        ["--batch 1", "--batch 25 --connections 4 --threads 3", "--batch 5 --connections 20 --in-flight 1"]
    {
        let report =
            bench(&broker, &format!("flow --json {COUNTED} --topics 2 {shape} --max-data 200000")).json();
        let clean = json!({
            "acknowledged": 2000, "received": 2000, "lost": 0, "doubled": 0, "reordered": 0, "damaged": 0,
            "early": 0
        });
        assert_eq!((&report["verification"], &report["messages"]), (&clean, &json!(2000)));
        assert_rising_percentiles(&report["latency_us"]);
        assert_rising_percentiles(&report["ack_latency_us"]);
    }
}

#[test]
fn consume_fills_a_backlog_once_and_says_so() {
    let broker = Broker::start();
    let consume =
        || bench(&broker, "consume --json --backlog 1MiB --connections 3 --warmup 0s --duration 200ms");
    let first = consume();
    assert!(first.stderr.contains("no backlog"), "{}", first.stderr);
    let (first, second) = (first.json(), consume().json());
    assert_eq!(first["backlog"], json!({ "messages": stored(&broker), "filled": true }));
    assert_eq!(second["backlog"], json!({ "messages": stored(&broker), "filled": false }));
    assert_rising_percentiles(&second["latency_us"]);
}

#[test]
fn saved_runs_are_overlaid() {
    let (broker, dir) = (Broker::start(), scratch_dir());
    let run = |args: &str| Process::run(broker.command(&words(args)).current_dir(&dir), b"");
    let text = run(&format!("flow {COUNTED} --max-data 1MB --out before")).success();
    for expected in ["messages/s", "p99.99", "0 lost", "Producer to consumer", "%", "Saved in before"] {
        assert!(text.contains(expected), "{expected} in {text}");
    }
    let after = run(&format!("produce --json {COUNTED} --max-data 1MB --out after")).json();
    assert!(fs::read_to_string(dir.path().join("after/produce.hgrm")).unwrap().contains("1/(1-Percentile)"));
    run("produce --out after").assert_error("exists");

    let overlay = run("report before after --json --out both").json();
    assert_eq!([&overlay["runs"][0]["label"], &overlay["runs"][1]["label"]], ["before", "after"]);
    assert_eq!(overlay["runs"][1]["report"]["latency_us"], after["latency_us"]);
    let chart = fs::read_to_string(dir.path().join("both/latency.svg")).unwrap();
    assert!(chart.contains("before") && chart.contains("after"));

    fs::write(dir.path().join("after/runs.json"), "{").unwrap();
    run("report before after").assert_error("after/runs.json is damaged");
    run("report nowhere").assert_error("nowhere/runs.json");
}

fn start_endless_flow(broker: &Broker, flags: &str) -> Process {
    let args = format!("flow --json --rate 500 --warmup 0s --duration 1h {flags}");
    let bench = Process::spawn(&mut broker.command(&words(&args)));
    wait_until("messages to be stored", || stored(broker) > 0);
    bench
}

#[test]
fn ctrl_c_reports_what_was_measured() {
    let broker = Broker::start();
    let mut bench = start_endless_flow(&broker, "");
    bench.signal(Signal::INT);
    assert_eq!(bench.finish().json()["verification"]["received"], stored(&broker));
}

#[test]
fn a_broker_that_dies_ends_the_run() {
    let mut broker = Broker::start();
    let mut bench = start_endless_flow(&broker, "--timeout 1h");
    broker.kill();
    bench.finish().assert_error(broker.addr());
}

#[test]
fn bad_settings_are_refused_before_connecting() {
    for (args, cause) in
        [("--size 5MiB", "--size"), ("--batch 9000", "--batch"), ("--duration 0s", "--duration")]
    {
        let args = format!("produce --addr 127.0.0.1:0 {args}");
        Process::run(&mut ringmq(&words(&args)), b"").assert_error(cause);
    }
}
