//! Stretches of the log that have been read from disk: which to read, and keeping them for the next reader.

use super::Loaded;
use crate::store::Damage;
use crate::store::disk::BLOCK_BYTES;
use crate::store::record::{Record, Spot};
use bytes::Bytes;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::{cell::Cell, ops::Range};

/// Reading over a gap this small costs less than a second read.
const GAP_BYTES_MAX: u64 = 32 << 10;
const SPAN_BYTES_TARGET: u64 = 1 << 20;
/// What one call reads at most, gaps included, unless its first record is larger.
pub const LOAD_BYTES_MAX: u64 = 4 << 20;
pub const LOAD_SPANS_MAX: usize = 64;

#[derive(Clone)]
pub struct Span {
    start: u64,
    bytes: Bytes,
    /// The positions of the records that passed their checksums when it was read, in order.
    sound: Arc<[u64]>,
    /// That of the record that has passed last: a reader may take one in several parts.
    last_sound: Cell<Option<u64>>,
}

/// The spans last read, up to a size.
pub struct Spans {
    by_position: BTreeMap<u64, Span>,
    oldest_first: VecDeque<u64>,
    room: isize,
}

/// Merges the first of `spots` into ranges that start on a block.
pub fn plan(spots: &[Spot]) -> Vec<Range<u64>> {
    let mut spans: Vec<Range<u64>> = Vec::new();
    let mut total = 0;
    for &Spot { position, size } in spots {
        let (start, end) = (position - position % BLOCK_BYTES as u64, position + u64::from(size));
        match spans.last_mut() {
            Some(last) if start <= last.end + GAP_BYTES_MAX && end - last.start <= SPAN_BYTES_TARGET => {
                total += end - std::mem::replace(&mut last.end, end);
            }
            _ => {
                total += end - start;
                spans.push(start..end);
            }
        }
        if total >= LOAD_BYTES_MAX || spans.len() == LOAD_SPANS_MAX {
            break;
        }
    }
    spans
}

pub fn within(bytes: &[u8], start: u64, spot: Spot) -> Option<&[u8]> {
    bytes.get(spot.position.checked_sub(start)? as usize..)?.get(..spot.size as usize)
}

impl Span {
    pub fn new(start: u64, bytes: Bytes) -> Self {
        Self { start, bytes, sound: Arc::default(), last_sound: None.into() }
    }

    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// Its bytes from `position` on, if it has any.
    pub(super) fn from(&self, position: u64) -> Option<&[u8]> {
        self.bytes.get(position.checked_sub(self.start)? as usize..).filter(|rest| !rest.is_empty())
    }

    /// Checks those of `spots` that it has, so that their reader need not.
    pub fn check(&mut self, spots: &[Spot]) {
        let own = spots[spots.partition_point(|spot| spot.position < self.start)..].iter();
        let checked = own.map_while(|spot| Some((spot.position, self.record(*spot)?.is_ok())));
        self.sound = checked.filter(|(_, is_sound)| *is_sound).map(|(position, _)| position).collect();
    }

    /// The record at `spot`, if it has that.
    #[inline]
    pub fn read(&self, spot: Spot) -> Option<Result<Loaded, Damage>> {
        Some(self.record(spot)?.map(|(record, _)| Loaded::new(&self.bytes, record)))
    }

    /// As [`Self::read`], with all of the record's bytes.
    #[inline]
    pub fn record(&self, spot: Spot) -> Option<Result<(Record<'_>, &[u8]), Damage>> {
        let bytes = within(&self.bytes, self.start, spot)?;
        Some(Record::parse(bytes).and_then(|record| {
            if self.last_sound.get() != Some(spot.position)
                && self.sound.binary_search(&spot.position).is_err()
            {
                record.verify()?;
                self.last_sound.set(Some(spot.position));
            }
            Ok((record, bytes))
        }))
    }

    /// What it takes in memory. A thinned file's spans are many and small.
    fn weight(&self) -> isize {
        (self.bytes.len() + 2 * size_of::<Self>()) as isize
    }
}

impl Spans {
    pub fn new(bytes_max: usize) -> Self {
        Self { by_position: BTreeMap::new(), oldest_first: VecDeque::new(), room: bytes_max as isize }
    }

    /// Spans overlap, so the nearest may end too early where one before it does not.
    fn near(&self, spot: Spot) -> impl Iterator<Item = &Span> {
        self.by_position.range(..=spot.position).rev().take(4).map(|(_, span)| span)
    }

    pub fn has(&self, spot: Spot) -> bool {
        self.near(spot).any(|span| spot.end() <= span.end())
    }

    /// The record at `spot`, if it has that and it is sound.
    #[inline]
    pub fn read(&self, spot: Spot) -> Option<Loaded> {
        self.near(spot).find_map(|span| span.read(spot)?.ok())
    }

    pub fn insert(&mut self, span: Span) {
        let start = span.start;
        self.room -= span.weight();
        match self.by_position.insert(start, span) {
            Some(replaced) => self.room += replaced.weight(),
            None => self.oldest_first.push_back(start),
        }
        while self.room < 0
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.room += self.by_position.remove(&oldest).map_or(0, |span| span.weight());
        }
    }
}
