//! The producer's delay levels, timers and idempotency keys.

use crate::support::{Broker, Fate as Relay, Proxy, read_all, wait_until};
use ringmq::client::{Placement, blocking::Client};
use ringmq::model::{ErrorCode, Fate, Message, ParkedCounts, TopicChange, queue_for_key};
use std::time::{Duration, SystemTime};

const HOUR: Duration = Duration::from_secs(3600);
const LEVELS: [&str; 2] = ["--delay-levels", "50ms 1h"];

fn parked(broker: &Broker) -> ParkedCounts {
    broker.client().status().unwrap().parked
}

#[test]
fn every_kind_of_message_keeps_its_order_and_gets_its_own_receipt() {
    let broker = Broker::start_with(&LEVELS);
    let client = broker.client();
    let producer = client.producer("t").open().unwrap();
    let deliveries = Vec::from_iter((0..200).map(|number| {
        let message = Message::new(number.to_string()).key("k");
        let message = match number % 5 {
            0 => message.delay_level(2),
            1 => message.deliver_after(HOUR),
            2 => message.idempotency_key(number.to_string()),
            _ => message,
        };
        producer.enqueue(message).unwrap()
    }));
    let receipts = Vec::from_iter(deliveries.into_iter().map(|delivery| delivery.wait().unwrap()));

    assert!(receipts.iter().step_by(5).all(|receipt| receipt.placement == Placement::Delayed));
    assert_eq!(Vec::from_iter(receipts.iter().filter_map(|it| it.offset())), Vec::from_iter(0..120));
    assert_eq!(broker.bodies("t"), Vec::from_iter((0..200).filter(|it| it % 5 > 1).map(|it| it.to_string())));
    assert_eq!((parked(&broker).levels[1].messages, parked(&broker).timers), (40, 40));
    assert_eq!(client.cancel_timer(receipts[6].ticket().unwrap()), Ok(Fate::Dropped));
    assert_eq!(parked(&broker).timers, 39);
}

#[test]
fn messages_of_one_level_share_batches_and_arrive_in_order() {
    let broker = Broker::start_with(&[&LEVELS[..], &["--sync-delay", "20ms"]].concat());
    let proxy = Proxy::start(broker.addr(), |_| Relay::Relayed);
    let producer = Client::connect(proxy.addr()).unwrap().producer("t").queue(0).open().unwrap();
    let bodies = Vec::from_iter((0..2000).map(|number| number.to_string()));
    for body in &bodies {
        producer.enqueue(Message::new(body.clone()).delay_level(1)).unwrap();
    }
    producer.flush().unwrap();
    assert!(proxy.sends() < bodies.len() / 2, "{} sends", proxy.sends());
    wait_until("their release", || broker.bodies("t").len() >= bodies.len());
    assert_eq!(broker.bodies("t"), bodies);
}

#[test]
fn a_level_releases_each_message_once_and_in_order_across_kills() {
    let mut broker = Broker::start_with(&["--delay-levels", "500ms 1h"]);
    let producer = broker.client().producer("t").queue(0).open().unwrap();
    producer.send(Message::new("in an hour").delay_level(2)).unwrap();
    let bodies = Vec::from_iter((0..60).map(|number| number.to_string()));
    for few in bodies.chunks(20) {
        few.iter().for_each(|body| _ = producer.enqueue(Message::new(body.clone()).delay_level(1)).unwrap());
        producer.flush().unwrap();
        broker.restart();
    }
    wait_until("their release", || broker.bodies("t").len() >= bodies.len());
    broker.restart();
    assert_eq!(Vec::from_iter(parked(&broker).levels.iter().map(|level| level.messages)), [0, 1]);
    assert_eq!(broker.bodies("t"), bodies);
}

#[test]
fn a_refused_delay_takes_no_other_message_with_it() {
    let broker = Broker::start_with(&LEVELS);
    let producer = broker.client().producer("t").queue(0).open().unwrap();
    let messages = [Message::new("a"), Message::new("far").deliver_after(HOUR * 24 * 400), Message::new("b")];
    let ends =
        messages.map(|it| producer.enqueue(it).unwrap()).map(|it| it.wait().map(|it| it.offset()).ok());
    assert_eq!(ends, [Some(Some(0)), None, Some(Some(1))]);

    for second in [Message::new("").delay_level(1), Message::new("").idempotency_key("x")] {
        assert_eq!(producer.send_batch(&[Message::new(""), second]).unwrap_err().code(), ErrorCode::Invalid);
    }
    assert_eq!(broker.bodies("t"), ["a", "b"]);
}

#[test]
fn timers_fire_or_are_cancelled_across_a_kill() {
    let mut broker = Broker::start();
    let client = broker.client();
    let producer = client.producer("t").queue(0).open().unwrap();
    let due = SystemTime::now() + Duration::from_millis(300);
    let soon = producer.send(Message::new("soon").deliver_at(due)).unwrap().ticket().unwrap();
    let late = producer.send_batch(&vec![Message::new("late").deliver_after(HOUR); 2]).unwrap();
    assert_eq!(late[0].ticket(), late[1].ticket());
    broker.restart();

    wait_until("the timer", || !broker.bodies("t").is_empty());
    assert!(SystemTime::now() >= due);
    assert_ne!(client.cancel_timer(soon), Ok(Fate::Dropped));
    assert_eq!(client.cancel_timer(late[0].ticket().unwrap()), Ok(Fate::Dropped));
    broker.restart();
    assert_eq!((broker.bodies("t"), parked(&broker).timers), (vec!["soon".into()], 0));
}

#[test]
fn an_idempotency_key_picks_the_queue_and_holds_across_a_kill_for_its_window() {
    let mut broker = Broker::start();
    let client = broker.client();
    let send =
        || client.producer("t").open().unwrap().send(Message::new("x").idempotency_key("e-1")).unwrap();
    let first = send();
    assert_eq!((first.queue, first.offset()), (queue_for_key("e-1", 8), Some(0)));
    assert!(send().is_duplicate());
    broker.restart();
    assert!(send().is_duplicate());
    assert_eq!(Vec::from_iter(read_all(client.consumer("t")).iter().map(|it| it.message().id)), [first.id]);

    client.create_topic("brief", None).unwrap();
    let topic = client.configure_topic("brief", &[TopicChange::IdempotencyWindowMs(50)]).unwrap();
    assert_eq!(topic.idempotency_window_ms, 50);
    let producer = client.producer("brief").open().unwrap();
    wait_until("the window to pass", || {
        producer.send(Message::new("x").idempotency_key("e-1")).unwrap().offset() == Some(1)
    });
}

#[test]
fn a_resend_after_a_lost_reply_gets_the_first_answer_even_from_a_restarted_broker() {
    let timer = Message::new("x").deliver_after(HOUR);
    for (message, restart) in
        [(&timer, false), (&timer, true), (&Message::new("x").idempotency_key("e"), true)]
    {
        let mut broker = Broker::start();
        let proxy =
            Proxy::start(broker.addr(), |send| if send == 1 { Relay::CutAfter } else { Relay::Relayed });
        let producer = Client::connect(proxy.addr()).unwrap().producer("t").open().unwrap();
        producer.send(Message::new("opens the connection").delay_level(18)).unwrap();
        proxy.refuse(true);
        let delivery = producer.enqueue(message).unwrap();
        wait_until("the cut", || proxy.refusals() > 0);
        if restart {
            broker.restart();
        }
        proxy.refuse(false);

        let receipt = delivery.wait().unwrap();
        assert_eq!(proxy.sends(), 3);
        if *message == timer {
            assert_eq!(parked(&broker).timers, 1);
            assert_eq!(broker.client().cancel_timer(receipt.ticket().unwrap()), Ok(Fate::Dropped));
            assert_eq!(parked(&broker).timers, 0);
        } else {
            assert_eq!((receipt.offset(), broker.bodies("t").len()), (Some(0), 1));
        }
    }
}
