//! Keeping topics and the broker within their sizes, and telling what holds the disk.
//!
//! Sizes span shards, so shard 0 sees to them.

use crate::broker::{Holder, OPERATOR, SETTINGS_SHARD, Scope};
use crate::engine::{Shard, timeout};
use crate::model::{DiskUse, Error, ErrorCode, GroupUse, Name, Result, TopicId, TopicUse};
use crate::runtime;
use bytesize::ByteSize;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::{cmp::Reverse, rc::Rc, time::Duration};

const TICK: Duration = Duration::from_millis(250);
/// A topic is refused once it holds this many times the room that is left, so that each leaves some to the rest.
const HOLD_FACTOR_MAX: u64 = 8;
/// One that holds less than this part of the disk is refused only when all are.
const SMALL_TOPIC_PARTS: u64 = 64;
/// A size is undershot by up to this part of it, so that not every send makes something expire.
const STEP_PARTS: u64 = 64;
const STEPS_MAX: usize = 32;
const LISTED_MAX: usize = 10;
const NAMED_MAX: usize = 3;
/// How long an account of what holds the disk is given before it is made again.
const ACCOUNT_LIFE: Duration = Duration::from_secs(1);

/// The topics that hold too much of the disk, and an account of what does.
#[derive(Default)]
pub struct Crowding {
    refused: BTreeSet<TopicId>,
    account: String,
}

impl Shard {
    /// Expires all that the topic's queues hold, and returns how many messages that was.
    pub async fn purge_topic(self: &Rc<Self>, name: &Name) -> Result<u64> {
        let purge = async |owner: Rc<Self>, share: Vec<_>| {
            owner.purge_queues(share.into_iter().map(|(queue, ())| queue)).await
        };
        Ok(self
            .on_owners(self.topic(name)?.queue_ids().map(|queue| (queue, ())), purge)
            .await?
            .into_iter()
            .sum())
    }

    /// Whether the disk has no room for sends to the topic.
    #[inline]
    pub(super) fn is_refused(&self, topic: TopicId) -> bool {
        self.common.space.room() <= 0 || self.crowding.borrow().refused.contains(&topic)
    }

    #[cold]
    pub(super) fn no_room(&self, topic: TopicId) -> Error {
        let topic = match self.topic_by_id(topic) {
            Ok(topic) => topic,
            Err(deleted) => return deleted,
        };
        let (used, free) =
            (ByteSize(self.common.used_bytes()), ByteSize(self.common.space.free_bytes.load(Relaxed)));
        let limit =
            self.config().disk_limit.map(|limit| format!(" of its --disk-limit of {}", ByteSize(limit)));
        let message = format!(
            "the disk is too full for sends to {}: the broker takes {used}{}, and its volume has {free} free{}",
            topic.name,
            limit.unwrap_or_default(),
            self.crowding.borrow().account
        );
        Error::new(ErrorCode::DiskFull, message)
    }

    pub(super) async fn disk_use(self: &Rc<Self>) -> Result<DiskUse> {
        let (held_bytes, largest) = self.survey(0, 2 * LISTED_MAX, Vec::new()).await?;
        let mut largest = Vec::from_iter(largest);
        largest.sort_by_key(|(_, bytes)| Reverse(*bytes));
        let ids = Vec::from_iter(largest.into_iter().map(|(topic, _)| topic).take(2 * LISTED_MAX));
        let holders = ids.iter().copied().zip(self.holders(ids.clone()).await?);
        let mut topics = Vec::from_iter(holders.filter_map(|(topic, holder)| self.topic_use(topic, holder)));
        topics.sort_by_key(|topic| Reverse(topic.bytes));
        topics.truncate(LISTED_MAX);
        let space = &self.common.space;
        Ok(DiskUse {
            data_dir: self.common.disk.path("").display().to_string(),
            used_bytes: self.common.used_bytes(),
            limit_bytes: self.config().disk_limit,
            free_bytes: space.free_bytes.load(Relaxed),
            room_bytes: space.room().max(0) as u64,
            held_bytes,
            reclaimed_bytes: space.reclaimed.load(Relaxed),
            topics,
        })
    }

    fn topic_use(&self, id: TopicId, Holder { held, mut groups, .. }: Holder) -> Option<TopicUse> {
        let (state, dead_letter_bytes) = (self.state.borrow(), groups.remove(&OPERATOR).unwrap_or(0));
        let named = |(group, bytes)| {
            Some(GroupUse { group: state.catalog().group_by_id(group).ok()?.name.clone(), bytes })
        };
        let mut groups = Vec::from_iter(groups.into_iter().filter_map(named));
        groups.sort_by_key(|group| Reverse(group.bytes));
        groups.truncate(LISTED_MAX);
        let (topic, is_refused) = (state.catalog().topic_by_id(id).ok()?.name.clone(), self.is_refused(id));
        Some(TopicUse {
            topic,
            bytes: held.bytes,
            parked_bytes: held.parked_bytes,
            dead_letter_bytes,
            is_refused,
            groups,
        })
    }

    /// What each of the topics holds, on all shards together.
    pub(super) async fn holders(self: &Rc<Self>, topics: Vec<TopicId>) -> Result<Vec<Holder>> {
        let look = async move |shard: Rc<Self>| {
            Ok(Vec::from_iter(topics.iter().map(|it| shard.state.borrow().holder(*it))))
        };
        let plus = |all: Vec<Holder>, one: Vec<Holder>| {
            all.into_iter().zip(one).map(|(all, one)| all.plus(one)).collect()
        };
        Ok(self.on_every_shard(look).await?.into_iter().reduce(plus).unwrap_or_default())
    }

    /// What all topics hold together; and what the `named` do, and those that are among the `count_max` largest of
    /// a shard and have `bytes_min` there.
    async fn survey(
        self: &Rc<Self>,
        bytes_min: u64,
        count_max: usize,
        named: Vec<TopicId>,
    ) -> Result<(u64, BTreeMap<TopicId, u64>)> {
        let look = async move |shard: Rc<Self>| {
            let state = shard.state.borrow();
            let mut topics = BTreeMap::from_iter(named.iter().map(|topic| (*topic, state.held_by(*topic))));
            topics.extend(
                (count_max > 0).then(|| state.largest_topics(bytes_min, count_max)).into_iter().flatten(),
            );
            Ok((state.held_bytes(), topics))
        };
        let (mut held_bytes, mut topics) = (0, BTreeMap::new());
        for (bytes, parts) in self.on_every_shard(look).await? {
            held_bytes += bytes;
            parts.into_iter().for_each(|(topic, bytes)| *topics.entry(topic).or_default() += bytes);
        }
        Ok((held_bytes, topics))
    }

    /// On shard 0, until it stops: refuses the topics that hold too much of the disk, and expires what is over a size.
    pub(in crate::engine) async fn see_to_sizes(self: Rc<Self>) {
        if self.number == SETTINGS_SHARD {
            self.serving().await;
            _ = futures_lite::future::try_zip(self.refuse_largest(), self.trim_all()).await;
        }
    }

    /// Waits for a while, or until the log has grown by enough to matter. Returns whether the broker still serves.
    async fn next_survey(&self) -> bool {
        let (space, count) = (&self.common.space, self.surveys_due.get());
        let step = (space.room().max(0) as u64 / 8).max(space.capacity() / 256);
        space.survey_at.store(space.position.load(Relaxed) + step, Relaxed);
        timeout(TICK, self.survey_due.until(|| self.surveys_due.get() != count)).await;
        !self.is_stopping()
    }

    async fn refuse_largest(self: &Rc<Self>) -> Result<()> {
        let (space, mut accounted_at) = (&self.common.space, None);
        loop {
            let (room, capacity, last) =
                (space.room().max(0) as u64, space.capacity(), self.crowding.borrow().clone());
            let bytes_max = room.saturating_mul(HOLD_FACTOR_MAX).max(capacity / SMALL_TOPIC_PARTS);
            let is_near = room <= capacity / 4;
            let mut refused = BTreeSet::new();
            if is_near {
                let (_, large) =
                    self.survey(bytes_max / 4 / self.common.shards as u64, usize::MAX, Vec::new()).await?;
                refused.extend(
                    large.into_iter().filter(|(_, bytes)| *bytes > bytes_max).map(|(topic, _)| topic),
                );
            }
            let is_stale = is_near && accounted_at.is_none_or(|at| runtime::now() >= at + ACCOUNT_LIFE);
            if refused != last.refused || is_stale {
                let account = account(&self.disk_use().await?.topics);
                if last.refused.is_empty() && !refused.is_empty() && is_stale {
                    tracing::warn!("the disk is nearly full, so its largest topics are refused{account}");
                }
                accounted_at = Some(runtime::now()).filter(|_| is_stale).or(accounted_at);
                let crowding = Arc::new(Crowding { refused, account });
                self.on_every_shard(async move |shard| Ok(shard.crowding.replace(crowding))).await?;
            }
            if !self.next_survey().await {
                return Ok(());
            }
        }
    }

    async fn trim_all(self: &Rc<Self>) -> Result<()> {
        let (space, mut is_early) = (&self.common.space, false);
        while self.next_survey().await {
            let sized = Vec::from_iter(
                self.state
                    .borrow()
                    .catalog()
                    .bounded_topics()
                    .filter_map(|it| Some((it.id, it.retention.bytes?))),
            );
            // The rest is for what has expired and is yet to be thinned, and for what no group has consumed.
            let (room, consumed_max) = (space.room().max(0) as u64, space.capacity() / 3 * 2);
            if sized.is_empty() && self.config().retention_bytes.is_none() && room > consumed_max / 2 {
                continue;
            }
            let (mut held, topics) =
                self.survey(0, 0, sized.iter().map(|(topic, _)| *topic).collect()).await?;
            for (topic, bytes_max) in sized {
                held = held.saturating_sub(self.trim(Scope::Topic(topic), topics[&topic], bytes_max).await?);
            }
            let bytes_max = self.config().retention_bytes.unwrap_or(u64::MAX);
            held = held.saturating_sub(self.trim(Scope::Broker, held, bytes_max).await?);
            if self.trim(Scope::Consumed, held, consumed_max).await? > 0
                && !std::mem::replace(&mut is_early, true)
            {
                tracing::warn!(
                    "the disk is two thirds full, so messages that every group has consumed expire early"
                );
            }
        }
        Ok(())
    }

    /// Expires the oldest that may be of `scope`, which holds `held`, until that is `bytes_max`. Returns how much.
    async fn trim(self: &Rc<Self>, scope: Scope, held: u64, bytes_max: u64) -> Result<u64> {
        let (excess, mut freed) = (held.saturating_sub(bytes_max), 0);
        for _ in 0..STEPS_MAX {
            if freed >= excess || self.is_stopping() {
                break;
            }
            let firsts = self.on_every_shard(async move |shard| Ok(shard.first_expirable(scope))).await?;
            let Some(first) = firsts.into_iter().flatten().min() else { break };
            // So much of the log holds no more than so much of the scope.
            let position = first + (excess - freed).max(bytes_max / STEP_PARTS);
            let expired = self.on_every_shard(async move |shard| shard.expire_before(scope, position).await);
            freed += expired.await?.into_iter().sum::<u64>();
        }
        Ok(freed)
    }
}

/// Says what the largest topics hold and why, as the end of a sentence.
fn account(topics: &[TopicUse]) -> String {
    let describe = |TopicUse { topic, bytes, parked_bytes, dead_letter_bytes, groups, .. }: &TopicUse| {
        let group = groups.first().map(|it| (it.bytes, format!("not consumed by group {}", it.group)));
        let reasons = group
            .into_iter()
            .chain([(*parked_bytes, "parked".into()), (*dead_letter_bytes, "dead letters".into())]);
        let reasons = reasons
            .filter(|(bytes, _)| *bytes > 0)
            .map(|(bytes, why)| format!(", {} of it {why}", ByteSize(bytes)));
        format!("; topic {topic} holds {}{}", ByteSize(*bytes), String::from_iter(reasons))
    };
    topics.iter().take(NAMED_MAX).map(describe).collect()
}
