//! Running one command to its exit, in a process group of its own.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{ioctl_fionread, retry_on_intr};
use rustix::process::{Pid, Signal, kill_process_group};
use std::io::{self, Read, Write};
use std::os::unix::{fs::FileExt, process::CommandExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs::File, thread};

/// How soon an exit is noticed while something else keeps the command's standard error open.
const EXIT_POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// The process groups of the commands that are running.
static RUNNING: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

fn running() -> MutexGuard<'static, Vec<Pid>> {
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `command` on `input`. Passes its standard error on, and returns the last `tail_bytes` of it.
pub fn run(mut command: Command, input: &[u8], tail_bytes: usize) -> io::Result<(ExitStatus, Vec<u8>)> {
    // A pipe would end early, as if the input were whole, if this process died.
    let stdin = File::from(memfd_create("body", MemfdFlags::CLOEXEC)?);
    stdin.write_all_at(input, 0)?;
    // In a group of its own, Ctrl-C lets it finish instead of failing its message.
    command.process_group(0).stdin(stdin).stderr(Stdio::piped());
    let mut child = {
        let mut running = running();
        command.spawn().inspect(|child| running.push(Pid::from_child(child)))?
    };
    let ended = watch(&mut child, tail_bytes);
    running().retain(|&group| group != Pid::from_child(&child));
    ended
}

/// Sends SIGTERM to every command. No other starts, and none is seen to end, until `then` returns.
pub fn terminate_all<T>(then: impl FnOnce() -> T) -> T {
    let running = running();
    running.iter().for_each(|&group| _ = kill_process_group(group, Signal::TERM));
    then()
}

fn watch(child: &mut Child, tail_bytes: usize) -> io::Result<(ExitStatus, Vec<u8>)> {
    let (mut stderr, mut tail) = (child.stderr.take().expect("it is piped"), Vec::new());
    loop {
        let ready = retry_on_intr(|| poll(&mut [PollFd::new(&stderr, PollFlags::IN)], Some(&EXIT_POLL)))? > 0;
        // In this order, so that all that it wrote before its exit is counted.
        let (status, unread) = (child.try_wait()?, ioctl_fionread(&stderr)?);
        let length = stderr.by_ref().take(unread).read_to_end(&mut tail)?;
        _ = io::stderr().write_all(&tail[tail.len() - length..]);
        tail.drain(..tail.len().saturating_sub(tail_bytes));
        if ready && unread == 0 {
            return Ok((child.wait()?, tail));
        }
        if let Some(status) = status {
            // What it left running would die of SIGPIPE if nobody read on.
            _ = thread::Builder::new().spawn(move || io::copy(&mut stderr, &mut io::stderr()));
            return Ok((status, tail));
        }
    }
}
