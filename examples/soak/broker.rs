//! `ringmq serve` as a child process, on one port and one directory through any number of restarts.

use anyhow::{Context, Result, bail, ensure};
use ringmq::client::{ClientOptions, blocking::Client};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{sync::mpsc, thread};

/// How long anything may take before it counts as never. Generous, since the machine may be busy.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub const SHARDS: u32 = 3;

pub struct Broker {
    pub data_dir: PathBuf,
    pub shards: u32,
    pub flags: Vec<String>,
    binary: PathBuf,
    log_lines: PathBuf,
    addr: String,
    child: Option<Child>,
}

impl Broker {
    pub fn new(binary: PathBuf, scratch: &Path) -> Result<Self> {
        // Below the ports that the kernel hands out, so that nobody is given it while the broker is down.
        let candidates = (0..100).map(|_| format!("127.0.0.1:{}", fastrand::u16(20_000..30_000)));
        let addr = { candidates }.find(|addr| TcpListener::bind(addr).is_ok()).context("no free port")?;
        let (data_dir, log_lines) = (scratch.join("data"), scratch.join("broker.log"));
        Ok(Self { data_dir, shards: SHARDS, flags: Vec::new(), binary, log_lines, addr, child: None })
    }

    pub fn set(&mut self, flag: &str, value: impl ToString) -> &mut Self {
        self.flags.extend([flag.to_owned(), value.to_string()]);
        self
    }

    /// Starts the process, and does not wait for it.
    pub fn spawn(&mut self) -> Result<&mut Child> {
        let mut command = Command::new(&self.binary);
        command.args(["serve", "--remoting", "off", "--namesrv-listen", "off", "--listen", &self.addr]);
        command.args(["--shards", &self.shards.to_string(), "--data-dir"]).arg(&self.data_dir);
        command.args(&self.flags).stdin(Stdio::null()).stdout(Stdio::piped());
        command.stderr(File::options().create(true).append(true).open(&self.log_lines)?);
        let child = command.spawn().with_context(|| format!("cannot run {}", self.binary.display()))?;
        Ok(self.child.insert(child))
    }

    /// Starts it, and returns how long it took to be ready.
    pub fn start(&mut self) -> Result<Duration> {
        let began = Instant::now();
        let stdout = self.spawn()?.stdout.take().expect("it is piped");
        let (lines, line) = mpsc::channel();
        thread::spawn(move || BufReader::new(stdout).lines().for_each(|it| _ = lines.send(it)));
        ensure!(line.recv_timeout(PATIENCE).is_ok(), "the broker did not start:\n{}", self.last_words());
        Ok(began.elapsed())
    }

    /// Fails if it has ended by itself.
    pub fn check_running(&mut self) -> Result<()> {
        match self.child.as_mut().context("the broker was not started")?.try_wait()? {
            Some(status) => bail!("the broker ended by itself, with {status}:\n{}", self.last_words()),
            None => Ok(()),
        }
    }

    /// `kill -9`.
    pub fn kill(&mut self) -> Result<()> {
        self.check_running()?;
        self.end();
        Ok(())
    }

    /// Makes the next start rebuild everything from the log.
    pub fn delete_indexes(&self) -> Result<()> {
        let indexes = self.data_dir.join("index");
        if indexes.exists() {
            fs::remove_dir_all(indexes)?;
        }
        Ok(())
    }

    pub fn connect(&self) -> Result<Client> {
        Ok(Client::connect_with(&self.addr, ClientOptions { deadline: PATIENCE / 2 })?)
    }

    /// Its resident memory, less the program's own pages, which come and go with the machine's other work.
    pub fn memory_bytes(&mut self) -> Result<u64> {
        let id = self.child.as_ref().context("the broker was not started")?.id();
        let status = fs::read_to_string(format!("/proc/{id}/status"))?;
        let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
        let Some(kibibytes) = field else { bail!("the broker is ending:\n{}", self.last_words()) };
        Ok(kibibytes.trim().parse::<u64>()? << 10)
    }

    fn last_words(&self) -> String {
        let text = fs::read_to_string(&self.log_lines).unwrap_or_default();
        let lines = Vec::from_iter(text.lines());
        lines[lines.len().saturating_sub(12)..].join("\n")
    }

    fn end(&mut self) {
        if let Some(mut child) = self.child.take() {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.end();
    }
}
