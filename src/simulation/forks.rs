//! Checks on copies of the disk: that the log alone gives the same state, and that damage is never served.

use super::actors::Client;
use super::life::{Life, Log};
use super::world::{World, pick};
use crate::engine::{Config, Read, ServerError, timeout};
use crate::model::{Batch, Error, ErrorCode, Result, StoredBatch, Topic, Transaction};
use crate::store::disk::SimulatedDisk;
use futures_lite::future;
use std::collections::BTreeMap;
use std::{rc::Rc, time::Duration};

const LOG_FOLDER: &str = "log/";
const PATIENCE: Duration = Duration::from_secs(60);

/// All that a client can see, by what it would ask for.
type View = BTreeMap<String, Result<String>>;

/// Compares a start from the disk as it is with one from its log alone, and one from a damaged log.
pub async fn check(world: &Rc<World>, config: impl Fn() -> Config, was_stopped_cleanly: bool) {
    let copy = || {
        let copy = world.disk.borrow().after_process_death();
        copy.free();
        copy
    };
    let expected = view(world, config(), &copy()).await.expect("the broker starts");
    expected.iter().for_each(|(asked, seen)| assert!(seen.is_ok(), "{asked}: {seen:?}"));

    let rebuilt =
        view(world, config(), &bare_of(copy())).await.expect("the broker starts from its log alone");
    compare("from the log alone", &expected, &rebuilt, |_| false);

    // After a crash, damage to the last frames cannot be told from a torn write.
    if was_stopped_cleanly {
        let damaged = if fastrand::bool() { copy() } else { bare_of(copy()) };
        let file = pick(&Vec::from_iter(damaged.files().into_iter().filter(|it| it.starts_with(LOG_FOLDER))));
        let how = damage(
            &damaged,
            &file,
            &[Damage::Flip, Damage::Flip, Damage::Flip, Damage::Shorten, Damage::Remove],
        );
        world.note(format_args!("in a copy, {file}: {how:?}"));
        let names_a_file = |text: String| text.contains(LOG_FOLDER);
        match view(world, config(), &damaged).await {
            Ok(seen) => compare(&format!("with {how:?} of {file}"), &expected, &seen, |error| {
                error.code() == ErrorCode::Corrupt && names_a_file(error.to_string())
            }),
            Err(refusal) => assert!(names_a_file(refusal.to_string()), "{how:?} of {file}: {refusal}"),
        }
    }
}

fn compare(how: &str, expected: &View, seen: &View, is_excused: impl Fn(&Error) -> bool) {
    for asked in expected.keys().chain(seen.keys()) {
        let (expected, seen) = (expected.get(asked), seen.get(asked));
        let is_refused = matches!(seen, Some(Err(error)) if is_excused(error));
        assert!(expected == seen || is_refused, "{how}, {asked} is\n{seen:?}\nand not\n{expected:?}");
    }
}

#[derive(Clone, Copy, Debug)]
enum Damage {
    Flip,
    Shorten,
    Remove,
    Zero,
    Empty,
}

fn damage(disk: &SimulatedDisk, file: &str, kinds: &[Damage]) -> Damage {
    let kind = pick(kinds);
    disk.damage(file, |mut bytes| {
        match kind {
            Damage::Flip if !bytes.is_empty() => {
                // Most of a log is padding, so it looks for a word that is not.
                let words = (0..64).map(|_| fastrand::usize(..bytes.len() / 32) * 32);
                let word = Vec::from_iter(words).into_iter().find(|at| bytes[*at..at + 32] != [0; 32]);
                bytes[word.unwrap_or(0) + fastrand::usize(..32)] ^= 1 << fastrand::u8(..8);
            }
            Damage::Shorten => bytes.truncate(fastrand::usize(..=bytes.len() / 2)),
            Damage::Remove => return None,
            Damage::Zero => bytes.fill(0),
            Damage::Flip | Damage::Empty => bytes.clear(),
        }
        Some(bytes)
    });
    kind
}

/// Damages some of the files that are only caches.
pub fn damage_caches(world: &World) {
    let (disk, odds) = (world.disk.borrow(), pick(&[1, 4, 16]));
    for file in disk.files().iter().filter(|file| !file.starts_with(LOG_FOLDER) && fastrand::u8(..odds) == 0)
    {
        let how = damage(
            &disk,
            file,
            &[Damage::Flip, Damage::Shorten, Damage::Remove, Damage::Zero, Damage::Empty],
        );
        world.note(format_args!("{file}: {how:?}"));
    }
}

/// `disk`, once all but its log is removed.
fn bare_of(disk: SimulatedDisk) -> SimulatedDisk {
    disk.files()
        .iter()
        .filter(|file| !file.starts_with(LOG_FOLDER))
        .for_each(|file| disk.damage(file, |_| None));
    disk
}

async fn view(world: &Rc<World>, config: Config, disk: &SimulatedDisk) -> Result<View, ServerError> {
    let (life, world) = (Life::start(config, disk, Log::Frozen), world.clone());
    let look = async {
        life.opened().await;
        Ok(life.connect(async |shard| Client::new(world, shard).view().await).await)
    };
    let fail = async { Err(life.ended().await.expect_err("nobody stopped it")) };
    timeout(PATIENCE, future::or(look, fail)).await.expect("a start on a copy hangs")
}

/// Where records are cut into batches may differ, so each message is shown alone.
fn show(stored: &StoredBatch) -> impl Iterator<Item = String> {
    let StoredBatch { first_offset, position, stored_at, messages } = stored;
    let mut rest = messages.clone();
    (0..u64::from(messages.count())).map(move |number| {
        format!(
            "{} {} {} {}\n",
            first_offset + number,
            position + number,
            stored_at.0,
            sum(&rest.split_front(1, 0))
        )
    })
}

fn sum(messages: &Batch) -> u32 {
    crc32fast::hash(messages.bytes())
}

impl Client {
    async fn view(&self) -> View {
        let (shard, mut view) = (&self.shard, View::new());
        for topic in shard.topics() {
            let status = shard.describe_topic(&topic.name).await;
            view.insert(format!("topic {}", topic.name), status.map(|it| format!("{it:?}")));
            for index in 0..topic.queues {
                view.insert(
                    format!("queue {index} of {}", topic.name),
                    self.whole_queue(&topic, index).await,
                );
            }
        }
        for group in shard.groups() {
            let status = shard.describe_group(group.clone()).await;
            view.insert(format!("group {group}"), status.map(|it| format!("{it:?}")));
            let letters = self.dead_letters(&group).await;
            let letters = letters.map(|all| all.iter().flat_map(|it| show(&it.stored)).collect());
            view.insert(format!("dead letters of {group}"), letters);
        }
        let open = shard.transactions(None, 0, u32::MAX).await.map(|all| {
            let show = |it: &Transaction| (it.ticket, it.checks, it.stored_at, sum(&it.messages));
            format!("{:?}", Vec::from_iter(all.iter().map(show)))
        });
        view.insert("transactions".into(), open);
        view.insert("parked".into(), shard.status().await.map(|it| format!("{:?}", it.parked)));
        view
    }

    async fn whole_queue(&self, topic: &Topic, index: u32) -> Result<String> {
        let (mut from, mut shown) = (0, String::new());
        loop {
            let read = Read::of(from..u64::MAX, 1024, 1 << 20);
            let fetched = self.shard.fetch(topic, index, read, 0, &self.credit).await?;
            shown.extend(fetched.batches.iter().flat_map(show));
            from = fetched.next_offset;
            if from >= fetched.end_offset {
                return Ok(shown);
            }
        }
    }
}
