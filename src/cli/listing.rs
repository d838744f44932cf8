//! Describing every topic or group in a list.

use crate::model::{ErrorCode, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use std::future::ready;

const REQUESTS_IN_FLIGHT: usize = 256;

/// The results of `descriptions` in order, without those whose subject was deleted since it was listed.
pub async fn describe_all<T>(
    descriptions: impl Iterator<Item = impl Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
    let deleted = |code| matches!(code, ErrorCode::UnknownTopic | ErrorCode::UnknownGroup);
    stream::iter(descriptions)
        .buffered(REQUESTS_IN_FLIGHT)
        .filter(|result| ready(!result.as_ref().is_err_and(|error| deleted(error.code()))))
        .try_collect()
        .await
}
