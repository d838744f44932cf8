//! A simulated disk's names and space, and which of its I/Os are to fail.

use super::content::Content;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

#[derive(Clone)]
pub struct Platter {
    files: BTreeMap<u64, Content>,
    files_ever: u64,
    pub names: Names,
    synced_names: Names,
    unsynced_changes: Vec<NameChange>,
    pub capacity: u64,
    /// What other programs have taken.
    pub foreign_bytes: u64,
    /// The most that the named files have taken.
    pub peak_bytes: u64,
    pub faults: Faults,
}

#[derive(Clone, Default)]
pub struct Faults {
    /// The I/Os so far that change the disk.
    pub changes: u64,
    /// The I/O that fails, with all after it.
    pub cut_at: Option<u64>,
    /// The first write or sync from this I/O on fails, alone.
    pub fail_from: Option<u64>,
    pub failed_file: Option<String>,
}

type Names = BTreeMap<String, Node>;

#[derive(Clone, Copy)]
pub enum Node {
    Folder,
    File(u64),
}

/// Atomic: a rename both unlinks and links.
#[derive(Clone)]
struct NameChange {
    unlink: Option<String>,
    link: Option<(String, Node)>,
}

pub fn folder_of(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(folder, _)| folder)
}

impl Default for Platter {
    fn default() -> Self {
        Self {
            files: BTreeMap::new(),
            files_ever: 0,
            names: Names::new(),
            synced_names: Names::new(),
            unsynced_changes: Vec::new(),
            capacity: 1 << 40,
            foreign_bytes: 0,
            peak_bytes: 0,
            faults: Faults::default(),
        }
    }
}

impl Faults {
    pub fn is_cut(&self) -> bool {
        self.cut_at.is_some_and(|cut_at| self.changes >= cut_at)
    }

    /// Fails if this write or sync of `name` is the one to.
    pub fn strike(&mut self, name: &str) -> io::Result<()> {
        if self.fail_from.take_if(|from| *from <= self.changes).is_none() {
            return Ok(());
        }
        self.failed_file = Some(name.into());
        Err(io::Error::other("the device reports an error"))
    }
}

impl Platter {
    pub fn file(&self, name: &str) -> io::Result<u64> {
        self.names.get(name).and_then(Node::file).ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    pub fn content(&mut self, file: u64) -> &mut Content {
        self.files.get_mut(&file).expect("a file is kept while it is named or open")
    }

    pub fn create(&mut self, name: &str) {
        self.files_ever += 1;
        self.files.insert(self.files_ever, Content::default());
        self.change_name(None, Some((name, Node::File(self.files_ever))));
    }

    pub fn change_name(&mut self, unlink: Option<&str>, link: Option<(&str, Node)>) {
        let change =
            NameChange { unlink: unlink.map(Into::into), link: link.map(|(name, node)| (name.into(), node)) };
        change.apply(&mut self.names);
        self.unsynced_changes.push(change);
    }

    pub fn sync_folder(&mut self, folder: &str) {
        let inside = self.unsynced_changes.extract_if(.., |change| change.folder() == folder);
        inside.for_each(|change| change.apply(&mut self.synced_names));
        // What no power cut could bring back is forgotten.
        let linked = self.unsynced_changes.iter().filter_map(|change| Some(&change.link.as_ref()?.1));
        let kept = BTreeSet::from_iter(self.synced_names.values().chain(linked).filter_map(Node::file));
        self.files.retain(|file, content| content.handles > 0 || kept.contains(file));
    }

    /// The sum of the sizes of the files whose names are `wanted`.
    pub fn bytes_of(&self, wanted: impl Fn(&str) -> bool) -> u64 {
        let files = self.names.iter().filter(|(name, _)| wanted(name)).filter_map(|(_, node)| node.file());
        files.map(|file| self.files[&file].size).sum()
    }

    pub fn free_bytes(&self) -> u64 {
        let named = BTreeSet::from_iter(self.names.values().filter_map(Node::file));
        let held = self.files.iter().filter(|(file, content)| content.handles > 0 || named.contains(file));
        self.capacity.saturating_sub(self.foreign_bytes + held.map(|(_, content)| content.size).sum::<u64>())
    }

    pub fn grow(&mut self, file: u64, size: u64) -> io::Result<()> {
        if let Some(more @ 1..) = size.checked_sub(self.content(file).size) {
            if more > self.free_bytes() {
                return Err(io::ErrorKind::StorageFull.into());
            }
            self.content(file).size = size;
            self.peak_bytes = self.peak_bytes.max(self.bytes_of(|_| true));
        }
        Ok(())
    }

    /// As another process finds it: with nothing open, and no fault to come.
    pub fn reopened(&self) -> Self {
        let mut platter = Self { faults: Faults::default(), ..self.clone() };
        platter.files.values_mut().for_each(|content| content.handles = 0);
        platter
    }

    /// Keeps each unsynced change only if it `survives`.
    pub fn lose_power(&mut self, mut survives: impl FnMut() -> bool) {
        let changes = self.unsynced_changes.drain(..).filter(|_| survives());
        changes.for_each(|change| change.apply(&mut self.synced_names));
        let linked = self.synced_names.clone();
        self.synced_names
            .retain(|name, _| folder_of(name).is_empty() || linked.contains_key(folder_of(name)));
        self.names = self.synced_names.clone();
        self.files.values_mut().for_each(|content| content.lose_power(&mut survives));
    }
}

impl Node {
    pub fn file(&self) -> Option<u64> {
        match self {
            Self::Folder => None,
            Self::File(file) => Some(*file),
        }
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
