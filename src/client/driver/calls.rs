//! Every request but sends: each waits for a connection, and is repeated where that is harmless.

use crate::client::link::Link;
use crate::model::{Error, ErrorCode, Outcome, Result};
use crate::wire::{Reply, Request};
use futures_channel::mpsc::UnboundedSender;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// The tag that a call was given, and how it ended.
pub type Answer = (u32, Result<Reply>);

pub struct Call {
    request: Request,
    tag: u32,
    answers: UnboundedSender<Answer>,
    deadline: Instant,
    /// Why an earlier attempt got no reply.
    loss: Option<Error>,
}

impl Call {
    pub fn new(request: Request, tag: u32, answers: UnboundedSender<Answer>, patience: Duration) -> Self {
        let deadline = Instant::now() + patience + hold_time(&request);
        Self { request, tag, answers, deadline, loss: None }
    }

    fn finish(self, result: Result<Reply>) {
        // The caller may have stopped waiting.
        _ = self.answers.unbounded_send((self.tag, result));
    }
}

pub struct Calls {
    link: Link<Call>,
    waiting: Vec<Call>,
}

impl Calls {
    pub fn new(link: Link<Call>) -> Self {
        Self { link, waiting: Vec::new() }
    }

    pub fn add(&mut self, call: Call) {
        self.waiting.push(call);
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.link.is_idle()
    }

    /// Takes answers, then sends what waits. Returns whether the link has new work to be polled for.
    pub fn turn(&mut self, cx: &mut Context) -> bool {
        while let Poll::Ready((call, answer)) = self.link.poll_answer(cx) {
            self.on_answer(call, answer);
        }
        if self.waiting.is_empty() {
            return false;
        }
        if !self.link.is_open() {
            return self.link.reopen();
        }
        let now = Instant::now();
        for call in self.waiting.drain(..).filter(|call| !call.answers.is_closed()) {
            // A fetch that is sent late must still be given the time that it asks to be held for.
            let deadline = call.deadline.max(now + 2 * hold_time(&call.request));
            self.link.push(&call.request.clone(), deadline, call);
        }
        true
    }

    pub fn expire(&mut self, now: Instant) {
        self.link.expire(now);
        for mut call in self.waiting.extract_if(.., |call| call.deadline <= now) {
            let cause = self.link.unreachable();
            let error = match call.loss.take() {
                Some(loss) => Error::new(loss.code(), format!("{loss}; {cause}")),
                None => cause,
            };
            call.finish(Err(error));
        }
    }

    fn on_answer(&mut self, mut call: Call, answer: Result<Reply>) {
        match answer {
            Err(error) if error.code() == ErrorCode::Stopping => self.waiting.push(call),
            Err(error)
                if error.outcome() == Outcome::Unknown
                    && is_repeatable(&call.request)
                    && Instant::now() < call.deadline =>
            {
                call.loss = Some(error);
                self.waiting.push(call);
            }
            answer => call.finish(answer),
        }
    }
}

/// How long the broker may keep a request unanswered on purpose.
fn hold_time(request: &Request) -> Duration {
    Duration::from_millis(match request {
        Request::Fetch(fetch) => fetch.wait_ms.into(),
        Request::Lease { lease, .. } => lease.wait_ms.into(),
        Request::Heartbeat { wait_ms, .. } | Request::Checks { wait_ms, .. } => (*wait_ms).into(),
        _ => 0,
    })
}

/// Whether sending a request twice does the same as sending it once, whatever others did in between.
fn is_repeatable(request: &Request) -> bool {
    match request {
        Request::CreateTopic { exist_ok, .. } => *exist_ok,
        Request::ConfigureGroup { changes, .. } => changes.is_empty(),
        Request::Fetch(_)
        | Request::Seek { .. }
        | Request::Subscribe { .. }
        | Request::Commit { .. }
        | Request::DescribeTopic { .. }
        | Request::ListTopics
        | Request::DescribeGroup { .. }
        | Request::ListGroups
        | Request::Join { .. }
        | Request::Leave { .. }
        | Request::Heartbeat { .. }
        | Request::Lease { .. }
        | Request::Settle { .. }
        | Request::Resolve { .. }
        | Request::Checks { .. }
        | Request::ListDeadLetters { .. }
        | Request::TakeDeadLetters { .. }
        | Request::ListTransactions { .. }
        | Request::Find { .. }
        | Request::Status => true,
        Request::Send { .. }
        | Request::ConfigureTopic { .. }
        | Request::GrowTopic { .. }
        | Request::DeleteTopic { .. }
        | Request::ResetGroup { .. }
        | Request::PurgeTopic { .. }
        | Request::DeleteGroup { .. } => false,
    }
}
