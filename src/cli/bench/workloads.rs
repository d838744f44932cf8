//! The flags of each workload.

use super::args::{Load, Shape};
use super::single;
use crate::load::{FilterKind, PERIOD_MAX, Particulars, Protocol, Settings, Workload};
use anyhow::Result;
use bytesize::ByteSize;
use humantime::parse_duration;
use std::time::Duration;

const TIMER_WAIT_DEFAULT: Duration = Duration::from_secs(5);
const PARK_WAIT_DEFAULT: Duration = Duration::from_hours(24);

#[derive(Debug, clap::Args)]
pub struct Sending {
    #[command(flatten)]
    load: Load,
    /// End early after sending this much [default: 8GiB, or no limit with --duration; 512MiB of unpaced retries]
    #[arg(long, value_name = "SIZE")]
    max_data: Option<ByteSize>,
    #[command(flatten)]
    run: single::Args,
}

impl Sending {
    pub fn run(self, task: (Protocol, Workload), particulars: Particulars) -> Result<()> {
        self.run.run(self.load.settings(task, self.max_data, particulars))
    }
}

#[derive(Debug, clap::Args)]
pub struct Reading {
    #[command(flatten)]
    load: Load,
    /// The backlog to fill if the topics are empty
    #[arg(long, value_name = "SIZE", default_value = "2GiB")]
    backlog: ByteSize,
    #[command(flatten)]
    run: single::Args,
}

impl Reading {
    pub fn run(self, task: (Protocol, Workload), particulars: Particulars) -> Result<()> {
        self.run.run(self.load.settings(task, Some(self.backlog), particulars))
    }
}

#[derive(Debug, clap::Args)]
pub struct Retry {
    /// How long a failed message waits
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = parse_duration)]
    wait: Duration,
    #[command(flatten)]
    sending: Sending,
}

impl Retry {
    pub fn run(self, protocol: Protocol) -> Result<()> {
        self.sending
            .run((protocol, Workload::Retry), Particulars { wait: Some(self.wait), ..Particulars::default() })
    }
}

#[derive(Debug, clap::Args)]
pub struct Delay {
    /// One of the broker's delay levels
    #[arg(long, value_name = "N", default_value_t = 1)]
    level: u32,
    #[command(flatten)]
    sending: Sending,
}

impl Delay {
    pub fn run(self, protocol: Protocol) -> Result<()> {
        self.sending.run(
            (protocol, Workload::Delay),
            Particulars { level: Some(self.level), ..Particulars::default() },
        )
    }
}

#[derive(Debug, clap::Args)]
pub struct Timer {
    /// Timers to set, one a send
    #[arg(long, value_name = "N", default_value_t = 200_000)]
    count: u64,
    /// How long after the start they are due [default: 5s, or 24h with --park-only]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Leave them in the broker, and measure how fast it takes them
    #[arg(long)]
    park_only: bool,
    /// Scatter them at random over this long, from --wait on
    #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "park_only")]
    spread: Option<Duration>,
    /// Most unanswered sends on each connection [default: 8 MiB over all connections]
    #[arg(long, value_name = "N")]
    in_flight: Option<u32>,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    run: single::Args,
}

impl Timer {
    pub fn run(self, protocol: Protocol) -> Result<()> {
        let (workload, wait) = if self.park_only {
            (Workload::Park, PARK_WAIT_DEFAULT)
        } else {
            (Workload::Timer, TIMER_WAIT_DEFAULT)
        };
        let (count, wait) = (Some(self.count), self.wait.or(Some(wait)));
        let particulars = Particulars { count, wait, spread: self.spread, ..Particulars::default() };
        let plain = self.shape.settings((protocol, workload), Duration::ZERO, PERIOD_MAX);
        self.run.run(Settings { particulars, ..plain }.with_requests(None, self.in_flight))
    }
}

#[derive(Debug, clap::Args)]
pub struct Filter {
    /// What to filter by
    #[arg(long, value_name = "KIND", default_value = "tag")]
    by: FilterKind,
    /// The share of the messages that the filter selects, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = 0.01)]
    selectivity: f64,
    #[command(flatten)]
    reading: Reading,
}

impl Filter {
    pub fn run(self, protocol: Protocol) -> Result<()> {
        let (filter, selectivity) = (Some(self.by), Some(self.selectivity));
        self.reading
            .run((protocol, Workload::Filter), Particulars { filter, selectivity, ..Particulars::default() })
    }
}
