//! A disk in memory that loses power.

use super::{Access, Blocks, Disk, File, Volume};
use crate::store::{Result, StoreError};
use async_trait::async_trait;
use bytes::Bytes;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, path::PathBuf, rc::Rc};

const SECTOR_BYTES: usize = 512;

/// A disk in memory that keeps written and synced state apart, so that its power can be cut at any I/O.
///
/// Clones are the same disk.
#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<Platter>>);

#[derive(Clone, Default)]
struct Platter {
    files: Vec<Content>,
    names: Names,
    synced_names: Names,
    unsynced_changes: Vec<NameChange>,
    /// The I/Os so far that change the disk.
    changes: u64,
    /// The I/O that fails, with all after it.
    cut_at: Option<u64>,
}

type Names = BTreeMap<String, Node>;

#[derive(Clone, Copy)]
enum Node {
    Folder,
    File(usize),
}

/// Atomic: a rename both unlinks and links.
#[derive(Clone)]
struct NameChange {
    unlink: Option<String>,
    link: Option<(String, Node)>,
}

#[derive(Clone, Default)]
struct Content {
    written: Vec<u8>,
    synced: Vec<u8>,
}

impl SimulatedDisk {
    /// An empty disk.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cuts the power after `changes` more I/Os that change the disk. The next is torn and fails.
    pub fn cut_power_after(&self, changes: u64) {
        let mut platter = self.platter();
        platter.cut_at = Some(platter.changes + changes + 1);
    }

    /// Whether the power has been cut.
    pub fn is_cut(&self) -> bool {
        self.platter().is_cut()
    }

    /// The disk when power returns: everything synced, and a part of the rest that `seed` picks.
    pub fn after_power_cut(&self, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        // Near-complete and near-empty survivals are the hard cases, so the rate itself varies.
        let survival = [0.0, 0.1, 0.5, 0.9, 0.99, 1.0][random.usize(..6)];
        let mut survives = || random.f64() < survival;
        let Platter { mut files, mut synced_names, unsynced_changes, .. } = self.platter().clone();
        unsynced_changes.iter().filter(|_| survives()).for_each(|change| change.apply(&mut synced_names));
        let linked = synced_names.clone();
        synced_names.retain(|name, _| folder_of(name).is_empty() || linked.contains_key(folder_of(name)));
        for Content { written, synced } in &mut files {
            if survives() {
                synced.resize(written.len(), 0);
            }
            let sectors = synced.chunks_mut(SECTOR_BYTES).zip(written.chunks(SECTOR_BYTES));
            sectors
                .filter(|(old, new)| old != new && survives())
                .for_each(|(old, new)| old.copy_from_slice(new));
            written.clone_from(synced);
        }
        Self(Arc::new(Mutex::new(Platter {
            files,
            names: synced_names.clone(),
            synced_names,
            ..Platter::default()
        })))
    }

    /// The disk after only the process died: nothing is lost, and what was unsynced still is.
    pub fn after_process_death(&self) -> Self {
        Self(Arc::new(Mutex::new(Platter { cut_at: None, ..self.platter().clone() })))
    }

    fn platter(&self) -> MutexGuard<'_, Platter> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn inspect<T>(&self, name: &str, look: impl FnOnce(&mut Platter) -> io::Result<T>) -> Result<T> {
        let mut platter = self.platter();
        let result = if platter.is_cut() { Err(power_cut()) } else { look(&mut platter) };
        result.map_err(|cause| StoreError::Io { action: "reach", path: self.path(name), cause })
    }

    /// Does `start`, then `finish` unless this is the I/O that the power cut interrupts.
    async fn change<T>(
        &self,
        name: &str,
        start: impl FnOnce(&mut Platter) -> io::Result<T>,
        finish: impl FnOnce(&mut Platter),
    ) -> Result<T> {
        let value = self.inspect(name, |platter| {
            platter.changes += 1;
            start(platter)
        })?;
        // Lets other I/Os start, so that one cut can tear several.
        futures_lite::future::yield_now().await;
        self.inspect(name, |platter| {
            finish(platter);
            Ok(value)
        })
    }
}

fn power_cut() -> io::Error {
    io::Error::other("the power is cut")
}

fn folder_of(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(folder, _)| folder)
}

impl Platter {
    fn is_cut(&self) -> bool {
        self.cut_at.is_some_and(|cut_at| self.changes >= cut_at)
    }

    fn file(&self, name: &str) -> io::Result<usize> {
        match self.names.get(name) {
            Some(Node::File(file)) => Ok(*file),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn change_name(&mut self, unlink: Option<&str>, link: Option<(&str, Node)>) {
        let change =
            NameChange { unlink: unlink.map(Into::into), link: link.map(|(name, node)| (name.into(), node)) };
        change.apply(&mut self.names);
        self.unsynced_changes.push(change);
    }
}

impl NameChange {
    fn apply(&self, names: &mut Names) {
        self.unlink.iter().for_each(|name| _ = names.remove(name));
        names.extend(self.link.clone());
    }

    fn folder(&self) -> &str {
        folder_of(
            self.link.as_ref().map(|(name, _)| name).or(self.unlink.as_ref()).map_or("", String::as_str),
        )
    }
}

#[async_trait(?Send)]
impl Disk for SimulatedDisk {
    fn path(&self, name: &str) -> PathBuf {
        PathBuf::from("simulated").join(name)
    }

    async fn open(&self, name: &str, access: Access) -> Result<Rc<dyn File>> {
        if access == Access::Create {
            let create = |platter: &mut Platter| {
                platter.change_name(None, Some((name, Node::File(platter.files.len()))));
                platter.files.push(Content::default());
                Ok(())
            };
            self.change(name, create, |_| ()).await?;
        }
        let file = self.inspect(name, |platter| platter.file(name))?;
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
        self.change(folder, create, |_| ()).await
    }

    async fn rename(&self, from: &str, to: &str) -> Result<()> {
        let rename = |platter: &mut Platter| {
            platter.file(from).map(|file| platter.change_name(Some(from), Some((to, Node::File(file)))))
        };
        self.change(from, rename, |_| ()).await
    }

    async fn remove(&self, name: &str) -> Result<()> {
        self.change(name, |platter| platter.file(name).map(|_| platter.change_name(Some(name), None)), |_| ())
            .await
    }

    async fn sync_folder(&self, folder: &str) -> Result<()> {
        let sync = |Platter { unsynced_changes, synced_names, .. }: &mut Platter| {
            let inside = unsynced_changes.extract_if(.., |change| change.folder() == folder);
            inside.for_each(|change| change.apply(synced_names));
        };
        self.change(folder, |_| Ok(()), sync).await
    }

    async fn folder_bytes(&self, folder: &str) -> Result<u64> {
        self.inspect(folder, |platter| {
            let files = platter.names.keys().filter(|name| folder_of(name) == folder);
            Ok(files
                .filter_map(|name| Some(platter.files[platter.file(name).ok()?].written.len() as u64))
                .sum())
        })
    }

    async fn volume(&self) -> Result<Volume> {
        Ok(Volume { total_bytes: 1 << 40, free_bytes: 1 << 40 })
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    name: String,
    file: usize,
    access: Access,
}

fn overwrite(content: &mut Vec<u8>, offset: u64, bytes: &[u8]) {
    let end = offset as usize + bytes.len();
    content.resize(content.len().max(end), 0);
    content[offset as usize..end].copy_from_slice(bytes);
}

#[async_trait(?Send)]
impl File for SimulatedFile {
    async fn size(&self) -> Result<u64> {
        self.disk.inspect(&self.name, |platter| Ok(platter.files[self.file].written.len() as u64))
    }

    async fn allocate(&self, size: u64) -> Result<()> {
        let allocate = |platter: &mut Platter| {
            overwrite(&mut platter.files[self.file].written, size, &[]);
            Ok(())
        };
        self.disk.change(&self.name, allocate, |_| ()).await
    }

    async fn next_data(&self, offset: u64) -> Result<Option<u64>> {
        Ok((offset < self.size().await?).then_some(offset))
    }

    async fn read(&self, offset: u64, length: usize) -> Result<Bytes> {
        self.disk.inspect(&self.name, |platter| {
            let rest = platter.files[self.file].written.get(offset as usize..).unwrap_or_default();
            Ok(Bytes::copy_from_slice(&rest[..length.min(rest.len())]))
        })
    }

    async fn write(&self, offset: u64, blocks: Blocks) -> Result<Bytes> {
        let bytes = blocks.into_shared();
        let write = |platter: &mut Platter| {
            overwrite(&mut platter.files[self.file].written, offset, &bytes);
            Ok(())
        };
        let write_through = |platter: &mut Platter| {
            if self.access == Access::WriteThrough {
                overwrite(&mut platter.files[self.file].synced, offset, &bytes);
            }
        };
        self.disk.change(&self.name, write, write_through).await?;
        Ok(bytes)
    }

    async fn sync(&self) -> Result<()> {
        // Only what was written when the sync began is promised.
        let covered = std::cell::Cell::new(Vec::new());
        let begin = |platter: &mut Platter| {
            covered.set(platter.files[self.file].written.clone());
            Ok(())
        };
        self.disk.change(&self.name, begin, |platter| platter.files[self.file].synced = covered.take()).await
    }
}
