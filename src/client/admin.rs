//! Managing topics and groups.

use super::Client;
use crate::model::{BrokerStatus, GroupStatus, Name, Result, Start, Topic, TopicStatus};
use crate::wire::Request;

/// Reads are repeated after a lost connection. Changes are not, since another client may have acted in
/// between: they fail with an unknown [`Outcome`](crate::model::Outcome).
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

    /// Deletes a topic and its messages.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        expect_reply!(self.call(Request::DeleteTopic { name: name.parse()? }).await?, Done)
    }

    /// A group's progress and lag.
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

    /// The broker's release, settings and counters.
    pub async fn status(&self) -> Result<BrokerStatus> {
        expect_reply!(self.call(Request::Status).await?, BrokerStatus)
    }
}
