//! Finding messages by id, key or offset, and following each through its retries.

use super::Located;
use crate::broker::{OPERATOR, budget, check_queue};
use crate::engine::Shard;
use crate::engine::shard::unreadable;
use crate::hashing::HashSet;
use crate::model::limits::{FETCH_BYTES_MAX, LISTING_MAX};
use crate::model::{
    Batch, BatchBuilder, ErrorCode, Found, FoundPlace, GroupId, GroupStanding, Lookup, MessageId,
    MessageView, Origin, QueueId, Result, Standing, StoredBatch, Timestamp, TopicId,
};
use crate::store::fact::{Fact, Group, id_hash, key_hash};
use crate::store::index::{Extent, Generation, RunId, Target};
use crate::store::{log::Loaded, record::Spot};
use std::ops::{Bound, RangeBounds};
use std::{cmp::Reverse, rc::Rc};

/// How many of a hash's records are read at once.
const READ_RECORDS: usize = 16;

#[derive(Clone)]
enum Query {
    Id(MessageId),
    Key(TopicId, String),
    Offset(u64),
    /// The retries and dead letters of the message with this id, which lie after this position.
    Failures(MessageId, u64),
    /// Those that match in the queues of one topic, retries and dead letters too, and were stored in this time.
    Stored(TopicId, Lookup, (Bound<Timestamp>, Bound<Timestamp>)),
}

/// A message in one record.
struct Hit {
    position: u64,
    queue: QueueId,
    place: FoundPlace,
    stored_at: Timestamp,
    id: MessageId,
    origin: Option<Origin>,
    /// Empty for [`Query::Failures`].
    message: Batch,
}

/// One shard's hits, newest first.
struct Hits {
    query: Query,
    found: Vec<Hit>,
    count_max: usize,
    bytes: usize,
    /// Those found, whose parked records need not be found too.
    ids: HashSet<(QueueId, MessageId)>,
}

impl Hits {
    fn new(query: Query, count_max: usize) -> Self {
        Self { query, found: Vec::new(), count_max, bytes: 0, ids: HashSet::default() }
    }

    fn is_full(&self) -> bool {
        self.found.len() >= self.count_max || self.bytes >= FETCH_BYTES_MAX as usize
    }

    fn wants(&self, queue: QueueId, place: FoundPlace, stored_at: Timestamp, message: &MessageView) -> bool {
        let is_stored = matches!(place, FoundPlace::Stored { .. });
        let is_new = || is_stored || place != FoundPlace::Dropped || !self.ids.contains(&(queue, message.id));
        match &self.query {
            Query::Id(id) => message.id == *id && message.origin().is_none() && is_new(),
            Query::Key(topic, key) => queue.topic == *topic && message.keys().any(|it| it == key) && is_new(),
            Query::Stored(topic, lookup, during) => {
                let matches = match lookup {
                    Lookup::Id(id) => message.id == *id,
                    Lookup::Key { key, .. } => message.keys().any(|it| it == key),
                    Lookup::Offset { .. } => false,
                };
                matches && is_stored && queue.topic == *topic && during.contains(&stored_at)
            }
            Query::Offset(offset) => place == FoundPlace::Stored { offset: *offset },
            Query::Failures(id, _) => {
                message.id == *id && message.origin().is_some() && place != FoundPlace::Dropped
            }
        }
    }
}

impl Shard {
    /// The newest messages that match, newest first, each with what every group has done with it.
    pub async fn find(self: &Rc<Self>, lookup: Lookup, count_max: u32) -> Result<Vec<Found>> {
        let count_max = count_max.clamp(1, LISTING_MAX) as usize;
        let hits = match lookup {
            Lookup::Id(id) => self.search_all(Query::Id(id), id_hash(id), count_max).await?,
            Lookup::Key { topic, key } => {
                let hash = key_hash(&key);
                self.search_all(Query::Key(self.topic(&topic)?.id, key), hash, count_max).await?
            }
            Lookup::Offset { topic, queue, offset } => {
                let queue = check_queue(&self.topic(&topic)?, queue)?;
                let read = async move |owner: Rc<Self>| {
                    let entries = owner.locate(queue, Target::Offset(offset), Extent::ONE_RECORD).await?;
                    let (spots, mut hits) = (
                        Vec::from_iter(entries.iter().map(|it| it.spot())),
                        Hits::new(Query::Offset(offset), 1),
                    );
                    owner.gather(&spots, &mut hits).await.map(|()| hits.found)
                };
                self.ask(self.owner(queue), read).await?
            }
        };
        let (mut found, mut fits) = (Vec::new(), budget(FETCH_BYTES_MAX as usize));
        for hit in hits {
            let Ok(topic) =
                self.state.borrow().catalog().topic_by_id(hit.queue.topic).map(|topic| topic.name.clone())
            else {
                continue;
            };
            if !fits(hit.message.bytes().len()) {
                break;
            }
            let mut groups = self.standings(&hit).await?;
            groups.sort_unstable_by(|a, b| a.group.cmp(&b.group));
            let Hit { queue, place, stored_at, message, .. } = hit;
            found.push(Found { topic, queue: queue.index, place, stored_at, message, groups });
        }
        Ok(found)
    }

    /// The newest messages in the topic's queues that have an id or a key and were stored `during`, newest first.
    pub async fn find_in(
        self: &Rc<Self>,
        topic: TopicId,
        lookup: Lookup,
        during: impl RangeBounds<Timestamp>,
        count_max: u32,
    ) -> Result<Vec<Located>> {
        let hash = match &lookup {
            Lookup::Id(id) => id_hash(*id),
            Lookup::Key { key, .. } => key_hash(key),
            Lookup::Offset { .. } => return Ok(Vec::new()),
        };
        let query =
            Query::Stored(topic, lookup, (during.start_bound().cloned(), during.end_bound().cloned()));
        let (hits, mut fits) = (
            self.search_all(query, hash, count_max.clamp(1, LISTING_MAX) as usize).await?,
            budget(FETCH_BYTES_MAX as usize),
        );
        let located =
            hits.into_iter().filter_map(|Hit { position, queue, place, stored_at, message, .. }| {
                let FoundPlace::Stored { offset } = place else { return None };
                let stored = StoredBatch { first_offset: offset, position, stored_at, messages: message };
                fits(stored.messages.bytes().len()).then_some(Located { queue, stored, is_parked: false })
            });
        Ok(located.collect())
    }

    async fn search_all(self: &Rc<Self>, query: Query, hash: u32, count_max: usize) -> Result<Vec<Hit>> {
        let search = async move |shard: Rc<Self>| shard.search(Hits::new(query, count_max), hash).await;
        let mut hits = Vec::from_iter(self.on_every_shard(search).await?.into_iter().flatten());
        hits.sort_by_key(|hit| Reverse(hit.position));
        hits.truncate(count_max);
        Ok(hits)
    }

    /// Goes through the key index of this shard's queues, from the newest generation back.
    async fn search(&self, mut hits: Hits, hash: u32) -> Result<Vec<Hit>> {
        let after = if let Query::Failures(_, position) = hits.query { position } else { 0 };
        let (sealed, recent) = (self.archive.generations(0..=u32::MAX), self.state.borrow().find_hash(hash));
        self.gather(&recent, &mut hits).await?;
        for Generation { number: generation, shards: parts, .. } in
            sealed.into_iter().rev().take_while(|it| it.end > after)
        {
            let mut spots = Vec::new();
            if hits.is_full() {
                break;
            }
            // With another number of shards than now, any part may have this shard's queues.
            for part in (0..parts)
                .filter(|part| parts as usize != self.common.shards || *part as usize == self.number)
            {
                spots.extend(
                    self.archive.find_hash(RunId { generation, part }, hash).await.map_err(unreadable)?,
                );
            }
            spots.sort_unstable_by_key(|spot| spot.position);
            self.gather(&spots, &mut hits).await?;
        }
        Ok(hits.found)
    }

    /// Adds what the records at `spots`, which are in log order, have of this shard's queues.
    async fn gather(&self, spots: &[Spot], hits: &mut Hits) -> Result<()> {
        for few in spots.rchunks(READ_RECORDS) {
            if hits.is_full() {
                break;
            }
            for (position, record) in self.read_spots(few).await.into_iter().rev() {
                match record {
                    Err(error) if error.code() == ErrorCode::Expired => {}
                    record => self.note_hits(position, record?, hits),
                }
            }
        }
        Ok(())
    }

    fn note_hits(&self, position: u64, Loaded { fact, messages }: Loaded, hits: &mut Hits) {
        let state = self.state.borrow();
        let is_own =
            |queue: QueueId| self.owner(queue) == self.number && state.catalog().has_topic(queue.topic);
        let Some(contents) = fact.contents().filter(|contents| is_own(contents.queue)) else { return };
        let (queue, stored_at) = (contents.queue, contents.stored_at);
        // Whether it has expired, or was parked and has left, it may be on disk for a while yet.
        if position < state.front(queue).position && state.parked_place(position) == FoundPlace::Dropped {
            return;
        }
        for (number, view) in Vec::from_iter((0..).zip(messages.iter())).into_iter().rev() {
            let place = match &fact {
                Fact::Messages(stamp) => FoundPlace::Stored { offset: stamp.first_offset + number },
                _ => state.parked_place(position),
            };
            if !hits.is_full() && hits.wants(queue, place, stored_at, &view) {
                let (origin, mut copy) = (view.origin(), BatchBuilder::default());
                if !matches!(hits.query, Query::Failures(..)) {
                    copy.push_copy(&view, origin.as_ref());
                }
                hits.bytes += copy.encoded_len();
                hits.ids.insert((queue, view.id));
                hits.found.push(Hit {
                    position: position + number,
                    queue,
                    place,
                    stored_at,
                    id: view.id,
                    origin,
                    message: copy.finish(),
                });
            }
        }
    }

    async fn standings(self: &Rc<Self>, hit: &Hit) -> Result<Vec<GroupStanding>> {
        let FoundPlace::Stored { offset } = hit.place else { return Ok(Vec::new()) };
        let topic = self.state.borrow().catalog().topic_by_id(hit.queue.topic)?.name.clone();
        let readers = Vec::from_iter(
            self.state.borrow().catalog().groups().filter(|it| it.filter(&topic).is_some()).cloned(),
        );
        let (mut standings, mut failures) = (Vec::new(), None);
        for group in readers {
            let (mut standing, mut attempts, mut error) = self.standing(group.id, hit.queue, offset).await?;
            if standing == Standing::Acked {
                if failures.is_none() && self.has_failures(&group) {
                    let query = Query::Failures(hit.id, hit.position);
                    failures = Some(self.search_all(query, id_hash(hit.id), LISTING_MAX as usize).await?);
                }
                let is_of_it = |origin: &&Origin| {
                    (&origin.group, &origin.topic, origin.queue, origin.offset)
                        == (&group.name, &topic, hit.queue.index, offset)
                };
                let mut copies = failures
                    .iter()
                    .flatten()
                    .filter_map(|copy| Some((copy, copy.origin.as_ref().filter(is_of_it)?)));
                if let Some((copy, origin)) = copies.next() {
                    (standing, attempts, error) =
                        (self.standing_on_copy(&group, copy).await?, origin.attempts, origin.error.clone());
                } else if hit
                    .message
                    .iter()
                    .any(|view| group.filter(&topic).is_some_and(|filter| !filter.selects(&view)))
                {
                    standing = Standing::Filtered;
                }
            }
            standings.push(GroupStanding { group: group.name, standing, attempts, error });
        }
        Ok(standings)
    }

    fn has_failures(&self, group: &Group) -> bool {
        let state = self.state.borrow();
        state.catalog().retry_topic(group).is_some() || !state.catalog().dead_letter_topics(group).is_empty()
    }

    async fn standing_on_copy(self: &Rc<Self>, group: &Group, copy: &Hit) -> Result<Standing> {
        let is_retry = self
            .state
            .borrow()
            .catalog()
            .retry_topic(group)
            .is_some_and(|topic| topic.id == copy.queue.topic);
        Ok(match copy.place {
            FoundPlace::Scheduled { due, .. } if is_retry => Standing::Retrying { until: due },
            FoundPlace::Stored { offset } if is_retry => self.standing(group.id, copy.queue, offset).await?.0,
            FoundPlace::Stored { offset }
                if self.standing(OPERATOR, copy.queue, offset).await?.0 == Standing::Acked =>
            {
                Standing::Purged
            }
            _ => Standing::Dead,
        })
    }

    async fn standing(
        self: &Rc<Self>,
        group: GroupId,
        queue: QueueId,
        offset: u64,
    ) -> Result<(Standing, u32, String)> {
        let look = async move |owner: Rc<Self>| {
            Ok(owner.state.borrow().standing(group, queue, offset, owner.now().steady))
        };
        self.ask(self.owner(queue), look).await
    }
}
