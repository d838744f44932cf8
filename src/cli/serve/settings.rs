//! A broker's settings, as flags and as a TOML file.

use super::values::{Address, Advertised, Cpus, Levels, NameServers, OrOff, Switch};
use crate::model::{FlushMode, Name};
use crate::server::Config;
use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de};
use std::path::{Path, PathBuf};
use std::{fmt::Display, fs::File, io::Read, str::FromStr};

const FILE_BYTES_MAX: u64 = 1 << 20;
const ROCKETMQ: &str = "RocketMQ clients";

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
    /// How long a message is kept, unless its topic says otherwise; longer while a group needs it [default: 72h]
    #[arg(long, value_name = "TIME")]
    #[serde(deserialize_with = "as_a_flag")]
    retention: Option<humantime::Duration>,
    /// How much is kept of all topics together; more while a group needs it [default: no bound]
    #[arg(long, value_name = "SIZE")]
    #[serde(deserialize_with = "as_a_flag")]
    retention_size: Option<ByteSize>,
    /// The most that the data directory takes; sends are refused to keep to it [default: what its volume has]
    #[arg(long, value_name = "SIZE")]
    #[serde(deserialize_with = "as_a_flag")]
    disk_limit: Option<ByteSize>,
    /// The budget that buffers and caches share [default: 1GiB, or half of the cgroup's limit if that is less]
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
    /// The furthest ahead that a producer may set a timer [default, and at most: 366days]
    #[arg(long, value_name = "TIME")]
    #[serde(deserialize_with = "as_a_flag")]
    timer_max: Option<humantime::Duration>,
    /// The largest message body [default, and at most: 4MiB]
    #[arg(long, value_name = "SIZE")]
    #[serde(deserialize_with = "as_a_flag")]
    max_message_size: Option<ByteSize>,
    /// How many queues a new topic gets unless it asks [default: 8, or one for each shard if that is more]
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "as_a_flag")]
    default_queues: Option<u32>,
    /// Where RocketMQ's clients connect [default: 127.0.0.1:10911]
    #[arg(long, value_name = "HOST:PORT|off", help_heading = ROCKETMQ)]
    #[serde(deserialize_with = "as_a_flag")]
    remoting: Option<OrOff<Address>>,
    /// A second port on that address, which old clients and the dashboard use [default: two below it]
    #[arg(long, value_name = "PORT|off", help_heading = ROCKETMQ)]
    #[serde(deserialize_with = "as_a_flag")]
    vip_port: Option<OrOff<u16>>,
    /// Where the broker's own name server listens [default: 127.0.0.1:9876, or off with --namesrv]
    #[arg(long, value_name = "HOST:PORT|off", help_heading = ROCKETMQ)]
    #[serde(deserialize_with = "as_a_flag")]
    namesrv_listen: Option<OrOff<Address>>,
    /// The name servers to register with, each as HOST:PORT, with commas or semicolons between
    #[arg(long, value_name = "LIST", help_heading = ROCKETMQ)]
    #[serde(deserialize_with = "as_a_flag")]
    namesrv: Option<NameServers>,
    /// The address that routes and message ids carry [default: that of --remoting]
    #[arg(long, value_name = "HOST:PORT", help_heading = ROCKETMQ)]
    #[serde(deserialize_with = "as_a_flag")]
    advertise: Option<Advertised>,
    /// The cluster that the broker is part of [default: DefaultCluster]
    #[arg(long, value_name = "NAME", help_heading = ROCKETMQ)]
    #[serde(deserialize_with = "as_a_flag")]
    cluster_name: Option<Name>,
    /// Must differ from every other broker's [default: broker-a, or with --namesrv, made from its address]
    #[arg(long, value_name = "NAME", help_heading = ROCKETMQ)]
    #[serde(deserialize_with = "as_a_flag")]
    broker_name: Option<Name>,
    /// Whether a RocketMQ producer's first send makes its topic [default: true]
    #[arg(long, value_name = "BOOL", help_heading = ROCKETMQ)]
    #[serde(deserialize_with = "as_a_flag")]
    auto_create_topics: Option<Switch>,
    /// Whether a RocketMQ consumer's first request makes its group [default: true]
    #[arg(long, value_name = "BOOL", help_heading = ROCKETMQ)]
    #[serde(deserialize_with = "as_a_flag")]
    auto_create_groups: Option<Switch>,
}

impl Settings {
    /// Reads a file. A relative `data-dir` in it is taken from the file's own folder.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let text = read_text(path)?;
            ensure!(!text.contains(char::REPLACEMENT_CHARACTER), "it is not UTF-8");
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
        set(&mut config.retention, self.retention);
        set(&mut config.retention_bytes, self.retention_size.map(|size| size.0));
        set(&mut config.disk_limit, self.disk_limit.map(|size| size.0));
        set(&mut config.memory_bytes, self.memory.map(|size| size.0));
        set(&mut config.sync_delay, self.sync_delay);
        set(&mut config.delay_levels, self.delay_levels.map(|levels| levels.0));
        set(&mut config.transaction_timeout, self.transaction_timeout);
        set(&mut config.transaction_check_interval, self.transaction_check_interval);
        set(&mut config.transaction_checks_max, self.transaction_checks);
        set(&mut config.timer_max, self.timer_max);
        set(&mut config.body_bytes_max, self.max_message_size.map(|size| size.0 as usize));
        set(&mut config.default_queues, self.default_queues);
        let remoting = &mut config.remoting;
        set(&mut remoting.listen, self.remoting.map(|given| given.listen(|address| address.0)));
        set(&mut remoting.vip_port, self.vip_port.map(|given| given.listen(|port| port)));
        set(&mut remoting.namesrv_listen, self.namesrv_listen.map(|given| given.listen(|address| address.0)));
        set(&mut remoting.name_servers, self.namesrv.map(|list| list.0));
        set(&mut remoting.advertise, self.advertise.map(|address| address.0));
        set(&mut remoting.cluster_name, self.cluster_name);
        set(&mut remoting.broker_name, self.broker_name);
        set(&mut remoting.creates_topics, self.auto_create_topics.map(|switch| switch.0));
        set(&mut remoting.creates_groups, self.auto_create_groups.map(|switch| switch.0));
    }
}

/// A settings file's text: UTF-8, or UTF-16 with a byte-order mark. Other bytes, such as those of a comment
/// in GBK, become U+FFFD.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= FILE_BYTES_MAX, "it is larger than {}", ByteSize(FILE_BYTES_MAX));
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::Listen;
    use std::time::Duration;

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

    #[test]
    fn the_bounds_on_age_and_space_reach_the_broker() {
        let file = "retention = '2days'\nretention-size = '1GiB'\ndisk-limit = 67108864";
        let mut config = Config::new("");
        toml::from_str::<Settings>(file).unwrap().apply(&mut config);
        assert_eq!(
            (config.retention.as_secs(), config.retention_bytes, config.disk_limit),
            (172_800, Some(1 << 30), Some(64 << 20))
        );
    }

    #[test]
    fn the_settings_for_rocketmq_clients_reach_the_broker() {
        let file = "remoting = '0.0.0.0:1'\nvip-port = 2\nnamesrv-listen = 'Off'\nnamesrv = ['a:1; b:2', 'c:3']\n\
            advertise = 'mq.test:4'\ncluster-name = 'c'\nbroker-name = 'b'\nauto-create-topics = false\n\
            timer-max = '3days'\nmax-message-size = '1KiB'\ndefault-queues = 5";
        let mut config = Config::new("");
        toml::from_str::<Settings>(file).unwrap().apply(&mut config);
        assert_eq!(
            (config.timer_max.as_secs(), config.body_bytes_max, config.default_queues),
            (259_200, 1024, Some(5))
        );
        let it = config.remoting;
        let listen = Listen::At("0.0.0.0:1".parse().unwrap());
        assert_eq!((it.listen, it.vip_port, it.namesrv_listen), (listen, Listen::At(2), Listen::Off));
        assert_eq!(
            (it.name_servers.join(" "), it.advertise),
            ("a:1 b:2 c:3".into(), Some("mq.test:4".into()))
        );
        assert_eq!((it.cluster_name.as_str(), it.broker_name), ("c", "b".parse().ok()));
        assert_eq!((it.creates_topics, it.creates_groups), (false, true));
    }
}
