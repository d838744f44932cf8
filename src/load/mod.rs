//! The load generator: drives any broker over its protocol, and measures, verifies and reports.
//!
//! [`run()`] takes [`Settings`] and returns a [`Run`]. Inside, a workload is a set of *roles* (`producer`,
//! `reader`, `follower`, `leaser`, `retrier`), each on a connection of its own. A role says what to ask and
//! what a reply means; `lane` paces it, `crew` runs lanes on threads and watches them, and `tally` holds what
//! they measured. `target` is the seam behind which the protocol is the native one or `remoting`.
//! `docs/bench.md` describes the method.

mod admin;
mod chart;
mod crew;
mod error;
mod follower;
mod lane;
mod latency;
mod leaser;
mod member;
mod payload;
mod producer;
mod reader;
mod remoting;
mod report;
mod retrier;
mod run;
mod saved;
mod schedule;
mod selection;
mod settings;
mod tally;
mod target;
mod verify;
mod window;

pub use chart::{Bars, Heading};
pub use crew::{Direction, Observer, Phase, Progress};
pub use error::{Error, Result};
pub use latency::{Latency, Percentiles, format_nanos};
pub use report::{Backlog, Bottleneck, BrokerWork, Findings, Generator, Report, Run, Timers};
pub use run::run;
pub use saved::{Labelled, OutputFolder, read_runs};
pub use settings::{FilterKind, PERIOD_MAX, Particulars, Protocol, Settings, Workload};
pub use verify::Verdict;
