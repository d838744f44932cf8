//! One message: as a producer builds it, and as it lies encoded in a batch.
//!
//! The encoding is the same on the wire and on disk, and is complete in itself, so the broker checks
//! messages and never re-encodes them.

use super::attribute::{
    ATTRIBUTE_HEADER_BYTES, COMPRESSION, IDEMPOTENCY_KEY, KEY, ORIGIN, PROPERTY_NAME, PROPERTY_VALUE, TAG,
    read_raw, write_raw,
};
use super::codec::{Encode, Malformed, Reader, Sink};
use super::limits::{ATTRIBUTE_BYTES_MAX, BODY_BYTES_MAX, ORIGIN_BYTES_MAX};
use super::{Attribute, Compression, Error, MessageId, Origin, Result, Timestamp, When};
use bytes::{Bytes, BytesMut};
use std::time::{Duration, SystemTime};

/// Body length, attribute length, id and birth time.
const HEADER_BYTES: usize = 32;

/// A message to send.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// Any bytes. They are never altered.
    pub body: Bytes,
    /// What kind of message this is.
    pub tag: Option<String>,
    /// Business keys. The first picks the queue, so messages that share it stay in order.
    pub keys: Vec<String>,
    /// Names and values, in order.
    pub properties: Vec<(String, String)>,
    /// Names the business event. Within the topic's window, a second message with the same is not stored.
    /// It picks the queue if there is no key, and a repeat must have the same first key as the original.
    pub idempotency_key: Option<String>,
    /// When it becomes visible. This goes with the send, and is no part of the stored message.
    pub when: When,
}

impl Message {
    /// A message with only a body.
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..Self::default() }
    }

    /// Sets the tag.
    #[must_use]
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tag = Some(tag.into());
        self
    }

    /// Adds a key.
    #[must_use]
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.keys.push(key.into());
        self
    }

    /// Adds a property.
    #[must_use]
    pub fn property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.push((name.into(), value.into()));
        self
    }

    /// Sets the idempotency key.
    #[must_use]
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.idempotency_key = Some(key.into());
        self
    }

    /// Delays it by one of the broker's levels, from 1.
    #[must_use]
    pub fn delay_level(self, level: u32) -> Self {
        Self { when: When::Level(level), ..self }
    }

    /// Delays it by `wait`, rounded up to a millisecond.
    #[must_use]
    pub fn deliver_after(self, wait: Duration) -> Self {
        Self { when: When::After(milliseconds_up(wait)), ..self }
    }

    /// Delays it until `time`, rounded up to a millisecond.
    #[must_use]
    pub fn deliver_at(self, time: SystemTime) -> Self {
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self { when: When::At(Timestamp(milliseconds_up(since_epoch))), ..self }
    }

    /// The bytes that the message takes in a batch, or the limit that it breaks.
    #[inline]
    pub fn encoded_len(&self) -> Result<usize> {
        let attributes = self.attributes().map(|(_, text)| ATTRIBUTE_HEADER_BYTES + text.len()).sum();
        check_sizes(self.body.len(), attributes)?;
        Ok(HEADER_BYTES + attributes + self.body.len())
    }

    /// Appends the message, or nothing if it breaks a limit.
    #[inline]
    pub(super) fn encode(&self, id: MessageId, born_at: Timestamp, out: &mut impl Sink) -> Result<()> {
        let attributes = self.encoded_len()? - HEADER_BYTES - self.body.len();
        let mut header = [0; HEADER_BYTES];
        ((self.body.len() as u32, attributes as u32), (id, born_at)).encode(&mut &mut header[..]);
        out.put(&header);
        if attributes > 0 {
            self.attributes().for_each(|(kind, text)| write_raw(kind, text.as_bytes(), out));
        }
        out.put(&self.body);
        Ok(())
    }

    #[inline]
    fn attributes(&self) -> impl Iterator<Item = (u8, &String)> {
        let tag = self.tag.iter().map(|tag| (TAG, tag));
        let keys = self.keys.iter().map(|key| (KEY, key));
        let properties = self.properties.iter();
        tag.chain(keys)
            .chain(self.idempotency_key.iter().map(|key| (IDEMPOTENCY_KEY, key)))
            .chain(properties.flat_map(|(name, value)| [(PROPERTY_NAME, name), (PROPERTY_VALUE, value)]))
    }
}

/// Appends a message that is given in parts, or nothing if it breaks a limit. `describe` passes on each of its
/// attributes, and returns its id.
#[inline]
pub(super) fn encode_parts(
    born_at: Timestamp,
    body: &[u8],
    describe: impl FnOnce(&mut dyn FnMut(Attribute)) -> MessageId,
    out: &mut BytesMut,
) -> Result<()> {
    let start = out.len();
    out.put(&[0; HEADER_BYTES]);
    let id = describe(&mut |attribute| attribute.encode(out));
    let attributes = out.len() - start - HEADER_BYTES;
    check_sizes(body.len(), attributes).inspect_err(|_| out.truncate(start))?;
    ((body.len() as u32, attributes as u32), (id, born_at)).encode(&mut &mut out[start..]);
    out.put(body);
    Ok(())
}

fn milliseconds_up(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

#[inline]
fn check_sizes(body: usize, attributes: usize) -> Result<()> {
    if body > BODY_BYTES_MAX {
        return Err(Error::over_limit("bytes in a message body", body, BODY_BYTES_MAX));
    }
    if attributes > ATTRIBUTE_BYTES_MAX {
        return Err(Error::over_limit("bytes of tag, keys and properties", attributes, ATTRIBUTE_BYTES_MAX));
    }
    Ok(())
}

/// A message inside a [`Batch`](super::Batch), read in place.
#[derive(Clone, Copy, Debug)]
pub struct MessageView<'a> {
    /// The id that its producer gave it.
    pub id: MessageId,
    /// When its producer made it, by the producer's clock.
    pub born_at: Timestamp,
    /// The body as it was sent, which may have a [`Self::compression`].
    pub body: &'a [u8],
    attributes: &'a [u8],
}

impl<'a> MessageView<'a> {
    #[inline]
    pub(super) fn read(input: &mut Reader<'a>) -> Result<Self, Malformed> {
        let ((body, attributes), (id, born_at)): ((u32, u32), _) = input.read()?;
        let attributes = input.take(attributes as usize)?;
        Ok(Self { id, born_at, attributes, body: input.take(body as usize)? })
    }

    /// Checks what [`Self::read`] leaves unread.
    #[inline]
    pub(super) fn validate(&self) -> Result<(), Malformed> {
        let (mut input, mut origin) = (Reader::new(self.attributes), 0);
        while !input.rest().is_empty() {
            match read_raw(&mut input)? {
                (..ORIGIN, text) => _ = str::from_utf8(text).map_err(|_| Malformed::NotUtf8)?,
                (ORIGIN, bytes) => origin = ORIGIN_BYTES_MAX.min(ATTRIBUTE_HEADER_BYTES + bytes.len()),
                _ => {}
            }
        }
        Ok(check_sizes(self.body.len(), self.attributes.len() - origin)?)
    }

    /// Appends the message, with `origin` in place of any that it has.
    pub(super) fn encode_with(&self, origin: Option<&Origin>, out: &mut impl Sink) {
        let origin = origin.map(Encode::encoded);
        let attributes = || {
            let own = self.raw_attributes().filter(|(kind, _)| *kind != ORIGIN);
            own.chain(origin.as_deref().map(|bytes| (ORIGIN, bytes)))
        };
        let length: usize = attributes().map(|(_, bytes)| ATTRIBUTE_HEADER_BYTES + bytes.len()).sum();
        ((self.body.len() as u32, length as u32), (self.id, self.born_at)).encode(out);
        attributes().for_each(|(kind, bytes)| write_raw(kind, bytes, out));
        out.put(self.body);
    }

    /// Whether it has a tag, keys, properties or anything else besides its body.
    #[inline]
    pub fn has_attributes(&self) -> bool {
        !self.attributes.is_empty()
    }

    /// The idempotency key.
    #[inline]
    pub fn idempotency_key(&self) -> Option<&'a str> {
        self.texts(IDEMPOTENCY_KEY).next()
    }

    /// How its producer compressed the body, if it did.
    #[inline]
    pub fn compression(&self) -> Option<Compression> {
        Reader::new(self.raw_attributes().find(|(kind, _)| *kind == COMPRESSION)?.1).read().ok()
    }

    /// All that its producer put on it, in order.
    #[inline]
    pub fn attributes(&self) -> impl Iterator<Item = Attribute<'a>> + use<'a> {
        Attribute::decode_all(self.raw_attributes())
    }

    /// Where it is from and what happened to it, if it is being retried or is a dead letter.
    #[inline]
    pub fn origin(&self) -> Option<Origin> {
        Reader::new(self.raw_attributes().find(|(kind, _)| *kind == ORIGIN)?.1).read().ok()
    }

    /// The bytes that the message takes in its batch.
    #[inline]
    pub fn encoded_len(&self) -> usize {
        HEADER_BYTES + self.attributes.len() + self.body.len()
    }

    /// The tag.
    #[inline]
    pub fn tag(&self) -> Option<&'a str> {
        self.texts(TAG).next()
    }

    /// The keys, in order.
    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.texts(KEY)
    }

    /// The properties, in order.
    pub fn properties(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        self.texts(PROPERTY_NAME).zip(self.texts(PROPERTY_VALUE))
    }

    #[inline]
    fn texts(&self, wanted: u8) -> impl Iterator<Item = &'a str> + use<'a> {
        let wanted = self.raw_attributes().filter(move |(kind, _)| *kind == wanted);
        wanted.filter_map(|(_, text)| str::from_utf8(text).ok())
    }

    #[inline]
    fn raw_attributes(&self) -> impl Iterator<Item = (u8, &'a [u8])> + use<'a> {
        let mut input = Reader::new(self.attributes);
        std::iter::from_fn(move || if input.rest().is_empty() { None } else { read_raw(&mut input).ok() })
    }
}
