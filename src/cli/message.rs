//! `ringmq message`.

use super::args::Noun;
use super::brokers::{Brokers, flatten};
use super::output::{count, fields, remark, table, time};
use super::render::Record;
use crate::client::OnBroker;
use crate::model::limits::LISTING_MAX;
use crate::model::{Found, FoundPlace, GroupStanding, Lookup, Name, Standing, Ticket, Timestamp};
use anyhow::{Context, Result, bail};
use serde::Serialize;
use std::cmp::Reverse;

pub type Messages = Noun<Verb>;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Show the message with an id, or at an offset
    #[command(override_usage = "ringmq message get <ID>\n       ringmq message get <TOPIC> <QUEUE> <OFFSET>")]
    Get {
        /// The message's id, or else its topic
        #[arg(value_name = "ID|TOPIC")]
        subject: String,
        /// Its queue in that topic
        #[arg(requires = "offset")]
        queue: Option<u32>,
        /// Its offset in that queue
        offset: Option<u64>,
    },
    /// Show a topic's messages that have a key, newest first
    Find {
        /// The topic
        topic: Name,
        /// Any one of the message's keys
        #[arg(long)]
        key: String,
        /// Show at most this many
        #[arg(long, short = 'n', value_name = "N", default_value_t = 32)]
        #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(LISTING_MAX)))]
        count: u32,
    },
}

#[derive(Serialize)]
struct Detail<'a> {
    #[serde(flatten)]
    record: Record<'a>,
    place: Place,
    groups: &'a [GroupStanding],
}

/// A [`FoundPlace`] whose ticket names its broker.
#[derive(Serialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
enum Place {
    Stored { offset: u64 },
    Scheduled { ticket: String, due: Timestamp },
    Undecided { ticket: String },
    Dropped,
}

impl Messages {
    pub async fn run(self) -> Result<()> {
        let (lookup, count_max) = self.verb.lookup()?;
        let mut brokers = self.target.connect().await?;
        let lists =
            brokers.each(async |client| client.find_messages(lookup.clone(), count_max).await).await?;
        if let Lookup::Key { topic, .. } | Lookup::Offset { topic, .. } = &lookup {
            brokers.warn_of_absent([topic.as_str()]).await;
        }
        let mut found = Vec::from_iter(flatten(&lists));
        if lists.len() > 1 {
            found.sort_by_key(|found| Reverse(found.stored_at));
            found.truncate(count_max as usize);
        }
        if found.is_empty() {
            brokers.close()?;
            bail!("there is no message {}{}", describe(&lookup), expiry(&mut brokers, &lookup).await);
        }
        let details = found.iter().copied().map(Detail::of).collect::<Result<Vec<_>>>()?;
        self.format.report(&details, Vec::from_iter(details.iter().map(Detail::text)).join("\n\n"))?;
        if found.len() == count_max as usize {
            remark(
                "note",
                format_args!("stopped after {}; there may be older ones", count(count_max, "message")),
            );
        }
        brokers.close()
    }
}

impl Verb {
    fn lookup(self) -> Result<(Lookup, u32)> {
        Ok(match self {
            Self::Get { subject, queue: Some(queue), offset: Some(offset) } => {
                (Lookup::Offset { topic: subject.parse()?, queue, offset }, LISTING_MAX)
            }
            Self::Get { subject, .. } => (Lookup::Id(subject.parse()?), LISTING_MAX),
            Self::Find { topic, key, count } => (Lookup::Key { topic, key }, count),
        })
    }
}

fn describe(lookup: &Lookup) -> String {
    match lookup {
        Lookup::Id(id) => format!("with id {id}"),
        Lookup::Key { topic, key } => format!("with key {key:?} in topic {topic}"),
        Lookup::Offset { topic, queue, offset } => {
            format!("at offset {offset} in queue {queue} of topic {topic}")
        }
    }
}

/// Says so, if what was looked for is before the start of its queue.
async fn expiry(brokers: &mut Brokers, lookup: &Lookup) -> String {
    let Lookup::Offset { topic, queue, offset } = lookup else { return String::new() };
    let statuses = brokers.glance(async |client| client.topic(topic.as_str()).await).await;
    let starts = statuses.iter().flatten().filter_map(|it| Some(it.ranges.get(*queue as usize)?.start));
    let start = starts.filter(|start| start > offset).min();
    start.map(|start| format!(": it has expired, and the queue starts at {start}")).unwrap_or_default()
}

impl<'a> Detail<'a> {
    fn of(OnBroker { broker, value: found }: OnBroker<&'a Found>) -> Result<Self> {
        let message = found.message.iter().next().context("the broker's answer holds no message")?;
        let offset = if let FoundPlace::Stored { offset } = found.place { Some(offset) } else { None };
        let record = Record::new(broker, &found.topic, found.queue, offset, found.stored_at, message);
        let named = |value: Ticket| OnBroker { broker, value }.to_string();
        let place = match found.place {
            FoundPlace::Stored { offset } => Place::Stored { offset },
            FoundPlace::Scheduled { ticket, due } => Place::Scheduled { ticket: named(ticket), due },
            FoundPlace::Undecided { ticket } => Place::Undecided { ticket: named(ticket) },
            FoundPlace::Dropped => Place::Dropped,
        };
        Ok(Self { record, place, groups: &found.groups })
    }

    fn text(&self) -> String {
        let state = match &self.place {
            Place::Stored { .. } => "in its queue".into(),
            Place::Scheduled { ticket, due } => format!("due at {}, ticket {ticket}", time(*due)),
            Place::Undecided { ticket } => format!("in an undecided transaction, ticket {ticket}"),
            Place::Dropped => "cancelled or rolled back".into(),
        };
        let text = fields(self.record.fields().into_iter().chain([("state", state)]));
        if self.groups.is_empty() {
            return text;
        }
        format!(
            "{text}\n\n{}",
            table(["GROUP", "STANDING", "FAILURES", "ERROR"], 4, self.groups.iter().map(row))
        )
    }
}

fn row(group: &GroupStanding) -> [String; 4] {
    let standing = match group.standing {
        Standing::Waiting => "waiting".into(),
        Standing::Leased => "leased".into(),
        Standing::Acked => "acked".into(),
        Standing::Filtered => "filtered".into(),
        Standing::Retrying { until } => format!("retrying until {}", time(until)),
        Standing::Dead => "dead".into(),
        Standing::Purged => "purged".into(),
    };
    [group.group.to_string(), standing, group.attempts.to_string(), group.error.clone()]
}
