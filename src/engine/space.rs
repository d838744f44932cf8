//! How much room the disk has left, as every core sees it, and waiting out a volume that has none.
//!
//! The keeper measures the disk now and then, and says how far the log may grow by sends. So a shard needs no more
//! than the log's position to know the room at any moment between.

use super::cores::Common;
use crate::broker::Urgency;
use crate::runtime;
use crate::store::log::{LogId, Segment};
use crate::store::{RESERVE_FILE_NAME, Result, disk::round_up, index};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Of `--disk-limit`, so many segments are not for sends: one and a half that are allocated ahead, the reserve, a
/// thinned file that is being made, sends in flight with their indexes, and acknowledgements.
const LIMIT_SEGMENTS_KEPT: u64 = 6;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Space {
    /// Written by the writer: the position after the last commit.
    pub position: AtomicU64,
    /// The position that sends may take the log to, and what the files would then hold.
    sends_end: AtomicI64,
    capacity: AtomicU64,
    /// When the log passes this position, shard 0 is told to look at what holds the disk.
    pub survey_at: AtomicU64,
    /// What the records took that have stopped being live: in all, and when the last checkpoint began.
    pub freed: AtomicU64,
    pub freed_at_checkpoint: AtomicU64,
    /// What thinning has given back.
    pub reclaimed: AtomicU64,
    index_bytes: AtomicU64,
    pub reserve_bytes: AtomicU64,
    pub free_bytes: AtomicU64,
    /// Once set, nobody waits for space.
    pub is_stopping: AtomicBool,
}

impl Space {
    /// How much more may be sent. It falls below 0 as acknowledgements and releases go on.
    #[inline]
    pub fn room(&self) -> i64 {
        self.sends_end.load(Relaxed) - self.position.load(Relaxed) as i64
    }

    /// What the files hold once there is no room.
    pub fn capacity(&self) -> u64 {
        self.capacity.load(Relaxed)
    }

    pub fn urgency(&self) -> Urgency {
        match (self.room().max(0) as u64, self.capacity()) {
            (room, capacity) if room <= capacity / 32 => Urgency::Full,
            (room, capacity) if room <= capacity / 6 => Urgency::Tight,
            _ => Urgency::Plenty,
        }
    }

    /// What a new file can take if the reserve is given up for it.
    pub fn available_bytes(&self) -> u64 {
        self.free_bytes.load(Relaxed) + self.reserve_bytes.load(Relaxed)
    }
}

impl Common {
    /// What the data directory's files take.
    pub fn used_bytes(&self) -> u64 {
        self.layout.extent().1 + self.space.index_bytes.load(Relaxed) + self.space.reserve_bytes.load(Relaxed)
    }

    /// Whether the room is so far gone that only what frees space may be logged.
    pub fn is_out_of_space(&self) -> bool {
        self.space.room() < -(self.sizes.segment as i64 / 8)
    }

    /// Measures the indexes, which means a look at each of their files.
    pub async fn measure_indexes(&self) -> Result<()> {
        self.space.index_bytes.store(self.disk.folder_bytes(index::FOLDER).await?, Relaxed);
        Ok(())
    }

    /// Works out the room that is left.
    pub async fn measure(&self) -> Result<()> {
        let (space, segment) = (&self.space, self.sizes.segment as i64);
        // A segment that is being made then counts twice at worst, and never not at all.
        let (end, log_bytes) = self.layout.extent();
        space.free_bytes.store(self.disk.volume().await?.free_bytes, Relaxed);
        let position = space.position.load(Relaxed) as i64;
        let ahead = (end as i64 - position).max(0);
        let occupied = (log_bytes + space.index_bytes.load(Relaxed)) as i64 - ahead;
        // Half a segment is always allocated ahead, and is left to acknowledgements.
        let by_volume = self.spare_bytes() + ahead - segment * 5 / 8 - self.sizes.in_flight as i64;
        let by_limit = self.config.disk_limit.map(|limit| limit.min(i64::MAX as u64) as i64);
        let by_limit =
            by_limit.map_or(i64::MAX, |limit| limit - occupied - LIMIT_SEGMENTS_KEPT as i64 * segment);
        let room = by_volume.min(by_limit);
        space.sends_end.store(position + room, Relaxed);
        space.capacity.store((occupied + room).max(0) as u64, Relaxed);
        Ok(())
    }

    /// What is free on the volume beyond the reserve, whether that is in its file or not.
    pub fn spare_bytes(&self) -> i64 {
        self.space.available_bytes().min(i64::MAX as u64 / 2) as i64 - self.sizes.reserve as i64
    }

    /// Gives up the reserve, after a file could not be made.
    pub async fn note_no_space(&self) -> Result<()> {
        if self.space.reserve_bytes.swap(0, Relaxed) > 0 {
            tracing::warn!("the volume is full; giving up the reserve, so that consumers can go on");
            // The keeper may be making it again.
            self.disk.remove_if_there(RESERVE_FILE_NAME).await?;
        }
        self.measure().await
    }

    /// Has `make` make a file, and again for as long as there is no space for it and the broker runs.
    pub async fn patiently<T>(&self, make: impl AsyncFn() -> Result<T>) -> Result<T> {
        for tries in 0u64.. {
            match make().await {
                Err(cause)
                    if cause.is_no_space() && (tries == 0 || !self.space.is_stopping.load(Relaxed)) =>
                {
                    (tries == 2).then(|| tracing::warn!("waiting for space: {cause}"));
                    self.note_no_space().await?;
                }
                made => return made,
            }
            runtime::sleep(RETRY_PAUSE * u32::from(tries > 0)).await;
        }
        unreachable!("the tries do not run out")
    }

    /// Makes the segment at `base`. On a volume that is nearly full it is a small one.
    pub async fn make_segment(&self, log: LogId, base: u64, bytes_min: u64) -> Result<Segment> {
        let make = async || {
            let size = (self.spare_bytes().max(0) as u64).max(self.sizes.reserve / 8).min(self.sizes.segment);
            Segment { base, size: round_up(size.max(bytes_min) as usize) as u64 }
                .create(&*self.disk, log)
                .await
        };
        let segment = self.patiently(make).await?;
        self.layout.put(segment.into());
        self.measure().await.map(|()| segment)
    }
}
