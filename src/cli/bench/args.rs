//! The flags that shape a run, and the settings that they make.

use crate::load::{Particulars, Protocol, Settings, Workload};
use bytesize::ByteSize;
use humantime::parse_duration;
use std::time::Duration;

const DURATION_DEFAULT: Duration = Duration::from_secs(10);
/// Ten seconds at full speed would fill a small disk.
const DATA_DEFAULT: ByteSize = ByteSize::gib(8);
/// Sending is far faster than failing and retrying, which must then catch up.
const RETRY_DATA_DEFAULT: ByteSize = ByteSize::mib(512);

/// Where messages go, and what carries them.
#[derive(Debug, clap::Args)]
pub struct Shape {
    /// Bytes in each message body
    #[arg(long, default_value = "1KiB")]
    size: ByteSize,
    /// Connections to spread the requests over
    #[arg(long, value_name = "N", default_value_t = 1)]
    connections: u32,
    /// Topics to spread the messages over
    #[arg(long, value_name = "N", default_value_t = 1)]
    topics: u32,
    /// Queues in each topic [default: the broker's; 8 over Remoting]
    #[arg(long, value_name = "N")]
    queues: Option<u32>,
    /// Threads that share the connections
    #[arg(long, value_name = "N", default_value_t = 1)]
    threads: u32,
    /// Give up if the broker is silent for this long
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    timeout: Duration,
}

impl Shape {
    /// A closed loop of default requests, with no bound on its data.
    pub fn settings(
        &self,
        (protocol, workload): (Protocol, Workload),
        warmup: Duration,
        duration: Duration,
    ) -> Settings {
        let Self { size: ByteSize(size), connections, topics, queues, threads, timeout } = *self;
        let (batch, in_flight, rate, data_bytes_max, particulars) = Default::default();
        Settings {
            workload,
            protocol,
            size,
            batch,
            connections,
            in_flight,
            topics,
            queues,
            threads,
            duration,
            warmup,
            rate,
            data_bytes_max,
            timeout,
            particulars,
        }
        .with_requests(None, None)
    }
}

/// One run against a broker.
#[derive(Debug, clap::Args)]
pub struct Load {
    /// Messages a second, each timed from when it was due [default: as fast as replies come]
    #[arg(long, value_name = "N")]
    rate: Option<u64>,
    /// Messages in each request [default: 128 KiB a send, 1 MiB a fetch, 32 a pull; 1 for transactions, or with a --rate up to 100000]
    #[arg(long, value_name = "N")]
    batch: Option<u32>,
    /// Most unanswered requests on each connection [default: 8 MiB over all connections]
    #[arg(long, value_name = "N")]
    in_flight: Option<u32>,
    /// How long to measure [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// How long to run before measuring
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration)]
    warmup: Duration,
    #[command(flatten)]
    shape: Shape,
}

impl Load {
    /// `data` is what the workload may send, if the user has said.
    pub fn settings(
        &self,
        task @ (_, workload): (Protocol, Workload),
        data: Option<ByteSize>,
        particulars: Particulars,
    ) -> Settings {
        let floods_retries = workload == Workload::Retry && self.rate.is_none();
        let data = data.or(floods_retries.then_some(RETRY_DATA_DEFAULT));
        let data = data.or(self.duration.is_none().then_some(DATA_DEFAULT));
        let plain = self.shape.settings(task, self.warmup, self.duration.unwrap_or(DURATION_DEFAULT));
        Settings { rate: self.rate, data_bytes_max: data.map(|data| data.0), particulars, ..plain }
            .with_requests(self.batch, self.in_flight)
    }
}
