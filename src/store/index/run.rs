//! The format of a run: checksummed pages of fixed-size rows.

use super::Row;
use crate::model::codec::{Encode, Reader};
use crate::store::disk::round_up;
use bytes::Bytes;

pub const PAGE_BYTES: usize = 16 << 10;
/// A checksum, and the number of rows in the whole run.
const PAGE_HEADER_BYTES: usize = 8;

pub const fn page_rows<R: Row>() -> usize {
    (PAGE_BYTES - PAGE_HEADER_BYTES) / R::BYTES
}

/// The size of a page of a run that has `count` rows.
fn page_bytes<R: Row>(number: usize, count: usize) -> usize {
    let rows = count.saturating_sub(number * page_rows::<R>()).min(page_rows::<R>());
    round_up(PAGE_HEADER_BYTES + rows * R::BYTES)
}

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

/// The run of `rows`. It has at least one page, and the last ends with the block that has its last row.
pub fn encode<R: Row>(seed: Seed, rows: &[R]) -> Bytes {
    let (count, mut rows) = (rows.len(), rows.iter());
    let last = count.saturating_sub(1) / page_rows::<R>();
    let mut run = vec![0; last * PAGE_BYTES + page_bytes::<R>(last, count)];
    for (number, page) in run.chunks_mut(PAGE_BYTES).enumerate() {
        let (mut checksum, content) = page.split_at_mut(size_of::<u32>());
        let (mut header, slots) = content.split_at_mut(size_of::<u32>());
        (count as u32).encode(&mut header);
        slots.chunks_exact_mut(R::BYTES).zip(&mut rows).for_each(|(mut slot, row)| row.encode(&mut slot));
        seed.checksum(number, content).encode(&mut checksum);
    }
    run.into()
}

/// A page that passed its checksum.
#[derive(Clone)]
pub struct Page {
    /// The number of rows in the whole run.
    pub run_rows: usize,
    bytes: Bytes,
}

impl Page {
    pub fn check<R: Row>(seed: Seed, number: usize, bytes: Bytes) -> Option<Self> {
        let (checksum, count): (u32, u32) = Reader::new(&bytes).read().ok()?;
        let whole = bytes.len() == page_bytes::<R>(number, count as usize)
            && checksum == seed.checksum(number, &bytes[size_of::<u32>()..]);
        whole.then_some(Self { run_rows: count as usize, bytes })
    }

    pub fn row<R: Row>(&self, slot: usize) -> R {
        Reader::new(&self.bytes[PAGE_HEADER_BYTES + slot * R::BYTES..])
            .read()
            .expect("a slot lies in its page")
    }
}
