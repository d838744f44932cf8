//! What the engine needs of the machine: io_uring, locked memory and CPUs.

use super::{Config, ServerError, watchdog::Watch};
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};
use io_uring::{IoUring, Probe, opcode};
use rustix::process::{Resource, getrlimit};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use std::time::{Duration, Instant};
use std::{io, num::NonZero};

/// glommio refuses to start below this.
const MEMLOCK_BYTES_MIN: u64 = 512 << 10;
/// Rings count against `memlock`, and there are three for each core.
const RING_DEPTH: usize = 64;
/// Spares a lone request a sleep and a wake-up between its hops. Much longer, and a client on the same
/// machine waits for the CPU.
const SPIN: Duration = Duration::from_micros(30);
/// The kernel gives back a dead process's locked memory in the background.
const MEMLOCK_PATIENCE: Duration = Duration::from_secs(2);

const OPERATIONS: [(u8, &str); 12] = [
    (opcode::Read::CODE, "READ"),
    (opcode::Write::CODE, "WRITE"),
    (opcode::Fsync::CODE, "FSYNC"),
    (opcode::Fallocate::CODE, "FALLOCATE"),
    (opcode::OpenAt::CODE, "OPENAT"),
    (opcode::Close::CODE, "CLOSE"),
    (opcode::Statx::CODE, "STATX"),
    (opcode::PollAdd::CODE, "POLL_ADD"),
    (opcode::Timeout::CODE, "TIMEOUT"),
    (opcode::LinkTimeout::CODE, "LINK_TIMEOUT"),
    (opcode::AsyncCancel::CODE, "ASYNC_CANCEL"),
    (opcode::Recv::CODE, "RECV"),
];

/// Finds out, before any core starts, whether one could.
pub fn check_io_uring() -> Result<(), ServerError> {
    if memlock_bytes() < MEMLOCK_BYTES_MIN {
        return Err(memlock_too_low());
    }
    let mut probe = Probe::new();
    let probed = with_locked_memory(|| IoUring::new(2)?.submitter().register_probe(&mut probe))?;
    probed.map_err(|cause| match cause.kind() {
        io::ErrorKind::InvalidInput => ServerError::KernelTooOld { operation: "REGISTER_PROBE" },
        _ => ServerError::IoUringDenied { cause },
    })?;
    match OPERATIONS.iter().find(|(code, _)| !probe.is_supported(*code)) {
        Some((_, operation)) => Err(ServerError::KernelTooOld { operation }),
        None => Ok(()),
    }
}

fn memlock_bytes() -> u64 {
    getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX)
}

fn memlock_too_low() -> ServerError {
    ServerError::MemlockTooLow { limit_kib: memlock_bytes() >> 10 }
}

fn with_locked_memory<T>(mut make: impl FnMut() -> io::Result<T>) -> Result<io::Result<T>, ServerError> {
    let deadline = Instant::now() + MEMLOCK_PATIENCE;
    loop {
        match make() {
            Err(cause) if cause.kind() == io::ErrorKind::OutOfMemory && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(20));
            }
            Err(cause) if cause.kind() == io::ErrorKind::OutOfMemory => return Err(memlock_too_low()),
            result => return Ok(result),
        }
    }
}

/// Where one core runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    pub cpu: Option<usize>,
    /// How long it polls before it sleeps.
    pub spin: Duration,
}

impl Seat {
    /// Runs `work` on an executor of this thread's own.
    pub fn run<T>(self, work: impl Future<Output = T>) -> Result<T, ServerError> {
        let watch = Watch::new().map_err(|cause| ServerError::Core { cause })?;
        Ok(self.executor()?.run(watch.over(work)))
    }

    fn executor(self) -> Result<LocalExecutor, ServerError> {
        if let Err(cause) = refuse_buffer_registration() {
            tracing::debug!("glommio's buffer pool will use locked memory: {cause}");
        }
        let make = || {
            let builder = LocalExecutorBuilder::new(self.cpu.map_or(Placement::Unbound, Placement::Fixed));
            Ok(builder.io_memory(0).ring_depth(RING_DEPTH).spin_before_park(self.spin).make()?)
        };
        with_locked_memory(make)?.map_err(|cause| ServerError::Core { cause })
    }
}

/// glommio registers a buffer pool with each ring and has no switch against it. The log does not use the
/// pool, yet it would take 192 KiB of `memlock` a core, or 6 MiB if it lay in a huge page, and the usual
/// limit is 8 MiB. Refused the call, on this thread only, glommio goes on without.
fn refuse_buffer_registration() -> Result<(), seccompiler::Error> {
    const REGISTER_BUFFERS: u64 = 0;
    let registers_buffers =
        SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, REGISTER_BUFFERS)?;
    let rules = [(libc::SYS_io_uring_register, vec![SeccompRule::new(vec![registers_buffers])?])];
    let (refuse, arch) = (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH.try_into()?);
    let filter = SeccompFilter::new(rules.into(), SeccompAction::Allow, refuse, arch)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}

/// Where every core runs.
#[derive(Debug, PartialEq, Eq)]
pub struct Seating {
    pub shards: Vec<Seat>,
    pub writer: Seat,
    pub has_cpu_for_writer: bool,
}

impl Seating {
    pub fn on_this_host(config: &Config) -> Result<Self, ServerError> {
        let allowed: Vec<usize> =
            core_affinity::get_core_ids().unwrap_or_default().iter().map(|core| core.id).collect();
        // This counts the cgroup's quota as well as the affinity mask.
        let usable = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self::new(config, &allowed, usable)
    }

    fn new(config: &Config, allowed: &[usize], usable: usize) -> Result<Self, ServerError> {
        let cpus = match &config.cpus {
            Some(cpus) if cpus.is_empty() || !cpus.iter().all(|cpu| allowed.contains(cpu)) => {
                let problem = format!("is {cpus:?}, and this process may use only {allowed:?}");
                return Err(ServerError::Setting { setting: "cpus", problem });
            }
            Some(cpus) => cpus,
            None if !config.pinned => &[][..],
            // Under a mere quota every container would pin to the same few CPUs.
            None if usable < allowed.len() => &[][..],
            None => allowed,
        };
        let width = if cpus.is_empty() { usable } else { cpus.len() };
        let shards = config.shards.unwrap_or(width - 1).max(1);
        // Polling pays only on a CPU that no other core needs.
        let spin = if shards < width { SPIN } else { Duration::ZERO };
        let seat = |number: usize| Seat { cpu: cpus.get(number).copied(), spin };
        Ok(Self {
            shards: (0..shards).map(|shard| seat(shard % (width - 1).max(1))).collect(),
            writer: seat(width - 1),
            has_cpu_for_writer: width > 1,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The shards' CPUs, then the writer's.
    fn cpus(
        shards: Option<usize>,
        cpus: Option<&[usize]>,
        allowed: &[usize],
        usable: usize,
    ) -> Vec<Option<usize>> {
        let config = Config { shards, cpus: cpus.map(Vec::from), ..Config::new("") };
        let seating = Seating::new(&config, allowed, usable).unwrap();
        seating.shards.iter().chain([&seating.writer]).map(|seat| seat.cpu).collect()
    }

    #[test]
    fn each_allowed_cpu_gets_one_core() {
        assert_eq!(cpus(None, None, &[2, 5, 7], 3), [2, 5, 7].map(Some));
        assert_eq!(cpus(None, None, &[4], 1), [4, 4].map(Some));
        assert_eq!(cpus(None, Some(&[7, 2]), &[2, 5, 7], 3), [7, 2].map(Some));
    }

    #[test]
    fn extra_shards_leave_the_writer_its_cpu() {
        assert_eq!(cpus(Some(3), None, &[0, 1, 2], 3), [0, 1, 0, 2].map(Some));
    }

    #[test]
    fn a_quota_sets_the_count_and_pins_nothing() {
        assert_eq!(cpus(None, None, &Vec::from_iter(0..64), 3), [None; 3]);
    }

    #[test]
    fn a_forbidden_cpu_is_refused() {
        let config = Config { cpus: Some(vec![0, 9]), ..Config::new("") };
        assert!(matches!(
            Seating::new(&config, &[0, 1], 2),
            Err(ServerError::Setting { setting: "cpus", .. })
        ));
    }
}
