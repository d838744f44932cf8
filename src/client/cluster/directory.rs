//! Every broker that a name server has told of. None is forgotten, since one that is down is not listed.

use super::name_servers::NameServers;
use crate::client::address::{Address, require_name};
use crate::client::{BrokerName, Client, ClientOptions, Connection, connection::exchange, within};
use crate::model::{Error, ErrorCode, Result};
use crate::wire::remoting::routes::{BrokerData, Clusters, Route};
use crate::wire::remoting::{Command, codes::request};
use crate::wire::{Reply, Request};
use futures_util::future::join_all;
use smol_str::SmolStr;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const PROBE_TIME_MAX: Duration = Duration::from_secs(5);
/// How long a RocketMQ broker is left alone, which logs an error for each greeting. A ringmq may replace it.
const FOREIGN_TIME: Duration = Duration::from_secs(120);

pub struct Directory {
    name_servers: NameServers,
    options: ClientOptions,
    brokers: Mutex<BTreeMap<BrokerName, Entry>>,
    is_cut_off: AtomicBool,
}

struct Entry {
    address: Address,
    cluster: SmolStr,
    /// Made on first use, since it has a thread.
    client: Option<Client>,
    /// When it was last found not to speak this client's protocol.
    foreign: Option<(Instant, Error)>,
}

/// The brokers in a route, each with whether it takes sends.
pub type Writability = BTreeMap<BrokerName, bool>;

impl Directory {
    pub async fn open(name_servers: NameServers, options: ClientOptions) -> Result<Self> {
        let answers = name_servers.ask(&Clusters::request(), Clusters::read).await?;
        let directory = Self { name_servers, options, brokers: Mutex::default(), is_cut_off: false.into() };
        directory.learn(answers.iter().flat_map(|it| it.brokers.values()));
        Ok(directory)
    }

    /// Asks the name servers for all brokers, and returns those that they list.
    pub async fn refresh(&self) -> BTreeSet<BrokerName> {
        let answers = self.ask(Clusters::request(), Clusters::read).await.unwrap_or_default();
        self.learn(answers.iter().flat_map(|it| it.brokers.values()))
    }

    /// `None` if no name server answers.
    pub async fn route(&self, topic: &str) -> Option<Writability> {
        let routes = self.ask(Route::request(topic), Route::read).await?;
        let mut brokers = Writability::from_iter(
            self.learn(routes.iter().flat_map(|route| &route.brokers)).into_iter().map(|name| (name, true)),
        );
        for closed in routes.iter().flat_map(|route| &route.queues).filter(|it| !it.is_writable()) {
            if let Some(is_writable) = closed.broker_name.parse().ok().and_then(|it| brokers.get_mut(&it)) {
                *is_writable = false;
            }
        }
        Some(brokers)
    }

    /// The brokers that are closed to all sends, as the topics named after their clusters show.
    pub async fn closed(&self) -> BTreeSet<BrokerName> {
        let clusters = BTreeSet::from_iter(self.lock().values().map(|entry| entry.cluster.clone()));
        let routes = join_all(clusters.iter().map(|cluster| self.route(cluster))).await;
        routes
            .into_iter()
            .flatten()
            .flatten()
            .filter(|(_, is_writable)| !is_writable)
            .map(|it| it.0)
            .collect()
    }

    pub fn names(&self) -> BTreeSet<BrokerName> {
        self.lock().keys().copied().collect()
    }

    pub fn client(&self, name: BrokerName) -> Result<Client> {
        self.with_entry(name, |entry| match &entry.client {
            Some(client) => Ok(client.clone()),
            None => {
                let client = Client::start(entry.address.clone(), None, &self.options)?;
                Ok(entry.client.insert(client).clone())
            }
        })?
    }

    /// Asks a broker once, without waiting for one that is down. One that is not ringmq is `Unsupported`.
    pub async fn probe(&self, name: BrokerName, request: &Request) -> Result<Reply> {
        let (addr, foreign) = self.with_entry(name, |entry| (entry.address.get(), entry.foreign.clone()))?;
        if let Some((_, error)) = foreign.filter(|(found_at, _)| found_at.elapsed() < FOREIGN_TIME) {
            return Err(error);
        }
        let answer = within(PROBE_TIME_MAX, call(name, &addr, request)).await;
        let late =
            || Error::new(ErrorCode::Unreachable, format!("the broker at {addr} did not answer in time"));
        let answer = answer.unwrap_or_else(|| Err(late()));
        self.with_entry(name, |entry| match &answer {
            Err(error) if error.code() == ErrorCode::Unsupported => {
                if entry.foreign.replace((Instant::now(), error.clone())).is_none() {
                    tracing::warn!("{error}; going on without it");
                }
            }
            Err(_) => {}
            Ok(_) => entry.foreign = None,
        })?;
        answer
    }

    async fn ask<T>(&self, request: Command, read: fn(&Command) -> Result<T>) -> Option<Vec<T>> {
        let answers = self.name_servers.ask(&request, read).await;
        let was_cut_off = self.is_cut_off.swap(answers.is_err(), Ordering::Relaxed);
        if let (Err(error), false) = (&answers, was_cut_off) {
            tracing::warn!("{error}; going on with the brokers that are known");
        }
        answers.ok()
    }

    fn learn<'a>(&self, listed: impl Iterator<Item = &'a BrokerData>) -> BTreeSet<BrokerName> {
        let mut brokers = self.lock();
        let learn = |broker: &BrokerData| {
            let (name, addr) = (broker.name.parse().ok()?, broker.master()?);
            let entry = brokers.entry(name).or_insert_with(|| {
                let (cluster, client, foreign) = Default::default();
                Entry { address: Address::new(Some(name), addr), cluster, client, foreign }
            });
            entry.cluster = broker.cluster.clone();
            if entry.address.get() != addr {
                entry.address.set(addr);
                entry.foreign = None;
            }
            Some(name)
        };
        listed.filter_map(learn).collect()
    }

    fn with_entry<T>(&self, name: BrokerName, work: impl FnOnce(&mut Entry) -> T) -> Result<T> {
        let unlisted = || Error::new(ErrorCode::Unreachable, format!("no name server lists broker {name}"));
        self.lock().get_mut(&name).map(work).ok_or_else(unlisted)
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<BrokerName, Entry>> {
        self.brokers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Tells a RocketMQ broker from a ringmq that is down: both may hang up on the greeting.
async fn call(name: BrokerName, addr: &str, request: &Request) -> Result<Reply> {
    let is_ungreeted =
        |answer: &Result<_>| answer.as_ref().is_err_and(|it| it.code() == ErrorCode::Unreachable);
    let mut answer = Connection::call_once(addr, request).await;
    if is_ungreeted(&answer) {
        if exchange(addr, &Command::request(request::GET_BROKER_RUNTIME_INFO)).await.is_err() {
            return answer;
        }
        // It may be a ringmq that has started meanwhile.
        answer = Connection::call_once(addr, request).await;
    }
    if is_ungreeted(&answer) {
        let message = format!("broker {name} at {addr} is RocketMQ, which does not speak ringmq's protocol");
        return Err(Error::new(ErrorCode::Unsupported, message));
    }
    if !answer.as_ref().is_err_and(|it| it.code() == ErrorCode::Unsupported) {
        require_name(name, addr).await?;
    }
    answer
}
