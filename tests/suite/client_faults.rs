//! The Rust client when connections and brokers fail.

use crate::support::{Broker, Fate, Proxy, next_text, read_all, receive, text, wait_until};
use ringmq::client::ClientOptions;
use ringmq::client::blocking::{Client, Delivery, Producer};
use ringmq::model::{Error, ErrorCode, Message, Outcome};
use std::{ops::Range, time::Duration};

/// A producer for one queue, whose small batches make a long pipeline.
fn producer(client: &Client) -> Producer {
    client.producer("t").queue(0).batch_bytes(400).open().unwrap()
}

fn enqueue(producer: &Producer, numbers: Range<u64>) -> Vec<Delivery> {
    numbers.map(|number| producer.enqueue(Message::new(number.to_string())).unwrap()).collect()
}

#[track_caller]
fn assert_stored_once_in_order(broker: &Broker, deliveries: Vec<Delivery>) {
    let numbers = 0..deliveries.len() as u64;
    let offsets = deliveries.into_iter().map(|delivery| delivery.wait().unwrap().offset().unwrap());
    assert_eq!(Vec::from_iter(offsets), Vec::from_iter(numbers.clone()));
    assert_eq!(broker.bodies("t"), Vec::from_iter(numbers.map(|number| number.to_string())));
}

/// A client with a deadline that a test can wait out.
fn impatient(addr: &str) -> Client {
    Client::connect_with(addr, ClientOptions { deadline: Duration::from_secs(3) }).unwrap()
}

fn kind(error: Error) -> (ErrorCode, Outcome) {
    (error.code(), error.outcome())
}

#[test]
fn a_pipeline_is_stored_once_and_in_order_across_a_kill_and_a_stop() {
    let mut broker = Broker::start_with(&["--sync-delay", "20ms"]);
    let producer = producer(&broker.client());
    let mut deliveries = enqueue(&producer, 0..3000);
    wait_until("a first acknowledgement", || deliveries[0].result().is_some());
    deliveries.extend(enqueue(&producer, 3000..4000));
    broker.kill();
    deliveries.extend(enqueue(&producer, 4000..5000));
    broker.restart();
    producer.flush().unwrap();
    deliveries.extend(enqueue(&producer, 5000..8000));
    broker.terminate().success();
    broker.restart();
    assert_stored_once_in_order(&broker, deliveries);
}

#[test]
fn a_pipeline_is_stored_once_and_in_order_across_cut_connections() {
    for faults in [[Fate::CutAfter; 2], [Fate::CutBefore; 2], [Fate::Swallowed, Fate::CutBefore]] {
        let broker = Broker::start();
        let proxy = Proxy::start(broker.addr(), move |send| match send {
            5 => faults[0],
            40 => faults[1],
            _ => Fate::Relayed,
        });
        let producer = producer(&Client::connect(proxy.addr()).unwrap());
        assert_stored_once_in_order(&broker, enqueue(&producer, 0..1000));
        assert!(proxy.sends() > 41);
    }
}

#[test]
fn a_resend_is_recognised_by_a_broker_that_was_killed_since() {
    let mut broker = Broker::start();
    let proxy = Proxy::start(broker.addr(), |send| if send == 1 { Fate::CutAfter } else { Fate::Relayed });
    let producer = producer(&Client::connect(proxy.addr()).unwrap());
    let mut deliveries = enqueue(&producer, 0..1);
    producer.flush().unwrap();
    proxy.refuse(true);
    deliveries.extend(enqueue(&producer, 1..2));
    wait_until("the cut", || proxy.refusals() > 0);
    broker.restart();
    assert_eq!(broker.bodies("t"), ["0", "1"]);
    proxy.refuse(false);
    assert_stored_once_in_order(&broker, deliveries);
    assert_eq!(proxy.sends(), 3);
}

#[test]
fn a_send_is_retried_twice_and_then_its_outcome_is_unknown() {
    for (fate, stored) in [(Fate::CutAfter, &["doubtful", "next"][..]), (Fate::CutBefore, &["next"])] {
        let broker = Broker::start();
        let proxy = Proxy::start(broker.addr(), move |send| if send < 3 { fate } else { Fate::Relayed });
        let producer = producer(&Client::connect(proxy.addr()).unwrap());
        let error = producer.send(Message::new("doubtful")).unwrap_err();
        assert_eq!((kind(error), proxy.sends()), ((ErrorCode::ConnectionLost, Outcome::Unknown), 3));
        producer.send(Message::new("next")).unwrap();
        assert_eq!(broker.bodies("t"), stored);
    }
}

#[test]
fn waiting_for_a_connection_costs_no_retry() {
    let broker = Broker::start();
    let proxy = Proxy::start(broker.addr(), |_| Fate::Relayed);
    let producer = Client::connect(proxy.addr()).unwrap().producer("t").retries(0).open().unwrap();
    proxy.refuse(true);
    let deliveries = enqueue(&producer, 0..1);
    wait_until("several attempts to connect", || proxy.refusals() >= 5);
    proxy.refuse(false);
    assert_stored_once_in_order(&broker, deliveries);
}

#[test]
fn at_the_deadline_only_what_was_sent_is_in_doubt() {
    let broker = Broker::start();
    let proxy = Proxy::start(broker.addr(), |send| if send == 1 { Fate::CutAfter } else { Fate::Relayed });
    let producer = producer(&impatient(proxy.addr()));
    producer.send(Message::new("first")).unwrap();
    proxy.refuse(true);
    let sent = producer.enqueue(Message::new("sent")).unwrap();
    wait_until("the cut", || proxy.refusals() > 0);
    let unsent = producer.send(Message::new("unsent"));
    assert_eq!(kind(unsent.unwrap_err()), (ErrorCode::Unreachable, Outcome::NotStored));
    assert_eq!(kind(sent.wait().unwrap_err()), (ErrorCode::ConnectionLost, Outcome::Unknown));
    proxy.refuse(false);
    producer.send(Message::new("last")).unwrap();
    assert_eq!(broker.bodies("t"), ["first", "sent", "last"]);
}

#[test]
fn a_send_that_gets_no_answer_times_out_in_doubt() {
    let broker = Broker::start();
    let proxy = Proxy::start(broker.addr(), |send| if send == 0 { Fate::Swallowed } else { Fate::Relayed });
    let producer = producer(&impatient(proxy.addr()));
    assert_eq!(
        kind(producer.send(Message::new("lost")).unwrap_err()),
        (ErrorCode::TimedOut, Outcome::Unknown)
    );
    assert_eq!(producer.send(Message::new("next")).unwrap().offset(), Some(0));
}

#[test]
fn a_consumer_goes_on_where_it_was_after_an_outage_past_its_deadline() {
    let mut broker = Broker::start();
    broker.store("t", 0, &["before"]);
    let mut consumer = impatient(broker.addr()).consumer("t").group("g").by_offset().unwrap();
    assert_eq!(next_text(&mut consumer), "before");
    broker.kill();
    assert!(receive(&mut consumer).unwrap_err().is_transient());
    assert_eq!(
        kind(Client::connect(broker.addr()).unwrap_err()),
        (ErrorCode::Unreachable, Outcome::NotStored)
    );
    broker.restart();
    broker.store("t", 0, &["after", "unread"]);
    assert_eq!(next_text(&mut consumer), "after");
    consumer.commit().unwrap();
    consumer.close().unwrap();
    assert_eq!(
        Vec::from_iter(read_all(broker.client().consumer("t").group("g")).iter().map(text)),
        ["unread"]
    );
}
