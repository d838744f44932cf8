//! `ringmq bench compare`: its results, and that it leaves nothing behind.

use crate::bench::assert_rising_percentiles;
use crate::support::{Process, ringmq, scratch_dir, wait_until};
use rustix::process::Signal;
use std::{fs, path::Path};
use tempfile::TempDir;

const MODES: [&str; 5] = ["group", "window", "sync", "async", "per-request"];
const TMPFS: u32 = 0x0102_1994;

fn start(dir: &Path, flags: &str) -> Process {
    let mut command = ringmq(&["bench", "compare", "--shards", "3", "--warmup", "0s", "--in-flight", "8"]);
    Process::spawn(command.args(flags.split(' ')).current_dir(dir))
}

/// A folder with one file of the user's, unless the build is on tmpfs, which must then be refused.
fn disk() -> Option<TempDir> {
    let dir = scratch_dir();
    if rustix::fs::statfs(dir.path()).unwrap().f_type as u32 == TMPFS {
        start(dir.path(), "--json").finish().assert_error("tmpfs");
        return None;
    }
    fs::write(dir.path().join("mine"), "kept").unwrap();
    Some(dir)
}

fn names(dir: &Path) -> Vec<String> {
    let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
    let mut names: Vec<_> = fs::read_dir(dir).unwrap().map(name).collect();
    names.sort();
    names
}

/// Whether a live process has a path inside `dir` among its arguments.
fn has_broker(dir: &Path) -> bool {
    let dir = dir.canonicalize().unwrap();
    let arguments = |entry: fs::DirEntry| fs::read_to_string(entry.path().join("cmdline")).ok();
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(arguments)
        .any(|line| line.contains(dir.to_str().unwrap()))
}

#[test]
fn every_mode_is_measured_and_only_results_remain() {
    let Some(dir) = disk() else { return };
    let flags = "--duration 50ms --max-data 2MiB --sync-delay 1ms --out results";
    let text = start(dir.path(), flags).finish().success();
    for expected in MODES.into_iter().chain(["Syncs/s", "Msgs/sync", "p99.99", "slowed by 1ms", "Under"]) {
        assert!(text.contains(expected), "{expected} in {text}");
    }
    assert_eq!(names(dir.path()), ["mine", "results"]);
    assert!(!has_broker(dir.path()));

    let read = |name: &str| fs::read_to_string(dir.path().join("results").join(name)).unwrap();
    let comparison: serde_json::Value = serde_json::from_str(&read("compare.json")).unwrap();
    for (number, name) in MODES.into_iter().enumerate() {
        let mode = &comparison["modes"][number];
        for run in ["peak", "batched_peak", "latency"] {
            assert_eq!(mode[run]["broker"]["flush"], name);
            assert_rising_percentiles(&mode[run]["latency_us"]);
        }
        assert_eq!(mode["latency"]["settings"]["rate"], comparison["rate"]);
        assert!(read(&format!("{name}.hgrm")).contains("#[Max") && read("latency.svg").contains(name));
    }
    assert!(read("latency.svg").contains("Peak messages a second"));
    assert!(comparison["modes"][4]["peak"]["broker"]["messages_per_sync"].as_f64().unwrap() <= 1.0);

    let overlay =
        Process::run(ringmq(&["bench", "report", "results", "--json"]).current_dir(&dir), b"").json();
    assert_eq!(overlay["runs"][4]["label"], "per-request");
}

fn start_endless(dir: &Path) -> Process {
    let compare = start(dir, "--duration 1h --sync-delay 50ms --max-data 256MiB");
    wait_until("a broker", || has_broker(dir));
    compare
}

#[test]
fn ctrl_c_leaves_no_broker_and_no_data() {
    let Some(dir) = disk() else { return };
    let mut compare = start_endless(dir.path());
    compare.signal(Signal::INT);
    compare.finish().assert_error("interrupted");
    assert_eq!(names(dir.path()), ["mine"]);
    assert!(!has_broker(dir.path()));
}

#[test]
fn a_broker_does_not_outlive_a_killed_comparison() {
    let Some(dir) = disk() else { return };
    start_endless(dir.path()).signal(Signal::KILL);
    wait_until("the broker to end", || !has_broker(dir.path()));
}

#[test]
fn a_broker_that_cannot_start_is_explained_and_cleaned_up() {
    let Some(dir) = disk() else { return };
    let mut command = ringmq(&["bench", "compare", "--shards", "0"]);
    Process::run(command.current_dir(&dir), b"").assert_error("shards");
    assert_eq!(names(dir.path()), ["mine"]);
}

#[test]
fn tmpfs_is_refused_with_the_remedy() {
    let run = start(scratch_dir().path(), "--data-dir /dev/shm").finish();
    run.assert_error("tmpfs");
    run.assert_error("give --data-dir a folder on a disk");
}
