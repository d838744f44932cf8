//! Cutting a stream into lines, in bounded memory and as promptly as they arrive.

use crate::model::limits::BODY_BYTES_MAX;
use bytes::{Bytes, BytesMut};
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures_channel::mpsc::{self, Receiver};
use futures_lite::future;
use std::io::{self, BufRead, Read};

const READ_BYTES: usize = 256 << 10;
/// The lowest first byte of a byte order mark.
const MARK_START_MIN: u8 = 0xEF;

/// Reads stdin on a thread of its own, so that the caller can watch the broker while input is slow.
pub fn read_stdin() -> Receiver<io::Result<Bytes>> {
    let (mut sender, receiver) = mpsc::channel(4);
    std::thread::spawn(move || {
        let mut send = |chunk| {
            future::block_on(future::poll_fn(|cx| sender.poll_ready(cx)))
                .and_then(|()| sender.start_send(chunk))
                .is_ok()
        };
        if let Err(cause) = read_chunks(io::stdin().lock(), |chunk| send(Ok(chunk))) {
            send(Err(cause));
        }
    });
    receiver
}

/// Hands `take` chunks of whole lines until it returns false. A line that is too long for a message is
/// handed over as far as it was read, and is the last.
fn read_chunks(mut input: impl BufRead, mut take: impl FnMut(Bytes) -> bool) -> io::Result<()> {
    // The decoder waits for three bytes, which would hold back a first line of one character.
    let mut input: Box<dyn Read> = match input.fill_buf()?.first() {
        None => return Ok(()),
        Some(MARK_START_MIN..) => {
            Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input))
        }
        Some(_) => Box::new(input),
    };
    let (mut block, mut pending) = (vec![0; READ_BYTES], BytesMut::new());
    while pending.len() <= BODY_BYTES_MAX + "\r".len() {
        let length = match input.read(&mut block) {
            Ok(0) => break,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
            read => read?,
        };
        pending.extend_from_slice(&block[..length]);
        if let Some(unfinished) = block[..length].iter().rev().position(|&byte| byte == b'\n')
            && !take(pending.split_to(pending.len() - unfinished).freeze())
        {
            return Ok(());
        }
    }
    take(pending.freeze());
    Ok(())
}

/// The lines of a chunk, without their LF or CRLF.
pub fn split(mut chunk: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let start = chunk;
        let line = &start[..chunk.skip_until(b'\n').ok().filter(|&length| length > 0)?];
        Some(line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n")).unwrap_or(line))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(input: impl Read, read_bytes: usize) -> Vec<Vec<u8>> {
        /// Gives at most so many bytes to each read, as a pipe may.
        struct Trickle<R>(R, usize);
        impl<R: Read> Read for Trickle<R> {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                self.0.by_ref().take(self.1 as u64).read(buffer)
            }
        }
        let mut lines = Vec::new();
        let collect = |chunk: Bytes| {
            lines.extend(split(&chunk).map(<[u8]>::to_vec));
            true
        };
        read_chunks(io::BufReader::new(Trickle(input, read_bytes)), collect).unwrap();
        lines
    }

    #[test]
    fn only_line_endings_and_a_leading_mark_are_removed() {
        let input = b"\xEF\xBB\xBF a \r\n\n\xFF\0\rb\r\r\n\xEF\xBB\xBFlast";
        for read_bytes in 1..=input.len() {
            assert_eq!(
                lines(&input[..], read_bytes),
                [&b" a "[..], b"", b"\xFF\0\rb\r", b"\xEF\xBB\xBFlast"]
            );
        }
    }

    #[test]
    fn utf16_with_a_mark_becomes_utf8() {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let input: Vec<u8> = "\u{FEFF}größe\r\n\u{10A}\r\n".encode_utf16().flat_map(order).collect();
            assert_eq!(lines(&input[..], 5), ["größe".as_bytes(), "\u{10A}".as_bytes()]);
        }
    }

    #[test]
    fn an_endless_line_ends_the_input() {
        let [first, endless] = &lines(b"first\n".chain(io::repeat(b'x')), usize::MAX)[..] else {
            panic!("two lines")
        };
        assert_eq!(first, b"first");
        assert!((BODY_BYTES_MAX + 1..BODY_BYTES_MAX + 2 * READ_BYTES).contains(&endless.len()));
    }
}
