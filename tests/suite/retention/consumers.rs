//! Consumers of a queue whose start moves past them.

use super::{create, lease};
use crate::support::{Broker, next_text, receive, wait_until};
use ringmq::model::{Filter, GroupChange, Message};

#[test]
fn consumers_by_offset_go_on_from_the_new_start() {
    let broker = Broker::start();
    let client = broker.client();
    client.create_topic("t", Some(2)).unwrap();
    broker.store("t", 0, &["a", "b", "c", "d", "e"]);
    // Each fetch brings one message, and the idle queue is only watched.
    let builder = || client.consumer("t").prefetch_bytes(1);
    let mut bounded = builder().stop_at_end(true).by_offset().unwrap();
    let consumers =
        [builder().group("g").by_offset(), builder().group("b").broadcast(), builder().by_offset()];
    let mut consumers = consumers.map(Result::unwrap);
    consumers.iter_mut().for_each(|consumer| assert_eq!(next_text(consumer), "a"));

    broker.store("t", 1, &["x"]);
    assert_eq!(client.purge_topic("t"), Ok(6));
    broker.store("t", 0, &["new"]);
    broker.store("t", 1, &["new"]);
    for consumer in &mut consumers {
        let places = std::iter::repeat_with(|| receive(consumer).unwrap().unwrap());
        // What was read ahead is still handed out.
        let read_ahead = [(0, 1), (1, 0)];
        let places = places.map(|it| (it.queue(), it.offset())).filter(|it| !read_ahead.contains(it));
        let mut places = Vec::from_iter(places.take(2));
        places.sort_unstable();
        assert_eq!(places, [(0, 5), (1, 1)]);
    }
    consumers[0].commit().unwrap();
    assert_eq!(client.group("g").unwrap().lag(), 0);
    assert!(receive(&mut bounded).unwrap().is_none(), "it ends where the topic did when it opened");
}

#[test]
fn a_filter_passes_over_what_has_expired() {
    let broker = Broker::start();
    let client = broker.client();
    create(&client, "t", &[]);
    let producer = client.producer("t").open().unwrap();
    let send = |body: &'static str, tag| producer.send(Message::new(body).tag(tag)).unwrap();
    send("old", "wanted");
    let mut consumer = client.consumer("t").filter(Filter::tags("wanted").unwrap()).by_offset().unwrap();
    client.purge_topic("t").unwrap();
    send("other", "unwanted");
    send("new", "wanted");
    assert_eq!(next_text(&mut consumer), "new");
}

#[test]
fn verdicts_on_purged_messages_bring_nothing_back() {
    for ordered in [false, true] {
        let broker = Broker::start();
        let client = broker.client();
        client.create_topic("t", Some(4)).unwrap();
        client
            .create_group("g", &[GroupChange::Ordered(ordered), GroupChange::RetryWaitsMs(vec![1])])
            .unwrap();
        (0..4).for_each(|queue| broker.store("t", queue, &["old"]));
        let consumer = client.consumer("t").group("g").open().unwrap();
        let [acked, failed, rejected, returned] = [(); 4].map(|()| lease(&consumer));
        assert_eq!(client.purge_topic("t"), Ok(4));
        acked.ack();
        failed.fail("no");
        rejected.reject("no");
        returned.give_back();
        consumer.flush().unwrap();

        (0..4).for_each(|queue| broker.store("t", queue, &["new"]));
        for _ in 0..4 {
            let message = lease(&consumer);
            assert_eq!((&message.body()[..], message.offset()), (&b"new"[..], 1));
            message.ack();
        }
        wait_until("the group to finish", || client.group("g").unwrap().lag() == 0);
        let status = client.group("g").unwrap();
        assert_eq!((status.dead_letters, status.topics[0].retrying), (0, 0));
    }
}
