//! A run's results: what `--json` prints and `--out` saves.

use super::{
    Error, Latency, Percentiles, Protocol, Result, Settings, Verdict, Workload, crew::Measured, tally::Tally,
};
use crate::model::{BrokerStatus, FlushMode};
use serde::{Deserialize, Serialize};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// A thread this busy had no time to spare.
const CPU_SHARE_SATURATED: f64 = 0.9;
/// Lateness below this is the operating system's ordinary delay in waking a thread.
const LATENESS_ORDINARY_US: f64 = 1000.0;
/// A paced run kept its pace if it overran its window by no more than this share, plus these seconds.
const OVERRUN_ALLOWED: (f64, f64) = (0.05, 0.1);

/// A run's figures, and the whole distribution behind its percentiles.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// The figures.
    pub report: Report,
    /// The distribution.
    pub histogram: Latency,
}

/// A run's figures. They cover what completed after the warm-up, unless they say otherwise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Messages acknowledged, or for a workload that consumes, received or scanned.
    pub messages: u64,
    /// From the end of the warm-up to the last completion.
    pub seconds: f64,
    /// The throughput.
    pub messages_per_second: f64,
    /// The throughput in message bodies.
    pub bytes_per_second: f64,
    /// Messages in requests that failed, warm-up included.
    pub errors: u64,
    /// Why the first of them failed.
    pub first_error: Option<String>,
    /// The latency of every message, unsent ones included.
    pub latency_us: Percentiles,
    /// Where sends are timed to a consumer, the latency to the acknowledgement.
    pub ack_latency_us: Option<Percentiles>,
    /// With a rate, whether the run kept to it.
    pub kept_pace: Option<bool>,
    /// Messages that were due and never sent.
    pub unsent: u64,
    /// Whether the run ended early, having sent all the data that it may or leased all that there is.
    pub data_ran_out: bool,
    /// What only some workloads find out.
    #[serde(flatten)]
    pub findings: Findings,
    /// The generator's own part in the figures.
    pub generator: Generator,
    /// The broker, and its log's work.
    pub broker: BrokerWork,
    /// The queues in all the run's topics.
    pub queues: u64,
    /// What was asked for.
    pub settings: Settings,
}

/// What only some workloads find out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    /// What became of the run's messages.
    pub verification: Option<Verdict>,
    /// What a consumer read from.
    pub backlog: Option<Backlog>,
    /// How timers for one instant fared.
    pub timers: Option<Timers>,
}

/// How timers for one instant fared.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timers {
    /// How fast the broker took them.
    pub parked_per_second: f64,
    /// Whether it had them all before they were due. If not, lateness includes the time to send them.
    pub parked_in_time: bool,
    /// How late the first arrived.
    pub first_late_us: f64,
    /// How late the last arrived.
    pub last_late_us: f64,
}

/// What a consumer read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    /// Its messages. A run that fetches starts over at their end.
    pub messages: u64,
    /// Whether the run sent them first.
    pub filled: bool,
}

/// The generator's own part in the figures.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Generator {
    /// Set if the figures show the generator's limit more than the broker's.
    pub bottleneck: Option<Bottleneck>,
    /// The share of one CPU that its busiest thread used, from 0 to 1.
    pub cpu_share: f64,
    /// With a rate, how late it made requests that the broker was not holding back.
    pub lateness_us: Option<Percentiles>,
}

/// How the generator limited a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Bottleneck {
    /// One of its threads was busy nearly all the time.
    Cpu,
    /// Its own lateness is half or more of the 99th percentile.
    Lateness,
}

/// The broker, and its log's work during the run, on behalf of any client.
///
/// Remoting tells only its release and whether it syncs before it acknowledges, which shows as `group`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BrokerWork {
    /// Where it was reached.
    pub addr: String,
    /// Its release.
    pub version: String,
    /// Its flush mode.
    pub flush: FlushMode,
    /// Its number of shards.
    pub shards: Option<u32>,
    /// How often it made the log durable.
    pub syncs_per_second: Option<f64>,
    /// How many messages shared a sync, if there was one.
    pub messages_per_sync: Option<f64>,
    /// What it wrote, padding included.
    pub log_bytes_per_second: Option<f64>,
}

impl Run {
    pub(super) fn new(
        addr: &str,
        settings: &Settings,
        queues: usize,
        Measured { tally, window, statuses }: Measured,
        findings: Findings,
    ) -> Result<Self> {
        let (completed, ack_latency_us) = match settings.workload {
            Workload::Produce | Workload::Park | Workload::Transaction => (&tally.acknowledged, None),
            Workload::Consume | Workload::Lease | Workload::Filter => (&tally.received, None),
            Workload::Flow | Workload::Retry | Workload::Delay | Workload::Timer => {
                (&tally.received, Some(tally.acknowledged.latency.percentiles()))
            }
        };
        let (messages, errors) = (completed.latency.count(), tally.errors.load(Relaxed));
        if messages == 0 && errors == 0 && findings.verification.is_none_or(|verdict| verdict.is_clean()) {
            return Err(Error::NothingMeasured);
        }
        let mut histogram = completed.latency.clone();
        histogram.merge(&tally.unsent);
        let latency_us = histogram.percentiles();

        let seconds_to = |time: u64| time.saturating_sub(window.opens()).max(1) as f64 / 1e9;
        let planned = seconds_to(window.closes());
        let seconds = seconds_to(completed.last_at).max(if tally.data_ran_out { 0.0 } else { planned });
        let messages_per_second = messages as f64 / seconds;
        let kept_pace = settings.rate.map(|rate| {
            let allowed = messages as f64 / rate as f64 * (1.0 + OVERRUN_ALLOWED.0) + OVERRUN_ALLOWED.1;
            tally.unsent.count() == 0 && seconds <= allowed + settings.request_interval().as_secs_f64()
        });
        let report = Report {
            messages,
            seconds,
            messages_per_second,
            bytes_per_second: messages_per_second * settings.size as f64,
            errors,
            first_error: tally.first_error.as_ref().map(ToString::to_string),
            latency_us,
            ack_latency_us,
            kept_pace,
            unsent: tally.unsent.count(),
            data_ran_out: tally.data_ran_out,
            findings,
            generator: Generator::judge(&tally, &latency_us),
            broker: BrokerWork::between(addr, settings.protocol, statuses),
            queues: queues as u64,
            settings: settings.clone(),
        };
        Ok(Self { report, histogram })
    }
}

impl Generator {
    fn judge(tally: &Tally, latency: &Percentiles) -> Self {
        let lateness_us = (tally.lateness.count() > 0).then(|| tally.lateness.percentiles());
        let late = lateness_us.is_some_and(|late| late.p99 >= LATENESS_ORDINARY_US.max(latency.p99 / 2.0));
        let saturated = tally.cpu_share >= CPU_SHARE_SATURATED;
        let bottleneck = saturated.then_some(Bottleneck::Cpu).or(late.then_some(Bottleneck::Lateness));
        Self { bottleneck, cpu_share: tally.cpu_share, lateness_us }
    }
}

impl BrokerWork {
    fn between(
        addr: &str,
        protocol: Protocol,
        (before, after, elapsed): (BrokerStatus, BrokerStatus, Duration),
    ) -> Self {
        let [messages, syncs, bytes] = [
            (before.log.messages, after.log.messages),
            (before.log.syncs, after.log.syncs),
            (before.log.bytes, after.log.bytes),
        ]
        .map(|(before, after)| after.saturating_sub(before) as f64);
        let is_known = protocol == Protocol::Native;
        Self {
            addr: addr.into(),
            version: after.version,
            flush: after.flush,
            shards: is_known.then_some(after.shards),
            syncs_per_second: is_known.then(|| syncs / elapsed.as_secs_f64()),
            messages_per_sync: (syncs > 0.0).then(|| messages / syncs),
            log_bytes_per_second: is_known.then(|| bytes / elapsed.as_secs_f64()),
        }
    }
}

#[cfg(test)]
impl Run {
    /// A run with a warm-up of one second and a window of two, which measured `tally`.
    pub(super) fn example(rate: Option<u64>, tally: Tally) -> Result<Self> {
        use crate::model::{LogCounters, Timestamp};
        let status = |messages, syncs| BrokerStatus {
            disk: Default::default(),
            parked: Default::default(),
            clock_steps: 0,
            version: "1".into(),
            started_at: Timestamp(0),
            flush: FlushMode::Group,
            shards: 3,
            log: LogCounters { messages, syncs, ..LogCounters::default() },
        };
        let settings = Settings { rate, ..Settings::example() };
        let window = super::window::Window::start(settings.warmup, settings.duration);
        let statuses = (status(500, 10), status(2500, 50), settings.duration);
        Self::new("broker:1", &settings, 8, Measured { tally, window, statuses }, Findings::default())
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    const MILLI: u64 = 1_000_000;

    /// 2,000 messages that took 4 ms each, the last at `last_at_ms`.
    pub fn tally(last_at_ms: u64) -> Tally {
        let mut tally = Tally::default();
        tally.acknowledged.latency.record(4 * MILLI, 2000);
        tally.acknowledged.last_at = last_at_ms * MILLI;
        tally
    }

    fn report(rate: Option<u64>, tally: Tally) -> Report {
        Run::example(rate, tally).unwrap().report
    }

    #[test]
    fn throughput_runs_from_the_warm_up_to_the_last_reply() {
        assert_eq!(report(None, tally(2990)).messages_per_second, 1000.0);
        assert_eq!(report(None, tally(5000)).messages_per_second, 500.0);
        assert_eq!(report(None, Tally { data_ran_out: true, ..tally(1500) }).messages_per_second, 4000.0);
        let broker = report(None, tally(3000)).broker;
        assert_eq!((broker.syncs_per_second, broker.messages_per_sync), (Some(20.0), Some(50.0)));
    }

    #[test]
    fn a_run_that_falls_behind_says_so_and_keeps_the_unsent_in_its_latency() {
        assert_eq!(report(Some(1000), tally(3004)).kept_pace, Some(true));
        assert_eq!(report(Some(1000), tally(3900)).kept_pace, Some(false));
        let mut behind = tally(3004);
        behind.unsent.record(2000 * MILLI, 1000);
        let report = report(Some(1500), behind);
        assert_eq!((report.messages, report.unsent, report.kept_pace), (2000, 1000, Some(false)));
        assert!(report.latency_us.p90 >= 2e6);
    }

    #[test]
    fn the_generator_owns_up_when_busy_or_late() {
        let bottleneck = |cpu_share, late_ms| {
            let mut tally = Tally { cpu_share, ..tally(3000) };
            tally.lateness.record(late_ms * MILLI, 2000);
            report(Some(1000), tally).generator.bottleneck
        };
        assert_eq!(bottleneck(0.5, 1), None);
        assert_eq!(bottleneck(0.95, 0), Some(Bottleneck::Cpu));
        assert_eq!(bottleneck(0.5, 3), Some(Bottleneck::Lateness));
    }

    #[test]
    fn an_empty_run_is_an_error_not_a_row_of_zeros() {
        assert!(matches!(Run::example(None, Tally::default()), Err(Error::NothingMeasured)));
    }
}
