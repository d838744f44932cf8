//! What is on disk: the commit log, and the indexes and checkpoints that are derived from it.
//!
//! `docs/storage.md` is the reference for the formats. Start with [`record`], then [`log`].

pub mod checkpoint;
pub mod disk;
mod error;
pub mod fact;
pub mod index;
pub mod log;
pub mod offline;
pub mod record;

pub use error::{Damage, StoreError};

/// Holds space that is given up when the volume is full, so that more can be freed.
pub const RESERVE_FILE_NAME: &str = "reserve";

pub type Result<T, E = StoreError> = std::result::Result<T, E>;
