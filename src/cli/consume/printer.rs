//! Writes messages out, and counts as consumed only what has left the process.

use super::Consume;
use super::source::{Piece, Source};
use crate::cli::output::{self, count, remark};
use crate::client::Shutdown;
use crate::model::{self, ErrorCode};
use anyhow::{Context, Result, bail, ensure};
use async_io::Timer;
use futures_lite::{FutureExt, future};
use std::time::Duration;

const WRITE_BYTES: usize = 128 << 10;
/// How long a write may go on after a signal.
const WRITE_GRACE: Duration = Duration::from_secs(2);

pub struct Printer<'a> {
    args: &'a Consume,
    source: Source,
    interrupt: Shutdown,
    text: Vec<u8>,
    /// What `text` stands for.
    gathered: Vec<Piece>,
    /// How many messages were passed over because their bodies do not decompress.
    unreadable: u64,
}

enum Event {
    Interrupted,
    Received(model::Result<Option<Piece>>),
    /// There is output to write, and no message is at hand.
    Lull,
}

impl<'a> Printer<'a> {
    pub fn new(args: &'a Consume, source: Source, interrupt: Shutdown) -> Self {
        Self { args, source, interrupt, text: Vec::new(), gathered: Vec::new(), unreadable: 0 }
    }

    pub async fn run(mut self) -> Result<()> {
        let printed = self.print().await;
        let flushed = self.flush().await;
        self.source.close().await.context("what was printed is not committed, so the next run repeats it")?;
        printed.and(flushed)?;
        ensure!(self.unreadable == 0, "{} could not be printed", count(self.unreadable, "message"));
        Ok(())
    }

    async fn print(&mut self) -> Result<()> {
        loop {
            match self.next_event().await {
                Event::Received(Ok(Some(piece))) => {
                    piece.render(&self.args.topic, self.args.json, &mut self.text)?;
                    self.gathered.push(piece);
                    if self.text.len() >= WRITE_BYTES {
                        self.flush().await?;
                    }
                }
                // A follower outlasts an outage of any length.
                Event::Received(Err(error)) if self.args.follow && error.is_transient() => {
                    remark("warning", format_args!("{error}; still trying"));
                }
                Event::Received(Err(error))
                    if error.code() == ErrorCode::Malformed && self.source.is_by_offset() =>
                {
                    self.unreadable += 1;
                    remark("warning", error);
                }
                Event::Received(Err(error)) => return Err(error.into()),
                Event::Received(Ok(None)) | Event::Interrupted => return Ok(()),
                Event::Lull => self.flush().await?,
            }
        }
    }

    async fn next_event(&mut self) -> Event {
        let interrupted = async {
            self.interrupt.requested().await;
            Event::Interrupted
        };
        let received = async { Event::Received(self.source.receive().await) };
        let lull = async { if self.gathered.is_empty() { future::pending().await } else { Event::Lull } };
        interrupted.or(received).or(lull).await
    }

    /// Writes on another thread, so that a reader who has stalled cannot keep a signal from being obeyed.
    async fn flush(&mut self) -> Result<()> {
        if self.gathered.is_empty() {
            return Ok(());
        }
        let text = std::mem::take(&mut self.text);
        let write = blocking::unblock(move || output::write(&text).map(|()| text));
        let give_up = async {
            self.interrupt.requested().await;
            Timer::after(WRITE_GRACE).await;
            bail!("interrupted while standard output took nothing more")
        };
        let written = write.or(give_up).await;
        self.gathered.drain(..).for_each(|piece| self.source.settle(piece, written.is_ok()));
        self.text = written?;
        self.text.clear();
        Ok(())
    }
}
