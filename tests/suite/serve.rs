//! Starting and stopping `ringmq serve`.

use crate::support::{Broker, Finished, Process, ringmq, scratch_dir, wait_until};
use rustix::process::Signal;
use std::path::Path;
use std::{fs, process::Command};

fn serve_in(dir: &Path, args: &[&str]) -> Finished {
    let listen = ["--listen", "127.0.0.1:0"].into_iter().filter(|_| !args.contains(&"--listen"));
    Process::run(ringmq(&["serve"]).args(listen).args(args).current_dir(dir), b"")
}

#[test]
fn it_prints_one_line_and_stops_cleanly_on_ctrl_c() {
    let mut broker = Broker::start();
    let (native, remoting, namesrv) = (broker.addr(), broker.remoting_addr(), broker.namesrv_addr());
    let line = format!("ringmq ready native={native} remoting={remoting} namesrv={namesrv}\n");
    broker.process.signal(Signal::INT);
    let finished = broker.process.finish();
    assert!(
        finished.stderr.contains("stopped cleanly") && !finished.stderr.contains("WARN"),
        "{}",
        finished.stderr
    );
    assert_eq!(finished.success(), line);
}

#[test]
fn a_second_broker_gets_neither_the_directory_nor_the_port() {
    let (broker, dir) = (Broker::start(), scratch_dir());
    serve_in(dir.path(), &["--data-dir", broker.data_dir().to_str().unwrap()])
        .assert_error("in use by another broker");
    serve_in(dir.path(), &["--listen", broker.addr()]).assert_error("choose another with --listen");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    broker.client().create_topic("unharmed", None).unwrap();
}

#[test]
fn a_foreign_directory_is_left_alone() {
    let dir = scratch_dir();
    fs::write(dir.path().join("thesis.tex"), "").unwrap();
    serve_in(dir.path(), &["--data-dir", "."]).assert_error("holds \"thesis.tex\", which is not ringmq's");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
}

#[test]
fn a_bad_setting_is_named_and_creates_nothing() {
    let dir = scratch_dir();
    for (args, cause) in [
        (["--shards", "0"], "--shards must be from 1"),
        (["--memory", "1MiB"], "--memory must be at least 64 MiB"),
        (["--segment-size", "1KiB"], "--segment-size must be from 1024 KiB"),
        (["--flush-window", "1h"], "--flush-window must be at most 1s"),
        (["--delay-levels", "1s 0s"], "--delay-levels must be from 1 ms to a year"),
        (["--cpus", "1023"], "this process may use only"),
        (["--config", "absent.toml"], "cannot use --config absent.toml"),
    ] {
        serve_in(dir.path(), &args).assert_error(cause);
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn a_config_file_is_read_as_editors_save_it() {
    let dir = scratch_dir();
    let path = dir.path().join("ringmq.toml");
    let text = "\u{feff}# settings\r\n\r\n  flush = \"SYNC\"  \r\nshards = 9\r\n";
    for bytes in [text.into(), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))] {
        fs::write(&path, bytes).unwrap();
        let status = Broker::start_with(&["--config", path.to_str().unwrap()]).client().status().unwrap();
        assert_eq!((status.flush.name(), status.shards), ("sync", 3), "flags win");
    }
    for (text, cause) in [("shard = 2", "unknown field `shard`"), ("\nmemory = 'lots'", "line 2")] {
        fs::write(&path, text).unwrap();
        serve_in(dir.path(), &["--config", "ringmq.toml"]).assert_error(cause);
    }
}

#[test]
fn a_config_files_data_dir_is_beside_it() {
    let (dir, elsewhere) = (scratch_dir(), scratch_dir());
    let path = dir.path().join("ringmq.toml");
    fs::write(&path, "data-dir = 'kept'\nlisten = 'localhost:0'\nsegment-size = '1MiB'").unwrap();
    let process = Process::spawn(ringmq(&["serve", "--config"]).arg(path).current_dir(elsewhere.path()));
    wait_until("the broker to be ready", || process.stdout().starts_with("ringmq ready native=127.0.0.1:"));
    assert!(dir.path().join("kept/log").is_dir());
}

#[test]
fn a_low_memlock_limit_is_explained() {
    let (dir, mut command) = (scratch_dir(), Command::new("sh"));
    command.args([
        "-c",
        "ulimit -l 64 && exec \"$0\" serve --listen 127.0.0.1:0",
        env!("CARGO_BIN_EXE_ringmq"),
    ]);
    Process::run(command.current_dir(dir.path()), b"").assert_error("Raise it with `ulimit -l 8192`");
}

#[test]
fn denied_io_uring_is_explained() {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
    let dir = scratch_dir();
    // As Docker's default profile does. The filter stays with this thread and its children.
    let denied = std::thread::spawn(move || {
        let (rules, arch) =
            ([(libc::SYS_io_uring_setup, vec![])].into(), std::env::consts::ARCH.try_into().unwrap());
        let filter =
            SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(libc::EPERM as u32), arch);
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        serve_in(dir.path(), &[])
    });
    denied.join().unwrap().assert_error("use a seccomp profile that allows io_uring_setup");
}

#[test]
fn dev_mode_takes_a_free_port_and_leaves_nothing() {
    let dir = scratch_dir();
    let mut process =
        Process::spawn(ringmq(&["serve", "--dev"]).env("TMPDIR", dir.path()).current_dir(dir.path()));
    wait_until("the broker to be ready", || process.stdout().ends_with('\n'));
    assert!(!process.stdout().contains(":7600"));
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    process.signal(Signal::TERM);
    process.finish().success();
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    serve_in(dir.path(), &["--dev", "--data-dir", "kept"]).assert_error("--dev keeps no data");
}
