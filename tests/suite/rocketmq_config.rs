//! `ringmq serve --rocketmq-config`.

use crate::namesrv::fixtures::{Line, name_server};
use crate::support::{Broker, Finished, Process, ringmq, scratch_dir, wait_for, wait_until};
use std::{fs, path::Path};

const FILE: &str = "# 集群配置\n\nbrokerClusterName = Payments  \nbrokerName=broker-x\nbrokerId = 0\ndeleteWhen = 04\n\
    brokerRole = ASYNC_MASTER\n# 刷盘方式\nflushDiskType = ASYNC_FLUSH \n";

fn refused(dir: &Path, text: &str) -> Finished {
    fs::write(dir.join("broker.conf"), text).unwrap();
    let mut command = ringmq(&["serve", "--listen", "127.0.0.1:0", "--rocketmq-config", "broker.conf"]);
    Process::run(command.current_dir(dir), b"")
}

#[test]
fn the_file_is_read_as_editors_save_it_and_idle_keys_are_named_once() {
    let dir = scratch_dir();
    let (path, windows) = (dir.path().join("broker.conf"), format!("\u{feff}{}", FILE.replace('\n', "\r\n")));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    let gbk = encoding_rs::GBK.encode(FILE).0.into_owned();
    for bytes in [FILE.into(), windows.into_bytes(), utf16, gbk] {
        fs::write(&path, bytes).unwrap();
        let mut broker = Broker::start_with(&["--rocketmq-config", path.to_str().unwrap()]);
        assert_eq!(broker.client().status().unwrap().flush.name(), "async");
        let log = broker.terminate().stderr;
        assert_eq!(log.matches("have no effect: brokerRole, brokerId, deleteWhen\n").count(), 1, "{log}");
    }
}

#[test]
fn flags_win_over_config_and_that_over_the_file() {
    let dir = scratch_dir();
    let [conf, toml] = ["broker.conf", "ringmq.toml"].map(|name| dir.path().join(name).display().to_string());
    fs::write(&conf, format!("{FILE}maxMessageSize=99999999")).unwrap();
    fs::write(&toml, "flush = 'sync'\nmax-message-size = '1MiB'").unwrap();
    let files = ["--rocketmq-config", &conf, "--config", &toml];
    for (flags, flush) in [(&[][..], "sync"), (&["--flush", "window"], "window")] {
        let broker = Broker::start_with(&[&files, flags].concat());
        assert_eq!(broker.client().status().unwrap().flush.name(), flush);
    }
}

#[test]
fn the_broker_registers_as_the_file_says() {
    let (dir, server) = (scratch_dir(), name_server());
    let path = dir.path().join("broker.conf");
    fs::write(
        &path,
        format!("{FILE}namesrvAddr={};\nbrokerIP1=127.0.0.1\ndefaultTopicQueueNums=2", server.addr()),
    )
    .unwrap();
    let mut broker = Broker::start_with(&["--rocketmq-config", path.to_str().unwrap()]);
    broker.client().create_topic("orders", None).unwrap();
    let mut line = Line::to(server.addr());
    let route = wait_for("the route", || line.route("orders"));
    assert_eq!((route.brokers[0].cluster.as_str(), route.queues[0].write_queues), ("Payments", 2));
    assert_eq!(route.master("broker-x"), Some(&*broker.remoting_addr()));
    assert!(!broker.process.stdout().contains("namesrv="));
    assert!(broker.terminate().stderr.contains("runs none itself"));
}

#[test]
fn the_store_goes_where_the_file_says() {
    let dir = scratch_dir();
    fs::write(dir.path().join("broker.conf"), "storePathRootDir=数据 \nmappedFileSizeCommitLog=1048576")
        .unwrap();
    let mut command = ringmq(&["serve", "--listen", "127.0.0.1:0", "--rocketmq-config", "broker.conf"]);
    let process = Process::spawn(command.current_dir(dir.path()));
    wait_until("the broker to be ready", || process.stdout().starts_with("ringmq ready"));
    let sizes =
        fs::read_dir(dir.path().join("数据/log")).unwrap().filter_map(|file| file.ok()?.metadata().ok());
    assert_eq!(sizes.map(|file| file.len()).max(), Some(1 << 20));
}

#[test]
fn a_refused_file_names_the_cause_and_creates_nothing() {
    let dir = scratch_dir();
    for (text, cause) in [
        ("brokerName=a", "broker.conf: it names no data directory"),
        ("storePathRootDir=store\naclEnable=true", "aclEnable=true on line 2 asks for access control"),
        ("storePathRootDir=store\nbrokerIP1=192.0.2.1", "add bindAddress=0.0.0.0"),
        (
            "storePathRootDir=store\nmaxMessageSize=8388608",
            "is maxMessageSize=8388608 on line 2 of broker.conf",
        ),
    ] {
        refused(dir.path(), text).assert_error(cause);
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
}

#[test]
fn rocketmqs_own_store_is_refused_untouched() {
    let dir = scratch_dir();
    let store = dir.path().join("store");
    ["commitlog", "consumequeue", "index"].iter().for_each(|it| fs::create_dir_all(store.join(it)).unwrap());
    fs::write(store.join("commitlog/00000000000000000000"), "messages").unwrap();
    let changed_at =
        || ["", "commitlog", "index"].map(|it| store.join(it).metadata().unwrap().modified().unwrap());
    let before = changed_at();
    refused(dir.path(), "storePathRootDir=store").assert_error("holds RocketMQ's own store");
    let mut plain = ringmq(&["serve", "--listen", "127.0.0.1:0", "--data-dir"]);
    Process::run(plain.arg(&store), b"").assert_error("holds RocketMQ's own store");
    assert_eq!(
        (changed_at(), fs::read(store.join("commitlog/00000000000000000000")).unwrap()),
        (before, b"messages".into())
    );
}
