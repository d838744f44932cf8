//! `ringmq consume`.

mod interrupt;
mod printer;

use super::args::{self, Broker};
use super::output::remark;
use crate::client::{OffsetConsumer, ReceivedBatch};
use crate::model::{self, ErrorCode, Name, Start};
use anyhow::{Context, Result, bail};
use async_io::Timer;
use futures_lite::FutureExt;
use interrupt::Interrupt;
use printer::Printer;
use std::time::Duration;

/// How long what has been written may stay uncommitted, and so be repeated after `kill -9`.
const COMMIT_DELAY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Consume {
    /// The topic
    topic: Name,
    /// Keep progress under this name, so that the next run goes on where this one stops
    #[arg(long, short)]
    group: Option<Name>,
    /// beginning (the default), end, an offset (in each queue), a time (2026-01-31T09:00:00Z) or an age (10m).
    /// A group that has read the topic goes on from its progress instead
    #[arg(long, value_name = "PLACE", value_parser = args::start)]
    from: Option<Start>,
    /// Stop after this many messages
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
    /// Wait for new messages instead of exiting at the end
    #[arg(long, short)]
    follow: bool,
    /// Print one JSON object a line, with every field, instead of the bodies
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    broker: Broker,
}

struct Session {
    args: Consume,
    consumer: OffsetConsumer,
    printer: Printer,
    interrupt: Interrupt,
    commit_due: Timer,
}

enum Event {
    Interrupted,
    CommitDue,
    Received(model::Result<Option<ReceivedBatch>>),
    /// There is output to write, and no message is at hand.
    Lull,
}

impl Consume {
    pub async fn run(self) -> Result<()> {
        let consumer = self.open().await?;
        let printer = Printer::new(self.topic.clone(), self.json);
        let interrupt = Interrupt::catch().context("cannot catch signals")?;
        let mut session = Session { args: self, consumer, printer, interrupt, commit_due: Timer::never() };
        let printed = session.print().await;
        let flushed = session.flush().await;
        session.commit().await.context("what was printed is not committed, so the next run repeats it")?;
        printed.and(flushed)
    }

    async fn open(&self) -> Result<OffsetConsumer> {
        let (client, topic) = (self.broker.connect().await?, &self.topic);
        let mut builder =
            client.consumer(topic).start(self.from.unwrap_or_default()).stop_at_end(!self.follow);
        if let Some(group) = &self.group {
            builder = builder.group(group);
        }
        let consumer = match builder.clone().by_offset().await {
            Err(error) if self.follow && error.code() == ErrorCode::UnknownTopic => {
                remark("note", format_args!("waiting for topic {topic} to be created"));
                // All that it will hold comes after its end as of now.
                let start = self.from.filter(|&start| start != Start::End).unwrap_or_default();
                builder.start(start).wait_for_topic(true).by_offset().await?
            }
            opened => opened?,
        };
        if let Some(group) = self.group.as_ref().filter(|_| consumer.resumed() && self.from.is_some()) {
            let remedy = format!("ringmq group reset '{group}' --topic '{topic}' --to PLACE");
            remark(
                "note",
                format_args!("group {group} goes on from its progress, not --from. To move it: {remedy}"),
            );
        }
        Ok(consumer)
    }
}

impl Session {
    async fn print(&mut self) -> Result<()> {
        let mut remaining = self.args.count.unwrap_or(u64::MAX);
        while remaining > 0 {
            match self.next_event(remaining.try_into().unwrap_or(u32::MAX)).await {
                Event::Received(Ok(Some(batch))) => {
                    remaining -= u64::from(batch.messages.count());
                    self.printer.gather(&batch)?;
                    if self.printer.is_full() {
                        self.flush().await?;
                    }
                }
                Event::Received(Ok(None)) => break,
                Event::Received(Err(error)) => self.ride_out(error)?,
                Event::Lull => self.flush().await?,
                Event::CommitDue => self.commit().await.or_else(|error| self.ride_out(error))?,
                Event::Interrupted if self.args.follow => break,
                Event::Interrupted => bail!("interrupted before the end of the topic"),
            }
        }
        Ok(())
    }

    async fn next_event(&mut self, messages_max: u32) -> Event {
        let interrupted = async {
            self.interrupt.wait().await;
            Event::Interrupted
        };
        let commit_due = async {
            (&mut self.commit_due).await;
            Event::CommitDue
        };
        let received = async { Event::Received(self.consumer.receive_batch(messages_max).await) };
        let lull = async { if self.printer.is_empty() { std::future::pending().await } else { Event::Lull } };
        interrupted.or(commit_due).or(received).or(lull).await
    }

    async fn flush(&mut self) -> Result<()> {
        if self.printer.is_empty() {
            return Ok(());
        }
        self.printer.flush(&mut self.interrupt).await?;
        if self.args.group.is_some() && !self.commit_due.will_fire() {
            self.commit_due.set_after(COMMIT_DELAY);
        }
        Ok(())
    }

    async fn commit(&mut self) -> model::Result<()> {
        if self.args.group.is_some() {
            let written: Vec<_> = self.printer.written.values().copied().collect();
            let committed = self.consumer.commit_offsets(&written).await;
            self.commit_due = if committed.is_ok() { Timer::never() } else { Timer::after(COMMIT_DELAY) };
            committed?;
            self.printer.written.clear();
        }
        Ok(())
    }

    /// A follower outlasts an outage of any length.
    fn ride_out(&self, error: model::Error) -> Result<()> {
        if !(self.args.follow && error.is_transient()) {
            return Err(error.into());
        }
        remark("warning", format_args!("{error}; still trying"));
        Ok(())
    }
}
