//! Consumers with filters, while their broker is killed.

use super::{body, next, sorted, start, wait_until_drained};
use crate::support::{read_all, receive, text};
use ringmq::client::blocking::Client;
use ringmq::model::{Filter, Message};
use std::collections::BTreeSet;

const ROUNDS: u32 = 3;
const ROUND_MESSAGES: u32 = 240;
/// Few enough that each kill finds a backlog.
const CONFIRMED_EACH_ROUND: usize = 40;
const IN_HAND_AT_THE_KILL: usize = 5;

/// The numbers that a filter selects and that the group has yet to finish.
struct Owed {
    numbers: BTreeSet<u32>,
    is_selected: fn(u32) -> bool,
}

impl Owed {
    fn new(is_selected: fn(u32) -> bool) -> Self {
        Self { numbers: BTreeSet::new(), is_selected }
    }

    /// Stores batches of 1 to 3, so that the filter meets records that it takes whole, in part and not at all.
    fn store(&mut self, client: &Client, round: u32) {
        let numbers = Vec::from_iter(round * ROUND_MESSAGES..(round + 1) * ROUND_MESSAGES);
        for (queue, share) in (0..).zip(numbers.chunks(numbers.len() / 4)) {
            let producer = client.producer("t").queue(queue).open().unwrap();
            for batch in share.chunks(1 + queue as usize % 3) {
                producer.send_batch(&Vec::from_iter(batch.iter().copied().map(message))).unwrap();
            }
        }
        self.numbers.extend(numbers.into_iter().filter(|number| (self.is_selected)(*number)));
    }

    #[track_caller]
    fn finish(&mut self, body: &str) {
        let number = body.parse().unwrap();
        assert!((self.is_selected)(number), "{number} is not selected");
        assert!(self.numbers.remove(&number), "{number} came again");
    }

    #[track_caller]
    fn assert_rest(self, bodies: impl IntoIterator<Item = String>) {
        assert!(!self.numbers.is_empty());
        let rest = sorted(bodies.into_iter().map(|body| body.parse::<u32>().unwrap()));
        assert_eq!(rest, Vec::from_iter(self.numbers));
    }
}

fn message(number: u32) -> Message {
    let message = Message::new(number.to_string()).tag(["A", "B", "C", "D", "E"][number as usize % 5]);
    if number.is_multiple_of(7) { message } else { message.property("total", (number % 20).to_string()) }
}

#[test]
fn a_lease_consumer_gets_exactly_what_its_sql_selects_across_kills() {
    let (mut broker, client) = start();
    let builder = client.consumer("t").group("g").filter(Filter::sql("total BETWEEN 5 AND 14").unwrap());
    let mut owed = Owed::new(|number| !number.is_multiple_of(7) && (5..=14).contains(&(number % 20)));
    let consumer = builder.clone().open().unwrap();
    for round in 0..ROUNDS {
        owed.store(&client, round);
        for message in (0..CONFIRMED_EACH_ROUND).map(|_| next(&consumer)) {
            owed.finish(&body(&message));
            message.ack();
        }
        assert_eq!(consumer.flush(), Ok(true));
        let in_hand = [(); IN_HAND_AT_THE_KILL].map(|()| next(&consumer));
        broker.restart();
        in_hand.into_iter().for_each(|message| message.give_back());
    }
    consumer.close().unwrap();

    // A new member knows only what the broker has kept.
    broker.restart();
    let (heir, mut rest) = (builder.stop_at_end(true).open().unwrap(), Vec::new());
    while let Some(message) = heir.receive().unwrap() {
        rest.push(body(&message));
        message.ack();
    }
    heir.close().unwrap();
    owed.assert_rest(rest);
    wait_until_drained(&client);
}

#[test]
fn an_offset_consumer_gets_exactly_what_its_tags_select_across_kills() {
    let (mut broker, client) = start();
    let builder = client.consumer("t").group("g").filter(Filter::tags("A || D").unwrap());
    let mut owed = Owed::new(|number| matches!(number % 5, 0 | 3));
    let mut consumer = builder.clone().by_offset().unwrap();
    let mut take = |owed: &mut Owed, count| {
        let taken = Vec::from_iter((0..count).map(|_| receive(&mut consumer).unwrap().unwrap()));
        taken.iter().for_each(|message| owed.finish(&text(message)));
        assert_eq!(consumer.commit(), Ok(true));
    };
    for round in 0..ROUNDS {
        owed.store(&client, round);
        take(&mut owed, CONFIRMED_EACH_ROUND);
        broker.restart();
    }
    // These are never committed, so the skipped messages behind them must not carry the group past them.
    (0..IN_HAND_AT_THE_KILL).for_each(|_| _ = receive(&mut consumer).unwrap().unwrap());
    broker.restart();
    consumer.close().unwrap();

    // A new member knows only what the broker has kept.
    owed.assert_rest(read_all(builder).iter().map(text));
}
