//! `ringmq timer`.

use super::args::{Consent, Noun};
use super::output::count;
use super::tickets::{Words, decide_all};
use crate::client::OnBroker;
use crate::model::{Fate, Ticket};
use anyhow::Result;

const WORDS: Words = Words { delivered: "delivered", dropped: "cancelled" };

pub type Timers = Noun<Verb>;

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Drop messages that wait for their time. Fails if one has been delivered
    Cancel {
        /// As printed by `produce --after`, `produce --at` or `message find`
        #[arg(value_name = "TICKET", required = true)]
        tickets: Vec<OnBroker<Ticket>>,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Timers {
    pub async fn run(self) -> Result<()> {
        let (brokers, Verb::Cancel { tickets, consent }) = (self.target.connect().await?, self.verb);
        consent.ask(&format!("cancel {} for good", count(tickets.len() as u64, "timer")))?;
        decide_all(&brokers, &tickets, Fate::Dropped, WORDS, self.format).await
    }
}
