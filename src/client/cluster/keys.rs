//! Which broker a key belongs to.
//!
//! A route cannot say: it loses a broker that is down, and its keys would move. So the set of brokers is a
//! label of the topic, on every broker that has it, and only an operator changes it.

use crate::client::BrokerName;
use crate::model::{Topic, TopicChange};
use std::collections::BTreeSet;

const LABEL: &str = "ringmq.key-brokers";

/// The brokers that a topic's keys are divided among. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyBrokers {
    /// Rises with each change, so that a broker which missed one cannot undo it.
    pub generation: u64,
    pub brokers: BTreeSet<BrokerName>,
}

impl KeyBrokers {
    pub fn of(topic: &Topic) -> Option<Self> {
        let (generation, names) = topic.labels.get(LABEL)?.split_once(':')?;
        let brokers = names.split(',').map(|name| name.parse().ok()).collect::<Option<_>>()?;
        Some(Self { generation: generation.parse().ok()?, brokers })
    }

    pub fn change(&self) -> TopicChange {
        let value = format!("{}:{}", self.generation, self.names());
        TopicChange::Label { name: LABEL.into(), value: Some(value) }
    }

    pub fn names(&self) -> String {
        BrokerName::join(self.brokers.iter().copied())
    }

    /// Rendezvous hashing, by which adding or removing a broker moves only that broker's keys.
    pub fn pick(&self, key: &str) -> BrokerName {
        let key = u64::from(crc32fast::hash(key.as_bytes()));
        let weight =
            |name: &&BrokerName| mix(u64::from(crc32fast::hash(name.as_str().as_bytes())) << 32 | key);
        *self.brokers.iter().max_by_key(weight).expect("there is at least one")
    }
}

/// SplitMix64's finaliser. The bare CRC also picks the queue, so it would leave some queues without keys.
fn mix(bits: u64) -> u64 {
    let bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ bits >> 31
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::queue_for_key;

    fn among(names: &[&str]) -> KeyBrokers {
        KeyBrokers { generation: 1, brokers: names.iter().map(|name| name.parse().unwrap()).collect() }
    }

    #[test]
    fn keys_reach_every_queue_and_a_new_broker_takes_only_its_own() {
        let (two, three) = (among(&["a", "b"]), among(&["a", "b", "c"]));
        let keys = Vec::from_iter((0..600).map(|number| format!("order-{number}")));
        assert_eq!(BTreeSet::from_iter(keys.iter().map(|it| (two.pick(it), queue_for_key(it, 8)))).len(), 16);
        let moved = Vec::from_iter(keys.iter().filter(|key| two.pick(key) != three.pick(key)));
        assert!((150..250).contains(&moved.len()) && moved.iter().all(|it| three.pick(it).as_str() == "c"));
    }

    #[test]
    fn the_hash_is_the_documented_one() {
        // SplitMix64's first output for the seed 0.
        assert_eq!(mix(0x9E37_79B9_7F4A_7C15), 0xE220_A839_7B1D_CDAF);
    }
}
