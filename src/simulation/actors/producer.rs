//! Producers: every kind of send, resends, and deciding what is parked.

use super::{Client, PRODUCERS, TOPICS};
use crate::model::{ErrorCode, Name, Placed, QueueId, Result, Sequence, Ticket, When};
use crate::runtime;
use crate::simulation::model::{Draft, SendId, name};
use crate::simulation::world::{Mood, one_in, pause, pick};
use futures_channel::oneshot;
use futures_lite::future;

const FAR_MS: u64 = 300_000;

/// A stream's sends that are on their way together.
#[derive(Clone)]
pub struct Flight {
    topic: Name,
    queue: QueueId,
    sends: Vec<(SendId, Sequence)>,
}

impl Client {
    fn any_queue(&self) -> Result<(Name, QueueId)> {
        let topic = self.topic(&name(pick(&TOPICS)))?;
        Ok((topic.name, QueueId { topic: topic.id, index: fastrand::u32(..topic.queues) }))
    }

    fn any_draft(&self, queue: QueueId) -> Draft {
        let wait_ms = if one_in(8) { FAR_MS } else { fastrand::u64(..1500) };
        let when = match fastrand::u8(..12) {
            0 | 1 => When::Level(fastrand::u32(1..=self.shard.config().delay_levels.len() as u32)),
            2 => When::After(wait_ms),
            3 => When::At(self.shard.time().after(wait_ms)),
            4 | 5 => When::OnCommit(name(PRODUCERS)),
            _ => When::Now,
        };
        let idempotency_key = (when.producers().is_none() && one_in(5)).then(|| fastrand::u32(..2));
        let count = if idempotency_key.is_some() { 1 } else { pick(&[1, 1, 1, 2, 3, 6]) };
        let body_words = fastrand::usize(..if one_in(20) { 2500 } else { pick(&[4, 100, 400]) });
        Draft { queue, count, body_words, when, idempotency_key, after: None, may_be_resent: false }
    }

    /// Sends at once, and returns the wait for the answer.
    fn send(
        &self,
        (topic, queue): (&Name, QueueId),
        id: SendId,
        sequence: Sequence,
    ) -> impl Future<Output = Result<Placed>> + use<> {
        let ((when, batch), (sender, answer)) = (self.world.model().batch(id), oneshot::channel());
        self.world.note(format_args!("send {id} to {queue:?}: {} {when:?}, {sequence:?}", batch.count()));
        let world = self.world.clone();
        self.shard.send((topic, queue.index), sequence, when, batch, move |stored| {
            let placed = stored.map(|stored| stored.appended.placed);
            world.note(format_args!("send {id}: {placed:?}"));
            world.model().answered(id, placed.as_ref().copied());
            _ = sender.send(placed);
        });
        answered(answer)
    }

    pub async fn send_once(&self) -> Result<()> {
        let (topic, queue) = self.any_queue()?;
        let draft = Draft { when: When::Now, body_words: 1, ..self.any_draft(queue) };
        let id = self.world.model().draft(draft, self.shard.time());
        self.send((&topic, queue), id, Sequence::default()).await.map(drop)
    }

    pub(super) async fn send_plainly(&self) -> Result<()> {
        pause(120).await;
        let (topic, queue) = self.any_queue()?;
        let burst = if self.world.mood.get() == Mood::Wild { pick(&[1, 1, 2, 6]) } else { 0 };
        let answers = (0..burst).map(|_| {
            let id = self.world.model().draft(self.any_draft(queue), self.shard.time());
            self.send((&topic, queue), id, Sequence::default())
        });
        for answer in Vec::from_iter(answers) {
            answer.await?;
        }
        Ok(())
    }

    /// Sends a stream of a few flights, after any that the last life left unanswered.
    pub(super) async fn send_stream(&self) -> Result<()> {
        let life = self.world.model().time.life;
        let is_left = |flight: &mut Flight| flight.sends[0].1.stream >> 32 < life.into();
        let left = self.world.flights.borrow_mut().extract_if(.., is_left).next();
        if let Some(flight) = left {
            return self.fly(&flight).await;
        }
        pause(100).await;
        let ((topic, queue), mut after) = (self.any_queue()?, None);
        let (stream, mut next) = (u64::from(life) << 32 | u64::from(fastrand::u32(..)), 0);
        while self.world.mood.get() == Mood::Wild && self.is_on() && !one_in(6) {
            let (mut sends, first) = (Vec::new(), next);
            for _ in 0..fastrand::u8(1..=3) {
                let draft = Draft { after, may_be_resent: true, ..self.any_draft(queue) };
                let sequence = Sequence { stream, first: next, unanswered: (next - first) as u32 };
                next += draft.count;
                let id = self.world.model().draft(draft, self.shard.time());
                sends.push((id, sequence));
                after = Some(id);
            }
            let flight = Flight { topic: topic.clone(), queue, sends };
            self.world.flights.borrow_mut().push(flight.clone());
            self.fly(&flight).await?;
            // The replies count as lost until now, so a crash often has something stored to resend.
            pause(250).await;
            if self.is_on() && one_in(4) {
                self.fly(&flight).await?;
            }
            self.forget(&flight);
        }
        Ok(())
    }

    fn forget(&self, flight: &Flight) {
        self.world.flights.borrow_mut().retain(|other| other.sends != flight.sends);
    }

    async fn fly(&self, flight: &Flight) -> Result<()> {
        let Flight { topic, queue, sends } = flight;
        let mut result = self.shard.same_topic(queue.topic, topic).map(drop);
        if result.is_ok() {
            for answer in Vec::from_iter(sends.iter().map(|(id, at)| self.send((topic, *queue), *id, *at))) {
                // What follows a refusal is out of sequence, so only the first tells.
                result = result.and(answer.await.map(drop));
            }
        }
        // After a refusal a producer starts a new stream.
        result.inspect_err(|error| {
            if error.code() != ErrorCode::ConnectionLost {
                self.forget(flight);
            }
        })
    }

    async fn resolve(&self, id: SendId, ticket: Ticket, deliver: bool) -> Result<()> {
        self.world.model().deciding(id, deliver);
        let (sender, answer) = oneshot::channel();
        self.shard.resolve(ticket, deliver, |fate| _ = sender.send(fate));
        let fate = answered(answer).await?;
        self.world.note(format_args!("decide {id} ({deliver}): {fate:?}"));
        self.world.model().decided(id, fate);
        Ok(())
    }

    /// Commits, rolls back or cancels something recent, perhaps not for the first time.
    pub(super) async fn decide(&self) -> Result<()> {
        pause(200).await;
        let chosen = self.world.model().any_ticket().filter(|_| self.world.chance(1) && self.is_on());
        let Some((id, ticket, is_transaction)) = chosen else { return Ok(()) };
        self.resolve(id, ticket, is_transaction && !one_in(3)).await
    }

    pub(super) async fn answer_checks(&self) -> Result<()> {
        let asked_at = runtime::now();
        for open in self.shard.checks(name(PRODUCERS), (4, 1000), || Ok(()), &self.credit).await? {
            let id = self.world.model().checked(&open.messages, asked_at);
            self.world.note(format_args!("check {} of {id}", open.checks));
            if !self.world.chance(2) {
                self.resolve(id, open.ticket, !self.world.chance(3)).await?;
            }
        }
        Ok(())
    }
}

/// A broker that halts answers nothing.
async fn answered<T>(answer: oneshot::Receiver<T>) -> T {
    match answer.await {
        Ok(answer) => answer,
        Err(oneshot::Canceled) => future::pending().await,
    }
}
