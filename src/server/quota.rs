//! Memory that is refused, rather than waited for, once it is used up.

use crate::model::{Error, ErrorCode, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A connection that holds less than this part of a quota may use its last quarter.
const MODEST_PARTS: usize = 256;

/// An amount that connections share. Those that hold much of it are refused first, so that they cannot shut out
/// the others. Any amount can be taken while some is left.
pub struct Quota {
    what: &'static str,
    total: usize,
    used: AtomicUsize,
}

/// Part of a [`Quota`], which is returned on drop.
pub struct Portion {
    quota: Arc<Quota>,
    bytes: usize,
}

impl Quota {
    /// `what` names its contents in a refusal.
    pub fn new(what: &'static str, total: usize) -> Arc<Self> {
        Arc::new(Self { what, total, used: AtomicUsize::new(0) })
    }

    /// Takes `bytes` for a connection that already `holds` so many.
    pub fn take(self: &Arc<Self>, bytes: usize, holds: usize) -> Result<Portion> {
        let limit = if holds < self.total / MODEST_PARTS { self.total } else { self.total / 4 * 3 };
        let (before, portion) = (self.used.fetch_add(bytes, Relaxed), Portion { quota: self.clone(), bytes });
        if before >= limit {
            let message = format!("the broker holds as many {} as --memory allows", self.what);
            return Err(Error::new(ErrorCode::Full, message));
        }
        Ok(portion)
    }
}

impl Portion {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Portion {
    fn drop(&mut self) {
        self.quota.used.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_that_takes_all_it_can_leaves_a_quarter_to_others() {
        let quota = Quota::new("things", 1 << 20);
        let greedy = Vec::from_iter((0..).map_while(|count| quota.take(1024, count * 1024).ok()));
        let modest = Vec::from_iter((0..).map_while(|_| quota.take(1024, 0).ok()));
        assert_eq!((greedy.len(), modest.len()), (768, 256));
        let refusal = quota.take(1, 0).err().unwrap();
        assert_eq!(refusal.to_string(), "the broker holds as many things as --memory allows");
        drop(greedy);
        assert!(quota.take(usize::MAX / 2, 1 << 20).is_ok());
    }
}
