//! A client's background thread, which does all of its I/O.
//!
//! It keeps two connections: one for sends and one for all else. The broker pushes back by not reading,
//! so on a shared one a flood of sends would hold up commits, and a backlog of fetched messages would
//! hold up acknowledgements.

mod calls;
mod sends;

pub(super) use calls::{Answer, Call};

use super::{Connection, address::Address, link::Link, producer::Shared, spawn_thread};
use crate::model::Result;
use async_io::Timer;
use calls::Calls;
use futures_channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures_lite::{FutureExt, StreamExt, future};
use sends::Sends;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// Deadlines are checked on a tick, which costs less than a timer for each request.
const TICK: Duration = Duration::from_millis(100);

pub(super) enum Command {
    Call(Call),
    /// This producer has something new to send.
    Produce(Arc<Shared>),
}

struct Driver {
    commands: UnboundedReceiver<Command>,
    calls: Calls,
    sends: Sends,
    /// Set only while something is outstanding, so that an idle client never wakes.
    tick: Option<Timer>,
}

/// Starts the thread. It ends once every sender is gone and every buffered message has settled.
pub(super) fn spawn(addr: &Address, connection: Option<Connection>) -> Result<UnboundedSender<Command>> {
    let (sender, commands) = mpsc::unbounded();
    let calls = Calls::new(Link::new(addr, connection));
    let mut driver = Driver { commands, calls, sends: Sends::new(Link::new(addr, None)), tick: None };
    spawn_thread("ringmq-client", move || async_io::block_on(future::poll_fn(|cx| driver.poll(cx))))?;
    Ok(sender)
}

impl Driver {
    fn poll(&mut self, cx: &mut Context) -> Poll<()> {
        loop {
            let abandoned = self.take_commands(cx);
            // `|`, so that each has its turn however busy the others are.
            let again = self.calls.turn(cx) | self.sends.turn(cx) | self.check_deadlines(cx);
            if abandoned && self.sends.is_idle() {
                return Poll::Ready(());
            }
            if !again {
                return Poll::Pending;
            }
        }
    }

    /// Returns whether every sender is gone.
    fn take_commands(&mut self, cx: &mut Context) -> bool {
        loop {
            match self.commands.poll_next(cx) {
                Poll::Ready(Some(Command::Call(call))) => self.calls.add(call),
                Poll::Ready(Some(Command::Produce(producer))) => self.sends.add(producer),
                Poll::Ready(None) => return true,
                Poll::Pending => return false,
            }
        }
    }

    /// Returns whether a tick was due.
    fn check_deadlines(&mut self, cx: &mut Context) -> bool {
        if self.tick.is_none() && self.calls.is_idle() && self.sends.is_idle() {
            return false;
        }
        if self.tick.get_or_insert_with(|| Timer::after(TICK)).poll(cx).is_pending() {
            return false;
        }
        self.tick = None;
        let now = Instant::now();
        self.calls.expire(now);
        self.sends.expire(now);
        true
    }
}
