//! Which records a read looks at, and which of their messages it returns. No I/O.

use crate::model::{Batch, Filter, MessageView, Name, StoredBatch};
use crate::store::index::{Entry, Extent};
use crate::store::record::Spot;
use std::{borrow::Cow, ops::Range};

/// A filtered read looks through at least this much, however little it may return.
const SCAN: Extent = Extent { end_offset: 1024, bytes: 256 << 10, bytes_min: 0 };
/// How much further a filter by tag looks in the index, where passing a record costs nearly nothing.
const INDEX_SCAN_FACTOR: u64 = 8;
const SCAN_ENTRIES_MAX: usize = 16_384;

/// What is wanted from a queue.
#[derive(Clone, Debug)]
pub struct Read {
    pub offsets: Range<u64>,
    pub messages_max: u32,
    /// The first message may be larger.
    pub bytes_max: u32,
    pub filter: Filter,
    /// If given, only this group's dead letters are selected.
    pub failed_by: Option<Name>,
}

impl Read {
    pub fn of(offsets: Range<u64>, messages_max: u32, bytes_max: u32) -> Self {
        Self { offsets, messages_max, bytes_max, filter: Filter::default(), failed_by: None }
    }

    /// The same, less the offsets before `start`, which have expired.
    #[inline]
    pub(super) fn from(&self, start: u64) -> Cow<'_, Self> {
        match start > self.offsets.start {
            true => Cow::Owned(Self { offsets: start..self.offsets.end.max(start), ..self.clone() }),
            false => Cow::Borrowed(self),
        }
    }

    fn takes_all(&self) -> bool {
        self.filter.is_all() && self.failed_by.is_none()
    }

    fn selects(&self, message: &MessageView) -> bool {
        let failed_by = |group: &Name| message.origin().is_some_and(|origin| origin.group == *group);
        self.filter.selects(message) && self.failed_by.as_ref().is_none_or(failed_by)
    }

    /// How much of the queue to look up and read, if a reader that asks for little is still to get `ahead_bytes`.
    pub(super) fn ahead(&self, ahead_bytes: u64) -> Extent {
        if self.takes_all() {
            let end_offset = self.offsets.start.saturating_add(self.messages_max.into());
            return Extent { end_offset, bytes: self.bytes_max.into(), bytes_min: ahead_bytes };
        }
        let factor = if self.filter.may_select(0) { 1 } else { INDEX_SCAN_FACTOR };
        Extent { bytes_min: factor * ahead_bytes.max(SCAN.bytes), ..Extent::ONE_RECORD }
    }

    /// The leading part of `entries` that one read goes through.
    pub(super) fn looks_at<'a>(&self, entries: &'a [Entry]) -> &'a [Entry] {
        let least = if self.takes_all() { Extent::ONE_RECORD } else { SCAN };
        let (mut messages, mut bytes) =
            (least.end_offset.max(self.messages_max.into()), least.bytes.max(self.bytes_max.into()));
        let is_last = |entry: &Entry| {
            if self.filter.may_select(entry.tags) {
                messages =
                    messages.saturating_sub(entry.end_offset() - entry.first_offset.max(self.offsets.start));
                bytes = bytes.saturating_sub(entry.size.into());
            }
            messages == 0 || bytes == 0 || entry.end_offset() >= self.offsets.end
        };
        let entries = &entries[..entries.len().min(SCAN_ENTRIES_MAX)];
        entries.iter().position(is_last).map_or(entries, |last| &entries[..=last])
    }

    /// The records of `entries` that their tags do not rule out.
    pub(super) fn spots(&self, entries: &[Entry]) -> impl Iterator<Item = Spot> {
        entries.iter().filter(|entry| self.filter.may_select(entry.tags)).map(Entry::spot)
    }
}

/// A read's result, as it grows.
pub(super) struct Selection<'a> {
    read: &'a Read,
    messages_left: u32,
    bytes_left: usize,
    pub next_offset: u64,
    pub batches: Vec<StoredBatch>,
}

impl<'a> Selection<'a> {
    pub fn new(read: &'a Read, end_offset: u64) -> Self {
        let (messages_left, bytes_left) = (read.messages_max, read.bytes_max as usize);
        Self {
            read,
            messages_left,
            bytes_left,
            next_offset: read.offsets.start.min(end_offset),
            batches: Vec::new(),
        }
    }

    pub fn pass(&mut self, entry: &Entry) {
        self.next_offset = entry.end_offset().min(self.read.offsets.end);
    }

    /// Takes what it wants of the next record, and returns whether it got to its end.
    pub fn take(&mut self, record: StoredBatch) -> bool {
        let (count, size) = (record.messages.count(), record.messages.bytes().len());
        let end = record.first_offset + u64::from(count);
        let is_within = record.first_offset == self.next_offset && end <= self.read.offsets.end;
        if self.read.takes_all() && is_within && count <= self.messages_left && size <= self.bytes_left {
            (self.messages_left, self.bytes_left, self.next_offset) =
                (self.messages_left - count, self.bytes_left - size, end);
            self.batches.push(record);
            return true;
        }
        if self.read.takes_all() {
            let (each, skipped) =
                (size / count as usize, self.next_offset.saturating_sub(record.first_offset));
            let rest = record.messages.bytes().get(each * skipped as usize..).unwrap_or_default();
            warm(&rest[..rest.len().min(each * self.messages_left as usize).min(self.bytes_left)]);
        }
        // The selected messages in a row that end before the next: how many, and their bytes.
        let (mut count, mut bytes) = (0, 0..0);
        for (offset, message) in (record.first_offset..).zip(record.messages.iter()) {
            let size = message.encoded_len();
            if offset >= self.read.offsets.end || (offset >= self.next_offset && self.messages_left == 0) {
                break;
            }
            if offset >= self.next_offset && self.read.selects(&message) {
                if size > self.bytes_left && self.messages_left < self.read.messages_max {
                    break;
                }
                (self.messages_left, self.bytes_left) =
                    (self.messages_left - 1, self.bytes_left.saturating_sub(size));
                (count, bytes.end) = (count + 1, bytes.end + size);
            } else {
                self.push(&record, count, bytes.clone());
                (count, bytes) = (0, bytes.end + size..bytes.end + size);
            }
            self.next_offset = self.next_offset.max(offset + 1);
        }
        self.push(&record, count, bytes);
        self.next_offset == end
    }

    fn push(&mut self, record: &StoredBatch, count: u32, bytes: Range<usize>) {
        if count > 0 {
            let messages = Batch::from_parsed(count, record.messages.bytes().slice(bytes));
            let first_offset = self.next_offset - u64::from(count);
            let position = record.position + (first_offset - record.first_offset);
            self.batches.push(StoredBatch { first_offset, position, stored_at: record.stored_at, messages });
        }
    }
}

/// Brings `bytes` into the CPU's cache, many lines at once. Going from message to message would wait for each.
fn warm(bytes: &[u8]) {
    const CACHE_LINE_BYTES: usize = 64;
    std::hint::black_box(bytes.iter().step_by(CACHE_LINE_BYTES).fold(0, |all, byte| all | byte));
}
