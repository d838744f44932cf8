//! Broker logic: state machines that do no I/O and read no clock.
//!
//! A decision looks at applied plus pending state and returns the [`Fact`](crate::store::record::Fact)s to
//! log. [`State::apply`] is the one path by which committed facts, live or replayed, become what readers
//! see. Start with [`State`].

mod catalog;
mod pacer;
mod queue;
mod state;
mod streams;

pub use catalog::{Catalog, check_queue};
pub use pacer::{FRAME_BYTES_MAX, Pace, Pacer, Waiting};
pub use queue::Move;
pub use state::{Audience, Changed, SETTINGS_SHARD, State};
