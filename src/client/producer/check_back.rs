//! Answering the broker when it asks how a transaction ended.

use super::{Decision, TransactionError, TransactionalProducer};
use crate::client::{Client, OnBroker, compression::decompressed, within};
use crate::model::{Error, MessageView, Result, Transaction};
use crate::wire::Request;
use async_io::Timer;
use futures_lite::{FutureExt, StreamExt};
use futures_util::stream::FuturesUnordered;
use std::{collections::BTreeSet, panic::AssertUnwindSafe, time::Duration};

/// Few, since each counts as a check once it is taken, even if this process dies before it answers.
const CHECKS_MAX: u32 = 64;
/// Short, since a request that outlives its handler takes checks that nobody answers.
const WAIT_MS: u32 = 1000;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const NEW_BROKERS_POLL: Duration = Duration::from_secs(1);

/// The broker's question about an undecided transaction.
#[derive(Clone, Debug)]
pub struct Check(OnBroker<Transaction>);

impl Check {
    /// The half message.
    pub fn message(&self) -> MessageView<'_> {
        self.0.messages.iter().next().expect("a transaction holds a message")
    }

    /// Its broker, ticket and topic, when it began, and how often it has been asked about.
    pub fn transaction(&self) -> &OnBroker<Transaction> {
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
        let (mut asking, mut brokers) = (FuturesUnordered::new(), BTreeSet::new());
        loop {
            let new = self.producer.clients().into_iter().filter(|(name, _)| brokers.insert(*name));
            asking.extend(new.map(|(_, client)| self.ask(client, Vec::new(), Duration::ZERO)));
            let Some((client, asked)) = within(NEW_BROKERS_POLL, asking.next()).await.flatten() else {
                continue;
            };
            let (mut answers, mut pause) = (Vec::new(), Duration::ZERO);
            match asked {
                Ok(transactions) => {
                    for transaction in transactions {
                        let ticket = client.label(transaction.ticket);
                        let decision = self.decide(client.label(transaction), &mut handler).await;
                        answers.push(decision.pass_on(&client, ticket));
                        // Lets a caller stop between checks, even if the handler never waits.
                        futures_lite::future::yield_now().await;
                    }
                }
                Err(cause) if cause.is_transient() => {
                    tracing::warn!(group = %self.group, %cause, "cannot ask for checks; still trying");
                    pause = RETRY_PAUSE;
                }
                Err(cause) => return cause,
            }
            asking.push(self.ask(client, answers, pause));
        }
    }

    /// Takes more checks from one broker, once that has confirmed the `answers` to its last ones.
    async fn ask(
        &self,
        client: Client,
        answers: Vec<impl Future<Output = Result<(), TransactionError>>>,
        pause: Duration,
    ) -> (Client, Result<Vec<Transaction>>) {
        for answer in answers {
            if let Err(cause) = answer.await {
                tracing::warn!(group = %self.group, %cause, "the answer to a check did not hold");
            }
        }
        Timer::after(pause).await;
        let request = Request::Checks { group: self.group.clone(), count_max: CHECKS_MAX, wait_ms: WAIT_MS };
        let asked = client.call(request).await.and_then(|reply| expect_reply!(reply, Transactions));
        (client, asked)
    }

    async fn decide<F: Future<Output = Decision>>(
        &self,
        mut transaction: OnBroker<Transaction>,
        handler: &mut impl FnMut(Check) -> F,
    ) -> Decision {
        match decompressed(&transaction.messages) {
            Ok(messages) => transaction.value.messages = messages,
            // Unanswered, it ends among the group's dead letters.
            Err(cause) => {
                tracing::warn!(group = %self.group, %cause, "a check is left unanswered");
                return Decision::Unknown;
            }
        }
        let decided = AssertUnwindSafe(async { handler(Check(transaction)).await }).catch_unwind().await;
        decided.unwrap_or(Decision::Unknown)
    }
}
