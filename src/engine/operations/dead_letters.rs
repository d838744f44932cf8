//! Listing, redriving and purging a group's dead letters.

use crate::broker::{Log, OPERATOR, State, within};
use crate::engine::{Read, Shard};
use crate::model::limits::{LISTING_MAX, SETTLE_SPANS_MAX};
use crate::model::{
    DeadLetterCursor, DeadLetters, Error, ErrorCode, Filter, Name, QueueBatch, QueueId, Result, Span, Topic,
};
use std::rc::Rc;

const PAGE_BYTES: u32 = 1 << 20;
const PAGE_READS_MAX: usize = 256;

impl Shard {
    /// The next page of those that `filter` selects, oldest first in each queue.
    pub async fn dead_letters(
        self: &Rc<Self>,
        group: Name,
        from: Option<DeadLetterCursor>,
        filter: Filter,
        messages_max: u32,
    ) -> Result<DeadLetters> {
        let queues = self.dead_letter_queues(&group)?;
        let began_at = match from {
            Some(cursor) => cursor.began_at,
            None => {
                let newest = async |owner: &Self, queue| Ok(owner.state.borrow().last_stored_at(queue));
                self.of_each_queue(queues.clone(), newest).await?.into_iter().max().unwrap_or_default()
            }
        };
        let mut rest = queues.into_iter().filter(|queue| from.is_none_or(|from| *queue >= from.queue));
        let Some(queue) = rest.next() else { return Ok(DeadLetters { batches: Vec::new(), next: None }) };
        let offset = from.filter(|from| from.queue == queue).map_or(0, |from| from.offset);
        let read = Read {
            filter,
            failed_by: Some(group),
            ..Read::of(0..0, messages_max.clamp(1, LISTING_MAX), PAGE_BYTES)
        };
        let cursor = DeadLetterCursor { queue, offset, began_at };
        let page = self
            .ask(self.owner(queue), async move |owner| owner.dead_letter_page(cursor, read).await)
            .await?;
        let next_queue = rest.next().map(|queue| DeadLetterCursor { queue, offset: 0, began_at });
        Ok(DeadLetters { next: page.next.or(next_queue), ..page })
    }

    /// A page of one queue. It has no `next` at the queue's end.
    async fn dead_letter_page(
        self: Rc<Self>,
        mut cursor: DeadLetterCursor,
        mut read: Read,
    ) -> Result<DeadLetters> {
        let (queue, mut batches) = (cursor.queue, Vec::new());
        for _ in 0..PAGE_READS_MAX {
            let Some(offsets) = self.state.borrow().unfinished(OPERATOR, queue, cursor.offset) else {
                return Ok(DeadLetters { batches, next: None });
            };
            if read.messages_max == 0 || read.bytes_max == 0 {
                break;
            }
            read.offsets = offsets;
            let fetched = self.read_anywhere(queue, &read).await?;
            cursor.offset = fetched.next_offset;
            for stored in fetched.batches {
                if stored.stored_at > cursor.began_at {
                    return Ok(DeadLetters { batches, next: None });
                }
                read.messages_max -= stored.messages.count();
                read.bytes_max = read.bytes_max.saturating_sub(stored.messages.bytes().len() as u32);
                batches.push(QueueBatch { queue, resets: 0, stored });
            }
        }
        Ok(DeadLetters { batches, next: Some(cursor) })
    }

    /// Takes dead letters off the group's list, with `redrive` to deliver them again. Returns how many there were.
    pub async fn take_dead_letters(
        self: &Rc<Self>,
        group: &Name,
        redrive: bool,
        spans: Vec<Span>,
    ) -> Result<u64> {
        within("spans in one request", spans.len(), SETTLE_SPANS_MAX)?;
        let queues = self.dead_letter_queues(group)?;
        if spans.iter().any(|span| queues.binary_search(&span.queue).is_err()) {
            return Err(Error::new(
                ErrorCode::Invalid,
                format!("a span is not in a dead-letter topic of group {group}"),
            ));
        }
        // A redrive copies its messages.
        if let Some(span) = spans.first().filter(|_| redrive && self.common.is_out_of_space()) {
            return Err(self.no_room(span.queue.topic));
        }
        let group = self.group(group)?.id;
        let work = async move |owner: Rc<Self>, share: Vec<(QueueId, Span)>| {
            let mut counts = vec![0; share.len()];
            for ((queue, span), count) in share.into_iter().zip(&mut counts) {
                let take = |state: &mut State, stored: &_, now, log: Log| {
                    state
                        .take_dead_letters((group, queue), stored, redrive, now, log)
                        .map(|taken| *count += taken)
                };
                owner.move_out(queue, span.offsets(), take).await?;
            }
            owner.committed().await.map(|()| counts)
        };
        Ok(self.on_owners(spans.into_iter().map(|span| (span.queue, span)), work).await?.into_iter().sum())
    }

    /// Sorted.
    fn dead_letter_queues(&self, group: &Name) -> Result<Vec<QueueId>> {
        Ok(self
            .state
            .borrow()
            .catalog()
            .dead_letter_topics(&*self.group(group)?)
            .iter()
            .flat_map(Topic::queue_ids)
            .collect())
    }
}
