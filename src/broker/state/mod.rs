//! All that one shard knows. Each file here holds one kind of decision.

mod apply;
mod expiring;
mod failing;
mod holding;
mod leasing;
mod offsets;
mod pulling;
mod releasing;
mod saved;
mod sending;
mod sending_back;
mod statistics;

pub use apply::{Audience, Changed};
pub use expiring::{Cut, Passed, Scope};
pub use failing::{Failure, Terms};
pub use holding::Holder;
pub use leasing::{Ask, POPPERS, Pick};
pub use offsets::{Backlog, Move};
pub use saved::{Holdings, is_readable};
pub use sending::{Accepted, Send};

use super::catalog::Catalog;
use super::once::OnceKeys;
use super::parked::ParkedSet;
use super::progress::Progress;
use super::queue::Queue;
use super::{Log, Mark, Rosters, Rules};
use crate::hashing::HashMap;
use crate::model::{Error, ErrorCode, Fate, GroupId, Name, QueueId, Result, Timestamp, TopicId};
use crate::store::fact::{Fact, Front, Setting, Wait};
use crate::store::index::{KeyRow, Place, Target, owner};
use crate::store::record::{Body, Spot};
use releasing::Half;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// The shard that decides every setting, mints every id and keeps the rosters.
pub const SETTINGS_SHARD: usize = 0;

/// The catalog, and the queues that this shard owns.
#[derive(Debug)]
pub struct State {
    shard: usize,
    shards: usize,
    rules: Rules,
    started_at: Timestamp,
    /// Until [`Self::open`], facts come from a replay and nothing is decided.
    is_open: bool,
    catalog: Catalog,
    /// The catalog with its pending settings. Only [`SETTINGS_SHARD`] has one.
    planned: Option<Catalog>,
    pub rosters: Rosters,
    /// A queue that has never had a message or a reader is absent.
    queues: HashMap<QueueId, Queue>,
    /// The open generation's part of the key index.
    keys: Vec<KeyRow>,
    once: OnceKeys,
    /// When to look at which progress, for leases and waits that have ended.
    alarms: BTreeSet<(Timestamp, GroupId, QueueId)>,

    parked: ParkedSet,
    /// How many messages are parked.
    parked_counts: HashMap<Wait, u64>,
    /// The positions of the records that are due, and of those that a commit awaits, which go first.
    due: VecDeque<u64>,
    committed: VecDeque<u64>,
    /// The undecided transactions, by position; and by producers' group, those that are due for a check.
    halves: BTreeMap<u64, Half>,
    unasked: HashMap<Name, BTreeSet<u64>>,
    /// What became of the latest timers and transactions, oldest first.
    fates: VecDeque<(u64, Fate)>,

    /// What each topic's records take in the log, what they all do, and what those took that have gone.
    held: HashMap<TopicId, holding::Held>,
    held_bytes: u64,
    freed_bytes: u64,
    /// When to look at which queue, for messages that are past their age.
    reviews: BTreeSet<(Timestamp, QueueId)>,
    /// Set while the records before a snapshot are being indexed.
    reindexing: Option<Box<saved::Reindexing>>,

    pub news: News,
}

/// What decisions and facts have left for the shard to act on.
#[derive(Debug, Default)]
pub struct News {
    /// Topics in which a group may be able to lease again.
    pub topics: Vec<TopicId>,
    /// Producers' groups that have transactions to be asked about.
    pub producers: Vec<Name>,
    /// For the writer's schedule, and the positions to take off it.
    pub marks: Vec<Mark>,
    pub unmarks: Vec<u64>,
    /// Timers and transactions that have ended, by position.
    pub fates: Vec<(u64, Fate)>,
    /// Leases that have lapsed.
    pub lapses: Vec<Failure>,
}

impl State {
    pub fn new(shard: usize, shards: usize, rules: Rules, started_at: Timestamp) -> Self {
        Self {
            shard,
            shards,
            rules,
            started_at,
            is_open: false,
            catalog: Catalog::default(),
            planned: None,
            rosters: Rosters::new(started_at),
            queues: HashMap::default(),
            keys: Vec::new(),
            once: OnceKeys::default(),
            alarms: BTreeSet::new(),
            parked: ParkedSet::new(0),
            parked_counts: HashMap::default(),
            due: VecDeque::new(),
            committed: VecDeque::new(),
            halves: BTreeMap::new(),
            unasked: HashMap::default(),
            fates: VecDeque::new(),
            held: HashMap::default(),
            held_bytes: 0,
            freed_bytes: 0,
            reviews: BTreeSet::new(),
            reindexing: None,
            news: News::default(),
        }
    }

    /// Ends the replay: from now on it decides, starting from the applied state.
    pub fn open(&mut self, now: Timestamp) {
        self.is_open = true;
        for (id, queue) in &mut self.queues {
            queue.open();
            for (group, progress) in &mut queue.groups {
                progress.open(now);
                progress.alarm = progress.next_deadline(now);
                self.alarms.extend(progress.alarm.map(|alarm| (alarm, *group, *id)));
            }
        }
        Vec::from_iter(self.queues.keys().copied())
            .into_iter()
            .for_each(|id| self.plan_review(id, Timestamp(0)));
        let marks = self.parked.iter().map(|(ticket, it)| Mark {
            due: it.due,
            position: ticket.position,
            wait: it.wait,
        });
        self.news = News { marks: marks.collect(), ..News::default() };
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The offset after the queue's newest message.
    pub fn end(&self, queue: QueueId) -> u64 {
        self.queues.get(&queue).map_or(0, Queue::end)
    }

    /// Where the queue begins.
    pub fn front(&self, queue: QueueId) -> Front {
        self.queues.get(&queue).map(|queue| queue.index.front()).unwrap_or_default()
    }

    pub fn last_stored_at(&self, queue: QueueId) -> Timestamp {
        self.queues.get(&queue).map_or(Timestamp(0), |queue| queue.index.end().1)
    }

    pub fn record_bytes_max(&self, queue: QueueId) -> u32 {
        self.queues.get(&queue).map_or(0, |queue| queue.index.record_bytes_max())
    }

    pub fn find(&self, queue: QueueId, target: Target) -> Place<'_> {
        self.queues.get(&queue).map_or(Place::Recent(&[]), |queue| queue.index.find(target))
    }

    /// The records of the open generation that have an id or a key with this hash, in log order.
    pub fn find_hash(&self, hash: u32) -> Vec<Spot> {
        self.keys.iter().filter(|row| row.hash == hash).map(KeyRow::spot).collect()
    }

    /// Logs the settings that `decide` picks, seeing every setting decided before.
    pub fn change_settings<S: IntoIterator<Item = Setting>, T>(
        &mut self,
        decide: impl FnOnce(&Catalog, &mut Rosters) -> Result<(S, T)>,
        log: Log,
    ) -> Result<T> {
        assert_eq!(self.shard, SETTINGS_SHARD);
        let planned = self.planned.get_or_insert_with(|| self.catalog.clone());
        let (settings, value) = decide(planned, &mut self.rosters)?;
        let (settings, is_full) =
            (Vec::from_iter(settings), planned.memory_bytes(self.shards) >= self.rules.catalog_bytes_max);
        if is_full && settings.iter().any(|setting| planned.is_growth(setting)) {
            return Err(Error::new(
                ErrorCode::Full,
                "the broker has as many topics, queues and groups as --memory allows",
            ));
        }
        for setting in settings {
            planned.apply(&setting);
            log(&Fact::Setting(setting), Body::default());
        }
        Ok(value)
    }

    #[inline]
    fn owns(&self, queue: QueueId) -> bool {
        owner(queue, self.shards) == self.shard
    }

    #[inline]
    fn open_queue(&mut self, queue: QueueId) -> Result<&mut Queue> {
        use std::collections::hash_map::Entry::{Occupied, Vacant};
        match self.queues.entry(queue) {
            Occupied(known) => Ok(known.into_mut()),
            Vacant(new) => {
                assert_eq!(owner(queue, self.shards), self.shard, "only its owner may touch a queue");
                super::check_queue(self.catalog.topic_by_id(queue.topic)?, queue.index)?;
                Ok(new.insert(Queue::default()))
            }
        }
    }

    fn progress(&self, group: GroupId, queue: QueueId) -> Option<&Progress> {
        self.queues.get(&queue)?.groups.get(&group).map(Box::as_ref)
    }

    fn progress_mut(&mut self, group: GroupId, queue: QueueId) -> Option<&mut Progress> {
        self.queues.get_mut(&queue)?.groups.get_mut(&group).map(Box::as_mut)
    }

    /// A group that has no progress in a queue is at its beginning.
    fn open_progress(&mut self, group: GroupId, queue: QueueId) -> Result<&mut Progress> {
        if !self.catalog.has_group(group) {
            return Err(Error::new(ErrorCode::UnknownGroup, "the group was deleted"));
        }
        let queue = self.open_queue(queue)?;
        let start = queue.next_start;
        Ok(queue.groups.entry(group).or_insert_with(|| {
            let mut progress = Box::<Progress>::default();
            progress.pass(start);
            progress
        }))
    }
}

#[cfg(test)]
mod tests;
