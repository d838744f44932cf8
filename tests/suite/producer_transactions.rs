//! The transactional producer and its check-back.

use crate::support::{Broker, Fate as Relay, Proxy, wait_for, wait_until};
use futures_lite::{FutureExt, future::block_on};
use ringmq::client::blocking::{Client, TransactionalProducer};
use ringmq::client::{ClientOptions, Decision, TransactionError};
use ringmq::model::{Cause, ErrorCode, Fate, Filter, Message};
use std::{sync::mpsc, thread, time::Duration};

const QUICK_CHECKS: [&str; 4] = ["--transaction-timeout", "50ms", "--transaction-check-interval", "50ms"];

fn producer(client: &Client) -> TransactionalProducer {
    client.producer("t").queue(0).transactional("shop").unwrap()
}

fn open_count(broker: &Broker) -> usize {
    broker.client().transactions(None).unwrap().len()
}

#[test]
fn the_first_decision_wins_across_kills_and_the_loser_is_told() {
    let mut broker = Broker::start();
    let producer = producer(&broker.client());
    let [kept, dropped] = ["kept", "dropped"].map(|body| producer.begin(Message::new(body)).unwrap());
    broker.restart();
    assert_eq!((broker.bodies("t").len(), open_count(&broker)), (0, 2));
    assert_eq!((kept.commit(), dropped.rollback()), (Ok(()), Ok(())));

    for _ in 0..2 {
        assert_eq!((kept.commit(), dropped.rollback()), (Ok(()), Ok(())));
        assert_eq!(
            kept.rollback(),
            Err(TransactionError::Overruled { ticket: kept.ticket(), fate: Fate::Delivered })
        );
        assert_eq!(
            dropped.commit(),
            Err(TransactionError::Overruled { ticket: dropped.ticket(), fate: Fate::Dropped })
        );
        broker.restart();
    }
    assert_eq!((broker.bodies("t"), open_count(&broker)), (vec!["kept".into()], 0));
}

#[test]
fn a_late_commit_after_an_unknown_and_a_kill_is_delivered_once_and_ends_the_checks() {
    let mut broker = Broker::start_with(&[&QUICK_CHECKS[..], &["--transaction-checks", "10000"]].concat());
    let client = broker.client();
    let producer = producer(&client);
    let late = producer.begin(Message::new("late")).unwrap();
    let checks = producer.answer_checks(|_| Decision::Unknown).unwrap();
    wait_until("an answer of unknown", || client.transactions(None).unwrap()[0].checks >= 2);
    checks.stop().unwrap();
    broker.restart();
    assert!(client.transactions(None).unwrap()[0].checks >= 2 && broker.bodies("t").is_empty());
    assert_eq!(late.commit(), Ok(()));
    broker.restart();

    // A check of the first would fall due before the second check of this one.
    drop(producer.begin(Message::new("witness")).unwrap());
    let (asked, questions) = mpsc::channel();
    let checks = producer.answer_checks(move |check| {
        asked.send(check.message().id).unwrap();
        if check.transaction().checks < 2 { Decision::Unknown } else { Decision::Rollback }
    });
    wait_until("the answers", || open_count(&broker) == 0);
    checks.unwrap().stop().unwrap();
    assert!(questions.try_iter().all(|id| id != late.id()));
    assert_eq!(broker.bodies("t"), ["late"]);
}

#[test]
fn a_closure_runs_between_the_half_message_and_its_decision() {
    let broker = Broker::start();
    let (client, mut ids) = (broker.client(), Vec::new());
    let producer = producer(&client);
    for decision in [Decision::Rollback, Decision::Commit, Decision::Unknown] {
        let sent = producer.send(Message::new(format!("{decision:?}")), |id| {
            assert_eq!(open_count(&broker), 1);
            ids.push(id);
            decision
        });
        assert_eq!(sent, Ok(decision));
    }
    assert_eq!(broker.bodies("t"), ["Commit"]);
    let [open] = &client.transactions(Some("shop")).unwrap()[..] else { panic!("one is open") };
    assert_eq!(open.messages.iter().next().unwrap().id, ids[2]);

    let overruled = producer.send(Message::new("slow"), |_| {
        client.rollback_transaction(client.transactions(None).unwrap()[1].ticket).unwrap();
        Decision::Commit
    });
    assert!(
        matches!(overruled, Err(TransactionError::Overruled { fate: Fate::Dropped, .. })),
        "{overruled:?}"
    );
    for refused in [Message::new("").delay_level(1), Message::new("").idempotency_key("x")] {
        let sent = producer.send(refused, |_| panic!("it must not run"));
        assert!(matches!(sent, Err(TransactionError::NotBegun(_))), "{sent:?}");
    }
}

#[test]
fn a_check_back_outlasts_panics_and_an_outage_past_its_deadline() {
    let mut broker = Broker::start_with(&[&QUICK_CHECKS[..], &["--transaction-checks", "1000"]].concat());
    let producer = producer(&broker.client());
    let proxy = Proxy::start(broker.addr(), |_| Relay::Relayed);
    let options = ClientOptions { deadline: Duration::from_secs(2) };
    let impatient = Client::connect_with(proxy.addr(), options).unwrap();
    let checks = self::producer(&impatient).answer_checks(|check| {
        match (check.message().body, check.transaction().checks) {
            (_, 1) => panic!("the database is away"),
            (_, 2) => Decision::Unknown,
            (b"no", _) => Decision::Rollback,
            _ => Decision::Commit,
        }
    });
    let checks = checks.unwrap();
    let forget = |body: &'static str| drop(producer.begin(Message::new(body)).unwrap());
    forget("yes");
    forget("no");
    wait_until("the answers", || open_count(&broker) == 0);

    proxy.refuse(true);
    broker.restart();
    forget("after the outage");
    for _ in 0..2 {
        assert!(impatient.status().unwrap_err().is_transient());
    }
    proxy.refuse(false);
    wait_until("the answer", || open_count(&broker) == 0);
    assert_eq!(broker.bodies("t"), ["yes", "after the outage"]);

    broker.client().delete_group("shop").unwrap();
    wait_until("it to give up", || !checks.is_running());
    assert_eq!(checks.stop().unwrap_err().code(), ErrorCode::UnknownGroup);
}

#[test]
fn a_backlog_longer_than_a_page_is_listed_and_answered_by_the_async_client() {
    let broker = Broker::start_with(&QUICK_CHECKS);
    block_on(async {
        let client = ringmq::client::Client::connect(broker.addr()).await.unwrap();
        let producer = client.producer("t").transactional("shop").await.unwrap();
        let sends = (0..1100).map(|_| producer.send(Message::new("x"), async |_| Decision::Unknown));
        futures_util::future::try_join_all(sends).await.unwrap();
        assert_eq!(client.transactions(None).await.unwrap().len(), 1100);

        let answering = async { panic!("{}", producer.answer_checks(async |_| Decision::Commit).await) };
        let addr = broker.addr().to_owned();
        let answered = blocking::unblock(move || {
            let client = Client::connect(addr).unwrap();
            wait_until("the answers", || client.status().unwrap().parked.transactions == 0);
        });
        answered.or(answering).await;
    });
    assert_eq!(broker.bodies("t").len(), 1100);
}

#[test]
fn an_abandoned_transaction_is_a_dead_letter_that_can_be_delivered_by_hand() {
    let mut broker = Broker::start_with(&[&QUICK_CHECKS[..], &["--transaction-checks", "2"]].concat());
    let client = broker.client();
    let producer = producer(&client);
    let half = producer.begin(Message::new("x")).unwrap();
    let checks = producer.answer_checks(|_| Decision::Unknown).unwrap();
    let letter = wait_for("it to die", || client.dead_letters("shop", &Filter::default()).unwrap().pop());
    assert_eq!(
        (letter.message().id, letter.origin.cause, letter.origin.attempts),
        (half.id(), Cause::Abandoned, 2)
    );
    assert_eq!(
        half.commit(),
        Err(TransactionError::Overruled { ticket: half.ticket(), fate: Fate::Abandoned })
    );
    assert_eq!(checks.stop(), Ok(()));

    broker.restart();
    let letters = [letter];
    assert_eq!([0; 2].map(|_| client.redrive_dead_letters("shop", &letters)), [Ok(1), Ok(0)]);
    wait_until("the delivery", || broker.bodies("t") == ["x"]);
}

#[test]
fn a_half_message_is_stored_once_when_its_reply_is_lost_and_the_broker_is_killed() {
    let mut broker = Broker::start();
    let proxy = Proxy::start(broker.addr(), |send| if send == 1 { Relay::CutAfter } else { Relay::Relayed });
    let producer = producer(&Client::connect(proxy.addr()).unwrap());
    producer.send(Message::new("opens the connection"), |_| Decision::Rollback).unwrap();
    proxy.refuse(true);
    let begun = thread::spawn(move || producer.begin(Message::new("x")).unwrap());
    wait_until("the cut", || proxy.refusals() > 0);
    broker.restart();
    proxy.refuse(false);

    let half = begun.join().unwrap();
    assert_eq!((proxy.sends(), open_count(&broker)), (3, 1));
    half.commit().unwrap();
    assert_eq!((broker.bodies("t"), open_count(&broker)), (vec!["x".into()], 0));
}
