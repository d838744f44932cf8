//! Long polls for what any shard may have: messages to lease, and transactions to check.
//!
//! A shard remembers which owners had nothing for its requests, and each of those tells it once when that may
//! have changed. So a quiet poll costs no hop, and a new message wakes one probe and not one for each waiter.

use super::{Awaited, Shard};
use crate::hashing::{HashMap, HashSet};
use crate::model::limits::FETCH_WAIT_MS_MAX;
use crate::model::{Error, GroupId, MemberId, Name, Result, TopicId};
use crate::runtime;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Requests with equal wants can take the same things.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Want {
    /// The member is 0 unless the group is ordered, where a queue may be kept for one member.
    Leases {
        group: GroupId,
        topic: TopicId,
        member: MemberId,
    },
    Checks(Name),
}

/// What may bring new supply.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Trigger {
    Topic(TopicId),
    Producers(Name),
}

/// A request's visit to one owner.
#[derive(Clone)]
pub struct Visit {
    pub want: Want,
    pub caller: usize,
    /// Rises with each visit, so that the owner can serve its queues in turn.
    pub turn: usize,
}

/// An owner's answer. Unless it `has_more`, it has called [`Shard::watch`].
pub struct Supplied<T> {
    pub found: Option<T>,
    pub has_more: bool,
}

#[derive(Default)]
pub struct Supplies {
    /// As a caller.
    markets: RefCell<HashMap<Want, Rc<Market>>>,
    /// As an owner: which shards to tell.
    watchers: RefCell<HashMap<Trigger, HashSet<(Want, usize)>>>,
}

struct Market {
    /// By shard.
    sources: Vec<Cell<Source>>,
    next: Cell<usize>,
}

#[derive(Clone, Copy, Default)]
struct Source {
    is_dry: bool,
    /// Whether its last answer had more, so that several requests may visit it at once.
    is_flowing: bool,
    visitors: u32,
    visits: usize,
    notices: u64,
}

impl Market {
    fn notice(&self, owner: usize) {
        self.sources[owner].update(|it| Source { is_dry: false, notices: it.notices + 1, ..it });
    }

    fn choose(&self, is_eager: bool) -> Option<usize> {
        let mut owners = (0..self.sources.len()).map(|step| (self.next.get() + step) % self.sources.len());
        let is_open =
            |source: Source| !source.is_dry && (is_eager || source.is_flowing || source.visitors == 0);
        owners.find(|owner| is_open(self.sources[*owner].get())).inspect(|owner| self.next.set(owner + 1))
    }
}

impl Shard {
    /// Visits owners until one has something or the wait is over. `want` is asked before each visit, and ends
    /// the poll by failing. With no wait, every owner is visited, whatever is remembered of it.
    pub(in crate::engine) async fn poll_owners<T>(
        &self,
        wait_ms: u32,
        want: impl Fn() -> Result<Want>,
        visit: impl AsyncFn(usize, Visit) -> Result<Supplied<T>>,
    ) -> Result<Option<T>> {
        let (deadline, is_eager) = (Self::deadline(wait_ms), wait_ms == 0);
        if is_eager {
            let market = self.market(&want()?);
            (0..self.common.shards).for_each(|owner| market.notice(owner));
        }
        loop {
            let want = want()?;
            let market = self.market(&want);
            let Some(owner) = market.choose(is_eager) else {
                if runtime::now() >= deadline {
                    return Ok(None);
                }
                self.hold(Awaited::Supply(want), deadline).await?;
                continue;
            };
            let (source, before) = (&market.sources[owner], market.sources[owner].get());
            source.set(Source { visitors: before.visitors + 1, visits: before.visits + 1, ..before });
            let supplied =
                visit(owner, Visit { want: want.clone(), caller: self.number, turn: before.visits }).await;
            let (has_more, after) =
                (supplied.as_ref().map_or(true, |supplied| supplied.has_more), source.get());
            let is_dry = !has_more && after.notices == before.notices;
            source.set(Source { is_dry, is_flowing: has_more, visitors: after.visitors - 1, ..after });
            if !is_dry {
                self.held.release(&Awaited::Supply(want));
            }
            match supplied?.found {
                Some(found) => return Ok(Some(found)),
                None if !is_eager && runtime::now() >= deadline => return Ok(None),
                None if has_more => runtime::yield_now().await,
                None => {}
            }
        }
    }

    pub(in crate::engine) fn deadline(wait_ms: u32) -> Instant {
        runtime::now() + Duration::from_millis(wait_ms.min(FETCH_WAIT_MS_MAX).into())
    }

    /// Waits until `awaited` may have changed, or until `deadline`.
    pub(in crate::engine) async fn hold(&self, awaited: Awaited, deadline: Instant) -> Result<()> {
        if self.held.count() >= self.common.sizes.held_requests {
            let what = "requests waiting on one shard (more --memory allows more)";
            return Err(Error::over_limit(what, self.held.count() + 1, self.common.sizes.held_requests));
        }
        if !self.is_stopping() {
            self.held.hold(awaited, deadline).await;
        }
        if self.is_stopping() { Err(Self::refusal_when_stopping()) } else { Ok(()) }
    }

    fn market(&self, want: &Want) -> Rc<Market> {
        let source = |_| Source { visits: fastrand::u16(..).into(), ..Source::default() }.into();
        let new = || Market {
            sources: (0..self.common.shards).map(source).collect(),
            next: fastrand::usize(..256).into(),
        };
        self.supplies.markets.borrow_mut().entry(want.clone()).or_insert_with(|| new().into()).clone()
    }

    /// Tells the visit's caller when `trigger` next fires here.
    pub(in crate::engine) fn watch(&self, trigger: Trigger, visit: &Visit) {
        self.supplies
            .watchers
            .borrow_mut()
            .entry(trigger)
            .or_default()
            .insert((visit.want.clone(), visit.caller));
    }

    #[inline]
    pub(super) fn fire(&self, trigger: Trigger) {
        if self.supplies.watchers.borrow().is_empty() {
            return;
        }
        let (watchers, owner) = (self.supplies.watchers.borrow_mut().remove(&trigger), self.number);
        for (want, caller) in watchers.into_iter().flatten() {
            let notice = move |caller: &Self| {
                caller.supplies.markets.borrow().get(&want).inspect(|market| market.notice(owner));
                caller.held.release(&Awaited::Supply(want));
            };
            if caller == owner {
                notice(self);
            } else {
                self.to_peers[caller].push(Box::new(move |caller| notice(caller)));
            }
        }
    }

    /// As an owner, forgets the callers that had these wants.
    pub(in crate::engine) fn unwatch(&self, wanted: impl Fn(&Want) -> bool) {
        self.supplies.watchers.borrow_mut().retain(|_, watchers| {
            watchers.retain(|(want, _)| !wanted(want));
            !watchers.is_empty()
        });
    }

    /// Forgets what is known of these wants, and has the requests that wait for them look again.
    pub(in crate::engine) fn forget_supply(&self, wanted: impl Fn(&Want) -> bool) {
        self.supplies.markets.borrow_mut().retain(|want, _| !wanted(want));
        self.held.release_if(|awaited| matches!(awaited, Awaited::Supply(want) if wanted(want)));
    }
}
