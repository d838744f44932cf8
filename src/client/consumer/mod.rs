//! Reading messages: by lease, through a handler, or by offset.

pub(super) mod blocking;
mod builder;
mod handler;
mod lease;
mod offset;
mod parts;
mod received;
mod session;

pub use builder::ConsumerBuilder;
pub use handler::{Failure, Halt, OnFailure, Reject, Shutdown};
pub use lease::{Job, LeaseConsumer, LeasedBatch, LeasedMessage};
pub use offset::OffsetConsumer;
pub use received::{Received, ReceivedBatch};
