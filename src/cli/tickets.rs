//! Deciding parked messages by their tickets, for `timer` and `transaction`.

use super::args::Format;
use super::brokers::{Brokers, Scope};
use super::output::count;
use crate::client::OnBroker;
use crate::model::{Fate, Ticket};
use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use serde_json::json;

/// Decisions that are under way together share a commit.
const DECISIONS_IN_FLIGHT: usize = 256;

/// The words for the two ends that a kind of parked message can come to.
pub struct Words {
    pub delivered: &'static str,
    pub dropped: &'static str,
}

/// Has every ticket delivered or dropped, and reports on each. Fails unless all of them end as `wanted`.
pub async fn decide_all(
    brokers: &Brokers,
    tickets: &[OnBroker<Ticket>],
    wanted: Fate,
    words: Words,
    format: Format,
) -> Result<()> {
    let word = |fate| match fate {
        Fate::Delivered => words.delivered,
        Fate::Dropped => words.dropped,
        Fate::Abandoned => "abandoned, and among its group's dead letters",
        Fate::Forgotten => "unknown: nothing waits under this ticket",
    };
    // To a broker, cancelling a timer and rolling a transaction back are the same.
    let decide = async |ticket| match (brokers.scope(), wanted == Fate::Delivered) {
        (Scope::One(client), true) => client.commit_transaction(ticket).await,
        (Scope::One(client), false) => client.rollback_transaction(ticket).await,
        (Scope::All(cluster), true) => cluster.commit_transaction(ticket).await,
        (Scope::All(cluster), false) => cluster.rollback_transaction(ticket).await,
    };
    let ends: Vec<_> =
        stream::iter(tickets).map(|&it| decide(it)).buffered(DECISIONS_IN_FLIGHT).collect().await;
    let (values, lines): (Vec<_>, Vec<_>) = std::iter::zip(tickets.iter().map(ToString::to_string), &ends)
        .map(|(ticket, end)| match end {
            Ok(fate) => {
                let already = if *fate == wanted || *fate == Fate::Forgotten { "" } else { "already " };
                (json!({ "ticket": ticket, "fate": fate }), format!("{ticket} {already}{}", word(*fate)))
            }
            Err(error) => {
                (json!({ "ticket": ticket, "error": error.to_string() }), format!("{ticket} failed: {error}"))
            }
        })
        .unzip();
    // A reader who has gone must not hide a failure.
    let reported = format.report(&values, lines.join("\n"));
    let missed = ends.iter().filter(|&end| *end != Ok(wanted)).count();
    ensure!(
        missed == 0,
        "{missed} of {} could not be {}",
        count(tickets.len() as u64, "ticket"),
        word(wanted)
    );
    reported
}
