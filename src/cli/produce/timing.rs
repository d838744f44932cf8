//! The flags that make a message wait.

use crate::cli::args;
use crate::model::limits::{WAIT_MS_MAX, WAITS_MAX};
use crate::model::{Message, When};
use anyhow::{Context, Result, ensure};
use std::time::SystemTime;

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Timing {
    /// Deliver after this delay level of the broker's, from 1. `ringmq status` lists them
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=WAITS_MAX as i64))]
    delay_level: Option<u32>,
    /// Deliver after this long (90s, 2h). Prints a ticket for `ringmq timer cancel`
    #[arg(long, value_name = "TIME", value_parser = after)]
    after: Option<When>,
    /// Deliver at this time (2026-01-31T09:00:00Z). Prints a ticket for `ringmq timer cancel`
    #[arg(long, value_name = "TIME", value_parser = at)]
    at: Option<When>,
}

impl Timing {
    pub fn when(self) -> When {
        self.delay_level.map(When::Level).or(self.after).or(self.at).unwrap_or_default()
    }
}

fn after(text: &str) -> Result<When> {
    let wait_ms = args::milliseconds(text)?;
    ensure!(wait_ms <= WAIT_MS_MAX, "a timer can be at most {} days ahead", WAIT_MS_MAX / (24 * 3600 * 1000));
    Ok(When::After(wait_ms))
}

fn at(text: &str) -> Result<When> {
    let time = text.trim().parse::<jiff::Timestamp>().ok();
    let time = time.context("write a time with its zone, such as 2026-01-31T09:00:00Z")?;
    Ok(Message::default().deliver_at(SystemTime::try_from(time)?).when)
}
