//! What a read brought, as bytes for any thread, without a copy.

use bytes::Bytes;
use glommio::io::ReadResult;
use std::mem::ManuallyDrop;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, ThreadId};

thread_local! {
    /// This thread's buffers whose last user was another thread.
    static RETURNS: (Sender<Abroad>, Receiver<Abroad>) = channel();
}

/// Never dropped in place: if its own thread has ended, it is leaked.
struct Abroad(ManuallyDrop<ReadResult>);

// SAFETY: `ReadResult` is `!Send` for the reference counts that cloning and dropping it change. This one is never
// cloned, and is dropped only on the thread that made it. Elsewhere only its bytes are read, which nothing writes
// once the read has completed.
#[expect(unsafe_code)]
unsafe impl Send for Abroad {}

struct Lent {
    buffer: Option<Abroad>,
    home: ThreadId,
    way_home: Sender<Abroad>,
}

pub fn share(read: ReadResult) -> Bytes {
    free_returned();
    RETURNS.with(|(way_home, _)| {
        let buffer = Some(Abroad(ManuallyDrop::new(read)));
        Bytes::from_owner(Lent { buffer, home: thread::current().id(), way_home: way_home.clone() })
    })
}

/// Frees the buffers of this thread's reads that other threads have finished with. Each read does so too.
pub fn free_returned() {
    RETURNS.with(|(_, returned)| returned.try_iter().for_each(Abroad::free));
}

impl Abroad {
    /// Only on its own thread.
    fn free(self) {
        drop(ManuallyDrop::into_inner(self.0));
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        self.buffer.as_ref().map_or(&[], |buffer| &buffer.0)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        match self.buffer.take() {
            Some(buffer) if thread::current().id() == self.home => buffer.free(),
            abroad => _ = abroad.map(|buffer| self.way_home.send(buffer)),
        }
    }
}
