//! Sends and pulls, byte for byte as the Java 5.5.1 client writes them.
//!
//! A header is constant text around the few values that change, which costs far less than serialising it.

use super::STAMP;
use super::keys::{KEY_DIGITS, Keys};
use crate::model::codec::Sink;
use crate::model::{Batch, MessageId, Name, Timestamp};
use crate::wire::Fetch;
use crate::wire::remoting::{BatchEntry, VERSION, codes::request};
use bytes::{Bytes, BytesMut};
use std::collections::VecDeque;

/// The most that a batch takes for each message besides its body: sizes, flag, stamp, key and `WAIT`.
pub const ENTRY_OVERHEAD_BYTES_MAX: u64 = 113;
/// What follows the key, at the end of each message of a batch.
const AFTER_KEY: &str = "\u{2}WAIT\u{1}true\u{2}";
/// How long Java's pull consumer lets the broker hold a pull.
const HOLD_MS: u32 = 20_000;
/// The bits of a pull's `sysFlag`.
const MAY_HOLD: u32 = 2;
const HAS_SUBSCRIPTION: u32 = 4;

/// Writes one client's requests.
pub struct Requests {
    group: Name,
    /// As a JSON string.
    broker_name: String,
    /// Whether messages carry their stamps. If not, every batch must be the same, and only its keys change.
    is_stamped: bool,
    keys: Keys,
    header: Header,
    /// The bodies of earlier batches, oldest first. Each is used again once the socket has let go of it.
    bodies: VecDeque<Bytes>,
}

impl Requests {
    pub fn new(group: Name, broker_name: &str, is_stamped: bool, keys: Keys) -> Self {
        let (broker_name, (header, bodies)) =
            (serde_json::Value::from(broker_name).to_string(), Default::default());
        Self { group, broker_name, is_stamped, keys, header, bodies }
    }

    /// Writes a send of `batch`, whose messages all have one size and no attributes.
    #[inline]
    pub fn send(
        &mut self,
        id: u32,
        (topic, queue): (&Name, u32),
        batch: &Batch,
        now: Timestamp,
        out: &mut impl Sink,
    ) {
        let single = batch.iter().next().filter(|_| batch.count() == 1);
        let (code, body) = match single {
            Some(message) => (request::SEND_MESSAGE_V2, batch.bytes().slice_ref(message.body)),
            None => (request::SEND_BATCH_MESSAGE, self.batch_body(batch, now)),
        };
        let header = self.header.start(code);
        header.text(r#""a":""#).text(self.group.as_str()).text(r#"","b":""#).text(topic.as_str());
        header.text(r#"","c":"TBW102","d":"4","e":""#).number(queue);
        header.text(r#"","f":"0","g":""#).number(now.0).text(r#"","h":"0","i":""#);
        if let Some(message) = single.filter(|_| self.is_stamped) {
            header.text(STAMP).text(r"\u0001").text(digits(message.id).as_str()).text(r"\u0002");
        }
        header.text(r"UNIQ_KEY\u0001").text(self.keys.next(now));
        header.text(r#"\u0002WAIT\u0001true\u0002","j":"0","k":"false","m":""#);
        header
            .text(if single.is_some() { "false" } else { "true" })
            .text(r#"","n":"#)
            .text(&self.broker_name);
        header.finish(id, &body, out);
    }

    fn batch_body(&mut self, batch: &Batch, now: Timestamp) -> Bytes {
        let free = self.bodies.pop_front_if(|body| body.is_unique());
        let mut body = free.map(BytesMut::from).unwrap_or_default();
        if self.is_stamped || body.is_empty() {
            self.lay_out(batch, &mut body);
        }
        let entry_bytes = body.len() / batch.count() as usize;
        for entry in body.chunks_exact_mut(entry_bytes) {
            entry[entry_bytes - AFTER_KEY.len() - KEY_DIGITS..][..KEY_DIGITS]
                .copy_from_slice(self.keys.next(now));
        }
        let body = body.freeze();
        self.bodies.push_back(body.clone());
        body
    }

    /// Makes `body` the messages of `batch`, with room for their keys.
    fn lay_out(&self, batch: &Batch, body: &mut BytesMut) {
        body.clear();
        body.reserve(batch.bytes().len() + batch.count() as usize * ENTRY_OVERHEAD_BYTES_MAX as usize);
        let (unstamped, mut properties) =
            (format!("UNIQ_KEY\u{1}{:KEY_DIGITS$}{AFTER_KEY}", ""), String::new());
        for message in batch.iter() {
            properties.clear();
            if self.is_stamped {
                properties.extend([STAMP, "\u{1}", digits(message.id).as_str(), "\u{2}"]);
            }
            properties.push_str(&unstamped);
            BatchEntry { flag: 0, body: message.body, properties: &properties }.write(body);
        }
    }

    /// Writes an unfiltered pull for `messages_max`, which is held if `fetch` waits.
    pub fn pull(&mut self, id: u32, fetch: &Fetch, messages_max: u32, out: &mut impl Sink) {
        let flags = HAS_SUBSCRIPTION | if fetch.wait_ms > 0 { MAY_HOLD } else { 0 };
        let header = self.header.start(request::PULL_MESSAGE);
        header.text(r#""queueId":""#).number(fetch.queue);
        header.text(r#"","commitOffset":"0","subscription":"*","suspendTimeoutMillis":""#).number(HOLD_MS);
        header.text(r#"","bname":"#).text(&self.broker_name).text(r#","sysFlag":""#).number(flags);
        header.text(r#"","expressionType":"TAG","ReqT":"0","topic":""#).text(fetch.topic.name.as_str());
        header.text(r#"","consumerGroup":""#).text(self.group.as_str());
        header
            .text(r#"","maxMsgNums":""#)
            .number(messages_max)
            .text(r#"","queueOffset":""#)
            .number(fetch.offset);
        header.text(r#"","subVersion":"0","maxMsgBytes":"2147483647""#).finish(id, &Bytes::new(), out);
    }
}

#[inline]
fn digits(id: MessageId) -> const_hex::Buffer<16> {
    const_hex::Buffer::new().const_format_upper(&id.0.to_be_bytes())
}

/// A JSON header in the making.
#[derive(Default)]
struct Header(Vec<u8>);

impl Header {
    /// Begins a new one, up to its first field.
    #[inline]
    fn start(&mut self, code: i32) -> &mut Self {
        self.0.clear();
        self.text(r#"{"code":"#).number(code).text(r#","extFields":{"#)
    }

    #[inline]
    fn text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(text.as_ref());
        self
    }

    #[inline]
    fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.text(itoa::Buffer::new().format(number))
    }

    /// Ends it after its last field, and writes the frame.
    #[inline]
    fn finish(&mut self, id: u32, body: &Bytes, out: &mut impl Sink) {
        self.text(r#"},"flag":0,"language":"JAVA","opaque":"#).number(id);
        self.text(r#","serializeTypeCurrentRPC":"JSON","version":"#).number(VERSION).text("}");
        let lengths = [size_of::<u32>() + self.0.len() + body.len(), self.0.len()];
        out.put(lengths.map(|length| (length as u32).to_be_bytes()).as_flattened());
        out.put(&self.0);
        out.put_shared(body);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::payload::{Payload, Stamp};
    use crate::model::{BatchBuilder, Filter, TopicId};
    use crate::wire::remoting::{Command, frame_len, properties};
    use crate::wire::{Outbound, TopicRef};
    use std::collections::HashSet;

    const NOW: Timestamp = Timestamp(1_799_073_098_563);
    const FIRST: Stamp = Stamp { run: 1, producer: 2, number: 3, sent_at: 4 };

    fn requests(is_stamped: bool) -> Requests {
        Requests::new("g".parse().unwrap(), "broker-a", is_stamped, Keys::new([127, 0, 0, 1].into()))
    }

    fn header(frame: Vec<u8>) -> (String, Command) {
        let command = Command::read(&frame.clone().into()).unwrap();
        assert_eq!(frame_len(&frame), Ok(Some(frame.len())));
        (String::from_utf8(frame[8..frame.len() - command.body.len()].to_vec()).unwrap(), command)
    }

    /// The expected headers are those that the Java client sent.
    #[test]
    fn headers_are_the_java_clients() {
        let (mut requests, topic, payload) = (requests(false), "t".parse().unwrap(), Payload::new(2));
        for (count, code, is_batch) in [(1, 310, false), (2, 320, true)] {
            let mut frame = Vec::new();
            requests.send(
                5,
                (&topic, 0),
                &payload.batch(&mut BatchBuilder::default(), FIRST, count),
                NOW,
                &mut frame,
            );
            let (header, command) = header(frame);
            let key = properties::get(command.text("i").unwrap(), properties::UNIQ_KEY).unwrap();
            let expected = format!(
                r#"{{"code":{code},"extFields":{{"a":"g","b":"t","c":"TBW102","d":"4","e":"0","f":"0","g":"1799073098563","h":"0","i":"UNIQ_KEY\u0001{key}\u0002WAIT\u0001true\u0002","j":"0","k":"false","m":"{is_batch}","n":"broker-a"}},"flag":0,"language":"JAVA","opaque":5,"serializeTypeCurrentRPC":"JSON","version":515}}"#
            );
            assert_eq!((header, command.body.len()), (expected, if is_batch { 2 * 76 } else { 2 }));
        }

        let (topic, filter, mut frame) =
            (TopicRef { id: TopicId(0), name: topic }, Filter::default(), Vec::new());
        let fetch = Fetch {
            topic,
            queue: 0,
            offset: 5,
            messages_max: 1,
            bytes_max: 1,
            wait_ms: 1,
            queues_known: 0,
            filter,
        };
        requests.pull(15, &fetch, 32, &mut frame);
        let expected = r#"{"code":11,"extFields":{"queueId":"0","commitOffset":"0","subscription":"*","suspendTimeoutMillis":"20000","bname":"broker-a","sysFlag":"6","expressionType":"TAG","ReqT":"0","topic":"t","consumerGroup":"g","maxMsgNums":"32","queueOffset":"5","subVersion":"0","maxMsgBytes":"2147483647"},"flag":0,"language":"JAVA","opaque":15,"serializeTypeCurrentRPC":"JSON","version":515}"#;
        assert_eq!(header(frame).0, expected);
    }

    #[test]
    fn a_body_is_used_again_only_once_it_is_written_and_always_gets_new_keys() {
        let (mut requests, topic, payload) = (requests(false), "t".parse().unwrap(), Payload::new(5000));
        let batch = payload.batch(&mut BatchBuilder::default(), FIRST, 3);
        let (mut outbound, mut written) = (Outbound::default(), Vec::<u8>::new());
        for _ in 0..4 {
            (0..2).for_each(|id| requests.send(id, (&topic, 0), &batch, NOW, &mut outbound));
            let write = |slices: &[std::io::IoSlice]| std::io::Write::write_vectored(&mut written, slices);
            outbound.write_with(write).unwrap();
        }
        assert_eq!(requests.bodies.len(), 2);

        let (mut written, mut keys) = (Bytes::from(written), HashSet::new());
        while let Some(length) = frame_len(&written).unwrap() {
            let mut entries = &Command::read(&written.split_to(length)).unwrap().body[..];
            for message in batch.iter() {
                let entry = BatchEntry::read(&mut entries).unwrap();
                assert_eq!(entry.body, message.body);
                keys.insert(properties::get(entry.properties, properties::UNIQ_KEY).unwrap().to_owned());
            }
        }
        assert_eq!(keys.len(), 24);
    }

    #[test]
    fn a_stamped_entry_has_the_most_overhead() {
        let batch = Payload::new(10).batch(&mut BatchBuilder::default(), FIRST, 2);
        assert_eq!(requests(true).batch_body(&batch, NOW).len() as u64, 2 * (10 + ENTRY_OVERHEAD_BYTES_MAX));
    }
}
