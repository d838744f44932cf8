//! What a shard does that no request waits on: passing on its state's news, and ending leases on time.

use super::{Shard, Trigger};
use crate::engine::links::ToWriter;
use crate::engine::local::timeout;
use std::{mem::take, rc::Rc};

impl Shard {
    /// Acts on what the last decisions and facts have left.
    pub(super) fn follow_up(&self) {
        let mut state = self.state.borrow_mut();
        if state.next_alarm() != self.alarm.get() || !state.news.lapses.is_empty() || state.has_leaving(true)
        {
            self.chores.notify();
        }
        let news = &mut state.news;
        let (topics, producers, fates) =
            (take(&mut news.topics), take(&mut news.producers), take(&mut news.fates));
        let (marks, unmarks) = (take(&mut news.marks), take(&mut news.unmarks));
        drop(state);
        topics
            .into_iter()
            .map(Trigger::Topic)
            .chain(producers.into_iter().map(Trigger::Producers))
            .for_each(|it| self.fire(it));
        if !marks.is_empty() || !unmarks.is_empty() {
            self.to_writer.push(ToWriter::Schedule { marks, unmarks });
        }
        for (position, fate) in fates {
            let waiting = self.awaiting_fate.borrow_mut().remove(&position);
            waiting.into_iter().flatten().for_each(|answer| answer.send(self, Ok(fate)));
        }
    }

    pub(super) async fn keep_time(self: Rc<Self>) {
        self.serving().await;
        loop {
            self.decide(|state, log| state.tick(self.now(), log));
            let alarm = self.state.borrow().next_alarm();
            self.alarm.set(alarm);
            let moved = self.chores.until(|| self.state.borrow().next_alarm() != alarm);
            match alarm {
                Some(alarm) => _ = timeout(self.common.clock.until_steady(alarm), moved).await,
                None => moved.await,
            }
        }
    }

    pub(super) async fn charge_lapses(self: Rc<Self>) {
        loop {
            self.chores.until(|| !self.state.borrow().news.lapses.is_empty()).await;
            let lapses = take(&mut self.state.borrow_mut().news.lapses);
            if let Err(error) = self.fail(lapses).await {
                tracing::error!("a lapsed lease's messages go back uncharged: {error}");
            }
        }
    }
}
