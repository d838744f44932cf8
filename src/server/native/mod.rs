//! The native protocol: one connection, from greeting to close.

mod requests;

use super::inbound::{Arena, Ended, Inbound};
use super::replies::Replies;
use crate::engine::{Shard, timeout};
use crate::model::codec::Sink;
use crate::model::limits::REQUEST_BYTES_MAX;
use crate::wire::{self, GREETING_BYTES, Reply};
use futures_lite::FutureExt;
use glommio::io::PollableFd;
use requests::Session;
use socket2::Socket;
use std::{convert::Infallible, io, net::Shutdown, rc::Rc, time::Duration};

/// How long a stopping broker waits for a connection to take its replies.
const DRAIN_MAX: Duration = Duration::from_secs(10);
const LINGER_MAX: Duration = Duration::from_millis(250);

pub async fn serve(shard: Rc<Shard>, socket: PollableFd<Socket>, arena: Rc<Arena>) {
    let replies = Replies::new(&shard);
    let session = Session::new(shard.clone(), replies.clone());
    let read = async {
        let Err(ended) = read_requests(&session, Inbound::new(&shard, &socket, &arena), &replies).await;
        if let Ended::Refused(error) = ended {
            tracing::debug!("closing a connection: {error}");
            replies.push(|out| out.push_frame(0, &Reply::Error(error)));
        }
        replies.settled().await;
    };
    let stop = async {
        shard.stopping().await;
        timeout(DRAIN_MAX, replies.drained().or(shard.halted())).await;
    };
    read.or(stop).or(async { _ = replies.write_to(&shard, &socket).await }).await;
    replies.close();
    session.close();
    timeout(LINGER_MAX, linger(&socket)).await;
}

async fn read_requests(
    session: &Rc<Session>,
    mut inbound: Inbound<'_>,
    replies: &Rc<Replies>,
) -> Result<Infallible, Ended> {
    let greeting = inbound.next(|bytes| Ok((!bytes.is_empty()).then_some(GREETING_BYTES))).await?;
    replies.push(|out| out.put(&wire::greeting()));
    let version = greeting.first_chunk().and_then(|greeting| wire::parse_greeting(*greeting).ok());
    // A newer client may go on in this version, which it can read from the greeting.
    if version.is_none_or(|version| version < wire::VERSION) {
        return Err(Ended::Closed);
    }
    let measure = |bytes: &[u8]| wire::frame_len(bytes, REQUEST_BYTES_MAX);
    loop {
        replies.backlog.ready().await;
        session.handle(&inbound.next(measure).await?);
        while replies.backlog.is_ready()
            && let Some(frame) = inbound.buffered(measure)
        {
            session.handle(&frame);
        }
    }
}

/// Closing with input unread resets the connection, which can destroy replies that the client has yet to read.
async fn linger(socket: &PollableFd<Socket>) -> io::Result<()> {
    socket.get_ref().shutdown(Shutdown::Write)?;
    let mut discarded = vec![0; 64 << 10];
    loop {
        socket.readable().await?;
        if io::Read::read(&mut socket.get_ref(), &mut discarded)? == 0 {
            return Ok(());
        }
    }
}
