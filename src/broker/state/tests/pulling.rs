//! Consumers that keep their own place: locks, resets and send-backs.

use super::*;

fn lock(rig: &mut Rig, holder: u64) -> bool {
    let locked =
        rig.decide(rig.owner(QUEUE), |state, now, log| state.lock(GROUP, QUEUE, MemberId(holder), now, log));
    rig.commit();
    locked.unwrap()
}

fn pull(rig: &mut Rig, offset: u64, commit: u64) -> Option<u64> {
    let moved =
        rig.decide(rig.owner(QUEUE), |state, _, log| state.pull(GROUP, QUEUE, offset, Some(commit), log));
    rig.commit();
    moved.unwrap()
}

#[test]
fn a_lock_lasts_a_minute_from_its_last_renewal_or_from_a_restart() {
    for restart in RESTARTS {
        let mut rig = Rig::new();
        rig.send(&["a"]);
        assert!(lock(&mut rig, 1));
        rig.pass(59_999);
        let logged = rig.log.len();
        assert!(!lock(&mut rig, 2) && lock(&mut rig, 1));
        assert_eq!(rig.log.len(), logged, "a renewal logs nothing");
        restart(&mut rig);
        rig.pass(59_999);
        assert!(!lock(&mut rig, 2));
        rig.pass(1);
        assert!(lock(&mut rig, 2) && !lock(&mut rig, 1));
    }
}

#[test]
fn a_reset_holds_until_a_consumer_reads_from_there() {
    for restart in RESTARTS {
        let mut rig = Rig::new();
        rig.send(&["a", "b", "c"]);
        assert_eq!(pull(&mut rig, 3, 3), None);
        rig.decide(rig.owner(QUEUE), |state, _, log| state.move_group(GROUP, QUEUE, 1, Move::Reset, log))
            .unwrap();
        rig.commit();
        restart(&mut rig);
        assert_eq!(
            [(3, 3), (3, 3), (1, 3), (3, 2)].map(|(offset, commit)| pull(&mut rig, offset, commit)),
            [Some(1), Some(1), None, None]
        );
        assert_eq!(rig.state().place(GROUP, QUEUE).unwrap().offset, 2);
    }
}

#[test]
fn a_send_back_waits_the_ladders_level_or_the_one_that_it_names() {
    for (level, wait_ms) in [(None, 10_000), (Some(1), 1000), (Some(99), 7_200_000)] {
        let mut rig = Rig::new();
        rig.send(&["a"]);
        pull(&mut rig, 1, 1);
        let (stored, terms) = (rig.stored(QUEUE).remove(0), Terms { level, ..Terms::default() });
        rig.providing(rig.owner(QUEUE), |state, now, log| {
            state.send_back(GROUP, QUEUE, &stored, terms, now, log)
        });
        rig.commit();
        rig.pass(wait_ms);
        assert!(rig.lease(1).is_empty());
        rig.pass(1);
        assert_eq!(bodies(&rig.lease(1)), ["a"]);
    }
}
