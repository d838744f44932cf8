//! The workloads that read a backlog: `consume`, `filter` and `lease`.

use super::{Stage, producers};
use crate::load::admin::{Admin, Queue};
use crate::load::crew::{Direction, Jobs, Measured, Phase};
use crate::load::leaser::{Leaser, Ledger};
use crate::load::selection::{Labels, Selection};
use crate::load::target::Target;
use crate::load::{Backlog, Error, Result, Settings, Verdict, Workload};
use crate::load::{lane::Lane, member::Member, producer::Source, reader::Reader};
use crate::model::{Start, When};
use crate::wire::{Reply, Request};
use std::{collections::BTreeSet, sync::Mutex};

impl Stage<'_> {
    pub(super) fn consume(&mut self, admin: &mut dyn Target, queues: &[Queue]) -> Result<Measured> {
        let settings = self.settings;
        let selection = (settings.workload == Workload::Filter).then(|| Selection::of(settings));
        let queues = self.backlog(admin, queues, selection)?;
        let lanes = settings.connections.min(queues.len() as u32);
        let reader = |number: u32| {
            let own = queues.iter().skip(number as usize).step_by(lanes as usize);
            let role = Reader::new(settings.batch, selection, own);
            Ok(Lane::new(role, admin.connect()?, settings, (number, lanes), None))
        };
        let mut readers = (0..lanes).map(reader).collect::<Result<Vec<_>>>()?;
        let measured = self.measure(Jobs::paced(&mut readers), admin)?;
        self.findings.verification =
            selection.and(readers.iter().map(|lane| lane.role.verdict).reduce(Verdict::plus));
        Ok(measured)
    }

    pub(super) fn lease(&mut self, admin: &mut Admin, queues: &[Queue]) -> Result<Measured> {
        let (settings, topic) = (self.settings, &queues[0].topic);
        let ledger =
            Mutex::new(Ledger::new(self.backlog(admin, queues, None)?.iter().map(Queue::length).sum()));
        admin.with_group(Vec::new(), |admin, group| {
            let leaser = |number| {
                let (member, connection) =
                    Member::join(admin, group, topic, Start::Beginning, settings.batch)?;
                Ok(Lane::new(
                    Leaser::new(member, &ledger),
                    connection,
                    settings,
                    (number, settings.connections),
                    None,
                ))
            };
            let mut leasers = (0..settings.connections).map(leaser).collect::<Result<Vec<_>>>()?;
            let measured = self.measure(Jobs::paced(&mut leasers), admin)?;
            let drained = leasers.iter().all(|lane| lane.role.drained);
            drop(leasers);
            let lag = match admin.call(&Request::DescribeGroup { name: group.clone() })? {
                Reply::GroupStatus(status) => status.lag(),
                other => return Err(Error::unexpected(other)),
            };
            self.findings.verification =
                Some(ledger.into_inner().expect("no member panics").judge(lag, drained));
            Ok(measured)
        })
    }

    /// The queues that hold messages, after filling them if a topic has none.
    fn backlog(
        &mut self,
        admin: &mut dyn Target,
        queues: &[Queue],
        selection: Option<Selection>,
    ) -> Result<Vec<Queue>> {
        let holding: BTreeSet<_> =
            queues.iter().filter(|queue| queue.length() > 0).map(|queue| queue.topic.id).collect();
        let filled = holding.len() < self.settings.topics as usize && self.settings.data_bytes_max.is_some();
        let mut queues = queues.to_vec();
        if filled {
            self.fill(admin, &queues, selection)?;
            queues = admin.queues(self.settings)?;
        }
        queues.retain(|queue| queue.length() > 0);
        self.findings.backlog = Some(Backlog { messages: queues.iter().map(Queue::length).sum(), filled });
        Ok(queues)
    }

    /// Sends a backlog at full speed.
    fn fill(&mut self, admin: &mut dyn Target, queues: &[Queue], selection: Option<Selection>) -> Result<()> {
        let sending = Settings { workload: Workload::Produce, connections: 1, ..self.settings.unmeasured() };
        let sending = sending.with_requests(None, None);
        let labels = selection.map(|selection| Labels::new(selection, sending.size));
        let source = labels.as_ref().map_or_else(|| Source::repeated(&sending), Source::Labelled);
        let mut producers = producers(&sending, &source, &When::Now, queues, admin)?;
        let measured =
            self.work_aside(Jobs::paced(&mut producers), (Phase::Filling, Direction::Abort), admin)?;
        measured.tally.first_error.map_or(Ok(()), |error| Err(error.into()))
    }
}
