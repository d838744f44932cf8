//! Keeps name servers told of one broker's topics.

use super::link::{Link, admission, lookups, lookups::Lookup};
use super::registration::{DataVersion, Member, Registration, TopicRoute};
use super::{NameServer, lock, requests::State, routes::Routes, table::Source};
use crate::model::{Name, limits::TOPICS_MAX};
use crate::wire::remoting::routes::{MASTER_ID, Route};
use async_io::Timer;
use futures_channel::{mpsc, oneshot};
use futures_lite::FutureExt;
use futures_util::future::{join, join_all};
use smol_str::SmolStr;
use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

/// How long name servers get to answer a farewell. Closing the connection tells them the same.
const FAREWELL_WAIT: Duration = Duration::from_secs(1);
const WAITING_LOOKUPS_MAX: usize = 4096;

/// How a broker appears in routes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BrokerIdentity {
    /// Its cluster.
    pub cluster: Name,
    /// Its own name, which no other broker may have.
    pub name: Name,
    /// The `host:port` that clients reach it at.
    pub addr: String,
}

/// Registers a broker. No call waits for the network. Dropping the last clone unregisters the broker, and
/// waits briefly for that.
#[derive(Clone)]
pub struct Registrar(Arc<Inner>);

struct Inner {
    own: Option<Arc<State>>,
    ledger: Arc<Mutex<Ledger>>,
    /// Closed if there are no remote name servers. Every shard uses it, so it is apart from the ledger.
    lookups: Mutex<mpsc::Sender<Lookup>>,
    /// The links to other processes' name servers run on it.
    thread: Option<JoinHandle<()>>,
}

/// The broker's topics, and what each name server has yet to hear of them.
#[derive(Default)]
pub(super) struct Ledger {
    /// `None` until the broker has named them, and after it has stopped.
    topics: Option<Routes>,
    /// One for each link.
    pub backlogs: Vec<Backlog>,
    /// Dropped to stop.
    running: Option<Running>,
    /// `None` while the other name servers are asked about the broker's name.
    own: Option<Own>,
    version: DataVersion,
}

/// The name server in this process, and who the broker is to it.
#[derive(Clone)]
struct Own {
    state: Arc<State>,
    member: Member,
}

struct Running {
    wakers: Vec<mpsc::Sender<()>>,
    _stop: oneshot::Sender<()>,
}

#[derive(Default)]
pub(super) struct Backlog {
    /// Topics that were made, changed or deleted.
    pub changed: HashSet<SmolStr>,
    /// Any topic may have changed.
    pub is_stale: bool,
}

impl Backlog {
    pub fn note(&mut self, topic: SmolStr) {
        if self.changed.len() < TOPICS_MAX {
            self.changed.insert(topic);
        } else {
            self.is_stale = true;
        }
    }
}

/// Checks the form of a `host:port` without looking the host up, since it may not exist yet.
pub fn check_host_and_port(addr: &str) -> io::Result<()> {
    let is_host = |host: &str| match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(inner) => inner.parse::<std::net::Ipv6Addr>().is_ok(),
        None => {
            (1..=253).contains(&host.len())
                && host.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_".contains(&it))
        }
    };
    match addr.rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0) => Ok(()),
        _ => {
            Err(io::Error::new(io::ErrorKind::InvalidInput, format!("{addr:?} is not of the form HOST:PORT")))
        }
    }
}

impl Registrar {
    /// Will register with `own`, in this process, and with each `host:port` in `remote`.
    pub fn start(identity: BrokerIdentity, own: Option<&NameServer>, remote: &[String]) -> io::Result<Self> {
        remote.iter().try_for_each(|addr| check_host_and_port(addr))?;
        let BrokerIdentity { cluster, name, addr } = identity;
        let (cluster, name) = (cluster.as_str().into(), name.as_str().into());
        let member = Member { cluster, name, id: MASTER_ID, addr: addr.into() };

        let (ledger, mut wakers, mut links) = (Arc::<Mutex<Ledger>>::default(), Vec::new(), Vec::new());
        for (place, addr) in BTreeSet::from_iter(remote).into_iter().enumerate() {
            let (waker, wakes) = mpsc::channel(0);
            lock(&ledger).backlogs.push(Backlog::default());
            wakers.push(waker);
            links.push(Link::new(addr.clone(), member.clone(), ledger.clone(), place, wakes));
        }
        let ((_stop, stopped), (lookups, asked)) = (oneshot::channel(), mpsc::channel(WAITING_LOOKUPS_MAX));
        lock(&ledger).running = Some(Running { wakers, _stop });
        let own = own.map(|server| Own { state: server.state.clone(), member });
        let thread = if links.is_empty() {
            lock(&ledger).admit(own.clone());
            None
        } else {
            let (remote, ledger, own) = (remote.to_vec(), ledger.clone(), own.clone());
            let work = move || {
                async_io::block_on(run(
                    register(links, own, &ledger),
                    lookups::serve(remote, asked),
                    stopped,
                ));
            };
            Some(thread::Builder::new().name("registrar".into()).spawn(work)?)
        };
        Ok(Self(Arc::new(Inner { own: own.map(|own| own.state), ledger, lookups: lookups.into(), thread })))
    }

    /// Names every topic. Nothing is registered before the first call.
    pub fn replace_topics(&self, topics: Vec<(Name, TopicRoute)>) {
        let topics = Routes::from_iter(topics.iter().map(|(name, route)| (name.as_str().into(), *route)));
        let mut ledger = lock(&self.0.ledger);
        if ledger.running.is_none() {
            return;
        }
        let old = ledger.topics.replace(topics.clone());
        let old = old.iter().flat_map(Routes::iter).map(|(name, _)| name);
        let deleted = Vec::from_iter(old.filter(|name| topics.get(name).is_none()));
        for backlog in &mut ledger.backlogs {
            backlog.is_stale = true;
            deleted.iter().for_each(|name| backlog.note(name.clone()));
        }
        ledger.publish(deleted.into_iter().map(|name| (name, TopicRoute::GONE)).chain(topics.iter()));
    }

    /// Says that a topic was made or changed, or with `None`, deleted.
    pub fn set_topic(&self, name: &Name, route: Option<TopicRoute>) {
        let (name, mut ledger) = (SmolStr::from(name.as_str()), lock(&self.0.ledger));
        let Some(topics) = &mut ledger.topics else { return };
        if topics.set(name.clone(), route) != route {
            ledger.backlogs.iter_mut().for_each(|backlog| backlog.note(name.clone()));
            ledger.publish([(name, route.unwrap_or(TopicRoute::GONE))].into_iter());
        }
    }

    /// A topic's route, with the other brokers that have it. It takes two seconds at most, on any executor.
    /// While no remote name server answers, it is the route that one last gave.
    ///
    /// `None` means that other brokers may have the topic. Without name servers none can, and the route is empty.
    pub async fn route(&self, topic: &Name) -> Option<Route> {
        if self.0.own.is_none() && self.0.thread.is_none() {
            return Some(Route::default());
        }
        let (answer, answered) = oneshot::channel();
        let lookup = Lookup { topic: topic.as_str().into(), asked_at: Instant::now(), answer };
        // One that is refused is dropped, which cancels its answer.
        _ = lock(&self.0.lookups).try_send(lookup);
        answered.await.ok().flatten().or_else(|| lock(&self.0.own.as_ref()?.table).route(topic.as_str()))
    }

    /// Unregisters the broker. Later calls do nothing.
    pub fn stop(&self) {
        self.0.stop();
    }
}

impl Ledger {
    /// The topics, and what a link has yet to tell of them. `None` if the broker has stopped.
    pub fn take_backlog(&mut self, place: usize) -> Option<(Routes, Backlog)> {
        Some((self.topics.clone()?, mem::take(&mut self.backlogs[place])))
    }

    /// Lets the broker into its own name server.
    fn admit(&mut self, own: Option<Own>) {
        self.own = own;
        if let Some(topics) = self.topics.clone() {
            self.publish(topics.iter());
        }
    }

    /// Puts changes in the own name server's table, and wakes the links to the others.
    fn publish(&mut self, changes: impl Iterator<Item = (SmolStr, TopicRoute)>) {
        if let Some(Own { state, member }) = &self.own {
            self.version.counter += 1;
            let registration = Registration::new(member.clone(), self.version, changes.collect());
            if let Err(error) = lock(&state.table).register(registration, Source::Own, Instant::now()) {
                tracing::error!("clients cannot find some of this broker's topics: {error}");
            }
        }
        for waker in self.running.iter_mut().flat_map(|running| &mut running.wakers) {
            // It fails if the link is to wake anyway.
            _ = waker.try_send(());
        }
    }
}

impl Inner {
    fn stop(&self) {
        lock(&self.lookups).close_channel();
        let mut ledger = lock(&self.ledger);
        (ledger.running, ledger.topics) = (None, None);
        if let Some(Own { state, member }) = ledger.own.take() {
            lock(&state.table).unregister(&member, Source::Own);
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.stop();
        _ = self.thread.take().map(JoinHandle::join);
    }
}

async fn register(mut links: Vec<Link>, own: Option<Own>, ledger: &Mutex<Ledger>) {
    if admission::await_name(&mut links, own.as_ref().map(|own| &*own.state)).await.is_some() {
        lock(ledger).admit(own);
        join_all(links.into_iter().map(Link::run)).await;
    }
}

async fn run(links: impl Future, lookups: impl Future, stopped: oneshot::Receiver<()>) {
    let out_of_patience = async {
        _ = stopped.await;
        Timer::after(FAREWELL_WAIT).await;
    };
    async { _ = join(links, lookups).await }.or(out_of_patience).await;
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_host_and_a_port_pass() {
        for good in ["10.0.0.1:9876", "mq-0.mq_ns.svc:1", "[::1]:9876"] {
            assert!(super::check_host_and_port(good).is_ok(), "{good}");
        }
        for bad in ["", "host", ":1", "host:0", "host:70000", "::1:9876", "a b:1", "http://host:80"] {
            assert!(super::check_host_and_port(bad).is_err(), "{bad}");
        }
    }
}
