//! The seam between the workloads and a protocol: a broker to prepare, and connections to load it on.
//!
//! Roles always speak in native requests and replies. For another protocol, the link translates them.

use super::{Error, Result, Settings, admin::Queue, remoting};
use crate::client::Connection;
use crate::model::{self, BrokerStatus};
use crate::wire::{Reply, Request};
use async_io::{Timer, block_on};
use futures_lite::FutureExt;
use std::task::{Context, Poll};
use std::time::Duration;

/// What a run asks of a broker besides its load. Every call blocks, for the run's timeout at most between replies.
pub trait Target {
    /// A new connection, to carry load.
    fn connect(&self) -> Result<Link>;

    fn status(&mut self) -> Result<BrokerStatus>;

    /// Makes sure that the run's topics exist.
    fn create_topics(&mut self, settings: &Settings) -> Result<()>;

    /// The run's queues, always in the same order: every topic's first, then every topic's second, and so on.
    fn queues(&mut self, settings: &Settings) -> Result<Vec<Queue>>;
}

/// A pipelined connection. Its methods are those of [`Connection`].
pub enum Link {
    Native(Connection),
    Remoting(Box<remoting::Translator>),
}

impl Link {
    #[inline]
    pub fn push(&mut self, request: &Request) -> u32 {
        match self {
            Self::Native(connection) => connection.push(request),
            Self::Remoting(translator) => translator.push(request),
        }
    }

    #[inline]
    pub fn poll_reply(&mut self, cx: &mut Context) -> Poll<model::Result<(u32, Reply)>> {
        match self {
            Self::Native(connection) => connection.poll_reply(cx),
            Self::Remoting(translator) => translator.poll_reply(cx),
        }
    }
}

/// Blocks on a broker's `answer`.
pub fn wait<T>(timeout: Duration, answer: impl Future<Output = model::Result<T>>) -> Result<T> {
    block_on(async { Ok(answer.await?) }.or(async {
        Timer::after(timeout).await;
        Err(Error::Stalled(timeout))
    }))
}

/// Follows work that ended in `result` with `clean_up`, unless the broker has stalled.
pub fn finally<T, U>(result: Result<T>, clean_up: impl FnOnce() -> Result<U>) -> Result<T> {
    if matches!(result, Err(Error::Stalled(_))) {
        return result;
    }
    let cleaned = clean_up();
    result.and_then(|value| cleaned.and(Ok(value)))
}
