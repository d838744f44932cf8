//! Memory that O_DIRECT accepts.

use bytes::Bytes;
use glommio::io::DmaBuffer;
use std::rc::Rc;

/// The unit of every read and write.
pub const BLOCK_BYTES: usize = 4096;

pub const fn round_up(bytes: usize) -> usize {
    bytes.next_multiple_of(BLOCK_BYTES)
}

/// Whole, aligned blocks. Invariant: the buffer came from the global allocator.
pub struct Blocks(Rc<DmaBuffer>);

impl Blocks {
    /// `length` bytes, all of which `fill` must set, padded with zeros. `length` must not be 0.
    pub fn filled(length: usize, fill: impl FnOnce(&mut [u8])) -> Self {
        let mut buffer = glommio::allocate_dma_buffer_global(round_up(length));
        let (content, padding) = buffer.as_bytes_mut().split_at_mut(length);
        fill(content);
        padding.fill(0);
        Self(Rc::new(buffer))
    }

    pub(super) fn buffer(&self) -> &Rc<DmaBuffer> {
        &self.0
    }

    /// The same memory, for any thread: what the writer wrote becomes the shards' tail cache.
    pub(super) fn into_shared(self) -> Bytes {
        Rc::try_unwrap(self.0)
            .map_or_else(|busy| Bytes::copy_from_slice(busy.as_bytes()), |own| Bytes::from_owner(OnHeap(own)))
    }
}

struct OnHeap(DmaBuffer);

// SAFETY: `DmaBuffer` is `!Send` for its variants that point into one executor's pool. This one came from
// `allocate_dma_buffer_global`, so it is a plain heap allocation with one owner.
#[expect(unsafe_code)]
unsafe impl Send for OnHeap {}

impl AsRef<[u8]> for OnHeap {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}
