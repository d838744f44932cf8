//! The checkpoint: every shard's state at one log position, so that a restart replays only what follows.

use super::Result;
use super::disk::{Access, Disk, round_up};
use super::index::{FOLDER, Generation};
use super::log::{Log, Tip};
use crate::model::codec::{Encode, Reader, encoded};
use bytes::Bytes;

pub const FILE_NAME: &str = "checkpoint";
/// Raised whenever the checkpoint, a shard's part or a run changes shape. Other versions are rebuilt.
const VERSION: u32 = 1;

encoded! {
    #[derive(Clone, Debug)]
    pub struct Checkpoint {
        /// The log is durable, indexed and applied up to here.
        pub tip: Tip,
        pub generations: Vec<Generation>,
        /// The state of each shard of the time.
        pub parts: Vec<Bytes>,
    }
}

impl Checkpoint {
    /// The published checkpoint, or an empty one at the log's origin if there is none that can be used.
    pub async fn load(log: &Log) -> Result<Self> {
        if log.disk.list(FOLDER).await?.iter().any(|name| name == FILE_NAME) {
            let file = log.disk.open(&format!("{FOLDER}/{FILE_NAME}"), Access::Read).await?;
            let bytes = file.read(0, round_up(file.size().await? as usize + 1)).await?;
            if let Some(checkpoint) = Self::parse(&bytes).filter(|checkpoint| checkpoint.tip.log == log.id) {
                log.confirm(&checkpoint.tip).await?;
                return Ok(checkpoint);
            }
            tracing::warn!("the checkpoint cannot be used; rebuilding the indexes from the log");
        }
        Ok(Self { tip: log.origin(), generations: Vec::new(), parts: Vec::new() })
    }

    fn parse(bytes: &Bytes) -> Option<Self> {
        let ((version, checksum), content): ((u32, u32), Bytes) = Reader::sharing(bytes).read().ok()?;
        let whole = version == VERSION && checksum == crc32fast::hash(&content);
        whole.then(|| Reader::sharing(&content).read_last().ok())?
    }

    /// Replaces the published checkpoint. The log and the runs must be durable up to its tip.
    pub async fn publish(self, disk: &dyn Disk) -> Result<()> {
        let content = self.encoded();
        disk.publish(FOLDER, FILE_NAME, &((VERSION, crc32fast::hash(&content)), content).encoded(), 0).await
    }
}
