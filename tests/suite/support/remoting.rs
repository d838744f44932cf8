//! RocketMQ's Remoting protocol, with no client logic in between.

use super::{Broker, PATIENCE, Process};
use ringmq::wire::remoting::{Command, frame_len};
use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::TcpStream;

/// A connection to a broker or a name server.
pub struct Remote {
    socket: TcpStream,
    last_opaque: i32,
    /// What came while something else was awaited.
    early: VecDeque<Command>,
}

impl Broker {
    /// Where it serves Remoting. A restart changes that.
    pub fn remoting_addr(&self) -> String {
        self.process.ready_field("remoting")
    }

    /// Where its own name server is. A restart changes that.
    pub fn namesrv_addr(&self) -> String {
        self.process.ready_field("namesrv")
    }

    /// A new Remoting connection to it.
    pub fn remote(&self) -> Remote {
        Remote::open(&self.remoting_addr())
    }
}

impl Process {
    /// One of the addresses in a broker's first line.
    pub fn ready_field(&self, name: &str) -> String {
        let line = self.stdout();
        line.split_whitespace().find_map(|field| field.strip_prefix(name)?.strip_prefix('=')).unwrap().into()
    }
}

impl Remote {
    /// Connects.
    pub fn open(addr: &str) -> Self {
        let socket = TcpStream::connect(addr).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self { socket, last_opaque: 0, early: VecDeque::new() }
    }

    /// Sends a request, and returns its reply, whatever that says.
    pub fn call(&mut self, request: Command) -> Command {
        let opaque = self.start(request);
        self.reply(opaque)
    }

    /// As [`Self::call`], for a request that must succeed.
    #[track_caller]
    pub fn ok(&mut self, request: Command) -> Command {
        let reply = self.call(request);
        assert_eq!(reply.code, 0, "{}", reply.remark);
        reply
    }

    /// Sends a request, and returns what its reply is known by.
    pub fn start(&mut self, mut request: Command) -> i32 {
        self.last_opaque += 1;
        request.opaque = self.last_opaque;
        self.write(&request);
        self.last_opaque
    }

    /// Sends a command as it is.
    pub fn write(&mut self, command: &Command) {
        let mut frame = Vec::new();
        command.write(&mut frame);
        self.socket.write_all(&frame).unwrap();
    }

    /// Waits for the reply to a request that was started.
    pub fn reply(&mut self, opaque: i32) -> Command {
        self.next(|command| command.is_reply() && command.opaque == opaque)
    }

    /// Waits for whichever reply comes next.
    pub fn next_reply(&mut self) -> Command {
        self.next(Command::is_reply)
    }

    /// Waits for the other side to make a request with this code.
    pub fn request(&mut self, code: i32) -> Command {
        self.next(|command| !command.is_reply() && command.code == code)
    }

    fn next(&mut self, wanted: impl Fn(&Command) -> bool) -> Command {
        loop {
            if let Some(place) = self.early.iter().position(&wanted) {
                return self.early.remove(place).unwrap();
            }
            let mut frame = vec![0; 4];
            self.socket.read_exact(&mut frame).unwrap();
            frame.resize(frame_len(&frame).unwrap().unwrap(), 0);
            self.socket.read_exact(&mut frame[4..]).unwrap();
            self.early.push_back(Command::read(&frame.into()).unwrap());
        }
    }
}
