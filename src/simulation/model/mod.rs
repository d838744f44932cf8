//! What clients have asked and been told, and what the broker may therefore still show them.
//!
//! It shares no code with `broker`, and sees only requests and replies. A request that was not answered may or
//! may not have taken effect, so the model is told before a request what it may do, and after the reply what it
//! has done. Whatever contradicts that panics.

mod groups;
mod leases;
mod sends;
mod time;
mod topics;

pub use groups::{Group, Style};
pub use leases::{Delivery, Request};
pub use sends::{Draft, SendId};

use crate::model::{Name, TopicId};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Default)]
pub struct Model {
    pub time: time::Time,
    topics: BTreeMap<TopicId, topics::Topic>,
    sends: Vec<sends::Send>,
    pub groups: Vec<Group>,
    pub rules: Rules,
}

/// The broker's settings, which hold for a whole run.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub levels: Vec<Duration>,
    pub retention: Duration,
    pub has_size_bound: bool,
    /// Whether lack of space may expire consumed messages early.
    pub has_small_disk: bool,
    pub idempotency_window: Duration,
}

impl Model {
    /// Something that the broker still owes, once every consumer acknowledges all that it gets.
    pub fn debt(&self) -> Option<String> {
        self.unreleased().or_else(|| self.groups.iter().find_map(|group| self.unconsumed(group)))
    }
}

pub fn name(text: &str) -> Name {
    text.parse().expect("the simulation's names are valid")
}
