//! The Rust client: async on any runtime, with a twin in [`blocking`].
//!
//! Start at [`Client`], which reconnects and retries, and makes [`Producer`]s and consumers.
//! [`Cluster`] makes the same for several brokers, which it finds through name servers.
//! [`Connection`] is the bare pipelined protocol beneath it, for programs that drive their own I/O.
//!
//! ```no_run
//! use ringmq::{client::Client, model::Message};
//!
//! # async fn run() -> ringmq::model::Result<()> {
//! let client = Client::connect("127.0.0.1:7600").await?;
//! let producer = client.producer("orders").open().await?;
//! producer.send(Message::new("2 apples").key("order-17")).await?;
//!
//! let consumer = client.consumer("orders").group("billing").open().await?;
//! while let Some(message) = consumer.receive().await? {
//!     println!("{:?}", message.body());
//!     message.ack();
//! }
//! # Ok(())
//! # }
//! ```

/// The value in the reply that a request should get, or an error for any other reply.
macro_rules! expect_reply {
    ($reply:expr, Done) => {
        match $reply {
            $crate::wire::Reply::Done => Ok(()),
            other => Err($crate::client::connection::refusal(other)),
        }
    };
    ($reply:expr, $variant:ident) => {
        match $reply {
            $crate::wire::Reply::$variant(value) => Ok(value),
            other => Err($crate::client::connection::refusal(other)),
        }
    };
}

mod address;
mod admin;
pub mod blocking;
mod cluster;
mod compression;
mod connection;
mod consumer;
mod dead_letters;
mod driver;
mod handle;
mod link;
mod on_broker;
mod producer;

pub use cluster::Cluster;
pub use compression::{ORIGINAL_BODY_BYTES_MAX, original_body};
pub use connection::Connection;
pub use consumer::{
    ConsumerBuilder, Failure, Halt, Job, LeaseConsumer, LeasedBatch, LeasedMessage, OffsetConsumer,
    OnFailure, Received, ReceivedBatch, Reject, Shutdown,
};
pub use dead_letters::{DeadLetter, DeadLetterPage};
pub use handle::{Client, ClientOptions};
pub use on_broker::{BrokerName, OnBroker};
pub use producer::{
    Check, Decision, Delivery, HalfMessage, Placement, Producer, ProducerBuilder, Receipt, TransactionError,
    TransactionalProducer,
};

use crate::model::{Error, ErrorCode, Result};
use async_io::Timer;
use futures_lite::FutureExt;
use std::thread::{self, JoinHandle};
use std::time::Duration;

fn spawn_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.map_err(|cause| Error::new(ErrorCode::Unreachable, format!("cannot start a thread: {cause}")))
}

/// The outcome of `work`, unless that takes longer than `time`.
pub(crate) async fn within<T>(time: Duration, work: impl Future<Output = T>) -> Option<T> {
    let timeout = async {
        Timer::after(time).await;
        None
    };
    async { Some(work.await) }.or(timeout).await
}
