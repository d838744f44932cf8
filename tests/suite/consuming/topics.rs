//! A group whose topics differ between its members, or grow under it.

use super::{body, next, start, wait_for_members};
use crate::support::{Broker, next_text, read_all, text, wait_until};
use ringmq::client::blocking::{Client, LeaseConsumer};
use ringmq::model::{Filter, Message, Start};

/// Stores `tag` in each of the topic's 4 queues, with the topic and the tag as its body.
fn store_in_each_queue(client: &Client, topic: &str, tag: &str) {
    for queue in 0..4 {
        let producer = client.producer(topic).queue(queue).open().unwrap();
        producer.send(Message::new(format!("{topic} {tag}")).tag(tag)).unwrap();
    }
}

fn start_with_two_topics() -> (Broker, Client) {
    let (broker, client) = start();
    client.create_topic("u", Some(4)).unwrap();
    (broker, client)
}

fn ack_next(consumer: &LeaseConsumer) -> String {
    let message = next(consumer);
    let text = body(&message);
    message.ack();
    text
}

#[test]
fn a_lease_member_on_another_topic_takes_neither_messages_nor_retries_from_this_one() {
    let (mut broker, client) = start_with_two_topics();
    let on = |topic, tag| client.consumer(topic).group("g").filter(Filter::tags(tag).unwrap());
    let (old, new) = (on("t", "A").stop_after(4).open().unwrap(), on("u", "B").open().unwrap());
    store_in_each_queue(&client, "t", "A");
    (0..4).for_each(|_| next(&old).fail("later"));
    old.close().unwrap();
    store_in_each_queue(&client, "t", "A");
    broker.restart();

    store_in_each_queue(&client, "u", "B");
    (0..4).for_each(|_| next(&new).fail("later"));
    assert_eq!([(); 4].map(|()| ack_next(&new)), ["u B"; 4]);
    assert_eq!(new.flush(), Ok(true));
    broker.restart();

    let old = on("t", "A").open().unwrap();
    let mut returned = [(); 8].map(|()| next(&old));
    returned.sort_by_key(|message| (message.queue(), message.offset()));
    assert_eq!(returned.each_ref().map(|it| body(it)), ["t A"; 8]);
    assert_eq!(returned.each_ref().map(|it| it.attempt()), [2, 1, 2, 1, 2, 1, 2, 1]);
}

#[test]
fn offset_members_on_different_topics_each_get_every_queue_of_their_own() {
    let (mut broker, client) = start_with_two_topics();
    let on = |topic, tag| client.consumer(topic).group("g").filter(Filter::tags(tag).unwrap());
    let (mut old, mut new) = (on("t", "A").by_offset().unwrap(), on("u", "B").by_offset().unwrap());
    wait_for_members(&client, 2);
    let store = || [("t", "A"), ("u", "B")].map(|(topic, tag)| store_in_each_queue(&client, topic, tag));
    store();
    assert_eq!([(); 4].map(|()| [next_text(&mut old), next_text(&mut new)]), [["t A", "u B"]; 4]);
    assert_eq!((old.commit(), new.commit()), (Ok(true), Ok(true)));
    old.close().unwrap();
    broker.restart();

    store();
    assert_eq!([(); 4].map(|()| next_text(&mut new)), ["u B"; 4]);
    assert_eq!((new.commit(), client.group("g").unwrap().lag()), (Ok(true), 4));
    assert_eq!(Vec::from_iter(read_all(on("t", "A")).iter().map(text)), ["t A"; 4]);
}

#[test]
fn a_lease_group_that_began_at_the_end_gets_all_of_new_queues_across_a_kill() {
    let (mut broker, client) = start();
    broker.store("t", 0, &["old"]);
    let at_the_end = || client.consumer("t").group("g").start(Start::End).open().unwrap();
    at_the_end().close().unwrap();
    client.grow_topic("t", 7).unwrap();
    (4..7).for_each(|queue| broker.store("t", queue, &["new"]));
    broker.restart();
    let consumer = at_the_end();
    assert_eq!([(); 3].map(|()| ack_next(&consumer)), ["new"; 3]);
    wait_until("the acks", || client.group("g").unwrap().lag() == 0);
}
