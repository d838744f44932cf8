//! The percentile chart: latency against the number of nines, both on logarithmic axes.

use super::{Labelled, Latency, format_nanos};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

const WIDTH: u32 = 880;
const HEIGHT: u32 = 460;
const MARGIN: i32 = 12;
const HEADING_HEIGHT: i32 = 64;
const LEGEND_ROW_HEIGHT: i32 = 24;
/// A generous width for one character of the legend, since an SVG's font is the viewer's choice.
const CHARACTER_WIDTH: i32 = 8;
const POINTS_PER_NINE: u32 = 40;
const NINES_MAX: u32 = 6;

/// The chart has no background, so every colour is a mid-tone that shows on white and on dark pages.
const INK: RGBColor = RGBColor(0x76, 0x80, 0x8c);
const LINES: [RGBColor; 8] = [
    RGBColor(0x2f, 0x81, 0xf7),
    RGBColor(0xa3, 0x71, 0xf7),
    RGBColor(0x1f, 0xa9, 0x7a),
    RGBColor(0xd2, 0x99, 0x22),
    RGBColor(0xe5, 0x53, 0x4b),
    RGBColor(0x22, 0xa7, 0xc9),
    RGBColor(0xdb, 0x61, 0xa2),
    RGBColor(0x8a, 0x9a, 0x3a),
];

/// One line for each run, as SVG.
pub fn draw(
    runs: &[Labelled],
    title: &str,
    subtitle: &str,
) -> Result<String, DrawingAreaErrorKind<std::io::Error>> {
    let curves: Vec<_> = runs.iter().map(|saved| curve(&saved.run.histogram)).collect();
    let nines = curves.iter().flatten().map(|(nines, _)| *nines).fold(2.0, f64::max).ceil();
    let latencies = || curves.iter().flatten().map(|(_, decade)| *decade);
    let lowest = latencies().reduce(f64::min).unwrap_or(0.0).floor();
    let highest = latencies().fold(lowest + 1.0, f64::max).ceil();
    let legend = legend_places(runs);
    let legend_height = legend.last().map_or(0, |(_, y)| y + LEGEND_ROW_HEIGHT);
    let font = |size: u32| ("sans-serif", size).into_font().color(&INK);
    let line = |number: usize| LINES[number % LINES.len()].stroke_width(2);

    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (WIDTH, HEIGHT + legend_height as u32)).into_drawing_area();
    area.draw_text(title, &("sans-serif", 23, FontStyle::Bold).into_font().color(&INK), (MARGIN, MARGIN))?;
    area.draw_text(subtitle, &font(16), (MARGIN, MARGIN + 27))?;
    for (number, (saved, (x, y))) in runs.iter().zip(legend).enumerate() {
        let y = HEADING_HEIGHT + y + LEGEND_ROW_HEIGHT / 2;
        area.draw(&PathElement::new([(x, y), (x + 22, y)], line(number).stroke_width(4)))?;
        area.draw_text(&saved.label, &font(17).pos(Pos::new(HPos::Left, VPos::Center)), (x + 28, y))?;
    }

    let mut chart = ChartBuilder::on(&area)
        .margin(MARGIN)
        .margin_top(HEADING_HEIGHT + legend_height + MARGIN)
        .margin_right(40)
        .x_label_area_size(46)
        .y_label_area_size(58)
        .build_cartesian_2d(0.0..nines, lowest..highest)?;
    chart
        .configure_mesh()
        .x_labels(nines as usize + 1)
        .y_labels((highest - lowest) as usize + 1)
        .x_label_formatter(&|nines| {
            format!("{:.*}%", (*nines as usize).saturating_sub(2), 100.0 * quantile(*nines))
        })
        .y_label_formatter(&|decade| format_nanos(10_f64.powf(*decade)))
        .x_desc("Percentile")
        .label_style(font(16))
        .axis_desc_style(font(16))
        .axis_style(INK.mix(0.6))
        .bold_line_style(INK.mix(0.35))
        .max_light_lines(0)
        .draw()?;
    for decade in lowest as i32..highest as i32 {
        let rule = |y| PathElement::new([(0.0, y), (nines, y)], INK.mix(0.12));
        chart.draw_series((2..10).map(|step| rule(f64::from(decade) + f64::from(step).log10())))?;
    }
    for (number, curve) in curves.into_iter().enumerate() {
        chart.draw_series(LineSeries::new(curve, line(number)))?;
    }
    area.present()?;
    drop((chart, area));
    Ok(svg)
}

fn quantile(nines: f64) -> f64 {
    1.0 - 10_f64.powf(-nines)
}

/// Nines against the logarithm of nanoseconds, as far out as there are messages to tell.
fn curve(latency: &Latency) -> Vec<(f64, f64)> {
    let known = (latency.count() as f64).log10();
    let nines = (0..=NINES_MAX * POINTS_PER_NINE).map(|point| f64::from(point) / f64::from(POINTS_PER_NINE));
    let point = |nines| (nines, (latency.at(quantile(nines)).max(1) as f64).log10());
    nines.take_while(|nines| *nines <= known).map(point).collect()
}

/// Where each run's entry starts, in rows that wrap.
fn legend_places(runs: &[Labelled]) -> Vec<(i32, i32)> {
    let (mut x, mut y) = (MARGIN, 0);
    let place = |saved: &Labelled| {
        let width = 50 + CHARACTER_WIDTH * saved.label.chars().count() as i32;
        if x > MARGIN && x + width > WIDTH as i32 {
            (x, y) = (MARGIN, y + LEGEND_ROW_HEIGHT);
        }
        x += width;
        (x - width, y)
    };
    runs.iter().map(place).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::{Run, report::tests::tally};

    #[test]
    fn labels_stay_text_and_the_axes_fit_the_data() {
        let run = Run::example(None, tally(3000)).unwrap();
        let svg = draw(&[Labelled { label: "<a> & b".into(), run }], "Title", "Subtitle").unwrap();
        for text in ["&lt;a&gt; &amp; b", "\n90%\n", "\n99.99%\n", "\n1 ms\n", "\n10 ms\n"] {
            assert!(svg.contains(text), "{text} in {svg}");
        }
        assert!(!svg.contains("99.999%") && !svg.contains("100 ms"));
    }
}
