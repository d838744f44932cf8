//! What a broker can be asked to do. Every protocol calls these, on whichever shard holds its connection.

mod groups;
mod messages;
mod topics;

pub use super::shard::Read;

use super::Shard;
use crate::broker::{Catalog, SETTINGS_SHARD};
use crate::model::{BrokerStatus, QueueId, Result, Topic};
use crate::store::record::Setting;
use futures_util::future::try_join_all;
use std::rc::Rc;

impl Shard {
    pub fn status(&self) -> BrokerStatus {
        BrokerStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: self.common.started_at,
            flush: self.common.config.flush,
            shards: self.common.shards as u32,
            log: self.common.counters.get(),
            parked: Default::default(),
            clock_steps: 0,
        }
    }

    /// Logs the setting that `decide` picks, and waits until every shard has applied it.
    async fn change_setting(
        self: &Rc<Self>,
        decide: impl FnOnce(&Catalog) -> Result<Option<Setting>> + Send + 'static,
    ) -> Result<()> {
        let change = async move |shard: Rc<Self>| {
            let decided = shard.decide_one(|state| state.change_setting(decide));
            // A refusal waits too: it may rest on a setting that is still pending.
            shard.committed().await?;
            // A shard catches up with its caller's catalog before it answers anything.
            shard.on_every_shard(|_| ()).await?;
            decided
        };
        self.ask(SETTINGS_SHARD, change).await
    }

    async fn on_every_shard<T: Send + 'static>(
        self: &Rc<Self>,
        look: impl FnOnce(&Self) -> T + Copy + Send + 'static,
    ) -> Result<Vec<T>> {
        try_join_all((0..self.common.shards).map(|on| self.ask(on, async move |shard| Ok(look(&shard)))))
            .await
    }

    /// Gives each owner its share of `items`, and returns the results in the items' order. With
    /// `then_commit`, waits for what the work logged.
    async fn on_owners<I: Send + 'static, T: Send + 'static>(
        self: &Rc<Self>,
        items: impl Iterator<Item = (QueueId, I)>,
        then_commit: bool,
        work: impl AsyncFn(&Self, QueueId, I) -> Result<T> + Copy + Send + 'static,
    ) -> Result<Vec<T>> {
        let mut shares: Vec<Vec<_>> = (0..self.common.shards).map(|_| Vec::new()).collect();
        items
            .enumerate()
            .for_each(|(place, (queue, item))| shares[self.owner(queue)].push((place, queue, item)));
        let asks =
            shares.into_iter().enumerate().filter(|(_, share)| !share.is_empty()).map(|(owner, share)| {
                self.ask(owner, async move |shard| {
                    let mut results = Vec::with_capacity(share.len());
                    for (place, queue, item) in share {
                        results.push((place, work(&shard, queue, item).await?));
                    }
                    if then_commit {
                        shard.committed().await?;
                    }
                    Ok(results)
                })
            });
        let mut results: Vec<_> = try_join_all(asks).await?.into_iter().flatten().collect();
        results.sort_by_key(|(place, _)| *place);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    /// Reads something of each of the topic's queues, in order.
    async fn of_each_queue<T: Send + 'static>(
        self: &Rc<Self>,
        topic: &Topic,
        look: impl AsyncFn(&Self, QueueId) -> Result<T> + Copy + Send + 'static,
    ) -> Result<Vec<T>> {
        let queues = queues_of(topic).map(|queue| (queue, ()));
        self.on_owners(queues, false, async move |shard, queue, ()| look(shard, queue).await).await
    }
}

fn queues_of(topic: &Topic) -> impl Iterator<Item = QueueId> {
    (0..topic.queues).map(|index| QueueId { topic: topic.id, index })
}
