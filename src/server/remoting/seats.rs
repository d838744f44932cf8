//! A connection's consumers as members of the broker's groups, kept in step with what its heartbeats say.

use super::Session;
use super::assignment::is_popped;
use crate::engine::Membership;
use crate::model::{Error, ErrorCode, Filter, Joiner, MemberId, Mode, Name, Result, Start, Topic};
use crate::server::connection::spawn;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

/// The group in which `mqadmin` looks at messages, which owes them nothing.
const TOOLS_GROUP: &str = "TOOLS_CONSUMER";

#[derive(Default)]
pub struct Seating {
    /// By group and topic.
    seats: RefCell<BTreeMap<(Name, Name), Seat>>,
    /// Held while the seats change.
    turn: futures_util::lock::Mutex<()>,
    /// The catalog that the seats were last brought in step with, unless one was refused.
    settled_at: Cell<Option<u64>>,
    /// The groups whose consumer has asked for an assignment, and those whose consumer has pulled.
    assigned: RefCell<BTreeSet<Name>>,
    pulling: RefCell<BTreeSet<Name>>,
}

/// The consumer's place among the group's members on one topic.
struct Seat {
    filter: Filter,
    membership: Result<Rc<Membership>>,
    /// If so, a wider filter has taken over, and this one must not take over in turn.
    was_displaced: bool,
}

impl Seating {
    /// Whether the group's consumer is refused on any topic.
    pub fn is_refused(&self, group: &Name) -> bool {
        self.seats.borrow().iter().any(|((own, _), seat)| own == group && seat.membership.is_err())
    }
}

impl Session {
    /// Tries again for what was refused, and follows changes of topics and groups.
    pub(super) fn tend_seats(self: &Rc<Self>) {
        let Seating { settled_at, turn, .. } = &self.seating;
        if settled_at.get() != Some(self.shard.catalog_version()) && turn.try_lock().is_some() {
            let session = self.clone();
            spawn(async move { session.reconcile().await });
        }
    }

    /// Refuses a consumer whose filter conflicts with the group's on `topic`.
    pub(super) fn check_seat(&self, group: &Name, topic: &Name) -> Result<()> {
        match self.seating.seats.borrow().get(&(group.clone(), topic.clone())) {
            Some(seat) => self.shard.check_member(seat.membership.as_ref().map_err(Error::clone)?),
            None => Ok(()),
        }
    }

    /// Joins whatever has been made since the last heartbeat.
    pub(super) async fn catch_up(self: &Rc<Self>) {
        if self.seating.settled_at.get().is_some_and(|version| version != self.shard.catalog_version()) {
            Box::pin(self.reconcile()).await;
        }
    }

    /// Notes that the group's consumer has the broker assign its queues, and so pops if it is told to.
    pub(super) fn note_assigned(&self, group: &Name) {
        if self.subscriber(group).is_some() {
            self.seating.assigned.borrow_mut().insert(group.clone());
        }
    }

    /// Whether this connection gets the topic's messages for the group by popping.
    pub(super) fn pops(&self, group: &Name, topic: &Name) -> bool {
        let is_told_to =
            || self.shard.group_settings(group).is_ok_and(|settings| is_popped(&settings, topic));
        self.has_popper(group, topic) || (self.seating.assigned.borrow().contains(group) && is_told_to())
    }

    /// Before a pull: seats a consumer that pulls although its group is set to pop, as most kinds of client do.
    pub(super) async fn note_pull(self: &Rc<Self>, group: &Name, topic: &Name) {
        let is_subscribed = self.subscriber(group).is_some_and(|it| it.subscriptions.contains_key(topic));
        if is_subscribed && self.seating.pulling.borrow_mut().insert(group.clone()) {
            Box::pin(self.reconcile()).await;
        }
        self.catch_up().await;
    }

    /// Makes the connection's seats what its subscriptions call for, and tells the directory.
    pub(super) async fn reconcile(self: &Rc<Self>) {
        let (seating, _turn) = (&self.seating, self.seating.turn.lock().await);
        let (version, mut wanted) = (self.shard.catalog_version(), self.wanted_seats());
        let is_outdated =
            |key: &_, seat: &mut Seat| wanted.get(key).is_none_or(|(_, filter)| *filter != seat.filter);
        let outdated = Vec::from_iter(seating.seats.borrow_mut().extract_if(.., is_outdated));
        for membership in outdated.into_iter().filter_map(|(_, seat)| seat.membership.ok()) {
            _ = self.shard.leave(&membership, !self.is_closed.get()).await;
        }
        wanted.retain(|key, _| {
            !seating.seats.borrow().contains_key(key) || self.check_seat(&key.0, &key.1).is_err()
        });
        // One that is refused on a topic gets no queues of any, so it must not displace others on another.
        let mut wanted = Vec::from_iter(wanted);
        wanted.sort_by_cached_key(|((group, name), (_, filter))| self.would_displace(group, name, filter));
        let mut refused = BTreeMap::<Name, Error>::new();
        for ((group, _), (topic, filter)) in wanted {
            let refusal = self.take_seat(&group, topic, filter, refused.get(&group)).await;
            refused.extend(refusal.map(|refusal| (group, refusal)));
        }
        for groups in [&seating.assigned, &seating.pulling] {
            groups.borrow_mut().retain(|group| self.subscriber(group).is_some());
        }
        let retrying = self.subscribers();
        for (group, _) in retrying.iter().filter(|(_, it)| it.data.is_push() && !it.data.is_broadcast()) {
            _ = self.shard.prepare_retries(group).await;
        }
        let is_settled = seating.seats.borrow().values().all(|seat| seat.membership.is_ok());
        seating.settled_at.set(is_settled.then_some(version));
        self.publish();
    }

    /// Those who share a topic's queues need a seat. Those who pop take theirs as they do so.
    fn wanted_seats(&self) -> BTreeMap<(Name, Name), (Topic, Filter)> {
        let (subscribers, mut wanted) = (self.subscribers(), BTreeMap::new());
        for (group, subscriber) in
            subscribers.iter().filter(|(group, it)| !it.data.is_broadcast() && group.as_str() != TOOLS_GROUP)
        {
            let Ok(settings) = self.shard.group_settings(group) else { continue };
            for (name, (filter, _)) in &subscriber.subscriptions {
                let may_pop = is_popped(&settings, name)
                    && (!self.seating.pulling.borrow().contains(group) || self.pops(group, name));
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
        let (key, seats) = ((group.clone(), topic.name.clone()), &self.seating.seats);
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
}
