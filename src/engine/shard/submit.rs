//! Handing records to the writer, and waiting for their commit.

use super::{Shard, calls::abandoned};
use crate::broker::{Audience, Log, State};
use crate::engine::links::{Submitted, ToWriter};
use crate::model::{FlushMode, Result};
use crate::store::fact::Fact;
use futures_channel::oneshot;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

/// This shard's submissions, which the writer commits in order, and who waits for them.
#[derive(Default)]
pub struct Pending {
    submitted: Cell<u64>,
    committed: Cell<u64>,
    /// Where the record last logged lies in its submission, and the position of the submission last committed.
    last_record_at: Cell<usize>,
    position: Cell<u64>,
    /// Each with the count of commits that it waits for.
    waiters: RefCell<VecDeque<(u64, Waiter)>>,
}

type Waiter = Box<dyn FnOnce(&Shard)>;

impl Pending {
    pub fn abandon(&self) {
        drop(self.waiters.take());
    }
}

impl Shard {
    /// Lets one request `decide` on the state and log facts, which then commit together or not at all.
    pub(in crate::engine) fn decide<T>(&self, decide: impl FnOnce(&mut State, Log) -> T) -> T {
        self.decide_for(true, decide)
    }

    /// As [`Self::decide`]. Unless the request `is_awaited`, the writer is in no hurry to commit it.
    pub(in crate::engine) fn decide_for<T>(
        &self,
        is_awaited: bool,
        decide: impl FnOnce(&mut State, Log) -> T,
    ) -> T {
        let decided = self.decide_quietly(is_awaited, decide);
        self.follow_up();
        decided
    }

    /// As [`Self::decide_for`], for a decision that leaves no news.
    #[inline]
    pub(in crate::engine) fn decide_quietly<T>(
        &self,
        is_awaited: bool,
        decide: impl FnOnce(&mut State, Log) -> T,
    ) -> T {
        let shared_up_to =
            if self.common.config.flush == FlushMode::PerRequest { 0 } else { self.common.sizes.submission };
        self.to_writer.edit(|mail| {
            let mut first = true;
            let mut log = |fact: &Fact, body| {
                let has_room =
                    matches!(mail.last(), Some(ToWriter::Submit(last)) if last.records.size() < shared_up_to);
                if first && !has_room {
                    mail.push(ToWriter::Submit(Submitted::default()));
                    self.pending.submitted.update(|count| count + 1);
                }
                let Some(ToWriter::Submit(open)) = mail.last_mut() else { unreachable!("one was just made") };
                open.requests += usize::from(std::mem::take(&mut first) && is_awaited);
                let (range, audience) =
                    (open.records.push(fact, body), Audience::of(fact, self.common.shards));
                self.pending.last_record_at.set(range.start);
                if audience != Audience::One(self.number) {
                    open.shared.push((range, audience));
                }
            };
            decide(&mut self.state.borrow_mut(), &mut log)
        })
    }

    /// Runs `then` once all that this shard has decided so far is committed and applied. So a request that
    /// logged nothing, because an earlier one had, is not answered before that one is safe.
    #[inline]
    pub(in crate::engine) fn after_commit(&self, then: impl FnOnce(&Self) + 'static) {
        let Pending { submitted, committed, waiters, .. } = &self.pending;
        if submitted == committed {
            return then(self);
        }
        waiters.borrow_mut().push_back((submitted.get(), Box::new(then)));
    }

    /// Where the record just logged lies in its submission.
    #[inline]
    pub(in crate::engine) fn last_record_at(&self) -> u64 {
        self.pending.last_record_at.get() as u64
    }

    /// For [`Self::after_commit`]: the position of the submission that has just been committed.
    #[inline]
    pub(in crate::engine) fn submission_position(&self) -> u64 {
        self.pending.position.get()
    }

    /// The position of the record just logged, once that is committed and applied.
    pub(in crate::engine) async fn committed_position(&self) -> Result<u64> {
        let (at, (sender, receiver)) = (self.last_record_at(), oneshot::channel());
        self.after_commit(move |shard| _ = sender.send(shard.submission_position() + at));
        receiver.await.map_err(abandoned)
    }

    /// Waits as [`Self::after_commit`] does.
    pub(in crate::engine) async fn committed(&self) -> Result<()> {
        let (sender, receiver) = oneshot::channel();
        self.after_commit(|_| _ = sender.send(()));
        receiver.await.map_err(abandoned)
    }

    pub(super) fn finish_oldest_submission(&self, position: u64) {
        self.pending.position.set(position);
        let Pending { committed, waiters, .. } = &self.pending;
        committed.update(|count| count + 1);
        let next = || waiters.borrow_mut().pop_front_if(|(needed, _)| *needed <= committed.get());
        while let Some((_, waiter)) = next() {
            waiter(self);
        }
    }
}
