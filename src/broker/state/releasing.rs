//! How a parked record ends: released into its queue, dropped, or, for a transaction, abandoned.
//!
//! Its stage changes when its fate is decided, so the first decision wins. The record that carries the fate
//! out names it, so it is retired by the same append.

use super::{State, failing::Route};
use crate::broker::parked::Stage;
use crate::broker::{Log, Need, Now, budget};
use crate::model::codec::encoded;
use crate::model::{
    Batch, BatchBuilder, Cause, Error, ErrorCode, Fate, FoundPlace, LevelCount, Name, Origin, ParkedCounts,
    QueueId, Result, Ticket, Timestamp, Transaction,
};
use crate::store::fact::{Contents, Fact, Source, Stamp, Wait};
use crate::store::record::{BODY_BYTES_TARGET, Body, Spot};
use std::collections::BTreeMap;

encoded! {
    /// An undecided transaction.
    #[derive(Clone, Debug)]
    pub struct Half {
        pub queue: QueueId,
        pub producers: Name,
        pub checks: u32,
    }
}

/// A parked record's position and messages.
type Leaving = (u64, Batch);

impl State {
    /// Takes the writer's word that these records are due.
    pub fn heed_due(&mut self, positions: Vec<u64>) {
        for position in positions {
            let Some(parked) =
                self.parked.get_mut(position).filter(|parked| parked.stage == Stage::Scheduled)
            else {
                continue;
            };
            let half = self.halves.get(&position).filter(|_| parked.wait == Wait::TRANSACTION);
            parked.stage = match half {
                None => Stage::Leaving,
                Some(half) if half.checks >= self.rules.checks_max => Stage::Abandoning,
                Some(half) => {
                    self.unasked.entry(half.producers.clone()).or_default().insert(position);
                    self.news.producers.push(half.producers.clone());
                    Stage::Checking
                }
            };
            self.due.extend((parked.stage != Stage::Checking).then_some(position));
        }
    }

    /// Commits or rolls back a transaction, or cancels a timer, unless its fate is decided. Returns the fate if
    /// it is known; if not, it will come as news.
    pub fn resolve(&mut self, ticket: Ticket, deliver: bool, log: Log) -> Result<Option<Fate>> {
        let position = ticket.position;
        let Some(parked) = self.parked.get(position).filter(|parked| parked.queue() == ticket.queue) else {
            let known = self.fates.iter().rev().find(|(ended, _)| *ended == position);
            return Ok(Some(known.map_or(Fate::Forgotten, |(_, fate)| *fate)));
        };
        if parked.wait != Wait::TRANSACTION && (deliver || ![Wait::AT, Wait::AFTER].contains(&parked.wait)) {
            let what = if deliver {
                "a transaction, and nothing else can be committed"
            } else {
                "a timer or a transaction"
            };
            return Err(Error::new(ErrorCode::Invalid, format!("ticket {ticket} is not that of {what}")));
        }
        if !self.set_leaving(position) {
            return Ok(None);
        }
        if deliver {
            self.committed.push_back(position);
        } else {
            log(&Fact::Dropped(ticket), Body::default());
        }
        Ok(None)
    }

    /// Marks a parked record's fate as decided, unless it was.
    pub(super) fn set_leaving(&mut self, position: u64) -> bool {
        let Some(parked) = self.parked.get_mut(position).filter(|parked| parked.is_undecided()) else {
            return false;
        };
        match std::mem::replace(&mut parked.stage, Stage::Leaving) {
            Stage::Scheduled => self.news.unmarks.push(position),
            _ => self.stop_asking(position),
        }
        true
    }

    /// What waits under `ticket`, if anything: a transaction of some producers, or with none, something else.
    pub fn producers_of(&self, ticket: Ticket) -> Option<Option<&Name>> {
        self.parked.get(ticket.position)?;
        Some(self.halves.get(&ticket.position).map(|half| &half.producers))
    }

    /// Whether [`Self::take_leaving`] has anything.
    pub fn has_leaving(&self, with_due: bool) -> bool {
        !self.committed.is_empty() || (with_due && !self.due.is_empty())
    }

    /// The next records to read for [`Self::release`], in order: about `bytes_max` of them. Committed
    /// transactions come first, and without `with_due` alone.
    pub fn take_leaving(&mut self, bytes_max: usize, with_due: bool) -> Vec<Spot> {
        let (mut spots, mut bytes) = (Vec::new(), 0);
        while bytes < bytes_max
            && let Some(position) = self.committed.pop_front().or_else(|| self.due.pop_front_if(|_| with_due))
        {
            let spot = self.parked.get(position).map(|parked| parked.spot(position));
            bytes += spot.map_or(0, |spot| spot.size as usize);
            spots.extend(spot);
        }
        self.due.shrink_to(4 * self.due.len().max(1024));
        spots
    }

    /// Puts a record that could not be read back in line.
    pub fn put_back(&mut self, position: u64) {
        self.due.push_back(position);
    }

    /// Sorts records that have been read into those to [`Self::abandon`], and by queue those to [`Self::release`].
    pub fn sort_leaving(&self, read: Vec<Leaving>) -> (Vec<Leaving>, BTreeMap<QueueId, Vec<Leaving>>) {
        let (mut abandoned, mut released) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for record in read {
            match self.parked.get(record.0) {
                Some(parked) if parked.stage == Stage::Abandoning => abandoned.push(record),
                Some(parked) => released.entry(parked.queue()).or_default().push(record),
                None => {}
            }
        }
        (abandoned, released)
    }

    /// Appends the first of `records` to their queue, small ones as one, and returns the rest.
    pub fn release<'a>(
        &mut self,
        queue: QueueId,
        records: &'a [Leaving],
        now: Timestamp,
        log: Log,
    ) -> &'a [Leaving] {
        let Ok(open) = self.open_queue(queue) else { return &[] };
        let mut bytes = 0;
        let fitting = records.iter().take_while(|(_, batch)| {
            bytes += batch.bytes().len();
            bytes <= BODY_BYTES_TARGET
        });
        let (merged, rest) = records.split_at(fitting.count().max(1));
        let batch = match merged {
            [(_, alone)] => alone.clone(),
            _ => {
                let mut all = BatchBuilder::default();
                all.reserve(bytes.min(BODY_BYTES_TARGET));
                merged.iter().for_each(|(_, batch)| all.append(batch));
                all.finish()
            }
        };
        let mut releases = Vec::from_iter(merged.iter().map(|(position, _)| *position));
        for mut body in Body::split(batch) {
            let (first_offset, stored_at) = open.assign(body.count, now);
            let (contents, releases) =
                (Contents::of(&mut body, queue, stored_at), std::mem::take(&mut releases));
            log(&Fact::Messages(Stamp { contents, first_offset, tags: body.tags, releases }), body);
        }
        rest
    }

    /// Makes a transaction that nobody decided a dead letter of its producers' group.
    pub fn abandon(&mut self, position: u64, messages: &Batch, now: Now, log: Log) -> Result<(), Need> {
        let Some(Half { queue, producers, checks }) = self.halves.get(&position).cloned() else {
            return Ok(());
        };
        let Ok(topic) = self.catalog.topic_by_id(queue.topic) else { return Ok(()) };
        let group = self.catalog.group(&producers).map_err(|_| Need::Group(producers.clone()))?;
        let route = Route::at_once(self.catalog.dead_letter_queue(group, queue.index)?, now);
        let (cause, error) = (Cause::Abandoned, "no producer decided the transaction".into());
        let topic = topic.name.clone();
        let origin = Origin {
            topic,
            queue: queue.index,
            offset: 0,
            position,
            group: producers,
            attempts: checks,
            due: now.wall,
            cause,
            error,
        };
        let mut copies = BatchBuilder::default();
        messages.iter().for_each(|message| copies.push_copy(&message, Some(&origin)));
        route.park(copies.finish(), Source::Transaction(Ticket { queue, position }), now.wall, log);
        Ok(())
    }

    pub fn has_unasked(&self, producers: &Name) -> bool {
        self.unasked.contains_key(producers)
    }

    /// Takes the transactions that a producer is to be asked about. Each must go to [`Self::check`].
    pub fn take_unasked(&mut self, producers: &Name, count_max: usize, bytes_max: usize) -> Vec<Spot> {
        let spots = self.spots(self.unasked.get(producers).into_iter().flatten(), count_max, bytes_max);
        spots.iter().for_each(|spot| self.stop_asking(spot.position));
        spots
    }

    /// Schedules a transaction's next check, and counts this one if it `is_sent`. Returns whether it is undecided.
    pub fn check(&mut self, position: u64, is_sent: bool, now: Now, log: Log) -> bool {
        let is_undecided = self.parked.get(position).is_some_and(|parked| parked.stage == Stage::Checking);
        let Some(half) = self.halves.get(&position).filter(|_| is_undecided) else { return false };
        let (ticket, checks) = (Ticket { queue: half.queue, position }, half.checks + u32::from(is_sent));
        log(
            &Fact::Checked { ticket, checks, next: now.due_after(self.rules.check_interval_ms) },
            Body::default(),
        );
        true
    }

    pub(super) fn stop_asking(&mut self, position: u64) {
        let Some(Half { producers, .. }) = self.halves.get(&position) else { return };
        if self
            .unasked
            .get_mut(producers)
            .is_some_and(|unasked| unasked.remove(&position) && unasked.is_empty())
        {
            self.unasked.remove(producers);
        }
    }

    /// The first undecided transactions after `position`, of one producers' group or of all.
    pub fn undecided(
        &self,
        producers: Option<&Name>,
        position: u64,
        count_max: usize,
        bytes_max: usize,
    ) -> Vec<Spot> {
        let later = self.halves.range(position.saturating_add(1)..);
        let wanted = later.filter(|(_, half)| producers.is_none_or(|producers| half.producers == *producers));
        self.spots(wanted.map(|(position, _)| position), count_max, bytes_max)
    }

    fn spots<'a>(
        &self,
        positions: impl Iterator<Item = &'a u64>,
        count_max: usize,
        bytes_max: usize,
    ) -> Vec<Spot> {
        let mut fits = budget(bytes_max);
        let spots = positions
            .filter_map(|position| Some(self.parked.get(*position)?.spot(*position)))
            .take(count_max);
        spots.take_while(|spot| fits(spot.size as usize)).collect()
    }

    /// The undecided transaction at `position`, given what its record holds.
    pub fn transaction(&self, position: u64, stored_at: Timestamp, messages: Batch) -> Option<Transaction> {
        let Half { queue, producers, checks } = self.halves.get(&position)?.clone();
        let topic = self.catalog.topic_by_id(queue.topic).ok()?.name.clone();
        Some(Transaction {
            ticket: Ticket { queue, position },
            topic,
            group: producers,
            checks,
            stored_at,
            messages,
        })
    }

    /// How the record that was parked at `position` stands. It is `Dropped` if it has left in any way.
    pub fn parked_place(&self, position: u64) -> FoundPlace {
        self.parked.get(position).map_or(FoundPlace::Dropped, |parked| {
            let ticket = Ticket { queue: parked.queue(), position };
            match parked.wait {
                Wait::TRANSACTION => FoundPlace::Undecided { ticket },
                _ => FoundPlace::Scheduled { ticket, due: parked.due },
            }
        })
    }

    pub fn parked_counts(&self) -> ParkedCounts {
        let count = |wait| self.parked_counts.get(&wait).copied().unwrap_or_default();
        let levels = self.rules.delay_levels_ms.iter().enumerate();
        let levels = Vec::from_iter(
            levels.map(|(index, &wait_ms)| LevelCount { wait_ms, messages: count(Wait::level(index)) }),
        );
        let (retries, transactions) = (count(Wait::RETRY), count(Wait::TRANSACTION));
        // With those of levels that a restart has taken away.
        let all: u64 = self.parked_counts.values().sum();
        let timers = all - retries - transactions - levels.iter().map(|level| level.messages).sum::<u64>();
        ParkedCounts { levels, timers, retries, transactions }
    }
}
