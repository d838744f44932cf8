//! Carries producers' batches to the broker, and the answers back.

use crate::client::link::Link;
use crate::client::producer::{Errand, Shared};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

pub struct Sends {
    link: Link<(Arc<Shared>, Errand)>,
    /// The producers that have unsettled batches.
    busy: Vec<Arc<Shared>>,
}

impl Sends {
    pub fn new(link: Link<(Arc<Shared>, Errand)>) -> Self {
        Self { link, busy: Vec::new() }
    }

    pub fn add(&mut self, producer: Arc<Shared>) {
        if !self.busy.iter().any(|busy| Arc::ptr_eq(busy, &producer)) {
            self.busy.push(producer);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.busy.is_empty()
    }

    /// Takes answers, then sends what may go. Returns whether the link has new work to be polled for.
    pub fn turn(&mut self, cx: &mut Context) -> bool {
        while let Poll::Ready(((producer, errand), answer)) = self.link.poll_answer(cx) {
            producer.update(|outbox| outbox.on_answer(errand, answer, Instant::now()));
        }
        let mut pushed = false;
        self.busy.retain(|producer| {
            producer.update(|outbox| {
                if self.link.is_open() {
                    outbox.dispatch(Instant::now(), |request, deadline, errand| {
                        self.link.push(request, deadline, (producer.clone(), errand));
                        pushed = true;
                    });
                }
                !outbox.is_empty()
            })
        });
        pushed || (!self.busy.is_empty() && self.link.reopen())
    }

    pub fn expire(&mut self, now: Instant) {
        self.link.expire(now);
        let cause = self.link.unreachable();
        for producer in &self.busy {
            producer.update(|outbox| outbox.expire(now, &cause, self.link.is_down()));
        }
    }
}
