//! Ctrl-C and SIGTERM as a shutdown signal.

use super::child;
use crate::client::Shutdown;
use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{iterator::Signals, low_level::emulate_default_handler};

/// Catches the first signal. A second ends the process, and its commands, at once.
pub fn catch() -> Result<Shutdown> {
    let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot catch signals")?;
    let interrupt = Shutdown::default();
    let shared = interrupt.clone();
    std::thread::spawn(move || {
        let mut signals = signals.forever();
        signals.next();
        shared.request();
        signals.try_for_each(|signal| child::terminate_all(|| emulate_default_handler(signal)))
    });
    Ok(interrupt)
}
