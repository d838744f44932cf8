use crate::store::StoreError;
use std::{io, net::SocketAddr};

/// Why a broker did not start, or stopped by itself. Each message names the remedy, if there is one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message describes its variant and fields")]
pub enum ServerError {
    #[error("--{setting} {problem}")]
    Setting { setting: &'static str, problem: String },
    #[error(
        "io_uring is not available ({cause}). In a container, use a seccomp profile that allows io_uring_setup, \
         io_uring_enter and io_uring_register (Docker's default denies them); on a host, run \
         `sysctl kernel.io_uring_disabled=0`"
    )]
    IoUringDenied { cause: io::Error },
    #[error("this kernel's io_uring lacks {operation}; use Linux 5.8 or later")]
    KernelTooOld { operation: &'static str },
    #[error(
        "the memlock limit of {limit_kib} KiB, which this user's processes share, is too low for io_uring. Raise it \
         with `ulimit -l 8192` or more, LimitMEMLOCK= in a systemd unit, or `docker run --ulimit memlock=-1`"
    )]
    MemlockTooLow { limit_kib: u64 },
    #[error(
        "{addr} is in use; stop the program that holds it, or choose another with --{setting} (port 0 picks one)"
    )]
    AddrInUse { setting: &'static str, addr: SocketAddr },
    #[error("cannot listen on {addr}: {cause}; choose another address with --{setting}")]
    Listen { setting: &'static str, addr: SocketAddr, cause: io::Error },
    #[error("cannot start a core: {cause}")]
    Core { cause: io::Error },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("a core stopped unexpectedly")]
    CoreLost,
}
