//! Delays, timers, transactions, groups' settings and lookup, from the command line.

use crate::support::{Broker, wait_until, words};
use ringmq::model::{Filter, Message, queue_for_key};
use serde_json::{Value, json};

#[test]
fn delayed_messages_are_counted_and_timers_are_cancelled_by_their_tickets() {
    let mut broker = Broker::start_with(&["--delay-levels", "10ms 1h"]);
    assert_eq!(broker.run(&["produce", "t", "held", "--delay-level", "2", "--json"]).json()["delayed"], true);
    let one = broker.run(&["produce", "t", "x", "--after", "1h", "--json"]).json();
    let lines = broker.run_on(&["produce", "t", "--after", "2h"], "a\nb\n").success();
    let tickets = Vec::from_iter(lines.lines().chain(one["ticket"].as_str()));
    broker.restart();

    let status = broker.run(&["status"]).success();
    for line in ["delay levels 10ms 1h", "1 at level 2 (1h)", "timers 3", "clock steps 0"] {
        assert!(words(&status).contains(&words(line)[0]), "{line} is not in {status}");
    }
    let found = broker.run(&["message", "get", one["id"].as_str().unwrap(), "--json"]).json();
    assert_eq!(
        json!([found[0]["place"]["state"], found[0]["place"]["ticket"]]),
        json!(["scheduled", one["ticket"]])
    );
    let cancel = [&["timer", "cancel"], &tickets[..]].concat();
    broker.run(&cancel).assert_error("cancel 3 timers");
    let cancelled = broker.run(&[&cancel[..], &["--force"]].concat()).success();
    assert_eq!(words(&cancelled), Vec::from_iter(tickets.iter().map(|&ticket| [ticket, "cancelled"])));
    assert_eq!(broker.run(&["status", "--json"]).json()["parked"]["timers"], 0);

    let past = broker.run(&["produce", "t", "past", "--at", "2020-01-01T00:00:00Z", "--json"]).json();
    wait_until("the timer", || broker.bodies("t") == ["past"]);
    broker
        .run(&["timer", "cancel", past["ticket"].as_str().unwrap(), "-f"])
        .assert_error("could not be cancelled");
}

#[test]
fn wrong_usage_is_named_before_anything_is_sent() {
    let broker = Broker::start();
    let cases: [(&[&str], _); 8] = [
        (&["produce", "t", "x", "--after", "1s", "--delay-level", "1"], "cannot be used with"),
        (&["produce", "t", "x", "--after", "2years"], "at most 366 days"),
        (&["produce", "t", "x", "--at", "2030-01-01 09:00"], "with its zone"),
        (&["produce", "t", "--idempotency-key", "k"], "required"),
        (&["timer", "cancel", "7"], "is not a ticket"),
        (&["group", "create", "g", "--retries", "many"], "or unlimited"),
        (&["group", "create", "g", "--retry-waits", ""], "at least one wait"),
        (&["message", "get", "t", "0"], "OFFSET"),
    ];
    for (args, cause) in cases {
        let run = broker.run(args);
        assert!(run.status.code() == Some(2) && run.stderr.contains(cause), "{args:?}: {}", run.stderr);
    }
    assert_eq!((broker.client().topics(), broker.client().groups()), (Ok(vec![]), Ok(vec![])));
}

#[test]
fn an_idempotency_key_picks_the_queue_and_turns_a_repeat_away() {
    let broker = Broker::start();
    let produce = || broker.run(&["produce", "t", "x", "--idempotency-key", "e-1", "--json"]).json();
    assert_eq!(produce()["queue"], queue_for_key("e-1", 8));
    assert_eq!(produce(), json!({ "topic": "t", "messages": 0, "duplicate": true }));
    assert_eq!(broker.run(&["consume", "t", "--json"]).json()["idempotency_key"], "e-1");
    let set = broker.run(&["topic", "set", "t", "--idempotency-window", "90m"]).success();
    assert_eq!(set, "topic t now honours idempotency keys for 1h30m\n");
    assert_eq!(broker.run(&["topic", "show", "t", "--json"]).json()["idempotency_window_ms"], 5_400_000);
}

#[test]
fn a_groups_settings_change_one_by_one_and_outlast_a_kill() {
    let mut broker = Broker::start();
    broker.run(&["group", "set", "g", "--ordered"]).assert_error("there is no group g");
    let flags =
        ["--retries", "unlimited", "--retry-waits", "1s, 2m", "--dead-letter-topic", "d", "--ordered"];
    broker.run(&[&["group", "create", "g"], &flags[..]].concat()).success();
    broker.run(&["group", "create", "g"]).assert_error("group g exists");
    broker.run(&["group", "set", "g"]).assert_error("name a setting");
    assert_eq!(broker.run(&["group", "pause", "g"]).success(), "paused group g\n");
    broker.restart();
    let shown = broker.run(&["group", "show", "g"]).success();
    for line in ["state paused,ordered", "retries unlimited", "retry waits 1s 2m", "dead-letter topic d"] {
        assert!(words(&shown).contains(&words(line)[0]), "{line} is not in {shown}");
    }

    broker.run(&["group", "resume", "g"]).success();
    let flags = ["--retries", "3", "--dead-letter-topic", "default", "--ordered=false", "--json"];
    assert_eq!(
        broker.run(&[&["group", "set", "g"], &flags[..]].concat()).json(),
        json!({ "retries_max": 3, "retry_waits_ms": [1000, 120_000], "dead_letter_topic": null, "ordered": false, "paused": false }),
    );
}

#[test]
fn members_refusals_leases_and_retries_show_in_the_group_and_on_the_message() {
    let broker = Broker::start();
    let client = broker.client();
    broker.run(&["group", "create", "g", "--retry-waits", "1h"]).success();
    for body in ["failed", "leased"] {
        broker.run(&["produce", "t", body, "--tag", "a", "--key", "k"]).success();
    }
    let member =
        |label, tags| client.consumer("t").group("g").label(label).filter(Filter::tags(tags).unwrap());
    let consumer = member("one\n", "a").pipelined(false).open().unwrap();
    consumer.receive().unwrap().unwrap().fail("out of stock");
    let leased = consumer.receive().unwrap().unwrap();
    consumer.flush().unwrap();
    assert!(member("two", "b").open().is_err());

    let list = broker.run(&["group", "list"]).success();
    assert_eq!(words(&list)[1], ["g", "t", "active", "1", "1", "1", "1", "1", "0"]);
    let shown = broker.run(&["group", "show", "g"]).success();
    for line in ["filter t: a", r"one\n t lease a any", "two t lease b any"] {
        assert!(words(&shown).contains(&words(line)[0]), "{line} is not in {shown}");
    }
    let found = broker.run(&["message", "find", "t", "--key", "k", "--json"]).json();
    let standing = |it: &Value| json!([it["body"], it["groups"][0]["standing"], it["groups"][0]["error"]]);
    assert_eq!(
        Vec::from_iter(found.as_array().unwrap().iter().map(standing)),
        [json!(["leased", "leased", ""]), json!(["failed", "retrying", "out of stock"])],
    );

    let queue = leased.queue().to_string();
    leased.ack();
    consumer.flush().unwrap();
    assert!(
        words(&broker.run(&["message", "get", "t", &queue, "1"]).success())
            .contains(&vec!["g", "acked", "0"])
    );
    assert!(broker.run(&["message", "get", "t", &queue, "0"]).success().contains("retrying until 2"));
    broker.run(&["message", "get", "t", &queue, "2"]).assert_error("there is no message at offset 2");
    broker.run(&["message", "find", "t", "--key", "j"]).assert_error("there is no message with key \"j\"");
}

#[test]
fn open_transactions_are_listed_and_decided_once() {
    let mut broker = Broker::start();
    let begin = |group, key| {
        let producer = broker.client().producer("t").transactional(group).unwrap();
        producer.begin(Message::new(key).key(key)).unwrap().ticket().to_string()
    };
    let (kept, dropped) = (begin("shop", "kept"), begin("bank", "dropped"));
    broker.restart();
    let list = broker.run(&["transaction", "list"]).success();
    assert_eq!(Vec::from_iter(words(&list).iter().map(|row| row[0])), ["TICKET", &kept, &dropped]);
    let bank = broker.run(&["transaction", "list", "--group", "bank", "--json"]).json();
    assert_eq!(json!([bank[0]["ticket"], bank[0]["keys"], bank[1]]), json!([dropped, ["dropped"], null]));

    broker.run(&["transaction", "rollback", &dropped]).assert_error("--force");
    let rolled_back = broker.run(&["transaction", "rollback", &dropped, "--force", "--json"]).json();
    assert_eq!(rolled_back, json!([{ "ticket": dropped, "fate": "dropped" }]));
    let both = broker.run(&["transaction", "commit", &dropped, &kept]);
    both.assert_error("1 of 2 tickets could not be committed");
    assert_eq!(both.stdout, format!("{dropped} already rolled back\n{kept} committed\n").as_bytes());
    assert_eq!(broker.bodies("t"), ["kept"]);
}
