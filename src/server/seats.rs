//! How many connections a broker takes.

use crate::model::limits::CONNECTION_BYTES;
use crate::model::{Error, ErrorCode, Result};
use rustix::process::{Resource, getrlimit};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// What a core may need for its rings, segments and index runs, and for connections that are being refused. A
/// file that cannot be made stops the broker.
const CORE_DESCRIPTORS: usize = 80;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub struct Seats {
    taken: AtomicUsize,
    count: usize,
    reason: &'static str,
    warned_at: Mutex<Option<Instant>>,
}

/// One connection's, until it is dropped.
pub struct Seat(Arc<Seats>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Relaxed);
    }
}

impl Seats {
    pub fn new(memory_bytes: usize, shards: usize) -> Arc<Self> {
        let files = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
        let by_files = files.saturating_sub(CORE_DESCRIPTORS * (shards + 1)).max(files / 4);
        let (count, reason) = (by_files, "the limit on open files allows; raise it with `ulimit -n`")
            .min((memory_bytes / 4 / CONNECTION_BYTES, "--memory allows"));
        Arc::new(Self { taken: AtomicUsize::new(0), count, reason, warned_at: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>) -> Result<Seat> {
        let Self { taken, count, reason, warned_at } = &**self;
        let (before, seat) = (taken.fetch_add(1, Relaxed), Seat(self.clone()));
        if before < *count {
            return Ok(seat);
        }
        let message = format!("the broker has {count} connections, which is as many as {reason}");
        let mut warned_at = warned_at.lock().unwrap_or_else(PoisonError::into_inner);
        if warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            *warned_at = Some(Instant::now());
            tracing::warn!("refusing connections: {message}");
        }
        Err(Error::new(ErrorCode::Full, message))
    }
}
