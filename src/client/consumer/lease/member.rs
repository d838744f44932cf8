//! A lease consumer's dealings with one broker.

use super::LeasedBatch;
use super::holder::{Holder, Terms};
use super::horizon::Horizon;
use super::message::{Claim, Source};
use crate::client::consumer::builder::{Place, Settings};
use crate::client::consumer::parts::Part;
use crate::client::consumer::session::{Role, Session, TICK};
use crate::client::{BrokerName, Client, ReceivedBatch};
use crate::model::{Error, ErrorCode, GroupChange, Result, limits::LEASE_MS_MAX};
use crate::wire::Request;
use std::sync::Arc;
use std::time::{Duration, Instant};

const LEASE_TIME_MIN: Duration = Duration::from_millis(100);
const PREFETCH_BYTES: usize = 8 << 20;

pub struct Member {
    broker: Option<BrokerName>,
    pub session: Session<Holder>,
    pub(super) source: Arc<Source>,
}

impl Part for Arc<Member> {
    type Batch = LeasedBatch;

    async fn open(client: &Client, settings: &Settings) -> Result<Self> {
        let lease_time = settings.lease_time;
        if !(LEASE_TIME_MIN..=Duration::from_millis(LEASE_MS_MAX.into())).contains(&lease_time) {
            let message = format!("a lease lasts from 100 ms to 12 hours, not {lease_time:?}");
            return Err(Error::new(ErrorCode::Invalid, message));
        }
        let group = settings.required_group("leases")?;
        let Place { topic, start, ends } = settings.find_place(client).await?;
        let identity = settings.identity(group.clone(), &topic, start);
        let terms = Terms {
            group: group.clone(),
            member: identity.joiner.member,
            lease_time,
            renew: settings.renew,
            pipelined: settings.pipelined,
            prefetch_messages: settings.prefetch_messages.map_or(u64::MAX, u64::from),
            prefetch_bytes: settings.prefetch_bytes.unwrap_or(PREFETCH_BYTES).max(1),
            wait: Settings::poll_time(client),
            remaining: settings.stop_after,
            horizon: ends.map(|ends| Horizon::new(topic.clone(), ends, Instant::now())),
        };
        let holder = Holder::new(terms, Instant::now());
        let session = Session::open(client, identity, holder, TICK.min(lease_time / 10)).await?;
        // Only now, so that a refused consumer changes nothing. It leases nothing before the first `receive`.
        if settings.ordered {
            let changes = vec![GroupChange::Ordered(true)];
            let request = Request::ConfigureGroup { name: group.clone(), create: true, changes };
            expect_reply!(client.call(request).await?, GroupSettings)?;
        }
        let source = Arc::new(Source { shared: session.shared.clone(), topic: topic.name, group });
        Ok(Arc::new(Member { broker: client.name(), session, source }))
    }

    async fn receive(&mut self, messages_max: u32) -> Result<Option<LeasedBatch>> {
        self.receive_batch(messages_max).await
    }

    fn count(batch: &LeasedBatch) -> u32 {
        batch.messages().count()
    }
}

impl Member {
    pub async fn receive_batch(&self, messages_max: u32) -> Result<Option<LeasedBatch>> {
        while let Some(mut leased) = self.take(messages_max).await? {
            match leased.batch.decompress() {
                Ok(()) => return Ok(Some(leased)),
                Err(cause) => {
                    tracing::warn!("{cause}; it becomes a dead letter of group {}", self.source.group);
                    self.session.shared.update(|state, _| state.role.on_withheld());
                    leased.reject(cause);
                }
            }
        }
        Ok(None)
    }

    async fn take(&self, messages_max: u32) -> Result<Option<LeasedBatch>> {
        let taken = self.session.shared.wait(|state, now| {
            let error = state.error.take().or_else(|| state.role.verdicts.refusal.take());
            error.map(Err).or_else(|| state.role.take(messages_max.max(1), now).map(Ok))
        });
        Ok(taken.await?.map(|(key, leased)| LeasedBatch {
            batch: ReceivedBatch::new(self.broker, leased.queue.index, leased.resets, leased.stored),
            claim: Claim::new(self.source.clone(), key),
        }))
    }

    pub async fn flush(&self, is_patient: bool) -> Result<bool> {
        let mark = self.session.shared.update(|state, _| state.role.verdicts.mark());
        let flushed = self.session.shared.wait(|state, _| {
            let verdicts = &mut state.role.verdicts;
            if verdicts.is_answered(mark) {
                return Some(verdicts.refusal.take().map_or(Ok(!std::mem::take(&mut verdicts.lost)), Err));
            }
            state.error.take_if(|error| error.code() == ErrorCode::Unreachable).map(Err)
        });
        self.session.confirmation(is_patient, flushed).await
    }

    pub async fn leave(&self) -> Result<()> {
        self.session.close().await?;
        self.session.shared.update(|state, _| state.role.verdicts.refusal.take().map_or(Ok(()), Err))
    }

    pub fn wind_down(&self) {
        self.session.shared.update(|state, _| state.role.wind_down());
        self.session.shared.notify();
    }
}
