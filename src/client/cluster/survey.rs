//! Finding out where a topic is, once or for as long as a producer or consumer lives.

use super::directory::Writability;
use super::{Cluster, KeyBrokers};
use crate::client::{BrokerName, Client, spawn_thread, within};
use crate::model::{Error, ErrorCode, Name, Result, Topic};
use crate::wire::Request;
use async_io::Timer;
use foldhash::HashMap;
use futures_channel::mpsc;
use futures_lite::StreamExt;
use futures_util::future::join_all;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// The pause between surveys is half the time since the start or the last trouble, within these bounds.
const PAUSE_MIN: Duration = Duration::from_millis(250);
const PAUSE_MAX: Duration = Duration::from_secs(30);

/// The cache of routes.
pub type Memories = Mutex<HashMap<Name, Memory>>;

#[derive(Clone, Default)]
pub struct Memory {
    /// Those that had the topic when they were last heard of.
    brokers: Writability,
    keys: Option<KeyBrokers>,
    /// Those whose silence has been logged.
    silent: BTreeSet<BrokerName>,
}

/// What the brokers say of one topic.
pub struct Survey {
    pub topic: Name,
    /// Sorted by name.
    pub holders: Vec<Holder>,
    /// Those that answer, and do not have it. Complete only if there is no holder.
    pub lacking: Vec<BrokerName>,
    /// Those that are believed to have it, and do not answer.
    pub silent: BTreeMap<BrokerName, Error>,
    /// Those that have it, and are not ringmq.
    pub foreign: Vec<BrokerName>,
    /// The newest that is recorded: none, one, or several that disagree.
    pub keys: Vec<KeyBrokers>,
}

/// A broker that has the topic.
pub struct Holder {
    pub name: BrokerName,
    pub client: Client,
    pub topic: Topic,
    /// By both its own word and the route.
    pub is_writable: bool,
}

/// Keeps a topic surveyed until it is dropped.
pub struct Watch(Mutex<mpsc::Sender<()>>);

/// The other end of a [`Watch`].
pub struct Nudges(mpsc::Receiver<()>);

type Answers = BTreeMap<BrokerName, Result<Topic>>;

impl Cluster {
    /// Asks the brokers that a route or the cache names. If none has the topic, or with `ask_all`, asks all.
    pub(in crate::client) async fn survey(&self, topic: &Name, ask_all: bool) -> Survey {
        let route = self.directory.route(topic.as_str()).await;
        let memories = || self.topics.lock().unwrap_or_else(PoisonError::into_inner);
        let mut memory = memories().get(topic).cloned().unwrap_or_default();
        memory.brokers.extend(route.iter().flatten());

        let mut answers = Answers::new();
        self.describe(topic, memory.brokers.keys().copied().collect(), &mut answers).await;
        let mut others = BTreeSet::from_iter(recorded(&answers).flat_map(|keys| keys.brokers));
        others.retain(|name| !answers.contains_key(name));
        // A route lags behind a new topic, and behind a name server's restart.
        let ask_all = ask_all || route.is_none() || !answers.values().any(Result::is_ok);
        if route.is_some() && (ask_all || !others.is_empty()) {
            self.directory.refresh().await;
        }
        if ask_all {
            others.extend(self.directory.names());
        }
        self.describe(topic, others, &mut answers).await;

        let survey = self.conclude(topic, answers, &mut memory);
        if memory.brokers.is_empty() {
            memories().remove(topic);
        } else {
            memories().insert(topic.clone(), memory);
        }
        survey
    }

    /// Hands `update` a survey every 30 s, and sooner after a nudge, on a thread of its own.
    pub(in crate::client) fn watch(
        &self,
        topic: Name,
        Nudges(mut nudges): Nudges,
        mut update: impl AsyncFnMut(Survey) + Send + 'static,
    ) -> Result<()> {
        let cluster = self.clone();
        let mut watch = async move || {
            let mut calm_since = Instant::now();
            loop {
                Timer::after(PAUSE_MIN).await;
                let pause = (calm_since.elapsed() / 2).min(PAUSE_MAX).saturating_sub(PAUSE_MIN);
                match within(pause, nudges.next()).await {
                    Some(Some(())) => calm_since = Instant::now(),
                    Some(None) => return,
                    None => {}
                }
                update(cluster.survey(&topic, false).await).await;
            }
        };
        spawn_thread("ringmq-routes", move || async_io::block_on(watch())).map(drop)
    }

    async fn describe(&self, topic: &Name, mut brokers: BTreeSet<BrokerName>, answers: &mut Answers) {
        brokers.retain(|name| !answers.contains_key(name));
        let request = Request::DescribeTopic { name: topic.clone() };
        let replies = join_all(brokers.iter().map(|&name| self.directory.probe(name, &request))).await;
        let topics = replies.into_iter().map(|reply| Ok(expect_reply!(reply?, TopicStatus)?.topic));
        answers.extend(brokers.into_iter().zip(topics));
    }

    fn conclude(&self, topic: &Name, answers: Answers, memory: &mut Memory) -> Survey {
        let has_answered = |name: &BrokerName| {
            let is_missing = |error: &Error| error.code() == ErrorCode::UnknownTopic;
            answers.get(name).is_some_and(|answer| answer.as_ref().err().is_none_or(is_missing))
        };
        // What was seen on a broker still counts while that is away.
        let remembered = memory.keys.take().filter(|keys| !keys.brokers.iter().all(has_answered));
        let mut keys = Vec::from_iter(BTreeSet::from_iter(recorded(&answers).chain(remembered)));
        let newest = keys.last().map(|keys| keys.generation);
        keys.retain(|keys| Some(keys.generation) == newest);
        memory.keys = keys.last().cloned();

        let (holders, lacking, silent, foreign) = Default::default();
        let mut survey = Survey { topic: topic.clone(), holders, lacking, silent, foreign, keys };
        for (name, answer) in answers {
            let is_expected =
                memory.brokers.contains_key(&name) || survey.keys.iter().any(|it| it.brokers.contains(&name));
            match answer.and_then(|topic| Ok((topic, self.directory.client(name)?))) {
                Ok((topic, client)) => {
                    let is_writable = *memory.brokers.entry(name).or_insert(true) && topic.writable;
                    survey.holders.push(Holder { name, client, topic, is_writable });
                }
                Err(error) if error.code() == ErrorCode::UnknownTopic => {
                    memory.brokers.remove(&name);
                    survey.lacking.push(name);
                }
                Err(error) if error.code() == ErrorCode::Unsupported => {
                    survey.foreign.extend(memory.brokers.contains_key(&name).then_some(name));
                }
                Err(error) if is_expected => {
                    if !memory.silent.contains(&name) {
                        tracing::warn!("broker {name} has part of topic {topic}, and is away: {error}");
                    }
                    survey.silent.insert(name, error);
                }
                Err(_) => {}
            }
        }
        memory.silent = survey.silent.keys().copied().collect();
        survey
    }
}

fn recorded(answers: &Answers) -> impl Iterator<Item = KeyBrokers> {
    answers.values().flatten().filter_map(KeyBrokers::of)
}

impl Survey {
    /// Fails unless some ringmq broker answers that it has the topic.
    pub fn require_holder(&self) -> Result<()> {
        let topic = &self.topic;
        let (code, message) = match self.silent.first_key_value() {
            _ if !self.holders.is_empty() => return Ok(()),
            Some((name, cause)) => {
                (ErrorCode::Unreachable, format!("topic {topic} is on broker {name}, which is away: {cause}"))
            }
            None if !self.foreign.is_empty() => {
                let names = BrokerName::join(self.foreign.iter().copied());
                let remedy = "add it to ringmq's with `ringmq topic create`";
                (ErrorCode::Unsupported, format!("topic {topic} is only on RocketMQ's {names}: {remedy}"))
            }
            None if self.lacking.is_empty() => (ErrorCode::Unreachable, super::admin::NO_BROKER.into()),
            None => (ErrorCode::UnknownTopic, format!("no broker has a topic {topic}")),
        };
        Err(Error::new(code, message))
    }

    /// The key brokers, if any are recorded. Fails if the records disagree.
    pub fn agreed_keys(&self) -> Result<Option<&KeyBrokers>> {
        let [one, other, ..] = &self.keys[..] else { return Ok(self.keys.first()) };
        let (topic, one, other) = (&self.topic, one.names(), other.names());
        let message = format!(
            "the brokers disagree on whether the keys of topic {topic} go to {one} or to {other}: \
             choose with `ringmq topic set '{topic}' --key-brokers`"
        );
        Err(Error::new(ErrorCode::Conflict, message))
    }
}

impl Watch {
    pub fn new() -> (Self, Nudges) {
        let (sender, receiver) = mpsc::channel(0);
        (Self(Mutex::new(sender)), Nudges(receiver))
    }

    /// Asks for a survey soon.
    pub fn nudge(&self) {
        // If it is full, one has been asked for.
        _ = self.0.lock().unwrap_or_else(PoisonError::into_inner).try_send(());
    }
}
