//! Which of a group's dead letters a command is about, and going through them page by page.

use crate::client::{Client, DeadLetter};
use crate::model::limits::LISTING_MAX;
use crate::model::{DeadLetterCursor, Filter, MessageId, Name};
use anyhow::{Result, ensure};
use std::collections::BTreeMap;

#[derive(clap::Args, Default)]
#[group(multiple = false)]
pub struct Selection {
    /// Only the messages with these ids
    #[arg(value_name = "ID")]
    ids: Vec<MessageId>,
    /// Only those with one of these tags, such as 'paid || shipped'
    #[arg(long, value_name = "EXPR", value_parser = tags)]
    tags: Option<Filter>,
    /// Only those whose properties meet this condition, such as "region = 'eu'"
    #[arg(long, value_name = "EXPR", value_parser = Filter::sql)]
    sql: Option<Filter>,
    /// All of them
    #[arg(long)]
    all: bool,
}

/// One pass over the selected dead letters.
pub struct Pages<'a> {
    /// The brokers that have yet to be gone through.
    clients: &'a [Client],
    group: &'a Name,
    filter: Filter,
    /// The ids that were asked for, and whether each has been met.
    ids: BTreeMap<MessageId, bool>,
    next: Option<DeadLetterCursor>,
}

impl Selection {
    pub fn of_ids(ids: Vec<MessageId>) -> Self {
        Self { ids, ..Self::default() }
    }

    pub fn pages<'a>(&self, clients: &'a [Client], group: &'a Name) -> Pages<'a> {
        let filter = self.tags.as_ref().or(self.sql.as_ref()).cloned().unwrap_or_default();
        let ids = self.ids.iter().map(|&id| (id, false)).collect();
        Pages { clients, group, filter, ids, next: None }
    }
}

impl<'a> Pages<'a> {
    /// Some more, perhaps none, with the broker that has them. `None` at the end.
    pub async fn next(&mut self) -> Result<Option<(&'a Client, Vec<DeadLetter>)>> {
        let Some((client, others)) = self.clients.split_first() else { return Ok(None) };
        let mut page =
            client.dead_letter_page(self.group.as_str(), &self.filter, self.next, LISTING_MAX).await?;
        self.next = page.next;
        if page.next.is_none() {
            self.clients = others;
        }
        if !self.ids.is_empty() {
            page.letters
                .retain(|letter| self.ids.get_mut(&letter.stored().id).map(|met| *met = true).is_some());
        }
        Ok(Some((client, page.letters)))
    }

    /// Fails if the pass reached its end without meeting an id that was asked for.
    pub fn close(self) -> Result<()> {
        let missing = Vec::from_iter(self.ids.iter().filter(|(_, met)| !**met).map(|(id, _)| id.to_string()));
        ensure!(
            !self.clients.is_empty() || missing.is_empty(),
            "group {} has no dead letter {}",
            self.group,
            missing.join(", ")
        );
        Ok(())
    }
}

/// To a consumer no tags mean all, which must not be what an unset variable in a script purges.
fn tags(expression: &str) -> Result<Filter> {
    ensure!(!expression.trim().is_empty(), "name a tag, or use --all");
    Ok(Filter::tags(expression)?)
}
