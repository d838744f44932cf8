//! Retention and purging on several brokers.

use super::Site;
use ringmq::model::ErrorCode;

#[test]
fn retention_is_set_where_a_topic_is_created_and_a_purge_needs_every_part() {
    let (site, a, mut b) = Site::start();
    site.run(&["topic", "create", "t", "--broker", "broker-a", "--retention", "1h"]).success();
    site.run(&["topic", "create", "t", "--retention", "2h"]).success();
    let ages = [&a, &b].map(|node| node.broker.client().topic("t").unwrap().topic.retention.age_ms);
    assert_eq!(ages, [Some(3_600_000), Some(7_200_000)]);

    a.broker.store("t", 0, &["x"]);
    b.broker.store("t", 0, &["y", "z"]);
    let cluster = site.cluster();
    let purged = Vec::from_iter(cluster.purge_topic("t").unwrap().iter().map(|it| (it.broker, it.value)));
    assert_eq!(purged, [(Some(a.name), 1), (Some(b.name), 2)]);

    a.broker.store("t", 0, &["x"]);
    site.kill(&mut b);
    assert_eq!(cluster.purge_topic("t").unwrap_err().code(), ErrorCode::Unreachable);
    let purged = site.run(&["topic", "purge", "t", "--force"]).success();
    assert_eq!(purged, "broker-a: purged 1 message from topic t\n");
}
