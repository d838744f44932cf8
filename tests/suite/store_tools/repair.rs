//! `store repair` on whole segments.

use super::*;
use ringmq::model::Message;

#[test]
fn a_flipped_bit_costs_one_record_and_the_rest_of_its_frame_keeps_its_positions() {
    let mut broker = start();
    // One batch, and so one frame, of a record for each message.
    let batch = Vec::from_iter((0..4).map(|number| Message::new(format!("{number}{}", " ".repeat(40_000)))));
    broker.client().producer("orders").queue(0).open().unwrap().send_batch(&batch).unwrap();
    fill(&broker, "orders", 4..5, 0);
    stop(&mut broker);
    let mut records = spots(&broker, "messages", ("topic", "orders"));
    assert_eq!(records[1].0 + records[1].1, records[2].0);
    // The length of its header, so that nothing leads on to the next.
    flip(&broker, records[1].0 + 5);
    let damaged = fs::read(segment(&broker, 0)).unwrap();

    let report = store(&broker, &["repair", "--force", "--json"]).json();
    let (damage, held) = (&report["damage"][0], &report["damage"][0]["held"][0]);
    assert_eq!(
        (&held["topic"], &held["offsets"]),
        (&"orders".into(), &serde_json::json!({"start": 1, "end": 2}))
    );
    assert_eq!((&damage["kept_records"], &damage["unknown_bytes"]), (&3.into(), &0.into()));
    let (saved, frame) =
        (fs::read(damage["saved_to"].as_str().unwrap()).unwrap(), records[0].0 / BLOCK_BYTES * BLOCK_BYTES);
    assert!(saved.len() > 160_000 && damaged[frame as usize..].starts_with(&saved));
    records.remove(1);
    assert_eq!(spots(&broker, "messages", ("topic", "orders")), records);

    broker.restart();
    fill(&broker, "orders", 5..6, 0);
    assert_eq!(served(&broker, "orders"), [0, 2, 3, 4, 5]);
    let consumed = broker.run(&["consume", "orders", "--group", "billing", "--count", "5"]).success();
    assert_eq!(Vec::from_iter(consumed.split_whitespace()), ["0", "2", "3", "4", "5"]);
}

#[test]
fn damaged_headers_of_a_frame_and_of_the_only_segment_lose_nothing() {
    let mut broker = start();
    fill(&broker, "orders", 0..3, 0);
    stop(&mut broker);
    let records = spots(&broker, "messages", ("topic", "orders"));
    remove_caches(&broker);
    flip(&broker, records[1].0 - 50);
    // The format, which now seems to be a later one.
    flip(&broker, 9);
    let said = repair_and_restart(&mut broker);
    assert_says(
        &said,
        &["byte 0: the segment's header is damaged", "the frame's header is damaged", "kept: 1 sound record"],
    );
    assert_eq!(said.matches("nothing that is still wanted is lost").count(), 2, "{said}");
    assert_eq!(served(&broker, "orders"), [0, 1, 2]);
}

#[test]
fn offsets_at_a_queues_end_are_not_used_again_if_anything_tells_of_them() {
    let mut broker = start();
    for topic in ["by-header", "by-progress", "unseen"] {
        fill(&broker, topic, 0..3, 100);
    }
    broker.run(&["consume", "by-progress", "--group", "billing", "--count", "3"]).success();
    broker.run(&["produce", "by-header", "soon", "--after", "1h"]).success();
    stop(&mut broker);
    remove_caches(&broker);
    let [by_header, by_progress, unseen] =
        ["by-header", "by-progress", "unseen"].map(|topic| spots(&broker, "messages", ("topic", topic)));
    let parked = spots(&broker, "parked", ("topic", "by-header"))[0];
    [by_header[2], parked].iter().for_each(|(position, size)| flip(&broker, position + size - 1));
    zero(&broker, by_progress[1].0 - 96, 2 * BLOCK_BYTES);
    zero(&broker, unseen[2].0, unseen[2].1);

    let said = repair_and_restart(&mut broker);
    assert_says(
        &said,
        &[
            "lost: 1 message of by-header queue 0, offsets 2 to 2\n",
            "lost: 2 messages of by-progress queue 0, offsets 1 to 2",
            "lost: 1 parked message (timer) for by-header queue 0",
            "unknown: whether a queue's newest messages were there",
        ],
    );
    for (topic, next, expected) in
        [("by-header", 3, [0, 1, 3].as_slice()), ("by-progress", 3, &[0, 3]), ("unseen", 2, &[0, 1, 2])]
    {
        fill(&broker, topic, next..next + 1, 0);
        assert_eq!(served(&broker, topic), expected);
    }
    assert_eq!(
        broker.run(&["consume", "by-progress", "--group", "billing", "--count", "1"]).success(),
        "3\n"
    );
}

#[test]
fn lost_settings_and_progress_come_back_from_the_checkpoint() {
    let mut broker = start();
    fill(&broker, "orders", 0..2, 0);
    fill(&broker, "scrap", 0..1, 0);
    broker.run(&["topic", "set", "orders", "--idempotency-window", "3h"]).success();
    broker.run(&["topic", "delete", "scrap", "--force"]).success();
    broker.run(&["consume", "orders", "--group", "billing", "--count", "2"]).success();
    let state = |broker: &Broker| {
        let group = broker.run(&["group", "list", "--json"]).json();
        (
            broker.run(&["topic", "list", "--json"]).json().to_string().matches("scrap").count(),
            group,
            broker.run(&["topic", "show", "orders", "--json"]).json()["topic"].clone(),
        )
    };
    stop(&mut broker);
    broker.restart();
    let before = state(&broker);
    stop(&mut broker);
    for record in dump(&broker, &[]).iter().filter(|it| it["kind"] != "messages") {
        zero(&broker, record["position"].as_u64().unwrap(), record["bytes"].as_u64().unwrap());
    }
    let said = repair_and_restart(&mut broker);
    assert_says(
        &said,
        &[
            "a setting of topic orders, from the checkpoint",
            "group billing has finished orders queue 0, offsets 0 to 1",
        ],
    );
    assert_eq!(state(&broker), before);
    assert_eq!(served(&broker, "orders"), [0, 1]);
}

#[test]
fn without_a_checkpoint_a_lost_topic_is_named_by_later_records_or_gets_a_name() {
    let mut broker = start();
    fill(&broker, "reborn", 0..1, 0);
    broker.run(&["topic", "delete", "reborn", "--force"]).success();
    for topic in ["nameless", "listed", "reborn"] {
        fill(&broker, topic, 0..2, 0);
    }
    broker.run(&["consume", "listed", "--group", "billing", "--count", "1"]).success();
    broker.run(&["topic", "grow", "reborn", "--queues", "12", "--force"]).success();
    broker.store("reborn", 11, &["0"]);
    stop(&mut broker);
    remove_caches(&broker);
    let of = |kind, topic| spots(&broker, kind, ("topic", topic));
    for (position, size) in [
        of("topic", "nameless")[0],
        of("topic", "listed")[0],
        of("topic-deleted", "reborn")[0],
        of("topic", "reborn")[2],
    ] {
        zero(&broker, position, size);
    }
    let said = repair_and_restart(&mut broker);
    assert_says(
        &said,
        &["lost, as topic lost-2", "a setting of topic listed, as far as", "the deletion of topic reborn"],
    );
    assert_eq!([served(&broker, "lost-2"), served(&broker, "listed")], [[0, 1], [0, 1]]);
    assert_eq!(served(&broker, "reborn"), [0, 1, 0]);
}

#[test]
fn a_shortened_a_missing_and_a_missing_last_segment_are_made_again() {
    let mut broker = start();
    fill(&broker, "orders", 0..14, 300_000);
    stop(&mut broker);
    let records = spots(&broker, "messages", ("topic", "orders"));
    assert_eq!(
        Vec::from_iter(records.iter().map(|(at, _)| at / SEGMENT_BYTES)),
        [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4]
    );
    open(&segment(&broker, 0)).set_len(records[1].0 + 1000).unwrap();
    fs::remove_file(segment(&broker, 2 * SEGMENT_BYTES)).unwrap();
    let last = files_ending(&broker.data_dir().join("log"), ".log").split_off(3);
    last.iter().for_each(|file| fs::remove_file(file).unwrap());
    let refused =
        Process::run(ringmq(&["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(broker.data_dir()), b"");
    refused.assert_error("ringmq store repair");

    // As if a repair had been cut short, just after it had put its first file in place.
    let (directory, before) = (broker.data_dir(), contents(&broker.data_dir()));
    let said = store(&broker, &["repair", "--force"]).success();
    assert_says(
        &said,
        &[
            "the file ends early",
            "offsets 1 to 2\n",
            "the file is missing",
            "offsets 6 to 8\n",
            "offsets 12 to 13\n",
        ],
    );
    [2, 4].iter().for_each(|number| fs::remove_file(segment(&broker, number * SEGMENT_BYTES)).unwrap());
    before
        .iter()
        .filter(|(path, _)| path.starts_with(directory.join("index")))
        .for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    fs::rename(directory.join("index/checkpoint"), directory.join("index/checkpoint.retired")).unwrap();

    assert_says(&repair_and_restart(&mut broker), &["offsets 6 to 8\n", "offsets 12 to 13\n"]);
    fill(&broker, "orders", 14..15, 0);
    assert_eq!(served(&broker, "orders"), [0, 3, 4, 5, 9, 10, 11, 14]);
}
