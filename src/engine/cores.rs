//! Starting and stopping the cores' threads.

use super::clock::Clock;
use super::config::Sizes;
use super::errands::Errands;
use super::host::{self, Seat, Seating};
use super::links::{self, SharedCounters};
use super::{Config, ServerError, Shard, shard, writer};
use crate::store::disk::Disk;
use futures_channel::oneshot;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;
use std::{rc::Rc, thread};

/// Settings that have been checked against this machine.
pub struct Plan {
    config: Config,
    seating: Seating,
}

impl Plan {
    pub fn new(config: Config, segment_bytes_min: u64) -> Result<Self, ServerError> {
        config.check(segment_bytes_min)?;
        host::check_io_uring()?;
        Ok(Self { seating: Seating::on_this_host(&config)?, config })
    }

    pub fn shards(&self) -> usize {
        self.seating.shards.len()
    }
}

/// What every core is given.
pub struct Common {
    pub config: Config,
    pub shards: usize,
    pub sizes: Sizes,
    pub disk: Arc<dyn Disk>,
    pub clock: Clock,
    pub counters: SharedCounters,
    /// Written by the writer: how many parked records it is scanning, and how often the wall clock has jumped.
    pub scheduled: AtomicUsize,
    pub clock_steps: AtomicU64,
    /// `None` if the writer shares its CPU with a shard.
    pub errands: Option<Errands>,
}

/// The running cores.
pub struct Engine {
    threads: Vec<thread::JoinHandle<Result<(), ServerError>>>,
    stopper: Stopper,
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

impl Engine {
    /// Recovers the log, and returns once every shard runs its one of `protocols`. A protocol returns when
    /// it has closed its connections, after [`Shard::stopping`].
    pub fn start<P>(plan: Plan, disk: Arc<dyn Disk>, protocols: Vec<P>) -> Result<Self, ServerError>
    where
        P: AsyncFnOnce(Rc<Shard>) + Send + 'static,
    {
        let (shards, Plan { config, seating }) = (plan.shards(), plan);
        tracing::info!(shards, flush = %config.flush, pinned = seating.writer.cpu.is_some(), "starting");
        let (sizes, clock) = (Sizes::new(&config, shards), Clock::new(config.clock.clone()));
        let (counters, scheduled, clock_steps) = Default::default();
        let errands = seating.has_cpu_for_writer.then(Errands::default);
        let common = Arc::new(Common {
            config,
            shards,
            sizes,
            disk,
            clock,
            counters,
            scheduled,
            clock_steps,
            errands,
        });
        let (writer_links, shard_links) = links::connect(shards);
        let (opened, all_opened) = mpsc::channel();
        let mut engine = Self { threads: Vec::new(), stopper: Stopper::default() };

        let for_writer = common.clone();
        engine.spawn("writer".into(), seating.writer, async move || {
            writer::run(for_writer, writer_links).await
        })?;
        for (number, (links, protocol)) in shard_links.into_iter().zip(protocols).enumerate() {
            let (common, opened, stop) = (common.clone(), opened.clone(), engine.stopper.listen());
            let serve = async move |shard| {
                let _ = opened.send(());
                drop(opened);
                protocol(shard).await;
            };
            let run = async move || Ok(shard::run(number, common, links, stop, serve).await?);
            engine.spawn(format!("shard-{number}"), seating.shards[number], run)?;
        }
        drop(opened);
        if all_opened.iter().count() < shards {
            engine.stopper.stop();
            return Err(engine.wait().err().unwrap_or(ServerError::CoreLost));
        }
        Ok(engine)
    }

    fn spawn(
        &mut self,
        name: String,
        seat: Seat,
        core: impl AsyncFnOnce() -> Result<(), ServerError> + Send + 'static,
    ) -> Result<(), ServerError> {
        let run = move || {
            seat.executor()?.run(async {
                let result = core().await;
                // One more turn of the reactor, in which dropped tasks and files are released.
                glommio::timer::sleep(Duration::from_micros(100)).await;
                result
            })
        };
        self.threads
            .push(thread::Builder::new().name(name).spawn(run).map_err(|cause| ServerError::Core { cause })?);
        Ok(())
    }

    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Waits for every core to end. When one fails the others lose it, so that is the error returned.
    pub fn wait(&mut self) -> Result<(), ServerError> {
        let results =
            self.threads.drain(..).map(|thread| thread.join().unwrap_or(Err(ServerError::CoreLost)));
        results
            .filter_map(Result::err)
            .min_by_key(|error| matches!(error, ServerError::CoreLost))
            .map_or(Ok(()), Err)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stopper.stop();
        if let Err(error) = self.wait() {
            tracing::error!("{error}");
        }
    }
}
