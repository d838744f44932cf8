//! Picking the sound records out of damaged bytes.

use super::Remnant;
use crate::store::Damage;
use crate::store::record::{Record, Records, Spot};
use bytes::Bytes;
use std::ops::Range;

#[derive(Default)]
pub struct Salvage {
    /// One record each, in order.
    pub kept: Vec<Records>,
    pub remnants: Vec<Remnant>,
}

impl Salvage {
    /// Searches `bytes`, which lie at `position`, and which `start_with_record` or not.
    ///
    /// A message can hold what looks like a record. So once the way from one record to the next is lost, a run of
    /// them is believed only if it goes on unbroken to the end of what was written.
    pub fn of(position: u64, bytes: &Bytes, start_with_record: bool) -> Self {
        let (mut salvage, written) = (Self::default(), written_len(bytes));
        let (mut at, mut is_on_track) = (0, start_with_record);
        let spot =
            |at: usize, record: &Record| Spot { position: position + at as u64, size: record.size() as u32 };
        while at < written {
            let run = Vec::from_iter(run_from(bytes, at));
            let end = run.last().map_or(at, |(at, record, _)| at + record.size());
            for (at, record, is_sound) in run.into_iter().filter(|_| is_on_track || end >= written) {
                let spot = spot(at, &record);
                if is_sound {
                    salvage.kept.push(Records {
                        position: spot.position,
                        bytes: bytes.slice(at..at + record.size()),
                    });
                } else {
                    salvage.remnants.push(Remnant { spot, fact: record.fact, is_certain: true });
                }
            }
            // A damaged header's lengths may still lead to the next record. They may also lead into its own body.
            let leads_on = |record: &Record| {
                let next = end + record.size();
                let last = run_from(bytes, next).last().map(|(at, last, _)| at + last.size());
                last.unwrap_or(next) >= written || (last.is_some() && record.is_body_sound())
            };
            match Record::parse(&bytes[end..]).ok().filter(|it| is_on_track && leads_on(it)) {
                Some(record) => {
                    at = end + record.size();
                    salvage.remnants.push(Remnant {
                        spot: spot(end, &record),
                        fact: record.fact,
                        is_certain: false,
                    });
                }
                None => (at, is_on_track) = (end + 1, false),
            }
        }
        salvage
    }

    pub fn positions(&self) -> Vec<Range<u64>> {
        self.kept.iter().map(|it| it.position..it.position + it.bytes.len() as u64).collect()
    }

    pub fn kept_bytes(&self) -> u64 {
        self.kept.iter().map(|record| record.bytes.len() as u64).sum()
    }

    /// The position after the last record of which anything is known.
    pub fn end(&self) -> Option<u64> {
        let kept = self.kept.last().map(|last| last.position + last.bytes.len() as u64);
        kept.max(self.remnants.last().map(|last| last.spot.end()))
    }
}

/// The records with sound headers that lie end to end from `at`, each with whether its body is sound too.
pub fn run_from(bytes: &[u8], mut at: usize) -> impl Iterator<Item = (usize, Record<'_>, bool)> {
    std::iter::from_fn(move || {
        let record = Record::parse(&bytes[at..]).ok()?;
        let verdict = Some(record.verify()).filter(|verdict| *verdict != Err(Damage::RecordHeader))?;
        at += record.size();
        Some((at - record.size(), record, verdict.is_ok()))
    })
}

/// The length without the zeros at the end.
pub fn written_len(bytes: &[u8]) -> usize {
    const ZEROS: [u8; 512] = [0; 512];
    let blank: usize =
        bytes.rchunks(ZEROS.len()).take_while(|it| ZEROS.starts_with(it)).map(<[u8]>::len).sum();
    bytes[..bytes.len() - blank].iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)
}

/// `length` bytes: those of `bytes`, then zeros for what a shortened file lacks.
pub fn padded(bytes: &[u8], length: usize) -> Bytes {
    let mut whole = bytes[..bytes.len().min(length)].to_vec();
    whole.resize(length, 0);
    whole.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::fact::Fact;
    use crate::store::record::Body;

    fn record(body: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        Body::opaque(Bytes::copy_from_slice(body)).write_header(&Fact::Blank, &mut bytes);
        [&bytes[..], body].concat()
    }

    #[test]
    fn a_flipped_bit_costs_one_record_and_a_body_never_passes_for_one() {
        let mimic = [&record(b"forged")[..], b" and more"].concat();
        let records = [record(b"first"), record(&mimic), record(b"last")];
        let (second, last) = (records[0].len(), records[0].len() + records[1].len());
        for bit in second * 8..last * 8 {
            let mut bytes = records.concat();
            bytes[bit / 8] ^= 1 << (bit % 8);
            let salvage = Salvage::of(0, &bytes.into(), true);
            let kept = Vec::from_iter(salvage.kept.iter().map(|it| it.position as usize));
            assert_eq!(kept, [0, last], "bit {bit}");
        }
    }
}
