//! `ringmq store dump`.

use super::findings::headline;
use crate::cli::output;
use crate::cli::{args::Format, render};
use crate::model::Name;
use crate::server::offline::{self, Dumped, Selection};
use anyhow::Result;
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::Value;
use std::{ops::ControlFlow, path::Path};

#[derive(clap::Args)]
pub struct Dump {
    /// Start at this log position
    #[arg(long, value_name = "POSITION", default_value_t = 0)]
    from: u64,
    /// Stop before this log position
    #[arg(long, value_name = "POSITION")]
    to: Option<u64>,
    /// Print only the records that are about this topic
    #[arg(long)]
    topic: Option<Name>,
    /// Print each record's messages too
    #[arg(long)]
    bodies: bool,
}

/// A record, with its messages if they are wanted.
struct Shown<'a>(&'a Dumped, Option<Vec<render::Record<'a>>>);

impl Dump {
    /// Tells whether the part of the log that it read is sound.
    pub fn run(&self, data_dir: &Path, format: Format) -> Result<bool> {
        let selection =
            Selection { positions: self.from..self.to.unwrap_or(u64::MAX), topic: self.topic.clone() };
        let mut printed = Ok(());
        let damage = offline::dump(data_dir, &selection, |dumped| {
            printed = self.print(&dumped, format);
            if printed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        printed?;
        damage
            .iter()
            .for_each(|damaged| output::remark("passed over", output::printable(&headline(damaged))));
        Ok(damage.is_empty())
    }

    fn print(&self, dumped: &Dumped, format: Format) -> Result<()> {
        let number = |name| dumped.field(name).and_then(Value::as_u64);
        // `#` may not be in a name.
        let topic = dumped.field("topic").and_then(Value::as_str).map(|name| name.replace('#', "unnamed-"));
        let topic: Option<Name> =
            topic.filter(|_| self.bodies && dumped.messages.count() > 0).map(|it| it.parse()).transpose()?;
        let messages = topic.as_ref().map(|topic| {
            let (queue, first) = (number("queue").unwrap_or(0) as u32, number("offset"));
            let record = |(message, at)| {
                render::Record::new(None, topic, queue, first.map(|it| it + at), dumped.stored_at, message)
            };
            Vec::from_iter(dumped.messages.iter().zip(0..).map(record))
        });
        if format.json {
            return output::json(&Shown(dumped, messages));
        }
        output::line(output::printable(&dumped.to_string()))?;
        for message in messages.iter().flatten() {
            let is_own = |(name, _): &(&str, String)| !["topic", "queue", "stored"].contains(name);
            let fields = message.fields().into_iter().filter(is_own).map(|(name, value)| match name {
                "id" | "offset" | "born" => format!("{name}={value}"),
                _ => format!("{}={}", name.replace(' ', "_"), Value::from(value)),
            });
            output::line(format_args!("  {}", output::printable(&Vec::from_iter(fields).join(" "))))?;
        }
        Ok(())
    }
}

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Self(dumped, messages), mut map) = (self, serializer.serialize_map(None)?);
        map.serialize_entry("position", &dumped.position)?;
        map.serialize_entry("kind", dumped.kind)?;
        dumped.fields.iter().try_for_each(|(name, value)| map.serialize_entry(name, value))?;
        messages.iter().try_for_each(|messages| map.serialize_entry("messages", messages))?;
        map.end()
    }
}
