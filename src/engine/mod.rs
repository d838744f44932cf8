//! The cores: one thread for each shard and one for the writer, and all the I/O that they do.
//!
//! Shards own the queues and serve connections; the writer owns the log's end. They share no mutable state
//! on the data path, and talk in batches over the channels in [`links`]. A protocol gets a [`Shard`] and
//! calls the [`operations`] on it.

mod clock;
mod config;
mod cores;
mod errands;
mod error;
mod host;
mod keeper;
mod links;
mod local;
mod memory;
pub mod offline;
mod operations;
mod remoting_config;
mod shard;
mod space;
mod threads;
mod watchdog;
mod writer;

pub use clock::ClockOffset;
pub use config::Config;
pub use cores::Stopper;
#[cfg(test)]
pub use cores::assemble;
pub use error::ServerError;
pub use local::{Credit, Permit, Signal, timeout};
pub use operations::{Located, Membership, Pulled, Reading, Resume, SendBack, Stored};
pub use remoting_config::{Listen, RemotingConfig};
pub use shard::{Read, Shard};
pub use threads::{Engine, Plan};
