//! Which file has which positions. Every position up to the log's end is in exactly one.

use super::segment::{self, FOLDER};
use super::{Segment, thin};
use crate::store::disk::{BLOCK_BYTES, Disk};
use crate::store::{Damage, Result, StoreError};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

/// One file of the log: a whole segment, or what is left of some.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LogFile {
    pub base: u64,
    pub end: u64,
    /// Its size on disk.
    pub bytes: u64,
    /// If it is thinned: the position of the snapshot that says why the rest is gone.
    pub thinned_at: Option<u64>,
}

impl From<Segment> for LogFile {
    fn from(segment: Segment) -> Self {
        Self { base: segment.base, end: segment.end(), bytes: segment.size, thinned_at: None }
    }
}

impl LogFile {
    /// The segment that it is, unless it is thinned.
    pub fn whole(&self) -> Option<Segment> {
        self.thinned_at.is_none().then_some(Segment { base: self.base, size: self.end - self.base })
    }

    /// Whether it is a thinned file with no record.
    pub fn is_empty(&self) -> bool {
        self.bytes <= BLOCK_BYTES as u64
    }

    pub fn name(&self) -> String {
        format!("{FOLDER}/{}", self.file_name())
    }

    pub fn file_name(&self) -> String {
        match self.thinned_at {
            None => segment::file_name(self.base),
            Some(_) => thin::file_name(self.base..self.end),
        }
    }

    /// The error for `damage` at a `byte` of the file.
    pub fn corrupt(&self, disk: &dyn Disk, byte: u64, damage: Damage) -> StoreError {
        StoreError::Corrupt { path: disk.path(&self.name()), byte, damage }
    }
}

/// The log's files, in order. All cores share it, and only a read from disk looks at it.
#[derive(Debug, Default)]
pub struct Layout(RwLock<Vec<LogFile>>);

impl Layout {
    fn read(&self) -> RwLockReadGuard<'_, Vec<LogFile>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn files(&self) -> Vec<LogFile> {
        self.read().clone()
    }

    pub fn file_at(&self, position: u64) -> Option<LogFile> {
        let files = self.read();
        files.get(files.partition_point(|file| file.end <= position)).copied()
    }

    /// The position after the last file, and what they all take on disk.
    pub fn extent(&self) -> (u64, u64) {
        let files = self.read();
        (files.last().map_or(0, |last| last.end), files.iter().map(|file| file.bytes).sum())
    }

    /// Adds `file`, in place of any that it covers.
    pub fn put(&self, file: LogFile) {
        let mut files = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let first = files.partition_point(|other| other.end <= file.base);
        let after = files.partition_point(|other| other.base < file.end);
        files.splice(first..after, [file]);
    }

    /// Has `open` open the file with `position`, and again if thinning replaces that file meanwhile.
    pub async fn open<T>(&self, position: u64, open: impl AsyncFn(LogFile) -> Result<T>) -> Result<T> {
        loop {
            let file = self.file_at(position).ok_or(StoreError::Expired { position })?;
            match open(file).await {
                Err(_) if self.file_at(position) != Some(file) => {}
                opened => return opened,
            }
        }
    }
}
