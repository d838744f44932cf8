//! The shares of `--memory` that connections draw on, beside those that the engine keeps.

use super::inbound::Arena;
use super::quota::{Portion, Quota};
use super::replies::SpareBuffers;
use crate::engine::{Credit, Shard};
use crate::model::{Filter, Result};
use std::{rc::Rc, sync::Arc};

/// So that a connection has room for its work however many shards there are.
const RUNNING_BYTES_MIN: usize = 2 << 20;
const WAITING_BYTES_MIN: usize = 24 << 20;
/// What a member takes on its connection and in its roster, and how much larger a filter is once parsed and copied.
pub const MEMBER_BYTES: usize = 512;
pub const PARSED_FACTOR: usize = 4;

/// What the connections of all shards share. No send or fetch touches it unless it is held back.
#[derive(Clone)]
pub struct Budget {
    shard_bytes: usize,
    /// For Remoting's sends that wait for admission.
    pub held_sends: Arc<Quota>,
    /// For what connections have joined or subscribed to.
    pub subscriptions: Arc<Quota>,
}

/// What one shard's connections share.
pub struct Commons {
    pub shard: Rc<Shard>,
    pub budget: Budget,
    pub arena: Arena,
    pub spare_buffers: SpareBuffers,
    /// Admits small sends while others have used up the shard's admission. It is smaller than that, so sends and
    /// releases that wait for admission still get their turn.
    pub reserve: Rc<Credit>,
    /// For requests that are being worked on, other than sends and polls.
    pub running: Rc<Credit>,
    /// For polls: requests that may wait for a message.
    pub waiting: Arc<Quota>,
    /// For arenas that connections keep alive while they wait in the middle of a read.
    pub pinned: Rc<Credit>,
}

impl Budget {
    pub fn new(memory_bytes: usize, shards: usize) -> Self {
        Self {
            shard_bytes: memory_bytes / shards,
            held_sends: Quota::new("sends that wait for the disk", memory_bytes / 16),
            subscriptions: Quota::new("subscriptions", memory_bytes / 8),
        }
    }

    /// Room for one more member on a connection that has so many `members`.
    pub fn for_member(&self, filter: &Filter, members: usize) -> Result<Portion> {
        let bytes = MEMBER_BYTES + filter.to_string().len() * PARSED_FACTOR;
        self.subscriptions.take(bytes, members * bytes)
    }
}

impl Commons {
    pub fn new(shard: Rc<Shard>, budget: Budget) -> Rc<Self> {
        let share = |parts: usize| budget.shard_bytes / parts;
        Rc::new(Self {
            arena: Arena::default(),
            spare_buffers: SpareBuffers::new(shard.replies.total() / 2),
            reserve: Credit::new(shard.admission.total() / 4),
            running: Credit::new(share(16).max(RUNNING_BYTES_MIN)),
            waiting: Quota::new("waiting requests", share(12).max(WAITING_BYTES_MIN)),
            pinned: Credit::new(share(32)),
            shard,
            budget,
        })
    }
}
