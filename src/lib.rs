//! A durable message broker for Linux, on io_uring, one thread per core.

pub mod model;
pub mod wire;

#[cfg(feature = "server")]
mod hashing;

#[cfg(all(feature = "server", not(test)))]
mod runtime;

#[cfg(all(feature = "server", test))]
use simulation::runtime;

#[cfg(feature = "server")]
mod store;

#[cfg(feature = "server")]
mod broker;

#[cfg(feature = "server")]
mod engine;

#[cfg(all(feature = "server", test))]
mod simulation;

#[cfg(feature = "server")]
pub mod namesrv;

#[cfg(feature = "server")]
pub mod server;

#[cfg(feature = "server")]
pub mod testing;

#[cfg(all(feature = "server", any(test, fuzzing)))]
pub mod fuzzing;

#[cfg(feature = "client")]
pub mod client;

#[cfg(feature = "cli")]
pub mod load;

#[cfg(feature = "cli")]
pub mod cli;
