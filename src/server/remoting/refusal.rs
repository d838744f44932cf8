//! A request's failure, as RocketMQ's clients understand it.

use crate::model::{Error, ErrorCode};
use crate::wire::remoting::{Command, codes::reply};

pub type Answer<T = Command> = Result<T, Refusal>;

#[derive(Debug)]
pub struct Refusal {
    code: i32,
    remark: String,
}

impl Refusal {
    pub fn new(code: i32, remark: impl ToString) -> Self {
        Self { code, remark: remark.to_string() }
    }

    /// For a send: what is wrong with the message gets a code that clients do not retry.
    pub fn of_send(error: Error) -> Self {
        match error.code() {
            ErrorCode::Malformed | ErrorCode::Invalid | ErrorCode::LimitExceeded => {
                Self::new(reply::MESSAGE_ILLEGAL, error)
            }
            _ => error.into(),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match error.code() {
            ErrorCode::UnknownTopic => reply::TOPIC_NOT_EXIST,
            ErrorCode::UnknownGroup => reply::SUBSCRIPTION_GROUP_NOT_EXIST,
            ErrorCode::Closed | ErrorCode::Conflict => reply::NO_PERMISSION,
            ErrorCode::Stopping | ErrorCode::Full | ErrorCode::DiskFull => reply::SERVICE_NOT_AVAILABLE,
            _ => reply::SYSTEM_ERROR,
        };
        Self::new(code, error)
    }
}

impl From<Refusal> for Command {
    fn from(Refusal { code, remark }: Refusal) -> Self {
        Self::reply(code).with_remark(remark)
    }
}

pub fn success() -> Command {
    Command::reply(reply::SUCCESS)
}
