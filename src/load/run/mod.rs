//! The workloads: which roles each puts on which queues.

mod backlog;
mod flow;
mod parking;

use super::admin::{Admin, Queue};
use super::crew::{self, Direction, Jobs, Measured, Observer, Phase, Progress};
use super::follower::Due;
use super::lane::Lane;
use super::producer::{Producer, Source};
use super::{Findings, Protocol, Result, Run, Settings, Workload, remoting::Session, target::Target};
use crate::model::When;

/// Loads the broker at `addr` as `settings` say, and blocks until the run is over.
pub fn run(addr: &str, settings: &Settings, observer: Observer) -> Result<Run> {
    settings.check()?;
    if settings.protocol == Protocol::Remoting {
        return Session::with(addr, settings, |session| {
            perform(addr, settings, session, observer, |stage, session, queues| stage.plain(session, queues))
        });
    }
    let admin = &mut Admin::open(addr, settings.timeout)?;
    let settings = &parking::with_level_wait(settings, admin)?;
    perform(addr, settings, admin, observer, |stage, admin, queues| match settings.workload {
        Workload::Produce | Workload::Consume | Workload::Filter | Workload::Flow => {
            stage.plain(admin, queues)
        }
        Workload::Lease => stage.lease(admin, queues),
        Workload::Retry => stage.retry(admin, queues),
        Workload::Delay => stage.delay(admin, queues),
        Workload::Timer => stage.timer(admin, queues),
        Workload::Park => stage.park(admin, queues),
        Workload::Transaction => stage.transaction(admin, queues),
    })
}

fn perform<T: Target>(
    addr: &str,
    settings: &Settings,
    admin: &mut T,
    observer: Observer,
    workload: impl FnOnce(&mut Stage, &mut T, &[Queue]) -> Result<Measured>,
) -> Result<Run> {
    admin.create_topics(settings)?;
    let queues = &admin.queues(settings)?;
    let mut stage = Stage { settings, observer, findings: Findings::default() };
    let measured = workload(&mut stage, admin, queues)?;
    if let Some(verdict) = stage.findings.verification.as_mut().filter(|_| !settings.keeps_order()) {
        verdict.reordered = 0;
    }
    Run::new(addr, settings, queues.len(), measured, stage.findings)
}

/// A run in progress. Each workload is one of its methods.
struct Stage<'a> {
    settings: &'a Settings,
    observer: Observer<'a>,
    findings: Findings,
}

impl Stage<'_> {
    /// One of the workloads that only send and fetch, and so need no more than any target gives.
    fn plain(&mut self, admin: &mut dyn Target, queues: &[Queue]) -> Result<Measured> {
        match self.settings.workload {
            Workload::Produce => self.produce(admin, queues),
            Workload::Flow => self.flow(admin, queues, When::Now, Due::After(0)),
            _ => self.consume(admin, queues),
        }
    }

    fn produce(&mut self, admin: &mut dyn Target, queues: &[Queue]) -> Result<Measured> {
        let source = Source::repeated(self.settings);
        let mut producers = producers(self.settings, &source, &When::Now, queues, admin)?;
        self.measure(Jobs::paced(&mut producers), admin)
    }

    fn measure(&mut self, jobs: Jobs, admin: &mut dyn Target) -> Result<Measured> {
        crew::work(jobs, self.settings, admin, self.observer)
    }

    /// Runs `jobs` before or after what is measured. A request to finish then means `on_finish`.
    fn work_aside(
        &mut self,
        jobs: Jobs,
        (phase, on_finish): (Phase, Direction),
        admin: &mut dyn Target,
    ) -> Result<Measured> {
        let mut observer = |progress| match (self.observer)(Progress { phase, ..progress }) {
            Direction::Finish => on_finish,
            direction => direction,
        };
        crew::work(jobs, &self.settings.unmeasured(), admin, &mut observer)
    }
}

fn producers<'a>(
    settings: &Settings,
    source: &'a Source,
    when: &When,
    queues: &'a [Queue],
    admin: &dyn Target,
) -> Result<Vec<Lane<Producer<'a>>>> {
    let lanes = settings.connections;
    let producer = |number| {
        let role = Producer::new(number, settings, source, when.clone(), queues);
        let share = settings.messages_max().map(|messages| (messages + u64::from(number)) / u64::from(lanes));
        Ok(Lane::new(role, admin.connect()?, settings, (number, lanes), share))
    };
    (0..lanes).map(producer).collect()
}
