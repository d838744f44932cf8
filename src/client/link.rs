//! A connection that is made again when it ends, and that gives every request exactly one answer.

use super::{Connection, address::Address};
use crate::model::{Error, ErrorCode, Result};
use crate::wire::{Reply, Request};
use async_io::Timer;
use foldhash::HashMap;
use futures_lite::{FutureExt, future::Boxed};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

const BACKOFF_MIN: Duration = Duration::from_millis(10);
const BACKOFF_MAX: Duration = Duration::from_secs(1);

/// `T` is what the owner needs to act on an answer.
pub(super) struct Link<T> {
    addr: Address,
    state: State,
    awaited: HashMap<u32, Awaited<T>>,
    /// Requests that will get no reply, and that the owner has yet to hear of.
    unanswered: Vec<(T, Error)>,
    replies: u64,
    /// The pause before the next attempt to connect.
    backoff: Duration,
    /// Why there is no connection.
    outage: Option<Error>,
}

enum State {
    Closed,
    Opening(Boxed<Result<Connection>>),
    Open {
        connection: Connection,
        /// The broker will answer what it has, but would refuse more.
        stopping: bool,
    },
}

struct Awaited<T> {
    token: T,
    deadline: Instant,
    replies_before: u64,
}

impl<T> Link<T> {
    pub fn new(addr: &Address, connection: Option<Connection>) -> Self {
        Self {
            addr: addr.clone(),
            state: connection.map_or(State::Closed, |connection| State::Open { connection, stopping: false }),
            awaited: HashMap::default(),
            unanswered: Vec::new(),
            replies: 0,
            backoff: Duration::ZERO,
            outage: None,
        }
    }

    /// Whether requests may be pushed.
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open { stopping: false, .. })
    }

    /// Whether its last connection has ended or failed, and it has yet to make another.
    pub fn is_down(&self) -> bool {
        self.outage.is_some()
    }

    /// Whether every request has had its answer.
    pub fn is_idle(&self) -> bool {
        self.awaited.is_empty() && self.unanswered.is_empty()
    }

    /// Starts an attempt to connect, if none is under way. Returns whether it did.
    pub fn reopen(&mut self) -> bool {
        if !matches!(self.state, State::Closed) {
            return false;
        }
        // Jitter keeps the clients of a restarted broker from arriving in step.
        let (addr, pause) = (self.addr.clone(), self.backoff.mul_f32(0.5 + fastrand::f32() / 2.0));
        self.backoff = (self.backoff * 2).clamp(BACKOFF_MIN, BACKOFF_MAX);
        self.state = State::Opening(Box::pin(async move {
            Timer::after(pause).await;
            addr.connect().await
        }));
        true
    }

    /// Sends a request. The link must be open.
    pub fn push(&mut self, request: &Request, deadline: Instant, token: T) {
        let State::Open { connection, .. } = &mut self.state else { unreachable!("pushed to a closed link") };
        let awaited = Awaited { token, deadline, replies_before: self.replies };
        self.awaited.insert(connection.push(request), awaited);
    }

    /// Does the link's I/O, and returns the next answer: the reply, or why none will come.
    pub fn poll_answer(&mut self, cx: &mut Context) -> Poll<(T, Result<Reply>)> {
        loop {
            if let Some((token, error)) = self.unanswered.pop() {
                return Poll::Ready((token, Err(error)));
            }
            match &mut self.state {
                // The owner calls `reopen` once it has something to send.
                State::Closed => return Poll::Pending,
                State::Opening(opening) => match ready!(opening.poll(cx)) {
                    Ok(connection) => {
                        tracing::debug!(addr = %self.addr, "connected");
                        self.state = State::Open { connection, stopping: false };
                        self.outage = None;
                    }
                    Err(error) => self.close(error),
                },
                State::Open { stopping: true, .. } if self.awaited.is_empty() => {
                    self.close(Error::new(ErrorCode::Stopping, "the broker is stopping"));
                }
                State::Open { connection, stopping } => match ready!(connection.poll_reply(cx)) {
                    Ok((id, reply)) => {
                        self.replies += 1;
                        let answer = if let Reply::Error(error) = reply { Err(error) } else { Ok(reply) };
                        match &answer {
                            Ok(_) => self.backoff = Duration::ZERO,
                            Err(error) => *stopping |= error.code() == ErrorCode::Stopping,
                        }
                        // A request that timed out has had its answer.
                        if let Some(awaited) = self.awaited.remove(&id) {
                            return Poll::Ready((awaited.token, answer));
                        }
                    }
                    Err(error) => self.close(error),
                },
            }
        }
    }

    /// Gives up on overdue requests, and on the connection too if it has been silent since one was sent.
    pub fn expire(&mut self, now: Instant) {
        let timed_out =
            || Error::new(ErrorCode::TimedOut, format!("the broker at {} did not answer in time", self.addr));
        let mut silent = false;
        for (_, overdue) in self.awaited.extract_if(|_, awaited| awaited.deadline <= now) {
            silent |= overdue.replies_before == self.replies;
            self.unanswered.push((overdue.token, timed_out()));
        }
        if silent {
            self.close(timed_out());
        }
    }

    /// The error for a request whose deadline passed while it waited to be sent.
    pub fn unreachable(&self) -> Error {
        let message = match &self.outage {
            Some(cause) => format!("gave up waiting for a connection: {cause}"),
            None => format!("the broker at {} did not take the request in time", self.addr),
        };
        Error::new(ErrorCode::Unreachable, message)
    }

    fn close(&mut self, cause: Error) {
        tracing::debug!(addr = %self.addr, %cause, "not connected");
        self.unanswered.extend(self.awaited.drain().map(|(_, awaited)| (awaited.token, cause.clone())));
        self.state = State::Closed;
        self.outage = Some(cause);
    }
}
