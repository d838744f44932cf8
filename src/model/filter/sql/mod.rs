//! SQL92 conditions on a message's properties. `docs/filters.md` describes the language.
//!
//! `lexer` and `parser` turn text into an `expression`, which is evaluated for each message.

mod expression;
mod lexer;
mod number;
mod parser;

use crate::model::{MessageView, Result};
use expression::{Expression, Subject};
use std::cell::RefCell;

thread_local! {
    /// Kept from one message to the next, so that joining keys allocates nothing.
    static JOINED_KEYS: RefCell<String> = const { RefCell::new(String::new()) };
}

#[derive(Debug)]
pub struct Condition {
    root: Expression,
    reads_keys: bool,
}

impl Condition {
    pub fn parse(text: &str) -> Result<Self> {
        parser::parse(text)
    }

    /// Whether it is true of `message`, and so neither false nor unknown.
    pub fn selects(&self, message: &MessageView) -> bool {
        let holds = |keys: Option<&str>| self.root.truth(&Subject { message, keys }) == Some(true);
        if !self.reads_keys {
            return holds(None);
        }
        JOINED_KEYS.with_borrow_mut(|joined| {
            joined.clear();
            message.keys().for_each(|key| joined.extend([key, " "]));
            holds(joined.strip_suffix(' '))
        })
    }
}
