//! `ringmq store` and `ringmq backup`, on directories that the real binary wrote.

mod backup;
mod reading;
mod repair;
mod thinned;

use crate::support::{Broker, Finished, Process, read_all, ringmq, text, wait_until};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const SEGMENT_BYTES: u64 = 1 << 20;
const BLOCK_BYTES: u64 = 4096;
const LOG_DAMAGED: i32 = 4;

fn start() -> Broker {
    Broker::start_with(&["--segment-size", "1MiB"])
}

fn stop(broker: &mut Broker) {
    assert!(broker.terminate().status.success());
}

/// Runs `ringmq store` on the broker's directory.
fn store(broker: &Broker, args: &[&str]) -> Finished {
    Process::run(ringmq(&["store"]).args(args).arg("--data-dir").arg(broker.data_dir()), b"")
}

/// The standard output of a run that must end with `status`.
#[track_caller]
fn output(finished: Finished, status: i32) -> String {
    let stdout = String::from_utf8(finished.stdout).unwrap();
    assert_eq!(finished.status.code(), Some(status), "{stdout}{}", finished.stderr);
    stdout
}

#[track_caller]
fn assert_says(output: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(output.contains(phrase), "{phrase:?} is not in:\n{output}"));
}

fn dump(broker: &Broker, args: &[&str]) -> Vec<Value> {
    let lines = store(broker, &[&["dump", "--json"], args].concat()).success();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The position and the size of each record of this kind that has `field` set to `name`.
fn spots(broker: &Broker, kind: &str, (field, name): (&str, &str)) -> Vec<(u64, u64)> {
    let records = dump(broker, &[]).into_iter().filter(|it| it["kind"] == kind && it[field] == name);
    records.map(|it| (it["position"].as_u64().unwrap(), it["bytes"].as_u64().unwrap())).collect()
}

fn segment(broker: &Broker, position: u64) -> PathBuf {
    broker.data_dir().join(format!("log/{:020}.log", position / SEGMENT_BYTES * SEGMENT_BYTES))
}

fn open(path: &Path) -> fs::File {
    fs::File::options().read(true).write(true).open(path).unwrap()
}

fn flip_byte(path: &Path, byte: u64) {
    let (file, mut old) = (open(path), [0]);
    file.read_exact_at(&mut old, byte).unwrap();
    file.write_all_at(&[old[0] ^ 4], byte).unwrap();
}

fn flip(broker: &Broker, position: u64) {
    flip_byte(&segment(broker, position), position % SEGMENT_BYTES);
}

fn zero(broker: &Broker, position: u64, length: u64) {
    open(&segment(broker, position))
        .write_all_at(&vec![0; length as usize], position % SEGMENT_BYTES)
        .unwrap();
}

fn remove_caches(broker: &Broker) {
    fs::remove_dir_all(broker.data_dir().join("index")).unwrap();
}

/// Every file under `folder`, with its content.
fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.is_dir() {
        true => contents(&path),
        false => [(path.clone(), fs::read(path).unwrap())].into(),
    };
    paths.flat_map(read).collect()
}

fn files_ending(folder: &Path, suffix: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths = Vec::from_iter(paths.filter(|path| path.to_str().unwrap().ends_with(suffix)));
    paths.sort();
    paths
}

/// Stores each of `numbers` in queue 0 as a record of its own, padded with spaces to `width`.
fn fill(broker: &Broker, topic: &str, numbers: std::ops::Range<u64>, width: usize) {
    let producer = broker.client().producer(topic).queue(0).open().unwrap();
    for number in numbers {
        let body = format!("{number}{}", " ".repeat(width));
        producer.send(ringmq::model::Message::new(body)).unwrap();
    }
}

/// The offsets that are served, after checking that each message is the one that [`fill`] put there.
fn served(broker: &Broker, topic: &str) -> Vec<u64> {
    let messages = read_all(broker.client().consumer(topic));
    messages.iter().for_each(|it| assert_eq!(text(it).trim_end(), it.offset().to_string()));
    messages.iter().map(|it| it.offset()).collect()
}

/// Repairs the stopped broker's log, starts it again, and returns what the repair said.
#[track_caller]
fn repair_and_restart(broker: &mut Broker) -> String {
    let said = store(broker, &["repair", "--force"]).success();
    assert_says(&said, &["the log is repaired"]);
    broker.restart();
    said
}

/// A broker whose first files are thinned, and have messages 0 to 5 of "kept".
fn thinned() -> Broker {
    let broker = start();
    for number in 0..6 {
        fill(&broker, "kept", number..number + 1, 40_000);
        fill(&broker, "bulk", number..number + 1, 300_000);
    }
    fill(&broker, "bulk", 6..10, 300_000);
    broker.run(&["topic", "purge", "bulk", "--force"]).success();
    wait_until("the first segments are thinned", || {
        [0, SEGMENT_BYTES].iter().all(|at| !segment(&broker, *at).exists())
    });
    broker
}
