//! The native protocol's codec, shared by the broker and the client. `docs/protocol.md` is its reference.

mod frame;
mod messages;
mod outbound;

pub use frame::{GREETING_BYTES, LENGTH_BYTES, VERSION, frame_len, greeting, parse_greeting, read_frame};
pub use messages::{Fetch, Reply, Request, TopicRef};
pub use outbound::Outbound;
