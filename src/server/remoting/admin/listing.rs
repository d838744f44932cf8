//! The lists of all topics and all groups, which 5.x tools ask for in pages and older ones whole.

use crate::engine::Shard;
use crate::model::{Name, Result};
use crate::server::remoting::refusal::success;
use crate::wire::remoting::{Command, FRAME_BYTES_MAX};
use serde_json::{Value, json};
use std::{fmt::Write, ops::Range};

const PAGE_ITEMS_MAX: usize = 2000;
const PAGE_BYTES_MAX: usize = FRAME_BYTES_MAX / 2;

/// What the fields of one list are called.
pub struct Listing {
    pub first: &'static str,
    pub count: &'static str,
    pub total: &'static str,
    pub table: &'static str,
}

/// Changes with every topic and group. A tool that sees it change between pages starts again.
pub fn data_version(shard: &Shard) -> Value {
    json!({ "counter": shard.catalog_version(), "stateVersion": 0, "timestamp": shard.started_at().0 })
}

impl Listing {
    /// The places that `request` asks for, and one more for [`Self::reply`] to choose from.
    pub fn places(&self, request: &Command) -> Result<Range<usize>> {
        let Some(first) = request.optional::<usize>(self.first)? else { return Ok(0..usize::MAX) };
        let count = request.optional::<usize>(self.count)?.unwrap_or(usize::MAX).clamp(1, PAGE_ITEMS_MAX);
        Ok(first..first.saturating_add(count + 1))
    }

    /// `items` are those at `places` of a list of `total`.
    pub fn reply(
        &self,
        shard: &Shard,
        (places, total): (Range<usize>, usize),
        items: impl Iterator<Item = (Name, Value)>,
    ) -> Command {
        let mut body = format!(r#"{{"dataVersion":{},"{}":{{"#, data_version(shard), self.table);
        // A whole list that outgrows a frame is refused on its way out.
        let bytes_max = if places.end == usize::MAX { FRAME_BYTES_MAX } else { PAGE_BYTES_MAX };
        for (place, (name, config)) in places.clone().zip(items) {
            // The Java client stops as soon as it has all but one, so the last is never left for another page.
            if place + 1 < total && (place + 1 == places.end || body.len() > bytes_max) {
                break;
            }
            _ = write!(body, r#"{}"{name}":{config}"#, if place == places.start { "" } else { "," });
        }
        success().with(self.total, total).with_body(body + "}}")
    }
}
