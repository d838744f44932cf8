//! The catalog's groups, and the topics that their failed messages go through.

use super::{Catalog, check_wait, within};
use crate::model::limits::{GROUP_NAME_BYTES_MAX, GROUP_TOPICS_MAX, GROUPS_MAX, WAITS_MAX};
use crate::model::{
    DEAD_LETTER_TOPIC_PREFIX, Error, ErrorCode, Filter, GroupChange, GroupId, GroupSettings, Name, QueueId,
    RETRY_TOPIC_PREFIX, Result, Topic,
};
use crate::store::fact::{Group, Listing, Setting};
use std::rc::Rc;

/// The group whose progress in a dead-letter topic is what has been redriven or purged. It always exists.
pub const OPERATOR: GroupId = GroupId(0);

/// What must be added to the catalog before a message can be moved. Such topics are made on first use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    Group(Name),
    /// The group must list the topic.
    Listing {
        group: GroupId,
        topic: Name,
    },
    Queues {
        topic: Name,
        count: u32,
    },
}

pub fn retry_topic_name(group: &Name) -> Name {
    prefixed(RETRY_TOPIC_PREFIX, group)
}

fn prefixed(prefix: &str, group: &Name) -> Name {
    smol_str::format_smolstr!("{prefix}{group}").parse().expect("a group's name leaves room for a prefix")
}

fn check_group_name(name: &Name) -> Result<()> {
    within("bytes in a group's name", name.as_str().len(), GROUP_NAME_BYTES_MAX)
}

impl Group {
    pub fn listing(&self, topic: &Name) -> Option<&Listing> {
        self.topics.iter().find(|listing| listing.topic == *topic)
    }

    pub fn filter(&self, topic: &Name) -> Option<&Filter> {
        self.listing(topic).map(|listing| &listing.filter)
    }

    fn dead_letter_topic(&self) -> Name {
        self.settings
            .dead_letter_topic
            .clone()
            .unwrap_or_else(|| prefixed(DEAD_LETTER_TOPIC_PREFIX, &self.name))
    }

    /// Whether its own retries or dead letters go through `topic`.
    pub fn is_own_topic(&self, topic: &Name) -> bool {
        topic.as_str().strip_prefix(RETRY_TOPIC_PREFIX) == Some(self.name.as_str())
            || *topic == self.dead_letter_topic()
    }

    /// Refuses a group whose failed messages would come round for ever.
    fn check_for_loops(&self) -> Result<()> {
        let (dead_letters, retries) = (self.dead_letter_topic(), retry_topic_name(&self.name));
        let problem = if self.listing(&retries).is_some() {
            "gets its retries with the topics that they came from".into()
        } else if self.listing(&dead_letters).is_some()
            || dead_letters.as_str().starts_with(RETRY_TOPIC_PREFIX)
        {
            format!("would get its dead letters in {dead_letters} again; another group may read them")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorCode::Invalid, format!("group {} {problem}", self.name)))
    }

    /// The numbers of the topic's two queues in the retry topic: for failures, then for suspects. They are
    /// apart so that members of other topics never meet them, and suspects can be leased one by one.
    pub fn retry_queues(&self, topic: &Name) -> Option<[u32; 2]> {
        let place = self.topics.iter().position(|listing| listing.topic == *topic)? as u32;
        Some([2 * place, 2 * place + 1])
    }

    /// The topic that has `queue` among its [`Self::retry_queues`].
    pub fn retried_topic(&self, queue: u32) -> Option<&Name> {
        self.topics.get(queue as usize / 2).map(|listing| &listing.topic)
    }
}

impl Catalog {
    pub fn group(&self, name: &Name) -> Result<&Rc<Group>> {
        let group = self.group_ids.get(name).and_then(|id| self.groups.get(id));
        group.ok_or_else(|| Error::new(ErrorCode::UnknownGroup, format!("there is no group {name}")))
    }

    pub fn group_by_id(&self, id: GroupId) -> Result<&Rc<Group>> {
        self.groups.get(&id).ok_or_else(|| Error::new(ErrorCode::UnknownGroup, "the group was deleted"))
    }

    pub fn has_group(&self, id: GroupId) -> bool {
        id == OPERATOR || self.groups.contains_key(&id)
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.values().map(Rc::as_ref)
    }

    pub(super) fn has_dead_letters(&self, topic: &Name) -> bool {
        topic.as_str().starts_with(DEAD_LETTER_TOPIC_PREFIX) || self.dead_letter_topics.contains(topic)
    }

    /// Those who are owed each of the topic's messages, whether they have been there yet or not.
    pub fn owed(&self, topic: &Name) -> impl Iterator<Item = GroupId> {
        let retrying = topic.as_str().strip_prefix(RETRY_TOPIC_PREFIX);
        let retrying = retrying.and_then(|group| self.group_ids.get(&group.parse::<Name>().ok()?).copied());

        self.readers
            .get(topic)
            .into_iter()
            .flatten()
            .copied()
            .chain(retrying)
            .chain(self.has_dead_letters(topic).then_some(OPERATOR))
    }

    pub fn retry_topic(&self, group: &Group) -> Option<&Topic> {
        self.topics.get(&retry_topic_name(&group.name))
    }

    /// What the retry topic lacks to have queues for all of the group's topics, or for its first.
    pub fn retries_needed(&self, group: &Group) -> Option<Need> {
        let count = 2 * group.topics.len().max(1) as u32;
        let lacks = self.retry_topic(group).is_none_or(|retries| retries.queues < count);
        lacks.then(|| Need::Queues { topic: retry_topic_name(&group.name), count })
    }

    /// The queue through which the group's failed messages of `topic` come back.
    pub fn retry_queue(&self, group: &Group, topic: &Name, suspect: bool) -> Result<QueueId, Need> {
        let queues = group
            .retry_queues(topic)
            .ok_or_else(|| Need::Listing { group: group.id, topic: topic.clone() })?;
        match self.retry_topic(group).filter(|retries| retries.queues > queues[1]) {
            Some(retries) => Ok(QueueId { topic: retries.id, index: queues[usize::from(suspect)] }),
            None => Err(Need::Queues { topic: retry_topic_name(&group.name), count: queues[1] + 1 }),
        }
    }

    /// Where the group's dead letters from a queue numbered `index` go.
    pub fn dead_letter_queue(&self, group: &Group, index: u32) -> Result<QueueId, Need> {
        let name = group.dead_letter_topic();
        let topic = self.topics.get(&name).ok_or(Need::Queues { topic: name, count: 1 })?;
        Ok(QueueId { topic: topic.id, index: index % topic.queues })
    }

    /// Every topic that may hold the group's dead letters, by id.
    pub fn dead_letter_topics(&self, group: &Group) -> Vec<Topic> {
        let own = prefixed(DEAD_LETTER_TOPIC_PREFIX, &group.name);
        let names = group.dead_letter_topics.iter().chain([&own]);
        let mut topics: Vec<_> = names.filter_map(|name| self.topics.get(name)).cloned().collect();
        topics.sort_unstable_by_key(|topic| topic.id);
        topics.dedup();
        topics
    }

    /// The setting that meets `need`, or none if it is met.
    pub fn provide(&self, need: Need) -> Result<Option<Setting>> {
        match need {
            Need::Group(name) => self.configure_group(name, true, Vec::new()),
            Need::Listing { group, topic } => self.subscribe(group, &topic, None),
            Need::Queues { topic, count } => match self.topics.get(&topic) {
                Some(known) => self.grow_topic(&topic, count.max(known.queues)),
                None => self.new_topic(topic, count).map(Some),
            },
        }
    }

    /// The setting that makes `changes`, and with `create` the group too, or none if nothing would change.
    pub fn configure_group(
        &self,
        name: Name,
        create: bool,
        changes: Vec<GroupChange>,
    ) -> Result<Option<Setting>> {
        let mut group = match self.group(&name) {
            Err(_) if create => {
                check_group_name(&name)?;
                within("groups", self.groups.len() + 1, GROUPS_MAX)?;
                let (id, settings) = (GroupId(self.next_id()?), GroupSettings::default());
                Group { id, name, settings, topics: Vec::new(), dead_letter_topics: Vec::new() }
            }
            known => Group::clone(known?),
        };
        changes.into_iter().try_for_each(|change| change_group(&mut group, change))?;
        self.if_changed(group)
    }

    /// The setting by which the group reads `topic`, with `filter` or else the one that it has.
    pub fn subscribe(
        &self,
        group: GroupId,
        topic: &Name,
        filter: Option<&Filter>,
    ) -> Result<Option<Setting>> {
        let mut group = Group::clone(self.group_by_id(group)?);
        match group.topics.iter_mut().find(|listing| listing.topic == *topic) {
            Some(known) => known.filter = filter.unwrap_or(&known.filter).clone(),
            None => {
                let (Topic { id, queues, .. }, filter) =
                    (self.topic(topic)?, filter.cloned().unwrap_or_default());
                group.topics.push(Listing {
                    topic: topic.clone(),
                    first_id: *id,
                    first_queues: *queues,
                    filter,
                });
            }
        }
        within("topics that one group reads", group.topics.len(), GROUP_TOPICS_MAX)?;
        self.if_changed(group)
    }

    /// The settings that delete the group and its retries. Its dead letters stay.
    pub fn delete_group(&self, name: &Name) -> Result<Vec<Setting>> {
        let group = self.group(name)?;
        let retries = self.retry_topic(group).map(|topic| Setting::TopicDeleted(topic.id));
        Ok(retries.into_iter().chain([Setting::GroupDeleted(group.id)]).collect())
    }

    fn if_changed(&self, group: Group) -> Result<Option<Setting>> {
        group.check_for_loops()?;
        Ok(self.groups.get(&group.id).is_none_or(|known| **known != group).then_some(Setting::Group(group)))
    }
}

fn change_group(group: &mut Group, change: GroupChange) -> Result<()> {
    let settings = &mut group.settings;
    match change {
        GroupChange::RetriesMax(retries_max) => settings.retries_max = retries_max,
        GroupChange::Ordered(ordered) => settings.ordered = ordered,
        GroupChange::Paused(paused) => settings.paused = paused,
        GroupChange::Label { name, value } => settings.labels.set(name, value)?,
        GroupChange::RetryWaitsMs(waits) => {
            within("waits in a retry schedule", waits.len(), WAITS_MAX)?;
            let checked = waits.into_iter().map(|wait| check_wait("milliseconds before a retry", wait));
            settings.retry_waits_ms = checked.collect::<Result<_>>()?;
        }
        GroupChange::DeadLetterTopic(topic) => {
            let former = &mut group.dead_letter_topics;
            former.extend(topic.clone().filter(|topic| !former.contains(topic)));
            within("dead-letter topics that one group has had", former.len(), WAITS_MAX)?;
            settings.dead_letter_topic = topic;
        }
    }
    Ok(())
}
