//! The checkpoint: every shard's state at one log position, so that a restart replays only what follows.

use super::Result;
use super::disk::Disk;
use super::index::{FOLDER, Generation};
use super::log::{Log, Snapshot, Tip};
use crate::model::codec::{Encode, Reader, encoded};
use bytes::Bytes;

pub const FILE_NAME: &str = "checkpoint";
/// Raised whenever the checkpoint, a shard's part or a run changes shape. Other versions are rebuilt.
const VERSION: u32 = 2;

encoded! {
    #[derive(Clone, Debug)]
    pub struct Checkpoint {
        /// The log is durable, indexed and applied up to here.
        pub tip: Tip,
        /// In order. Those of which thinning has left nothing are absent.
        pub generations: Vec<Generation>,
        pub next_generation: u32,
        /// One for each shard of the time.
        pub parts: Vec<Part>,
    }

    #[derive(Clone, Debug, Default)]
    pub struct Part {
        /// What the log has stated. A snapshot is this alone.
        pub state: Bytes,
        /// Where that is in the runs. Empty if they are yet to be made.
        pub index: Bytes,
        /// What its queues' records and its parked ones take in the log.
        pub held_bytes: u64,
    }
}

impl Part {
    /// A snapshot's, which have no indexes.
    pub fn all_of(snapshot: &Snapshot) -> Vec<Self> {
        snapshot.parts.iter().map(|state| Self { state: state.clone(), ..Self::default() }).collect()
    }
}

impl Checkpoint {
    /// The published checkpoint, if there is one that can be used.
    pub async fn load(log: &Log) -> Result<Option<Self>> {
        let Some(bytes) = log.disk.read_whole(FOLDER, FILE_NAME).await? else { return Ok(None) };
        let fits = |it: &Self| it.tip.log == log.id && it.tip.position >= log.thinned_at().unwrap_or(0);
        let mut checkpoint = Self::parse(&bytes).filter(fits);
        match &mut checkpoint {
            Some(checkpoint) => {
                log.confirm(&checkpoint.tip).await?;
                checkpoint.generations.retain(|it| !log.file_at(it.start).is_ok_and(|file| file.is_empty()));
            }
            None => tracing::warn!("the checkpoint cannot be used; rebuilding the indexes from the log"),
        }
        Ok(checkpoint)
    }

    /// What a log has without one: its snapshot, or else its origin. Nothing before the tip is indexed.
    pub async fn unindexed(log: &Log) -> Result<Self> {
        let snapshot = match Snapshot::load(log).await? {
            Some(snapshot) => log.confirm(&snapshot.tip).await.map(|()| snapshot)?,
            None => Snapshot { tip: Tip::origin(log.id, log.segment_at(0)?), parts: Vec::new() },
        };
        let (tip, parts) = (snapshot.tip, Part::all_of(&snapshot));
        Ok(Self { tip, generations: Vec::new(), next_generation: 0, parts })
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot { tip: self.tip, parts: self.parts.iter().map(|part| part.state.clone()).collect() }
    }

    pub fn parse(bytes: &Bytes) -> Option<Self> {
        let ((version, checksum), content): ((u32, u32), Bytes) = Reader::sharing(bytes).read().ok()?;
        let whole = version == VERSION && checksum == crc32fast::hash(&content);
        whole.then(|| Reader::sharing(&content).read_last().ok())?
    }

    /// Replaces the published checkpoint. The log and the runs must be durable up to its tip.
    pub async fn publish(&self, disk: &dyn Disk) -> Result<()> {
        let content = self.encoded();
        disk.publish(FOLDER, FILE_NAME, &((VERSION, crc32fast::hash(&content)), content).encoded(), 0).await
    }
}
