//! A name server's thread and its connections.

use super::table::{SILENCE_MAX, Source};
use super::{frames, lock, requests::State};
use crate::model::Error;
use crate::wire::remoting::{Command, FRAME_BYTES_MAX, codes::reply};
use async_io::{Async, Timer};
use futures_channel::oneshot;
use futures_lite::{AsyncWriteExt, FutureExt, future, io::BufReader};
use futures_util::{StreamExt, stream};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{cell::Cell, convert::Infallible, io, sync::Arc};

/// Further ones wait to be accepted.
const CONNECTIONS_MAX: usize = 32_768;
/// Room for any usual request or route. Larger frames share [`LARGE_FRAMES_BYTES_MAX`].
const SMALL_FRAME_BYTES: usize = 4096;
const LARGE_FRAMES_BYTES_MAX: usize = 16 * FRAME_BYTES_MAX;
const BACKLOG: i32 = 4096;
const READ_BUFFER_BYTES: usize = 512;
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);
/// Accepting fails while descriptors are short, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A running name server, on a thread of its own. Dropping it stops it.
pub struct NameServer {
    pub(super) state: Arc<State>,
    addr: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl NameServer {
    /// Serves the connections that come to `listener`.
    pub fn start(listener: TcpListener) -> io::Result<Self> {
        Self::start_within(listener, LARGE_FRAMES_BYTES_MAX, || Some(()))
    }

    /// As [`Self::start`], but large frames share about `frames_bytes`, and each connection keeps what `seat` gives
    /// it, and is closed if that is nothing.
    pub fn start_within<S>(
        listener: TcpListener,
        frames_bytes: usize,
        seat: impl Fn() -> Option<S> + Send + 'static,
    ) -> io::Result<Self> {
        // The standard backlog of 128 overflows when every client comes back after a restart.
        socket2::SockRef::from(&listener).listen(BACKLOG)?;
        let (addr, listener) = (listener.local_addr()?, Async::new(listener)?);
        let (state, (stop, stopped)) = (Arc::<State>::default(), oneshot::channel());
        let service = Service::new(state.clone(), frames_bytes);
        let thread = thread::Builder::new().name("namesrv".into()).spawn(move || {
            let stopped = async { _ = stopped.await };
            async_io::block_on(stopped.or(service.expire()).or(service.accept(listener, seat)));
        })?;
        Ok(Self { state, addr, running: Some((stop, thread)) })
    }

    /// Where it listens.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }
}

impl Drop for NameServer {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

struct Service {
    state: Arc<State>,
    large_frames_bytes: Cell<usize>,
    large_frames_bytes_max: usize,
}

/// Memory for one frame, given back when this is dropped.
struct Room<'a>(&'a Cell<usize>, usize);

impl Drop for Room<'_> {
    fn drop(&mut self) {
        self.0.update(|bytes| bytes - self.1);
    }
}

impl Service {
    fn new(state: Arc<State>, frames_bytes: usize) -> Self {
        let large_frames_bytes_max = frames_bytes.clamp(FRAME_BYTES_MAX, LARGE_FRAMES_BYTES_MAX);
        Self { state, large_frames_bytes: Cell::new(0), large_frames_bytes_max }
    }

    async fn expire(&self) {
        loop {
            Timer::after(EXPIRY_INTERVAL).await;
            lock(&self.state.table).expire(Instant::now());
        }
    }

    async fn accept<S>(&self, listener: Async<TcpListener>, seat: impl Fn() -> Option<S>) {
        let serve = async |(accepted, number): (io::Result<_>, u64)| {
            let Ok((stream, _seat)) = accepted else { return };
            let source = Source::Connection(number);
            let Err(cause) = self.converse(&stream, source).await;
            tracing::debug!("a connection to the name server ended: {cause}");
            lock(&self.state.table).disconnect(source);
        };
        let paced = listener.incoming().then(async |accepted| {
            if accepted.is_err() {
                Timer::after(ACCEPT_PAUSE).await;
            }
            accepted.and_then(|stream| Ok((stream, seat().ok_or(io::ErrorKind::QuotaExceeded)?)))
        });
        paced.zip(stream::iter(0..)).for_each_concurrent(CONNECTIONS_MAX, serve).await;
    }

    async fn converse(&self, stream: &Async<TcpStream>, source: Source) -> io::Result<Infallible> {
        stream.get_ref().set_nodelay(true)?;
        let (mut input, mut output) = (BufReader::with_capacity(READ_BUFFER_BYTES, stream), stream);
        loop {
            let request =
                frames::within(SILENCE_MAX, frames::read(&mut input, |size| self.admit(size))).await?;
            if let Some((frame, _room)) = self.answer(request, source) {
                frames::within(SILENCE_MAX, output.write_all(&frame)).await?;
            }
            // A peer that always has a request ready must not keep the thread to itself.
            future::yield_now().await;
        }
    }

    fn answer(&self, request: Command, source: Source) -> Option<(Vec<u8>, Option<Room<'_>>)> {
        let reply = (!request.is_reply()).then(|| self.state.answer(&request, source, Instant::now()));
        let encode = |reply| frames::encode(reply, request.opaque);
        let frame = encode(reply.filter(|_| !request.is_one_way())?);
        Some(match self.admit(frame.len()) {
            Ok(room) => (frame, Some(room)),
            Err(cause) => (encode(Command::reply(reply::SYSTEM_ERROR).with_remark(cause)), None),
        })
    }

    fn admit(&self, size: usize) -> io::Result<Room<'_>> {
        let bytes = if size > SMALL_FRAME_BYTES { size } else { 0 };
        let total = self.large_frames_bytes.get() + bytes;
        let limits = [
            ("bytes in a frame", size, FRAME_BYTES_MAX),
            ("bytes of large frames under way", total, self.large_frames_bytes_max),
        ];
        if let Some((what, found, limit)) = limits.into_iter().find(|(_, found, limit)| found > limit) {
            return Err(io::Error::other(Error::over_limit(what, found, limit)));
        }
        self.large_frames_bytes.set(total);
        Ok(Room(&self.large_frames_bytes, bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_frames_share_a_budget_that_small_ones_do_not_need() {
        let service = Service::new(Arc::default(), usize::MAX);
        assert!(service.admit(FRAME_BYTES_MAX + 1).is_err());
        let mut held: Vec<_> = (0..100).map_while(|_| service.admit(FRAME_BYTES_MAX).ok()).collect();
        assert_eq!(held.len() * FRAME_BYTES_MAX, LARGE_FRAMES_BYTES_MAX);
        assert!(service.admit(SMALL_FRAME_BYTES).is_ok());
        held.pop();
        assert!(service.admit(FRAME_BYTES_MAX).is_ok());
    }
}
