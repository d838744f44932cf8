//! The flags that say when a topic's messages expire.

use crate::cli::args::{self, unless};
use crate::cli::output::{duration, size};
use crate::model::{Retention, TopicChange};
use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;

#[derive(clap::Args)]
pub struct RetentionFlags {
    /// How long a message is kept (12h, 30days). `default` is the broker's --retention
    #[arg(long, value_name = "TIME", value_parser = age)]
    retention: Option<TopicChange>,
    /// How much the topic keeps on each broker (10GiB), or `unlimited`, as at first
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    retention_size: Option<TopicChange>,
    /// Let expiry take what a group has yet to consume, parked messages and dead letters. They count as lost
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    drop_unconsumed: Option<bool>,
}

impl RetentionFlags {
    pub fn changes(self) -> Vec<TopicChange> {
        let drops = self.drop_unconsumed.map(TopicChange::DropsUnconsumed);
        [self.retention, self.retention_size, drops].into_iter().flatten().collect()
    }
}

fn age(text: &str) -> Result<TopicChange> {
    let age_ms = unless("default", text).map(args::milliseconds).transpose();
    let age_ms = age_ms.map_err(|cause| anyhow!("{cause}; or say default"))?;
    ensure!(age_ms != Some(0), "it must be more than 0; for the broker's own, say default");
    Ok(TopicChange::RetentionMs(age_ms))
}

fn bytes(text: &str) -> Result<TopicChange> {
    let size = unless("unlimited", text).map(str::parse::<ByteSize>).transpose();
    let bytes = size.ok().context("use a size such as 10GiB, or unlimited")?.map(|size| size.0);
    ensure!(bytes != Some(0), "it must be more than 0; for no bound, say unlimited");
    Ok(TopicChange::RetentionBytes(bytes))
}

/// Continues "the topic ...".
pub fn describe(retention: &Retention) -> String {
    let age = retention.age_ms.map_or("the broker's --retention".into(), duration);
    let bound = retention.bytes.map(|bytes| format!(" or up to {}", size(bytes))).unwrap_or_default();
    let unconsumed =
        if retention.drops_unconsumed { "consumed or not" } else { "and until they are consumed" };
    format!("keeps messages for {age}{bound}, {unconsumed}")
}
