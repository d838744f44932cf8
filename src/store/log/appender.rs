//! Writing frames at the end of the log.

use super::frame::HEADER_BYTES;
use super::runway::Runway;
use super::{FrameKind, Log, Segment, Submission, Tip};
use crate::store::disk::{Access, BLOCK_BYTES, Blocks, Disk, File, round_up};
use crate::store::record::Records;
use crate::store::{Result, StoreError};
use futures_lite::future::{self, BoxedLocal, FutureExt};
use std::task::{Context, Poll};
use std::{rc::Rc, sync::Arc};

pub struct Appender {
    disk: Arc<dyn Disk>,
    access: Access,
    make_segment: MakeSegment,
    file: Rc<dyn File>,
    tip: Tip,
    durable: u64,
    /// The next segment, made in the background once this one is half full.
    spare: Option<BoxedLocal<Result<Segment>>>,
    runway: Runway,
}

/// Starts to make the segment at a position, with at least so many bytes.
pub type MakeSegment = Box<dyn Fn(u64, u64) -> BoxedLocal<Result<Segment>>>;

/// A frame that has reached the device.
pub struct Written {
    pub records: Records,
    /// The tip after it.
    pub tip: Tip,
}

impl Appender {
    /// Goes on from `tip`, the end of the last whole frame. Call [`Self::mark`] with a start frame first.
    pub async fn open(log: &Log, tip: Tip, make_segment: MakeSegment, write_through: bool) -> Result<Self> {
        let access = if write_through { Access::WriteThrough } else { Access::Write };
        let file = log.disk.open(&tip.segment.name(), access).await?;
        let spare =
            log.segment_at(tip.segment.end()).ok().map(|spare| future::ready(Ok(spare)).boxed_local());
        Ok(Self {
            disk: log.disk.clone(),
            access,
            make_segment,
            file,
            tip,
            durable: tip.position,
            spare,
            runway: Runway::default(),
        })
    }

    /// The tip after the last frame started.
    pub fn tip(&self) -> Tip {
        self.tip
    }

    /// Everything before this position is durable.
    pub fn durable(&self) -> u64 {
        self.durable
    }

    /// Notes that everything before `position` has been written through, or covered by [`Self::sync`].
    pub fn note_durable(&mut self, position: u64) {
        self.durable = self.durable.max(position);
    }

    /// Whether a frame with this much payload may start now. If not, wait for [`Self::poll_clear`].
    pub fn is_clear_for(&self, payload_len: usize) -> bool {
        self.runway.is_clear_to(self.tip.position + round_up(HEADER_BYTES + payload_len) as u64)
    }

    /// Ready when a frame of any size may start.
    pub fn poll_clear(&mut self, context: &mut Context) -> Poll<Result<()>> {
        self.runway.poll_clear(context)
    }

    /// Prepares the space ahead. Best called just after a commit, when the disk is free.
    pub fn prepare(&mut self) {
        if self.access == Access::WriteThrough {
            self.runway.extend(&self.tip, &self.file);
        }
    }

    /// Makes a frame of `submissions`, which must fit [`Tip::room`], and returns its write.
    pub fn append<'a, I>(&mut self, submissions: I) -> BoxedLocal<Result<Written>>
    where
        I: Iterator<Item = &'a Submission> + Clone,
    {
        if self.tip.position - self.tip.segment.base >= self.tip.segment.size / 2 && self.spare.is_none() {
            self.spare = Some(self.make_spare(0));
        }
        self.write(FrameKind::Records, submissions)
    }

    fn write<'a, I>(&mut self, kind: FrameKind, submissions: I) -> BoxedLocal<Result<Written>>
    where
        I: Iterator<Item = &'a Submission> + Clone,
    {
        let payload_len: usize = submissions.clone().map(Submission::size).sum();
        let mut checksums = crc32fast::Hasher::new();
        submissions.clone().for_each(|submission| checksums.update(submission.checksums()));
        let header = self.tip.header(kind, self.durable, payload_len as u32, checksums.finalize());
        let blocks = Blocks::filled(HEADER_BYTES + payload_len, |frame| {
            let (head, mut payload) = frame.split_at_mut(HEADER_BYTES);
            self.tip.advance(&header, header.write(head));
            submissions.for_each(|submission| submission.gather(&mut payload));
        });
        let (file, tip) = (self.file.clone(), self.tip);
        assert!(tip.position <= tip.segment.end(), "a frame overran its segment");
        assert!(self.runway.is_clear_to(tip.position), "zeros could land on a frame");
        Box::pin(async move {
            let bytes = file.write(header.position - tip.segment.base, blocks).await?;
            let frame = Records { position: header.position, bytes };
            Ok(Written { records: frame.slice(HEADER_BYTES..HEADER_BYTES + payload_len), tip })
        })
    }

    /// Makes every write that has completed durable.
    pub fn sync(&self) -> impl Future<Output = Result<()>> + use<> {
        let file = self.file.clone();
        async move { file.sync().await }
    }

    /// Durably writes a frame without records, after making all before it durable. No write may be in
    /// flight, and the segment must have room.
    pub async fn mark(&mut self, kind: FrameKind) -> Result<()> {
        future::poll_fn(|context| self.poll_clear(context)).await?;
        self.make_durable().await?;
        self.write(kind, std::iter::empty()).await?;
        self.make_durable().await
    }

    async fn make_durable(&mut self) -> Result<()> {
        if self.access == Access::Write && self.durable < self.tip.position {
            self.file.sync().await?;
        }
        self.durable = self.tip.position;
        Ok(())
    }

    /// Closes this segment and moves to the next. If that has yet to be made, it gets room for
    /// `payload_len`, which may be a copy of a message from larger segments. No write may be in flight.
    pub async fn roll(&mut self, payload_len: usize) -> Result<()> {
        let next = self.spare.take().unwrap_or_else(|| self.make_spare(payload_len)).await?;
        self.mark(FrameKind::SegmentEnd).await?;
        self.file = self.disk.open(&next.name(), self.access).await?;
        self.tip.enter(next);
        self.durable = self.tip.position;
        Ok(())
    }

    /// Ready once [`Self::roll`] need not wait for a segment, which on a full volume may take long.
    pub fn poll_spare(&mut self, payload_len: usize, context: &mut Context) -> Poll<Result<()>> {
        let mut spare = self.spare.take().unwrap_or_else(|| self.make_spare(payload_len));
        let Poll::Ready(made) = spare.poll(context) else {
            self.spare = Some(spare);
            return Poll::Pending;
        };
        self.spare = Some(future::ready(Ok(made?)).boxed_local());
        Poll::Ready(Ok(()))
    }

    /// Waits for the spare segment, so that no work outlives the broker.
    pub async fn close(self) -> Result<()> {
        match self.spare {
            Some(spare) => spare.await.map(drop).or_else(StoreError::unless_no_space),
            None => Ok(()),
        }
    }

    fn make_spare(&self, payload_len: usize) -> BoxedLocal<Result<Segment>> {
        (self.make_segment)(
            self.tip.segment.end(),
            (round_up(HEADER_BYTES + payload_len) + 2 * BLOCK_BYTES) as u64,
        )
    }
}
