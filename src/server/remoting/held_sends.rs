//! Sends that cannot start yet.
//!
//! A RocketMQ client has one connection for everything, so its socket is read on while its sends wait here, in
//! order. Past a bound they are refused, with a code on which the client tries again.

use super::Session;
use super::refusal::Refusal;
use super::session::ReplyTo;
use crate::engine::{Shard, Signal};
use crate::model::limits::CONNECTION_HELD_BYTES_MAX;
use crate::model::{Error, ErrorCode, Result};
use crate::server::connection::spawn;
use crate::server::quota::Portion;
use crate::wire::remoting::Command;
use bytes::Bytes;
use futures_lite::future::{BoxedLocal, FutureExt};
use std::cell::{Cell, RefCell};
use std::{collections::VecDeque, rc::Rc};

#[derive(Default)]
pub struct HeldSends {
    line: RefCell<VecDeque<(Command, Portion)>>,
    /// Of those in line, and of the one that has left it and is yet to start.
    bytes: Cell<usize>,
    shrunk: Signal,
}

impl Session {
    /// Starts, holds or refuses a send of `size` bytes. What it returns must end before the next request.
    #[inline]
    pub(super) fn admit(self: &Rc<Self>, request: Command, size: usize) -> Option<BoxedLocal<()>> {
        self.replies.owe();
        let may_start = self.held_sends.bytes.get() == 0 && self.shard.admission.is_ready();
        if may_start && self.send_at_once(&request) {
            return None;
        }
        match self.room_to_hold(size) {
            Ok(memory) => self.hold(request, memory),
            // Its sender would never hear of a refusal, so only a socket that is not read can slow it down.
            Err(_) if request.is_one_way() => {
                return Some(self.clone().hold_later(request, size).boxed_local());
            }
            Err(refusal) => self.payment(ReplyTo::of(&request))(Err(Refusal::from(refusal))),
        }
        None
    }

    fn room_to_hold(&self, size: usize) -> Result<Portion> {
        let held = self.held_sends.bytes.get();
        if held >= CONNECTION_HELD_BYTES_MAX {
            let limit = CONNECTION_HELD_BYTES_MAX >> 20;
            let message =
                format!("this connection's sends that wait for the disk are at the limit of {limit} MiB");
            return Err(Error::new(ErrorCode::Full, message));
        }
        self.gate.commons.budget.held_sends.take(size + size_of::<(Command, Portion)>(), held)
    }

    fn hold(self: &Rc<Self>, mut request: Command, memory: Portion) {
        let HeldSends { line, bytes, .. } = &self.held_sends;
        // Its slice would keep the whole of the shard's read buffer.
        request.body = Bytes::copy_from_slice(&request.body);
        let is_first = bytes.replace(bytes.get() + memory.bytes()) == 0;
        line.borrow_mut().push_back((request, memory));
        if is_first {
            spawn(self.clone().start_held());
        }
    }

    async fn hold_later(self: Rc<Self>, request: Command, size: usize) {
        let HeldSends { bytes, shrunk, .. } = &self.held_sends;
        while let held @ 1.. = bytes.get() {
            shrunk.until(|| bytes.get() < held).await;
            if let Ok(memory) = self.room_to_hold(size) {
                return self.hold(request, memory);
            }
        }
        self.send_in_turn(&request).await;
    }

    async fn start_held(self: Rc<Self>) {
        let HeldSends { line, bytes, shrunk } = &self.held_sends;
        let next = || line.borrow_mut().pop_front();
        while let Some((request, memory)) = next() {
            self.send_in_turn(&request).await;
            glommio::yield_if_needed().await;
            bytes.update(|bytes| bytes - memory.bytes());
            shrunk.notify();
        }
        line.take();
    }

    async fn send_in_turn(self: &Rc<Self>, request: &Command) {
        let turn = self.gate.send_turn(request.body.len()).await;
        let pay = self.payment(ReplyTo::of(request));
        if self.shard.is_stopping() {
            return pay(Err(Shard::refusal_when_stopping().into()));
        }
        let answer = move |answer| {
            drop(turn);
            pay(answer);
        };
        self.send(request, answer).await;
    }
}
