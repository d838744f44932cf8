//! The writer's ends of its channels.

use super::Result;
use crate::engine::ServerError;
use crate::engine::links::{ToShard, ToWriter};
use crate::runtime::{ConnectedSender, SharedReceiver, SharedSender};
use futures_util::future::join_all;
use futures_util::stream::{self, LocalBoxStream, SelectAll, StreamExt};
use std::task::{Context, Poll};

/// With its sender's number.
type Mail = (usize, Vec<ToWriter>);

pub struct Shards {
    outgoing: Vec<(ConnectedSender<Vec<ToShard>>, Vec<ToShard>)>,
    /// `None` when a shard has gone.
    incoming: SelectAll<LocalBoxStream<'static, Option<Mail>>>,
}

impl Shards {
    pub async fn connect(
        to: Vec<SharedSender<Vec<ToShard>>>,
        from: Vec<SharedReceiver<Vec<ToWriter>>>,
    ) -> Self {
        // All at once, because connecting waits for the other end.
        let senders = join_all(to.into_iter().map(SharedSender::connect));
        let receivers = join_all(from.into_iter().map(SharedReceiver::connect));
        let (senders, receivers) = futures_lite::future::zip(senders, receivers).await;
        let incoming = receivers.into_iter().enumerate().map(|(shard, receiver)| {
            receiver.map(move |mail| Some((shard, mail))).chain(stream::iter([None])).boxed_local()
        });
        Self {
            outgoing: senders.into_iter().map(|sender| (sender, Vec::new())).collect(),
            incoming: incoming.collect(),
        }
    }

    pub fn count(&self) -> usize {
        self.outgoing.len()
    }

    /// What the next [`Self::flush`] will send to `shard`.
    pub fn mail_to(&mut self, shard: usize) -> &mut Vec<ToShard> {
        &mut self.outgoing[shard].1
    }

    pub fn tell_all(&mut self, notice: impl Fn() -> ToShard) {
        self.outgoing.iter_mut().for_each(|(_, mail)| mail.push(notice()));
    }

    pub async fn flush(&mut self) -> Result<()> {
        for (sender, mail) in self.outgoing.iter_mut().filter(|(_, mail)| !mail.is_empty()) {
            sender.send(std::mem::take(mail)).await.map_err(|_| ServerError::CoreLost)?;
        }
        Ok(())
    }

    pub fn poll_mail(&mut self, context: &mut Context) -> Poll<Result<Mail>> {
        self.incoming.poll_next_unpin(context).map(|mail| mail.flatten().ok_or(ServerError::CoreLost))
    }
}
