//! What a broker can be asked to do. Every protocol calls these, on whichever shard holds its connection.

mod dead_letters;
mod groups;
mod leases;
mod lookup;
mod members;
mod messages;
mod overview;
mod positions;
mod pulls;
mod retention;
mod statistics;
mod topics;
mod transactions;

pub use members::Membership;
pub use messages::Stored;
pub use positions::{Located, SendBack};
pub use pulls::{Pulled, Resume};
pub(super) use retention::Crowding;
pub use statistics::Reading;

use super::{Config, Shard};
use crate::broker::{Catalog, Rosters, SETTINGS_SHARD};
use crate::model::{BrokerStatus, Error, ParkedCounts, QueueId, Result, Timestamp};
use crate::store::fact::Setting;
use futures_util::future::try_join_all;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

impl Shard {
    /// The broker's settings.
    pub fn config(&self) -> &Config {
        &self.common.config
    }

    /// The time by the broker's wall clock.
    pub fn time(&self) -> Timestamp {
        self.now().wall
    }

    pub async fn status(self: &Rc<Self>) -> Result<BrokerStatus> {
        let counts = self.on_every_shard(async |shard| Ok(shard.state.borrow().parked_counts())).await?;
        let sum = |mut all: ParkedCounts, one: ParkedCounts| {
            all.levels.iter_mut().zip(one.levels).for_each(|(all, one)| all.messages += one.messages);
            let (timers, retries) = (all.timers + one.timers, all.retries + one.retries);
            ParkedCounts { timers, retries, transactions: all.transactions + one.transactions, ..all }
        };
        Ok(BrokerStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: self.common.clock.started_at(),
            flush: self.common.config.flush,
            shards: self.common.shards as u32,
            log: self.common.counters.get(),
            parked: counts.into_iter().reduce(sum).unwrap_or_default(),
            clock_steps: self.common.clock_steps.load(Relaxed),
            disk: self.disk_use().await?,
        })
    }

    /// Logs the settings that `decide` picks, and waits until every shard has applied them.
    pub(super) async fn change_settings<S: IntoIterator<Item = Setting>>(
        self: &Rc<Self>,
        decide: impl FnOnce(&Catalog) -> Result<S> + Send + 'static,
    ) -> Result<()> {
        self.change_with_rosters(|catalog, _| Ok((decide(catalog)?, ()))).await
    }

    async fn change_with_rosters<S: IntoIterator<Item = Setting>, T: Send + 'static>(
        self: &Rc<Self>,
        decide: impl FnOnce(&Catalog, &mut Rosters) -> Result<(S, T)> + Send + 'static,
    ) -> Result<T> {
        let change = async move |shard: Rc<Self>| {
            let decided = shard.decide(|state, log| state.change_settings(decide, log));
            // A refusal waits too: it may rest on a setting that is still pending.
            shard.committed().await?;
            // A shard catches up with its caller's catalog before it answers anything.
            shard.on_every_shard(async |_| Ok(())).await?;
            decided
        };
        self.ask(SETTINGS_SHARD, change).await
    }

    async fn on_every_shard<T: Send + 'static>(
        self: &Rc<Self>,
        work: impl AsyncFnOnce(Rc<Self>) -> Result<T> + Clone + Send + 'static,
    ) -> Result<Vec<T>> {
        try_join_all((0..self.common.shards).map(|on| self.ask(on, work.clone()))).await
    }

    /// Gives each owner its share of `items`, for a result each, and returns those in the items' order.
    async fn on_owners<I: Send + 'static, T: Send + 'static>(
        self: &Rc<Self>,
        items: impl IntoIterator<Item = (QueueId, I)>,
        work: impl AsyncFnOnce(Rc<Self>, Vec<(QueueId, I)>) -> Result<Vec<T>> + Copy + Send + 'static,
    ) -> Result<Vec<T>> {
        let mut shares: Vec<(Vec<_>, Vec<_>)> = (0..self.common.shards).map(|_| Default::default()).collect();
        items
            .into_iter()
            .enumerate()
            .for_each(|(place, item)| shares[self.owner(item.0)].extend([(place, item)]));
        let count = shares.iter().map(|(places, _)| places.len()).sum();
        let asks = shares.into_iter().enumerate().filter(|(_, (places, _))| !places.is_empty());
        let asks = asks.map(async |(owner, (places, share))| {
            Ok::<_, Error>(
                places.into_iter().zip(self.ask(owner, async move |shard| work(shard, share).await).await?),
            )
        });
        let mut results = Vec::from_iter(std::iter::repeat_with(|| None).take(count));
        try_join_all(asks)
            .await?
            .into_iter()
            .flatten()
            .for_each(|(place, result)| results[place] = Some(result));
        Ok(results.into_iter().flatten().collect())
    }

    /// Reads something of each queue, in order.
    async fn of_each_queue<T: Send + 'static>(
        self: &Rc<Self>,
        queues: impl IntoIterator<Item = QueueId>,
        look: impl AsyncFn(&Self, QueueId) -> Result<T> + Copy + Send + 'static,
    ) -> Result<Vec<T>> {
        let look_at_all = async move |shard: Rc<Self>, share: Vec<(QueueId, ())>| {
            let mut results = Vec::with_capacity(share.len());
            for (queue, ()) in share {
                results.push(look(&shard, queue).await?);
            }
            Ok(results)
        };
        self.on_owners(queues.into_iter().map(|queue| (queue, ())), look_at_all).await
    }
}
