//! The broker's use of disk and memory, as seen from outside.

use anyhow::{Result, ensure};
use std::os::unix::fs::MetadataExt;
use std::{fs, ops::Range, path::Path};

pub fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Folder {
    pub bytes: u64,
    pub files: u64,
}

impl Folder {
    /// A walk can count both a file and the one that replaces it, so this is the least of three.
    pub fn measure(path: &Path) -> Self {
        Self::walk(path).min(Self::walk(path)).min(Self::walk(path))
    }

    /// Files come and go meanwhile, so what cannot be read counts as gone.
    fn walk(path: &Path) -> Self {
        let sizes = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| match entry.metadata() {
            Ok(folder) if folder.is_dir() => Self::walk(&entry.path()),
            Ok(file) => Self { bytes: file.len().max(512 * file.blocks()), files: 1 },
            Err(_) => Self::default(),
        });
        sizes.fold(Self::default(), |a, b| Self { bytes: a.bytes + b.bytes, files: a.files + b.files })
    }
}

#[derive(Clone, Copy)]
pub struct Sample {
    /// How much of the run had passed, from 0 to 1.
    pub progress: f64,
    pub folder: Folder,
    pub memory_bytes: u64,
    pub sent_bytes: u64,
}

/// At most one sample for each of this many parts of a run.
const SAMPLES_MAX: f64 = 5000.0;

#[derive(Default)]
pub struct Samples(Vec<Sample>);

/// A figure that must not grow from one part of a run to another.
pub struct Flat {
    pub name: &'static str,
    pub figure: fn(&Sample) -> u64,
    pub show: fn(u64) -> String,
    pub earlier: Range<f64>,
    pub later: Range<f64>,
    /// What it may grow by, besides a quarter.
    pub slack: u64,
}

impl Samples {
    pub fn add(&mut self, sample: Sample) {
        if self.0.last().is_none_or(|last| sample.progress - last.progress >= 1.0 / SAMPLES_MAX) {
            self.0.push(sample);
        }
    }

    /// The median of `figure` in a part of the run, and how much was sent then.
    fn summarize(&self, part: &Range<f64>, figure: fn(&Sample) -> u64) -> Option<(u64, u64)> {
        let mut samples = Vec::from_iter(self.0.iter().filter(|sample| part.contains(&sample.progress)));
        let sent_bytes = samples.last()?.sent_bytes - samples[0].sent_bytes;
        samples.sort_by_key(|sample| figure(sample));
        Some((figure(samples[samples.len() / 2]), sent_bytes))
    }

    /// Prints both medians, and compares them if `is_judged`.
    pub fn compare(&self, flat: &Flat, is_judged: bool) -> Result<()> {
        let Flat { name, figure, show, .. } = *flat;
        let parts = self.summarize(&flat.earlier, figure).zip(self.summarize(&flat.later, figure));
        let Some(((earlier, sent_earlier), (later, sent_later))) = parts else {
            ensure!(!is_judged, "{name} was not sampled");
            return Ok(());
        };
        let figures = format!("{} earlier, {} later", show(earlier), show(later));
        println!("  {name:<28} {figures}");
        // A machine that was busier earlier took less traffic then, and so held less.
        let traffic = (sent_later as f64 / sent_earlier.max(1) as f64).max(1.0);
        let allowed = (earlier as f64 * traffic * 1.25) as u64 + flat.slack;
        ensure!(!is_judged || later <= allowed, "{name} is not flat: {figures}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(memory_bytes: fn(u64) -> u64, sent_bytes: fn(u64) -> u64) -> Result<()> {
        let mut samples = Samples::default();
        for step in 0..100 {
            let (memory_bytes, sent_bytes) = (memory_bytes(step), sent_bytes(step));
            let progress = step as f64 / 100.0;
            samples.add(Sample { progress, folder: Folder::default(), memory_bytes, sent_bytes });
        }
        let (name, earlier, later) = ("memory", 0.2..0.4, 0.8..1.0);
        let flat = Flat { name, figure: |it| it.memory_bytes, show: megabytes, earlier, later, slack: 0 };
        samples.compare(&flat, true)
    }

    #[test]
    fn growth_is_a_fault_unless_the_traffic_grew_too() {
        assert!(compare(|step| 1000 + step % 7 * 100, |step| step).is_ok());
        assert!(compare(|step| 1000 + 10 * step, |step| step).is_err());
        assert!(compare(|step| 1000 + 10 * step, |step| step * step).is_ok());
    }
}
