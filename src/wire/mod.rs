//! The protocols' codecs, shared by the broker and its clients: the native one, whose reference is
//! `docs/protocol.md`, and RocketMQ's [`remoting`].

mod frame;
mod messages;
mod outbound;
pub mod remoting;

pub use frame::{GREETING_BYTES, LENGTH_BYTES, VERSION, frame_len, greeting, parse_greeting, read_frame};
pub use messages::{Fetch, Reply, Request, TopicRef};
pub use outbound::Outbound;
