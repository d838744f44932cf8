//! The commit log: segments of frames of records.
//!
//! Invariants:
//! - A position names one byte for ever, and a block that holds acknowledged bytes is never rewritten.
//! - Frames form a chain, so nothing that recovery cut can become valid again.
//! - A segment is durable before the one before it is closed, and closed durably before it gets a frame.
//! - Every frame vouches for the position that was durable when it was made. Damage below a vouched
//!   position is corruption; damage above every one is a torn tail.
//! - Every position is in one file. A thinned file is durable before those that it covers are removed, and the
//!   snapshot before any thinned file that rests on it.

mod appender;
mod directory;
mod files;
mod frame;
mod layout;
mod reader;
mod runway;
mod scanner;
mod segment;
mod snapshot;
mod spans;
mod submission;
mod thin;
mod walk;

pub use appender::{Appender, Written};
pub use directory::{Log, current};
pub use files::LogFiles;
pub use frame::{FrameKind, HEADER_BYTES as FRAME_HEADER_BYTES, Header, LogId, Tip};
pub use layout::{Layout, LogFile};
pub use reader::{Loaded, LogReader};
pub use scanner::{Scanned, Scanner};
pub use segment::{FOLDER, FORMAT, SEGMENT_BYTES_MAX, Segment};
pub use snapshot::{FILE_NAME as SNAPSHOT_FILE_NAME, Snapshot};
pub use spans::Span;
pub use submission::Submission;
pub use thin::{Stretch, ThinFile, ThinWriter};
pub use walk::Walk;

#[cfg(any(test, fuzzing))]
pub mod formats {
    pub use super::frame::{HEADER_BYTES, Header as FrameHeader};
    pub use super::thin::ThinFile;
}
