//! Leased messages in the application's hands, each awaiting one verdict.

use super::{Job, holder::Holder};
use crate::client::{ReceivedBatch, consumer::session::Shared};
use crate::model::{Batch, Name, Verdict};
use std::{fmt, ops::Deref, sync::Arc, time::Duration};

/// What all of one consumer's messages share.
pub(super) struct Source {
    pub shared: Arc<Shared<Holder>>,
    pub topic: Name,
    pub group: Name,
}

/// The duty to settle some messages.
pub(super) struct Claim {
    source: Arc<Source>,
    key: u64,
    verdict: Option<Verdict>,
}

impl Claim {
    pub fn new(source: Arc<Source>, key: u64) -> Self {
        Self { source, key, verdict: None }
    }

    fn settle(mut self, verdict: Verdict) {
        self.verdict = Some(verdict);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let dropped = || Verdict::Fail("its consumer dropped it without a verdict".into());
        let verdict = self.verdict.take().unwrap_or_else(dropped);
        let frees_a_queue = self.source.shared.update(|state, _| {
            state.role.settle(self.key, verdict);
            state.role.ordered
        });
        if frees_a_queue {
            self.source.shared.notify();
        }
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Claim").field("group", &self.source.group).finish_non_exhaustive()
    }
}

/// One message, to be settled. It derefs to its [`Job`]. Dropping it fails it.
///
/// A verdict returns at once and travels in the background; [`flush`](super::LeaseConsumer::flush) waits.
#[derive(Debug)]
#[must_use = "a message that is dropped without a verdict has failed"]
pub struct LeasedMessage {
    job: Job,
    claim: Claim,
}

/// One or more messages at consecutive offsets of one queue, which are settled as one. Dropping it fails them.
#[derive(Debug)]
#[must_use = "messages that are dropped without a verdict have failed"]
pub struct LeasedBatch {
    pub(super) batch: ReceivedBatch,
    pub(super) claim: Claim,
}

macro_rules! verdicts {
    ($($type:ty),*) => {$(
        impl $type {
            /// The work is done.
            pub fn ack(self) {
                self.claim.settle(Verdict::Ack);
            }

            /// The work failed: retry it after a wait, or make it a dead letter at the group's limit.
            pub fn fail(self, error: impl fmt::Display) {
                self.claim.settle(Verdict::Fail(error.to_string()));
            }

            /// The work can never succeed: make it a dead letter now.
            pub fn reject(self, error: impl fmt::Display) {
                self.claim.settle(Verdict::Reject(error.to_string()));
            }

            /// The work was not started: deliver it again, without counting an attempt.
            pub fn give_back(self) {
                self.claim.settle(Verdict::Return);
            }

            /// Makes the lease last for `time` from now, up to 12 hours, whether or not it is renewed.
            pub fn extend(&self, time: Duration) {
                self.claim.source.shared.update(|state, now| state.role.extend(self.claim.key, time, now));
            }
        }
    )*};
}

verdicts!(LeasedMessage, LeasedBatch);

impl LeasedMessage {
    /// Whether its lease is known to last. It is not, if the consumer has an error to report first.
    pub(in crate::client::consumer) async fn is_still_leased(&self) -> bool {
        let (shared, key) = (&self.claim.source.shared, self.claim.key);
        let mark = shared.update(|state, now| state.role.check(key, now));
        let checked = shared.wait(|state, now| {
            let answered = state.role.verdicts.is_answered(mark);
            answered.then(|| state.role.holds(key, now)).or(state.error.as_ref().map(|_| false))
        });
        checked.await
    }
}

impl Deref for LeasedMessage {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.job
    }
}

impl LeasedBatch {
    /// The messages.
    pub fn messages(&self) -> &Batch {
        &self.batch.messages
    }

    /// The messages where they are stored, which for retries is not where they were sent.
    #[cfg(feature = "cli")]
    pub(crate) fn stored(&self) -> &ReceivedBatch {
        &self.batch
    }

    /// Each message, with where it is from and how often it was tried.
    pub fn jobs(&self) -> impl Iterator<Item = Job> {
        let (mut rest, Source { topic, group, .. }) = (self.batch.clone(), &*self.claim.source);
        (0..rest.messages.count()).map(move |_| Job::new(rest.split_front(1), topic, group))
    }

    pub(super) fn into_only_message(self) -> LeasedMessage {
        let Source { topic, group, .. } = &*self.claim.source;
        LeasedMessage { job: Job::new(self.batch, topic, group), claim: self.claim }
    }
}
