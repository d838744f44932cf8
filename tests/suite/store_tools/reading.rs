//! `store verify` and `store dump`.

use super::*;
use crate::support::scratch_dir;
use serde_json::json;

#[test]
fn verify_tells_a_torn_tail_a_damaged_cache_and_a_damaged_log_apart() {
    let mut broker = start();
    fill(&broker, "orders", 0..4, 100);
    store(&broker, &["verify"]).assert_error("is in use; stop its broker first");
    stop(&mut broker);
    let report = store(&broker, &["verify", "--json"]).json();
    assert_eq!((&report["verdict"], &report["records"]), (&json!("sound"), &json!(5)));

    let end = report["end"].as_u64().unwrap();
    flip(&broker, end + 9);
    let torn = format!("torn tail: {}, byte {end}", segment(&broker, 0).display());
    assert_says(&store(&broker, &["verify"]).success(), &[&torn, "the log is sound"]);

    let run = files_ending(&broker.data_dir().join("index"), ".queues").remove(0);
    flip_byte(&run, 9);
    let cache = format!("damaged cache: {}, byte 0", run.display());
    assert_says(&output(store(&broker, &["verify"]), 3), &[&cache, "the log is sound"]);
    store(&broker, &["repair", "--force"]).success();
    assert!(!run.exists() && broker.data_dir().join("index/checkpoint").exists());

    let records = spots(&broker, "messages", ("topic", "orders"));
    flip(&broker, records[0].0 + records[0].1 - 1);
    flip(&broker, records[2].0);
    let before = contents(&broker.data_dir());
    let report: Value =
        serde_json::from_str(&output(store(&broker, &["verify", "--json"]), LOG_DAMAGED)).unwrap();
    let found =
        report["damage"].as_array().unwrap().iter().map(|it| json!([it["file"], it["byte"], it["problem"]]));
    let file = segment(&broker, 0);
    let expected = [
        json!([file, records[0].0, "the record's messages do not match their checksum"]),
        json!([file, records[2].0, "the record's header is damaged"]),
    ];
    assert_eq!(Vec::from_iter(found), expected);
    assert_says(
        &output(store(&broker, &["repair"]), LOG_DAMAGED),
        &["offsets 0 to 0", "offsets 2 to 2", "--force"],
    );
    let dumped = store(&broker, &["dump", "--topic", "orders"]);
    assert_says(&dumped.stderr, &["passed over"]);
    assert_eq!(output(dumped, LOG_DAMAGED).matches(" messages ").count(), 2);
    assert!(before == contents(&broker.data_dir()), "something was changed");
}

#[test]
fn a_directory_without_a_log_is_refused_and_nothing_is_made() {
    let dir = scratch_dir();
    let run = |verb: &[&str], path: &Path| {
        Process::run(ringmq(&["store"]).args(verb).arg("--data-dir").arg(path), b"")
    };
    for verb in [&["verify"][..], &["dump"], &["repair", "--force"]] {
        run(verb, dir.path()).assert_error("holds no log");
        run(verb, &dir.path().join("absent")).assert_error("No such file");
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn dump_names_and_selects_records_and_keeps_text_as_text() {
    let mut broker = start();
    let body = "größe \u{1b}[2J\n4096 messages";
    broker.store("orders", 1, &["plain", body]);
    broker.run(&["produce", "later", "soon", "--after", "1h"]).success();
    broker.run(&["consume", "orders", "--group", "billing", "--count", "2"]).success();
    fill(&broker, "later", 0..1, 200_000);
    broker.kill();

    let all = dump(&broker, &[]);
    let first = |kind: &str| all.iter().find(|it| it["kind"] == kind).unwrap();
    assert_eq!((&first("parked")["topic"], &first("parked")["wait"]), (&json!("later"), &json!("timer")));
    assert_eq!(
        (&first("finished")["group"], &first("finished")["topic"]),
        (&json!("billing"), &json!("orders"))
    );
    assert!(first("messages").get("messages").is_none());

    let position = first("messages")["position"].as_u64().unwrap();
    let range = ["--from", &position.to_string(), "--to", &(position + 1).to_string(), "--bodies"];
    let [only] = &dump(&broker, &range)[..] else { panic!("one record starts there") };
    assert_eq!((&only["topic"], &only["queue"], &only["count"]), (&json!("orders"), &json!(1), &json!(2)));
    assert_eq!((&only["messages"][1]["offset"], &only["messages"][1]["body"]), (&json!(1), &json!(body)));
    let text = store(&broker, &[&["dump"], &range[..]].concat()).success();
    assert_says(
        &text,
        &["messages topic=orders queue=1 offset=0 count=2", r#"body="größe \u001b[2J\n4096 messages""#],
    );
    assert_eq!(text.lines().count(), 3);
    let kinds = Vec::from_iter(dump(&broker, &["--topic", "later"]).into_iter().map(|it| it["kind"].clone()));
    assert_eq!(kinds, ["topic", "parked", "messages"]);

    let mut command = ringmq(&["store", "dump", "--bodies", "--data-dir"]);
    let (mut process, stdout) = Process::spawn_piped(command.arg(broker.data_dir()));
    drop(stdout);
    let finished = process.finish();
    assert!(finished.status.success() && finished.stderr.is_empty(), "{finished:?}");
}
