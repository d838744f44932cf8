//! The consumer that leases messages from any queue, and settles each.

mod appetite;
mod holder;
mod horizon;
mod job;
mod message;
mod quarantine;
mod stock;
#[cfg(test)]
mod tests;
mod verdicts;

pub use job::Job;
pub use message::{LeasedBatch, LeasedMessage};

use super::ReceivedBatch;
use super::builder::{Place, Settings};
use super::session::{Role, Session, TICK};
use crate::client::Client;
use crate::model::{Error, ErrorCode, GroupChange, Mode, Result, limits::LEASE_MS_MAX};
use crate::wire::Request;
use holder::{Holder, Terms};
use horizon::Horizon;
use message::{Claim, Source};
use std::time::{Duration, Instant};
use std::{fmt, sync::Arc};

const LEASE_TIME_MIN: Duration = Duration::from_millis(100);
const PREFETCH_BYTES: usize = 8 << 20;

/// A member of a group that shares a topic's messages with the other members, and acks or fails each.
///
/// A thread of its own renews leases, sends verdicts and joins again after an outage. Several tasks or
/// threads may receive from one consumer. In an ordered group it hands out nothing more of a queue until the
/// last of it is settled.
pub struct LeaseConsumer {
    session: Session<Holder>,
    source: Arc<Source>,
}

impl LeaseConsumer {
    pub(super) async fn open(client: &Client, settings: &Settings) -> Result<Self> {
        let lease_time = settings.lease_time;
        if !(LEASE_TIME_MIN..=Duration::from_millis(LEASE_MS_MAX.into())).contains(&lease_time) {
            let message = format!("a lease lasts from 100 ms to 12 hours, not {lease_time:?}");
            return Err(Error::new(ErrorCode::Invalid, message));
        }
        let group = settings.required_group("leases")?;
        let Place { topic, start, ends } = settings.find_place(client).await?;
        let identity = settings.identity(group.clone(), &topic, Mode::Lease, start);
        let terms = Terms {
            group: group.clone(),
            member: identity.joiner.member,
            lease_time,
            renew: settings.renew,
            pipelined: settings.pipelined,
            prefetch_messages: settings.prefetch_messages.map_or(u64::MAX, u64::from),
            prefetch_bytes: settings.prefetch_bytes.unwrap_or(PREFETCH_BYTES).max(1),
            wait: Settings::poll_time(client),
            remaining: settings.stop_after,
            horizon: ends.map(|ends| Horizon::new(topic.clone(), ends, Instant::now())),
        };
        let holder = Holder::new(terms, Instant::now());
        let session = Session::open(client, identity, holder, TICK.min(lease_time / 10)).await?;
        // Only now, so that a refused consumer changes nothing. It leases nothing before the first `receive`.
        if settings.ordered {
            let changes = vec![GroupChange::Ordered(true)];
            let request = Request::ConfigureGroup { name: group.clone(), create: true, changes };
            expect_reply!(client.call(request).await?, GroupSettings)?;
        }
        let source = Arc::new(Source { shared: session.shared.clone(), topic: topic.name, group });
        Ok(Self { session, source })
    }

    /// Whether the group had read the topic before, so that its progress took the place of the start.
    pub fn resumed(&self) -> bool {
        self.session.resumed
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
        while let Some(mut leased) = self.take(messages_max).await? {
            match leased.batch.decompress() {
                Ok(()) => return Ok(Some(leased)),
                Err(cause) => {
                    tracing::warn!("{cause}; it becomes a dead letter of group {}", self.source.group);
                    self.session.shared.update(|state, _| state.role.on_withheld());
                    leased.reject(cause);
                }
            }
        }
        Ok(None)
    }

    async fn take(&self, messages_max: u32) -> Result<Option<LeasedBatch>> {
        let taken = self.session.shared.wait(|state, now| {
            let error = state.error.take().or_else(|| state.role.verdicts.refusal.take());
            error.map(Err).or_else(|| state.role.take(messages_max.max(1), now).map(Ok))
        });
        Ok(taken.await?.map(|(key, leased)| LeasedBatch {
            batch: ReceivedBatch::new(leased.queue.index, leased.resets, leased.stored),
            claim: Claim::new(self.source.clone(), key),
        }))
    }

    /// Waits until the broker has committed every verdict so far.
    ///
    /// Returns whether all since the last flush held. If not, a lease had been lost, through a lapse or a
    /// reset of the group, and its message may be delivered again.
    pub async fn flush(&self) -> Result<bool> {
        let mark = self.session.shared.update(|state, _| state.role.verdicts.mark());
        let flushed = self.session.shared.wait(|state, _| {
            let verdicts = &mut state.role.verdicts;
            if verdicts.is_answered(mark) {
                return Some(verdicts.refusal.take().map_or(Ok(!std::mem::take(&mut verdicts.lost)), Err));
            }
            state.error.take_if(|error| error.code() == ErrorCode::Unreachable).map(Err)
        });
        flushed.await
    }

    /// Flushes, gives back uncharged all that is not settled, and leaves the group.
    ///
    /// Dropping the consumer does the same in the background, which the end of the process may cut short.
    pub async fn close(self) -> Result<()> {
        self.leave().await
    }

    pub(super) async fn leave(&self) -> Result<()> {
        self.session.close().await?;
        self.session.shared.update(|state, _| state.role.verdicts.refusal.take().map_or(Ok(()), Err))
    }

    /// Gives back what waits, and ends every `receive`, while what is being worked on stays leased.
    pub(super) fn wind_down(&self) {
        self.session.shared.update(|state, _| state.role.wind_down());
        self.session.shared.notify();
    }
}

impl fmt::Debug for LeaseConsumer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("LeaseConsumer");
        fields.field("topic", &self.source.topic).field("group", &self.source.group).finish_non_exhaustive()
    }
}
