//! What queues hold, how far groups are in them, and resetting that.

use super::queues::{named, offset_table};
use super::{invalid, topics::known_route};
use crate::engine::Reading;
use crate::model::{Error, Name, Result, Start, Timestamp, Topic};
use crate::server::remoting::Session;
use crate::server::remoting::refusal::{Answer, success};
use crate::server::remoting::topics::{SCHEDULE_TOPIC, retrying_group, route};
use crate::wire::remoting::{Command, FRAME_BYTES_MAX};
use serde_json::json;
use std::collections::BTreeSet;

/// More than this could not fit a frame, whatever their names.
const ROWS_MAX: usize = FRAME_BYTES_MAX / 100;

pub async fn of_topic(session: &Session, request: &Command) -> Answer {
    let (shard, name): (_, Name) = (&session.shard, request.get("topic")?);
    let mut starts = Vec::new();
    let (ends, rate) = match shard.topic(&name) {
        Ok(topic) => {
            starts = shard.seek(&topic, Start::Beginning).await?;
            (shard.queue_ends(&topic).await?, shard.puts(&topic).await?[0].messages_a_second())
        }
        Err(_) if name.as_str() == SCHEDULE_TOPIC => {
            let levels = shard.status().await?.parked.levels;
            (levels.iter().map(|level| (level.messages, Timestamp(0))).collect(), 0.0)
        }
        Err(_) => (vec![Default::default(); known_route(session, &name)?.read_queues as usize], 0.0),
    };
    let rows = (0..).zip(ends).map(|(queue, (end, newest))| {
        let start = starts.get(queue as usize).unwrap_or(&0);
        (
            named(session, &name, queue),
            json!({ "minOffset": start, "maxOffset": end, "lastUpdateTimestamp": newest.0 }),
        )
    });
    Ok(success().with_body(offset_table(rows, Some(("topicPutTps", rate)))))
}

/// The progress in the topics that the request names, or else in all that the group reads.
pub async fn of_group(session: &Session, request: &Command) -> Answer {
    let (shard, group): (_, Name) = (&session.shard, request.get("consumerGroup")?);
    let mut topics = match request.text("topicList").or(request.text("topic")) {
        Some(names) => {
            let names = BTreeSet::from_iter(names.split(';')).into_iter();
            names.filter_map(|name| shard.topic(&name.parse().ok()?).ok()).collect()
        }
        None => shard.read_topics(&group).unwrap_or_default(),
    };
    topics.retain(|_| shard.has_group(&group));
    let readings = read(session, topics.into_iter().map(|topic| (group.clone(), topic))).await?;
    Ok(success().with_body(consume_stats(session, &readings)))
}

pub async fn of_all_groups(session: &Session, request: &Command) -> Answer {
    let (shard, only_ordered) = (&session.shard, request.text("isOrder") == Some("true"));
    let pairs = shard.groups().into_iter().flat_map(|group| {
        shard.read_topics(&group).into_iter().flatten().map(move |topic| (group.clone(), topic))
    });
    let readings = read(session, pairs.filter(|(_, topic)| !only_ordered || route(topic).is_ordered)).await?;
    let groups = readings.chunk_by(|a, b| a.group == b.group).map(|own| {
        let stats = Vec::from_iter(own.chunks(1).map(|one| consume_stats(session, one))).join(",");
        format!(r#"{{"{}":[{stats}]}}"#, own[0].group)
    });
    let queues = || readings.iter().flat_map(|reading| &reading.queues);
    Ok(success().with_body(format!(
        r#"{{"brokerAddr":{},"totalDiff":{},"totalInflightDiff":{},"consumeStatsList":[{}]}}"#,
        json!(session.identity().addr),
        queues().map(|queue| queue.end - queue.offset).sum::<u64>(),
        queues().map(|queue| queue.handed_out - queue.offset).sum::<u64>(),
        Vec::from_iter(groups).join(","),
    )))
}

async fn read(session: &Session, pairs: impl Iterator<Item = (Name, Topic)>) -> Result<Vec<Reading>> {
    let mut rows = 0;
    let counted = pairs.map(|pair| {
        rows += pair.1.queues as usize;
        if rows > ROWS_MAX { Err(Error::over_limit("queues in one reply", rows, ROWS_MAX)) } else { Ok(pair) }
    });
    session.shard.readings(counted.collect::<Result<_>>()?).await
}

fn consume_stats(session: &Session, readings: &[Reading]) -> String {
    let rows = readings.iter().flat_map(|Reading { topic, queues, .. }| {
        (0..).zip(queues).map(|(number, queue)| {
            let row = json!({
                "brokerOffset": queue.end,
                "consumerOffset": queue.offset,
                "pullOffset": queue.handed_out,
                "lastTimestamp": queue.reached.unwrap_or_default().0,
            });
            (named(session, &topic.name, number), row)
        })
    });
    let rate = readings.iter().fold(0.0, |sum, reading| sum + reading.gets[0].messages_a_second());
    offset_table(rows, Some(("consumeTps", rate)))
}

async fn reading(session: &Session, request: &Command) -> Result<Reading> {
    let pair = (request.get("group")?, session.shard.topic(&request.get("topic")?)?);
    Ok(session.shard.readings(vec![pair]).await?.remove(0))
}

/// For each queue: when its oldest and newest messages were stored, and where the group is between them.
pub async fn time_spans(session: &Session, request: &Command) -> Answer {
    let (shard, Reading { topic, queues, .. }) = (&session.shard, reading(session, request).await?);
    let (millis, mut spans) = (|time: Option<Timestamp>| time.map_or(-1, |time| time.0 as i64), Vec::new());
    for (number, queue) in (0..).zip(queues) {
        let at = |offset| shard.store_time((&topic, number), offset);
        let (oldest, newest, next) =
            (at(0).await?, at(queue.end.saturating_sub(1)).await?, at(queue.offset).await?);
        spans.push(json!({
            "messageQueue": named(session, &topic.name, number),
            "minTimeStamp": millis(oldest),
            "maxTimeStamp": millis(newest),
            "consumeTimeStamp": millis(queue.reached.or(oldest)),
            "delayTime": next.map_or(0, |next| shard.time().0.saturating_sub(next.0)),
        }));
    }
    Ok(success().with_json(&json!({ "consumeTimeSpanSet": spans })))
}

/// The groups that have read a topic, or are subscribed to it now.
pub fn readers(session: &Session, request: &Command) -> Answer {
    let (shard, topic): (_, Name) = (&session.shard, request.get("topic")?);
    let mut groups = BTreeSet::from_iter(shard.readers(&topic));
    groups.extend(retrying_group(&topic).filter(|group| shard.has_group(group)));
    for client in session.office.front.directory.all() {
        let subscribed = client.consumers.iter().filter(|(_, consumer)| {
            consumer.data.subscriptions().iter().any(|subscription| subscription.topic == topic.as_str())
        });
        groups.extend(subscribed.map(|(group, _)| group.clone()));
    }
    Ok(success().with_json(&json!({ "groupList": groups })))
}

pub fn read_topics(session: &Session, request: &Command) -> Answer {
    let topics = session.shard.read_topics(&request.get("group")?).unwrap_or_default();
    let names = Vec::from_iter(topics.into_iter().map(|topic| topic.name));
    Ok(success().with_json(&json!({ "topicList": names, "brokerAddr": session.identity().addr })))
}

/// Moves a group to a time in every queue or in one, or to an offset in one. A negative time is the end.
pub async fn reset(session: &Session, request: &Command) -> Answer {
    let (shard, Reading { group, topic, queues, .. }) = (&session.shard, reading(session, request).await?);
    let given = |field| request.optional::<i64>(field).map(|it| it.and_then(|it| u64::try_from(it).ok()));
    let only = given("queueId")?.map(|queue| queue.try_into().unwrap_or(u32::MAX));
    let exact = given("offset")?.filter(|_| only.is_some());
    let start = match exact {
        Some(offset) => Start::Offset(offset),
        None => u64::try_from(request.get::<i64>("timestamp")?)
            .map_or(Start::End, |it| Start::Time(Timestamp(it))),
    };
    let mut targets = match only {
        Some(queue) => vec![(queue, shard.seek_queue((&topic, queue), start).await?)],
        None => (0..).zip(shard.seek(&topic, start).await?).collect(),
    };
    if let Some(offset) = exact.filter(|offset| *offset > targets[0].1) {
        return Err(
            invalid(format!("offset {offset} is past the queue's end, which is {}", targets[0].1)).into()
        );
    }
    // Unless it is forced, a reset to a time skips nothing. Tools leave the flag off when they give an offset.
    let (is_forced, mut moves) = (exact.is_some() || request.text("isForce") != Some("false"), Vec::new());
    for (queue, target) in &mut targets {
        match queues[*queue as usize].offset {
            present if !is_forced && *target >= present => *target = present,
            _ => moves.push((*queue, *target)),
        }
    }
    if !moves.is_empty() {
        shard.reset_queues(&group, &topic, &moves).await?;
    }
    let rows = targets.into_iter().map(|(queue, offset)| (named(session, &topic.name, queue), offset.into()));
    Ok(success().with_body(offset_table(rows, None)))
}
