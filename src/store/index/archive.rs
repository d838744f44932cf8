//! The runs on disk: writing them, reading their rows, and rebuilding them from the log.

use super::run::{self, PAGE_BYTES, Page, Seed, page_rows};
use super::{FOLDER, Row, Runs, owner, rows::KINDS};
use crate::hashing::{HashMap, HashSet};
use crate::model::codec::{Encode, encoded};
use crate::store::disk::{Access, Disk, File};
use crate::store::log::{Layout, LogId, Walk};
use crate::store::record::Spot;
use crate::store::{Damage, Result, StoreError, checkpoint};
use bytes::Bytes;
use hashlink::LruCache;
use std::{cell::RefCell, marker::PhantomData, ops::RangeInclusive, rc::Rc, sync::Arc};

const OPEN_RUNS_MAX: usize = 32;

encoded! {
    /// The log between two checkpoints, within one file. Each shard of the time wrote runs for it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Generation {
        pub number: u32,
        pub start: u64,
        pub end: u64,
        pub shards: u32,
        pub log: LogId,
        /// Of the frame that it ends with, so that the runs of frames that were cut cannot pass for its own.
        pub checksum: u32,
    }

    /// One shard's part of a generation. It has the records of the queues that the shard owned.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct RunId {
        pub generation: u32,
        pub part: u32,
    }
}

/// A run, and its kind.
pub type FileId = (RunId, &'static str);

impl Generation {
    pub fn runs(&self) -> impl Iterator<Item = RunId> + use<> {
        let generation = self.number;
        (0..self.shards).map(move |part| RunId { generation, part })
    }

    /// Every file that it may have.
    pub fn file_names(&self) -> impl Iterator<Item = String> {
        (0..self.shards).flat_map(|part| KINDS.map(|kind| self.file_name(part, kind)))
    }

    pub fn file_name(&self, part: u32, kind: &str) -> String {
        format!("{:020}-{:020}-{part}of{}.{kind}", self.start, self.end, self.shards)
    }

    /// Passes on the rows of a run's file, up to any damaged page, and returns the byte where that starts.
    pub fn read_run<R: Row>(&self, part: u32, run: &Bytes, mut seen: impl FnMut(R)) -> Option<u64> {
        for (number, start) in (0..=run.len()).step_by(PAGE_BYTES).enumerate() {
            let bytes = run.slice(start..run.len().min(start + PAGE_BYTES));
            let Some(page) = Page::check::<R>(self.seed(part, R::KIND), number, bytes) else {
                return Some(start as u64);
            };
            let rest = page.run_rows.saturating_sub(number * page_rows::<R>());
            (0..rest.min(page_rows::<R>())).for_each(|slot| seen(page.row(slot)));
            if rest <= page_rows::<R>() {
                break;
            }
        }
        None
    }

    fn seed(&self, part: u32, kind: &str) -> Seed {
        Seed(crc32fast::hash(&((*self, part), kind.to_owned()).encoded()))
    }
}

/// Removes the files that no generation names: those of a checkpoint that was never published.
pub async fn remove_strays(
    disk: &dyn Disk,
    generations: &[Generation],
    keeps_checkpoint: bool,
) -> Result<()> {
    let names = generations.iter().flat_map(Generation::file_names);
    let known: HashSet<String> =
        names.chain(keeps_checkpoint.then(|| checkpoint::FILE_NAME.into())).collect();
    for stray in disk.list(FOLDER).await?.iter().filter(|name| !known.contains(*name)) {
        disk.remove(&format!("{FOLDER}/{stray}")).await?;
    }
    Ok(())
}

/// One shard's access to every run.
pub struct Archive {
    disk: Arc<dyn Disk>,
    layout: Arc<Layout>,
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
    generation: Generation,
    file: FileId,
    /// The page last used, with its number.
    held: (usize, Page),
    kind: PhantomData<R>,
}

impl Archive {
    pub fn new(disk: Arc<dyn Disk>, layout: Arc<Layout>, cache_bytes: usize) -> Self {
        Self {
            disk,
            layout,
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

    /// Lets go of what it has of the runs of `thinned` generations, and forgets the `emptied` ones. Both are sorted.
    pub fn note_thinned(&self, thinned: &[u32], emptied: &[u32]) {
        self.generations.borrow_mut().retain(|it| emptied.binary_search(&it.number).is_err());
        self.forget(|(run, _)| [thinned, emptied].iter().any(|it| it.binary_search(&run.generation).is_ok()));
    }

    /// The generation, unless thinning has left nothing of it.
    pub fn generation(&self, number: u32) -> Option<Generation> {
        self.generations(number..=number).pop()
    }

    /// Those that are left of these generations, in order.
    pub fn generations(&self, numbers: RangeInclusive<u32>) -> Vec<Generation> {
        let all = self.generations.borrow();
        let from = all[all.partition_point(|it| it.number < *numbers.start())..].iter();
        from.take_while(|it| it.number <= *numbers.end()).copied().collect()
    }

    /// Adds one shard's runs of a generation, which this shard can read at once. Returns the files to [`Self::write`].
    pub fn add(
        &self,
        generation: Generation,
        part: u32,
        Runs { queues, keys, parked, once }: Runs,
    ) -> Vec<FileId> {
        let mut files = vec![encode(generation, part, queues), encode(generation, part, keys)];
        // The state names the ones that it needs of these.
        files.extend((!parked.is_empty()).then(|| encode(generation, part, parked)));
        files.extend((!once.is_empty()).then(|| encode(generation, part, once)));
        let ids = files.iter().map(|(file, _)| *file).collect();
        self.unwritten.borrow_mut().extend(files);
        ids
    }

    /// Writes a run that has been added. After a failure, it can be written again.
    pub async fn write(&self, generation: Generation, file @ (run, kind): FileId) -> Result<()> {
        let Some(bytes) = self.unwritten.borrow().get(&file).cloned() else { return Ok(()) };
        self.disk.publish(FOLDER, &generation.file_name(run.part, kind), &bytes, 0).await?;
        self.unwritten.borrow_mut().remove(&file);
        Ok(())
    }

    /// Gives up the runs that have been added and not written.
    pub fn forget_unwritten(&self) {
        self.unwritten.take();
    }

    /// What `look` finds in a run, or `None` if its generation is gone. If the run cannot be read, it is rebuilt
    /// and `look` starts again.
    pub async fn read<R: Row, T>(
        &self,
        run: RunId,
        look: impl AsyncFn(Rows<R>) -> Result<T>,
    ) -> Result<Option<T>> {
        let file = (run, R::KIND);
        let attempt = async || {
            let Some(generation) = self.generation(run.generation) else { return Ok(None) };
            let held = (0, self.page::<R>(generation, run, 0).await?);
            look(Rows { archive: self, generation, file, held, kind: PhantomData }).await.map(Some)
        };
        if let Ok(found) = attempt().await {
            return Ok(found);
        }
        let _alone = self.rebuilding.lock().await;
        // Another reader or shard may have rebuilt it meanwhile, or thinning may have.
        self.forget(|other| other == file);
        match attempt().await {
            Ok(found) => return Ok(found),
            Err(cause) => tracing::warn!("rebuilding an index run from the log: {cause}"),
        }
        if let Some(generation) = self.generation(run.generation) {
            let (_, bytes) = encode(generation, run.part, self.rows_in_log::<R>(generation, run.part).await?);
            self.unwritten.borrow_mut().insert(file, bytes);
            // With no room for it, it is read from memory.
            self.write(generation, file).await.or_else(StoreError::unless_no_space)?;
        }
        self.forget(|other| other == file);
        attempt().await
    }

    pub(super) fn damaged(&self, generation: Generation, (run, kind): FileId, page: usize) -> StoreError {
        let path = self.disk.path(&format!("{FOLDER}/{}", generation.file_name(run.part, kind)));
        StoreError::Corrupt { path, byte: (page * PAGE_BYTES) as u64, damage: Damage::IndexPage }
    }

    fn forget(&self, is_stale: impl Fn(FileId) -> bool) {
        self.files.borrow_mut().retain(|file, _| !is_stale(*file));
        self.pages.borrow_mut().retain(|(file, _), _| !is_stale(*file));
    }

    async fn page<R: Row>(&self, generation: Generation, run: RunId, number: usize) -> Result<Page> {
        let (file, offset) = ((run, R::KIND), number * PAGE_BYTES);
        if let Some(page) = self.pages.borrow_mut().get(&(file, number)) {
            return Ok(page.clone());
        }
        let page_of = |run: &Bytes| run.chunks(PAGE_BYTES).nth(number).map(Bytes::copy_from_slice);
        let unwritten = self.unwritten.borrow().get(&file).map(page_of);
        let bytes = match unwritten {
            Some(bytes) => bytes.unwrap_or_default(),
            None => self.open(generation, file).await?.read(offset as u64, PAGE_BYTES).await?,
        };
        let page = Page::check::<R>(generation.seed(run.part, R::KIND), number, bytes);
        let page = page.ok_or_else(|| self.damaged(generation, file, number))?;
        self.pages.borrow_mut().insert((file, number), page.clone());
        Ok(page)
    }

    async fn open(&self, generation: Generation, file @ (run, kind): FileId) -> Result<Rc<dyn File>> {
        if let Some(open) = self.files.borrow_mut().get(&file) {
            return Ok(open.clone());
        }
        let name = format!("{FOLDER}/{}", generation.file_name(run.part, kind));
        let open = self.disk.open(&name, Access::Read).await?;
        self.files.borrow_mut().insert(file, open.clone());
        Ok(open)
    }

    async fn rows_in_log<R: Row>(&self, generation: Generation, part: u32) -> Result<Vec<R>> {
        let (Generation { start, end, shards, log, .. }, mut rows) = (generation, Vec::new());
        let mut walk = self
            .layout
            .open(start, async |file| Walk::open(&*self.disk, log, file, start..end).await)
            .await?;
        while let Some((_, records)) = walk.next().await? {
            for (position, record) in records.iter() {
                if record
                    .fact
                    .indexed_queue()
                    .is_some_and(|queue| owner(queue, shards as usize) == part as usize)
                {
                    R::index(&record.fact, Spot { position, size: record.size() as u32 }, &mut rows);
                }
            }
        }
        Ok(rows)
    }
}

fn encode<R: Row>(generation: Generation, part: u32, mut rows: Vec<R>) -> (FileId, Bytes) {
    R::sort(&mut rows);
    let run = RunId { generation: generation.number, part };
    ((run, R::KIND), run::encode(generation.seed(part, R::KIND), &rows))
}

impl<R: Row> Rows<'_, R> {
    pub fn count(&self) -> usize {
        self.held.1.run_rows
    }

    pub async fn get(&mut self, slot: usize) -> Result<R> {
        let (number, count) = (slot / page_rows::<R>(), self.count());
        if self.held.0 != number && slot < count {
            self.held = (number, self.archive.page::<R>(self.generation, self.file.0, number).await?);
        }
        // A rebuilt run may list more or less, so its pages do not mix with the original's.
        if slot >= count || self.count() != count {
            return Err(self.archive.damaged(self.generation, self.file, number));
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
