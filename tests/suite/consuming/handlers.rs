//! The handler API.

use super::{
    body, dead_letters, sorted, start, store_numbers, store_tags, wait_for_members, wait_until_drained,
};
use crate::support::wait_until;
use futures_lite::future::{self, block_on};
use ringmq::client::{self, ConsumerBuilder, Failure, Job, OnFailure, Reject, Shutdown, blocking::Client};
use ringmq::model::{Filter, GroupChange, Start};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::{thread, time::Duration};

/// Runs `handler` as a member of `g` while `test` runs, and then shuts it down.
fn while_running(
    builder: ConsumerBuilder<Client>,
    handler: impl Fn(Job) -> Result<(), Failure> + Send + Sync,
    test: impl FnOnce(&Shutdown),
) {
    struct Stop(Shutdown);
    impl Drop for Stop {
        fn drop(&mut self) {
            self.0.request();
        }
    }
    thread::scope(|scope| {
        let stop = Stop(Shutdown::default());
        let builder = builder.group("g").shutdown(&stop.0);
        scope.spawn(|| builder.run(handler).unwrap());
        test(&stop.0);
    });
}

#[test]
fn async_handlers_run_side_by_side_on_one_task() {
    let (broker, client) = start();
    store_numbers(&client, 0..40);
    let (running, most, done) = (AtomicU32::new(0), AtomicU32::new(0), Mutex::new(Vec::new()));
    let task = async {
        let builder = client::Client::connect(broker.addr()).await?.consumer("t").group("g");
        let handler = async |job: Job| {
            most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            while most.load(SeqCst) < 5 {
                future::yield_now().await;
            }
            running.fetch_sub(1, SeqCst);
            done.lock().unwrap().push(body(&job).parse::<u32>()?);
            Ok(())
        };
        builder.concurrency(5).stop_at_end(true).run(handler).await
    };
    // On another thread, which shows that the future is `Send`.
    thread::scope(|scope| scope.spawn(|| block_on(task)).join().unwrap()).unwrap();
    assert_eq!((most.into_inner(), sorted(done.into_inner().unwrap())), (5, Vec::from_iter(0..40)));
    assert_eq!(client.group("g").unwrap().lag(), 0);
}

#[test]
fn errors_panics_and_rejections_end_as_dead_letters_with_their_text() {
    let (broker, client) = start();
    broker.store("t", 0, &["error", "panic", "reject", "fine"]);
    let handler = |job: Job| match &*body(&job) {
        "error" => Err(anyhow::anyhow!("no route").context("cannot ship").into()),
        "panic" => panic!("at attempt {}", job.attempt()),
        "reject" => Err(Reject("not JSON".into()).into()),
        _ => Ok(()),
    };
    while_running(client.consumer("t"), handler, |_| {
        let ends =
            sorted(dead_letters(&client, 3).into_iter().map(|it| (it.origin.error, it.origin.attempts)));
        let expected = [("cannot ship: no route", 3), ("not JSON", 1), ("panicked: at attempt 3", 3)];
        assert_eq!(ends, expected.map(|(error, attempts)| (error.to_owned(), attempts)));
    });
}

#[test]
fn a_retry_in_the_process_that_succeeds_is_one_ack() {
    let (broker, client) = start();
    client.configure_group("g", &[GroupChange::RetriesMax(Some(0))]).unwrap();
    broker.store("t", 0, &["x"]);
    let runs = Mutex::new(Vec::new());
    let policy = OnFailure::RetryHere { times: 2, wait: Duration::ZERO };
    let ran = client.consumer("t").group("g").on_failure(policy).stop_at_end(true).run(|job| {
        runs.lock().unwrap().push((job.attempt(), job.last_error().map(str::to_owned)));
        if job.attempt() < 3 { Err("busy".into()) } else { Ok(()) }
    });
    assert_eq!(
        (ran, runs.into_inner().unwrap()),
        (Ok(()), vec![(1, None), (2, Some("busy".into())), (3, Some("busy".into()))])
    );
    let status = client.group("g").unwrap();
    assert_eq!((status.lag(), status.topics[0].retrying, status.dead_letters), (0, 0, 0));
}

#[test]
fn a_shutdown_finishes_what_runs_and_charges_nothing_else() {
    let (_broker, client) = start();
    store_numbers(&client, 0..100);
    let (started, released) = (AtomicU32::new(0), AtomicBool::new(false));
    let handler = |_| {
        let blocked = started.fetch_add(1, SeqCst) == 0;
        wait_until("the release", || released.load(SeqCst));
        if blocked { Err("never".into()) } else { Ok(()) }
    };
    let builder =
        client.consumer("t").concurrency(3).on_failure(OnFailure::Block { wait: Duration::from_secs(600) });
    while_running(builder, handler, |shutdown| {
        wait_until("three to run", || started.load(SeqCst) == 3);
        let leased: u64 = client.group("g").unwrap().queues.iter().map(|queue| queue.leased).sum();
        assert!((3..=6).contains(&leased), "{leased}");
        shutdown.request();
        released.store(true, SeqCst);
    });
    let attempts = Mutex::new(Vec::new());
    let rest = client.consumer("t").group("g").stop_at_end(true).run(|job| {
        attempts.lock().unwrap().push(job.attempt());
        Ok(())
    });
    assert_eq!((rest, attempts.into_inner().unwrap()), (Ok(()), vec![1; 98]));
}

#[test]
fn handlers_ride_out_a_kill_and_a_stop_of_the_broker() {
    let (mut broker, client) = start();
    let seen = Mutex::new(std::collections::BTreeSet::new());
    let handler = |job: Job| {
        seen.lock().unwrap().insert(body(&job).parse::<u32>()?);
        Ok(())
    };
    while_running(client.consumer("t"), handler, |_| {
        store_numbers(&client, 0..500);
        wait_until("some work", || !seen.lock().unwrap().is_empty());
        broker.restart();
        store_numbers(&client, 500..1000);
        broker.terminate().success();
        broker.restart();
        wait_until_drained(&client);
    });
    assert!(seen.into_inner().unwrap().into_iter().eq(0..1000));
}

#[test]
fn an_ordered_group_keeps_each_queue_in_order_through_failures() {
    let (_broker, client) = start();
    store_numbers(&client, 0..200);
    let done = Mutex::new(Vec::new());
    let handler = |job: Job| {
        if job.offset() % 7 == 3 && job.attempt() == 1 {
            return Err("once".into());
        }
        done.lock().unwrap().push((job.queue(), job.offset()));
        Ok(())
    };
    while_running(client.consumer("t").ordered(), handler, |_| {
        while_running(client.consumer("t").ordered(), handler, |_| {
            wait_for_members(&client, 2);
            wait_until_drained(&client);
        });
    });
    let mut done = done.into_inner().unwrap();
    done.sort_by_key(|&(queue, _)| queue);
    assert_eq!(done, Vec::from_iter((0..4).flat_map(|queue| (0..50).map(move |offset| (queue, offset)))));
}

#[test]
fn a_handler_stands_by_until_the_member_that_it_conflicts_with_has_gone() {
    let (_broker, client) = start();
    let with = |tags| client.consumer("t").filter(Filter::tags(tags).unwrap());
    let old = with("A").group("g").by_offset().unwrap();
    let seen = Mutex::new(Vec::new());
    let handler = |job: Job| {
        seen.lock().unwrap().push(body(&job));
        Ok(())
    };
    while_running(with("A || B"), handler, |_| {
        wait_until("the refusal to show", || !client.group("g").unwrap().topics[0].refused.is_empty());
        old.close().unwrap();
        store_tags(&client, &["C", "B"]);
        wait_until_drained(&client);
    });
    assert_eq!(seen.into_inner().unwrap(), ["B"]);
}

#[test]
fn a_long_handler_delays_a_suspect_but_not_the_other_messages() {
    let (broker, client) = start();
    broker.store("t", 0, &["suspect"]);
    let neglectful = client.consumer("t").group("g").lease_time(Duration::from_millis(100)).renew(false);
    let neglectful = neglectful.stop_after(1).open().unwrap();
    let (seen, released) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    let has_seen = |text: &str| seen.lock().unwrap().iter().any(|it| it == text);
    let handler = |job: Job| {
        seen.lock().unwrap().push(body(&job));
        wait_until("the release", || body(&job) != "long" || released.load(SeqCst));
        Ok(())
    };
    let suspect = super::next(&neglectful);
    suspect.extend(Duration::from_secs(600));
    while_running(client.consumer("t"), handler, |_| {
        broker.store("t", 1, &["long"]);
        wait_until("the long one to start", || has_seen("long"));
        suspect.extend(Duration::from_millis(1));
        wait_until("the lapse", || client.group("g").unwrap().topics[0].retrying == 1);
        for number in 0..10 {
            broker.store("t", 2, &[&number.to_string()]);
            wait_until("other work", || has_seen(&number.to_string()));
        }
        assert!(!has_seen("suspect"));
        released.store(true, SeqCst);
        wait_until("the suspect", || has_seen("suspect"));
    });
}

#[test]
fn a_blocked_message_is_given_up_with_its_lease() {
    let (broker, client) = start();
    broker.store("t", 0, &["poison"]);
    let seen = Mutex::new(Vec::new());
    let handler = |job: Job| {
        seen.lock().unwrap().push(body(&job));
        if body(&job) == "poison" {
            client.reset_group("g", "t", Start::End)?;
            broker.store("t", 0, &["next"]);
            return Err("never".into());
        }
        Ok(())
    };
    let builder = client.consumer("t").ordered().on_failure(OnFailure::Block { wait: Duration::ZERO });
    while_running(builder, handler, |_| wait_until("a second run", || seen.lock().unwrap().len() >= 2));
    assert_eq!(seen.into_inner().unwrap(), ["poison", "next"]);
}

#[test]
fn a_busy_producer_does_not_keep_a_filtered_group_from_its_end() {
    let (broker, client) = start();
    broker.store("t", 1, &["filtered out"]);
    store_tags(&client, &["A", "A"]);
    let (builder, producer) =
        (client.consumer("t").group("g"), client.producer("t").queue(0).open().unwrap());
    let consumer = builder.filter(Filter::tags("A").unwrap()).stop_at_end(true).open().unwrap();
    wait_until("the end", || {
        producer.send_batch(&vec![ringmq::model::Message::new("").tag("A"); 50]).unwrap();
        consumer.receive_batch(10).unwrap().map(|batch| batch.ack()).is_none()
    });
}
