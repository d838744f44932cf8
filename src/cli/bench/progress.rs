//! A run while it lasts: the live line on stderr, and Ctrl-C.

use super::text;
use crate::cli::output;
use crate::load::{Phase, Progress, Settings};
use anyhow::Result;
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

const STEPS: u64 = 1000;
const RATE_INTERVAL: Duration = Duration::from_millis(500);

/// The live line. It is shown only on a terminal, and is cleared when dropped.
pub struct Display {
    bar: ProgressBar,
    backlog: ByteSize,
    filling: bool,
    /// When the rate was last worked out, and the messages then.
    sample: (Instant, u64),
    rate: f64,
}

impl Display {
    pub fn new(title: String, settings: &Settings) -> Self {
        let style =
            ProgressStyle::with_template("{prefix} {bar:24} {wide_msg}").expect("the template is valid");
        Self {
            bar: ProgressBar::new(STEPS)
                .with_style(style)
                .with_prefix(title)
                .with_finish(ProgressFinish::AndClear),
            backlog: ByteSize(settings.data_bytes_max.unwrap_or(0)),
            filling: false,
            sample: (Instant::now(), 0),
            rate: 0.0,
        }
    }

    pub fn show(&mut self, Progress { phase, done, messages, errors }: Progress) {
        if phase == Phase::Filling && !self.filling {
            let note = format!("there is no backlog to read, so {} is sent first", self.backlog);
            self.bar.suspend(|| output::remark("note", note));
        }
        self.filling = phase == Phase::Filling;
        let (sampled_at, messages_then) = self.sample;
        if messages == 0 || messages < messages_then {
            self.sample = (Instant::now(), messages);
        } else if sampled_at.elapsed() >= RATE_INTERVAL || self.rate == 0.0 {
            self.rate = (messages - messages_then) as f64 / sampled_at.elapsed().as_secs_f64();
            self.sample = (Instant::now(), messages);
        }
        let phase = match phase {
            Phase::Filling => "filling",
            Phase::WarmingUp => "warming up",
            Phase::Measuring => "measuring",
            Phase::Finishing => "finishing",
        };
        let errors =
            if errors > 0 { format!(", {} errors", text::count(errors as f64)) } else { String::new() };
        self.bar.set_position((done * STEPS as f64) as u64);
        self.bar.set_message(format!("{phase}: {} messages/s{errors}", text::count(self.rate)));
    }
}

/// Whether the user has asked the process to end.
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    const SIGNALS: [i32; 3] = [SIGINT, SIGTERM, SIGHUP];

    /// Catches every signal, for a command that must clean up.
    pub fn catch_all() -> Result<Self> {
        Self(Arc::default()).catch()
    }

    /// Catches the first signal, and lets a second end the process.
    pub fn catch_first() -> Result<Self> {
        let interrupt = Self(Arc::default());
        for signal in Self::SIGNALS {
            flag::register_conditional_default(signal, interrupt.0.clone())?;
        }
        interrupt.catch()
    }

    pub fn has_come(&self) -> bool {
        self.0.load(Relaxed)
    }

    fn catch(self) -> Result<Self> {
        for signal in Self::SIGNALS {
            flag::register(signal, self.0.clone())?;
        }
        Ok(self)
    }
}
