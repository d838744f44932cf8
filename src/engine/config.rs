//! A broker's settings, and how its memory is shared out.

use super::{ClockOffset, RemotingConfig, ServerError};
use crate::broker::Rules;
use crate::model::FlushMode;
use crate::model::limits::{BATCH_BYTES_MAX, BODY_BYTES_MAX, TOPIC_QUEUES_MAX, WAIT_MS_MAX, WAITS_MAX};
use crate::store::disk::BLOCK_BYTES;
use crate::store::log::SEGMENT_BYTES_MAX;
use std::net::{Ipv4Addr, SocketAddr};
use std::{path::PathBuf, time::Duration};

const SHARDS_MAX: usize = 256;
const MEMORY_BYTES_MIN: u64 = 64 << 20;
const FLUSH_WINDOW_MAX: Duration = Duration::from_secs(1);
const DELAY_LEVEL_SECONDS: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];
/// What the program takes whatever it does, beyond the slack in the smallest budget. The tail cache pays for it.
const PROGRAM_BYTES: usize = 8 << 20;
/// On its shard and in the writer's schedule.
const PARKED_RECORD_BYTES: usize = 48;
/// A segment is at most this part of the disk, since space comes back a segment at a time.
const DISK_SEGMENTS_MIN: u64 = 32;
const SEGMENT_BYTES_LEAST: u64 = 64 << 10;

/// A broker's settings. Start from [`Config::new`].
#[derive(Clone, Debug)]
pub struct Config {
    /// Where the log lives. It is created if missing.
    pub data_dir: PathBuf,
    /// The native protocol's address. Port 0 picks a free port. Default: `127.0.0.1:7600`.
    pub listen: SocketAddr,
    /// How RocketMQ's clients reach the broker.
    pub remoting: RemotingConfig,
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
    /// How long a message is kept, unless its topic says otherwise. Default: 72 hours.
    pub retention: Duration,
    /// How much the broker keeps of all topics together. Default: no bound.
    pub retention_bytes: Option<u64>,
    /// The most that the data directory takes. Default: what its file system has.
    pub disk_limit: Option<u64>,
    /// The budget that buffers and caches share. Default: 1 GiB, or half of the cgroup's limit if that is less.
    pub memory_bytes: u64,
    /// Added to every sync, to show how a slower disk would do. Default: none.
    pub sync_delay: Duration,
    /// Whether each core's thread is kept on its CPU. Default: yes.
    pub pinned: bool,
    /// The wait of each delay level. Default: RocketMQ's 18, from 1 s to 2 h.
    pub delay_levels: Vec<Duration>,
    /// The wait before every retry in groups with no schedule of their own. Default: none, for the ladder.
    pub retry_wait: Option<Duration>,
    /// How long a transaction may stay undecided before a producer is asked about it. Default: 6 s.
    pub transaction_timeout: Duration,
    /// The time between such checks. Default: 60 s.
    pub transaction_check_interval: Duration,
    /// How many go unanswered before the transaction is rolled back. Default: 15.
    pub transaction_checks_max: u32,
    /// The furthest ahead that a producer may set a timer. Default, and at most: a leap year.
    pub timer_max: Duration,
    /// The largest message body. Default, and at most: 4 MiB.
    pub body_bytes_max: usize,
    /// How many queues a new topic gets unless it asks. Default: 8, or one for each shard if that is more.
    pub default_queues: Option<u32>,
    /// Moves the wall clock that the broker sees.
    pub clock: ClockOffset,
}

impl Config {
    /// The defaults, with the log in `data_dir`.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            data_dir: data_dir.into(),
            listen: (Ipv4Addr::LOCALHOST, 7600).into(),
            remoting: RemotingConfig::default(),
            flush: FlushMode::default(),
            flush_window: Duration::from_millis(10),
            shards: None,
            cpus: None,
            segment_bytes: 1 << 30,
            retention: Duration::from_secs(72 * 3600),
            retention_bytes: None,
            disk_limit: None,
            memory_bytes: super::memory::default_bytes(MEMORY_BYTES_MIN),
            sync_delay: Duration::ZERO,
            pinned: true,
            delay_levels: DELAY_LEVEL_SECONDS.map(Duration::from_secs).into(),
            retry_wait: None,
            transaction_timeout: Duration::from_secs(6),
            transaction_check_interval: Duration::from_secs(60),
            transaction_checks_max: 15,
            timer_max: Duration::from_millis(WAIT_MS_MAX),
            body_bytes_max: BODY_BYTES_MAX,
            default_queues: None,
            clock: ClockOffset::default(),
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
        if let Some(found) = self.disk_limit.filter(|limit| *limit < DISK_SEGMENTS_MIN * segment_bytes_min) {
            let min = (DISK_SEGMENTS_MIN * segment_bytes_min) >> 20;
            return refuse("disk-limit", format!("must be at least {min} MiB, not {found} bytes"));
        }
        if self.memory_bytes < MEMORY_BYTES_MIN {
            let (min, found) = (MEMORY_BYTES_MIN >> 20, self.memory_bytes);
            return refuse("memory", format!("must be at least {min} MiB, not {found} bytes"));
        }
        if !(1..=BODY_BYTES_MAX).contains(&self.body_bytes_max) {
            let (max, found) = (BODY_BYTES_MAX >> 20, self.body_bytes_max);
            return refuse(
                "max-message-size",
                format!("must be from 1 byte to {max} MiB, not {found} bytes"),
            );
        }
        if let Some(queues) = self.default_queues.filter(|queues| !(1..=TOPIC_QUEUES_MAX).contains(queues)) {
            return refuse("default-queues", format!("must be from 1 to {TOPIC_QUEUES_MAX}, not {queues}"));
        }
        if self.flush_window > FLUSH_WINDOW_MAX {
            return refuse(
                "flush-window",
                format!("must be at most {FLUSH_WINDOW_MAX:?}, not {:?}", self.flush_window),
            );
        }
        if !(1..=WAITS_MAX).contains(&self.delay_levels.len()) {
            return refuse(
                "delay-levels",
                format!("must have from 1 to {WAITS_MAX} levels, not {}", self.delay_levels.len()),
            );
        }
        let waits = [
            ("transaction-timeout", &self.transaction_timeout),
            ("transaction-check-interval", &self.transaction_check_interval),
            ("timer-max", &self.timer_max),
        ];
        let levels = self.delay_levels.iter().chain(&self.retry_wait).map(|wait| ("delay-levels", wait));
        match levels.chain(waits).find(|(_, wait)| !(1..=WAIT_MS_MAX.into()).contains(&wait.as_millis())) {
            Some((setting, wait)) => refuse(setting, format!("must be from 1 ms to a year, not {wait:?}")),
            None => Ok(()),
        }
    }

    pub(super) fn rules(&self, shards: usize) -> Rules {
        let (ms, share) = (
            |wait: &Duration| wait.as_nanos().div_ceil(1_000_000) as u64,
            self.memory_bytes as usize / shards,
        );
        Rules {
            delay_levels_ms: self.delay_levels.iter().map(ms).collect(),
            retry_wait_ms: self.retry_wait.as_ref().map(ms),
            timer_ms_max: ms(&self.timer_max),
            transaction_timeout_ms: ms(&self.transaction_timeout),
            check_interval_ms: ms(&self.transaction_check_interval),
            checks_max: self.transaction_checks_max,
            retention_ms: u64::try_from(self.retention.as_millis()).unwrap_or(u64::MAX),
            catalog_bytes_max: self.memory_bytes as usize,
            transactions_max: share / 16 / 128,
            streams_max: share / 32 / 256,
            idempotency_keys_max: share / 16 / 48,
        }
    }
}

/// The sizes that follow from the settings. The shares of memory are never all full at once.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub segment: u64,
    /// The space that is set aside for when the volume is full, and what sends in flight may add to the log.
    pub reserve: u64,
    pub in_flight: u64,
    /// The largest batch. One that a segment has no room for gets a larger segment.
    pub batch: usize,
    /// A shard starts another submission once one is this large.
    pub submission: usize,
    /// For the whole broker: the newest frames.
    pub tail: usize,
    /// For the whole broker: how many records producers may park.
    pub parked: usize,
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
    pub held_requests: usize,
}

impl Sizes {
    pub fn new(config: &Config, shards: usize, volume_bytes: u64) -> Self {
        let (memory, disk) =
            (config.memory_bytes as usize, config.disk_limit.unwrap_or(u64::MAX).min(volume_bytes));
        let segment = config.segment_bytes.min((disk / DISK_SEGMENTS_MIN).max(SEGMENT_BYTES_LEAST)) as usize;
        let segment = segment / BLOCK_BYTES * BLOCK_BYTES;
        let share = |parts: usize| memory / parts / shards;
        let in_flight = (memory as u64 / 32).min(disk / DISK_SEGMENTS_MIN / 2);
        Self {
            segment: segment as u64,
            reserve: (2 * in_flight).clamp(segment as u64 / 2, 4 * segment as u64),
            in_flight,
            batch: BATCH_BYTES_MAX.min((config.segment_bytes / 2).min(disk / 16) as usize),
            submission: (segment / 4).min(256 << 10),
            tail: memory / 4 - PROGRAM_BYTES,
            parked: memory / 2 / PARKED_RECORD_BYTES,
            generation: 256 << 20,
            generation_records: (memory / 16 / 128).min(256 << 10),
            // Each byte is held twice: as it arrived, and in its frame.
            admission: (in_flight as usize).div_ceil(shards).max(1),
            assembly: share(32),
            replies: share(16),
            disk_reads: share(32),
            read_ahead: share(16),
            index_pages: share(64),
            held_requests: (share(16) / 1024).max(8192),
        }
    }

    /// What is left of the tail cache beside so many parked records, and topics and groups that take `catalog_bytes`.
    /// The first half of the former's limit is free, and of the latter as much as the cache has.
    pub fn tail_beside(&self, parked: usize, catalog_bytes: usize) -> usize {
        self.tail
            .saturating_sub(catalog_bytes.saturating_sub(self.tail))
            .saturating_sub(parked.saturating_sub(self.parked / 2) * PARKED_RECORD_BYTES)
            .max(self.tail / 8)
    }
}
