//! Distributions of latency, and the forms that they are shown and stored in.

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer};
use serde::{Deserialize, Serialize};
use std::{error::Error, ops::Range};

const SIGNIFICANT_DIGITS: u8 = 3;
/// Over a year: no run lasts as long.
const NANOS_MAX: u64 = 1 << 55;
/// HdrHistogram's default for its percentile output.
const HGRM_TICKS_PER_HALF_DISTANCE: u32 = 5;

/// Latencies in nanoseconds, to three significant digits.
#[derive(Clone, Debug, PartialEq)]
pub struct Latency(Histogram<u64>);

/// The usual points of a distribution, in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Percentiles {
    /// The median.
    pub p50: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The 99.9th percentile.
    pub p999: f64,
    /// The 99.99th percentile.
    pub p9999: f64,
    /// The slowest.
    pub max: f64,
}

impl Default for Latency {
    fn default() -> Self {
        Self(Histogram::new_with_max(NANOS_MAX, SIGNIFICANT_DIGITS).expect("the bounds are valid"))
    }
}

impl Latency {
    /// Notes that `messages` each took `nanos`.
    #[inline]
    pub fn record(&mut self, nanos: u64, messages: u64) {
        self.0.saturating_record_n(nanos, messages);
    }

    /// Takes in another distribution.
    pub fn merge(&mut self, other: &Self) {
        self.0.add(&other.0).expect("all have the same bounds");
    }

    /// The number of messages.
    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// The nanoseconds within which `quantile` (0 to 1) of the messages completed.
    pub fn at(&self, quantile: f64) -> u64 {
        self.0.value_at_quantile(quantile)
    }

    /// The number of messages whose latency lies in `nanos`.
    pub fn count_in(&self, nanos: Range<u64>) -> u64 {
        let inside = self.0.iter_recorded().filter(|step| nanos.contains(&step.value_iterated_to()));
        inside.map(|step| step.count_at_value()).sum()
    }

    /// The usual points.
    pub fn percentiles(&self) -> Percentiles {
        let [p50, p90, p99, p999, p9999, max] =
            [0.5, 0.9, 0.99, 0.999, 0.9999, 1.0].map(|quantile| self.at(quantile) as f64 / 1e3);
        Percentiles { p50, p90, p99, p999, p9999, max }
    }

    /// HdrHistogram's percentile distribution, in milliseconds, as its plotting tools read it.
    pub(super) fn to_hgrm(&self) -> String {
        let millis = |nanos: f64| nanos / 1e6;
        let mut text = format!(
            "{:>12} {:>14} {:>10} {:>14}\n\n",
            "Value", "Percentile", "TotalCount", "1/(1-Percentile)"
        );
        let mut total = 0;
        for step in self.0.iter_quantiles(HGRM_TICKS_PER_HALF_DISTANCE) {
            total += step.count_since_last_iteration();
            let (value, quantile) = (millis(step.value_iterated_to() as f64), step.quantile_iterated_to());
            text += &format!("{value:12.3} {quantile:2.12} {total:10}");
            text += &if quantile < 1.0 { format!(" {:14.2}\n", 1.0 / (1.0 - quantile)) } else { "\n".into() };
        }
        let [mean, deviation, max] = [self.0.mean(), self.0.stdev(), self.0.max() as f64].map(millis);
        let sub_buckets = (2 * 10_u32.pow(SIGNIFICANT_DIGITS.into())).next_power_of_two();
        text += &format!("#[Mean    = {mean:12.3}, StdDeviation   = {deviation:12.3}]\n");
        text += &format!("#[Max     = {max:12.3}, Total count    = {:12}]\n", self.count());
        text + &format!("#[Buckets = {:12}, SubBuckets     = {sub_buckets:12}]\n", self.0.buckets())
    }

    fn from_base64(text: &str) -> Result<Self, Box<dyn Error>> {
        let bytes = BASE64_STANDARD.decode(text.trim())?;
        let stored: Histogram<u64> = Deserializer::new().deserialize(&mut &bytes[..])?;
        let mut latency = Self::default();
        latency.0.add(stored)?;
        Ok(latency)
    }
}

/// Stored as in HdrHistogram's logs: its compressed V2 encoding, in Base64.
impl Serialize for Latency {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        V2DeflateSerializer::new().serialize(&self.0, &mut bytes).map_err(serde::ser::Error::custom)?;
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for Latency {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_base64(&String::deserialize(deserializer)?)
            .map_err(|cause| serde::de::Error::custom(format!("unreadable histogram ({cause})")))
    }
}

impl Percentiles {
    /// The names of [`Self::values`].
    pub const NAMES: [&str; 6] = ["p50", "p90", "p99", "p99.9", "p99.99", "max"];

    /// Every point, in rising order.
    pub fn values(&self) -> [f64; 6] {
        [self.p50, self.p90, self.p99, self.p999, self.p9999, self.max]
    }
}

/// A latency to three significant digits, such as `1.25 ms`.
pub fn format_nanos(nanos: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (scale, unit) = units.into_iter().find(|(scale, _)| nanos >= scale * 0.9995).unwrap_or((1.0, "ns"));
    let value = nanos / scale;
    let precision = [(10.0, 100.0), (100.0, 10.0)].into_iter().find(|(below, _)| value < *below);
    let precision = precision.map_or(1.0, |(_, precision)| precision);
    format!("{} {unit}", (value * precision).round() / precision)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_to_ten_thousand_micros() -> Latency {
        let mut latency = Latency::default();
        (1..=10_000).for_each(|micros| latency.record(micros * 1000, 3));
        latency
    }

    #[test]
    fn percentiles_are_in_microseconds() {
        let found = one_to_ten_thousand_micros().percentiles().values();
        for (found, exact) in found.into_iter().zip([5000.0, 9000.0, 9900.0, 9990.0, 9999.0, 10_000.0]) {
            assert!((found / exact - 1.0).abs() < 0.001, "{found} for {exact}");
        }
    }

    #[test]
    fn adjoining_ranges_count_each_message_once() {
        let latency = one_to_ten_thousand_micros();
        assert_eq!(latency.count_in(0..5_000_000) + latency.count_in(5_000_000..u64::MAX), 30_000);
    }

    #[test]
    fn the_percentile_file_has_the_standard_layout() {
        let text = one_to_ten_thousand_micros().to_hgrm();
        let lines: Vec<_> = text.lines().collect();
        assert_eq!(lines[..2], ["       Value     Percentile TotalCount 1/(1-Percentile)", ""]);
        assert_eq!(lines[2], "       0.001 0.000000000000          3           1.00");
        assert_eq!(lines[lines.len() - 4], "      10.002 1.000000000000      30000");
        assert_eq!(lines[lines.len() - 2], "#[Max     =       10.002, Total count    =        30000]");
    }

    #[test]
    fn latencies_show_three_digits() {
        let shown = [0.0, 999.0, 1000.0, 12_340.0, 999_900.0, 1_256_000.0, 2e11].map(format_nanos);
        assert_eq!(shown, ["0 ns", "999 ns", "1 µs", "12.3 µs", "1 ms", "1.26 ms", "200 s"]);
    }
}
