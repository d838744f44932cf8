//! One run: a few lives of the broker that each end badly in their own way, then a calm one that must pay
//! every debt.

use super::actors::{self, Client, TOPICS};
use super::forks;
use super::life::{Life, Log};
use super::model::{Group, Model, Rules, Style, name};
use super::world::{Mood, World, one_in, pause, pick};
use crate::engine::{Config, ServerError, timeout};
use crate::model::FlushMode;
use crate::runtime::sleep;
use crate::store::disk::SimulatedDisk;
use futures_lite::future::{self, FutureExt};
use std::{rc::Rc, time::Duration};

const SECOND: Duration = Duration::from_secs(1);
/// For anything that must happen by itself, on a disk that sometimes stalls.
const PATIENCE: Duration = Duration::from_secs(60);
/// Longer than any timer that is set.
const FAR_MS: i64 = 400_000;

struct Story {
    world: Rc<World>,
    /// What is the same in every life.
    config: Config,
    /// Whether acknowledgements in async mode still rest on unsynced writes.
    has_unsynced_acks: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Stop,
    /// At some instant.
    Crash,
    /// At some I/O, which is torn.
    CrashAtIo,
    /// While a file with this in its name is being changed.
    CrashWriting(&'static str),
    FailedIo,
    /// Once the clients have been quiet for long enough that async mode has synced.
    CrashWhenQuiet,
}

/// Returns a hash of its history.
pub async fn tell(is_traced: bool) -> u64 {
    let mut story = Story::random(is_traced);
    for _ in 0..fastrand::u8(4..10) {
        let ending = story.live_wildly().await;
        if ending == Ending::Stop || one_in(4) {
            forks::check(&story.world, || story.any_config(), ending == Ending::Stop).await;
        }
        if one_in(3) {
            forks::damage_caches(&story.world);
        }
    }
    story.live_calmly().await;
    story.world.history.get()
}

impl Story {
    fn random(is_traced: bool) -> Self {
        let (is_disk_shared, ms) = (one_in(4), Duration::from_millis);
        let config = Config {
            memory_bytes: 64 << 20,
            delay_levels: vec![ms(50), ms(400), ms(2000)],
            transaction_timeout: ms(300),
            transaction_check_interval: ms(300),
            transaction_checks_max: 2,
            retention: pick(&[ms(500), ms(2000), 72 * 3600 * SECOND]),
            retention_bytes: one_in(5).then_some(64 << 10),
            disk_limit: one_in(3).then_some(2 << 20),
            ..Config::new("simulated")
        };
        let mut model = Model::default();
        model.rules = Rules {
            levels: config.delay_levels.clone(),
            retention: config.retention,
            has_size_bound: config.retention_bytes.is_some(),
            has_small_disk: is_disk_shared || config.disk_limit.is_some(),
            idempotency_window: pick(&[SECOND, 600 * SECOND]),
        };
        for (group, style) in
            [("leases", Style::Leases), ("ordered", Style::Ordered), ("offsets", Style::Offsets)]
        {
            let topics = TOPICS.into_iter().filter(|_| fastrand::bool()).map(name).collect();
            model.groups.push(Group::random(name(group), style, topics));
        }
        let disk = if is_disk_shared { SimulatedDisk::with_capacity(4 << 20) } else { SimulatedDisk::new() };
        let world = Rc::new(World::new(model, disk, is_disk_shared, is_traced));
        world.note(format_args!("{:?}, limit {:?}", world.model().rules, config.disk_limit));
        Self { config: Config { clock: world.clock.clone(), ..config }, world, has_unsynced_acks: false }
    }

    fn any_config(&self) -> Config {
        Config {
            shards: Some(fastrand::usize(1..=4)),
            flush: pick(&FlushMode::ALL),
            flush_window: Duration::from_millis(pick(&[2, 10])),
            segment_bytes: pick(&[64 << 10, 64 << 10, 128 << 10, 256 << 10, 2 << 20]),
            ..self.config.clone()
        }
    }

    fn start(&self, config: Config, mood: Mood) -> Life {
        let Config { shards, flush, segment_bytes, .. } = config;
        self.world.note(format_args!("start: {shards:?} shards, {flush}, segments of {segment_bytes}"));
        self.world.model().time.life += 1;
        self.world.mood.set(mood);
        Life::start(config, &self.world.disk.borrow(), Log::Live)
    }

    async fn audit(&self, life: &Life) {
        let world = self.world.clone();
        let audit = async |shard| {
            let client = Client::new(world, shard);
            while let Err(error) = client.audit().await {
                client.excuse(&error);
                sleep(SECOND).await;
            }
        };
        life.connect(audit).await;
    }

    async fn live_wildly(&mut self) -> Ending {
        use Ending::*;
        let (config, world) = (self.any_config(), self.world.clone());
        let (disk, is_async) = (world.disk.borrow().clone(), config.flush == FlushMode::Async);
        let crash = if is_async && one_in(2) { CrashWhenQuiet } else { Crash };
        let writing = CrashWriting(pick(&[".log", ".log", ".thin", "snapshot", "checkpoint"]));
        let mut ending = pick(&[Stop, crash, CrashAtIo, FailedIo, writing, writing]);
        // The first I/Os are those of recovery.
        let changes = fastrand::u64(..pick(&[20, 300, 800, 800]));
        match ending {
            CrashAtIo => disk.cut_power_after(changes),
            FailedIo => disk.fail_after(changes),
            _ => {}
        }
        let (life, mut has_unsynced_acks) = (self.start(config, Mood::Wild), self.has_unsynced_acks);
        let serve = async {
            life.opened().await;
            has_unsynced_acks = is_async;
            self.audit(&life).await;
            let actors = actors::start(&world, &life);
            pause(pick(&[500, 3000])).await;
            if let CrashWriting(part) = ending {
                timeout(2 * SECOND, life.caught_changing(part)).await;
                pause(pick(&[0, 30])).await;
            }
            if ending == Stop {
                life.stopper.stop();
                future::pending::<()>().await;
            }
            if ending == CrashWhenQuiet {
                world.mood.set(Mood::Over);
                disk.free();
                futures_util::future::join_all(actors).await;
                sleep(3 * SECOND).await;
                has_unsynced_acks = false;
            }
            None
        };
        // With no space even for the frame that marks a start, a broker waits.
        let relieve = async {
            sleep(10 * SECOND).await;
            disk.free();
            future::pending().await
        };
        let outcome = timeout(PATIENCE, async { Some(life.ended().await) }.or(serve).or(relieve)).await;
        let mut outcome = outcome.unwrap_or_else(|| panic!("the broker hangs, on its way to {ending:?}"));
        if let Some(file) = disk.failed_file().filter(|file| file.ends_with(".log")) {
            if outcome.is_none() {
                outcome = timeout(PATIENCE, life.ended()).await;
            }
            assert!(matches!(outcome, Some(Err(_))), "the broker went on after an I/O on {file} failed");
        }
        if let Some(Err(error)) = &outcome {
            // A broker that is told to stop waits for space no longer.
            let is_full = matches!(error, ServerError::Store(cause) if cause.is_no_space());
            assert!(world.has_disk_failed() || (is_full && ending == Stop), "the broker failed: {error}");
            ending = FailedIo;
        }
        drop(life);
        self.has_unsynced_acks = has_unsynced_acks && ending != Stop;
        self.bury(ending);
        pause(1000).await;
        ending
    }

    /// Replaces the disk with what the broker's end has left of it.
    fn bury(&self, ending: Ending) {
        let (mut disk, loses_power) = (self.world.disk.borrow_mut(), !self.has_unsynced_acks && !one_in(3));
        self.world.note(format_args!("{ending:?}, power lost: {loses_power}"));
        *disk =
            if loses_power { disk.after_power_cut(fastrand::u64(..)) } else { disk.after_process_death() };
        let (peak, limit) = (disk.peak_bytes(), self.config.disk_limit.unwrap_or(u64::MAX));
        self.world.note(format_args!("peak {peak}, {} files", disk.files().len()));
        // Acknowledgements go on past the limit, and here each takes a whole block of a tiny disk.
        assert!(
            peak <= limit.saturating_add(limit / 2),
            "the directory took {peak} bytes, over its limit of {limit}"
        );
    }

    /// Once all is purged, the space must come back and sends must be taken.
    async fn empty(&self, life: &Life) {
        let world = self.world.clone();
        let empty = async |shard| {
            let client = Client::new(world, shard);
            client.purge_all().await.expect("topics can be purged");
            // The one that is being written, and the next.
            while client.world.disk.borrow().files().iter().filter(|file| file.ends_with(".log")).count() > 2
            {
                sleep(SECOND).await;
            }
            while client.send_once().await.inspect_err(|error| client.excuse(error)).is_err() {
                sleep(SECOND).await;
            }
        };
        let emptied = timeout(10 * SECOND, life.connect(empty)).await;
        assert!(emptied.is_some(), "the space has not come back: {:?}", self.world.disk.borrow().files());
    }

    async fn live_calmly(&self) {
        let world = &self.world;
        let back_ms = world.model().time.back.as_millis() as i64;
        world.flights.take();
        world.step_clock(back_ms + FAR_MS);
        world.disk.borrow().free();
        let life = self.start(self.any_config(), Mood::Calm);
        let is_idle = async || {
            let parked = life.connect(async |shard| shard.status().await).await.expect("it answers").parked;
            let levels: u64 = parked.levels.iter().map(|level| level.messages).sum();
            levels + parked.timers + parked.retries + parked.transactions == 0
        };
        let pay = async {
            life.opened().await;
            self.audit(&life).await;
            let _actors = actors::start(world, &life);
            // Twice in a row, so that the clients have seen what was released last.
            let mut quiet = 0;
            while quiet < 2 {
                sleep(SECOND).await;
                quiet = if is_idle().await && world.model().debt().is_none() { quiet + 1 } else { 0 };
            }
            self.audit(&life).await;
            self.empty(&life).await;
            life.stopper.stop();
            future::pending().await
        };
        match timeout(PATIENCE, future::or(life.ended(), pay)).await {
            Some(outcome) => outcome.expect("the broker stops cleanly"),
            None => panic!("{}", world.model().debt().unwrap_or("something stays parked".into())),
        }
        drop(life);
        self.bury(Ending::Stop);
        forks::check(world, || self.any_config(), true).await;
    }
}
