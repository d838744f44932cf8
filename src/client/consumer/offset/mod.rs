//! The consumer that reads queues in order and keeps one offset for each.

mod prefetch;
mod reader;
mod share;

use super::builder::Settings;
use super::parts::{Part, Parts};
use super::{Received, ReceivedBatch};
use crate::client::{OnBroker, cluster::Target};
use crate::model::{Error, ErrorCode, Mode, QueueOffset, Result};
use futures_util::future::join_all;
use reader::{Member, Reader};
use std::{fmt, sync::Arc};

/// Reads queues of a topic, each in order, through reconnections and the topic's growth.
///
/// As a member of a group it reads the queues that the broker assigns to it, and no message is committed
/// until you say that it is finished. Without a group, or as a broadcast member, it reads them all.
pub struct OffsetConsumer(Parts<Reader>);

impl OffsetConsumer {
    pub(super) async fn open(target: &Target, settings: Settings, mode: Mode) -> Result<Self> {
        Parts::open(target, &settings.with_mode(mode)).await.map(Self)
    }

    /// Whether the group had read the topic before, so that its progress took the place of the start.
    pub fn resumed(&self) -> bool {
        self.members().iter().any(|member| member.session.resumed)
    }

    /// The next message. `None` only after [`stop_at_end`](super::ConsumerBuilder::stop_at_end) or
    /// [`stop_after`](super::ConsumerBuilder::stop_after).
    ///
    /// Cancelling this loses nothing. Nor does an error, such as a broker that stays away past the
    /// client's deadline: the next call goes on from the same place.
    ///
    /// A compressed body that does not decompress is reported once, as [`ErrorCode::Malformed`], in the place
    /// of its message. That stays in the topic, and the next call goes on after it.
    pub async fn receive(&mut self) -> Result<Option<Received>> {
        Ok(self.receive_batch(1).await?.map(Received))
    }

    /// As [`Self::receive`], for at least one and at most `messages_max` messages of one queue.
    pub async fn receive_batch(&mut self, messages_max: u32) -> Result<Option<ReceivedBatch>> {
        match &mut self.0 {
            Parts::One(reader) => reader.receive(messages_max).await,
            Parts::Many(fleet) => fleet.receive(messages_max).await,
        }
    }

    /// Says that a message, and all before it in its queue, are processed. That is committed in the
    /// background: within about 200 ms, before the queue goes to another member, and on closing.
    ///
    /// It does nothing without a group, or in a broadcast member.
    pub fn finish(&self, progress: OnBroker<QueueOffset>) {
        self.0.map(|reader| {
            if let Some(member) = reader.member.as_ref().filter(|it| it.client.name() == progress.broker) {
                member.session.shared.update(|state, _| state.role.finish(progress.value));
            }
        });
    }

    /// Stores, as the group's progress, every message that has been handed out of the queues that it holds.
    ///
    /// Returns `false` if the broker fenced some of it off, because the queue has gone to another member or
    /// the group was reset. Those messages may be delivered again; the consumer itself goes on. In a
    /// cluster it also returns `false` for a broker that is away, which is told once it is back.
    pub async fn commit(&mut self) -> Result<bool> {
        let finished = |member: &Member| member.session.shared.update(|state, _| state.role.finish_all());
        self.commit_each(finished).await
    }

    /// As [`Self::commit`], with the given progress, for when processing lags. Progress never moves back.
    pub async fn commit_offsets(&self, offsets: &[impl Into<OnBroker<QueueOffset>> + Copy]) -> Result<bool> {
        let offsets: Vec<OnBroker<QueueOffset>> = offsets.iter().map(|&it| it.into()).collect();
        let brokers = self.0.map(Reader::broker);
        if offsets.iter().any(|progress| !brokers.contains(&progress.broker)) {
            return Err(Error::new(ErrorCode::Invalid, "an offset is from none of this consumer's brokers"));
        }
        let own = |member: &Member| {
            offsets.iter().filter(|it| it.broker == member.client.name()).map(|it| it.value).collect()
        };
        self.commit_each(own).await
    }

    /// Commits what is [finished](Self::finish), and leaves the group.
    ///
    /// Dropping the consumer does the same in the background, which the end of the process may cut short.
    pub async fn close(self) -> Result<()> {
        self.leave().await
    }

    pub(super) async fn leave(&self) -> Result<()> {
        self.0.end();
        let members = self.members();
        join_all(Vec::from_iter(members.iter().map(|it| it.session.close()))).await.into_iter().collect()
    }

    async fn commit_each(&self, offsets: impl Fn(&Member) -> Vec<QueueOffset>) -> Result<bool> {
        let (members, is_patient) = (self.members(), !self.0.is_many());
        if !members.iter().any(|member| member.session.shared.update(|state, _| state.role.commits())) {
            let message = "a consumer without a group, or a broadcast member, has nothing to commit to";
            return Err(Error::new(ErrorCode::Invalid, message));
        }
        let commits = Vec::from_iter(members.iter().map(|member| member.commit(offsets(member), is_patient)));
        join_all(commits).await.into_iter().try_fold(true, |all, stored| Ok(all & stored?))
    }

    fn members(&self) -> Vec<Arc<Member>> {
        self.0.map(|reader| reader.member.clone()).into_iter().flatten().collect()
    }
}

impl fmt::Debug for OffsetConsumer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let topic = self.0.map(|reader| reader.topic.clone()).swap_remove(0);
        f.debug_struct("OffsetConsumer").field("topic", &topic).finish_non_exhaustive()
    }
}
