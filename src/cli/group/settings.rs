//! The flags of `group create` and `group set`.

use crate::cli::args::{self, unless};
use crate::model::{GroupChange, Name};
use anyhow::{Context, Result, ensure};

#[derive(clap::Args)]
pub struct Settings {
    /// How many times a failed message comes back before it is a dead letter, or `unlimited` [at first: 16]
    #[arg(long, value_name = "N", value_parser = retries)]
    retries: Option<GroupChange>,
    /// The wait before each retry, such as "1s 30s 5m"; the last repeats. `default` is delay level 3 and then a
    /// level more each time, or 1s in an ordered group
    #[arg(long, value_name = "TIMES", value_parser = retry_waits)]
    retry_waits: Option<GroupChange>,
    /// Where dead letters go. `default` is %DLQ% and the group's name
    #[arg(long, value_name = "TOPIC", value_parser = dead_letter_topic)]
    dead_letter_topic: Option<GroupChange>,
    /// Give each queue to one member at a time, and retry a failed message in place
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    ordered: Option<bool>,
}

impl Settings {
    pub fn changes(self) -> Vec<GroupChange> {
        let ordered = self.ordered.map(GroupChange::Ordered);
        [self.retries, self.retry_waits, self.dead_letter_topic, ordered].into_iter().flatten().collect()
    }
}

fn retries(text: &str) -> Result<GroupChange> {
    let limit = unless("unlimited", text).map(str::parse).transpose();
    Ok(GroupChange::RetriesMax(limit.ok().context("use a number from 0, or unlimited")?))
}

fn retry_waits(text: &str) -> Result<GroupChange> {
    let Some(text) = unless("default", text) else { return Ok(GroupChange::RetryWaitsMs(Vec::new())) };
    let words = text.split([' ', ',']).filter(|word| !word.is_empty());
    let waits = words.map(args::milliseconds).collect::<Result<Vec<_>>>()?;
    ensure!(!waits.is_empty(), "give at least one wait, or default");
    Ok(GroupChange::RetryWaitsMs(waits))
}

fn dead_letter_topic(text: &str) -> Result<GroupChange> {
    Ok(GroupChange::DeadLetterTopic(unless("default", text).map(str::parse::<Name>).transpose()?))
}
