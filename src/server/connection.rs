//! One connection, from its first byte to its close, whichever protocol it speaks.

use super::budget::Commons;
use super::gate::Gate;
use super::inbound::{Ended, Inbound};
use super::{native, remoting};
use crate::engine::timeout;
use crate::model::{Error, Result};
use crate::wire::{self, GREETING_BYTES};
use bytes::Bytes;
use futures_lite::FutureExt;
use futures_lite::future::BoxedLocal;
use glommio::io::PollableFd;
use socket2::Socket;
use std::{convert::Infallible, io, net::Shutdown, rc::Rc, time::Duration};

/// How long a stopping broker waits for a connection to take its replies.
const DRAIN_MAX: Duration = Duration::from_secs(10);
const LINGER_MAX: Duration = Duration::from_millis(250);
/// How long a connection that is refused has to say which protocol it speaks.
const REFUSAL_MAX: Duration = Duration::from_secs(1);
const EARLY_WRITE_BYTES: usize = 128 << 10;

/// One connection's requests.
pub trait Protocol {
    /// The whole size of the frame that `bytes` start with, once they tell it.
    fn frame_len(bytes: &[u8]) -> Result<Option<usize>>;

    /// Starts one request. What it returns must end before the next is started. An error ends the connection.
    fn handle(self: &Rc<Self>, frame: &Bytes) -> Result<Option<BoxedLocal<()>>>;

    /// Tells the other side why the connection ends, if the protocol can.
    fn explain(&self, _: Error) {}

    /// Ends whatever lasts as long as the connection.
    fn close(self: &Rc<Self>);
}

/// Closes its protocol however the connection ends.
struct Open<P: Protocol>(Rc<P>);

impl<P: Protocol> Drop for Open<P> {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Every port takes the native protocol, so that any address in a route will do. With `office`, it takes Remoting.
/// With a `refusal`, that is all that the other side is told.
pub async fn serve(
    commons: Rc<Commons>,
    socket: PollableFd<Socket>,
    office: Option<Rc<remoting::Office>>,
    refusal: Option<Error>,
) {
    let (shard, gate, is_refused) = (&commons.shard, Gate::new(&commons), refusal.is_some());
    let replies = &gate.replies;
    let read = async {
        let mut inbound = Inbound::new(&commons, &socket);
        // As the start of a Remoting frame's length, the greeting's first byte would be far too large.
        let is_native = |bytes: &[u8]| office.is_none() || bytes[0] == wire::greeting()[0];
        let measure = |bytes: &[u8]| match bytes {
            [] => Ok(None),
            _ if is_native(bytes) => Ok(Some(GREETING_BYTES)),
            _ => remoting::Session::frame_len(bytes),
        };
        let peer = socket.get_ref().peer_addr().ok().and_then(|peer| peer.as_socket());
        let Ok(first) = inbound.next(measure).await else { return };
        match (office.as_ref().zip(peer), refusal) {
            (_, refusal) if is_native(&first) => match (native::Session::greet(&gate, first), refusal) {
                (Some(session), None) => converse(session, None, inbound, &gate).await,
                (Some(session), Some(refusal)) => session.explain(refusal),
                (None, _) => {}
            },
            (Some((office, peer)), None) => {
                converse(remoting::Session::new(office, &gate, peer), Some(first), inbound, &gate).await;
            }
            (Some((office, peer)), Some(refusal)) => {
                remoting::Session::new(office, &gate, peer).turn_away(&first, refusal);
            }
            (None, _) => {}
        }
        replies.settled().await;
    };
    let stop = async {
        if is_refused {
            return glommio::timer::sleep(REFUSAL_MAX).await;
        }
        shard.stopping().await;
        timeout(DRAIN_MAX, replies.drained().or(shard.halted())).await;
    };
    read.or(stop).or(async { _ = replies.write_to(&socket).await }).await;
    replies.close();
    timeout(LINGER_MAX, linger(&socket)).await;
}

async fn converse<P: Protocol>(session: Rc<P>, first: Option<Bytes>, inbound: Inbound<'_>, gate: &Gate) {
    let open = Open(session);
    let Err(ended) = read_requests(&open.0, first, inbound, gate).await;
    if let Ended::Refused(error) = ended {
        tracing::debug!("closing a connection: {error}");
        open.0.explain(error);
    }
    gate.replies.settled().await;
}

async fn read_requests<P: Protocol>(
    session: &Rc<P>,
    mut first: Option<Bytes>,
    mut inbound: Inbound<'_>,
    gate: &Gate,
) -> Result<Infallible, Ended> {
    loop {
        let frame = match first.take().or_else(|| inbound.buffered(P::frame_len)) {
            Some(frame) => frame,
            None => inbound.next(P::frame_len).await?,
        };
        if !gate.is_open(frame.len()) {
            inbound.during(Box::pin(gate.opened(frame.len()))).await;
        }
        if let Some(rest) = session.handle(&frame).map_err(Ended::Refused)? {
            inbound.during(rest).await;
        }
        drop(frame);
        // The client can work on these while the next are made, and they go out before they leave the cache.
        if gate.replies.unsent_bytes() >= EARLY_WRITE_BYTES {
            futures_lite::future::yield_now().await;
        }
    }
}

/// Closing with input unread resets the connection, which can destroy replies that the client has yet to read.
async fn linger(socket: &PollableFd<Socket>) -> io::Result<()> {
    socket.get_ref().shutdown(Shutdown::Write)?;
    loop {
        socket.readable().await?;
        let mut discarded = [0; 64 << 10];
        if io::Read::read(&mut socket.get_ref(), &mut discarded)? == 0 {
            return Ok(());
        }
    }
}

pub fn spawn(task: impl Future<Output = ()> + 'static) {
    glommio::spawn_local(task).detach();
}
