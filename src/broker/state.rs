//! All that one shard knows.

use super::catalog::{Catalog, SavedCatalog};
use super::queue::{Move, Queue, SavedQueue};
use super::streams::Streams;
use crate::model::codec::{Encode, Reader, encoded};
use crate::model::{Error, ErrorCode, GroupId, QueueId, Result, Sequence, Timestamp, TopicId};
use crate::store::index::{Entry, Place, Target, owner};
use crate::store::record::{Body, Fact, Setting, Stamp};
use bytes::Bytes;
use foldhash::HashMap;

/// The shard that decides every setting and mints every id.
pub const SETTINGS_SHARD: usize = 0;

/// The shards that apply a fact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    One(usize),
    All,
}

impl Audience {
    pub fn of(fact: &Fact, shards: usize) -> Self {
        match fact {
            Fact::Messages(Stamp { queue, .. }) | Fact::Progress { queue, .. } => {
                Self::One(owner(*queue, shards))
            }
            Fact::Setting(_) => Self::All,
        }
    }

    pub fn shards(self, shards: usize) -> std::ops::Range<usize> {
        match self {
            Self::One(shard) => shard..shard + 1,
            Self::All => 0..shards,
        }
    }
}

/// What an applied fact means to a waiting reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Changed {
    Nothing,
    Queue(QueueId),
    Topic(TopicId),
}

/// The catalog, and the queues that this shard owns.
#[derive(Debug)]
pub struct State {
    shard: usize,
    shards: usize,
    catalog: Catalog,
    /// The catalog with its pending settings. Only [`SETTINGS_SHARD`] has one.
    planned: Option<Catalog>,
    /// A queue that has never had a message or a reader is absent.
    queues: HashMap<QueueId, Queue>,
}

encoded! {
    struct Saved {
        catalog: SavedCatalog,
        queues: Vec<(QueueId, SavedQueue)>,
    }
}

impl State {
    pub fn new(shard: usize, shards: usize) -> Self {
        let (catalog, queues) = Default::default();
        Self { shard, shards, catalog, planned: None, queues }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The offset after the queue's newest message.
    pub fn end(&self, queue: QueueId) -> u64 {
        self.queues.get(&queue).map_or(0, Queue::end)
    }

    pub fn record_bytes_max(&self, queue: QueueId) -> u32 {
        self.queues.get(&queue).map_or(0, |queue| queue.index.record_bytes_max)
    }

    pub fn find(&self, queue: QueueId, target: Target) -> Place<'_> {
        self.queues.get(&queue).map_or(Place::Recent(&[]), |queue| queue.index.find(target))
    }

    pub fn progress(&self, group: GroupId, queue: QueueId) -> Option<u64> {
        self.queues.get(&queue)?.progress(group)
    }

    /// The group's progress in each of this shard's queues where it has any.
    pub fn progress_of(&self, group: GroupId) -> impl Iterator<Item = (QueueId, u64)> {
        self.queues.iter().filter_map(move |(id, queue)| Some((*id, queue.progress(group)?)))
    }

    /// Gives a batch its offsets, passes its records to `log`, and returns its first offset. A resend
    /// logs nothing and gets the original's.
    pub fn append(
        &mut self,
        queue: QueueId,
        mut sequence: Sequence,
        bodies: impl AsRef<[Body]> + IntoIterator<Item = Body>,
        now: Timestamp,
        mut log: impl FnMut(&Fact, Body),
    ) -> Result<u64> {
        let count = bodies.as_ref().iter().map(|body| body.count).sum();
        let open = self.open_queue(queue)?;
        if let Some(original) = open.streams.check(sequence, count)? {
            return Ok(original);
        }
        let (start, stored_at) = open.assign(count, now);
        let whole = Stamp { queue, first_offset: start, count, stored_at, tags: 0, sequence };
        open.streams.note(&whole);
        let mut first_offset = start;
        for body in bodies {
            let Body { count, tags, .. } = body;
            log(&Fact::Messages(Stamp { first_offset, count, tags, sequence, ..whole }), body);
            first_offset += u64::from(count);
            sequence.first = sequence.first.wrapping_add(count.into());
            sequence.unanswered = sequence.unanswered.saturating_add(count);
        }
        Ok(start)
    }

    /// Refuses an offset past the queue's end.
    pub fn check_offset(&self, queue: QueueId, offset: u64) -> Result<()> {
        let (topic, end) = (&self.catalog.topic_by_id(queue.topic)?.name, self.end(queue));
        if offset > end {
            let message =
                format!("offset {offset} is past the end of {topic}'s queue {}, which is {end}", queue.index);
            return Err(Error::new(ErrorCode::Invalid, message));
        }
        Ok(())
    }

    /// The fact that moves the group to `offset`, or none if nothing would change.
    pub fn move_progress(
        &mut self,
        group: GroupId,
        queue: QueueId,
        offset: u64,
        how: Move,
    ) -> Result<Option<Fact>> {
        if !self.catalog.has_group(group) {
            return Err(Error::new(ErrorCode::UnknownGroup, "the group was deleted"));
        }
        self.check_offset(queue, offset)?;
        let changes = self.open_queue(queue)?.move_progress(group, offset, how);
        Ok(changes.then_some(Fact::Progress { group, queue, offset }))
    }

    /// The fact for the setting that `decide` picks, seeing every setting decided before.
    pub fn change_setting(
        &mut self,
        decide: impl FnOnce(&Catalog) -> Result<Option<Setting>>,
    ) -> Result<Option<Fact>> {
        assert_eq!(self.shard, SETTINGS_SHARD);
        let planned = self.planned.get_or_insert_with(|| self.catalog.clone());
        Ok(decide(planned)?.inspect(|setting| planned.apply(setting)).map(Fact::Setting))
    }

    fn open_queue(&mut self, queue: QueueId) -> Result<&mut Queue> {
        use std::collections::hash_map::Entry::{Occupied, Vacant};
        match self.queues.entry(queue) {
            Occupied(known) => Ok(known.into_mut()),
            Vacant(new) => {
                assert_eq!(owner(queue, self.shards), self.shard, "only its owner may touch a queue");
                self.catalog.topic_by_id(queue.topic).map(|_| new.insert(Queue::default()))
            }
        }
    }

    /// Applies the committed record of `size` bytes at `position`.
    ///
    /// A fact about a topic or group that is gone is dropped: its owner decided it before it saw the
    /// deletion, so it counts as having happened just before.
    pub fn apply(&mut self, fact: &Fact, position: u64, size: usize) -> Changed {
        match fact {
            Fact::Messages(stamp) => {
                let Ok(queue) = self.open_queue(stamp.queue) else { return Changed::Nothing };
                if queue.apply_messages(Entry::new(stamp, position, size)) {
                    queue.streams.note(stamp);
                }
                Changed::Queue(stamp.queue)
            }
            Fact::Progress { group, queue, offset } => {
                if self.catalog.has_group(*group)
                    && let Ok(queue) = self.open_queue(*queue)
                {
                    queue.apply_progress(*group, *offset);
                }
                Changed::Nothing
            }
            Fact::Setting(setting) => self.apply_setting(setting),
        }
    }

    fn apply_setting(&mut self, setting: &Setting) -> Changed {
        let changed = match *setting {
            Setting::Topic(ref topic) if self.catalog.has_topic(topic.id) => Changed::Topic(topic.id),
            Setting::Topic(_) | Setting::Group { .. } => Changed::Nothing,
            Setting::TopicDeleted(topic) => {
                let queues = self.catalog.topic_by_id(topic).map_or(0, |topic| topic.queues);
                (0..queues).for_each(|index| _ = self.queues.remove(&QueueId { topic, index }));
                Changed::Topic(topic)
            }
            Setting::GroupDeleted(group) => {
                self.queues.values_mut().for_each(|queue| queue.remove_group(group));
                Changed::Nothing
            }
        };
        self.catalog.apply(setting);
        changed
    }

    /// Ends `generation`. Returns its index entries, sorted by queue, and the applied state.
    pub fn checkpoint(&mut self, generation: u32, streams_max: usize) -> (Vec<(QueueId, Vec<Entry>)>, Bytes) {
        let sealed = self.queues.iter_mut().map(|(id, queue)| (*id, queue.index.seal(generation)));
        let mut sealed: Vec<_> = sealed.filter(|(_, entries)| !entries.is_empty()).collect();
        sealed.sort_unstable_by_key(|(id, _)| *id);
        let since = Streams::keep_since(self.queues.values().map(|queue| &queue.streams), streams_max);
        self.queues.values_mut().for_each(|queue| queue.streams.forget_before(since));
        let saved = Saved {
            catalog: if self.shard == SETTINGS_SHARD { self.catalog.save() } else { SavedCatalog::default() },
            queues: self.queues.iter().map(|(id, queue)| (*id, queue.save())).collect(),
        };
        (sealed, saved.encoded())
    }

    /// Takes its own queues from the states that any number of shards saved.
    pub fn restore(&mut self, parts: &[Bytes]) {
        let owns = |queue: QueueId| owner(queue, self.shards) == self.shard;
        for (shard, part) in parts.iter().enumerate() {
            let saved: Saved =
                Reader::new(part).read_last().expect("the checkpoint passed its version and checksum");
            if shard == SETTINGS_SHARD {
                self.catalog = Catalog::restore(saved.catalog);
            }
            let queues = saved.queues.into_iter().filter(|(id, _)| owns(*id));
            self.queues.extend(queues.map(|(id, queue)| (id, Queue::restore(queue))));
        }
    }
}

#[cfg(test)]
mod tests;
