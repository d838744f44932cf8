//! Stored messages, as RocketMQ's clients read them.

use super::Identity;
use crate::model::{Attribute, MessageView, StoredBatch};
use crate::wire::remoting::properties::{self, *};
use crate::wire::remoting::{OffsetId, StoredMessage, flags};
use bytes::Bytes;
use std::net::{Ipv4Addr, SocketAddr};

pub const REGION: &str = "DefaultRegion";
/// Counts the properties of a native message that did not fit.
const OMITTED: &str = "RINGMQ_OMITTED";
/// About what RocketMQ's layout adds to each message.
const MESSAGE_OVERHEAD_BYTES: usize = 256;

/// The body of a reply, as it grows.
pub struct Outgoing<'a> {
    identity: &'a Identity,
    body: Vec<u8>,
    properties: Vec<u8>,
    /// The properties that every message gets.
    constant: Vec<u8>,
}

impl<'a> Outgoing<'a> {
    pub fn new<'b>(identity: &'a Identity, batches: impl IntoIterator<Item = &'b StoredBatch>) -> Self {
        let size = |it: &StoredBatch| {
            it.messages.bytes().len() + it.messages.count() as usize * MESSAGE_OVERHEAD_BYTES
        };
        let (body, mut constant) =
            (Vec::with_capacity(batches.into_iter().map(size).sum()), Vec::with_capacity(128));
        for (name, value) in [(CLUSTER, identity.cluster.as_str()), (MSG_REGION, REGION), (TRACE_ON, "true")]
        {
            put(name, value, &mut constant);
        }
        Self { identity, body, properties: Vec::with_capacity(256), constant }
    }

    /// Adds the messages of `stored`, which is in a `queue` of `topic`.
    pub fn push_all(&mut self, topic: &str, queue: u32, stored: &StoredBatch) {
        (0..).zip(stored.messages.iter()).for_each(|message| self.push((topic, queue), stored, message, &[]));
    }

    /// Adds the message that has `number` in `stored`, with `extra` properties.
    #[inline]
    pub fn push(
        &mut self,
        (topic, queue): (&str, u32),
        stored: &StoredBatch,
        (number, message): (u64, MessageView),
        extra: &[(&str, &str)],
    ) {
        let mut written = StoredMessage {
            queue,
            flag: 0,
            offset: stored.first_offset + number,
            position: stored.position + number,
            sys_flag: 0,
            born_at: message.born_at.0,
            born_host: SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)),
            stored_at: stored.stored_at.0,
            store_host: self.identity.host,
            reconsume_times: 0,
            body: message.body,
            topic,
            properties: &[],
        };
        self.describe(&message, &mut written);
        extra.iter().for_each(|(name, value)| put(name, value, &mut self.properties));
        if self.properties.len() > BYTES_MAX {
            self.properties = shortened(&String::from_utf8_lossy(&self.properties));
        }
        written.properties = &self.properties;
        written.write(&mut self.body);
    }

    /// Clients keep the last of properties that share a name, so the broker's own follow the producer's.
    #[inline]
    fn describe(&mut self, message: &MessageView, written: &mut StoredMessage) {
        let out = &mut self.properties;
        let (mut tag, mut keys, mut has_unique_key, mut has_origin_id) = (None, String::new(), false, false);
        out.clear();
        for attribute in message.attributes() {
            match attribute {
                Attribute::Tag(text) => tag = tag.or(Some(text)),
                Attribute::Key(key) => keys.extend([if keys.is_empty() { "" } else { " " }, key]),
                Attribute::Property(name, value) => {
                    (has_unique_key, has_origin_id) =
                        (has_unique_key || name == UNIQ_KEY, has_origin_id || name == ORIGIN_MESSAGE_ID);
                    written.sys_flag |= if (name, value) == (TRAN_MSG, "true") { flags::COMMIT } else { 0 };
                    put(name, value, out);
                }
                Attribute::Compression(compression) => written.sys_flag |= flags::of_compression(compression),
                Attribute::Sender(sender) => written.born_host = sender,
                Attribute::Flag(flag) => written.flag = flag,
                Attribute::IdempotencyKey(_) => {}
            }
        }
        put(TAGS, tag.unwrap_or_default(), out);
        put(KEYS, &keys, out);
        if !has_unique_key {
            put(UNIQ_KEY, const_hex::Buffer::<16>::new().format_upper(&message.id.0.to_be_bytes()), out);
        }
        if let Some(origin) = message.origin() {
            written.reconsume_times = origin.attempts;
            put(RETRY_TOPIC, origin.topic.as_str(), out);
            (!has_origin_id).then(|| {
                put(ORIGIN_MESSAGE_ID, &OffsetId(self.identity.host, origin.position).to_string(), out)
            });
        }
        out.extend_from_slice(&self.constant);
    }

    pub fn finish(self) -> Bytes {
        self.body.into()
    }
}

/// Appends a property, unless it is empty. A separator in native text becomes its picture, such as ␂.
#[inline(always)]
pub fn put(name: &str, value: &str, out: &mut Vec<u8>) {
    if value.is_empty() {
        return;
    }
    for (text, end) in [(name, NAME_END), (value, VALUE_END)] {
        if text.bytes().fold(false, |found, byte| found | (byte == end) | (byte == VALUE_END)) {
            put_pictured(text, end, out);
        } else {
            out.extend_from_slice(text.as_bytes());
        }
        out.push(end);
    }
}

#[cold]
fn put_pictured(text: &str, end: u8, out: &mut Vec<u8>) {
    out.extend_from_slice(text.replace(char::from(VALUE_END), "␂").replace(char::from(end), "␁").as_bytes());
}

/// Leaves out the longest properties until the rest fit. Only the native protocol takes so many.
fn shortened(text: &str) -> Vec<u8> {
    let mut pairs = Vec::from_iter(properties::parse(text).enumerate());
    let (count, mut room, mut out) = (pairs.len(), BYTES_MAX - OMITTED.len() - 8, Vec::new());
    // Without these a message cannot be told apart, retried or acknowledged.
    let is_optional = |name| ![UNIQ_KEY, RETRY_TOPIC, POP_CK].contains(&name);
    pairs.sort_by_key(|(_, (name, value))| (is_optional(name), name.len() + value.len()));
    pairs.retain(|(_, (name, value))| {
        room.checked_sub(name.len() + value.len() + 2).map(|left| room = left).is_some()
    });
    pairs.sort_unstable();
    pairs.iter().for_each(|(_, (name, value))| put(name, value, &mut out));
    put(OMITTED, &(count - pairs.len()).to_string(), &mut out);
    out
}
