//! Either kind of consumer, as a supply of messages to print.

use super::Mode;
use crate::cli::output::remark;
use crate::cli::render::{self, Record};
use crate::client::{ConsumerBuilder, LeaseConsumer, LeasedBatch, OffsetConsumer, ReceivedBatch};
use crate::model::{ErrorCode, Name, Result};
use async_io::Timer;
use std::time::Duration;

const STANDBY_PAUSE: Duration = Duration::from_millis(250);

pub enum Source {
    Lease(LeaseConsumer),
    Offset(Box<OffsetConsumer>),
}

pub enum Piece {
    Leased(LeasedBatch),
    Read(ReceivedBatch),
}

impl Source {
    /// `mode` is `None` without a group. A follower stands by while the group's members conflict with it.
    pub async fn open(builder: ConsumerBuilder, mode: Option<Mode>, follow: bool) -> Result<Self> {
        let mut warned = false;
        loop {
            let opened = match mode {
                Some(Mode::Lease) => builder.clone().open().await.map(Self::Lease),
                Some(Mode::Broadcast) => builder.clone().broadcast().await.map(Box::new).map(Self::Offset),
                Some(Mode::Offset) | None => {
                    builder.clone().by_offset().await.map(Box::new).map(Self::Offset)
                }
            };
            match opened {
                Err(error) if follow && error.code() == ErrorCode::Conflict => {
                    if !std::mem::replace(&mut warned, true) {
                        remark("warning", format_args!("{error}; standing by"));
                    }
                }
                opened => return opened,
            }
            Timer::after(STANDBY_PAUSE).await;
        }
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
                    Record::new(topic, job.queue(), Some(job.offset()), job.stored_at(), job.message())
                        .append_to(out)
                });
            }
            Self::Read(batch) => render::bodies(batch, out),
            Self::Leased(batch) => render::bodies(batch.stored(), out),
        }
        Ok(())
    }
}
