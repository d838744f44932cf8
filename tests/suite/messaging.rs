//! Leases, timers and transactions in large numbers and at bad moments, over the bare protocol.

use crate::support::raw::{Raw, billing, each_leased};
use crate::support::{Broker, wait_for, wait_until};
use ringmq::model::{
    Batch, ErrorCode, Fate, GroupChange, Origin, Placed, Span, Start, Ticket, Timestamp, Verdict, When,
};
use ringmq::wire::{Reply, Request};
use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, SystemTime};

const MANY: u128 = 100_000;
const HOUR_MS: u64 = 3_600_000;

fn each(ids: std::ops::Range<u128>, when: &When) -> impl Iterator<Item = (std::ops::Range<u128>, When)> {
    ids.map(|id| (id..id + 1, when.clone()))
}

fn ticket(placed: Placed) -> Ticket {
    let Placed::Parked(ticket) = placed else { panic!("{placed:?}") };
    ticket
}

/// After a restart a lease brings one gap between acks, read from disk, so one at a time is slow.
fn lease_side_by_side(raw: &mut Raw, size: impl FnMut() -> u32) -> Vec<(u128, Option<Origin>, Span)> {
    let leases = raw.lease_all(std::iter::repeat_with(size).take(16), 0).unwrap();
    leases.iter().flat_map(each_leased).collect()
}

#[test]
fn after_a_crash_every_message_returns_but_those_whose_ack_was_confirmed() {
    let (mut broker, mut random) = (Broker::start(), fastrand::Rng::with_seed(1));
    let mut raw = Raw::open(broker.addr(), 8, &[]).unwrap();
    raw.send((0..MANY).step_by(125).map(|first| (first..first + 125, When::Now)), 8).unwrap();
    raw.join(1).unwrap();
    let (mut unacked, mut acks, mut count) = (BTreeSet::from_iter(0..MANY), Vec::new(), 0);
    while count < MANY as usize {
        let leased = lease_side_by_side(&mut raw, || random.u32(1..=32));
        let was_midway = count >= MANY as usize / 2;
        count += leased.len();
        acks.extend(leased.into_iter().filter(|_| random.bool()));
        if acks.len() >= 500 {
            assert!(acks.iter().all(|(id, ..)| unacked.remove(id)), "an acked message came again");
            raw.settle(acks.drain(..).map(|(.., span)| (span, Verdict::Ack)).collect()).unwrap();
        }
        if !was_midway && count >= MANY as usize / 2 {
            broker.restart();
            (raw, acks) = (Raw::open(broker.addr(), 8, &[]).unwrap(), Vec::new());
            raw.join(1).unwrap();
        }
    }
    broker.restart();
    let mut raw = Raw::open(broker.addr(), 8, &[]).unwrap();
    raw.join(2).unwrap();
    let pages = std::iter::from_fn(|| {
        Some(lease_side_by_side(&mut raw, || u32::MAX)).filter(|page| !page.is_empty())
    });
    let mut returned = Vec::from_iter(pages.flatten().map(|(id, ..)| id));
    returned.sort_unstable();
    assert!(
        returned.iter().eq(&unacked) && returned.len() < 60_000,
        "{} of {}",
        returned.len(),
        unacked.len()
    );
}

#[test]
fn transactions_wait_for_a_producer_at_no_cost_and_are_then_all_asked_about() {
    let quick = ["--transaction-timeout", "1ms", "--transaction-check-interval", "10ms", "--memory", "1GiB"];
    let mut broker = Broker::start_with(&quick);
    let mut raw = Raw::open(broker.addr(), 8, &[]).unwrap();
    raw.send(each(0..MANY, &When::OnCommit(billing())), 100).unwrap();
    let written = broker.client().status().unwrap().log.bytes;
    // A timer that outlasts 20 check periods.
    raw.send(each(MANY..MANY + 1, &When::After(250)), 0).unwrap();
    wait_until("the timer", || raw.ids_in("orders") == [MANY]);
    assert!(broker.client().status().unwrap().log.bytes - written <= 2 * 4096);

    broker.restart_with(&["--memory", "1GiB"]);
    let (mut raw, mut asked) = (Raw::open(broker.addr(), 8, &[]).unwrap(), 0);
    while asked < MANY as usize {
        let checks = Request::Checks { group: billing(), count_max: 1000, wait_ms: 60_000 };
        let Ok(Reply::Transactions(checks)) = raw.call(checks) else { panic!() };
        assert!(!checks.is_empty() && checks.iter().all(|check| check.checks == 1));
        asked += checks.len();
        let is_even = |batch: &Batch| batch.iter().all(|message| message.id.0.is_multiple_of(2));
        raw.call_all(
            checks.iter().map(|it| Request::Resolve { ticket: it.ticket, deliver: is_even(&it.messages) }),
        )
        .unwrap();
    }
    assert!(raw.parked() == 0 && raw.ids_in("orders").into_iter().eq((0..=MANY).step_by(2)));
}

#[test]
fn an_ordered_lease_whose_reply_was_lost_comes_again_at_once() {
    let broker = Broker::start();
    let mut raw = Raw::open(broker.addr(), 1, &[GroupChange::Ordered(true)]).unwrap();
    raw.send([(0..5, When::Now)], 8).unwrap();
    raw.join(1).unwrap();
    let lost = raw.lease(3, 0).unwrap();
    assert_eq!((each_leased(&lost).len(), raw.lease(3, 0).unwrap().batches.len()), (3, 0));
    // The old connection stays open, as one does whose other end has vanished.
    let mut again = Raw::open(broker.addr(), 1, &[]).unwrap();
    again.join(1).unwrap();
    assert_eq!(again.lease(3, 0).unwrap(), lost);
    drop(raw);
    again.settle(vec![(lost.batches[0].span(), Verdict::Ack)]).unwrap();
    assert!(matches!(each_leased(&again.lease(3, 0).unwrap())[..], [(3, None, _), (4, None, _)]));
}

#[test]
fn what_is_parked_outlasts_damaged_indexes_and_other_shard_counts() {
    let with = |shards| ["--shards", shards, "--segment-size", "1MiB"];
    let mut broker = Broker::start_with(&with("4"));
    let mut raw = Raw::open(broker.addr(), 8, &[]).unwrap();
    let mut tickets = Vec::new();
    for (round, shards) in (0..).zip(["3", "1", "5", "3"]) {
        let when = if round % 2 == 0 { When::After(HOUR_MS) } else { When::OnCommit(billing()) };
        tickets.extend(
            raw.send(each(round * 900..round * 900 + 900, &when), 2000).unwrap().into_iter().map(ticket),
        );
        let cancels = tickets
            .extract_if(.., |ticket| ticket.position % 3 == 0)
            .map(|ticket| Request::Resolve { ticket, deliver: false });
        assert!(raw.call_all(cancels).unwrap().iter().all(|reply| *reply == Reply::Fate(Fate::Dropped)));
        broker.terminate().success();
        for path in fs::read_dir(broker.data_dir().join("index")).unwrap().map(|entry| entry.unwrap().path())
        {
            match (round, path.extension()) {
                (1, Some(_)) => fs::write(path, "").unwrap(),
                (2, None) => fs::remove_file(path).unwrap(),
                _ => {}
            }
        }
        broker.restart_with(&with(shards));
        raw = Raw::open(broker.addr(), 8, &[]).unwrap();
        assert_eq!(raw.parked(), tickets.len() as u64);
    }
    let cancels = tickets.into_iter().map(|ticket| Request::Resolve { ticket, deliver: false });
    assert!(raw.call_all(cancels).unwrap().iter().all(|reply| *reply == Reply::Fate(Fate::Dropped)));
    assert_eq!(raw.parked(), 0);
}

#[test]
fn a_message_from_larger_segments_can_still_move() {
    let mut broker = Broker::start();
    let mut raw = Raw::open(broker.addr(), 1, &[]).unwrap();
    raw.send(each(0..4, &When::Now), 3 << 20).unwrap();
    broker.restart_with(&["--segment-size", "1MiB"]);
    let mut raw = Raw::open(broker.addr(), 1, &[]).unwrap();
    raw.join(1).unwrap();
    for _ in 0..4 {
        let span = raw.lease(1, 0).unwrap().batches[0].span();
        raw.settle(vec![(span, Verdict::Reject("too large".into()))]).unwrap();
    }
    wait_until("the dead letters", || raw.ids_in("%DLQ%billing") == [0, 1, 2, 3]);
}

#[test]
fn past_the_limit_nothing_more_is_parked_and_plain_sends_go_on() {
    let broker = Broker::start_with(&["--shards", "32"]);
    let mut raw = Raw::open(broker.addr(), 1, &[]).unwrap();
    let refusal = wait_for("a refusal", || raw.send(each(0..500, &When::OnCommit(billing())), 0).err());
    assert!(refusal.code() == ErrorCode::Full && refusal.to_string().contains("--memory"), "{refusal}");
    raw.send(each(7..8, &When::Now), 0).unwrap();
    assert_eq!(raw.ids_in("orders"), [7]);
}

#[test]
fn a_step_of_the_clock_is_reported_and_moves_only_timers_set_to_an_instant() {
    let broker = ringmq::testing::Broker::start_with(|config| {
        (config.shards, config.delay_levels) =
            (Some(3), vec![Duration::from_millis(300), Duration::from_secs(1800)]);
    });
    let broker = broker.unwrap();
    let mut raw = Raw::open(broker.addr(), 3, &[]).unwrap();
    let steps = |raw: &mut Raw| match raw.call(Request::Status) {
        Ok(Reply::BrokerStatus(status)) => status.clock_steps,
        other => panic!("{other:?}"),
    };
    let at = When::At(Timestamp::from(SystemTime::now()).after(HOUR_MS / 2));
    raw.send([(0..1, at), (1..2, When::Level(2)), (2..3, When::After(HOUR_MS / 2))], 0).unwrap();
    broker.step_clock(HOUR_MS as i64);
    wait_until("the timer", || raw.ids_in("orders") == [0] && steps(&mut raw) == 1);
    raw.send([(3..4, When::Level(1))], 0).unwrap();
    broker.step_clock(-2 * HOUR_MS as i64);
    wait_until("the level", || raw.ids_in("orders") == [0, 3] && steps(&mut raw) == 2);
    assert_eq!(raw.parked(), 2);
}

#[test]
fn a_group_that_began_at_the_end_reads_all_of_a_topic_that_is_made_again() {
    let broker = Broker::start();
    for expected in [1, 0] {
        let mut raw = Raw::open(broker.addr(), 1, &[]).unwrap();
        raw.send(each(0..1, &When::Now), 0).unwrap();
        let subscribe =
            Request::Subscribe { group: billing(), topic: (&raw.topic).into(), start: Start::End };
        assert!(
            matches!(raw.call(subscribe), Ok(Reply::Subscription(it)) if it.offsets[0].offset == expected)
        );
        broker.client().delete_topic("orders").unwrap();
    }
}
