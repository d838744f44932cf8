//! The Rust client against a healthy broker.

use crate::support::{Broker, next_text, read_all, receive, text, wait_until};
use ringmq::client::{Client, blocking};
use ringmq::model::limits::{ATTRIBUTE_BYTES_MAX, BODY_BYTES_MAX};
use ringmq::model::{ErrorCode, Message, Outcome, QueueOffset, Start, Timestamp, queue_for_key};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, SystemTime};

fn now() -> Timestamp {
    SystemTime::now().into()
}

fn follow(client: &blocking::Client, topic: &str) -> blocking::OffsetConsumer {
    client.consumer(topic).by_offset().unwrap()
}

#[test]
fn every_field_comes_back_from_the_log() {
    let mut broker = Broker::start();
    let producer = broker.client().producer("t").open().unwrap();
    let body = Vec::from_iter(0..=255_u8);
    let full = Message::new(body.clone()).tag("größe").key("a").key("").property("z", "").property("a", "=");
    let before = now();
    let receipt = producer.send(&full).unwrap();
    let after = now();
    broker.store("bare", 0, &[""]);
    broker.restart();

    let [received] = &read_all(broker.client().consumer("t"))[..] else { panic!("one message") };
    let view = received.message();
    assert_eq!((view.id, received.queue(), received.offset()), (receipt.id, receipt.queue, 0));
    assert_eq!((view.body, view.tag(), view.keys().collect()), (&body[..], Some("größe"), vec!["a", ""]));
    assert_eq!(Vec::from_iter(view.properties()), [("z", ""), ("a", "=")]);
    assert!([before, view.born_at, received.stored_at(), after].is_sorted());
    let bare = read_all(broker.client().consumer("bare"));
    let view = bare[0].message();
    assert_eq!(
        (view.body, view.tag(), view.keys().count(), view.properties().count()),
        (&[][..], None, 0, 0)
    );
}

#[test]
fn a_batch_is_stored_whole_or_not_at_all() {
    let broker = Broker::start();
    let producer = broker.client().producer("t").open().unwrap();
    let split = [Message::new("x").key("a"), Message::new("y").key("b")];
    assert_eq!(producer.send_batch(&split).unwrap_err().code(), ErrorCode::Invalid);
    assert_eq!(producer.send_batch(&[]), Ok(Vec::new()));
    let receipts = producer.send_batch(&["0", "1", "2"].map(Message::new)).unwrap();

    let stored = read_all(broker.client().consumer("t"));
    assert_eq!(Vec::from_iter(stored.iter().map(text)), ["0", "1", "2"]);
    assert_eq!(
        Vec::from_iter(stored.iter().map(|it| (it.message().id, it.queue(), it.offset()))),
        Vec::from_iter(receipts.iter().map(|it| (it.id, it.queue, it.offset().unwrap()))),
    );
    let mut consumer = follow(&broker.client(), "t");
    let mut next_batch = || consumer.receive_batch(2).unwrap().unwrap().iter().map(|it| it.0).collect();
    let batches: [Vec<u64>; 2] = [next_batch(), next_batch()];
    assert_eq!(batches, [vec![0, 1], vec![2]]);
}

#[test]
fn a_key_keeps_its_queue_and_its_order() {
    // From zlib's crc32.
    let vectors = [("", 0, 0), ("a", 0xE8B7_BE43, 3), ("b", 0x71BE_EFF9, 1), ("123456789", 0xCBF4_3926, 6)];
    let broker = Broker::start();
    let producer = broker.client().producer("t").batch_bytes(200).buffer_bytes(4000).open().unwrap();
    for number in 0..100 {
        for (key, ..) in vectors {
            producer.enqueue(Message::new(number.to_string()).key(key).key("second")).unwrap();
        }
    }
    producer.flush().unwrap();
    let stored = read_all(broker.client().consumer("t"));
    for (key, hash, queue) in vectors {
        assert_eq!(queue_for_key(key, u32::MAX), hash);
        let of_key = stored.iter().filter(|it| it.message().keys().next() == Some(key));
        assert_eq!(
            Vec::from_iter(of_key.map(|it| (it.queue(), text(it)))),
            Vec::from_iter((0..100).map(|number| (queue, number.to_string()))),
        );
    }
}

#[test]
fn the_async_client_needs_nothing_of_its_executor() {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let broker = Broker::start();
    let addr = broker.addr().replace("127.0.0.1", "localhost");
    let mut task = Box::pin(async move {
        let client = Client::connect(addr).await?;
        client.producer("t").open().await?.send(Message::new("hello")).await?;
        let mut consumer = client.consumer("t").group("g").by_offset().await?;
        let message = consumer.receive().await?.unwrap();
        consumer.commit().await?;
        Ok::<_, ringmq::model::Error>((text(&message), client.group("g").await?.lag()))
    });
    // On another thread, which shows that the future is `Send`, as multi-threaded runtimes require.
    let executor = thread::spawn(move || {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            match task.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(result) => return result,
                Poll::Pending => thread::park(),
            }
        }
    });
    wait_until("the task to end", || executor.is_finished());
    assert_eq!(executor.join().unwrap(), Ok(("hello".into(), 0)));
}

#[test]
fn a_waiting_consumer_gets_what_comes_to_any_queue() {
    let broker = Broker::start();
    let client = broker.client();
    client.create_topic("t", Some(4)).unwrap();
    let mut consumer = follow(&client, "t");
    for queue in 0..4 {
        assert!(consumer.receive_timeout(Duration::from_millis(10)).unwrap().is_pending());
        broker.store("t", queue, &[&queue.to_string()]);
        assert_eq!(next_text(&mut consumer), queue.to_string());
    }
}

#[test]
fn more_queues_than_the_prefetch_has_room_for_are_all_followed() {
    let broker = Broker::start();
    let client = broker.client();
    client.create_topic("t", Some(40)).unwrap();
    broker.store("t", 39, &["old"]);
    let mut consumer = follow(&client, "t");
    assert_eq!(next_text(&mut consumer), "old");
    for queue in [0, 39, 17] {
        broker.store("t", queue, &["one", "two"]);
        assert_eq!([next_text(&mut consumer), next_text(&mut consumer)], ["one", "two"]);
    }
}

#[test]
fn reading_starts_at_the_beginning_the_end_an_offset_or_a_time() {
    let broker = Broker::start();
    broker.store("t", 0, &["a", "b", "c"]);
    broker.store("t", 1, &["short"]);
    let between = Timestamp(now().0 + 1);
    wait_until("the clock to move", || now() >= between);
    broker.store("t", 0, &["d"]);
    let client = broker.client();
    let from = |start| Vec::from_iter(read_all(client.consumer("t").start(start)).iter().map(text));
    assert_eq!(from(Start::Beginning), ["a", "b", "c", "d", "short"]);
    assert_eq!(from(Start::Offset(2)), ["c", "d"]);
    assert_eq!(from(Start::Time(between)), ["d"]);
    assert!(from(Start::Time(Timestamp(u64::MAX))).is_empty());
    let mut from_the_end = client.consumer("t").start(Start::End).by_offset().unwrap();
    broker.store("t", 1, &["new"]);
    assert_eq!(next_text(&mut from_the_end), "new");
}

#[test]
fn a_group_resumes_after_its_commit_and_never_moves_back() {
    let mut broker = Broker::start();
    broker.store("t", 0, &["a", "b", "c"]);
    let client = broker.client();
    let mut first = client.consumer("t").group("g").by_offset().unwrap();
    assert_eq!((first.resumed(), next_text(&mut first)), (false, "a".into()));
    first.commit().unwrap();
    assert_eq!(next_text(&mut first), "b");
    first.commit_offsets(&[QueueOffset { resets: 0, queue: 0, offset: 0 }]).unwrap();
    let past_the_end = first.commit_offsets(&[QueueOffset { resets: 0, queue: 0, offset: 4 }]);
    assert_eq!(past_the_end.unwrap_err().code(), ErrorCode::Invalid);
    first.close().unwrap();
    broker.restart();

    let mut second = client.consumer("t").group("g").start(Start::End).by_offset().unwrap();
    assert_eq!((second.resumed(), next_text(&mut second)), (true, "b".into()));
    assert_eq!(read_all(client.consumer("t").group("other")).len(), 3);
    assert_eq!(follow(&client, "t").commit().unwrap_err().code(), ErrorCode::Invalid);
}

#[test]
fn queues_added_after_a_group_began_at_the_end_are_read_whole() {
    let broker = Broker::start();
    let client = broker.client();
    client.create_topic("t", Some(1)).unwrap();
    broker.store("t", 0, &["old"]);
    let at_the_end = |group| client.consumer("t").group(group).start(Start::End);
    let mut running = at_the_end("running").by_offset().unwrap();
    assert!(running.receive_timeout(Duration::from_millis(10)).unwrap().is_pending());
    drop(at_the_end("stopped").by_offset().unwrap());
    client.grow_topic("t", 3).unwrap();
    broker.store("t", 2, &["new"]);
    assert_eq!(next_text(&mut running), "new");
    running.commit().unwrap();
    assert_eq!(client.group("running").unwrap().lag(), 0);
    assert_eq!(Vec::from_iter(read_all(at_the_end("stopped")).iter().map(text)), ["new"]);
}

#[test]
fn a_producer_learns_that_its_topic_has_grown() {
    let broker = Broker::start();
    let client = broker.client();
    client.create_topic("t", Some(1)).unwrap();
    let producer = client.producer("t").open().unwrap();
    client.grow_topic("t", 8).unwrap();
    let queues = [(); 2].map(|()| producer.send(Message::new("").key("a")).unwrap().queue);
    assert_eq!(queues, [0, 3]);
}

#[test]
fn a_topic_made_again_is_another_topic() {
    let broker = Broker::start();
    let client = broker.client();
    let producer = client.producer("t").queue(0).open().unwrap();
    producer.send(Message::new("old")).unwrap();
    let mut stale = client.consumer("t").group("g").by_offset().unwrap();
    assert_eq!(next_text(&mut stale), "old");
    client.delete_topic("t").unwrap();
    assert_eq!(producer.send(Message::new("new")).unwrap().offset(), Some(0));

    assert_eq!(stale.commit().unwrap_err().code(), ErrorCode::UnknownTopic);
    assert_eq!(receive(&mut stale).unwrap_err().code(), ErrorCode::UnknownTopic);
    assert_eq!(Vec::from_iter(read_all(client.consumer("t").group("g")).iter().map(text)), ["new"]);
}

#[test]
fn a_producer_that_may_not_create_its_topic_does_not() {
    let broker = Broker::start();
    let client = broker.client();
    let open = || client.producer("t").create_topic(false).open();
    assert_eq!(open().unwrap_err().code(), ErrorCode::UnknownTopic);
    client.create_topic("t", None).unwrap();
    let producer = open().unwrap();
    client.delete_topic("t").unwrap();
    let error = producer.send(Message::new("")).unwrap_err();
    assert_eq!((error.code(), error.outcome()), (ErrorCode::UnknownTopic, Outcome::NotStored));
    assert_eq!(client.topics(), Ok(Vec::new()));
}

#[test]
fn a_message_at_every_limit_is_stored_and_one_past_any_is_not() {
    let broker = Broker::start();
    let producer = broker.client().producer("t").open().unwrap();
    // A tag takes three bytes more than its text.
    let sized = |body, attributes: usize| Message::new(vec![7; body]).tag("t".repeat(attributes - 3));
    let largest = sized(BODY_BYTES_MAX, ATTRIBUTE_BYTES_MAX);
    let too_large = [
        vec![sized(BODY_BYTES_MAX + 1, 3)],
        vec![sized(0, ATTRIBUTE_BYTES_MAX + 1)],
        vec![largest.clone(); 2],
    ];
    for batch in too_large {
        let error = producer.send_batch(&batch).unwrap_err();
        assert_eq!((error.code(), error.outcome()), (ErrorCode::LimitExceeded, Outcome::NotStored));
    }
    producer.send(&largest).unwrap();
    let [stored] = &read_all(broker.client().consumer("t"))[..] else { panic!("one message") };
    assert!(stored.body() == largest.body && stored.message().tag() == largest.tag.as_deref());
}

#[test]
fn a_batch_that_the_broker_refuses_does_not_hold_up_those_behind_it() {
    let broker = Broker::start_with(&["--segment-size", "1MiB"]);
    let producer = broker.client().producer("t").queue(0).open().unwrap();
    let messages = [Message::new("before"), Message::new(vec![0; 600 << 10]), Message::new("after")];
    let deliveries = messages.map(|message| producer.enqueue(message).unwrap());
    let ends =
        deliveries.map(|it| it.wait().map(|receipt| receipt.offset().unwrap()).map_err(|error| error.code()));
    assert_eq!(ends, [Ok(0), Err(ErrorCode::LimitExceeded), Ok(1)]);
    assert_eq!(producer.flush().unwrap_err().code(), ErrorCode::LimitExceeded);
    assert_eq!(producer.flush(), Ok(()));
}
