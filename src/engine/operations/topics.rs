//! Creating, listing, growing and deleting topics.

use crate::engine::Shard;
use crate::model::{Name, QueueRange, Result, Start, Topic, TopicChange, TopicId, TopicStatus};
use crate::store::fact::Setting;
use std::rc::Rc;

const QUEUES_DEFAULT: u32 = 8;

impl Shard {
    pub fn topic(&self, name: &Name) -> Result<Topic> {
        self.state.borrow().catalog().topic(name).cloned()
    }

    /// The topic `name`, if it is still the one that had `id`.
    pub fn same_topic(&self, id: TopicId, name: &Name) -> Result<Topic> {
        self.state.borrow().catalog().same_topic(id, name).cloned()
    }

    /// Every topic, sorted by name.
    pub fn topics(&self) -> Vec<Topic> {
        let mut topics: Vec<_> = self.state.borrow().catalog().topics().cloned().collect();
        topics.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        topics
    }

    #[inline]
    pub fn queue_count(&self, name: &Name) -> Result<u32> {
        Ok(self.state.borrow().catalog().topic(name)?.queues)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Result<Topic> {
        self.state.borrow().catalog().topic_by_id(id).cloned()
    }

    pub fn default_queues(&self) -> u32 {
        self.config().default_queues.unwrap_or(QUEUES_DEFAULT.max(self.common.shards as u32))
    }

    /// Whether the broker takes sends at all.
    pub fn is_writable(&self) -> bool {
        self.state.borrow().catalog().is_writable()
    }

    pub async fn set_writable(self: &Rc<Self>, writable: bool) -> Result<()> {
        self.change_settings(move |catalog| {
            Ok((catalog.is_writable() != writable).then_some(Setting::Writable(writable)))
        })
        .await
    }

    /// Has `watcher` called with the name of each topic that is made, changed or deleted, or is the retry
    /// topic of a group that is, before whoever asked for that is answered. With no name, any may have changed.
    pub fn watch_topics(&self, watcher: impl Fn(&Self, Option<&Name>) + 'static) {
        watcher(self, None);
        self.topic_watcher.replace(Some(Box::new(watcher)));
    }

    /// With `queues` 0, the topic gets the default.
    pub async fn create_topic(self: &Rc<Self>, name: Name, queues: u32, exist_ok: bool) -> Result<Topic> {
        if !exist_ok || self.topic(&name).is_err() {
            let queues = if queues == 0 { self.default_queues() } else { queues };
            let name = name.clone();
            self.change_settings(move |catalog| catalog.create_topic(name, queues, exist_ok)).await?;
        }
        self.topic(&name)
    }

    pub async fn grow_topic(self: &Rc<Self>, name: Name, queues: u32) -> Result<Topic> {
        let grown = name.clone();
        self.change_settings(move |catalog| catalog.grow_topic(&grown, queues)).await?;
        self.topic(&name)
    }

    pub async fn configure_topic(self: &Rc<Self>, name: Name, changes: Vec<TopicChange>) -> Result<Topic> {
        let changed = name.clone();
        self.change_settings(move |catalog| catalog.configure_topic(&changed, &changes)).await?;
        self.topic(&name)
    }

    pub async fn delete_topic(self: &Rc<Self>, name: Name) -> Result<()> {
        self.change_settings(move |catalog| Ok(Some(Setting::TopicDeleted(catalog.topic(&name)?.id)))).await
    }

    pub async fn describe_topic(self: &Rc<Self>, name: &Name) -> Result<TopicStatus> {
        let topic = self.topic(name)?;
        let range = async |owner: &Self, queue| {
            let start = owner.offset_of(queue, Start::Beginning).await?;
            Ok(QueueRange { start, end: owner.offset_of(queue, Start::End).await? })
        };
        let ranges = self.of_each_queue(topic.queue_ids(), range).await?;
        let holder = self.holders(vec![topic.id]).await?.remove(0);
        Ok(TopicStatus { ranges, topic, bytes: holder.held.bytes, lost: holder.lost })
    }
}
