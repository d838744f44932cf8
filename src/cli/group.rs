//! `ringmq group`.

use super::args::{self, Broker, Consent, Format};
use super::listing::describe_all;
use super::output::{count, table};
use crate::client::Client;
use crate::model::{GroupQueue, GroupStatus, Name, Start};
use anyhow::{Result, ensure};
use serde::Serialize;

#[derive(clap::Args)]
pub struct Groups {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    broker: Broker,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the groups, with their lag
    #[command(visible_alias = "ls")]
    List,
    /// Show a group's offset and lag in each queue
    Show {
        /// The group's name
        group: Name,
    },
    /// Move a group forward or back. Stop its consumers first, or they will move it on again
    Reset {
        /// The group's name
        group: Name,
        /// beginning, end, an offset (in each queue), a time (2026-01-31T09:00:00Z) or an age (10m)
        #[arg(long, value_name = "PLACE", value_parser = args::start)]
        to: Start,
        /// Only in this topic [default: in every topic that it reads]
        #[arg(long)]
        topic: Option<Name>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a group and its progress
    #[command(visible_alias = "rm")]
    Delete {
        /// The group's name
        group: Name,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Serialize)]
struct Summary<'a> {
    name: &'a Name,
    topics: Vec<&'a str>,
    lag: u64,
}

#[derive(Serialize)]
struct Detail<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    queues: Vec<QueueDetail<'a>>,
}

#[derive(Serialize)]
struct QueueDetail<'a> {
    #[serde(flatten)]
    progress: &'a GroupQueue,
    lag: u64,
}

impl<'a> Summary<'a> {
    fn of(status: &'a GroupStatus) -> Self {
        let mut topics: Vec<_> = status.queues.iter().map(|queue| queue.topic.as_str()).collect();
        topics.dedup();
        Self { name: &status.name, topics, lag: status.lag() }
    }
}

impl Groups {
    pub async fn run(self) -> Result<()> {
        let (client, format) = (self.broker.connect().await?, self.format);
        match self.verb {
            Verb::List => list(&client, format).await,
            Verb::Show { group } => show(&client.group(group.as_str()).await?, format),
            Verb::Reset { group, to, topic, consent } => {
                let status = client.group(group.as_str()).await?;
                let topics =
                    topic.as_ref().map_or_else(|| Summary::of(&status).topics, |it| vec![it.as_str()]);
                ensure!(!topics.is_empty(), "group {group} reads no topic: name one with --topic");
                let names = topics.join(", ");
                consent
                    .ask(&format!("move group {group} in {names}, so that it skips or repeats messages"))?;
                for topic in topics {
                    client.reset_group(group.as_str(), topic, to).await?;
                }
                show(&client.group(group.as_str()).await?, format)
            }
            Verb::Delete { group, consent } => {
                let status = client.group(group.as_str()).await?;
                consent.ask(&format!("delete group {group} and forget what it has read"))?;
                client.delete_group(group.as_str()).await?;
                format.report(&Summary::of(&status), format!("deleted group {group}"))
            }
        }
    }
}

async fn list(client: &Client, format: Format) -> Result<()> {
    let names = client.groups().await?;
    let statuses = describe_all(names.iter().map(|name| client.group(name.as_str()))).await?;
    let summaries: Vec<_> = statuses.iter().map(Summary::of).collect();
    let row = |it: &Summary| [it.name.to_string(), it.topics.join(","), it.lag.to_string()];
    format.report(&summaries, table(["GROUP", "TOPICS", "LAG"], 2, summaries.iter().map(row)))
}

fn show(status: &GroupStatus, format: Format) -> Result<()> {
    let row = |it: &GroupQueue| {
        [
            it.topic.to_string(),
            it.queue.to_string(),
            it.offset.to_string(),
            it.end.to_string(),
            it.lag.to_string(),
        ]
    };
    let rows = table(["TOPIC", "QUEUE", "OFFSET", "END", "LAG"], 1, status.queues.iter().map(row));
    let text = format!("group {}: {} behind\n{rows}", status.name, count(status.lag(), "message"));
    let queues = status.queues.iter().map(|progress| QueueDetail { progress, lag: progress.lag }).collect();
    format.report(&Detail { summary: Summary::of(status), queues }, text)
}
