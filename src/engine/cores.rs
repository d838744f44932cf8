//! Putting a broker's cores together, apart from the threads that run them.

use super::clock::Clock;
use super::config::Sizes;
use super::links::{self, SharedCounters};
use super::space::Space;
use super::{Config, ServerError, Shard, keeper, shard, writer};
use crate::store::disk::Disk;
use crate::store::log::Layout;
use futures_channel::oneshot;
use futures_lite::future::{self, BoxedLocal, FutureExt};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};

/// What every core is given.
pub struct Common {
    pub config: Config,
    pub shards: usize,
    pub sizes: Sizes,
    pub disk: Arc<dyn Disk>,
    pub layout: Arc<Layout>,
    pub space: Space,
    pub clock: Clock,
    pub counters: SharedCounters,
    /// Written by the writer: how many parked records it is scanning, and how often the wall clock has jumped.
    pub scheduled: AtomicUsize,
    pub clock_steps: AtomicU64,
    /// When it last committed a message, by the steady clock.
    pub busy_at: AtomicU64,
    /// How many errands it has, or `None` if it shares its CPU with a shard.
    pub errands: Option<AtomicUsize>,
}

/// Asks a broker to stop, from any thread.
#[derive(Clone, Debug, Default)]
pub struct Stopper(Arc<Mutex<Vec<oneshot::Sender<()>>>>);

impl Stopper {
    /// Starts the stop: the broker answers what it has taken, saves a checkpoint and marks its log clean.
    pub fn stop(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    fn listen(&self) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(sender);
        receiver
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Role {
    Writer,
    Keeper,
    Shard(usize),
}

/// A core that has yet to start.
pub struct Core {
    pub role: Role,
    start: Box<dyn FnOnce() -> BoxedLocal<Result<(), ServerError>> + Send>,
}

impl Core {
    fn new(role: Role, work: impl AsyncFnOnce() -> Result<(), ServerError> + Send + 'static) -> Self {
        Self { role, start: Box::new(|| async move { work().await }.boxed_local()) }
    }

    /// Does all of the core's work, on the executor that polls this.
    pub async fn run(self) -> Result<(), ServerError> {
        (self.start)().await
    }
}

/// Every core of a broker with a shard for each of `protocols`, which it runs once the log is recovered. A
/// protocol returns when it has closed its connections, after [`Shard::stopping`].
pub fn assemble<P>(
    config: Config,
    disk: Arc<dyn Disk>,
    has_cpu_for_writer: bool,
    protocols: Vec<P>,
    stopper: &Stopper,
) -> Vec<Core>
where
    P: AsyncFnOnce(Rc<Shard>) + Send + 'static,
{
    let shards = protocols.len();
    // One that cannot be measured fails the start soon after. Some kinds of file system give no size.
    let volume_bytes =
        future::block_on(disk.volume()).ok().map(|it| it.total_bytes).filter(|bytes| *bytes > 0);
    let common = Arc::new(Common {
        shards,
        sizes: Sizes::new(&config, shards, volume_bytes.unwrap_or(u64::MAX)),
        disk,
        layout: Arc::default(),
        space: Space::default(),
        clock: Clock::new(config.clock.clone()),
        counters: SharedCounters::default(),
        scheduled: AtomicUsize::default(),
        clock_steps: AtomicU64::default(),
        busy_at: AtomicU64::default(),
        errands: has_cpu_for_writer.then(AtomicUsize::default),
        config,
    });
    let (writer_links, keeper_links, shard_links) = links::connect(shards);

    let for_writer = common.clone();
    let mut cores = vec![Core::new(Role::Writer, async move || writer::run(for_writer, writer_links).await)];
    let for_keeper = common.clone();
    cores.push(Core::new(Role::Keeper, async move || Ok(keeper::run(for_keeper, keeper_links).await?)));
    for (number, (links, protocol)) in shard_links.into_iter().zip(protocols).enumerate() {
        let (common, stop) = (common.clone(), stopper.listen());
        let work = async move || Ok(shard::run(number, common, links, stop, protocol).await?);
        cores.push(Core::new(Role::Shard(number), work));
    }
    cores
}
