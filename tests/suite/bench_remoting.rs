//! `ringmq bench --protocol remoting` against the real broker.

use crate::bench::{COUNTED, assert_rising_percentiles, stored};
use crate::bench_remoting_faults::bench;
use crate::support::Broker;
use serde_json::{Value, json};

fn remoting_addr(broker: &Broker) -> String {
    broker.process.stdout().split_whitespace().find_map(|word| word.strip_prefix("remoting=")).unwrap().into()
}

#[track_caller]
fn assert_cleaned_up(broker: &Broker) {
    for noun in ["topic", "group"] {
        let listed = broker.run(&[noun, "list"]).success();
        assert!(!listed.contains("ringmq-bench"), "{listed}");
    }
}

#[test]
fn produce_reports_exactly_what_the_broker_stored() {
    let broker = Broker::start();
    for (runs, batch) in [(1, 1), (2, 100)] {
        let args = format!(
            "produce {COUNTED} --batch {batch} --connections 2 --topics 3 --queues 5 --max-data 200000"
        );
        let report = bench(&remoting_addr(&broker), &args).json();
        assert_eq!([&report["messages"], &report["errors"], &report["queues"]], [2000, 0, 15]);
        assert_eq!(stored(&broker), runs * 2000);
        assert_eq!(
            (&report["broker"]["flush"], &report["broker"]["shards"]),
            (&json!("group"), &Value::Null)
        );
        assert_rising_percentiles(&report["latency_us"]);
    }
    assert_cleaned_up(&broker);
}

#[test]
fn a_flow_is_verified_through_long_polls() {
    let broker = Broker::start();
    for shape in ["--batch 1 --rate 5000", "--batch 50 --connections 4 --threads 2 --in-flight 1"] {
        let report =
            bench(&remoting_addr(&broker), &format!("flow {COUNTED} {shape} --max-data 100000")).json();
        let clean = json!({
            "acknowledged": 1000, "received": 1000, "lost": 0, "doubled": 0, "reordered": 0, "damaged": 0,
            "early": 0
        });
        assert_eq!((&report["verification"], &report["messages"]), (&clean, &json!(1000)));
    }
    assert_cleaned_up(&broker);
}

#[test]
fn consume_fills_a_backlog_and_pulls_32_at_a_time() {
    let broker = Broker::start();
    let report = bench(&remoting_addr(&broker), "consume --backlog 1MiB --warmup 0s --duration 200ms").json();
    assert_eq!(report["backlog"], json!({ "messages": stored(&broker), "filled": true }));
    assert_eq!(report["settings"]["batch"], 32);
    assert_rising_percentiles(&report["latency_us"]);
    assert_cleaned_up(&broker);
}
