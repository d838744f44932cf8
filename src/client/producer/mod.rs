//! Sending messages: `outbox` gathers them, `stream` keeps resends safe, and the driver does the I/O.

pub(super) mod blocking;
mod builder;
mod check_back;
mod delivery;
mod outbox;
mod shared;
mod stream;
mod transactional;

pub use builder::ProducerBuilder;
pub use check_back::Check;
pub use delivery::{Delivery, Placement, Receipt};
pub use transactional::{Decision, HalfMessage, TransactionError, TransactionalProducer};
pub(super) use {outbox::Errand, shared::Shared};

use super::Client;
use crate::model::{Message, MessageId, Result};
use outbox::Outbox;
use std::hash::{BuildHasher, RandomState};
use std::{borrow::Borrow, fmt, slice, sync::Arc};

/// Sends messages to one topic. It batches and pipelines by itself, and a resend is stored only once.
///
/// Messages that share their first key are stored in the order in which they were handed over. Clones
/// share one buffer. What is buffered is still sent after the last clone is dropped, but only for as long
/// as the process lives: call [`Self::flush`] before it exits.
#[derive(Clone)]
pub struct Producer {
    client: Client,
    shared: Arc<Shared>,
}

impl Producer {
    fn new(client: Client, outbox: Outbox) -> Self {
        Self { client, shared: Arc::new(Shared::new(outbox)) }
    }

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
        self.shared.add(&self.client, slice::from_ref(message.borrow())).await
    }

    /// Stores `messages` all or none, at consecutive offsets of one queue. Their keys must pick the same one.
    ///
    /// They must have the same delay, if any, and no idempotency keys. Timers sent together share one ticket.
    pub async fn send_batch(&self, messages: &[Message]) -> Result<Vec<Receipt>> {
        if messages.is_empty() {
            return Ok(Vec::new());
        }
        let Receipt { id, queue, placement } = self.shared.add(&self.client, messages).await?.await?;
        let receipt = |index| Receipt {
            id: MessageId(id.0 + u128::from(index)),
            queue,
            placement: placement.advanced(index),
        };
        Ok((0..messages.len() as u64).map(receipt).collect())
    }

    /// Waits until every message that was buffered before this call has settled.
    ///
    /// Returns the first failure since the last flush, so that deliveries need not be kept and awaited.
    pub async fn flush(&self) -> Result<()> {
        self.shared.flush().await
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Producer").finish_non_exhaustive()
    }
}

/// 64 bits from keys that the operating system supplies. `fastrand` seeds itself from the clock, or as the
/// application says, and two producers that shared a stream would have their messages taken for resends.
fn unguessable() -> u64 {
    RandomState::new().hash_one(std::process::id())
}
