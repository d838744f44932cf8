//! A broker for your own tests.
//!
//! ```
//! use ringmq::{client::blocking::Client, model::Message, testing::Broker};
//!
//! let broker = Broker::start()?;
//! let client = Client::connect(broker.addr())?;
//! client.producer("orders").open()?.send(Message::new("2 apples"))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use crate::server::{ClockOffset, Config, Server, ServerError, StoreError};
use std::net::Ipv4Addr;
use std::time::Duration;
use tempfile::TempDir;

/// A small broker in this process, on a free port and a temporary directory. Retries wait 10 ms, unless their
/// group has a schedule of its own. Dropping it stops it and removes its data.
pub struct Broker {
    server: Server,
    addr: String,
    clock: ClockOffset,
    /// After `server`, so that it is removed last.
    _dir: TempDir,
}

impl Broker {
    /// Returns once it serves requests.
    pub fn start() -> Result<Self, ServerError> {
        Self::start_with(|_| ())
    }

    /// As [`Self::start`], after `configure` has changed its settings.
    pub fn start_with(configure: impl FnOnce(&mut Config)) -> Result<Self, ServerError> {
        let failed =
            |cause| StoreError::Io { action: "make a directory in", path: std::env::temp_dir(), cause };
        let dir = TempDir::with_prefix("ringmq-").map_err(failed)?;
        let mut config = Config {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            shards: Some(1),
            // Tests run side by side.
            pinned: false,
            segment_bytes: 32 << 20,
            memory_bytes: 256 << 20,
            retry_wait: Some(Duration::from_millis(10)),
            ..Config::new(dir.path())
        };
        configure(&mut config);
        let clock = config.clock.clone();
        let server = Server::start(config)?;
        Ok(Self { addr: server.addr().to_string(), server, clock, _dir: dir })
    }

    /// Its address, as `host:port`.
    pub fn addr(&self) -> &str {
        &self.addr
    }

    /// Steps the wall clock that it sees, forward or back. Timers set to an instant follow; nothing else does.
    pub fn step_clock(&self, milliseconds: i64) {
        self.clock.step(milliseconds);
    }

    /// The broker itself.
    pub fn server(&mut self) -> &mut Server {
        &mut self.server
    }
}
