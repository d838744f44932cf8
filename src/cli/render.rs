//! Messages as lines of output.

use crate::client::ReceivedBatch;
use crate::model::{MessageView, Name, Origin, Timestamp};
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
    batch.iter().try_for_each(|(offset, message)| {
        Record::new(topic, batch.queue, Some(offset), batch.stored_at, message).append_to(out)
    })
}

/// A message as every command shows it.
#[derive(Serialize)]
pub struct Record<'a> {
    topic: &'a Name,
    queue: u32,
    offset: Option<u64>,
    id: String,
    born_at: Timestamp,
    stored_at: Timestamp,
    tag: Option<&'a str>,
    keys: Vec<&'a str>,
    #[serde(serialize_with = "properties")]
    properties: MessageView<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotency_key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<Origin>,
    #[serde(flatten)]
    body: Body<'a>,
}

impl<'a> Record<'a> {
    /// `offset` is `None` for a message that has not reached its queue.
    pub fn new(
        topic: &'a Name,
        queue: u32,
        offset: Option<u64>,
        stored_at: Timestamp,
        message: MessageView<'a>,
    ) -> Self {
        Self {
            topic,
            queue,
            offset,
            id: message.id.to_string(),
            born_at: message.born_at,
            stored_at,
            tag: message.tag(),
            keys: message.keys().collect(),
            properties: message,
            idempotency_key: message.idempotency_key(),
            origin: message.origin(),
            body: str::from_utf8(message.body)
                .map_or_else(|_| Body::Base64(BASE64_STANDARD.encode(message.body)), Body::Text),
        }
    }

    /// Appends it as one line of JSON.
    pub fn append_to(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        serde_json::to_writer(&mut *out, self)?;
        out.push(b'\n');
        Ok(())
    }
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
