//! Pops, which are leases that belong to no connection, and the handles by which they are settled.

use super::Session;
use super::outgoing::Outgoing;
use super::refusal::{Answer, Refusal, success};
use super::subscription::filter;
use super::topics::retry_topic;
use crate::engine::Membership;
use crate::model::limits::{CONNECTION_MEMBERS_MAX, FETCH_BYTES_MAX, LEASE_MS_MAX, SETTLE_SPANS_MAX};
use crate::model::{
    Error, ErrorCode, Filter, GroupChange, Lease, Mode, Name, QueueBatch, QueueId, RETRY_TOPIC_PREFIX,
    Result, Span, Timestamp, Topic, TopicId,
};
use crate::server::connection::spawn;
use crate::server::quota::Portion;
use crate::wire::remoting::properties::POP_CK;
use crate::wire::remoting::{Command, codes::reply};
use base64::prelude::{BASE64_STANDARD, Engine};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// A proxy's connection outlives its consumers, so a membership ends after this long without a pop.
const IDLE_MAX: Duration = Duration::from_secs(30);
/// As in RocketMQ.
const MESSAGES_MAX: u32 = 32;
/// Of a handle's mark, the bits that count resets. The rest tell a topic from a later one of its name.
const RESET_BITS: u32 = 20;
/// The `initMode` that starts a new group at the beginning.
const FROM_BEGINNING: i32 = 0;

/// The memberships under which a connection pops.
#[derive(Default)]
pub struct Poppers {
    all: RefCell<Vec<Rc<Popper>>>,
    /// Held while one is made, so that there is only one of each.
    turn: futures_util::lock::Mutex<()>,
}

struct Popper {
    key: (Name, Name, Filter),
    membership: Membership,
    used_at: Cell<Instant>,
    _memory: Portion,
}

/// What stands for RocketMQ's revive queue in a handle, the one field that clients keep when they renew it.
fn mark(topic: TopicId, resets: u32) -> u32 {
    (topic.0 << RESET_BITS | resets) & i32::MAX as u32
}

impl Session {
    pub(super) async fn pop(self: &Rc<Self>, request: &Command) -> Answer {
        let (group, name) = (request.get("consumerGroup")?, request.get("topic")?);
        self.ensure_group(&group).await?;
        let topic = self.ensure_topic(&name).await?;
        let filter = filter(request.text("expType"), request.text("exp"))
            .map_err(|error| Refusal::new(reply::SUBSCRIPTION_PARSE_FAILED, error))?;
        let is_ordered = request.optional("order")? == Some(true);
        if is_ordered && !self.shard.group_settings(&group)?.ordered {
            self.shard.configure_group(group.clone(), false, vec![GroupChange::Ordered(true)]).await?;
        }
        let from_end = request.optional("initMode")? != Some(FROM_BEGINNING);
        let popper = self.popper((group, name, filter), &topic, from_end).await?;
        let number = |name, most: u32| {
            request.optional::<i64>(name).map(|it| it.unwrap_or(0).clamp(0, most.into()) as u32)
        };
        // A consumer that never got the reply asks again under the same attempt id.
        let attempt = request.text("attemptId").filter(|_| is_ordered);
        let lease = Lease {
            serial: attempt.map_or_else(|| fastrand::u64(..), |id| xxhash_rust::xxh3::xxh3_64(id.as_bytes()))
                | 1,
            messages_max: number("maxMsgNums", MESSAGES_MAX)?.max(1),
            bytes_max: FETCH_BYTES_MAX,
            lease_ms: number("invisibleTime", LEASE_MS_MAX)?.max(1),
            wait_ms: number("pollTime", u32::MAX)?,
            alone: true,
        };
        let leased =
            self.shard.pop(&popper.membership, lease, attempt.is_some(), &self.replies.fetched).await;
        popper.used_at.set(Instant::now());
        Ok(self.popped(&topic, &leased?.batches, lease.lease_ms))
    }

    fn popped(&self, topic: &Topic, batches: &[QueueBatch], lease_ms: u32) -> Command {
        let (identity, now) = (self.identity(), self.shard.time().0);
        let mut body = Outgoing::new(identity, batches.iter().map(|batch| &batch.stored));
        for QueueBatch { queue, resets, stored } in batches {
            let (mark, is_retry) = (mark(queue.topic, *resets), u8::from(queue.topic != topic.id));
            for (number, message) in (0..).zip(stored.messages.iter()) {
                let offset = stored.first_offset + number;
                let handle = format!(
                    "{offset} {now} {lease_ms} {mark} {is_retry} {} {} {offset}",
                    identity.name, queue.index
                );
                body.push(
                    (topic.name.as_str(), queue.index),
                    stored,
                    (number, message),
                    &[(POP_CK, &handle)],
                );
            }
        }
        let reply = Command::reply(if batches.is_empty() { reply::POLLING_TIMEOUT } else { reply::SUCCESS });
        // Clients keep the handles that the messages have only if there is some `startOffsetInfo`.
        let reply = reply.with("startOffsetInfo", "0 0 0").with("reviveQid", 0).with("restNum", 0);
        reply.with("popTime", now).with("invisibleTime", lease_ms).with_body(body.finish())
    }

    async fn popper(
        self: &Rc<Self>,
        key: (Name, Name, Filter),
        topic: &Topic,
        from_end: bool,
    ) -> Result<Rc<Popper>> {
        let find = || self.poppers.all.borrow().iter().find(|popper| popper.key == key).cloned();
        if let Some(known) = find().filter(|known| self.shard.check_member(&known.membership).is_ok()) {
            return Ok(known);
        }
        let _turn = self.poppers.turn.lock().await;
        let is_rejoining = match find().map(|known| (self.shard.check_member(&known.membership), known)) {
            Some((Ok(()), known)) => return Ok(known),
            Some((Err(error), _)) => error.code() == ErrorCode::Conflict,
            None => false,
        };
        let count = self.poppers.all.borrow().len() + 1;
        if count > CONNECTION_MEMBERS_MAX {
            return Err(Error::over_limit("members on one connection", count, CONNECTION_MEMBERS_MAX));
        }
        let _memory = self.gate.commons.budget.for_member(&key.2, count - 1)?;
        let joiner = crate::model::Joiner { is_rejoining, ..self.joiner(Mode::Lease, key.2.clone()) };
        let membership = self.shard.enrol(&key.0, topic, joiner).await?;
        if let Err(error) = self.shard.place_group(&key.0, topic, from_end).await {
            return self.shard.leave(&membership, true).await.and(Err(error));
        }
        self.end_poppers(|popper| popper.key == key);
        let popper = Rc::new(Popper { key, membership, used_at: Instant::now().into(), _memory });
        self.poppers.all.borrow_mut().push(popper.clone());
        self.office.register(self);
        self.end_poppers(|_| self.is_closed.get());
        Ok(popper)
    }

    pub(super) fn has_popper(&self, group: &Name, topic: &Name) -> bool {
        self.poppers.all.borrow().iter().any(|popper| (&popper.key.0, &popper.key.1) == (group, topic))
    }

    /// Ends the memberships of the groups and topics that are `wanted`. What they have popped stays hidden.
    pub(super) fn end_pops(&self, wanted: impl Fn(&Name, &Name) -> bool) {
        self.end_poppers(|popper| wanted(&popper.key.0, &popper.key.1));
    }

    pub(super) fn end_idle_pops(&self) {
        self.end_poppers(|popper| Rc::strong_count(popper) == 1 && popper.used_at.get().elapsed() > IDLE_MAX);
    }

    fn end_poppers(&self, wanted: impl Fn(&Rc<Popper>) -> bool) {
        let ended = Vec::from_iter(self.poppers.all.borrow_mut().extract_if(.., |popper| wanted(popper)));
        for popper in ended.into_iter().filter(|_| !self.shard.is_stopping()) {
            let shard = self.shard.clone();
            spawn(async move { _ = shard.leave(&popper.membership, true).await });
        }
    }

    /// The message that a handle names. A retry is in the group's one retry topic, whatever the client calls that.
    fn span(
        &self,
        group: &Name,
        topic: Option<&str>,
        (index, offset): (u32, u64),
        marked: u32,
    ) -> Answer<Span> {
        let name = topic.map_or_else(|| retry_topic(group), str::parse)?;
        let (topic, resets) = (self.shard.topic(&name)?, marked % (1 << RESET_BITS));
        if marked != mark(topic.id, resets) || index >= topic.queues {
            return Err(Refusal::new(reply::NO_MESSAGE, format!("the handle is not one of topic {name}")));
        }
        Ok(Span { queue: QueueId { topic: topic.id, index }, resets, first_offset: offset, count: 1 })
    }

    /// An ordered group's message comes back in place, so an old handle would act on its next consumer's lease.
    fn check_time(&self, group: &Name, popped_at: u64, lease_ms: u64) -> Answer<()> {
        if Timestamp(popped_at).after(lease_ms) <= self.shard.time()
            && self.shard.group_settings(group)?.ordered
        {
            return Err(Refusal::new(reply::NO_MESSAGE, "the message's time has run out"));
        }
        Ok(())
    }

    fn handled(&self, request: &Command) -> Answer<(Name, Span)> {
        let (group, place) =
            (request.get("consumerGroup")?, (request.get("queueId")?, request.get("offset")?));
        let number = |place| request.text("extraInfo")?.split(' ').nth(place)?.parse::<u64>().ok();
        let [Some(popped_at), Some(lease_ms), Some(marked)] = [1, 2, 3].map(number) else {
            return Err(Error::new(ErrorCode::Invalid, "the field extraInfo is not a handle").into());
        };
        self.check_time(&group, popped_at, lease_ms)?;
        let topic = request.text("topic").filter(|topic| !topic.starts_with(RETRY_TOPIC_PREFIX));
        self.span(&group, topic, place, marked as u32).map(|span| (group, span))
    }

    pub(super) async fn ack(&self, request: &Command) -> Answer {
        let (group, span) = self.handled(request)?;
        self.shard.ack_popped(&group, [span]).await?;
        Ok(success())
    }

    pub(super) async fn ack_batch(&self, request: &Command) -> Answer {
        #[derive(serde::Deserialize)]
        struct Body {
            acks: Vec<Acks>,
        }
        /// Group, topic, kind of retry, queue, mark, pop time, invisible time, first offset, and a bit for each offset from that on.
        #[derive(serde::Deserialize)]
        struct Acks {
            c: String,
            t: String,
            r: String,
            q: u32,
            rq: u32,
            pt: u64,
            it: u64,
            so: u64,
            b: String,
        }
        let mut by_group = std::collections::BTreeMap::<Name, Vec<Span>>::new();
        for Acks { c, t, r, q, rq, pt, it, so, b } in request.json::<Body>()?.acks {
            let (group, bits) = (
                c.parse()?,
                BASE64_STANDARD.decode(b).map_err(|cause| Refusal::new(reply::SYSTEM_ERROR, cause))?,
            );
            self.check_time(&group, pt, it)?;
            let first = self.span(&group, (r == "0").then_some(&t), (q, so), rq)?;
            let set = (0..bits.len() * 8).filter(|bit| bits[bit / 8] >> (bit % 8) & 1 == 1);
            let spans = by_group.entry(group).or_default();
            let room = (SETTLE_SPANS_MAX + 1).saturating_sub(spans.len());
            spans.extend(
                set.take(room).map(|bit| Span { first_offset: so.saturating_add(bit as u64), ..first }),
            );
        }
        for (group, spans) in by_group {
            self.shard.ack_popped(&group, spans).await?;
        }
        Ok(success())
    }

    pub(super) async fn change_invisible_time(&self, request: &Command) -> Answer {
        let ((group, span), now) = (self.handled(request)?, self.shard.time().0);
        let lease_ms = request.get::<i64>("invisibleTime")?.clamp(0, LEASE_MS_MAX.into()) as u32;
        if !self.shard.hide_popped(&group, span, lease_ms, request.optional("suspend")? != Some(true)).await?
        {
            return Err(Refusal::new(
                reply::NO_MESSAGE,
                "the message has been acknowledged, or its time has run out",
            ));
        }
        Ok(success()
            .with("popTime", now)
            .with("invisibleTime", lease_ms)
            .with("reviveQid", mark(span.queue.topic, span.resets)))
    }
}
