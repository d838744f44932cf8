//! The load generator against a stand-in broker that misbehaves, as the real one cannot be made to.

use crate::support::{Finished, Process, ringmq};
use bytes::Bytes;
use ringmq::model::{
    Appended, Batch, BrokerStatus, Error, ErrorCode, Fetched, FlushMode, LogCounters, QueueRange,
    StoredBatch, Timestamp, Topic, TopicId, TopicStatus,
};
use ringmq::wire::{self, Outbound, Reply, Request};
use serde_json::{Value, json};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

/// The send, counted from 1, that a fault strikes.
const VICTIM: usize = 10;

#[derive(Clone, Copy)]
enum Fault {
    Lose,
    Double,
    Swap,
    Refuse,
    Stall,
    HangUp,
}

/// One topic of one queue, for sends of one message each.
struct StandIn {
    fault: Fault,
    /// The sends so far, and the queue.
    state: Mutex<(usize, Vec<Batch>)>,
    grown: Condvar,
}

impl StandIn {
    fn start(fault: Fault) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let addr = listener.local_addr().unwrap().to_string();
        let broker = Arc::new(Self { fault, state: Mutex::default(), grown: Condvar::new() });
        thread::spawn(move || {
            for socket in listener.incoming() {
                let broker = broker.clone();
                thread::spawn(move || broker.serve(socket?));
            }
        });
        addr
    }

    fn serve(&self, mut socket: TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        socket.read_exact(&mut [0; wire::GREETING_BYTES])?;
        socket.write_all(&wire::greeting())?;
        loop {
            let mut frame = vec![0; wire::LENGTH_BYTES];
            socket.read_exact(&mut frame)?;
            frame.resize(wire::frame_len(&frame, usize::MAX).unwrap().unwrap(), 0);
            socket.read_exact(&mut frame[wire::LENGTH_BYTES..])?;
            let (id, request) = wire::read_frame(&Bytes::from(frame));
            let mut outbound = Outbound::default();
            self.answer(request.unwrap())?.inspect(|reply| outbound.push_frame(id, reply));
            while !outbound.is_empty() {
                outbound.write_with(|slices| socket.write_vectored(slices))?;
            }
        }
    }

    fn answer(&self, request: Request) -> io::Result<Option<Reply>> {
        let mut state = self.state.lock().unwrap();
        let topic = |name| Topic::new(TopicId(1), name, 1);
        let end = state.1.len() as u64;
        Ok(Some(match request {
            Request::CreateTopic { name, .. } => Reply::Topic(topic(name)),
            Request::DescribeTopic { name } => Reply::TopicStatus(TopicStatus {
                bytes: 0,
                lost: 0,
                topic: topic(name),
                ranges: vec![QueueRange { start: 0, end }],
            }),
            Request::Status => Reply::BrokerStatus(BrokerStatus {
                disk: Default::default(),
                parked: Default::default(),
                clock_steps: 0,
                version: "stand-in".into(),
                started_at: Timestamp(0),
                flush: FlushMode::Group,
                shards: 1,
                log: LogCounters::default(),
            }),
            Request::Send { batch, .. } => {
                let (sends, queue) = &mut *state;
                *sends += 1;
                match (self.fault, *sends) {
                    (Fault::Lose, VICTIM) => {}
                    (Fault::Double, VICTIM) => queue.extend([batch.clone(), batch]),
                    (Fault::Swap, VICTIM) => queue.insert(queue.len() - 1, batch),
                    (Fault::Refuse, VICTIM) => {
                        return Ok(Some(Reply::Error(Error::new(ErrorCode::Stopping, "not now"))));
                    }
                    (Fault::Stall, VICTIM..) => return Ok(None),
                    (Fault::HangUp, VICTIM) => return Err(io::ErrorKind::ConnectionAborted.into()),
                    _ => queue.push(batch),
                }
                self.grown.notify_all();
                Reply::Appended(Appended { placed: ringmq::model::Placed::Offset(0), queues: 1 })
            }
            Request::Fetch(fetch) => {
                // Nothing is delivered before the fault has struck, so that a swap can reach back.
                let offset = fetch.offset as usize;
                let waits =
                    |(sends, queue): &mut (usize, Vec<Batch>)| *sends < VICTIM || queue.len() <= offset;
                let queue = &self.grown.wait_while(state, waits).unwrap().1;
                let stored = |(first_offset, batch): (u64, &Batch)| StoredBatch {
                    position: first_offset,
                    first_offset,
                    stored_at: Timestamp(0),
                    messages: batch.clone(),
                };
                let (batches, end) =
                    ((fetch.offset..).zip(&queue[offset..]).map(stored).collect(), queue.len() as u64);
                Reply::Fetched(Fetched {
                    next_offset: end,
                    start_offset: 0,
                    end_offset: end,
                    queues: 1,
                    batches,
                })
            }
            other => panic!("the generator has no need of {other:?}"),
        }))
    }
}

/// Sends 100 messages through `fault`.
fn flow(fault: Fault, timeout: &str) -> Finished {
    bench("flow --size 68 --batch 1 --max-data 10000 --warmup 0s --duration 1h", fault, timeout)
}

fn bench(args: &str, fault: Fault, timeout: &str) -> Finished {
    let mut command = ringmq(&["bench"]);
    command.args(args.split(' ')).args(["--json", "--timeout", timeout, "--addr", &StandIn::start(fault)]);
    Process::run(&mut command, b"")
}

/// The stand-in holds no message back.
#[test]
fn timers_that_are_early_or_never_arrive_fail_the_run() {
    for (args, fault, timeout, cause) in [
        ("--wait 1h", Fault::Swap, "1m", "0 lost, 0 doubled, 0 damaged, 100 early"),
        ("--park-only", Fault::Lose, "1m", "1 lost, 0 doubled, 0 damaged, 99 early"),
        ("--wait 0s", Fault::Lose, "2s", "1 lost, 0 doubled, 0 damaged, 0 early"),
    ] {
        bench(&format!("timer --count 100 {args}"), fault, timeout).assert_error(cause);
    }
}

#[test]
fn a_flow_fails_on_one_lost_doubled_or_reordered_message() {
    for (fault, name, received) in
        [(Fault::Lose, "lost", 99), (Fault::Double, "doubled", 101), (Fault::Swap, "reordered", 100)]
    {
        let run = flow(fault, "1m");
        let mut expected = json!({
            "acknowledged": 100, "received": received, "lost": 0, "doubled": 0, "reordered": 0, "damaged": 0,
            "early": 0
        });
        expected[name] = 1.into();
        assert_eq!(serde_json::from_slice::<Value>(&run.stdout).unwrap()["verification"], expected);
        run.assert_error(&format!("1 {name}"));
    }
}

#[test]
fn a_refused_send_is_an_error_and_not_a_loss() {
    let run = flow(Fault::Refuse, "1m");
    let report: Value = serde_json::from_slice(&run.stdout).unwrap();
    assert_eq!([&report["errors"], &report["messages"], &report["verification"]["lost"]], [1, 99, 0]);
    run.assert_error("not now");
}

#[test]
fn a_broker_that_stalls_or_hangs_up_ends_the_run() {
    for (fault, timeout, cause) in [(Fault::Stall, "500ms", "stalled"), (Fault::HangUp, "1m", "connection")] {
        let run = flow(fault, timeout);
        run.assert_error(cause);
        assert!(run.stdout.is_empty());
    }
}
