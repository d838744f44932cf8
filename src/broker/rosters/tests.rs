use super::*;
use crate::model::Start;

const KEY: RosterKey = (GroupId(1), TopicId(2));
const QUEUES: u32 = 8;

/// A roster, and the group's filter as the catalog would keep it.
struct Rig {
    rosters: Rosters,
    filter: Option<Filter>,
    now: Timestamp,
    joined: Vec<u64>,
}

impl Rig {
    fn new() -> Self {
        Self { rosters: Rosters::new(Timestamp(0)), filter: None, now: Timestamp(0), joined: Vec::new() }
    }

    fn join_as(&mut self, member: u64, mode: Mode, tags: &str, held: &[u32]) -> Result<u64, ErrorCode> {
        let (filter, held) = (Filter::tags(tags).unwrap(), held.into());
        let joiner = Joiner {
            is_rejoining: self.joined.contains(&member),
            member: MemberId(member),
            label: member.to_string(),
            mode,
            filter,
            start: Start::End,
            held,
        };
        let token = self
            .rosters
            .join(KEY, &joiner, self.filter.as_ref(), QUEUES, self.now)
            .map_err(|error| error.code())?;
        self.filter = Some(joiner.filter).filter(|_| mode != Mode::Broadcast).or(self.filter.take());
        self.joined.push(member);
        Ok(token)
    }

    fn join(&mut self, member: u64) -> u64 {
        self.join_as(member, Mode::Offset, "*", &[]).unwrap()
    }

    fn share(&mut self, member: u64) -> Share {
        self.rosters.refresh(KEY, QUEUES, false, self.now);
        self.rosters.share(KEY, MemberId(member)).unwrap()
    }

    /// Has each member give up what it is asked to, and returns their queues.
    fn settle(&mut self, members: &[u64]) -> Vec<Vec<u32>> {
        for member in members {
            let Share { generation, queues, .. } = self.share(*member);
            self.rosters.heartbeat(KEY, MemberId(*member), generation, &queues, self.now);
        }
        members.iter().map(|member| self.share(*member).queues).collect()
    }
}

#[test]
fn a_change_of_members_evens_the_queues_out_and_moves_only_what_it_must() {
    let (mut rig, mut before, mut tokens) = (Rig::new(), Vec::<Vec<u32>>::new(), Vec::new());
    for member in 1..=9 {
        tokens.push(rig.join(member));
        let after = rig.settle(&Vec::from_iter(1..=member));
        let mut all = after.concat();
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..QUEUES));
        assert!(
            after.iter().all(|queues| [8 / member, 8u64.div_ceil(member)].contains(&(queues.len() as u64)))
        );
        assert!(
            before.iter().zip(&after).all(|(before, after)| after.iter().all(|queue| before.contains(queue)))
        );
        before = after;
    }
    assert!(rig.rosters.leave(KEY, MemberId(1), tokens[0], true, rig.now));
    assert_eq!(rig.settle(&Vec::from_iter(2..=9)), [&before[1..8], &before[..1]].concat());
}

#[test]
fn a_queue_moves_only_once_its_holder_lets_go_or_is_overdue() {
    let mut rig = Rig::new();
    rig.join(1);
    let all = rig.share(1);
    rig.join(2);
    // Sent before the holder knew that anything was revoked.
    rig.rosters.heartbeat(KEY, MemberId(1), all.generation, &[], rig.now);
    let kept = rig.share(1);
    rig.rosters.heartbeat(KEY, MemberId(1), kept.generation, &[0, 1, 2, 3, 4], rig.now);
    assert_eq!(kept.queues, [0, 1, 2, 3]);
    assert!(matches!(rig.share(2), Share { queues, is_incomplete: true, .. } if queues == [5, 6, 7]));
    rig.now = rig.now.after(HANDOVER_MS_MAX);
    assert!(matches!(rig.share(2), Share { queues, is_incomplete: false, .. } if queues == [4, 5, 6, 7]));
}

#[test]
fn a_silent_member_loses_its_queues() {
    let mut rig = Rig::new();
    rig.join(1);
    rig.join(2);
    rig.settle(&[1, 2]);
    rig.now = rig.now.after(SILENCE_MS_MAX);
    rig.settle(&[2]);
    rig.now = rig.now.after(1);
    assert_eq!(rig.share(2).queues.len(), 8);
    assert_eq!(rig.rosters.share(KEY, MemberId(1)).unwrap_err().code(), ErrorCode::NotMember);
}

#[test]
fn after_a_restart_members_get_back_the_queues_that_they_had() {
    let mut rig = Rig::new();
    rig.join_as(1, Mode::Offset, "*", &[1, 3, 5]).unwrap();
    assert_eq!(rig.settle(&[1]), [[1, 3, 5]]);
    rig.join_as(2, Mode::Offset, "*", &[0, 2, 4]).unwrap();
    rig.now = rig.now.after(REJOIN_MS_MAX);
    assert_eq!(rig.settle(&[1, 2]), [[1, 3, 5, 6], [0, 2, 4, 7]]);
}

#[test]
fn an_old_connections_end_does_not_end_a_newer_membership() {
    let mut rig = Rig::new();
    let [old, new] = [1, 1].map(|member| rig.join(member));
    assert_eq!(
        [old, new].map(|token| rig.rosters.leave(KEY, MemberId(1), token, false, rig.now)),
        [false, true]
    );
}

#[test]
fn a_filter_or_mode_that_would_skip_messages_is_refused_and_shown() {
    let mut rig = Rig::new();
    rig.join_as(1, Mode::Lease, "A", &[]).unwrap();
    assert_eq!(rig.join_as(2, Mode::Lease, "B", &[]), Err(ErrorCode::Conflict));
    assert_eq!(rig.join_as(3, Mode::Offset, "A", &[]), Err(ErrorCode::Conflict));
    rig.join_as(4, Mode::Broadcast, "B", &[]).unwrap();
    let [(_, lists)] = &rig.rosters.describe(KEY.0, rig.now)[..] else { panic!() };
    assert_eq!(
        lists.each_ref().map(|list| Vec::from_iter(list.iter().map(|it| it.label.as_str()))),
        [["1", "4"], ["3", "2"]]
    );
    assert_eq!(rig.share(4).queues.len(), 8);
}

#[test]
fn a_wider_filter_takes_over_and_outlives_a_restart_of_its_member() {
    let mut rig = Rig::new();
    rig.join_as(1, Mode::Lease, "A", &[]).unwrap();
    let token = rig.join_as(2, Mode::Lease, "B || A", &[]).unwrap();
    rig.rosters.leave(KEY, MemberId(2), token, true, rig.now);
    assert_eq!(rig.join_as(5, Mode::Lease, "A", &[]), Err(ErrorCode::Conflict));
    rig.now = rig.now.after(FILTER_GUARD_MS);
    assert_eq!(rig.join_as(1, Mode::Lease, "A", &[]), Err(ErrorCode::Conflict), "it was displaced");
    let token = rig.join_as(5, Mode::Lease, "A", &[]).unwrap();
    rig.now = rig.now.after(REFUSAL_MS_MAX);
    rig.rosters.leave(KEY, MemberId(5), token, true, rig.now);
    assert!(rig.join_as(3, Mode::Lease, "C", &[]).is_ok(), "nobody else wants the group");

    rig.rosters = Rosters::new(rig.now);
    assert_eq!(
        rig.join_as(6, Mode::Lease, "A", &[]),
        Err(ErrorCode::Conflict),
        "after a restart of the broker"
    );
}
