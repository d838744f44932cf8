//! Each broker's share of each topic.

use super::room;
use crate::model::limits::NAME_BYTES_MAX;
use crate::model::{Error, Result};
use crate::namesrv::TopicRoute;
use crate::wire::remoting::routes::{BrokerData, QueueData, perm};
use smallvec::SmallVec;
use smol_str::SmolStr;
use std::{collections::HashMap, sync::Arc};

/// A topic counts once for each broker that has it.
pub const SHARES_MAX: usize = 1_000_000;

#[derive(Default)]
pub struct Shares {
    /// No list is empty, and each is in the order of the brokers' names, as clients number queues.
    topics: HashMap<SmolStr, SmallVec<[Share; 1]>>,
    count: usize,
}

struct Share {
    broker: SmolStr,
    route: TopicRoute,
    /// Where its broker was, if that went down. It is kept so that an ordered topic's keys do not move.
    last_seen: Option<Arc<BrokerData>>,
}

impl Share {
    fn is_absent(&self) -> bool {
        self.last_seen.is_some()
    }

    fn is_writable(&self) -> bool {
        self.route.perm & perm::WRITE != 0
    }
}

impl Shares {
    pub fn has(&self, topic: &str, broker: &str) -> bool {
        self.of(topic).iter().any(|share| share.broker == broker && !share.is_absent())
    }

    pub fn set(&mut self, topic: SmolStr, broker: &SmolStr, route: TopicRoute) -> Result<()> {
        if route == TopicRoute::GONE {
            self.delete(&topic, |name| name == broker);
            return Ok(());
        }
        if topic.len() > NAME_BYTES_MAX {
            return Err(Error::over_limit("bytes in a topic's name", topic.len(), NAME_BYTES_MAX));
        }
        let share = Share { broker: broker.clone(), route, last_seen: None };
        match self.of(&topic).binary_search_by(|share| share.broker.cmp(broker)) {
            Ok(place) => self.topics.entry(topic).or_default()[place] = share,
            Err(place) => {
                room("routes in a name server", self.count, SHARES_MAX)?;
                self.topics.entry(topic).or_default().insert(place, share);
                self.count += 1;
            }
        }
        Ok(())
    }

    pub fn delete(&mut self, topic: &str, is_chosen: impl Fn(&str) -> bool) {
        let Some(shares) = self.topics.get_mut(topic) else { return };
        let before = shares.len();
        shares.retain(|share| !is_chosen(&share.broker));
        self.count -= before - shares.len();
        if shares.is_empty() {
            self.topics.remove(topic);
        }
    }

    /// Takes a broker that went down out of every route but those of the ordered topics that it shares.
    pub fn withdraw(&mut self, broker: BrokerData) {
        let broker = Arc::new(broker);
        self.retain(&broker.name, |share, is_spread| {
            share.last_seen = Some(broker.clone());
            share.route.is_ordered && is_spread
        });
    }

    /// Forgets what a broker had before it went down, and has not named since.
    pub fn forget_absent(&mut self, broker: &str) {
        self.retain(broker, |share, _| !share.is_absent());
    }

    /// `keep` also learns whether the topic has other brokers.
    fn retain(&mut self, broker: &str, keep: impl Fn(&mut Share, bool) -> bool) {
        self.topics.retain(|_, shares| {
            let before = shares.len();
            shares.retain(|share| share.broker != broker || keep(share, before > 1));
            self.count -= before - shares.len();
            !shares.is_empty()
        });
    }

    /// Returns how many topics the broker has.
    pub fn change_perm(&mut self, broker: &str, change: impl Fn(u32) -> u32) -> usize {
        let shares = self.topics.values_mut().flatten().filter(|share| share.broker == broker);
        shares.map(|share| share.route.perm = change(share.route.perm)).count()
    }

    /// The shares in a topic's route, each with where its broker was if it is absent. None if all are.
    ///
    /// The Go client ignores [`Self::ordered_queues`], and the proxy fails on a broker that only that names.
    pub fn queues(&self, topic: &str) -> impl Iterator<Item = (QueueData, Option<&BrokerData>)> {
        let shares = self.of(topic);
        let is_served = !shares.iter().all(Share::is_absent);
        let listed =
            shares.iter().filter(move |share| !share.is_absent() || is_served && share.is_writable());
        listed.map(|share| (share.route.on(share.broker.clone()), share.last_seen.as_deref()))
    }

    /// The queues that an ordered topic's producers choose from, as `broker:count;…`.
    pub fn ordered_queues(&self, topic: &str) -> Option<String> {
        let shares = self.of(topic);
        shares.iter().find(|share| share.route.is_ordered)?;
        let writable = shares.iter().filter(|share| share.is_writable());
        let list: Vec<_> =
            writable.map(|share| format!("{}:{}", share.broker, share.route.write_queues)).collect();
        (!list.is_empty()).then(|| list.join(";"))
    }

    pub fn topics(&self, is_chosen: impl Fn(&str) -> bool) -> Vec<SmolStr> {
        let counts = |share: &Share| !share.is_absent() && is_chosen(&share.broker);
        let topics = self.topics.iter().filter(|(_, shares)| shares.iter().any(counts));
        topics.map(|(topic, _)| topic.clone()).collect()
    }

    fn of(&self, topic: &str) -> &[Share] {
        self.topics.get(topic).map_or(&[], |shares| shares)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_takes_changes_but_nothing_new() {
        let mut shares = Shares { count: SHARES_MAX - 2, ..Shares::default() };
        let (broker, route) = ("a".into(), TopicRoute { perm: perm::READ, ..TopicRoute::GONE });
        let accepted = ["x", "y", "z", "x"].map(|topic| shares.set(topic.into(), &broker, route).is_ok());
        assert_eq!(accepted, [true, true, false, true]);
        shares.set("x".into(), &broker, TopicRoute::GONE).unwrap();
        shares.set("z".into(), &broker, route).unwrap();
        shares.withdraw(BrokerData { name: broker, ..BrokerData::default() });
        assert_eq!((shares.count, shares.topics.len()), (SHARES_MAX - 2, 0));
    }
}
