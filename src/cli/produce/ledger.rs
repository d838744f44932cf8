//! What became of the lines that were sent, so that a failed run can say where it stands.

use crate::cli::args::Format;
use crate::cli::output::count;
use crate::client::Delivery;
use crate::model::{Error, Outcome};
use anyhow::{Result, anyhow};
use serde_json::json;
use std::collections::VecDeque;

pub struct Ledger {
    /// How timers' tickets are printed.
    format: Format,
    /// With their line numbers.
    unsettled: VecDeque<(u64, Delivery)>,
    stored: u64,
    in_doubt: u64,
    first_failure: Option<Failure>,
    /// Why tickets can no longer be printed.
    output_failure: Option<anyhow::Error>,
}

struct Failure {
    line: u64,
    cause: Error,
    stored_before: u64,
}

impl Ledger {
    pub fn new(format: Format) -> Self {
        let unsettled = VecDeque::new();
        Self { format, unsettled, stored: 0, in_doubt: 0, first_failure: None, output_failure: None }
    }

    pub fn push(&mut self, line: u64, delivery: Delivery) {
        self.unsettled.push_back((line, delivery));
    }

    /// Runs `work` and books deliveries meanwhile. Gives up, with `None`, as soon as one has failed.
    pub async fn unless_failed<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let failure = async {
            while self.first_failure.is_none() && self.output_failure.is_none() {
                if !self.book_next().await {
                    std::future::pending::<()>().await;
                }
            }
            None
        };
        futures_lite::future::or(failure, async { Some(work.await) }).await
    }

    /// Waits for every delivery, and returns how many were stored. `input` is how reading ended.
    pub async fn close(mut self, input: Result<()>) -> Result<u64> {
        while self.book_next().await {}
        match (self.first_failure, self.output_failure.map_or(input, Err)) {
            (None, Ok(())) => Ok(self.stored),
            (None, Err(cause)) => {
                Err(anyhow!("{cause:#}. Stored before that: {}", count(self.stored, "message")))
            }
            (Some(Failure { line, cause, stored_before }), _) => Err(anyhow!(
                "line {line}: {cause}. Stored before that line: {}. From it on: {} stored, {} may or may not be",
                count(stored_before, "message"),
                self.stored - stored_before,
                self.in_doubt,
            )),
        }
    }

    /// Waits for the oldest delivery, if there is one. Cancelling this loses nothing.
    async fn book_next(&mut self) -> bool {
        let Some((line, delivery)) = self.unsettled.front_mut() else { return false };
        match delivery.await {
            Ok(receipt) => {
                self.stored += 1;
                if let Some(ticket) = receipt.ticket().filter(|_| self.output_failure.is_none()) {
                    let timer =
                        json!({ "line": line, "id": receipt.id.to_string(), "ticket": ticket.to_string() });
                    self.output_failure = self.format.report(&timer, ticket).err();
                }
            }
            Err(cause) => {
                self.in_doubt += u64::from(cause.outcome() == Outcome::Unknown);
                self.first_failure.get_or_insert(Failure { line: *line, cause, stored_before: self.stored });
            }
        }
        self.unsettled.pop_front();
        true
    }
}
