//! The real binary, ended under load.

use super::ledger::Ledger;
use crate::support::{Broker, wait_until};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

/// Loads the broker, and calls `end` once it has made `more` promises.
fn end_under_load(broker: &mut Broker, ledger: &mut Ledger, more: usize, end: impl FnOnce(&mut Broker)) {
    let (addr, promised, enough) = (broker.addr().to_owned(), AtomicUsize::new(0), ledger.promised() + more);
    thread::scope(|scope| {
        let work = scope.spawn(|| {
            ledger.work(&addr, |ledger| {
                promised.store(ledger.promised(), Relaxed);
                true
            })
        });
        wait_until("the load to build", || promised.load(Relaxed) >= enough || work.is_finished());
        end(broker);
    });
    assert!(ledger.promised() >= enough);
}

#[test]
fn kill_9_under_load_loses_nothing_in_any_flush_mode() {
    for (seed, flush) in (0..).zip(["group", "window", "sync", "async"]) {
        let mut broker =
            Broker::start_with(&["--flush", flush, "--flush-window", "1ms", "--segment-size", "1MiB"]);
        let mut ledger = Ledger::new(seed, 8000);
        for more in [300, 30, 500] {
            end_under_load(&mut broker, &mut ledger, more, Broker::kill);
            broker.restart();
            ledger.check(broker.addr()).unwrap();
        }
    }
}

#[test]
fn sigterm_under_load_drains_and_leaves_nothing_to_replay() {
    let (mut broker, mut ledger) = (Broker::start(), Ledger::new(7, 8000));
    end_under_load(&mut broker, &mut ledger, 300, |broker| _ = broker.terminate().success());
    let answered = ledger.promised();
    broker.restart();
    ledger.check(broker.addr()).unwrap();
    assert_eq!(ledger.promised(), answered, "whatever was stored had been answered");
    let log = broker.terminate().stderr;
    assert!(log.contains("replayed_bytes=0") && log.contains("stopped cleanly"), "{log}");
}

#[test]
fn a_directory_opens_with_any_number_of_shards() {
    let with = |shards| ["--shards", shards, "--segment-size", "1MiB"];
    let (mut broker, mut ledger) = (Broker::start_with(&with("4")), Ledger::new(1, 16_000));
    for (shards, cleanly) in [("1", true), ("32", false), ("3", false), ("4", true)] {
        ledger.fill(broker.addr(), 40);
        if cleanly {
            broker.terminate().success();
        }
        broker.restart_with(&with(shards));
        assert_eq!(broker.client().status().unwrap().shards.to_string(), shards);
        ledger.check(broker.addr()).unwrap();
    }
}
