//! `ringmq dlq redrive`. The broker takes each message off the list in the write that sends it, so
//! stopping at any moment loses and doubles nothing.

use super::selection::Pages;
use crate::model::Name;
use anyhow::{Context, Result, ensure};
use async_io::Timer;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// A rate is met in this many steps a second: smooth for the consumers, and few commits for the broker.
const STEPS_PER_SECOND: u32 = 20;

/// Redrives all of `pages`, at most `rate` a second, and counts them in `redriven`.
pub async fn run(
    group: &Name,
    pages: &mut Pages<'_>,
    rate: Option<NonZeroU32>,
    redriven: &mut u64,
) -> Result<()> {
    let interrupted = catch_signals().context("cannot catch signals")?;
    let go_on = || {
        ensure!(!interrupted.load(Ordering::Relaxed), "interrupted");
        Ok(())
    };
    let step = rate.map_or(usize::MAX, |rate| rate.get().div_ceil(STEPS_PER_SECOND) as usize);
    let mut due = Instant::now();
    while let Some((client, letters)) = pages.next().await? {
        go_on()?;
        for letters in letters.chunks(step) {
            // Time lost to a stall is not made up in a burst.
            due = due.max(Instant::now());
            Timer::at(due).await;
            go_on()?;
            due += rate.map_or(Duration::ZERO, |rate| Duration::from_secs(letters.len() as u64) / rate.get());
            *redriven += client.redrive_dead_letters(group.as_str(), letters).await?;
        }
    }
    Ok(())
}

/// A flag that the first signal sets. A second ends the process at once.
fn catch_signals() -> std::io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::<AtomicBool>::default();
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, interrupted.clone())?;
        flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}
