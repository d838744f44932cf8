//! The runs on disk: writing them, reading their rows, and rebuilding them from the log.

use super::run::{self, PAGE_BYTES, Page, Seed, page_rows};
use super::{FOLDER, Row, owner, rows::KINDS};
use crate::model::codec::{Encode, encoded};
use crate::store::disk::{Access, Disk, File};
use crate::store::log::{FrameKind, Scanned, Scanner, Segment, Tip};
use crate::store::record::Spot;
use crate::store::{Damage, Result, StoreError, checkpoint};
use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use hashlink::LruCache;
use std::{cell::RefCell, marker::PhantomData, rc::Rc, sync::Arc};

const OPEN_RUNS_MAX: usize = 32;

encoded! {
    /// The log between two checkpoints, within one segment. Each shard of the time wrote runs for it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Generation {
        pub start: Tip,
        pub end: Tip,
        pub shards: u32,
    }

    /// One shard's part of a generation. It has the records of the queues that the shard owned.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct RunId {
        pub generation: u32,
        pub part: u32,
    }
}

/// A run, and its kind.
type FileId = (RunId, &'static str);

impl Generation {
    fn file_name(&self, part: u32, kind: &str) -> String {
        format!("{:020}-{:020}-{part}of{}.{kind}", self.start.position, self.end.position, self.shards)
    }

    fn seed(&self, part: u32, kind: &str) -> Seed {
        Seed(crc32fast::hash(&((*self, part), kind.to_owned()).encoded()))
    }
}

/// Removes the files that no generation names: those of a checkpoint that was never published.
pub async fn remove_strays(disk: &dyn Disk, generations: &[Generation]) -> Result<()> {
    let parts = generations.iter().flat_map(|it| (0..it.shards).map(move |part| (it, part)));
    let names = parts.flat_map(|(it, part)| KINDS.map(|kind| it.file_name(part, kind)));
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
    unwritten: RefCell<HashMap<FileId, Bytes>>,
    files: RefCell<LruCache<FileId, Rc<dyn File>>>,
    pages: RefCell<LruCache<(FileId, usize), Page>>,
    /// One rebuild at a time, so that readers of one damaged run do not each scan the log.
    rebuilding: futures_util::lock::Mutex<()>,
}

/// The rows of one run.
pub struct Rows<'a, R> {
    archive: &'a Archive,
    file: FileId,
    /// The page last used, with its number.
    held: (usize, Page),
    kind: PhantomData<R>,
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

    pub fn extend(&self, generations: &[Generation]) {
        self.generations.borrow_mut().extend(generations);
    }

    /// The number that the next generation gets.
    pub fn next_generation(&self) -> u32 {
        self.generations.borrow().len() as u32
    }

    pub fn generation(&self, number: u32) -> Generation {
        self.generations.borrow()[number as usize]
    }

    /// The segment that holds `position`, unless that is in the open generation.
    pub fn segment_of(&self, position: u64) -> Option<Segment> {
        let generations = self.generations.borrow();
        Some(generations.get(generations.partition_point(|it| it.end.position <= position))?.start.segment)
    }

    /// Adds a run of a known generation, which this shard can read at once. Returns its write.
    pub fn add<R: Row>(
        self: &Rc<Self>,
        run: RunId,
        rows: Vec<R>,
    ) -> impl Future<Output = Result<()>> + use<R> {
        let (file, bytes, archive) = ((run, R::KIND), self.encode(run, rows), self.clone());
        self.unwritten.borrow_mut().insert(file, bytes.clone());
        async move {
            archive.disk.publish(FOLDER, &archive.file_name(file), &bytes, 0).await?;
            archive.unwritten.borrow_mut().remove(&file);
            Ok(())
        }
    }

    /// What `look` finds in a run. If the run cannot be read, it is rebuilt and `look` starts again.
    pub async fn read<R: Row, T>(&self, run: RunId, look: impl AsyncFn(Rows<R>) -> Result<T>) -> Result<T> {
        let file = (run, R::KIND);
        let attempt = async || {
            let held = (0, self.page(file, 0).await?);
            look(Rows { archive: self, file, held, kind: PhantomData }).await
        };
        if let Ok(found) = attempt().await {
            return Ok(found);
        }
        let _alone = self.rebuilding.lock().await;
        // Another reader or shard may have rebuilt it meanwhile.
        self.forget(file);
        match attempt().await {
            Ok(found) => return Ok(found),
            Err(cause) => tracing::warn!("rebuilding an index run from the log: {cause}"),
        }
        self.rebuild::<R>(run).await?;
        self.forget(file);
        attempt().await
    }

    fn encode<R: Row>(&self, run: RunId, mut rows: Vec<R>) -> Bytes {
        R::sort(&mut rows);
        run::encode(self.generation(run.generation).seed(run.part, R::KIND), &rows)
    }

    fn file_name(&self, (run, kind): FileId) -> String {
        self.generation(run.generation).file_name(run.part, kind)
    }

    pub(super) fn damaged(&self, file: FileId, page: usize) -> StoreError {
        let path = self.disk.path(&format!("{FOLDER}/{}", self.file_name(file)));
        StoreError::Corrupt { path, byte: (page * PAGE_BYTES) as u64, damage: Damage::IndexPage }
    }

    fn forget(&self, file: FileId) {
        self.files.borrow_mut().remove(&file);
        self.pages.borrow_mut().retain(|(cached, _), _| *cached != file);
    }

    async fn page(&self, file @ (run, kind): FileId, number: usize) -> Result<Page> {
        if let Some(page) = self.pages.borrow_mut().get(&(file, number)) {
            return Ok(page.clone());
        }
        let offset = number * PAGE_BYTES;
        let unwritten = self
            .unwritten
            .borrow()
            .get(&file)
            .map(|run| Bytes::copy_from_slice(&run[offset..][..PAGE_BYTES]));
        let bytes = match unwritten {
            Some(bytes) => bytes,
            None => self.open(file).await?.read(offset as u64, PAGE_BYTES).await?,
        };
        let seed = self.generation(run.generation).seed(run.part, kind);
        let page = Page::check(seed, number, bytes).ok_or_else(|| self.damaged(file, number))?;
        self.pages.borrow_mut().insert((file, number), page.clone());
        Ok(page)
    }

    async fn open(&self, file: FileId) -> Result<Rc<dyn File>> {
        if let Some(open) = self.files.borrow_mut().get(&file) {
            return Ok(open.clone());
        }
        let open = self.disk.open(&format!("{FOLDER}/{}", self.file_name(file)), Access::Read).await?;
        self.files.borrow_mut().insert(file, open.clone());
        Ok(open)
    }

    async fn rebuild<R: Row>(&self, run: RunId) -> Result<()> {
        let (generation, mut rows) = (self.generation(run.generation), Vec::new());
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
                let part = record.fact.contents().map(|it| owner(it.queue, generation.shards as usize));
                if part == Some(run.part as usize) {
                    R::index(&record.fact, Spot { position, size: record.size() as u32 }, &mut rows);
                }
            }
        }
        self.disk.publish(FOLDER, &self.file_name((run, R::KIND)), &self.encode(run, rows), 0).await
    }
}

impl<R: Row> Rows<'_, R> {
    pub fn count(&self) -> usize {
        self.held.1.run_rows
    }

    pub async fn get(&mut self, slot: usize) -> Result<R> {
        let (number, count) = (slot / page_rows::<R>(), self.count());
        if self.held.0 != number && slot < count {
            self.held = (number, self.archive.page(self.file, number).await?);
        }
        // A rebuilt run may also list deleted topics, so its pages do not mix with the original's.
        if slot >= count || self.count() != count {
            return Err(self.archive.damaged(self.file, number));
        }
        Ok(self.held.1.row(slot % page_rows::<R>()))
    }

    /// The first slot whose row is not `before`. All that are must come first.
    pub async fn partition_point(&mut self, before: impl Fn(R) -> bool) -> Result<usize> {
        let (mut low, mut high) = (0, self.count());
        while low < high {
            let middle = low.midpoint(high);
            if before(self.get(middle).await?) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }
}
