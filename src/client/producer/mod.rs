//! Sending messages: `outbox` gathers them, `stream` keeps resends safe, `spread` picks among brokers,
//! and the driver does the I/O.

pub(super) mod blocking;
mod builder;
mod check_back;
mod delivery;
mod outbox;
mod shared;
mod spread;
mod stream;
mod transactional;

pub use builder::ProducerBuilder;
pub use check_back::Check;
pub use delivery::{Delivery, Placement, Receipt};
pub use transactional::{Decision, HalfMessage, TransactionError, TransactionalProducer};
pub(super) use {outbox::Errand, shared::Shared};

use super::{BrokerName, Client};
use crate::model::{Message, MessageId, Result};
use futures_lite::future;
use outbox::Outbox;
use shared::Outlet;
use spread::Spread;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::{borrow::Borrow, fmt, slice, sync::Arc};

/// Sends messages to one topic. It batches and pipelines by itself, and a resend is stored only once.
///
/// Messages that share their first key are stored in the order in which they were handed over. Clones
/// share one buffer. What is buffered is still sent after the last clone is dropped, but only for as long
/// as the process lives: call [`Self::flush`] before it exits.
#[derive(Clone)]
pub struct Producer(Route);

#[derive(Clone)]
enum Route {
    Direct(Outlet),
    Spread(Arc<Spread>),
}

impl Producer {
    /// Sends a message and waits until it is stored.
    ///
    /// After an error, [`Error::outcome`](crate::model::Error::outcome) tells whether it may be stored
    /// all the same.
    pub async fn send(&self, message: impl Borrow<Message>) -> Result<Receipt> {
        self.enqueue(message).await?.await
    }

    /// Buffers a message, waiting only for room. If this fails or is cancelled, nothing is sent.
    #[inline]
    pub async fn enqueue(&self, message: impl Borrow<Message>) -> Result<Delivery> {
        self.add(slice::from_ref(message.borrow())).await
    }

    /// Stores `messages` all or none, at consecutive offsets of one queue. Their keys must pick the same one.
    ///
    /// They must have the same delay, if any, and no idempotency keys. Timers sent together share one ticket.
    pub async fn send_batch(&self, messages: &[Message]) -> Result<Vec<Receipt>> {
        if messages.is_empty() {
            return Ok(Vec::new());
        }
        let first = self.add(messages).await?.await?;
        let receipt = |index| Receipt {
            id: MessageId(first.id.0 + u128::from(index)),
            placement: first.placement.advanced(index),
            ..first
        };
        Ok((0..messages.len() as u64).map(receipt).collect())
    }

    /// Waits until every message that was buffered before this call has settled.
    ///
    /// Returns the first failure since the last flush, so that deliveries need not be kept and awaited.
    pub async fn flush(&self) -> Result<()> {
        let unsettled = Vec::from_iter(self.outlets().iter().flat_map(Outlet::completions));
        for completion in unsettled {
            let mut slot = None;
            future::poll_fn(|cx| completion.poll_settled(cx, &mut slot)).await;
        }
        self.outlets().iter().map(Outlet::take_failure).fold(None, Option::or).map_or(Ok(()), Err)
    }

    #[inline]
    async fn add(&self, messages: &[Message]) -> Result<Delivery> {
        match &self.0 {
            Route::Direct(outlet) => outlet.add(messages).await,
            Route::Spread(spread) => spread.add(messages).await,
        }
    }

    fn outlets(&self) -> Vec<Outlet> {
        match &self.0 {
            Route::Direct(outlet) => vec![outlet.clone()],
            Route::Spread(spread) => spread.outlets(),
        }
    }

    /// A client of each broker that it may have sent to.
    fn clients(&self) -> BTreeMap<Option<BrokerName>, Client> {
        self.outlets().into_iter().map(|outlet| (outlet.client.name(), outlet.client)).collect()
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Producer").finish_non_exhaustive()
    }
}

/// What picks a message's broker and queue, if anything does.
#[inline]
fn ordering_key(message: &Message) -> Option<&str> {
    message.keys.first().or(message.idempotency_key.as_ref()).map(String::as_str)
}

/// 64 bits from keys that the operating system supplies. `fastrand` seeds itself from the clock, or as the
/// application says, and two producers that shared a stream would have their messages taken for resends.
fn unguessable() -> u64 {
    RandomState::new().hash_one(std::process::id())
}
