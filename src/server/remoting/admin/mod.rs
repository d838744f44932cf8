//! The requests of operators' tools.

use super::Session;
use super::refusal::{Answer, Refusal};
use crate::wire::remoting::{Command, codes::reply};
use std::rc::Rc;

pub async fn perform(_: &Rc<Session>, request: &Command) -> Answer {
    Err(Refusal::new(
        reply::REQUEST_CODE_NOT_SUPPORTED,
        format!("request code {} is not supported", request.code),
    ))
}
