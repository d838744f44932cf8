//! A producer's batches for one queue, and the rules by which each is stored at most once, in order.
//!
//! A batch gets its place in the stream when it is first sent, and keeps it for resends. The broker stores
//! only what continues the stream, so after a refusal or a loss nothing behind it can slip ahead. Sending
//! then pauses until every outstanding batch has its answer, and resumes from the oldest. Only when the
//! oldest is out of sequence, which shows that none of them is stored, do they move to a new stream.

use super::Placement;
use crate::model::limits::STREAM_SENDS_MAX;
use crate::model::{Batch, Error, ErrorCode, Outcome, Placed, Result, Sequence, When};
use std::{collections::VecDeque, time::Instant};

/// What a batch is known by, from its first message on.
#[derive(Clone, Debug)]
pub struct Label {
    /// Counts a producer's batches, over all queues.
    pub serial: u64,
    /// Every batch with a lower serial than this must settle first.
    pub barrier: u64,
    pub deadline: Instant,
    pub when: When,
}

/// A batch that has ended: its serial, and its first message's placement or its error.
pub type Settled = (u64, Result<Placement>);

struct Entry {
    label: Label,
    batch: Batch,
    /// Its `Sequence::first`.
    place: Option<u64>,
    failures: u32,
    /// How the attempt in `Stream::sent` ended.
    error: Option<ErrorCode>,
    /// Why some attempt got no reply, and so may have been stored.
    doubt: Option<ErrorCode>,
}

#[derive(Default)]
pub struct Stream {
    /// 0 until the first send.
    id: u64,
    next_place: u64,
    sent: VecDeque<Entry>,
    /// Follows `sent`.
    waiting: VecDeque<Entry>,
    in_flight: usize,
    /// An attempt failed, and others are still out.
    draining: bool,
    /// A batch that had a place has failed for good.
    broken: bool,
    /// That batch may yet reach the broker through an old connection, with those behind it.
    haunted: bool,
    /// A batch has failed for good on a full disk. Those behind it share its fate once all have their answers,
    /// or each would wait out its own retries, and a later one could be stored beyond the hole.
    disk_full: Option<Error>,
}

impl Stream {
    pub fn push(&mut self, label: Label, batch: Batch) {
        self.waiting.push_back(Entry { label, batch, place: None, failures: 0, error: None, doubt: None });
    }

    /// The number of batches that have not settled.
    pub fn len(&self) -> usize {
        self.sent.len() + self.waiting.len()
    }

    /// The next batch to send, given the producer's oldest unsettled serial.
    pub fn next_send(&mut self, oldest_serial: u64) -> Option<(Label, Sequence, Batch)> {
        if self.draining || self.sent.len() >= STREAM_SENDS_MAX {
            return None;
        }
        let mut entry = self.waiting.pop_front_if(|entry| entry.label.barrier <= oldest_serial)?;
        if self.id == 0 || (self.broken && self.sent.is_empty() && entry.place.is_none()) {
            self.begin();
        }
        let first = *entry.place.get_or_insert(self.next_place);
        self.next_place = self.next_place.max(first + u64::from(entry.batch.count()));
        let oldest = self.sent.front().and_then(|oldest| oldest.place).unwrap_or(first);
        let sequence = Sequence { stream: self.id, first, unanswered: (first - oldest) as u32 };
        let send = (entry.label.clone(), sequence, entry.batch.clone());
        entry.error = None;
        self.sent.push_back(entry);
        self.in_flight += 1;
        Some(send)
    }

    /// Takes the answer to a batch from [`Self::next_send`].
    pub fn on_answer(
        &mut self,
        serial: u64,
        answer: Result<Placed>,
        retries: u32,
        now: Instant,
        settled: &mut Vec<Settled>,
    ) {
        let index = self.sent.partition_point(|entry| entry.label.serial < serial);
        let mut entry = self.sent.remove(index).expect("only a batch that was sent is answered");
        self.in_flight -= 1;
        match answer {
            Ok(placed) => settled.push((serial, Ok(Placement::new(placed, &entry.label.when)))),
            Err(error) => {
                self.draining = true;
                if entry.survives(&error, retries, now) {
                    self.sent.insert(index, entry);
                } else {
                    if error.code() == ErrorCode::DiskFull {
                        self.disk_full = Some(error.clone());
                    }
                    settled.push(self.fail(entry, error));
                }
            }
        }
        if self.draining && self.in_flight == 0 {
            self.rewind(settled);
            if let Some(cause) = self.disk_full.take() {
                self.evict(&cause, settled);
            }
        }
    }

    /// Fails overdue batches. Those in flight are left to the connection, which answers them at that time.
    pub fn expire(&mut self, now: Instant, cause: &Error, settled: &mut Vec<Settled>) {
        let overdue = |entry: &mut Entry| entry.label.deadline <= now;
        while let Some(entry) = self.sent.pop_front_if(|entry| entry.error.is_some() && overdue(entry)) {
            settled.push(self.fail(entry, cause.clone()));
        }
        while let Some(entry) = self.waiting.pop_front_if(overdue) {
            settled.push(self.fail(entry, cause.clone()));
        }
    }

    /// Fails with `cause` the batches that wait, and of which no attempt can have been stored.
    pub fn evict(&mut self, cause: &Error, settled: &mut Vec<Settled>) {
        for entry in std::mem::take(&mut self.waiting) {
            if entry.doubt.is_some() {
                self.waiting.push_back(entry);
            } else {
                settled.push(self.fail(entry, cause.clone()));
            }
        }
    }

    /// Makes the batches whose attempts failed the next to be sent.
    fn rewind(&mut self, settled: &mut Vec<Settled>) {
        self.draining = false;
        if self.sent.front().is_some_and(|oldest| oldest.error == Some(ErrorCode::OutOfSequence)) {
            self.sent.append(&mut self.waiting);
            for mut entry in std::mem::take(&mut self.sent) {
                // In a new stream it could be stored twice.
                if self.haunted && entry.doubt.is_some() {
                    let cause = Error::new(ErrorCode::OutOfSequence, "an earlier batch for its queue failed");
                    settled.push(self.fail(entry, cause));
                } else {
                    entry.place = None;
                    self.waiting.push_back(entry);
                }
            }
            self.begin();
        }
        while let Some(entry) = self.sent.pop_back() {
            self.waiting.push_front(entry);
        }
    }

    fn begin(&mut self) {
        self.id = super::unguessable().max(1);
        (self.next_place, self.broken, self.haunted) = (0, false, false);
    }

    fn fail(&mut self, entry: Entry, cause: Error) -> Settled {
        self.broken |= entry.place.is_some();
        self.haunted |= entry.doubt.is_some();
        let error = match entry.doubt {
            Some(code) if cause.outcome() == Outcome::NotStored => {
                Error::new(code, format!("an attempt got no reply, and may have been stored; {cause}"))
            }
            _ => cause,
        };
        (entry.label.serial, Err(error))
    }
}

impl Entry {
    /// Records a failed attempt, and returns whether to make another.
    fn survives(&mut self, error: &Error, retries: u32, now: Instant) -> bool {
        self.error = Some(error.code());
        if error.outcome() == Outcome::Unknown {
            self.doubt = Some(error.code());
        }
        match error.code() {
            // As good as waiting for a connection.
            ErrorCode::Stopping => {}
            // The fault of an earlier batch, or of a stream that the broker has forgotten.
            ErrorCode::OutOfSequence if self.place != Some(0) => {}
            // The producer looks the topic up, and may create it, before the next attempt.
            ErrorCode::UnknownTopic => self.failures += 1,
            _ if error.is_transient() => self.failures += 1,
            _ => return false,
        }
        self.failures <= retries && now < self.label.deadline
    }
}
