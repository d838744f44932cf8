//! RocketMQ's Remoting protocol, for a run against either broker.
//!
//! `session` prepares and cleans up. `translator` carries the load: `requests` writes it as the Java client
//! does, and `replies` reads the answers.

mod keys;
mod replies;
mod requests;
mod session;
mod socket;
mod translator;

pub use requests::ENTRY_OVERHEAD_BYTES_MAX;
pub use session::Session;
pub use translator::Translator;

use crate::model::{Error, ErrorCode};
use crate::wire::remoting::Command;

/// The application property in which a flow's stamp travels, since `UNIQ_KEY` has no room for it.
const STAMP: &str = "STAMP";

/// The error in a reply that reports no success.
fn refusal(reply: &Command) -> Error {
    let remark = if reply.remark.is_empty() { "no reason given" } else { &reply.remark };
    let message = format!("the broker answered with code {}: {remark}", reply.code);
    Error::new(ErrorCode::Invalid, message)
}
