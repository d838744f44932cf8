//! A relay between a client and a broker that loses sends, replies and connections on cue.

use ringmq::model::limits::REPLY_BYTES_MAX;
use ringmq::wire::{self, GREETING_BYTES, LENGTH_BYTES, Request};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::{sync::Arc, thread};

/// What becomes of one send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// It is relayed, and so is its reply.
    Relayed,
    /// The connection is cut before the broker has it.
    CutBefore,
    /// The connection is cut in place of its reply.
    CutAfter,
    /// It vanishes, and the connection stays.
    Swallowed,
}

/// A relay on a free port.
pub struct Proxy {
    addr: String,
    state: Arc<State>,
}

struct State {
    fate: Box<dyn Fn(usize) -> Fate + Send + Sync>,
    sends: AtomicUsize,
    refusing: AtomicBool,
    refusals: AtomicUsize,
}

impl Proxy {
    /// Relays to `broker`. `fate` is given the number of each send, from 0, over all connections.
    pub fn start(broker: &str, fate: impl Fn(usize) -> Fate + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let addr = listener.local_addr().unwrap().to_string();
        let (sends, refusing, refusals) = Default::default();
        let state = Arc::new(State { fate: Box::new(fate), sends, refusing, refusals });
        let (shared, broker) = (Arc::downgrade(&state), broker.to_owned());
        thread::spawn(move || {
            while let (Ok((client, _)), Some(state)) = (listener.accept(), shared.upgrade()) {
                if state.refusing.load(SeqCst) {
                    state.refusals.fetch_add(1, SeqCst);
                } else if let Ok(broker) = TcpStream::connect(&broker) {
                    thread::spawn(move || state.relay(&client, &broker));
                }
            }
        });
        Self { addr, state }
    }

    /// Where clients connect.
    pub fn addr(&self) -> &str {
        &self.addr
    }

    /// How many sends have reached it.
    pub fn sends(&self) -> usize {
        self.state.sends.load(SeqCst)
    }

    /// Whether new connections are closed at once.
    pub fn refuse(&self, refusing: bool) {
        self.state.refusing.store(refusing, SeqCst);
    }

    /// How many connections it has closed at once.
    pub fn refusals(&self) -> usize {
        self.state.refusals.load(SeqCst)
    }
}

impl State {
    fn relay(&self, client: &TcpStream, broker: &TcpStream) {
        let doomed_id = AtomicU32::new(u32::MAX);
        thread::scope(|scope| {
            scope.spawn(|| {
                pump(broker, client, |id, _| {
                    if id == doomed_id.load(SeqCst) { Fate::CutBefore } else { Fate::Relayed }
                })
            });
            pump(client, broker, |id, request| {
                if !matches!(request, Some(Request::Send { .. })) {
                    return Fate::Relayed;
                }
                let fate = (self.fate)(self.sends.fetch_add(1, SeqCst));
                if fate == Fate::CutAfter {
                    doomed_id.fetch_min(id, SeqCst);
                }
                fate
            });
        });
    }
}

/// Copies frames one way, until either side ends or `fate` cuts both.
fn pump(mut from: &TcpStream, mut to: &TcpStream, fate: impl Fn(u32, Option<Request>) -> Fate) {
    let mut copy = || {
        to.set_nodelay(true)?;
        io::copy(&mut from.take(GREETING_BYTES as u64), &mut to)?;
        loop {
            let mut frame = vec![0; LENGTH_BYTES];
            from.read_exact(&mut frame)?;
            frame.resize(wire::frame_len(&frame, REPLY_BYTES_MAX).unwrap().unwrap(), 0);
            from.read_exact(&mut frame[LENGTH_BYTES..])?;
            let frame = frame.into();
            let (id, request) = wire::read_frame(&frame);
            match fate(id, request.ok()) {
                Fate::Relayed | Fate::CutAfter => to.write_all(&frame)?,
                Fate::CutBefore => return io::Result::Ok(()),
                Fate::Swallowed => {}
            }
        }
    };
    _ = copy();
    _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
