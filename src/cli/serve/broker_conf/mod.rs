//! `--rocketmq-config`: the settings in a RocketMQ broker's own file.

mod addresses;
mod entries;
mod safety;
#[cfg(test)]
mod tests;

use super::settings::read_text;
use super::values::{Levels, NameServers, Switch};
use crate::model::FlushMode;
use crate::server::{Config, Listen, RemotingConfig, ServerError};
use addresses::{Addresses, ip_of};
use anyhow::{Context, Result, anyhow, ensure};
use entries::{Entries, Entry};
use std::path::{Path, PathBuf};
use std::time::Duration;

type Setter = fn(&mut Config, &Entry) -> Result<()>;

/// Each key that stands alone, the flag that means the same, and how its value is read.
const KEYS: [(&str, &str, Setter); 16] = [
    ("brokerClusterName", "cluster-name", |to, it| set(&mut to.remoting.cluster_name, it.parse())),
    ("brokerName", "broker-name", |to, it| set(&mut to.remoting.broker_name, it.parse().map(Some))),
    ("namesrvAddr", "namesrv", |to, it| {
        set(&mut to.remoting.name_servers, it.parse().map(|NameServers(all)| all))
    }),
    ("storePathRootDir", "data-dir", |to, it| set(&mut to.data_dir, it.read(directory))),
    ("flushDiskType", "flush", |to, it| set(&mut to.flush, it.read(flush_mode))),
    ("messageDelayLevel", "delay-levels", |to, it| set(&mut to.delay_levels, levels(it))),
    ("transactionTimeOut", "transaction-timeout", |to, it| {
        set(&mut to.transaction_timeout, milliseconds(it))
    }),
    ("transactionCheckInterval", "transaction-check-interval", |to, it| {
        set(&mut to.transaction_check_interval, milliseconds(it))
    }),
    ("transactionCheckMax", "transaction-checks", |to, it| {
        set(&mut to.transaction_checks_max, it.number("a count"))
    }),
    ("timerMaxDelaySec", "timer-max", |to, it| {
        set(&mut to.timer_max, it.number("seconds").map(Duration::from_secs))
    }),
    ("maxMessageSize", "max-message-size", |to, it| set(&mut to.body_bytes_max, it.number("bytes"))),
    ("mappedFileSizeCommitLog", "segment-size", |to, it| set(&mut to.segment_bytes, it.number("bytes"))),
    ("fileReservedTime", "retention", |to, it| set(&mut to.retention, hours(it))),
    ("defaultTopicQueueNums", "default-queues", |to, it| {
        set(&mut to.default_queues, it.number("a count").map(Some))
    }),
    ("autoCreateTopicEnable", "auto-create-topics", |to, it| {
        set(&mut to.remoting.creates_topics, switch(it))
    }),
    ("autoCreateSubscriptionGroup", "auto-create-groups", |to, it| {
        set(&mut to.remoting.creates_groups, switch(it))
    }),
];

/// Which entries of a file gave which flags' settings.
pub struct BrokerConf {
    path: PathBuf,
    given: Vec<(&'static str, Entry)>,
}

impl BrokerConf {
    /// A broker's settings: those of the file, and over them whatever `overrule` sets.
    pub fn read(path: &Path, overrule: impl FnOnce(&mut Config)) -> Result<(Config, Self)> {
        let parsed = read_text(path).and_then(|text| parse(&text, overrule));
        let Parsed { config, given, idle_keys } =
            parsed.with_context(|| format!("cannot use --rocketmq-config {}", path.display()))?;
        if !idle_keys.is_empty() {
            tracing::warn!("these keys of {} have no effect: {}", path.display(), idle_keys.join(", "));
        }
        advice(&config.remoting).inspect(|advice| tracing::info!("{advice}"));
        Ok((config, Self { path: path.into(), given }))
    }

    /// The broker speaks of flags, so add which entry stands for the one that it refused.
    pub fn explain(&self, error: ServerError) -> anyhow::Error {
        let text = error.to_string();
        match self
            .given
            .iter()
            .find(|(flag, _)| text.split([' ', ',']).any(|word| word == format!("--{flag}")))
        {
            Some((flag, entry)) => {
                anyhow!("{text} (unless given, --{flag} is {entry} of {})", self.path.display())
            }
            None => error.into(),
        }
    }
}

struct Parsed {
    config: Config,
    given: Vec<(&'static str, Entry)>,
    idle_keys: Vec<String>,
}

fn parse(text: &str, overrule: impl FnOnce(&mut Config)) -> Result<Parsed> {
    let (mut entries, mut config, mut given) = (Entries::parse(text)?, Config::new(""), Vec::new());
    let mut idle_keys = safety::check(&mut entries)?;
    for (key, flag, set) in KEYS {
        if let Some(entry) = entries.take(key) {
            set(&mut config, &entry)?;
            given.push((flag, entry));
        }
    }
    overrule(&mut config);
    Addresses::take(&mut entries).complete(&mut config.remoting)?;
    // RocketMQ's default is where its own store is, and ringmq's would depend on where it was started.
    ensure!(
        !config.data_dir.as_os_str().is_empty(),
        "it names no data directory; add storePathRootDir=DIR or give --data-dir, with a new or empty directory"
    );
    idle_keys.extend(entries.into_keys());
    Ok(Parsed { config, given, idle_keys })
}

/// RocketMQ always has a name server beside its broker, so say what takes the place of that one.
fn advice(config: &RemotingConfig) -> Option<String> {
    let is_local = |addr: &&String| {
        addr.rsplit_once(':').and_then(|(host, _)| ip_of(host)).is_some_and(|ip| ip.is_loopback())
    };
    let is_public = matches!(config.listen, Listen::At(bound) if !bound.ip().is_loopback());
    match config.name_servers.iter().find(is_local) {
        _ if config.namesrv_listen != Listen::Usual => None,
        Some(addr) => Some(format!(
            "a broker that is given name servers runs none itself, so one must run at {addr}: keep RocketMQ's, \
             run `ringmq namesrv --listen {addr}`, or add `--namesrv-listen {addr}` to this command"
        )),
        None => (is_public && config.name_servers.is_empty()).then(|| {
            "with no namesrvAddr this broker runs its own name server, on loopback; for clients on other \
             machines add `--namesrv-listen 0.0.0.0:9876`"
                .into()
        }),
    }
}

fn set<T>(setting: &mut T, value: Result<T>) -> Result<()> {
    value.map(|value| *setting = value)
}

fn milliseconds(entry: &Entry) -> Result<Duration> {
    entry.number("milliseconds").map(Duration::from_millis)
}

fn hours(entry: &Entry) -> Result<Duration> {
    entry.number::<u32>("hours").map(|hours| Duration::from_secs(u64::from(hours) * 3600))
}

fn switch(entry: &Entry) -> Result<bool> {
    entry.parse().map(|Switch(is_on)| is_on)
}

/// In lower case, since `1M` would otherwise be a month.
fn levels(entry: &Entry) -> Result<Vec<Duration>> {
    entry.read(|text| text.to_lowercase().parse()).map(|Levels(levels)| levels)
}

fn flush_mode(text: &str) -> Result<FlushMode, &'static str> {
    match text.to_ascii_uppercase().as_str() {
        "SYNC_FLUSH" => Ok(FlushMode::Group),
        "ASYNC_FLUSH" => Ok(FlushMode::Async),
        _ => Err("it is neither SYNC_FLUSH nor ASYNC_FLUSH"),
    }
}

/// Refuses what would make a directory that nobody meant.
fn directory(text: &str) -> Result<PathBuf, &'static str> {
    match text.as_bytes() {
        _ if text.starts_with('~') || text.contains('$') => Err("nothing expands ~ or $; write the path out"),
        _ if text.contains(char::REPLACEMENT_CHARACTER) => Err("it is not UTF-8; save the file as UTF-8"),
        [drive, b':', ..] if drive.is_ascii_alphabetic() => Err("it is a Windows path"),
        _ => Ok(text.into()),
    }
}
