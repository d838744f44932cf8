//! Reading the records of a part of the log that is known to be durable, whole or thinned, checking every byte.

use super::thin::{ThinFile, Unchecked};
use super::{FrameKind, LogFile, LogId, Scanned, Scanner};
use crate::store::Result;
use crate::store::disk::Disk;
use crate::store::record::Records;
use std::ops::Range;

pub struct Walk<'a> {
    disk: &'a dyn Disk,
    file: LogFile,
    positions: Range<u64>,
    source: Source,
}

enum Source {
    Whole(Scanner),
    /// With the number of the next chunk, and the rest of the last.
    Thin(ThinFile, usize, std::vec::IntoIter<Unchecked>),
}

impl<'a> Walk<'a> {
    /// Over those of `positions` that are in `file`. They start and end between records, and in a whole segment between frames.
    pub async fn open(disk: &'a dyn Disk, log: LogId, file: LogFile, positions: Range<u64>) -> Result<Self> {
        let source = match file.whole() {
            Some(segment) => {
                let start = positions.start.max(segment.first_frame());
                Source::Whole(Scanner::open_at(disk, log, segment, start).await?)
            }
            None => {
                let thin = ThinFile::open(disk, file.base..file.end).await?;
                let first = thin.chunk_of(positions.start).unwrap_or(0);
                Source::Thin(thin, first, Vec::new().into_iter())
            }
        };
        Ok(Self { disk, file, positions, source })
    }

    /// The next records, and a position before them from which another walk could start.
    pub async fn next(&mut self) -> Result<Option<(u64, Records)>> {
        let (disk, file, positions) = (self.disk, self.file, &self.positions);
        match &mut self.source {
            Source::Whole(scanner) if scanner.tip().position >= positions.end => Ok(None),
            Source::Whole(scanner) => match (scanner.tip().position, scanner.next().await?) {
                (_, Scanned::Frame(FrameKind::SegmentEnd, _)) => Ok(None),
                (start, Scanned::Frame(_, records)) => Ok(Some((start, records))),
                (_, Scanned::End { position, damage }) => {
                    Err(file.corrupt(disk, position - file.base, damage))
                }
            },
            Source::Thin(thin, number, rest) => loop {
                let Some((records, byte)) = rest.next() else {
                    if *number == thin.chunk_count() {
                        return Ok(None);
                    }
                    (*rest, *number) = (thin.read(disk, *number).await?.into_iter(), *number + 1);
                    continue;
                };
                if records.position >= positions.end {
                    return Ok(None);
                }
                records.check(|_| ()).map_err(|(at, damage)| file.corrupt(disk, byte + at as u64, damage))?;
                let [start, end] = [positions.start, positions.end].map(|position| {
                    position.saturating_sub(records.position).min(records.bytes.len() as u64) as usize
                });
                if start < end {
                    return Ok(Some((records.position + start as u64, records.slice(start..end))));
                }
            },
        }
    }
}
