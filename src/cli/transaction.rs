//! `ringmq transaction`.

use super::args::{Consent, Format, Noun};
use super::output::{count, excerpt, table, time};
use super::tickets::{Words, decide_all};
use crate::client::Client;
use crate::model::{Fate, Name, Ticket, Timestamp, Transaction};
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
        tickets: Vec<Ticket>,
    },
    /// Drop their messages. Fails if one was committed first
    Rollback {
        /// As shown by `transaction list`
        #[arg(value_name = "TICKET", required = true)]
        tickets: Vec<Ticket>,
        #[command(flatten)]
        consent: Consent,
    },
}

/// A transaction without its bodies, so that a long list stays small.
#[derive(Serialize)]
struct Summary {
    ticket: Ticket,
    topic: Name,
    group: Name,
    stored_at: Timestamp,
    checks: u32,
    ids: Vec<String>,
    keys: Vec<String>,
}

impl Summary {
    fn of(Transaction { ticket, topic, group, checks, stored_at, messages }: Transaction) -> Self {
        let ids = messages.iter().map(|message| message.id.to_string()).collect();
        let keys = messages.iter().flat_map(|message| message.keys()).map(str::to_owned).collect();
        Self { ticket, topic, group, stored_at, checks, ids, keys }
    }

    fn row(&self) -> [String; 7] {
        [
            self.ticket.to_string(),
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
        let (client, format) = (self.broker.connect().await?, self.format);
        match self.verb {
            Verb::List { group } => list(&client, group.as_ref().map(Name::as_str), format).await,
            Verb::Commit { tickets } => {
                let commit = async |ticket| client.commit_transaction(ticket).await;
                decide_all(&tickets, commit, Fate::Delivered, WORDS, format).await
            }
            Verb::Rollback { tickets, consent } => {
                consent.ask(&format!("roll back {} for good", count(tickets.len() as u64, "transaction")))?;
                let rollback = async |ticket| client.rollback_transaction(ticket).await;
                decide_all(&tickets, rollback, Fate::Dropped, WORDS, format).await
            }
        }
    }
}

async fn list(client: &Client, group: Option<&str>, format: Format) -> Result<()> {
    let mut all = Vec::<Summary>::new();
    loop {
        let page = client.transaction_page(group, all.last().map(|last| last.ticket)).await?;
        if page.is_empty() {
            break;
        }
        all.extend(page.into_iter().map(Summary::of));
    }
    let header = ["TICKET", "TOPIC", "GROUP", "BEGUN", "ID", "KEYS", "CHECKS"];
    format.report(&all, table(header, 6, all.iter().map(Summary::row)))
}
