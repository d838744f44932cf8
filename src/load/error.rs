//! Why a run could not be made, saved or read back.

use crate::model::{self, ErrorCode};
use crate::wire::Reply;
use std::{io, path::PathBuf, time::Duration};

/// The result of the load generator's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a run could not be made, saved or read back.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The settings are out of range, or do not fit together.
    #[error("{0}")]
    Settings(String),
    /// The broker refused a request that the run depends on, or the connection failed.
    #[error(transparent)]
    Broker(#[from] model::Error),
    /// The broker keeps its connections open but has stopped answering.
    #[error("the broker has stalled: no answer for {} (see --timeout)", humantime::format_duration(*.0))]
    Stalled(Duration),
    /// The observer ended the run before it had a result.
    #[error("interrupted")]
    Interrupted,
    /// The run was too short for its rate, or for the broker.
    #[error("no message completed after the warm-up: raise --duration or --rate")]
    NothingMeasured,
    /// The system refused a thread.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    /// A file or folder could not be read or written.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file is not what a run saves.
    #[error("{} is damaged, or is not a saved run: {cause}", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// Saving would replace earlier results.
    #[error("{} exists: remove it, or give --out another folder", .0.display())]
    Occupied(PathBuf),
}

impl Error {
    /// For a reply other than the one that its request calls for.
    pub(super) fn unexpected(reply: Reply) -> Self {
        Self::Broker(match reply {
            Reply::Error(error) => error,
            _ => model::Error::new(ErrorCode::Malformed, "the broker's reply does not match a request"),
        })
    }
}
