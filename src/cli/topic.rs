//! `ringmq topic`.

use super::args::{self, Broker, Consent, Format};
use super::listing::describe_all;
use super::output::{count, table};
use crate::client::Client;
use crate::model::{Name, QueueRange, Topic, TopicStatus};
use anyhow::{Result, ensure};
use serde::Serialize;

#[derive(clap::Args)]
pub struct Topics {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    broker: Broker,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Create a topic. `produce` does so too, with the default number of queues
    Create {
        /// The topic's name
        topic: Name,
        /// How many queues [default: 8, or one a shard if that is more]
        #[arg(long, value_name = "N", value_parser = args::queue_count())]
        queues: Option<u32>,
    },
    /// List the topics
    #[command(visible_alias = "ls")]
    List,
    /// Show the offsets that each queue holds
    Show {
        /// The topic's name
        topic: Name,
    },
    /// Add queues. Most keys then pick another queue, so their order across the change is lost
    Grow {
        /// The topic's name
        topic: Name,
        /// How many queues it shall have in all
        #[arg(long, value_name = "N", value_parser = args::queue_count())]
        queues: u32,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a topic and its messages
    #[command(visible_alias = "rm")]
    Delete {
        /// The topic's name
        topic: Name,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Serialize)]
struct Summary<'a> {
    #[serde(flatten)]
    topic: &'a Topic,
    messages: u64,
}

#[derive(Serialize)]
struct Detail<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    ranges: &'a [QueueRange],
}

impl<'a> Summary<'a> {
    fn of(status: &'a TopicStatus) -> Self {
        Self { topic: &status.topic, messages: status.ranges.iter().map(messages).sum() }
    }
}

fn messages(range: &QueueRange) -> u64 {
    range.end.saturating_sub(range.start)
}

impl Topics {
    pub async fn run(self) -> Result<()> {
        let (client, format) = (self.broker.connect().await?, self.format);
        match self.verb {
            Verb::Create { topic, queues } => {
                let created = client.create_topic(topic.as_str(), queues).await?;
                format.report(
                    &created,
                    format!("created topic {topic} with {}", count(created.queues, "queue")),
                )
            }
            Verb::List => list(&client, format).await,
            Verb::Show { topic } => show(&client.topic(topic.as_str()).await?, format),
            Verb::Grow { topic, queues, consent } => {
                let before = client.topic(topic.as_str()).await?.topic.queues;
                ensure!(queues > before, "topic {topic} has {}, and can only grow", count(before, "queue"));
                consent.ask(&format!(
                    "grow topic {topic} from {before} to {queues} queues for good, which moves keys: a key's new \
                     messages may be read before its old ones"
                ))?;
                let grown = client.grow_topic(topic.as_str(), queues).await?;
                format.report(&grown, format!("topic {topic} now has {}", count(grown.queues, "queue")))
            }
            Verb::Delete { topic, consent } => {
                let status = client.topic(topic.as_str()).await?;
                let summary = Summary::of(&status);
                consent
                    .ask(&format!("delete topic {topic} and its {}", count(summary.messages, "message")))?;
                client.delete_topic(topic.as_str()).await?;
                format.report(&summary, format!("deleted topic {topic}"))
            }
        }
    }
}

async fn list(client: &Client, format: Format) -> Result<()> {
    let topics = client.topics().await?;
    let statuses = describe_all(topics.iter().map(|topic| client.topic(topic.name.as_str()))).await?;
    let summaries: Vec<_> = statuses.iter().map(Summary::of).collect();
    let row =
        |it: &Summary| [it.topic.name.to_string(), it.topic.queues.to_string(), it.messages.to_string()];
    format.report(&summaries, table(["TOPIC", "QUEUES", "MESSAGES"], 1, summaries.iter().map(row)))
}

fn show(status: &TopicStatus, format: Format) -> Result<()> {
    let summary = Summary::of(status);
    let row = |(queue, range): (u64, &QueueRange)| {
        [queue, range.start, range.end, messages(range)].map(|n| n.to_string())
    };
    let text = format!(
        "topic {}: {} in {}\n{}",
        status.topic.name,
        count(summary.messages, "message"),
        count(status.topic.queues, "queue"),
        table(["QUEUE", "START", "END", "MESSAGES"], 0, (0..).zip(&status.ranges).map(row)),
    );
    format.report(&Detail { summary, ranges: &status.ranges }, text)
}
