//! `ringmq transaction`.

use super::args::{Consent, Noun};
use super::brokers::flatten;
use super::output::{count, excerpt, table, time};
use super::tickets::{Words, decide_all};
use crate::client::{Client, OnBroker};
use crate::model::{self, Fate, Name, Ticket, Timestamp, Transaction};
use anyhow::Result;
use serde::Serialize;

const WORDS: Words = Words { delivered: "committed", dropped: "rolled back" };

pub type Transactions = Noun<Verb>;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// List the undecided transactions, oldest first. `message get ID` shows one's message
    #[command(visible_alias = "ls")]
    List {
        /// Only those of this producers' group
        #[arg(long, short)]
        group: Option<Name>,
    },
    /// Deliver their messages. Fails if one was rolled back first
    Commit {
        /// As shown by `transaction list`
        #[arg(value_name = "TICKET", required = true)]
        tickets: Vec<OnBroker<Ticket>>,
    },
    /// Drop their messages. Fails if one was committed first
    Rollback {
        /// As shown by `transaction list`
        #[arg(value_name = "TICKET", required = true)]
        tickets: Vec<OnBroker<Ticket>>,
        #[command(flatten)]
        consent: Consent,
    },
}

/// A transaction without its bodies, so that a long list stays small.
#[derive(Serialize)]
struct Summary {
    ticket: String,
    topic: Name,
    group: Name,
    stored_at: Timestamp,
    checks: u32,
    ids: Vec<String>,
    keys: Vec<String>,
}

impl Summary {
    fn of(client: &Client, transaction: Transaction) -> Self {
        let Transaction { ticket, topic, group, checks, stored_at, messages } = transaction;
        let ids = messages.iter().map(|message| message.id.to_string()).collect();
        let keys = messages.iter().flat_map(|message| message.keys()).map(str::to_owned).collect();
        Self { ticket: client.label(ticket).to_string(), topic, group, stored_at, checks, ids, keys }
    }

    fn row(&self) -> [String; 7] {
        [
            self.ticket.clone(),
            self.topic.to_string(),
            self.group.to_string(),
            time(self.stored_at),
            excerpt(&self.ids.join(",")),
            excerpt(&self.keys.join(",")),
            self.checks.to_string(),
        ]
    }
}

impl Transactions {
    pub async fn run(self) -> Result<()> {
        let (mut brokers, format) = (self.target.connect().await?, self.format);
        match self.verb {
            Verb::List { group } => {
                let lists =
                    brokers.each(async |client| list(client, group.as_ref().map(Name::as_str)).await).await?;
                let mut all = Vec::from_iter(flatten(&lists));
                all.sort_by_key(|transaction| transaction.stored_at);
                let header = ["TICKET", "TOPIC", "GROUP", "BEGUN", "ID", "KEYS", "CHECKS"];
                format.report(&all, table(header, 6, all.iter().map(|it| it.row())))?;
                brokers.close()
            }
            Verb::Commit { tickets } => decide_all(&brokers, &tickets, Fate::Delivered, WORDS, format).await,
            Verb::Rollback { tickets, consent } => {
                consent.ask(&format!("roll back {} for good", count(tickets.len() as u64, "transaction")))?;
                decide_all(&brokers, &tickets, Fate::Dropped, WORDS, format).await
            }
        }
    }
}

async fn list(client: &Client, group: Option<&str>) -> model::Result<Vec<Summary>> {
    let (mut all, mut after) = (Vec::new(), None);
    loop {
        let page = client.transaction_page(group, after).await?;
        let Some(last) = page.last() else { return Ok(all) };
        after = Some(last.ticket);
        all.extend(page.into_iter().map(|transaction| Summary::of(client, transaction)));
    }
}
