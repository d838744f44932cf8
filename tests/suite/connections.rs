//! Connections that misbehave, or that meet a stop.

use crate::support::raw::{fetch_from, send_request};
use crate::support::{Broker, PATIENCE, Process, wait_for};
use async_io::block_on;
use bytes::Bytes;
use ringmq::client::{Connection, blocking::Client};
use ringmq::model::limits::REQUEST_BYTES_MAX;
use ringmq::model::{ErrorCode, MemberId, Message, Placed, Topic, When};
use ringmq::wire::{self, Fetch, Outbound, Reply, Request};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

pub fn greeted(broker: &Broker) -> TcpStream {
    let mut socket = TcpStream::connect(broker.addr()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_nodelay(true).unwrap();
    socket.write_all(&wire::greeting()).unwrap();
    socket.read_exact(&mut [0; wire::GREETING_BYTES]).unwrap();
    socket
}

pub fn frame(id: u32, request: &Request) -> Vec<u8> {
    let (mut out, mut bytes) = (Outbound::default(), Vec::new());
    out.push_frame(id, request);
    while !out.is_empty() {
        out.write_with(|slices| bytes.write_vectored(slices)).unwrap();
    }
    bytes
}

pub fn reply(socket: &mut TcpStream) -> (u32, Reply) {
    let mut bytes = vec![0; wire::LENGTH_BYTES];
    socket.read_exact(&mut bytes).unwrap();
    bytes.resize(wire::frame_len(&bytes, usize::MAX).unwrap().unwrap(), 0);
    socket.read_exact(&mut bytes[wire::LENGTH_BYTES..]).unwrap();
    let (id, reply) = wire::read_frame(&Bytes::from(bytes));
    (id, reply.unwrap())
}

fn code((id, reply): (u32, Reply)) -> (u32, ErrorCode) {
    let Reply::Error(error) = reply else { panic!("{reply:?}") };
    (id, error.code())
}

fn send(topic: &Topic, queue: u32, message: &Message) -> Request {
    send_request(topic, queue, When::Now, [(1, message.clone())])
}

#[test]
fn a_frame_of_impossible_length_costs_only_its_connection() {
    let broker = Broker::start();
    let mut bystander = greeted(&broker);
    for (length, expected) in
        [(REQUEST_BYTES_MAX as u32 + 1, ErrorCode::LimitExceeded), (2, ErrorCode::Malformed)]
    {
        let mut socket = greeted(&broker);
        socket.write_all(&[frame(1, &Request::ListTopics), length.to_le_bytes().into()].concat()).unwrap();
        let mut replies = [reply(&mut socket), reply(&mut socket)];
        replies.sort_by_key(|(id, _)| *id);
        assert_eq!((code(replies[0].clone()), &replies[1]), ((0, expected), &(1, Reply::Topics(vec![]))));
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
    let mut browser = TcpStream::connect(broker.addr()).unwrap();
    browser.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(browser.read_to_end(&mut Vec::new()).unwrap(), wire::GREETING_BYTES);
    bystander.write_all(&frame(9, &Request::ListGroups)).unwrap();
    assert_eq!(reply(&mut bystander), (9, Reply::Groups(vec![])));
}

#[test]
fn every_mangled_request_gets_an_answer() {
    let mut broker = Broker::start();
    let topic = broker.client().create_topic("mangled", None).unwrap();
    let (group, named, start) =
        (topic.name.clone(), wire::TopicRef::from(&topic), ringmq::model::Start::Offset(3));
    let offsets = vec![ringmq::model::QueueOffset { queue: 1, offset: 0, resets: 0 }];
    let requests = [
        send(&topic, 1, &Message::new("body").tag("tag").key("key").property("name", "value")),
        Request::Subscribe { group: group.clone(), topic: named.clone(), start },
        Request::Commit { group: group.clone(), topic: named.clone(), member: MemberId(0), offsets },
        Request::ResetGroup { group, topic: named.clone(), start },
        Request::Seek { topic: named, start },
        Request::GrowTopic { name: topic.name.clone(), queues: 9 },
        Request::Fetch(fetch_from(&topic, 1, 0)),
    ];
    let (mut socket, mut refusals) = (greeted(&broker), 0);
    for request in &requests {
        let whole = frame(7, request);
        for at in 8..whole.len() {
            let (mut zeroed, mut filled, mut cut) = (whole.clone(), whole.clone(), whole[..=at].to_vec());
            (zeroed[at], filled[at]) = (0, 0xff);
            cut[..4].copy_from_slice(&(at as u32 - 3).to_le_bytes());
            for mangled in [zeroed, filled, cut] {
                socket.write_all(&mangled).unwrap();
                let (id, reply) = reply(&mut socket);
                assert_eq!(id, 7);
                refusals += usize::from(matches!(reply, Reply::Error(_)));
            }
        }
    }
    assert!(refusals > 400, "{refusals}");
    broker.restart();
    broker.terminate().success();
}

#[test]
fn frames_may_arrive_in_any_pieces_and_are_answered_after_a_half_close() {
    let broker = Broker::start();
    let topic = broker.client().create_topic("pieces", None).unwrap();
    let sizes = [0, 1, 700, 20_000, 5, 600_000, 3];
    let sends =
        (1..).zip(sizes).map(|(id, size)| frame(id, &send(&topic, 2, &Message::new(vec![id as u8; size]))));
    let (bytes, mut socket, mut random) =
        (sends.collect::<Vec<_>>().concat(), greeted(&broker), fastrand::Rng::with_seed(1));
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        let reach = if rest.len() < 100 || bytes.len() - rest.len() < 1000 { 4 } else { 9000 };
        socket.write_all(rest.split_off(..random.usize(1..reach).min(rest.len())).unwrap()).unwrap();
    }
    socket.shutdown(Shutdown::Write).unwrap();
    for offset in 0..sizes.len() as u64 {
        assert!(
            matches!(reply(&mut socket), (_, Reply::Appended(it)) if it.placed == Placed::Offset(offset))
        );
    }
    let mut consumer = broker.client().consumer("pieces").by_offset().unwrap();
    for (id, size) in (1..).zip(sizes) {
        assert!(consumer.receive().unwrap().unwrap().body()[..] == vec![id; size]);
    }
}

#[test]
fn connections_that_stall_hold_up_nobody_and_stay_within_memory() {
    let mut broker = Broker::start_with(&["--shards", "1"]);
    let client = broker.client();
    let topic = client.create_topic("large", Some(1)).unwrap();
    let (producer, large) = (client.producer("large").open().unwrap(), Message::new(vec![7; 3 << 20]));
    producer.send(&large).unwrap();
    broker.restart();

    let requests = frame(1, &Request::Fetch(Fetch { bytes_max: 1, ..fetch_from(&topic, 0, 0) })).repeat(200);
    let half_a_send = &frame(1, &send(&topic, 0, &large))[..5 << 19];
    let stalled = [&requests[..], &requests, half_a_send].map(|bytes| {
        let mut socket = greeted(&broker);
        socket.write_all(bytes).unwrap();
        socket
    });
    stalled[0].peek(&mut [0]).unwrap();

    producer.send(&large).unwrap();
    let mut consumer = client.consumer("large").by_offset().unwrap();
    assert_eq!([(); 2].map(|()| consumer.receive().unwrap().unwrap().body().len()), [3 << 20; 2]);
    // An unoptimised binary's own pages come on top of the 64 MiB.
    assert!(broker.peak_kib() < 100 << 10, "{}", broker.peak_kib());
}

#[test]
fn connections_cannot_take_the_descriptors_that_the_log_needs() {
    for port in ["native", "remoting", "namesrv"] {
        let dir = crate::support::scratch_dir();
        let script = "ulimit -n 256 && exec \"$0\" serve --listen 127.0.0.1:0 --shards 1 --segment-size 1MiB";
        let mut command = std::process::Command::new("sh");
        let process = Process::spawn(
            command.args(["-c", script, env!("CARGO_BIN_EXE_ringmq")]).current_dir(dir.path()),
        );
        wait_for("the broker to be ready", || process.stdout().find('\n'));
        let addr = |name| process.ready_field(name);
        let producer = Client::connect(addr("native")).unwrap().producer("busy").open().unwrap();
        producer.send(Message::new("connects")).unwrap();
        let _idle = Vec::from_iter((0..300).map(|_| TcpStream::connect(addr(port)).unwrap()));
        wait_for("a refusal", || process.stderr().find("raise it with `ulimit -n`"));
        (0..8).for_each(|_| _ = producer.send(Message::new(vec![0; 400 << 10])).unwrap());
    }
}

#[test]
fn a_stop_answers_the_fetches_that_wait() {
    let mut broker = Broker::start();
    let topic = broker.client().create_topic("quiet", None).unwrap();
    block_on(async {
        let mut connection = Connection::open(broker.addr()).await.unwrap();
        let waiting = |queue| Request::Fetch(Fetch { wait_ms: 60_000, ..fetch_from(&topic, queue, 0) });
        let mut held = Vec::from_iter((0..topic.queues).map(|queue| connection.push(&waiting(queue))));
        connection.call(&Request::DescribeTopic { name: topic.name.clone() }).await.unwrap();
        broker.terminate().success();
        while !held.is_empty() {
            let (id, code) = code(connection.reply().await.unwrap());
            assert_eq!(code, ErrorCode::Stopping);
            held.retain(|held| *held != id);
        }
    });
}
