//! Consumers that keep their own place in a queue: what they commit, how they learn of a reset, and their locks.

use super::{Move, State};
use crate::broker::{Log, Now};
use crate::model::{Error, ErrorCode, GroupId, MemberId, QueueId, Result, Timestamp};

/// RocketMQ's clients renew a lock every 20 s, and trust it for 30.
const LOCK_MS: u32 = 60_000;
/// A group that starts at the end still reads all of a queue whose first message is this new.
const YOUNG_QUEUE_MS: u64 = 10 * 60 * 1000;

impl State {
    /// Takes a pull from `offset`, and the place that it commits. Returns where the consumer must read instead,
    /// if the group was reset. Until one pulls from there, none is believed: its place is from before.
    pub fn pull(
        &mut self,
        group: GroupId,
        queue: QueueId,
        offset: u64,
        commit: Option<u64>,
        log: Log,
    ) -> Result<Option<u64>> {
        let known = self.catalog.group_by_id(group)?;
        if known.settings.paused {
            return Err(Error::new(ErrorCode::Closed, format!("group {} is paused", known.name)));
        }
        let mut progress = self.progress_mut(group, queue);
        progress.iter_mut().for_each(|progress| progress.pulled_to = offset);
        if let Some(progress) = progress.filter(|progress| progress.is_reset_unheard) {
            progress.is_reset_unheard = offset != progress.latest.watermark();
            return Ok(progress.is_reset_unheard.then(|| progress.latest.watermark()));
        }
        // A place that cannot be taken is no reason to refuse the read, which may correct it.
        commit.into_iter().for_each(|place| {
            _ = self.move_group(group, queue, place, Move::Pulled { may_rewind: false }, log)
        });
        Ok(None)
    }

    /// Whether a group that is to start at the end should read this queue whole: it is empty or young, or was
    /// made after the group. So a consumer that starts along with its producer misses nothing.
    pub fn is_new_to(
        &self,
        group: GroupId,
        queue: QueueId,
        first_stored_at: Option<Timestamp>,
        now: Timestamp,
    ) -> Result<bool> {
        let (group, topic) = (self.catalog.group_by_id(group)?, self.catalog.topic_by_id(queue.topic)?);
        let is_added = group.listing(&topic.name).is_some_and(|listing| queue.index >= listing.first_queues);
        Ok(topic.id.0 > group.id.0
            || is_added
            || (self.front(queue).offset == 0
                && first_stored_at.is_none_or(|first| now < first.after(YOUNG_QUEUE_MS))))
    }

    /// Gives `holder` the queue for a while longer, unless another has it. The holder is logged, so that a restart
    /// of the broker does not let a second one in.
    pub fn lock(
        &mut self,
        group: GroupId,
        queue: QueueId,
        holder: MemberId,
        now: Now,
        log: Log,
    ) -> Result<bool> {
        let progress = self.open_progress(group, queue)?;
        if !progress.is_idle()
            || (progress.latest.head.holder != holder && now.steady < progress.reserved_until)
        {
            return Ok(false);
        }
        self.note_holder(group, queue, holder, LOCK_MS, log);
        let until = now.steady.after(LOCK_MS.into());
        self.open_progress(group, queue)?.reserved_until = until;
        self.set_alarm(group, queue, until);
        Ok(true)
    }

    pub fn unlock(&mut self, group: GroupId, queue: QueueId, holder: MemberId, log: Log) {
        if self.progress(group, queue).is_some_and(|progress| progress.latest.head.holder == holder) {
            self.note_holder(group, queue, MemberId(0), 0, log);
            self.news.topics.push(queue.topic);
        }
    }

    /// Whether any of this shard's queues is locked for the group.
    pub fn has_lock(&self, group: GroupId, now: Timestamp) -> bool {
        let listings = self.catalog.group_by_id(group).into_iter().flat_map(|group| &group.topics);
        let topics = listings.filter_map(|listing| self.catalog.topic(&listing.topic).ok());
        let mut queues = topics.flat_map(|topic| self.queues_of(group, topic.id).unwrap_or_default());
        queues.any(|queue| self.progress(group, queue).is_some_and(|progress| now < progress.reserved_until))
    }
}
