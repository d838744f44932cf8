//! The snapshot: the state at one position, restated so that the records before it that made it can go.
//!
//! It has all but the messages, which stay in the files before that position. It is part of the log, not a cache.

use super::segment::{FOLDER, FORMAT};
use super::{Log, LogId, Tip};
use crate::model::codec::{Encode, Reader, encoded};
use crate::store::disk::Disk;
use crate::store::{Damage, Result, StoreError};
use bytes::Bytes;

pub const FILE_NAME: &str = "snapshot";
const MAGIC: u64 = u64::from_le_bytes(*b"ringmqsn");

encoded! {
    #[derive(Clone, Debug)]
    pub struct Snapshot {
        pub tip: Tip,
        /// The state of each shard of the time.
        pub parts: Vec<Bytes>,
    }
}

impl Snapshot {
    /// The snapshot that the log's thinned files rest on, or `None` if it has none of those.
    pub async fn load(log: &Log) -> Result<Option<Self>> {
        let Some(thinned_at) = log.thinned_at() else { return Ok(None) };
        Self::read(&*log.disk, log.id, thinned_at).await.map(Some)
    }

    pub fn name() -> String {
        format!("{FOLDER}/{FILE_NAME}")
    }

    /// The published one, which must be of this `log` and late enough for files that were `thinned_at`.
    pub async fn read(disk: &dyn Disk, log: LogId, thinned_at: u64) -> Result<Self> {
        let path = disk.path(&Self::name());
        let Some(bytes) = disk.read_whole(FOLDER, FILE_NAME).await? else {
            return Err(StoreError::MissingSegment { path });
        };
        let corrupt = |damage| Self::corrupt(&*disk, damage);
        let ((magic, format), (checksum, content)): ((u64, u32), (u32, Bytes)) =
            Reader::sharing(&bytes).read().map_err(|_| corrupt(Damage::Snapshot))?;
        if magic == MAGIC && format > FORMAT {
            return Err(StoreError::NewerFormat { path, found: format, known: FORMAT });
        }
        let whole = (magic, checksum) == (MAGIC, crc32fast::hash(&content));
        let snapshot: Option<Self> = Reader::sharing(&content).read_last().ok().filter(|_| whole);
        match snapshot.ok_or_else(|| corrupt(Damage::Snapshot))? {
            snapshot if snapshot.tip.log == log && snapshot.tip.position >= thinned_at => Ok(snapshot),
            _ => Err(corrupt(Damage::Misplaced)),
        }
    }

    pub fn corrupt(disk: &dyn Disk, damage: Damage) -> StoreError {
        StoreError::Corrupt { path: disk.path(&Self::name()), byte: 0, damage }
    }

    /// Replaces the published snapshot. The log must be durable up to its tip.
    pub async fn publish(&self, disk: &dyn Disk) -> Result<()> {
        disk.publish(FOLDER, FILE_NAME, &self.file_content(), 0).await
    }

    pub fn file_content(&self) -> Bytes {
        let content = self.encoded();
        ((MAGIC, FORMAT), (crc32fast::hash(&content), content)).encoded()
    }
}
