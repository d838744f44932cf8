//! One request or reply, and the frame around it.

use super::{Fields, cursor::Cursor, header};
use crate::model::codec::{Malformed, Sink};
use crate::model::{Error, ErrorCode, Result};
use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};
use smol_str::SmolStr;
use std::{fmt::Display, str::FromStr};

/// The largest frame that RocketMQ's clients and servers take.
pub const FRAME_BYTES_MAX: usize = 16 << 20;
/// The RocketMQ release that this speaks as, 5.5.1. Clients turn features on by it.
pub const VERSION: i32 = 515;

/// The frame's length, and the header's type and length.
const PREFIX_BYTES: usize = 8;
const JSON_HEADER: u8 = 0;
const BINARY_HEADER: u8 = 1;
const REPLY_FLAG: i32 = 1;
const ONE_WAY_FLAG: i32 = 2;

/// A request or a reply. Either kind of header is read; JSON is written, which every client reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command {
    /// One of the [`codes`](super::codes).
    pub code: i32,
    /// The sender's programming language, such as `JAVA`. Empty in what is built here.
    pub language: SmolStr,
    /// The sender's RocketMQ release.
    pub version: i32,
    /// Pairs a reply with its request.
    pub opaque: i32,
    pub(super) flag: i32,
    /// For people. Empty if there is none.
    pub remark: String,
    /// The header's `extFields`.
    pub fields: Fields,
    /// What follows the header.
    pub body: Bytes,
}

/// The whole size of the frame that `bytes` start with, or `None` until its length has arrived.
///
/// After an error the stream's frame boundaries are lost, so the connection must end.
#[inline]
pub fn frame_len(bytes: &[u8]) -> Result<Option<usize>> {
    let Ok(length) = Cursor(bytes).u32() else { return Ok(None) };
    match size_of::<u32>() + length as usize {
        ..PREFIX_BYTES => Err(Malformed::Truncated.into()),
        size @ ..=FRAME_BYTES_MAX => Ok(Some(size)),
        size => Err(Error::over_limit("bytes in a frame", size, FRAME_BYTES_MAX)),
    }
}

impl Command {
    /// A request that is to be answered.
    pub fn request(code: i32) -> Self {
        Self { code, version: VERSION, ..Self::default() }
    }

    /// A request that gets no reply.
    pub fn one_way(code: i32) -> Self {
        Self { flag: ONE_WAY_FLAG, ..Self::request(code) }
    }

    /// A reply. Give it its request's `opaque`.
    pub fn reply(code: i32) -> Self {
        Self { flag: REPLY_FLAG, ..Self::request(code) }
    }

    /// Adds a field.
    #[must_use]
    #[inline]
    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.fields.push_shown(name, value);
        self
    }

    /// Sets the remark.
    #[must_use]
    pub fn with_remark(self, remark: impl Display) -> Self {
        Self { remark: remark.to_string(), ..self }
    }

    /// Sets the body.
    #[must_use]
    pub fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets the body to `value` as JSON.
    ///
    /// # Panics
    /// If `value` has a map whose keys are neither text nor numbers.
    #[must_use]
    pub fn with_json(self, value: &impl Serialize) -> Self {
        self.with_body(serde_json::to_vec(value).expect("its keys are text or numbers"))
    }

    /// Whether it answers a request.
    pub fn is_reply(&self) -> bool {
        self.flag & REPLY_FLAG != 0
    }

    /// Whether its sender wants no reply.
    pub fn is_one_way(&self) -> bool {
        self.flag & ONE_WAY_FLAG != 0
    }

    /// A field's text, unless it is absent or empty.
    #[inline]
    pub fn text(&self, name: &str) -> Option<&str> {
        self.fields.get(name).filter(|value| !value.is_empty())
    }

    /// A field's value, if it has one.
    #[inline]
    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let invalid = |cause| Error::new(ErrorCode::Invalid, format!("the field {name} is wrong: {cause}"));
        self.text(name).map(str::parse).transpose().map_err(invalid)
    }

    /// The value of a field that must be there.
    #[inline]
    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.optional(name)?
            .ok_or_else(|| Error::new(ErrorCode::Invalid, format!("the field {name} is missing")))
    }

    /// The body, read as JSON.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body)
            .map_err(|cause| Error::new(ErrorCode::Invalid, format!("the body is wrong: {cause}")))
    }

    /// Reads one whole frame, as [`frame_len`] measured it. The body shares the frame's buffer.
    #[inline]
    pub fn read(frame: &Bytes) -> Result<Self> {
        let mut input = Cursor(frame);
        let [.., kind] = input.array::<5>()?;
        let header = input.bytes::<3>()?;
        let mut command = Self { body: frame.slice_ref(input.0), ..Self::default() };
        match kind {
            JSON_HEADER => header::read_json(header, &mut command)?,
            BINARY_HEADER => header::read_binary(header, &mut command)?,
            tag => return Err(Malformed::UnknownTag { of: "header type", tag }.into()),
        }
        Ok(command)
    }

    /// Appends its frame.
    #[inline]
    pub fn write(&self, out: &mut impl Sink) {
        let mut head = Vec::with_capacity(512);
        head.extend([0; PREFIX_BYTES]);
        header::write_json(self, &mut head);
        let (header, rest) = (head.len() - PREFIX_BYTES, head.len() - size_of::<u32>() + self.body.len());
        head[..PREFIX_BYTES].copy_from_slice(&((rest as u64) << 32 | header as u64).to_be_bytes());
        out.put(&head);
        out.put_shared(&self.body);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, header: &[u8], body: &[u8]) -> Bytes {
        let length = (4 + header.len() + body.len()) as u32;
        let prefix = [length.to_be_bytes(), (u32::from(kind) << 24 | header.len() as u32).to_be_bytes()];
        [&prefix.concat(), header, body].concat().into()
    }

    #[test]
    fn what_is_written_reads_back() {
        let sent = Command::one_way(39).with("i", "a\u{1}\"é\\\u{2}").with_remark("why\n").with_body("body");
        let mut bytes = Vec::new();
        Command { opaque: -7, ..sent.clone() }.write(&mut bytes);
        assert_eq!(frame_len(&bytes), Ok(Some(bytes.len())));
        assert_eq!(Command::read(&bytes.into()), Ok(Command { opaque: -7, language: "JAVA".into(), ..sent }));
    }

    #[test]
    fn loose_json_headers_are_read() {
        let header = br#" {"x":{"y":[1]},"code":11,"remark":null,"language":"CPP",
            "extFields":{"queueId":3,"topic":"t","batch":false,"none":null}}"#;
        let command = Command::read(&frame(0, header, b"")).unwrap();
        assert_eq!((command.code, command.get("queueId"), command.text("topic")), (11, Ok(3), Some("t")));
        assert_eq!((command.get("batch"), command.text("none")), (Ok(false), None));
        assert!(command.get::<u32>("topic").unwrap_err().to_string().contains("the field topic is wrong"));
        assert!(Command::read(&frame(0, br#"{"code":1,"extFields":null}"#, b"")).is_ok());
    }

    #[test]
    fn binary_headers_are_read_and_no_cut_of_one_is() {
        let header = b"\x01\x36\x09\x01\x3d\0\0\0\x05\0\0\0\x02\0\0\0\x02hi\0\0\0\x08\0\x01b\0\0\0\x01t";
        let command = Command::read(&frame(1, header, b"body")).unwrap();
        let expected = Command::one_way(310).with("b", "t").with_remark("hi").with_body("body");
        assert_eq!(command, Command { language: "GO".into(), version: 317, opaque: 5, ..expected });
        assert!((0..header.len()).all(|cut| Command::read(&frame(1, &header[..cut], b"")).is_err()));
    }

    #[test]
    fn impossible_lengths_are_refused() {
        assert_eq!(frame_len(&[0, 0, 0]), Ok(None));
        assert!(frame_len(&[0, 0, 0, 3]).is_err() && frame_len(&[1, 0, 0, 0]).is_err());
    }
}
