//! Failures that a consumer without leases reports, by naming the message or by sending a copy of it.

use super::{Failure, State, failing::Terms};
use crate::broker::{Log, Need, Now};
use crate::model::{BatchBuilder, Cause, GroupId, MessageView, Origin, QueueId, StoredBatch};
use crate::store::fact::Source;

const ERROR: &str = "its consumer sent it back";

impl State {
    /// Fails one message, even one that the group has passed: such a consumer may commit first.
    pub fn send_back(
        &mut self,
        group: GroupId,
        queue: QueueId,
        stored: &StoredBatch,
        terms: Terms,
        now: Now,
        log: Log,
    ) -> Result<(), Need> {
        let Ok(known) = self.catalog.group_by_id(group) else { return Ok(()) };
        if self.catalog.dead_letter_queue(known, 0).is_ok_and(|own| own.topic == queue.topic) {
            // It is one of the group's dead letters, and stays one.
            return Ok(());
        }
        let resets = self.progress(group, queue).map_or(0, |progress| progress.latest.resets);
        let (offsets, terms) =
            (stored.first_offset..stored.first_offset + 1, Terms { is_sent_back: true, ..terms });
        let failure =
            Failure { group, queue, offsets, resets, cause: Cause::Failed, error: ERROR.into(), terms };
        if self.open_progress(group, queue).is_ok() {
            self.fail(&failure, stored, now, log)?;
            self.news.topics.push(queue.topic);
        }
        Ok(())
    }

    /// Parks a consumer's own copy of a message that has failed as often as `origin` says.
    pub fn park_copy(
        &mut self,
        group: GroupId,
        message: &MessageView,
        mut origin: Origin,
        terms: Terms,
        now: Now,
        log: Log,
    ) -> Result<(), Need> {
        let Ok(group) = self.catalog.group_by_id(group) else { return Ok(()) };
        let (route, mut copy) = (self.route(group, &origin, terms, now)?, BatchBuilder::default());
        (origin.due, origin.error) = (route.due.wall, ERROR.into());
        copy.push_copy(message, Some(&origin));
        route.park(copy.finish(), Source::Producer, now.wall, log);
        Ok(())
    }
}
