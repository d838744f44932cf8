//! The workloads whose messages wait in the broker: delays, timers, retries and transactions.

use super::flow::{followers, judge};
use super::{Stage, producers};
use crate::load::admin::{Admin, Queue};
use crate::load::crew::{Direction, Jobs, Measured, Phase};
use crate::load::payload::{Payload, Stamp};
use crate::load::retrier::{Retrier, Retries};
use crate::load::target::Target;
use crate::load::{Error, Particulars, Result, Settings, Timers, Verdict, Workload};
use crate::load::{follower::Due, lane::Lane, member::Member, producer::Source};
use crate::model::{
    Appended, BatchBuilder, Fate, GroupChange, Placed, Sequence, Start, Ticket, Timestamp, When,
};
use crate::wire::{Reply, Request};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

/// `settings`, with the wait of their delay level if they have one.
pub fn with_level_wait(settings: &Settings, admin: &mut Admin) -> Result<Settings> {
    let Some(level) = settings.particulars.level else { return Ok(settings.clone()) };
    let levels = admin.status()?.parked.levels;
    let unknown =
        || Error::Settings(format!("--level must be from 1 to {} on this broker, not {level}", levels.len()));
    let wait = Duration::from_millis(levels.get(level as usize - 1).ok_or_else(unknown)?.wait_ms);
    Ok(Settings { particulars: Particulars { wait: Some(wait), ..settings.particulars }, ..*settings })
}

impl Stage<'_> {
    pub(super) fn delay(&mut self, admin: &mut Admin, queues: &[Queue]) -> Result<Measured> {
        let when = self.settings.particulars.level.map_or(When::Now, When::Level);
        self.flow(admin, queues, when, Due::After(self.settings.wait().as_nanos() as u64))
    }

    pub(super) fn timer(&mut self, admin: &mut Admin, queues: &[Queue]) -> Result<Measured> {
        let due = self.first_due();
        let measured = self.flow(admin, queues, When::At(due), Due::At(due))?;
        let (parked, lateness) = (&measured.tally.acknowledged, &measured.tally.received.latency);
        self.findings.timers = Some(Timers {
            parked_per_second: parked.latency.count() as f64 * 1e9 / parked.last_at.max(1) as f64,
            parked_in_time: parked.last_at <= measured.window.time_of(due),
            first_late_us: lateness.at(0.0) as f64 / 1e3,
            last_late_us: lateness.at(1.0) as f64 / 1e3,
        });
        Ok(measured)
    }

    /// Nothing arrives, so the proof is the broker's counts of its timers and of the queues' messages.
    pub(super) fn park(&mut self, admin: &mut Admin, queues: &[Queue]) -> Result<Measured> {
        let (due, payload) = (self.first_due(), Payload::new(self.settings.size));
        let source = Source::Stamped(&payload);
        let mut producers = producers(self.settings, &source, &When::At(due), queues, admin)?;
        let measured = self.measure(Jobs::paced(&mut producers), admin)?;

        let ends = |queues: &[Queue]| queues.iter().map(|queue| queue.range.end).sum::<u64>();
        let released = ends(&admin.queues(self.settings)?).saturating_sub(ends(queues));
        let (before, after, _) = &measured.statuses;
        let received = (after.parked.timers + released).saturating_sub(before.parked.timers);
        let acknowledged = measured.tally.acknowledged.latency.count();
        self.findings.verification = Some(Verdict {
            acknowledged,
            received,
            lost: acknowledged.saturating_sub(received),
            doubled: received.saturating_sub(acknowledged),
            early: if Timestamp::from(SystemTime::now()) < due { released } else { 0 },
            ..Verdict::default()
        });
        Ok(measured)
    }

    fn first_due(&self) -> Timestamp {
        (SystemTime::now() + self.settings.wait()).into()
    }

    pub(super) fn retry(&mut self, admin: &mut Admin, queues: &[Queue]) -> Result<Measured> {
        let (settings, topic, payload) = (self.settings, &queues[0].topic, &Payload::new(self.settings.size));
        let leasing =
            Settings { workload: Workload::Lease, rate: None, ..*settings }.with_requests(None, None);
        let (wait_nanos, (verifier, over)) = (settings.wait().as_nanos() as u64, Default::default());
        let retries = Retries { payload, topic: topic.id, wait_nanos, verifier, over };
        admin.with_group(
            vec![GroupChange::RetryWaitsMs(vec![wait_nanos.div_ceil(1_000_000)])],
            |admin, group| {
                let retrier = |number| {
                    let (member, connection) = Member::join(admin, group, topic, Start::End, leasing.batch)?;
                    Ok(Lane::new(
                        Retrier::new(member, &retries),
                        connection,
                        &leasing,
                        (number, leasing.connections),
                        None,
                    ))
                };
                let mut retriers = (0..leasing.connections).map(retrier).collect::<Result<Vec<_>>>()?;
                let source = Source::Stamped(payload);
                let mut producers = producers(settings, &source, &When::Now, queues, admin)?;
                let closing = Box::new(|_: &mut dyn Target| {
                    retries.over.store(true, Relaxed);
                    Ok(())
                });
                let measured =
                    self.measure(Jobs::paced(&mut producers).followed_by(&mut retriers, closing), admin)?;
                let verifier = std::mem::take(&mut *retries.verifier.lock().expect("no member panics"));
                self.findings.verification = Some(judge([verifier], &producers));
                Ok(measured)
            },
        )
    }

    pub(super) fn transaction(&mut self, admin: &mut Admin, queues: &[Queue]) -> Result<Measured> {
        let (settings, payload) = (self.settings, &Payload::new(self.settings.size));
        admin.with_group(Vec::new(), |admin, group| {
            let (source, when) = (Source::Stamped(payload), When::OnCommit(group.clone()));
            let ticket = send_decoy(admin, payload, &queues[0], when.clone())?;
            let mut producers = producers(settings, &source, &when, queues, admin)?;
            let measured = self.measure(Jobs::paced(&mut producers), admin)?;
            let fate = admin.call(&Request::Resolve { ticket, deliver: false })?;

            let (mut followers, closing) = followers(settings, payload, Due::After(0), queues, admin)?;
            closing(admin)?;
            self.work_aside(Jobs::paced(&mut followers), (Phase::Finishing, Direction::Continue), admin)?;
            let verdict = judge(followers.into_iter().map(|follower| follower.verifier), &producers);
            let early = u64::from(fate == Reply::Fate(Fate::Delivered));
            self.findings.verification = Some(Verdict { early, ..verdict });
            Ok(measured)
        })
    }
}

/// Sends a half message that stays undecided throughout the run, and so must never arrive.
fn send_decoy(admin: &mut Admin, payload: &Payload, queue: &Queue, when: When) -> Result<Ticket> {
    // No connection has this number.
    let stamp = Stamp { run: payload.run, producer: u16::MAX, number: 0, sent_at: 0 };
    let (topic, batch) = (queue.topic.name.clone(), payload.batch(&mut BatchBuilder::default(), stamp, 1));
    match admin.call(&Request::Send {
        topic,
        queue: queue.index,
        sequence: Sequence::default(),
        when,
        batch,
    })? {
        Reply::Appended(Appended { placed: Placed::Parked(ticket), .. }) => Ok(ticket),
        other => Err(Error::unexpected(other)),
    }
}
