//! The runs on disk: writing them, searching them, and rebuilding them from the log.

use super::run::{self, PAGE_BYTES, PAGE_ENTRIES, Page, Seed};
use super::{Entry, Extent, FOLDER, Target, owner};
use crate::model::QueueId;
use crate::model::codec::{Encode, encoded};
use crate::store::disk::{Access, Disk, File};
use crate::store::log::{FrameKind, Scanned, Scanner, Segment, Tip};
use crate::store::record::Fact;
use crate::store::{Damage, Result, StoreError, checkpoint};
use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use hashlink::LruCache;
use std::collections::BTreeMap;
use std::{cell::RefCell, ops::RangeInclusive, rc::Rc, sync::Arc};

const OPEN_RUNS_MAX: usize = 32;

encoded! {
    /// The log between two checkpoints, within one segment. Each shard of the time wrote one run for it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Generation {
        pub start: Tip,
        pub end: Tip,
        pub shards: u32,
    }
}

impl Generation {
    fn file_name(&self, part: usize) -> String {
        format!("{:020}-{:020}-{part}of{}.run", self.start.position, self.end.position, self.shards)
    }

    fn seed(&self, part: usize) -> Seed {
        Seed(crc32fast::hash(&(*self, part as u32).encoded()))
    }
}

/// Removes the files that no generation names: those of a checkpoint that was never published.
pub async fn remove_strays(disk: &dyn Disk, generations: &[Generation]) -> Result<()> {
    let names = generations.iter().flat_map(|it| (0..it.shards as usize).map(|part| it.file_name(part)));
    let known: HashSet<String> = names.chain([checkpoint::FILE_NAME.into()]).collect();
    for stray in disk.list(FOLDER).await?.iter().filter(|name| !known.contains(*name)) {
        disk.remove(&format!("{FOLDER}/{stray}")).await?;
    }
    Ok(())
}

/// One shard's access to every run.
pub struct Archive {
    disk: Arc<dyn Disk>,
    generations: RefCell<Vec<Generation>>,
    /// Sealed runs whose files are still being written.
    unwritten: RefCell<HashMap<RunId, Bytes>>,
    files: RefCell<LruCache<RunId, Rc<dyn File>>>,
    pages: RefCell<LruCache<(RunId, usize), Page>>,
    /// One rebuild at a time, so that readers of one damaged run do not each scan the log.
    rebuilding: futures_util::lock::Mutex<()>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RunId {
    generation: u32,
    part: usize,
}

/// What one run has of a queue.
enum Probe {
    Nothing,
    OnlyEarlier,
    Found(Vec<Entry>),
}

impl Archive {
    pub fn new(disk: Arc<dyn Disk>, cache_bytes: usize) -> Self {
        Self {
            disk,
            generations: RefCell::default(),
            unwritten: RefCell::default(),
            files: LruCache::new(OPEN_RUNS_MAX).into(),
            pages: LruCache::new(cache_bytes.div_ceil(PAGE_BYTES)).into(),
            rebuilding: Default::default(),
        }
    }

    pub fn restore(&self, generations: &[Generation]) {
        self.generations.replace(generations.to_vec());
    }

    /// The number that the next generation gets.
    pub fn next_generation(&self) -> u32 {
        self.generations.borrow().len() as u32
    }

    /// Adds a generation with this shard's part of it, which can be searched at once. Returns its write.
    pub fn add(
        self: &Rc<Self>,
        generation: Generation,
        part: usize,
        queues: &[(QueueId, Vec<Entry>)],
    ) -> impl Future<Output = Result<()>> + use<> {
        let (run, archive) = (RunId { generation: self.next_generation(), part }, self.clone());
        self.generations.borrow_mut().push(generation);
        let bytes = run::encode(generation.seed(part), queues);
        self.unwritten.borrow_mut().insert(run, bytes.clone());
        async move {
            archive.disk.publish(FOLDER, &generation.file_name(part), &bytes, 0).await?;
            archive.unwritten.borrow_mut().remove(&run);
            Ok(())
        }
    }

    /// The entries from `target` on, which lies in one of `generations`, and the segment that they are in.
    pub async fn find(
        &self,
        queue: QueueId,
        target: Target,
        extent: Extent,
        generations: RangeInclusive<u32>,
    ) -> Result<(Segment, Vec<Entry>)> {
        let mut candidates: Vec<u32> = generations.clone().collect();
        let mut earliest = None;
        while let Some(&number) = candidates.get(candidates.len() / 2) {
            let (middle, generation) = (candidates.len() / 2, self.generation(number));
            let run = RunId { generation: number, part: owner(queue, generation.shards as usize) };
            match self.probe_or_rebuild(run, queue, target, extent).await? {
                Probe::Nothing => _ = candidates.remove(middle),
                Probe::OnlyEarlier => _ = candidates.drain(..=middle),
                Probe::Found(entries) => {
                    let exact = matches!(target, Target::Offset(offset) if entries[0].first_offset <= offset);
                    candidates.truncate(if exact { 0 } else { middle });
                    earliest = Some((generation.start.segment, entries));
                }
            }
        }
        earliest.ok_or_else(|| self.damaged(RunId { generation: *generations.start(), part: 0 }, 0))
    }

    fn generation(&self, number: u32) -> Generation {
        self.generations.borrow()[number as usize]
    }

    fn name(&self, run: RunId) -> String {
        format!("{FOLDER}/{}", self.generation(run.generation).file_name(run.part))
    }

    fn damaged(&self, run: RunId, page: usize) -> StoreError {
        let (path, byte) = (self.disk.path(&self.name(run)), (page * PAGE_BYTES) as u64);
        StoreError::Corrupt { path, byte, damage: Damage::IndexPage }
    }

    async fn probe_or_rebuild(
        &self,
        run: RunId,
        queue: QueueId,
        target: Target,
        extent: Extent,
    ) -> Result<Probe> {
        if let Ok(probe) = self.probe(run, queue, target, extent).await {
            return Ok(probe);
        }
        let _alone = self.rebuilding.lock().await;
        // Another reader or shard may have rebuilt it meanwhile.
        self.forget(run);
        match self.probe(run, queue, target, extent).await {
            Ok(probe) => return Ok(probe),
            Err(cause) => tracing::warn!("rebuilding an index run from the log: {cause}"),
        }
        self.rebuild(run).await?;
        self.forget(run);
        self.probe(run, queue, target, extent).await
    }

    fn forget(&self, run: RunId) {
        self.files.borrow_mut().remove(&run);
        self.pages.borrow_mut().retain(|(cached, _), _| *cached != run);
    }

    async fn probe(&self, run: RunId, queue: QueueId, target: Target, mut extent: Extent) -> Result<Probe> {
        let mut held = (0, self.page(run, 0).await?);
        let count = held.1.run_entries;
        let mut entry_at = async |slot: usize| {
            if held.0 != slot / PAGE_ENTRIES {
                held = (slot / PAGE_ENTRIES, self.page(run, slot / PAGE_ENTRIES).await?);
            }
            // A rebuilt run also lists deleted topics, so its pages do not mix with the original's.
            if held.1.run_entries == count {
                Ok(held.1.entry(slot % PAGE_ENTRIES))
            } else {
                Err(self.damaged(run, held.0))
            }
        };
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            let (found, entry) = entry_at(middle).await?;
            if found < queue || (found == queue && target.is_after_entry(&entry)) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        let mut entries = Vec::new();
        for slot in low..count {
            let (found, entry) = entry_at(slot).await?;
            entries.extend((found == queue).then_some(entry));
            if found != queue || !extent.take(&entry) {
                break;
            }
        }
        Ok(if !entries.is_empty() {
            Probe::Found(entries)
        } else if low > 0 && entry_at(low - 1).await?.0 == queue {
            Probe::OnlyEarlier
        } else {
            Probe::Nothing
        })
    }

    async fn page(&self, run: RunId, number: usize) -> Result<Page> {
        if let Some(page) = self.pages.borrow_mut().get(&(run, number)) {
            return Ok(page.clone());
        }
        let offset = number * PAGE_BYTES;
        let unwritten =
            self.unwritten.borrow().get(&run).map(|run| Bytes::copy_from_slice(&run[offset..][..PAGE_BYTES]));
        let bytes = match unwritten {
            Some(bytes) => bytes,
            None => self.file(run).await?.read(offset as u64, PAGE_BYTES).await?,
        };
        let seed = self.generation(run.generation).seed(run.part);
        let page = Page::check(seed, number, bytes).ok_or_else(|| self.damaged(run, number))?;
        self.pages.borrow_mut().insert((run, number), page.clone());
        Ok(page)
    }

    async fn file(&self, run: RunId) -> Result<Rc<dyn File>> {
        if let Some(file) = self.files.borrow_mut().get(&run) {
            return Ok(file.clone());
        }
        let file = self.disk.open(&self.name(run), Access::Read).await?;
        self.files.borrow_mut().insert(run, file.clone());
        Ok(file)
    }

    async fn rebuild(&self, run: RunId) -> Result<()> {
        let generation = self.generation(run.generation);
        let mut queues = BTreeMap::<QueueId, Vec<Entry>>::new();
        let mut scanner = Scanner::open(&*self.disk, generation.start).await?;
        while scanner.tip().position < generation.end.position {
            let records = match scanner.next().await? {
                Scanned::Frame(FrameKind::SegmentEnd, _) => break,
                Scanned::Frame(_, records) => records,
                Scanned::End { position, damage } => {
                    return Err(generation.start.segment.corrupt(&*self.disk, position, damage));
                }
            };
            for (position, record) in records.iter() {
                if let Fact::Messages(stamp) = &record.fact
                    && owner(stamp.queue, generation.shards as usize) == run.part
                {
                    queues.entry(stamp.queue).or_default().push(Entry::new(stamp, position, record.size()));
                }
            }
        }
        let bytes = run::encode(generation.seed(run.part), &Vec::from_iter(queues));
        self.disk.publish(FOLDER, &generation.file_name(run.part), &bytes, 0).await
    }
}
