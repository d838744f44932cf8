//! Asking name servers, in RocketMQ's Remoting protocol.

use crate::client::{connection::exchange, within};
use crate::model::{Error, ErrorCode, Result};
use crate::wire::remoting::{Command, codes::reply};
use futures_lite::StreamExt;
use futures_util::stream::FuturesUnordered;
use std::io;
use std::time::Duration;

const ANSWER_TIME_MAX: Duration = Duration::from_secs(3);
/// How long the others are waited for, once one has told something.
const STRAGGLER_TIME_MAX: Duration = Duration::from_millis(200);

pub struct NameServers(Vec<String>);

impl NameServers {
    pub fn parse(list: &str) -> Result<Self> {
        let addrs = Vec::from_iter(list.split([',', ';']).map(str::trim).filter(|addr| !addr.is_empty()));
        let has_port =
            |addr: &&str| addr.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        if addrs.is_empty() || !addrs.iter().all(has_port) {
            let message = format!("{list:?} is not a list of name servers, such as host-a:9876,host-b:9876");
            return Err(Error::new(ErrorCode::Invalid, message));
        }
        Ok(Self(addrs.into_iter().map(str::to_owned).collect()))
    }

    /// What each knows, since one that has just started knows only some brokers. Fails if none answers.
    pub async fn ask<T>(&self, request: &Command, read: fn(&Command) -> Result<T>) -> Result<Vec<T>> {
        let mut answers = FuturesUnordered::from_iter(self.0.iter().map(|addr| ask(addr, request, read)));
        let (mut known, mut failures) = (Vec::new(), Vec::new());
        loop {
            let patience = if known.is_empty() { 2 * ANSWER_TIME_MAX } else { STRAGGLER_TIME_MAX };
            match within(patience, answers.next()).await.flatten() {
                Some(Ok(answer)) => known.extend(answer),
                Some(Err(failure)) => failures.push(failure),
                None if failures.len() < self.0.len() => return Ok(known),
                None => {
                    let message = format!("no name server answers at {}", failures.join(" or "));
                    return Err(Error::new(ErrorCode::Unreachable, message));
                }
            }
        }
    }
}

/// `None` if it knows of no such topic.
async fn ask<T>(addr: &str, request: &Command, read: fn(&Command) -> Result<T>) -> Result<Option<T>, String> {
    let answer = within(ANSWER_TIME_MAX, exchange(addr, request)).await;
    let answer = match answer.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())) {
        Ok(answer) if answer.code == reply::SUCCESS => read(&answer).map(Some).map_err(|it| it.to_string()),
        Ok(answer) if answer.code == reply::TOPIC_NOT_EXIST => Ok(None),
        Ok(answer) => Err(format!("it refused with code {}: {}", answer.code, answer.remark)),
        Err(cause) => Err(cause.to_string()),
    };
    answer.map_err(|cause| format!("{addr} ({cause})"))
}
