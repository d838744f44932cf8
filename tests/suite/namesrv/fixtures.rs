//! Talking to a name server, and standing in for one.

use crate::support::PATIENCE;
use ringmq::model::Name;
use ringmq::namesrv::{BrokerIdentity, NameServer, Registrar, TopicRoute};
use ringmq::wire::remoting::routes::Route;
use ringmq::wire::remoting::{Command, codes::reply, frame_len};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{fmt::Display, thread};

pub const ROUTE: TopicRoute = TopicRoute { read_queues: 4, write_queues: 4, perm: 6, is_ordered: false };

pub fn name_server() -> NameServer {
    NameServer::start(TcpListener::bind("127.0.0.1:0").unwrap()).unwrap()
}

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

/// A broker of the cluster `c` that has `topics`. Nothing listens at its address.
pub fn registrar(broker: &str, own: Option<&NameServer>, remote: &[String], topics: &[&str]) -> Registrar {
    let identity =
        BrokerIdentity { cluster: name("c"), name: name(broker), addr: format!("{broker}.invalid:1") };
    let registrar = Registrar::start(identity, own, remote).unwrap();
    registrar.replace_topics(topics.iter().map(|topic| (name(topic), ROUTE)).collect());
    registrar
}

/// One end of a Remoting connection.
pub struct Line(pub TcpStream);

impl Line {
    pub fn to(addr: impl Display) -> Self {
        let stream = TcpStream::connect(addr.to_string()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    pub fn send(&mut self, command: &Command) -> io::Result<()> {
        let mut frame = Vec::new();
        command.write(&mut frame);
        self.0.write_all(&frame)
    }

    pub fn receive(&mut self) -> io::Result<Command> {
        let mut frame = vec![0; 4];
        self.0.read_exact(&mut frame)?;
        frame.resize(frame_len(&frame).unwrap().unwrap(), 0);
        self.0.read_exact(&mut frame[4..])?;
        Ok(Command::read(&frame.into()).unwrap())
    }

    pub fn call(&mut self, request: Command) -> Command {
        self.send(&request).unwrap();
        self.receive().unwrap()
    }

    pub fn route(&mut self, topic: &str) -> Option<Route> {
        let answer = self.call(Route::request(topic));
        (answer.code != reply::TOPIC_NOT_EXIST).then(|| Route::read(&answer).unwrap())
    }

    /// The brokers in a topic's route, each followed by its permission.
    pub fn shares(&mut self, topic: &str) -> Vec<String> {
        let queues = self.route(topic).unwrap_or_default().queues;
        queues.iter().map(|queues| format!("{}{}", queues.broker_name, queues.perm)).collect()
    }
}

/// A name server for one connection, which answers as it is told and keeps the requests.
pub struct StandIn {
    pub addr: String,
    requests: Arc<Mutex<Vec<Command>>>,
}

impl StandIn {
    pub fn start(mut answer: impl FnMut(&Command) -> Command + Send + 'static) -> Self {
        let (listener, requests) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let (addr, kept) = (listener.local_addr().unwrap().to_string(), requests.clone());
        thread::spawn(move || {
            let mut line = Line(listener.accept().unwrap().0);
            while let Ok(request) = line.receive() {
                let mut reply = answer(&request);
                reply.opaque = request.opaque;
                kept.lock().unwrap().push(request);
                _ = line.send(&reply);
            }
        });
        Self { addr, requests }
    }

    /// Those that it has answered.
    pub fn requests(&self) -> Vec<Command> {
        self.requests.lock().unwrap().clone()
    }
}
