//! Undoing the compression that RocketMQ's producers apply, which the broker leaves as it came.

use crate::model::{Attribute, Batch, BatchBuilder, Compression, Error, ErrorCode, MessageView, Result};
use miniz_oxide::inflate::{TINFLStatus, decompress_to_vec_zlib_with_limit};
use ruzstd::decoding::StreamingDecoder;
use std::borrow::Cow;
use std::io::{self, Read};

/// The most that a compressed body may grow to.
pub const ORIGINAL_BODY_BYTES_MAX: usize = 64 << 20;
/// The most that the bodies in one transaction or listing may grow to. A listing leaves the rest as stored.
const LISTING_BYTES_MAX: usize = 256 << 20;

/// A message's body as it was before any [compression](MessageView::compression).
///
/// Consumers and checks hand out only such bodies. This is for listings, which keep a message that does not
/// decompress as it is stored. The error is then [`ErrorCode::Malformed`].
pub fn original_body<'a>(message: &MessageView<'a>) -> Result<Cow<'a, [u8]>> {
    let Some(compression) = message.compression() else { return Ok(message.body.into()) };
    let (name, body) = match compression {
        Compression::Zlib => ("zlib", zlib(message.body)),
        Compression::Lz4 => ("LZ4", frames(message.body, lz4_frame)),
        Compression::Zstd => ("zstd", frames(message.body, zstd_frame)),
    };
    body.map(Cow::Owned).map_err(|cause| {
        let text = format!("the {name} body of message {} does not decompress: {cause}", message.id);
        Error::new(ErrorCode::Malformed, text)
    })
}

/// How many of `batch`'s first messages to hand out together. A compressed one goes alone, so that it is
/// decompressed only when its turn has come.
#[inline]
pub(super) fn next_run(batch: &Batch, messages_max: u32) -> u32 {
    let is_compressed = |message: MessageView| message.has_attributes() && message.compression().is_some();
    match batch.iter().take(messages_max as usize).position(is_compressed) {
        None => messages_max,
        Some(plain) => plain.max(1) as u32,
    }
}

/// `batch` as if its producer had compressed nothing.
pub(super) fn decompressed(batch: &Batch) -> Result<Batch> {
    decompressed_within(batch, LISTING_BYTES_MAX)
}

fn decompressed_within(batch: &Batch, bytes_max: usize) -> Result<Batch> {
    let mut builder = BatchBuilder::default();
    for message in batch.iter() {
        push_original(&message, &mut builder)?;
        if builder.encoded_len() > bytes_max {
            let text = format!("the bodies up to message {} grow past {bytes_max} bytes", message.id);
            return Err(Error::new(ErrorCode::Malformed, text));
        }
    }
    Ok(builder.finish())
}

/// Decompresses what it can of a listing, from which nothing may go missing.
pub(super) fn decompress_listed<'a>(batches: impl IntoIterator<Item = &'a mut Batch>) {
    let mut bytes = 0;
    for batch in batches.into_iter().filter(|batch| batch.iter().any(|it| it.compression().is_some())) {
        let mut builder = BatchBuilder::default();
        for message in batch.iter() {
            let has_room = bytes + builder.encoded_len() < LISTING_BYTES_MAX;
            if !has_room || push_original(&message, &mut builder).is_err() {
                builder.push_copy(&message, message.origin().as_ref());
            }
        }
        bytes += builder.encoded_len();
        *batch = builder.finish();
    }
}

fn push_original(message: &MessageView, out: &mut BatchBuilder) -> Result<()> {
    let body = original_body(message)?;
    // In two steps, since only a copy may have an origin, or a body past the limit for sends.
    let mut bodiless = BatchBuilder::default();
    bodiless.push_parts(message.born_at, &[], |add| {
        message.attributes().filter(|it| !matches!(it, Attribute::Compression(_))).for_each(add);
        message.id
    })?;
    for mut original in bodiless.finish().iter() {
        original.body = &body;
        out.push_copy(&original, message.origin().as_ref());
    }
    Ok(())
}

fn too_large() -> io::Error {
    io::Error::other(format!("it would be over the limit of {ORIGINAL_BODY_BYTES_MAX} bytes"))
}

fn zlib(input: &[u8]) -> io::Result<Vec<u8>> {
    decompress_to_vec_zlib_with_limit(input, ORIGINAL_BODY_BYTES_MAX).map_err(|cause| match cause.status {
        TINFLStatus::HasMoreOutput => too_large(),
        _ => io::Error::other(cause.to_string()),
    })
}

/// Decodes one or more frames, to the very end of `input`.
fn frames(mut input: &[u8], frame: fn(&mut &[u8], &mut Vec<u8>) -> io::Result<()>) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        frame(&mut input, &mut body)?;
        if input.is_empty() {
            return Ok(body);
        }
    }
}

fn lz4_frame(input: &mut &[u8], body: &mut Vec<u8>) -> io::Result<()> {
    /// The decoder would take a frame that is cut between two blocks for a whole one.
    struct Cut;
    impl Read for Cut {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("it is cut short"))
        }
    }
    read_bounded(lz4_flex::frame::FrameDecoder::new(input.chain(Cut)), body)
}

fn zstd_frame(input: &mut &[u8], body: &mut Vec<u8>) -> io::Result<()> {
    let decoder = StreamingDecoder::new_with_max_window_size(input, ORIGINAL_BODY_BYTES_MAX as u64);
    let mut decoder = decoder.map_err(io::Error::other)?;
    read_bounded(&mut decoder, body)?;
    let frame = decoder.into_frame_decoder();
    match frame.get_checksum_from_data() {
        Some(sum) if Some(sum) != frame.get_calculated_checksum() => Err(io::Error::other("wrong checksum")),
        _ => Ok(()),
    }
}

fn read_bounded(decoder: impl Read, body: &mut Vec<u8>) -> io::Result<()> {
    decoder.take((ORIGINAL_BODY_BYTES_MAX + 1 - body.len()) as u64).read_to_end(body)?;
    if body.len() > ORIGINAL_BODY_BYTES_MAX { Err(too_large()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{MessageId, Timestamp};
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};
    use std::io::Write;

    fn stored(compression: Compression, body: &[u8]) -> Batch {
        let mut builder = BatchBuilder::default();
        let describe = |add: &mut dyn FnMut(Attribute)| {
            [Attribute::Tag("paid"), Attribute::Compression(compression)].into_iter().for_each(add);
            MessageId(7)
        };
        builder.push_parts(Timestamp(1), body, describe).unwrap();
        builder.finish()
    }

    fn in_each_format(body: &[u8]) -> [(Compression, Vec<u8>); 3] {
        let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
        lz4.write_all(body).unwrap();
        [
            (Compression::Zlib, miniz_oxide::deflate::compress_to_vec_zlib(body, 5)),
            (Compression::Lz4, lz4.finish().unwrap()),
            (Compression::Zstd, compress_to_vec(body, CompressionLevel::Fastest)),
        ]
    }

    #[test]
    fn a_whole_body_decompresses_and_no_cut_of_one_does() {
        let body = b"two apples, ".repeat(50);
        for (compression, bytes) in in_each_format(&body) {
            let batch = decompressed(&stored(compression, &bytes)).unwrap();
            let message = batch.iter().next().unwrap();
            assert_eq!((message.body, message.compression()), (&body[..], None));
            assert_eq!((message.id, message.tag()), (MessageId(7), Some("paid")));
            for cut in 0..bytes.len() {
                let error = decompressed(&stored(compression, &bytes[..cut])).unwrap_err();
                assert_eq!(error.code(), ErrorCode::Malformed, "{compression:?} cut at {cut}");
            }
        }
    }

    #[test]
    fn a_wrong_checksum_is_noticed() {
        let [zlib, _, zstd] = in_each_format(b"two apples");
        for (compression, mut bytes) in [zlib, zstd] {
            *bytes.last_mut().unwrap() ^= 1;
            assert!(decompressed(&stored(compression, &bytes)).is_err(), "{compression:?}");
        }
    }

    #[test]
    fn many_bodies_cannot_grow_past_the_limit_together() {
        let ([(compression, bytes), ..], mut batch) = (in_each_format(&[0; 1000]), BatchBuilder::default());
        (0..4).for_each(|_| batch.append(&stored(compression, &bytes)));
        let batch = batch.finish();
        assert_eq!(decompressed_within(&batch, 5000).unwrap().count(), 4);
        assert_eq!(decompressed_within(&batch, 3000).unwrap_err().code(), ErrorCode::Malformed);
    }

    #[test]
    fn a_body_cannot_grow_past_the_limit() {
        let mut body = vec![0; ORIGINAL_BODY_BYTES_MAX - 10];
        read_bounded(&[1; 10][..], &mut body).unwrap();
        let error = read_bounded(io::repeat(1), &mut body).unwrap_err();
        assert!(error.to_string().contains("over the limit"), "{error}");
    }
}
