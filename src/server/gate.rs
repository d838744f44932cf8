//! When a connection may start its next request.
//!
//! A connection waits when a share of its shard's memory is used up, but each keeps an allowance of its own that it
//! may use even then. So those that ask for little pass those that flood.

use super::budget::Commons;
use super::quota::Portion;
use super::replies::Replies;
use crate::engine::{Credit, Permit};
use crate::model::limits::CONNECTION_FETCHES_MAX;
use crate::model::{Error, Result};
use futures_lite::FutureExt;
use std::rc::Rc;

/// The most of the shard's reserve that one connection's sends take, in bytes and as a part of it.
const RESERVED_BYTES_MAX: usize = 64 << 10;
const RESERVED_PARTS: usize = 16;
/// What a send holds besides its messages.
const SEND_OVERHEAD_BYTES: usize = 256;
/// What a connection may always have running.
const RUNNING_BYTES_OWN: usize = 4 << 10;
/// The task of a request that consumers send in floods, or of a poll, and that of any other.
const SMALL_TASK_BYTES: usize = 1 << 10;
const TASK_BYTES: usize = 4 << 10;
/// How much of its connection's backlog any other request takes, since its reply may be large.
const REPLY_BYTES_GUESS: usize = 64 << 10;

pub struct Gate {
    pub commons: Rc<Commons>,
    pub replies: Rc<Replies>,
    reserved: Rc<Credit>,
    running: Rc<Credit>,
}

/// To be kept until a send is committed or refused.
pub type SendTurn = Option<Box<[Permit; 2]>>;

impl Gate {
    pub fn new(commons: &Rc<Commons>) -> Rc<Self> {
        Rc::new(Self {
            commons: commons.clone(),
            replies: Replies::new(commons),
            reserved: Credit::new(RESERVED_BYTES_MAX.min(commons.reserve.total() / RESERVED_PARTS)),
            running: Credit::new(RUNNING_BYTES_OWN),
        })
    }

    /// Whether a frame of `size` bytes may be handled now.
    #[inline]
    pub fn is_open(&self, size: usize) -> bool {
        self.replies.has_room()
            && (self.commons.running.is_ready() || (size <= RUNNING_BYTES_OWN && self.running.is_ready()))
    }

    pub async fn opened(&self, size: usize) {
        while !self.is_open(size) {
            self.replies.room().await;
            if size <= RUNNING_BYTES_OWN {
                self.running.ready().or(self.commons.running.ready()).await;
            } else {
                self.commons.running.ready().await;
            }
        }
    }

    /// Waits until a send of `size` bytes may start, which it must before this task next waits.
    pub async fn send_turn(&self, size: usize) -> SendTurn {
        let (Commons { shard, reserve, .. }, size) = (&*self.commons, size + SEND_OVERHEAD_BYTES);
        let admitted = async {
            shard.admission.ready().await;
            None
        };
        if size > self.reserved.total() {
            return admitted.await;
        }
        admitted
            .or(async { Some([self.reserved.acquire(size).await, reserve.acquire(size).await].into()) })
            .await
    }

    /// The memory of a request of `size` bytes, to be kept while it runs.
    #[inline]
    pub fn run(&self, size: usize, is_frequent: bool) -> [Permit; 3] {
        let (task, reply) =
            if is_frequent { (SMALL_TASK_BYTES, SMALL_TASK_BYTES) } else { (TASK_BYTES, REPLY_BYTES_GUESS) };
        [
            self.replies.backlog.take(size + reply),
            self.running.take(size + task),
            self.commons.running.take(size + task),
        ]
    }

    /// The memory of a poll of `size` bytes. Polls end only when messages come, so one too many is refused.
    pub fn poll(&self, size: usize) -> Result<Portion> {
        let (held, bytes) = (self.replies.held(), SMALL_TASK_BYTES.max(2 * size));
        if held >= CONNECTION_FETCHES_MAX {
            return Err(Error::over_limit(
                "waiting requests on one connection",
                held + 1,
                CONNECTION_FETCHES_MAX,
            ));
        }
        self.commons.waiting.take(bytes, held * bytes)
    }

    /// A listing can be large, so few are made at once, and none while replies are piling up.
    pub async fn listing_turn(&self) -> Permit {
        let turn = self.replies.fetched.acquire(1 << 20).await;
        self.commons.shard.replies.ready().await;
        turn
    }
}
