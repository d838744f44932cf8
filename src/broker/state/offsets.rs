//! A group's place in a queue, as offset consumers and operators move and see it.

use super::State;
use crate::broker::Log;
use crate::broker::progress::{Done, Standing};
use crate::model::{self, Error, ErrorCode, GroupId, MemberId, QueueId, QueueOffset, Result, Timestamp};
use crate::store::fact::{Fact, Finished};
use crate::store::record::Body;
use std::ops::Range;

/// How a request may change a group's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// Only if the group has none.
    First,
    /// By `member`, which read the queue after so many `resets`.
    Forward {
        member: MemberId,
        resets: u32,
    },
    /// By a consumer that is no assignee and knows nothing of resets.
    Pulled {
        may_rewind: bool,
    },
    Reset,
}

/// How far a group is in a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub watermark: u64,
    pub end: u64,
    pub unfinished: u64,
    pub leased: u64,
    pub parked: u64,
    pub lost: u64,
}

impl State {
    /// The group's applied place, if it has one.
    pub fn place(&self, group: GroupId, queue: QueueId) -> Option<QueueOffset> {
        let applied = self.progress(group, queue)?.applied().filter(|applied| applied.is_placed)?;
        Some(QueueOffset { queue: queue.index, offset: applied.watermark(), resets: applied.resets })
    }

    pub fn backlog(&self, group: GroupId, id: QueueId) -> Backlog {
        let Some(queue) = self.queues.get(&id) else { return Backlog::default() };
        let (progress, end) = (queue.groups.get(&group), queue.end());
        let applied = progress.and_then(|progress| progress.applied());
        Backlog {
            watermark: applied.map_or(queue.start(), Done::watermark),
            end,
            unfinished: end - applied.map_or(queue.start(), Done::count),
            leased: progress.map_or(0, |progress| progress.leased_count()),
            parked: queue.parked,
            lost: applied.map_or(0, |applied| applied.lost),
        }
    }

    /// The first offsets from `from` on that the group has not finished, as far as is committed.
    pub fn unfinished(&self, group: GroupId, queue: QueueId, from: u64) -> Option<Range<u64>> {
        let all = Some(from.max(self.front(queue).offset)..self.end(queue)).filter(|all| !all.is_empty())?;
        match self.progress(group, queue).and_then(|progress| progress.applied()) {
            Some(applied) => applied.offsets.gaps(&all).next(),
            None => Some(all),
        }
    }

    /// How the group stands on one message, with its attempts and last error if it is being retried in place.
    pub fn standing(
        &self,
        group: GroupId,
        queue: QueueId,
        offset: u64,
        now: Timestamp,
    ) -> (model::Standing, u32, String) {
        let Some(progress) = self.progress(group, queue) else {
            return (model::Standing::Waiting, 0, String::new());
        };
        let head = Some(&progress.latest.head).filter(|head| head.attempts > 0 && head.offset == offset);
        let standing = match (progress.standing(offset), head) {
            (Standing::Finished, _) => model::Standing::Acked,
            (Standing::Taken, _) => model::Standing::Leased,
            (Standing::Available, Some(head)) if now < progress.suspended_until => {
                model::Standing::Retrying { until: head.due }
            }
            (Standing::Available, _) => model::Standing::Waiting,
        };
        (
            standing,
            head.map_or(0, |head| head.attempts),
            head.map(|head| head.error.clone()).unwrap_or_default(),
        )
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

    /// Moves the group to `offset`, and logs that unless nothing changes.
    pub fn move_group(
        &mut self,
        group: GroupId,
        queue: QueueId,
        offset: u64,
        how: Move,
        log: Log,
    ) -> Result<()> {
        self.check_offset(queue, offset)?;
        let offset = offset.max(self.open_queue(queue)?.next_start);
        let progress = self.open_progress(group, queue)?;
        let fenced = |why| Err(Error::new(ErrorCode::Fenced, format!("queue {} {why}", queue.index)));
        let (was_placed, is_behind) = (progress.latest.is_placed, offset < progress.latest.watermark());
        match how {
            Move::First if was_placed => return Ok(()),
            Move::Forward { member, .. } if ![member, MemberId(0)].contains(&progress.assignee) => {
                return fenced("is assigned to another member");
            }
            Move::Forward { resets, .. } if resets != progress.latest.resets => {
                return fenced("was reset since it was read");
            }
            Move::Pulled { .. } if progress.assignee != MemberId(0) => {
                return fenced("is assigned to another member");
            }
            Move::Pulled { .. } if progress.is_reset_unheard => return Ok(()),
            Move::Reset | Move::Pulled { may_rewind: true } if is_behind || how == Move::Reset => {
                progress.reset(offset);
                progress.is_reset_unheard = how == Move::Reset;
                log(&Fact::Reset { group, queue, offset, resets: progress.latest.resets }, Body::default());
                let reserved_until = progress.reserved_until;
                self.set_alarm(group, queue, reserved_until);
                self.news.topics.push(queue.topic);
            }
            _ => {
                let news = progress.finish(0..offset);
                if news.is_some() || !was_placed {
                    log(
                        &Fact::Finished(Finished { group, queue, offsets: news.into_iter().collect() }),
                        Body::default(),
                    );
                }
            }
        }
        Ok(())
    }

    /// Fences every offset consumer but `member`, if one is given, and returns the group's place with all that is pending.
    pub fn assign(
        &mut self,
        group: GroupId,
        queue: QueueId,
        member: Option<MemberId>,
    ) -> Result<QueueOffset> {
        let progress = self.open_progress(group, queue)?;
        progress.assignee = member.unwrap_or(progress.assignee);
        Ok(QueueOffset {
            queue: queue.index,
            offset: progress.latest.watermark(),
            resets: progress.latest.resets,
        })
    }
}
