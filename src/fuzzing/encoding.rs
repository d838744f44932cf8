//! What the harnesses of binary formats share.

use crate::model::codec::{Decode, Encode, Malformed, Reader};
use std::{fmt::Debug, ops::Range};

const EXAMPLE_BYTES_MAX: usize = 400;
const VARIATIONS: usize = 12;

pub fn assert_round_trip<T: Encode + Decode + PartialEq + Debug>(value: &T) {
    assert_eq!(Reader::new(&value.encoded()).read_last().as_ref(), Ok(value));
}

/// Encodings of every variant of the enum `T`. Its decoder finds them, so a new variant needs no example.
pub fn variants<T: Decode>() -> Vec<Vec<u8>> {
    let (mut random, mut all) = (fastrand::Rng::with_seed(1), Vec::new());
    for tag in 0..=u8::MAX {
        if matches!(Reader::new(&[tag]).read::<T>(), Err(Malformed::UnknownTag { .. })) {
            continue;
        }
        let mut example = complete::<T>(vec![tag]).unwrap_or_else(|| panic!("no example has the tag {tag}"));
        all.push(example.clone());
        // A small number in place of a zero fills a list or an option, or picks an inner variant.
        for _ in 0..VARIATIONS {
            let mut start = example[..random.usize(1..=example.len())].to_vec();
            start.push(random.u8(1..4));
            if let Some(other) = complete::<T>(start).filter(|other| other.len() >= example.len()) {
                all.push(other.clone());
                example = other;
            }
        }
    }
    all
}

/// Adds zeros to `bytes` until they decode, and mends the fields that cannot be zero.
fn complete<T: Decode>(mut bytes: Vec<u8>) -> Option<Vec<u8>> {
    while bytes.len() < EXAMPLE_BYTES_MAX {
        match Reader::new(&bytes).read_last::<T>() {
            Ok(_) => return Some(bytes),
            Err(Malformed::Truncated) => bytes.push(0),
            Err(Malformed::UnknownTag { tag: 0, .. }) => *bytes.last_mut().filter(|it| **it == 0)? = 1,
            // An empty name.
            Err(Malformed::Refused(_)) => bytes = [bytes.strip_suffix(&[0; 4])?, b"\x01\0\0\0a"].concat(),
            Err(_) => break,
        }
    }
    None
}

/// The value that starts at byte `at`.
pub fn peek<T: Decode>(bytes: &[u8], at: usize) -> Option<T> {
    Reader::new(bytes.get(at..)?).read().ok()
}

/// Writes the checksum of `covered` at byte `at`, if both lie within `bytes`.
pub fn seal(bytes: &mut [u8], at: usize, covered: Range<usize>) -> Option<()> {
    let checksum = crc32fast::hash(bytes.get(covered)?);
    *bytes.get_mut(at..)?.first_chunk_mut()? = checksum.to_le_bytes();
    Some(())
}
