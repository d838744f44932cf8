//! Either kind of consumer, as a supply of messages to print.

use super::Mode;
use crate::cli::render::{self, Record};
use crate::client::{ConsumerBuilder, LeaseConsumer, LeasedBatch, OffsetConsumer, ReceivedBatch};
use crate::model::{Name, Result};

pub enum Source {
    Lease(LeaseConsumer),
    Offset(Box<OffsetConsumer>),
}

pub enum Piece {
    Leased(LeasedBatch),
    Read(ReceivedBatch),
}

impl Source {
    /// `mode` is `None` without a group.
    pub async fn open(builder: ConsumerBuilder, mode: Option<Mode>) -> Result<Self> {
        match mode {
            Some(Mode::Lease) => builder.open().await.map(Self::Lease),
            Some(Mode::Broadcast) => builder.broadcast().await.map(Box::new).map(Self::Offset),
            Some(Mode::Offset) | None => builder.by_offset().await.map(Box::new).map(Self::Offset),
        }
    }

    pub fn is_by_offset(&self) -> bool {
        matches!(self, Self::Offset(_))
    }

    pub async fn receive(&mut self) -> Result<Option<Piece>> {
        Ok(match self {
            Self::Lease(consumer) => consumer.receive_batch(u32::MAX).await?.map(Piece::Leased),
            Self::Offset(consumer) => consumer.receive_batch(u32::MAX).await?.map(Piece::Read),
        })
    }

    /// Counts a piece as consumed if it was written, and otherwise leaves it for the next run.
    pub fn settle(&self, piece: Piece, written: bool) {
        match (piece, self) {
            (Piece::Leased(batch), _) if written => batch.ack(),
            (Piece::Leased(batch), _) => batch.give_back(),
            (Piece::Read(batch), Self::Offset(consumer)) if written => consumer.finish(batch.progress()),
            (Piece::Read(_), _) => {}
        }
    }

    pub async fn close(self) -> Result<()> {
        match self {
            Self::Lease(consumer) => consumer.close().await,
            Self::Offset(consumer) => consumer.close().await,
        }
    }
}

impl Piece {
    /// Appends one line for each message.
    pub fn render(&self, topic: &Name, json: bool, out: &mut Vec<u8>) -> serde_json::Result<()> {
        match self {
            Self::Read(batch) if json => return render::json(topic, batch, out),
            Self::Leased(batch) if json => {
                return batch.jobs().try_for_each(|job| {
                    let (broker, queue, offset) = (job.broker(), job.queue(), Some(job.offset()));
                    Record::new(broker, topic, queue, offset, job.stored_at(), job.message()).append_to(out)
                });
            }
            Self::Read(batch) => render::bodies(batch, out),
            Self::Leased(batch) => render::bodies(batch.stored(), out),
        }
        Ok(())
    }
}
