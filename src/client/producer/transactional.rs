//! Sending a message if, and only if, a transaction in the application's own database commits.

use super::Producer;
use crate::client::{Client, OnBroker};
use crate::model::{Error, ErrorCode, Fate, Message, MessageId, Name, Result, Ticket, When};

/// Sends messages that stay invisible until they are committed.
///
/// If a decision is lost, as in a crash, the broker asks the producers of its group for it, so some
/// process must run [`Self::answer_checks`]. Clones share one buffer.
#[derive(Clone, Debug)]
pub struct TransactionalProducer {
    pub(super) producer: Producer,
    pub(super) group: Name,
}

/// How a local transaction ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// It committed, so the message is to be delivered.
    Commit,
    /// It did not commit and never will, so the message is to be dropped.
    Rollback,
    /// It is still running, or its end is not known. The broker will ask.
    Unknown,
}

/// Why a transaction did not end as its caller decided.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransactionError {
    /// The half message was not acknowledged, so the local transaction was not run.
    #[error("the transaction was not begun: {0}")]
    NotBegun(Error),
    /// The decision may not have reached the broker, which will then ask for it. Do not undo local work.
    #[error("the decision on transaction {ticket} is not confirmed: {cause}")]
    Unconfirmed {
        /// The transaction.
        ticket: OnBroker<Ticket>,
        /// Why there was no answer.
        cause: Error,
    },
    /// A check-back, an operator or the broker decided first, and not in the same way. With
    /// [`Fate::Forgotten`], that was so long ago that the broker no longer knows which way.
    #[error("transaction {ticket} was decided before: {}", describe(*.fate))]
    Overruled {
        /// The transaction.
        ticket: OnBroker<Ticket>,
        /// What became of it.
        fate: Fate,
    },
}

/// A stored message that awaits its decision. If this is dropped, the broker asks for one.
#[derive(Debug)]
#[must_use = "it stays invisible until it is committed"]
pub struct HalfMessage {
    client: Client,
    id: MessageId,
    ticket: OnBroker<Ticket>,
}

impl TransactionalProducer {
    /// Stores `message` as a half message. It can have neither a delay nor an idempotency key.
    pub async fn begin(&self, message: Message) -> Result<HalfMessage> {
        if message.when != When::Now {
            return Err(Error::new(ErrorCode::Invalid, "a message in a transaction cannot have a delay"));
        }
        let receipt =
            self.producer.send(Message { when: When::OnCommit(self.group.clone()), ..message }).await?;
        let no_ticket = || Error::new(ErrorCode::Malformed, "the broker gave a half message no ticket");
        let ticket = receipt.ticket().ok_or_else(no_ticket)?;
        let client = self.producer.clients().remove(&receipt.broker).expect("a producer forgets no broker");
        Ok(HalfMessage { client, id: receipt.id, ticket })
    }

    /// Stores `message` as a half message, runs `local` with its id, and passes on and returns the decision.
    ///
    /// If `local` panics or this is cancelled, the transaction is left to the check-back.
    pub async fn send<F: Future<Output = Decision>>(
        &self,
        message: Message,
        local: impl FnOnce(MessageId) -> F,
    ) -> Result<Decision, TransactionError> {
        let half = self.begin(message).await.map_err(TransactionError::NotBegun)?;
        let decision = local(half.id).await;
        half.decide(decision).await.map(|()| decision)
    }
}

impl HalfMessage {
    /// The message's id.
    pub fn id(&self) -> MessageId {
        self.id
    }

    /// What an operator knows the transaction by.
    pub fn ticket(&self) -> OnBroker<Ticket> {
        self.ticket
    }

    /// Delivers the message. This may be called again after [`TransactionError::Unconfirmed`].
    pub async fn commit(&self) -> Result<(), TransactionError> {
        self.decide(Decision::Commit).await
    }

    /// Drops the message. This may be called again after [`TransactionError::Unconfirmed`].
    pub async fn rollback(&self) -> Result<(), TransactionError> {
        self.decide(Decision::Rollback).await
    }

    pub(super) async fn decide(&self, decision: Decision) -> Result<(), TransactionError> {
        decision.pass_on(&self.client, self.ticket).await
    }
}

impl Decision {
    /// Tells the broker at once. The future has the answer.
    pub(super) fn pass_on(
        self,
        client: &Client,
        ticket: OnBroker<Ticket>,
    ) -> impl Future<Output = Result<(), TransactionError>> + use<> {
        let deliver = self == Self::Commit;
        let answer = (self != Self::Unknown).then(|| client.resolve(ticket, deliver));
        async move {
            let Some(answer) = answer else { return Ok(()) };
            match answer.await.map_err(|cause| TransactionError::Unconfirmed { ticket, cause })? {
                fate if fate == if deliver { Fate::Delivered } else { Fate::Dropped } => Ok(()),
                fate => Err(TransactionError::Overruled { ticket, fate }),
            }
        }
    }
}

fn describe(fate: Fate) -> &'static str {
    match fate {
        Fate::Delivered => "it was committed",
        Fate::Dropped => "it was rolled back",
        Fate::Abandoned => "no producer answered for it, so it is among its group's dead letters",
        Fate::Forgotten => "the broker no longer knows how",
    }
}
