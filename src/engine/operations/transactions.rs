//! Deciding transactions, cancelling timers, and asking producers about what is undecided.

use crate::broker::budget;
use crate::engine::shard::{FateAnswer, Supplied, Trigger, Visit, Want};
use crate::engine::{Credit, Shard};
use crate::model::limits::{FETCH_BYTES_MAX, LISTING_MAX};
use crate::model::{Error, ErrorCode, Fate, Name, Result, Ticket, Transaction};
use crate::store::log::Loaded;
use std::rc::Rc;

const PAGE_BYTES: usize = 1 << 20;

impl Shard {
    /// Delivers or drops what is parked under `ticket`, unless that has been decided, and calls `done` with its
    /// fate once that is committed.
    pub fn resolve(
        self: &Rc<Self>,
        ticket: Ticket,
        deliver: bool,
        done: impl FnOnce(Result<Fate>) + 'static,
    ) {
        self.call(
            self.owner(ticket.queue),
            move |owner, answer| owner.decide_fate(ticket, deliver, answer),
            done,
        );
    }

    /// As [`Self::resolve`], if `ticket` is that of a transaction of these `producers`, or with none, of a timer.
    pub fn resolve_own(
        self: &Rc<Self>,
        producers: Option<Name>,
        ticket: Ticket,
        deliver: bool,
        done: impl FnOnce(Result<Fate>) + 'static,
    ) {
        let work = move |owner: &Rc<Self>, answer: FateAnswer| {
            if owner.state.borrow().producers_of(ticket).is_none_or(|own| own == producers.as_ref()) {
                return owner.decide_fate(ticket, deliver, answer);
            }
            let what = producers.map_or("a timer".into(), |group| format!("a transaction of group {group}"));
            answer.send(
                owner,
                Err(Error::new(
                    ErrorCode::Invalid,
                    format!("what waits under ticket {ticket} is not {what}"),
                )),
            );
        };
        self.call(self.owner(ticket.queue), work, done);
    }

    fn decide_fate(&self, ticket: Ticket, deliver: bool, answer: FateAnswer) {
        match self.decide(|state, log| state.resolve(ticket, deliver, log)).transpose() {
            Some(known) => answer.send(self, known),
            None => self.awaiting_fate.borrow_mut().entry(ticket.position).or_default().push(answer),
        }
    }

    /// Takes transactions that are due for a check, for a producer that `is_there` to be asked.
    pub async fn checks(
        self: &Rc<Self>,
        producers: Name,
        (count_max, wait_ms): (u32, u32),
        is_there: impl Fn() -> Result<()>,
        reader: &Rc<Credit>,
    ) -> Result<Vec<Transaction>> {
        let count_max = count_max.clamp(1, LISTING_MAX) as usize;
        let want = || is_there().and(self.group(&producers)).map(|_| Want::Checks(producers.clone()));
        let visit = async |owner, visit| {
            let (_room, producers) = (self.room_for_reply(reader, FETCH_BYTES_MAX).await, producers.clone());
            is_there()?;
            self.ask(owner, async move |owner| owner.supply_checks(producers, count_max, visit).await).await
        };
        Ok(self.poll_owners(wait_ms, want, visit).await?.unwrap_or_default())
    }

    async fn supply_checks(
        self: Rc<Self>,
        producers: Name,
        count_max: usize,
        visit: Visit,
    ) -> Result<Supplied<Vec<Transaction>>> {
        let spots = self.state.borrow_mut().take_unasked(&producers, count_max, PAGE_BYTES);
        let (records, now) = (self.read_spots(&spots).await, self.now());
        let found = records.into_iter().filter_map(|(position, record)| {
            self.decide(|state, log| state.check(position, record.is_ok(), now, log)).then_some(())?;
            self.transaction(position, record.ok()?).map(|it| Transaction { checks: it.checks + 1, ..it })
        });
        let found = Some(Vec::from_iter(found)).filter(|found| !found.is_empty());
        let has_more = self.state.borrow().has_unasked(&producers);
        if !has_more {
            self.watch(Trigger::Producers(producers), &visit);
        }
        if found.is_some() {
            self.committed().await?;
        }
        Ok(Supplied { found, has_more })
    }

    /// The first undecided transactions after the position `after`, of one producers' group or of all.
    pub async fn transactions(
        self: &Rc<Self>,
        producers: Option<Name>,
        mut after: u64,
        count_max: u32,
    ) -> Result<Vec<Transaction>> {
        // All of a page may be decided while it is read, and an empty one means the end.
        loop {
            match self
                .transaction_page(producers.clone(), after, count_max.clamp(1, LISTING_MAX) as usize)
                .await?
            {
                (found, Some(last)) if found.is_empty() => after = last,
                (found, _) => return Ok(found),
            }
        }
    }

    /// Also returns the last position that it looked at.
    async fn transaction_page(
        self: &Rc<Self>,
        producers: Option<Name>,
        after: u64,
        count_max: usize,
    ) -> Result<(Vec<Transaction>, Option<u64>)> {
        let list = async move |owner: Rc<Self>| {
            let spots = owner.state.borrow().undecided(producers.as_ref(), after, count_max, PAGE_BYTES);
            Ok(spots.into_iter().map(|spot| (spot, owner.number)).collect::<Vec<_>>())
        };
        // Each shard lists a page's worth, so the first page's worth of them all leaves none out.
        let (mut spots, mut fits) = (self.on_every_shard(list).await?.concat(), budget(PAGE_BYTES));
        spots.sort_unstable_by_key(|(spot, _)| spot.position);
        spots.truncate(count_max);
        spots.retain(|(spot, _)| fits(spot.size as usize));
        let last = spots.last().map(|(spot, _)| spot.position);
        let read = async move |owner: Rc<Self>| {
            let own = Vec::from_iter(
                spots.iter().filter(|(_, shard)| *shard == owner.number).map(|(spot, _)| *spot),
            );
            let records = owner.read_spots(&own).await.into_iter();
            records
                .filter(|(_, record)| {
                    !record.as_ref().is_err_and(|error| error.code() == crate::model::ErrorCode::Expired)
                })
                .map(|(position, record)| Ok(owner.transaction(position, record?)))
                .collect::<Result<Vec<_>>>()
        };
        let mut found = Vec::from_iter(self.on_every_shard(read).await?.into_iter().flatten().flatten());
        found.sort_unstable_by_key(|transaction| transaction.ticket.position);
        Ok((found, last))
    }

    fn transaction(&self, position: u64, Loaded { fact, messages }: Loaded) -> Option<Transaction> {
        self.state.borrow().transaction(position, fact.contents()?.stored_at, messages)
    }
}
