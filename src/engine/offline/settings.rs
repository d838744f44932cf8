//! Following the settings through a log, and restating those that later records or the checkpoint show were lost.

use super::Basis;
use super::known::Known;
use crate::model::{GroupId, GroupSettings, Name, Topic, TopicId};
use crate::store::fact::{Group, Setting};
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// What a setting is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Topic(TopicId),
    Group(GroupId),
    Broker,
}

/// A name, and whether it is a topic's. Topics and groups may share one.
pub type Title = (bool, Name);

/// A setting that must, or should, be put back somewhere in `window`.
pub struct Restatement {
    pub setting: Setting,
    pub window: Range<u64>,
    pub basis: Basis,
    /// Whether later records would be misread without it.
    pub is_needed: bool,
}

#[derive(Default)]
struct Life {
    /// The latest, which is never a deletion.
    setting: Option<Setting>,
    is_deleted: bool,
    /// The position of the latest setting that survives.
    since: u64,
    /// The first position that uses more queues than are stated, and the most that any uses.
    lack: Option<(u64, u32)>,
    /// Each count of queues that a surviving setting brought it to, and where. A group counts as one.
    growth: Vec<(u32, u64)>,
}

pub struct Settings {
    start: u64,
    /// Any lower id that the snapshot lacks had been deleted by then.
    first_new_id: u32,
    lives: BTreeMap<Subject, Life>,
    /// Who last had each name.
    holders: HashMap<Title, Subject>,
    /// What groups have called each topic.
    listed: HashMap<TopicId, Name>,
    pub restatements: Vec<Restatement>,
}

impl Subject {
    pub fn of(setting: &Setting) -> Self {
        match *setting {
            Setting::Topic(Topic { id, .. }) | Setting::TopicDeleted(id) => Self::Topic(id),
            Setting::Group(Group { id, .. }) | Setting::GroupDeleted(id) => Self::Group(id),
            Setting::Writable(_) => Self::Broker,
        }
    }

    pub fn id(self) -> u32 {
        match self {
            Self::Topic(TopicId(id)) | Self::Group(GroupId(id)) => id,
            Self::Broker => 0,
        }
    }

    fn deletion(self) -> Option<Setting> {
        match self {
            Self::Topic(id) => Some(Setting::TopicDeleted(id)),
            Self::Group(id) => Some(Setting::GroupDeleted(id)),
            Self::Broker => None,
        }
    }

    /// The setting that makes it, with nothing but defaults.
    fn creation(self, name: Name, queues: u32) -> Setting {
        match self {
            Self::Topic(id) => Setting::Topic(Topic::new(id, name, queues)),
            Self::Group(id) => {
                let (settings, topics, dead_letter_topics) =
                    (GroupSettings::default(), Vec::new(), Vec::new());
                Setting::Group(Group { id, name, settings, topics, dead_letter_topics })
            }
            Self::Broker => Setting::Writable(true),
        }
    }
}

pub fn title(setting: &Setting) -> Option<Title> {
    match setting {
        Setting::Topic(topic) => Some((true, topic.name.clone())),
        Setting::Group(group) => Some((false, group.name.clone())),
        _ => None,
    }
}

/// How many queues the setting gives its subject. A group counts as one.
pub fn queues(setting: &Setting) -> u32 {
    match setting {
        Setting::Topic(topic) => topic.queues,
        Setting::Group(_) => 1,
        _ => 0,
    }
}

impl Settings {
    pub fn new(base: &Known) -> Self {
        let (stated, (lives, holders, listed, restatements)) = (base.settings(), Default::default());
        let first_new_id = stated.keys().map(|subject| subject.id() + 1).max().unwrap_or(1);
        let mut settings = Self { start: base.position, first_new_id, lives, holders, listed, restatements };
        stated.into_values().for_each(|setting| settings.note(&setting, 0));
        settings
    }

    /// Its name, if it has ever had one.
    pub fn title(&self, subject: Subject) -> Option<Title> {
        self.lives.get(&subject)?.setting.as_ref().and_then(title)
    }

    pub fn is_deleted(&self, subject: Subject) -> bool {
        self.lives.get(&subject).is_none_or(|life| life.is_deleted)
    }

    /// The position of the first surviving setting that gives it this many queues.
    pub fn stated_at(&self, subject: Subject, queues: u32) -> Option<u64> {
        self.lives
            .get(&subject)?
            .growth
            .iter()
            .find(|(count, _)| *count >= queues)
            .map(|(_, position)| *position)
    }

    /// Notes that the record at `position` takes `subject` to have this many `queues`, and tells whether a replay
    /// will heed that record. Only one that `follows_damage` can show that a setting was lost.
    pub fn note_use(&mut self, subject: Subject, count: u32, position: u64, follows_damage: bool) -> bool {
        let may_be_lost = follows_damage && subject.id() >= self.first_new_id;
        let life =
            self.lives.entry(subject).or_insert_with(|| Life { is_deleted: !may_be_lost, ..Life::default() });
        if life.is_deleted || life.setting.as_ref().map_or(0, queues) >= count {
            return !life.is_deleted;
        }
        if follows_damage {
            let (_, most) = life.lack.get_or_insert((position, count));
            *most = count.max(*most);
        }
        follows_damage
    }

    /// Notes a setting that survives.
    pub fn note(&mut self, setting: &Setting, position: u64) {
        let subject = Subject::of(setting);
        self.supply(subject, Some((setting, Basis::LaterRecords)));
        self.adopt(setting, position);
        let life = self.lives.entry(subject).or_default();
        life.since = position;
        if life.growth.last().map_or(0, |(count, _)| *count) < queues(setting) {
            life.growth.push((queues(setting), position));
        }
    }

    /// Restates whatever the checkpoint has otherwise than the records before it.
    pub fn compare(&mut self, checkpoint: &Known) {
        let (stated, position) = (checkpoint.settings(), checkpoint.position);
        let gone =
            self.lives.iter().filter(|(subject, life)| !life.is_deleted && !stated.contains_key(subject));
        for deletion in Vec::from_iter(gone.filter_map(|(subject, _)| subject.deletion())) {
            self.supply(Subject::of(&deletion), None);
            self.restate(deletion, position, Basis::Checkpoint, true);
        }
        for (subject, setting) in stated {
            self.note_use(subject, queues(&setting), position, true);
            self.supply(subject, Some((&setting, Basis::Checkpoint)));
            if self.lives[&subject].setting.as_ref() != Some(&setting) {
                self.restate(setting, position, Basis::Checkpoint, false);
            }
        }
    }

    /// Restates all that is still lacking at the log's end.
    pub fn finish(&mut self) {
        Vec::from_iter(self.lives.keys().copied()).into_iter().for_each(|subject| self.supply(subject, None));
    }

    /// If records have used more than is stated of `subject`, restates the least that they need. That is no larger
    /// than what was lost, so there is room for it.
    fn supply(&mut self, subject: Subject, later: Option<(&Setting, Basis)>) {
        let Some(life) = self.lives.get_mut(&subject) else { return };
        let Some((before, count)) = life.lack.take() else { return };
        let (count, known) =
            (count.max(later.map_or(0, |(setting, _)| queues(setting))), life.setting.clone());
        let named = later.and_then(|(setting, basis)| Some((title(setting)?.1, basis)));
        let (setting, basis) = match (known, named) {
            (Some(Setting::Topic(topic)), named) => (
                Setting::Topic(Topic { queues: count, ..topic }),
                named.map_or(Basis::LaterRecords, |(_, basis)| basis),
            ),
            (_, named) => {
                let (name, basis) = named.unwrap_or_else(|| self.name_for(subject));
                (subject.creation(name, count), basis)
            }
        };
        self.restate(setting, before, basis, true);
    }

    /// A name that nothing else has had, for a subject of which no setting survives.
    fn name_for(&self, subject: Subject) -> (Name, Basis) {
        let (is_topic, id) = (matches!(subject, Subject::Topic(_)), subject.id());
        let listed = self.listed.get(&TopicId(id)).map(|name| (name.clone(), Basis::LaterRecords));
        let made_up = (0..).filter_map(|count| format!("lost-{id}{}", "_".repeat(count)).parse().ok());
        let mut names = listed.into_iter().chain(made_up.map(|name| (name, Basis::MadeUp)));
        names
            .find(|(name, _)| !self.holders.contains_key(&(is_topic, name.clone())))
            .expect("the names never end")
    }

    fn restate(&mut self, setting: Setting, before: u64, basis: Basis, is_needed: bool) {
        let since = |subject: &Subject| self.lives.get(subject).map_or(0, |life| life.since);
        let namesake = title(&setting).and_then(|title| self.holders.get(&title)).map_or(0, since);
        let window = self.start.max(namesake).max(since(&Subject::of(&setting)))..before;
        self.adopt(&setting, before);
        self.restatements.push(Restatement { setting, window, basis, is_needed });
    }

    fn adopt(&mut self, setting: &Setting, position: u64) {
        let (subject, title) = (Subject::of(setting), title(setting));
        let former = title.as_ref().and_then(|title| self.holders.get(title)).copied();
        // A name passes on only after a deletion.
        let undeleted = former.filter(|former| *former != subject && !self.is_deleted(*former));
        if let Some(deletion) = undeleted.and_then(Subject::deletion) {
            self.supply(Subject::of(&deletion), None);
            self.restate(deletion, position, Basis::LaterRecords, true);
        }
        self.holders.extend(title.map(|title| (title, subject)));
        if let Setting::Group(group) = setting {
            self.listed.extend(group.topics.iter().map(|listing| (listing.first_id, listing.topic.clone())));
        }
        let life = self.lives.entry(subject).or_default();
        life.is_deleted = subject.deletion().as_ref() == Some(setting);
        if !life.is_deleted {
            life.setting = Some(setting.clone());
        }
    }
}
