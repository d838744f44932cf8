//! What operators' tools ask of a broker, request by request.

mod broker;
mod clients;
mod groups;
mod messages;
mod progress;
mod topics;

use crate::support::remoting::Remote;
use ringmq::wire::remoting::{Command, codes::request};
use serde_json::Value;

fn about(code: i32, topic: &str) -> Command {
    Command::request(code).with("topic", topic)
}

fn define_topic(topic: &str, queues: u32) -> Command {
    let request = about(request::UPDATE_AND_CREATE_TOPIC, topic).with("perm", 6).with("order", false);
    request.with("readQueueNums", queues).with("writeQueueNums", queues)
}

fn define_group(config: Value) -> Command {
    Command::request(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).with_json(&config)
}

/// Reads a body in which a queue as a key becomes the text `topic/queue`.
fn by_queue(reply: &Command) -> Value {
    let mut parts = str::from_utf8(&reply.body).unwrap().split(r#"{"brokerName":"broker-a","queueId":"#);
    let mut text = parts.next().unwrap().to_owned();
    for part in parts {
        let (queue, rest) = part.split_once(r#","topic":""#).unwrap();
        let (topic, rest) = rest.split_once(r#""}"#).unwrap();
        text += &format!(r#""{topic}/{queue}"{rest}"#);
    }
    serde_json::from_str(&text).unwrap()
}

impl Remote {
    #[track_caller]
    fn view(&mut self, request: Command) -> Value {
        by_queue(&self.ok(request))
    }

    #[track_caller]
    fn refuses(&mut self, request: Command, code: i32, cause: &str) {
        let reply = self.call(request);
        assert!(reply.code == code && reply.remark.contains(cause), "{}: {}", reply.code, reply.remark);
    }

    /// The names in a list, asked for as the 5.x Java client does. It stops once it has all but one.
    fn pages(
        &mut self,
        code: i32,
        [first, count, total, table]: [&'static str; 4],
        size: usize,
    ) -> Vec<String> {
        let mut names = Vec::new();
        loop {
            let reply = self.ok(Command::request(code).with(first, names.len()).with(count, size));
            let body = reply.json::<Value>().unwrap();
            let page = body[table].as_object().unwrap();
            assert!(page.len() <= size + 1 && body["dataVersion"]["counter"].is_u64());
            names.extend(page.keys().cloned());
            if names.len() + 1 >= reply.get(total).unwrap() {
                names.sort_unstable();
                return names;
            }
        }
    }
}
