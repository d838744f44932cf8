//! The commands that set retention, and `topic purge`.

use super::create;
use crate::support::space::held_offsets;
use crate::support::{Broker, Process, ringmq, scratch_dir};
use ringmq::model::Message;
use serde_json::json;

#[test]
fn each_setting_is_given_at_creation_changed_and_unset() {
    let mut broker = Broker::start();
    let flags = ["--retention", "2h", "--retention-size", "1GiB", "--drop-unconsumed", "--json"];
    let created = broker.run(&[&["topic", "create", "t"], &flags[..]].concat()).json();
    let retention = |age_ms: Option<u64>, bytes: Option<u64>, drops: bool| json!({ "age_ms": age_ms, "bytes": bytes, "drops_unconsumed": drops });
    assert_eq!(created["retention"], retention(Some(7_200_000), Some(1 << 30), true));
    broker.restart();
    let shown = broker.run(&["topic", "describe", "t"]).success();
    assert!(shown.contains("keeps messages for 2h or up to 1.0 GiB, consumed or not"), "{shown}");

    for (flag, value, expected) in [
        ("--retention", "default", retention(None, Some(1 << 30), true)),
        ("--retention-size", "Unlimited", retention(None, None, true)),
        ("--drop-unconsumed", "false", retention(None, None, false)),
    ] {
        assert_eq!(broker.run(&["topic", "set", "t", flag, value, "--json"]).json()["retention"], expected);
    }
    assert_eq!(
        broker.run(&["topic", "set", "t", "--retention", "3days", "--writable"]).success(),
        "topic t now is writable and readable, and keeps messages for 3days, and until they are consumed\n"
    );
}

#[test]
fn a_bad_setting_is_refused_with_its_remedy() {
    for (args, remedy) in [
        (&["set", "t"][..], "--retention-size"),
        (&["set", "t", "--retention", "72"], "or say default"),
        (&["create", "t", "--retention", "0s"], "say default"),
        (&["create", "t", "--retention-size", "0"], "say unlimited"),
        (&["set", "t", "--retention-size", "big"], "such as 10GiB"),
    ] {
        let run = Process::run(ringmq(&["topic", "--addr", "127.0.0.1:0"]).args(args), b"");
        assert!(run.status.code() == Some(2) && run.stderr.contains(remedy), "{args:?}: {}", run.stderr);
    }
    let dir = scratch_dir();
    let mut serve = ringmq(&["serve", "--listen", "127.0.0.1:0", "--disk-limit", "1MiB", "--data-dir"]);
    Process::run(serve.arg(dir.path()), b"").assert_error("--disk-limit must be at least 32 MiB");
}

#[test]
fn a_purge_asks_first_and_takes_all_but_what_is_parked() {
    let mut broker = Broker::start();
    let client = broker.client();
    create(&client, "t", &["g"]);
    broker.store("t", 0, &["a", "b", "c"]);
    broker.store("other", 0, &["x"]);
    broker.run(&["consume", "t", "-g", "g", "-n", "1"]).success();
    let half = client.producer("t").transactional("shop").unwrap().begin(Message::new("parked")).unwrap();

    broker.run_on(&["topic", "purge", "t"], "y\n").assert_error("drop the 3 messages in topic t");
    assert_eq!(held_offsets(&client, "t"), 0..3);
    assert_eq!(broker.run(&["topic", "purge", "t", "--force"]).success(), "purged 3 messages from topic t\n");
    broker.restart();
    assert_eq!(
        broker.run(&["topic", "purge", "t", "-f", "--json"]).json(),
        json!({ "topic": "t", "purged": 0 })
    );
    broker.run(&["topic", "purge", "u", "--force"]).assert_error("there is no topic u");
    let [topic, group] = [["topic", "t"], ["group", "g"]]
        .map(|[noun, name]| broker.run(&[noun, "show", name, "--json"]).json());
    assert_eq!(json!([topic["messages"], topic["lost"], group["lost"], group["lag"]]), json!([0, 2, 2, 0]));
    assert_eq!(broker.bodies("other"), ["x"]);

    half.commit().unwrap();
    broker.run(&["message", "get", "t", "0", "1"]).assert_error("it has expired, and the queue starts at 3");
    assert_eq!(broker.run(&["message", "get", "t", "0", "3", "--json"]).json()[0]["body"], "parked");
    for from in ["beginning", "1", "1h"] {
        assert_eq!(broker.run(&["consume", "t", "--from", from]).success(), "parked\n");
        let moved = broker.run(&["group", "reset", "g", "--to", from, "--force", "--json"]).json();
        assert_eq!(json!([moved["queues"][0]["offset"], moved["lag"]]), json!([3, 1]));
    }
    assert_eq!(broker.run(&["consume", "t", "-g", "g"]).success(), "parked\n");
}
