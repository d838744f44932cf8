//! The name server, which tells clients which brokers have a topic, and a broker's registration with it.
//!
//! Both sides use RocketMQ's requests, so either can be RocketMQ's own. A name server stores nothing and
//! never talks to another: all that it knows, brokers tell it again within half a minute.
//!
//! ```
//! use ringmq::namesrv::NameServer;
//!
//! let server = NameServer::start(std::net::TcpListener::bind("127.0.0.1:0")?)?;
//! println!("listening on {}", server.addr());
//! # Ok::<(), std::io::Error>(())
//! ```

mod frames;
mod link;
mod registrar;
mod registration;
mod requests;
mod routes;
mod server;
mod table;
mod values;

pub use registrar::{BrokerIdentity, Registrar, check_host_and_port};
pub use registration::TopicRoute;
pub use server::NameServer;

#[cfg(any(test, fuzzing))]
pub(crate) use registration::Registration;

use std::sync::{Mutex, MutexGuard};

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("no holder of the lock panics")
}
