//! One poison message under each failure policy, with its timeline: `cargo run --example poison`.
//!
//! The queue holds `before`, `poison` and `after`. The group allows two retries, 200 ms apart, and the
//! poison fails its first nine runs.

use ringmq::client::{Failure, OnFailure, Shutdown, blocking::Client};
use ringmq::model::{GroupChange, Message};
use ringmq::testing::Broker;
use std::time::{Duration, Instant};
use std::{sync::Mutex, thread};

const WAIT: Duration = Duration::from_millis(5);
const POLICIES: [(&str, OnFailure); 4] = [
    ("retry", OnFailure::Retry),
    ("retry-here", OnFailure::RetryHere { times: 1, wait: WAIT }),
    ("block", OnFailure::Block { wait: WAIT }),
    ("skip", OnFailure::Skip),
];

struct Run {
    at: Duration,
    body: String,
    attempt: u32,
    failed: bool,
}

fn main() -> Result<(), Failure> {
    let (_broker, client) = set_up()?;
    for (group, policy) in POLICIES {
        let (runs, dead_letters) = consume(&client, group, policy)?;
        println!("{group}");
        for Run { at, body, attempt, failed } in runs {
            println!(
                "{:>6} ms  {body:<6}  attempt {attempt:<2}  {}",
                at.as_millis(),
                if failed { "failed" } else { "done" }
            );
        }
        println!("           dead letters: {dead_letters}\n");
    }
    Ok(())
}

fn set_up() -> Result<(Broker, Client), Failure> {
    let broker = Broker::start()?;
    let client = Client::connect(broker.addr())?;
    client.producer("jobs").open()?.send_batch(&["before", "poison", "after"].map(Message::new))?;
    Ok((broker, client))
}

/// Runs a group until it has nothing left. Returns every run of the handler, and the number of dead letters.
fn consume(client: &Client, group: &str, policy: OnFailure) -> Result<(Vec<Run>, u64), Failure> {
    client.create_group(group, &[GroupChange::RetriesMax(Some(2)), GroupChange::RetryWaitsMs(vec![200])])?;
    let (runs, shutdown, start) = (Mutex::new(Vec::<Run>::new()), Shutdown::default(), Instant::now());
    let consumer = client.consumer("jobs").group(group).concurrency(1).on_failure(policy).shutdown(&shutdown);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !has_finished(client, group, policy) {
                thread::sleep(WAIT);
            }
            shutdown.request();
        });
        consumer.run(|job| {
            let (mut runs, body) = (runs.lock().unwrap(), String::from_utf8(job.body().into())?);
            let failed = body == "poison" && runs.iter().filter(|run| run.failed).count() < 9;
            runs.push(Run { at: start.elapsed(), body, attempt: job.attempt(), failed });
            if failed { Err("cannot digest it".into()) } else { Ok(()) }
        })
    })?;
    Ok((runs.into_inner()?, client.group(group)?.dead_letters))
}

fn has_finished(client: &Client, group: &str, policy: OnFailure) -> bool {
    let Ok(status) = client.group(group) else { return true };
    let gives_up = matches!(policy, OnFailure::Retry | OnFailure::RetryHere { .. });
    !status.queues.is_empty() && status.lag() == 0 && (status.dead_letters > 0 || !gives_up)
}

#[test]
fn each_policy_has_its_outcome() {
    let (_broker, client) = set_up().unwrap();
    let outcomes = POLICIES.map(|(group, policy)| {
        let (runs, dead_letters) = consume(&client, group, policy).unwrap();
        let good = runs.iter().filter(|run| run.body != "poison").map(|run| (&*run.body, run.attempt));
        assert_eq!(Vec::from_iter(good), [("before", 1), ("after", 1)], "{group}");
        assert!(group != "block" || runs.last().unwrap().body == "after");
        let poison = runs.iter().filter(|run| run.body == "poison");
        (Vec::from_iter(poison.map(|run| run.attempt)), dead_letters)
    });
    let expected =
        [(vec![1, 2, 3], 1), (vec![1, 2, 2, 3, 3, 4], 1), (Vec::from_iter(1..=10), 0), (vec![1], 0)];
    assert_eq!(outcomes, expected);
}
