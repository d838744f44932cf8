//! Files that were harmed while the broker was down.

use super::ledger::Ledger;
use crate::support::{Broker, Finished, Process, ringmq};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// A stopped broker with several segments.
fn stopped_broker() -> (Broker, Ledger) {
    let (mut broker, mut ledger) = (Broker::start_with(&["--segment-size", "1MiB"]), Ledger::new(3, 16_000));
    ledger.fill(broker.addr(), 60);
    broker.terminate().success();
    assert!(files(&broker, "log").len() >= 4);
    (broker, ledger)
}

fn files(broker: &Broker, folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(broker.data_dir().join(folder)).unwrap();
    let mut files = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    files.sort();
    files
}

fn writable(path: &Path) -> File {
    File::options().write(true).open(path).unwrap()
}

fn flip_a_bit(path: &Path, byte: usize) {
    writable(path).write_all_at(&[fs::read(path).unwrap()[byte] ^ 4], byte as u64).unwrap();
}

/// A byte inside a message body, in the first or last frame of the segment that has one.
fn body_byte(path: &Path, last: bool) -> Option<usize> {
    let bytes = fs::read(path).unwrap();
    let mut found = (0..bytes.len() - 64)
        .filter(|at| bytes[at + 7] == 0x80 && bytes[*at..][..32] == bytes[at + 32..][..32]);
    if last { found.next_back() } else { found.next() }
}

/// Starts a broker that must refuse the directory, and must leave its log as it was.
fn refusal(broker: &Broker) -> Finished {
    let log = || {
        BTreeMap::from_iter(
            files(broker, "log").into_iter().map(|path| (path.clone(), fs::read(path).unwrap())),
        )
    };
    let before = log();
    let finished =
        Process::run(ringmq(&["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(broker.data_dir()), b"");
    assert!(before == log(), "a refusal changed the log");
    finished
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

#[test]
fn any_harm_to_indexes_or_checkpoint_is_repaired() {
    let (mut broker, mut ledger) = stopped_broker();
    let harms: [fn(&Path); 5] = [
        |path| fs::remove_file(path).unwrap(),
        |path| writable(path).set_len(0).unwrap(),
        |path| writable(path).set_len(100).unwrap(),
        |path| fs::write(path, vec![0; path.metadata().unwrap().len() as usize]).unwrap(),
        |path| flip_a_bit(path, 40),
    ];
    for harm in harms {
        for with_checkpoint in [false, true] {
            let victims = files(&broker, "index")
                .into_iter()
                .filter(|path| with_checkpoint || name(path) != "checkpoint");
            victims.for_each(|path| harm(&path));
            broker.restart();
            ledger.check(broker.addr()).unwrap();
            broker.terminate().success();
        }
    }
    fs::remove_dir_all(broker.data_dir().join("index")).unwrap();
    broker.restart();
    ledger.check(broker.addr()).unwrap();
}

#[test]
fn a_flipped_bit_is_never_served_and_never_taken_for_the_end() {
    for newest in [false, true] {
        let (mut broker, mut ledger) = stopped_broker();
        let mut bodies =
            files(&broker, "log").into_iter().filter_map(|path| Some((body_byte(&path, newest)?, path)));
        let (byte, path) = if newest { bodies.next_back() } else { bodies.next() }.unwrap();
        flip_a_bit(&path, byte);

        broker.restart();
        let message = ledger.meet_corruption(broker.addr());
        let (_, place) = message.split_once(&format!("{} is corrupt at byte ", name(&path))).expect(&message);
        let record: usize = place.split(':').next().unwrap().parse().unwrap();
        assert!((record..record + 50_000).contains(&byte), "{message}");
        broker.kill();

        fs::remove_dir_all(broker.data_dir().join("index")).unwrap();
        refusal(&broker).assert_error(&format!("{} is corrupt at byte {record}", name(&path)));
    }
}

#[test]
fn a_missing_or_shortened_segment_is_refused_by_name() {
    let (mut broker, mut ledger) = stopped_broker();
    let used = files(&broker, "log").into_iter().filter(|path| body_byte(path, false).is_some());
    let segments = Vec::from_iter(used);
    for with_indexes in [true, false] {
        for path in [&segments[0], &segments[1], &segments[segments.len() - 1]] {
            let content = fs::read(path).unwrap();
            for harm in
                [|path| fs::remove_file(path), |path| writable(path).set_len(8192)] as [fn(&Path) -> _; 2]
            {
                if !with_indexes {
                    files(&broker, "index").into_iter().for_each(|path| fs::remove_file(path).unwrap());
                }
                harm(path).unwrap();
                refusal(&broker).assert_error(name(path));
                fs::write(path, &content).unwrap();
            }
        }
    }
    broker.restart();
    ledger.check(broker.addr()).unwrap();
}

#[test]
fn a_newer_format_is_refused() {
    let (broker, _) = stopped_broker();
    writable(&files(&broker, "log")[0]).write_all_at(&2u32.to_le_bytes(), 8).unwrap();
    refusal(&broker).assert_error("has storage format 2, and this release reads up to 1");
}

#[test]
fn a_torn_tail_is_cut_and_the_log_goes_on() {
    let (mut broker, mut ledger) = (Broker::start(), Ledger::new(5, 4000));
    ledger.fill(broker.addr(), 10);
    broker
        .client()
        .producer("torn")
        .open()
        .unwrap()
        .send(ringmq::model::Message::new("the last frame"))
        .unwrap();
    broker.kill();
    let path = &files(&broker, "log")[0];
    let bytes = fs::read(path).unwrap();
    flip_a_bit(path, bytes.windows(14).position(|bytes| bytes == b"the last frame").unwrap());

    broker.restart();
    assert!(broker.client().topic("torn").unwrap().ranges.iter().all(|range| range.end == 0));
    ledger.fill(broker.addr(), 10);
    assert!(broker.terminate().stderr.contains("cut a torn write"));
    broker.restart();
    ledger.check(broker.addr()).unwrap();
}
