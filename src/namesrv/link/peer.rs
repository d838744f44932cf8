//! A broker's connection to a name server: one request at a time.

use crate::model::Error;
use crate::namesrv::frames;
use crate::wire::remoting::{Command, codes::reply, routes::Route};
use async_io::Async;
use futures_lite::AsyncWriteExt;
use std::net::{TcpStream, ToSocketAddrs};
use std::{io, time::Duration};

const CONNECT_WAIT: Duration = Duration::from_secs(3);
/// Giving up closes the connection, which takes the broker out of every route. So be patient.
const REPLY_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The connection is of no more use.
    #[error(transparent)]
    Broken(#[from] io::Error),
    #[error("it answered with code {code}: {remark}")]
    Refused { code: i32, remark: String },
    #[error("its answer is unreadable: {0}")]
    Unreadable(#[from] Error),
    #[error("the broker at {addr} has this one's name; stop that broker, or choose another --broker-name")]
    NameTaken { addr: String },
}

pub struct Peer {
    stream: Async<TcpStream>,
    opaque: i32,
    /// The name server's RocketMQ release, as of its last reply.
    pub release: i32,
}

impl Peer {
    /// Looks the host up anew, since a name server that restarts may come back at another address.
    pub async fn connect(addr: &str) -> io::Result<Self> {
        let (addr, mut failure) = (addr.to_owned(), io::Error::other("its host has no address"));
        for found in blocking::unblock(move || addr.to_socket_addrs()).await? {
            match frames::within(CONNECT_WAIT, Async::<TcpStream>::connect(found)).await {
                Ok(stream) => {
                    stream.get_ref().set_nodelay(true)?;
                    return Ok(Self { stream, opaque: 0, release: 0 });
                }
                Err(cause) => failure = cause,
            }
        }
        Err(failure)
    }

    /// Returns the reply if it says "success".
    pub async fn call(&mut self, request: Command) -> Result<Command, Failure> {
        self.opaque = self.opaque.wrapping_add(1);
        let exchange = async {
            (&self.stream).write_all(&frames::encode(request, self.opaque)).await?;
            loop {
                let command = self.next().await?;
                if command.is_reply() && command.opaque == self.opaque {
                    return Ok(command);
                }
            }
        };
        let answer = frames::within(REPLY_WAIT, exchange).await?;
        self.release = answer.version;
        match answer.code {
            reply::SUCCESS => Ok(answer),
            code => Err(Failure::Refused { code, remark: answer.remark }),
        }
    }

    pub async fn route(&mut self, topic: &str) -> Result<Option<Route>, Failure> {
        match self.call(Route::request(topic)).await {
            Err(Failure::Refused { code: reply::TOPIC_NOT_EXIST, .. }) => Ok(None),
            answer => Ok(Some(Route::read(&answer?)?)),
        }
    }

    /// Waits until the name server closes the connection or speaks unasked. It may be cancelled.
    pub async fn stirred(&self) {
        _ = self.stream.peek(&mut [0]).await;
    }

    /// Reads what made it stir, which is of no use but to learn that the connection has ended.
    pub async fn skip(&self) -> io::Result<()> {
        frames::within(REPLY_WAIT, self.next()).await.map(drop)
    }

    async fn next(&self) -> io::Result<Command> {
        frames::read(&mut &self.stream, |_| Ok(())).await.map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::new(cause.kind(), "it closed the connection"),
            _ => cause,
        })
    }
}
