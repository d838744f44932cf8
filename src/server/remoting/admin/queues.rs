//! Tables by queue. Their keys are objects, which RocketMQ's JSON allows and no library here writes.

use crate::model::Name;
use crate::server::remoting::Session;
use crate::server::remoting::assignment::MessageQueue;
use serde_json::{Value, json};

pub fn named(session: &Session, topic: &Name, queue: u32) -> MessageQueue {
    let broker_name = session.identity().name.as_str().into();
    MessageQueue { broker_name, queue_id: queue.into(), topic: topic.as_str().into() }
}

/// An object of the `rows` as its `offsetTable`, and of a `rate`, with its name.
pub fn offset_table(rows: impl Iterator<Item = (MessageQueue, Value)>, rate: Option<(&str, f64)>) -> String {
    let rows = Vec::from_iter(rows.map(|(queue, row)| format!("{}:{row}", json!(queue)))).join(",");
    let rate = rate.map(|(name, rate)| format!(r#""{name}":{},"#, json!(rate))).unwrap_or_default();
    format!(r#"{{{rate}"offsetTable":{{{rows}}}}}"#)
}
