//! Reading ahead on the writer's core, while that has nothing to commit.
//!
//! On a small host that core is a large part of the machine, and a backlog is often read while nothing is sent.

use super::Shard;
use super::links::ToWriter;
use crate::runtime;
use crate::store::Result;
use crate::store::log::{LogFiles, Span};
use crate::store::record::Spot;
use futures_channel::oneshot;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

/// The writer counts as idle once it has had no message to commit for this long.
const IDLE_MS_MIN: u64 = 50;
/// With more under way, the writer is not keeping up, and a shard does better by itself.
const ERRANDS_MAX: usize = 16;

pub struct Errand {
    spots: Vec<Spot>,
    answer: oneshot::Sender<Result<Vec<Span>>>,
}

impl Errand {
    pub fn start(self, log: &Rc<LogFiles>) {
        let (Self { spots, answer }, log) = (self, log.clone());
        let load = async move {
            let mut loaded = log.load(&spots).await;
            for span in loaded.iter_mut().flatten() {
                // Whatever else wants this CPU, such as a consumer on the same host, is in more of a hurry.
                std::thread::yield_now();
                span.check(&spots);
            }
            _ = answer.send(loaded);
        };
        runtime::spawn_local(load).detach();
    }
}

impl Shard {
    pub(super) fn is_writer_idle(&self) -> bool {
        self.now().steady.0 >= self.common.busy_at.load(Relaxed) + IDLE_MS_MIN
    }

    /// As [`LogFiles::load`]. If the writer has time to spare, it does that, and checks the records too.
    pub(super) async fn load_ahead(&self, spots: &[Spot]) -> Result<Vec<Span>> {
        let take = |count| (count < ERRANDS_MAX).then_some(count + 1);
        if let Some(count) = &self.common.errands
            && self.is_writer_idle()
            && count.fetch_update(Relaxed, Relaxed, take).is_ok()
        {
            let (answer, answered) = oneshot::channel();
            self.tell_writer(ToWriter::Errand(Errand { spots: spots.to_vec(), answer }));
            let loaded = answered.await;
            count.fetch_sub(1, Relaxed);
            return loaded.unwrap_or(Ok(Vec::new()));
        }
        self.log.files.load(spots).await
    }
}
