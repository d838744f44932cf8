//! Looking messages up.

use crate::engine::Located;
use crate::model::{Lookup, Name, Timestamp};
use crate::server::remoting::Session;
use crate::server::remoting::incoming::id_of;
use crate::server::remoting::outgoing::Outgoing;
use crate::server::remoting::refusal::{Answer, Refusal, success};
use crate::wire::remoting::{Command, codes::reply};
use bytes::Bytes;

/// How many copies a search by id finds, whatever it asks for. Clients pick the oldest.
const COPIES_MAX: u32 = 32;

pub async fn query(session: &Session, request: &Command) -> Answer {
    let (shard, name, key): (_, Name, String) = (&session.shard, request.get("topic")?, request.get("key")?);
    let number =
        |field, default| request.optional::<i64>(field).map(|it| it.unwrap_or(default).max(0) as u64);
    let during = Timestamp(number("beginTimestamp", 0)?)..=Timestamp(number("endTimestamp", i64::MAX)?);
    let kind = request.text("indexType");
    let is_unique = request.text("_UNIQUE_KEY_QUERY") == Some("true") || kind == Some("U");
    let count_max = if is_unique { COPIES_MAX } else { number("maxNum", 1)?.try_into().unwrap_or(u32::MAX) };
    // RocketMQ has one index for both kinds of key, and its tools rely on that.
    let mut lookups = [Lookup::Key { topic: name.clone(), key: key.clone() }, Lookup::Id(id_of(&key).0)];
    lookups.rotate_left(is_unique.into());
    for (topic, lookup) in shard.topic(&name).iter().cycle().zip(lookups) {
        let found = shard.find_in(topic.id, lookup, during.clone(), count_max).await?;
        if let Some(Located { stored: newest, .. }) = found.first() {
            // The index is never behind, so it is up to date as of now.
            let reply = success().with("indexLastUpdateTimestamp", shard.time().0);
            let reply = reply.with("indexLastUpdatePhyoffset", newest.position);
            return Ok(reply.with_body(written(session, &name, &found)));
        }
    }
    Err(Refusal::new(
        reply::QUERY_NOT_FOUND,
        format!("no message of {name} in that time has the key {key:?}"),
    ))
}

/// The message at `position`, as it is stored.
pub async fn at(session: &Session, position: u64) -> Answer<Bytes> {
    let found = session.shard.message_at(position).await?;
    Ok(written(session, &session.shard.topic_by_id(found.queue.topic)?.name, &[found]))
}

fn written(session: &Session, topic: &Name, found: &[Located]) -> Bytes {
    let mut body = Outgoing::new(session.identity(), found.iter().map(|it| &it.stored));
    found.iter().for_each(|it| body.push_all(topic.as_str(), it.queue.index, &it.stored));
    body.finish()
}

/// When a queue's oldest message was stored, or −1.
pub async fn earliest(Session { shard, .. }: &Session, request: &Command) -> Answer {
    let (name, queue) = (request.get("topic")?, request.get("queueId")?);
    let time = match shard.topic(&name).ok().filter(|topic| queue < topic.queues) {
        Some(topic) => shard.store_time((&topic, queue), 0).await?,
        None => None,
    };
    Ok(success().with("timestamp", time.map_or(-1, |time| time.0 as i64)))
}
