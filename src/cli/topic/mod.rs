//! `ringmq topic`.

mod retention;

use super::args::{self, Consent, Format, Noun};
use super::brokers::{Brokers, Scope, flatten};
use super::listing::describe_all;
use super::output::{self, count, duration, size, table};
use crate::client::{BrokerName, Client, OnBroker};
use crate::model::{
    self, DEAD_LETTER_TOPIC_PREFIX, Name, QueueRange, RETRY_TOPIC_PREFIX, Topic, TopicChange, TopicStatus,
};
use anyhow::{Context, Result, ensure};
use retention::RetentionFlags;
use serde::Serialize;
use serde_json::json;

pub type Topics = Noun<Verb>;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Create a topic. `produce` does so too, with the default number of queues
    Create {
        /// The topic's name
        topic: Name,
        /// How many queues, on each broker [default: 8, or one a shard if that is more]
        #[arg(long, value_name = "N", value_parser = args::queue_count())]
        queues: Option<u32>,
        #[command(flatten)]
        retention: RetentionFlags,
    },
    /// List the topics
    #[command(visible_alias = "ls")]
    List {
        /// Also the groups' own %RETRY% and %DLQ% topics
        #[arg(long, short)]
        all: bool,
    },
    /// Show its settings, its size, what it has lost, and the offsets that each queue holds
    #[command(visible_alias = "describe")]
    Show {
        /// The topic's name
        topic: Name,
    },
    /// Change a topic's settings
    Set {
        /// The topic's name
        topic: Name,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        consent: Consent,
    },
    /// Add queues. Most keys then pick another queue, so order and idempotency across the change are lost
    Grow {
        /// The topic's name
        topic: Name,
        /// How many queues it shall have in all, on each broker
        #[arg(long, value_name = "N", value_parser = args::queue_count())]
        queues: u32,
        #[command(flatten)]
        consent: Consent,
    },
    /// Drop all that a topic's queues hold, consumed or not. Delayed messages, timers and transactions stay
    Purge {
        /// The topic's name
        topic: Name,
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

#[derive(clap::Args)]
// By name, since clap leaves the group of a struct with a flattened part empty.
#[group(required = true, args = [
    "idempotency_window", "writable", "readable", "key_brokers", "retention", "retention_size", "drop_unconsumed",
])]
pub struct Settings {
    /// For how long an idempotency key turns away other messages with the same (10m, 24h)
    #[arg(long, value_name = "TIME", value_parser = args::milliseconds)]
    idempotency_window: Option<u64>,
    /// Whether producers may send to it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    writable: Option<bool>,
    /// Whether consumers may read it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    readable: Option<bool>,
    /// With --namesrv, the brokers that its keys are divided among. A key that moves loses its order
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    key_brokers: Vec<BrokerName>,
    #[command(flatten)]
    expiry: RetentionFlags,
}

#[derive(Serialize)]
struct Summary<'a> {
    #[serde(flatten)]
    topic: &'a Topic,
    messages: u64,
    bytes: u64,
    lost: u64,
}

#[derive(Serialize)]
struct Detail<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    ranges: &'a [QueueRange],
}

impl<'a> Summary<'a> {
    fn of(status: &'a TopicStatus) -> Self {
        let TopicStatus { topic, ranges, bytes, lost } = status;
        Self { topic, messages: ranges.iter().map(messages).sum(), bytes: *bytes, lost: *lost }
    }
}

fn messages(range: &QueueRange) -> u64 {
    range.end.saturating_sub(range.start)
}

impl Topics {
    pub async fn run(self) -> Result<()> {
        let (mut brokers, format) = (self.target.connect().await?, self.format);
        match self.verb {
            Verb::Create { topic, queues, retention } => {
                let mut created = create(&brokers, topic.as_str(), queues).await?;
                configure_new(&brokers, &mut created, &retention.changes())
                    .await
                    .with_context(|| format!("topic {topic} was created, but its retention is not set"))?;
                let text = |it: &Topic| format!("created topic {topic} with {}", count(it.queues, "queue"));
                brokers.report(format, &created, |it| (it, text(it)))?;
            }
            Verb::List { all } => list(&mut brokers, all, format).await?,
            Verb::Set { topic, settings, consent } => {
                set(&mut brokers, topic.as_str(), settings, consent, format).await?
            }
            Verb::Show { topic } => show(&mut brokers, topic.as_str(), format).await?,
            Verb::Grow { topic, queues, consent } => {
                let statuses = describe(&mut brokers, topic.as_str()).await?;
                let before = statuses.iter().map(|it| it.topic.queues).min().unwrap_or_default();
                ensure!(queues > before, "topic {topic} has {}, and can only grow", count(before, "queue"));
                consent.ask(&format!(
                    "grow topic {topic} from {before} to {queues} queues for good, which moves keys: a key's new \
                     messages may be read before its old ones, and a repeated idempotency key may be stored again"
                ))?;
                brokers.require_all_of(topic.as_str()).await?;
                let grow = async |client: &Client| match client.topic(topic.as_str()).await?.topic {
                    small if small.queues < queues => client.grow_topic(topic.as_str(), queues).await,
                    large => Ok(large),
                };
                let grown = brokers.each(grow).await?;
                let text = |it: &Topic| format!("topic {topic} now has {}", count(it.queues, "queue"));
                brokers.report(format, &grown, |it| (it, text(it)))?;
            }
            Verb::Purge { topic, consent } => purge(&mut brokers, topic.as_str(), consent, format).await?,
            Verb::Delete { topic, consent } => {
                let mut statuses = describe(&mut brokers, topic.as_str()).await?;
                consent
                    .ask(&format!("delete topic {topic} and its {}", count(total(&statuses), "message")))?;
                brokers.require_all_of(topic.as_str()).await?;
                let deleted = brokers.each(async |client| client.delete_topic(topic.as_str()).await).await?;
                statuses.retain(|status| deleted.iter().any(|it| it.broker == status.broker));
                brokers
                    .report(format, &statuses, |it| (Summary::of(it), format!("deleted topic {topic}")))?;
            }
        }
        brokers.close()
    }
}

async fn create(brokers: &Brokers, topic: &str, queues: Option<u32>) -> Result<Vec<OnBroker<Topic>>> {
    Ok(match brokers.scope() {
        Scope::All(cluster) => cluster.create_topic(topic, queues).await?,
        Scope::One(client) => vec![client.label(match brokers.cluster().zip(client.name()) {
            Some((cluster, name)) => cluster.create_topic_on(name.as_str(), topic, queues).await?,
            None => client.create_topic(topic, queues).await?,
        })],
    })
}

/// Changes a topic on the brokers where it was just `created`, and on no other.
async fn configure_new(
    brokers: &Brokers,
    created: &mut [OnBroker<Topic>],
    changes: &[TopicChange],
) -> Result<()> {
    for OnBroker { broker, value: topic } in created.iter_mut().filter(|_| !changes.is_empty()) {
        let client = match brokers.scope() {
            Scope::One(client) => client.clone(),
            Scope::All(cluster) => cluster.broker(broker.context("its broker has no name")?.as_str()).await?,
        };
        *topic = client.configure_topic(topic.name.as_str(), changes).await?;
    }
    Ok(())
}

async fn purge(brokers: &mut Brokers, topic: &str, consent: Consent, format: Format) -> Result<()> {
    let held = count(total(&describe(brokers, topic).await?), "message");
    consent
        .ask(&format!("drop the {held} in topic {topic}, whether or not its groups have consumed them"))?;
    brokers.require_all_of(topic).await?;
    let purged = brokers.each(async |client| client.purge_topic(topic).await).await?;
    brokers.report(format, &purged, |&purged| {
        let text = format!("purged {} from topic {topic}", count(purged, "message"));
        (json!({ "topic": topic, "purged": purged }), text)
    })
}

async fn describe(brokers: &mut Brokers, topic: &str) -> Result<Vec<OnBroker<TopicStatus>>> {
    brokers.each(async |client| client.topic(topic).await).await
}

fn total(statuses: &[OnBroker<TopicStatus>]) -> u64 {
    statuses.iter().map(|status| Summary::of(status).messages).sum()
}

async fn set(
    brokers: &mut Brokers,
    topic: &str,
    settings: Settings,
    consent: Consent,
    format: Format,
) -> Result<()> {
    let Settings { idempotency_window, writable, readable, key_brokers, expiry } = settings;
    let expiry = expiry.changes();
    let names = BrokerName::join(key_brokers.iter().copied());
    if !key_brokers.is_empty() {
        let cluster = brokers.cluster().context("--key-brokers needs --namesrv")?;
        consent.ask(&format!(
            "send the keys of topic {topic} to {names}: the new messages of a key that moves may be read \
             before its old ones, and a repeated idempotency key may be stored again"
        ))?;
        cluster.set_key_brokers(topic, &key_brokers).await?;
    }
    let changes = [
        idempotency_window.map(TopicChange::IdempotencyWindowMs),
        writable.map(TopicChange::Writable),
        readable.map(TopicChange::Readable),
    ];
    let changes = Vec::from_iter(changes.into_iter().flatten().chain(expiry.iter().cloned()));
    brokers.require_all_of(topic).await?;
    let changed = brokers.each(async |client| client.configure_topic(topic, &changes).await).await?;
    let text = |changed: &Topic| {
        let window = duration(changed.idempotency_window_ms);
        let facts = [
            idempotency_window.map(|_| format!("honours idempotency keys for {window}")),
            writable.or(readable).map(|_| format!("is {}", access(changed))),
            (!expiry.is_empty()).then(|| retention::describe(&changed.retention)),
            (!names.is_empty()).then(|| format!("has its keys on {names}")),
        ];
        format!("topic {topic} now {}", Vec::from_iter(facts.into_iter().flatten()).join(", and "))
    };
    brokers.report(format, &changed, |it| (it, text(it)))
}

async fn list(brokers: &mut Brokers, all: bool, format: Format) -> Result<()> {
    let lists = brokers.each(async |client| describe_listed(client, all).await).await?;
    let mut summaries = Vec::from_iter(flatten(&lists).map(|status| status.map(Summary::of)));
    summaries.sort_by_key(|summary| &summary.value.topic.name);
    let row = |it: &OnBroker<Summary>| {
        (it.broker, [it.topic.name.to_string(), it.topic.queues.to_string(), it.messages.to_string()])
    };
    format.report(&summaries, brokers.table(["TOPIC", "QUEUES", "MESSAGES"], 1, summaries.iter().map(row)))
}

async fn describe_listed(client: &Client, all: bool) -> model::Result<Vec<TopicStatus>> {
    let mut topics = client.topics().await?;
    let hidden = [RETRY_TOPIC_PREFIX, DEAD_LETTER_TOPIC_PREFIX];
    topics.retain(|topic| all || !hidden.iter().any(|prefix| topic.name.as_str().starts_with(prefix)));
    describe_all(topics.iter().map(|topic| client.topic(topic.name.as_str()))).await
}

async fn show(brokers: &mut Brokers, topic: &str, format: Format) -> Result<()> {
    let (statuses, key_brokers) = (describe(brokers, topic).await?, brokers.key_brokers(topic).await);
    if let (Scope::All(_), false) = (brokers.scope(), format.json) {
        let (messages, holders) =
            (count(total(&statuses), "message"), count(statuses.len() as u64, "broker"));
        let keys = match &key_brokers[..] {
            [] => String::new(),
            names => format!("; keys go to {}", BrokerName::join(names.iter().copied())),
        };
        output::line(format_args!("topic {topic}: {messages} on {holders}{keys}\n"))?;
    }
    brokers.report(format, &statuses, |status| {
        let summary = Summary::of(status);
        let row = |(queue, range): (u64, &QueueRange)| {
            [queue, range.start, range.end, messages(range)].map(|n| n.to_string())
        };
        let lost = match status.lost {
            0 => String::new(),
            lost => format!("\nlost {}, expired or purged before being consumed", count(lost, "message")),
        };
        let text = format!(
            "topic {topic}: {} in {}; idempotency window {}; {}\ntakes {}; {}{lost}\n{}",
            count(summary.messages, "message"),
            count(status.topic.queues, "queue"),
            duration(status.topic.idempotency_window_ms),
            access(&status.topic),
            size(status.bytes),
            retention::describe(&status.topic.retention),
            table(["QUEUE", "START", "END", "MESSAGES"], 0, (0..).zip(&status.ranges).map(row)),
        );
        (Detail { summary, ranges: &status.ranges }, text)
    })
}

fn access(topic: &Topic) -> &'static str {
    match (topic.writable, topic.readable) {
        (true, true) => "writable and readable",
        (true, false) => "writable, not readable",
        (false, true) => "readable, not writable",
        (false, false) => "neither writable nor readable",
    }
}
