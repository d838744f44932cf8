//! Sends of one message or a batch.

use super::incoming::{Envelope, Orders};
use super::outgoing::REGION;
use super::refusal::{Answer, Refusal, success};
use super::send_header::*;
use super::session::ReplyTo;
use super::topics::{TEMPLATE_TOPIC, is_reserved, retrying_group};
use super::transactions::{recall_handle, ticket_number};
use super::{Identity, Session};
use crate::engine::Stored;
use crate::model::limits::{REMOTING_BATCH_MESSAGES_MAX, REMOTING_PROPERTY_BYTES_MAX};
use crate::model::{
    Batch, DEAD_LETTER_TOPIC_PREFIX, Error, ErrorCode, Name, Placed, Result, Sequence, Timestamp, When,
};
use crate::wire::remoting::codes::reply;
use crate::wire::remoting::{BatchEntry, Command, OffsetId, properties};
use std::fmt::Write;
use std::rc::Rc;

/// A send that is ready for its queue.
struct Prepared {
    queue: u32,
    when: When,
    batch: Batch,
    unique_key: String,
    /// For a timer.
    due: Option<Timestamp>,
}

impl Session {
    /// Starts a send whose reply is owed, if it needs no more than its queue. Returns whether it did.
    #[inline]
    pub(super) fn send_at_once(self: &Rc<Self>, request: &Command) -> bool {
        let header = Header(request);
        let topic = request.get(header.name(TOPIC)).ok().filter(|topic| retrying_group(topic).is_none());
        let Some((Ok(prepared), topic)) = topic.map(|topic| (self.prepare(header, &topic), topic)) else {
            return false;
        };
        self.store(topic, prepared, self.payment(ReplyTo::of(request)));
        true
    }

    /// Starts any send, after making what it needs. Later sends must not overtake it.
    pub(super) async fn send(self: &Rc<Self>, request: &Command, answer: impl FnOnce(Answer) + 'static) {
        let header = Header(request);
        let topic: Name = match request.get(header.name(TOPIC)) {
            Ok(topic) => topic,
            Err(error) => return answer(Err(Refusal::of_send(error))),
        };
        if let Some(group) = retrying_group(&topic) {
            return answer(self.send_copy_back(header, &group).await);
        }
        let prepared = match self.prepare(header, &topic) {
            Err(error) if matches!(error.code(), ErrorCode::UnknownTopic | ErrorCode::UnknownGroup) => {
                let provided = self.provide(header, &topic).await;
                provided.and_then(|()| self.prepare(header, &topic).map_err(Refusal::of_send))
            }
            prepared => prepared.map_err(Refusal::of_send),
        };
        match prepared {
            Ok(prepared) => self.store(topic, prepared, answer),
            Err(refusal) => answer(Err(refusal)),
        }
    }

    /// Makes the send's topic, and its transaction's group.
    async fn provide(&self, header: Header<'_>, topic: &Name) -> Answer<()> {
        if let Err(missing) = self.ensure_topic(topic).await {
            let is_allowed =
                self.shard.config().remoting.creates_topics && header.text(DEFAULT_TOPIC) == TEMPLATE_TOPIC;
            if !is_allowed || is_reserved(topic) {
                return Err(missing);
            }
            if !self.shard.is_writable() {
                return Err(Refusal::new(reply::NO_PERMISSION, "the broker is closed to sends"));
            }
            let queues =
                header.count(DEFAULT_QUEUES)?.unwrap_or(u32::MAX).clamp(1, self.shard.default_queues());
            self.shard.create_topic(topic.clone(), queues, true).await.map_err(Refusal::of_send)?;
        }
        let (_, orders) = self.envelope(header)?.single(
            &mut self.office.batches.borrow_mut(),
            BatchEntry { body: &[], ..header.entry()? },
            || self.shard.time(),
        )?;
        if orders.is_transactional {
            self.shard.configure_group(producers(header, &orders)?, true, Vec::new()).await?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn envelope(&self, header: Header) -> Result<Envelope> {
        let born_at = Timestamp(header.optional::<i64>(BORN_AT)?.unwrap_or_default().max(0) as u64);
        let sys_flag = header.count(SYS_FLAG)?.unwrap_or_default();
        Ok(Envelope { born_at, sender: self.peer, sys_flag, property_bytes_max: REMOTING_PROPERTY_BYTES_MAX })
    }

    #[inline]
    fn prepare(self: &Rc<Self>, header: Header, topic: &Name) -> Result<Prepared> {
        let (queues, envelope, now) =
            (self.shard.queue_count(topic)?, self.envelope(header)?, || self.shard.time());
        let queue = header.count(QUEUE)?.unwrap_or_else(|| fastrand::u32(..queues));
        if header.is_batch() {
            let batch = envelope.batch(&mut self.office.batches.borrow_mut(), &header.0.body, now)?;
            if batch.count() as usize > REMOTING_BATCH_MESSAGES_MAX {
                return Err(Error::over_limit(
                    "messages in a batch",
                    batch.count() as usize,
                    REMOTING_BATCH_MESSAGES_MAX,
                ));
            }
            let unique_key =
                properties::get(header.text(PROPERTIES), properties::UNIQ_KEY).unwrap_or_default().into();
            return Ok(Prepared { queue, when: When::Now, batch, unique_key, due: None });
        }
        let (batch, orders) = envelope.single(&mut self.office.batches.borrow_mut(), header.entry()?, now)?;
        orders.reply_to.into_iter().for_each(|id| self.note_id(id, header.0));
        let (level, mut due) = (orders.delay_level()?, None);
        let when = match level {
            _ if topic.as_str().starts_with(DEAD_LETTER_TOPIC_PREFIX) => When::Now,
            // A consumer that sends a committed message on, delayed, leaves its marks on it.
            _ if orders.is_transactional
                && level.zip(header.count(RECONSUME_TIMES)?.filter(|times| *times > 0)).is_none() =>
            {
                let producers = producers(header, &orders)?;
                self.shard.group_settings(&producers)?;

                match orders.first_check_ms() {
                    Some(wait_ms) => When::OnCommitAskedAfter { group: producers, wait_ms },
                    None => When::OnCommit(producers),
                }
            }
            Some(level) => When::Level(level.min(self.shard.config().delay_levels.len() as u32)),
            None if orders.is_timer() => {
                let (wait_ms, at) = (orders.wait_ms()?, orders.due(now())?);
                due = Some(at).filter(|at| *at > now());
                due.map_or(When::Now, |at| wait_ms.map_or(When::At(at), When::After))
            }
            None => When::Now,
        };
        let made = || batch.iter().next().map(|message| message.id.to_string()).unwrap_or_default();
        Ok(Prepared {
            queue,
            when,
            unique_key: orders.unique_key.map_or_else(made, String::from),
            batch,
            due,
        })
    }

    #[inline]
    fn store(self: &Rc<Self>, topic: Name, prepared: Prepared, answer: impl FnOnce(Answer) + 'static) {
        let (Prepared { queue, when, batch, unique_key, due }, session) = (prepared, self.clone());
        let (is_transaction, timer) =
            (when.producers().is_some(), due.map(|due| Box::new((topic.clone(), due))));
        let acknowledge = move |stored: Stored| {
            let identity = session.identity();
            let (offset, handle) = match stored.appended.placed {
                Placed::Offset(offset) => (offset, None),
                Placed::Parked(ticket) if is_transaction => (ticket_number(ticket), None),
                Placed::Parked(ticket) => {
                    (0, timer.map(|timer| recall_handle(identity, &timer, &unique_key, ticket)))
                }
                Placed::Duplicate => (0, None),
            };
            let mut reply = acknowledgement(identity, stored.positions(), (queue, offset), &unique_key);
            handle.iter().for_each(|handle| reply.fields.push("recallHandle", handle));
            reply
        };
        let done = move |stored: Result<Stored>| answer(stored.map(acknowledge).map_err(Refusal::of_send));
        self.shard.send((&topic, queue), Sequence::default(), when, batch, done);
    }
}

fn producers(header: Header, orders: &Orders) -> Result<Name> {
    orders.producers.unwrap_or(header.text(PRODUCER_GROUP)).parse()
}

#[inline]
pub fn acknowledgement(
    identity: &Identity,
    positions: impl IntoIterator<Item = u64>,
    (queue, offset): (u32, u64),
    unique_key: &str,
) -> Command {
    let mut reply = success();
    reply.fields.push_with("msgId", |ids| {
        for position in positions {
            _ = write!(ids, "{}", OffsetId(identity.host, position));
            ids.push(',');
        }
        ids.truncate(ids.trim_end_matches(',').len());
    });
    reply.fields.push("queueId", itoa::Buffer::new().format(queue));
    reply.fields.push("queueOffset", itoa::Buffer::new().format(offset));
    reply.fields.push("transactionId", unique_key);
    reply.fields.push(properties::MSG_REGION, REGION);
    reply.fields.push(properties::TRACE_ON, "true");
    reply
}
