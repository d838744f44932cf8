//! Reading all that is sound of a log, in order, and noting the rest.

use super::thinned::ThinSurvey;
use super::whole::{Ending, SegmentSurvey};
use super::{Flaw, Inventory, Presence, Slot};
use crate::store::disk::BLOCK_BYTES;
use crate::store::log::Tip;
use crate::store::record::Records;
use crate::store::{Damage, Result};
use std::collections::VecDeque;

pub struct Survey<'a> {
    pub inventory: &'a Inventory,
    /// Those of the inventory, and any after them that the frames call for.
    pub slots: Vec<Slot>,
    /// In log order. Each is here before any record that follows it is returned.
    pub flaws: Vec<Flaw>,
    /// Once it has been reached: where the log ends, and whether a torn write lies there.
    pub end: Option<(Tip, bool)>,
    /// For each segment that was read, by slot: the position after its last frame.
    pub chain_ends: Vec<(usize, u64)>,
    number: usize,
    reading: Option<Reading<'a>>,
    /// The end of the chain in the segment before.
    carried: Option<Tip>,
    ready: VecDeque<Records>,
}

enum Reading<'a> {
    Whole(SegmentSurvey<'a>),
    Thin(ThinSurvey<'a>),
}

impl<'a> Survey<'a> {
    /// From the start of the file that has `position`.
    pub fn from(inventory: &'a Inventory, position: u64) -> Self {
        let slots = inventory.slots.clone();
        let number = slots.partition_point(|slot| slot.file.end <= position);
        let (flaws, end, chain_ends, reading, carried, ready) = Default::default();
        Self { inventory, slots, flaws, end, chain_ends, number, reading, carried, ready }
    }

    pub async fn next(&mut self) -> Result<Option<Records>> {
        while self.ready.is_empty() && self.number < self.slots.len() {
            match &mut self.reading {
                None => self.open().await?,
                Some(Reading::Thin(thin)) => {
                    if !thin.step(&mut self.ready, &mut self.flaws).await? {
                        self.leave(None);
                    }
                }
                Some(Reading::Whole(segment)) => {
                    if let Some(ending) = segment.step(&mut self.ready, &mut self.flaws).await? {
                        self.end_segment(ending);
                    }
                }
            }
        }
        Ok(self.ready.pop_front())
    }

    async fn open(&mut self) -> Result<()> {
        let (inventory, number) = (self.inventory, self.number);
        let slot = self.slots[number];
        let has_ended = self.end.is_some() || slot.presence == Presence::Fresh;
        let flaw = |cause, bytes| Flaw { slot: number, cause, bytes, ..Flaw::default() };
        match slot.presence {
            // Reading on finds what a shortened file lacks, and what is wrong with a thinned one.
            Presence::Faulty { .. } if slot.file.whole().is_none() && !has_ended => {}
            Presence::Faulty { damage: Damage::Shortened, bytes, .. }
                if bytes >= BLOCK_BYTES as u64 && !has_ended => {}
            Presence::Faulty { byte, damage, bytes } => {
                self.flaws.push(flaw(Some((byte, damage)), 0..bytes.min(BLOCK_BYTES as u64)));
            }
            Presence::Missing if has_ended => self.flaws.push(flaw(None, 0..0)),
            _ => {}
        }
        match slot.file.whole() {
            _ if has_ended => self.leave(None),
            Some(segment) if slot.is_present() || segment.end() > inventory.snapshot_position() => {
                let tip = match self.carried {
                    Some(mut tip) => {
                        tip.enter(segment);
                        tip
                    }
                    None if segment.base == 0 => Tip::origin(inventory.log.id, segment),
                    None => Tip::unchained(inventory.log.id, segment, segment.first_frame()),
                };
                // Only the last file can be a spare, and a spare is made from a segment that is there.
                let later = &self.slots[number + 1..];
                let is_closed =
                    later.len() > 1 || later.iter().any(|it| !it.is_present() || it.file.whole().is_none());
                let segment = SegmentSurvey::open(inventory, (number, slot), tip, is_closed).await?;
                self.reading = Some(Reading::Whole(segment));
            }
            _ => self.reading = Some(Reading::Thin(ThinSurvey::open(&inventory.log, number, slot).await?)),
        }
        Ok(())
    }

    fn end_segment(&mut self, ending: Ending) {
        let (tip, successor) = match ending {
            Ending::Closed(tip) => (tip, Some(Presence::Missing)),
            Ending::Lost(tip) => (tip, Some(Presence::Fresh)),
            Ending::Open { tip, is_torn } => {
                self.end = Some((tip, is_torn));
                (tip, None)
            }
        };
        self.chain_ends.push((self.number, tip.position));
        if let Some(presence) = successor.filter(|_| self.number + 1 == self.slots.len()) {
            self.slots.push(Slot::absent(tip.segment.end()..tip.segment.end() + tip.segment.size, presence));
        }
        self.leave(Some(tip));
    }

    fn leave(&mut self, carried: Option<Tip>) {
        (self.number, self.reading, self.carried) = (self.number + 1, None, carried);
    }
}
