//! Reading a thinned file's chunks, with its directory or without.

use super::flaw::between;
use super::salvage::{Salvage, padded, run_from};
use super::{AREA_BYTES_MAX, Flaw, Presence, Slot};
use crate::model::codec::Reader;
use crate::store::disk::{Access, BLOCK_BYTES, File, round_up};
use crate::store::log::{Log, Stretch, ThinFile};
use crate::store::record::Records;
use crate::store::{Damage, Result, StoreError};
use std::{collections::VecDeque, ops::Range, rc::Rc};

const BLOCK: u64 = BLOCK_BYTES as u64;
/// Room for the longest list that a chunk can start with.
const LIST_BYTES_MAX: usize = 64 << 10;

pub struct ThinSurvey<'a> {
    log: &'a Log,
    number: usize,
    /// The positions after the last chunk that was read.
    rest: Range<u64>,
    way: Way,
}

enum Way {
    /// With the number of the next chunk.
    Listed(ThinFile, usize),
    /// The header or the directory is lost, so each chunk is looked for where the last one ended.
    Searching { file: Rc<dyn File>, bytes: Range<u64>, cause: (u64, Damage) },
    /// Nothing of it can be used, for this cause, and these are its bytes.
    Gone(Option<(u64, Damage)>, u64),
}

impl<'a> ThinSurvey<'a> {
    pub async fn open(log: &'a Log, number: usize, Slot { file, presence }: Slot) -> Result<Self> {
        let way = match presence {
            Presence::Sound => Way::Listed(ThinFile::open(&*log.disk, file.base..file.end).await?, 0),
            Presence::Faulty { byte, damage: damage @ Damage::Misplaced, bytes } => {
                Way::Gone(Some((byte, damage)), bytes)
            }
            Presence::Faulty { byte, damage, bytes } => {
                let file = log.disk.open(&file.name(), Access::Read).await?;
                Way::Searching { file, bytes: 0..bytes, cause: (byte, damage) }
            }
            Presence::Missing | Presence::Fresh => Way::Gone(None, 0),
        };
        Ok(Self { log, number, rest: file.base + BLOCK..file.end, way })
    }

    /// Reads one chunk, and tells whether more may follow.
    pub async fn step(&mut self, ready: &mut VecDeque<Records>, flaws: &mut Vec<Flaw>) -> Result<bool> {
        let (slot, rest) = (self.number, self.rest.clone());
        let lost = |cause, bytes, hole: Range<u64>| {
            let holes = Vec::from_iter(Some(hole).filter(|hole| !hole.is_empty()));
            let lost_bytes = holes.iter().map(|hole| hole.end - hole.start).sum();
            Flaw { slot, cause, bytes, holes, lost_bytes, ..Flaw::default() }
        };
        let (stretches, bytes) = match &mut self.way {
            Way::Gone(cause, bytes) => {
                lost(*cause, 0..*bytes, rest).add_to(flaws);
                return Ok(false);
            }
            Way::Listed(thin, number) if *number == thin.chunk_count() => return Ok(false),
            Way::Listed(thin, number) => {
                let (read, bytes) = (thin.read(&*self.log.disk, *number).await, thin.bytes_of(*number));
                *number += 1;
                match read {
                    Ok(stretches) => (stretches, bytes),
                    Err(StoreError::Corrupt { byte, damage, .. }) => {
                        lost(Some((byte, damage)), bytes, thin.positions_of(*number - 1)).add_to(flaws);
                        return Ok(true);
                    }
                    Err(cause) => return Err(cause),
                }
            }
            Way::Searching { file, bytes, cause } => {
                let passed = bytes.start;
                while bytes.start < bytes.end {
                    let found = chunk_at(&**file, bytes.start, &rest).await?;
                    let Some((stretches, length)) = found else {
                        bytes.start += BLOCK;
                        continue;
                    };
                    let (start, first) = (bytes.start, stretches[0].0.position);
                    if passed < start {
                        // No record was ever in the header's block.
                        let hole = if start > BLOCK { rest.start..first } else { 0..0 };
                        lost(Some(*cause), passed..start, hole).add_to(flaws);
                    }
                    bytes.start += length;
                    self.take(stretches, start..start + length, ready, flaws);
                    return Ok(true);
                }
                lost(Some(*cause), passed..bytes.end.max(passed), rest).add_to(flaws);
                return Ok(false);
            }
        };
        self.take(stretches, bytes, ready, flaws);
        Ok(true)
    }

    /// Takes the sound records of the chunk that lies at `bytes`.
    fn take(
        &mut self,
        chunk: Vec<(Records, u64)>,
        bytes: Range<u64>,
        ready: &mut VecDeque<Records>,
        flaws: &mut Vec<Flaw>,
    ) {
        let mut flaw = Flaw { slot: self.number, bytes, ..Flaw::default() };
        for (records, byte) in chunk {
            let positions = records.position..records.position + records.bytes.len() as u64;
            self.rest.start = positions.end;
            let Err((at, damage)) = records.check(|_| ()) else {
                ready.push_back(records);
                continue;
            };
            let salvage = Salvage::of(records.position, &records.bytes, true);
            flaw.cause.get_or_insert((byte + at as u64, damage));
            flaw.holes.extend(between(positions, &salvage.positions()));
            flaw.lost_bytes += records.bytes.len() as u64 - salvage.kept_bytes();
            flaw.kept += salvage.kept.len() as u64;
            flaw.remnants.extend(salvage.remnants);
            ready.extend(salvage.kept);
        }
        if flaw.cause.is_some() {
            flaw.add_to(flaws);
        }
    }
}

/// The stretches and the length of the chunk at `byte`, if what is there lists places in `rest` and has a record.
async fn chunk_at(
    file: &dyn File,
    byte: u64,
    rest: &Range<u64>,
) -> Result<Option<(Vec<(Records, u64)>, u64)>> {
    let start = file.read(byte, LIST_BYTES_MAX).await?;
    let mut input = Reader::new(&start);
    let Ok(list) = input.read::<Vec<Stretch>>() else { return Ok(None) };
    let bounds =
        list.iter().flat_map(|(position, size)| [*position, position.saturating_add((*size).into())]);
    let size: u64 = list.iter().map(|(_, size)| u64::from(*size)).sum();
    if !(1..AREA_BYTES_MAX).contains(&size)
        || ![rest.start].into_iter().chain(bounds).chain([rest.end]).is_sorted()
    {
        return Ok(None);
    }
    let mut at = start.len() - input.rest().len();
    let length = round_up(at + size as usize);
    let bytes = padded(&file.read(byte, length).await?, length);
    if run_from(&bytes, at).next().is_none() {
        return Ok(None);
    }
    let stretches = list.into_iter().map(|(position, size)| {
        let range = at..at + size as usize;
        at = range.end;
        (Records { position, bytes: bytes.slice(range.clone()) }, byte + range.start as u64)
    });
    Ok(Some((stretches.collect(), length as u64)))
}
