//! When a commit starts: the flush modes.

use crate::model::FlushMode;
use std::time::{Duration, Instant};

/// This much is worth a write of its own, even while others are in flight.
const FRAME_BYTES_FULL: usize = 256 << 10;
/// A frame takes no further submission that would carry it past this.
pub const FRAME_BYTES_MAX: usize = 2 << 20;
const WRITES_IN_FLIGHT_MAX: usize = 4;
/// The most commits that go by without gathering before it is tried again.
const REST_COMMITS_MAX: u32 = 64;

#[derive(Debug)]
pub struct Pacer {
    mode: FlushMode,
    window: Duration,
    /// A moving average of how long a commit takes.
    sync_time: Duration,
    /// The requests in the broker when the last commit ended. If their senders each wait for a reply,
    /// this many will be back soon, and one sync can serve them all.
    expected: usize,
    free_since: Option<Instant>,
    /// Senders that are slow to come back, or that never wait, only lose by gathering. So after each time
    /// that it ran out, twice as many commits start without it.
    rest: u32,
    rest_left: u32,
}

/// What has been submitted and is not yet in a frame.
#[derive(Clone, Copy, Debug)]
pub struct Waiting {
    pub requests: usize,
    pub bytes: usize,
    pub since: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Now,
    At(Instant),
    AfterAWrite,
}

impl Pacer {
    pub fn new(mode: FlushMode, window: Duration) -> Self {
        Self { mode, window, sync_time: Duration::ZERO, expected: 0, free_since: None, rest: 0, rest_left: 0 }
    }

    /// When to start the next commit.
    pub fn pace(&self, waiting: Waiting, writes_in_flight: usize, now: Instant) -> Pace {
        let full = waiting.bytes >= FRAME_BYTES_FULL && self.mode != FlushMode::PerRequest;
        if writes_in_flight >= if full { WRITES_IN_FLIGHT_MAX } else { 1 } {
            return Pace::AfterAWrite;
        }
        let start = match self.mode {
            // Progress that nobody awaits rides the next frame, or waits the whole window.
            _ if !full && (self.mode == FlushMode::Window || waiting.requests == 0) => {
                waiting.since + self.window
            }
            // Past half a sync, two groups that take turns on the disk do better than one that waits.
            FlushMode::Group if self.rest_left == 0 && self.awaits_more(waiting) => {
                waiting.since.max(self.free_since.unwrap_or(waiting.since))
                    + self.window.min(self.sync_time / 2)
            }
            _ => now,
        };
        if start <= now { Pace::Now } else { Pace::At(start) }
    }

    fn awaits_more(&self, waiting: Waiting) -> bool {
        waiting.requests < self.expected && waiting.bytes < FRAME_BYTES_FULL
    }

    /// Notes that a commit of `waiting` starts.
    pub fn started(&mut self, waiting: Waiting) {
        if self.rest_left > 0 {
            self.rest_left -= 1;
        } else {
            self.rest = if self.awaits_more(waiting) {
                (self.rest * 2).clamp(1, REST_COMMITS_MAX)
            } else {
                self.rest / 2
            };
            self.rest_left = if self.awaits_more(waiting) { self.rest } else { 0 };
        }
    }

    /// Notes a commit that ran from `started` until `now`, when the broker held `requests`, its own included.
    pub fn committed(&mut self, started: Instant, now: Instant, requests: usize) {
        let took = now - started;
        self.sync_time = if self.free_since.is_some() { (self.sync_time * 7 + took) / 8 } else { took };
        self.expected = requests;
        self.free_since = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// A pacer whose last commit took `sync_time`, held `requests`, and ended at the instant returned.
    fn after_commit(mode: FlushMode, sync_time: Duration, requests: usize) -> (Pacer, Instant) {
        let (mut pacer, start) = (Pacer::new(mode, 10 * MS), Instant::now());
        pacer.committed(start, start + sync_time, requests);
        (pacer, start + sync_time)
    }

    fn small(requests: usize, since: Instant) -> Waiting {
        Waiting { requests, bytes: 100, since }
    }

    #[test]
    fn what_nobody_awaits_waits_the_whole_window() {
        let (pacer, now) = after_commit(FlushMode::Sync, 2 * MS, 1);
        assert_eq!(pacer.pace(small(0, now), 0, now), Pace::At(now + 10 * MS));
        assert_eq!(pacer.pace(small(1, now), 0, now), Pace::Now);
    }

    #[test]
    fn group_serves_a_lone_producer_at_once() {
        let (pacer, now) = after_commit(FlushMode::Group, 2 * MS, 1);
        assert_eq!(pacer.pace(small(1, now), 0, now), Pace::Now);
    }

    #[test]
    fn group_gathers_for_half_a_sync_time_or_until_all_are_back() {
        let (pacer, now) = after_commit(FlushMode::Group, 2 * MS, 50);
        assert_eq!(pacer.pace(small(20, now - MS), 0, now), Pace::At(now + MS));
        assert_eq!(pacer.pace(small(20, now), 0, now + MS), Pace::Now);
        assert_eq!(pacer.pace(small(50, now), 0, now), Pace::Now);
    }

    #[test]
    fn gathering_that_runs_out_is_tried_ever_more_rarely() {
        let (mut pacer, now) = after_commit(FlushMode::Group, 2 * MS, 50);
        let gathers = |_: &u32| {
            let gathers = pacer.pace(small(20, now), 0, now) != Pace::Now;
            pacer.started(small(20, now));
            gathers
        };
        assert_eq!(Vec::from_iter((0..210).filter(gathers)), [0, 2, 5, 10, 19, 36, 69, 134, 199]);
    }

    #[test]
    fn the_window_caps_gathering() {
        let (pacer, now) = after_commit(FlushMode::Group, 500 * MS, 50);
        assert_eq!(pacer.pace(small(1, now), 0, now), Pace::At(now + 10 * MS));
    }

    #[test]
    fn window_waits_the_whole_window_unless_the_frame_is_full() {
        let (pacer, now) = after_commit(FlushMode::Window, MS, 1);
        assert_eq!(pacer.pace(small(1, now), 0, now + MS), Pace::At(now + 10 * MS));
        assert_eq!(pacer.pace(Waiting { bytes: FRAME_BYTES_FULL, ..small(1, now) }, 0, now), Pace::Now);
    }

    #[test]
    fn only_full_frames_overlap_and_never_in_the_baseline() {
        for mode in FlushMode::ALL {
            let (pacer, now) = after_commit(mode, MS, 1);
            let full = Waiting { bytes: FRAME_BYTES_FULL, ..small(1, now) };
            assert_eq!(pacer.pace(small(9, now), 1, now), Pace::AfterAWrite);
            assert_eq!(pacer.pace(full, 1, now) == Pace::Now, mode != FlushMode::PerRequest);
            assert_eq!(pacer.pace(full, WRITES_IN_FLIGHT_MAX, now), Pace::AfterAWrite);
        }
    }

    #[test]
    fn sync_and_async_start_as_soon_as_the_disk_is_free() {
        for mode in [FlushMode::Sync, FlushMode::Async] {
            let (pacer, now) = after_commit(mode, 2 * MS, 50);
            assert_eq!(pacer.pace(small(1, now), 0, now), Pace::Now);
        }
    }
}
