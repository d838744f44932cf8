//! The checkpoint and the runs: checking them, hearing them as witnesses, and removing them.

use super::Inventory;
use crate::store::checkpoint::{self, Checkpoint};
use crate::store::disk::Disk;
use crate::store::index::{FOLDER, Generation, KeyRow, OnceRow, ParkedRow, QueueRow, Row};
use crate::store::{Result, StoreError};
use foldhash::HashSet;

/// The checkpoint while a repair is under way. No broker uses it, but a repair that was cut short still can.
const RETIRED_FILE_NAME: &str = "checkpoint.retired";

/// A cache that is damaged or stale, by its name in the directory, with the first byte that is known to be bad.
pub type Spoilt = (String, u64);

async fn list(disk: &dyn Disk) -> Result<Vec<String>> {
    let has_folder = disk.list("").await?.iter().any(|entry| entry == FOLDER);
    if has_folder { disk.list(FOLDER).await } else { Ok(Vec::new()) }
}

pub async fn load_checkpoint(disk: &dyn Disk) -> Result<Option<Checkpoint>> {
    let names = list(disk).await?;
    let name =
        [checkpoint::FILE_NAME, RETIRED_FILE_NAME].into_iter().find(|it| names.iter().any(|name| name == it));
    let Some(name) = name else { return Ok(None) };
    Ok(disk.read_whole(FOLDER, name).await?.as_ref().and_then(Checkpoint::parse))
}

/// The caches that are there and cannot be used. One that is absent is no fault.
pub async fn check(inventory: &Inventory, is_log_sound: bool) -> Result<Vec<Spoilt>> {
    let (log, disk) = (&inventory.log, &*inventory.log.disk);
    let (names, mut spoilt) = (HashSet::from_iter(list(disk).await?), Vec::new());
    if !names.contains(checkpoint::FILE_NAME) {
        return Ok(spoilt);
    }
    let mut checkpoint =
        inventory.checkpoint.as_ref().filter(|it| it.tip.position >= log.thinned_at().unwrap_or(0));
    if let Some(Checkpoint { tip, .. }) = checkpoint.filter(|_| is_log_sound) {
        match log.confirm(tip).await {
            Err(StoreError::Corrupt { .. }) => checkpoint = None,
            other => other?,
        }
    }
    let Some(checkpoint) = checkpoint else {
        return Ok(vec![(format!("{FOLDER}/{}", checkpoint::FILE_NAME), 0)]);
    };
    for generation in &checkpoint.generations {
        for part in 0..generation.shards {
            let run = Run { disk, names: &names, generation: *generation, part };
            spoilt.extend(run.read(|_: QueueRow| ()).await?);
            spoilt.extend(run.read(|_: KeyRow| ()).await?);
            spoilt.extend(run.read(|_: ParkedRow| ()).await?);
            spoilt.extend(run.read(|_: OnceRow| ()).await?);
        }
    }
    Ok(spoilt)
}

/// Passes on every sound row of the generations that are `wanted`.
pub async fn rows<R: Row>(
    inventory: &Inventory,
    wanted: impl Fn(&Generation) -> bool,
    mut seen: impl FnMut(R),
) -> Result<()> {
    let disk = &*inventory.log.disk;
    let names = HashSet::from_iter(list(disk).await?);
    for generation in inventory.checkpoint.iter().flat_map(|it| &it.generations).filter(|it| wanted(it)) {
        for part in 0..generation.shards {
            Run { disk, names: &names, generation: *generation, part }.read(&mut seen).await?;
        }
    }
    Ok(())
}

struct Run<'a> {
    disk: &'a dyn Disk,
    names: &'a HashSet<String>,
    generation: Generation,
    part: u32,
}

impl Run<'_> {
    async fn read<R: Row>(&self, seen: impl FnMut(R)) -> Result<Option<Spoilt>> {
        let name = self.generation.file_name(self.part, R::KIND);
        if !self.names.contains(&name) {
            return Ok(None);
        }
        let bytes = self.disk.read_file(&format!("{FOLDER}/{name}")).await?;
        Ok(self.generation.read_run(self.part, &bytes, seen).map(|byte| (format!("{FOLDER}/{name}"), byte)))
    }
}

/// Keeps any broker from using the checkpoint, before the log that it describes is changed.
pub async fn retire_checkpoint(disk: &dyn Disk) -> Result<()> {
    if list(disk).await?.iter().any(|name| name == checkpoint::FILE_NAME) {
        disk.rename(&format!("{FOLDER}/{}", checkpoint::FILE_NAME), &format!("{FOLDER}/{RETIRED_FILE_NAME}"))
            .await?;
        disk.sync_folder(FOLDER).await?;
    }
    Ok(())
}

/// Removes the caches that `is_stale` picks by name.
pub async fn remove(disk: &dyn Disk, is_stale: impl Fn(&str) -> bool) -> Result<()> {
    let names = list(disk).await?.into_iter().map(|name| format!("{FOLDER}/{name}"));
    let stale = Vec::from_iter(names.filter(|name| is_stale(name)));
    for name in &stale {
        disk.remove(name).await?;
    }
    if stale.is_empty() { Ok(()) } else { disk.sync_folder(FOLDER).await }
}
