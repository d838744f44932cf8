//! Power cuts while messages move: out of timers and transactions, through retries, and into dead letters.

use super::power_cuts::start;
use crate::support::raw::{Raw, billing, each_leased};
use crate::support::wait_until;
use ringmq::model::{Fate, FlushMode, GroupChange, Placed, Result, Verdict, When};
use ringmq::server::SimulatedDisk;
use ringmq::wire::{Reply, Request};
use std::collections::BTreeSet;

/// What the broker has confirmed.
#[derive(Default)]
struct Promises {
    delivered: BTreeSet<u128>,
    dropped: BTreeSet<u128>,
    acked: BTreeSet<u128>,
}

fn is_poison(id: u128) -> bool {
    id.is_multiple_of(3)
}

fn open(addr: &str, member: u64) -> Result<Raw> {
    let mut raw =
        Raw::open(addr, 4, &[GroupChange::RetriesMax(Some(1)), GroupChange::RetryWaitsMs(vec![1])])?;
    raw.join(member).map(|()| raw)
}

impl Promises {
    fn work(&mut self, addr: &str) -> Result<()> {
        let mut raw = open(addr, 1)?;
        for first in (0..20).step_by(5) {
            let whens = [
                When::Now,
                When::After(1),
                When::After(3_600_000),
                When::OnCommit(billing()),
                When::OnCommit(billing()),
            ];
            let placed = raw.send((first..).zip(whens).map(|(id, when)| (id..id + 1, when)), 2000)?;
            self.delivered.extend([first, first + 1]);
            for ((id, placed), deliver) in (first + 2..).zip(&placed[2..]).zip([false, true, false]) {
                let Placed::Parked(ticket) = *placed else { panic!() };
                let fate = raw.call(Request::Resolve { ticket, deliver })?;
                assert_eq!(fate, Reply::Fate(if deliver { Fate::Delivered } else { Fate::Dropped }));
                if deliver { &mut self.delivered } else { &mut self.dropped }.insert(id);
            }
            self.consume(&mut raw)?;
        }
        Ok(())
    }

    /// Returns whether there was anything.
    fn consume(&mut self, raw: &mut Raw) -> Result<bool> {
        let leased = each_leased(&raw.lease(100, 0)?);
        assert!(leased.iter().all(|(id, ..)| !self.acked.contains(id)), "an acked message came again");
        let verdict = |id| if is_poison(id) { Verdict::Fail("no".into()) } else { Verdict::Ack };
        raw.settle(leased.iter().map(|(id, _, span)| (*span, verdict(*id))).collect())?;
        self.acked.extend(leased.iter().map(|(id, ..)| *id).filter(|id| !is_poison(*id)));
        Ok(!leased.is_empty())
    }

    fn check(&mut self, addr: &str) {
        let mut raw = open(addr, 2).unwrap();
        wait_until("everything to have moved", || {
            // Reading the topic costs most, so it waits until there is nothing to lease.
            if self.consume(&mut raw).unwrap() {
                return false;
            }
            let stored = raw.ids_in("orders");
            let has_all = self.delivered.iter().all(|id| stored.contains(id));
            let Ok(Reply::GroupStatus(group)) = raw.call(Request::DescribeGroup { name: billing() }) else {
                panic!()
            };
            let poison = stored.iter().filter(|id| is_poison(**id)).count() as u64;
            has_all && group.lag() + group.topics[0].retrying == 0 && group.dead_letters >= poison
        });
        let (dead, stored) = (raw.ids_in("%DLQ%billing"), raw.ids_in("orders"));
        assert!(
            [&stored, &dead].iter().all(|ids| ids.is_sorted_by(|a, b| a < b)),
            "doubled: {stored:?}, {dead:?}"
        );
        assert!(stored.iter().all(|id| !self.dropped.contains(id)), "{stored:?}");
        assert!(dead.iter().all(|id| is_poison(*id)), "{dead:?}");
    }
}

#[test]
fn a_cut_at_any_io_neither_loses_nor_doubles_a_message_that_moves() {
    for seed in 0.. {
        let (disk, mut promises) = (SimulatedDisk::new(), Promises::default());
        println!("the power is cut after {seed} I/Os");
        disk.cut_power_after(seed);
        let lived = start(&disk, FlushMode::Group, 3).and_then(|server| {
            let worked = promises.work(&server.addr().to_string());
            assert!(worked.is_ok() || disk.is_cut(), "{worked:?}");
            server.stop()
        });
        let server = start(&disk.after_power_cut(seed), FlushMode::Group, 2 + seed as usize % 3).unwrap();
        promises.check(&server.addr().to_string());
        if lived.is_ok() {
            assert!(seed > 80 && promises.acked.len() == 7, "{seed} I/Os test too little");
            return;
        }
    }
}
