//! What is managed for a cluster as a whole. All else is done through each broker's [`Client`].

use super::{Cluster, Holder, KeyBrokers, Survey};
use crate::client::{BrokerName, Client, OnBroker};
use crate::model::{Error, ErrorCode, Fate, Name, Result, Ticket, Topic};
use crate::wire::Request;
use async_io::Timer;
use futures_util::future::join_all;
use std::collections::BTreeSet;
use std::time::Duration;

pub(super) const NO_BROKER: &str = "the name servers know of no ringmq broker that answers";
/// How long whoever is creating a topic is given to record its key brokers.
const CREATOR_TIME: Duration = Duration::from_millis(500);

impl Cluster {
    /// A client of each ringmq broker that is listed or answers, sorted by name. There is at least one.
    pub async fn brokers(&self) -> Result<Vec<Client>> {
        let (listed, names) = (self.directory.refresh().await, self.directory.names());
        let answers = join_all(names.iter().map(|&name| self.directory.probe(name, &Request::Status))).await;
        let counts = |(name, answer): &(_, Result<_>)| match answer {
            Ok(_) => true,
            Err(error) => error.code() != ErrorCode::Unsupported && listed.contains(name),
        };
        let usable = names.into_iter().zip(answers).filter(counts);
        let clients = usable.map(|(name, _)| self.directory.client(name)).collect::<Result<Vec<_>>>()?;
        if clients.is_empty() { Err(Error::new(ErrorCode::Unreachable, NO_BROKER)) } else { Ok(clients) }
    }

    /// A client of the broker of this name. It fails at once if that does not answer.
    pub async fn broker(&self, name: &str) -> Result<Client> {
        let name = name.parse()?;
        self.directory.refresh().await;
        self.directory.probe(name, &Request::Status).await?;
        self.directory.client(name)
    }

    /// Creates a topic on each ringmq broker that takes sends and lacks it, with `queues` on each.
    ///
    /// A new topic's keys are divided among those brokers. Those of a topic that exists stay where they are.
    pub async fn create_topic(&self, name: &str, queues: Option<u32>) -> Result<Vec<OnBroker<Topic>>> {
        let mut survey = self.survey(&name.parse()?, true).await;
        let before = survey.holders.len();
        self.extend(&mut survey, queues).await?;
        let created = survey.holders.drain(before..);
        Ok(created.map(|it| OnBroker { broker: Some(it.name), value: it.topic }).collect())
    }

    /// Creates a topic on one broker. No keys move to it.
    pub async fn create_topic_on(&self, broker: &str, name: &str, queues: Option<u32>) -> Result<Topic> {
        let topic = self.broker(broker).await?.create_topic(name, queues).await?;
        self.survey(&topic.name, true).await.spread_keys().await?;
        Ok(topic)
    }

    /// [Purges](Client::purge_topic) a topic on each broker that has it. If one of those is away, on none.
    pub async fn purge_topic(&self, name: &str) -> Result<Vec<OnBroker<u64>>> {
        let survey = self.survey(&name.parse()?, true).await;
        survey.require_holder()?;
        if let Some(broker) = survey.silent.keys().next() {
            let message = format!("broker {broker} is away, and has part of topic {name}");
            return Err(Error::new(ErrorCode::Unreachable, message));
        }
        let purge = async |client: &Client| Ok(client.label(client.purge_topic(name).await?));
        join_all(survey.holders.iter().map(|it| purge(&it.client))).await.into_iter().collect()
    }

    /// The brokers that a topic's keys are divided among. None until a producer or an operator has said.
    pub async fn key_brokers(&self, topic: &str) -> Result<Vec<BrokerName>> {
        let survey = self.survey(&topic.parse()?, false).await;
        survey.require_holder()?;
        Ok(survey.agreed_keys()?.iter().flat_map(|keys| &keys.brokers).copied().collect())
    }

    /// Divides a topic's keys among `brokers`, which must have it. Producers follow within 30 s.
    ///
    /// The new messages of a key that moves may be read before its old ones: pause, and drain, first.
    pub async fn set_key_brokers(&self, topic: &str, brokers: &[BrokerName]) -> Result<()> {
        let mut survey = self.survey(&topic.parse()?, true).await;
        survey.require_holder()?;
        let refuse = |message: String| Err(Error::new(ErrorCode::Invalid, message));
        if brokers.is_empty() {
            return refuse("keys need at least one broker".into());
        }
        if let Some(name) = brokers.iter().find(|&&name| survey.holders.iter().all(|it| it.name != name)) {
            return refuse(format!("broker {name} is away, or does not have topic {topic}"));
        }
        survey.record_keys(brokers.iter().copied().collect()).await
    }

    /// See [`Client::commit_transaction`].
    pub async fn commit_transaction(&self, ticket: OnBroker<Ticket>) -> Result<Fate> {
        self.owner(ticket).await?.commit_transaction(ticket).await
    }

    /// See [`Client::rollback_transaction`].
    pub async fn rollback_transaction(&self, ticket: OnBroker<Ticket>) -> Result<Fate> {
        self.owner(ticket).await?.rollback_transaction(ticket).await
    }

    /// See [`Client::cancel_timer`].
    pub async fn cancel_timer(&self, ticket: OnBroker<Ticket>) -> Result<Fate> {
        self.owner(ticket).await?.cancel_timer(ticket).await
    }

    async fn owner(&self, ticket: OnBroker<Ticket>) -> Result<Client> {
        let unnamed =
            || format!("ticket {ticket} does not say which broker it is from, as {ticket}@NAME would");
        let name = ticket.broker.ok_or_else(|| Error::new(ErrorCode::Invalid, unnamed()))?;
        if !self.directory.names().contains(&name) {
            self.directory.refresh().await;
        }
        self.directory.client(name)
    }

    /// Finds a topic for a producer, or with `create` makes it.
    pub(in crate::client) async fn find_topic(&self, topic: &Name, create: bool) -> Result<Survey> {
        let mut survey = self.survey(topic, false).await;
        match survey.require_holder() {
            Err(error) if create && error.code() == ErrorCode::UnknownTopic => {
                self.extend(&mut survey, None).await?;
            }
            found => found?,
        }
        Ok(survey)
    }

    /// A topic's key brokers. If none are recorded, they become all that have it, be they closed to sends.
    pub(in crate::client) async fn settle_keys(&self, survey: &mut Survey) -> Result<KeyBrokers> {
        if survey.keys.is_empty() && !survey.holders.is_empty() && survey.silent.is_empty() {
            Timer::after(CREATOR_TIME).await;
            *survey = self.survey(&survey.topic, true).await;
        }
        if survey.keys.is_empty() {
            survey.require_holder()?;
            if let Some(name) = survey.silent.keys().next() {
                let message = format!("broker {name} is away, and may know where {}'s keys go", survey.topic);
                return Err(Error::new(ErrorCode::Unreachable, message));
            }
            survey.record_keys(survey.holders.iter().map(|it| it.name).collect()).await?;
        } else if let Err(cause) = survey.spread_keys().await {
            tracing::debug!(%cause, "cannot pass on a topic's key brokers");
        }
        Ok(survey.agreed_keys()?.expect("they were found or recorded").clone())
    }

    /// Creates the topic where it is lacking, and adds those brokers to the holders.
    async fn extend(&self, survey: &mut Survey, queues: Option<u32>) -> Result<()> {
        let (topic, closed) = (survey.topic.clone(), self.directory.closed().await);
        let is_new = survey.holders.is_empty() && survey.silent.is_empty();
        let names = Vec::from_iter(survey.lacking.iter().copied().filter(|name| !closed.contains(name)));
        if names.is_empty() {
            return Err(match (survey.holders.is_empty(), survey.lacking.is_empty()) {
                (false, _) => Error::new(ErrorCode::TopicExists, format!("topic {topic} exists")),
                (true, true) => Error::new(ErrorCode::Unreachable, NO_BROKER),
                (true, false) => Error::new(ErrorCode::Closed, "every ringmq broker is closed to sends"),
            });
        }
        // Another client may be doing the same.
        let request = Request::CreateTopic { name: topic, queues: queues.unwrap_or(0), exist_ok: true };
        let replies = join_all(names.iter().map(|&name| self.directory.probe(name, &request))).await;
        for (name, reply) in names.into_iter().zip(replies) {
            let (topic, client) = (expect_reply!(reply?, Topic)?, self.directory.client(name)?);
            survey.holders.push(Holder { name, client, is_writable: topic.writable, topic });
        }
        if is_new {
            survey.keys.extend(survey.holders.iter().filter_map(|it| KeyBrokers::of(&it.topic)).max());
        }
        if is_new && survey.keys.is_empty() {
            return survey.record_keys(survey.holders.iter().map(|it| it.name).collect()).await;
        }
        survey.spread_keys().await
    }
}

impl Survey {
    async fn record_keys(&mut self, brokers: BTreeSet<BrokerName>) -> Result<()> {
        let generation = self.keys.first().map_or(1, |keys| keys.generation.saturating_add(1));
        self.keys = vec![KeyBrokers { generation, brokers }];
        self.spread_keys().await
    }

    /// Writes the key brokers, if they are agreed on, to each holder that has none or older ones.
    async fn spread_keys(&mut self) -> Result<()> {
        let [keys] = &self.keys[..] else { return Ok(()) };
        let (topic, changes) = (self.topic.as_str(), &[keys.change()]);
        let behind = self.holders.iter_mut().filter(|it| KeyBrokers::of(&it.topic).as_ref() != Some(keys));
        let mut writes = Vec::new();
        for holder in behind {
            writes.push(async move {
                holder.topic = holder.client.configure_topic(topic, changes).await?;
                Ok(())
            });
        }
        join_all(writes).await.into_iter().collect()
    }
}
