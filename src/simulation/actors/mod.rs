//! The clients. Each is a connection to one shard, acts at random, and tells the model what it asks and hears.

mod leaser;
mod operator;
mod producer;
mod reader;

pub use producer::Flight;

use super::life::Life;
use super::model::{Style, name};
use super::runtime::Task;
use super::world::{Mood, World, pause};
use crate::engine::{Credit, Shard};
use crate::model::{Error, ErrorCode, MemberId, Name, Result, Topic};
use std::rc::Rc;

/// The first keeps all that is unconsumed, the second may drop it or be purged, and the third is deleted.
pub const TOPICS: [&str; 3] = ["kept", "lossy", "remade"];
const QUEUES_MAX: u32 = 3;
const PRODUCERS: &str = "producers";

pub struct Client {
    pub world: Rc<World>,
    pub shard: Rc<Shard>,
    pub credit: Rc<Credit>,
}

impl Client {
    pub fn new(world: Rc<World>, shard: Rc<Shard>) -> Self {
        Self { world, shard, credit: Credit::new(8 << 20) }
    }

    fn is_on(&self) -> bool {
        self.world.mood.get() != Mood::Over && !self.shard.is_stopping()
    }

    fn topic(&self, name: &Name) -> Result<Topic> {
        self.shard.topic(name).inspect(|topic| self.world.model().saw_topic(topic))
    }

    /// Panics unless something that the simulation does explains the error.
    pub fn excuse(&self, error: &Error) {
        use ErrorCode::*;
        self.world.note(format_args!("error: {error}"));
        let is_excused = match error.code() {
            UnknownTopic | UnknownGroup | Fenced | Stopping | ConnectionLost | LimitExceeded => true,
            DiskFull => self.world.model().rules.has_small_disk,
            DiskFailed => self.world.has_disk_failed(),
            _ => false,
        };
        assert!(is_excused, "a request failed: {error:?}");
    }
}

/// Starts every client. They end when the world's mood is over.
pub fn start(world: &Rc<World>, life: &Life) -> Vec<Task<()>> {
    let mut cast = Cast { world, life, tasks: Vec::new() };
    cast.add(async |client| client.operate().await);
    cast.add(async |client| client.take_dead_letters().await);
    cast.add(async |client| client.answer_checks().await);
    cast.add(async |client| client.decide().await);
    cast.add(async |client| client.send_plainly().await);
    (0..2).for_each(|_| cast.add(async |client| client.send_stream().await));
    for (topic, queue) in
        TOPICS.into_iter().flat_map(|topic| (0..QUEUES_MAX).map(move |queue| (topic, queue)))
    {
        cast.add(async move |client| client.tail(&name(topic), queue).await);
    }
    let groups = Vec::from_iter(world.model().groups.iter().map(|it| (it.style, it.topics.clone())));
    for (group, (style, topics)) in groups.into_iter().enumerate() {
        for (number, topic) in (0..).zip(topics) {
            let members = if style == Style::Offsets { 1 } else { 2 };
            for (member, topic) in (1..=members).map(|it| (MemberId(2 * number + it), topic.clone())) {
                cast.add(async move |client| match style {
                    Style::Offsets => client.read_by_offset(group, &topic).await,
                    _ => client.lease_as(group, member, &topic).await,
                });
            }
        }
    }
    cast.tasks
}

struct Cast<'a> {
    world: &'a Rc<World>,
    life: &'a Life,
    tasks: Vec<Task<()>>,
}

impl Cast<'_> {
    /// Adds a client that does `act` again and again.
    fn add(&mut self, act: impl AsyncFn(&Client) -> Result<()> + 'static) {
        let world = self.world.clone();
        self.tasks.push(self.life.connect(async move |shard| {
            let client = Client::new(world, shard);
            while client.is_on() {
                if let Err(error) = act(&client).await {
                    client.excuse(&error);
                    pause(300).await;
                }
            }
        }));
    }
}
