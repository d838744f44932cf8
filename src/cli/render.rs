//! Messages as lines of output.

use super::output::{count, excerpt, time};
use crate::client::ReceivedBatch;
use crate::model::{Cause, MessageView, Name, Origin, Timestamp};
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

    /// What it has, by name, for people.
    pub fn fields(&self) -> Vec<(&'static str, String)> {
        let mut fields = vec![
            ("id", self.id.clone()),
            ("topic", self.topic.to_string()),
            ("queue", self.queue.to_string()),
        ];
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
            Body::Text(text) => ("body", (*text).into()),
            Body::Base64(text) => ("body (base64)", text.clone()),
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
pub fn body_excerpt(body: &[u8]) -> String {
    str::from_utf8(body).map_or_else(|_| format!("({}, not text)", count(body.len() as u64, "byte")), excerpt)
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
enum Body<'a> {
    #[serde(rename = "body")]
    Text(&'a str),
    #[serde(rename = "body_base64")]
    Base64(String),
}

fn properties<S: Serializer>(message: &MessageView, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(message.properties())
}
