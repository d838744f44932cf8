//! Broker logic: state machines that do no I/O and read no clock.
//!
//! A decision looks at applied plus pending state, and passes the [`Fact`]s that it makes to a [`Log`].
//! [`State::apply`] is the one path by which committed facts, live or replayed, become what readers see.
//! Start with [`State`], which is one shard's. The writer has a [`Pacer`] and a [`Schedule`].

mod catalog;
mod meter;
mod once;
mod pacer;
mod parked;
mod progress;
mod queue;
mod reclaim;
mod rosters;
mod rules;
mod schedule;
mod state;
mod streams;

pub use catalog::{Catalog, Need, OPERATOR, check_queue, retry_topic_name, within};
pub use meter::{FlowFigures, GROUP_PERIODS_MS, Meters, Rate};
pub use pacer::{FRAME_BYTES_MAX, Pace, Pacer, Waiting};
pub use reclaim::{Estimates, Job, Urgency};
pub use rosters::{RosterKey, Rosters};
pub use rules::{Now, Rules};
pub use schedule::{Mark, Schedule};
pub use state::{
    Accepted, Ask, Audience, Backlog, Changed, Cut, Failure, Holder, Holdings, Move, POPPERS, Passed, Pick,
    SETTINGS_SHARD, Scope, Send, State, Terms, is_readable,
};

use crate::store::{fact::Fact, record::Body};

/// Takes the records of one decision, which commit together or not at all.
pub type Log<'a> = &'a mut dyn FnMut(&Fact, Body);

/// Given sizes in turn, says whether each is taken: every one is that starts within `bytes_max`.
pub fn budget(bytes_max: usize) -> impl FnMut(usize) -> bool {
    let mut end = 0;
    move |size| {
        end += size;
        end - size < bytes_max
    }
}
