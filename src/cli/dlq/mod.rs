//! `ringmq dlq`.

mod redrive;
mod selection;

use super::args::{Consent, Format, Noun};
use super::brokers::{Brokers, Scope};
use super::output::{self, count, excerpt, fields, time};
use super::render::{self, Record};
use crate::client::{Client, DeadLetter};
use crate::model::{Cause, MessageId, Name, Timestamp};
use anyhow::{Result, anyhow};
use clap::ArgGroup;
use selection::{Pages, Selection};
use serde_json::json;
use std::num::NonZeroU32;

pub type DeadLetters = Noun<Verb>;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List a group's dead letters, oldest first
    #[command(visible_alias = "ls")]
    List {
        /// The group
        group: Name,
        #[command(flatten)]
        selection: Selection,
        /// Stop after this many
        #[arg(long, short = 'n', value_name = "N")]
        count: Option<usize>,
    },
    /// Show dead letters in full
    Show {
        /// The group
        group: Name,
        /// The messages' ids
        #[arg(value_name = "ID", required = true)]
        ids: Vec<MessageId>,
    },
    /// Print dead letters with every field, one JSON object a line
    Export {
        /// The group
        group: Name,
        #[command(flatten)]
        selection: Selection,
    },
    /// Send dead letters to their group again, and abandoned transactions to their topics. Safe to interrupt
    #[command(group = explicit_selection())]
    Redrive {
        /// The group
        group: Name,
        #[command(flatten)]
        selection: Selection,
        /// At most this many messages a second [default: no limit]
        #[arg(long, value_name = "N")]
        rate: Option<NonZeroU32>,
    },
    /// Delete dead letters
    #[command(group = explicit_selection())]
    Purge {
        /// The group
        group: Name,
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        consent: Consent,
    },
}

/// So that an empty list of ids in a script does not mean all.
fn explicit_selection() -> ArgGroup {
    ArgGroup::new("which").args(["ids", "tags", "sql", "all"]).required(true)
}

impl DeadLetters {
    pub async fn run(self) -> Result<()> {
        let (mut brokers, format) = (self.target.connect().await?, self.format);
        let clients = holders(&mut brokers, self.verb.group()).await?;
        match self.verb {
            Verb::List { group, selection, count } => {
                list(&brokers, selection.pages(&clients, &group), count.unwrap_or(usize::MAX), format).await
            }
            Verb::Show { group, ids } => show(Selection::of_ids(ids).pages(&clients, &group), format).await,
            Verb::Export { group, selection } => {
                let mut pages = selection.pages(&clients, &group);
                while let Some((_, letters)) = pages.next().await? {
                    letters.iter().try_for_each(|letter| output::json(&record(letter)))?;
                }
                pages.close()
            }
            Verb::Redrive { group, selection, rate } => {
                let (mut pages, mut redriven) = (selection.pages(&clients, &group), 0);
                let ended = redrive::run(&group, &mut pages, rate, &mut redriven).await;
                let done = format!("redrove {} of group {group}", count(redriven, "dead letter"));
                ended.map_err(|cause| anyhow!("{cause:#}, after it {done}. Run it again for the rest"))?;
                format.report(&json!({ "group": group, "redriven": redriven }), done)?;
                pages.close()
            }
            Verb::Purge { group, selection, consent } => {
                purge(&clients, &group, &selection, consent, format).await
            }
        }?;
        brokers.close()
    }
}

impl Verb {
    fn group(&self) -> &Name {
        let (Self::List { group, .. }
        | Self::Show { group, .. }
        | Self::Export { group, .. }
        | Self::Redrive { group, .. }
        | Self::Purge { group, .. }) = self;
        group
    }
}

/// The brokers that have the group.
async fn holders(brokers: &mut Brokers, group: &Name) -> Result<Vec<Client>> {
    if let Scope::One(client) = brokers.scope() {
        return Ok(vec![client.clone()]);
    }
    let found =
        brokers.each(async |client| Ok((client.clone(), client.group(group.as_str()).await?))).await?;
    let topics = found.iter().flat_map(|it| &it.value.1.topics);
    brokers.warn_of_absent(topics.map(|it| it.topic.as_str())).await;
    Ok(found.into_iter().map(|it| it.value.0).collect())
}

/// The message at the place that it was sent to. It counts as stored when it died.
fn record(letter: &DeadLetter) -> Record<'_> {
    let origin = &letter.origin;
    let offset = (origin.cause != Cause::Abandoned).then_some(origin.offset);
    Record::new(letter.broker, &origin.topic, origin.queue, offset, origin.due, letter.stored())
}

async fn list(brokers: &Brokers, mut pages: Pages<'_>, count_max: usize, format: Format) -> Result<()> {
    // Neither holds on to a whole body.
    let (mut values, mut rows) = (Vec::new(), Vec::new());
    while let room @ 1.. = count_max - values.len() - rows.len()
        && let Some((client, letters)) = pages.next().await?
    {
        for (origin, message) in letters.iter().take(room).map(|letter| (&letter.origin, letter.stored())) {
            let id = message.id.to_string();
            if format.json {
                let keys = Vec::from_iter(message.keys());
                values.push(
                    client.label(json!({ "id": id, "tag": message.tag(), "keys": keys, "origin": origin })),
                );
            } else {
                let (cause, body) = (render::cause(origin.cause).into(), render::body_excerpt(&message));
                let (topic, attempts) = (origin.topic.to_string(), origin.attempts.to_string());
                let row = [id, topic, time(origin.due), cause, attempts, excerpt(&origin.error), body];
                rows.push((client.name(), row));
            }
        }
    }
    let header = ["ID", "TOPIC", "DIED", "CAUSE", "ATTEMPTS", "ERROR", "BODY"];
    format.report(&values, brokers.table(header, 7, rows))?;
    pages.close()
}

async fn show(mut pages: Pages<'_>, format: Format) -> Result<()> {
    let mut letters = Vec::new();
    while let Some((_, page)) = pages.next().await? {
        letters.extend(page);
    }
    let records = Vec::from_iter(letters.iter().map(record));
    if !records.is_empty() {
        format.report(&records, Vec::from_iter(records.iter().map(|it| fields(it.fields()))).join("\n\n"))?;
    }
    pages.close()
}

async fn purge(
    clients: &[Client],
    group: &Name,
    selection: &Selection,
    consent: Consent,
    format: Format,
) -> Result<()> {
    // What dies while the user thinks it over is not what they agree to.
    let mut newest = Timestamp(u64::MAX);
    if !consent.is_given() {
        let (mut pages, mut selected) = (selection.pages(clients, group), 0);
        newest = Timestamp(0);
        while let Some((_, letters)) = pages.next().await? {
            selected += letters.len() as u64;
            newest = letters.iter().map(|letter| letter.origin.due).fold(newest, Timestamp::max);
        }
        pages.close()?;
        consent.ask(&format!("delete {} of group {group} for good", count(selected, "dead letter")))?;
    }
    let (mut pages, mut purged) = (selection.pages(clients, group), 0);
    while let Some((client, mut letters)) = pages.next().await? {
        letters.retain(|letter| letter.origin.due <= newest);
        purged += client.purge_dead_letters(group.as_str(), &letters).await?;
    }
    let done = format!("purged {} of group {group}", count(purged, "dead letter"));
    format.report(&json!({ "group": group, "purged": purged }), done)?;
    pages.close()
}
