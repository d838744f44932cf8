//! `LeaseConsumer`.

use super::{body, dead_letters, next, sorted, start, store_numbers, store_tags, wait_until_drained};
use crate::support::wait_until;
use ringmq::client::blocking::{Client, LeaseConsumer};
use ringmq::model::{Cause, ErrorCode, Filter, Message, Start};
use std::time::Duration;

const BRIEFLY: Duration = Duration::from_millis(50);

fn join(client: &Client) -> LeaseConsumer {
    client.consumer("t").group("g").open().unwrap()
}

/// Acks all that can be leased now, and returns each body with its attempt.
fn drain(client: &Client) -> Vec<(String, u32)> {
    let consumer = client.consumer("t").group("g").stop_at_end(true).open().unwrap();
    let mut all = Vec::new();
    while let Some(batch) = consumer.receive_batch(100).unwrap() {
        all.extend(batch.jobs().map(|job| (body(&job), job.attempt())));
        batch.ack();
    }
    consumer.close().unwrap();
    all
}

#[test]
fn a_failed_message_comes_back_as_itself_and_then_is_a_dead_letter() {
    let (broker, client) = start();
    broker.store("t", 2, &["good", "bad"]);
    let consumer = join(&client);
    next(&consumer).ack();
    let first = next(&consumer);
    let (id, mut due) = (first.id(), first.due());
    assert_eq!((first.attempt(), first.last_error()), (1, None));
    first.fail("error 1");
    for attempt in 2..=3 {
        let again = next(&consumer);
        assert_eq!((again.topic().as_str(), again.queue(), again.offset(), again.id()), ("t", 2, 1, id));
        assert_eq!(
            (again.attempt(), again.last_error()),
            (attempt, Some(&*format!("error {}", attempt - 1)))
        );
        assert!(std::mem::replace(&mut due, again.due()) < again.due());
        again.fail(format_args!("error {attempt}"));
    }
    let origin = dead_letters(&client, 1).remove(0).origin;
    assert_eq!((origin.attempts, &*origin.error, consumer.flush()), (3, "error 3", Ok(true)));

    let other = client.consumer("%DLQ%g").group("other").open().unwrap();
    let letter = next(&other);
    assert_eq!((letter.topic().as_str(), letter.attempt(), letter.id()), ("%DLQ%g", 1, id));
}

#[test]
fn rejecting_dropping_and_giving_back_each_have_their_cost() {
    let (broker, client) = start();
    broker.store("t", 0, &["x"]);
    let consumer = join(&client);
    next(&consumer).give_back();
    let uncharged = next(&consumer);
    assert_eq!(uncharged.attempt(), 1);
    drop(uncharged);
    let charged = next(&consumer);
    assert_eq!((charged.attempt(), charged.last_error().unwrap().contains("dropped")), (2, true));
    charged.reject("é".repeat(5000));
    assert_eq!(dead_letters(&client, 1)[0].origin.error, "é".repeat(512));
}

#[test]
fn closing_gives_back_uncharged_what_was_leased_ahead() {
    let (_broker, client) = start();
    store_numbers(&client, 0..400);
    let consumer = join(&client);
    let first = Vec::from_iter((0..100).map(|_| next(&consumer)));
    let seen = Vec::from_iter(first.iter().map(|it| (body(it), it.attempt())));
    first.into_iter().rev().for_each(|it| it.ack());
    consumer.close().unwrap();
    assert_eq!(
        sorted(seen.into_iter().chain(drain(&client))),
        sorted((0..400).map(|it| (it.to_string(), 1)))
    );
}

#[test]
fn a_large_backlog_is_leased_once() {
    let (_broker, client) = start();
    let producer = client.producer("t").open().unwrap();
    (0..12_000).for_each(|number| _ = producer.enqueue(Message::new(format!("{number:01000}"))).unwrap());
    producer.flush().unwrap();
    let consumer = client.consumer("t").group("g").stop_at_end(true).open().unwrap();
    let mut numbers = Vec::new();
    while let Some(batch) = consumer.receive_batch(u32::MAX).unwrap() {
        numbers.extend(batch.jobs().map(|job| body(&job).parse::<u32>().unwrap()));
        batch.ack();
    }
    assert_eq!((consumer.flush(), client.group("g").unwrap().lag()), (Ok(true), 0));
    assert!(sorted(numbers).into_iter().eq(0..12_000));
}

#[test]
fn a_lease_is_renewed_or_extended_while_one_that_is_neither_lapses() {
    let (broker, client) = start();
    let open = |time, renew| {
        client.consumer("t").group("g").lease_time(time).renew(renew).stop_after(1).open().unwrap()
    };
    let (short, long) = (Duration::from_secs(1), Duration::from_secs(2));
    let consumers = [open(short, true), open(short, false), open(long, false)];
    let take = |index: usize, text| {
        broker.store("t", 0, &[text]);
        next(&consumers[index])
    };
    let (renewed, extended) = (take(0, "renewed"), take(1, "extended"));
    extended.extend(Duration::from_secs(600));
    let neglected = take(2, "neglected");

    let heir = join(&client);
    let lapsed = next(&heir);
    assert_eq!((body(&lapsed), lapsed.attempt()), ("neglected".into(), 2));
    assert_eq!(lapsed.message().origin().unwrap().cause, Cause::Lapsed);
    [renewed, extended, neglected].into_iter().for_each(|it| it.reject("to see if it was still held"));
    assert_eq!(consumers.each_ref().map(|it| it.flush().unwrap()), [true, true, false]);
}

#[test]
fn what_is_held_or_acked_during_a_restart_is_not_delivered_again() {
    let (mut broker, client) = start();
    broker.store("t", 0, &["acked", "held"]);
    let consumer = join(&client);
    let (acked, held) = (next(&consumer), next(&consumer));
    broker.kill();
    acked.ack();
    broker.restart();
    broker.store("t", 0, &["new"]);
    let new = next(&consumer);
    assert_eq!(body(&new), "new");
    [held, new].into_iter().for_each(|it| it.ack());
    consumer.close().unwrap();
    broker.restart();
    assert_eq!(drain(&client), []);
}

#[test]
fn an_ordered_queue_is_handed_out_singly_and_retried_in_place() {
    let (broker, client) = start();
    broker.store("t", 0, &["a", "b", "c", "d", "e"]);
    let consumer = client.consumer("t").group("g").ordered().open().unwrap();
    let first = next(&consumer);
    assert!(consumer.receive_timeout(BRIEFLY).unwrap().is_pending());
    broker.store("t", 1, &["other"]);
    let other = next(&consumer);
    assert_eq!([body(&first), body(&other)], ["a", "other"]);
    [first, other].into_iter().for_each(|it| it.ack());
    let runs = [(); 7].map(|()| {
        let message = next(&consumer);
        let run = format!("{}{}", body(&message), message.attempt());
        if run.starts_with('b') || run == "d1" {
            message.fail("no")
        } else {
            message.ack()
        }
        run
    });
    assert_eq!(runs, ["b1", "b2", "b3", "c1", "d1", "d2", "e1"]);
    assert_eq!(dead_letters(&client, 1)[0].message().body, b"b");
}

#[test]
fn a_member_obeys_pause_and_reset() {
    let (broker, client) = start();
    let consumer = join(&client);
    client.pause_group("g").unwrap();
    broker.store("t", 0, &["x"]);
    assert!(consumer.receive_timeout(BRIEFLY).unwrap().is_pending());
    client.resume_group("g").unwrap();
    let stale = next(&consumer);
    client.reset_group("g", "t", Start::Beginning).unwrap();
    stale.ack();
    assert_eq!(consumer.flush(), Ok(false));
    next(&consumer).ack();
    wait_until_drained(&client);
}

#[test]
fn stopping_at_the_end_is_not_put_off_by_a_producer() {
    let (broker, client) = start();
    broker.store("t", 0, &["a", "b"]);
    let consumer = client.consumer("t").group("g").stop_at_end(true).open().unwrap();
    let echoes = std::iter::from_fn(|| consumer.receive().unwrap()).take(10).map(|message| {
        broker.store("t", 0, &["echo"]);
        message.ack();
    });
    assert_eq!(echoes.count(), 2);
    consumer.close().unwrap();
    assert_eq!(drain(&client), [("echo".into(), 1), ("echo".into(), 1)]);
}

#[test]
fn a_filter_that_conflicts_is_refused_and_a_wider_one_takes_over() {
    let (_broker, client) = start();
    let open = |tags| client.consumer("t").group("g").filter(Filter::tags(tags).unwrap()).open();
    let narrow = open("A").unwrap();
    assert_eq!(open("B").unwrap_err().code(), ErrorCode::Conflict);
    let wide = open("A || B").unwrap();
    store_tags(&client, &["B", "C", "A"]);
    wait_until("the refusal", || {
        narrow.receive_timeout(BRIEFLY).is_err_and(|it| it.code() == ErrorCode::Conflict)
    });
    let messages = [next(&wide), next(&wide)];
    assert_eq!(messages.each_ref().map(|it| body(it)), ["B", "A"]);
    messages.into_iter().for_each(|it| it.ack());
    wait_until_drained(&client);
}

#[test]
fn bad_settings_and_a_deleted_topic_are_errors() {
    let (_broker, client) = start();
    assert_eq!(client.consumer("t").open().unwrap_err().code(), ErrorCode::Invalid);
    let instant = client.consumer("t").group("g").lease_time(Duration::ZERO);
    assert_eq!(instant.open().unwrap_err().code(), ErrorCode::Invalid);
    let consumer = join(&client);
    client.delete_topic("t").unwrap();
    assert_eq!(consumer.receive().unwrap_err().code(), ErrorCode::UnknownTopic);
}
