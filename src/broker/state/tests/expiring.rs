use super::*;
use crate::model::TopicChange;
use crate::store::index::{Place, Target};

const EVERYTHING: Cut = Cut { position: u64::MAX, time: Timestamp(0) };

impl Rig {
    /// The queue's first records that may expire now.
    fn passable(&self) -> Passed {
        let (state, mut passed) = (self.state(), Passed::default());
        let Some(offsets) = state.expirable(QUEUE, EVERYTHING) else { return passed };
        let Place::Recent(entries) = state.find(QUEUE, Target::Offset(offsets.start)) else { panic!() };
        entries
            .iter()
            .take_while(|entry| EVERYTHING.takes(entry, offsets.end))
            .for_each(|entry| passed.add(entry));
        passed
    }

    fn expire(&mut self, passed: Passed) -> bool {
        self.decide(self.owner(QUEUE), |state, _, log| state.expire(QUEUE, passed, log))
    }

    fn place_at(&mut self, offset: u64, how: Move) {
        self.decide(self.owner(QUEUE), |state, _, log| state.move_group(GROUP, QUEUE, offset, how, log))
            .unwrap();
    }

    fn standing(&self) -> (u64, u64, u64) {
        let backlog = self.state().backlog(GROUP, QUEUE);
        (self.state().front(QUEUE).offset, backlog.watermark, backlog.lost)
    }
}

#[test]
fn expiry_stops_at_the_record_that_a_group_is_in() {
    let mut rig = Rig::new();
    [&["a", "b"], &["c", "d"]].into_iter().for_each(|bodies| rig.send(bodies));
    assert_eq!(rig.passable().bytes, 0, "a group that has never been there is owed all");
    rig.place_at(3, Move::First);
    assert!(rig.expire(rig.passable()));
    rig.commit();
    assert_eq!((rig.standing(), rig.state().held_bytes()), ((2, 3, 0), RECORD_BYTES));
}

#[test]
fn a_reset_and_an_expiry_that_cross_lose_nothing_unseen() {
    let mut rig = Rig::new();
    rig.send(&["a", "b"]);
    rig.place_at(2, Move::First);
    let passed = rig.passable();
    rig.place_at(0, Move::Reset);
    assert!(!rig.expire(passed), "the reset came while the records were being looked up");

    rig.place_at(2, Move::Reset);
    assert!(rig.expire(passed));
    rig.place_at(0, Move::Reset);
    rig.commit();
    assert_eq!(rig.standing(), (2, 2, 0), "a reset goes no further back than an expiry that is pending");
}

#[test]
fn what_a_topic_lets_go_unconsumed_is_counted_and_does_not_come_back() {
    for restart in RESTARTS {
        let mut rig = Rig::new();
        rig.set(|catalog| catalog.configure_topic(&name("orders"), &[TopicChange::DropsUnconsumed(true)]))
            .unwrap();
        rig.send(&["a", "b", "c"]);
        rig.park("later", When::After(1000));
        let leased = rig.lease(1);
        rig.settle(1, &leased[1], Verdict::Ack);
        assert!(rig.expire(rig.passable()));
        rig.decide(rig.owner(QUEUE), |state, _, log| {
            for (queue, parked) in state.find_parked(&[(TOPIC, EVERYTHING)].into()) {
                state.drop_parked(queue, parked, log);
            }
        });
        assert!(!rig.settle(1, &leased[0], Verdict::Fail("too late".into())));
        rig.commit();

        restart(&mut rig);
        rig.pass(3_600_000);
        assert_eq!((rig.standing(), rig.state().holder(TOPIC).lost), ((3, 3, 2), 3));
        assert!(rig.lease(2).is_empty() && rig.state().held_bytes() == 0);
    }
}
