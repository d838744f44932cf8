//! Managing topics, groups and parked messages.

use super::{Client, OnBroker, compression::decompress_listed, handle::DRIVER_LIVES};
use crate::model::limits::LISTING_MAX;
use crate::model::{
    BrokerStatus, Fate, Found, GroupChange, GroupSettings, GroupStatus, Lookup, Name, Result, Start, Ticket,
    Topic, TopicChange, TopicStatus, Transaction,
};
use crate::wire::Request;
use futures_channel::mpsc;
use futures_lite::StreamExt;

/// Reads, and decisions on tickets and dead letters, are repeated after a lost connection. Other changes
/// are not, since another client may have acted in between: they fail with an unknown
/// [`Outcome`](crate::model::Outcome).
impl Client {
    /// Creates a topic, with the broker's default number of queues unless `queues` is given.
    pub async fn create_topic(&self, name: &str, queues: Option<u32>) -> Result<Topic> {
        let request =
            Request::CreateTopic { name: name.parse()?, queues: queues.unwrap_or(0), exist_ok: false };
        expect_reply!(self.call(request).await?, Topic)
    }

    /// A topic, and the offsets that each of its queues holds.
    pub async fn topic(&self, name: &str) -> Result<TopicStatus> {
        expect_reply!(self.call(Request::DescribeTopic { name: name.parse()? }).await?, TopicStatus)
    }

    /// Every topic, sorted by name.
    pub async fn topics(&self) -> Result<Vec<Topic>> {
        expect_reply!(self.call(Request::ListTopics).await?, Topics)
    }

    /// Raises a topic's number of queues to `queues`. Most keys then pick another queue than before.
    pub async fn grow_topic(&self, name: &str, queues: u32) -> Result<Topic> {
        expect_reply!(self.call(Request::GrowTopic { name: name.parse()?, queues }).await?, Topic)
    }

    /// Changes a topic's settings.
    pub async fn configure_topic(&self, name: &str, changes: &[TopicChange]) -> Result<Topic> {
        let request = Request::ConfigureTopic { name: name.parse()?, changes: changes.to_vec() };
        expect_reply!(self.call(request).await?, Topic)
    }

    /// Expires all that a topic's queues hold, consumed or not, and returns how many messages that was.
    /// Offsets go on from where they were, and what is parked stays.
    pub async fn purge_topic(&self, name: &str) -> Result<u64> {
        expect_reply!(self.call(Request::PurgeTopic { name: name.parse()? }).await?, Count)
    }

    /// Deletes a topic and its messages.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        expect_reply!(self.call(Request::DeleteTopic { name: name.parse()? }).await?, Done)
    }

    /// Creates a group unless it exists, and then applies `changes` to its settings.
    pub async fn create_group(&self, name: &str, changes: &[GroupChange]) -> Result<GroupSettings> {
        let request =
            Request::ConfigureGroup { name: name.parse()?, create: true, changes: changes.to_vec() };
        expect_reply!(self.call(request).await?, GroupSettings)
    }

    /// Changes the settings of a group that exists.
    pub async fn configure_group(&self, name: &str, changes: &[GroupChange]) -> Result<GroupSettings> {
        let request =
            Request::ConfigureGroup { name: name.parse()?, create: false, changes: changes.to_vec() };
        expect_reply!(self.call(request).await?, GroupSettings)
    }

    /// Stops giving messages to a group's members. They may finish those that they have.
    pub async fn pause_group(&self, name: &str) -> Result<GroupSettings> {
        self.configure_group(name, &[GroupChange::Paused(true)]).await
    }

    /// Undoes [`Self::pause_group`].
    pub async fn resume_group(&self, name: &str) -> Result<GroupSettings> {
        self.configure_group(name, &[GroupChange::Paused(false)]).await
    }

    /// A group's settings, members, progress and lag.
    pub async fn group(&self, name: &str) -> Result<GroupStatus> {
        expect_reply!(self.call(Request::DescribeGroup { name: name.parse()? }).await?, GroupStatus)
    }

    /// Every group's name, sorted.
    pub async fn groups(&self) -> Result<Vec<Name>> {
        expect_reply!(self.call(Request::ListGroups).await?, Groups)
    }

    /// Moves a group to `start` in `topic`, forward or back. Returns its new offset in each queue.
    pub async fn reset_group(&self, name: &str, topic: &str, start: Start) -> Result<Vec<u64>> {
        let (group, topic) = (name.parse()?, (&self.topic(topic).await?.topic).into());
        expect_reply!(self.call(Request::ResetGroup { group, topic, start }).await?, Offsets)
    }

    /// Deletes a group and its progress.
    pub async fn delete_group(&self, name: &str) -> Result<()> {
        expect_reply!(self.call(Request::DeleteGroup { name: name.parse()? }).await?, Done)
    }

    /// Every undecided transaction, of one producers' group or of all, oldest first.
    pub async fn transactions(&self, group: Option<&str>) -> Result<Vec<Transaction>> {
        let mut all = Vec::<Transaction>::new();
        loop {
            let page = self.transaction_page(group, all.last().map(|last| last.ticket)).await?;
            if page.is_empty() {
                return Ok(all);
            }
            all.extend(page);
        }
    }

    /// Some of [`Self::transactions`]: the first, or those that follow `after`. Empty at the end.
    pub async fn transaction_page(
        &self,
        group: Option<&str>,
        after: Option<Ticket>,
    ) -> Result<Vec<Transaction>> {
        let request = Request::ListTransactions {
            group: group.map(str::parse).transpose()?,
            after: after.map_or(0, |ticket| ticket.position.saturating_add(1)),
            count_max: LISTING_MAX,
        };
        let mut page = expect_reply!(self.call(request).await?, Transactions)?;
        decompress_listed(page.iter_mut().map(|transaction| &mut transaction.messages));
        Ok(page)
    }

    /// Commits a transaction, unless it was decided before. It is in its queue if this returns
    /// [`Fate::Delivered`].
    pub async fn commit_transaction(&self, ticket: impl Into<OnBroker<Ticket>>) -> Result<Fate> {
        self.resolve(ticket.into(), true).await
    }

    /// Rolls a transaction back, unless it was decided before. That held if this returns [`Fate::Dropped`].
    pub async fn rollback_transaction(&self, ticket: impl Into<OnBroker<Ticket>>) -> Result<Fate> {
        self.resolve(ticket.into(), false).await
    }

    /// Cancels a timer, unless it has fired. That held if this returns [`Fate::Dropped`].
    pub async fn cancel_timer(&self, ticket: impl Into<OnBroker<Ticket>>) -> Result<Fate> {
        self.resolve(ticket.into(), false).await
    }

    /// Sends the request at once, so that several decisions can share a commit.
    pub(super) fn resolve(
        &self,
        ticket: OnBroker<Ticket>,
        deliver: bool,
    ) -> impl Future<Output = Result<Fate>> + use<> {
        let (answers, mut answer) = mpsc::unbounded();
        let request = Request::Resolve { ticket: ticket.value, deliver };
        let submitted = self.check_owner("ticket", ticket.broker).map(|()| self.submit(request, 0, answers));
        // The client's thread ends with its last handle.
        let client = self.clone();
        async move {
            submitted?;
            let (_, reply) = answer.next().await.expect(DRIVER_LIVES);
            drop(client);
            expect_reply!(reply?, Fate)
        }
    }

    /// The newest `count_max` messages that match, newest first, with each group's standing on them.
    pub async fn find_messages(&self, lookup: Lookup, count_max: u32) -> Result<Vec<Found>> {
        let mut found = expect_reply!(self.call(Request::Find { lookup, count_max }).await?, Found)?;
        decompress_listed(found.iter_mut().map(|found| &mut found.message));
        Ok(found)
    }

    /// The broker's release, settings and counters, and what holds its disk.
    pub async fn status(&self) -> Result<BrokerStatus> {
        expect_reply!(self.call(Request::Status).await?, BrokerStatus)
    }
}
