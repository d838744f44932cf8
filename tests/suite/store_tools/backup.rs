//! `ringmq backup`.

use super::*;
use crate::support::scratch_dir;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

/// Sets its flag when dropped, so that a failed assertion ends the load too.
struct Ender<'a>(&'a AtomicBool);

impl Drop for Ender<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn a_copy_taken_under_load_and_thinning_has_all_that_was_acknowledged() {
    let (broker, mut restored) = (start(), start());
    broker.run(&["topic", "create", "bulk"]).success();
    broker.run(&["topic", "set", "bulk", "--retention", "50ms"]).success();
    let (acknowledged, has_ended, copies) = (AtomicU64::new(0), AtomicBool::new(false), scratch_dir());
    let mut taken = Vec::new();
    std::thread::scope(|scope| {
        let _ender = Ender(&has_ended);
        scope.spawn(|| {
            let client = broker.client();
            let [kept, bulk] = ["kept", "bulk"].map(|topic| client.producer(topic).queue(0).open().unwrap());
            for number in (0..).take_while(|_| !has_ended.load(SeqCst)) {
                kept.send(ringmq::model::Message::new(number.to_string())).unwrap();
                acknowledged.store(number + 1, SeqCst);
                bulk.send(ringmq::model::Message::new(vec![7; 50_000])).unwrap();
                // Paced, so that the test takes little of the machine.
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
        });
        let mut thinned = Vec::new();
        for number in 0..3 {
            // Each begins just as the keeper is at work.
            wait_until("more is thinned", || {
                let now = files_ending(&broker.data_dir().join("log"), ".thin");
                std::mem::replace(&mut thinned, now) != thinned
            });
            let (copy, count) = (copies.path().join(number.to_string()), acknowledged.load(SeqCst));
            broker.run(&["backup", copy.to_str().unwrap()]).success();
            taken.push((copy, count));
        }
    });
    for (copy, count) in taken {
        restored.kill();
        fs::remove_dir_all(restored.data_dir()).unwrap();
        fs::rename(copy, restored.data_dir()).unwrap();
        assert!(restored.data_dir().join("log/snapshot").exists());
        assert!(!store(&restored, &["verify"]).success().contains("torn"));
        restored.restart();
        let served = served(&restored, "kept");
        assert!(
            served.len() as u64 >= count && served.iter().copied().eq(0..served.len() as u64),
            "{count}: {served:?}"
        );
        fill(&restored, "kept", served.len() as u64..served.len() as u64 + 1, 0);
    }
}

#[test]
fn a_copy_is_private_and_is_whole_or_refused() {
    let (mut broker, dir) = (start(), scratch_dir());
    fill(&broker, "orders", 0..3, 0);
    broker.kill();
    let backup = |from: &Path, to: &Path| {
        Process::run(ringmq(&["backup", "--json", "--data-dir"]).arg(from).arg(to), b"")
    };
    let (data, copy) = (broker.data_dir(), dir.path().join("copy"));
    backup(&dir.path().join("absent"), &copy).assert_error("No such file");
    backup(dir.path(), &copy).assert_error("holds no log");
    backup(&data, &data.join("log/copy")).assert_error("is inside the data directory");
    assert!(!copy.exists() && !data.join("log/copy").exists());

    fs::create_dir(&copy).unwrap();
    let end = store(&broker, &["verify", "--json"]).json()["end"].clone();
    assert_eq!(backup(&data, &copy).json()["position"], end);
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let file = files_ending(&copy.join("log"), ".log").remove(0);
    assert_eq!([&copy, &copy.join("log"), &file].map(|path| mode(path)), [0o700, 0o700, 0o600]);
    assert!(fs::read(file).unwrap() == fs::read(segment(&broker, 0)).unwrap());
    backup(&data, &copy).assert_error("is not empty");

    // What a copy that is killed leaves.
    fs::rename(copy.join("log"), copy.join("unfinished-backup")).unwrap();
    let served = Process::run(ringmq(&["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(&copy), b"");
    served.assert_error("unfinished-backup");

    // Damage must not pass for the log's end.
    flip(&broker, spots(&broker, "messages", ("topic", "orders"))[0].0);
    let failed = dir.path().join("failed");
    backup(&data, &failed).assert_error("is corrupt at byte");
    assert!(!failed.join("log").exists());
}
