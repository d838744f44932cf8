//! One connection under load: when its requests go out, and how they are timed.

use super::{Error, Result, Settings, schedule::Schedule, tally::Tally, target::Link, window::Window};
use crate::wire::{Reply, Request};
use async_io::Timer;
use foldhash::HashMap;
use futures_lite::FutureExt;
use std::task::{Context, Poll, ready};

/// How long a lane that always has work keeps the thread from the other lanes, in nanoseconds.
pub const TURN_NANOS: u64 = 500_000;
/// How long after the window an open loop may still catch up, in nanoseconds.
const CATCH_UP_NANOS: u64 = 1_000_000_000;
/// A lane looks at the window at least this often, in case the run was cut short.
const SLEEP_NANOS_MAX: u64 = 100_000_000;
/// The warm-up may use one part in this many of the data allowed.
pub const WARMUP_DATA_PARTS: u64 = 5;
/// Follow-ups take no room from requests, so that waiting for their commit does not empty the pipeline.
const FOLLOW_UPS_MAX: usize = 8192;

/// Work for one of the run's threads.
pub trait Job: Send {
    fn poll(&mut self, cx: &mut Context, window: &Window, tally: &mut Tally) -> Poll<Result<()>>;
}

/// What a lane asks, and what the replies mean. A role does no I/O and reads no clock.
pub trait Role: Send {
    /// What the role must remember of a request until its reply.
    type Ticket: Send;

    /// Whether it answers another role's load, and so goes on after the window until it is done.
    const FOLLOWS: bool = false;

    /// Whether it has no more requests to make.
    fn is_done(&self) -> bool {
        false
    }

    /// Whether the role could make a request now. If not, some reply will change that.
    fn is_ready(&self) -> bool;

    /// The next request, which is timed from `since`, and how many messages it is for.
    fn request(&mut self, since: u64, now: u64) -> (Request, u32, Self::Ticket);

    /// A request that the last reply calls for. It goes out at once, and is timed with the one before it.
    fn follow_up(&mut self) -> Option<(Request, Self::Ticket)> {
        None
    }

    /// Takes a reply, and returns how many of the request's messages are still to do.
    fn settle(
        &mut self,
        ticket: Self::Ticket,
        reply: Reply,
        timing: Timing,
        tally: &mut Tally,
    ) -> Result<u32>;
}

/// When a reply came.
#[derive(Clone, Copy)]
pub struct Timing<'a> {
    pub window: &'a Window,
    pub now: u64,
    /// The time since the request was meant to be sent.
    pub nanos: u64,
}

/// Why a lane makes no request now.
enum Pause {
    ForReply,
    Until(u64),
    ForGood,
}

struct Unanswered<T> {
    /// When it was meant to be sent.
    since: u64,
    ticket: T,
    is_follow_up: bool,
}

/// A role on its connection. In a closed loop it sets no timer, and reads the clock once a reply.
pub struct Lane<R: Role> {
    pub role: R,
    connection: Link,
    /// By request id.
    unanswered: HashMap<u32, Unanswered<R::Ticket>>,
    follow_ups: usize,
    in_flight_max: usize,
    messages: u64,
    messages_max: u64,
    schedule: Option<Schedule>,
    timer: Timer,
    timer_due: Option<u64>,
    /// When a reply last made room. Until then the lane could not send, so lateness was not its own.
    unblocked_at: u64,
}

impl<R: Role> Lane<R> {
    /// Lane `number` of the `lanes` that share the run's rate. It stops early after `messages_max`.
    pub fn new(
        role: R,
        connection: Link,
        settings: &Settings,
        (number, lanes): (u32, u32),
        messages_max: Option<u64>,
    ) -> Self {
        Self {
            role,
            connection,
            unanswered: HashMap::default(),
            follow_ups: 0,
            in_flight_max: settings.in_flight as usize,
            messages: 0,
            messages_max: messages_max.unwrap_or(u64::MAX),
            schedule: settings.rate.map(|rate| Schedule::new(rate, settings.batch, number, lanes)),
            timer: Timer::never(),
            timer_due: None,
            unblocked_at: 0,
        }
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.unanswered.len() - self.follow_ups < self.in_flight_max
            && self.follow_ups < FOLLOW_UPS_MAX
            && self.role.is_ready()
    }

    #[inline]
    fn push_due(&mut self, now: u64, window: &Window, tally: &mut Tally) -> Pause {
        loop {
            let since = self.schedule.as_ref().map_or(now, Schedule::due);
            if (since >= window.closes() && !R::FOLLOWS) || self.role.is_done() {
                return Pause::ForGood;
            }
            if self.messages >= self.messages_max {
                tally.data_ran_out = true;
                return Pause::ForGood;
            }
            if let Some(schedule) = &mut self.schedule
                && now >= window.closes() + CATCH_UP_NANOS
            {
                schedule.write_off(window.closes(), now, &mut tally.unsent);
                return Pause::ForGood;
            }
            if !self.has_room() {
                return Pause::ForReply;
            }
            if since > now {
                return Pause::Until(since);
            }
            let (request, messages, ticket) = self.role.request(since, now);
            self.unanswered
                .insert(self.connection.push(&request), Unanswered { since, ticket, is_follow_up: false });
            self.messages += u64::from(messages);
            if self.messages >= self.messages_max / WARMUP_DATA_PARTS {
                window.open_by(now);
            }
            if let Some(schedule) = &mut self.schedule {
                schedule.advance(messages);
                if now >= window.opens() {
                    tally.lateness.record(now - since.max(self.unblocked_at), messages.into());
                }
            }
        }
    }

    #[inline]
    fn settle(&mut self, id: u32, reply: Reply, now: u64, window: &Window, tally: &mut Tally) -> Result<()> {
        if !self.has_room() {
            self.unblocked_at = now;
        }
        let Some(Unanswered { since, ticket, is_follow_up }) = self.unanswered.remove(&id) else {
            return Err(Error::unexpected(reply));
        };
        self.follow_ups -= usize::from(is_follow_up);
        let to_do = self.role.settle(ticket, reply, Timing { window, now, nanos: now - since }, tally)?;
        if let Some(schedule) = &mut self.schedule {
            schedule.put_back(to_do);
        }
        if let Some((request, ticket)) = self.role.follow_up() {
            self.unanswered
                .insert(self.connection.push(&request), Unanswered { since, ticket, is_follow_up: true });
            self.follow_ups += 1;
        }
        Ok(())
    }

    fn poll_sleep(&mut self, cx: &mut Context, due: u64, now: u64, window: &Window) -> Poll<()> {
        // Setting a timer costs system calls, so one that will wake the lane in time is left alone.
        if self.timer_due.is_none_or(|set| set > due || set <= now) {
            let wake_at = due.min(now + SLEEP_NANOS_MAX);
            self.timer.set_at(window.instant(wake_at));
            self.timer_due = Some(wake_at);
        }
        self.timer.poll(cx).map(|_| self.timer_due = None)
    }
}

impl<R: Role> Job for Lane<R> {
    fn poll(&mut self, cx: &mut Context, window: &Window, tally: &mut Tally) -> Poll<Result<()>> {
        let mut now = window.now();
        let turn_ends = now + TURN_NANOS;
        while now < turn_ends {
            let pause = self.push_due(now, window, tally);
            if matches!(pause, Pause::ForGood) && self.unanswered.is_empty() {
                return Poll::Ready(Ok(()));
            }
            if let Poll::Ready((id, reply)) = self.connection.poll_reply(cx)? {
                now = window.now();
                self.settle(id, reply, now, window, tally)?;
            } else {
                let Pause::Until(due) = pause else { return Poll::Pending };
                ready!(self.poll_sleep(cx, due, now, window));
                now = window.now();
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}
