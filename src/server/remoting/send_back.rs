//! A consumer's failures: it names the message, or sends a copy to its retry topic.

use super::Session;
use super::incoming::Envelope;
use super::refusal::{Answer, Refusal, success};
use super::send::acknowledgement;
use super::send_header::{Header, QUEUE, RECONSUME_TIMES, RECONSUME_TIMES_MAX};
use crate::engine::SendBack;
use crate::model::Name;
use crate::wire::remoting::{Command, codes::reply, properties};

impl Session {
    /// A send to a retry topic, which is how an orderly consumer gives up, and any other if a send-back fails.
    pub(super) async fn send_copy_back(&self, header: Header<'_>, group: &Name) -> Answer {
        self.ensure_group(group).await?;
        if header.is_batch() {
            return Err(Refusal::new(reply::MESSAGE_ILLEGAL, "a retry topic takes no batch"));
        }
        let envelope = Envelope { property_bytes_max: properties::BYTES_MAX, ..self.envelope(header)? };
        let (copy, orders) = envelope
            .single(&mut self.office.batches.borrow_mut(), header.entry()?, || self.shard.time())
            .map_err(Refusal::of_send)?;
        let topic = self.retried_topic(group, orders.retry_topic)?;
        let asked = SendBack {
            is_final: false,
            retries_max: header.count(RECONSUME_TIMES_MAX)?,
            level: orders.delay_level()?,
        };
        let position = self
            .shard
            .send_copy_back((group, &topic), copy, header.count(RECONSUME_TIMES)?.unwrap_or(0), asked)
            .await?;
        let queue = header.count(QUEUE)?.unwrap_or(0);
        Ok(acknowledgement(self.identity(), [position], (queue, 0), orders.unique_key.unwrap_or_default()))
    }

    /// The topic that a copy is a retry of. An orderly consumer `names` it without its namespace.
    fn retried_topic(&self, group: &Name, named: Option<&str>) -> Answer<Name> {
        let read = Vec::from_iter(self.shard.group_topics(group)?.into_iter().map(|(topic, _)| topic));
        let Some(named) = named else {
            let message = format!("group {group} reads no topic that this could be a retry of");
            return read.into_iter().next().ok_or_else(|| Refusal::new(reply::MESSAGE_ILLEGAL, message));
        };
        let is_exact = read.iter().any(|topic| topic.as_str() == named);
        let in_namespace =
            read.into_iter().find(|topic| !is_exact && topic.as_str().ends_with(&format!("%{named}")));
        Ok(in_namespace.map_or_else(|| named.parse(), Ok)?)
    }

    pub(super) async fn send_back(&self, request: &Command) -> Answer {
        let (group, level) = (request.get("group")?, request.optional::<i32>("delayLevel")?.unwrap_or(0));
        let retries_max =
            request.optional::<i64>("maxReconsumeTimes")?.and_then(|times| times.try_into().ok());
        let asked = SendBack { is_final: level < 0, retries_max, level: (level > 0).then_some(level as u32) };
        self.ensure_group(&group).await?;
        self.shard.send_back(&group, request.get("offset")?, asked).await?;
        Ok(success())
    }
}
