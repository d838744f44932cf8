//! The real binary as a child process.

use super::wait_for;
use rustix::process::{Pid, Signal, kill_process};
use std::io::{Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

/// The `ringmq` binary with `args`, unaffected by the user's own settings.
pub fn ringmq(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringmq"));
    command.args(args).env_remove("RINGMQ_ADDR").env_remove("RINGMQ_NAMESRV").env_remove("RINGMQ_LOG");
    command
}

/// A running child whose output is captured. It is killed when dropped.
pub struct Process {
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

/// How a child ended.
#[derive(Debug)]
pub struct Finished {
    /// Its exit status.
    pub status: ExitStatus,
    /// All of its standard output.
    pub stdout: Vec<u8>,
    /// All of its standard error.
    pub stderr: String,
}

#[derive(Default)]
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
}

impl Process {
    /// Starts `command`, with its standard input left open.
    pub fn spawn(command: &mut Command) -> Self {
        let (mut process, stdout) = Self::spawn_piped(command);
        process.stdout = Capture::of(stdout);
        process
    }

    /// As [`Self::spawn`], but the caller reads standard output.
    pub fn spawn_piped(command: &mut Command) -> (Self, ChildStdout) {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) = (child.stdout.take().unwrap(), Capture::of(child.stderr.take().unwrap()));
        (Self { child, stdout: Capture::default(), stderr }, stdout)
    }

    /// Runs `command` to its end on `input`.
    pub fn run(command: &mut Command, input: &[u8]) -> Finished {
        let mut process = Self::spawn(command);
        let (mut stdin, input) = (process.take_stdin(), input.to_vec());
        // The child may rightly exit before it has read everything.
        thread::spawn(move || stdin.write_all(&input));
        process.finish()
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its standard input, which closes when dropped.
    pub fn take_stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().unwrap()
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Sends it a signal, unless it has exited.
    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// Whether it has yet to exit.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for it to exit.
    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        let status = wait_for("the process to exit", || self.child.try_wait().unwrap());
        for reader in [&mut self.stdout, &mut self.stderr].into_iter().filter_map(|it| it.reader.take()) {
            reader.join().unwrap();
        }
        Finished { status, stdout: self.stdout.bytes.lock().unwrap().clone(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if thread::panicking() {
            eprintln!("stderr of process {}:\n{}", self.id(), self.stderr());
        }
    }
}

impl Finished {
    /// The standard output of a run that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{}: {}", self.status, self.stderr);
        String::from_utf8(self.stdout).unwrap()
    }

    /// As [`Self::success`], parsed.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.success()).unwrap()
    }

    /// Asserts that the run failed with exit code 1 and an error that contains `cause`.
    #[track_caller]
    pub fn assert_error(&self, cause: &str) {
        assert_eq!(self.status.code(), Some(1), "{}", self.stderr);
        let error = self.stderr.find("error: ").map(|start| &self.stderr[start..]);
        assert!(error.is_some_and(|error| error.contains(cause)), "{cause:?} is not in: {}", self.stderr);
    }
}

impl Capture {
    fn of(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let shared = bytes.clone();
        let reader = thread::spawn(move || {
            let mut block = [0; 64 << 10];
            while let Ok(length @ 1..) = pipe.read(&mut block) {
                shared.lock().unwrap().extend_from_slice(&block[..length]);
            }
        });
        Self { bytes, reader: Some(reader) }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}
