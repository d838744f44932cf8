//! The offset or broadcast member's state machine: its queues, and its progress in each. No I/O.
//!
//! A queue that is taken away is read no further, but stays held until all that was handed out of it is
//! committed, so that its next owner repeats nothing.

use crate::client::consumer::session::{Identity, Role};
use crate::model::{Assignment, Error, ErrorCode, Mode, QueueOffset, Result, Subscription};
use crate::wire::{Reply, Request};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const HEARTBEAT_WAIT_MAX: Duration = Duration::from_secs(3);
/// How long the broker waits for a queue that it has taken away.
const HANDOVER_TIME: Duration = Duration::from_secs(10);
/// How long finished work may stay uncommitted, and so be repeated after a crash.
const COMMIT_DELAY: Duration = Duration::from_millis(200);

pub struct Share {
    identity: Identity,
    wait: Duration,
    places: BTreeMap<u32, Place>,
    /// Changes whenever [`Self::readable`] does, other than by reading.
    pub version: u64,
    /// The broker's last word, without its queues. None until the first after a join.
    assignment: Option<Assignment>,
    joined: bool,
    closing: bool,
    heartbeats: u64,
    /// How many queues the latest heartbeat held, while it is unanswered.
    announced: Option<usize>,
    committing: bool,
    commit_at: Instant,
    /// Whether something that was handed out can no longer be committed, since the application last asked.
    pub fenced: bool,
    /// Why it cannot be a member at all, such as that the topic is gone.
    pub refusal: Option<Error>,
}

/// Offsets in one queue, each the one after the last message that it describes.
#[derive(Clone, Copy)]
struct Place {
    resets: u32,
    /// Handed out, or passed over by the filter.
    passed: u64,
    handed: u64,
    finished: u64,
    committed: u64,
    revoked_at: Option<Instant>,
}

pub enum Errand {
    Heartbeat { number: u64 },
    Commit(Vec<QueueOffset>),
}

impl Place {
    fn new(QueueOffset { offset, resets, .. }: QueueOffset) -> Self {
        Self { resets, passed: offset, handed: offset, finished: offset, committed: offset, revoked_at: None }
    }

    /// What may be committed once all before `finished` is done.
    fn reach(&self, finished: u64) -> u64 {
        if finished >= self.handed { finished.max(self.passed) } else { finished }
    }

    fn is_owing(&self) -> bool {
        self.reach(self.finished) > self.committed
    }
}

impl Share {
    pub fn new(identity: Identity, wait: Duration, now: Instant) -> Self {
        let (places, version, assignment, joined, closing, heartbeats, announced, committing) =
            Default::default();
        let (wait, commit_at) = (wait.min(HEARTBEAT_WAIT_MAX), now);
        Self {
            identity,
            wait,
            places,
            version,
            assignment,
            joined,
            closing,
            heartbeats,
            announced,
            committing,
            commit_at,
            fenced: false,
            refusal: None,
        }
    }

    pub fn commits(&self) -> bool {
        self.identity.joiner.mode == Mode::Offset
    }

    /// The queues to read now, and from where.
    pub fn readable(&self) -> Vec<QueueOffset> {
        let active = self.assignment.as_ref().is_some_and(|it| !it.paused);
        let own = self.places.iter().filter(|(_, place)| active && place.revoked_at.is_none());
        own.map(|(&queue, place)| QueueOffset { queue, offset: place.passed, resets: place.resets }).collect()
    }

    /// Whether it has every queue that it is to have.
    pub fn is_complete(&self) -> bool {
        self.assignment.as_ref().is_some_and(|it| !it.incomplete)
    }

    /// Notes that reading has reached `passed`, with the last message before `handed` if there was one.
    pub fn on_read(&mut self, queue: u32, handed: Option<u64>, passed: u64) {
        let Some(place) = self.places.get_mut(&queue) else { return };
        (place.handed, place.passed) = (handed.unwrap_or(place.handed), passed);
        // A power cut in `async` mode can shorten a queue, and a commit past its end would be refused.
        for offset in [&mut place.handed, &mut place.finished, &mut place.committed] {
            *offset = passed.min(*offset);
        }
    }

    pub fn finish(&mut self, progress: QueueOffset) {
        if let Some(place) = self.place_of(&progress) {
            place.finished = place.finished.max(progress.offset.min(place.passed));
        }
    }

    /// Counts all that was handed out as finished, and returns what that leaves to commit.
    pub fn finish_all(&mut self) -> Vec<QueueOffset> {
        self.places.values_mut().for_each(|place| place.finished = place.finished.max(place.handed));
        self.owed()
    }

    /// Moves `progress` past the messages that the filter has passed over since.
    pub fn stretch(&mut self, progress: QueueOffset) -> QueueOffset {
        let offset = self.place_of(&progress).map_or(progress.offset, |place| place.reach(progress.offset));
        QueueOffset { offset, ..progress }
    }

    pub fn commit_request(&self, offsets: Vec<QueueOffset>) -> Request {
        let Identity { group, topic, joiner, .. } = &self.identity;
        Request::Commit { group: group.clone(), topic: topic.clone(), member: joiner.member, offsets }
    }

    /// Returns whether nothing was fenced.
    pub fn on_committed(&mut self, offsets: &[QueueOffset], answer: Result<Reply>) -> Result<bool> {
        let stored = match answer.and_then(|reply| expect_reply!(reply, Done)) {
            Ok(()) => true,
            // The others were stored, and the next assignment tells which these are.
            Err(error) if error.code() == ErrorCode::Fenced => false,
            Err(error) => return Err(error),
        };
        for progress in offsets {
            if let Some(place) = self.place_of(progress) {
                place.committed = place.committed.max(progress.offset);
                place.finished = place.finished.max(progress.offset);
            }
        }
        self.release();
        Ok(stored)
    }

    fn place_of(&mut self, progress: &QueueOffset) -> Option<&mut Place> {
        self.places.get_mut(&progress.queue).filter(|place| place.resets == progress.resets)
    }

    fn owed(&self) -> Vec<QueueOffset> {
        let owing = self.places.iter().filter(|(_, place)| self.commits() && place.is_owing());
        owing
            .map(|(&queue, it)| QueueOffset { queue, offset: it.reach(it.finished), resets: it.resets })
            .collect()
    }

    fn release(&mut self) {
        self.forget(|place| place.revoked_at.is_some() && place.committed >= place.handed);
    }

    fn forget(&mut self, unwanted: impl Fn(&Place) -> bool) {
        for (_, place) in self.places.extract_if(.., |_, place| unwanted(place)) {
            self.fenced |= place.committed < place.handed;
        }
    }

    fn on_assigned(&mut self, mut assignment: Assignment, now: Instant) {
        let before = self.readable();
        let queues = BTreeMap::from_iter(assignment.queues.drain(..).map(|it| (it.queue, it)));
        for (_, place) in self.places.iter_mut().filter(|(queue, _)| !queues.contains_key(queue)) {
            place.revoked_at.get_or_insert(now);
        }
        let commits = self.commits();
        for (queue, progress) in queues {
            let place = self.places.entry(queue).or_insert_with(|| Place::new(progress));
            // The group is ahead if another member had the queue meanwhile.
            if place.resets != progress.resets || (commits && progress.offset > place.passed) {
                self.fenced |= place.committed < place.handed;
                *place = Place::new(progress);
            }
            place.revoked_at = None;
        }
        self.assignment = Some(assignment);
        self.release();
        self.version += u64::from(self.readable() != before);
    }

    fn wants_heartbeat(&self) -> bool {
        self.joined && !self.closing && self.announced.is_none_or(|held| held != self.places.len())
    }

    fn wants_commit(&self, now: Instant) -> bool {
        let due = self.closing || now >= self.commit_at;
        let wanted = |place: &Place| (due || place.revoked_at.is_some()) && place.is_owing();
        self.commits() && !self.committing && self.joined && self.places.values().any(wanted)
    }
}

impl Role for Share {
    type Errand = Errand;

    fn held(&self) -> Vec<u32> {
        self.places.keys().copied().collect()
    }

    fn on_joined(&mut self, subscription: &Subscription, _: Instant) {
        (self.joined, self.refusal) = (true, None);
        if !self.commits() && self.places.is_empty() {
            // Fixed now, since an outage before the first heartbeat would lose it.
            self.places.extend(subscription.offsets.iter().map(|&it| (it.queue, Place::new(it))));
        }
    }

    fn on_ousted(&mut self, cause: Option<&Error>) {
        self.refusal = cause.filter(|error| !error.is_transient()).cloned();
        // After a conflict, what its filter passed over is for the wider one to read, and must not be committed.
        if self.commits() && cause.is_some_and(|it| it.code() == ErrorCode::Conflict || !it.is_transient()) {
            self.forget(|_| true);
        }
        (self.joined, self.assignment, self.announced) = (false, None, None);
        self.version += 1;
        self.heartbeats += 1;
    }

    fn on_tick(&mut self, now: Instant) {
        self.forget(|place| place.revoked_at.is_some_and(|revoked_at| now >= revoked_at + HANDOVER_TIME));
    }

    fn has_request(&self, _: Instant) -> bool {
        // Commits wait for a tick, which saves a look at every queue for each message.
        self.wants_heartbeat()
    }

    fn next_request(&mut self, now: Instant) -> Option<(Request, Errand)> {
        if self.wants_commit(now) {
            (self.committing, self.commit_at) = (true, now + COMMIT_DELAY);
            return Some((self.commit_request(self.owed()), Errand::Commit(self.owed())));
        }
        if !self.wants_heartbeat() {
            return None;
        }
        (self.heartbeats, self.announced) = (self.heartbeats + 1, Some(self.places.len()));
        let request = Request::Heartbeat {
            member: self.identity.joiner.member,
            generation: self.assignment.as_ref().map_or(0, |it| it.generation),
            held: self.held(),
            wait_ms: self.wait.as_millis() as u32,
        };
        Some((request, Errand::Heartbeat { number: self.heartbeats }))
    }

    fn on_answer(&mut self, errand: Errand, answer: Result<Reply>, now: Instant) -> Result<()> {
        match errand {
            Errand::Commit(offsets) => {
                self.committing = false;
                self.fenced |= !self.on_committed(&offsets, answer)?;
                Ok(())
            }
            // A later one says the same or better.
            Errand::Heartbeat { number } if number != self.heartbeats => Ok(()),
            Errand::Heartbeat { .. } => {
                self.announced = None;
                self.on_assigned(answer.and_then(|reply| expect_reply!(reply, Assignment))?, now);
                Ok(())
            }
        }
    }

    fn wind_down(&mut self) {
        self.closing = true;
    }

    fn may_leave(&self) -> bool {
        !self.committing && self.owed().is_empty()
    }
}
