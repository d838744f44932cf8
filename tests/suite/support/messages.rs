//! Writing and reading messages whose bodies are text.

use super::{Broker, PATIENCE};
use ringmq::client::blocking::{Client, OffsetConsumer};
use ringmq::client::{ConsumerBuilder, Received};
use ringmq::model::{Message, Result};
use std::task::Poll;

impl Broker {
    /// Stores `bodies` in one queue of `topic`, which is created if need be.
    pub fn store(&self, topic: &str, queue: u32, bodies: &[&str]) {
        let messages = Vec::from_iter(bodies.iter().map(|&body| Message::new(body.to_owned())));
        self.client().producer(topic).queue(queue).open().unwrap().send_batch(&messages).unwrap();
    }

    /// Every body in `topic`.
    pub fn bodies(&self, topic: &str) -> Vec<String> {
        read_all(self.client().consumer(topic)).iter().map(text).collect()
    }
}

/// All that is stored now, from where `consumer` starts, sorted by queue and otherwise as it arrived.
pub fn read_all(consumer: ConsumerBuilder<Client>) -> Vec<Received> {
    let mut consumer = consumer.stop_at_end(true).by_offset().unwrap();
    let mut all = Vec::from_iter(std::iter::from_fn(|| receive(&mut consumer).unwrap()));
    all.sort_by_key(Received::queue);
    all
}

/// As [`OffsetConsumer::receive`], but it fails the test rather than wait for ever.
#[track_caller]
pub fn receive(consumer: &mut OffsetConsumer) -> Result<Option<Received>> {
    let Poll::Ready(received) = consumer.receive_timeout(PATIENCE)? else { panic!("no message came") };
    Ok(received)
}

/// The next body, which must come.
#[track_caller]
pub fn next_text(consumer: &mut OffsetConsumer) -> String {
    text(&receive(consumer).unwrap().unwrap())
}

/// A message's body.
pub fn text(message: &Received) -> String {
    String::from_utf8(message.body().into()).unwrap()
}
