//! Checking, reading, repairing and copying a data directory, without its broker's help.
//!
//! All but [`backup`] take the directory's lock, so its broker must be stopped. `docs/repair.md` is the manual.

mod dump;
mod examination;
mod known;
mod offsets;
mod plan;
mod report;
mod settings;

pub use crate::store::offline::backup::Copied;
pub use dump::{Dumped, Selection};
pub use report::{Basis, Damaged, Held, Place, Report};

use super::ServerError;
use super::host::{Seat, check_io_uring};
use crate::broker::is_readable;
use crate::store::StoreError;
use crate::store::disk::{DirectDisk, DirectoryLock, Disk};
use crate::store::log::FOLDER;
use crate::store::offline::{Inventory, backup, caches, rewrite};
use examination::Examination;
use std::ops::ControlFlow;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fs, sync::Arc, time::Duration};

/// Why a tool could not do its work.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message describes its variant and fields")]
pub enum OfflineError {
    #[error(transparent)]
    Host(#[from] ServerError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{} holds no log; give the --data-dir of a broker", path.display())]
    NoLog { path: PathBuf },
    #[error("{} is in use; stop its broker first, or work on a copy from `ringmq backup`", path.display())]
    InUse { path: PathBuf },
    #[error("{} is not empty; back up to a new or empty directory", path.display())]
    NotEmpty { path: PathBuf },
    #[error("{} is inside the data directory; back up to another place", path.display())]
    Inside { path: PathBuf },
    #[error("{obstacle}; nothing was changed")]
    BeyondRepair { obstacle: String },
    #[error("the log is still damaged after its repair; run `ringmq store verify`")]
    StillDamaged,
}

type Result<T> = std::result::Result<T, OfflineError>;

/// Checks every byte of the log and its caches, and works out what any damage held. It changes nothing.
pub fn verify(data_dir: &Path) -> Result<Report> {
    with_inventory(data_dir, async |inventory| Ok(Examination::of(&inventory).await?.report))
}

/// As [`verify`], and then saves the damaged bytes, sets them aside and removes stale caches.
pub fn repair(data_dir: &Path) -> Result<Report> {
    with_inventory(data_dir, async |inventory| {
        let Examination { survey, patches, mut report } = Examination::of(&inventory).await?;
        let disk = &inventory.log.disk;
        if let Some(obstacle) = report.obstacles.first().cloned() {
            return Err(OfflineError::BeyondRepair { obstacle });
        }
        // Its records pass their checksums, and would be taken for this log's.
        if let Some(file) = inventory.misplaced_segment() {
            let path = disk.path(&file.name());
            let obstacle =
                format!("{} belongs to another log or position: move it away first", path.display());
            return Err(OfflineError::BeyondRepair { obstacle });
        }
        if fs::metadata(disk.path(FOLDER))
            .is_ok_and(|folder| folder.uid() != rustix::process::geteuid().as_raw())
        {
            let obstacle =
                format!("run this as the owner of {}, who could not open the new files", data_dir.display());
            return Err(OfflineError::BeyondRepair { obstacle });
        }
        if report.damage.is_empty() {
            caches::remove(&**disk, |name| report.caches.iter().any(|it| it.file == disk.path(name))).await?;
            return Ok(report);
        }
        for damaged in &mut report.damage {
            let (name, bytes) = damaged.to_save.clone();
            damaged.saved_to = rewrite::save(&**disk, &name, bytes).await?;
        }
        rewrite::mend(&survey, &patches).await?;
        let mended = take_inventory(disk.clone()).await?;
        let is_sound = Examination::of(&mended).await?.report.is_log_sound();
        if is_sound { Ok(report) } else { Err(OfflineError::StillDamaged) }
    })
}

/// Passes the selected sound records to `seen`, in log order, until that breaks. Returns the damage that it met.
pub fn dump(
    data_dir: &Path,
    selection: &Selection,
    seen: impl FnMut(Dumped) -> ControlFlow<()>,
) -> Result<Vec<Damaged>> {
    with_inventory(data_dir, async |inventory| Ok(dump::dump(&inventory, selection, seen).await?))
}

/// Copies the log of a running or stopped broker to `destination`, which must be new or empty. The copy has all
/// that was acknowledged before the call, and is durable when this returns.
pub fn backup(data_dir: &Path, destination: &Path) -> Result<Copied> {
    run(async {
        let source: Arc<dyn Disk> = Arc::new(DirectDisk::unlocked(data_dir)?);
        let last_base = backup::last_base(&*source).await?.ok_or_else(|| no_log(data_dir))?;
        let path = destination.to_owned();
        let whole = std::path::absolute(destination).unwrap_or_else(|_| path.clone());
        let root = data_dir.canonicalize().ok();
        if whole.ancestors().skip(1).filter_map(|it| it.canonicalize().ok()).any(|it| Some(it) == root) {
            return Err(OfflineError::Inside { path });
        }
        let (copy, _lock) = match DirectDisk::lock(destination, Duration::ZERO) {
            Err(StoreError::Locked { .. }) => return Err(OfflineError::NotEmpty { path }),
            other => other?,
        };
        if copy.list("").await?.iter().any(|entry| entry != "lost+found") {
            return Err(OfflineError::NotEmpty { path });
        }
        let private = fs::set_permissions(destination, fs::Permissions::from_mode(0o700));
        private.map_err(|cause| StoreError::Io { action: "make private", path, cause })?;
        Ok(backup::copy(source, last_base, destination).await?)
    })
}

fn no_log(data_dir: &Path) -> OfflineError {
    OfflineError::NoLog { path: data_dir.to_owned() }
}

fn run<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    check_io_uring()?;
    Seat { cpu: None, spin: Duration::ZERO }.run(work)?
}

fn with_inventory<T>(data_dir: &Path, work: impl AsyncFnOnce(Inventory) -> Result<T>) -> Result<T> {
    let disk = DirectDisk::unlocked(data_dir)?;
    let _lock: DirectoryLock = match disk.take_lock() {
        Err(StoreError::Locked { path }) => return Err(OfflineError::InUse { path }),
        other => other?,
    };
    run(async { work(take_inventory(Arc::new(disk)).await?).await })
}

async fn take_inventory(disk: Arc<dyn Disk>) -> Result<Inventory> {
    Inventory::take(disk.clone(), is_readable).await?.ok_or_else(|| no_log(&disk.path("")))
}
