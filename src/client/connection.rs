//! One pipelined connection, driven by its owner's task.

use super::within;
use crate::model::limits::REPLY_BYTES_MAX;
use crate::model::{Error, ErrorCode, Result};
use crate::wire::remoting::{self, Command};
use crate::wire::{self, Outbound, Reply, Request};
use async_io::Async;
use bytes::BytesMut;
use futures_lite::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, future};
use socket2::{SockRef, TcpKeepalive};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::task::{Context, Poll, ready};
use std::{fmt, io, pin::Pin, time::Duration};

/// How long each address of a host has to accept and greet.
const OPEN_TIME_MAX: Duration = Duration::from_secs(5);
/// Shorter than the idle limits of common NAT gateways and load balancers.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(45);
/// The room made for reads, beyond the frame that is arriving.
const READ_BYTES: usize = 64 << 10;
const READ_BYTES_MIN: usize = 4 << 10;

/// A connection to a broker, with no retries, no deadlines and no thread of its own.
///
/// It moves only while [`Self::reply`] or [`Self::poll_reply`] is polled. Any runtime will do; under
/// `async_io::block_on` the caller's own thread waits on the socket, so a lone request costs no thread hop.
#[derive(Debug)]
pub struct Connection {
    socket: Async<TcpStream>,
    peer: SocketAddr,
    outbound: Outbound,
    /// `received` bytes of replies, then room for more.
    inbound: BytesMut,
    received: usize,
    last_id: u32,
}

impl Connection {
    /// Connects to `host:port` and exchanges greetings.
    ///
    /// Fails with [`ErrorCode::Unreachable`] if nothing answers, and with [`ErrorCode::Unsupported`] if
    /// what answers speaks another protocol or version.
    pub async fn open(addr: &str) -> Result<Self> {
        Self::open_with(addr, &[]).await
    }

    /// One request on a connection of its own. It goes with the greeting, which RocketMQ then refuses at
    /// once: on a greeting alone it waits for more, to tell whether a proxy's header is coming.
    pub(super) async fn call_once(addr: &str, request: &Request) -> Result<Reply> {
        let (mut outbound, mut frame) = (Outbound::default(), Vec::new());
        outbound.push_frame(1, request);
        while !outbound.is_empty() {
            outbound
                .write_with(|slices| io::Write::write_vectored(&mut frame, slices))
                .expect("a vector takes all");
        }
        Self::open_with(addr, &frame).await?.reply_to(1).await
    }

    async fn open_with(addr: &str, first_frame: &[u8]) -> Result<Self> {
        let unreachable = |cause: io::Error| {
            Error::new(ErrorCode::Unreachable, format!("no broker answers at {addr}: {cause}"))
        };
        let mut failure = io::Error::other("the host has no address");
        for peer in resolve(addr).await.map_err(unreachable)? {
            let greeted = within(OPEN_TIME_MAX, greet(peer, first_frame)).await;
            match greeted.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())) {
                Ok((socket, greeting)) => {
                    check_greeting(addr, greeting)?;
                    let (outbound, inbound) = Default::default();
                    return Ok(Self { socket, peer, outbound, inbound, received: 0, last_id: 0 });
                }
                Err(cause) => failure = cause,
            }
        }
        Err(unreachable(failure))
    }

    /// Queues a request, and returns the id that its reply will carry.
    #[inline]
    pub fn push(&mut self, request: &Request) -> u32 {
        // Id 0 is the broker's, for its reason to close.
        self.last_id = self.last_id.checked_add(1).unwrap_or(1);
        self.outbound.push_frame(self.last_id, request);
        self.last_id
    }

    /// The next reply, with its request's id. Replies come in any order.
    ///
    /// A reply that has been read is returned without a system call. Otherwise this writes what is queued,
    /// then reads. A refusal is a [`Reply::Error`]; an `Err` means that the connection is of no more use,
    /// and that the outcome of every unanswered request is unknown.
    pub fn poll_reply(&mut self, cx: &mut Context) -> Poll<Result<(u32, Reply)>> {
        loop {
            let length = wire::frame_len(&self.inbound[..self.received], REPLY_BYTES_MAX);
            let length = length.map_err(|cause| self.lost(cause))?;
            if let Some(length) = length.filter(|&length| length <= self.received) {
                return Poll::Ready(self.take_reply(length));
            }
            self.write(cx);
            ready!(self.poll_read(cx, length.unwrap_or(0)))?;
        }
    }

    /// [`Self::poll_reply`] as a future. Cancelling it loses nothing.
    pub async fn reply(&mut self) -> Result<(u32, Reply)> {
        future::poll_fn(|cx| self.poll_reply(cx)).await
    }

    /// Sends one request and waits for its reply, with a refusal as `Err`.
    ///
    /// For use while nothing else is in flight: replies to earlier requests are dropped.
    pub async fn call(&mut self, request: &Request) -> Result<Reply> {
        let sent = self.push(request);
        self.reply_to(sent).await
    }

    async fn reply_to(&mut self, sent: u32) -> Result<Reply> {
        loop {
            match self.reply().await? {
                (id, _) if id != sent => {}
                (_, Reply::Error(error)) => return Err(error),
                (_, reply) => return Ok(reply),
            }
        }
    }

    fn take_reply(&mut self, length: usize) -> Result<(u32, Reply)> {
        self.received -= length;
        match wire::read_frame(&self.inbound.split_to(length).freeze()) {
            (0, Ok(Reply::Error(reason))) => Err(self.lost(reason)),
            (id, Ok(reply)) => Ok((id, reply)),
            (_, Err(cause)) => Err(self.lost(format_args!("a reply is unreadable: {cause}"))),
        }
    }

    fn write(&mut self, cx: &mut Context) {
        while !self.outbound.is_empty() {
            let mut socket = Pin::new(&mut self.socket);
            let written =
                self.outbound.write_with(|slices| match socket.as_mut().poll_write_vectored(cx, slices) {
                    Poll::Ready(result) => result.map_err(Poll::Ready),
                    Poll::Pending => Err(Poll::Pending),
                });
            match written {
                Ok(_) => {}
                Err(Poll::Pending) => return,
                // Reading reports the end, after any replies that came before it.
                Err(Poll::Ready(_)) => self.outbound = Outbound::default(),
            }
        }
    }

    /// Reads once, into a buffer that can hold a frame of `frame_bytes`.
    fn poll_read(&mut self, cx: &mut Context, frame_bytes: usize) -> Poll<Result<()>> {
        if self.inbound.len() < frame_bytes.max(READ_BYTES_MIN) {
            self.inbound.truncate(self.received);
            self.inbound.resize(frame_bytes + READ_BYTES, 0);
        }
        let read = ready!(Pin::new(&mut self.socket).poll_read(cx, &mut self.inbound[self.received..]));
        Poll::Ready(match read {
            Ok(0) => Err(self.lost("the broker closed it")),
            Ok(count) => {
                self.received += count;
                Ok(())
            }
            Err(cause) => Err(self.lost(cause)),
        })
    }

    fn lost(&self, cause: impl fmt::Display) -> Error {
        Error::new(ErrorCode::ConnectionLost, format!("the connection to {} ended: {cause}", self.peer))
    }
}

/// One request and its reply in RocketMQ's Remoting protocol, on a connection of their own.
pub(super) async fn exchange(addr: &str, request: &Command) -> io::Result<Command> {
    let mut socket = Err(io::Error::other("the host has no address"));
    for peer in resolve(addr).await? {
        socket = dial(peer).await;
        if socket.is_ok() {
            break;
        }
    }
    let (mut socket, mut frame) = (socket?, Vec::new());
    request.write(&mut frame);
    socket.write_all(&frame).await?;
    frame.clear();
    loop {
        let length = remoting::frame_len(&frame).map_err(io::Error::other)?;
        if length == Some(frame.len()) {
            return Command::read(&frame.into()).map_err(io::Error::other);
        }
        let start = frame.len();
        frame.resize(length.unwrap_or(size_of::<u32>()), 0);
        socket.read_exact(&mut frame[start..]).await?;
    }
}

async fn resolve(addr: &str) -> io::Result<Vec<SocketAddr>> {
    if let Ok(literal) = addr.parse() {
        return Ok(vec![literal]);
    }
    let addr = addr.to_owned();
    blocking::unblock(move || addr.to_socket_addrs().map(Iterator::collect)).await
}

async fn dial(peer: SocketAddr) -> io::Result<Async<TcpStream>> {
    let socket = Async::<TcpStream>::connect(peer).await?;
    // Redialling a closed local port can, by chance, connect a socket to itself.
    if socket.get_ref().local_addr()? == peer {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    socket.get_ref().set_nodelay(true)?;
    Ok(socket)
}

async fn greet(
    peer: SocketAddr,
    first_frame: &[u8],
) -> io::Result<(Async<TcpStream>, [u8; wire::GREETING_BYTES])> {
    let mut socket = dial(peer).await?;
    SockRef::from(socket.get_ref()).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_IDLE))?;
    let mut greeting = wire::greeting();
    socket.write_all(&[&greeting, first_frame].concat()).await?;
    socket.read_exact(&mut greeting).await?;
    Ok((socket, greeting))
}

fn check_greeting(addr: &str, greeting: [u8; wire::GREETING_BYTES]) -> Result<()> {
    let cause = match wire::parse_greeting(greeting) {
        Ok(wire::VERSION) => return Ok(()),
        Ok(theirs) => format!("the broker speaks protocol version {theirs}, this client {}", wire::VERSION),
        Err(cause) => cause.to_string(),
    };
    Err(Error::new(ErrorCode::Unsupported, format!("cannot use {addr}: {cause}")))
}

/// The error in a reply that is not the kind which its request succeeds with.
pub(super) fn refusal(reply: Reply) -> Error {
    match reply {
        Reply::Error(error) => error,
        _ => Error::new(ErrorCode::ConnectionLost, "the broker's reply does not fit the request"),
    }
}
