//! Deciding parked messages by their tickets, for `timer` and `transaction`.

use super::args::Format;
use super::output::count;
use crate::model::{self, Fate, Ticket};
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

/// Runs `decide` on every ticket and reports on each. Fails unless all of them end as `wanted`.
pub async fn decide_all(
    tickets: &[Ticket],
    decide: impl AsyncFn(Ticket) -> model::Result<Fate>,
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
    let ends: Vec<_> =
        stream::iter(tickets).map(|&it| decide(it)).buffered(DECISIONS_IN_FLIGHT).collect().await;
    let (values, lines): (Vec<_>, Vec<_>) = std::iter::zip(tickets, &ends)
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
