//! Reading messages.

mod builder;
mod offset;
mod prefetch;
mod received;

pub use builder::ConsumerBuilder;
pub use offset::OffsetConsumer;
pub use received::{Received, ReceivedBatch};
