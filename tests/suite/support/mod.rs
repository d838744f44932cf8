//! Fixtures that the tests share.

mod broker;
mod messages;
mod process;
mod proxy;
pub mod raw;
pub mod remoting;
pub mod space;

pub use broker::Broker;
pub use messages::{next_text, read_all, receive, text};
pub use process::{Finished, Process, ringmq};
pub use proxy::{Fate, Proxy};

use std::time::{Duration, Instant};
use tempfile::TempDir;

/// How long a test waits for what should happen at once. It bounds only a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A directory on the build's own disk, since `/tmp` may be a tmpfs without direct I/O.
pub fn scratch_dir() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// The words on each line of a table.
pub fn words(output: &str) -> Vec<Vec<&str>> {
    output.lines().map(|line| line.split_whitespace().collect()).collect()
}

/// Polls `probe` until it finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Polls `condition` until it holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
