//! Which topics and groups exist. Every shard holds a copy, and applies changes in log order.

mod groups;

pub use groups::{Need, OPERATOR, retry_topic_name};

use crate::hashing::HashMap;
use crate::model::codec::{Encode, encoded};
use crate::model::limits::{TOPIC_NAME_BYTES_MAX, TOPIC_QUEUES_MAX, TOPICS_MAX, WAIT_MS_MAX};
use crate::model::{
    Error, ErrorCode, GroupId, Name, QueueId, RETRY_TOPIC_PREFIX, Result, Topic, TopicChange, TopicId,
};
use crate::store::fact::{Group, Listing, Setting};
use std::{collections::BTreeSet, rc::Rc};

/// What a topic or a group takes in each copy besides its text, and what a queue takes once it has been used.
const ENTRY_BYTES: usize = 300;
const QUEUE_BYTES: usize = 300;

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    topics: HashMap<Name, Topic>,
    topic_names: HashMap<TopicId, Name>,
    groups: HashMap<GroupId, Rc<Group>>,
    group_ids: HashMap<Name, GroupId>,
    /// By a topic's name, the groups that list it.
    readers: HashMap<Name, BTreeSet<GroupId>>,
    /// The topics that any group has chosen for its dead letters, which outlast the group.
    dead_letter_topics: BTreeSet<Name>,
    /// The topics that have a size of their own, or drop what is not consumed.
    bounded: BTreeSet<TopicId>,
    /// What one copy takes in memory, roughly, and how many queues its topics have.
    bytes: usize,
    queues: usize,
    is_closed: bool,
    /// The highest id so far. Topics and groups draw from one series.
    last_id: u32,
    /// How many settings have been applied.
    version: u64,
}

encoded! {
    #[derive(Debug, Default)]
    pub struct SavedCatalog {
        settings: Vec<Setting>,
        dead_letter_topics: Vec<Name>,
        last_id: u32,
        version: u64,
    }
}

impl Catalog {
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Whether the broker takes sends at all.
    pub fn is_writable(&self) -> bool {
        !self.is_closed
    }

    pub fn topic(&self, name: &Name) -> Result<&Topic> {
        self.topics
            .get(name)
            .ok_or_else(|| Error::new(ErrorCode::UnknownTopic, format!("there is no topic {name}")))
    }

    /// The topic `name`, if it is still the one that had `id`.
    pub fn same_topic(&self, id: TopicId, name: &Name) -> Result<&Topic> {
        Some(self.topic(name)?).filter(|topic| topic.id == id).ok_or_else(|| {
            Error::new(ErrorCode::UnknownTopic, format!("topic {name} was deleted, and another has its name"))
        })
    }

    pub fn topic_by_id(&self, id: TopicId) -> Result<&Topic> {
        let topic = self.topic_names.get(&id).and_then(|name| self.topics.get(name));
        topic.ok_or_else(|| Error::new(ErrorCode::UnknownTopic, "the topic was deleted"))
    }

    pub fn has_topic(&self, id: TopicId) -> bool {
        self.topic_names.contains_key(&id)
    }

    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics.values()
    }

    /// The topics that have a size of their own, or drop what is not consumed.
    pub fn bounded_topics(&self) -> impl Iterator<Item = &Topic> {
        self.bounded.iter().filter_map(|id| self.topic_by_id(*id).ok())
    }

    /// The setting that makes the topic, or none if `exist_ok` and it exists.
    pub fn create_topic(&self, name: Name, queues: u32, exist_ok: bool) -> Result<Option<Setting>> {
        if let Some(topic) = self.topics.get(&name) {
            let message = format!("topic {name} exists, with {} queues", topic.queues);
            return if exist_ok { Ok(None) } else { Err(Error::new(ErrorCode::TopicExists, message)) };
        }
        within("bytes in a topic's name", name.as_str().len(), TOPIC_NAME_BYTES_MAX)?;
        self.new_topic(name, queues).map(Some)
    }

    fn new_topic(&self, name: Name, queues: u32) -> Result<Setting> {
        within("queues in a topic", queues as usize, TOPIC_QUEUES_MAX as usize)?;
        within("topics", self.topics.len() + 1, TOPICS_MAX)?;
        Ok(Setting::Topic(Topic::new(TopicId(self.next_id()?), name, queues)))
    }

    pub fn configure_topic(&self, name: &Name, changes: &[TopicChange]) -> Result<Option<Setting>> {
        self.change_topic(self.topic(name)?.clone(), changes)
    }

    /// The one setting that makes the topic or grows it to `queues`, if need be, and makes `changes`.
    pub fn define_topic(&self, name: &Name, queues: u32, changes: &[TopicChange]) -> Result<Option<Setting>> {
        let sized = match self.topics.get(name) {
            Some(known) => self.grow_topic(name, queues.max(known.queues))?,
            None => self.create_topic(name.clone(), queues, false)?,
        };
        match sized {
            Some(Setting::Topic(topic)) => self.change_topic(topic, changes),
            _ => self.configure_topic(name, changes),
        }
    }

    fn change_topic(&self, mut topic: Topic, changes: &[TopicChange]) -> Result<Option<Setting>> {
        for change in changes.iter().cloned() {
            match change {
                TopicChange::IdempotencyWindowMs(window_ms) => {
                    topic.idempotency_window_ms =
                        check_wait("milliseconds in an idempotency window", window_ms)?;
                }
                TopicChange::Writable(writable) => topic.writable = writable,
                TopicChange::Readable(readable) => topic.readable = readable,
                TopicChange::RetentionMs(age_ms) => topic.retention.age_ms = age_ms,
                TopicChange::RetentionBytes(bytes) => topic.retention.bytes = bytes,
                TopicChange::DropsUnconsumed(drops) => topic.retention.drops_unconsumed = drops,
                TopicChange::Label { name, value } => topic.labels.set(name, value)?,
            }
        }
        Ok((self.topics.get(&topic.name) != Some(&topic)).then_some(Setting::Topic(topic)))
    }

    pub fn grow_topic(&self, name: &Name, queues: u32) -> Result<Option<Setting>> {
        let topic = self.topic(name)?;
        if queues < topic.queues {
            let message = format!("topic {name} has {} queues, and a topic cannot shrink", topic.queues);
            return Err(Error::new(ErrorCode::Invalid, message));
        }
        within("queues in a topic", queues as usize, TOPIC_QUEUES_MAX as usize)?;
        Ok((queues > topic.queues).then(|| Setting::Topic(Topic { queues, ..topic.clone() })))
    }

    fn next_id(&self) -> Result<u32> {
        within("topics and groups ever made", self.last_id as usize + 1, u32::MAX as usize)?;
        Ok(self.last_id + 1)
    }

    /// What the copies of so many shards and the planned one take, with the queues.
    #[inline]
    pub fn memory_bytes(&self, shards: usize) -> usize {
        self.bytes * (shards + 1) + self.queues * QUEUE_BYTES
    }

    /// Whether `setting` would take more memory, for something that a failed message does not need.
    pub fn is_growth(&self, setting: &Setting) -> bool {
        match setting {
            Setting::Topic(Topic { name, labels, .. }) => {
                // A change of retention is no growth: it may be what frees the disk.
                let has_more_text = self.topics.get(name).is_none_or(|known| known.labels != *labels);
                let ((bytes, queues), before) = (setting.weight(), self.weight_before(setting));
                let is_needed = name.as_str().starts_with(RETRY_TOPIC_PREFIX) || self.has_dead_letters(name);
                ((bytes > before.0 && has_more_text) || queues > before.1) && !is_needed
            }
            Setting::Group(group) => !self.has_group(group.id),
            _ => false,
        }
    }

    /// That of what `setting` replaces or deletes.
    fn weight_before(&self, setting: &Setting) -> (usize, usize) {
        match setting {
            Setting::Topic(Topic { id, .. }) | Setting::TopicDeleted(id) => {
                self.topic_by_id(*id).map_or((0, 0), topic_weight)
            }
            Setting::Group(Group { id, .. }) | Setting::GroupDeleted(id) => {
                self.groups.get(id).map_or((0, 0), |it| group_weight(it))
            }
            Setting::Writable(_) => (0, 0),
        }
    }

    pub fn apply(&mut self, setting: &Setting) {
        self.version += 1;
        let ((bytes, queues), (bytes_before, queues_before)) =
            (setting.weight(), self.weight_before(setting));
        (self.bytes, self.queues) = (self.bytes + bytes - bytes_before, self.queues + queues - queues_before);
        match setting {
            Setting::Topic(topic) => {
                self.last_id = self.last_id.max(topic.id.0);
                match topic.retention.bytes.is_some() || topic.retention.drops_unconsumed {
                    true => self.bounded.insert(topic.id),
                    false => self.bounded.remove(&topic.id),
                };
                self.topic_names.insert(topic.id, topic.name.clone());
                self.topics.insert(topic.name.clone(), topic.clone());
            }
            Setting::Group(group) => {
                self.last_id = self.last_id.max(group.id.0);
                let listed = self.groups.get(&group.id).map_or(0, |known| known.topics.len());
                for listing in group.topics.iter().skip(listed) {
                    self.readers.entry(listing.topic.clone()).or_default().insert(group.id);
                }
                self.dead_letter_topics.extend(group.dead_letter_topics.iter().cloned());
                self.group_ids.insert(group.name.clone(), group.id);
                self.groups.insert(group.id, Rc::new(group.clone()));
            }
            Setting::Writable(writable) => self.is_closed = !writable,
            Setting::TopicDeleted(id) => {
                let Some(name) = self.topic_names.remove(id) else { return };
                self.topics.remove(&name);
                self.bounded.remove(id);
                if self.dead_letter_topics.contains(&name)
                    && !self.groups().any(|it| it.dead_letter_topics.contains(&name))
                {
                    self.dead_letter_topics.remove(&name);
                }
            }
            Setting::GroupDeleted(id) => {
                let Some(group) = self.groups.remove(id) else { return };
                self.group_ids.remove(&group.name);
                for Listing { topic, .. } in &group.topics {
                    if self
                        .readers
                        .get_mut(topic)
                        .is_some_and(|readers| readers.remove(id) && readers.is_empty())
                    {
                        self.readers.remove(topic);
                    }
                }
            }
        }
    }

    pub(super) fn save(&self) -> SavedCatalog {
        let topics = self.topics.values().cloned().map(Setting::Topic);
        let groups = self.groups().map(|group| Setting::Group(group.clone()));
        SavedCatalog {
            settings: topics.chain(groups).chain([Setting::Writable(self.is_writable())]).collect(),
            dead_letter_topics: self.dead_letter_topics.iter().cloned().collect(),
            last_id: self.last_id,
            version: self.version,
        }
    }

    pub(super) fn restore(saved: SavedCatalog) -> Self {
        let mut catalog = Self::default();
        saved.settings.iter().for_each(|setting| catalog.apply(setting));
        catalog.dead_letter_topics.extend(saved.dead_letter_topics);
        Self { last_id: saved.last_id, version: saved.version, ..catalog }
    }
}

impl Setting {
    /// Its bytes in one copy of the catalog, and its queues.
    fn weight(&self) -> (usize, usize) {
        match self {
            Self::Topic(topic) => topic_weight(topic),
            Self::Group(group) => group_weight(group),
            _ => (0, 0),
        }
    }
}

fn topic_weight(topic: &Topic) -> (usize, usize) {
    (ENTRY_BYTES + topic.encoded().len(), topic.queues as usize)
}

fn group_weight(group: &Group) -> (usize, usize) {
    (ENTRY_BYTES + 2 * group.encoded().len(), 0)
}

/// The id of the topic's queue number `index`, if it has one.
pub fn check_queue(topic: &Topic, index: u32) -> Result<QueueId> {
    if index >= topic.queues {
        let message =
            format!("topic {} has queues 0 to {}, and no queue {index}", topic.name, topic.queues - 1);
        return Err(Error::new(ErrorCode::UnknownQueue, message));
    }
    Ok(QueueId { topic: topic.id, index })
}

pub fn check_wait(what: &str, wait_ms: u64) -> Result<u64> {
    within(what, wait_ms as usize, WAIT_MS_MAX as usize).map(|()| wait_ms)
}

pub fn within(what: &str, found: usize, limit: usize) -> Result<()> {
    if found > limit { Err(Error::over_limit(what, found, limit)) } else { Ok(()) }
}
