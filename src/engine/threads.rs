//! Starting and stopping the cores' threads.

use super::cores::{Core, Role, Stopper, assemble};
use super::host::{self, Seat, Seating};
use super::{Config, ServerError, Shard};
use crate::store::disk::Disk;
use std::sync::{Arc, mpsc};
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

/// The running cores.
pub struct Engine {
    threads: Vec<thread::JoinHandle<Result<(), ServerError>>>,
    stopper: Stopper,
}

impl Engine {
    /// Recovers the log, and returns once every shard runs its one of `protocols`.
    pub fn start<P>(plan: Plan, disk: Arc<dyn Disk>, protocols: Vec<P>) -> Result<Self, ServerError>
    where
        P: AsyncFnOnce(Rc<Shard>) + Send + 'static,
    {
        let (shards, Plan { config, seating }) = (plan.shards(), plan);
        tracing::info!(shards, flush = %config.flush, pinned = seating.writer.cpu.is_some(), "starting");
        let (opened, all_opened) = mpsc::channel();
        let announced = |protocol: P| {
            let opened = opened.clone();
            async move |shard| {
                let _ = opened.send(());
                drop(opened);
                protocol(shard).await;
            }
        };
        let protocols = protocols.into_iter().map(announced).collect();
        drop(opened);
        let mut engine = Self { threads: Vec::new(), stopper: Stopper::default() };
        for core in assemble(config, disk, seating.has_cpu_for_writer, protocols, &engine.stopper) {
            engine.spawn(core, &seating)?;
        }
        if all_opened.iter().count() < shards {
            engine.stopper.stop();
            return Err(engine.wait().err().unwrap_or(ServerError::CoreLost));
        }
        Ok(engine)
    }

    fn spawn(&mut self, core: Core, seating: &Seating) -> Result<(), ServerError> {
        let (name, seat) = match core.role {
            Role::Writer => ("writer".into(), seating.writer),
            Role::Keeper => ("keeper".into(), Seat { cpu: None, spin: Duration::ZERO }),
            Role::Shard(number) => (format!("shard-{number}"), seating.shards[number]),
        };
        let run = move || {
            seat.run(async {
                let result = core.run().await;
                // One more turn of the reactor, in which dropped tasks and files are released.
                glommio::timer::sleep(Duration::from_micros(100)).await;
                result
            })?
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
