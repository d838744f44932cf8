//! A few records that must stay, in every segment of traffic that expires.

use super::{SMALL_SEGMENTS, await_offsets, create, lease};
use crate::support::space::{MIB, flood, held_offsets};
use crate::support::{Broker, read_all, text, wait_until};
use ringmq::client::OnBroker;
use ringmq::client::blocking::Client;
use ringmq::model::{Batch, Fate, Filter, FoundPlace, GroupChange, Lookup, Message, MessageId, Ticket};
use ringmq::server::{Config, Server};
use std::{fs, net::Ipv4Addr, time::Duration};

const ROUNDS: u64 = 10;
/// More than a segment.
const FLOOD: u64 = 8;
const HOUR_MS: u64 = 3_600_000;

/// What one round left behind.
struct Round {
    consumed: MessageId,
    unconsumed: MessageId,
    timer: MessageId,
    transaction: OnBroker<Ticket>,
}

fn named(kind: &str) -> Vec<String> {
    (0..ROUNDS).map(|round| format!("{kind} {round:02}")).collect()
}

fn sorted(bodies: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut bodies = Vec::from_iter(bodies);
    bodies.sort_unstable();
    bodies
}

/// `traffic` has the timers and transactions, `awaited` a group that reads nothing, and `jobs` one that fails.
fn scatter(client: &Client) -> Vec<Round> {
    create(client, "traffic", &[]);
    create(client, "awaited", &["slow"]);
    create(client, "jobs", &[]);
    client.create_group("workers", &[GroupChange::RetryWaitsMs(vec![HOUR_MS])]).unwrap();
    let worker = client.consumer("jobs").group("workers").open().unwrap();
    let [traffic, awaited, jobs] =
        ["traffic", "awaited", "jobs"].map(|it| client.producer(it).open().unwrap());
    let shop = client.producer("traffic").transactional("shop").unwrap();
    let rounds = (0..ROUNDS as usize).map(|round| {
        let message = |kind| Message::new(named(kind).remove(round)).key(kind);
        jobs.send(message("dead")).unwrap();
        lease(&worker).reject("no");
        jobs.send(message("retry")).unwrap();
        lease(&worker).fail("not yet");
        worker.flush().unwrap();
        let round = Round {
            consumed: traffic.send(message("plain")).unwrap().id,
            unconsumed: awaited.send(message("unconsumed")).unwrap().id,
            timer: traffic.send(message("timer").deliver_after(Duration::from_millis(HOUR_MS))).unwrap().id,
            transaction: shop.begin(message("transaction")).unwrap().ticket(),
        };
        flood(client, "traffic", FLOOD);
        round
    });
    rounds.collect()
}

fn find(client: &Client, lookup: Lookup) -> Vec<(String, FoundPlace)> {
    let found = client.find_messages(lookup, 100).unwrap();
    found.iter().map(|it| (body_of(&it.message), it.place)).collect()
}

fn body_of(batch: &Batch) -> String {
    String::from_utf8(batch.iter().next().unwrap().body.into()).unwrap()
}

#[track_caller]
fn assert_all_is_there(client: &Client, rounds: &[Round]) {
    let end = ROUNDS * (FLOOD + 1);
    assert_eq!(
        (held_offsets(client, "traffic"), held_offsets(client, "jobs")),
        (end..end, 2 * ROUNDS..2 * ROUNDS)
    );
    assert_eq!(Vec::from_iter(read_all(client.consumer("awaited")).iter().map(text)), named("unconsumed"));
    assert_eq!(client.group("slow").unwrap().lag(), ROUNDS);
    let letters = client.dead_letters("workers", &Filter::default()).unwrap();
    assert_eq!(
        sorted(letters.iter().map(|it| String::from_utf8(it.message().body.into()).unwrap())),
        named("dead")
    );
    let open = client.transactions(None).unwrap();
    assert_eq!(Vec::from_iter(open.iter().map(|it| body_of(&it.messages))), named("transaction"));
    let parked = client.status().unwrap().parked;
    assert_eq!((parked.timers, parked.retries, parked.transactions), (ROUNDS, ROUNDS, ROUNDS));
    assert!(["traffic", "awaited", "jobs"].iter().all(|topic| client.topic(topic).unwrap().lost == 0));

    let by_key =
        |topic: &str, key: &str| find(client, Lookup::Key { topic: topic.parse().unwrap(), key: key.into() });
    assert_eq!(sorted(by_key("awaited", "unconsumed").into_iter().map(|it| it.0)), named("unconsumed"));
    assert_eq!(by_key("traffic", "plain"), []);
    for (offset, round) in (0..).zip(rounds).step_by(5) {
        let stored = [(format!("unconsumed {offset:02}"), FoundPlace::Stored { offset })];
        assert_eq!(find(client, Lookup::Id(round.unconsumed)), stored);
        assert_eq!(
            find(client, Lookup::Offset { topic: "awaited".parse().unwrap(), queue: 0, offset }),
            stored
        );
        assert_eq!(find(client, Lookup::Offset { topic: "traffic".parse().unwrap(), queue: 0, offset }), []);
        assert_eq!(find(client, Lookup::Id(round.consumed)), []);
        let timer = find(client, Lookup::Id(round.timer));
        assert!(
            matches!(&timer[..], [(body, FoundPlace::Scheduled { .. })] if body.starts_with("timer")),
            "{timer:?}"
        );
    }
}

/// Opens the directory two hours from now, and takes delivery of everything.
fn assert_all_is_delivered(broker: &Broker, rounds: &[Round]) {
    let config = Config {
        listen: (Ipv4Addr::LOCALHOST, 0).into(),
        shards: Some(3),
        pinned: false,
        segment_bytes: MIB,
        memory_bytes: 64 * MIB,
        ..Config::new(broker.data_dir())
    };
    config.clock.step(2 * HOUR_MS as i64);
    let server = Server::start(config).unwrap();
    let client = Client::connect(server.addr().to_string()).unwrap();
    rounds.iter().for_each(|it| assert_eq!(client.commit_transaction(it.transaction), Ok(Fate::Delivered)));
    wait_until("the timers", || held_offsets(&client, "traffic").count() as u64 >= 2 * ROUNDS);
    let delivered = sorted(read_all(client.consumer("traffic")).iter().map(text));
    assert_eq!(delivered, [named("timer"), named("transaction")].concat());

    let letters = client.dead_letters("workers", &Filter::default()).unwrap();
    assert_eq!(client.redrive_dead_letters("workers", &letters), Ok(ROUNDS));
    let worker = client.consumer("jobs").group("workers").open().unwrap();
    let jobs = Vec::from_iter((0..2 * ROUNDS).map(|_| lease(&worker)));
    let bodies = sorted(jobs.iter().map(|job| String::from_utf8(job.body().into()).unwrap()));
    assert_eq!(bodies, [named("dead"), named("retry")].concat());
}

#[test]
fn what_is_awaited_or_parked_outlasts_thinning_and_restarts_while_the_space_comes_back() {
    let args = [SMALL_SEGMENTS, ["--retention", "50ms"]].concat();
    let mut broker = Broker::start_with(&args);
    let client = broker.client();
    let rounds = scatter(&client);
    await_offsets(&client, "traffic", ROUNDS * (FLOOD + 1)..ROUNDS * (FLOOD + 1));
    await_offsets(&client, "jobs", 2 * ROUNDS..2 * ROUNDS);
    wait_until("the space to come back", || broker.log_bytes() < 3 * MIB);
    assert_all_is_there(&client, &rounds);

    broker.restart();
    assert_all_is_there(&client, &rounds);
    broker.restart_with(&[&args[..], &["--shards", "5"]].concat());
    assert_all_is_there(&client, &rounds);
    broker.kill();
    fs::remove_dir_all(broker.data_dir().join("index")).unwrap();
    broker.restart_with(&[&args[..], &["--shards", "4"]].concat());
    assert_all_is_there(&client, &rounds);
    wait_until("the space to stay back", || broker.log_bytes() < 3 * MIB);

    broker.kill();
    assert_all_is_delivered(&broker, &rounds);
}
