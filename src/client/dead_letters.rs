//! Listing a group's dead letters, and taking them off the list.

use super::{BrokerName, Client, compression::decompressed};
use crate::model::limits::LISTING_MAX;
use crate::model::{
    Batch, DeadLetterCursor, Error, ErrorCode, Filter, MessageView, Origin, QueueBatch, Result, Span,
};
use crate::wire::Request;
use std::sync::OnceLock;

/// A message that its group gave up on, or a transaction that no producer decided.
#[derive(Clone, Debug, Eq)]
pub struct DeadLetter {
    /// Where it is from, and what happened to it.
    pub origin: Origin,
    /// Its broker, if the client knows that by name.
    pub broker: Option<BrokerName>,
    /// Its place in the dead-letter topic.
    span: Span,
    stored: Batch,
    /// Set once a compressed one has been looked at.
    original: OnceLock<Batch>,
}

impl PartialEq for DeadLetter {
    fn eq(&self, other: &Self) -> bool {
        (self.broker, self.span, &self.stored) == (other.broker, other.span, &other.stored)
    }
}

/// Part of a listing of dead letters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterPage {
    /// May be empty on a page that is not the last.
    pub letters: Vec<DeadLetter>,
    /// Where the listing goes on. `None` on the last page.
    pub next: Option<DeadLetterCursor>,
}

impl DeadLetter {
    /// Its id, birth time, tag, keys, properties and body, as they were sent. It still has a
    /// [`compression`](MessageView::compression) only if its body [does not decompress](super::original_body).
    pub fn message(&self) -> MessageView<'_> {
        let stored = self.stored();
        let original = || decompressed(&self.stored).unwrap_or_else(|_| self.stored.clone());
        stored.compression().and_then(|_| self.original.get_or_init(original).iter().next()).unwrap_or(stored)
    }

    /// As [`Self::message`], with the body still compressed if it was.
    pub fn stored(&self) -> MessageView<'_> {
        self.stored.iter().next().expect("a dead letter holds one message")
    }

    fn each_of(broker: Option<BrokerName>, mut batch: QueueBatch) -> impl Iterator<Item = Result<Self>> {
        let whole = batch.span();
        whole.offsets().map(move |first_offset| {
            let message = batch.stored.messages.split_front(1, usize::MAX);
            let origin = message.iter().next().and_then(|message| message.origin());
            let origin =
                origin.ok_or_else(|| Error::new(ErrorCode::Malformed, "a dead letter has no origin"))?;
            let span = Span { first_offset, count: 1, ..whole };
            Ok(Self { origin, broker, span, stored: message, original: OnceLock::new() })
        })
    }
}

impl Client {
    /// All of a group's dead letters that `filter` selects, oldest first.
    pub async fn dead_letters(&self, group: &str, filter: &Filter) -> Result<Vec<DeadLetter>> {
        let (mut all, mut from) = (Vec::new(), None);
        loop {
            let page = self.dead_letter_page(group, filter, from, LISTING_MAX).await?;
            all.extend(page.letters);
            from = page.next;
            if from.is_none() {
                return Ok(all);
            }
        }
    }

    /// Up to `count_max` of [`Self::dead_letters`], from the start or `from` where an earlier page ended.
    /// Messages that die after the first page are left out.
    pub async fn dead_letter_page(
        &self,
        group: &str,
        filter: &Filter,
        from: Option<DeadLetterCursor>,
        count_max: u32,
    ) -> Result<DeadLetterPage> {
        let (group, filter) = (group.parse()?, filter.clone());
        let request = Request::ListDeadLetters { group, from, filter, messages_max: count_max };
        let page = expect_reply!(self.call(request).await?, DeadLetters)?;
        let letters = page.batches.into_iter().flat_map(|batch| DeadLetter::each_of(self.name(), batch));
        Ok(DeadLetterPage { letters: letters.collect::<Result<_>>()?, next: page.next })
    }

    /// Sends dead letters to their group again, and to no other; an abandoned transaction goes to its topic.
    ///
    /// Each leaves the list in the same write that sends it, so after any failure this may be called again.
    /// Returns how many were still listed, which leaves out those taken by an attempt whose reply was lost.
    pub async fn redrive_dead_letters(&self, group: &str, letters: &[DeadLetter]) -> Result<u64> {
        self.take_dead_letters(group, letters, true).await
    }

    /// Takes dead letters off the list for good. Counts as [`Self::redrive_dead_letters`] does.
    pub async fn purge_dead_letters(&self, group: &str, letters: &[DeadLetter]) -> Result<u64> {
        self.take_dead_letters(group, letters, false).await
    }

    async fn take_dead_letters(&self, group: &str, letters: &[DeadLetter], redrive: bool) -> Result<u64> {
        letters.iter().try_for_each(|letter| self.check_owner("dead letter", letter.broker))?;
        let adjacent =
            |a: &DeadLetter, b: &DeadLetter| b.span == Span { first_offset: a.span.offsets().end, ..a.span };
        let mut taken = 0;
        for letters in letters.chunks(LISTING_MAX as usize) {
            let spans = letters.chunk_by(adjacent).map(|run| Span { count: run.len() as u32, ..run[0].span });
            let request = Request::TakeDeadLetters { group: group.parse()?, redrive, spans: spans.collect() };
            taken += expect_reply!(self.call(request).await?, Count)?;
        }
        Ok(taken)
    }
}
