//! Messages as lines of output.

use crate::client::ReceivedBatch;
use crate::model::{MessageView, Name, Timestamp};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Serialize, Serializer};

/// Appends each body as it is, and a newline.
pub fn bodies(batch: &ReceivedBatch, out: &mut Vec<u8>) {
    for message in batch.messages.iter() {
        out.extend_from_slice(message.body);
        out.push(b'\n');
    }
}

/// Appends one JSON object a line.
pub fn json(topic: &Name, batch: &ReceivedBatch, out: &mut Vec<u8>) -> serde_json::Result<()> {
    for (offset, message) in batch.iter() {
        let record = Record {
            topic,
            queue: batch.queue,
            offset,
            id: message.id.to_string(),
            born_at: message.born_at,
            stored_at: batch.stored_at,
            tag: message.tag(),
            keys: message.keys().collect(),
            properties: message,
            body: str::from_utf8(message.body)
                .map_or_else(|_| Body::Base64(BASE64_STANDARD.encode(message.body)), Body::Text),
        };
        serde_json::to_writer(&mut *out, &record)?;
        out.push(b'\n');
    }
    Ok(())
}

#[derive(Serialize)]
struct Record<'a> {
    topic: &'a Name,
    queue: u32,
    offset: u64,
    id: String,
    born_at: Timestamp,
    stored_at: Timestamp,
    tag: Option<&'a str>,
    keys: Vec<&'a str>,
    #[serde(serialize_with = "properties")]
    properties: MessageView<'a>,
    #[serde(flatten)]
    body: Body<'a>,
}

#[derive(Serialize)]
enum Body<'a> {
    #[serde(rename = "body")]
    Text(&'a str),
    #[serde(rename = "body_base64")]
    Base64(String),
}

fn properties<S: Serializer>(message: &MessageView, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(message.properties())
}
