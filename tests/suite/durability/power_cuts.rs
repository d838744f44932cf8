//! The shipped broker on a disk that loses power, at each of its I/Os in turn.

use super::ledger::Ledger;
use ringmq::model::FlushMode;
use ringmq::server::{Config, Server, ServerError, SimulatedDisk};
use std::time::Duration;

/// Enough to fill a segment or two, so that cuts fall in rolls and checkpoints.
const ROUNDS: usize = 8;

pub fn start(disk: &SimulatedDisk, flush: FlushMode, shards: usize) -> Result<Server, ServerError> {
    let config = Config {
        listen: "127.0.0.1:0".parse().unwrap(),
        flush,
        flush_window: Duration::from_micros(200),
        shards: Some(shards),
        segment_bytes: 64 << 10,
        memory_bytes: 64 << 20,
        ..Config::new("")
    };
    Server::start_simulated(config, disk)
}

/// One life of a broker: a start, some work and a stop, as far as the power lasts. Returns whether it did.
fn live(disk: &SimulatedDisk, flush: FlushMode, shards: usize, ledger: &mut Ledger, rounds: usize) -> bool {
    let ended = start(disk, flush, shards).and_then(|server| {
        let mut left = 0..rounds;
        let worked = ledger.work(&server.addr().to_string(), |_| left.next().is_some());
        assert!(worked.is_ok() || disk.is_cut(), "{worked:?}");
        server.stop()
    });
    assert_eq!(ended.is_err(), disk.is_cut(), "a broker fails exactly when its disk does: {ended:?}");
    ended.is_ok()
}

fn check(disk: &SimulatedDisk, flush: FlushMode, shards: usize, ledger: &mut Ledger) {
    let server = start(disk, flush, shards).unwrap();
    ledger.check(&server.addr().to_string()).unwrap();
    server.stop().unwrap();
}

/// Calls `aftermath` with the disk of a broker whose first I/O failed, then its second, and so on to its last.
fn at_every_io(flush: FlushMode, aftermath: impl Fn(SimulatedDisk, &mut Ledger, u64)) {
    let mut promises = 0;
    for seed in 0.. {
        let (disk, mut ledger) = (SimulatedDisk::new(), Ledger::new(seed, 3000));
        println!("{flush}: the power is cut after {seed} I/Os");
        disk.cut_power_after(seed);
        let outlived_the_cut = live(&disk, flush, 3, &mut ledger, ROUNDS);
        promises += ledger.promised();
        aftermath(disk, &mut ledger, seed);
        if outlived_the_cut {
            assert!(seed > 50 && promises > 500, "{seed} I/Os and {promises} promises test too little");
            return;
        }
    }
}

fn a_power_cut_breaks_no_promise(flush: FlushMode) {
    at_every_io(flush, |disk, ledger, seed| check(&disk.after_power_cut(seed), flush, 3, ledger));
}

#[test]
fn in_group_mode() {
    a_power_cut_breaks_no_promise(FlushMode::Group);
}

#[test]
fn in_window_mode() {
    a_power_cut_breaks_no_promise(FlushMode::Window);
}

#[test]
fn in_sync_mode() {
    a_power_cut_breaks_no_promise(FlushMode::Sync);
}

#[test]
fn async_mode_opens_whole_after_a_power_cut() {
    at_every_io(FlushMode::Async, |disk, ledger, seed| {
        ledger.release_promises();
        check(&disk.after_power_cut(seed), FlushMode::Async, 3, ledger);
    });
}

#[test]
fn what_a_dead_process_left_unsynced_is_synced_before_it_is_served() {
    at_every_io(FlushMode::Async, |disk, ledger, seed| {
        let disk = disk.after_process_death();
        let server = start(&disk, FlushMode::Group, 3).unwrap();
        ledger.check(&server.addr().to_string()).unwrap();
        let after_cut = disk.after_power_cut(seed);
        drop(server);
        check(&after_cut, FlushMode::Group, 3, ledger);
    });
}

#[test]
fn cuts_during_recovery_and_with_other_shard_counts_lose_nothing_and_revive_nothing() {
    for seed in 0..12 {
        let (mut disk, mut ledger) = (SimulatedDisk::new(), Ledger::new(seed, 3000));
        let mut random = fastrand::Rng::with_seed(seed);
        for life in 0..12 {
            println!("seed {seed}, life {life}");
            let reach = if random.bool() { 12 } else { 80 };
            disk.cut_power_after(random.u64(..reach));
            live(&disk, FlushMode::Group, random.usize(1..=4), &mut ledger, ROUNDS);
            disk = disk.after_power_cut(random.u64(..));
            if life % 4 == 3 {
                check(&disk, FlushMode::Group, 3, &mut ledger);
            }
        }
        assert!(ledger.promised() > 0);
    }
}
