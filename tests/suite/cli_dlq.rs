//! `ringmq dlq`, and dead letters in the other commands.

use crate::support::{Broker, Process, wait_until, words};
use ringmq::model::{Filter, GroupChange, Message};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::sync::Mutex;

const HOSTILE: &str = "\u{1b}[2J\u{9b}31m\r\nsecond\u{202e}line";

/// Sends `messages` to topic `t`, and makes group `g` fail each twice, and so for good. Returns their ids.
fn kill_all(broker: &Broker, messages: &[Message], error: &str) -> Vec<String> {
    let (client, count) = (broker.client(), messages.len() as u64);
    client
        .create_group("g", &[GroupChange::RetriesMax(Some(1)), GroupChange::RetryWaitsMs(vec![1])])
        .unwrap();
    let receipts = client.producer("t").queue(0).open().unwrap().send_batch(messages).unwrap();
    client.consumer("t").group("g").stop_after(2 * count).run(|_| Err(error.into())).unwrap();
    wait_until("them to die", || dead(broker) == messages.len());
    receipts.iter().map(|receipt| receipt.id.to_string()).collect()
}

fn dead(broker: &Broker) -> usize {
    broker.client().dead_letters("g", &Filter::default()).unwrap().len()
}

/// The sorted ids of all that `group` has yet to get, retries included.
fn drain(broker: &Broker, group: &str) -> Vec<String> {
    let (client, ids) = (broker.client(), Mutex::new(Vec::new()));
    wait_until("the group to finish", || {
        let consumer = client.consumer("t").group(group).stop_at_end(true);
        let take = |job: ringmq::client::Job| {
            ids.lock().unwrap().push(job.id().to_string());
            Ok(())
        };
        consumer.run(take).unwrap();
        let status = client.group(group).unwrap();
        status.lag() + status.topics[0].retrying == 0
    });
    let mut ids = ids.into_inner().unwrap();
    ids.sort();
    ids
}

#[test]
fn dead_letters_are_listed_shown_and_exported_without_loss_or_harm_to_the_terminal() {
    let broker = Broker::start();
    let messages = [Message::new(HOSTILE).tag("a").property("p", HOSTILE), Message::new(&b"\xFF\0\n"[..])];
    let ids = kill_all(&broker, &messages, HOSTILE);

    let list = broker.run(&["dlq", "list", "g"]).success();
    let shown = broker.run(&["dlq", "show", "g", &ids[0], &ids[1]]).success();
    let export = broker.run(&["dlq", "export", "g"]).success();
    let found = broker.run(&["message", "get", &ids[0]]).success();
    for output in [&list, &shown, &export, &found] {
        assert!(output.chars().all(|it| it == '\n' || (' '..='~').contains(&it)), "{output:?}");
    }
    assert!(list.lines().count() == 3 && list.contains("(3 bytes, not text)"), "{list}");
    assert!(shown.contains(r"\u{1b}[2J\u{9b}31m\r\nsecond") && shown.contains("/wAK"), "{shown}");
    assert!(words(&found).iter().any(|row| row.starts_with(&["g", "dead", "2"])), "{found}");

    let mut exported =
        Vec::from_iter(export.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    exported.sort_by_key(|letter| letter["offset"].as_u64());
    let [text, binary] = &exported[..] else { panic!("two lines") };
    assert_eq!(
        json!([text["id"], text["topic"], text["body"], text["properties"]["p"], text["origin"]["error"]]),
        json!([ids[0], "t", HOSTILE, HOSTILE, HOSTILE]),
    );
    assert_eq!(json!([binary["offset"], binary["body_base64"]]), json!([1, "/wAK"]));

    assert_eq!(broker.run(&["dlq", "list", "g", "--tags", "a", "--json"]).json()[0]["id"], ids[0]);
    assert_eq!(broker.run(&["dlq", "list", "g", "-n", "1"]).success().lines().count(), 2);
    assert_eq!(broker.run(&["group", "list", "--json"]).json()[0]["dead_letters"], 2);
    broker.run(&["dlq", "show", "g", &"0".repeat(32)]).assert_error("group g has no dead letter 0000");
    broker.run(&["dlq", "list", "h"]).assert_error("there is no group h");

    let topics = |args| {
        Vec::from_iter(broker.run(args).success().lines().skip(1).map(|it| words(it)[0][0].to_owned()))
    };
    assert_eq!(topics(&["topic", "list"]), ["t"]);
    assert_eq!(topics(&["topic", "list", "--all"]), ["%DLQ%g", "%RETRY%g", "t"]);
}

#[test]
fn a_redrive_or_a_purge_takes_what_is_selected_and_reaches_only_its_group() {
    let mut broker = Broker::start();
    let message = |n: u32| Message::new("x").tag(format!("t{n}")).property("n", n.to_string());
    let ids = kill_all(&broker, &Vec::from_iter((0..8).map(message)), "no");
    assert_eq!(drain(&broker, "other"), ids);

    for unselected in [
        &["dlq", "redrive", "g"][..],
        &["dlq", "purge", "g", "-f"],
        &["dlq", "purge", "g", "-f", "--tags", ""],
    ] {
        assert_eq!(broker.run(unselected).status.code(), Some(2));
    }
    broker.run(&["dlq", "purge", "g", "--sql", "n >= 6"]).assert_error("delete 2 dead letters of group g");
    assert_eq!(dead(&broker), 8);
    let purged = broker.run(&["dlq", "purge", "g", "--sql", "n >= 6", "--force"]).success();
    assert_eq!(purged, "purged 2 dead letters of group g\n");
    assert_eq!(broker.run(&["dlq", "redrive", "g", &ids[0], &ids[2], "--json"]).json()["redriven"], 2);
    assert_eq!(broker.run(&["dlq", "redrive", "g", "--tags", "t2 || t3", "--json"]).json()["redriven"], 1);
    broker.run(&["dlq", "redrive", "g", &ids[0]]).assert_error(&ids[0]);
    broker.restart();

    assert_eq!(drain(&broker, "g"), [0, 2, 3].map(|index| ids[index].clone()));
    assert_eq!(drain(&broker, "other"), [""; 0]);
    assert_eq!(broker.run(&["dlq", "purge", "g", "--all", "--force", "--json"]).json()["purged"], 3);
    assert_eq!(dead(&broker), 0);
}

#[test]
fn an_interrupted_redrive_loses_and_doubles_nothing() {
    let mut broker = Broker::start();
    let ids = kill_all(&broker, &vec![Message::new("x"); 1200], "no");
    let under_way = |broker: &Broker| {
        let before = dead(broker);
        let redrive = Process::spawn(&mut broker.command(&["dlq", "redrive", "g", "--all", "--rate", "20"]));
        wait_until("some progress", || dead(broker) < before);
        redrive
    };
    let mut redrive = under_way(&broker);
    redrive.signal(Signal::INT);
    redrive
        .finish()
        .assert_error(&format!("interrupted, after it redrove {} dead letter", 1200 - dead(&broker)));

    let mut redrive = under_way(&broker);
    broker.restart();
    let before = dead(&broker);
    wait_until("it to go on", || dead(&broker) < before);
    redrive.signal(Signal::KILL);
    redrive.finish();
    broker.restart();

    assert!(dead(&broker) > 0);
    broker.run(&["dlq", "redrive", "g", "--all"]).success();
    assert_eq!((dead(&broker), drain(&broker, "g")), (0, ids));
}
