use super::{Source::*, *};

const PLAIN: TopicRoute = TopicRoute { read_queues: 4, write_queues: 4, perm: 6, is_ordered: false };
const ORDERED: TopicRoute = TopicRoute { is_ordered: true, ..PLAIN };
const SECOND: Duration = Duration::from_secs(1);

fn member(name: &str, id: i64) -> Member {
    Member { cluster: "c".into(), name: name.into(), id, addr: format!("{name}:{id}").into() }
}

fn having(member: Member, counter: i64, route: TopicRoute) -> Registration {
    Registration::new(member, DataVersion { counter, ..DataVersion::default() }, vec![("t".into(), route)])
}

/// A table in which the masters `a` and `b` have the topic `t`, from connections 1 and 2.
fn two_brokers(route: TopicRoute) -> (Table, Instant) {
    let (mut table, start) = (Table::default(), Instant::now());
    table.register(having(member("b", 0), 1, route), Connection(2), start).unwrap();
    table.register(having(member("a", 0), 1, route), Connection(1), start).unwrap();
    (table, start)
}

/// The route of `t`, as each broker's name and permission.
fn shares(table: &Table) -> Vec<String> {
    let queues = table.route("t").unwrap_or_default().queues;
    queues.iter().map(|queues| format!("{}{}", queues.broker_name, queues.perm)).collect()
}

#[test]
fn a_silent_broker_is_dropped_after_two_minutes() {
    let (mut table, start) = two_brokers(PLAIN);
    assert!(table.hear(&member("b", 0), start + 30 * SECOND).is_some());
    table.expire(start + 119 * SECOND);
    assert_eq!(shares(&table), ["a6", "b6"]);
    table.expire(start + 120 * SECOND);
    assert_eq!(shares(&table), ["b6"]);
    assert_eq!(table.hear(&member("a", 0), start + 121 * SECOND), None);
    table.expire(start + 150 * SECOND);
    assert_eq!((table.route("t"), table.clusters(), table.topics(None)), (None, Clusters::default(), vec![]));
}

#[test]
fn only_a_brokers_newest_connection_takes_it_along() {
    let (mut table, start) = two_brokers(PLAIN);
    table.register(having(member("a", 0), 1, PLAIN), Connection(3), start).unwrap();
    table.disconnect(Connection(1));
    assert_eq!(shares(&table), ["a6", "b6"]);
    table.disconnect(Connection(3));
    assert_eq!(shares(&table), ["b6"]);
}

#[test]
fn a_wiped_permission_outlasts_repetitions_but_not_changes() {
    let (mut table, start) = two_brokers(TopicRoute { perm: 7, ..PLAIN });
    assert_eq!((table.set_writable("a", false), table.set_writable("b", false)), (1, 1));
    table.register(having(member("a", 0), 1, PLAIN), Connection(1), start).unwrap();
    table.register(having(member("b", 0), 2, PLAIN), Connection(2), start).unwrap();
    assert_eq!(shares(&table), ["a5", "b6"]);
    table.set_writable("a", true);
    assert_eq!(shares(&table), ["a7", "b6"]);
}

#[test]
fn a_deletion_keeps_to_its_cluster_and_a_repetition_undoes_it() {
    let (mut table, start) = two_brokers(PLAIN);
    let outsider = Member { cluster: "other".into(), ..member("x", 0) };
    table.register(having(outsider, 1, PLAIN), Connection(3), start).unwrap();
    table.delete_topic("t", Some("c"));
    assert_eq!((shares(&table), table.topics(Some("c"))), (vec!["x6".into()], vec![]));
    table.register(having(member("a", 0), 1, PLAIN), Connection(1), start).unwrap();
    table.set_topic("t".into(), "x", TopicRoute::GONE).unwrap();
    assert_eq!(shares(&table), ["a6"]);
}

#[test]
fn a_slave_keeps_the_route_readable_and_may_be_promoted() {
    let (mut table, start) = two_brokers(PLAIN);
    let addrs = |table: &Table| Vec::from_iter(table.broker("a").unwrap().addrs);
    table.register(having(member("a", 1), 9, TopicRoute { perm: 2, ..PLAIN }), Connection(3), start).unwrap();
    table.disconnect(Connection(1));
    assert_eq!((shares(&table), addrs(&table)), (vec!["a6".into(), "b6".into()], vec![(1, "a:1".into())]));

    let mut promoted = having(Member { id: 0, ..member("a", 1) }, 9, PLAIN);
    promoted.version.state_version = 1;
    table.register(promoted, Connection(3), start).unwrap();
    assert!(
        table.register(having(member("a", 0), 1, PLAIN), Connection(4), start).is_err(),
        "it was deposed"
    );
    assert_eq!(addrs(&table), [(0, "a:1".into())]);
}

#[test]
fn an_ordered_topic_keeps_the_queues_of_a_broker_that_is_down() {
    let (mut table, start) = two_brokers(ORDERED);
    let order = |table: &Table| table.route("t").unwrap().order_topic_conf.unwrap();
    let whole = table.route("t");
    table.disconnect(Connection(1));
    assert_eq!(table.route("t"), whole);
    assert_eq!((order(&table), table.broker("a")), ("a:4;b:4".into(), None));
    table.set_writable("a", false);
    assert_eq!((shares(&table), order(&table)), (vec!["b6".into()], "b:4".into()));
    assert_eq!(table.route("t").unwrap().brokers.len(), 1);
    table.register(having(member("a", 0), 1, ORDERED), Connection(3), start).unwrap();
    assert_eq!(order(&table), "a:4;b:4");
    [2, 3].into_iter().for_each(|number| table.disconnect(Connection(number)));
    assert_eq!(table.route("t"), None);
    assert_eq!(two_brokers(PLAIN).0.route("t").unwrap().order_topic_conf, None);
}

#[test]
fn a_broker_that_returns_without_an_ordered_topic_loses_its_place() {
    let (mut table, start) = two_brokers(ORDERED);
    table.disconnect(Connection(1));
    let moved = Member { addr: "moved:1".into(), ..member("a", 0) };
    table
        .register(Registration::new(moved.clone(), DataVersion::default(), vec![]), Connection(3), start)
        .unwrap();
    assert_eq!(table.route("t").unwrap().master("a"), Some("moved:1"));
    for (seconds, order) in [(100, "a:4;b:4"), (200, "b:4")] {
        let now = start + seconds * SECOND;
        assert!([&moved, &member("b", 0)].iter().all(|member| table.hear(member, now).is_some()));
        table.expire(now);
        assert_eq!(table.route("t").unwrap().order_topic_conf.unwrap(), order);
    }
}

#[test]
fn only_the_own_broker_removes_what_it_registered() {
    let (mut table, start) = (Table::default(), Instant::now());
    table.register(having(member("a", 0), 1, PLAIN), Own, start).unwrap();
    let namesake = Member { addr: "elsewhere:1".into(), ..member("a", 0) };
    assert!(table.register(having(namesake, 1, PLAIN), Connection(1), start).is_err());
    table.register(having(member("a", 0), 2, TopicRoute::GONE), Connection(1), start).unwrap();
    table.set_topic("t".into(), "a", TopicRoute::GONE).unwrap();
    table.disconnect(Connection(1));
    table.unregister(&member("a", 0), Connection(1));
    table.delete_topic("t", None);
    table.expire(start + 1000 * SECOND);
    assert_eq!(shares(&table), ["a6"]);
    table.unregister(&member("a", 0), Own);
    assert_eq!(table.route("t"), None);
}

#[test]
fn a_refused_topic_does_not_stop_those_after_it() {
    let (mut table, start) = (Table::default(), Instant::now());
    let mut registration = having(member("a", 0), 1, PLAIN);
    registration.topics.insert(0, ("x".repeat(256).into(), PLAIN));
    assert!(table.register(registration, Connection(1), start).is_err());
    assert_eq!(shares(&table), ["a6"]);
}

#[test]
fn brokers_and_their_members_are_bounded() {
    let (mut table, start) = (Table::default(), Instant::now());
    let mut admits = |member| table.register(having(member, 1, PLAIN), Connection(1), start).is_ok();
    assert_eq!((0..100).filter(|id| admits(member("a", *id))).count(), BROKER_MEMBERS_MAX);
    assert_eq!(
        (0..5000).filter(|number| admits(member(&format!("b{number:04}"), 0))).count(),
        BROKERS_MAX - 1
    );
}
