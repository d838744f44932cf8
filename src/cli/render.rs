//! Messages as lines of output.

use super::output::{count, excerpt, time};
use crate::client::{BrokerName, ReceivedBatch, original_body};
use crate::model::{Cause, Compression, MessageView, Name, Origin, Timestamp};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Serialize, Serializer};
use std::borrow::Cow;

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
        Record::new(batch.broker, topic, batch.queue, Some(offset), batch.stored_at, message).append_to(out)
    })
}

/// A message as every command shows it.
#[derive(Serialize)]
pub struct Record<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    broker: Option<BrokerName>,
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
        broker: Option<BrokerName>,
        topic: &'a Name,
        queue: u32,
        offset: Option<u64>,
        stored_at: Timestamp,
        message: MessageView<'a>,
    ) -> Self {
        Self {
            broker,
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
            body: Body::of(&message),
        }
    }

    /// What it has, by name, for people.
    pub fn fields(&self) -> Vec<(&'static str, String)> {
        let mut fields = vec![("id", self.id.clone()), ("topic", self.topic.to_string())];
        fields.extend(self.broker.map(|broker| ("broker", broker.to_string())));
        fields.push(("queue", self.queue.to_string()));
        fields.extend(self.offset.map(|offset| ("offset", offset.to_string())));
        fields.extend([("born", time(self.born_at)), ("stored", time(self.stored_at))]);
        fields.extend(self.tag.map(|tag| ("tag", tag.into())));
        fields.extend(self.keys.iter().map(|&key| ("key", key.into())));
        fields.extend(
            self.properties.properties().map(|(name, value)| ("property", format!("{name}={value}"))),
        );
        fields.extend(self.idempotency_key.map(|key| ("idempotency key", key.into())));
        if let Some(origin) = &self.origin {
            fields.extend([
                ("group", origin.group.to_string()),
                ("cause", cause(origin.cause).into()),
                ("attempts", origin.attempts.to_string()),
                ("error", origin.error.clone()),
            ]);
        }
        fields.push(match &self.body {
            Body::Text { body } => ("body", body.to_string()),
            Body::Binary { body_base64 } => ("body (base64)", body_base64.clone()),
            Body::Unreadable { body_error, .. } => ("no body", body_error.clone()),
        });
        fields
    }

    /// Appends it as one line of JSON.
    pub fn append_to(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        serde_json::to_writer(&mut *out, self)?;
        out.push(b'\n');
        Ok(())
    }
}

/// The start of a body, for a table.
pub fn body_excerpt(message: &MessageView) -> String {
    let Ok(body) = original_body(message) else { return "(does not decompress)".into() };
    str::from_utf8(&body)
        .map_or_else(|_| format!("({}, not text)", count(body.len() as u64, "byte")), excerpt)
}

/// The word for a cause, as in JSON.
pub fn cause(cause: Cause) -> &'static str {
    match cause {
        Cause::Failed => "failed",
        Cause::Lapsed => "lapsed",
        Cause::Abandoned => "abandoned",
        Cause::Redriven => "redriven",
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Body<'a> {
    Text { body: Cow<'a, str> },
    Binary { body_base64: String },
    Unreadable { body_error: String, compression: Option<Compression>, compressed_base64: String },
}

impl<'a> Body<'a> {
    fn of(message: &MessageView<'a>) -> Self {
        let binary = |body: &[u8]| Self::Binary { body_base64: BASE64_STANDARD.encode(body) };
        match original_body(message) {
            Ok(Cow::Borrowed(body)) => {
                str::from_utf8(body).map_or_else(|_| binary(body), |text| Self::Text { body: text.into() })
            }
            Ok(Cow::Owned(body)) => String::from_utf8(body)
                .map_or_else(|error| binary(error.as_bytes()), |text| Self::Text { body: text.into() }),
            Err(cause) => Self::Unreadable {
                body_error: cause.to_string(),
                compression: message.compression(),
                compressed_base64: BASE64_STANDARD.encode(message.body),
            },
        }
    }
}

fn properties<S: Serializer>(message: &MessageView, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(message.properties())
}
