//! The overload cases that are too large for the test suite. `scripts/overload` starts the brokers and runs these:
//!
//! ```text
//! overload create ADDR TOPICS GROUPS    makes them, and sends each topic a message
//! overload check ADDR TOPICS GROUPS     reads every message, and every group's offset
//! overload connect ADDR COUNT           opens connections, and prints how many were served
//! ```

use anyhow::{Context, Result, bail, ensure};
use async_io::block_on;
use ringmq::client::Connection;
use ringmq::model::{
    BatchBuilder, Filter, MemberId, Message, MessageId, Name, QueueOffset, Sequence, Start, Timestamp, Topic,
    When,
};
use ringmq::wire::{Fetch, Reply, Request};
use std::collections::HashMap;
use std::time::Instant;

const REQUESTS_AT_ONCE: usize = 2000;

fn main() -> Result<()> {
    let args = Vec::from_iter(std::env::args().skip(1));
    block_on(async {
        match Vec::from_iter(args.iter().map(String::as_str))[..] {
            ["create", addr, topics, groups] => create(addr, topics.parse()?, groups.parse()?).await,
            ["check", addr, topics, groups] => check(addr, topics.parse()?, groups.parse()?).await,
            ["connect", addr, count] => connect(addr, count.parse()?).await,
            _ => bail!("run scripts/overload"),
        }
    })
}

fn name(kind: &str, number: usize) -> Name {
    format!("{kind}-{number:06}").parse().expect("it is a valid name")
}

/// The replies to `count` requests, in order. Any refusal is an error.
async fn call_all(
    addr: &str,
    what: &str,
    count: usize,
    request: impl Fn(usize) -> Request,
) -> Result<Vec<Reply>> {
    let (mut connection, started, mut all) = (Connection::open(addr).await?, Instant::now(), Vec::new());
    for first in (0..count).step_by(REQUESTS_AT_ONCE) {
        let numbers = first..count.min(first + REQUESTS_AT_ONCE);
        let ids = Vec::from_iter(numbers.map(|number| connection.push(&request(number))));
        let mut replies = HashMap::new();
        while replies.len() < ids.len() {
            match connection.reply().await? {
                (_, Reply::Error(error)) => bail!("{what}: {error}"),
                (id, reply) => _ = replies.insert(id, reply),
            }
        }
        all.extend(ids.iter().filter_map(|id| replies.remove(id)));
    }
    eprintln!("{what}: {count} in {:.1?}", started.elapsed());
    Ok(all)
}

async fn list(addr: &str, count: usize) -> Result<Vec<Topic>> {
    let Reply::Topics(mut topics) = Connection::open(addr).await?.call(&Request::ListTopics).await? else {
        bail!("the reply is not a list of topics");
    };
    topics.retain(|topic| topic.name.as_str().starts_with("topic-"));
    ensure!(topics.len() == count, "there are {} topics", topics.len());
    Ok(topics)
}

async fn create(addr: &str, topics: usize, groups: usize) -> Result<()> {
    let create = |number| Request::CreateTopic { name: name("topic", number), queues: 0, exist_ok: false };
    call_all(addr, "topics made", topics, create).await?;
    let topics = list(addr, topics).await?;
    let send = |number: usize| {
        let (mut batch, topic) = (BatchBuilder::default(), topics[number].name.clone());
        batch
            .push(&Message::new(topic.to_string()), MessageId(number as u128), Timestamp(0))
            .expect("it is small");
        Request::Send {
            topic,
            queue: 0,
            sequence: Sequence::default(),
            when: When::Now,
            batch: batch.finish(),
        }
    };
    call_all(addr, "messages sent", topics.len(), send).await?;
    call_all(addr, "groups made", groups, |number| subscribe(&topics, number)).await?;
    let commit = |number: usize| Request::Commit {
        group: name("group", number),
        topic: (&topics[number]).into(),
        member: MemberId(0),
        offsets: vec![QueueOffset { queue: 0, offset: 1, resets: 0 }],
    };
    call_all(addr, "offsets committed", groups, commit).await.map(drop)
}

fn subscribe(topics: &[Topic], number: usize) -> Request {
    Request::Subscribe {
        group: name("group", number),
        topic: (&topics[number]).into(),
        start: Start::Beginning,
    }
}

async fn check(addr: &str, topics: usize, groups: usize) -> Result<()> {
    let topics = list(addr, topics).await?;
    let fetch = |number: usize| {
        Request::Fetch(Fetch {
            topic: (&topics[number]).into(),
            queue: 0,
            offset: 0,
            messages_max: 10,
            bytes_max: 4096,
            wait_ms: 0,
            queues_known: 0,
            filter: Filter::default(),
        })
    };
    for (reply, topic) in call_all(addr, "topics read", topics.len(), fetch).await?.iter().zip(&topics) {
        let Reply::Fetched(fetched) = reply else { bail!("{reply:?}") };
        let bodies =
            Vec::from_iter(fetched.batches.iter().flat_map(|it| it.messages.iter()).map(|it| it.body));
        ensure!(bodies == [topic.name.as_str().as_bytes()], "{} holds {bodies:?}", topic.name);
    }
    for reply in call_all(addr, "offsets read", groups, |number| subscribe(&topics, number)).await? {
        ensure!(matches!(&reply, Reply::Subscription(it) if it.offsets[0].offset == 1), "{reply:?}");
    }
    call_all(addr, "status shown", 1, |_| Request::Status).await.map(drop)
}

/// Each connection is served, or refused with the reason. Those that are served then all send at once.
async fn connect(addr: &str, count: usize) -> Result<()> {
    let (topic, started, mut served) = (name("crowd", 0), Instant::now(), Vec::new());
    let create = Request::CreateTopic { name: topic.clone(), queues: 1, exist_ok: true };
    for _ in 0..count {
        let mut connection = Connection::open(addr).await?;
        match connection.call(&create).await {
            Ok(_) => served.push(connection),
            Err(error) => ensure!(error.to_string().contains("connections, which is as many as"), error),
        }
    }
    eprintln!("connections served: {} of {count} in {:.1?}", served.len(), started.elapsed());
    let mut batch = BatchBuilder::default();
    batch.push(&Message::new(vec![1; 16 << 10]), MessageId(1), Timestamp(0))?;
    let send = Request::Send {
        topic,
        queue: 0,
        sequence: Sequence::default(),
        when: When::Now,
        batch: batch.finish(),
    };
    let started = Instant::now();
    let sends = served.iter_mut().map(|connection| connection.call(&send));
    futures_util::future::try_join_all(sends).await.context("a send failed")?;
    eprintln!("sends of 16 KiB at once: {} in {:.1?}", served.len(), started.elapsed());
    println!("{}", served.len());
    Ok(())
}
