//! `ringmq status`.

use super::args::{Broker, Format};
use anyhow::Result;
use bytesize::ByteSize;
use std::time::{Duration, SystemTime};

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    broker: Broker,
    #[command(flatten)]
    format: Format,
}

impl Status {
    pub async fn run(self) -> Result<()> {
        let status = self.broker.connect().await?.status().await?;
        let started = SystemTime::UNIX_EPOCH + Duration::from_millis(status.started_at.0);
        let uptime = Duration::from_secs(started.elapsed().unwrap_or_default().as_secs());
        let fields = [
            ("address", self.broker.addr),
            ("version", status.version.clone()),
            ("uptime", humantime::format_duration(uptime).to_string()),
            ("flush", status.flush.to_string()),
            ("shards", status.shards.to_string()),
            ("messages", format!("{} since the start", status.log.messages)),
            ("syncs", status.log.syncs.to_string()),
            ("written", ByteSize(status.log.bytes).to_string()),
        ];
        self.format.report(&status, fields.map(|(name, value)| format!("{name:<10}{value}")).join("\n"))
    }
}
