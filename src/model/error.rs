//! The errors that a request can end in.

use super::codec::{Decode, Encode, Malformed, Reader, Sink};

/// The result of a request to a broker.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request failed, for programs ([`Error::code`], [`Error::outcome`]) and for people (`Display`).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: ErrorCode,
    message: String,
}

/// What a failed request left behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It changed nothing.
    NotStored,
    /// It may or may not have taken effect.
    Unknown,
}

macro_rules! error_codes {
    ($($(#[$doc:meta])* $name:ident = $number:literal,)*) => {
        /// The kind of an [`Error`]. Below 100: not stored, and the same request will fail again.
        /// From 100: not stored, and a later try may work. From 200: the outcome is unknown.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum ErrorCode {
            $($(#[$doc])* $name,)*
            /// A code from a newer broker. Its range still tells the outcome.
            Other(u16),
        }

        impl ErrorCode {
            /// The number on the wire.
            pub fn number(self) -> u16 {
                match self {
                    $(Self::$name => $number,)*
                    Self::Other(number) => number,
                }
            }

            fn from_number(number: u16) -> Self {
                match number {
                    $($number => Self::$name,)*
                    _ => Self::Other(number),
                }
            }
        }
    };
}

error_codes! {
    /// The bytes do not follow the protocol.
    Malformed = 1,
    /// The other side does not know this request or protocol version.
    Unsupported = 2,
    /// A well-formed request has a value that is not allowed.
    Invalid = 3,
    /// The request is past one of the [`limits`](super::limits).
    LimitExceeded = 4,
    /// No such topic, or it was deleted and another now has its name.
    UnknownTopic = 5,
    /// The topic has no queue of that number.
    UnknownQueue = 6,
    /// No such group.
    UnknownGroup = 7,
    /// A topic of that name exists.
    TopicExists = 8,
    /// A send does not continue its producer stream, or the broker has forgotten the stream.
    OutOfSequence = 9,
    /// Stored data failed its checksum. The message names file and position.
    Corrupt = 10,
    /// The queue is now another member's, or the group was reset since the offset was read.
    Fenced = 11,
    /// The message expired while it was being read.
    Expired = 12,
    /// The broker is stopping and takes no new work.
    Stopping = 100,
    /// No connection could be made, so the request was never sent. Raised by clients.
    Unreachable = 101,
    /// The broker could not read its disk. The message names the file and the cause.
    DiskFailed = 102,
    /// The group's other members use a mode or a filter that this one conflicts with.
    Conflict = 103,
    /// The member has not joined on this connection, or was silent for too long. It should join again.
    NotMember = 104,
    /// The broker holds as many parked messages or idempotency keys as its memory allows.
    Full = 105,
    /// The topic or the whole broker has been closed to sends, or the topic to reads.
    Closed = 106,
    /// The disk has no room for the topic's sends. The message says what holds the space.
    DiskFull = 107,
    /// The connection ended after the request was sent. Raised by clients.
    ConnectionLost = 200,
    /// The deadline passed after the request was sent. Raised by clients.
    TimedOut = 201,
}

impl Error {
    /// An error of kind `code` that shows as `message`.
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// A refusal that names what was too large, and its limit.
    pub fn over_limit(what: &str, found: usize, limit: usize) -> Self {
        Self::new(ErrorCode::LimitExceeded, format!("{what}: {found} is over the limit of {limit}"))
    }

    /// The kind of error.
    pub fn code(&self) -> ErrorCode {
        self.code
    }

    /// Whether the request may have taken effect.
    pub fn outcome(&self) -> Outcome {
        if self.code.number() < 200 { Outcome::NotStored } else { Outcome::Unknown }
    }

    /// Whether the same request may work later.
    pub fn is_transient(&self) -> bool {
        self.code.number() >= 100
    }
}

impl From<Malformed> for Error {
    fn from(cause: Malformed) -> Self {
        match cause {
            Malformed::Refused(error) => error,
            Malformed::UnknownTag { .. } => Self::new(ErrorCode::Unsupported, cause.to_string()),
            _ => Self::new(ErrorCode::Malformed, cause.to_string()),
        }
    }
}

impl Encode for Error {
    fn encode(&self, out: &mut impl Sink) {
        self.code.number().encode(out);
        self.message.encode(out);
    }
}

impl Decode for Error {
    fn decode(input: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self { code: ErrorCode::from_number(input.read()?), message: input.read()? })
    }
}
