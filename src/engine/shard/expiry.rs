//! Expiring this shard's queues, which means looking their oldest records up first.

use super::Shard;
use crate::broker::{Cut, Passed, Scope};
use crate::model::{QueueId, Result, Timestamp, TopicId};
use crate::runtime;
use crate::store::index::{Entry, Extent, Target};
use std::{collections::BTreeMap, rc::Rc, time::Duration};

const TICK: Duration = Duration::from_millis(250);
/// How many queues expire in one commit.
const QUEUES_AT_ONCE: usize = 1024;
/// How much of a queue one lookup covers: at first, and at most.
const LOOKUP_BYTES: (u64, u64) = (256 << 10, 4 << 20);

impl Shard {
    /// Expires what passes its age, for ever.
    pub(super) async fn expire_by_age(self: Rc<Self>) {
        self.serving().await;
        while !self.is_stopping() {
            let (turn, now) = (self.expiring.lock().await, self.now().earlier());
            let (due, parked) = {
                let state = self.state.borrow();
                (state.due_reviews(now, QUEUES_AT_ONCE), state.aged_parked(now))
            };
            self.drop_parked(&parked);
            _ = self.expire(&due).await;
            due.iter().for_each(|(queue, _)| self.state.borrow_mut().plan_review(*queue, now));
            drop(turn);
            // Releases that were paused for lack of space may go on.
            self.follow_up();
            runtime::sleep(if due.len() == QUEUES_AT_ONCE { Duration::ZERO } else { TICK }).await;
        }
    }

    /// A position that nothing in `scope` which may expire lies before, if there is any such thing.
    pub(in crate::engine) fn first_expirable(&self, scope: Scope) -> Option<u64> {
        let (state, everything) = (self.state.borrow(), Cut { position: u64::MAX, time: Timestamp(0) });
        let queues = state.expirable_in(scope, everything).into_iter().map(|(position, _)| position);
        queues
            .chain(state.droppable(scope).map(|(_, (position, _))| position))
            .filter(|it| *it < u64::MAX)
            .min()
    }

    /// Expires what may be of `scope` before `position`, and returns what that took in the log.
    pub(in crate::engine) async fn expire_before(&self, scope: Scope, position: u64) -> Result<u64> {
        let (_turn, cut) = (self.expiring.lock().await, Cut { position, time: Timestamp(0) });
        let (queues, parked) = {
            let state = self.state.borrow();
            let parked = state.droppable(scope).filter(|(_, (first, _))| *first < position);
            let queues = state.expirable_in(scope, cut).into_iter().map(|(_, queue)| (queue, cut));
            (Vec::from_iter(queues), parked.map(|(topic, _)| (topic.id, cut)).collect())
        };
        let mut bytes = self.drop_parked(&parked);
        for some in queues.chunks(QUEUES_AT_ONCE) {
            bytes += self.expire(some).await?;
        }
        self.committed().await.map(|()| bytes)
    }

    /// Expires all that these queues have, and returns how many messages each had.
    pub(in crate::engine) async fn purge_queues(
        &self,
        queues: impl Iterator<Item = QueueId>,
    ) -> Result<Vec<u64>> {
        let _turn = self.expiring.lock().await;
        let purge = |queue| self.decide(|state, log| state.purge(queue, self.applied_to.get(), log));
        let counts = queues.map(purge).collect();
        self.committed().await.map(|()| counts)
    }

    fn drop_parked(&self, cuts: &BTreeMap<TopicId, Cut>) -> u64 {
        let found = self.state.borrow_mut().find_parked(cuts);
        found
            .into_iter()
            .map(|(queue, parked)| self.decide(|state, log| state.drop_parked(queue, parked, log)))
            .sum()
    }

    /// Returns, once that is applied, what the records took.
    async fn expire(&self, cuts: &[(QueueId, Cut)]) -> Result<u64> {
        let (mut cuts, mut fronts, mut bytes) = (cuts.to_vec(), Vec::new(), 0);
        // As the runs have them.
        cuts.sort_unstable_by_key(|(queue, _)| *queue);
        for (queue, cut) in cuts {
            // A queue whose index cannot be read stays as it is. The cause has been logged.
            let Ok((passed, next)) = self.pass(queue, cut).await else { continue };
            if passed.bytes > 0 && self.decide_for(false, |state, log| state.expire(queue, passed, log)) {
                bytes += passed.bytes;
            }
            fronts.extend(next.map(|next| (queue, next)));
        }
        if bytes > 0 {
            self.committed().await?;
        }
        fronts.into_iter().for_each(|(queue, next)| self.state.borrow_mut().note_oldest(queue, next));
        Ok(bytes)
    }

    /// The queue's first records that `cut` takes, and the one after them.
    async fn pass(&self, queue: QueueId, cut: Cut) -> Result<(Passed, Option<Entry>)> {
        let (mut passed, mut bytes_min) = (Passed::default(), LOOKUP_BYTES.0);
        let Some(mut offsets) = self.state.borrow().expirable(queue, cut) else { return Ok((passed, None)) };
        loop {
            let extent = Extent { bytes_min, ..Extent::ONE_RECORD };
            let entries = self.locate(queue, Target::Offset(offsets.start), extent).await?;
            let taken = entries.iter().take_while(|entry| cut.takes(entry, offsets.end)).count();
            entries[..taken].iter().for_each(|entry| passed.add(entry));
            runtime::yield_if_needed().await;
            match entries.last().filter(|_| taken == entries.len()) {
                Some(last) => {
                    (offsets.start, bytes_min) = (last.end_offset(), LOOKUP_BYTES.1.min(2 * bytes_min))
                }
                None => return Ok((passed, entries.get(taken).copied())),
            }
        }
    }
}
