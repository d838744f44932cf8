//! The role that sends: to each of the run's queues in turn, in sequenced streams as real producers do.

use super::admin::Queue;
use super::lane::{Role, Timing};
use super::payload::{Payload, Stamp};
use super::verify::{Sent, TrackId};
use super::{Error, Result, Settings, selection::Labels, tally::Tally};
use crate::model::{
    self, Appended, Batch, BatchBuilder, ErrorCode, Fate, Placed, Sequence, Timestamp, When,
    limits::STREAM_SENDS_MAX,
};
use crate::wire::{Reply, Request};
use std::{collections::BTreeSet, ops::Range};

/// One connection's sends to one queue. Sends are numbered from 0, and all have the same size.
#[derive(Debug, Default)]
struct Stream {
    id: u64,
    /// The send that began the stream of this `id`.
    first: u64,
    oldest_unanswered: u64,
    next: u64,
    /// Sends that were answered before an older one.
    answered_early: BTreeSet<u64>,
    /// The messages in sends that failed.
    failed: Vec<Range<u64>>,
}

impl Stream {
    fn restart(&mut self) {
        self.id = fastrand::u64(1..);
        (self.first, self.oldest_unanswered) = (self.next, self.next);
        self.answered_early.clear();
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.next - self.oldest_unanswered < STREAM_SENDS_MAX as u64
    }

    #[inline]
    fn send(&mut self, batch: u64) -> (u64, Sequence) {
        if self.id == 0 {
            self.restart();
        }
        let send = self.next;
        self.next += 1;
        let unanswered = ((send - self.oldest_unanswered) * batch) as u32;
        (send, Sequence { stream: self.id, first: (send - self.first) * batch, unanswered })
    }

    #[inline]
    fn acknowledge(&mut self, send: u64) {
        if send == self.oldest_unanswered {
            self.oldest_unanswered += 1;
            while self.answered_early.remove(&self.oldest_unanswered) {
                self.oldest_unanswered += 1;
            }
        } else if send > self.oldest_unanswered {
            self.answered_early.insert(send);
        }
    }

    /// Notes that a send's messages need not arrive.
    fn excuse(&mut self, send: u64, batch: u64) {
        match self.failed.last_mut() {
            Some(last) if last.end == send * batch => last.end += batch,
            _ => self.failed.push(send * batch..(send + 1) * batch),
        }
    }

    fn fail(&mut self, send: u64, batch: u64) {
        self.excuse(send, batch);
        // The broker refuses whatever follows a gap, so this stream is of no more use.
        if send >= self.first {
            self.restart();
        }
    }
}

/// Where a producer's batches come from.
pub enum Source<'a> {
    /// One batch, sent again and again, which costs nothing for each message.
    Repeated(Batch),
    /// A new batch for each send, stamped so that a consumer can verify and time it.
    Stamped(&'a Payload),
    /// A backlog to filter, in which a message's offset says whether it is selected.
    Labelled(&'a Labels),
}

impl Source<'_> {
    pub fn repeated(settings: &Settings) -> Self {
        // No flow has run 0, so none will take these for its own.
        let first = Stamp { run: 0, producer: 0, number: 0, sent_at: fastrand::u64(..) };
        Self::Repeated(Payload::new(settings.size).batch(&mut BatchBuilder::default(), first, settings.batch))
    }
}

pub struct Producer<'a> {
    number: u16,
    batch: u32,
    request_bytes: usize,
    source: &'a Source<'a>,
    builder: BatchBuilder,
    queues: &'a [Queue],
    /// Each producer begins its rounds at another queue, so that they do not move in a convoy.
    first_queue: usize,
    /// In the order of a round. It grows during the first round, which many queues may never let end.
    streams: Vec<Stream>,
    turn: usize,
    when: When,
    /// With [`When::At`], each send is due up to this much later.
    spread_ms: u64,
    commit: Option<(Request, SendId)>,
}

/// One send, or the commit of one.
#[derive(Clone, Copy)]
pub struct SendId {
    /// The stream, and the send's number in it.
    turn: usize,
    send: u64,
    is_commit: bool,
}

impl<'a> Producer<'a> {
    pub fn new(
        number: u32,
        settings: &Settings,
        source: &'a Source<'a>,
        when: When,
        queues: &'a [Queue],
    ) -> Self {
        Self {
            number: number as u16,
            batch: settings.batch,
            request_bytes: settings.request_bytes() as usize,
            source,
            builder: BatchBuilder::default(),
            queues,
            first_queue: number as usize * queues.len() / settings.connections as usize,
            streams: Vec::new(),
            turn: 0,
            when,
            spread_ms: settings.particulars.spread.unwrap_or_default().as_millis() as u64,
            commit: None,
        }
    }

    /// What it has sent to each queue.
    pub fn sent(&self) -> impl Iterator<Item = Sent<'_>> {
        self.streams.iter().enumerate().map(|(turn, stream)| Sent {
            track: TrackId { producer: self.number, queue: self.queue_of(turn) },
            messages: stream.next * u64::from(self.batch),
            failed: &stream.failed,
        })
    }

    #[inline]
    fn queue_of(&self, turn: usize) -> usize {
        (self.first_queue + turn) % self.queues.len()
    }
}

impl Role for Producer<'_> {
    type Ticket = SendId;

    #[inline]
    fn is_ready(&self) -> bool {
        self.streams.get(self.turn).is_none_or(Stream::has_room)
    }

    #[inline]
    fn request(&mut self, since: u64, now: u64) -> (Request, u32, Self::Ticket) {
        let turn = self.turn;
        self.turn = if turn + 1 == self.queues.len() { 0 } else { turn + 1 };
        if turn == self.streams.len() {
            self.streams.push(Stream::default());
        }
        let (send, sequence) = self.streams[turn].send(self.batch.into());
        let (queue, number) = (&self.queues[self.queue_of(turn)], send * u64::from(self.batch));
        let batch = match self.source {
            Source::Repeated(batch) => batch.clone(),
            Source::Stamped(payload) => {
                // A level's wait runs from the send, however late the generator made it.
                let sent_at = if matches!(self.when, When::Level(_)) { now } else { since };
                let first = Stamp { run: payload.run, producer: self.number, number, sent_at };
                self.builder.reserve(self.request_bytes);
                payload.batch(&mut self.builder, first, self.batch)
            }
            Source::Labelled(labels) => labels.batch(&mut self.builder, queue.range.end + number, self.batch),
        };
        let when = match &self.when {
            When::At(first) => When::At(Timestamp(first.0 + fastrand::u64(..=self.spread_ms))),
            when => when.clone(),
        };
        let request =
            Request::Send { topic: queue.topic.name.clone(), queue: queue.index, sequence, when, batch };
        (request, self.batch, SendId { turn, send, is_commit: false })
    }

    #[inline]
    fn follow_up(&mut self) -> Option<(Request, SendId)> {
        self.commit.take()
    }

    #[inline]
    fn settle(
        &mut self,
        id @ SendId { turn, send, is_commit }: SendId,
        reply: Reply,
        at: Timing,
        tally: &mut Tally,
    ) -> Result<u32> {
        let (stream, batch) = (&mut self.streams[turn], u64::from(self.batch));
        match reply {
            Reply::Appended(Appended { placed: Placed::Parked(ticket), .. })
                if matches!(self.when, When::OnCommit(_)) =>
            {
                stream.acknowledge(send);
                self.commit =
                    Some((Request::Resolve { ticket, deliver: true }, SendId { is_commit: true, ..id }));
            }
            Reply::Fate(Fate::Delivered) => tally.acknowledged.record(at.window, at.now, at.nanos, batch),
            Reply::Fate(fate) => {
                let message = format!("a transaction that was to be committed ended as {fate:?}");
                stream.excuse(send, batch);
                tally.record_error(model::Error::new(ErrorCode::Invalid, message), batch);
            }
            Reply::Error(error) if is_commit => {
                stream.excuse(send, batch);
                tally.record_error(error, batch);
            }
            Reply::Appended(_) => {
                stream.acknowledge(send);
                tally.acknowledged.record(at.window, at.now, at.nanos, batch);
            }
            Reply::Error(error) => {
                stream.fail(send, batch);
                tally.record_error(error, batch);
            }
            other => return Err(Error::unexpected(other)),
        }
        Ok(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(stream: &mut Stream) -> (u64, u32) {
        let (_, sequence) = stream.send(10);
        (sequence.first, sequence.unanswered)
    }

    #[test]
    fn unanswered_reaches_back_to_the_oldest_open_send() {
        let mut stream = Stream::default();
        assert_eq!([(); 3].map(|()| place(&mut stream)), [(0, 0), (10, 10), (20, 20)]);
        stream.acknowledge(1);
        assert_eq!(place(&mut stream), (30, 30));
        stream.acknowledge(0);
        assert_eq!(place(&mut stream), (40, 20));
    }

    #[test]
    fn a_stream_waits_at_the_limit_of_unanswered_sends() {
        let mut stream = Stream::default();
        for _ in 0..STREAM_SENDS_MAX {
            stream.send(1);
        }
        stream.acknowledge(1);
        assert!(!stream.has_room());
        stream.acknowledge(0);
        assert!(stream.has_room());
    }

    #[test]
    fn a_failure_begins_one_new_stream() {
        let mut stream = Stream::default();
        let [(_, old), ..] = [(); 3].map(|()| stream.send(10));
        stream.fail(1, 10);
        let (_, new) = stream.send(10);
        stream.fail(2, 10);
        stream.acknowledge(0);
        assert_ne!(new.stream, old.stream);
        assert_eq!((new.first, new.unanswered), (0, 0));
        assert_eq!(stream.send(10), (4, Sequence { stream: new.stream, first: 10, unanswered: 10 }));
        assert_eq!((stream.failed.len(), &stream.failed[0]), (1, &(10..30)));
    }
}
