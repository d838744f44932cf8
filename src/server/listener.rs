//! Listening on one address from every shard.

use super::budget::Commons;
use super::ports::Listeners;
use super::remoting::{Front, Office};
use super::seats::Seats;
use super::{ServerError, connection};
use crate::engine::Credit;
use futures_lite::future;
use futures_util::future::join_all;
use glommio::io::PollableFd;
use rustix::event::epoll;
use socket2::{Domain, Socket, TcpKeepalive, Type};
use std::{io, net::SocketAddr, rc::Rc, sync::Arc, time::Duration};

const BACKLOG: i32 = 4096;
/// Finds connections whose other end vanished without a word.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));
/// After a failed accept, such as for want of file descriptors, which another try would not cure.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// So many refused connections at a time are told why, on each shard. Any more are just closed.
const REFUSALS_MAX: usize = 16;

/// One listening socket for each shard, and their address. The kernel spreads connections over them.
pub fn bind(
    setting: &'static str,
    addr: SocketAddr,
    shards: usize,
) -> Result<(SocketAddr, Vec<Socket>), ServerError> {
    let listen = |addr: SocketAddr, joining: bool| {
        let socket = Socket::new(Domain::for_address(addr), Type::STREAM.nonblocking(), None)?;
        socket.set_reuse_address(true)?;
        // The first binds without SO_REUSEPORT, or it would quietly share the port with another broker.
        socket.set_reuse_port(joining)?;
        socket.bind(&addr.into())?;
        socket.set_reuse_port(true)?;
        // Accepted sockets inherit these.
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&KEEPALIVE)?;
        socket.listen(BACKLOG)?;
        Ok(socket)
    };
    let bind_all = || {
        let first = listen(addr, false)?;
        let bound = first.local_addr()?.as_socket().unwrap_or(addr);
        let others = (1..shards).map(|_| listen(bound, true));
        Ok((bound, [Ok(first)].into_iter().chain(others).collect::<io::Result<_>>()?))
    };
    bind_all().map_err(|cause| refusal(setting, addr, cause))
}

pub fn refusal(setting: &'static str, addr: SocketAddr, cause: io::Error) -> ServerError {
    match cause.kind() {
        io::ErrorKind::AddrInUse => ServerError::AddrInUse { setting, addr },
        _ => ServerError::Listen { setting, addr, cause },
    }
}

/// Serves connections until the shard stops, and returns when all are closed.
pub async fn serve(commons: Rc<Commons>, listeners: Listeners, front: Option<Arc<Front>>, seats: Arc<Seats>) {
    let (shard, refusals) = (&commons.shard, Credit::new(REFUSALS_MAX));
    let (office, office_work) = front.map(|front| Office::open(shard.clone(), front)).unzip();
    let _office_work = office_work.map(glommio::spawn_local);
    // Ready exactly when no connection holds a part.
    let all_closed = Credit::new(1);
    let accept_all = async |listener: Socket, office: Option<Rc<Office>>| {
        loop {
            match accept(&listener).await.map(|socket| (socket, seats.take())) {
                Ok((_, Err(_))) if !refusals.is_ready() => {}
                Ok((socket, seat)) => {
                    let (open, refusal) = (all_closed.take(1), seat.as_ref().err().cloned());
                    let seat = seat.map_err(|_| refusals.take(1));
                    let (commons, office) = (commons.clone(), office.clone());
                    connection::spawn(async move {
                        connection::serve(commons, socket, office, refusal).await;
                        drop((open, seat));
                    });
                }
                Err(cause) => {
                    tracing::warn!("cannot accept a connection: {cause}");
                    glommio::timer::sleep(ACCEPT_PAUSE).await;
                }
            }
            // A storm of connections must not keep the core from those that it has.
            glommio::yield_if_needed().await;
        }
    };
    let remoting = listeners.remoting.into_iter().map(|listener| accept_all(listener, office.clone()));
    let accepting = join_all(remoting.chain([accept_all(listeners.native, None)]));
    future::or(shard.stopping(), async { _ = accepting.await }).await;
    all_closed.ready().await;
}

async fn accept(listener: &Socket) -> io::Result<PollableFd<Socket>> {
    loop {
        match listener.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) {
            Ok((socket, _)) => return Ok(PollableFd::new(socket)?),
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                // A poll in the ring would keep the port for a moment after `kill -9`, and a restart would
                // find it taken. An epoll set does not keep its members open.
                let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
                epoll::add(&set, listener, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
                PollableFd::new(set)?.readable().await?;
            }
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(cause) => return Err(cause),
        }
    }
}
