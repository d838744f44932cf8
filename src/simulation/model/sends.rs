//! Sends: each is stored whole, once, in order and on time, or not at all.

use super::Model;
use super::time::Moment;
use crate::model::{
    Batch, BatchBuilder, Error, ErrorCode, Fate, Message, MessageId, MessageView, Outcome, Placed, QueueId,
    Ticket, Timestamp, When,
};
use crate::runtime;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub type SendId = usize;

/// A send, and a message's number in it.
pub type Sent = (SendId, u64);

/// What a producer is about to send.
#[derive(Clone, Debug)]
pub struct Draft {
    pub queue: QueueId,
    pub count: u64,
    pub body_words: usize,
    pub when: When,
    pub idempotency_key: Option<u32>,
    /// The send before it in its producer's stream.
    pub after: Option<SendId>,
    pub may_be_resent: bool,
}

#[derive(Debug)]
pub struct Send {
    pub draft: Draft,
    pub issued: Moment,
    wait: Duration,
    answer: Answer,
    /// Where it is in its queue, and in which of the broker's lives that was learnt.
    placed: Option<(u64, u32)>,
    /// Sends that it must not overtake.
    behind: Vec<SendId>,
    may_commit: bool,
    may_drop: bool,
    fate: Option<(Fate, Instant)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    Unknown,
    Stored(Placed),
    /// Refused, or found to have been cut by a crash.
    Absent,
}

/// Which of three tags the message has. Its property `kind` says the same.
pub fn kind_of((send, number): Sent) -> u64 {
    (send as u64 + number) % 3
}

fn id_of((send, number): Sent) -> MessageId {
    MessageId((send as u128) << 32 | u128::from(number))
}

fn sent_of(id: MessageId) -> Sent {
    ((id.0 >> 32) as SendId, id.0 as u32 as u64)
}

impl Draft {
    fn body(&self, sent: Sent) -> Vec<u8> {
        (!id_of(sent).0 as u64).to_le_bytes().repeat(self.body_words)
    }

    fn is_transaction(&self) -> bool {
        matches!(self.when, When::OnCommit(_))
    }
}

impl Model {
    pub fn draft(&mut self, draft: Draft, wall: Timestamp) -> SendId {
        let wait = match draft.when {
            When::Level(level) => self.rules.levels[level as usize - 1],
            When::After(wait_ms) => Duration::from_millis(wait_ms),
            When::At(time) => Duration::from_millis(time.0.saturating_sub(wall.0)),
            _ => Duration::ZERO,
        };
        let is_in_line = |other: &Send| {
            other.draft.queue == draft.queue
                && other.draft.when == draft.when
                && matches!(draft.when, When::Now | When::Level(_))
        };
        let last_stored = |other: &Send| matches!(other.answer, Answer::Stored(_)) && is_in_line(other);
        let in_stream = draft.after.filter(|id| is_in_line(&self.sends[*id]));
        self.sends.push(Send {
            behind: self.sends.iter().rposition(last_stored).into_iter().chain(in_stream).collect(),
            draft,
            issued: self.time.now(),
            wait,
            answer: Answer::Unknown,
            placed: None,
            may_commit: false,
            may_drop: false,
            fate: None,
        });
        self.sends.len() - 1
    }

    pub fn batch(&self, id: SendId) -> (When, Batch) {
        let (draft, mut batch) = (&self.sends[id].draft, BatchBuilder::default());
        for sent in (0..draft.count).map(|number| (id, number)) {
            let kind = kind_of(sent).to_string();
            let mut message = Message::new(draft.body(sent)).tag(&kind).property("kind", kind);
            message.idempotency_key = draft.idempotency_key.map(|key| key.to_string());
            batch.push(&message, id_of(sent), Timestamp(0)).expect("it is within the limits");
        }
        (draft.when.clone(), batch.finish())
    }

    /// Which message this is, if it is as it was sent.
    pub(super) fn identify(&self, message: &MessageView) -> Sent {
        let sent = sent_of(message.id);
        let send = self.sends.get(sent.0).filter(|send| sent.1 < send.draft.count);
        let send = send.unwrap_or_else(|| panic!("message {} was never sent", message.id));
        let is_intact = message.body == send.draft.body(sent)
            && message.tag().and_then(|tag| tag.parse().ok()) == Some(kind_of(sent));
        assert!(is_intact, "message {sent:?} was altered");
        assert!(send.answer != Answer::Absent, "a refused or cut send has appeared: {sent:?}, {send:?}");
        sent
    }

    pub fn answered(&mut self, id: SendId, answer: Result<Placed, &Error>) {
        let send = &self.sends[id];
        if self.is_doomed(send.draft.queue.topic) && answer.is_err() {
            return;
        }
        let answer = match answer {
            Ok(Placed::Duplicate) => {
                assert!(self.with_same_key(id).next().is_some(), "send {id} is a duplicate of nothing");
                Answer::Absent
            }
            Ok(placed) => Answer::Stored(placed),
            // A life with smaller segments takes smaller batches, whatever an earlier one stored.
            Err(error) if error.code() == ErrorCode::LimitExceeded && send.issued.life < self.time.life => {
                return;
            }
            Err(error) if error.outcome() == Outcome::NotStored => Answer::Absent,
            Err(_) => return,
        };
        let agrees = send.answer == answer || send.answer == Answer::Unknown;
        let is_seen = send.placed.is_some() || send.fate.is_some();
        assert!(agrees && !(is_seen && answer == Answer::Absent), "send {id} is now {answer:?}: {send:?}");
        self.sends[id].answer = answer;
        if let Answer::Stored(placed) = answer {
            self.check_key(id);
            if let Placed::Offset(offset) = placed {
                self.place((id, 0), self.sends[id].draft.queue, offset);
            }
        }
    }

    /// The other sends that may have been stored with this one's idempotency key.
    fn with_same_key(&self, id: SendId) -> impl Iterator<Item = &Send> {
        let key = |send: &Send| send.draft.idempotency_key.map(|key| (key, send.draft.queue));
        let own = key(&self.sends[id]);
        let others = self.sends.iter().enumerate().take_while(move |_| own.is_some());
        others
            .filter(move |(other, send)| *other != id && key(send) == own && send.answer != Answer::Absent)
            .map(|(_, send)| send)
    }

    fn check_key(&self, id: SendId) {
        let send = &self.sends[id];
        for other in self.with_same_key(id).filter(|it| it.placed.is_some() || it.answer != Answer::Unknown) {
            let first = if other.issued.at < send.issued.at { other.issued } else { send.issued };
            let is_apart = self.time.wall_since(first) >= self.rules.idempotency_window;
            assert!(is_apart, "an idempotency key was stored twice: {send:?} and {other:?}");
        }
    }

    /// Takes it that a message is at `offset`, and so the rest of its send beside it.
    pub(super) fn place(&mut self, sent @ (id, number): Sent, queue: QueueId, offset: u64) {
        let (send, first) = (&self.sends[id], offset.wrapping_sub(number));
        assert!(
            send.draft.queue == queue && number <= offset,
            "{sent:?} is at {offset} of {queue:?}: {send:?}"
        );
        if let Some((known, _)) = send.placed {
            return assert!(known == first, "send {id} is at {known} and at {first}: {send:?}");
        }
        let passed = match send.draft.when {
            When::At(_) => self.time.wall_since(send.issued),
            _ => self.time.waited_since(send.issued),
        };
        assert!(passed >= send.wait, "send {id} was released early, after {passed:?}: {send:?}");
        let is_wanted = send.fate.is_none_or(|(fate, _)| fate == Fate::Delivered);
        let is_committed = send.may_commit || !send.draft.is_transaction();
        assert!(is_wanted && is_committed, "send {id} was released against its decision: {send:?}");
        let count = send.draft.count;
        self.sends[id].placed = Some((first, self.time.life));
        self.check_key(id);
        (0..count).for_each(|number| self.fill_slot(queue, first + number, (id, number)));
    }

    /// Call it when every queue has been read to its end, before anything is sent in this life.
    pub fn all_read(&mut self) {
        for send in &self.sends {
            // A level is in order by the steady clock, and that starts afresh with each life.
            let offset = |it: &Send| {
                let is_steady = |life| it.issued.life == life && send.issued.life == life;
                it.placed.filter(|(_, life)| it.draft.when == When::Now || is_steady(*life))
            };
            for earlier in send.behind.iter().map(|id| &self.sends[*id]) {
                let is_in_order = offset(earlier).zip(offset(send)).is_none_or(|(a, b)| a.0 < b.0);
                assert!(is_in_order, "{send:?} has overtaken {earlier:?}");
            }
        }
        for send in self.sends.iter_mut().filter(|it| it.answer == Answer::Unknown && it.placed.is_none()) {
            if send.draft.when == When::Now && !send.draft.may_be_resent {
                send.answer = Answer::Absent;
            }
        }
    }

    /// A recent timer or transaction, decided or not, and whether it is a transaction.
    pub fn any_ticket(&self) -> Option<(SendId, Ticket, bool)> {
        let tickets = self.sends.iter().enumerate().rev().filter_map(|(id, send)| match send.answer {
            Answer::Stored(Placed::Parked(ticket)) if !matches!(send.draft.when, When::Level(_)) => {
                Some((id, ticket, send.draft.is_transaction()))
            }
            _ => None,
        });
        fastrand::choice(Vec::from_iter(tickets.take(6)))
    }

    pub fn deciding(&mut self, id: SendId, deliver: bool) {
        let send = &mut self.sends[id];
        *if deliver { &mut send.may_commit } else { &mut send.may_drop } = true;
    }

    pub fn decided(&mut self, id: SendId, fate: Fate) {
        let send = &self.sends[id];
        if fate == Fate::Forgotten || self.is_doomed(send.draft.queue.topic) {
            return;
        }
        let is_possible = match fate {
            Fate::Delivered => send.may_commit || !send.draft.is_transaction(),
            Fate::Dropped => send.placed.is_none() && (send.may_drop || self.drops(send.draft.queue.topic)),
            _ => send.placed.is_none() && send.draft.is_transaction(),
        };
        let is_first = send.fate.is_none_or(|(first, _)| first == fate);
        assert!(is_possible && is_first, "send {id} cannot be {fate:?}: {send:?}");
        self.sends[id].fate.get_or_insert((fate, runtime::now()));
    }

    /// Takes a transaction that a request made at `asked_at` was told to be undecided.
    pub fn checked(&self, messages: &Batch, asked_at: Instant) -> SendId {
        let all = Vec::from_iter(messages.iter().map(|message| self.identify(&message)));
        let (id, send) = (all[0].0, &self.sends[all[0].0]);
        assert!(all.len() as u64 == send.draft.count, "a part of transaction {id} is missing");
        assert!(send.fate.is_none_or(|(_, at)| asked_at < at), "a check after the decision: {send:?}");
        id
    }

    /// Parked sends that have neither been seen in their queue, nor can have expired there unseen.
    pub(super) fn unreleased(&self) -> Option<String> {
        let mut missing = BTreeMap::<QueueId, u64>::new();
        self.sends.iter().enumerate().find_map(|(id, send)| {
            let (queue, is_stored) = (send.draft.queue, matches!(send.answer, Answer::Stored(_)));
            let is_owed = send.fate.map_or(is_stored && !send.may_drop, |(fate, _)| fate == Fate::Delivered);
            if !is_owed || send.placed.is_some() || self.is_doomed(queue.topic) || self.drops(queue.topic) {
                return None;
            }
            let missing = missing.entry(queue).or_default();
            *missing += send.draft.count;
            (*missing > self.expired_unseen(queue)).then(|| format!("send {id} was never released: {send:?}"))
        })
    }
}
