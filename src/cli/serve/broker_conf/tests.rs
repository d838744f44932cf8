use super::*;

fn with_store(text: &str) -> Result<Parsed> {
    parse(&format!("{text}\nstorePathRootDir=/data"), |_| ())
}

fn refusal(text: &str) -> String {
    format!("{:#}", parse(text, |_| ()).err().expect(text))
}

fn at(addr: &str) -> Listen {
    Listen::At(addr.parse().unwrap())
}

#[test]
fn every_key_keeps_its_meaning_and_unit() {
    let text = "brokerClusterName=c\nbrokerName=b\nnamesrvAddr=n:1;m:2;\nflushDiskType=ASYNC_FLUSH\n\
        messageDelayLevel=1s 2M 3h 1d\ntransactionTimeOut=1500\ntransactionCheckInterval=2500\n\
        transactionCheckMax=3\ntimerMaxDelaySec=90\nmaxMessageSize=65536\nmappedFileSizeCommitLog=2097152\n\
        autoCreateTopicEnable=false\nautoCreateSubscriptionGroup=FALSE\ndefaultTopicQueueNums=4\nfileReservedTime=48";
    let Parsed { config: it, idle_keys, .. } = with_store(text).unwrap();
    assert_eq!((idle_keys.len(), it.data_dir.to_str(), it.flush), (0, Some("/data"), FlushMode::Async));
    assert_eq!(it.delay_levels, [1, 120, 10_800, 86_400].map(Duration::from_secs));
    let waits = [it.transaction_timeout, it.transaction_check_interval, it.timer_max];
    assert_eq!(waits, [1500, 2500, 90_000].map(Duration::from_millis));
    assert_eq!((it.transaction_checks_max, it.default_queues), (3, Some(4)));
    assert_eq!((it.body_bytes_max, it.segment_bytes), (64 << 10, 2 << 20));
    assert_eq!(it.retention, Duration::from_secs(48 * 3600));
    let it = it.remoting;
    assert_eq!((it.cluster_name.as_str(), it.broker_name), ("c", "b".parse().ok()));
    assert_eq!(
        (it.name_servers.join(" ").as_str(), it.creates_topics, it.creates_groups),
        ("n:1 m:2", false, false)
    );
    assert_eq!(with_store("flushDiskType=SYNC_FLUSH").unwrap().config.flush, FlushMode::Group);
}

#[test]
fn keys_that_are_left_out_or_without_effect_keep_the_defaults() {
    let parsed =
        with_store("brokerId=0\nbrokerRole=ASYNC_MASTER\ndeleteWhen=04\nDELETEWHEN=05\nnamesrvAddr=")
            .unwrap();
    assert_eq!(format!("{:?}", parsed.config), format!("{:?}", Config::new("/data")));
    assert_eq!(parsed.idle_keys, ["brokerRole", "brokerId", "deleteWhen"]);
}

#[test]
fn the_three_address_keys_combine() {
    for (text, listen, advertise) in [
        ("brokerIP1=127.0.0.1", Listen::Usual, None),
        ("listenPort=20911\nbrokerIP1=localhost", at("127.0.0.1:20911"), None),
        ("brokerIP1=127.0.0.2", at("127.0.0.2:10911"), None),
        ("bindAddress=192.0.2.1", at("192.0.2.1:10911"), None),
        ("bindAddress=127.0.0.1\nbrokerIP1=mq.test", at("127.0.0.1:10911"), Some("mq.test:10911")),
        ("bindAddress=0.0.0.0\nbrokerIP1=192.0.2.1\nlistenPort=7", at("0.0.0.0:7"), Some("192.0.2.1:7")),
        ("bindAddress=::\nbrokerIP1=2001:db8::1", at("[::]:10911"), Some("[2001:db8::1]:10911")),
    ] {
        let found = with_store(text).unwrap().config.remoting;
        assert_eq!((found.listen, found.advertise.as_deref()), (listen, advertise), "{text}");
    }
}

#[test]
fn flags_win_and_the_advertised_port_follows_them() {
    let text = "brokerIP1=192.0.2.1\nlistenPort=7\nstorePathRootDir=/data";
    let moved = parse(text, |config| config.remoting.listen = at("0.0.0.0:8")).unwrap().config.remoting;
    assert_eq!((moved.listen, moved.advertise.as_deref()), (at("0.0.0.0:8"), Some("192.0.2.1:8")));
    let named =
        parse(text, |config| config.remoting.advertise = Some("mq.test:9".into())).unwrap().config.remoting;
    assert_eq!((named.listen, named.advertise.as_deref()), (at("127.0.0.1:7"), Some("mq.test:9")));
    assert!(parse("", |config| config.data_dir = "flag".into()).is_ok());
}

#[test]
fn a_bad_value_is_named_with_its_key_and_line() {
    for (text, cause) in [
        ("listenPort=70000", "a port up to 65535"),
        ("maxMessageSize=4M", "must be bytes"),
        ("transactionTimeOut=-1", "must be milliseconds"),
        ("fileReservedTime=3d", "must be hours"),
        ("flushDiskType=SYNC", "neither SYNC_FLUSH nor ASYNC_FLUSH"),
        ("messageDelayLevel=1s 5", "\"5\" is not a time"),
        ("autoCreateTopicEnable=ture", "neither true nor false"),
        ("aclEnable=1", "neither true nor false"),
        ("namesrvAddr=a:1;b", "\"b\" is not of the form HOST:PORT"),
        ("brokerName=a.b", "not a valid name"),
        ("storePathRootDir=~/store", "write the path out"),
        ("storePathRootDir=D:/store", "Windows path"),
        ("brokerIP1=192.0.2.1", "add bindAddress=0.0.0.0"),
        ("brokerIP1=mq.test", "add bindAddress=0.0.0.0"),
    ] {
        let refusal = refusal(&format!("\n{text}"));
        assert!(refusal.contains(&format!("{text} on line 2")) && refusal.contains(cause), "{refusal}");
    }
    assert!(refusal("bindAddress=0.0.0.0").contains("add brokerIP1="));
    assert!(refusal("brokerName=a").contains("add storePathRootDir="));
}

#[test]
fn every_request_for_safety_is_refused_by_name() {
    let asked = [
        "aclEnable=true",
        "authenticationEnabled=TRUE",
        "authorizationEnabled=true",
        "useTLS=true",
        "tls.server.mode=enforcing",
        "brokerRole=SYNC_MASTER",
        "brokerId=1",
        "enableDLegerCommitLog=true",
        "enableControllerMode=true",
        "inSyncReplicas=2",
        "brokerPermission=4",
    ];
    let all = refusal(&asked.join("\n"));
    for entry in asked {
        assert!(
            all.contains(entry) && refusal(entry).contains("which ringmq does not give"),
            "{entry}: {all}"
        );
    }
    assert!(refusal("brokerRole=SLAVE").contains("asks for replication"));
    assert!(with_store("aclEnable=false\nbrokerPermission=6\ntotalReplicas=1").is_ok());
}

#[test]
fn the_operator_is_told_which_name_server_must_run() {
    let advice = |text| advice(&with_store(text).unwrap().config.remoting).unwrap_or_default();
    assert!(advice("namesrvAddr=localhost:9876").contains("ringmq namesrv --listen localhost:9876"));
    assert!(advice("bindAddress=192.0.2.1").contains("--namesrv-listen 0.0.0.0:9876"));
    assert_eq!(advice("namesrvAddr=192.0.2.1:9876") + &advice(""), "");
}
