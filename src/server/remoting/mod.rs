//! RocketMQ's Remoting protocol, translated into the broker's operations. `docs/rocketmq.md` says how it differs.
//!
//! A [`Session`] is one connection, an [`Office`] is one shard's sessions, and a [`Front`] is what all shards share.

mod admin;
mod assignment;
mod directory;
mod held_sends;
mod incoming;
mod members;
mod office;
mod outgoing;
mod pop;
mod pull;
mod refusal;
mod request_reply;
mod seats;
mod send;
mod send_back;
mod send_header;
mod session;
mod subscription;
mod topics;
mod transactions;

pub use office::{Front, Identity, Office};
pub use session::Session;

#[cfg(any(test, fuzzing))]
pub use {incoming::Envelope, subscription::Heartbeat};
