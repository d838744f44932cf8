//! The native protocol's frames, and the messages in them.

use super::encoding::{assert_round_trip, variants};
use crate::model::codec::{Decode, Encode};
use crate::model::limits::REQUEST_BYTES_MAX;
use crate::model::{Attribute, Batch, BatchBuilder, Cause, Compression, MessageId, Origin, Timestamp};
use crate::model::{Fetched, Sequence, StoredBatch, When};
use crate::wire::{LENGTH_BYTES, Outbound, Reply, Request, frame_len, parse_greeting, read_frame};
use bytes::Bytes;
use std::fmt::Debug;

/// `input` is what follows a frame's length and id.
fn frame<T: Encode + Decode + PartialEq + Debug>(input: &[u8]) -> Option<()> {
    _ = input.first_chunk().map(|greeting| parse_greeting(*greeting));
    if let Ok(Some(length)) = frame_len(input, REQUEST_BYTES_MAX) {
        assert!(length <= LENGTH_BYTES + REQUEST_BYTES_MAX);
    }
    let content: T = read_frame(&[&[0; 2 * LENGTH_BYTES], input].concat().into()).1.ok()?;
    let (mut outbound, mut written) = (Outbound::default(), Vec::new());
    outbound.push_frame(7, &content);
    while !outbound.is_empty() {
        outbound.write_with(|slices| std::io::Write::write_vectored(&mut written, slices)).unwrap();
    }
    assert_eq!(frame_len(&written, REQUEST_BYTES_MAX), Ok(Some(written.len())));
    assert_eq!(read_frame(&written.into()), (7, Ok(content)));
    Some(())
}

pub fn request(input: &[u8]) -> Option<()> {
    frame::<Request>(input)
}

pub fn reply(input: &[u8]) -> Option<()> {
    frame::<Reply>(input)
}

pub fn batch(input: &[u8]) -> Option<()> {
    let batch = Batch::parse(Bytes::copy_from_slice(input)).ok()?;
    assert_round_trip(&batch);
    assert_eq!(batch.iter().count(), batch.count() as usize);
    assert_eq!(batch.iter().map(|message| message.encoded_len()).sum::<usize>(), input.len());
    let mut copies = BatchBuilder::default();
    batch.iter().for_each(|message| copies.push_copy(&message, Some(&origin())));
    let copies = Batch::parse(copies.finish().into_bytes()).expect("a retry can be read");
    for (message, copy) in batch.iter().zip(copies.iter()) {
        message.origin().inspect(assert_round_trip);
        assert_eq!((copy.id, copy.body, copy.origin()), (message.id, message.body, Some(origin())));
        assert_eq!((copy.tag(), copy.compression()), (message.tag(), message.compression()));
        assert!(copy.keys().eq(message.keys()) && copy.properties().eq(message.properties()));
        assert!(copy.attributes().eq(message.attributes()));
    }
    let mut rest = batch.clone();
    let front = rest.split_front(2, input.len() / 2);
    assert_eq!([&front.bytes()[..], rest.bytes()].concat(), input);
    assert_eq!(Batch::parse(rest.bytes().clone()), Ok(rest));
    Some(())
}

fn origin() -> Origin {
    Origin {
        topic: "orders".parse().unwrap(),
        queue: 1,
        offset: 2,
        position: 3,
        group: "billing".parse().unwrap(),
        attempts: 4,
        due: Timestamp(5),
        cause: Cause::Lapsed,
        error: "why".into(),
    }
}

/// A bare message, one with every kind of attribute, and a retry of that.
pub fn example_batch() -> Batch {
    let attributes = [
        Attribute::Tag("paid"),
        Attribute::Key("order-17"),
        Attribute::Property("region", "eu"),
        Attribute::Property("total", "100.5"),
        Attribute::IdempotencyKey("once"),
        Attribute::Compression(Compression::Lz4),
        Attribute::Sender(([127, 0, 0, 1], 80).into()),
        Attribute::Flag(9),
    ];
    let mut builder = BatchBuilder::default();
    for attributes in [&[][..], &attributes] {
        let describe = |add: &mut dyn FnMut(Attribute)| {
            attributes.iter().copied().for_each(add);
            MessageId(1)
        };
        builder.push_parts(Timestamp(2), b"body", describe).unwrap();
    }
    let originals = builder.finish();
    builder.append(&originals);
    builder.push_copy(&originals.iter().last().unwrap(), Some(&origin()));
    builder.finish()
}

pub fn batches() -> Vec<Vec<u8>> {
    vec![example_batch().into_bytes().into()]
}

pub fn requests() -> Vec<Vec<u8>> {
    let (topic, sequence) = (origin().topic, Sequence { stream: 1, first: 2, unanswered: 0 });
    let send = Request::Send { topic, queue: 0, sequence, when: When::Level(1), batch: example_batch() };
    [variants::<Request>(), vec![send.encoded().into()]].concat()
}

pub fn replies() -> Vec<Vec<u8>> {
    let stored =
        StoredBatch { first_offset: 0, position: 1, stored_at: Timestamp(2), messages: example_batch() };
    let fetched =
        Fetched { next_offset: 3, start_offset: 0, end_offset: 3, queues: 1, batches: vec![stored] };
    [variants::<Reply>(), vec![Reply::Fetched(fetched).encoded().into()]].concat()
}
