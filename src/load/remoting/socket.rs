//! A socket that carries Remoting frames, and hands them out in place.

use crate::model::{Error, ErrorCode, Result};
use crate::wire::{Outbound, remoting::frame_len};
use async_io::Async;
use futures_lite::{AsyncRead, AsyncWrite};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::task::{Context, Poll, ready};
use std::{fmt, io, ops::Range, pin::Pin};

/// The room made for a read. Small enough that what arrives is still in the CPU's cache when it is parsed.
const READ_BYTES: usize = 256 << 10;

pub struct Socket {
    /// Written whenever a frame is awaited.
    pub outbound: Outbound,
    pub local_host: IpAddr,
    stream: Async<TcpStream>,
    peer: SocketAddr,
    inbound: Vec<u8>,
    /// The part of `inbound` that has arrived and has not been handed out.
    unread: Range<usize>,
}

impl Socket {
    pub async fn open(addr: &str) -> Result<Self> {
        let mut opened = Err(io::Error::other("the host has no address"));
        let unreachable =
            |cause| Error::new(ErrorCode::Unreachable, format!("no broker answers at {addr}: {cause}"));
        for peer in addr.to_socket_addrs().map_err(unreachable)? {
            if opened.is_err() {
                opened = Self::dial(peer).await;
            }
        }
        opened.map_err(unreachable)
    }

    async fn dial(peer: SocketAddr) -> io::Result<Self> {
        let stream = Async::<TcpStream>::connect(peer).await?;
        stream.get_ref().set_nodelay(true)?;
        let (local_host, (outbound, inbound, unread)) =
            (stream.get_ref().local_addr()?.ip(), Default::default());
        Ok(Self { outbound, local_host, stream, peer, inbound, unread })
    }

    /// What `read` makes of the next whole frame. Only if none has arrived does this write, and then read.
    #[inline]
    pub fn poll_frame<T>(
        &mut self,
        cx: &mut Context,
        read: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Poll<Result<T>> {
        loop {
            let unread = &self.inbound[self.unread.clone()];
            let length = frame_len(unread)
                .map_err(|cause| self.lost(format_args!("it does not speak Remoting ({cause})")))?;
            if let Some(frame) = length.and_then(|length| unread.get(..length)) {
                self.unread.start += frame.len();
                return Poll::Ready(
                    read(frame).map_err(|cause| self.lost(format_args!("a reply is unreadable: {cause}"))),
                );
            }
            self.write(cx);
            ready!(self.poll_read(cx, length.unwrap_or(0)))?;
        }
    }

    fn write(&mut self, cx: &mut Context) {
        while !self.outbound.is_empty() {
            let stream = Pin::new(&mut self.stream);
            let written = self.outbound.write_with(|slices| match stream.poll_write_vectored(cx, slices) {
                Poll::Ready(result) => result.map_err(Some),
                Poll::Pending => Err(None),
            });
            match written {
                Ok(_) => {}
                Err(None) => return,
                // Reading reports the end, after any replies that came before it.
                Err(Some(_)) => self.outbound = Outbound::default(),
            }
        }
    }

    /// Reads once, into a buffer that can hold a frame of `frame_bytes`.
    fn poll_read(&mut self, cx: &mut Context, frame_bytes: usize) -> Poll<Result<()>> {
        if self.unread.start > 0 {
            self.inbound.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        self.inbound.resize(self.inbound.len().max(frame_bytes).max(READ_BYTES), 0);
        let read = ready!(Pin::new(&mut self.stream).poll_read(cx, &mut self.inbound[self.unread.end..]));
        Poll::Ready(match read {
            Ok(0) => Err(self.lost("the broker closed it")),
            Ok(count) => {
                self.unread.end += count;
                Ok(())
            }
            Err(cause) => Err(self.lost(cause)),
        })
    }

    fn lost(&self, cause: impl fmt::Display) -> Error {
        Error::new(
            ErrorCode::ConnectionLost,
            format!("the Remoting connection to {} ended: {cause}", self.peer),
        )
    }
}
