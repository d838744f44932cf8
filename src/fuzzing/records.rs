//! Records, the headers of the frames that hold them, and index pages. The byte offsets are those of
//! `docs/storage.md`.

use super::encoding::{assert_round_trip, peek, seal, variants};
use super::native::example_batch;
use crate::model::codec::{Encode, Reader};
use crate::store::disk::BLOCK_BYTES;
use crate::store::fact::Fact;
use crate::store::index::formats::{self as run, PAGE_BYTES, Page, Seed, page_rows};
use crate::store::index::{KeyRow, OnceRow, ParkedRow, QueueRow, Row, Runs};
use crate::store::log::formats::{FrameHeader, HEADER_BYTES};
use crate::store::log::{FrameKind, LogId, Segment, Tip};
use crate::store::record::{Body, Record, Records, Spot};
use bytes::Bytes;

pub const LOG: LogId = LogId(7);
pub const SEGMENT: Segment = Segment { base: 1 << 20, size: 2 * BLOCK_BYTES as u64 };
const SEED: Seed = Seed(0);

/// Returns the record's size.
fn seal_record(bytes: &mut [u8]) -> Option<usize> {
    let (header, body) = peek(bytes, 4).map(|(header, body): (u32, u32)| (header as usize, body as usize))?;
    seal(bytes, 12, header..header + body)?;
    seal(bytes, 0, 4..header).map(|()| header + body)
}

pub fn record(input: &[u8]) -> Option<()> {
    let (mut bytes, mut at) = (input.to_vec(), 0);
    while let Some(size) = seal_record(&mut bytes[at..]) {
        at += size;
    }
    for seen in [input, &bytes, &bytes[..bytes.len() / 2]] {
        _ = Record::apparent_size(seen, 0);
    }
    let (records, mut runs) = (Records { position: SEGMENT.base, bytes: bytes.into() }, Runs::default());
    records.check(drop).ok()?;
    for (position, record) in records.iter() {
        assert_round_trip(&record.fact);
        runs.index(&record.fact, Spot { position, size: record.size() as u32 });
    }
    assert_eq!(records.iter().map(|(_, record)| record.size()).sum::<usize>(), input.len());
    Some(())
}

pub fn record_of(fact: &Fact, body: &Body) -> Vec<u8> {
    let mut bytes = Vec::new();
    body.write_header(fact, &mut bytes);
    [&bytes[..], &body.bytes].concat()
}

pub fn records() -> Vec<Vec<u8>> {
    let body = Body::new(example_batch().split_front(1, 0));
    let example = |bytes: &Vec<u8>| record_of(&Reader::new(bytes).read_last().unwrap(), &body);
    let mut all = Vec::from_iter(variants::<Fact>().iter().map(example));
    all.push(all[..2].concat());
    all
}

pub fn frame_header(input: &[u8]) -> Option<()> {
    let mut block = input.to_vec();
    block.resize(HEADER_BYTES, 0);
    seal(&mut block, 4, 8..HEADER_BYTES);
    let mut tip = Tip::origin(LOG, SEGMENT);
    let (header, checksum) = FrameHeader::read(&block, LOG, tip.position)?;
    assert!(header.frame_len() >= HEADER_BYTES + header.payload_len as usize);
    if tip.leads_to(&header) {
        tip.advance(&header, checksum);
    }
    let checksum = header.write(&mut block);
    assert_eq!(FrameHeader::read(&block, LOG, header.position), Some((header, checksum)));
    Some(())
}

pub fn frame_headers() -> Vec<Vec<u8>> {
    let mut block = vec![0; HEADER_BYTES];
    Tip::origin(LOG, SEGMENT).header(FrameKind::Records, 0, 100, 1).write(&mut block);
    vec![block]
}

/// The rows of page `number`, if the page is sound when `content` is padded to some number of blocks.
fn rows_of<R: Row>(number: usize, content: &[u8]) -> Option<Vec<R>> {
    let page = (BLOCK_BYTES..=PAGE_BYTES).step_by(BLOCK_BYTES).find_map(|size| {
        let mut bytes = [&[0; 4], content].concat();
        bytes.resize(size, 0);
        let mut hasher = crc32fast::Hasher::new_with_initial(SEED.0 + number as u32);
        hasher.update(&bytes[4..]);
        hasher.finalize().encode(&mut &mut bytes[..]);
        Page::check::<R>(SEED, number, bytes.into())
    })?;
    let count = page.run_rows.saturating_sub(number * page_rows::<R>()).min(page_rows::<R>());
    // Those in between are padding, as a rule.
    Some((0..count).filter(|&slot| slot < 8 || slot + 1 == count).map(|slot| page.row(slot)).collect())
}

fn page<R: Row>(number: usize, content: &[u8]) -> Option<()> {
    _ = Page::check::<R>(SEED, number, Bytes::copy_from_slice(content));
    let rows = rows_of::<R>(number, content)?;
    let again = rows_of::<R>(0, &run::encode(SEED, &rows)[4..]).expect("what was written is sound");
    assert_eq!(again.encoded(), rows.encoded());
    Some(())
}

/// The first byte picks the kind of row and the page's number. The page follows, without its checksum.
pub fn index_page(input: &[u8]) -> Option<()> {
    let (&first, content) = input.split_first()?;
    let kinds = [page::<QueueRow>, page::<KeyRow>, page::<ParkedRow>, page::<OnceRow>];
    kinds[usize::from(first) % kinds.len()](usize::from(first) / kinds.len(), content)
}

pub fn index_pages() -> Vec<Vec<u8>> {
    (0..8).map(|first| [&[first, 2, u8::from(first > 3) * 4, 0, 0][..], &[1; 96]].concat()).collect()
}
