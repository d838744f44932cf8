//! Folders of results: `runs.json`, which reads back, and a chart and `.hgrm` files for other tools.

use super::{Bars, Error, Heading, Result, Run, chart};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::{fs, io};

const RUNS_FILE: &str = "runs.json";
const CHART_FILE: &str = "latency.svg";
const HGRM_EXTENSION: &str = "hgrm";

/// A run, and its name in tables, legends and file names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Labelled {
    /// The name.
    pub label: String,
    /// The run.
    pub run: Run,
}

#[derive(Serialize, Deserialize)]
struct RunsFile<R> {
    runs: R,
}

/// A folder that results will go to. It is claimed before the run, so that a bad path wastes no time.
#[derive(Debug)]
pub struct OutputFolder {
    path: PathBuf,
    created: bool,
}

impl OutputFolder {
    /// Creates the folder if need be. Refuses one that holds earlier results.
    pub fn claim(path: PathBuf) -> Result<Self> {
        let created = !path.exists();
        fs::create_dir_all(&path).map_err(at(&path))?;
        for entry in fs::read_dir(&path).map_err(at(&path))? {
            let file = entry.map_err(at(&path))?.path();
            let is_hgrm = file.extension().is_some_and(|extension| extension == HGRM_EXTENSION);
            if is_hgrm || file.ends_with(RUNS_FILE) || file.ends_with(CHART_FILE) {
                return Err(Error::Occupied(file));
            }
        }
        tempfile::tempfile_in(&path).map_err(at(&path))?;
        Ok(Self { path, created })
    }

    /// Where the folder is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Saves `runs`, whose labels must be fit for file names, and their chart.
    pub fn save(&self, runs: &[Labelled], heading: Heading, bars: Option<&Bars>) -> Result<()> {
        self.write_json(RUNS_FILE, &RunsFile { runs })?;
        for Labelled { label, run } in runs {
            self.write(&format!("{label}.{HGRM_EXTENSION}"), Ok(run.histogram.to_hgrm()))?;
        }
        self.draw(runs, heading, bars).map(drop)
    }

    /// Writes one chart of all `runs`, and returns its path.
    pub fn draw(&self, runs: &[Labelled], heading: Heading, bars: Option<&Bars>) -> Result<PathBuf> {
        self.write(CHART_FILE, chart::draw(runs, heading, bars).map_err(io::Error::other))
    }

    /// Writes `value` to the file `name`.
    pub fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let text = serde_json::to_string_pretty(value).map(|text| text + "\n");
        self.write(name, text.map_err(io::Error::other)).map(drop)
    }

    fn write(&self, name: &str, text: io::Result<String>) -> Result<PathBuf> {
        let path = self.path.join(name);
        text.and_then(|text| fs::write(&path, text)).map_err(at(&path))?;
        Ok(path)
    }
}

impl Drop for OutputFolder {
    fn drop(&mut self) {
        if self.created {
            // Succeeds only if the folder is empty, which it is after a run that failed.
            fs::remove_dir(&self.path).ok();
        }
    }
}

/// Reads back what [`OutputFolder::save`] wrote in `folder`.
pub fn read_runs(folder: &Path) -> Result<Vec<Labelled>> {
    let path = folder.join(RUNS_FILE);
    let file = fs::File::open(&path).map_err(at(&path))?;
    let text = io::BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(file));
    let damaged = |cause: String| Error::Damaged { path: path.clone(), cause };
    let RunsFile::<Vec<Labelled>> { runs } =
        serde_json::from_reader(text).map_err(|cause| damaged(cause.to_string()))?;
    let agrees =
        |Run { report, histogram }: &Run| report.messages.saturating_add(report.unsent) == histogram.count();
    match runs.iter().find(|saved| !agrees(&saved.run)) {
        Some(saved) => Err(damaged(format!("the histogram of {:?} does not hold its messages", saved.label))),
        None if runs.is_empty() => Err(damaged("it holds no run".into())),
        None => Ok(runs),
    }
}

fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::File { path: path.into(), cause }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::report::tests::tally;

    fn saved() -> (tempfile::TempDir, Vec<Labelled>, String) {
        let folder = tempfile::tempdir().unwrap();
        let runs = vec![Labelled { label: "produce".into(), run: Run::example(None, tally(3000)).unwrap() }];
        let heading = Heading { title: "Title", subtitle: "Subtitle" };
        OutputFolder::claim(folder.path().into()).unwrap().save(&runs, heading, None).unwrap();
        let text = fs::read_to_string(folder.path().join(RUNS_FILE)).unwrap();
        (folder, runs, text)
    }

    #[test]
    fn a_run_reads_back_however_its_file_was_saved_again() {
        let (folder, runs, text) = saved();
        let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), windows.as_bytes(), &utf16] {
            fs::write(folder.path().join(RUNS_FILE), bytes).unwrap();
            assert_eq!(read_runs(folder.path()).unwrap(), runs);
        }
    }

    #[test]
    fn a_damaged_file_is_named() {
        let (folder, _, text) = saved();
        let path = folder.path().join(RUNS_FILE);
        for damaged in [
            text[..text.len() / 2].into(),
            text.replace("\"histogram\": \"", "\"histogram\": \"AAAA"),
            text.replace("\"messages\": 2000", "\"messages\": 2001"),
            "{\"runs\": []}".into(),
            String::new(),
        ] {
            fs::write(&path, damaged).unwrap();
            let error = read_runs(folder.path()).unwrap_err().to_string();
            assert!(error.starts_with(&format!("{} is damaged", path.display())), "{error}");
        }
    }

    #[test]
    fn a_bad_value_is_named_by_its_line() {
        let (folder, _, text) = saved();
        let field = "\"messages\": 2000";
        let line = text.lines().position(|line| line.contains(field)).unwrap() + 1;
        fs::write(folder.path().join(RUNS_FILE), text.replace(field, "\"messages\": null")).unwrap();
        let error = read_runs(folder.path()).unwrap_err().to_string();
        assert!(error.contains(&format!("at line {line} ")), "{error}");
    }

    #[test]
    fn earlier_results_are_never_replaced_and_an_unused_folder_is_not_left() {
        let (folder, ..) = saved();
        assert!(matches!(OutputFolder::claim(folder.path().into()), Err(Error::Occupied(_))));
        let unused = folder.path().join("unused");
        drop(OutputFolder::claim(unused.clone()).unwrap());
        assert!(!unused.exists());
    }
}
