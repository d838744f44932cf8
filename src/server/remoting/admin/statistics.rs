//! The broker's figures, under RocketMQ's names. Those that are not measured are left out.

use super::invalid;
use crate::model::Name;
use crate::server::remoting::Session;
use crate::server::remoting::refusal::{Answer, success};
use crate::server::remoting::topics::find_route;
use crate::wire::remoting::{Command, VERSION};
use serde_json::json;
use std::collections::BTreeMap;

/// The name of [`VERSION`], and what tells this broker from RocketMQ's in a list of a cluster.
const VERSION_NAME: &str = "V5_5_1-ringmq";
/// Waits for a thread, a lock or a later stage, of which there are none here. Tools print them all the same.
const ABSENT_WAITS: [&str; 9] = [
    "sendThreadPoolQueueSize",
    "sendThreadPoolQueueHeadWaitTimeMills",
    "pullThreadPoolQueueSize",
    "pullThreadPoolQueueHeadWaitTimeMills",
    "ackThreadPoolQueueSize",
    "ackThreadPoolQueueHeadWaitTimeMills",
    "pageCacheLockTimeMills",
    "dispatchBehindBytes",
    // The timers that are stored but not yet scheduled. Tools add it to `timerCongestNum`.
    "timerOffsetBehind",
];

pub async fn runtime(Session { shard, .. }: &Session) -> Answer {
    let (status, traffic, earliest) =
        (shard.status().await?, shard.traffic().await?, shard.earliest().await?);
    let (puts, gets, misses) = (traffic.puts.recent, traffic.gets.recent, traffic.misses.recent);
    let rates = |of: &dyn Fn(usize) -> f64| format!("{:?} {:?} {:?}", of(0), of(1), of(2));
    let transferred = rates(&|at| gets[at].messages_a_second());
    let (parked, log) = (&status.parked, status.log);
    let figures: &[(&str, &dyn ToString)] = &[
        ("brokerActive", &true),
        ("brokerVersion", &VERSION),
        ("brokerVersionDesc", &VERSION_NAME),
        ("commitLogMinOffset", &0),
        ("commitLogMaxOffset", &traffic.log_end),
        ("bootTimestamp", &status.started_at.0),
        ("putTps", &rates(&|at| puts[at].messages_a_second())),
        ("getTransferredTps", &transferred),
        // As 4.x spells it.
        ("getTransferedTps", &transferred),
        ("getFoundTps", &rates(&|at| gets[at].requests_a_second())),
        ("getMissTps", &rates(&|at| misses[at].requests_a_second())),
        ("getTotalTps", &rates(&|at| (gets[at] + misses[at]).requests_a_second())),
        ("msgPutTotalTodayNow", &traffic.puts.totals[0]),
        ("msgPutTotalTodayMorning", &traffic.puts.totals[1]),
        ("msgPutTotalYesterdayMorning", &traffic.puts.totals[2]),
        ("msgGetTotalTodayNow", &traffic.gets.totals[0]),
        ("msgGetTotalTodayMorning", &traffic.gets.totals[1]),
        ("msgGetTotalYesterdayMorning", &traffic.gets.totals[2]),
        ("timerCongestNum", &parked.timers),
        ("timerReadBehind", &(traffic.overdue_ms / 1000)),
        // RocketMQ has no names for these.
        ("ringmqVersion", &status.version),
        ("ringmqDelayedMessages", &parked.levels.iter().map(|level| level.messages).sum::<u64>()),
        ("ringmqScheduledRetries", &parked.retries),
        ("ringmqHalfMessages", &parked.transactions),
        ("ringmqDueRecords", &traffic.due_records),
        ("ringmqLogBytesWritten", &log.bytes),
        ("ringmqLogSyncs", &log.syncs),
    ];
    let mut table = BTreeMap::from_iter(figures.iter().map(|(key, value)| (*key, value.to_string())));
    table.extend(ABSENT_WAITS.map(|key| (key, 0.to_string())));
    table.extend(earliest.map(|time| ("earliestMessageTimeStamp", time.0.to_string())));
    if let Some(disk) = shard.disk_space() {
        let ratio = disk.used_bytes as f64 / (disk.used_bytes + disk.free_bytes).max(1) as f64;
        // Alerts watch these, so they show the disk limit if that is nearer.
        let (used, limit) = (status.disk.used_bytes, status.disk.limit_bytes.unwrap_or(u64::MAX));
        let ratio = ratio.max(used as f64 / limit as f64);
        let [total, free] = [disk.total_bytes.min(limit), disk.free_bytes.min(limit.saturating_sub(used))]
            .map(|bytes| bytes as f64 / f64::from(1 << 30));
        table.extend(["commitLogDiskRatio", "consumeQueueDiskRatio"].map(|key| (key, format!("{ratio:.4}"))));
        table.insert("commitLogDirCapacity", format!("Total : {total:.1} GiB, Free : {free:.1} GiB."));
    }
    Ok(success().with_json(&json!({ "table": table })))
}

/// The messages that a topic has taken, or a group has got of one, in the last minute, hour and day.
pub async fn counts(session: &Session, request: &Command) -> Answer {
    let (shard, key): (_, String) = (&session.shard, request.get("statsKey")?);
    let rates = match (request.text("statsName").unwrap_or_default(), key.split_once('@')) {
        ("TOPIC_PUT_NUMS", None) => {
            let name: Name = key.parse()?;
            match shard.topic(&name) {
                Ok(topic) => shard.puts(&topic).await?,
                // What is sent to the schedule is counted in the topic that it is bound for.
                Err(missing) => {
                    find_route(session.identity(), shard, &name).map(|_| Default::default()).ok_or(missing)?
                }
            }
        }
        ("GROUP_GET_NUMS", Some((topic, group))) => {
            shard.readings(vec![(group.parse()?, shard.topic(&topic.parse()?)?)]).await?[0].gets
        }
        (name, _) => {
            let kinds = "TOPIC_PUT_NUMS for a topic, or GROUP_GET_NUMS for topic@group";
            return Err(
                invalid(format!("there is no count {name:.100} of {key:.100}: ask for {kinds}")).into()
            );
        }
    };
    let [minute, hour, day] = rates.map(|rate| {
        let mut shown = json!({ "sum": rate.messages, "tps": rate.messages_a_second() });
        if rate.requests > 0 {
            shown["avgpt"] = (rate.messages as f64 / rate.requests as f64).into();
        }
        shown
    });
    Ok(success().with_json(&json!({ "statsMinute": minute, "statsHour": hour, "statsDay": day })))
}
