//! Ending transactions, asking producers about them, and recalling timers.

use super::directory::Mail;
use super::outgoing::Outgoing;
use super::refusal::{Answer, Refusal, success};
use super::{Identity, Session};
use crate::engine::Permit;
use crate::model::limits::{FETCH_WAIT_MS_MAX, TOPIC_QUEUES_MAX};
use crate::model::{
    Error, ErrorCode, Fate, Name, QueueId, Result, StoredBatch, Ticket, Timestamp, TopicId, Transaction,
};
use crate::wire::remoting::codes::{reply, request};
use crate::wire::remoting::properties::{PGROUP, TRAN_MSG, TRANSACTION_CHECK_TIMES, UNIQ_KEY};
use crate::wire::remoting::{Command, OffsetId, flags};
use base64::prelude::{BASE64_URL_SAFE, Engine};
use futures_channel::oneshot;
use std::{rc::Rc, time::Duration};

/// Checks go to a producer this many at a time, with a pause. The Java client queues 2,000 and drops the rest.
const CHECKS_AT_ONCE: u32 = 64;
const CHECKS_PAUSE: Duration = Duration::from_millis(20);

/// A half message's `queueOffset`, which its producer hands back: here, the queue that it is bound for.
pub fn ticket_number(Ticket { queue, .. }: Ticket) -> u64 {
    u64::from(queue.topic.0) * u64::from(TOPIC_QUEUES_MAX) + u64::from(queue.index)
}

fn ticket(number: u64, position: u64) -> Ticket {
    let (topic, index) = (number / u64::from(TOPIC_QUEUES_MAX), number % u64::from(TOPIC_QUEUES_MAX));
    Ticket { queue: QueueId { topic: TopicId(topic as u32), index: index as u32 }, position }
}

/// Clients read the first five words, and pass over the ticket.
pub fn recall_handle(
    identity: &Identity,
    (topic, due): &(Name, Timestamp),
    unique_key: &str,
    ticket: Ticket,
) -> String {
    BASE64_URL_SAFE.encode(format!("v1 {topic} {} {} {unique_key} {ticket}", identity.name, due.0))
}

impl Session {
    pub(super) fn end_transaction(&self, request: &Command, memory: [Permit; 3]) {
        let answer = self.promise(request);
        let read = || -> Result<_> {
            let ticket = ticket(request.get("tranStateTableOffset")?, request.get("commitLogOffset")?);
            Ok((request.get("producerGroup")?, ticket, request.get("commitOrRollback")?))
        };
        match read() {
            Ok((producers, ticket, decision @ (flags::COMMIT | flags::ROLLBACK))) => {
                let deliver = decision == flags::COMMIT;
                self.shard.resolve_own(Some(producers), ticket, deliver, move |fate| {
                    drop(memory);
                    answer(match fate {
                        Ok(Fate::Forgotten) => {
                            Err(Refusal::new(reply::SYSTEM_ERROR, "there is no such open transaction"))
                        }
                        Ok(fate) if (fate == Fate::Delivered) == deliver => Ok(success()),
                        Ok(_) => Err(Refusal::new(
                            reply::ILLEGAL_OPERATION,
                            "the transaction was decided otherwise before",
                        )),
                        Err(error) => Err(error.into()),
                    });
                });
            }
            undecided => answer(undecided.map(|_| success()).map_err(Refusal::from)),
        }
    }

    /// Asks this producer about the group's undecided transactions, for as long as it `is_there`.
    pub(super) async fn check_back(self: &Rc<Self>, group: &Name, is_there: impl Fn() -> bool) -> Result<()> {
        let is_there = || {
            if is_there() {
                Ok(())
            } else {
                Err(Error::new(ErrorCode::ConnectionLost, "the producer has gone"))
            }
        };
        loop {
            self.replies.backlog.ready().await;
            let due = self
                .shard
                .checks(group.clone(), (CHECKS_AT_ONCE, FETCH_WAIT_MS_MAX), is_there, &self.replies.fetched)
                .await?;
            due.into_iter().for_each(|transaction| self.ask(Mail(self.check(transaction), None)));
            glommio::timer::sleep(CHECKS_PAUSE).await;
        }
    }

    fn check(
        &self,
        Transaction { ticket, topic, group, checks, stored_at, messages }: Transaction,
    ) -> Command {
        let (identity, number) = (self.identity(), ticket_number(ticket));
        let stored = StoredBatch { first_offset: number, position: ticket.position, stored_at, messages };
        let (mut body, mut id) = (Outgoing::new(identity, [&stored]), String::new());
        // A native transaction may have more messages, and its first stands for all.
        if let Some(message) = stored.messages.iter().next() {
            let extra = [
                (PGROUP, group.as_str()),
                (TRAN_MSG, "true"),
                (TRANSACTION_CHECK_TIMES, &checks.to_string()),
            ];
            body.push((topic.as_str(), ticket.queue.index), &stored, (0, message), &extra);
            id = message
                .properties()
                .find(|(name, _)| *name == UNIQ_KEY)
                .map_or(message.id.to_string(), |(_, key)| key.into());
        }
        Command::one_way(request::CHECK_TRANSACTION_STATE)
            .with("bname", &identity.name)
            .with("topic", topic)
            .with("commitLogOffset", ticket.position)
            .with("tranStateTableOffset", number)
            .with("offsetMsgId", OffsetId(identity.host, ticket.position))
            .with("msgId", &id)
            .with("transactionId", &id)
            .with_body(body.finish())
    }

    pub(super) async fn recall(&self, request: &Command) -> Answer {
        let (topic, illegal) =
            (self.shard.topic(&request.get("topic")?)?, |why| Refusal::new(reply::ILLEGAL_OPERATION, why));
        let handle =
            BASE64_URL_SAFE.decode(request.text("recallHandle").unwrap_or_default()).unwrap_or_default();
        let read = || match Vec::from_iter(str::from_utf8(&handle).ok()?.split(' '))[..] {
            ["v1", _, broker, _, unique_key, .., ticket] if broker == self.identity().name.as_str() => Some(
                (unique_key, ticket.parse::<Ticket>().ok().filter(|ticket| ticket.queue.topic == topic.id)?),
            ),
            _ => None,
        };
        let (unique_key, ticket) =
            read().ok_or_else(|| illegal("the handle is not one of this broker's for this topic"))?;
        let (sender, fate) = oneshot::channel();
        self.shard.resolve_own(None, ticket, false, |fate| _ = sender.send(fate));
        match fate.await.unwrap_or_else(|_| Err(crate::engine::Shard::refusal_when_stopping()))? {
            Fate::Dropped => Ok(success().with("msgId", unique_key)),
            _ => Err(illegal("it is too late to recall the message")),
        }
    }
}
