//! Where a cluster's producer sends, while brokers and name servers come and go.

use super::{Node, Site, sorted};
use crate::support::{receive, wait_for, wait_until};
use futures_lite::future::{block_on, poll_once};
use ringmq::client::blocking::Producer;
use ringmq::client::{BrokerName, Decision};
use ringmq::model::{ErrorCode, Fate, Message, Outcome, Result};
use std::collections::BTreeSet;
use std::time::Duration;

fn send(producer: &Producer, message: Message) -> Result<BrokerName> {
    producer.send(message).map(|receipt| receipt.broker.unwrap())
}

fn keyed(number: usize) -> Message {
    Message::new("keyed").key(format!("order-{number}"))
}

fn brokers_of_keys(producer: &Producer) -> Vec<Result<BrokerName>> {
    (0..16).map(|number| send(producer, keyed(number))).collect()
}

fn brokers_of_keyless(producer: &Producer) -> BTreeSet<BrokerName> {
    (0..6).map(|_| send(producer, Message::new("keyless")).unwrap()).collect()
}

/// Asserts that each key is where it was, or, if that is `absent`, is refused with `code`.
#[track_caller]
fn assert_keys_stay(producer: &Producer, before: &[Result<BrokerName>], absent: &Node, code: ErrorCode) {
    let deliveries = Vec::from_iter((0..before.len()).map(|number| producer.enqueue(keyed(number))));
    for (delivery, before) in deliveries.into_iter().zip(before) {
        let now = delivery.and_then(|it| it.wait()).map(|it| it.broker.unwrap()).map_err(|it| it.code());
        assert_eq!(now, if *before == Ok(absent.name) { Err(code) } else { Ok(before.clone().unwrap()) });
    }
}

#[test]
fn keyless_messages_leave_a_closed_or_dead_broker_and_come_back_to_it() {
    let (site, a, mut b) = Site::start();
    let producer = site.cluster().producer("t").open().unwrap();
    assert_eq!(brokers_of_keyless(&producer), [a.name, b.name].into());

    let burst = |round: &str| {
        let bodies = Vec::from_iter((0..500).map(|number| format!("{round}-{number}")));
        bodies.iter().for_each(|body| drop(producer.enqueue(Message::new(body.clone())).unwrap()));
        producer.flush().unwrap();
        let stored = a.broker.bodies("t").into_iter().filter(|body| body.starts_with(round));
        assert_eq!(sorted(stored), sorted(bodies));
    };
    b.set_writable(false);
    burst("closed");
    b.set_writable(true);
    wait_until("the reopened broker's turn", || brokers_of_keyless(&producer).contains(&b.name));
    site.kill(&mut b);
    burst("dead");
    site.revive(&mut b);
    wait_until("the moved broker's turn", || brokers_of_keyless(&producer).contains(&b.name));
    assert!(b.broker.bodies("t").iter().all(|body| body == "keyless"));

    a.set_writable(false);
    b.set_writable(false);
    assert_eq!(send(&producer, Message::new("nowhere")).unwrap_err().code(), ErrorCode::Closed);
}

#[test]
fn a_send_that_may_be_stored_is_never_sent_to_another_broker() {
    let (site, a, mut b) = Site::start();
    let producer = site.impatient_cluster().producer("t").open().unwrap();
    assert_eq!(brokers_of_keyless(&producer).len(), 2);
    b.broker.process.signal(rustix::process::Signal::STOP);
    let deliveries = ["0", "1"].map(|body| (body, producer.enqueue(Message::new(body)).unwrap()));
    let failed = deliveries.into_iter().filter_map(|(body, it)| Some((body, it.wait().err()?)));
    let [(body, error)] = &Vec::from_iter(failed)[..] else { panic!("one goes to each broker") };
    assert_eq!(error.outcome(), Outcome::Unknown);
    assert!(!a.broker.bodies("t").contains(&body.to_string()));
}

#[test]
fn keys_stay_with_a_broker_that_is_closed_or_down_even_for_a_producer_that_starts_then() {
    let (site, a, mut b) = Site::start();
    let open = || site.impatient_cluster().producer("t").open().unwrap();
    let early = open();
    let before = brokers_of_keys(&early);
    assert!(before.contains(&Ok(a.name)) && before.contains(&Ok(b.name)), "{before:?}");

    b.set_writable(false);
    [&early, &open()]
        .into_iter()
        .for_each(|producer| assert_keys_stay(producer, &before, &b, ErrorCode::Closed));
    b.set_writable(true);
    site.kill(&mut b);
    let late = open();
    [&early, &late]
        .into_iter()
        .for_each(|producer| assert_keys_stay(producer, &before, &b, ErrorCode::Unreachable));
    let number = before.iter().position(|it| *it == Ok(b.name)).unwrap();
    let once = Message::new("once").idempotency_key(format!("order-{number}"));
    assert_eq!(send(&late, once).unwrap_err().code(), ErrorCode::Unreachable);

    site.revive(&mut b);
    for producer in [&early, &late] {
        wait_until("the broker to be found again", || send(producer, keyed(number)).is_ok());
        assert_eq!(brokers_of_keys(producer), before);
    }
}

#[test]
fn a_new_broker_gets_keys_only_when_an_operator_says_so() {
    let (site, mut a, _b) = Site::start();
    let cluster = site.cluster();
    let producer = cluster.producer("t").open().unwrap();
    let (before, c) = (brokers_of_keys(&producer), site.add("broker-c"));
    assert_eq!(cluster.create_topic("t", Some(2)).unwrap()[0].broker, Some(c.name));
    wait_until("the new broker's turn", || brokers_of_keyless(&producer).contains(&c.name));
    assert_eq!(brokers_of_keys(&site.cluster().producer("t").open().unwrap()), before);

    site.kill(&mut a);
    assert_eq!(cluster.set_key_brokers("t", &[a.name]).unwrap_err().code(), ErrorCode::Invalid);
    cluster.set_key_brokers("t", &[c.name]).unwrap();
    site.revive(&mut a);
    assert_eq!(site.cluster().key_brokers("t"), Ok(vec![c.name]), "what it missed is not undone");
    wait_until("the keys to move", || brokers_of_keys(&producer).iter().all(|it| *it == Ok(c.name)));
}

#[test]
fn brokers_that_disagree_on_the_keys_get_none() {
    let (site, mut a, b) = Site::start();
    a.broker.client().create_topic("t", None).unwrap();
    let informed = site.cluster();
    assert_eq!(send(&informed.producer("t").open().unwrap(), keyed(0)), Ok(a.name));
    site.kill(&mut a);
    assert_eq!(informed.producer("t").open().unwrap_err().code(), ErrorCode::Unreachable);

    // Nothing that answers has heard of the topic.
    site.cluster().create_topic("t", None).unwrap();
    site.revive(&mut a);
    let producer = site.cluster().producer("t").open().unwrap();
    wait_until("the route", || send(&producer, keyed(0)).is_err_and(|it| it.code() == ErrorCode::Conflict));
    assert!(!brokers_of_keyless(&producer).is_empty());
    site.cluster().set_key_brokers("t", &[b.name]).unwrap();
    assert_eq!(wait_for("the choice", || send(&producer, keyed(0)).ok()), b.name);
}

#[test]
fn everything_goes_on_without_name_servers() {
    let (mut site, a, mut b) = Site::start();
    let cluster = site.cluster();
    let producer = cluster.producer("t").open().unwrap();
    let before = brokers_of_keys(&producer);
    site.kill_name_servers();

    let addr = b.broker.remoting_addr();
    b.broker.restart_with(&site.serve_args("broker-b", &addr));
    assert_eq!(brokers_of_keys(&producer), before);
    let fresh = cluster.producer("new").open().unwrap();
    assert_eq!(brokers_of_keyless(&fresh), [a.name, b.name].into());
    assert_eq!(crate::support::read_all(cluster.consumer("new")).len(), 6);
    assert_eq!(cluster.brokers().unwrap().len(), 2);
    site.run(&["topic", "list"]).assert_error("no name server answers");
}

#[test]
fn tickets_and_checks_reach_their_own_broker() {
    let (site, a, b) = Site::start();
    let cluster = site.cluster();
    let producer = cluster.producer("t").open().unwrap();
    let timer = || Message::new("timer").deliver_after(Duration::from_secs(3600));
    let tickets = [(); 2].map(|()| producer.send(timer()).unwrap().ticket().unwrap());
    let ticket = *tickets.iter().find(|ticket| ticket.broker == Some(b.name)).unwrap();
    assert_eq!(ticket.to_string().parse(), Ok(ticket));
    assert_eq!(
        cluster.broker("broker-a").unwrap().cancel_timer(ticket).unwrap_err().code(),
        ErrorCode::Invalid
    );
    assert_eq!(cluster.cancel_timer(ticket.value.into()).unwrap_err().code(), ErrorCode::Invalid);
    assert_eq!(cluster.cancel_timer(ticket), Ok(Fate::Dropped));
    assert_eq!([&a, &b].map(|it| it.broker.client().status().unwrap().parked.timers), [1, 0]);

    let shop = cluster.producer("t").transactional("shop").unwrap();
    (0..2).for_each(|_| shop.begin(Message::new("said")).unwrap().commit().unwrap());
    (0..2).for_each(|_| drop(shop.begin(Message::new("asked")).unwrap()));
    let _checks = shop.answer_checks(|_| Decision::Commit).unwrap();
    wait_until("the answers", || {
        [&a, &b].iter().all(|it| sorted(it.broker.bodies("t")) == ["asked", "said"])
    });
}

#[test]
fn a_broker_that_hangs_with_a_full_buffer_holds_up_no_keyless_message() {
    let (site, a, mut b) = Site::start();
    block_on(async {
        let cluster = ringmq::client::Cluster::connect(&site.list).await.unwrap();
        let producer = cluster.producer("t").buffer_bytes(1).open().await.unwrap();
        b.broker.process.signal(rustix::process::Signal::STOP);
        for _ in 0..2 {
            producer.enqueue(Message::new("one for each")).await.unwrap();
        }
        // Once this is stored, so is the one before it, and only the other broker is full.
        assert_eq!(producer.send(Message::new("next")).await.unwrap().broker, Some(a.name));
        for _ in 0..4 {
            let delivery = poll_once(producer.enqueue(Message::new("more"))).await.expect("there is room");
            assert_eq!(delivery.unwrap().await.unwrap().broker, Some(a.name));
        }
    });
}

#[test]
fn a_broker_that_inherits_an_address_gets_none_of_its_keys_and_is_read_once() {
    let (site, mut a, mut b) = Site::start();
    let cluster = site.impatient_cluster();
    let producer = cluster.producer("t").open().unwrap();
    let (before, addr) = (brokers_of_keys(&producer), b.broker.remoting_addr());
    site.kill(&mut b);
    site.kill(&mut a);
    a.broker.restart_with(&site.serve_args("broker-a", &addr));
    site.wait_for_listing("broker-a", true);

    let mut consumer = cluster.consumer("t").stop_at_end(true).by_offset().unwrap();
    let read = std::iter::from_fn(|| receive(&mut consumer).ok().flatten()).count();
    assert_eq!(read, a.broker.bodies("t").len());
    assert_eq!(Vec::from_iter(cluster.brokers().unwrap().iter().map(|it| it.name())), [Some(a.name)]);
    let own = before.iter().position(|broker| *broker == Ok(a.name)).unwrap();
    wait_until("the producer to learn the new address", || send(&producer, keyed(own)).is_ok());
    assert_keys_stay(&producer, &before, &b, ErrorCode::Unreachable);
}
