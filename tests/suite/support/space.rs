//! Filling a broker's disk, and measuring it.

use super::Broker;
use ringmq::client::blocking::Client;
use ringmq::model::{Error, ErrorCode, Message};
use std::os::unix::fs::MetadataExt;
use std::{fs, ops::Range, path::Path};

/// One mebibyte.
pub const MIB: u64 = 1 << 20;
/// The size of the body of a [`bulky`] message.
pub const BULKY_BYTES: u64 = 128 << 10;

/// A message of which a few fill a small segment.
pub fn bulky() -> Message {
    Message::new(vec![b'x'; BULKY_BYTES as usize])
}

/// Stores `count` bulky messages in queue 0 of `topic`, each in a record of its own.
pub fn flood(client: &Client, topic: &str, count: u64) {
    let (producer, message) = (client.producer(topic).queue(0).open().unwrap(), bulky());
    for _ in 0..count {
        producer.send(&message).unwrap();
    }
}

/// Stores bulky messages in queue 0 of `topic` until the disk is full. Returns how many, and the refusal.
pub fn fill_disk(client: &Client, topic: &str) -> (u64, Error) {
    let (producer, message) = (client.producer(topic).queue(0).open().unwrap(), bulky());
    let refused = (0..1024).find_map(|stored| Some((stored, producer.send(&message).err()?)));
    let (stored, refusal) = refused.expect("the disk limit is below 128 MiB");
    assert_eq!(refusal.code(), ErrorCode::DiskFull, "{refusal}");
    (stored, refusal)
}

/// The offsets that queue 0 of `topic` holds.
pub fn held_offsets(client: &Client, topic: &str) -> Range<u64> {
    let range = client.topic(topic).unwrap().ranges[0];
    range.start..range.end
}

/// What the files under `dir` take on the disk. Those that vanish meanwhile count for nothing.
pub fn space_taken(dir: &Path) -> u64 {
    let entries = Vec::from_iter(fs::read_dir(dir).into_iter().flatten().flatten());
    let of = |entry: &fs::DirEntry| {
        let found = entry.metadata().ok()?;
        Some(if found.is_dir() { space_taken(&entry.path()) } else { found.blocks() * 512 })
    };
    entries.iter().filter_map(of).sum()
}

impl Broker {
    /// What its log takes on the disk.
    pub fn log_bytes(&self) -> u64 {
        space_taken(&self.data_dir().join("log"))
    }
}
