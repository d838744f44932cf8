//! One life of the broker: its cores, from their start to their end.

use super::runtime::{Lane, Task, kill_cores};
use super::world::{one_in, pause, pick};
use crate::engine::{Config, ServerError, Shard, Signal, Stopper, assemble};
use crate::runtime;
use crate::store::disk::SimulatedDisk;
use futures_lite::future::{self, FutureExt};
use std::cell::{Cell, RefCell};
use std::{rc::Rc, sync::Arc, time::Duration};

const STALL: Duration = Duration::from_millis(500);
const IOS_A_STALL: u32 = 3000;

/// Dropping it kills the broker.
pub struct Life {
    news: Rc<News>,
    shards: usize,
    cores: usize,
    pub stopper: Stopper,
}

#[derive(Default)]
struct News {
    opened: RefCell<Vec<(Lane, Rc<Shard>)>>,
    ended: RefCell<Vec<Result<(), ServerError>>>,
    /// A part of the name of a file, one of whose next changes never ends.
    trap: Cell<Option<&'static str>>,
    changed: Signal,
}

thread_local! {
    /// The present life's. A protocol and a disk's latency must be `Send`, so they cannot hold it.
    static NEWS: RefCell<Rc<News>> = RefCell::default();
}

#[derive(Clone, Copy, PartialEq)]
pub enum Log {
    Live,
    /// Nothing commits once the broker serves, so it shows exactly what it has recovered.
    Frozen,
}

impl Life {
    pub fn start(config: Config, disk: &SimulatedDisk, log: Log) -> Self {
        let (news, stopper) = (Rc::<News>::default(), Stopper::default());
        NEWS.set(news.clone());
        let (shards, io_ms_max) = (config.shards.unwrap_or(1), pick(&[1, 1, 3, 8]));
        let disk = disk.with_latency(move |name, is_change| {
            let news = NEWS.with_borrow(Rc::clone);
            if is_change && news.trap.get().is_some_and(|part| name.contains(part)) && one_in(3) {
                news.trap.set(None);
                news.changed.notify();
                return future::pending().boxed_local();
            }
            let is_serving = !news.opened.borrow().is_empty();
            match log {
                Log::Frozen if is_serving && is_change && name.ends_with(".log") => {
                    future::pending().boxed_local()
                }
                _ if one_in(IOS_A_STALL) => runtime::sleep(STALL).boxed_local(),
                _ => pause(io_ms_max).boxed_local(),
            }
        });
        let cores = assemble(config, Arc::new(disk), fastrand::bool(), vec![protocol; shards], &stopper);
        let life = Self { news, shards, cores: cores.len(), stopper };
        for core in cores {
            let news = life.news.clone();
            let run = async move {
                let result = core.run().await;
                news.ended.borrow_mut().push(result);
                news.changed.notify();
            };
            Lane::new().spawn(run).detach();
        }
        life
    }

    /// Waits until every shard serves.
    pub async fn opened(&self) {
        self.news.changed.until(|| self.news.opened.borrow().len() == self.shards).await;
    }

    /// Waits until a change to a file with `part` in its name has begun. It never ends, though later ones may.
    pub async fn caught_changing(&self, part: &'static str) {
        self.news.trap.set(Some(part));
        self.news.changed.until(|| self.news.trap.get().is_none()).await;
    }

    /// Waits until every core has ended, and returns the error that began it.
    pub async fn ended(&self) -> Result<(), ServerError> {
        self.news.changed.until(|| self.news.ended.borrow().len() == self.cores).await;
        let errors = self.news.ended.take().into_iter().filter_map(Result::err);
        errors.min_by_key(|error| matches!(error, ServerError::CoreLost)).map_or(Ok(()), Err)
    }

    /// Runs `work` on any shard, as a connection would. It never ends if the shard halts first.
    pub fn connect<T: 'static>(&self, work: impl AsyncFnOnce(Rc<Shard>) -> T + 'static) -> Task<T> {
        let (lane, shard) = pick(&self.news.opened.borrow());
        lane.spawn(async move {
            let halted = async {
                shard.halted().await;
                None
            };
            match future::or(halted, async { Some(work(shard.clone()).await) }).await {
                Some(output) => output,
                None => future::pending().await,
            }
        })
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        kill_cores();
        self.news.opened.take();
    }
}

async fn protocol(shard: Rc<Shard>) {
    let news = NEWS.with_borrow(Rc::clone);
    news.opened.borrow_mut().push((Lane::current(), shard.clone()));
    news.changed.notify();
    shard.stopping().await;
    pause(20).await;
}
