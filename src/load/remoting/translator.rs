//! A connection that takes the roles' sends and fetches, and makes them Remoting's sends and pulls.

use super::{keys::Keys, refusal, replies, requests::Requests, socket::Socket};
use crate::load::{Settings, Workload, settings::PULL_MESSAGES_DEFAULT};
use crate::model::{Appended, BatchBuilder, Name, Placed, Result, When};
use crate::wire::remoting::codes::reply::SUCCESS;
use crate::wire::{Reply, Request};
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

/// No role looks at where a message was placed.
const STORED: Reply = Reply::Appended(Appended { placed: Placed::Offset(0), queues: 0 });

/// It either sends or pulls, as a role does.
pub struct Translator {
    socket: Socket,
    requests: Requests,
    last_id: u32,
    pulls: bool,
    pull_messages_max: u32,
    is_stamped: bool,
    builder: BatchBuilder,
}

impl Translator {
    pub(super) fn new(socket: Socket, settings: &Settings, group: Name, broker_name: &str) -> Self {
        let is_stamped = settings.workload == Workload::Flow;
        Self {
            requests: Requests::new(group, broker_name, is_stamped, Keys::new(socket.local_host)),
            socket,
            last_id: 0,
            pulls: false,
            // In a flow, the batch is that of the sends.
            pull_messages_max: if is_stamped { PULL_MESSAGES_DEFAULT } else { settings.batch },
            is_stamped,
            builder: BatchBuilder::default(),
        }
    }

    pub fn push(&mut self, request: &Request) -> u32 {
        // Java reads it as a signed number.
        self.last_id = (self.last_id + 1) & i32::MAX as u32;
        let (id, out) = (self.last_id, &mut self.socket.outbound);
        match request {
            Request::Send { topic, queue, when: When::Now, batch, .. } => {
                self.requests.send(id, (topic, *queue), batch, SystemTime::now().into(), out);
            }
            Request::Fetch(fetch) => {
                self.pulls = true;
                self.requests.pull(id, fetch, fetch.messages_max.min(self.pull_messages_max), out);
            }
            _ => unreachable!("the settings allow only workloads that send at once and fetch"),
        }
        id
    }

    pub fn poll_reply(&mut self, cx: &mut Context) -> Poll<Result<(u32, Reply)>> {
        loop {
            let reply = self.socket.poll_frame(cx, |frame| {
                if !self.pulls
                    && let Some(id) = replies::plain_success(frame)
                {
                    return Ok(Some((id, STORED)));
                }
                let (header, body) = replies::split(frame)?;
                let reply = match header.code {
                    // The broker's own notices need no answer.
                    _ if !header.is_reply() => return Ok(None),
                    _ if self.pulls => replies::pulled(&header, body, self.is_stamped, &mut self.builder)?,
                    SUCCESS => STORED,
                    // Codes 10 to 12 too, which mean stored, but not as safely as the broker promises.
                    _ => Reply::Error(refusal(&header)),
                };
                Ok(Some((header.opaque as u32, reply)))
            });
            if let Some(reply) = ready!(reply)? {
                return Poll::Ready(Ok(reply));
            }
        }
    }
}
