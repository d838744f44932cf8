//! `ringmq status`.

use super::output::{self, duration, size, table};
use super::{args::Format, target::Target};
use crate::model::{BrokerStatus, DiskUse, TopicUse};
use anyhow::Result;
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
        ("written", size(status.log.bytes)),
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
    fields.extend(disk_fields(&status.disk));
    let (fields, topics) = (output::fields(fields), &status.disk.topics);
    if topics.is_empty() {
        return fields;
    }
    let header = ["TOPIC", "SENDS", "HELD BY", "SIZE", "PARKED", "DEAD LETTERS"];
    format!("{fields}\n\n{}", table(header, 3, topics.iter().map(holder_row)))
}

fn disk_fields(disk: &DiskUse) -> Vec<(&'static str, String)> {
    let limit = disk.limit_bytes.map(|limit| format!(" of {}", size(limit))).unwrap_or_default();
    let refused = Vec::from_iter(disk.topics.iter().filter(|it| it.is_refused).map(|it| it.topic.as_str()));
    let mut fields = vec![
        ("data directory", disk.data_dir.clone()),
        (
            "disk",
            format!("{}{limit} used; {} free on its volume", size(disk.used_bytes), size(disk.free_bytes)),
        ),
        ("held", format!("{} of messages that have not expired", size(disk.held_bytes))),
        ("room", format!("{} for sends", size(disk.room_bytes))),
        ("reclaimed", format!("{} since the start", size(disk.reclaimed_bytes))),
    ];
    if disk.room_bytes == 0 {
        fields.push(("refused", "sends to every topic, for lack of space".into()));
    } else if !refused.is_empty() {
        fields.push(("refused", format!("sends to {}, for lack of space", refused.join(", "))));
    }
    fields
}

fn holder_row(it: &TopicUse) -> [String; 6] {
    let groups =
        Vec::from_iter(it.groups.iter().map(|held| format!("{} ({})", held.group, size(held.bytes))));
    [
        it.topic.to_string(),
        if it.is_refused { "refused" } else { "open" }.into(),
        if groups.is_empty() { "-".into() } else { groups.join(", ") },
        size(it.bytes),
        size(it.parked_bytes),
        size(it.dead_letter_bytes),
    ]
}
