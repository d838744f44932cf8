//! Which brokers are up, and what each has of each topic. No I/O and no clock: the caller passes `now`.

mod shares;
#[cfg(test)]
mod tests;

pub use shares::SHARES_MAX;

use super::registration::{DataVersion, Member, Registration, TopicRoute};
use crate::model::{Error, ErrorCode, Result};
use crate::wire::remoting::routes::{BrokerData, Clusters, MASTER_ID, Route, perm};
use shares::Shares;
use smol_str::SmolStr;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Four missed registrations.
pub const SILENCE_MAX: Duration = Duration::from_secs(120);
const BROKERS_MAX: usize = 4096;
const BROKER_MEMBERS_MAX: usize = 16;

/// Where a registration came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The broker in this process. It says everything once, so only it may remove what it said.
    Own,
    Connection(u64),
}

#[derive(Default)]
pub struct Table {
    brokers: BTreeMap<SmolStr, Broker>,
    shares: Shares,
}

/// A master and its slaves: at least one of them.
struct Broker {
    cluster: SmolStr,
    members: BTreeMap<i64, Presence>,
    /// By then it has named every topic that it still has.
    settles_at: Option<Instant>,
}

struct Presence {
    addr: SmolStr,
    replication_addr: SmolStr,
    source: Source,
    version: DataVersion,
    heard_at: Instant,
    silence_max: Duration,
}

impl Broker {
    fn is_own(&self) -> bool {
        self.members.values().any(|presence| presence.source == Source::Own)
    }

    fn data(&self, name: &SmolStr) -> BrokerData {
        let addrs = self.members.iter().map(|(id, presence)| (*id, presence.addr.to_string())).collect();
        BrokerData { addrs, name: name.clone(), cluster: self.cluster.clone(), has_acting_master: false }
    }
}

impl Table {
    /// Adds a member, or hears from it again. Topics that it leaves out stay as they are.
    pub fn register(&mut self, registration: Registration, source: Source, now: Instant) -> Result<()> {
        let Registration { member, replication_addr, silence_max, version, topics } = registration;
        // The own broker also comes by connection if it was given this name server's address.
        let is_own = self.brokers.get(&member.name).is_some_and(Broker::is_own);
        if source != Source::Own && is_own && self.master(&member.name).is_some_and(|it| it.0 == member.addr)
        {
            return Ok(());
        }
        self.admit(&member, version, source)?;
        let Member { cluster, name, id, addr } = member;
        let broker = self.brokers.entry(name.clone()).or_insert_with(|| Broker {
            cluster: cluster.clone(),
            members: BTreeMap::new(),
            settles_at: Some(now + SILENCE_MAX),
        });
        broker.cluster = cluster;
        // A slave that is promoted keeps its address.
        broker.members.retain(|other, presence| *other == id || presence.addr != addr);
        let silence_max = silence_max.map_or(SILENCE_MAX, |asked| asked.min(SILENCE_MAX));
        let presence =
            Presence { addr: addr.clone(), replication_addr, source, version, heard_at: now, silence_max };
        let earlier = broker.members.insert(id, presence);
        match &earlier {
            None if source != Source::Own => tracing::info!("broker {name} (id {id}) registered from {addr}"),
            Some(old) if old.addr != addr => {
                tracing::warn!(
                    "broker {name} moved from {} to {addr}; do two brokers have that name?",
                    old.addr
                );
            }
            _ => {}
        }
        // Slaves copy their master's topics late, so they speak only when it is gone.
        if broker.members.keys().next() != Some(&id) {
            return Ok(());
        }
        // A mere repetition must not undo what an operator did to the write permission.
        let is_repeated = earlier.is_some_and(|old| (old.source, old.version) == (source, version));
        // A topic that there is no room for must not keep the others from changing.
        let mut outcome = Ok(());
        for (topic, route) in topics {
            if !(is_repeated && self.shares.has(&topic, &name)) {
                outcome = outcome.and(self.shares.set(topic, &name, route));
            }
        }
        outcome
    }

    fn admit(&self, member: &Member, version: DataVersion, source: Source) -> Result<()> {
        let Some(broker) = self.brokers.get(&member.name) else {
            return room("brokers in a name server", self.brokers.len(), BROKERS_MAX);
        };
        let Some(holder) = broker.members.get(&member.id) else {
            return room("brokers of one name", broker.members.len(), BROKER_MEMBERS_MAX);
        };
        let is_deposed = holder.addr != member.addr && holder.version.state_version > version.state_version;
        if source != Source::Own && (holder.source == Source::Own || is_deposed) {
            let message = format!("the name {} belongs to the broker at {}", member.name, holder.addr);
            return Err(Error::new(ErrorCode::Conflict, message));
        }
        Ok(())
    }

    /// Changes one topic of a broker that is registered.
    pub fn set_topic(&mut self, topic: SmolStr, broker: &str, route: TopicRoute) -> Result<()> {
        match self.brokers.get_key_value(broker) {
            Some((_, known)) if known.is_own() => Ok(()),
            Some((broker, _)) => self.shares.set(topic, broker, route),
            None => Err(Error::new(ErrorCode::NotMember, format!("no broker named {broker} is registered"))),
        }
    }

    /// Takes a topic from every broker, or from those of one cluster.
    pub fn delete_topic(&mut self, topic: &str, cluster: Option<&str>) {
        self.shares.delete(topic, |name| {
            self.brokers.get(name).is_none_or(|broker| {
                !broker.is_own() && cluster.is_none_or(|cluster| broker.cluster == cluster)
            })
        });
    }

    /// Opens or closes a broker's topics to producers, until it changes them. Returns how many it has.
    pub fn set_writable(&mut self, broker: &str, is_writable: bool) -> usize {
        let change = |old| if is_writable { old | perm::READ | perm::WRITE } else { old & !perm::WRITE };
        self.shares.change_perm(broker, change)
    }

    /// Notes that a member is alive. Returns the version that it last registered, if it is known.
    pub fn hear(&mut self, member: &Member, now: Instant) -> Option<DataVersion> {
        let members = &mut self.brokers.get_mut(&member.name)?.members;
        let presence = members.values_mut().find(|presence| presence.addr == member.addr)?;
        presence.heard_at = now;
        Some(presence.version)
    }

    pub fn unregister(&mut self, member: &Member, source: Source) {
        self.drop_members("it unregistered", |name, presence| {
            (name, &presence.addr) == (&member.name, &member.addr)
                && (presence.source == Source::Own) == (source == Source::Own)
        });
    }

    pub fn disconnect(&mut self, source: Source) {
        self.drop_members("its connection ended", |_, presence| presence.source == source);
    }

    /// Drops the members that have been silent for too long.
    pub fn expire(&mut self, now: Instant) {
        self.drop_members("it fell silent", |_, presence| {
            presence.source != Source::Own && now >= presence.heard_at + presence.silence_max
        });
        for (name, broker) in &mut self.brokers {
            if broker.settles_at.take_if(|time| now >= *time).is_some() {
                self.shares.forget_absent(name);
            }
        }
    }

    fn drop_members(&mut self, cause: &str, is_dropped: impl Fn(&SmolStr, &Presence) -> bool) {
        self.brokers.retain(|name, broker| {
            if broker.members.values().all(|presence| is_dropped(name, presence)) {
                self.shares.withdraw(broker.data(name));
            }
            let dropped = broker.members.extract_if(.., |_, presence| is_dropped(name, presence));
            for (id, presence) in dropped.filter(|(_, presence)| presence.source != Source::Own) {
                tracing::info!("dropped broker {name} (id {id}) at {}: {cause}", presence.addr);
            }
            !broker.members.is_empty()
        });
    }

    /// `None` unless a broker that is up has the topic.
    pub fn route(&self, topic: &str) -> Option<Route> {
        let shares = self.shares.queues(topic).filter_map(|(queues, last_seen)| {
            Some((self.broker(&queues.broker_name).or_else(|| last_seen.cloned())?, queues))
        });
        let (brokers, queues): (Vec<_>, _) = shares.unzip();
        let order_topic_conf = self.shares.ordered_queues(topic);
        (!brokers.is_empty()).then(|| Route { brokers, queues, order_topic_conf, ..Route::default() })
    }

    pub fn broker(&self, name: &str) -> Option<BrokerData> {
        self.brokers.get_key_value(name).map(|(name, broker)| broker.data(name))
    }

    /// A master's address, and the one that its slaves copy from.
    pub fn master(&self, name: &str) -> Option<(&str, &str)> {
        let master = self.brokers.get(name)?.members.get(&MASTER_ID)?;
        Some((&master.addr, &master.replication_addr))
    }

    pub fn clusters(&self) -> Clusters {
        let mut all = Clusters::default();
        for broker in self.brokers.keys().filter_map(|name| self.broker(name)) {
            all.clusters.entry(broker.cluster.clone()).or_default().insert(broker.name.clone());
            all.brokers.insert(broker.name.clone(), broker);
        }
        all
    }

    /// The topics that have a route: all, or those in one cluster.
    pub fn topics(&self, cluster: Option<&str>) -> Vec<SmolStr> {
        let is_in =
            |name: &str, cluster| self.brokers.get(name).is_some_and(|broker| broker.cluster == cluster);
        self.shares.topics(|name| cluster.is_none_or(|cluster| is_in(name, cluster)))
    }
}

/// Refuses one more than `count` if that is past `limit`.
fn room(what: &str, count: usize, limit: usize) -> Result<()> {
    if count < limit { Ok(()) } else { Err(Error::over_limit(what, count + 1, limit)) }
}
