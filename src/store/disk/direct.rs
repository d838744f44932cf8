//! The real disk: O_DIRECT files on io_uring.

use super::{Access, BLOCK_BYTES, Blocks, Disk, File, Volume};
use crate::store::{Result, StoreError};
use async_trait::async_trait;
use bytes::Bytes;
use glommio::io::{DmaFile, OpenOptions};
use rustix::fs::{FlockOperation, OFlags, SeekFrom};
use rustix::io::Errno;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{fs, io, rc::Rc, time::Duration};

const TMPFS_MAGIC: u64 = 0x0102_1994;

pub struct DirectDisk {
    root: PathBuf,
    /// Added to every sync, to stand in for a slower disk.
    sync_delay: Duration,
}

/// Keeps other brokers out. It is on the directory itself, so refusing a foreign one leaves nothing in it.
pub struct DirectoryLock(fs::File);

impl DirectDisk {
    /// Creates the directory if it is missing, and locks it.
    pub fn lock(root: &Path, sync_delay: Duration) -> Result<(Self, DirectoryLock)> {
        let root = std::path::absolute(root).map_err(failed("find", root))?;
        let missing = root.ancestors().take_while(|folder| !folder.exists()).count();
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&root).map_err(failed("create", &root))?;
        for parent in root.ancestors().skip(1).take(missing) {
            fs::File::open(parent).and_then(|parent| parent.sync_all()).map_err(failed("sync", parent))?;
        }
        let disk = Self { root, sync_delay };
        disk.take_lock().map(|lock| (disk, lock))
    }

    /// A directory as it is, which a broker may be using.
    pub fn unlocked(root: &Path) -> Result<Self> {
        Ok(Self {
            root: std::path::absolute(root).map_err(failed("find", root))?,
            sync_delay: Duration::ZERO,
        })
    }

    pub fn take_lock(&self) -> Result<DirectoryLock> {
        let lock = fs::File::open(&self.root).map_err(failed("open", &self.root))?;
        match lock.try_lock() {
            Ok(()) => Ok(DirectoryLock(lock)),
            Err(fs::TryLockError::WouldBlock) => Err(StoreError::Locked { path: self.root.clone() }),
            Err(fs::TryLockError::Error(cause)) => Err(failed("lock", &self.root)(cause)),
        }
    }

    /// Whether the files live in memory, where O_DIRECT and syncs mean nothing.
    pub fn is_tmpfs(&self) -> bool {
        rustix::fs::statfs(&self.root).is_ok_and(|status| status.f_type as u64 == TMPFS_MAGIC)
    }

    async fn blocking<T: Send + 'static>(
        &self,
        action: &'static str,
        name: &str,
        call: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.path(name);
        glommio::executor().spawn_blocking(move || call(&path).map_err(failed(action, &path))).await
    }
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        // Closing alone would leave the lock with any child that another thread is just now forking.
        let _ = self.0.unlock();
    }
}

fn failed<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> StoreError {
    move |cause| StoreError::Io { action, path: path.to_owned(), cause: cause.into() }
}

#[async_trait(?Send)]
impl Disk for DirectDisk {
    fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    async fn open(&self, name: &str, access: Access) -> Result<Rc<dyn File>> {
        let path = self.path(name);
        let (create, write_through) = (access == Access::Create, access == Access::WriteThrough);
        let mut options = OpenOptions::new();
        options.read(true).write(access != Access::Read).create(create).truncate(create).mode(0o600);
        if write_through {
            options.custom_flags(OFlags::DSYNC.bits() as i32);
        }
        let file = options.dma_open(&path).await.map_err(|cause| match io::Error::from(cause) {
            cause if cause.kind() == io::ErrorKind::InvalidInput => {
                StoreError::NoDirectIo { path: self.root.clone() }
            }
            cause => failed("open", &path)(cause),
        })?;
        let file = DirectFile { file, path, write_through, sync_delay: self.sync_delay };
        if matches!(access, Access::Write | Access::WriteThrough) {
            file.await_earlier_writes().await?;
        }
        Ok(Rc::new(file))
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        self.blocking("list", folder, move |path| fs::read_dir(path)?.map(name).collect()).await
    }

    async fn create_folder(&self, folder: &str) -> Result<()> {
        self.blocking("create", folder, |path| fs::DirBuilder::new().mode(0o700).create(path)).await
    }

    async fn rename(&self, from: &str, to: &str) -> Result<()> {
        let to = self.path(to);
        self.blocking("rename", from, |from| fs::rename(from, to)).await
    }

    async fn remove(&self, name: &str) -> Result<()> {
        self.blocking("remove", name, |path| fs::remove_file(path)).await
    }

    async fn sync_folder(&self, folder: &str) -> Result<()> {
        self.blocking("sync", folder, |path| fs::File::open(path)?.sync_all()).await
    }

    async fn folder_bytes(&self, folder: &str) -> Result<u64> {
        // A file may be removed meanwhile.
        let size = |entry: io::Result<fs::DirEntry>| Ok(entry?.metadata().map_or(0, |file| file.len()));
        self.blocking("list", folder, move |path| fs::read_dir(path)?.map(size).sum()).await
    }

    async fn volume(&self) -> Result<Volume> {
        let status = rustix::fs::statvfs(&self.root).map_err(failed("measure", &self.root))?;
        Ok(Volume {
            total_bytes: status.f_blocks * status.f_frsize,
            free_bytes: status.f_bavail * status.f_frsize,
        })
    }
}

struct DirectFile {
    file: DmaFile,
    path: PathBuf,
    write_through: bool,
    sync_delay: Duration,
}

impl DirectFile {
    #[expect(unsafe_code)]
    fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: `self.file` keeps the descriptor open for the whole borrow.
        unsafe { BorrowedFd::borrow_raw(self.file.as_raw_fd()) }
    }

    /// A killed broker's io_uring writes can outlive it, and must not land on top of ours. They keep its
    /// open file, and so this lock, alive until they end.
    async fn await_earlier_writes(&self) -> Result<()> {
        loop {
            match rustix::fs::flock(self.descriptor(), FlockOperation::NonBlockingLockExclusive) {
                Err(Errno::WOULDBLOCK) => glommio::timer::sleep(Duration::from_millis(1)).await,
                result => return result.map_err(failed("lock", &self.path)),
            }
        }
    }

    async fn delay_sync(&self) {
        if !self.sync_delay.is_zero() {
            glommio::timer::sleep(self.sync_delay).await;
        }
    }
}

impl Drop for DirectFile {
    fn drop(&mut self) {
        // glommio closes in the background, which may be after this file is next opened.
        let _ = rustix::fs::flock(self.descriptor(), FlockOperation::Unlock);
    }
}

#[async_trait(?Send)]
impl File for DirectFile {
    async fn size(&self) -> Result<u64> {
        self.file.file_size().await.map_err(failed("measure", &self.path))
    }

    async fn allocate(&self, size: u64) -> Result<()> {
        self.file.pre_allocate(size, false).await.map_err(failed("allocate space for", &self.path))
    }

    async fn next_data(&self, offset: u64) -> Result<Option<u64>> {
        match rustix::fs::seek(self.descriptor(), SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => Ok(None),
            found => Ok(Some(
                found.map_err(failed("search", &self.path))? / BLOCK_BYTES as u64 * BLOCK_BYTES as u64,
            )),
        }
    }

    async fn read(&self, offset: u64, length: usize) -> Result<Bytes> {
        let read = self.file.read_at_aligned(offset, length).await.map_err(failed("read", &self.path))?;
        Ok(super::lent::share(read))
    }

    async fn write(&self, offset: u64, blocks: Blocks) -> Result<Bytes> {
        let write = self.file.write_rc_at(blocks.buffer().clone(), offset);
        if write.await.map_err(failed("write", &self.path))? < blocks.buffer().len() {
            return Err(failed("write", &self.path)(io::Error::other("the disk took only part of the data")));
        }
        if self.write_through {
            self.delay_sync().await;
        }
        Ok(blocks.into_shared())
    }

    async fn sync(&self) -> Result<()> {
        self.file.fdatasync().await.map_err(failed("sync", &self.path))?;
        self.delay_sync().await;
        Ok(())
    }
}
