//! The percentile chart: latency against the number of nines, both on logarithmic axes.

use super::{Labelled, Latency, format_nanos};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

const WIDTH: u32 = 880;
const MARGIN: i32 = 12;
const HEADING_HEIGHT: i32 = 60;
const PLOT_HEIGHT: i32 = 370;
const ROW_HEIGHT: i32 = 24;
/// A generous width for one character of the legend, since an SVG's font is the viewer's choice.
const CHARACTER_WIDTH: i32 = 8;
/// The room for text on each side of the bars.
const BAR_INSET: i32 = 110;
const POINTS_PER_NINE: u32 = 40;
const NINES_MAX: u32 = 6;
/// Over more decades than this, only powers of ten are marked.
const FINE_DECADES_MAX: f64 = 4.0;

/// The chart has no background, so every colour is a mid-tone that shows on white and on dark pages.
const INK: RGBColor = RGBColor(0x76, 0x80, 0x8c);
const LINES: [RGBColor; 10] = [
    RGBColor(0x2f, 0x81, 0xf7),
    RGBColor(0xa3, 0x71, 0xf7),
    RGBColor(0x1f, 0xa9, 0x7a),
    RGBColor(0xd2, 0x99, 0x22),
    RGBColor(0xe5, 0x53, 0x4b),
    RGBColor(0x22, 0xa7, 0xc9),
    RGBColor(0xdb, 0x61, 0xa2),
    RGBColor(0x8a, 0x9a, 0x3a),
    RGBColor(0xa0, 0x6a, 0x42),
    INK,
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<std::io::Error>>;

/// The words above a part of the chart.
#[derive(Clone, Copy, Debug)]
pub struct Heading<'a> {
    /// What is shown.
    pub title: &'a str,
    /// Under which conditions.
    pub subtitle: &'a str,
}

/// A second part of the chart, with a bar for each run.
#[derive(Clone, Debug)]
pub struct Bars<'a> {
    /// The words above them.
    pub heading: Heading<'a>,
    /// Each run's value, as a number and as text.
    pub values: Vec<(f64, String)>,
}

/// One line for each run, as SVG.
pub fn draw(runs: &[Labelled], heading: Heading, bars: Option<&Bars>) -> Drawn<String> {
    let legend = legend_places(runs);
    let legend_height = legend.last().map_or(0, |(_, y)| y + ROW_HEIGHT);
    let lines_height = HEADING_HEIGHT + legend_height + PLOT_HEIGHT;
    let bars_height = bars.map_or(0, |bars| HEADING_HEIGHT + ROW_HEIGHT * bars.values.len() as i32 + MARGIN);

    let mut svg = String::new();
    {
        let size = (WIDTH, (lines_height + bars_height) as u32);
        let whole = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        let (upper, lower) = whole.split_vertically(lines_height);
        let (key, plot) = below(heading, &upper)?.split_vertically(legend_height);
        for (number, (saved, (x, y))) in runs.iter().zip(legend).enumerate() {
            let y = y + ROW_HEIGHT / 2;
            key.draw(&PathElement::new([(x, y), (x + 22, y)], colour(number).stroke_width(4)))?;
            key.draw_text(&saved.label, &label(HPos::Left), (x + 28, y))?;
        }
        draw_lines(&plot, runs)?;
        if let Some(bars) = bars {
            draw_bars(&below(bars.heading, &lower)?, runs, &bars.values)?;
        }
        whole.present()?;
    }
    Ok(svg)
}

fn colour(run: usize) -> RGBColor {
    LINES[run % LINES.len()]
}

fn label(side: HPos) -> TextStyle<'static> {
    ("sans-serif", 17).into_font().color(&INK).pos(Pos::new(side, VPos::Center))
}

/// Draws `heading`, and returns the rest of `area`.
fn below<'a>(heading: Heading, area: &Area<'a>) -> Drawn<Area<'a>> {
    let bold = ("sans-serif", 23, FontStyle::Bold).into_font().color(&INK);
    area.draw_text(heading.title, &bold, (MARGIN, MARGIN))?;
    area.draw_text(heading.subtitle, &label(HPos::Left), (MARGIN, MARGIN + 32))?;
    Ok(area.margin(HEADING_HEIGHT, 0, 0, 0))
}

fn draw_lines(area: &Area, runs: &[Labelled]) -> Drawn {
    let curves: Vec<_> = runs.iter().map(|saved| curve(&saved.run.histogram)).collect();
    let nines_max = curves.iter().flatten().map(|(nines, _)| *nines).fold(1.0, f64::max);
    let marks = latency_marks(curves.iter().flatten().map(|(_, decade)| *decade));
    let (lowest, highest) = (marks[0], marks[marks.len() - 1]);
    let mut chart =
        ChartBuilder::on(&area.margin(16, 56, 72, 40)).build_cartesian_2d(0.0..nines_max, lowest..highest)?;
    let (left, top) = area.get_base_pixel();
    let rule = |from, to, text: String, side, (right, down): (i32, i32)| {
        chart.plotting_area().draw(&PathElement::new([from, to], INK.mix(0.3)))?;
        let (x, y) = chart.backend_coord(&from);
        area.draw_text(&text, &label(side), (x - left + right, y - top + down))
    };
    for decade in marks {
        rule((0.0, decade), (nines_max, decade), format_nanos(10_f64.powf(decade)), HPos::Right, (-8, 0))?;
    }
    for nines in (0..=nines_max as u32).map(f64::from).chain([2_f64.log10()]) {
        let text = format!("{:.*}%", (nines as usize).saturating_sub(2), 100.0 * quantile(nines));
        rule((nines, lowest), (nines, highest), text, HPos::Center, (0, 16))?;
    }
    area.draw_text("Percentile", &label(HPos::Center), (WIDTH as i32 / 2 + 16, PLOT_HEIGHT - 18))?;
    // The first run is drawn last, so that no other hides it.
    for (number, curve) in curves.into_iter().enumerate().rev() {
        chart.draw_series(LineSeries::new(curve, colour(number).stroke_width(2)))?;
    }
    Ok(())
}

fn draw_bars(area: &Area, runs: &[Labelled], values: &[(f64, String)]) -> Drawn {
    let most = values.iter().map(|(value, _)| *value).fold(f64::MIN_POSITIVE, f64::max);
    for (number, (saved, (value, text))) in runs.iter().zip(values).enumerate() {
        let y = number as i32 * ROW_HEIGHT + ROW_HEIGHT / 2;
        let end = BAR_INSET + (value / most * f64::from(WIDTH as i32 - 2 * BAR_INSET)).ceil() as i32;
        area.draw_text(&saved.label, &label(HPos::Right), (BAR_INSET - 8, y))?;
        area.draw(&Rectangle::new([(BAR_INSET, y - 8), (end, y + 8)], colour(number).filled()))?;
        area.draw_text(text, &label(HPos::Left), (end + 8, y))?;
    }
    Ok(())
}

/// Two or more round latencies that just enclose `decades`. All are logarithms of nanoseconds.
fn latency_marks(decades: impl Iterator<Item = f64> + Clone) -> Vec<f64> {
    let lowest = decades.clone().reduce(f64::min).unwrap_or(0.0);
    let highest = decades.fold(lowest, f64::max);
    let steps: &[f64] = if highest - lowest > FINE_DECADES_MAX { &[1.0] } else { &[1.0, 2.0, 5.0] };
    let in_decade = |decade: i32| steps.iter().map(move |step| f64::from(decade) + step.log10());
    let marks: Vec<_> = (lowest as i32..=highest as i32 + 1).flat_map(in_decade).collect();
    let [first, last] = [lowest, highest].map(|end| marks.partition_point(|mark| *mark <= end));
    marks[first - 1..=last].into()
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
            (x, y) = (MARGIN, y + ROW_HEIGHT);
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
        let heading = Heading { title: "Title", subtitle: "Subtitle" };
        let svg = draw(&[Labelled { label: "<a> & b".into(), run }], heading, None).unwrap();
        for text in ["&lt;a&gt; &amp; b", "\n50%\n", "\n90%\n", "\n99.9%\n", "\n2 ms\n", "\n5 ms\n"] {
            assert!(svg.contains(text), "{text} in {svg}");
        }
        assert!(!svg.contains("99.99%") && !svg.contains("10 ms"));
    }

    #[test]
    fn marks_enclose_any_latencies() {
        let marks = |decades: &[f64]| {
            let text = |mark| format_nanos(10_f64.powf(mark));
            latency_marks(decades.iter().copied()).into_iter().map(text).collect::<Vec<_>>().join(", ")
        };
        assert_eq!(marks(&[]), "1 ns, 2 ns");
        assert_eq!(marks(&[6.1, 5.8]), "500 µs, 1 ms, 2 ms");
        assert_eq!(marks(&[4.5, 8.9]), "10 µs, 100 µs, 1 ms, 10 ms, 100 ms, 1 s");
    }
}
