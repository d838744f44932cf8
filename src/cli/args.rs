//! Arguments that several commands share.

use super::{output, target::Target};
use crate::client::Client;
use crate::model::{Error, ErrorCode, Start, Timestamp, limits::TOPIC_QUEUES_MAX};
use anyhow::{Result, anyhow, bail, ensure};
use clap::{Args, builder::RangedI64ValueParser};
use std::io::{self, IsTerminal};
use std::time::SystemTime;

/// A command that is a noun, then a verb.
#[derive(Args)]
pub struct Noun<Verb: clap::Subcommand> {
    #[command(subcommand)]
    pub verb: Verb,
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub format: Format,
}

/// Which broker to talk to.
#[derive(Args, Clone, Debug)]
pub struct Broker {
    /// The broker's address
    #[arg(
        long,
        global = true,
        env = "RINGMQ_ADDR",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:7600"
    )]
    #[arg(display_order = 800)]
    pub addr: String,
}

impl Broker {
    pub async fn connect(&self) -> Result<Client> {
        Client::connect(self.addr.trim()).await.map_err(Self::advise)
    }

    /// Adds the remedy, if no broker answered.
    pub fn advise(error: Error) -> anyhow::Error {
        match error.code() {
            ErrorCode::Unreachable => {
                anyhow!("{error}. Start one with `ringmq serve`, or give another --addr")
            }
            _ => error.into(),
        }
    }
}

/// Whether a report is for people or for programs.
#[derive(Args, Clone, Copy, Debug)]
pub struct Format {
    /// Report as JSON
    #[arg(long, global = true, display_order = 801)]
    pub json: bool,
}

impl Format {
    /// Prints `value` with `--json`, and else `text`.
    pub fn report(self, value: &impl serde::Serialize, text: impl std::fmt::Display) -> Result<()> {
        if self.json { output::json(value) } else { output::line(text) }
    }
}

/// Leave to do what cannot be undone.
#[derive(Args, Clone, Copy, Debug)]
pub struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    force: bool,
}

impl Consent {
    /// Whether it was given in advance.
    pub fn is_given(self) -> bool {
        self.force
    }

    /// Succeeds if the user agrees. `action` continues "This would ...".
    pub fn ask(self, action: &str) -> Result<()> {
        if self.force {
            return Ok(());
        }
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            bail!("this would {action}, and there is no terminal to ask on: add --force to go ahead");
        }
        let question = dialoguer::Confirm::new().with_prompt(format!("This will {action}. Go ahead?"));
        ensure!(question.default(false).wait_for_newline(true).interact()?, "nothing was changed");
        Ok(())
    }
}

/// Parses a topic's number of queues.
pub fn queue_count() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(TOPIC_QUEUES_MAX))
}

/// Parses a length of time into milliseconds, rounded up.
pub fn milliseconds(text: &str) -> Result<u64> {
    let time = humantime::parse_duration(text.trim())?;
    Ok(time.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX))
}

/// `text`, unless it is `word`.
pub fn unless<'a>(word: &str, text: &'a str) -> Option<&'a str> {
    Some(text.trim()).filter(|text| !text.eq_ignore_ascii_case(word))
}

/// Parses a place in a topic.
pub fn start(text: &str) -> Result<Start> {
    start_as_of(text, SystemTime::now())
}

fn start_as_of(text: &str, now: SystemTime) -> Result<Start> {
    // Durations keep their case, since `M` is a month and `m` a minute.
    let text = text.trim();
    if text.eq_ignore_ascii_case("beginning") {
        Ok(Start::Beginning)
    } else if text.eq_ignore_ascii_case("end") {
        Ok(Start::End)
    } else if let Ok(offset) = text.parse() {
        Ok(Start::Offset(offset))
    } else if let Ok(time) = text.parse::<jiff::Timestamp>() {
        Ok(Start::Time(SystemTime::try_from(time)?.into()))
    } else if let Ok(age) = humantime::parse_duration(text.trim_end_matches("ago")) {
        Ok(Start::Time(now.checked_sub(age).map_or(Timestamp(0), Timestamp::from)))
    } else {
        bail!("use beginning, end, an offset, a time with its zone (2026-01-31T09:00:00Z) or an age (10m)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn places_parse_as_people_type_them() {
        let parse = |text| start_as_of(text, SystemTime::UNIX_EPOCH + Duration::from_secs(1000)).ok();
        assert_eq!(parse(" Beginning"), Some(Start::Beginning));
        assert_eq!(parse("END"), Some(Start::End));
        assert_eq!(parse("42"), Some(Start::Offset(42)));
        for text in ["10m", "10 min ago", "1970-01-01T00:06:40Z", "1970-01-01 01:06:40+01:00"] {
            assert_eq!(parse(text), Some(Start::Time(Timestamp(400_000))), "{text}");
        }
        assert_eq!(parse("1h"), Some(Start::Time(Timestamp(0))));
        for ambiguous in ["", "-1", "2026-01-31", "2026-01-31T09:00:00", "yesterday"] {
            assert_eq!(parse(ambiguous), None, "{ambiguous}");
        }
    }
}
