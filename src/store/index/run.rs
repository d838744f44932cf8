//! The format of a run: pages of fixed-size entries, sorted by queue and offset.

use super::Entry;
use crate::model::QueueId;
use crate::model::codec::{Encode, Reader};
use bytes::Bytes;

pub const PAGE_BYTES: usize = 16 << 10;
/// A checksum, and the number of entries in the whole run.
const PAGE_HEADER_BYTES: usize = 8;
const ENTRY_BYTES: usize = 48;
pub const PAGE_ENTRIES: usize = (PAGE_BYTES - PAGE_HEADER_BYTES) / ENTRY_BYTES;

/// Starts every page's checksum. It comes from the log that the run describes, so that no other run,
/// however alike its name, can pass for it.
#[derive(Clone, Copy)]
pub struct Seed(pub u32);

impl Seed {
    fn checksum(self, page: usize, content: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.0.wrapping_add(page as u32));
        hasher.update(content);
        hasher.finalize()
    }
}

/// The run of `queues`, which are sorted. It has at least one page.
pub fn encode(seed: Seed, queues: &[(QueueId, Vec<Entry>)]) -> Bytes {
    let count: usize = queues.iter().map(|(_, entries)| entries.len()).sum();
    let mut entries = queues.iter().flat_map(|(queue, entries)| entries.iter().map(|entry| (*queue, *entry)));
    let mut run = vec![0; count.div_ceil(PAGE_ENTRIES).max(1) * PAGE_BYTES];
    for (number, page) in run.chunks_mut(PAGE_BYTES).enumerate() {
        let (mut checksum, content) = page.split_at_mut(size_of::<u32>());
        let mut out = &mut *content;
        (count as u32).encode(&mut out);
        entries.by_ref().take(PAGE_ENTRIES).for_each(|entry| entry.encode(&mut out));
        seed.checksum(number, content).encode(&mut checksum);
    }
    run.into()
}

/// A page that passed its checksum.
#[derive(Clone)]
pub struct Page {
    /// The number of entries in the whole run.
    pub run_entries: usize,
    bytes: Bytes,
}

impl Page {
    pub fn check(seed: Seed, number: usize, bytes: Bytes) -> Option<Self> {
        let (checksum, count): (u32, u32) = Reader::new(&bytes).read().ok()?;
        let whole =
            bytes.len() == PAGE_BYTES && checksum == seed.checksum(number, &bytes[size_of::<u32>()..]);
        whole.then_some(Self { run_entries: count as usize, bytes })
    }

    pub fn entry(&self, slot: usize) -> (QueueId, Entry) {
        Reader::new(&self.bytes[PAGE_HEADER_BYTES + slot * ENTRY_BYTES..])
            .read()
            .expect("a slot lies in its page")
    }
}
