//! What a snapshot or a checkpoint knows.

use super::settings::Subject;
use crate::broker::{Holdings, State};
use crate::engine::Config;
use crate::model::{QueueId, Timestamp};
use crate::store::checkpoint::Part;
use crate::store::fact::Setting;
use crate::store::offline::Inventory;
use std::collections::BTreeMap;

pub struct Known {
    pub position: u64,
    /// From a snapshot, each queue ends where it begins.
    pub state: State,
    holdings: Holdings,
}

impl Known {
    /// Where a start without caches begins: at the snapshot, or with nothing.
    pub fn base(inventory: &Inventory) -> Self {
        let parts = inventory.snapshot.as_ref().map(Part::all_of).unwrap_or_default();
        Self::restore(&parts, inventory.snapshot_position())
    }

    pub fn checkpoint(inventory: &Inventory) -> Option<Self> {
        let checkpoint =
            inventory.checkpoint.as_ref().filter(|it| it.tip.position >= inventory.snapshot_position())?;
        Some(Self::restore(&checkpoint.parts, checkpoint.tip.position))
    }

    fn restore(parts: &[Part], position: u64) -> Self {
        let mut state = State::new(0, 1, Config::new("").rules(1), Timestamp(0));
        state.restore(parts, position);
        Self { position, state, holdings: Holdings::of(parts, Timestamp(0)) }
    }

    pub fn settings(&self) -> BTreeMap<Subject, Setting> {
        let catalog = self.state.catalog();
        let topics = catalog.topics().cloned().map(Setting::Topic);
        let all = topics.chain(catalog.groups().cloned().map(Setting::Group));
        all.chain([Setting::Writable(catalog.is_writable())]).map(|it| (Subject::of(&it), it)).collect()
    }

    /// The queues that have had a message or a reader.
    pub fn queues(&self) -> impl Iterator<Item = QueueId> {
        self.holdings.starts.keys().copied()
    }

    /// Whether the parked record at `position` still waited at this checkpoint.
    pub fn has_parked(&self, position: u64) -> bool {
        let mut blocks = self.holdings.parked.values();
        blocks.any(|(cells, _)| cells.base() <= position && cells.contains(position))
    }
}
