//! The threads that carry a run's load, and the watch that the calling thread keeps over them.

use super::{Error, Result, Settings, lane::Job, tally::Tally, target::Target, window::Window};
use crate::model::BrokerStatus;
use futures_channel::oneshot;
use futures_lite::{FutureExt, StreamExt, future::poll_fn};
use futures_util::stream::FuturesUnordered;
use rustix::time::{ClockId, clock_gettime};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{cell::RefCell, panic::resume_unwind, thread};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

/// What a run is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Sending a backlog to read, since there is none.
    Filling,
    /// Running without measuring.
    WarmingUp,
    /// Measuring.
    Measuring,
    /// Waiting for the last replies.
    Finishing,
}

/// A run so far.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// What it is doing.
    pub phase: Phase,
    /// How much of it is done, from 0 to 1.
    pub done: f64,
    /// Messages acknowledged, or for a consumer received.
    pub messages: u64,
    /// Messages in sends that failed.
    pub errors: u64,
}

/// What an [`Observer`] wants of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Go on.
    Continue,
    /// Make no more requests, and report what has been measured.
    Finish,
    /// End at once, with [`Error::Interrupted`].
    Abort,
}

/// Is told of a run's progress about ten times a second, on the thread that started the run.
pub type Observer<'a> = &'a mut dyn FnMut(Progress) -> Direction;

/// What to do once the paced jobs have all ended, and what the broker holds back has arrived or is overdue.
pub type Closing<'a> = Box<dyn FnOnce(&mut dyn Target) -> Result<()> + 'a>;

/// A run's work.
pub struct Jobs<'a> {
    /// Those that make the load, and end by themselves.
    pub paced: Vec<&'a mut dyn Job>,
    /// Those that answer the load, and end when `closing` tells them.
    pub following: Vec<&'a mut dyn Job>,
    pub closing: Option<Closing<'a>>,
}

impl<'a> Jobs<'a> {
    pub fn paced<J: Job>(jobs: &'a mut [J]) -> Self {
        Self { paced: erased(jobs), following: Vec::new(), closing: None }
    }

    pub fn followed_by<J: Job>(self, jobs: &'a mut [J], closing: Closing<'a>) -> Self {
        Self { following: erased(jobs), closing: Some(closing), ..self }
    }
}

fn erased<J: Job>(jobs: &mut [J]) -> Vec<&mut dyn Job> {
    jobs.iter_mut().map(|job| job as &mut dyn Job).collect()
}

/// What the threads measured, and what the broker did meanwhile.
pub struct Measured {
    pub tally: Tally,
    pub window: Window,
    /// The broker's status as the window opened and after the last reply, and the time between the two.
    pub statuses: (BrokerStatus, BrokerStatus, Duration),
}

/// A job has ended.
struct Ended {
    paced: bool,
    result: Result<()>,
}

/// Runs `jobs` to their end, spread over the threads that the settings ask for.
pub fn work(jobs: Jobs, settings: &Settings, admin: &mut dyn Target, observer: Observer) -> Result<Measured> {
    let Jobs { paced, following, closing } = jobs;
    let (paced_jobs, jobs) = (paced.len(), paced.len() + following.len());
    let mut shares: Vec<Vec<_>> = (0..jobs.min(settings.threads as usize)).map(|_| Vec::new()).collect();
    let threads = shares.len();
    for (number, job) in paced.into_iter().chain(following).enumerate() {
        shares[number % threads].push((job, number < paced_jobs));
    }
    let tallies: Vec<Tally> = shares.iter().map(|_| Tally::default()).collect();
    let gauges = tallies.iter().map(Gauges::of).collect();
    let opening = (admin.status()?, Instant::now());
    let window = Window::start(settings.warmup, settings.duration);

    let (tally, statuses) = thread::scope(|scope| {
        let (sender, events) = mpsc::channel();
        let (mut workers, mut leashes) = (Vec::new(), Vec::new());
        for (share, tally) in shares.into_iter().zip(tallies) {
            // Dropping a leash, as any early return does, ends its thread.
            let (leash, dropped) = oneshot::channel();
            let (window, sender) = (&window, sender.clone());
            let worker = thread::Builder::new().name("ringmq-load".into());
            let work = move || carry(share, window, tally, &sender, dropped);
            workers.push(worker.spawn_scoped(scope, work).map_err(Error::Thread)?);
            leashes.push(leash);
        }
        let watch = Watch { settings, window: &window, gauges, observer, heard: 0, silence: Duration::ZERO };
        let statuses = watch.keep(&events, (paced_jobs, jobs), closing, admin, opening)?;
        let mut total = Tally::default();
        workers
            .into_iter()
            .for_each(|worker| total.merge(worker.join().unwrap_or_else(|panic| resume_unwind(panic))));
        Ok::<_, Error>((total, statuses))
    })?;
    Ok(Measured { tally, window, statuses })
}

/// One thread's life.
fn carry(
    jobs: Vec<(&mut dyn Job, bool)>,
    window: &Window,
    tally: Tally,
    events: &mpsc::Sender<Ended>,
    leash_dropped: oneshot::Receiver<()>,
) -> Tally {
    let tally = RefCell::new(tally);
    let (started, cpu_before) = (Instant::now(), cpu_seconds());
    let mut running = FuturesUnordered::new();
    for (job, paced) in jobs {
        let tally = &tally;
        running.push(poll_fn(move |cx| {
            job.poll(cx, window, &mut tally.borrow_mut()).map(|result| Ended { paced, result })
        }));
    }
    let work = async move {
        while let Some(ended) = running.next().await
            && events.send(ended).is_ok()
        {}
    };
    async_io::block_on(work.or(async { leash_dropped.await.unwrap_or_default() }));
    Tally { cpu_share: (cpu_seconds() - cpu_before) / started.elapsed().as_secs_f64(), ..tally.into_inner() }
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// One thread's running counts of messages: acknowledged, received, in errors and failed on purpose.
struct Gauges([Arc<AtomicU64>; 4]);

impl Gauges {
    fn of(tally: &Tally) -> Self {
        Self([&tally.acknowledged.gauge, &tally.received.gauge, &tally.errors, &tally.failed].map(Arc::clone))
    }
}

/// Deadlines are kept here, so that the threads which carry the load need no timer for them.
struct Watch<'a> {
    settings: &'a Settings,
    window: &'a Window,
    gauges: Vec<Gauges>,
    observer: Observer<'a>,
    /// The sum of all gauges, and for how long it has not changed.
    heard: u64,
    silence: Duration,
}

impl Watch<'_> {
    fn keep(
        mut self,
        events: &mpsc::Receiver<Ended>,
        (mut paced_jobs, mut jobs): (usize, usize),
        mut closing: Option<Closing>,
        admin: &mut dyn Target,
        mut opening: (BrokerStatus, Instant),
    ) -> Result<(BrokerStatus, BrokerStatus, Duration)> {
        let mut warming_up = !self.settings.warmup.is_zero();
        self.look()?;
        while jobs > 0 {
            if let Some(closing) = closing.take_if(|_| paced_jobs == 0 && !self.awaits_messages()) {
                closing(admin)?;
                self.silence = Duration::ZERO;
            }
            if paced_jobs > 0 || closing.is_none() {
                self.require_answers()?;
            }
            let to_opening = Duration::from_nanos(self.window.opens().saturating_sub(self.window.now()));
            let patience = if warming_up { to_opening.min(WATCH_INTERVAL) } else { WATCH_INTERVAL };
            if let Ok(Ended { paced, result }) = events.recv_timeout(patience) {
                result?;
                jobs -= 1;
                paced_jobs -= usize::from(paced);
                continue;
            }
            // Time adds up by the wait, not by the clock: a generator that was suspended has seen no stall.
            self.silence += patience;
            self.look()?;
            if warming_up && self.window.now() >= self.window.opens() {
                (opening, warming_up) = ((admin.status()?, Instant::now()), false);
            }
        }
        Ok((opening.0, admin.status()?, opening.1.elapsed()))
    }

    fn counts(&self) -> [u64; 4] {
        [0, 1, 2, 3].map(|kind| self.gauges.iter().map(|gauges| gauges.0[kind].load(Relaxed)).sum())
    }

    /// Whether parked messages may still arrive. Those that are overdue are reported as lost.
    fn awaits_messages(&self) -> bool {
        let [acknowledged, received, ..] = self.counts();
        let wait = self.settings.particulars.wait;
        received < acknowledged && wait.is_some_and(|wait| self.silence < wait + self.settings.timeout)
    }

    fn require_answers(&self) -> Result<()> {
        let stalled = self.silence >= self.settings.timeout + self.settings.request_interval();
        if stalled { Err(Error::Stalled(self.settings.timeout)) } else { Ok(()) }
    }

    fn look(&mut self) -> Result<()> {
        let counts @ [acknowledged, received, errors, _] = self.counts();
        if counts.iter().sum::<u64>() > self.heard {
            (self.heard, self.silence) = (counts.iter().sum(), Duration::ZERO);
        }

        let (now, opens, closes) = (self.window.now(), self.window.opens(), self.window.closes());
        let phase = match now {
            _ if now >= closes => Phase::Finishing,
            _ if now >= opens => Phase::Measuring,
            _ => Phase::WarmingUp,
        };
        let share_sent = self.settings.messages_max().map_or(0.0, |most| acknowledged as f64 / most as f64);
        let done = (now as f64 / closes as f64).max(share_sent).min(1.0);
        match (self.observer)(Progress { phase, done, messages: acknowledged.max(received), errors }) {
            Direction::Continue => {}
            Direction::Finish if now >= opens => self.window.close_by(now),
            Direction::Finish | Direction::Abort => return Err(Error::Interrupted),
        }
        Ok(())
    }
}
