//! `ringmq topic`.

use super::args::{self, Consent, Format, Noun};
use super::listing::describe_all;
use super::output::{count, duration, table};
use crate::client::Client;
use crate::model::{
    DEAD_LETTER_TOPIC_PREFIX, Name, QueueRange, RETRY_TOPIC_PREFIX, Topic, TopicChange, TopicStatus,
};
use anyhow::{Result, ensure};
use serde::Serialize;

pub type Topics = Noun<Verb>;

#[derive(clap::Subcommand)]
pub enum Verb {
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
    List {
        /// Also the groups' own %RETRY% and %DLQ% topics
        #[arg(long, short)]
        all: bool,
    },
    /// Show the offsets that each queue holds
    Show {
        /// The topic's name
        topic: Name,
    },
    /// Change a topic's settings
    Set {
        /// The topic's name
        topic: Name,
        /// For how long an idempotency key turns away other messages with the same (10m, 24h)
        #[arg(long, value_name = "TIME", value_parser = args::milliseconds)]
        idempotency_window: u64,
    },
    /// Add queues. Most keys then pick another queue, so order and idempotency across the change are lost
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
            Verb::List { all } => list(&client, all, format).await,
            Verb::Set { topic, idempotency_window } => {
                let change = TopicChange::IdempotencyWindowMs(idempotency_window);
                let changed = client.configure_topic(topic.as_str(), &[change]).await?;
                let window = duration(changed.idempotency_window_ms);
                format.report(&changed, format!("topic {topic} now honours idempotency keys for {window}"))
            }
            Verb::Show { topic } => show(&client.topic(topic.as_str()).await?, format),
            Verb::Grow { topic, queues, consent } => {
                let before = client.topic(topic.as_str()).await?.topic.queues;
                ensure!(queues > before, "topic {topic} has {}, and can only grow", count(before, "queue"));
                consent.ask(&format!(
                    "grow topic {topic} from {before} to {queues} queues for good, which moves keys: a key's new \
                     messages may be read before its old ones, and a repeated idempotency key may be stored again"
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

async fn list(client: &Client, all: bool, format: Format) -> Result<()> {
    let mut topics = client.topics().await?;
    let hidden = [RETRY_TOPIC_PREFIX, DEAD_LETTER_TOPIC_PREFIX];
    topics.retain(|topic| all || !hidden.iter().any(|prefix| topic.name.as_str().starts_with(prefix)));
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
        "topic {}: {} in {}; idempotency window {}\n{}",
        status.topic.name,
        count(summary.messages, "message"),
        count(status.topic.queues, "queue"),
        duration(status.topic.idempotency_window_ms),
        table(["QUEUE", "START", "END", "MESSAGES"], 0, (0..).zip(&status.ranges).map(row)),
    );
    format.report(&Detail { summary, ranges: &status.ranges }, text)
}
