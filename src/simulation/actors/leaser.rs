//! Members of lease groups, which ack, fail, reject, return, dawdle and vanish.

use super::{Client, PRODUCERS};
use crate::engine::Membership;
use crate::model::{
    Filter, GroupChange, Joiner, Lease, MemberId, Mode, Name, QueueBatch, Result, Start, Verdict,
};
use crate::runtime;
use crate::simulation::model::{Delivery, Request, Style, name};
use crate::simulation::world::{one_in, pause, pick};
use std::time::Duration;

impl Client {
    /// One membership, from joining to leaving.
    pub(super) async fn lease_as(&self, group: usize, member: MemberId, topic: &Name) -> Result<()> {
        let (name, settings, filter) = {
            let known = &self.world.model().groups[group];
            let settings = vec![
                GroupChange::Ordered(known.style == Style::Ordered),
                GroupChange::RetriesMax(Some(known.retries_max)),
                GroupChange::RetryWaitsMs(vec![known.retry_wait_ms]),
            ];
            let filter = match (known.is_filtered, known.retry_wait_ms % 2) {
                (false, _) => Filter::default(),
                (true, 0) => Filter::tags("1 || 2")?,
                (true, _) => Filter::sql("kind > 0")?,
            };
            (known.name.clone(), settings, filter)
        };
        self.shard.configure_group(name.clone(), true, settings).await?;
        let (topic, mode, start) = (self.topic(topic)?, Mode::Lease, Start::Beginning);
        let joiner = Joiner {
            member,
            label: String::new(),
            mode,
            filter,
            start,
            held: Vec::new(),
            is_rejoining: false,
        };
        let (membership, subscription) = self.shard.join(name.clone(), &topic, joiner).await?;
        let work = async {
            self.begin(group, &topic, &subscription.offsets).await?;
            while self.is_on() && self.lease_once((group, &name), member, &membership).await? {}
            Ok(())
        };
        let result = work.await;
        self.shard.leave(&membership, one_in(2)).await.and(result)
    }

    /// Returns whether the member stays.
    async fn lease_once(
        &self,
        (group, name): (usize, &Name),
        member: MemberId,
        membership: &Membership,
    ) -> Result<bool> {
        let (serial, messages_max) = (fastrand::u64(1..), pick(&[1, 4, 32]));
        let lease_ms = if self.world.chance(1) { pick(&[200, 600]) } else { 5000 };
        let lease = Lease { serial, messages_max, bytes_max: 1 << 20, lease_ms, wait_ms: 1000, alone: true };
        let made = self.world.model().time.now();
        let request = Request { group, member, made, lease: Duration::from_millis(lease_ms.into()) };
        let leased = self.shard.lease(membership, lease, &self.credit).await?;
        let spans = Vec::from_iter(leased.batches.iter().map(QueueBatch::span));
        self.world.note(format_args!("{name} {} leased {spans:?}", member.0));
        let deliveries = self.world.model().leased(request, &leased.batches);
        if self.world.chance(1) {
            pause(if one_in(25) { 2 * u64::from(lease_ms) } else { 60 }).await;
        }
        self.world.model().letting_go(request, &deliveries);
        if self.world.chance(40) {
            return Ok(false);
        }
        let mut verdicts = Vec::new();
        for delivery in deliveries {
            let verdict = match () {
                _ if self.world.chance(6) => Verdict::Fail("it failed".into()),
                _ if self.world.chance(30) => Verdict::Reject("it is poison".into()),
                _ if self.world.chance(40) => Verdict::Return,
                _ => Verdict::Ack,
            };
            // An ordered member goes no further than a message that it has not finished.
            let is_stuck = |(_, verdict): &(Delivery, Verdict)| leased.ordered && *verdict != Verdict::Ack;
            verdicts.push((delivery, if verdicts.iter().any(is_stuck) { Verdict::Return } else { verdict }));
        }
        self.settle((group, name), member, verdicts).await.map(|()| true)
    }

    async fn settle(
        &self,
        (group, name): (usize, &Name),
        member: MemberId,
        verdicts: Vec<(Delivery, Verdict)>,
    ) -> Result<()> {
        let asked = self.world.model().time.now();
        verdicts
            .iter()
            .for_each(|(delivery, verdict)| self.world.model().settling(group, *delivery, verdict));
        let spans = verdicts.iter().map(|(delivery, verdict)| (delivery.span, verdict.clone())).collect();
        let held = self.shard.settle(name, member, spans).await?;
        for ((delivery, verdict), held) in verdicts.into_iter().zip(held) {
            self.world.note(format_args!("{name} {} {verdict:?} {delivery:?}: {held}", member.0));
            if held {
                self.world.model().settled(group, delivery, &verdict, asked);
            }
        }
        Ok(())
    }

    /// Lists one group's dead letters, and redrives or purges some.
    pub(super) async fn take_dead_letters(&self) -> Result<()> {
        runtime::sleep(Duration::from_millis(200)).await;
        let count = self.world.model().groups.len();
        let group = Some(fastrand::usize(..=count)).filter(|group| *group < count);
        let name = group.map_or(name(PRODUCERS), |group| self.world.model().groups[group].name.clone());
        let batches = self.dead_letters(&name).await?;
        let letters = self.world.model().listed(group, &batches);
        for letter in letters.into_iter().filter(|_| !self.world.chance(2) && self.is_on()) {
            let redrive = group.is_some() && self.world.chance(2);
            group.inspect(|group| self.world.model().taking(*group, letter, redrive));
            let taken = self.shard.take_dead_letters(&name, redrive, vec![letter.span]).await?;
            self.world.note(format_args!("{name} took {taken} of {letter:?}, redrive {redrive}"));
            assert!(taken == 1 || redrive, "the dead letter {letter:?} of {name} is gone");
            group.filter(|_| !redrive).inspect(|group| self.world.model().purged_letter(*group, letter));
        }
        Ok(())
    }

    pub async fn dead_letters(&self, group: &Name) -> Result<Vec<QueueBatch>> {
        let (mut batches, mut cursor) = (Vec::new(), None);
        loop {
            let page = self.shard.dead_letters(group.clone(), cursor, Filter::default(), 16).await?;
            batches.extend(page.batches);
            cursor = page.next;
            if cursor.is_none() {
                return Ok(batches);
            }
        }
    }
}
