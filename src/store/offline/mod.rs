//! Reading, mending and copying a log from outside its broker. Nothing here knows what a fact means.
//!
//! An [`Inventory`] says which file should have which positions. A [`Survey`] reads every sound record, goes on
//! past damage, and notes each [`Flaw`]. [`rewrite`] puts new files in place of those that have one.

pub mod backup;
pub mod caches;
mod flaw;
mod inventory;
pub mod rewrite;
mod salvage;
mod survey;
mod thinned;
mod whole;

pub use flaw::{Flaw, Remnant};
pub use inventory::{Inventory, Presence, Slot};
pub use survey::Survey;

/// How much is read or written at once.
const STEP_BYTES: usize = 1 << 20;
/// More than any frame or chunk.
const AREA_BYTES_MAX: u64 = 64 << 20;
