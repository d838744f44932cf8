//! Disks that stall, producers that flood, and readers that do not read.

use crate::connections::{frame, greeted, reply};
use crate::support::raw::{Raw, fetch_from, send_request};
use crate::support::{Broker, wait_until};
use ringmq::model::{Message, Placed, When};
use ringmq::wire::{Reply, Request};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use std::io::Write;
use std::net::Shutdown;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{thread, time::Duration};

/// The fixture's `--memory`, and the pages of an unoptimised binary.
const PEAK_KIB_MAX: u64 = 100 << 10;

#[test]
fn a_disk_that_stalls_fails_no_send() {
    let mut broker = Broker::start();
    let topic = broker.client().create_topic("orders", Some(1)).unwrap();
    broker.restart_with(&["--sync-delay", "500ms"]);
    let mut socket = greeted(&broker);
    for id in 1..=100 {
        let send = send_request(&topic, 0, When::Now, [(id.into(), Message::new(vec![1; 1024]))]);
        socket.write_all(&frame(id, &send)).unwrap();
        thread::sleep(Duration::from_millis(10));
    }
    for offset in 0..100 {
        let (_, answer) = reply(&mut socket);
        assert!(matches!(&answer, Reply::Appended(it) if it.placed == Placed::Offset(offset)), "{answer:?}");
    }
}

#[test]
fn a_quiet_topic_is_served_ahead_of_a_flood_and_memory_is_bounded() {
    const FLOODERS: u64 = 24;
    const BODY_BYTES: u64 = 100 << 10;
    // Its admission is 2 MiB. Were the quiet sender to wait its turn, each flooder would add 512 KiB.
    const AHEAD_BYTES_MAX: u64 = 8 << 20;
    let broker = Broker::start_with(&["--shards", "1", "--sync-delay", "50ms"]);
    let mut quiet = Raw::open(broker.addr(), 1, &[]).unwrap();
    let flooded = broker.client().create_topic("flooded", Some(1)).unwrap();
    let send =
        frame(1, &send_request(&flooded, 0, When::Now, [(1, Message::new(vec![1; BODY_BYTES as usize]))]));
    let (sockets, written) = (Vec::from_iter((0..FLOODERS).map(|_| greeted(&broker))), AtomicU64::new(0));
    let stored = |raw: &mut Raw| match raw.call(Request::DescribeTopic { name: flooded.name.clone() }) {
        Ok(Reply::TopicStatus(status)) => status.ranges[0].end * BODY_BYTES,
        other => panic!("{other:?}"),
    };
    let ahead = thread::scope(|scope| {
        let _ends = EndsFlood(&sockets);
        for mut socket in &sockets {
            let (send, written) = (&send, &written);
            scope.spawn(move || {
                while socket.write_all(send).is_ok() {
                    written.fetch_add(BODY_BYTES, Relaxed);
                }
            });
        }
        wait_until("twice as much to be sent as is stored", || {
            written.load(Relaxed) > (2 * stored(&mut quiet)).max(FLOODERS << 20)
        });
        Vec::from_iter((0..5).map(|id| {
            let before = stored(&mut quiet);
            quiet.send([(id..id + 1, When::Now)], 100).unwrap();
            stored(&mut quiet) - before
        }))
    });
    assert!(ahead.iter().min() < Some(&AHEAD_BYTES_MAX), "{ahead:?}");
    assert_eq!(quiet.ids_in("orders"), [0, 1, 2, 3, 4]);
    assert!(broker.peak_kib() < PEAK_KIB_MAX, "{}", broker.peak_kib());
}

/// Ends the flooders' writes, also when the test fails.
struct EndsFlood<'a>(&'a [std::net::TcpStream]);

impl Drop for EndsFlood<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }
}

#[test]
fn connections_that_have_read_much_keep_no_buffer() {
    let broker = Broker::start_with(&["--shards", "1"]);
    let mut raw = Raw::open(broker.addr(), 1, &[]).unwrap();
    // Small batches are copied into a connection's buffer, and large ones are shared.
    raw.send((0..140).map(|id| (id..id + 1, When::Now)), 7000).unwrap();
    let fetch = frame(1, &Request::Fetch(fetch_from(&raw.topic, 0, 0)));
    let read = |_| {
        let mut socket = greeted(&broker);
        socket.write_all(&fetch).unwrap();
        assert!(matches!(reply(&mut socket), (_, Reply::Fetched(it)) if it.next_offset == 140));
        socket
    };
    let _idle = Vec::from_iter((0..128).map(read));
    assert!(broker.peak_kib() < PEAK_KIB_MAX, "{}", broker.peak_kib());
}

#[test]
fn one_cpu_gets_one_shard() {
    let mut cpus = CpuSet::new();
    cpus.set(sched_getcpu());
    // The broker inherits this thread's.
    sched_setaffinity(None, &cpus).unwrap();
    let dir = crate::support::scratch_dir();
    let mut command = crate::support::ringmq(&["serve", "--listen", "127.0.0.1:0", "--segment-size", "1MiB"]);
    let process = crate::support::Process::spawn(command.current_dir(dir.path()));
    wait_until("the broker to be ready", || process.stdout().contains('\n'));
    let status = Raw::open(&process.ready_field("native"), 1, &[]).unwrap().call(Request::Status);
    assert!(matches!(status, Ok(Reply::BrokerStatus(status)) if status.shards == 1));
}
