//! Histograms for the terminal: a row for each range of latency, and a column for each run.

use crate::load::{Labelled, format_nanos};
use comfy_table::{CellAlignment, Table, presets};

/// The room for all runs' bars together.
const BARS_WIDTH: usize = 50;
const BAR_WIDTH_MIN: usize = 6;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

pub fn draw(runs: &[Labelled]) -> String {
    let histograms = || runs.iter().map(|saved| &saved.run.histogram).filter(|latency| latency.count() > 0);
    let Some(fastest) = histograms().map(|latency| latency.at(0.0)).min() else { return String::new() };
    let slowest = histograms().map(|latency| latency.at(1.0)).fold(fastest, u64::max);
    let steps = (3..18).flat_map(|decade| [1, 2, 5].map(|step| step * 10_u64.pow(decade)));
    let bounds: Vec<u64> = [0].into_iter().chain(steps).collect();
    let width = (BARS_WIDTH / runs.len()).max(BAR_WIDTH_MIN);

    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(["Under"].into_iter().chain(runs.iter().map(|saved| saved.label.as_str())));
    for &[from, to] in bounds.array_windows().filter(|&&[from, to]| to > fastest && from <= slowest) {
        let bars = runs.iter().map(|saved| {
            let latency = &saved.run.histogram;
            bar(latency.count_in(from..to) as f64 / latency.count().max(1) as f64, width)
        });
        table.add_row([format_nanos(to as f64)].into_iter().chain(bars));
    }
    for column in table.column_iter_mut() {
        let alignment = if column.index == 0 { CellAlignment::Right } else { CellAlignment::Left };
        column.set_padding((0, 2)).set_cell_alignment(alignment);
    }
    table.trim_fmt()
}

/// The tail is what matters, so the smallest share still shows.
fn bar(share: f64, width: usize) -> String {
    let percent = match share * 100.0 {
        0.0 => return String::new(),
        ..0.01 => "<0.01%".into(),
        percent @ ..1.0 => format!("{percent:.2}%"),
        percent => format!("{percent:.0}%"),
    };
    let eighths = (share * width as f64 * 8.0).ceil() as usize;
    format!("{}{} {percent}", "█".repeat(eighths / 8), EIGHTHS[eighths % 8])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_are_to_scale_and_hide_no_tail() {
        let bars = [0.0, 1e-7, 0.005, 0.375, 1.0].map(|share| bar(share, 4));
        assert_eq!(bars, ["", "▏ <0.01%", "▏ 0.50%", "█▌ 38%", "████ 100%"]);
    }
}
