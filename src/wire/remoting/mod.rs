//! RocketMQ's Remoting protocol: its frames, codes and message layouts. All integers are big-endian.

pub mod codes;
mod command;
mod cursor;
mod fields;
mod header;
mod messages;
pub mod properties;
pub mod routes;

pub use command::{Command, FRAME_BYTES_MAX, VERSION, frame_len};
pub use fields::Fields;
pub use messages::{BatchEntry, OffsetId, StoredMessage, flags};
