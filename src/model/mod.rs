//! The vocabulary that every other layer shares: ids, messages, limits and errors.
//!
//! Nothing here does I/O or depends on another layer.

mod attribute;
mod batch;
pub mod codec;
mod error;
mod filter;
mod group;
mod ids;
mod labels;
mod lease;
pub mod limits;
mod lookup;
mod message;
mod name;
mod parking;
mod retention;
mod status;

pub use attribute::{Attribute, Compression};
pub use batch::{Batch, BatchBuilder, Messages, StoredBatch};
pub use error::{Error, ErrorCode, Outcome, Result};
pub use filter::{Filter, tag_bit};
pub use group::{
    Assignment, DEAD_LETTER_TOPIC_PREFIX, GroupChange, GroupQueue, GroupSettings, GroupStatus, GroupTopic,
    Joiner, MemberStatus, Mode, QueueOffset, RETRY_TOPIC_PREFIX, Subscription,
};
pub use ids::{GroupId, MemberId, MessageId, QueueId, Sequence, Start, Timestamp, TopicId, queue_for_key};
pub use labels::Labels;
pub use lease::{
    Cause, DeadLetterCursor, DeadLetters, Lease, Leased, Origin, QueueBatch, Span, Suspects, Verdict,
};
pub use lookup::{Found, FoundPlace, GroupStanding, Lookup, Standing};
pub use message::{Message, MessageView};
pub use name::Name;
pub use parking::{Fate, LevelCount, ParkedCounts, Placed, Ticket, Transaction, When};
pub use retention::{DiskUse, GroupUse, Retention, TopicUse};
pub use status::{
    Appended, BrokerStatus, Fetched, FlushMode, LogCounters, QueueRange, Topic, TopicChange, TopicStatus,
};
