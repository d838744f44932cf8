//! A producer over several brokers: which one a message goes to, and where a refused batch goes next.
//!
//! Each broker has two outboxes. Messages that must keep their order go to the first, and never leave it.
//! The others go to the second, whose batches move to another broker once they are known not to be stored.

use super::builder::Options;
use super::{Delivery, Outbox, Outlet, ordering_key};
use crate::client::cluster::{Holder, KeyBrokers, Survey, Watch};
use crate::client::{BrokerName, Cluster, within};
use crate::model::{Error, ErrorCode, Message, Name, Outcome, Result};
use futures_lite::future;
use futures_util::future::join_all;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, Weak};
use std::time::Duration;

/// While every broker is full, how long a message waits for room at one before it tries them all again.
const ROOM_TIME: Duration = Duration::from_millis(100);

pub struct Spread {
    topic: Name,
    options: Options,
    table: RwLock<Table>,
    turn: AtomicUsize,
    watch: Watch,
}

struct Table {
    /// Never shrinks, since a broker that is gone may still have messages on their way to it.
    members: Vec<Arc<Member>>,
    keys: Result<KeyBrokers>,
}

pub struct Member {
    name: BrokerName,
    ordered: Outlet,
    pub(super) unordered: Outlet,
    /// Whether it took sends when it was last heard of.
    is_usable: AtomicBool,
}

/// An outbox's link to the other brokers.
pub struct Detour {
    spread: Weak<Spread>,
    broker: BrokerName,
    /// Whether its batches may take it.
    pub(super) is_open: bool,
}

impl Spread {
    pub(super) async fn open(cluster: &Cluster, topic: Name, options: Options) -> Result<Arc<Self>> {
        let survey = cluster.find_topic(&topic, options.create_topic).await?;
        let (watch, nudges) = Watch::new();
        let keys = Err(Error::new(ErrorCode::Unreachable, "the key brokers are not known yet"));
        let table = RwLock::new(Table { members: Vec::new(), keys });
        let turn = fastrand::usize(..).into();
        let spread = Arc::new(Self { topic: topic.clone(), options, table, turn, watch });
        let updated = spread.update(cluster, survey).await;
        if spread.table().members.is_empty() {
            updated?;
        }
        let (weak, own) = (Arc::downgrade(&spread), cluster.clone());
        cluster.watch(topic, nudges, async move |survey| {
            if let Some(spread) = weak.upgrade()
                && let Err(cause) = spread.update(&own, survey).await
            {
                tracing::debug!(%cause, "a producer cannot use some broker");
            }
        })?;
        Ok(spread)
    }

    /// Buffers `messages` as one batch.
    pub(super) async fn add(&self, messages: &[Message]) -> Result<Delivery> {
        if let Some(owner) = self.owner(messages)? {
            return owner.ordered.add(messages).await;
        }
        loop {
            let turn = self.turn.fetch_add(1, Relaxed);
            // One that hangs stays full until its deadlines pass, and must not set the pace.
            let members = self.table().members.len();
            for step in 0..members {
                let member = self.member_at(turn.wrapping_add(step));
                if let Some(delivery) = future::poll_once(member.unordered.add(messages)).await {
                    return delivery;
                }
            }
            if let Some(delivery) = within(ROOM_TIME, self.member_at(turn).unordered.add(messages)).await {
                return delivery;
            }
        }
    }

    pub(super) fn outlets(&self) -> Vec<Outlet> {
        self.table().members.iter().flat_map(|it| [it.ordered.clone(), it.unordered.clone()]).collect()
    }

    /// The one broker that `messages` may go to, if they have an order to keep.
    fn owner(&self, messages: &[Message]) -> Result<Option<Arc<Member>>> {
        let mut keys = messages.iter().filter_map(ordering_key).peekable();
        if keys.peek().is_none() && self.options.queue.is_none() {
            return Ok(None);
        }
        let table = self.table();
        let brokers = table.keys.as_ref().map_err(Error::clone).inspect_err(|_| self.watch.nudge())?;
        let name = brokers.pick(keys.next().unwrap_or_default());
        if keys.any(|key| brokers.pick(key) != name) {
            let message = "the keys in a batch pick different brokers: send such messages one by one";
            return Err(Error::new(ErrorCode::Invalid, message));
        }
        let Some(member) = table.member(name) else {
            self.watch.nudge();
            let message = format!(
                "its place in topic {} is on broker {name}, which is away or lacks the topic",
                self.topic
            );
            return Err(Error::new(ErrorCode::Unreachable, message));
        };
        Ok(Some(member.clone()))
    }

    /// The usable ones in turn. If there is none, any, at which a message waits or fails.
    fn member_at(&self, turn: usize) -> Arc<Member> {
        let table = self.table();
        table.usable(turn).unwrap_or(&table.members[turn % table.members.len()]).clone()
    }

    /// Takes up what a survey found. Fails if that has no broker, or one that cannot be used.
    async fn update(self: &Arc<Self>, cluster: &Cluster, mut survey: Survey) -> Result<()> {
        let keys = cluster.settle_keys(&mut survey).await;
        let is_new = |holder: &&Holder| self.table().member(holder.name).is_none();
        let new = Vec::from_iter(survey.holders.iter().filter(is_new).map(|holder| self.admit(holder)));
        let admitted = join_all(new).await;

        let mut table = self.table.write().unwrap_or_else(PoisonError::into_inner);
        table.keys = keys;
        table.members.extend(admitted.iter().flatten().cloned());
        for member in &table.members {
            let is_usable = survey.holders.iter().any(|it| it.name == member.name && it.is_writable);
            member.is_usable.store(is_usable, Relaxed);
        }
        survey.require_holder()?;
        admitted.into_iter().try_for_each(|member| member.map(drop))
    }

    async fn admit(self: &Arc<Self>, holder: &Holder) -> Result<Arc<Member>> {
        let Holder { name, client, topic, .. } = holder;
        self.options.prepare(client, topic).await?;
        let outlet = |is_open| {
            // One broker's outbox must not bring back a topic that was taken off that broker.
            let options = Options { create_topic: false, ..self.options.clone() };
            let detour = Detour { spread: Arc::downgrade(self), broker: *name, is_open };
            Outlet::new(client, Outbox::new(topic.clone(), options, client, Some(detour)))
        };
        let (ordered, unordered) = (outlet(false), outlet(true));
        Ok(Arc::new(Member { name: *name, ordered, unordered, is_usable: false.into() }))
    }

    fn table(&self) -> RwLockReadGuard<'_, Table> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Table {
    fn member(&self, name: BrokerName) -> Option<&Arc<Member>> {
        self.members.iter().find(|member| member.name == name)
    }

    fn usable(&self, turn: usize) -> Option<&Arc<Member>> {
        let usable = || self.members.iter().filter(|member| member.is_usable.load(Relaxed));
        usable().nth(turn.checked_rem(usable().count())?)
    }
}

impl Detour {
    /// Reports that its broker takes no sends. Returns another that does, if batches may go there.
    pub(super) fn take(&self) -> Option<Arc<Member>> {
        let spread = self.spread.upgrade()?;
        let table = spread.table();
        if table.member(self.broker)?.is_usable.swap(false, Relaxed) {
            spread.watch.nudge();
        }
        table.usable(spread.turn.fetch_add(1, Relaxed)).filter(|_| self.is_open).cloned()
    }

    /// As [`Self::take`], if `error` stored nothing and was the broker's fault rather than the batch's.
    pub(super) fn take_after(&self, error: &Error) -> Option<Arc<Member>> {
        let lacks_place = matches!(error.code(), ErrorCode::UnknownTopic | ErrorCode::UnknownQueue);
        (error.outcome() == Outcome::NotStored && (error.is_transient() || lacks_place))
            .then(|| self.take())?
    }
}
