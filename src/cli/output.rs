//! Writing to the user, without the panic that `println!` ends in when a pipe closes.

use crate::model::Timestamp;
use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

/// Whoever read stdout has stopped, as `head` does. The command ends quietly.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct Closed;

/// Writes to stdout, and flushes.
pub fn write(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|cause| match cause.kind() {
        io::ErrorKind::BrokenPipe => Closed.into(),
        _ => anyhow::Error::new(cause).context("cannot write to standard output"),
    })
}

/// Writes one line to stdout.
pub fn line(text: impl Display) -> Result<()> {
    write(format!("{text}\n").as_bytes())
}

/// Writes a value to stdout as one line of JSON.
pub fn json(value: &impl serde::Serialize) -> Result<()> {
    // JSON escapes only some control characters by itself.
    line(escape(&serde_json::to_string(value)?, |unsafe_char| format!("\\u{:04x}", u32::from(unsafe_char))))
}

/// Writes `label: text` to stderr.
pub fn remark(label: &str, text: impl Display) {
    // With stderr gone there is nowhere to report that.
    _ = writeln!(io::stderr(), "{label}: {text}");
}

/// Lays out rows under a header. The first `text_columns` are aligned left, and the rest, numbers, right.
pub fn table<'a>(
    header: impl IntoIterator<Item = &'a str>,
    text_columns: usize,
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> String {
    let mut table = Table::new();
    let rows = rows.into_iter().map(|row| Vec::from_iter(row.into_iter().map(|cell| printable(&cell))));
    table.load_style(presets::NOTHING).set_header(Vec::from_iter(header)).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if index < text_columns {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        });
    }
    table.trim_fmt()
}

/// Lays out a name and its value on each line.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let fields = Vec::from_iter(fields);
    let width = fields.iter().map(|(name, _)| name.len() + 2).max().unwrap_or_default();
    Vec::from_iter(fields.iter().map(|(name, value)| format!("{name:<width$}{}", printable(value))))
        .join("\n")
}

/// The start of a user's text, short enough for a table.
pub fn excerpt(text: &str) -> String {
    const CHARS_MAX: usize = 40;
    text.char_indices()
        .nth(CHARS_MAX)
        .map_or_else(|| text.to_owned(), |(end, _)| format!("{}...", &text[..end]))
}

/// A user's text on one line, with nothing in it that a terminal would obey.
pub fn printable(text: &str) -> String {
    escape(text, |unsafe_char| unsafe_char.escape_default().to_string())
}

/// Replaces control characters, line separators, and the marks that reverse the direction of text.
fn escape(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for char in text.chars() {
        if char.is_control() || matches!(char, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}') {
            escaped += &spell(char);
        } else {
            escaped.push(char);
        }
    }
    escaped
}

/// A time in UTC, as `--at` and `--from` take it.
pub fn time(time: Timestamp) -> String {
    let exact = i64::try_from(time.0).ok().and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
    exact.map_or_else(|| format!("{} ms after 1970", time.0), |exact| format!("{exact:.3}"))
}

/// A length of time as one word, such as `1m30s`.
pub fn duration(milliseconds: u64) -> String {
    humantime::format_duration(Duration::from_millis(milliseconds)).to_string().replace(' ', "")
}

/// A number of bytes, such as `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

/// A number with its noun: "1 queue", "8 queues".
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
