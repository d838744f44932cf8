//! `ringmq topic`, `group` and `status`.

use crate::support::{Broker, words};
use serde_json::json;

#[test]
fn topics_are_created_listed_and_shown() {
    let broker = Broker::start();
    assert_eq!(broker.run(&["topic", "create", "b"]).success(), "created topic b with 8 queues\n");
    let id = &broker.run(&["topic", "create", "a", "--queues", "2", "--json"]).json()["id"];
    broker.run(&["topic", "create", "a"]).assert_error("topic a exists, with 2 queues");
    broker.store("a", 1, &["x", "y"]);

    let list = broker.run(&["topic", "list"]).success();
    assert_eq!(words(&list), [["TOPIC", "QUEUES", "MESSAGES"], ["a", "2", "2"], ["b", "8", "0"]]);
    let ranges = json!([{ "start": 0, "end": 0 }, { "start": 0, "end": 2 }]);
    let bytes = broker.client().topic("a").unwrap().bytes;
    assert_eq!(
        broker.run(&["topic", "show", "a", "--json"]).json(),
        json!({
            "id": id, "name": "a", "queues": 2, "idempotency_window_ms": 600_000,
            "writable": true, "readable": true, "messages": 2, "ranges": ranges, "bytes": bytes, "lost": 0,
            "retention": { "age_ms": null, "bytes": null, "drops_unconsumed": false },
        }),
    );
    broker.run(&["topic", "show", "c"]).assert_error("there is no topic c");
}

#[test]
fn what_cannot_be_undone_needs_consent() {
    let broker = Broker::start();
    broker.store("t", 0, &["x"]);
    broker.run(&["consume", "t", "--group", "g"]).success();
    let client = broker.client();
    let state = || (client.topics().unwrap(), client.group("g").ok());
    let changes: [(&[&str], _); 5] = [
        (&["topic", "grow", "t", "--queues", "9"], "moves keys"),
        (&["topic", "grow", "t", "--queues", "10"], "idempotency key"),
        (&["group", "reset", "g", "--to", "beginning"], "skips or repeats"),
        (&["group", "delete", "g"], "forget what it has read"),
        (&["topic", "delete", "t"], "its 1 message"),
    ];
    for (args, warning) in changes {
        let before = state();
        let refused = broker.run_on(args, "y\n");
        refused.assert_error(warning);
        refused.assert_error("--force");
        assert_eq!(state(), before);
        broker.run(&[args, &["--force"]].concat()).success();
        assert_ne!(state(), before);
    }
    assert_eq!(state(), (Vec::new(), None));
}

#[test]
fn groups_show_their_lag_and_can_be_moved() {
    let broker = Broker::start();
    broker.client().create_topic("t", Some(1)).unwrap();
    broker.store("t", 0, &["a", "b", "c"]);
    broker.run(&["consume", "t", "--group", "g", "--count", "1"]).success();

    assert_eq!(
        words(&broker.run(&["group", "list"]).success()),
        [
            ["GROUP", "TOPICS", "STATE", "MEMBERS", "REFUSED", "LAG", "LEASED", "RETRYING", "DEAD"],
            ["g", "t", "active", "0", "0", "2", "0", "0", "0"]
        ]
    );
    assert!(broker.run(&["group", "show", "g"]).success().starts_with("group g: 2 messages behind\n"));
    let queues =
        json!([{ "topic": "t", "queue": 0, "offset": 2, "end": 3, "lag": 1, "leased": 0, "lost": 0 }]);
    let moved = broker.run(&["group", "reset", "g", "--to", "2", "--force", "--json"]).json();
    assert_eq!(
        json!([moved["name"], moved["topics"], moved["lag"], moved["queues"]]),
        json!(["g", ["t"], 1, queues])
    );
    assert_eq!(broker.run(&["consume", "t", "--group", "g"]).success(), "c\n");
    broker.run(&["group", "show", "h"]).assert_error("there is no group h");
}

#[test]
fn status_reports_settings_and_counters() {
    let broker = Broker::start_with(&["--flush", "sync"]);
    broker.store("t", 0, &["a", "b"]);
    let status = broker.run(&["status", "--json"]).json();
    assert_eq!(json!([status["flush"], status["shards"], status["log"]["messages"]]), json!(["sync", 3, 2]));
    assert!(words(&broker.run(&["status"]).success()).contains(&vec!["address", broker.addr()]));
}

#[test]
fn without_a_broker_every_command_names_the_remedy() {
    let mut broker = Broker::start();
    broker.kill();
    for args in
        [&["produce", "t", "x"][..], &["consume", "t"], &["topic", "ls"], &["group", "ls"], &["status"]]
    {
        let run = broker.run(args);
        run.assert_error(&format!("no broker answers at {}", broker.addr()));
        run.assert_error("`ringmq serve`");
    }
}
