//! Pulls, and the offsets of the consumers that make them.

use super::Session;

use super::members::Subscriber;
use super::outgoing::Outgoing;
use super::refusal::{Answer, Refusal, success};
use super::subscription::{filter, is_by_tag};
use super::topics::{is_reserved, retrying_group};
use crate::engine::{Pulled, Read, Resume, timeout};
use crate::model::limits::FETCH_WAIT_MS_MAX;
use crate::model::{Fetched, Filter, Name, Start, Timestamp, Topic};
use crate::wire::remoting::Command;
use crate::wire::remoting::codes::{reply, request};
use std::{ops::Range, rc::Rc, time::Duration};

/// The bits of a pull's `sysFlag`.
const COMMITS: u32 = 1;
const MAY_WAIT: u32 = 2;
const HAS_EXPRESSION: u32 = 4;
/// With what RocketMQ's layout adds to each, the largest reply still fits a frame.
const MESSAGES_MAX: u32 = 4096;
/// For clients that do not say.
const BYTES_DEFAULT: u32 = 256 << 10;

/// The label of a group that may have no broadcast consumers.
pub const NO_BROADCAST_LABEL: &str = "rocketmq.noBroadcast";

fn pulled(code: i32, next_offset: u64, held: Range<u64>) -> Command {
    Command::reply(code)
        .with("nextBeginOffset", next_offset)
        .with("minOffset", held.start)
        .with("maxOffset", held.end)
        .with("suggestWhichBrokerId", 0)
}

impl Session {
    pub(super) async fn pull(self: &Rc<Self>, request: &Command) -> Answer {
        let (group, queue, flags): (Name, u32, u32) =
            (request.get("consumerGroup")?, request.get("queueId")?, request.get("sysFlag")?);
        self.ensure_group(&group).await?;
        let topic = self.ensure_topic(&request.get("topic")?).await?;
        let flagged = |flag, name| {
            request
                .optional::<i64>(name)
                .map(|it| it.filter(|_| flags & flag != 0).and_then(|it| u64::try_from(it).ok()))
        };
        let (commit, wait_ms) =
            (flagged(COMMITS, "commitOffset")?, flagged(MAY_WAIT, "suspendTimeoutMillis")?);
        let wait_ms = wait_ms.unwrap_or(0).min(FETCH_WAIT_MS_MAX.into());
        let seek = |start| self.shard.seek_queue((&topic, queue), start);
        let Ok(offset) = u64::try_from(request.get::<i64>("queueOffset")?) else {
            let start = seek(Start::Beginning).await?;
            return Ok(pulled(reply::PULL_OFFSET_MOVED, start, start..seek(Start::End).await?));
        };
        self.note_pull(&group, &topic.name).await;
        let filter = self.filter_of(request, flags, &group, &topic)?;
        if self.is_withheld(&group, &topic, queue)? {
            timeout(Duration::from_millis(wait_ms), self.shard.stopping()).await;
            return Ok(pulled(
                reply::PULL_NOT_FOUND,
                offset,
                seek(Start::Beginning).await?.min(offset)..offset,
            ));
        }
        let count = |name, default| {
            request
                .optional::<i64>(name)
                .map(|it| it.map_or(default, |it| it.clamp(1, u32::MAX.into()) as u32))
        };
        let read = Read::of(
            offset..u64::MAX,
            count("maxMsgNums", 32)?.min(MESSAGES_MAX),
            count("maxMsgBytes", BYTES_DEFAULT)?,
        );
        let read = Read { filter: filter.clone(), ..read };
        let Fetched { next_offset, start_offset, end_offset, batches, .. } = match self
            .shard
            .pull((&group, commit), (&topic, queue), read, wait_ms as u32, &self.replies.fetched)
            .await?
        {
            Pulled::Fetched(fetched) => fetched,
            Pulled::Moved { offset, end_offset } => {
                let start = seek(Start::Beginning).await?;
                return Ok(pulled(reply::PULL_OFFSET_MOVED, offset.max(start), start..end_offset));
            }
        };
        let held = start_offset..end_offset;
        // Clients keep their place by the offsets that they asked for, so they must be told of the jump.
        if offset < start_offset {
            return Ok(pulled(reply::PULL_OFFSET_MOVED, start_offset, held));
        }
        // The subscription may have changed while the pull waited, and the old one would skip what the new selects.
        if (!filter.is_all() && self.filter_of(request, flags, &group, &topic)? != filter)
            || self.is_withheld(&group, &topic, queue)?
        {
            return Ok(pulled(reply::PULL_RETRY_IMMEDIATELY, offset, held));
        }
        let mut body = Outgoing::new(self.identity(), &batches);
        batches.iter().for_each(|stored| body.push_all(topic.name.as_str(), queue, stored));
        let code = match next_offset.cmp(&offset) {
            _ if !batches.is_empty() => reply::SUCCESS,
            std::cmp::Ordering::Less => reply::PULL_OFFSET_MOVED,
            std::cmp::Ordering::Equal => reply::PULL_NOT_FOUND,
            std::cmp::Ordering::Greater => reply::PULL_RETRY_IMMEDIATELY,
        };
        Ok(pulled(code, next_offset, held).with_body(body.finish()))
    }

    /// The filter for a pull, unless its consumer is refused.
    fn filter_of(&self, request: &Command, flags: u32, group: &Name, topic: &Topic) -> Answer<Filter> {
        let (kind, version) =
            (request.text("expressionType"), request.optional::<i64>("subVersion")?.unwrap_or(0));
        let (subscriber, unreadable) =
            (self.subscriber(group), |error| Refusal::new(reply::SUBSCRIPTION_PARSE_FAILED, error));
        if subscriber.as_ref().is_some_and(|it| it.data.is_broadcast())
            && self.shard.group_settings(group)?.labels.get(NO_BROADCAST_LABEL).is_some()
        {
            return Err(Refusal::new(
                reply::NO_PERMISSION,
                format!("group {group} may not consume by broadcast"),
            ));
        }
        // An application that pulls by hand may well choose its own queues and filters.
        if subscriber.as_ref().is_some_and(|it| it.data.is_push()) {
            self.check_seat(group, &topic.name)?;
        }
        // The Go client gives every pull the kind TAG and the version 0, whatever it subscribed to.
        let (known, rechecks_tags) = (
            subscriber.as_ref().and_then(|it| it.subscriptions.get(&topic.name)),
            is_by_tag(kind) && version != 0,
        );
        match known {
            _ if flags & HAS_EXPRESSION != 0
                && (version != 0 || known.is_none() || !is_by_tag(kind) || !is_push(&subscriber)) =>
            {
                filter(kind, request.text("subscription")).map_err(unreadable)
            }
            Some((filter, heard)) if version <= *heard => filter.clone().map_err(unreadable),
            // Its heartbeat is yet to come, and an older filter might skip what it wants.
            _ if rechecks_tags || self.shard.is_own_topic(group, &topic.name)? => Ok(Filter::default()),
            Some(_) => Err(Refusal::new(
                reply::SUBSCRIPTION_NOT_LATEST,
                "the subscription is newer than the last heartbeat",
            )),
            None => {
                let listed =
                    self.shard.group_topics(group)?.into_iter().find(|(name, _)| *name == topic.name);
                listed.map(|(_, filter)| filter).ok_or_else(|| {
                    Refusal::new(reply::SUBSCRIPTION_NOT_EXIST, "no heartbeat has named the subscription")
                })
            }
        }
    }

    /// Whether the queue holds retries of a topic that this consumer does not pull. They wait for one that does.
    fn is_withheld(&self, group: &Name, topic: &Topic, queue: u32) -> Answer<bool> {
        let subscriber = self
            .subscriber(group)
            .filter(|it| it.data.is_push() && retrying_group(&topic.name).as_ref() == Some(group));
        let Some(subscriber) = subscriber else { return Ok(false) };
        let source = self.shard.retried_topic(group, queue)?;
        Ok(source.is_some_and(|source| {
            self.pops(group, &source) || !subscriber.subscriptions.contains_key(&source)
        }))
    }

    pub(super) async fn query_offset(self: &Rc<Self>, request: &Command) -> Answer {
        let (group, queue) = (request.get("consumerGroup")?, request.get("queueId")?);
        let none =
            || Refusal::new(reply::QUERY_NOT_FOUND, format!("group {group} has no offset in this queue"));
        let Ok(topic) = self.shard.topic(&request.get("topic")?) else { return Err(none()) };
        let (is_member, assumes_zero) =
            (self.subscriber(&group).is_some(), request.text("setZeroIfNotFound") != Some("false"));
        if assumes_zero {
            self.ensure_group(&group).await?;
        } else if !self.shard.has_group(&group) {
            return Err(none());
        }
        self.catch_up().await;
        let offset = match self.shard.resume(&group, (&topic, queue), is_member && assumes_zero).await? {
            Resume::At(offset) => offset,
            Resume::Beginning if assumes_zero => 0,
            _ => return Err(none()),
        };
        // From before the start, a push consumer would be moved, and give the queue up until its next rebalance.
        Ok(success()
            .with("offset", offset.max(self.shard.seek_queue((&topic, queue), Start::Beginning).await?)))
    }

    pub(super) async fn update_offset(&self, request: &Command) -> Answer {
        let (group, topic) = (request.get("consumerGroup")?, self.shard.topic(&request.get("topic")?)?);
        self.ensure_group(&group).await?;
        // A push consumer's offset falls only if it has lost the queue to one that is further on.
        let may_rewind = match self.subscriber(&group) {
            Some(subscriber) => !subscriber.data.is_push(),
            // On the VIP port, or before its heartbeat.
            None => !self
                .office
                .front
                .directory
                .consumers(&group)
                .iter()
                .any(|it| it.consumers[&group].data.is_push()),
        };
        if !may_rewind {
            self.check_seat(&group, &topic.name)?;
        }
        let (queue, offset) = (request.get("queueId")?, request.get("commitOffset")?);
        self.shard
            .commit_pulled(&group, (&topic, queue), offset, (may_rewind, !request.is_one_way()))
            .await?;
        Ok(success())
    }

    pub(super) async fn seek(&self, request: &Command) -> Answer {
        let (name, queue) = (request.get("topic")?, request.get("queueId")?);
        // As in RocketMQ, a queue that does not exist is empty.
        let Some(topic) =
            self.shard.topic(&name).ok().filter(|topic| queue < topic.queues && !is_reserved(&name))
        else {
            return Ok(success().with("offset", 0));
        };
        let time = || request.get::<i64>("timestamp").map(|time| Timestamp(time.max(0) as u64));
        let is_upper = request.text("boundaryType").is_some_and(|kind| kind.eq_ignore_ascii_case("upper"));
        let start = match request.code {
            request::GET_MIN_OFFSET => Start::Beginning,
            request::GET_MAX_OFFSET => Start::End,
            _ => Start::Time(time()?.after(is_upper.into())),
        };
        Ok(success().with(
            "offset",
            self.shard.seek_queue((&topic, queue), start).await?.saturating_sub(is_upper.into()),
        ))
    }
}

fn is_push(subscriber: &Option<Rc<Subscriber>>) -> bool {
    subscriber.as_ref().is_some_and(|it| it.data.is_push())
}
