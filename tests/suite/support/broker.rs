//! The real binary as a broker.

use super::{Finished, Process, ringmq, scratch_dir, wait_for};
use ringmq::client::blocking::Client;
use rustix::process::Signal;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// Small, because tests run side by side and executors take locked memory.
const DEFAULTS: [[&str; 2]; 4] =
    [["--shards", "3"], ["--remoting", "127.0.0.1:0"], ["--segment-size", "16MiB"], ["--memory", "64MiB"]];

/// `ringmq serve` on a free port and a directory of its own. It is killed when dropped.
pub struct Broker {
    /// The running, or last, process.
    pub process: Process,
    addr: String,
    args: Vec<String>,
    dir: TempDir,
}

impl Broker {
    /// Starts a small broker with 3 shards, and waits until it is ready.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// As [`Self::start`], with more arguments, which replace the fixture's own of the same name.
    pub fn start_with(args: &[&str]) -> Self {
        let dir = scratch_dir();
        let (process, addr) = serve(&data_dir(&dir), "127.0.0.1:0", args);
        Self { process, addr, args: args.iter().map(|&arg| arg.to_owned()).collect(), dir }
    }

    /// Its native address, which restarts keep.
    pub fn addr(&self) -> &str {
        &self.addr
    }

    /// Its data directory.
    pub fn data_dir(&self) -> PathBuf {
        data_dir(&self.dir)
    }

    /// The most memory that it has had resident.
    pub fn peak_kib(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim_end_matches("kB").trim().parse().unwrap()
    }

    /// `kill -9`, and waits for the exit.
    pub fn kill(&mut self) {
        self.process.signal(Signal::KILL);
        self.process.finish();
    }

    /// SIGTERM, and waits for the exit.
    pub fn terminate(&mut self) -> Finished {
        self.process.signal(Signal::TERM);
        self.process.finish()
    }

    /// Starts it again on the same directory and port, after a `kill -9` if it still runs.
    pub fn restart(&mut self) {
        let args = self.args.clone();
        self.restart_with(&args.iter().map(String::as_str).collect::<Vec<_>>());
    }

    /// As [`Self::restart`], with these arguments in place of those it was started with.
    pub fn restart_with(&mut self, args: &[&str]) {
        self.kill();
        self.process = serve(&self.data_dir(), &self.addr, args).0;
    }

    /// A new client of it.
    pub fn client(&self) -> Client {
        Client::connect(&self.addr).unwrap()
    }

    /// A `ringmq` command aimed at it.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = ringmq(args);
        command.env("RINGMQ_ADDR", &self.addr);
        command
    }

    /// Runs a `ringmq` command against it, with no input.
    pub fn run(&self, args: &[&str]) -> Finished {
        self.run_on(args, b"")
    }

    /// Runs a `ringmq` command against it, on `input`.
    pub fn run_on(&self, args: &[&str], input: impl AsRef<[u8]>) -> Finished {
        Process::run(&mut self.command(args), input.as_ref())
    }
}

fn data_dir(dir: &TempDir) -> PathBuf {
    dir.path().join("data")
}

fn serve(data_dir: &Path, listen: &str, args: &[&str]) -> (Process, String) {
    let mut command = ringmq(&["serve", "--listen", listen]);
    command.arg("--data-dir").arg(data_dir).args(args);
    command.args(DEFAULTS.iter().filter(|[name, _]| !args.contains(name)).flatten());
    let mut process = Process::spawn(&mut command);
    let addr = wait_for("the broker to be ready", || {
        assert!(process.is_running(), "the broker exited: {}", process.finish().stderr);
        let stdout = process.stdout();
        let (line, _) = stdout.split_once('\n')?;
        let fields = line.strip_prefix("ringmq ready ").expect("the first line says so");
        fields.split(' ').find_map(|field| field.strip_prefix("native=")).map(str::to_owned)
    });
    (process, addr)
}
