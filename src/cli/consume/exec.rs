//! `--exec`: a shell command as the handler. Nothing of a message ever enters its command line.

use super::Consume;
use crate::client::{Failure, Job, OnFailure};
use crate::model::limits::ERROR_BYTES_MAX;
use anyhow::{Result, bail};
use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{thread, time::Duration};

/// The wait before a command runs again in this process.
const RERUN_WAIT: Duration = Duration::from_secs(1);
/// The broker keeps the start of an error, so this leaves room for the exit status.
const TAIL_BYTES: usize = ERROR_BYTES_MAX - 64;

/// Parses `--on-failure`.
pub fn policy(text: &str) -> Result<OnFailure> {
    let text = text.trim().to_ascii_lowercase();
    Ok(match (text.as_str(), text.strip_prefix("retry-here=").map(str::parse)) {
        ("retry", _) => OnFailure::Retry,
        ("block", _) => OnFailure::Block { wait: RERUN_WAIT },
        ("skip", _) => OnFailure::Skip,
        (_, Some(Ok(times))) => OnFailure::RetryHere { times, wait: RERUN_WAIT },
        _ => bail!("use retry, retry-here=N, block or skip"),
    })
}

/// The work of running `script` on `job`, which blocks.
pub fn prepare(script: &str, args: &Consume, job: Job) -> impl FnOnce() -> Result<(), Failure> + use<> {
    let mut command = Command::new("/bin/sh");
    // In a process group of its own, so that Ctrl-C lets it finish instead of failing its message.
    command.args(["-c", script]).process_group(0).stdin(Stdio::piped()).stderr(Stdio::piped());
    // An environment cannot hold NUL.
    command.envs(variables(args, &job).map(|(name, value)| (name, value.replace('\0', "\u{FFFD}"))));
    move || {
        let mut child = command.spawn().map_err(|cause| format!("cannot run the command: {cause}"))?;
        let (stdin, stderr) = (child.stdin.take(), child.stderr.take());
        let tail = thread::scope(|scope| {
            // The command need not read its input.
            scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(&job.body())));
            stderr.map(relay).unwrap_or_default()
        });
        match (child.wait()?, String::from_utf8_lossy(&tail).trim()) {
            (status, _) if status.success() => Ok(()),
            (status, "") => Err(status.to_string().into()),
            (status, tail) => Err(format!("{status}: {tail}").into()),
        }
    }
}

fn variables(args: &Consume, job: &Job) -> [(&'static str, String); 13] {
    let message = job.message();
    [
        ("RINGMQ_ADDR", args.broker.addr.clone()),
        ("RINGMQ_GROUP", args.group.as_ref().map(ToString::to_string).unwrap_or_default()),
        ("RINGMQ_TOPIC", job.topic().to_string()),
        ("RINGMQ_QUEUE", job.queue().to_string()),
        ("RINGMQ_OFFSET", job.offset().to_string()),
        ("RINGMQ_ID", job.id().to_string()),
        ("RINGMQ_ATTEMPT", job.attempt().to_string()),
        ("RINGMQ_DUE", job.due().0.to_string()),
        ("RINGMQ_LAST_ERROR", job.last_error().unwrap_or_default().into()),
        ("RINGMQ_TAG", message.tag().unwrap_or_default().into()),
        ("RINGMQ_KEY", message.keys().next().unwrap_or_default().into()),
        ("RINGMQ_KEYS", serde_json::json!(Vec::from_iter(message.keys())).to_string()),
        ("RINGMQ_PROPERTIES", serde_json::json!(BTreeMap::from_iter(message.properties())).to_string()),
    ]
}

/// Passes a command's standard error on, and returns the end of it.
fn relay(mut stderr: impl Read) -> Vec<u8> {
    let (mut tail, mut block) = (Vec::new(), [0; 8192]);
    loop {
        match stderr.read(&mut block) {
            Ok(length @ 1..) => {
                _ = io::stderr().write_all(&block[..length]);
                tail.extend_from_slice(&block[..length]);
                tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
            }
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            _ => return tail,
        }
    }
}
