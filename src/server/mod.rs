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

mod inbound;
mod listener;
mod native;
mod replies;
mod stall;

pub use crate::engine::{ClockOffset, Config, Listen, RemotingConfig, ServerError, Stopper};
pub use crate::store::disk::SimulatedDisk;
pub use crate::store::{Damage, StoreError};

use crate::engine::{Engine, Plan};
use crate::store::disk::{DirectDisk, DirectoryLock, Disk};
use std::{net::SocketAddr, sync::Arc};

/// A batch may take half a segment, and a client's usual batches must fit.
const SEGMENT_BYTES_MIN: u64 = 1 << 20;
/// So that a few sends fill one.
const SIMULATED_SEGMENT_BYTES_MIN: u64 = 64 << 10;

/// A running broker. Dropping it stops it.
pub struct Server {
    engine: Engine,
    addr: SocketAddr,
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
        let listen = config.listen;
        let plan = Plan::new(config, segment_bytes_min)?;
        // Before the disk, so that a start that is refused creates nothing.
        let (addr, sockets) = listener::bind(listen, plan.shards())?;
        let (disk, lock) = open_disk()?;
        let seats = std::iter::repeat(listener::Seats::new(plan.shards()));
        let protocols = sockets
            .into_iter()
            .zip(seats)
            .map(|(socket, seats)| async move |shard| listener::serve(shard, socket, seats).await);
        Ok(Self { engine: Engine::start(plan, disk, protocols.collect())?, addr, _lock: lock })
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
