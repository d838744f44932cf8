//! Temporary brokers and their data, neither of which outlives the comparison.

use crate::model::FlushMode;
use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::{env, ffi::OsString, fs};
use tempfile::TempDir;

pub const TETHER_COMMAND: &str = "tether";

/// The `statfs` types of tmpfs and ramfs.
const MEMORY_FILE_SYSTEMS: [u32; 2] = [0x0102_1994, 0x8584_58f6];
const FREE_BYTES_MIN: ByteSize = ByteSize::gib(1);
/// A run's messages may take one part in this many of the free space.
const FREE_SPACE_PARTS: u64 = 4;
const SEGMENT_BYTES_MIN: u64 = 64 << 20;
const SEGMENT_BYTES_MAX: u64 = 1 << 30;

/// A new folder on the disk under test, removed when dropped.
pub struct Scratch {
    folder: TempDir,
    /// The most bytes of messages that one broker may be sent.
    pub data_bytes_max: u64,
    segment_bytes: u64,
}

impl Scratch {
    pub fn new(data_dir: &Path, data_bytes_wanted: u64) -> Result<Self> {
        let unusable = || format!("cannot use --data-dir {}", data_dir.display());
        let absolute = path::absolute(data_dir).with_context(unusable)?;
        // A folder that does not exist would be on its parent's disk, and need not be left behind.
        let parent = absolute.ancestors().find(|folder| folder.exists()).with_context(unusable)?;
        let disk = rustix::fs::statfs(parent).with_context(unusable)?;
        ensure!(
            !MEMORY_FILE_SYSTEMS.contains(&(disk.f_type as u32)),
            "{} is in memory (tmpfs), where a sync costs nothing and every flush mode looks alike: \
             give --data-dir a folder on a disk",
            absolute.display()
        );
        let free = ByteSize(disk.f_bavail * disk.f_frsize as u64);
        ensure!(
            free >= FREE_BYTES_MIN,
            "{} has {free} free, and a comparison needs {FREE_BYTES_MIN}: give --data-dir a folder on another disk",
            absolute.display()
        );
        let data_bytes_max = data_bytes_wanted.min(free.0 / FREE_SPACE_PARTS);
        Ok(Self {
            folder: TempDir::with_prefix_in("ringmq-bench-data-", parent).with_context(unusable)?,
            data_bytes_max,
            segment_bytes: 1 << (data_bytes_max / 4).clamp(SEGMENT_BYTES_MIN, SEGMENT_BYTES_MAX).ilog2(),
        })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Starts a broker with an empty log, and waits until it is ready. `flags` are more flags of `serve`.
    pub fn start(&self, flush: FlushMode, flags: &[String]) -> Result<Broker<'_>> {
        let (data, log) = (self.path().join("data"), self.path().join("broker.log"));
        let child = Command::new(env::current_exe()?)
            .args(["bench", TETHER_COMMAND, &process::id().to_string(), "--", "serve"])
            .args(["--listen", "127.0.0.1:0", "--flush", flush.name()])
            .args(["--segment-size", &self.segment_bytes.to_string()])
            .args(flags)
            .arg("--data-dir")
            .arg(&data)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(fs::File::create(&log)?)
            .spawn()
            .context("cannot start a broker")?;
        let mut broker = Broker { scratch: self, child, data, log, addr: String::new() };
        let mut line = String::new();
        BufReader::new(broker.child.stdout.as_mut().expect("stdout is piped")).read_line(&mut line)?;
        match line.split_whitespace().find_map(|word| word.strip_prefix("native=")) {
            Some(addr) => broker.addr = addr.into(),
            None => return Err(broker.explain(anyhow!("the broker did not start"))),
        }
        Ok(broker)
    }
}

/// A child process, which is killed and whose data is removed when this is dropped.
pub struct Broker<'a> {
    scratch: &'a Scratch,
    child: Child,
    data: PathBuf,
    log: PathBuf,
    pub addr: String,
}

impl Broker<'_> {
    /// Whether its files are past their bound, which padding can bring about before the messages are.
    pub fn is_full(&self) -> bool {
        let Scratch { data_bytes_max, segment_bytes, .. } = self.scratch;
        bytes_in(&self.data).is_ok_and(|bytes| bytes > data_bytes_max + 3 * segment_bytes)
    }

    /// Adds what the broker logged, which is about to be removed.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match fs::read_to_string(&self.log).unwrap_or_default().trim() {
            "" => error,
            log => anyhow!("{error:#}. Its log:\n{log}"),
        }
    }
}

impl Drop for Broker<'_> {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
        // The sync makes the file system finish the removal now, and not during the next run.
        fs::remove_dir_all(&self.data).and_then(|()| fs::File::open(self.scratch.path())?.sync_all()).ok();
    }
}

fn bytes_in(folder: &Path) -> io::Result<u64> {
    let bytes = |entry: fs::DirEntry| match entry.metadata()? {
        metadata if metadata.is_dir() => bytes_in(&entry.path()),
        metadata => Ok(metadata.len()),
    };
    fs::read_dir(folder)?.map(|entry| bytes(entry?)).sum()
}

/// Becomes `ringmq ARGUMENTS`, and is killed by the kernel when its parent ends, even by `kill -9`.
///
/// Only a process itself can ask for that, and asking between `fork` and `exec` would take `unsafe`.
#[derive(Debug, clap::Args)]
pub struct Tether {
    parent: i32,
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

impl Tether {
    pub fn exec(self) -> Result<()> {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        ensure!(Pid::as_raw(getppid()) == self.parent, "the comparison has ended");
        bail!(Command::new(env::current_exe()?).args(self.arguments).exec())
    }
}
