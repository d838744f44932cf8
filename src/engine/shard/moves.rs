//! Moving messages, which means reading them first: out of their wait, and out of a queue that they failed in.

use super::{Read, Shard};
use crate::broker::{Failure, Log, Need, Now, State};
use crate::model::{Batch, Error, FoundPlace, QueueId, Result, StoredBatch};
use crate::runtime;
use std::{collections::VecDeque, ops::Range, rc::Rc, time::Duration};

/// Reads of due records run ahead of their release, this many of this size.
const RELEASE_BYTES: usize = 1 << 20;
const RELEASE_READS_MAX: usize = 4;
/// After a record could not be released.
const RELEASE_PAUSE: Duration = Duration::from_secs(10);
/// One decision moves at most this much, so that it fits a frame with an origin on each message.
const MOVE_MESSAGES_MAX: u32 = 128;
const MOVE_BYTES_MAX: usize = 128 << 10;

impl Shard {
    /// Releases parked records as they come due, for ever. They take their turn with producers' sends.
    pub(super) async fn release_parked(self: Rc<Self>) {
        self.serving().await;
        // A stopping broker still owes the commits that it has taken.
        let takes_due = || !self.is_stopping() && !self.common.is_out_of_space();
        let has_work = || self.state.borrow().has_leaving(takes_due());
        let mut reads = VecDeque::new();
        loop {
            if reads.is_empty() {
                self.chores.until(has_work).await;
                self.admission.ready().await;
            }
            while reads.len() < RELEASE_READS_MAX && self.admission.is_ready() && has_work() {
                let (spots, shard) =
                    (self.state.borrow_mut().take_leaving(RELEASE_BYTES, takes_due()), self.clone());
                let memory = self.admission.take(spots.iter().map(|spot| spot.size as usize).sum());
                reads
                    .push_back(runtime::spawn_local(async move { (shard.read_spots(&spots).await, memory) }));
            }
            let Some(read) = reads.pop_front() else { continue };
            let (records, memory) = read.await;
            let records = records.into_iter().filter_map(|(position, record)| {
                record
                    .map(|record| (position, record.messages))
                    .map_err(|error| self.try_later(position, &error))
                    .ok()
            });
            self.release(records.collect()).await;
            self.after_commit(move |_| drop(memory));
            // Lets the writer have these while the next are prepared.
            runtime::yield_now().await;
        }
    }

    async fn release(self: &Rc<Self>, records: Vec<(u64, Batch)>) {
        let ((abandoned, released), now) = (self.state.borrow().sort_leaving(records), self.now());
        for (queue, records) in released {
            let mut rest = &records[..];
            while !rest.is_empty() {
                rest = self.decide(|state, log| state.release(queue, rest, now.wall, log));
            }
        }
        for (position, messages) in abandoned {
            let abandoned =
                self.providing(|state, now, log| state.abandon(position, &messages, now, log)).await;
            abandoned.unwrap_or_else(|error| self.try_later(position, &error));
        }
    }

    fn try_later(self: &Rc<Self>, position: u64, error: &Error) {
        if self.state.borrow().parked_place(position) == FoundPlace::Dropped {
            return;
        }
        tracing::error!(position, "a parked message stays parked for now: {error}");
        let shard = Rc::downgrade(self);
        let put_back = async move {
            runtime::sleep(RELEASE_PAUSE).await;
            shard.upgrade().inspect(|shard| shard.decide(|state, _| state.put_back(position)));
        };
        runtime::spawn_local(put_back).detach();
    }

    /// Carries each failure out, or else gives its messages back. Does not wait for the commit.
    pub(in crate::engine) async fn fail(self: &Rc<Self>, failures: Vec<Failure>) -> Result<()> {
        let mut result = Ok(());
        for failure in failures {
            let fail = |state: &mut State, stored: &_, now, log: Log| state.fail(&failure, stored, now, log);
            result = result.and(self.move_out(failure.queue, failure.offsets.clone(), fail).await);
            self.decide(|state, _| state.end_failure(failure));
        }
        result
    }

    /// Reads `offsets` of one of this shard's queues, and has `decide` move them, a few at a time.
    pub(in crate::engine) async fn move_out(
        self: &Rc<Self>,
        queue: QueueId,
        mut offsets: Range<u64>,
        mut decide: impl FnMut(&mut State, &StoredBatch, Now, Log) -> Result<(), Need>,
    ) -> Result<()> {
        while offsets.start < offsets.end.min(self.state.borrow().end(queue)) {
            self.admission.ready().await;
            let read = Read::of(offsets.clone(), u32::MAX, RELEASE_BYTES as u32);
            let fetched = self.read_anywhere(queue, &read).await?;
            offsets.start = fetched.next_offset;
            let memory =
                self.admission.take(fetched.batches.iter().map(|batch| batch.messages.bytes().len()).sum());
            for mut rest in fetched.batches {
                while rest.messages.count() > 0 {
                    let few = rest.split_front(MOVE_MESSAGES_MAX, MOVE_BYTES_MAX);
                    self.providing(|state, now, log| decide(state, &few, now, log)).await?;
                }
            }
            self.after_commit(move |_| drop(memory));
        }
        Ok(())
    }

    /// Makes a decision, after adding to the catalog whatever it says that it needs.
    pub(in crate::engine) async fn providing(
        self: &Rc<Self>,
        mut decide: impl FnMut(&mut State, Now, Log) -> Result<(), Need>,
    ) -> Result<()> {
        while let Err(need) = self.decide(|state, log| decide(state, self.now(), log)) {
            self.change_settings(move |catalog| catalog.provide(need)).await?;
        }
        Ok(())
    }
}
