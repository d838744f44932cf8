//! SQL92 conditions on a message's properties.

use crate::model::{Error, ErrorCode, MessageView, Result};

#[derive(Debug)]
pub enum Condition {}

impl Condition {
    pub fn parse(_: &str) -> Result<Self> {
        Err(Error::new(ErrorCode::Unsupported, "SQL filters are not supported"))
    }

    pub fn selects(&self, _: &MessageView) -> bool {
        match *self {}
    }
}
