//! One broker's topics, in a map that is cheap to copy.

use super::TopicRoute;
use smol_str::SmolStr;
use std::{collections::HashMap, sync::Arc};

const PARTS: usize = 256;

/// Copies share their parts, and a change copies at most its own. So neither a link that takes a copy nor a
/// shard that changes a topic holds the ledger for long.
#[derive(Clone)]
pub struct Routes(Vec<Arc<HashMap<SmolStr, TopicRoute>>>);

impl Routes {
    pub fn get(&self, topic: &str) -> Option<TopicRoute> {
        self.0[part(topic)].get(topic).copied()
    }

    /// `None` deletes the topic. Returns its former route.
    pub fn set(&mut self, topic: SmolStr, route: Option<TopicRoute>) -> Option<TopicRoute> {
        let part = Arc::make_mut(&mut self.0[part(&topic)]);
        match route {
            Some(route) => part.insert(topic, route),
            None => part.remove(&topic),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (SmolStr, TopicRoute)> {
        self.0.iter().flat_map(|part| part.iter()).map(|(topic, route)| (topic.clone(), *route))
    }
}

impl FromIterator<(SmolStr, TopicRoute)> for Routes {
    fn from_iter<I: IntoIterator<Item = (SmolStr, TopicRoute)>>(topics: I) -> Self {
        let mut parts = vec![HashMap::new(); PARTS];
        topics.into_iter().for_each(|(topic, route)| _ = parts[part(&topic)].insert(topic, route));
        Self(parts.into_iter().map(Arc::new).collect())
    }
}

fn part(topic: &str) -> usize {
    crc32fast::hash(topic.as_bytes()) as usize % PARTS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_copies_few_topics_and_leaves_an_earlier_copy_as_it_was() {
        let route = TopicRoute::default();
        let mut routes = Routes::from_iter((0..10_000).map(|number| (format!("t{number}").into(), route)));
        let copy = routes.clone();
        assert_eq!(routes.set("t7".into(), None), Some(route));
        assert_eq!((routes.get("t7"), copy.get("t7")), (None, Some(route)));
        assert_eq!((routes.iter().count(), copy.iter().count()), (9_999, 10_000));
        let copied = routes.0.iter().zip(&copy.0).filter(|(own, other)| !Arc::ptr_eq(own, other));
        assert!((1..100).contains(&copied.map(|(_, part)| part.len()).sum::<usize>()));
    }
}
