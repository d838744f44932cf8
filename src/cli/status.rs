//! `ringmq status`.

use super::output::{self, duration};
use super::{args::Format, target::Target};
use crate::model::BrokerStatus;
use anyhow::Result;
use bytesize::ByteSize;
use std::time::{Duration, SystemTime};

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

impl Status {
    pub async fn run(self) -> Result<()> {
        let mut brokers = self.target.connect().await?;
        let statuses = brokers.each(async |client| Ok((client.addr(), client.status().await?))).await?;
        let gap = if brokers.cluster().is_some() { "\n" } else { "" };
        brokers.report(self.format, &statuses, |(addr, status)| {
            (status, gap.to_owned() + &text(addr, status))
        })?;
        brokers.close()
    }
}

fn text(addr: &str, status: &BrokerStatus) -> String {
    let started = SystemTime::UNIX_EPOCH + Duration::from_millis(status.started_at.0);
    let uptime = Duration::from_secs(started.elapsed().unwrap_or_default().as_secs());
    let parked = &status.parked;
    let levels = (1..).zip(&parked.levels);
    let mut fields = vec![
        ("address", addr.to_owned()),
        ("version", status.version.clone()),
        ("uptime", humantime::format_duration(uptime).to_string()),
        ("flush", status.flush.to_string()),
        ("shards", status.shards.to_string()),
        ("messages", format!("{} since the start", status.log.messages)),
        ("syncs", status.log.syncs.to_string()),
        ("written", ByteSize(status.log.bytes).to_string()),
        ("clock steps", status.clock_steps.to_string()),
        ("delay levels", Vec::from_iter(parked.levels.iter().map(|it| duration(it.wait_ms))).join(" ")),
        ("delayed", parked.levels.iter().map(|it| it.messages).sum::<u64>().to_string()),
    ];
    fields.extend(levels.filter(|(_, level)| level.messages > 0).map(|(number, level)| {
        ("", format!("{} at level {number} ({})", level.messages, duration(level.wait_ms)))
    }));
    fields.extend([
        ("timers", parked.timers.to_string()),
        ("retries", format!("{} on groups' own schedules", parked.retries)),
        ("transactions", parked.transactions.to_string()),
    ]);
    output::fields(fields)
}
