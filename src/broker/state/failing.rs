//! What becomes of a failed message: a retry, in place or through the retry topic, or a dead letter.
//!
//! A message leaves one queue and is parked for the next by a single record, so no crash loses or doubles it.

use super::State;
use crate::broker::progress::{Held, Lapse, Progress};
use crate::broker::{Log, Need, Now, OPERATOR};
use crate::model::{
    Batch, BatchBuilder, Cause, GroupId, MessageView, Origin, QueueId, StoredBatch, Timestamp,
};
use crate::store::fact::{Contents, Due, Fact, Finished, Group, Head, Parking, Source, Wait};
use crate::store::record::Body;
use std::ops::Range;

/// Messages that have failed, and that must be read before their record can be made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub group: GroupId,
    pub queue: QueueId,
    pub offsets: Range<u64>,
    pub(super) resets: u32,
    pub(super) cause: Cause,
    pub(super) error: String,
    pub(super) terms: Terms,
}

/// What decides where failed messages go, besides their group's settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// Whether they are dead letters whatever the limit.
    pub is_final: bool,
    /// Whether the limit applies. A lapse of several messages may be the fault of any one of them.
    pub may_be_last: bool,
    /// In place of the group's limit.
    pub retries_max: Option<u32>,
    /// The delay level to wait, from 1, in place of the group's schedule.
    pub level: Option<u32>,
    /// Whether their lease was their wait, so that they come back at once and are no suspects.
    pub has_waited: bool,
    /// Whether they move even if the group has finished them.
    pub is_sent_back: bool,
}

/// Where a message is moved to, and when.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Route {
    pub queue: QueueId,
    pub wait: Wait,
    pub due: Due,
}

impl Terms {
    fn is_last(self, group: &Group, attempts: u32) -> bool {
        let retries_max = self.retries_max.or(group.settings.retries_max);
        self.is_final || (self.may_be_last && retries_max.is_some_and(|retries| attempts > retries))
    }
}

impl Route {
    pub fn at_once(queue: QueueId, now: Now) -> Self {
        Self { queue, wait: Wait::RETRY, due: now.due_after(0) }
    }

    pub fn park(self, messages: Batch, source: Source, now: Timestamp, log: Log) {
        let (Self { queue, wait, due }, mut body) = (self, Body::new(messages));
        log(
            &Fact::Parked(Parking {
                contents: Contents::of(&mut body, queue, now),
                due,
                wait,
                producers: None,
                source,
            }),
            body,
        );
    }
}

impl State {
    /// Ends the leases on `parts`, which are in order, and adds a failure like `model` for each that needs one.
    pub(super) fn begin_failures(
        &mut self,
        group: &Group,
        model: Failure,
        parts: Vec<(Range<u64>, Held)>,
        failures: &mut Vec<Failure>,
        now: Now,
        log: Log,
    ) {
        let (queue, is_ordered) = (model.queue, self.is_ordered(group, model.queue));
        let failure = |(offsets, held): &(Range<u64>, Held)| Failure {
            offsets: offsets.clone(),
            terms: Terms {
                may_be_last: model.terms.may_be_last || held.lapse != Lapse::Shared,
                has_waited: model.cause == Cause::Lapsed && held.lapse == Lapse::Failure,
                ..model.terms
            },
            ..model.clone()
        };
        let (Some(first), Some((last, _))) = (parts.first(), parts.last()) else { return };
        let Some(progress) = self.queues.get_mut(&queue).and_then(|queue| queue.groups.get_mut(&group.id))
        else {
            return;
        };
        if !is_ordered {
            parts.iter().for_each(|(offsets, _)| progress.begin_failure(offsets.clone()));
            return failures.extend(parts.iter().map(failure));
        }

        // Only the first is charged. The rest of the lease was waiting behind it.
        let (offset, Held { member, until, .. }) = (first.0.start, first.1);
        let failure = Failure { offsets: offset..offset + 1, ..failure(first) };
        progress
            .leases_where(|held| held.member == member)
            .into_iter()
            .for_each(|(offsets, _)| progress.give_back(offsets));
        progress.is_inherited = false;
        let head = &mut progress.latest.head;
        let attempts = if head.has_failed(offset) { head.attempts.saturating_add(1) } else { 1 };
        let (is_last, is_lapse) = (failure.terms.is_last(group, attempts), failure.cause == Cause::Lapsed);
        let due = now.due_after(if is_last || is_lapse {
            0
        } else {
            self.rules.retry_wait(&group.settings, attempts).1
        });
        let singly_before = head.singly_before.max(if is_lapse { last.end } else { offset + 1 });
        *head = Head {
            offset,
            attempts,
            due: due.wall,
            cause: failure.cause,
            error: failure.error.clone(),
            singly_before,
            ..*head
        };
        log(&Fact::Head { group: group.id, queue, head: head.clone() }, Body::default());
        progress.suspended_until = due.steady;
        if is_lapse {
            // A member that lost its connection may be at work until its lease would have ended.
            progress.reserved_until = until;
        }
        if is_last {
            progress.begin_failure(failure.offsets.clone());
            failures.push(Failure { terms: Terms { is_final: true, ..failure.terms }, ..failure });
        }
        self.news.topics.push(queue.topic);
        self.set_alarm(group.id, queue, if is_lapse { until } else { due.steady });
    }

    /// Moves those of a failure's messages that are in `stored`. After a need is met, call it again.
    pub fn fail(&mut self, failure: &Failure, stored: &StoredBatch, now: Now, log: Log) -> Result<(), Need> {
        let (queue, catalog) = (failure.queue, &self.catalog);
        let (Ok(group), Ok(topic)) = (catalog.group_by_id(failure.group), catalog.topic_by_id(queue.topic))
        else {
            return Ok(());
        };
        let Some(progress) = self.progress(group.id, queue).filter(|it| it.latest.resets == failure.resets)
        else {
            return Ok(());
        };
        let (head, is_retry) =
            (&progress.latest.head, catalog.retry_topic(group).is_some_and(|it| it.id == queue.topic));
        let plan = |offset, message: &MessageView| {
            let mut origin = message.origin().filter(|_| is_retry).unwrap_or_else(|| Origin {
                topic: topic.name.clone(),
                queue: queue.index,
                offset,
                position: stored.position + (offset - stored.first_offset),
                group: group.name.clone(),
                attempts: if head.has_failed(offset) {
                    head.attempts - u32::from(failure.terms.is_final && !failure.terms.is_sent_back)
                } else {
                    0
                },
                due: now.wall,
                cause: failure.cause,
                error: String::new(),
            });
            (origin.attempts, origin.cause) = (origin.attempts.saturating_add(1), failure.cause);
            let is_final = failure.terms.is_final || (is_retry && origin.topic == topic.name);
            let route = self.route(group, &origin, Terms { is_final, ..failure.terms }, now)?;
            origin.due = route.due.wall;
            origin.error.clone_from(&failure.error);
            Ok(Some((route, Some(origin))))
        };
        let moves = Self::plan_moves(Some(progress).filter(|_| !failure.terms.is_sent_back), stored, plan)?;
        self.move_messages(failure.group, queue, moves, now, log);
        Ok(())
    }

    /// Where a message goes after the failures that its `origin` counts.
    pub(super) fn route(
        &self,
        group: &Group,
        origin: &Origin,
        terms: Terms,
        now: Now,
    ) -> Result<Route, Need> {
        if terms.is_last(group, origin.attempts) {
            return Ok(Route::at_once(self.catalog.dead_letter_queue(group, origin.queue)?, now));
        }
        let (wait, wait_ms) = match terms.level {
            _ if terms.has_waited => (Wait::RETRY, 0),
            Some(level) => self.rules.level((level as usize).saturating_sub(1)),
            None => self.rules.retry_wait(&group.settings, origin.attempts),
        };
        let queue = self.catalog.retry_queue(
            group,
            &origin.topic,
            origin.cause == Cause::Lapsed && !terms.has_waited,
        )?;
        Ok(Route { queue, wait, due: now.due_after(wait_ms) })
    }

    /// Ends a failure. Whatever of it was not moved, because it could not be read, is available again.
    pub fn end_failure(&mut self, Failure { group, queue, offsets, resets, .. }: Failure) {
        if let Some(progress) = self.open_progress(group, queue).ok().filter(|it| it.latest.resets == resets)
        {
            progress.end_failure(offsets);
            self.news.topics.push(queue.topic);
        }
    }

    /// Takes the group's dead letters in `stored` off its list, and returns how many there were. With `redrive`,
    /// sends each back to the group, or an abandoned transaction on to its topic.
    pub fn take_dead_letters(
        &mut self,
        (group, queue): (GroupId, QueueId),
        stored: &StoredBatch,
        redrive: bool,
        now: Now,
        log: Log,
    ) -> Result<u64, Need> {
        let Ok(group) = self.catalog.group_by_id(group) else { return Ok(0) };
        let plan = |_, message: &MessageView| {
            let Some(origin) = message.origin().filter(|origin| origin.group == group.name) else {
                return Ok(None);
            };
            if !redrive {
                return Ok(Some((Route::at_once(queue, now), None)));
            }
            // One whose topic is gone has nowhere to go, and stays.
            let Ok(topic) = self.catalog.topic(&origin.topic) else { return Ok(None) };
            Ok(Some(if origin.cause == Cause::Abandoned {
                (Route::at_once(QueueId { topic: topic.id, index: origin.queue % topic.queues }, now), None)
            } else {
                let queue = self.catalog.retry_queue(group, &origin.topic, origin.cause == Cause::Lapsed)?;
                (
                    Route::at_once(queue, now),
                    Some(Origin { attempts: 0, due: now.wall, cause: Cause::Redriven, ..origin }),
                )
            }))
        };
        let mut moves = Self::plan_moves(self.progress(OPERATOR, queue), stored, plan)?;
        let count = moves.iter().map(|(offsets, _)| offsets.end - offsets.start).sum();
        moves.iter_mut().filter(|_| !redrive).for_each(|(_, copies)| *copies = None);
        self.move_messages(OPERATOR, queue, moves, now, log);
        Ok(count)
    }

    /// Copies the messages that `progress` has not finished, neighbours with one route together.
    fn plan_moves(
        progress: Option<&Progress>,
        stored: &StoredBatch,
        plan: impl Fn(u64, &MessageView) -> Result<Option<(Route, Option<Origin>)>, Need>,
    ) -> Result<Moves, Need> {
        let mut moves: Moves = Vec::new();
        for (offset, message) in (stored.first_offset..).zip(stored.messages.iter()) {
            if progress.is_some_and(|progress| progress.latest.offsets.contains(&offset)) {
                continue;
            }
            let Some((route, origin)) = plan(offset, &message)? else { continue };
            if !matches!(moves.last(), Some((offsets, Some((last, _)))) if offsets.end == offset && *last == route)
            {
                moves.push((offset..offset, Some((route, BatchBuilder::default()))));
            }
            if let Some((offsets, Some((_, copies)))) = moves.last_mut() {
                offsets.end += 1;
                copies.push_copy(&message, origin.as_ref());
            }
        }
        Ok(moves)
    }

    fn move_messages(&mut self, group: GroupId, queue: QueueId, moves: Moves, now: Now, log: Log) {
        let Ok(progress) = self.open_progress(group, queue) else { return };
        for (offsets, copies) in moves {
            let finished = Finished { group, queue, offsets: progress.finish(offsets).into_iter().collect() };
            match copies {
                Some((route, mut copies)) => {
                    route.park(copies.finish(), Source::Queue(finished), now.wall, log)
                }
                None => log(&Fact::Finished(finished), Body::default()),
            }
        }
    }
}

/// Offsets that leave a queue, each with its copies unless it goes nowhere.
type Moves = Vec<(Range<u64>, Option<(Route, BatchBuilder)>)>;
