//! What a run does: its workload, shape and length, with their defaults and limits.

use super::{Error, Result, remoting::ENTRY_OVERHEAD_BYTES_MAX, selection::Selection};
use crate::model::limits::{
    BATCH_BYTES_MAX, BODY_BYTES_MAX, STREAM_SENDS_MAX, TOPIC_QUEUES_MAX, TOPICS_MAX, WAIT_MS_MAX,
};
use crate::model::{Message, Name};
use serde::{Deserialize, Serialize};
use std::{fmt, ops::RangeInclusive, time::Duration};

const SEND_BYTES_DEFAULT: u64 = 128 << 10;
const FETCH_BYTES_DEFAULT: u64 = 1 << 20;
/// What RocketMQ's consumers ask for, and the most that its broker gives unless told otherwise.
pub(super) const PULL_MESSAGES_DEFAULT: u32 = 32;
const IN_FLIGHT_BYTES_DEFAULT: u64 = 8 << 20;
/// Up to this rate, a paced run sends each message alone unless told otherwise.
const REQUESTS_PER_SECOND_DEFAULT_MAX: u64 = 100_000;

const IN_FLIGHT_BYTES_MAX: u64 = 4 << 30;
const CONNECTIONS_MAX: u64 = u16::MAX as u64;
const THREADS_MAX: u64 = 1024;
const QUEUES_MAX: u64 = 1_000_000;
const COUNT_MAX: u64 = 1 << 40;
const RATE_MAX: u64 = 1_000_000_000;
/// The longest run.
pub const PERIOD_MAX: Duration = Duration::from_hours(7 * 24);

/// What is sent or read, and so what latency means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// Sends, timed to their acknowledgement.
    Produce,
    /// Fetches from a backlog, timed to their reply.
    Consume,
    /// Sends, timed to their arrival at a consumer, which verifies them.
    Flow,
    /// Leases from a backlog, timed until their messages' acknowledgement is committed.
    Lease,
    /// Sends that a consumer fails once, timed from when each retry is due to its arrival.
    Retry,
    /// Sends at a delay level, timed from when each is due to its arrival.
    Delay,
    /// Timers for one instant, timed from then to their arrival.
    Timer,
    /// Timers that are left to wait, timed to their acknowledgement.
    Park,
    /// Half messages, timed until their commit is acknowledged.
    Transaction,
    /// Filtered fetches from a backlog, timed to their reply. Every message that they scan counts.
    Filter,
}

/// What the broker is spoken to in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    /// ringmq's own
    #[default]
    Native,
    /// RocketMQ's, as its Java client speaks it: for produce, consume and flow, against either broker
    Remoting,
}

/// The language of a filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum FilterKind {
    /// A tag expression
    Tag,
    /// An SQL condition on two properties
    Sql,
}

/// The settings that only some workloads have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Particulars {
    /// How many messages to send, whatever their size.
    pub count: Option<u64>,
    /// The delay level.
    pub level: Option<u32>,
    /// How long a retry waits, or how far ahead timers are due. A delay level's wait comes from the broker.
    #[serde(with = "humantime_serde")]
    pub wait: Option<Duration>,
    /// The period after `wait` over which timers that are left to wait are scattered.
    #[serde(with = "humantime_serde")]
    pub spread: Option<Duration>,
    /// What to filter by.
    pub filter: Option<FilterKind>,
    /// The share of the messages that the filter selects, from 0 to 1.
    pub selectivity: Option<f64>,
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// Everything that shapes a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// What to do.
    pub workload: Workload,
    /// What to speak.
    #[serde(default)]
    pub protocol: Protocol,
    /// The bytes in a message body.
    pub size: u64,
    /// The messages in a request.
    pub batch: u32,
    /// The connections that send, or read a backlog. A flow has as many again that receive.
    pub connections: u32,
    /// The most unanswered requests on one connection.
    pub in_flight: u32,
    /// The topics to spread over.
    pub topics: u32,
    /// The queues in each topic, if not the broker's default.
    pub queues: Option<u32>,
    /// The threads that share the connections.
    pub threads: u32,
    /// How long to measure.
    #[serde(with = "humantime_serde")]
    pub duration: Duration,
    /// How long to run before measuring.
    #[serde(with = "humantime_serde")]
    pub warmup: Duration,
    /// Messages a second over all connections. Without it, each reply releases the next request.
    pub rate: Option<u64>,
    /// The most bytes of messages to send. For a workload that reads a backlog, what to fill if there is none.
    pub data_bytes_max: Option<u64>,
    /// How long the broker may be silent.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// What only some workloads have.
    #[serde(flatten)]
    pub particulars: Particulars,
}

impl Settings {
    /// Sets `batch` and `in_flight`: as given, or else to what suits the other settings.
    #[must_use]
    pub fn with_requests(mut self, batch: Option<u32>, in_flight: Option<u32>) -> Self {
        self.batch = batch.unwrap_or_else(|| {
            let bytes = match self.workload {
                Workload::Consume if self.protocol == Protocol::Remoting => self
                    .message_bytes()
                    .saturating_mul(PULL_MESSAGES_DEFAULT.into())
                    .min(BODY_BYTES_MAX as u64),
                Workload::Consume | Workload::Lease | Workload::Filter => FETCH_BYTES_DEFAULT,
                Workload::Produce | Workload::Flow | Workload::Retry | Workload::Delay => SEND_BYTES_DEFAULT,
                // A ticket stands for a whole send, so real producers send these singly.
                Workload::Timer | Workload::Park | Workload::Transaction => 0,
            };
            let needed = self.rate.map_or(u64::MAX, |rate| rate.div_ceil(REQUESTS_PER_SECOND_DEFAULT_MAX));
            (bytes / self.message_bytes()).min(needed).max(1) as u32
        });
        self.in_flight = in_flight.unwrap_or_else(|| {
            let round_bytes = self.request_bytes().saturating_mul(self.connections.into());
            (IN_FLIGHT_BYTES_DEFAULT / round_bytes.max(1)).clamp(2, STREAM_SENDS_MAX as u64) as u32
        });
        self
    }

    /// Whether messages must arrive in the order that they were sent. Remoting promises that only of sends
    /// that wait for each other.
    pub fn keeps_order(&self) -> bool {
        matches!(self.workload, Workload::Flow | Workload::Delay)
            && (self.protocol == Protocol::Native || self.in_flight == 1)
    }

    /// Refuses settings that are out of range, naming the flag, its value and the limit.
    pub fn check(&self) -> Result<()> {
        let queues = u64::from(self.queues.unwrap_or(1));
        within("--size", self.size, 0..=BODY_BYTES_MAX as u64)?;
        within(
            "--batch, at this --size,",
            self.batch.into(),
            1..=BATCH_BYTES_MAX as u64 / self.message_bytes(),
        )?;
        within("--connections", self.connections.into(), 1..=CONNECTIONS_MAX)?;
        within("--in-flight", self.in_flight.into(), 1..=STREAM_SENDS_MAX as u64)?;
        within("--topics", self.topics.into(), 1..=TOPICS_MAX as u64)?;
        within("--queues", queues, 1..=TOPIC_QUEUES_MAX.into())?;
        within("--topics times --queues", u64::from(self.topics) * queues, 1..=QUEUES_MAX)?;
        within("--threads", self.threads.into(), 1..=THREADS_MAX)?;
        within("--rate", self.rate.unwrap_or(1), 1..=RATE_MAX)?;
        within(
            "the bytes in flight (--size times --batch times --in-flight times --connections)",
            self.request_bytes() * u64::from(self.in_flight) * u64::from(self.connections),
            1..=IN_FLIGHT_BYTES_MAX,
        )?;
        if self.data_bytes_max == Some(0) {
            return Err(Error::Settings("the amount of data to send must be more than 0 bytes".into()));
        }
        period_within("--duration", self.duration, Duration::from_millis(1))?;
        period_within("--warmup", self.warmup, Duration::ZERO)?;
        period_within("--timeout", self.timeout, Duration::from_millis(100))?;
        self.check_protocol()?;
        self.check_particulars()
    }

    fn check_protocol(&self) -> Result<()> {
        match (self.protocol, self.workload) {
            (Protocol::Native, _) => Ok(()),
            (Protocol::Remoting, Workload::Produce | Workload::Consume | Workload::Flow) => {
                within("--size, with --protocol remoting,", self.size, 1..=BODY_BYTES_MAX as u64)?;
                // A whole batch counts as one body.
                let most = BODY_BYTES_MAX as u64 / (self.size + ENTRY_OVERHEAD_BYTES_MAX);
                let most = if self.workload == Workload::Consume { u64::MAX } else { most.max(1) };
                within("--batch, at this --size and --protocol,", self.batch.into(), 1..=most)
            }
            (Protocol::Remoting, workload) => Err(Error::Settings(format!(
                "--protocol remoting drives produce, consume and flow: the {workload} workload needs the native protocol"
            ))),
        }
    }

    fn check_particulars(&self) -> Result<()> {
        let Particulars { count, level, spread, selectivity, .. } = self.particulars;
        within("--count", count.unwrap_or(1), 1..=COUNT_MAX)?;
        within("--level", level.unwrap_or(1).into(), 1..=u32::MAX.into())?;
        let refusal = match self.workload {
            Workload::Lease | Workload::Retry if self.topics > 1 => {
                "--topics must be 1: a member reads one topic"
            }
            Workload::Filter if self.rate.is_some() => {
                "--rate does not apply: the broker sets how far a fetch scans"
            }
            _ if selectivity.is_some_and(|share| !(0.0..=1.0).contains(&share)) => {
                "--selectivity must be from 0 to 1"
            }
            _ if self.wait().saturating_add(spread.unwrap_or_default())
                > Duration::from_millis(WAIT_MS_MAX) =>
            {
                "--wait, with any --spread, must be at most 366 days"
            }
            _ => return Ok(()),
        };
        Err(Error::Settings(refusal.into()))
    }

    /// How long the broker is meant to hold each message back.
    pub(super) fn wait(&self) -> Duration {
        self.particulars.wait.unwrap_or_default()
    }

    /// The same shape in a closed loop with no clock, for work before or after what is measured.
    pub(super) fn unmeasured(&self) -> Self {
        let (warmup, duration, particulars) = (Duration::ZERO, PERIOD_MAX, Particulars::default());
        Self { rate: None, warmup, duration, particulars, ..*self }
    }

    /// The name of one of the run's topics. It holds their shape, so that a run never inherits another
    /// run's queue count, nor reads a backlog of another size.
    pub(super) fn topic_name(&self, number: u32) -> Result<Name> {
        let queues = self.queues.map(|queues| format!("-{queues}q")).unwrap_or_default();
        let kind = match self.workload {
            Workload::Produce | Workload::Consume | Workload::Flow | Workload::Lease => String::new(),
            Workload::Filter => format!("-filter-{}ppm", Selection::of(self).per_million),
            workload => format!("-{workload}"),
        };
        Ok(format!("ringmq-bench-{}B{queues}{kind}-{number}", self.size).parse()?)
    }

    /// The most messages that the run may send.
    pub(super) fn messages_max(&self) -> Option<u64> {
        self.particulars.count.or_else(|| Some(self.data_bytes_max?.div_ceil(self.message_bytes())))
    }

    /// The time between one request of a paced run and the next.
    pub(super) fn request_interval(&self) -> Duration {
        self.rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(f64::from(self.batch) / rate as f64))
    }

    pub(super) fn request_bytes(&self) -> u64 {
        self.message_bytes().saturating_mul(self.batch.into())
    }

    fn message_bytes(&self) -> u64 {
        let header = Message::default().encoded_len().expect("an empty message breaks no limit");
        self.size.saturating_add(header as u64)
    }
}

fn within(what: &str, value: u64, range: RangeInclusive<u64>) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Error::Settings(format!("{what} must be from {} to {}, not {value}", range.start(), range.end())))
}

fn period_within(flag: &str, value: Duration, least: Duration) -> Result<()> {
    if (least..=PERIOD_MAX).contains(&value) {
        return Ok(());
    }
    let [least, most, value] = [least, PERIOD_MAX, value].map(humantime::format_duration);
    Err(Error::Settings(format!("{flag} must be from {least} to {most}, not {value}")))
}

#[cfg(test)]
impl Settings {
    pub(super) fn example() -> Self {
        Self {
            workload: Workload::Produce,
            protocol: Protocol::Native,
            size: 992,
            batch: 10,
            connections: 1,
            in_flight: 4,
            topics: 1,
            queues: None,
            threads: 1,
            duration: Duration::from_secs(2),
            warmup: Duration::from_secs(1),
            rate: None,
            data_bytes_max: None,
            timeout: Duration::from_secs(10),
            particulars: Particulars::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_requests_follow_size_and_rate() {
        let requests = |size, rate| {
            let settings = Settings { size, rate, ..Settings::example() }.with_requests(None, None);
            settings.check().unwrap();
            (settings.batch, settings.in_flight)
        };
        assert_eq!(requests(992, None), (128, 64));
        assert_eq!(requests(0, None), (4096, 64));
        assert_eq!(requests(4 << 20, None), (1, 2));
        assert_eq!(requests(992, Some(10_000)), (1, 4096));
        assert_eq!(requests(992, Some(800_000)), (8, 1024));
    }

    #[test]
    fn a_refusal_names_its_flag() {
        let (example, none) = (Settings::example, Particulars::default());
        let remoting = || Settings { protocol: Protocol::Remoting, ..example() };
        let with = |particulars| Settings { particulars, ..example() };
        for (flag, settings) in [
            ("--size", Settings { size: u64::MAX, ..example() }.with_requests(None, None)),
            ("--batch", example().with_requests(Some(0), None)),
            ("--batch", example().with_requests(Some(8193), None)),
            ("--connections", Settings { connections: 0, ..example() }.with_requests(None, None)),
            ("--in-flight", example().with_requests(None, Some(4097))),
            ("in flight", example().with_requests(Some(8192), Some(4096))),
            ("--queues", Settings { queues: Some(0), ..example() }),
            ("--rate", Settings { rate: Some(0), ..example() }),
            ("--duration", Settings { duration: Duration::ZERO, ..example() }),
            ("--warmup", Settings { warmup: Duration::MAX, ..example() }),
            ("--topics", Settings { workload: Workload::Lease, topics: 2, ..example() }),
            ("--rate", Settings { workload: Workload::Filter, rate: Some(1), ..example() }),
            ("--protocol", Settings { workload: Workload::Lease, ..remoting() }),
            ("--size", Settings { size: 0, ..remoting() }),
            ("--batch", remoting().with_requests(Some(4000), None)),
            ("--count", with(Particulars { count: Some(0), ..none })),
            ("--level", with(Particulars { level: Some(0), ..none })),
            ("--selectivity", with(Particulars { selectivity: Some(f64::NAN), ..none })),
            ("--spread", with(Particulars { spread: Some(Duration::MAX), ..none })),
        ] {
            let error = settings.check().unwrap_err().to_string();
            assert!(error.contains(flag), "{flag}: {error}");
        }
    }
}
