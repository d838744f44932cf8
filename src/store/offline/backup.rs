//! Copying a log while its broker appends to it and thins it.
//!
//! It rests on three things. A closed file never changes. An older version of a file has all that its thinned
//! successor has. And a snapshot that is read after a thinned file was opened is late enough for that file.

use super::STEP_BYTES;
use crate::store::disk::{Access, Disk, File, round_up};
use crate::store::log::{
    self, FrameKind, Log, LogFile, LogId, Scanned, Scanner, Segment, Snapshot, ThinFile,
};
use crate::store::{Damage, Result, StoreError};
use bytes::Bytes;
use rustix::{fs::FallocateFlags, io::Errno};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{fs, sync::Arc};

/// What the copy's log is called until it is whole. A broker refuses a directory that has it.
const UNFINISHED_FOLDER: &str = "unfinished-backup";
/// How often in a row a file may be gone by the time that it is opened.
const ATTEMPTS_MAX: usize = 20;

/// What a copy has.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Copied {
    /// The files of the log.
    pub files: u64,
    /// What they take.
    pub bytes: u64,
    /// The log position at which it ends.
    pub position: u64,
}

struct Backup {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    /// What has been copied, with no gap.
    files: Vec<LogFile>,
    id: Option<LogId>,
    /// Frames are wanted from every segment that starts at or before this position.
    goal: u64,
    /// The snapshot that the thinned files so far rest on: its position, and its file.
    snapshot: Option<(u64, Bytes)>,
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |cause| StoreError::Io { action, path: path.to_owned(), cause }
}

fn sync(path: &Path) -> Result<()> {
    fs::File::open(path).and_then(|folder| folder.sync_all()).map_err(failed("sync", path))
}

/// The first position of the log's last file, if `disk` has a log.
pub async fn last_base(disk: &dyn Disk) -> Result<Option<u64>> {
    if !disk.list("").await?.iter().any(|entry| entry == log::FOLDER) {
        return Ok(None);
    }
    Ok(log::current(&disk.list(log::FOLDER).await?).last().map(|(base, _)| *base))
}

/// Copies the log, at least to the end of the segment at `last_base`, into the empty directory `to`.
///
/// The copy is written through the page cache, so that any file system can take it.
pub async fn copy(disk: Arc<dyn Disk>, last_base: u64, to: &Path) -> Result<Copied> {
    let folder = to.join(UNFINISHED_FOLDER);
    fs::DirBuilder::new().mode(0o700).create(&folder).map_err(failed("create", &folder))?;
    let mut backup = Backup { disk, folder, files: Vec::new(), id: None, goal: last_base, snapshot: None };
    let position = backup.copy_files().await.inspect_err(|_| _ = fs::remove_dir_all(&backup.folder))?;
    fs::rename(&backup.folder, to.join(log::FOLDER)).map_err(failed("rename", &backup.folder))?;
    sync(to)?;
    let (files, bytes) = (backup.files.len() as u64, backup.files.iter().map(|file| file.bytes).sum());
    Ok(Copied { files, bytes, position })
}

impl Backup {
    /// Returns the position at which the copy ends.
    async fn copy_files(&mut self) -> Result<u64> {
        let (mut names, mut attempts) = (Vec::new(), 0);
        let end = loop {
            match self.copy_next(&names).await {
                Ok(Some(end)) => break end,
                Ok(None) => attempts = 0,
                Err(cause) if may_have_moved(&cause) && attempts < ATTEMPTS_MAX => {
                    (names, attempts) = (log::current(&self.disk.list(log::FOLDER).await?), attempts + 1);
                }
                Err(cause) => return Err(cause),
            }
        };
        if let Some((_, bytes)) = &self.snapshot {
            let (mut file, path) = self.create(log::SNAPSHOT_FILE_NAME)?;
            file.write_all(bytes).and_then(|()| file.sync_all()).map_err(failed("write", &path))?;
        }
        sync(&self.folder).map(|()| end)
    }

    /// Copies the file among `names` that has the next position. Returns where the copy ends, if it does in that.
    async fn copy_next(&mut self, names: &[(u64, Option<u64>)]) -> Result<Option<u64>> {
        let (disk, next) = (self.disk.clone(), self.files.last().map_or(0, |last| last.end));
        let after = names.partition_point(|(base, _)| *base <= next);
        match names[..after].last() {
            Some(&(base, Some(end))) if end > next => {
                let thin = ThinFile::open(&*disk, base..end).await?;
                let thinned_at = thin.file.thinned_at.unwrap_or(0);
                if self.snapshot.as_ref().is_none_or(|(position, _)| *position < thinned_at) {
                    let snapshot = Snapshot::read(&*disk, thin.log, thinned_at).await?;
                    self.goal = self.goal.max(snapshot.tip.position);
                    self.snapshot = Some((snapshot.tip.position, snapshot.file_content()));
                }
                self.copy_file(thin.log, thin.file, thin.handle(), thin.file.bytes).await.map(|()| None)
            }
            Some(&(base, None)) if base == next => {
                let (log, segment) = Segment::inspect(&*disk, base).await?;
                let source = disk.open(&segment.name(), Access::Read).await?;
                // Only the last file can be a spare, so all before the last two are closed.
                let end = match names.len() - after {
                    _ if base > self.goal => Some(segment.first_frame()),
                    2.. => None,
                    _ => self.end_of_chain(log, segment, after < names.len()).await?,
                };
                let length = end.map_or(segment.size, |end| end - base);
                self.copy_file(log, segment.into(), &*source, length).await.map(|()| end)
            }
            _ => Err(StoreError::MissingSegment { path: disk.path(&Segment { base: next, size: 0 }.name()) }),
        }
    }

    /// Where the segment's whole frames end, unless it is closed.
    async fn end_of_chain(&self, id: LogId, segment: Segment, has_successor: bool) -> Result<Option<u64>> {
        let disk = &*self.disk;
        let mut scanner = Scanner::open_at(disk, id, segment, segment.first_frame()).await?;
        loop {
            match scanner.next().await? {
                Scanned::Frame(FrameKind::SegmentEnd, _) => return Ok(None),
                Scanned::Frame(..) => {}
                Scanned::End { .. } => break,
            }
        }
        let (tip, mut files) = (scanner.tip(), vec![segment.into()]);
        if has_successor {
            files.push(Segment::inspect(disk, segment.end()).await?.1.into());
        }
        // A frame that later ones vouch for was either still being written when it was read, or is damaged.
        if (Log { disk: self.disk.clone(), id, files }).vouches_for(tip.position).await?
            && let Scanned::End { position, damage } = Scanner::open(disk, tip).await?.next().await?
        {
            return Err(segment.corrupt(disk, position, damage));
        }
        Ok(Some(tip.position))
    }

    /// Copies `file` as its first `length` bytes and then zeros, in place of any copies that it covers.
    async fn copy_file(&mut self, id: LogId, file: LogFile, source: &dyn File, length: u64) -> Result<()> {
        if *self.id.get_or_insert(id) != id {
            return Err(file.corrupt(&*self.disk, 0, Damage::Misplaced));
        }
        while let Some(covered) = self.files.pop_if(|last| last.base >= file.base) {
            let path = self.folder.join(covered.file_name());
            fs::remove_file(&path).map_err(failed("remove", &path))?;
        }
        let (mut copy, path) = self.create(&file.file_name())?;
        // A broker counts on the space of the segment that it writes.
        match rustix::fs::fallocate(&copy, FallocateFlags::empty(), 0, file.bytes) {
            Err(Errno::OPNOTSUPP) => copy.set_len(file.bytes),
            other => other.map_err(io::Error::from),
        }
        .map_err(failed("allocate space for", &path))?;
        for offset in (0..length).step_by(STEP_BYTES) {
            let wanted = STEP_BYTES.min((length - offset) as usize);
            let bytes = source.read(offset, round_up(wanted)).await?;
            let shortened = || file.corrupt(&*self.disk, offset + bytes.len() as u64, Damage::Shortened);
            copy.write_all(bytes.get(..wanted).ok_or_else(shortened)?).map_err(failed("write", &path))?;
        }
        self.files.push(file);
        copy.sync_all().map_err(failed("sync", &path))
    }

    fn create(&self, file_name: &str) -> Result<(fs::File, PathBuf)> {
        let path = self.folder.join(file_name);
        let file = fs::File::options().write(true).create_new(true).mode(0o600).open(&path);
        Ok((file.map_err(failed("create", &path))?, path))
    }
}

/// Whether another listing of the folder may help.
fn may_have_moved(cause: &StoreError) -> bool {
    match cause {
        StoreError::Io { cause, .. } => cause.kind() == io::ErrorKind::NotFound,
        other => matches!(other, StoreError::MissingSegment { .. }),
    }
}
