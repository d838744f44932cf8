//! The consumer that leases messages from any queue, and settles each.

mod appetite;
mod holder;
mod horizon;
mod job;
mod member;
mod message;
mod quarantine;
mod stock;
#[cfg(test)]
mod tests;
mod verdicts;

pub use job::Job;
pub use message::{LeasedBatch, LeasedMessage};

use super::builder::Settings;
use super::parts::Parts;
use crate::client::cluster::Target;
use crate::model::Result;
use futures_util::future::join_all;
use member::Member;
use std::{fmt, sync::Arc};

/// A member of a group that shares a topic's messages with the other members, and acks or fails each.
///
/// A thread of its own renews leases, sends verdicts and joins again after an outage. Several tasks or
/// threads may receive from one consumer. In an ordered group it hands out nothing more of a queue until the
/// last of it is settled.
pub struct LeaseConsumer(Parts<Arc<Member>>);

impl LeaseConsumer {
    pub(super) async fn open(target: &Target, settings: &Settings) -> Result<Self> {
        Parts::open(target, settings).await.map(Self)
    }

    /// Whether the group had read the topic before, so that its progress took the place of the start.
    pub fn resumed(&self) -> bool {
        self.0.map(|member| member.session.resumed).contains(&true)
    }

    /// The next message. `None` only after [`stop_at_end`](super::ConsumerBuilder::stop_at_end) or
    /// [`stop_after`](super::ConsumerBuilder::stop_after).
    ///
    /// Cancelling this loses nothing. Nor does a transient error, such as a broker that stays away past the
    /// client's deadline, or a `Conflict`: the consumer keeps trying, and the next call waits for it.
    ///
    /// A compressed body that does not decompress is not handed out: it becomes a dead letter at once.
    pub async fn receive(&self) -> Result<Option<LeasedMessage>> {
        Ok(self.receive_batch(1).await?.map(LeasedBatch::into_only_message))
    }

    /// As [`Self::receive`], for at least one and at most `messages_max` messages of one queue.
    pub async fn receive_batch(&self, messages_max: u32) -> Result<Option<LeasedBatch>> {
        match &self.0 {
            Parts::One(member) => member.receive_batch(messages_max).await,
            Parts::Many(fleet) => fleet.receive(messages_max).await,
        }
    }

    /// Waits until the broker has committed every verdict so far.
    ///
    /// Returns whether all since the last flush held. If not, a lease had been lost, through a lapse or a
    /// reset of the group, or one of a cluster's brokers is away. Its message may be delivered again.
    pub async fn flush(&self) -> Result<bool> {
        let (members, is_patient) = (self.0.map(Arc::clone), !self.0.is_many());
        let flushed = join_all(Vec::from_iter(members.iter().map(|member| member.flush(is_patient)))).await;
        flushed.into_iter().try_fold(true, |all, held| Ok(all & held?))
    }

    /// Flushes, gives back uncharged all that is not settled, and leaves the group.
    ///
    /// Dropping the consumer does the same in the background, which the end of the process may cut short.
    pub async fn close(self) -> Result<()> {
        self.leave().await
    }

    pub(super) async fn leave(&self) -> Result<()> {
        self.0.end();
        let members = self.0.map(Arc::clone);
        join_all(Vec::from_iter(members.iter().map(|member| member.leave()))).await.into_iter().collect()
    }

    /// Gives back what waits, and ends every `receive`, while what is being worked on stays leased.
    pub(super) fn wind_down(&self) {
        self.0.end();
        self.0.map(|member| member.wind_down());
    }
}

impl fmt::Debug for LeaseConsumer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let source = self.0.map(|member| member.source.clone()).swap_remove(0);
        let mut fields = f.debug_struct("LeaseConsumer");
        fields.field("topic", &source.topic).field("group", &source.group).finish_non_exhaustive()
    }
}
