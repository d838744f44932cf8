//! Running the schedule: telling shards which of their parked records are due.

use super::Shards;
use crate::broker::{Mark, Schedule};
use crate::engine::cores::Common;
use crate::engine::links::ToShard;
use crate::runtime::{self, Timer};
use futures_lite::FutureExt;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// No sleep is longer, so that a step of the wall clock is soon seen.
const SLEEP_MAX: Duration = Duration::from_millis(250);
/// A smaller difference between the clocks may come from reading one after the other.
const STEP_MS_MIN: u64 = 500;
/// Commits get a turn after this many.
const DUE_IN_A_TURN_MAX: usize = 4096;

pub struct Scan<'a> {
    common: &'a Common,
    schedule: Schedule,
    alarm: (Instant, Timer),
    /// How far the wall clock was ahead of the steady one when last looked at.
    lead_ms: i64,
}

impl<'a> Scan<'a> {
    pub fn new(common: &'a Common) -> Self {
        Self {
            common,
            schedule: Schedule::default(),
            alarm: (runtime::now(), Timer::new(Duration::ZERO)),
            lead_ms: 0,
        }
    }

    pub fn update(&mut self, shard: usize, marks: Vec<Mark>, unmarks: Vec<u64>) {
        marks.into_iter().for_each(|mark| self.schedule.add(shard, mark));
        unmarks.into_iter().for_each(|position| self.schedule.remove(position));
        self.common.scheduled.store(self.schedule.count(), Relaxed);
        let sleep = self.sleep();
        if runtime::now() + sleep + Duration::from_micros(100) < self.alarm.0 {
            self.set_alarm(sleep);
        }
    }

    /// Ready when it has left mail for the shards.
    pub fn poll_due(&mut self, context: &mut Context, shards: &mut Shards) -> Poll<()> {
        while self.alarm.1.poll(context).is_ready() {
            let now = self.common.clock.now();
            self.note_lead(now.wall.0 as i64 - now.steady.0 as i64);
            let mut count = 0;
            for (shard, position) in std::iter::from_fn(|| self.schedule.pop_due(now)).take(DUE_IN_A_TURN_MAX)
            {
                match shards.mail_to(shard).last_mut() {
                    Some(ToShard::Due(positions)) => positions.push(position),
                    _ => shards.mail_to(shard).push(ToShard::Due(vec![position])),
                }
                count += 1;
            }
            self.common.scheduled.store(self.schedule.count(), Relaxed);
            self.set_alarm(self.sleep());
            if count > 0 {
                return Poll::Ready(());
            }
            self.schedule.shrink();
        }
        Poll::Pending
    }

    fn sleep(&self) -> Duration {
        let ((steady, wall), clock) = (self.schedule.next_due(), &self.common.clock);
        let waits = [steady.map(|due| clock.until_steady(due)), wall.map(|due| clock.until_wall(due))];
        waits.into_iter().flatten().fold(SLEEP_MAX, Duration::min)
    }

    fn set_alarm(&mut self, sleep: Duration) {
        // Never zero, so that the reactor runs between two turns.
        let sleep = sleep.max(Duration::from_micros(20));
        self.alarm = (runtime::now() + sleep, Timer::new(sleep));
    }

    fn note_lead(&mut self, lead_ms: i64) {
        let step_ms = lead_ms - std::mem::replace(&mut self.lead_ms, lead_ms);
        if step_ms.unsigned_abs() >= STEP_MS_MIN {
            self.common.clock_steps.fetch_add(1, Relaxed);
            tracing::warn!(step_ms, "the wall clock jumped; only timers set to an instant follow it");
        }
    }
}
