//! `ringmq bench --protocol remoting` against a stand-in broker that refuses, and its own refusals.

use crate::bench::COUNTED;
use crate::support::{Finished, Process, ringmq};
use ringmq::wire::remoting::codes::{reply, request};
use ringmq::wire::remoting::{Command, frame_len};
use serde_json::{Value, json};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub fn bench(addr: &str, args: &str) -> Finished {
    let mut command = ringmq(&["bench", "--protocol", "remoting"]);
    Process::run(
        command.args(args.split_whitespace()).args(["--json", "--timeout", "1m", "--addr", addr]),
        b"",
    )
}

#[test]
fn what_remoting_cannot_drive_is_refused_before_connecting() {
    for workload in ["lease", "retry", "delay", "timer", "transaction", "filter"] {
        bench("127.0.0.1:0", workload)
            .assert_error(&format!("the {workload} workload needs the native protocol"));
    }
    bench("127.0.0.1:0", "produce --batch 4000").assert_error("--batch");
    Process::run(&mut ringmq(&["bench", "compare", "--protocol", "remoting"]), b"")
        .assert_error("do not take it");
}

/// Keeps no message, and answers every fourth request of one kind with a refusal.
struct StandIn {
    refused: i32,
    refusal: i32,
    /// The code of each request so far.
    seen: Mutex<Vec<i32>>,
}

impl StandIn {
    fn start(refused: i32, refusal: i32) -> (Arc<Self>, String) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let addr = listener.local_addr().unwrap().to_string();
        let broker = Arc::new(Self { refused, refusal, seen: Mutex::default() });
        let shared = broker.clone();
        thread::spawn(move || {
            for socket in listener.incoming() {
                let broker = shared.clone();
                thread::spawn(move || broker.serve(socket?));
            }
        });
        (broker, addr)
    }

    fn serve(&self, mut socket: TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        loop {
            let mut frame = vec![0; 4];
            socket.read_exact(&mut frame)?;
            frame.resize(frame_len(&frame).unwrap().unwrap(), 0);
            socket.read_exact(&mut frame[4..])?;
            let request = Command::read(&frame.into()).unwrap();
            // A notice whose number happens to be the request's must not be taken for its reply.
            let mut bytes = Vec::new();
            for mut command in [Command::one_way(request::NOTIFY_CONSUMER_IDS_CHANGED), self.answer(&request)]
            {
                command.opaque = request.opaque;
                command.write(&mut bytes);
            }
            socket.write_all(&bytes)?;
        }
    }

    fn answer(&self, request: &Command) -> Command {
        self.seen.lock().unwrap().push(request.code);
        let success = Command::reply(reply::SUCCESS);
        match request.code {
            code if code == self.refused && self.count(code).is_multiple_of(4) => {
                Command::reply(self.refusal).with_remark("not now")
            }
            request::GET_BROKER_RUNTIME_INFO => success.with_json(&json!({ "table": {} })),
            request::GET_MIN_OFFSET | request::GET_MAX_OFFSET => success.with("offset", 0),
            _ => success,
        }
    }

    fn count(&self, code: i32) -> usize {
        self.seen.lock().unwrap().iter().filter(|seen| **seen == code).count()
    }
}

#[test]
fn a_refused_send_is_never_counted() {
    const FLUSH_DISK_TIMEOUT: i32 = 10;
    for (batch, send, refusal) in [
        (1, request::SEND_MESSAGE_V2, reply::SYSTEM_BUSY),
        (5, request::SEND_BATCH_MESSAGE, FLUSH_DISK_TIMEOUT),
    ] {
        let (broker, addr) = StandIn::start(send, refusal);
        let run = bench(&addr, &format!("produce {COUNTED} --batch {batch} --max-data 10000"));
        let report: Value = serde_json::from_slice(&run.stdout).unwrap();
        assert_eq!([&report["messages"], &report["errors"]], [75, 25]);
        run.assert_error(&format!("code {refusal}: not now"));
        let counts = [send, request::DELETE_TOPIC_IN_BROKER, request::DELETE_SUBSCRIPTIONGROUP];
        assert_eq!(counts.map(|code| broker.count(code)), [100 / batch, 1, 1]);
    }
}

#[test]
fn a_run_that_is_refused_a_topic_deletes_those_that_it_got() {
    let (broker, addr) = StandIn::start(request::UPDATE_AND_CREATE_TOPIC, reply::NO_PERMISSION);
    bench(&addr, "produce --topics 9").assert_error("request 17 failed");
    let deletions = [request::DELETE_TOPIC_IN_BROKER, request::DELETE_SUBSCRIPTIONGROUP];
    assert_eq!(deletions.map(|code| broker.count(code)), [3, 1]);
}
