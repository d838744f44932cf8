//! `ringmq consume`.

mod child;
mod exec;
mod interrupt;
mod printer;
mod source;

use super::output::remark;
use super::{args, brokers::Brokers, target::Target};
use crate::client::{ConsumerBuilder, OnFailure};
use crate::model::{self, ErrorCode, Filter, GroupStatus, Name, Start};
use anyhow::{Result, bail, ensure};
use futures_lite::future;
use printer::Printer;
use source::Source;
use std::{sync::OnceLock, time::Duration};

#[derive(clap::Args)]
pub struct Consume {
    /// The topic
    topic: Name,
    /// Consume as this group: its members share the messages, and the next run goes on where this one stops
    #[arg(long, short)]
    group: Option<Name>,
    /// How the group's members share the topic
    #[arg(long, value_enum, default_value = "lease", requires = "group")]
    mode: Mode,
    /// beginning (the default), end, an offset (in each queue), a time (2026-01-31T09:00:00Z) or an age (10m).
    /// A group that has read the topic goes on from its progress instead
    #[arg(long, value_name = "PLACE", value_parser = args::start)]
    from: Option<Start>,
    /// Only messages with one of these tags, as in 'paid || shipped'. A group skips the others
    #[arg(long, value_name = "EXPR", value_parser = Filter::tags, conflicts_with = "sql")]
    tags: Option<Filter>,
    /// Only messages whose properties meet this condition, as in "region = 'eu'". A group skips the others
    #[arg(long, value_name = "EXPR", value_parser = Filter::sql)]
    sql: Option<Filter>,
    /// Stop after this many messages
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
    /// Wait for new messages and for retries, instead of exiting at the end
    #[arg(long, short)]
    follow: bool,
    /// Print one JSON object a line, with every field, instead of the bodies
    #[arg(long)]
    json: bool,
    /// Make the group ordered: one message at a time from each queue, and failures retried in place
    #[arg(long, requires = "group")]
    ordered: bool,
    /// How long this consumer keeps its messages if it freezes or is cut off [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, requires = "group")]
    lease: Option<Duration>,
    /// Run this shell command for each message, with the body on its standard input and the rest in RINGMQ_*
    /// variables. Exit status 0 acks the message, and any other fails it
    #[arg(long, value_name = "CMD", value_parser = exec::script, requires = "group", conflicts_with = "json")]
    exec: Option<String>,
    /// How many commands run at once
    #[arg(long, value_name = "N", default_value = "1", requires = "exec")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=256))]
    concurrency: u32,
    /// What to do when a command fails: retry (through the broker), retry-here=N (then through the broker),
    /// block (run it until it succeeds) or skip
    #[arg(long, value_name = "POLICY", default_value = "retry", value_parser = exec::policy, requires = "exec")]
    on_failure: OnFailure,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Mode {
    /// Each takes messages from any queue, and acks them one by one
    Lease,
    /// Each is assigned some of the queues, and commits offsets
    Offset,
    /// Each gets every message, and no progress is kept
    Broadcast,
}

impl Consume {
    pub async fn run(self) -> Result<()> {
        let for_leases = self.ordered || self.lease.is_some() || self.exec.is_some();
        ensure!(self.mode == Mode::Lease || !for_leases, "--ordered, --lease and --exec need --mode lease");
        let builder = self.builder(&mut self.target.connect().await?).await?;
        let interrupt = if let Some(command) = &self.exec {
            let interrupt = interrupt::catch()?;
            let builder =
                builder.concurrency(self.concurrency).on_failure(self.on_failure).shutdown(&interrupt);
            let fault = OnceLock::new();
            builder.run(|job| exec::handle(command, &self, job, &fault)).await?;
            fault.into_inner().map_or(Ok(()), Err)?;
            interrupt
        } else {
            let source = Source::open(builder, self.group.as_ref().map(|_| self.mode)).await?;
            let interrupt = interrupt::catch()?;
            Printer::new(&self, source, interrupt.clone()).run().await?;
            interrupt
        };
        if !self.follow && future::poll_once(interrupt.requested()).await.is_some() {
            bail!("interrupted before the end of the topic");
        }
        Ok(())
    }

    async fn builder(&self, brokers: &mut Brokers) -> Result<ConsumerBuilder> {
        let mut builder = (brokers.consumer(&self.topic))
            .start(self.find_start(brokers).await?)
            .filter(self.tags.clone().or(self.sql.clone()).unwrap_or_default())
            .stop_at_end(!self.follow)
            .stop_after(self.count.unwrap_or(u64::MAX))
            .stand_by(self.follow)
            .wait_for_topic(self.follow)
            .pipelined(false);
        if let Some(group) = &self.group {
            builder = builder.group(group);
            let statuses = brokers.glance(async |client| client.group(group.as_str()).await).await;
            let status = statuses.iter().flatten().max_by_key(|status| status.settings.paused);
            status.into_iter().for_each(|status| self.remark_on(status));
        }
        if let Some(time) = self.lease {
            builder = builder.lease_time(time);
        }
        Ok(if self.ordered { builder.ordered() } else { builder })
    }

    /// A follower waits here for a missing topic, while a signal still ends the process.
    async fn find_start(&self, brokers: &mut Brokers) -> Result<Start> {
        let topic = &self.topic;
        let mut missing = async || {
            let answers = brokers.glance(async |client| client.topic(topic.as_str()).await).await;
            let lacks = |answer: &model::Result<_>| {
                answer.as_ref().is_err_and(|it| it.code() == ErrorCode::UnknownTopic)
            };
            !answers.is_empty() && answers.iter().all(lacks)
        };
        if !(self.follow && missing().await) {
            return Ok(self.from.unwrap_or_default());
        }
        remark("note", format_args!("waiting for topic {topic} to be created"));
        brokers.consumer(topic).stand_by(true).wait_for_topic(true).by_offset().await?;
        // All that it holds came after its end as of the start.
        Ok(self.from.filter(|&start| start != Start::End).unwrap_or_default())
    }

    fn remark_on(&self, status: &GroupStatus) {
        let (group, topic) = (&status.name, &self.topic);
        if status.settings.paused {
            remark(
                "note",
                format_args!(
                    "group {group} is paused, and gets nothing until: ringmq group resume '{group}'"
                ),
            );
        }
        let resumes = self.mode != Mode::Broadcast && status.queues.iter().any(|it| it.topic == *topic);
        if resumes && self.from.is_some() {
            let remedy = format!("ringmq group reset '{group}' --topic '{topic}' --to PLACE");
            remark(
                "note",
                format_args!("group {group} goes on from its progress, not --from. To move it: {remedy}"),
            );
        }
    }
}
