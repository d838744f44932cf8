//! What outlasts the broker's lives: the model, the disk, the wall clock and the history.

use super::actors::Flight;
use super::model::Model;
use crate::engine::ClockOffset;
use crate::runtime;
use crate::store::disk::SimulatedDisk;
use std::cell::{Cell, RefCell, RefMut};
use std::fmt;
use std::time::{Duration, Instant};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub struct World {
    model: RefCell<Model>,
    pub disk: RefCell<SimulatedDisk>,
    /// Whether other programs fill the disk now and then.
    pub is_disk_shared: bool,
    pub clock: ClockOffset,
    /// The sequenced sends that a crash left unanswered.
    pub flights: RefCell<Vec<Flight>>,
    pub mood: Cell<Mood>,
    /// A hash of all that has been noted, and when.
    pub history: Cell<u64>,
    began: Instant,
    is_traced: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mood {
    Wild,
    /// Nothing is sent and no fault is made, and consumers finish all that they get.
    Calm,
    /// Actors end.
    Over,
}

impl World {
    pub fn new(model: Model, disk: SimulatedDisk, is_disk_shared: bool, is_traced: bool) -> Self {
        Self {
            model: model.into(),
            disk: disk.into(),
            is_disk_shared,
            clock: ClockOffset::default(),
            flights: RefCell::default(),
            mood: Mood::Wild.into(),
            history: Cell::default(),
            began: runtime::now(),
            is_traced,
        }
    }

    pub fn model(&self) -> RefMut<'_, Model> {
        self.model.borrow_mut()
    }

    pub fn note(&self, event: fmt::Arguments) {
        let line = format!("{:>10} {event}", (runtime::now() - self.began).as_micros());
        self.history.set(xxh3_64_with_seed(line.as_bytes(), self.history.get()));
        if self.is_traced {
            eprintln!("{line}");
        }
    }

    pub fn step_clock(&self, step_ms: i64) {
        self.note(format_args!("the clock steps {step_ms} ms"));
        self.clock.step(step_ms);
        self.model().time.step(step_ms);
    }

    /// Whether an I/O has been failed on purpose in this life.
    pub fn has_disk_failed(&self) -> bool {
        let disk = self.disk.borrow();
        disk.is_cut() || disk.failed_file().is_some()
    }

    /// True one time in `odds`, but never once it is calm.
    pub fn chance(&self, odds: u32) -> bool {
        self.mood.get() == Mood::Wild && one_in(odds)
    }
}

pub fn one_in(odds: u32) -> bool {
    fastrand::u32(..odds) == 0
}

pub fn pick<T: Clone>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())].clone()
}

/// Sleeps for up to `ms_max`.
pub async fn pause(ms_max: u64) {
    runtime::sleep(Duration::from_micros(fastrand::u64(..=ms_max * 1000))).await;
}
