//! What was sent, what the broker promised for it, and who has had it.
//!
//! It is bounded: a message is forgotten once it is settled and nothing has happened to it for longer than
//! any outage or resend can explain. So one that comes back after that is a fault too.

use anyhow::{Context, Result, bail, ensure};
use ringmq::model::{Error, Message, Outcome};
use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

/// Due times are whole milliseconds, and a restart carries them from one clock to another.
pub const CLOCK_SLACK: Duration = Duration::from_millis(5);

/// A message's number in the ledger. Its body starts with it, and the rest follows from it.
pub type Serial = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Offsets,
    Workers,
    Ordered,
    Slow,
}

impl Group {
    pub fn name(self) -> &'static str {
        ["offsets", "workers", "ordered", "slow"][self as usize]
    }

    fn bit(self) -> u8 {
        1 << self as u8
    }
}

#[derive(Debug)]
struct Entry {
    /// The groups that have yet to finish it.
    unfinished: u8,
    /// Whether it must arrive.
    is_promised: bool,
    /// Why it must not, for now.
    barred: Option<&'static str>,
    was_delivered: bool,
    /// By both clocks, so that a step of the wall clock makes nothing look early.
    due: (Instant, SystemTime),
    /// When it was due, or last delivered.
    active_at: Instant,
    /// Its queue and offset.
    place: Option<(u32, u64)>,
}

#[derive(Default)]
struct Book {
    next: Serial,
    entries: BTreeMap<Serial, Entry>,
    last_of_key: HashMap<String, Serial>,
    counts: BTreeMap<&'static str, u64>,
    sent_bytes: u64,
}

#[derive(Default)]
pub struct Ledger(Mutex<Book>);

/// Promised messages that have yet to be finished.
#[derive(Clone, Copy, Default)]
pub struct Owed {
    pub all: u64,
    /// Those that are due, and wait for a group that is meant to keep up.
    pub now: u64,
}

fn body(serial: Serial) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(serial);
    let mut body = vec![0; if random.u16(..2000) == 0 { 70_000 } else { random.usize(8..800) }];
    random.fill(&mut body);
    body[..8].copy_from_slice(&serial.to_le_bytes());
    body
}

/// The serial of a body, if that is whole.
pub fn serial_of(found: &[u8]) -> Result<Serial> {
    let serial = found.first_chunk().map(|bytes| Serial::from_le_bytes(*bytes));
    serial.filter(|&serial| body(serial) == found).context("a body is not one that was sent")
}

impl Ledger {
    fn book(&self) -> MutexGuard<'_, Book> {
        self.0.lock().expect("no thread panics with the ledger")
    }

    fn change(&self, serial: Serial, change: impl FnOnce(&mut Entry)) {
        self.book().entries.get_mut(&serial).map(change);
    }

    /// A new message for `groups`, which none may get before `wait` has passed.
    pub fn open(&self, groups: &[Group], wait: Duration) -> (Serial, Message) {
        let due = (Instant::now() + wait, SystemTime::now() + wait);
        let entry = Entry {
            unfinished: groups.iter().map(|group| group.bit()).sum(),
            is_promised: false,
            barred: None,
            was_delivered: false,
            due,
            active_at: due.0,
            place: None,
        };
        let mut book = self.book();
        let (serial, body) = (book.next, body(book.next));
        book.next += 1;
        book.sent_bytes += body.len() as u64;
        book.entries.insert(serial, entry);
        (serial, Message::new(body))
    }

    /// Takes the answer to a send. After an unknown outcome the message may arrive or not.
    pub fn on_answer<T>(&self, serial: Serial, answer: &Result<T, Error>) -> Result<()> {
        match answer {
            Ok(_) => {
                self.set_promised(serial, true);
                self.count("acknowledged");
            }
            Err(error) if !error.is_transient() => bail!("message {serial} was refused for good: {error}"),
            Err(error) if error.outcome() == Outcome::NotStored => {
                self.bar(serial, "it was refused")?;
                self.count("refused");
            }
            Err(_) => self.count("unanswered"),
        }
        Ok(())
    }

    pub fn set_promised(&self, serial: Serial, is_promised: bool) {
        self.change(serial, |entry| entry.is_promised = is_promised);
    }

    /// From now on the message must not arrive, and it must not have.
    pub fn bar(&self, serial: Serial, why: &'static str) -> Result<()> {
        let mut was_delivered = false;
        self.change(serial, |entry| (entry.barred, was_delivered) = (Some(why), entry.was_delivered));
        ensure!(!was_delivered, "message {serial} was delivered, though {why}");
        Ok(())
    }

    pub fn unbar(&self, serial: Serial) {
        self.change(serial, |entry| entry.barred = None);
    }

    /// Checks a delivery from `place`, the queue and offset that the message was first given.
    pub fn on_delivery(&self, body: &[u8], place: (u32, u64)) -> Result<Serial> {
        let (serial, now) = (serial_of(body)?, Instant::now());
        let mut book = self.book();
        let Some(entry) = book.entries.get_mut(&serial) else {
            bail!("message {serial} came from {place:?} long after it was finished, refused or dropped");
        };
        if let Some(why) = entry.barred {
            bail!("message {serial} was delivered, though {why}");
        }
        let by_wall = entry.due.1.duration_since(SystemTime::now()).unwrap_or_default();
        let early = by_wall.min(entry.due.0.saturating_duration_since(now));
        ensure!(early <= CLOCK_SLACK, "message {serial} came {early:?} early");
        let first = *entry.place.get_or_insert(place);
        ensure!(first == place, "message {serial} is stored twice, at {first:?} and {place:?}");
        (entry.was_delivered, entry.active_at) = (true, now);
        Ok(serial)
    }

    /// Returns whether that is news.
    pub fn finish(&self, serial: Serial, group: Group) -> bool {
        let mut is_news = false;
        self.change(serial, |entry| {
            is_news = entry.unfinished & group.bit() != 0;
            entry.unfinished &= !group.bit();
        });
        self.count(if is_news { "finished by a group" } else { "finished again" });
        is_news
    }

    /// As [`Self::finish`], and no later message with the same key may have been finished before.
    pub fn finish_in_order(&self, serial: Serial, group: Group, key: &str) -> Result<()> {
        if self.finish(serial, group) {
            let last = self.book().last_of_key.insert(key.to_owned(), serial);
            ensure!(last < Some(serial), "key {key}: message {serial} was overtaken by {last:?}");
        }
        Ok(())
    }

    /// Forgets what is settled. Fails if a promised message has been due for longer than `patience`.
    pub fn audit(&self, patience: Duration) -> Result<Owed> {
        let (now, mut owed, mut lost) = (Instant::now(), Owed::default(), Vec::new());
        self.book().entries.retain(|serial, entry| {
            let is_owed = entry.is_promised && entry.unfinished != 0;
            owed.all += u64::from(is_owed);
            owed.now += u64::from(is_owed && entry.due.0 <= now && entry.unfinished != Group::Slow.bit());
            let is_recent = now < entry.active_at + patience;
            if is_owed && !is_recent {
                lost.push(format!("{serial}, {entry:?}"));
            }
            is_recent
        });
        ensure!(lost.is_empty(), "{} acknowledged messages are lost; the first is {}", lost.len(), lost[0]);
        Ok(owed)
    }

    pub fn count(&self, what: &'static str) {
        *self.book().counts.entry(what).or_default() += 1;
    }

    /// A broker that took nothing would break no promise.
    pub fn check_mostly_taken(&self) -> Result<()> {
        let book = self.book();
        let [taken, refused] = ["acknowledged", "refused"].map(|it| book.counts.get(it).map_or(0, |&it| it));
        ensure!(refused * 100 < taken, "{refused} messages were refused, and {taken} taken");
        Ok(())
    }

    pub fn sent_bytes(&self) -> u64 {
        self.book().sent_bytes
    }

    pub fn print_counts(&self) {
        self.book().counts.iter().for_each(|(what, count)| println!("  {what:<28} {count}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn acknowledged(ledger: &Ledger, wait: Duration) -> (Serial, Message) {
        let (serial, message) = ledger.open(&[Group::Offsets, Group::Ordered], wait);
        ledger.on_answer(serial, &Ok(())).unwrap();
        (serial, message)
    }

    #[track_caller]
    fn assert_fault<T>(outcome: Result<T>, words: &str) {
        let fault = outcome.err().expect("a fault").to_string();
        assert!(fault.contains(words), "{fault}");
    }

    #[test]
    fn a_message_is_lost_until_every_group_has_finished_it_and_then_must_not_return() {
        for groups in [&[Group::Offsets][..], &[Group::Offsets, Group::Ordered]] {
            let ledger = Ledger::default();
            let (serial, message) = acknowledged(&ledger, Duration::ZERO);
            assert!(groups.iter().all(|&group| ledger.finish(serial, group)));
            if groups.len() == 1 {
                assert_fault(ledger.audit(Duration::ZERO), "lost");
            } else {
                assert_eq!(ledger.audit(Duration::ZERO).unwrap().all, 0);
                assert_fault(ledger.on_delivery(&message.body, (0, 0)), "long after");
            }
        }
    }

    #[test]
    fn early_barred_doubled_damaged_and_overtaken_messages_are_faults() {
        let ledger = Ledger::default();
        let waits = [3600, 0, 0, 0].map(Duration::from_secs);
        let [early, barred, first, second] = waits.map(|wait| acknowledged(&ledger, wait));
        assert_fault(ledger.on_delivery(&early.1.body, (0, 0)), "early");
        ledger.bar(barred.0, "it was rolled back").unwrap();
        assert_fault(ledger.on_delivery(&barred.1.body, (0, 0)), "rolled back");
        ledger.on_delivery(&first.1.body, (0, 0)).unwrap();
        assert_fault(ledger.on_delivery(&first.1.body, (0, 1)), "twice");
        assert_fault(ledger.bar(first.0, "it was refused"), "refused");
        assert_fault(
            ledger.on_delivery(&[&second.1.body[..], b"x"].concat(), (0, 1)),
            "not one that was sent",
        );
        ledger.finish_in_order(second.0, Group::Ordered, "key").unwrap();
        assert_fault(ledger.finish_in_order(first.0, Group::Ordered, "key"), "overtaken");
    }
}
