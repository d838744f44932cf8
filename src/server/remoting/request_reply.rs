//! Request-reply: a consumer's reply goes straight to the producer that waits for it.

use super::Session;
use super::outgoing::put;
use super::refusal::{Answer, Refusal};
use super::send::acknowledgement;
use super::send_header::*;
use crate::wire::remoting::codes::{reply, request};
use crate::wire::remoting::{Command, properties};
use futures_lite::FutureExt;

impl Session {
    /// The reply is not stored: nobody else could use it.
    pub(super) async fn send_reply(&self, request: &Command) -> Answer {
        let (header, now) = (Header(request), self.shard.time().0);
        let id = properties::get(header.text(PROPERTIES), properties::REPLY_TO_CLIENT).unwrap_or_default();
        let gone = || {
            Refusal::new(
                reply::SYSTEM_ERROR,
                format!("the producer {id:?} that is to get the reply is not connected"),
            )
        };
        let mut text = Vec::new();
        properties::parse(header.text(PROPERTIES)).for_each(|(name, value)| put(name, value, &mut text));
        put("PUSH_REPLY_TIME", &now.to_string(), &mut text);
        let mut push = Command::request(request::PUSH_REPLY_MESSAGE_TO_CLIENT)
            .with(PROPERTIES[1], String::from_utf8_lossy(&text))
            .with("bornHost", self.peer)
            .with("storeHost", self.identity().host)
            .with("storeTimestamp", now)
            .with_body(request.body.clone());
        for field in [
            PRODUCER_GROUP,
            TOPIC,
            DEFAULT_TOPIC,
            DEFAULT_QUEUES,
            QUEUE,
            SYS_FLAG,
            BORN_AT,
            FLAG,
            RECONSUME_TIMES,
        ] {
            push = push.with(field[1], request.text(header.name(field)).unwrap_or("0"));
        }
        // Clients that share an id cannot be told apart, and each ignores a reply that it does not await.
        let clients = self.office.front.directory.named(id);
        let calls = clients
            .iter()
            .filter(|_| !id.is_empty())
            .map(|client| client.address.call(push.clone()).boxed_local());
        let calls = Some(Vec::from_iter(calls)).filter(|calls| !calls.is_empty()).ok_or_else(gone)?;
        match futures_util::future::select_ok(calls).await?.0 {
            Command { code: reply::SUCCESS, .. } => {
                Ok(acknowledgement(self.identity(), [0], (header.count(QUEUE)?.unwrap_or(0), 0), ""))
            }
            Command { remark, .. } => {
                Err(Refusal::new(reply::SYSTEM_ERROR, format!("the producer refused the reply: {remark}")))
            }
        }
    }
}
