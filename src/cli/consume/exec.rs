//! `--exec`: a shell command as the handler. Nothing of a message ever enters its command line.

use super::{Consume, child};
use crate::cli::output::Closed;
use crate::client::{Failure, Halt, Job, OnFailure};
use crate::model::limits::ERROR_BYTES_MAX;
use anyhow::{Context, Error, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::{collections::BTreeMap, io, process::Command, sync::OnceLock, time::Duration};

/// The wait before a command runs again in this process.
const RERUN_WAIT: Duration = Duration::from_secs(1);
/// The broker keeps the start of an error, so this leaves room for the exit status.
const TAIL_BYTES: usize = ERROR_BYTES_MAX - 64;
/// Linux starts no program with a variable of 128 KiB, its name included.
const VARIABLE_BYTES_MAX: usize = 127 << 10;

/// Parses `--exec`.
pub fn script(text: &str) -> Result<String> {
    ensure!(!text.trim().is_empty(), "a blank command would ack every message");
    Ok(text.to_owned())
}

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

/// Runs `script` on `job`. A failure that is not the message's is put in `fault`, and halts the consumer.
pub async fn handle(script: &str, args: &Consume, job: Job, fault: &OnceLock<Error>) -> Result<(), Failure> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]);
    for (name, value) in variables(args, &job) {
        // An environment cannot hold NUL.
        match value.replace('\0', "\u{FFFD}") {
            value if value.len() > VARIABLE_BYTES_MAX => command.env_remove(name),
            value => command.env(name, value),
        };
    }
    let halt = |error| {
        _ = fault.set(error);
        Halt
    };
    let ended = blocking::unblock(move || child::run(command, &job.body(), TAIL_BYTES)).await;
    let (status, tail) = ended.context("cannot run the command").map_err(halt)?;
    match String::from_utf8_lossy(&tail).trim() {
        _ if status.success() => Ok(()),
        // Whatever the status: not every program dies of SIGPIPE.
        _ if is_stdout_closed() => Err(halt(Closed.into()).into()),
        "" => Err(status.to_string().into()),
        tail => Err(format!("{status}: {tail}").into()),
    }
}

fn is_stdout_closed() -> bool {
    // Errors and hang-ups are reported unasked.
    poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], Some(&Timespec::default())) == Ok(1)
}

fn variables(args: &Consume, job: &Job) -> [(&'static str, String); 15] {
    let message = job.message();
    [
        ("RINGMQ_ADDR", args.target.addr().into()),
        ("RINGMQ_NAMESRV", args.target.name_servers().unwrap_or_default().into()),
        ("RINGMQ_BROKER", job.broker().map(|name| name.to_string()).unwrap_or_default()),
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
