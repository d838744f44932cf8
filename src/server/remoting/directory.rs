//! Which clients are connected, on any shard, and how to reach them.

use super::refusal::{Answer, Refusal};
use super::subscription::ConsumerData;
use crate::engine::timeout;
use crate::model::Name;
use crate::wire::remoting::Command;
use crate::wire::remoting::codes::{reply, request};
use foldhash::HashMap;
use futures_channel::{mpsc::UnboundedSender, oneshot};
use smol_str::SmolStr;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{net::SocketAddr, time::Duration};

/// How long a client has to answer the broker.
const ANSWER_TIME_MAX: Duration = Duration::from_secs(10);

/// A request for a client, and where its reply goes.
pub struct Mail(pub Command, pub Option<oneshot::Sender<Command>>);

/// One connection, from any shard.
#[derive(Clone)]
pub struct Address {
    pub mailbox: UnboundedSender<(u64, Mail)>,
    pub session: u64,
}

/// What one connection has said of itself.
#[derive(Clone)]
pub struct Client {
    pub address: Address,
    /// Empty until it has said.
    pub id: SmolStr,
    pub peer: SocketAddr,
    pub language: SmolStr,
    pub version: i32,
    /// By group.
    pub consumers: BTreeMap<Name, Consumer>,
    pub producers: BTreeSet<Name>,
}

#[derive(Clone)]
pub struct Consumer {
    pub data: Arc<ConsumerData>,
    /// If so it is to have no queues, because it would skip what another member wants.
    pub is_refused: bool,
}

#[derive(Default)]
pub struct Directory {
    clients: Mutex<Clients>,
    last_session: AtomicU64,
}

#[derive(Default)]
struct Clients {
    by_session: HashMap<u64, Arc<Client>>,
    by_key: BTreeSet<(Key, u64)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Id(SmolStr),
    Consumer(Name),
    Producer(Name),
}

impl Address {
    pub fn tell(&self, request: Command) {
        _ = self.mailbox.unbounded_send((self.session, Mail(request, None)));
    }

    /// The client's reply to `request`.
    pub async fn call(&self, request: Command) -> Answer {
        let (sender, answer) = oneshot::channel();
        _ = self.mailbox.unbounded_send((self.session, Mail(request, Some(sender))));
        let answer = timeout(ANSWER_TIME_MAX, answer).await.and_then(Result::ok);
        answer.ok_or_else(|| Refusal::new(reply::SYSTEM_ERROR, "the client did not answer"))
    }
}

impl Client {
    fn keys(&self) -> impl Iterator<Item = (Key, u64)> {
        let (consumers, producers) = (self.consumers.keys().cloned(), self.producers.iter().cloned());
        let keys = consumers.map(Key::Consumer).chain(producers.map(Key::Producer));
        keys.chain([Key::Id(self.id.clone())]).map(|key| (key, self.address.session))
    }

    /// The groups whose queues it has a share of.
    fn sharing(&self) -> impl Iterator<Item = &Name> {
        self.consumers.iter().filter(|(_, consumer)| !consumer.is_refused).map(|(group, _)| group)
    }
}

impl Directory {
    /// A number for a new session. They rise.
    pub fn number(&self) -> u64 {
        self.last_session.fetch_add(1, Relaxed)
    }

    /// Replaces what is known of a session, and tells each group whose members have changed to rebalance.
    pub fn set(&self, session: u64, client: Option<Client>) {
        let (mut clients, after) = (self.lock(), client.map(Arc::new));
        let before = clients.by_session.remove(&session);
        before.iter().flat_map(|client| client.keys()).for_each(|key| _ = clients.by_key.remove(&key));
        clients.by_key.extend(after.iter().flat_map(|client| client.keys()));
        clients.by_session.extend(after.clone().map(|client| (session, client)));
        let [before, after] =
            [&before, &after].map(|it| BTreeSet::from_iter(it.iter().flat_map(|client| client.sharing())));
        for group in before.symmetric_difference(&after) {
            let notice = Command::one_way(request::NOTIFY_CONSUMER_IDS_CHANGED).with("consumerGroup", group);
            clients
                .find(Key::Consumer((*group).clone()))
                .iter()
                .for_each(|member| member.address.tell(notice.clone()));
        }
    }

    /// The group's consumers, refused or not, oldest connection first.
    pub fn consumers(&self, group: &Name) -> Vec<Arc<Client>> {
        self.lock().find(Key::Consumer(group.clone()))
    }

    pub fn producers(&self, group: &Name) -> Vec<Arc<Client>> {
        self.lock().find(Key::Producer(group.clone()))
    }

    pub fn all(&self) -> Vec<Arc<Client>> {
        self.lock().by_session.values().cloned().collect()
    }

    /// The connections that go by `id`, oldest first.
    pub fn named(&self, id: &str) -> Vec<Arc<Client>> {
        self.lock().find(Key::Id(id.into()))
    }

    fn lock(&self) -> MutexGuard<'_, Clients> {
        self.clients.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Clients {
    fn find(&self, key: Key) -> Vec<Arc<Client>> {
        let sessions = self.by_key.range((key.clone(), 0)..=(key, u64::MAX));
        sessions.filter_map(|(_, session)| self.by_session.get(session).cloned()).collect()
    }
}
