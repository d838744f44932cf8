//! The broker as a library: its listeners, and the protocols that it speaks on them.
//!
//! ```no_run
//! use ringmq::server::{Config, Server};
//!
//! let server = Server::start(Config::new("./ringmq-data"))?;
//! println!("listening on {}", server.addr());
//! server.stop()?;
//! # Ok::<(), ringmq::server::ServerError>(())
//! ```

mod budget;
mod connection;
mod gate;
mod inbound;
mod listener;
mod native;
mod ports;
mod quota;
mod remoting;
mod replies;
mod seats;
mod stall;

#[cfg(any(test, fuzzing))]
pub(crate) use remoting::{Envelope, Heartbeat};

pub use crate::engine::offline;
pub use crate::engine::{ClockOffset, Config, Listen, RemotingConfig, ServerError, Stopper};
pub use crate::store::disk::SimulatedDisk;
pub use crate::store::{Damage, StoreError};

use crate::engine::{Engine, Plan};
use crate::namesrv::{BrokerIdentity, NameServer, Registrar};
use crate::store::disk::{DirectDisk, DirectoryLock, Disk};
use budget::{Budget, Commons};
use ports::Ports;
use remoting::{Front, Identity};
use seats::Seats;
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};

/// A batch may take half a segment, and a client's usual batches must fit.
const SEGMENT_BYTES_MIN: u64 = 1 << 20;
/// So that a few sends fill one.
const SIMULATED_SEGMENT_BYTES_MIN: u64 = 64 << 10;

/// A running broker. Dropping it stops it.
pub struct Server {
    engine: Engine,
    addr: SocketAddr,
    remoting_addr: Option<SocketAddr>,
    name_server: Option<NameServer>,
    /// After `engine`, so that it is released last.
    _lock: Option<DirectoryLock>,
}

impl Server {
    /// Recovers the data directory, and returns once requests are being served.
    pub fn start(config: Config) -> Result<Self, ServerError> {
        let (data_dir, sync_delay) = (config.data_dir.clone(), config.sync_delay);
        Self::start_with(config, SEGMENT_BYTES_MIN, || {
            let (disk, lock) = DirectDisk::lock(&data_dir, sync_delay)?;
            if disk.is_tmpfs() {
                tracing::warn!(
                    "{} is on tmpfs, which lacks O_DIRECT and does not survive a reboot; to keep messages, put \
                     --data-dir on a disk",
                    data_dir.display()
                );
            }
            Ok((Arc::new(disk), Some(lock)))
        })
    }

    /// Starts on `disk` instead of the data directory, to test what a power cut does.
    pub fn start_simulated(config: Config, disk: &SimulatedDisk) -> Result<Self, ServerError> {
        Self::start_with(config, SIMULATED_SEGMENT_BYTES_MIN, || Ok((Arc::new(disk.clone()), None)))
    }

    fn start_with(
        config: Config,
        segment_bytes_min: u64,
        open_disk: impl FnOnce() -> Result<(Arc<dyn Disk>, Option<DirectoryLock>), StoreError>,
    ) -> Result<Self, ServerError> {
        let plan = Plan::new(config.clone(), segment_bytes_min)?;
        // Before the disk, so that a start that is refused creates nothing.
        let Ports { native, remoting, namesrv, listeners } = Ports::bind(&config, plan.shards())?;
        let (disk, lock) = open_disk()?;
        let unstarted = |cause| ServerError::Core { cause };
        let (memory_bytes, (remoting_addr, identity)) = (config.memory_bytes as usize, remoting.unzip());
        let (seats, budget) =
            (Seats::new(memory_bytes, plan.shards()), Budget::new(memory_bytes, plan.shards()));
        tracing::debug!("the budget of memory is {} MiB", memory_bytes >> 20);
        let shared = seats.clone();
        let name_server = namesrv.map(|listener| {
            NameServer::start_within(listener, memory_bytes / 16, move || shared.take().ok())
        });
        let name_server = name_server.transpose().map_err(unstarted)?;
        let open_front = |identity: Identity| {
            let Identity { cluster, name, addr, .. } = identity.clone();
            let registrar = Registrar::start(
                BrokerIdentity { cluster, name, addr },
                name_server.as_ref(),
                &config.remoting.name_servers,
            );
            registrar.map(|registrar| Front::new(identity, registrar))
        };
        let front = identity.map(open_front).transpose().map_err(unstarted)?;
        let (announcing, announced) = mpsc::channel::<()>();
        let mut announcing = Some(announcing);
        let protocols = listeners.into_iter().map(|listeners| {
            let (front, seats, budget, announcing) =
                (front.clone(), seats.clone(), budget.clone(), announcing.take());
            async move |shard: std::rc::Rc<_>| {
                let announcer =
                    announcing.zip(front.clone()).map(|(_announcing, front)| front.announce_topics(&shard));
                listener::serve(Commons::new(shard, budget), listeners, front, seats).await;
                drop(announcer);
            }
        });
        let engine = Engine::start(plan, disk, protocols.collect())?;
        // So that the broker's own name server knows its topics by the time that it is ready.
        _ = announced.recv();
        Ok(Self { engine, addr: native, remoting_addr, name_server, _lock: lock })
    }

    /// Where RocketMQ's clients are served, unless that is off.
    pub fn remoting_addr(&self) -> Option<SocketAddr> {
        self.remoting_addr
    }

    /// The address of the broker's own name server, if it runs one.
    pub fn namesrv_addr(&self) -> Option<SocketAddr> {
        self.name_server.as_ref().map(NameServer::addr)
    }

    /// The native protocol's address.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// A handle that stops the broker from another thread.
    pub fn stopper(&self) -> Stopper {
        self.engine.stopper()
    }

    /// Waits until the broker has been stopped, or has stopped because its disk failed.
    pub fn wait(&mut self) -> Result<(), ServerError> {
        self.engine.wait()
    }

    /// Stops cleanly, and waits for that.
    pub fn stop(mut self) -> Result<(), ServerError> {
        self.stopper().stop();
        self.wait()
    }
}
