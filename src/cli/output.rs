//! Writing to the user, without the panic that `println!` ends in when a pipe closes.

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
use std::fmt::Display;
use std::io::{self, Write};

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
    line(serde_json::to_string(value)?)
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
    let (mut table, rows) = (Table::new(), rows.into_iter().map(Vec::from_iter));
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

/// A number with its noun: "1 queue", "8 queues".
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
