//! Each kind of consuming. All that arrives goes through the ledger.

use crate::ledger::{CLOCK_SLACK, Group, Ledger, Serial};
use anyhow::{Context, Result, ensure};
use ringmq::client::blocking::{Client, OffsetConsumer};
use ringmq::client::{DeadLetter, Job, LeasedMessage};
use ringmq::model::{Cause, Error, Filter, GroupChange};
use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

const RETRY_WAIT: Duration = Duration::from_millis(300);

/// `None` after an error that will pass, such as an outage.
pub fn unless_transient<T>(outcome: Result<T, Error>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is_transient() => Ok(None),
        other => Ok(Some(other?)),
    }
}

pub fn retries(retries_max: Option<u32>, wait: Duration) -> Vec<GroupChange> {
    vec![GroupChange::RetriesMax(retries_max), GroupChange::RetryWaitsMs(vec![wait.as_millis() as u64])]
}

/// Makes `group` a reader of `topic`, so that nothing expires before it has had it.
pub fn subscribe(client: &Client, topic: &str, group: Group) -> Result<()> {
    let settings = match group {
        Group::Workers => retries(Some(2), RETRY_WAIT),
        Group::Ordered => [retries(None, RETRY_WAIT), vec![GroupChange::Ordered(true)]].concat(),
        Group::Offsets | Group::Slow => Vec::new(),
    };
    client.create_group(group.name(), &settings)?;
    let consumer = client.consumer(topic).group(group.name());
    Ok(if settings.is_empty() { consumer.by_offset()?.close() } else { consumer.open()?.close() }?)
}

/// An offset group, through any number of members in turn.
pub struct OffsetReader<'a> {
    ledger: &'a Ledger,
    group: Group,
    /// For each queue, the offset after the furthest message that it has read.
    read: BTreeMap<u32, u64>,
    committed: BTreeMap<u32, u64>,
}

impl<'a> OffsetReader<'a> {
    pub fn new(ledger: &'a Ledger, group: Group) -> Self {
        Self { ledger, group, read: BTreeMap::new(), committed: BTreeMap::new() }
    }

    /// Joins, reads all that is stored now, commits and leaves.
    pub fn drain(&mut self, client: &Client, topic: &str) -> Result<()> {
        let builder = client.consumer(topic).group(self.group.name()).stop_at_end(true);
        let Some(mut consumer) = unless_transient(builder.by_offset())? else { return Ok(()) };
        while self.take_batch(&mut consumer)? {}
        unless_transient(consumer.close()).map(drop)
    }

    /// Returns whether there may be more.
    pub fn take_batch(&mut self, consumer: &mut OffsetConsumer) -> Result<bool> {
        let Some(received) = unless_transient(consumer.receive_batch(1000))? else { return Ok(true) };
        let Some(batch) = received else { return Ok(false) };
        let (queue, first, progress) = (batch.queue, batch.first_offset, batch.progress());
        let (read, committed) =
            (self.read.entry(queue).or_default(), self.committed.entry(queue).or_default());
        ensure!(first <= *read, "queue {queue} skips from offset {read} to {first}");
        ensure!(first >= *committed, "queue {queue} is back at {first} after a commit of {committed}");
        *read = progress.offset.max(*read);
        for (offset, message) in batch.iter() {
            self.ledger.finish(self.ledger.on_delivery(message.body, (queue, offset))?, self.group);
        }
        consumer.finish(progress);
        // Waiting for every commit would make it fall behind.
        if fastrand::u8(..50) == 0 && unless_transient(consumer.commit_offsets(&[progress]))? == Some(true) {
            *committed = progress.offset;
        }
        Ok(true)
    }
}

/// Fails it with the time as its error, which its retry then carries.
pub fn fail(ledger: &Ledger, message: LeasedMessage) -> Result<()> {
    ledger.count("failed on purpose");
    message.fail(UNIX_EPOCH.elapsed()?.as_micros());
    Ok(())
}

/// Checks a leased message, and that a retry has waited for `wait`.
pub fn on_lease(ledger: &Ledger, job: &Job, wait: Duration) -> Result<Serial> {
    let serial = ledger.on_delivery(job.message().body, (job.queue(), job.offset()))?;
    let is_retry = job.message().origin().is_some_and(|origin| origin.cause == Cause::Failed);
    if let Some(failed_at) = job.last_error().and_then(|text| text.parse().ok()).filter(|_| is_retry) {
        let waited = UNIX_EPOCH.elapsed()?.saturating_sub(Duration::from_micros(failed_at));
        ensure!(waited + CLOCK_SLACK >= wait, "message {serial} was retried after only {waited:?}");
    }
    Ok(serial)
}

/// Acks most messages, fails some once, and fails a few until they are dead letters.
pub fn work(ledger: &Ledger, message: LeasedMessage) -> Result<()> {
    let serial = on_lease(ledger, &message, RETRY_WAIT)?;
    let is_redriven = message.message().origin().is_some_and(|origin| origin.cause == Cause::Redriven);
    if !is_redriven && (serial.is_multiple_of(499) || serial.is_multiple_of(53) && message.attempt() == 1) {
        return fail(ledger, message);
    }
    ledger.finish(serial, Group::Workers);
    message.ack();
    Ok(())
}

/// Fails a few messages once, which must hold up their queues.
pub fn work_in_order(ledger: &Ledger, message: LeasedMessage) -> Result<()> {
    let serial = on_lease(ledger, &message, RETRY_WAIT)?;
    if serial.is_multiple_of(499) && message.attempt() == 1 {
        return fail(ledger, message);
    }
    let key = message.message().keys().next().context("an ordered message has lost its key")?;
    ledger.finish_in_order(serial, Group::Ordered, key)?;
    message.ack();
    Ok(())
}

/// Purges half of the workers' dead letters, and redrives the others, which are then owed to them again.
pub fn clear_dead_letters(ledger: &Ledger, client: &Client) -> Result<()> {
    let group = Group::Workers.name();
    let (mut purged, mut redriven) = (Vec::<DeadLetter>::new(), Vec::new());
    for letter in unless_transient(client.dead_letters(group, &Filter::default()))?.unwrap_or_default() {
        let serial =
            ledger.on_delivery(letter.message().body, (letter.origin.queue, letter.origin.offset))?;
        if serial.is_multiple_of(2) {
            ledger.count("dead letters purged");
            ledger.finish(serial, Group::Workers);
            purged.push(letter);
        } else {
            ledger.count("dead letters redriven");
            redriven.push(letter);
        }
    }
    unless_transient(client.purge_dead_letters(group, &purged))?;
    unless_transient(client.redrive_dead_letters(group, &redriven)).map(drop)
}
