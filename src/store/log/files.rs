//! One core's open files of the log, and reading spans from either kind.

use super::spans::{LOAD_BYTES_MAX, LOAD_SPANS_MAX, Span, plan};
use super::thin::ThinFile;
use super::{Layout, LogFile};
use crate::store::disk::{Access, BLOCK_BYTES, Disk, File, round_up};
use crate::store::record::{MESSAGES_MAX, Record, Spot};
use crate::store::{Damage, Result, StoreError};
use futures_util::future::try_join_all;
use hashlink::LruCache;
use std::{cell::RefCell, ops::Range, rc::Rc, sync::Arc};

const OPEN_FILES_MAX: usize = 16;

pub struct LogFiles {
    disk: Arc<dyn Disk>,
    layout: Arc<Layout>,
    open: RefCell<LruCache<LogFile, Open>>,
}

#[derive(Clone)]
enum Open {
    Whole(Rc<dyn File>),
    Thin(Rc<ThinFile>),
}

impl LogFiles {
    pub fn new(disk: Arc<dyn Disk>, layout: Arc<Layout>) -> Self {
        Self { disk, layout, open: LruCache::new(OPEN_FILES_MAX).into() }
    }

    /// Closes the files that thinning has replaced, whose space comes back only then.
    pub fn close_replaced(&self) {
        self.open.borrow_mut().retain(|file, _| self.is_current(*file));
    }

    fn is_current(&self, file: LogFile) -> bool {
        self.layout.file_at(file.base) == Some(file)
    }

    async fn open(&self, position: u64) -> Result<(LogFile, Open)> {
        let open = async |file: LogFile| {
            if let Some(open) = self.open.borrow_mut().get(&file) {
                return Ok((file, open.clone()));
            }
            let open = match file.whole() {
                Some(_) => Open::Whole(self.disk.open(&file.name(), Access::Read).await?),
                None => Open::Thin(ThinFile::open(&*self.disk, file.base..file.end).await?.into()),
            };
            if self.is_current(file) {
                self.open.borrow_mut().insert(file, open.clone());
            }
            Ok((file, open))
        };
        self.layout.open(position, open).await
    }

    /// Reads the first of `spots`, which are in log order, and as many more as is sensible at once.
    pub async fn load(&self, spots: &[Spot]) -> Result<Vec<Span>> {
        let Some(first) = spots.first() else { return Ok(Vec::new()) };
        let (file, open) = self.open(first.position).await?;
        let spots = &spots[..spots.partition_point(|spot| spot.position < file.end)];
        match open {
            Open::Whole(whole) => {
                try_join_all(plan(spots).into_iter().map(|range| read_span(file, &*whole, range))).await
            }
            Open::Thin(thin) => {
                let mut chunks = Vec::from_iter(spots.iter().filter_map(|spot| thin.chunk_of(spot.position)));
                chunks.dedup();
                let mut bytes = 0;
                let fitting = chunks.into_iter().take(LOAD_SPANS_MAX).take_while(|chunk| {
                    let Range { start, end } = thin.bytes_of(*chunk);
                    bytes += end - start;
                    bytes - (end - start) < LOAD_BYTES_MAX
                });
                let chunks = try_join_all(fitting.map(|chunk| thin.read(&*self.disk, chunk))).await?;
                Ok(chunks.into_iter().flatten().map(|(it, _)| Span::new(it.position, it.bytes)).collect())
            }
        }
    }

    /// The error for the record at `position`, which has `damage` or else was not there.
    pub async fn fault(&self, position: u64, damage: Option<Damage>) -> StoreError {
        match (self.open(position).await, damage) {
            (Ok((file, Open::Whole(_))), _) => {
                file.corrupt(&*self.disk, position - file.base, damage.unwrap_or(Damage::Shortened))
            }
            (Ok((file, Open::Thin(thin))), Some(damage)) => {
                let byte = thin.chunk_of(position).map_or(0, |chunk| thin.bytes_of(chunk).start);
                file.corrupt(&*self.disk, byte, damage)
            }
            (Ok((_, Open::Thin(_))), None) => StoreError::Expired { position },
            (Err(cause), _) => cause,
        }
    }

    /// Where the record with the message at `position` may be, nearest first. The position need not be sound.
    pub async fn spots_that_may_number(&self, position: u64) -> Result<Vec<Spot>> {
        let Some(file) = self.layout.file_at(position).filter(|it| position >= it.base + BLOCK_BYTES as u64)
        else {
            return Ok(Vec::new());
        };
        let (start, end) = (position - MESSAGES_MAX, file.end.min(position + BLOCK_BYTES as u64));
        // A record is longer than its count of messages, so in a thinned file it starts in the chunk of `position`.
        let spans = match self.open(position).await? {
            (file, Open::Whole(whole)) => {
                vec![read_span(file, &*whole, start - start % BLOCK_BYTES as u64..end).await?]
            }
            (_, Open::Thin(_)) => self.load(&[Spot { position, size: 0 }]).await?,
        };
        let Some(span) = spans.iter().find(|span| span.from(position).is_some()) else {
            return Ok(Vec::new());
        };
        let spots = (start..=position).rev().filter_map(|at| {
            let spot = Spot { position: at, size: Record::apparent_size(span.from(at)?, position - at)? };
            (spot.end() <= file.end).then_some(spot)
        });
        Ok(spots.collect())
    }
}

/// `range` starts on a block.
async fn read_span(file: LogFile, whole: &dyn File, range: Range<u64>) -> Result<Span> {
    let bytes = whole.read(range.start - file.base, round_up((range.end - range.start) as usize));
    Ok(Span::new(range.start, bytes.await?))
}
