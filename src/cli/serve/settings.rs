//! A broker's settings, as flags and as a TOML file.

use crate::model::FlushMode;
use crate::server::Config;
use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::{fmt::Display, fs::File, io::Read, str::FromStr, time::Duration};

const FILE_BYTES_MAX: u64 = 1 << 20;
/// The most that the kernel's affinity mask is asked about.
const CPUS_MAX: usize = 1024;

#[derive(clap::Args, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// Where the log lives; created if missing [default: ./ringmq-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The native protocol's address; port 0 picks a free port [default: 127.0.0.1:7600]
    #[arg(long, value_name = "HOST:PORT")]
    #[serde(deserialize_with = "as_a_flag")]
    listen: Option<Address>,
    /// When a commit starts, and what an acknowledgement means [default: group]
    ///
    /// group: on disk; a commit gathers for at most half a recent sync time.
    /// window: on disk; a commit gathers for the whole flush window, for the fewest syncs.
    /// sync: on disk; a commit starts as soon as the disk is free.
    /// async: written, and synced within 500 ms; survives kill -9 but not a power cut.
    /// per-request: on disk; one sync for each request, as a baseline for benchmarks.
    #[arg(long, value_name = "MODE", verbatim_doc_comment)]
    #[serde(deserialize_with = "as_a_flag")]
    flush: Option<FlushMode>,
    /// The longest that a commit gathers [default: 10ms]
    #[arg(long, value_name = "TIME")]
    #[serde(deserialize_with = "as_a_flag")]
    flush_window: Option<humantime::Duration>,
    /// How many shards own the queues [default: one for each CPU but the writer's]
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "as_a_flag")]
    shards: Option<usize>,
    /// The CPUs to pin to, such as 0-3,8; the writer takes the last [default: all that are allowed]
    #[arg(long, value_name = "LIST")]
    #[serde(deserialize_with = "as_a_flag")]
    cpus: Option<Cpus>,
    /// The size of new log segments [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    #[serde(deserialize_with = "as_a_flag")]
    segment_size: Option<ByteSize>,
    /// The budget that buffers and caches share [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    #[serde(deserialize_with = "as_a_flag")]
    memory: Option<ByteSize>,
    /// Adds this to every sync, to show how a slower disk would do
    #[arg(long, value_name = "TIME")]
    #[serde(deserialize_with = "as_a_flag")]
    sync_delay: Option<humantime::Duration>,
    /// The wait of each delay level, from level 1
    /// [default: 1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h]
    #[arg(long, value_name = "TIMES")]
    #[serde(deserialize_with = "as_a_flag")]
    delay_levels: Option<Levels>,
    /// How long a transaction stays undecided before a producer is asked about it [default: 6s]
    #[arg(long, value_name = "TIME")]
    #[serde(deserialize_with = "as_a_flag")]
    transaction_timeout: Option<humantime::Duration>,
    /// The time between such checks [default: 60s]
    #[arg(long, value_name = "TIME")]
    #[serde(deserialize_with = "as_a_flag")]
    transaction_check_interval: Option<humantime::Duration>,
    /// How many checks go unanswered before the transaction is rolled back [default: 15]
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "as_a_flag")]
    transaction_checks: Option<u32>,
}

impl Settings {
    /// Reads a file. A relative `data-dir` in it is taken from the file's own folder.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let (file, mut text) = (File::open(path)?.take(FILE_BYTES_MAX + 1), String::new());
            let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
            decoder.utf8_passthru(true).strip_bom(true).build(file).read_to_string(&mut text)?;
            ensure!(text.len() as u64 <= FILE_BYTES_MAX, "it is larger than {}", ByteSize(FILE_BYTES_MAX));
            Ok(toml::from_str::<Self>(&text)?)
        };
        let settings = read().with_context(|| format!("cannot use --config {}", path.display()))?;
        Ok(Self {
            data_dir: settings.data_dir.as_deref().map(|dir| path.with_file_name("").join(dir)),
            ..settings
        })
    }

    pub fn names_data_dir(&self) -> bool {
        self.data_dir.is_some()
    }

    /// Puts those that are given in place of `config`'s own.
    pub fn apply(self, config: &mut Config) {
        fn set<T>(setting: &mut T, given: Option<impl Into<T>>) {
            given.into_iter().for_each(|given| *setting = given.into());
        }
        set(&mut config.data_dir, self.data_dir);
        set(&mut config.listen, self.listen.map(|address| address.0));
        set(&mut config.flush, self.flush);
        set(&mut config.flush_window, self.flush_window);
        set(&mut config.shards, self.shards);
        set(&mut config.cpus, self.cpus.map(|cpus| cpus.0));
        set(&mut config.segment_bytes, self.segment_size.map(|size| size.0));
        set(&mut config.memory_bytes, self.memory.map(|size| size.0));
        set(&mut config.sync_delay, self.sync_delay);
        set(&mut config.delay_levels, self.delay_levels.map(|levels| levels.0));
        set(&mut config.transaction_timeout, self.transaction_timeout);
        set(&mut config.transaction_check_interval, self.transaction_check_interval);
        set(&mut config.transaction_checks_max, self.transaction_checks);
    }
}

/// Parses a file's value as its flag would be. A list stands for its items with commas between.
fn as_a_flag<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(from: D) -> Result<Option<T>, D::Error> {
    fn text(value: &toml::Value) -> String {
        match value {
            toml::Value::String(text) => text.trim().into(),
            toml::Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(","),
            other => other.to_string(),
        }
    }
    text(&toml::Value::deserialize(from)?).parse().map(Some).map_err(de::Error::custom)
}

#[derive(Clone, Debug)]
struct Address(SocketAddr);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = text
            .to_socket_addrs()
            .map_err(|cause| format!("{cause}; give HOST:PORT, such as 0.0.0.0:7600"))?;
        found.min_by_key(SocketAddr::is_ipv6).map(Self).ok_or_else(|| "the host has no address".into())
    }
}

/// Times, with spaces or commas between.
#[derive(Clone, Debug)]
struct Levels(Vec<Duration>);

impl FromStr for Levels {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |level| {
            humantime::parse_duration(level).map_err(|cause| format!("{level:?} is not a time: {cause}"))
        };
        let levels = text.split(|it: char| it == ',' || it.is_whitespace()).filter(|level| !level.is_empty());
        levels.map(parse).collect::<Result<_, _>>().map(Self)
    }
}

/// A list as `taskset` takes it.
#[derive(Clone, Debug, PartialEq)]
struct Cpus(Vec<usize>);

impl FromStr for Cpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut cpus = Vec::new();
        for item in text.split(',') {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let number = |text: &str| text.trim().parse::<usize>().ok().filter(|cpu| *cpu < CPUS_MAX);
            let range = number(first).zip(number(last)).filter(|(first, last)| first <= last);
            let (first, last) =
                range.ok_or_else(|| format!("{item:?} is not a CPU or a range such as 0-3"))?;
            if let Some(twice) = cpus.iter().find(|cpu| (first..=last).contains(cpu)) {
                return Err(format!("CPU {twice} is listed twice"));
            }
            cpus.extend(first..=last);
        }
        Ok(Self(cpus))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists_parse() {
        assert_eq!("4, 0-2".parse(), Ok(Cpus(vec![4, 0, 1, 2])));
        for bad in ["", "3-1", "0,,1", "0-2,1", "0-99999999999", "all"] {
            assert!(bad.parse::<Cpus>().is_err(), "{bad}");
        }
    }

    #[test]
    fn flags_win_over_the_file_and_the_file_over_defaults() {
        let file = "flush = ' Sync'\nshards = 5\ncpus = [0, '2-3']\nmemory = 67108864\nflush-window = '2ms'";
        let mut config = Config::new("");
        toml::from_str::<Settings>(file).unwrap().apply(&mut config);
        Settings { shards: Some(2), ..Settings::default() }.apply(&mut config);
        assert_eq!(
            (config.flush, config.shards, config.cpus),
            (FlushMode::Sync, Some(2), Some(vec![0, 2, 3]))
        );
        assert_eq!((config.memory_bytes, config.flush_window), (64 << 20, Duration::from_millis(2)));
        assert_eq!((config.segment_bytes, config.listen.port()), (1 << 30, 7600));
    }
}
