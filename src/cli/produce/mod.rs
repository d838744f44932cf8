//! `ringmq produce`.

mod ledger;
mod lines;
mod timing;

use super::output::{count, remark};
use super::{args::Format, brokers::Scope, target::Target};
use crate::client::{OnBroker, Placement, Producer, Receipt};
use crate::model::{Message, Name, Outcome, When, limits::BODY_BYTES_MAX};
use anyhow::{Context, Result, anyhow, ensure};
use futures_lite::StreamExt;
use ledger::Ledger;
use serde_json::json;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{ffi::OsString, fs::File};
use timing::Timing;

/// Less than the client's default, since the ledger adds its own memory for each buffered line.
const BUFFER_BYTES: usize = 16 << 20;

#[derive(clap::Args)]
pub struct Produce {
    /// The topic, which is created on first use
    topic: Name,
    /// The body of one message. Without it or --file, each line of standard input is a message
    #[arg(group = "one_message")]
    body: Option<OsString>,
    /// Send this whole file, untouched, as one message
    #[arg(long, value_name = "PATH", group = "one_message")]
    file: Option<PathBuf>,
    /// What kind of message it is
    #[arg(long)]
    tag: Option<String>,
    /// A business key; may be repeated. The first picks the queue
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<String>,
    /// A property; may be repeated
    #[arg(long = "property", value_name = "NAME=VALUE", value_parser = property)]
    properties: Vec<(String, String)>,
    /// Spread messages over all queues, which gives up their order [default: all go to queue 0, unless
    /// --namesrv is given without --broker]
    #[arg(long, conflicts_with_all = ["keys", "idempotency_key"])]
    spread: bool,
    /// Store nothing if a message with this key was stored within the topic's window. Needs a body or --file
    #[arg(long, value_name = "KEY", requires = "one_message")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    idempotency_key: Option<String>,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

impl Produce {
    pub async fn run(self) -> Result<()> {
        let body = self.file.as_deref().map(read_body).transpose()?.or(self.body.map(OsString::into_vec));
        let from_stdin = body.is_none();
        let body = body.unwrap_or_default().into();
        let message = Message {
            idempotency_key: self.idempotency_key,
            when: self.timing.when(),
            body,
            tag: self.tag,
            keys: self.keys,
            properties: self.properties,
        };
        // Before the topic is created, so that a refusal leaves nothing behind.
        message.encoded_len()?;

        let topic = self.topic;
        let brokers = self.target.connect().await?;
        let builder = brokers.producer(&topic).buffer_bytes(BUFFER_BYTES);
        let spreads = self.spread || matches!(brokers.scope(), Scope::All(_));
        let producer = if spreads { builder } else { builder.queue(0) }.open().await?;
        if from_stdin {
            let timers = matches!(message.when, When::After(_) | When::At(_));
            let (mut ledger, mut blank_lines) = (Ledger::new(self.format), 0);
            let input = send_lines(&producer, message, &mut ledger, &mut blank_lines).await;
            let messages = ledger.close(input).await?;
            let mut text = format!("stored {} in {topic}", count(messages, "message"));
            if blank_lines > 0 {
                text += &format!(", and skipped {}", count(blank_lines, "blank line"));
            }
            if timers && !self.format.json {
                // Standard output holds the tickets alone, for `xargs ringmq timer cancel`.
                remark("note", text);
                return Ok(());
            }
            self.format
                .report(&json!({ "topic": topic, "messages": messages, "blank_lines": blank_lines }), text)
        } else {
            let receipt = producer.send(message).await.map_err(|cause| match cause.outcome() {
                Outcome::NotStored => anyhow!("the message was not stored: {cause}"),
                Outcome::Unknown => anyhow!("the message may or may not be stored: {cause}"),
            })?;
            report_one(&topic, receipt, self.format)
        }
    }
}

fn report_one(topic: &Name, Receipt { id, broker, queue, placement }: Receipt, format: Format) -> Result<()> {
    let (field, value, place) = match placement {
        Placement::Offset(offset) => ("offset", json!(offset), format!("offset {offset}")),
        Placement::Delayed => ("delayed", json!(true), "delayed".into()),
        Placement::Ticket(value) => {
            let ticket = OnBroker { broker, value };
            ("ticket", json!(ticket.to_string()), format!("ticket {ticket}"))
        }
        Placement::Duplicate => {
            return format.report(
                &json!({ "topic": topic, "messages": 0, "duplicate": true }),
                format!("stored nothing in {topic}: it has a message with that idempotency key"),
            );
        }
    };
    let value = json!({ "topic": topic, "messages": 1, "id": id.to_string(), "queue": queue, field: value });
    let on = broker.map(|name| format!(" on {name}")).unwrap_or_default();
    format.report(
        &OnBroker { broker, value },
        format!("stored 1 message in {topic}{on}: queue {queue}, {place}, id {id}"),
    )
}

/// Sends each line as the body of `message`, until the input ends or a delivery fails.
async fn send_lines(
    producer: &Producer,
    mut message: Message,
    ledger: &mut Ledger,
    blank_lines: &mut u64,
) -> Result<()> {
    if io::stdin().is_terminal() {
        remark("note", "each line that you type is a message; end with Ctrl-D");
    }
    let (mut chunks, mut number) = (lines::read_stdin(), 0);
    while let Some(chunk) = ledger.unless_failed(chunks.next()).await.flatten() {
        let chunk = chunk.context("cannot read standard input")?;
        for line in lines::split(&chunk) {
            number += 1;
            ensure!(line.len() <= BODY_BYTES_MAX, "line {number} {}", too_large());
            if line.iter().all(|byte| matches!(byte, b' ' | b'\t' | b'\r')) {
                *blank_lines += 1;
                continue;
            }
            message.body = chunk.slice_ref(line);
            let Some(delivery) = ledger.unless_failed(producer.enqueue(&message)).await else {
                return Ok(());
            };
            ledger.push(number, delivery?);
        }
    }
    Ok(())
}

fn read_body(path: &Path) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    File::open(path)
        .and_then(|file| file.take(BODY_BYTES_MAX as u64 + 1).read_to_end(&mut body))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(body.len() <= BODY_BYTES_MAX, "{} {}", path.display(), too_large());
    Ok(body)
}

fn too_large() -> String {
    format!("is over the limit of {BODY_BYTES_MAX} bytes for a message body")
}

fn property(text: &str) -> Result<(String, String)> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).context("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
