//! Encoded messages, end to end: the unit that is sent, stored and fetched.

use super::codec::{Decode, Encode, Malformed, Reader, Sink, encoded};
use super::message::encode_parts;
use super::{Attribute, Message, MessageId, MessageView, Origin, Result, Timestamp};
use bytes::{Buf, Bytes, BytesMut};

/// Well-formed messages for one queue. Cloning and splitting share the bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    count: u32,
    bytes: Bytes,
}

impl Batch {
    /// Checks that `bytes` are whole messages, each within the limits.
    pub fn parse(bytes: Bytes) -> Result<Self, Malformed> {
        let mut input = Reader::new(&bytes);
        let mut count = 0;
        while !input.rest().is_empty() {
            MessageView::read(&mut input)?.validate()?;
            count += 1;
        }
        Ok(Self { count, bytes })
    }

    /// For `count` messages that were parsed before, as a checksum vouches.
    #[cfg(feature = "server")]
    pub(crate) fn from_parsed(count: u32, bytes: Bytes) -> Self {
        Self { count, bytes }
    }

    /// The number of messages.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The encoded messages.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The encoded messages.
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    /// The messages, in order.
    pub fn iter(&self) -> Messages<'_> {
        Messages(Reader::new(&self.bytes))
    }

    /// Takes the most messages off the front that fit both bounds; the first may be over `bytes_max`.
    pub fn split_front(&mut self, count_max: u32, bytes_max: usize) -> Self {
        if self.count <= count_max && self.bytes.len() <= bytes_max {
            return std::mem::take(self);
        }
        let (mut count, mut length) = (0, 0);
        for message in self.iter().take(count_max as usize) {
            if count > 0 && length + message.encoded_len() > bytes_max {
                break;
            }
            count += 1;
            length += message.encoded_len();
        }
        self.count -= count;
        Self { count, bytes: self.bytes.copy_to_bytes(length) }
    }
}

impl Encode for Batch {
    #[inline]
    fn encode(&self, out: &mut impl Sink) {
        self.bytes.encode(out);
    }
}

impl Decode for Batch {
    #[inline]
    fn decode(input: &mut Reader) -> Result<Self, Malformed> {
        Self::parse(input.read()?)
    }
}

/// The messages of a [`Batch`].
pub struct Messages<'a>(Reader<'a>);

impl<'a> Iterator for Messages<'a> {
    type Item = MessageView<'a>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.rest().is_empty() { None } else { MessageView::read(&mut self.0).ok() }
    }
}

/// Encodes messages into batches, one after another, in a buffer that it reuses.
#[derive(Debug, Default)]
pub struct BatchBuilder {
    count: u32,
    bytes: BytesMut,
}

impl BatchBuilder {
    /// Makes room for `bytes` more.
    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    /// As [`Self::reserve`], but if it needs another buffer, that has at least `buffer_bytes`.
    #[inline]
    pub fn reserve_in(&mut self, bytes: usize, buffer_bytes: usize) {
        if self.bytes.capacity() - self.bytes.len() < bytes {
            self.bytes.reserve(bytes.max(buffer_bytes));
        }
    }

    /// Adds a message, unless it breaks a limit.
    #[inline]
    pub fn push(&mut self, message: &Message, id: MessageId, born_at: Timestamp) -> Result<()> {
        message.encode(id, born_at, &mut self.bytes)?;
        self.count += 1;
        Ok(())
    }

    /// Adds a message that is given in parts, unless it breaks a limit. `describe` passes on each of its
    /// attributes, and returns its id.
    #[inline]
    pub fn push_parts(
        &mut self,
        born_at: Timestamp,
        body: &[u8],
        describe: impl FnOnce(&mut dyn FnMut(Attribute)) -> MessageId,
    ) -> Result<()> {
        encode_parts(born_at, body, describe, &mut self.bytes)?;
        self.count += 1;
        Ok(())
    }

    /// Adds a copy of `message` that has `origin` in place of its own.
    pub fn push_copy(&mut self, message: &MessageView, origin: Option<&Origin>) {
        message.encode_with(origin, &mut self.bytes);
        self.count += 1;
    }

    /// Adds all of `batch`.
    #[inline]
    pub fn append(&mut self, batch: &Batch) {
        self.bytes.extend_from_slice(&batch.bytes);
        self.count += batch.count;
    }

    /// The number of messages so far.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The bytes so far.
    pub fn encoded_len(&self) -> usize {
        self.bytes.len()
    }

    /// Takes the messages so far.
    pub fn finish(&mut self) -> Batch {
        Batch { count: std::mem::take(&mut self.count), bytes: self.bytes.split().freeze() }
    }
}

encoded! {
    /// Messages at consecutive offsets of one queue.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct StoredBatch {
        /// The offset of the first message.
        pub first_offset: u64,
        /// The first message's position in the log, which never changes. Each of the others has the next number.
        pub position: u64,
        /// When the broker took them. Never falls within a queue.
        pub stored_at: Timestamp,
        /// The messages.
        pub messages: Batch,
    }
}

impl StoredBatch {
    /// Takes messages off the front, as [`Batch::split_front`] does.
    pub fn split_front(&mut self, count_max: u32, bytes_max: usize) -> Self {
        let front = Self { messages: self.messages.split_front(count_max, bytes_max), ..*self };
        self.first_offset += u64::from(front.messages.count());
        self.position += u64::from(front.messages.count());
        front
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ErrorCode, limits::BODY_BYTES_MAX};

    fn batch(messages: &[Message]) -> Batch {
        let mut builder = BatchBuilder::default();
        for (number, message) in messages.iter().enumerate() {
            builder.push(message, MessageId(number as u128), Timestamp(7)).unwrap();
        }
        builder.finish()
    }

    #[test]
    fn every_field_survives_encoding() {
        let full = Message::new(&b"\0\xff\r\n"[..])
            .tag("paid")
            .key("a")
            .key("ü")
            .property("x", "")
            .property("y", "2");
        let parsed = Batch::parse(batch(&[Message::new(""), full.clone()]).into_bytes()).unwrap();
        let [empty, view] = parsed.iter().collect::<Vec<_>>()[..] else { panic!("two messages") };
        assert_eq!((empty.body, empty.tag(), empty.keys().count()), (&[][..], None, 0));
        assert_eq!((view.id, view.born_at, view.body), (MessageId(1), Timestamp(7), &full.body[..]));
        assert_eq!((view.tag(), view.keys().collect()), (Some("paid"), vec!["a", "ü"]));
        assert_eq!(view.properties().collect::<Vec<_>>(), [("x", ""), ("y", "2")]);
        assert_eq!(Ok(view.encoded_len()), full.encoded_len());
    }

    #[test]
    fn a_cut_message_is_refused() {
        let bytes = batch(&[Message::new("body").tag("tag")]).into_bytes();
        for length in 1..bytes.len() {
            assert_eq!(Batch::parse(bytes.slice(..length)), Err(Malformed::Truncated));
        }
    }

    #[test]
    fn a_message_over_a_limit_adds_nothing() {
        let mut builder = BatchBuilder::default();
        for message in [Message::new(vec![0; BODY_BYTES_MAX + 1]), Message::new("").key("k".repeat(70_000))] {
            let error = builder.push(&message, MessageId(0), Timestamp(0)).unwrap_err();
            assert_eq!(error.code(), ErrorCode::LimitExceeded);
        }
        assert_eq!(builder.finish(), Batch::default());
    }

    #[test]
    fn splitting_keeps_messages_whole() {
        let mut rest = batch(&vec![Message::new(vec![1; 68]); 6]);
        assert_eq!(rest.split_front(0, 1000).count(), 0);
        assert_eq!(rest.split_front(9, 250).count(), 2);
        assert_eq!(rest.split_front(9, 1).count(), 1);
        assert_eq!(rest.split_front(2, 1000).bytes().len(), 200);
        assert_eq!(rest.iter().map(|message| message.id).collect::<Vec<_>>(), [MessageId(5)]);
    }
}
