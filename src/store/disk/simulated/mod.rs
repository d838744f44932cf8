//! A disk in memory that loses power, fails, fills up and is damaged.

mod content;
mod platter;

use super::{Access, BLOCK_BYTES, Blocks, Disk, File, Volume};
use crate::store::{Result, StoreError};
use async_trait::async_trait;
use bytes::Bytes;
use futures_lite::future::{self, BoxedLocal};
use platter::{Node, Platter, folder_of};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, path::PathBuf, rc::Rc};

/// Makes an I/O take its time, given its file and whether it is a change.
type Latency = Arc<dyn Fn(&str, bool) -> BoxedLocal<()> + Send + Sync>;

/// A disk in memory that keeps written and synced state apart, so that its power can be cut at any I/O.
///
/// Clones are the same disk.
#[derive(Clone, Default)]
pub struct SimulatedDisk {
    platter: Arc<Mutex<Platter>>,
    latency: Option<Latency>,
}

impl SimulatedDisk {
    /// An empty disk, too large to fill.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty disk of this size.
    pub fn with_capacity(bytes: u64) -> Self {
        let disk = Self::new();
        disk.platter().capacity = bytes;
        disk
    }

    /// The same disk, on which each read and each change waits for `latency(name, is_change)`.
    pub fn with_latency(
        &self,
        latency: impl Fn(&str, bool) -> BoxedLocal<()> + Send + Sync + 'static,
    ) -> Self {
        Self { platter: self.platter.clone(), latency: Some(Arc::new(latency)) }
    }

    /// Has another program take all of the free space but `left_bytes`.
    pub fn fill(&self, left_bytes: u64) {
        let mut platter = self.platter();
        platter.foreign_bytes += platter.free_bytes().saturating_sub(left_bytes);
    }

    /// Gives back what [`Self::fill`] took.
    pub fn free(&self) {
        self.platter().foreign_bytes = 0;
    }

    /// The most that its files have ever taken together.
    pub fn peak_bytes(&self) -> u64 {
        self.platter().peak_bytes
    }

    /// Cuts the power after `changes` more I/Os that change the disk. The next is torn and fails.
    pub fn cut_power_after(&self, changes: u64) {
        let faults = &mut self.platter().faults;
        faults.cut_at = Some(faults.changes + changes + 1);
    }

    /// Whether the power has been cut.
    pub fn is_cut(&self) -> bool {
        self.platter().faults.is_cut()
    }

    /// Fails one write or sync, the first after `changes` more I/Os that change the disk. Those after it work.
    pub fn fail_after(&self, changes: u64) {
        let faults = &mut self.platter().faults;
        faults.fail_from = Some(faults.changes + changes + 1);
    }

    /// The file that [`Self::fail_after`] struck, once it has.
    pub fn failed_file(&self) -> Option<String> {
        self.platter().faults.failed_file.clone()
    }

    /// The disk when power returns: everything synced, and a part of the rest that `seed` picks.
    pub fn after_power_cut(&self, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        // Near-complete and near-empty survivals are the hard cases, so the rate itself varies.
        let survival = [0.0, 0.1, 0.5, 0.9, 0.99, 1.0][random.usize(..6)];
        let disk = self.after_process_death();
        disk.platter().lose_power(|| random.f64() < survival);
        disk
    }

    /// The disk after only the process died: nothing is lost, and what was unsynced still is.
    pub fn after_process_death(&self) -> Self {
        Self { platter: Arc::new(self.platter().reopened().into()), latency: None }
    }

    /// Every file's name, such as `index/checkpoint`, sorted.
    pub fn files(&self) -> Vec<String> {
        let names = &self.platter().names;
        names.iter().filter(|(_, node)| node.file().is_some()).map(|(name, _)| name.clone()).collect()
    }

    /// Damages a file behind the broker's back, durably. With `None` from `damage`, the file is gone.
    ///
    /// # Panics
    /// If there is no such file.
    pub fn damage(&self, name: &str, damage: impl FnOnce(Vec<u8>) -> Option<Vec<u8>>) {
        let mut platter = self.platter();
        let file = platter.file(name).expect("only a file can be damaged");
        let content = platter.content(file);
        match damage(content.read(0, content.size as usize).into()) {
            Some(bytes) => content.replace(bytes),
            None => {
                platter.change_name(Some(name), None);
                platter.sync_folder(folder_of(name));
            }
        }
    }

    fn platter(&self) -> MutexGuard<'_, Platter> {
        self.platter.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn inspect<T>(&self, name: &str, look: impl FnOnce(&mut Platter) -> io::Result<T>) -> Result<T> {
        let mut platter = self.platter();
        let result = if platter.faults.is_cut() { Err(power_cut()) } else { look(&mut platter) };
        result.map_err(|cause| StoreError::Io { action: "reach", path: self.path(name), cause })
    }

    async fn take_time(&self, name: &str, is_change: bool) {
        if let Some(latency) = &self.latency {
            latency(name, is_change).await;
        }
    }

    /// Does `start`, then `finish` unless this is the I/O that the power cut interrupts.
    async fn change<T>(
        &self,
        name: &str,
        start: impl FnOnce(&mut Platter) -> io::Result<T>,
        finish: impl FnOnce(&mut Platter, T),
    ) -> Result<()> {
        let begun = self.inspect(name, |platter| {
            platter.faults.changes += 1;
            start(platter)
        })?;
        // Lets other I/Os start, so that one cut can tear several.
        future::yield_now().await;
        self.take_time(name, true).await;
        self.inspect(name, |platter| {
            finish(platter, begun);
            Ok(())
        })
    }

    /// A change that is not durable when it ends.
    async fn alter(&self, name: &str, alter: impl FnOnce(&mut Platter) -> io::Result<()>) -> Result<()> {
        self.change(name, alter, |_, ()| ()).await
    }
}

fn power_cut() -> io::Error {
    io::Error::other("the power is cut")
}

#[async_trait(?Send)]
impl Disk for SimulatedDisk {
    fn path(&self, name: &str) -> PathBuf {
        PathBuf::from("simulated").join(name)
    }

    async fn open(&self, name: &str, access: Access) -> Result<Rc<dyn File>> {
        if access == Access::Create {
            let create = |platter: &mut Platter| {
                platter.create(name);
                Ok(())
            };
            self.alter(name, create).await?;
        }
        let open = |platter: &mut Platter| platter.file(name).inspect(|it| platter.content(*it).handles += 1);
        let file = self.inspect(name, open)?;
        Ok(Rc::new(SimulatedFile { disk: self.clone(), name: name.into(), file, access }))
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.inspect(folder, |platter| {
            let inside = platter.names.keys().filter(|name| folder_of(name) == folder);
            Ok(inside.map(|name| name[folder.len()..].trim_start_matches('/').to_owned()).collect())
        })
    }

    async fn create_folder(&self, folder: &str) -> Result<()> {
        let create = |platter: &mut Platter| {
            platter.change_name(None, Some((folder, Node::Folder)));
            Ok(())
        };
        self.alter(folder, create).await
    }

    async fn rename(&self, from: &str, to: &str) -> Result<()> {
        let rename = |platter: &mut Platter| {
            platter.file(from).map(|file| platter.change_name(Some(from), Some((to, Node::File(file)))))
        };
        self.alter(from, rename).await
    }

    async fn remove(&self, name: &str) -> Result<()> {
        self.alter(name, |platter| platter.file(name).map(|_| platter.change_name(Some(name), None))).await
    }

    async fn sync_folder(&self, folder: &str) -> Result<()> {
        self.change(folder, |it| it.faults.strike(folder), |platter, ()| platter.sync_folder(folder)).await
    }

    async fn folder_bytes(&self, folder: &str) -> Result<u64> {
        self.inspect(folder, |platter| Ok(platter.bytes_of(|name| folder_of(name) == folder)))
    }

    async fn volume(&self) -> Result<Volume> {
        self.inspect("", |it| Ok(Volume { total_bytes: it.capacity, free_bytes: it.free_bytes() }))
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    name: String,
    file: u64,
    access: Access,
}

impl Drop for SimulatedFile {
    fn drop(&mut self) {
        self.disk.platter().content(self.file).handles -= 1;
    }
}

#[async_trait(?Send)]
impl File for SimulatedFile {
    async fn size(&self) -> Result<u64> {
        self.disk.inspect(&self.name, |platter| Ok(platter.content(self.file).size))
    }

    async fn allocate(&self, size: u64) -> Result<()> {
        self.disk.alter(&self.name, |platter| platter.grow(self.file, size)).await
    }

    async fn next_data(&self, offset: u64) -> Result<Option<u64>> {
        self.disk.inspect(&self.name, |platter| Ok(platter.content(self.file).next_data(offset)))
    }

    async fn read(&self, offset: u64, length: usize) -> Result<Bytes> {
        assert!((offset as usize | length).is_multiple_of(BLOCK_BYTES), "O_DIRECT reads whole blocks");
        self.disk.take_time(&self.name, false).await;
        self.disk.inspect(&self.name, |platter| Ok(platter.content(self.file).read(offset, length)))
    }

    async fn write(&self, offset: u64, blocks: Blocks) -> Result<Bytes> {
        let bytes = blocks.into_shared();
        let write = |platter: &mut Platter| {
            platter.grow(self.file, offset + bytes.len() as u64)?;
            let struck = platter.faults.strike(&self.name);
            // A write that fails has reached the disk in part.
            let length =
                if struck.is_ok() { bytes.len() } else { bytes.len() / 2 / BLOCK_BYTES * BLOCK_BYTES };
            let covered = platter.content(self.file).write(offset, &bytes.slice(..length));
            struck.map(|()| covered)
        };
        let write_through = |platter: &mut Platter, covered| {
            if self.access == Access::WriteThrough {
                platter.content(self.file).make_durable(covered);
            }
        };
        self.disk.change(&self.name, write, write_through).await?;
        Ok(bytes)
    }

    async fn sync(&self) -> Result<()> {
        // Only what was written when the sync began is promised.
        let begin =
            |it: &mut Platter| it.faults.strike(&self.name).map(|()| it.content(self.file).all_written());
        self.disk.change(&self.name, begin, |it, covered| it.content(self.file).make_durable(covered)).await
    }
}
