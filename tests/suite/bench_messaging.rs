//! The workloads for leases, retries, delays, timers, transactions and filters: counts, never speed.

use crate::bench::{COUNTED, assert_rising_percentiles, bench, stored};
use crate::support::Broker;
use serde_json::{Value, json};

#[track_caller]
fn assert_clean(report: &Value, messages: u64) {
    let clean = json!({
        "acknowledged": messages, "received": messages, "lost": 0, "doubled": 0, "reordered": 0, "damaged": 0,
        "early": 0
    });
    assert_eq!((&report["verification"], &report["errors"]), (&clean, &json!(0)));
}

#[track_caller]
fn assert_no_group_is_left(broker: &Broker) {
    assert_eq!(broker.run(&["group", "list", "--json"]).json(), json!([]));
}

fn parked(broker: &Broker) -> Value {
    broker.run(&["status", "--json"]).json()["parked"].take()
}

#[test]
fn lease_goes_once_through_the_backlog_that_consume_reads() {
    let broker = Broker::start();
    bench(&broker, "consume --size 68 --backlog 500000 --warmup 0s --duration 200ms").success();
    let backlog = stored(&broker);
    for shape in ["", "--batch 70 --connections 3 --threads 2", "--batch 500 --in-flight 1"] {
        let report = bench(&broker, &format!("lease --json {COUNTED} {shape}")).json();
        assert_clean(&report, backlog);
        assert_eq!(report["backlog"], json!({ "messages": backlog, "filled": false }));
        assert_eq!(report["messages"], backlog);
        assert_rising_percentiles(&report["latency_us"]);
    }
    let cut_short = "lease --json --size 68 --rate 100 --batch 10 --warmup 0s --duration 200ms";
    let report = bench(&broker, cut_short).json();
    assert_clean(&report, report["messages"].as_u64().unwrap());
    assert_eq!(report["data_ran_out"], false);
    assert_no_group_is_left(&broker);
}

#[test]
fn retry_sees_every_message_come_back_once() {
    let broker = Broker::start();
    for shape in ["--batch 50", "--rate 5000 --connections 2 --threads 2"] {
        let report =
            bench(&broker, &format!("retry --json {COUNTED} --wait 30ms --max-data 100000 {shape}")).json();
        assert_clean(&report, 1000);
        assert_eq!(report["messages"], 1000);
    }
    assert_no_group_is_left(&broker);
}

#[test]
fn delay_takes_its_wait_from_the_broker() {
    let broker = Broker::start_with(&["--delay-levels", "1h 150ms"]);
    let report =
        bench(&broker, &format!("delay --json {COUNTED} --level 2 --rate 5000 --max-data 50000")).json();
    assert_clean(&report, 500);
    assert_eq!((&report["messages"], &report["settings"]["wait"]), (&json!(500), &json!("150ms")));
    assert_rising_percentiles(&report["latency_us"]);
    bench(&broker, "delay --level 3").assert_error("from 1 to 2");
}

#[test]
fn timers_for_one_instant_all_arrive() {
    let broker = Broker::start();
    let report = bench(&broker, "timer --json --count 1000 --size 16 --wait 500ms --connections 3").json();
    assert_clean(&report, 1000);
    assert_eq!(report["timers"]["last_late_us"], report["latency_us"]["max"]);
    assert!(report["timers"]["first_late_us"].as_f64() <= report["latency_us"]["p50"].as_f64());
    let text = bench(&broker, "timer --count 10 --wait 0s").success();
    assert!(text.contains("the first arrived") && text.contains("Raise --wait"), "{text}");
}

#[test]
fn parked_timers_stay_in_the_broker() {
    let broker = Broker::start();
    for total in [700, 1400] {
        assert_clean(
            &bench(&broker, "timer --json --park-only --count 700 --size 0 --spread 300d").json(),
            700,
        );
        assert_eq!(parked(&broker)["timers"], total);
    }
    bench(&broker, "timer --park-only --spread 366d").assert_error("366 days");
}

#[test]
fn transactions_are_committed_and_then_consumed() {
    let broker = Broker::start();
    for shape in ["", "--batch 5 --connections 2 --in-flight 3 --topics 2"] {
        let report =
            bench(&broker, &format!("transaction --json {COUNTED} --max-data 100000 {shape}")).json();
        assert_clean(&report, 1000);
        assert_eq!(report["messages"], 1000);
    }
    assert_eq!(parked(&broker)["transactions"], 0);
    assert_no_group_is_left(&broker);
}

#[test]
fn a_filter_scans_everything_and_delivers_its_share() {
    let broker = Broker::start();
    for (kind, filled) in [("tag", true), ("sql", false)] {
        let shape = "--size 68 --backlog 500000 --warmup 0s --duration 200ms";
        let report = bench(&broker, &format!("filter --json --by {kind} --selectivity 0.1 {shape}")).json();
        let [scanned, received] =
            [&report["messages"], &report["verification"]["received"]].map(|count| count.as_u64().unwrap());
        assert_clean(&report, received);
        assert!((9..=11).contains(&(scanned / received)), "{received} of {scanned}");
        assert_eq!(report["backlog"]["filled"], filled);
    }
}
