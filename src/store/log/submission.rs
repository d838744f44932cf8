//! Records that a shard has made ready, so that the writer only has to gather them.

use crate::model::codec::{Encode, Sink};
use crate::store::{fact::Fact, record::Body};
use bytes::Bytes;
use std::ops::Range;

/// Below this, copying a body here costs less than the writer following a pointer to it.
const SHARED_BYTES_MIN: usize = 512;

/// Records that go into one frame together.
#[derive(Debug, Default)]
pub struct Submission {
    /// Headers and small bodies.
    packed: Vec<u8>,
    /// Large bodies, each with its place in `packed`.
    shared: Vec<(usize, Bytes)>,
    checksums: Vec<u8>,
    size: usize,
    messages: u64,
    index_weight: usize,
}

impl Submission {
    /// Adds a record, and returns where it lies in the submission.
    pub fn push(&mut self, fact: &Fact, body: Body) -> Range<usize> {
        let (start, packed) = (self.size, self.packed.len());
        body.write_header(fact, &mut self.packed).encode(&mut self.checksums);
        self.size += self.packed.len() - packed + body.bytes.len();
        self.messages += if matches!(fact, Fact::Messages(_)) { body.count.into() } else { 0 };
        self.index_weight += fact.index_weight();
        if body.bytes.len() < SHARED_BYTES_MIN {
            self.packed.put(&body.bytes);
        } else {
            self.shared.push((self.packed.len(), body.bytes));
        }
        start..self.size
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// The sum of [`Fact::index_weight`].
    pub fn index_weight(&self) -> usize {
        self.index_weight
    }

    /// How many messages it puts in queues.
    pub fn messages(&self) -> u64 {
        self.messages
    }

    pub(super) fn checksums(&self) -> &[u8] {
        &self.checksums
    }

    pub(super) fn gather(&self, out: &mut impl Sink) {
        let mut from = 0;
        for (at, body) in &self.shared {
            out.put(&self.packed[from..*at]);
            out.put(body);
            from = *at;
        }
        out.put(&self.packed[from..]);
    }
}
