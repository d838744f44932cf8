use std::{io, path::PathBuf};

/// Why a data directory cannot be opened, read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message describes its variant and fields")]
pub enum StoreError {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} is corrupt at byte {byte}: {damage}; `ringmq store repair` says what was there, and can set it aside", path.display())]
    Corrupt { path: PathBuf, byte: u64, damage: Damage },
    #[error("{} is missing from the log; restore it from a backup, or see `ringmq store repair`", path.display())]
    MissingSegment { path: PathBuf },
    #[error("the record at position {position} has expired")]
    Expired { position: u64 },
    #[error("{} is in use by another broker; stop that one, or choose another --data-dir", path.display())]
    Locked { path: PathBuf },
    #[error("{} holds {found:?}, which is not ringmq's; choose an empty or new --data-dir", path.display())]
    Foreign { path: PathBuf, found: String },
    #[error(
        "{} holds RocketMQ's own store, which ringmq cannot read and has not touched; choose an empty or new \
         --data-dir, and see docs/migration.md for the messages in it",
        path.display()
    )]
    RocketMqStore { path: PathBuf },
    #[error("{} has storage format {found}, and this release reads up to {known}; upgrade ringmq", path.display())]
    NewerFormat { path: PathBuf, found: u32, known: u32 },
    #[error("the file system of {} lacks O_DIRECT; put --data-dir on one that has it, such as ext4 or XFS", path.display())]
    NoDirectIo { path: PathBuf },
}

/// What is wrong with stored bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message describes its variant")]
pub enum Damage {
    #[error("the segment's header is damaged")]
    SegmentHeader,
    #[error("the segment belongs to another log or position")]
    Misplaced,
    #[error("the file ends early")]
    Shortened,
    #[error("the frame's header is damaged")]
    FrameHeader,
    #[error("the frame's records do not match its checksum")]
    FrameChecksum,
    #[error("the record's header is damaged")]
    RecordHeader,
    #[error("the record's messages do not match their checksum")]
    RecordBody,
    #[error("the record is not the one that the index names")]
    WrongRecord,
    #[error("the index page is damaged")]
    IndexPage,
    #[error("the thinned file's list of its records is damaged")]
    Directory,
    #[error("the snapshot is damaged")]
    Snapshot,
}

impl StoreError {
    /// The file, if the fault is that a part of one cannot be had.
    pub(crate) fn unreadable_file(&self) -> Option<&PathBuf> {
        match self {
            Self::Corrupt { path, .. } | Self::Io { action: "read", path, .. } => Some(path),
            _ => None,
        }
    }

    /// For a file that can be done without.
    pub(crate) fn unless_no_space(self) -> Result<(), Self> {
        if self.is_no_space() { Ok(()) } else { Err(self) }
    }

    /// Whether it failed for lack of space, so that it may work later.
    pub fn is_no_space(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        // What a failed sync has dropped is not known, whatever its cause.
        matches!(self, Self::Io { action, cause, .. }
            if matches!(cause.kind(), StorageFull | QuotaExceeded) && *action != "sync")
    }
}
