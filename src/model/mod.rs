//! The vocabulary that every other layer shares: ids, messages, limits and errors.
//!
//! Nothing here does I/O or depends on another layer.

mod batch;
pub mod codec;
mod error;
mod ids;
pub mod limits;
mod message;
mod name;
mod status;

pub use batch::{Batch, BatchBuilder, Messages, StoredBatch};
pub use error::{Error, ErrorCode, Outcome, Result};
pub use ids::{GroupId, MessageId, QueueId, Sequence, Start, Timestamp, TopicId, queue_for_key};
pub use message::{Message, MessageView};
pub use name::Name;
pub use status::{
    Appended, BrokerStatus, Fetched, FlushMode, GroupQueue, GroupStatus, LogCounters, QueueOffset,
    QueueRange, Subscription, Topic, TopicStatus,
};
