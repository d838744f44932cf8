//! The state machines of three shards and the writer's schedule, on a fake clock and a log in memory.

mod expiring;
mod leasing;
mod ordered;
mod pulling;
mod sending;
mod waiting;

use super::*;
use crate::broker::{Need, Now, Schedule};
use crate::model::{
    Batch, BatchBuilder, Fetched, Filter, GroupChange, Lease, MemberId, Message, MessageId, Origin, Placed,
    QueueBatch, Sequence, Span, StoredBatch, Ticket, Verdict, When,
};
use crate::store::index::{OnceRow, ParkedRow, RunId};

const TOPIC: TopicId = TopicId(1);
const QUEUE: QueueId = QueueId { topic: TOPIC, index: 0 };
const GROUP: GroupId = GroupId(2);
const RECORD_BYTES: u64 = 100;
const LEASE_MS: u64 = 30_000;
const LEVEL_SECONDS: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

/// Every way to lose what is pending and come back.
const RESTARTS: [fn(&mut Rig); 3] = [
    |rig| rig.restart_from_log(3),
    |rig| rig.restart_from_checkpoint(3),
    |rig| rig.restart_from_checkpoint(2),
];

struct Rig {
    shards: Vec<State>,
    schedule: Schedule,
    now: Now,
    /// A record's position is its index times [`RECORD_BYTES`], and those from `committed` on are pending.
    log: Vec<(Fact, Batch)>,
    committed: usize,
    /// Where each generation starts, and the runs that a restore reads.
    bases: Vec<u64>,
    runs: HashMap<RunId, (Vec<ParkedRow>, Vec<OnceRow>)>,
    serial: u64,
}

/// One leased message.
#[derive(Clone, Debug)]
struct Delivery {
    span: Span,
    body: String,
    origin: Option<Origin>,
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn batch(messages: &[Message]) -> Batch {
    let mut batch = BatchBuilder::default();
    messages.iter().for_each(|message| batch.push(message, MessageId(0), Timestamp(0)).unwrap());
    batch.finish()
}

fn bodies(deliveries: &[Delivery]) -> Vec<&str> {
    deliveries.iter().map(|delivery| delivery.body.as_str()).collect()
}

impl Rig {
    fn new() -> Self {
        let (shards, schedule, log, runs) = Default::default();
        let now = Now { wall: Timestamp(1 << 40), steady: Timestamp(1 << 40) };
        let mut rig = Self { shards, schedule, now, log, committed: 0, bases: Vec::new(), runs, serial: 0 };
        rig.restart_from_log(3);
        rig.set(|catalog| catalog.create_topic(name("orders"), 1, false)).unwrap();
        rig.configure(Vec::new());
        rig.set(|catalog| catalog.subscribe(GROUP, &name("orders"), None)).unwrap();
        rig.commit();
        rig
    }

    fn owner(&self, queue: QueueId) -> usize {
        owner(queue, self.shards.len())
    }

    fn state(&self) -> &State {
        &self.shards[self.owner(QUEUE)]
    }

    fn decide<T>(&mut self, shard: usize, decide: impl FnOnce(&mut State, Now, Log) -> T) -> T {
        let mut log = |fact: &Fact, body: Body| {
            self.log.push((fact.clone(), Batch::from_parsed(body.count, body.bytes)))
        };
        decide(&mut self.shards[shard], self.now, &mut log)
    }

    fn set(&mut self, decide: impl FnOnce(&Catalog) -> Result<Option<Setting>>) -> Result<()> {
        self.decide(SETTINGS_SHARD, |state, _, log| {
            state.change_settings(|catalog, _| Ok((decide(catalog)?, ())), log)
        })
    }

    fn configure(&mut self, changes: Vec<GroupChange>) {
        self.set(|catalog| catalog.configure_group(name("billing"), true, changes)).unwrap();
        self.commit();
    }

    fn providing<T>(
        &mut self,
        shard: usize,
        mut decide: impl FnMut(&mut State, Now, Log) -> Result<T, Need>,
    ) -> T {
        loop {
            match self.decide(shard, &mut decide) {
                Ok(value) => return value,
                Err(need) => self.set(|catalog| catalog.provide(need)).unwrap(),
            }
            self.commit();
        }
    }

    fn pending(&self) -> usize {
        self.log.len() - self.committed
    }

    fn commit(&mut self) {
        for (position, (fact, _)) in (0..).step_by(RECORD_BYTES as usize).zip(&self.log).skip(self.committed)
        {
            for shard in Audience::of(fact, self.shards.len()).shards(self.shards.len()) {
                let _ = self.shards[shard].apply(fact, Spot { position, size: RECORD_BYTES as u32 });
            }
        }
        self.committed = self.log.len();
    }

    /// Lets `ms` pass, and does what the shards and the writer then would, until nothing is left.
    fn pass(&mut self, ms: u64) {
        self.now = Now { wall: self.now.wall.after(ms), steady: self.now.steady.after(ms) };
        loop {
            self.commit();
            self.turn();
            if self.pending() == 0 {
                return;
            }
        }
    }

    /// One round of that work, with nothing committed but settings.
    fn turn(&mut self) {
        for shard in 0..self.shards.len() {
            self.decide(shard, |state, now, log| state.tick(now, log));
            let News { marks, unmarks, lapses, .. } = std::mem::take(&mut self.shards[shard].news);
            marks.into_iter().for_each(|mark| self.schedule.add(shard, mark));
            unmarks.into_iter().for_each(|position| self.schedule.remove(position));
            self.fail(lapses);
        }
        while let Some((shard, position)) = self.schedule.pop_due(self.now) {
            self.shards[shard].heed_due(vec![position]);
        }
        for shard in 0..self.shards.len() {
            let spots = self.shards[shard].take_leaving(usize::MAX, true);
            let read = spots
                .iter()
                .map(|spot| (spot.position, self.log[(spot.position / RECORD_BYTES) as usize].1.clone()))
                .collect();
            let (abandoned, released) = self.shards[shard].sort_leaving(read);
            for (queue, records) in released {
                let mut rest = &records[..];
                while !rest.is_empty() {
                    rest = self.decide(shard, |state, now, log| state.release(queue, rest, now.wall, log));
                }
            }
            for (position, messages) in abandoned {
                self.providing(shard, |state, now, log| state.abandon(position, &messages, now, log));
            }
        }
    }

    fn fail(&mut self, failures: Vec<Failure>) {
        for failure in failures {
            let shard = self.owner(failure.queue);
            for stored in
                self.stored(failure.queue).into_iter().filter(|it| failure.offsets.contains(&it.first_offset))
            {
                self.providing(shard, |state, now, log| state.fail(&failure, &stored, now, log));
            }
            self.shards[shard].end_failure(failure);
        }
    }

    /// The queue's committed messages, each alone in a batch.
    fn stored(&self, queue: QueueId) -> Vec<StoredBatch> {
        let mut stored = Vec::new();
        for (fact, messages) in &self.log[..self.committed] {
            if let Fact::Messages(stamp) = fact
                && stamp.contents.queue == queue
            {
                let (mut rest, stored_at) = (messages.clone(), stamp.contents.stored_at);
                let offsets = (stamp.first_offset..).take(rest.count() as usize);
                stored.extend(offsets.map(|first_offset| StoredBatch {
                    position: first_offset,
                    first_offset,
                    stored_at,
                    messages: rest.split_front(1, 0),
                }));
            }
        }
        stored
    }

    fn deliveries(batches: impl IntoIterator<Item = QueueBatch>) -> Vec<Delivery> {
        let delivery = |batch: QueueBatch| {
            let message = batch.stored.messages.iter().next().unwrap();
            Delivery {
                span: batch.span(),
                body: String::from_utf8_lossy(message.body).into(),
                origin: message.origin(),
            }
        };
        batches.into_iter().map(delivery).collect()
    }

    fn contents(&self, queue: QueueId) -> Vec<Delivery> {
        Self::deliveries(self.stored(queue).into_iter().map(|stored| QueueBatch { queue, resets: 0, stored }))
    }

    fn dead_letters(&self) -> Vec<Delivery> {
        let topic = self.state().catalog().topic(&name("%DLQ%billing"));
        topic.map_or(Vec::new(), |topic| self.contents(QueueId { topic: topic.id, index: 0 }))
    }

    /// Decides a send, and returns where it will be.
    fn try_send(
        &mut self,
        sequence: Sequence,
        when: When,
        messages: &[Message],
    ) -> Result<Placed, ErrorCode> {
        let send = Send::new(QUEUE, sequence, when, batch(messages)).map_err(|error| error.code())?;
        match self
            .decide(self.owner(QUEUE), |state, now, log| state.append(send, true, now, log))
            .map_err(|error| error.code())?
        {
            Accepted::Placed(placed) => Ok(placed),
            Accepted::Parked => Ok(Placed::Parked(Ticket {
                queue: QUEUE,
                position: (self.log.len() as u64 - 1) * RECORD_BYTES,
            })),
            Accepted::Resent => {
                self.commit();
                Ok(self.state().placed(QUEUE, sequence, messages.len() as u32).unwrap())
            }
        }
    }

    fn send(&mut self, bodies: &[&'static str]) {
        let messages = Vec::from_iter(bodies.iter().map(|body| Message::new(*body).tag(*body)));
        self.try_send(Sequence::default(), When::Now, &messages).unwrap();
        self.commit();
    }

    fn park(&mut self, body: &'static str, when: When) -> Ticket {
        let Ok(Placed::Parked(ticket)) = self.try_send(Sequence::default(), when, &[Message::new(body)])
        else {
            panic!()
        };
        self.commit();
        ticket
    }

    /// Leases from the first queue that has anything for the member.
    fn lease_with(&mut self, member: u64, messages_max: u32, alone: bool, filter: Filter) -> Vec<Delivery> {
        self.serial += 1;
        let lease = Lease {
            serial: self.serial,
            messages_max,
            bytes_max: u32::MAX,
            lease_ms: LEASE_MS as u32,
            wait_ms: 0,
            alone,
        };
        let ask = Ask { group: GROUP, topic: TOPIC, member: MemberId(member), filter, lease };
        let picks = self.shards.iter().flat_map(|state| {
            state
                .queues_of(GROUP, TOPIC)
                .unwrap()
                .into_iter()
                .filter_map(|queue| state.pick(&ask, queue, self.now.steady))
        });
        let Some(pick) = picks.filter(|pick| alone || !pick.is_suspect).min_by_key(|pick| pick.queue) else {
            return Vec::new();
        };
        let next_offset = pick.offsets.end.min(pick.offsets.start + u64::from(messages_max));
        let mut batches = self.stored(pick.queue)[pick.offsets.start as usize..next_offset as usize].to_vec();
        batches.retain(|batch| batch.messages.iter().all(|message| pick.filter.selects(&message)));
        let fetched = Fetched { next_offset, start_offset: 0, end_offset: 0, queues: 1, batches };
        Self::deliveries(
            self.decide(self.owner(pick.queue), |state, now, log| {
                state.grant(&ask, &pick, fetched, now, log)
            }),
        )
    }

    fn lease(&mut self, member: u64) -> Vec<Delivery> {
        self.lease_with(member, 100, true, Filter::default())
    }

    fn settle(&mut self, member: u64, delivery: &Delivery, verdict: Verdict) -> bool {
        let (group, mut failures) = (self.state().catalog().group_by_id(GROUP).unwrap().clone(), Vec::new());
        let held = self.decide(self.owner(delivery.span.queue), |state, now, log| {
            state.settle((&group, MemberId(member)), (delivery.span, verdict), &mut failures, now, log)
        });
        self.fail(failures);
        held
    }

    fn end_member(&mut self, member: u64, is_graceful: bool) {
        for shard in 0..self.shards.len() {
            self.decide(shard, |state, now, log| {
                state.end_member((GROUP, TOPIC), MemberId(member), is_graceful, now, log)
            });
        }
        self.pass(0);
    }

    fn restart_from_log(&mut self, shards: usize) {
        (self.bases, self.runs) = (vec![0], HashMap::default());
        self.crash(shards);
        self.committed = 0;
        self.commit();
        self.shards.iter_mut().for_each(|state| state.open(self.now.steady));
    }

    fn restart_from_checkpoint(&mut self, shards: usize) {
        let (generation, position, mut parts) =
            (self.bases.len() as u32 - 1, self.committed as u64 * RECORD_BYTES, Vec::new());
        for (part, state) in (0..).zip(&mut self.shards) {
            let (runs, saved) = state.checkpoint(RunId { generation, part }, position, self.now);
            self.runs.insert(RunId { generation, part }, (runs.parked, runs.once));
            parts.push(saved);
        }
        self.bases.push(position);
        self.crash(shards);
        for state in &mut self.shards {
            let wanted = state.restore(&parts, position);
            for (run, cells) in wanted.parked {
                let rows = self.runs[&run].0.iter().copied().filter(|row| cells.contains(row.position));
                state.restore_parked(run, self.bases[run.generation as usize], rows.collect());
            }
            state.end_restore();
            wanted.once.iter().for_each(|run| state.restore_once(self.runs[run].1.clone()));
            state.open(self.now.steady);
        }
    }

    fn crash(&mut self, shards: usize) {
        let rules = Rules {
            delay_levels_ms: LEVEL_SECONDS.map(|seconds| seconds * 1000).into(),
            retry_wait_ms: None,
            timer_ms_max: crate::model::limits::WAIT_MS_MAX,
            transaction_timeout_ms: 6000,
            check_interval_ms: 60_000,
            checks_max: 15,
            retention_ms: 72 * 3600 * 1000,
            catalog_bytes_max: 1 << 20,
            transactions_max: 1000,
            streams_max: 1000,
            idempotency_keys_max: 3,
        };
        self.log.truncate(self.committed);
        (self.schedule, self.now.steady) = (Schedule::default(), self.now.wall);
        self.shards =
            (0..shards).map(|shard| State::new(shard, shards, rules.clone(), self.now.wall)).collect();
    }
}
