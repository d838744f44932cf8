//! Writes messages out, and keeps what has been written apart from what has only been gathered.

use super::interrupt::Interrupt;
use crate::cli::{output, render};
use crate::client::ReceivedBatch;
use crate::model::{Name, QueueOffset};
use anyhow::{Result, bail};
use async_io::Timer;
use futures_lite::FutureExt;
use std::{collections::BTreeMap, time::Duration};

const WRITE_BYTES: usize = 128 << 10;
/// How long a write may go on after a signal.
const WRITE_GRACE: Duration = Duration::from_secs(2);

pub struct Printer {
    topic: Name,
    json: bool,
    text: Vec<u8>,
    /// The progress that `text` stands for.
    gathered: Vec<QueueOffset>,
    /// By queue, the progress that has left the process and is not yet committed.
    pub written: BTreeMap<u32, QueueOffset>,
}

impl Printer {
    pub fn new(topic: Name, json: bool) -> Self {
        Self { topic, json, text: Vec::new(), gathered: Vec::new(), written: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.text.len() >= WRITE_BYTES
    }

    pub fn gather(&mut self, batch: &ReceivedBatch) -> Result<()> {
        if self.json {
            render::json(&self.topic, batch, &mut self.text)?;
        } else {
            render::bodies(batch, &mut self.text);
        }
        self.gathered.push(batch.progress());
        Ok(())
    }

    /// Writes on another thread, so that a reader who has stalled cannot keep a signal from being obeyed.
    pub async fn flush(&mut self, interrupt: &mut Interrupt) -> Result<()> {
        let (text, gathered) = (std::mem::take(&mut self.text), std::mem::take(&mut self.gathered));
        let write = blocking::unblock(move || output::write(&text).map(|()| text));
        let give_up = async {
            interrupt.wait().await;
            Timer::after(WRITE_GRACE).await;
            bail!("interrupted while standard output took nothing more")
        };
        self.text = write.or(give_up).await?;
        self.text.clear();
        self.written.extend(gathered.into_iter().map(|progress| (progress.queue, progress)));
        Ok(())
    }
}
