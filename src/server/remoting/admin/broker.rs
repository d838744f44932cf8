//! The broker's own settings, under RocketMQ's names.

use super::invalid;
use super::listing::data_version;
use crate::model::FlushMode;
use crate::server::remoting::Session;
use crate::server::remoting::refusal::{Answer, Refusal, success};
use crate::wire::remoting::{Command, codes::reply, routes::perm};
use std::time::Duration;

const PERMISSION_KEY: &str = "brokerPermission";

pub fn settings(session: &Session) -> Command {
    let (shard, identity, config) = (&session.shard, session.identity(), session.shard.config());
    let flush = if config.flush == FlushMode::Async { "ASYNC_FLUSH" } else { "SYNC_FLUSH" };
    let settings: &[(&str, &dyn ToString)] = &[
        ("brokerClusterName", &identity.cluster),
        ("brokerName", &identity.name),
        ("brokerId", &0),
        ("brokerRole", &"ASYNC_MASTER"),
        ("brokerIP1", &identity.host.ip()),
        ("listenPort", &identity.host.port()),
        ("namesrvAddr", &config.remoting.name_servers.join(";")),
        (PERMISSION_KEY, &(perm::READ + u32::from(shard.is_writable()) * perm::WRITE)),
        ("storePathRootDir", &config.data_dir.display()),
        ("flushDiskType", &flush),
        ("mappedFileSizeCommitLog", &config.segment_bytes),
        ("fileReservedTime", &config.retention.as_millis().div_ceil(3_600_000)),
        ("maxMessageSize", &config.body_bytes_max),
        ("messageDelayLevel", &Vec::from_iter(config.delay_levels.iter().map(level)).join(" ")),
        ("timerMaxDelaySec", &config.timer_max.as_secs()),
        ("transactionTimeOut", &config.transaction_timeout.as_millis()),
        ("transactionCheckInterval", &config.transaction_check_interval.as_millis()),
        ("transactionCheckMax", &config.transaction_checks_max),
        ("autoCreateTopicEnable", &config.remoting.creates_topics),
        ("autoCreateSubscriptionGroup", &config.remoting.creates_groups),
        ("defaultTopicQueueNums", &shard.default_queues()),
        ("enablePropertyFilter", &true),
        ("traceTopicEnable", &true),
        ("timerWheelEnable", &true),
        ("recallMessageEnable", &true),
        ("useServerSideResetOffset", &true),
    ];
    let lines = settings.iter().map(|(key, value)| format!("{key}={}\n", escaped(&value.to_string())));
    success().with("version", data_version(shard)).with_body(String::from_iter(lines))
}

/// In the largest unit that is exact.
fn level(wait: &Duration) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| wait.as_millis().is_multiple_of(*size)).unwrap_or((1, "ms"));
    format!("{}{unit}", wait.as_millis() / size)
}

/// As a value in Java's properties, which are ASCII.
fn escaped(text: &str) -> String {
    let unit = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ b' '..=b'~') if byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(unit).collect()
}

/// Opens or closes the broker to sends. Nothing else can be changed while it runs.
pub async fn update(session: &Session, request: &Command) -> Answer {
    let changes = java_properties::read(&request.body[..]);
    let mut writable = None;
    for (key, value) in changes.map_err(|cause| invalid(format!("the body is wrong: {cause}")))? {
        if key != PERMISSION_KEY {
            let why =
                format!("{key:.100} cannot be changed while the broker runs: only {PERMISSION_KEY} can");
            return Err(Refusal::new(reply::NO_PERMISSION, why));
        }
        let bits = value
            .trim()
            .parse::<u32>()
            .ok()
            .filter(|bits| bits & !(perm::WRITE | perm::INHERIT) == perm::READ);
        let wrong = || invalid(format!("{key} cannot be {value:.100}: use 4 (read) or 6 (read and write)"));
        writable = Some(bits.ok_or_else(wrong)? & perm::WRITE != 0);
    }
    if let Some(writable) = writable {
        session.shard.set_writable(writable).await?;
    }
    Ok(success())
}
