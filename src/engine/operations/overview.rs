//! What tools that manage a whole broker need: the catalog in pages, and changes that are made in one step.

use crate::broker::check_queue;
use crate::engine::Shard;
use crate::model::{GroupSettings, Name, Result, Timestamp, Topic, TopicChange};
use std::{ops::Range, rc::Rc};

/// Part of a list whose order holds for as long as the catalog's version does.
pub struct Page<T> {
    pub items: Vec<T>,
    /// The length of the whole list.
    pub total: usize,
}

impl Shard {
    pub fn started_at(&self) -> Timestamp {
        self.common.clock.started_at()
    }

    /// The topics at these `places`, oldest first.
    pub fn topic_page(&self, places: Range<usize>) -> Page<Topic> {
        let state = self.state.borrow();
        page(state.catalog().topics().map(|topic| (topic.id.0, topic)), places, Topic::clone)
    }

    /// The groups at these `places`, oldest first.
    pub fn group_page(&self, places: Range<usize>) -> Page<(Name, GroupSettings)> {
        let state = self.state.borrow();
        let groups = state.catalog().groups().map(|group| (group.id.0, group));
        page(groups, places, |group| (group.name.clone(), group.settings.clone()))
    }

    /// Makes the topic or grows it to `queues`, if need be. Nobody sees that without the `changes`.
    pub async fn define_topic(
        self: &Rc<Self>,
        name: Name,
        queues: u32,
        changes: Vec<TopicChange>,
    ) -> Result<()> {
        self.change_settings(move |catalog| catalog.define_topic(&name, queues.max(1), &changes)).await
    }

    /// As [`Self::reset_group`], to an offset in each of some queues.
    pub async fn reset_queues(
        self: &Rc<Self>,
        group: &Name,
        topic: &Topic,
        offsets: &[(u32, u64)],
    ) -> Result<()> {
        let checked = offsets.iter().map(|&(index, offset)| Ok((check_queue(topic, index)?, offset)));
        let offsets = checked.collect::<Result<Vec<_>>>()?;
        self.reset((self.pulled_listing(group, topic).await?, topic.id), offsets).await
    }

    /// The groups that keep their progress in the topic.
    pub fn readers(&self, topic: &Name) -> Vec<Name> {
        let state = self.state.borrow();
        state.catalog().groups().filter(|it| it.listing(topic).is_some()).map(|it| it.name.clone()).collect()
    }

    /// The topics that the group reads and that exist, and then its retry topic, if it has one.
    pub fn read_topics(&self, group: &Name) -> Result<Vec<Topic>> {
        let (group, state) = (self.group(group)?, self.state.borrow());
        let listed = group.topics.iter().filter_map(|listing| state.catalog().topic(&listing.topic).ok());
        Ok(listed.chain(state.catalog().retry_topic(&group)).cloned().collect())
    }
}

/// Sorts and copies only the page.
fn page<'a, T: 'a, U>(
    all: impl Iterator<Item = (u32, &'a T)>,
    places: Range<usize>,
    copy: impl Fn(&T) -> U,
) -> Page<U> {
    let mut all = Vec::from_iter(all);
    let (total, end) = (all.len(), places.end.min(all.len()));
    let start = places.start.min(end);
    for (cut, within) in [(end, total), (start, end)].into_iter().filter(|(cut, within)| cut < within) {
        all[..within].select_nth_unstable_by_key(cut, |(id, _)| *id);
    }
    all[start..end].sort_unstable_by_key(|(id, _)| *id);
    Page { items: all[start..end].iter().map(|(_, item)| copy(item)).collect(), total }
}
