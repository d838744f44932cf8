//! Whole files, read from a simulated disk. The byte offsets are those of `docs/storage.md`.

use super::encoding::{peek, seal};
use super::records::{LOG, SEGMENT, record_of};
use crate::model::codec::{Encode, Reader};
use crate::store::Result;
use crate::store::checkpoint::{Checkpoint, Part};
use crate::store::disk::{BLOCK_BYTES, Disk, SimulatedDisk};
use crate::store::log::formats::ThinFile;
use crate::store::log::{FOLDER, Log, LogFile, Segment, Snapshot, ThinWriter, Tip};
use crate::store::{fact::Fact, index, record::Body};
use bytes::Bytes;
use futures_lite::future::block_on;
use std::{ops::Range, sync::Arc};

/// An input has only this much of each block of a thinned file, or most mutations would land in padding.
const BLOCK_START_BYTES: usize = 128;
const THINNED: Range<u64> = 0..SEGMENT.base;

fn empty_disk() -> SimulatedDisk {
    let disk = SimulatedDisk::new();
    [FOLDER, index::FOLDER].into_iter().for_each(|folder| block_on(disk.create_folder(folder)).unwrap());
    disk
}

/// The name and the content of the one file that `write` makes.
fn written<T>(write: impl AsyncFnOnce(&dyn Disk) -> Result<T>) -> (String, Vec<u8>) {
    let disk = empty_disk();
    block_on(write(&disk)).unwrap();
    let find = |folder| Some((folder, block_on(disk.list(folder)).unwrap().pop()?));
    let (folder, name) = find(FOLDER).or(find(index::FOLDER)).expect("a file was written");
    let content = block_on(<dyn Disk>::read_whole(&disk, folder, &name)).unwrap().unwrap();
    (name, content.into())
}

fn without_padding((_, mut bytes): (String, Vec<u8>)) -> Vec<u8> {
    bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    bytes
}

fn padded(input: &[u8]) -> Vec<u8> {
    let mut bytes = input.to_vec();
    bytes.resize(input.len().max(1).next_multiple_of(BLOCK_BYTES), 0);
    bytes
}

/// A disk whose log has one file.
fn disk_with(name: &str, content: &[u8], size: u64) -> Arc<dyn Disk> {
    let disk: Arc<dyn Disk> = Arc::new(empty_disk());
    block_on(disk.publish(FOLDER, name, content, size)).unwrap();
    disk
}

/// For a checksum at byte `at`, then a length, then the bytes that both are of.
fn seal_content(bytes: &mut [u8], at: usize) -> Option<()> {
    let length: u32 = peek(bytes, at + 4)?;
    seal(bytes, at, at + 8..at + 8 + length as usize)
}

pub fn segment_header(input: &[u8]) -> Option<()> {
    let mut block = padded(input);
    seal(&mut block, 44, 0..44);
    let disk = disk_with(&format!("{:020}.log", SEGMENT.base), &block, SEGMENT.size);
    let (log, segment) = block_on(Segment::inspect(&*disk, SEGMENT.base)).ok()?;
    assert!(segment.end() <= SEGMENT.base + SEGMENT.size.max(block.len() as u64));
    assert!(segment.first_frame() <= segment.end(), "a segment of {} bytes was accepted", segment.size);
    assert_eq!(written(async |disk| segment.create(disk, log).await).1[12..44], block[12..44]);
    Some(())
}

pub fn segment_headers() -> Vec<Vec<u8>> {
    vec![without_padding(written(async |disk| SEGMENT.create(disk, LOG).await))]
}

pub fn checkpoint(input: &[u8]) -> Option<()> {
    let mut bytes = padded(input);
    seal_content(&mut bytes, 4);
    let checkpoint = Checkpoint::parse(&bytes.into())?;
    let again = Checkpoint::parse(&written(async |disk| checkpoint.publish(disk).await).1.into());
    assert_eq!(again.map(|again| again.encoded()), Some(checkpoint.encoded()));
    Some(())
}

fn example_checkpoint() -> Checkpoint {
    let generation = Reader::new(&[1; 100]).read().unwrap();
    let parts = vec![Part { state: "state".into(), index: "index".into(), ..Part::default() }; 2];
    Checkpoint { tip: Tip::origin(LOG, SEGMENT), generations: vec![generation], next_generation: 2, parts }
}

pub fn checkpoints() -> Vec<Vec<u8>> {
    vec![without_padding(written(async |disk| example_checkpoint().publish(disk).await))]
}

fn load_snapshot(bytes: &[u8]) -> Option<Snapshot> {
    let thinned = LogFile { base: THINNED.start, end: THINNED.end, bytes: 0, thinned_at: Some(THINNED.end) };
    block_on(Snapshot::load(&Log { disk: disk_with("snapshot", bytes, 0), id: LOG, files: vec![thinned] }))
        .ok()?
}

pub fn snapshot(input: &[u8]) -> Option<()> {
    let mut bytes = padded(input);
    seal_content(&mut bytes, 12);
    let snapshot = load_snapshot(&bytes)?;
    let again = load_snapshot(&written(async |disk| snapshot.publish(disk).await).1);
    assert_eq!(again.map(|again| again.encoded()), Some(snapshot.encoded()));
    Some(())
}

pub fn snapshots() -> Vec<Vec<u8>> {
    vec![without_padding(written(async |disk| example_checkpoint().snapshot().publish(disk).await))]
}

/// Each chunk's checksum in the directory, and then the directory's in the header.
fn seal_directory(bytes: &mut [u8]) -> Option<()> {
    let directory = peek(bytes, 52).map(|bytes: Range<u64>| bytes.start as usize..bytes.end as usize)?;
    bytes.get(directory.clone())?;
    for entry in directory.clone().skip(4).step_by(20) {
        let mut seal_chunk = || {
            let start = peek::<u64>(bytes, entry + 8)? as usize;
            let stretches: u32 = peek(bytes, start)?;
            seal(bytes, entry + 16, start..start + 4 + 12 * stretches as usize)
        };
        seal_chunk();
    }
    seal(bytes, 68, directory)
}

fn write_thin(records: &[(u64, Bytes)]) -> (String, Vec<u8>) {
    let fill = async |writer: &mut ThinWriter| {
        for (position, record) in records {
            writer.push(*position, record).await?;
        }
        Ok(())
    };
    written(async |disk| ThinWriter::publish(disk, (LOG, THINNED, THINNED.end), fill).await)
}

/// Each sound record, with its position.
fn read_thin(bytes: &[u8]) -> Option<Vec<(u64, Bytes)>> {
    let disk = disk_with(&format!("{:020}-{:020}.thin", THINNED.start, THINNED.end), bytes, 0);
    let (file, mut found) = (block_on(ThinFile::open(&*disk, THINNED)).ok()?, Vec::new());
    assert!(file.chunk_of(THINNED.end / 2).is_none_or(|number| number < file.chunk_count()));
    for number in 0..file.chunk_count() {
        for (records, _) in block_on(file.read(&*disk, number)).ok()? {
            records.check(drop).ok()?;
            let mut rest = records.bytes.clone();
            found.extend(records.iter().map(|(position, record)| (position, rest.split_to(record.size()))));
        }
    }
    Some(found)
}

pub fn thin_file(input: &[u8]) -> Option<()> {
    let mut bytes = padded(&Vec::from_iter(input.chunks(BLOCK_START_BYTES).map(padded)).concat());
    seal_directory(&mut bytes);
    seal(&mut bytes, 72, 0..72);
    let records = read_thin(&bytes)?;
    assert!(records.iter().all(|(position, _)| THINNED.contains(position)), "a record is outside its file");
    assert_eq!(read_thin(&write_thin(&records).1), Some(records));
    Some(())
}

pub fn thin_files() -> Vec<Vec<u8>> {
    let record = Bytes::from(record_of(&Fact::Blank, &Body::default()));
    let records = [5000, 5000 + record.len() as u64, 9000].map(|position| (position, record.clone()));
    let example = |records: &[_]| {
        write_thin(records)
            .1
            .chunks(BLOCK_BYTES)
            .flat_map(|block| &block[..BLOCK_START_BYTES])
            .copied()
            .collect()
    };
    vec![example(&[]), example(&records)]
}
