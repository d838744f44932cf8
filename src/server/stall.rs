//! How long a connection may keep shared memory without moving a byte.

use crate::engine::timeout;
use std::{pin::pin, time::Duration};

const STALL_MAX: Duration = Duration::from_secs(30);
/// The limit while other connections wait for that memory.
const STALL_IN_THE_WAY_MAX: Duration = Duration::from_secs(1);

/// The output of `progress`, or `None` if it stalls.
pub async fn unless_stalled<T>(
    progress: impl Future<Output = T>,
    is_in_the_way: impl Fn() -> bool,
) -> Option<T> {
    let mut progress = pin!(progress);
    for _ in 0..STALL_MAX.as_millis() / STALL_IN_THE_WAY_MAX.as_millis() {
        let output = timeout(STALL_IN_THE_WAY_MAX, &mut progress).await;
        if output.is_some() || is_in_the_way() {
            return output;
        }
    }
    None
}
