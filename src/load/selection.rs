//! A backlog to filter. A message's offset says whether it is selected, so every fetch can be checked.

use super::payload::{Payload, Stamp};
use super::{FilterKind, Settings, Verdict};
use crate::model::{Batch, BatchBuilder, Filter, Message, StoredBatch};
use std::ops::Range;

const MILLION: u64 = 1_000_000;

/// Evenly spaced messages, which leaves the broker the fewest batches to skip unread.
#[derive(Clone, Copy, Debug)]
pub struct Selection {
    pub per_million: u64,
    kind: FilterKind,
}

impl Selection {
    pub fn of(settings: &Settings) -> Self {
        let per_million = (settings.particulars.selectivity.unwrap_or(1.0) * MILLION as f64).round() as u64;
        Self { per_million, kind: settings.particulars.filter.unwrap_or(FilterKind::Tag) }
    }

    pub fn filter(self) -> Filter {
        let filter = match self.kind {
            FilterKind::Tag => Filter::tags("paid || shipped"),
            FilterKind::Sql => Filter::sql("region IN ('eu', 'uk') AND total > 100"),
        };
        filter.expect("the filter is valid")
    }

    /// How many messages before `offset` are selected.
    #[inline]
    fn before(self, offset: u64) -> u64 {
        offset * self.per_million / MILLION
    }

    #[inline]
    fn has(self, offset: u64) -> bool {
        self.before(offset + 1) > self.before(offset)
    }

    /// Checks that `batches` are exactly the selected messages among the offsets that were `scanned`.
    pub fn check(self, scanned: Range<u64>, batches: &[StoredBatch], verdict: &mut Verdict) {
        let (mut next, end) = (self.before(scanned.start), self.before(scanned.end));
        verdict.acknowledged += end.saturating_sub(next);
        for (offset, message) in
            batches.iter().flat_map(|batch| (batch.first_offset..).zip(batch.messages.iter()))
        {
            verdict.received += 1;
            if !self.has(offset) || Stamp::read(message.id).number != offset {
                verdict.damaged += 1;
            } else if (next..end).contains(&self.before(offset)) {
                verdict.lost += self.before(offset) - next;
                next = self.before(offset) + 1;
            } else {
                verdict.doubled += 1;
            }
        }
        verdict.lost += end.saturating_sub(next);
    }
}

/// The two messages that a backlog is made of. Either kind of filter tells them apart.
pub struct Labels {
    selection: Selection,
    payload: Payload,
    selected: Message,
    other: Message,
}

impl Labels {
    pub fn new(selection: Selection, size: u64) -> Self {
        let payload = Payload::new(size);
        // They share a region, so that SQL must read both properties of every message.
        let label = |tag, total| {
            payload.message(0).clone().tag(tag).property("region", "eu").property("total", total)
        };
        Self { selection, selected: label("paid", "129.50"), other: label("open", "29.50"), payload }
    }

    /// `count` messages for the offsets from `first` on.
    pub fn batch(&self, builder: &mut BatchBuilder, first: u64, count: u32) -> Batch {
        for number in first..first + u64::from(count) {
            let message = if self.selection.has(number) { &self.selected } else { &self.other };
            let id = Stamp { run: self.payload.run, producer: 0, number, sent_at: 0 }.id();
            builder.push(message, id, self.payload.born_at).expect("the settings were checked");
        }
        builder.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Timestamp;

    const QUARTER: Selection = Selection { per_million: MILLION / 4, kind: FilterKind::Tag };

    #[test]
    fn both_filters_select_the_share_asked_for() {
        for kind in [FilterKind::Tag, FilterKind::Sql] {
            let selection = Selection { per_million: 700_000, kind };
            let batch = Labels::new(selection, 8).batch(&mut BatchBuilder::default(), 0, 100);
            let selected: Vec<_> = batch.iter().map(|message| selection.filter().selects(&message)).collect();
            assert_eq!(selected, (0..100).map(|offset| selection.has(offset)).collect::<Vec<_>>());
            assert_eq!(selected.iter().filter(|selected| **selected).count(), 70);
        }
    }

    #[test]
    fn a_fetch_must_bring_exactly_the_selected() {
        let faults = |offsets: &[u64]| {
            let stored = |&first_offset: &u64| {
                let messages = Labels::new(QUARTER, 8).batch(&mut BatchBuilder::default(), first_offset, 1);
                StoredBatch { first_offset, position: 0, stored_at: Timestamp(0), messages }
            };
            let mut verdict = Verdict::default();
            QUARTER.check(4..17, &offsets.iter().map(stored).collect::<Vec<_>>(), &mut verdict);
            assert_eq!((verdict.acknowledged, verdict.received), (3, offsets.len() as u64));
            [verdict.lost, verdict.doubled, verdict.damaged]
        };
        assert_eq!(faults(&[7, 11, 15]), [0, 0, 0]);
        assert_eq!(faults(&[11]), [2, 0, 0]);
        assert_eq!(faults(&[3, 7, 7, 11, 15, 19]), [0, 3, 0]);
        assert_eq!(faults(&[7, 8, 11, 15]), [0, 0, 1]);
    }
}
