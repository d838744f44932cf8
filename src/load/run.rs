//! The workloads: which roles each puts on which queues.

use super::admin::{Admin, Queue};
use super::crew::{self, Direction, Jobs, Measured, Observer, Phase, Progress};
use super::lane::{Job, Lane};
use super::producer::{Producer, Source};
use super::settings::PERIOD_MAX;
use super::{Backlog, Error, Findings, Result, Run, Settings, Workload};
use super::{follower::Follower, payload::Payload, reader::Reader, verify};
use crate::model::limits::CONNECTION_FETCHES_MAX;
use crate::model::{self, ErrorCode};
use std::{collections::BTreeSet, sync::Arc, time::Duration};

/// Loads the broker at `addr` as `settings` say, and blocks until the run is over.
pub fn run(addr: &str, settings: &Settings, observer: Observer) -> Result<Run> {
    settings.check()?;
    let admin = &mut Admin::open(addr, settings.timeout)?;
    admin.create_topics(settings)?;
    let queues = admin.queues(settings)?;
    let (count, mut findings) = (queues.len(), Findings::default());
    let measured = match settings.workload {
        Workload::Produce => produce(settings, &queues, admin, observer)?,
        Workload::Consume => consume(settings, queues, admin, observer, &mut findings)?,
        Workload::Flow => flow(settings, &queues, admin, observer, &mut findings)?,
    };
    Run::new(addr, settings, count, measured, findings)
}

fn produce(settings: &Settings, queues: &[Queue], admin: &mut Admin, observer: Observer) -> Result<Measured> {
    let payload = Payload::new(settings.size);
    let source = Source::new(settings, &payload);
    let mut producers = producers(settings, &source, queues, admin)?;
    crew::work(
        Jobs { paced: jobs(&mut producers), following: Vec::new(), closing: None },
        settings,
        admin,
        observer,
    )
}

fn consume(
    settings: &Settings,
    mut queues: Vec<Queue>,
    admin: &mut Admin,
    observer: Observer,
    findings: &mut Findings,
) -> Result<Measured> {
    let length = |queue: &Queue| queue.range.end.saturating_sub(queue.range.start);
    let holding: BTreeSet<_> =
        queues.iter().filter(|queue| length(queue) > 0).map(|queue| queue.topic.id).collect();
    let filled = holding.len() < settings.topics as usize && settings.data_bytes_max.is_some();
    if filled {
        fill(settings, &queues, admin, observer)?;
        queues = admin.queues(settings)?;
    }
    queues.retain(|queue| length(queue) > 0);
    findings.backlog = Some(Backlog { messages: queues.iter().map(length).sum(), filled });

    let lanes = settings.connections.min(queues.len() as u32);
    let reader = |number: u32| {
        let role = Reader::new(settings.batch, queues.iter().skip(number as usize).step_by(lanes as usize));
        Ok(Lane::new(role, admin.connect()?, settings, (number, lanes), None))
    };
    let mut readers = (0..lanes).map(reader).collect::<Result<Vec<_>>>()?;
    crew::work(
        Jobs { paced: jobs(&mut readers), following: Vec::new(), closing: None },
        settings,
        admin,
        observer,
    )
}

/// Sends a backlog at full speed.
fn fill(settings: &Settings, queues: &[Queue], admin: &mut Admin, observer: Observer) -> Result<()> {
    let (warmup, duration) = (Duration::ZERO, PERIOD_MAX);
    let sending =
        Settings { workload: Workload::Produce, connections: 1, rate: None, warmup, duration, ..*settings };
    let mut observer = |progress| match observer(Progress { phase: Phase::Filling, ..progress }) {
        Direction::Continue => Direction::Continue,
        Direction::Finish | Direction::Abort => Direction::Abort,
    };
    let measured = produce(&sending.with_requests(None, None), queues, admin, &mut observer)?;
    measured.tally.first_error.map_or(Ok(()), |error| Err(error.into()))
}

fn flow(
    settings: &Settings,
    queues: &[Queue],
    admin: &mut Admin,
    observer: Observer,
    findings: &mut Findings,
) -> Result<Measured> {
    let payload = Payload::new(settings.size);
    let source = Source::new(settings, &payload);
    let mut producers = producers(settings, &source, queues, admin)?;

    let count =
        (settings.connections as usize).clamp(queues.len().div_ceil(CONNECTION_FETCHES_MAX), queues.len());
    let follower =
        |number| Ok(Follower::new(admin.connect()?, &payload, queues, (number..queues.len()).step_by(count)));
    let (mut followers, ends_wanted): (Vec<_>, Vec<_>) = (0..count).map(follower).collect::<Result<_>>()?;
    // Consumers stop at the broker's ends, not at the producers' counts: a double at the very end is
    // then seen, and a lost message is reported instead of awaited.
    let closing = Box::new(|admin: &mut Admin| {
        let ends: Arc<[Queue]> = admin.queues(settings)?.into();
        if !ends.iter().map(Queue::id).eq(queues.iter().map(Queue::id)) {
            let message = "the run's topics were grown or replaced while it ran";
            return Err(Error::Broker(model::Error::new(ErrorCode::UnknownTopic, message)));
        }
        ends_wanted.into_iter().for_each(|follower| drop(follower.send(ends.clone())));
        Ok(())
    });

    let work = Jobs { paced: jobs(&mut producers), following: jobs(&mut followers), closing: Some(closing) };
    let measured = crew::work(work, settings, admin, observer)?;
    let verifiers = followers.into_iter().map(|follower| follower.verifier);
    findings.verification =
        Some(verify::judge(verifiers, producers.iter().flat_map(|lane| lane.role.sent())));
    Ok(measured)
}

fn producers<'a>(
    settings: &Settings,
    source: &'a Source,
    queues: &'a [Queue],
    admin: &Admin,
) -> Result<Vec<Lane<Producer<'a>>>> {
    let lanes = settings.connections;
    let messages_max = settings.messages_max().map(|messages| messages.div_ceil(lanes.into()));
    let producer = |number| {
        let role = Producer::new(number, settings, source, queues);
        Ok(Lane::new(role, admin.connect()?, settings, (number, lanes), messages_max))
    };
    (0..lanes).map(producer).collect()
}

fn jobs<J: Job>(jobs: &mut [J]) -> Vec<&mut dyn Job> {
    jobs.iter_mut().map(|job| job as &mut dyn Job).collect()
}
