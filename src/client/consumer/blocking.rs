//! The consumers' blocking twins.

use super::{ConsumerBuilder, Failure, Job, LeasedBatch, LeasedMessage, Received, ReceivedBatch, handler};
use crate::client::OnBroker;
use crate::client::blocking::{Client, twins};
use crate::model::{Mode, QueueOffset, Result};
use futures_lite::future::block_on;
use std::{task::Poll, time::Duration};

/// How long dropping a consumer waits for it to leave. After that it goes on trying in the background.
const DROP_WAIT: Duration = Duration::from_secs(2);

impl ConsumerBuilder<Client> {
    /// Runs `handler` on each of the group's messages, on several threads, until it is
    /// [shut down](Self::shutdown). `Ok` acks the message; an error or a panic is a [failure](super::OnFailure).
    ///
    /// It waits out outages and `Conflict`s with a logged warning, unless it is to stop at the end.
    pub fn run(self, handler: impl Fn(Job) -> Result<(), Failure> + Sync) -> Result<()> {
        handler::run_on_threads(&self.target, &self.settings, handler)
    }

    /// Opens a consumer that leases the group's messages, and acks or fails each.
    pub fn open(self) -> Result<LeaseConsumer> {
        block_on(super::LeaseConsumer::open(&self.target, &self.settings)).map(LeaseConsumer)
    }

    /// Opens a consumer that reads queues in order and commits offsets. A group's members share the queues.
    pub fn by_offset(self) -> Result<OffsetConsumer> {
        block_on(super::OffsetConsumer::open(&self.target, self.settings, Mode::Offset)).map(OffsetConsumer)
    }

    /// Opens a member of the group that gets every message from its start on, and commits nothing.
    pub fn broadcast(self) -> Result<OffsetConsumer> {
        block_on(super::OffsetConsumer::open(&self.target, self.settings, Mode::Broadcast))
            .map(OffsetConsumer)
    }
}

/// The blocking twin of [`super::LeaseConsumer`]. Dropping it waits up to 2 s for it to close.
#[derive(Debug)]
pub struct LeaseConsumer(super::LeaseConsumer);

impl LeaseConsumer {
    /// As [`Self::receive`], but `Pending` if nothing comes within `timeout`.
    pub fn receive_timeout(&self, timeout: Duration) -> Result<Poll<Option<LeasedMessage>>> {
        within(timeout, self.0.receive())
    }

    twins! { LeaseConsumer:
        fn receive(&Self) -> Option<LeasedMessage>;
        fn receive_batch(&Self, messages_max: u32) -> Option<LeasedBatch>;
        fn flush(&Self) -> bool;
    }
}

/// The blocking twin of [`super::OffsetConsumer`]. Dropping it waits up to 2 s for it to close.
#[derive(Debug)]
pub struct OffsetConsumer(super::OffsetConsumer);

impl OffsetConsumer {
    /// As [`Self::receive`], but `Pending` if nothing comes within `timeout`.
    pub fn receive_timeout(&mut self, timeout: Duration) -> Result<Poll<Option<Received>>> {
        within(timeout, self.0.receive())
    }

    /// See [`finish`](super::OffsetConsumer::finish).
    pub fn finish(&self, progress: OnBroker<QueueOffset>) {
        self.0.finish(progress);
    }

    twins! { OffsetConsumer:
        fn receive(&mut Self) -> Option<Received>;
        fn receive_batch(&mut Self, messages_max: u32) -> Option<ReceivedBatch>;
        fn commit(&mut Self) -> bool;
        fn commit_offsets(&Self, offsets: &[impl Into<OnBroker<QueueOffset>> + Copy]) -> bool;
    }
}

macro_rules! members {
    ($($twin:ident),*) => {$(
        impl $twin {
            #[doc = concat!("See [`resumed`](super::", stringify!($twin), "::resumed).")]
            pub fn resumed(&self) -> bool {
                self.0.resumed()
            }

            #[doc = concat!("See [`close`](super::", stringify!($twin), "::close).")]
            pub fn close(self) -> Result<()> {
                block_on(self.0.leave())
            }
        }

        impl Drop for $twin {
            fn drop(&mut self) {
                _ = within(DROP_WAIT, self.0.leave());
            }
        }
    )*};
}

members!(LeaseConsumer, OffsetConsumer);

fn within<T>(timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<Poll<T>> {
    block_on(crate::client::within(timeout, work)).map_or(Ok(Poll::Pending), |done| done.map(Poll::Ready))
}
