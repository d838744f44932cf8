//! What is known of one damaged stretch of a file.

use crate::store::Damage;
use crate::store::fact::Fact;
use crate::store::log::Tip;
use crate::store::record::Spot;
use std::ops::Range;

#[derive(Debug, Default)]
pub struct Flaw {
    /// The number of its file in the inventory.
    pub slot: usize,
    /// The first byte that is known to be wrong, and how. `None` if the file is missing.
    pub cause: Option<(u64, Damage)>,
    /// The blocks of the file that a repair would replace, and that are worth saving.
    pub bytes: Range<u64>,
    /// The positions in it where no sound record is, in order. A repair may put records there.
    pub holes: Vec<Range<u64>>,
    /// How much of the holes records may have taken.
    pub lost_bytes: u64,
    pub remnants: Vec<Remnant>,
    /// How many records in it are sound.
    pub kept: u64,
    /// In a segment's frames: how to replace them.
    pub mending: Option<Mending>,
}

/// A damaged record whose header can still be read.
#[derive(Debug)]
pub struct Remnant {
    pub spot: Spot,
    pub fact: Fact,
    /// Whether the header passed its checksum. If not, any one field may be wrong.
    pub is_certain: bool,
}

#[derive(Debug)]
pub struct Mending {
    /// Where the sound chain ends.
    pub tip: Tip,
    /// End to end from there.
    pub frames: Vec<MendedFrame>,
    /// Whether the segment's last frame is among those lost.
    pub closes: bool,
}

#[derive(Debug)]
pub struct MendedFrame {
    pub positions: Range<u64>,
    /// Where its sound records are.
    pub kept: Vec<Range<u64>>,
}

impl Flaw {
    /// Whether the record that was at `spot` is lost in it.
    pub fn has(&self, spot: Spot) -> bool {
        let hole = self.holes.get(self.holes.partition_point(|hole| hole.end <= spot.position));
        hole.is_some_and(|hole| hole.start < spot.end())
    }

    /// From its first hole to its last.
    pub fn positions(&self) -> Option<Range<u64>> {
        Some(self.holes.first()?.start..self.holes.last()?.end)
    }

    /// Adds it to `flaws`, as part of the last if it lies right after that.
    pub fn add_to(self, flaws: &mut Vec<Self>) {
        let end =
            |flaw: &Self| flaw.mending.as_ref().map(|it| it.frames.last().map(|last| last.positions.end));
        let adjoins = |last: &&mut Self| match (end(last), &self.mending) {
            (Some(end), Some(next)) => end == Some(next.tip.position),
            (None, None) => last.bytes.end == self.bytes.start,
            _ => false,
        };
        let Some(last) = flaws.last_mut().filter(|last| last.slot == self.slot).filter(adjoins) else {
            return flaws.push(self);
        };
        last.bytes.end = last.bytes.end.max(self.bytes.end);
        last.holes.extend(self.holes);
        last.remnants.extend(self.remnants);
        (last.lost_bytes, last.kept) = (last.lost_bytes + self.lost_bytes, last.kept + self.kept);
        if let Some((last, next)) = last.mending.as_mut().zip(self.mending) {
            last.frames.extend(next.frames);
            last.closes = next.closes;
        }
    }
}

/// What `kept`, which is in order, leaves of `all`.
pub fn between(all: Range<u64>, kept: &[Range<u64>]) -> impl Iterator<Item = Range<u64>> {
    let starts = [all.start].into_iter().chain(kept.iter().map(|kept| kept.end));
    let ends = kept.iter().map(|kept| kept.start).chain([all.end]);
    starts.zip(ends).map(|(start, end)| start..end).filter(|hole| !hole.is_empty())
}
