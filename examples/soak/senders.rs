//! One turn of each kind of sending.

use crate::ledger::{Group, Ledger, Serial, serial_of};
use anyhow::{Result, bail};
use ringmq::client::blocking::{Client, Producer, TransactionalProducer};
use ringmq::client::{Check, Decision, ProducerBuilder, Receipt, TransactionError};
use ringmq::model::{Error, Fate, Message};
use std::time::{Duration, SystemTime};

/// The broker's delay levels.
pub const LEVELS: [Duration; 3] =
    [Duration::from_millis(500), Duration::from_secs(2), Duration::from_secs(9)];
const KEYS: u32 = 64;

/// A producer, and the groups that read its topic.
pub struct Sender<'a> {
    pub ledger: &'a Ledger,
    pub producer: Producer,
    pub groups: &'static [Group],
}

/// A producer that resends through several restarts in a row.
pub fn persistent(client: &Client, topic: &str) -> ProducerBuilder<Client> {
    client.producer(topic).retries(10)
}

impl Sender<'_> {
    /// Sends one message and waits. The inner result is the broker's answer.
    pub fn send(
        &self,
        wait: Duration,
        shape: impl FnOnce(Message) -> Message,
    ) -> Result<(Serial, Result<Receipt, Error>)> {
        let (serial, message) = self.ledger.open(self.groups, wait);
        let answer = self.producer.send(shape(message));
        self.ledger.on_answer(serial, &answer)?;
        Ok((serial, answer))
    }

    pub fn single(&self) -> Result<()> {
        self.send(Duration::ZERO, |message| message.tag("single")).map(drop)
    }

    pub fn batch(&self, count: u32) -> Result<()> {
        let (serials, messages): (Vec<_>, Vec<_>) =
            (0..count).map(|_| self.ledger.open(self.groups, Duration::ZERO)).unzip();
        let answer = self.producer.send_batch(&messages);
        serials.into_iter().try_for_each(|serial| self.ledger.on_answer(serial, &answer))
    }

    /// Pipelined, so that a kill finds several sends of one queue in flight.
    pub fn keyed(&self, count: u32) -> Result<()> {
        let enqueue = |_| {
            let (serial, message) = self.ledger.open(self.groups, Duration::ZERO);
            (serial, self.producer.enqueue(message.key(fastrand::u32(..KEYS).to_string())))
        };
        Vec::from_iter((0..count).map(enqueue))
            .into_iter()
            .try_for_each(|(serial, delivery)| self.ledger.on_answer(serial, &delivery?.wait()))
    }

    pub fn level(&self) -> Result<()> {
        let index = fastrand::usize(..LEVELS.len());
        self.ledger.count("delay levels");
        self.send(LEVELS[index], |message| message.delay_level(index as u32 + 1)).map(drop)
    }

    /// A timer of either kind. Some are cancelled, at a moment when they may be firing.
    pub fn timer(&self, client: &Client, wait: Duration) -> Result<()> {
        self.ledger.count("timers");
        let shape = |message: Message| match fastrand::bool() {
            true => message.deliver_after(wait),
            false => message.deliver_at(SystemTime::now() + wait),
        };
        let (serial, answer) = self.send(wait, shape)?;
        let ticket = answer.ok().and_then(|receipt| receipt.ticket());
        let Some(ticket) = ticket.filter(|_| fastrand::u8(..5) == 0) else { return Ok(()) };
        self.ledger.set_promised(serial, false);
        match client.cancel_timer(ticket) {
            Ok(Fate::Dropped) => {
                self.ledger.count("timers cancelled");
                self.ledger.bar(serial, "it was cancelled")?;
            }
            Ok(Fate::Delivered) => self.ledger.set_promised(serial, true),
            Err(error) if !error.is_transient() => bail!("cannot cancel timer {ticket}: {error}"),
            // An attempt whose reply was lost may have cancelled it.
            _ => {}
        }
        Ok(())
    }
}

/// It follows from the serial, so that a check-back gets the same answer as the producer gave.
fn decide(ledger: &Ledger, serial: Serial) -> Decision {
    if !is_to_commit(serial) {
        return Decision::Rollback;
    }
    ledger.unbar(serial);
    Decision::Commit
}

fn is_to_commit(serial: Serial) -> bool {
    !serial.is_multiple_of(3)
}

/// Commits, rolls back, or leaves the decision to [`answer_check`].
pub fn transaction(ledger: &Ledger, producer: &TransactionalProducer, groups: &[Group]) -> Result<()> {
    let (serial, message) = ledger.open(groups, Duration::ZERO);
    ledger.bar(serial, "its transaction has not committed")?;
    let half = match producer.begin(message) {
        Ok(half) => half,
        refused => return ledger.on_answer(serial, &refused),
    };
    ledger.set_promised(serial, is_to_commit(serial));
    ledger.count(if is_to_commit(serial) { "transactions committed" } else { "transactions rolled back" });
    if fastrand::u8(..5) == 0 {
        return Ok(());
    }
    match if decide(ledger, serial) == Decision::Commit { half.commit() } else { half.rollback() } {
        Err(error @ TransactionError::Overruled { fate, .. }) if fate != Fate::Forgotten => bail!(error),
        // What is unconfirmed will be asked about.
        _ => Ok(()),
    }
}

/// A damaged half message stays undecided, and so is missed in the end.
pub fn answer_check(ledger: &Ledger, check: &Check) -> Decision {
    ledger.count("transaction checks");
    serial_of(check.message().body).map_or(Decision::Unknown, |serial| decide(ledger, serial))
}
