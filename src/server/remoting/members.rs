//! Heartbeats: which groups a connection consumes and produces for, kept in step with the broker's own members.

use super::Session;
use super::assignment::is_popped;
use super::directory::{Client, Consumer};
use super::refusal::{Answer, Refusal, success};
use super::subscription::{ConsumerData, Heartbeat, SubscriptionData};
use crate::engine::Membership;
use crate::model::limits::CONNECTION_MEMBERS_MAX;
use crate::model::{Error, ErrorCode, Filter, Joiner, MemberId, Mode, Name, Result, Start, Topic};
use crate::server::connection::spawn;
use crate::wire::remoting::{Command, codes::reply};
use smol_str::SmolStr;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};
use std::{rc::Rc, sync::Arc};

/// A client that is silent for this long is dropped, as in RocketMQ.
const SILENCE_MAX: Duration = Duration::from_secs(120);
/// The group in which `mqadmin` looks at messages, which owes them nothing.
const TOOLS_GROUP: &str = "TOOLS_CONSUMER";

#[derive(Default)]
pub struct Registration {
    said: RefCell<Said>,
    /// By group and topic.
    seats: RefCell<BTreeMap<(Name, Name), Seat>>,
    /// Held while the seats change.
    turn: futures_util::lock::Mutex<()>,
    /// The catalog that the seats were last brought in step with, unless one was refused.
    settled_at: Cell<Option<u64>>,
    /// The groups whose consumer has asked for an assignment, and those whose consumer has pulled.
    assigned: RefCell<BTreeSet<Name>>,
    pulling: RefCell<BTreeSet<Name>>,
    /// The producers' groups that a task is asking about transactions.
    checking: RefCell<BTreeSet<Name>>,
}

/// What the client has said of itself.
#[derive(Default)]
struct Said {
    id: SmolStr,
    language: SmolStr,
    version: i32,
    heard_at: Option<Instant>,
    consumers: BTreeMap<Name, Rc<Subscriber>>,
    /// Each with when a heartbeat last named it. A proxy names its groups a few at a time.
    producers: BTreeMap<Name, Instant>,
}

/// One group's consumer on this connection.
pub struct Subscriber {
    pub data: Arc<ConsumerData>,
    /// By topic: the filter, and the version that the client gave it.
    pub subscriptions: BTreeMap<Name, (Result<Filter>, i64)>,
}

/// The consumer's place among the group's members on one topic.
struct Seat {
    filter: Filter,
    membership: Result<Rc<Membership>>,
    /// If so, a wider filter has taken over, and this one must not take over in turn.
    was_displaced: bool,
}

impl Session {
    pub(super) async fn heartbeat(self: &Rc<Self>, request: &Command) -> Answer {
        let Heartbeat { client_id, consumers, producers } = request.json()?;
        let (consumers, producers) = (consumers.unwrap_or_default(), producers.unwrap_or_default());
        let count = producers.len() + consumers.iter().map(|it| 1 + it.subscriptions().len()).sum::<usize>();
        if count > CONNECTION_MEMBERS_MAX {
            return Err(Error::over_limit(
                "groups and subscriptions on one connection",
                count,
                CONNECTION_MEMBERS_MAX,
            )
            .into());
        }
        let mut subscribers = BTreeMap::new();
        for data in consumers {
            // The client's other groups must not suffer for this one, whose own requests are refused.
            let Ok(group) = data.group_name.parse() else { continue };
            if self.ensure_group(&group).await.is_ok() {
                let parse =
                    |it: &SubscriptionData| Some((it.topic.parse().ok()?, (it.filter(), it.version())));
                let subscriptions = data.subscriptions().iter().filter_map(parse).collect();
                subscribers.insert(group, Rc::new(Subscriber { data: data.into(), subscriptions }));
            }
        }
        self.hear(request, |said| {
            (said.id, said.consumers) = (client_id, subscribers);
            said.producers.retain(|_, named_at| named_at.elapsed() < SILENCE_MAX);
            producers
                .iter()
                .filter_map(|it| it.group_name.parse().ok())
                .for_each(|group| said.add_producer(group));
        });
        self.reconcile().await;
        Ok(success())
    }

    pub(super) async fn unregister(self: &Rc<Self>, request: &Command) -> Answer {
        let (producers, consumers) = (request.text("producerGroup"), request.text("consumerGroup"));
        self.hear(request, |said| {
            said.producers.retain(|group, _| Some(group.as_str()) != producers);
            said.consumers.retain(|group, _| Some(group.as_str()) != consumers);
        });
        self.end_pops(|group, _| Some(group.as_str()) == consumers);
        self.reconcile().await;
        Ok(success())
    }

    pub(super) fn unregister_all(self: &Rc<Self>) {
        let was_heard = self.registration.said.take().heard_at.is_some();
        if was_heard && !self.shard.is_stopping() {
            let session = self.clone();
            spawn(async move { session.reconcile().await });
        }
    }

    /// A request names its sender, who may get a reply before its first heartbeat.
    pub(super) fn note_id(self: &Rc<Self>, id: &str, request: &Command) {
        if self.registration.said.borrow().id.is_empty() {
            self.hear(request, |said| said.id = id.into());
            self.publish();
        }
    }

    fn hear(self: &Rc<Self>, request: &Command, change: impl FnOnce(&mut Said)) {
        if !self.is_closed.get() {
            let mut said = self.registration.said.borrow_mut();
            (said.language, said.version, said.heard_at) =
                (request.language.clone(), request.version, Some(Instant::now()));
            change(&mut said);
        }
    }

    pub(super) fn subscriber(&self, group: &Name) -> Option<Rc<Subscriber>> {
        self.registration.said.borrow().consumers.get(group).cloned()
    }

    pub(super) fn client_id(&self) -> SmolStr {
        self.registration.said.borrow().id.clone()
    }

    /// Refuses a consumer whose filter conflicts with the group's on `topic`.
    pub(super) fn check_seat(&self, group: &Name, topic: &Name) -> Result<()> {
        match self.registration.seats.borrow().get(&(group.clone(), topic.clone())) {
            Some(seat) => self.shard.check_member(seat.membership.as_ref().map_err(Error::clone)?),
            None => Ok(()),
        }
    }

    /// Joins whatever has been made since the last heartbeat.
    pub(super) async fn catch_up(self: &Rc<Self>) {
        if self.registration.settled_at.get().is_some_and(|version| version != self.shard.catalog_version()) {
            Box::pin(self.reconcile()).await;
        }
    }

    pub(super) fn tend_registration(self: &Rc<Self>) {
        let Some(heard_at) = self.registration.said.borrow().heard_at else { return };
        if heard_at.elapsed() > SILENCE_MAX {
            return self.unregister_all();
        }
        self.start_checking();
        if self.registration.settled_at.get() != Some(self.shard.catalog_version())
            && self.registration.turn.try_lock().is_some()
        {
            let session = self.clone();
            spawn(async move { session.reconcile().await });
        }
    }

    fn start_checking(self: &Rc<Self>) {
        let Registration { said, checking, .. } = &self.registration;
        let is_new =
            |group: &&Name| self.shard.has_group(group) && checking.borrow_mut().insert((*group).clone());
        let groups = Vec::from_iter(said.borrow().producers.keys().filter(is_new).cloned());
        for group in groups {
            let session = self.clone();
            spawn(async move {
                let Registration { said, checking, .. } = &session.registration;
                _ = session.check_back(&group, || said.borrow().producers.contains_key(&group)).await;
                checking.borrow_mut().remove(&group);
            });
        }
    }

    /// Notes that the group's consumer has the broker assign its queues, and so pops if it is told to.
    pub(super) fn note_assigned(&self, group: &Name) {
        if self.subscriber(group).is_some() {
            self.registration.assigned.borrow_mut().insert(group.clone());
        }
    }

    /// Whether this connection gets the topic's messages for the group by popping.
    pub(super) fn pops(&self, group: &Name, topic: &Name) -> bool {
        let is_told_to =
            || self.shard.group_settings(group).is_ok_and(|settings| is_popped(&settings, topic));
        self.has_popper(group, topic) || (self.registration.assigned.borrow().contains(group) && is_told_to())
    }

    /// Before a pull: seats a consumer that pulls although its group is set to pop, as most kinds of client do.
    pub(super) async fn note_pull(self: &Rc<Self>, group: &Name, topic: &Name) {
        let is_subscribed = self.subscriber(group).is_some_and(|it| it.subscriptions.contains_key(topic));
        if is_subscribed && self.registration.pulling.borrow_mut().insert(group.clone()) {
            Box::pin(self.reconcile()).await;
        }
        self.catch_up().await;
    }

    /// Makes the connection's seats what its subscriptions call for, and tells the directory.
    async fn reconcile(self: &Rc<Self>) {
        let (registration, _turn) = (&self.registration, self.registration.turn.lock().await);
        let (version, mut wanted) = (self.shard.catalog_version(), self.wanted_seats());
        let is_outdated =
            |key: &_, seat: &mut Seat| wanted.get(key).is_none_or(|(_, filter)| *filter != seat.filter);
        let outdated = Vec::from_iter(registration.seats.borrow_mut().extract_if(.., is_outdated));
        for membership in outdated.into_iter().filter_map(|(_, seat)| seat.membership.ok()) {
            _ = self.shard.leave(&membership, !self.is_closed.get()).await;
        }
        wanted.retain(|key, _| {
            !registration.seats.borrow().contains_key(key) || self.check_seat(&key.0, &key.1).is_err()
        });
        // One that is refused on a topic gets no queues of any, so it must not displace others on another.
        let mut wanted = Vec::from_iter(wanted);
        wanted.sort_by_cached_key(|((group, name), (_, filter))| self.would_displace(group, name, filter));
        let mut refused = BTreeMap::<Name, Error>::new();
        for ((group, _), (topic, filter)) in wanted {
            let refusal = self.take_seat(&group, topic, filter, refused.get(&group)).await;
            refused.extend(refusal.map(|refusal| (group, refusal)));
        }
        for groups in [&registration.assigned, &registration.pulling] {
            groups.borrow_mut().retain(|group| self.subscriber(group).is_some());
        }
        let retrying = Vec::from_iter(registration.said.borrow().consumers.clone());
        for (group, _) in retrying.iter().filter(|(_, it)| it.data.is_push() && !it.data.is_broadcast()) {
            _ = self.shard.prepare_retries(group).await;
        }
        let is_settled = registration.seats.borrow().values().all(|seat| seat.membership.is_ok());
        registration.settled_at.set(is_settled.then_some(version));
        self.publish();
    }

    /// Those who share a topic's queues need a seat. Those who pop take theirs as they do so.
    fn wanted_seats(&self) -> BTreeMap<(Name, Name), (Topic, Filter)> {
        let (said, mut wanted) = (self.registration.said.borrow(), BTreeMap::new());
        for (group, subscriber) in said
            .consumers
            .iter()
            .filter(|(group, it)| !it.data.is_broadcast() && group.as_str() != TOOLS_GROUP)
        {
            let Ok(settings) = self.shard.group_settings(group) else { continue };
            for (name, (filter, _)) in &subscriber.subscriptions {
                let may_pop = is_popped(&settings, name)
                    && (!self.registration.pulling.borrow().contains(group) || self.pops(group, name));
                let is_pulled = !may_pop && self.shard.is_own_topic(group, name) == Ok(false);
                if let (true, Ok(topic), Ok(filter)) = (is_pulled, self.shard.topic(name), filter) {
                    wanted.insert((group.clone(), name.clone()), (topic, filter.clone()));
                }
            }
        }
        wanted
    }

    fn would_displace(&self, group: &Name, topic: &Name, filter: &Filter) -> bool {
        let mut listed = self.shard.group_topics(group).unwrap_or_default().into_iter();
        listed.any(|(name, present)| name == *topic && present != *filter && filter.covers(&present))
    }

    /// Returns why the consumer is refused, if it is or `was_refused` on another topic.
    async fn take_seat(
        &self,
        group: &Name,
        topic: Topic,
        filter: Filter,
        was_refused: Option<&Error>,
    ) -> Option<Error> {
        let (key, seats) = ((group.clone(), topic.name.clone()), &self.registration.seats);
        let was_displaced = match seats.borrow().get(&key) {
            Some(Seat { membership: Ok(old), .. }) => {
                self.shard.check_member(old).is_err_and(|it| it.code() == ErrorCode::Conflict)
            }
            other => other.is_some_and(|seat| seat.was_displaced),
        };
        self.end_pops(|own, name| (own, name) == (group, &topic.name));
        let joiner = Joiner { is_rejoining: was_displaced, ..self.joiner(Mode::Pull, filter.clone()) };
        let membership = match was_refused {
            Some(refusal) => Err(refusal.clone()),
            None => self.shard.enrol(group, &topic, joiner).await.map(Rc::new),
        };
        let refusal = membership.as_ref().err().cloned();
        let before = seats.borrow_mut().insert(key, Seat { filter, membership, was_displaced });
        if let Some(refusal) = refusal.as_ref().filter(|_| before.is_none_or(|seat| seat.membership.is_ok()))
        {
            tracing::warn!(
                "consumer {:?} of group {group} gets no messages for now: {refusal}",
                self.client_id()
            );
        }
        refusal
    }

    /// This connection as a member. Its number tells it from any other, even one with the same client id.
    pub(super) fn joiner(&self, mode: Mode, filter: Filter) -> Joiner {
        let member = MemberId(
            xxhash_rust::xxh3::xxh3_64_with_seed(
                filter.to_string().as_bytes(),
                self.number << 8 | mode as u64,
            ) | 1,
        );
        let label = format!("{} ({})", self.client_id(), self.peer).trim_start().into();
        Joiner { member, label, mode, filter, start: Start::Beginning, held: Vec::new(), is_rejoining: false }
    }

    fn publish(self: &Rc<Self>) {
        let (said, seats) = (self.registration.said.borrow(), self.registration.seats.borrow());
        let consumer = |(group, subscriber): (&Name, &Rc<Subscriber>)| {
            let is_refused = seats.iter().any(|((own, _), seat)| own == group && seat.membership.is_err());
            (group.clone(), Consumer { data: subscriber.data.clone(), is_refused })
        };
        let client = said.heard_at.map(|_| Client {
            address: self.office.register(self),
            id: said.id.clone(),
            peer: self.peer,
            language: said.language.clone(),
            version: said.version,
            consumers: said.consumers.iter().map(consumer).collect(),
            producers: said.producers.keys().cloned().collect(),
        });
        self.office.front.directory.set(self.number, client);
    }

    pub(super) fn check_subscription(request: &Command) -> Answer {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Body {
            subscription_data: SubscriptionData,
        }
        let filter = request.json::<Body>()?.subscription_data.filter();
        filter.map(|_| success()).map_err(|error| Refusal::new(reply::SUBSCRIPTION_PARSE_FAILED, error))
    }
}

impl Said {
    fn add_producer(&mut self, group: Name) {
        if self.producers.len() < CONNECTION_MEMBERS_MAX {
            self.producers.insert(group, Instant::now());
        }
    }
}
