//! Zeros written just ahead of the log's end, while frames are small.
//!
//! A durable write into space that was only allocated must also make the file system's record of that space
//! durable, which takes about half as long again as the write. Large frames would only lose bandwidth.

use super::Tip;
use crate::runtime;
use crate::store::Result;
use crate::store::disk::{Blocks, File};
use futures_lite::future::{BoxedLocal, FutureExt};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

/// One write of zeros. It starts no nearer to the tip than this, so that frames rarely have to wait for it.
const STRETCH_BYTES: u64 = 512 << 10;
const SMALL_FRAME_BYTES_MAX: u64 = 32 << 10;
/// How many frames in a row must be small.
const SMALL_FRAMES_MIN: u32 = 16;

#[derive(Default)]
pub struct Runway {
    /// Where the zeros end.
    end: u64,
    small_frames: u32,
    /// The write under way, and where it starts. No frame may reach there until it has ended.
    writing: Option<(u64, BoxedLocal<Result<()>>)>,
}

impl Runway {
    /// Notes that a frame has ended at `tip`, and writes more zeros if they are due.
    pub fn extend(&mut self, tip: &Tip, file: &Rc<dyn File>) {
        let small = tip.position - tip.last_position <= SMALL_FRAME_BYTES_MAX;
        self.small_frames = if small { self.small_frames.saturating_add(1) } else { 0 };
        let ahead = self.end.saturating_sub(tip.position);
        if self.small_frames < SMALL_FRAMES_MIN || self.writing.is_some() || ahead > 2 * STRETCH_BYTES {
            return;
        }
        let start = self.end.max(tip.position + STRETCH_BYTES);
        if start + STRETCH_BYTES <= tip.segment.end() {
            let (file, offset) = (file.clone(), start - tip.segment.base);
            let zeros = Blocks::filled(STRETCH_BYTES as usize, |bytes| bytes.fill(0));
            let write = runtime::spawn_local(async move { file.write(offset, zeros).await.map(drop) });
            (self.end, self.writing) = (start + STRETCH_BYTES, Some((start, write.boxed_local())));
        }
    }

    /// Whether a frame may end at `position` now.
    pub fn is_clear_to(&self, position: u64) -> bool {
        self.writing.as_ref().is_none_or(|(start, _)| position <= *start)
    }

    /// Ready when no write is under way.
    pub fn poll_clear(&mut self, context: &mut Context) -> Poll<Result<()>> {
        let Some((_, write)) = &mut self.writing else { return Poll::Ready(Ok(())) };
        let result = ready!(write.poll(context));
        self.writing = None;
        Poll::Ready(result)
    }
}
