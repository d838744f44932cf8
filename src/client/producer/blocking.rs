//! The blocking twins of the transactional producer.

use super::{Check, Decision, TransactionError};
use crate::client::{OnBroker, spawn_thread};
use crate::model::{Message, MessageId, Result, Ticket};
use futures_channel::oneshot;
use futures_lite::{FutureExt, future::block_on};
use std::future::ready;
use std::thread::JoinHandle;

/// The blocking twin of [`crate::client::TransactionalProducer`].
#[derive(Clone, Debug)]
pub struct TransactionalProducer(pub(in crate::client) super::TransactionalProducer);

impl TransactionalProducer {
    /// See [`begin`](crate::client::TransactionalProducer::begin).
    pub fn begin(&self, message: Message) -> Result<HalfMessage> {
        block_on(self.0.begin(message)).map(HalfMessage)
    }

    /// See [`send`](crate::client::TransactionalProducer::send).
    pub fn send(
        &self,
        message: Message,
        local: impl FnOnce(MessageId) -> Decision,
    ) -> Result<Decision, TransactionError> {
        block_on(self.0.send(message, |id| ready(local(id))))
    }

    /// Runs [`answer_checks`](crate::client::TransactionalProducer::answer_checks) on a thread of its own.
    pub fn answer_checks(
        &self,
        mut handler: impl FnMut(Check) -> Decision + Send + 'static,
    ) -> Result<CheckBack> {
        let (producer, (running, stopped)) = (self.0.clone(), oneshot::channel::<()>());
        let work = async move {
            let stop = async { stopped.await.or(Ok(())) };
            stop.or(async { Err(producer.answer_checks(|check| ready(handler(check))).await) }).await
        };
        let thread = spawn_thread("ringmq-checks", move || {
            block_on(work).inspect_err(|cause| tracing::error!(%cause, "no longer answering checks"))
        })?;
        Ok(CheckBack(Some((running, thread))))
    }
}

/// The blocking twin of [`crate::client::HalfMessage`].
#[derive(Debug)]
#[must_use = "it stays invisible until it is committed"]
pub struct HalfMessage(super::HalfMessage);

impl HalfMessage {
    /// The message's id.
    pub fn id(&self) -> MessageId {
        self.0.id()
    }

    /// What an operator knows the transaction by.
    pub fn ticket(&self) -> OnBroker<Ticket> {
        self.0.ticket()
    }

    /// See [`commit`](crate::client::HalfMessage::commit).
    pub fn commit(&self) -> Result<(), TransactionError> {
        block_on(self.0.commit())
    }

    /// See [`rollback`](crate::client::HalfMessage::rollback).
    pub fn rollback(&self) -> Result<(), TransactionError> {
        block_on(self.0.rollback())
    }
}

/// A thread that answers checks, until this is stopped or dropped. Both wait for a running handler.
#[derive(Debug)]
#[must_use = "checks are answered only until this is dropped"]
pub struct CheckBack(Option<(oneshot::Sender<()>, JoinHandle<Result<()>>)>);

impl CheckBack {
    /// Whether it still answers. If not, [`Self::stop`] tells why.
    pub fn is_running(&self) -> bool {
        self.0.as_ref().is_some_and(|(_, thread)| !thread.is_finished())
    }

    /// Stops it. Returns the error that had ended it, if one had.
    pub fn stop(mut self) -> Result<()> {
        self.join()
    }

    fn join(&mut self) -> Result<()> {
        let Some((running, thread)) = self.0.take() else { return Ok(()) };
        drop(running);
        thread.join().expect("a handler's panic is caught")
    }
}

impl Drop for CheckBack {
    fn drop(&mut self) {
        // The thread has logged it.
        _ = self.join();
    }
}
