//! How much memory a broker takes unless it is told.

use std::sync::LazyLock;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

const DEFAULT_BYTES: u64 = 1 << 30;

/// 1 GiB, or half of what the process may have if that is less, but at least `min`.
pub fn default_bytes(min: u64) -> u64 {
    static LIMIT: LazyLock<Option<u64>> = LazyLock::new(limit_bytes);
    default_under(*LIMIT).max(min)
}

/// A cgroup also pays for its sockets' buffers and for the program's pages, which get the other half.
fn default_under(limit: Option<u64>) -> u64 {
    limit.map_or(DEFAULT_BYTES, |limit| DEFAULT_BYTES.min(limit / 2))
}

/// The lowest limit of the process's cgroup and those above it, v1 or v2, or else the machine's memory.
fn limit_bytes() -> Option<u64> {
    let (mut system, own) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, nothing);
    system.refresh_memory();
    let cgroup = system.process(own).and_then(|own| own.cgroup_limits()).or_else(|| system.cgroup_limits());
    // It is 0 where `/proc` is not mounted.
    Some(cgroup.map_or(system.total_memory(), |limits| limits.total_memory)).filter(|bytes| *bytes > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_leaves_half_of_a_small_container() {
        let limits = [Some(512 << 20), Some(2 << 30), Some(64 << 30), None];
        assert_eq!(limits.map(default_under), [256 << 20, 1 << 30, 1 << 30, 1 << 30]);
    }
}
