//! Which of the log's files to thin, from estimates of what is live in each generation.
//!
//! An estimate is never too low, since what has died stays dead. The shards know the exact total, so the
//! difference tells whether any estimate is worth making again.

use crate::hashing::HashMap;
use crate::store::disk::BLOCK_BYTES;
use crate::store::index::Generation;
use crate::store::log::LogFile;
use std::collections::BTreeMap;

/// What a thinned file takes besides its records, at most: a part of them, and some blocks.
const OVERHEAD_PARTS: u64 = 8;
const OVERHEAD_BYTES: u64 = 4 * BLOCK_BYTES as u64;

/// How much copying freed space is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Plenty,
    Tight,
    Full,
}

#[derive(Default)]
pub struct Estimates {
    generations: BTreeMap<u32, Estimate>,
    /// What was live in each thinned file when it was made here.
    packed: HashMap<LogFile, u64>,
    /// The files that damage keeps from being copied. They still go once nothing in them is live.
    damaged: Vec<LogFile>,
}

struct Estimate {
    generation: Generation,
    messages: u64,
    parked: u64,
    /// What its idempotency keys would take.
    keys: u64,
    /// Whether it fell when it was last made, or has never been made. Expiry goes on from where it was.
    is_falling: bool,
}

/// Neighbouring files, to be replaced by one.
#[derive(Debug)]
pub struct Job {
    pub files: Vec<LogFile>,
    /// The one that is worth it. The rest are dead, or small thinned files.
    pub seed: LogFile,
    pub live_bytes: u64,
}

impl Urgency {
    /// The sixteenths of a file that may be live for it to be thinned.
    fn live_sixteenths(self) -> u64 {
        match self {
            Self::Plenty => 8,
            Self::Tight => 12,
            Self::Full => 15,
        }
    }
}

impl Estimates {
    pub fn add(&mut self, generation: Generation) {
        let messages = generation.end - generation.start;
        self.generations.insert(
            generation.number,
            Estimate { generation, messages, parked: 0, keys: 0, is_falling: true },
        );
    }

    /// By how much the estimates are above `held_bytes`, which is what is really live.
    pub fn excess(&self, held_bytes: u64) -> u64 {
        self.generations.values().map(|it| it.messages + it.parked).sum::<u64>().saturating_sub(held_bytes)
    }

    /// Takes each generation's parked bytes, and whether any of its idempotency keys still holds.
    pub fn restate(&mut self, known: impl Fn(&Generation) -> (u64, bool)) {
        for estimate in self.generations.values_mut() {
            let (parked, has_keys) = known(&estimate.generation);
            (estimate.parked, estimate.keys) = (parked, if has_keys { estimate.keys.max(1) } else { 0 });
        }
    }

    /// The generations that have messages, those first whose estimate is likeliest to be too high.
    pub fn doubted(&self) -> Vec<Generation> {
        let (mut follows_falling, mut order) = (false, Vec::new());
        for estimate in self.generations.values() {
            if estimate.messages > 0 {
                order.push((!estimate.is_falling && !follows_falling, estimate.generation));
            }
            follows_falling = estimate.is_falling || (follows_falling && estimate.messages == 0);
        }
        order.sort_by_key(|(is_unlikely, _)| *is_unlikely);
        order.into_iter().map(|(_, generation)| generation).collect()
    }

    /// Takes what is live of a generation's messages and keys, and returns by how much the former has fallen.
    pub fn correct(&mut self, generation: u32, messages: u64, keys: u64) -> u64 {
        let Some(estimate) = self.generations.get_mut(&generation) else { return 0 };
        let fall = estimate.messages.saturating_sub(messages);
        (estimate.messages, estimate.keys, estimate.is_falling) = (messages, keys, fall > 0);
        fall
    }

    /// The job's generations, each with whether anything in it may be live.
    pub fn generations_of(&self, job: &Job) -> Vec<(Generation, bool)> {
        let is_in = |it: &&Estimate| (job.base()..job.end()).contains(&it.generation.start);
        self.generations.values().filter(is_in).map(|it| (it.generation, it.live_bytes() > 0)).collect()
    }

    /// The job among `files`, which start the log, that frees most for what it copies. It needs at most `room_bytes`.
    /// Small thinned neighbours join it up to `merged_bytes_max`, each time that it has caught up with their size.
    pub fn plan(
        &self,
        files: &[LogFile],
        urgency: Urgency,
        room_bytes: u64,
        merged_bytes_max: u64,
    ) -> Option<Job> {
        let mut live = vec![0; files.len()];
        for estimate in self.generations.values() {
            let file = files.partition_point(|file| file.end <= estimate.generation.start);
            live.get_mut(file).into_iter().for_each(|live| *live += estimate.live_bytes());
        }
        let (needs, is_sound) = (
            |live: u64| live + live / OVERHEAD_PARTS + OVERHEAD_BYTES,
            |at: usize| !self.damaged.contains(&files[at]),
        );
        let is_worth_it = |at: &usize| match (&files[*at], live[*at]) {
            (file, 0) => !file.is_empty(),
            (file, live) => {
                let before = self.packed.get(file).copied().unwrap_or(file.bytes);
                let frees = file.whole().is_some() || needs(live) < file.bytes;
                frees
                    && live * 16 <= before * urgency.live_sixteenths()
                    && needs(live) <= room_bytes
                    && is_sound(*at)
            }
        };
        let seed = (0..files.len())
            .filter(is_worth_it)
            .min_by_key(|at| live[*at].saturating_mul(1024) / files[*at].bytes)?;
        let (mut chosen, mut live_bytes) = (seed..seed + 1, live[seed]);
        loop {
            let joins = |at: &usize| {
                let (own, sum) = (live[*at], live[*at] + live_bytes);
                let is_small = own <= 2 * live_bytes && sum <= merged_bytes_max && needs(sum) <= room_bytes;
                own == 0 || (files[*at].whole().is_none() && is_small && is_sound(*at))
            };
            let mut neighbours = chosen
                .start
                .checked_sub(1)
                .into_iter()
                .chain((chosen.end < files.len()).then_some(chosen.end));
            let Some(at) = neighbours.find(joins) else { break };
            (chosen, live_bytes) = (chosen.start.min(at)..chosen.end.max(at + 1), live_bytes + live[at]);
        }
        Some(Job { files: files[chosen].to_vec(), seed: files[seed], live_bytes })
    }

    /// Notes that `job` has made `file`, and has left nothing of the `emptied` generations.
    pub fn note_thinned(&mut self, job: &Job, file: LogFile, emptied: &[u32]) {
        emptied.iter().for_each(|generation| _ = self.generations.remove(generation));
        job.files.iter().for_each(|file| _ = self.packed.remove(file));
        self.damaged.retain(|file| !job.files.contains(file));
        let left =
            self.generations.values().filter(|it| (file.base..file.end).contains(&it.generation.start));
        self.packed.insert(file, left.map(Estimate::live_bytes).sum());
    }

    pub fn note_damaged(&mut self, file: LogFile) {
        self.damaged.push(file);
    }
}

impl Estimate {
    fn live_bytes(&self) -> u64 {
        self.messages + self.parked + self.keys
    }
}

impl Job {
    pub fn base(&self) -> u64 {
        self.files.first().map_or(0, |file| file.base)
    }

    pub fn end(&self) -> u64 {
        self.files.last().map_or(0, |file| file.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::log::{LogId, Segment};

    const MIB: u64 = 1 << 20;

    /// A segment of 1 MiB for each of `live`, with one generation.
    fn log(live: &[u64]) -> (Estimates, Vec<LogFile>) {
        let mut estimates = Estimates::default();
        for (number, live) in (0..).zip(live) {
            let start = u64::from(number) * MIB;
            estimates.add(Generation {
                number,
                start,
                end: start + MIB,
                shards: 1,
                log: LogId(0),
                checksum: 0,
            });
            estimates.correct(number, *live, 0);
        }
        (estimates, (0..live.len() as u64).map(|at| Segment { base: at * MIB, size: MIB }.into()).collect())
    }

    fn planned(estimates: &Estimates, files: &[LogFile], urgency: Urgency, room: u64) -> Option<(u64, u64)> {
        estimates.plan(files, urgency, room, MIB / 2).map(|job| (job.base() / MIB, job.end() / MIB))
    }

    #[test]
    fn dead_segments_go_first_and_together() {
        let (estimates, files) = log(&[100, MIB, 0, 0, 100]);
        assert_eq!(planned(&estimates, &files, Urgency::Plenty, 0), Some((2, 4)));
    }

    #[test]
    fn a_segment_that_is_mostly_live_is_thinned_only_when_space_is_short_and_the_copy_fits() {
        let (estimates, files) = log(&[MIB * 5 / 8]);
        assert_eq!(planned(&estimates, &files, Urgency::Plenty, MIB), None);
        assert_eq!(planned(&estimates, &files, Urgency::Tight, MIB), Some((0, 1)));
        assert_eq!(planned(&estimates, &files, Urgency::Tight, MIB / 2), None);
    }

    #[test]
    fn a_few_records_in_every_segment_end_in_few_files_and_are_copied_few_times() {
        let (mut estimates, mut files) = log(&[200; 256]);
        let mut copied = 0;
        while let Some(job) = estimates.plan(&files, Urgency::Full, MIB, MIB / 2) {
            let bytes = job.live_bytes + 3 * BLOCK_BYTES as u64;
            let file = LogFile { base: job.base(), end: job.end(), bytes, thinned_at: Some(0) };
            files.retain(|other| !job.files.contains(other));
            files.insert(files.partition_point(|other| other.base < file.base), file);
            estimates.note_thinned(&job, file, &[]);
            copied += job.live_bytes;
        }
        assert!(files.len() <= 8 && copied <= 8 * 256 * 200, "{} files, {copied} bytes", files.len());
    }

    #[test]
    fn the_search_for_what_has_died_starts_where_some_last_did() {
        let (mut estimates, _) = log(&[900, 900, 900, 900]);
        [900, 900, 0, 900]
            .into_iter()
            .zip(0..)
            .for_each(|(live, number)| _ = estimates.correct(number, live, 0));
        assert_eq!(Vec::from_iter(estimates.doubted().iter().map(|it| it.number)), [3, 0, 1]);
        assert_eq!(estimates.excess(2000), 700);
    }
}
