//! Answering the broker when it asks how a transaction ended.

use super::{Decision, TransactionalProducer};
use crate::client::compression::decompressed;
use crate::model::{Error, MessageView, Result, Transaction};
use crate::wire::Request;
use async_io::Timer;
use futures_lite::FutureExt;
use std::{panic::AssertUnwindSafe, time::Duration};

/// Few, since each counts as a check once it is taken, even if this process dies before it answers.
const CHECKS_MAX: u32 = 64;
/// Short, since a request that outlives its handler takes checks that nobody answers.
const WAIT_MS: u32 = 1000;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// The broker's question about an undecided transaction.
#[derive(Clone, Debug)]
pub struct Check(Transaction);

impl Check {
    /// The half message.
    pub fn message(&self) -> MessageView<'_> {
        self.0.messages.iter().next().expect("a transaction holds a message")
    }

    /// Its ticket and topic, when it began, and how often it has been asked about.
    pub fn transaction(&self) -> &Transaction {
        &self.0
    }
}

impl TransactionalProducer {
    /// Answers the broker's checks with `handler`, one at a time, until this future is dropped.
    ///
    /// It is asked about transactions of any producer in the group, in any topic, and also about those whose
    /// local transaction is still running. A panic counts as [`Decision::Unknown`]. It outlasts outages of
    /// any length, and ends only with an error that will not pass, such as the deletion of the group.
    pub async fn answer_checks<F: Future<Output = Decision>>(
        &self,
        mut handler: impl FnMut(Check) -> F,
    ) -> Error {
        loop {
            match self.answer_some(&mut handler).await {
                Ok(()) => {}
                Err(cause) if cause.is_transient() => {
                    tracing::warn!(group = %self.group, %cause, "cannot ask for checks; still trying");
                    Timer::after(RETRY_PAUSE).await;
                }
                Err(cause) => return cause,
            }
        }
    }

    async fn answer_some<F: Future<Output = Decision>>(
        &self,
        handler: &mut impl FnMut(Check) -> F,
    ) -> Result<()> {
        let client = &self.producer.client;
        let request = Request::Checks { group: self.group.clone(), count_max: CHECKS_MAX, wait_ms: WAIT_MS };
        let transactions = expect_reply!(client.call(request).await?, Transactions)?;
        let mut answers = Vec::new();
        for mut transaction in transactions {
            let ticket = transaction.ticket;
            match decompressed(&transaction.messages) {
                Ok(messages) => transaction.messages = messages,
                // Unanswered, it ends among the group's dead letters.
                Err(cause) => {
                    tracing::warn!(group = %self.group, %cause, "a check is left unanswered");
                    continue;
                }
            }
            let decided = AssertUnwindSafe(async { handler(Check(transaction)).await }).catch_unwind().await;
            answers.push(decided.unwrap_or(Decision::Unknown).pass_on(client, ticket));
            // Lets a caller stop between checks, even if the handler never waits.
            futures_lite::future::yield_now().await;
        }
        for answer in answers {
            if let Err(cause) = answer.await {
                tracing::warn!(group = %self.group, %cause, "the answer to a check did not hold");
            }
        }
        Ok(())
    }
}
