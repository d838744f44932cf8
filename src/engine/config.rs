//! A broker's settings, and how its memory is shared out.

use super::ServerError;
use crate::model::FlushMode;
use crate::model::limits::BATCH_BYTES_MAX;
use crate::store::disk::BLOCK_BYTES;
use crate::store::log::SEGMENT_BYTES_MAX;
use std::net::{Ipv4Addr, SocketAddr};
use std::{path::PathBuf, time::Duration};

const SHARDS_MAX: usize = 256;
const MEMORY_BYTES_MIN: u64 = 64 << 20;
const FLUSH_WINDOW_MAX: Duration = Duration::from_secs(1);

/// A broker's settings. Start from [`Config::new`].
#[derive(Clone, Debug)]
pub struct Config {
    /// Where the log lives. It is created if missing.
    pub data_dir: PathBuf,
    /// The native protocol's address. Port 0 picks a free port. Default: `127.0.0.1:7600`.
    pub listen: SocketAddr,
    /// When commits start, and what an acknowledgement means.
    pub flush: FlushMode,
    /// The longest that a commit gathers. Default: 10 ms.
    pub flush_window: Duration,
    /// Default: one for each usable CPU but the writer's, and at least one.
    pub shards: Option<usize>,
    /// The CPUs to pin to; the writer takes the last. Default: all that the process may use.
    pub cpus: Option<Vec<usize>>,
    /// The size of new log segments. Default: 1 GiB.
    pub segment_bytes: u64,
    /// The budget that buffers and caches share. Default: 1 GiB.
    pub memory_bytes: u64,
    /// Added to every sync, to show how a slower disk would do. Default: none.
    pub sync_delay: Duration,
}

impl Config {
    /// The defaults, with the log in `data_dir`.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            data_dir: data_dir.into(),
            listen: (Ipv4Addr::LOCALHOST, 7600).into(),
            flush: FlushMode::default(),
            flush_window: Duration::from_millis(10),
            shards: None,
            cpus: None,
            segment_bytes: 1 << 30,
            memory_bytes: 1 << 30,
            sync_delay: Duration::ZERO,
        }
    }

    pub(super) fn check(&self, segment_bytes_min: u64) -> Result<(), ServerError> {
        let refuse = |setting, problem| Err(ServerError::Setting { setting, problem });
        if let Some(shards) = self.shards.filter(|shards| !(1..=SHARDS_MAX).contains(shards)) {
            return refuse("shards", format!("must be from 1 to {SHARDS_MAX}, not {shards}"));
        }
        if !(segment_bytes_min..=SEGMENT_BYTES_MAX).contains(&self.segment_bytes) {
            let (min, max, found) = (segment_bytes_min >> 10, SEGMENT_BYTES_MAX >> 30, self.segment_bytes);
            return refuse("segment-size", format!("must be from {min} KiB to {max} GiB, not {found} bytes"));
        }
        if self.memory_bytes < MEMORY_BYTES_MIN {
            let (min, found) = (MEMORY_BYTES_MIN >> 20, self.memory_bytes);
            return refuse("memory", format!("must be at least {min} MiB, not {found} bytes"));
        }
        if self.flush_window > FLUSH_WINDOW_MAX {
            return refuse(
                "flush-window",
                format!("must be at most {FLUSH_WINDOW_MAX:?}, not {:?}", self.flush_window),
            );
        }
        Ok(())
    }
}

/// The sizes that follow from the settings. The shares of memory add up to under three quarters of the
/// budget; the rest is for queues, connections and the allocator's slack.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub segment: u64,
    /// The largest batch: any must fit one frame, and so one segment.
    pub batch: usize,
    /// A shard starts another submission once one is this large.
    pub submission: usize,
    /// For the whole broker: the newest frames.
    pub tail: usize,
    /// For the whole broker: the log between checkpoints, and its records, whose index entries are in memory.
    pub generation: u64,
    pub generation_records: usize,
    /// From here on, for each shard: sends that await their commit.
    pub admission: usize,
    /// Large frames that have partly arrived.
    pub assembly: usize,
    /// Fetched messages that await their socket.
    pub replies: usize,
    pub disk_reads: usize,
    pub read_ahead: usize,
    pub index_pages: usize,
    pub held_fetches: usize,
    pub streams: usize,
}

impl Sizes {
    pub fn new(config: &Config, shards: usize) -> Self {
        let memory = config.memory_bytes as usize;
        let segment = config.segment_bytes as usize / BLOCK_BYTES * BLOCK_BYTES;
        let share = |parts: usize| memory / parts / shards;
        Self {
            segment: segment as u64,
            batch: BATCH_BYTES_MAX.min(segment / 2),
            submission: (segment / 4).min(256 << 10),
            tail: memory / 4,
            generation: 256 << 20,
            generation_records: (memory / 16 / 128).min(256 << 10),
            // Each byte is held twice: as it arrived, and in its frame.
            admission: share(32),
            assembly: share(32),
            replies: share(16),
            disk_reads: share(32),
            read_ahead: share(16),
            index_pages: share(64),
            held_fetches: (share(16) / 1024).max(8192),
            streams: share(32) / 256,
        }
    }
}
