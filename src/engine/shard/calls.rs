//! Running work on the shard that owns its data.
//!
//! Work from one shard to another runs in the order that it was sent.

use super::Shard;
use crate::model::{Error, ErrorCode, QueueId, Result};
use crate::runtime;
use crate::store::index;
use futures_channel::oneshot;
use std::rc::Rc;

type Continuation<T> = Box<dyn FnOnce(T)>;

/// The way back to a caller, for exactly one answer.
#[must_use]
pub enum Answer<T> {
    Here(Continuation<T>),
    Elsewhere { shard: usize, token: usize },
}

impl<T: Send + 'static> Answer<T> {
    #[inline]
    pub fn send(self, from: &Shard, value: T) {
        match self {
            Self::Here(done) => done(value),
            Self::Elsewhere { shard, token } => from.to_peers[shard].push(Box::new(move |caller| {
                let done = caller.continuations.borrow_mut().remove(token);
                done.downcast::<Continuation<T>>().expect("a token keeps its type")(value);
            })),
        }
    }
}

impl Shard {
    #[inline]
    pub(in crate::engine) fn owner(&self, queue: QueueId) -> usize {
        index::owner(queue, self.common.shards)
    }

    /// Runs `work` on shard `on`, and then `done` here with its answer. No task is made.
    #[inline]
    pub(in crate::engine) fn call<T: Send + 'static>(
        self: &Rc<Self>,
        on: usize,
        work: impl FnOnce(&Rc<Self>, Answer<T>) + Send + 'static,
        done: impl FnOnce(T) + 'static,
    ) {
        let done: Continuation<T> = Box::new(done);
        if on == self.number {
            return work(self, Answer::Here(done));
        }
        let (shard, token) = (self.number, self.continuations.borrow_mut().insert(Box::new(done)));
        self.to_peers[on].push(Box::new(move |owner| work(owner, Answer::Elsewhere { shard, token })));
    }

    /// Runs `work`, which may wait, on shard `on`.
    pub(in crate::engine) async fn ask<T: Send + 'static>(
        self: &Rc<Self>,
        on: usize,
        work: impl AsyncFnOnce(Rc<Self>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if on == self.number {
            return work(self.clone()).await;
        }
        let (sender, receiver) = oneshot::channel();
        let start = |owner: &Rc<Self>, answer: Answer<Result<T>>| {
            let owner = owner.clone();
            runtime::spawn_local(async move { answer.send(&owner, work(owner.clone()).await) }).detach();
        };
        self.call(on, start, |result| _ = sender.send(result));
        receiver.await.map_err(abandoned)?
    }
}

/// The broker failed with the request under way.
pub(super) fn abandoned(_: oneshot::Canceled) -> Error {
    Error::new(ErrorCode::ConnectionLost, "the broker stopped before it could answer")
}
