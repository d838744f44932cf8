//! The one way to reach the disk, so that tests run the shipped code on a disk that loses power.
//!
//! Assumed of a disk: a write may tear at any sector, and unsynced writes and directory changes may be
//! lost in any combination; a rename is atomic; what was synced stays, or is damaged detectably.

mod blocks;
mod direct;
mod draft;
mod lent;
mod simulated;

pub use blocks::{BLOCK_BYTES, Blocks, round_up};
pub use direct::{DirectDisk, DirectoryLock};
pub use draft::Draft;
pub use lent::free_returned;
pub use simulated::SimulatedDisk;

use super::{Result, StoreError};
use async_trait::async_trait;
use bytes::Bytes;
use std::{io::ErrorKind, path::PathBuf, rc::Rc};

/// Ends the name of a file that is not yet complete. Such files are removed at start.
pub const PARTIAL_SUFFIX: &str = ".partial";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Makes the file, or empties it.
    Create,
    /// A completed write is durable after [`File::sync`].
    Write,
    /// A completed write is durable.
    WriteThrough,
}

/// The file system that has a data directory.
#[derive(Clone, Copy, Debug)]
pub struct Volume {
    pub total_bytes: u64,
    /// What an ordinary user may still fill.
    pub free_bytes: u64,
}

/// A data directory. Names are relative to it, and `""` is the directory itself.
#[async_trait(?Send)]
pub trait Disk: Send + Sync {
    /// How errors name a file.
    fn path(&self, name: &str) -> PathBuf;
    async fn open(&self, name: &str, access: Access) -> Result<Rc<dyn File>>;
    async fn list(&self, folder: &str) -> Result<Vec<String>>;
    async fn create_folder(&self, folder: &str) -> Result<()>;
    async fn rename(&self, from: &str, to: &str) -> Result<()>;
    async fn remove(&self, name: &str) -> Result<()>;
    /// Makes the folder's entries durable.
    async fn sync_folder(&self, folder: &str) -> Result<()>;
    /// The sum of the sizes of the folder's files.
    async fn folder_bytes(&self, folder: &str) -> Result<u64>;
    async fn volume(&self) -> Result<Volume>;
}

/// An open file. Offsets and lengths are multiples of [`BLOCK_BYTES`].
#[async_trait(?Send)]
pub trait File {
    async fn size(&self) -> Result<u64>;
    /// Reserves space and sets the size. The new part reads as zeros.
    async fn allocate(&self, size: u64) -> Result<()>;
    /// The first block at or after `offset` that may ever have been written.
    async fn next_data(&self, offset: u64) -> Result<Option<u64>>;
    /// Comes back short only at the end of the file.
    async fn read(&self, offset: u64, length: usize) -> Result<Bytes>;
    /// Writes all of `blocks`, and hands them back for sharing.
    async fn write(&self, offset: u64, blocks: Blocks) -> Result<Bytes>;
    async fn sync(&self) -> Result<()>;
}

impl dyn Disk + '_ {
    pub async fn remove_if_there(&self, name: &str) -> Result<()> {
        match self.remove(name).await {
            Err(StoreError::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    /// All of a file, if it exists.
    pub async fn read_whole(&self, folder: &str, name: &str) -> Result<Option<Bytes>> {
        if !self.list(folder).await?.iter().any(|found| found == name) {
            return Ok(None);
        }
        self.read_file(&format!("{folder}/{name}")).await.map(Some)
    }

    pub async fn read_file(&self, name: &str) -> Result<Bytes> {
        let file = self.open(name, Access::Read).await?;
        file.read(0, round_up(file.size().await? as usize + 1)).await
    }
}
