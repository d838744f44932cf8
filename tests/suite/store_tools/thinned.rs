//! `store repair` on thinned files and on the snapshot that they rest on.

use super::*;

/// The thinned file and the byte where the body of message `number` of "kept" starts.
fn find(broker: &Broker, number: u64) -> (PathBuf, u64) {
    let start = format!("{number}        ");
    let files = files_ending(&broker.data_dir().join("log"), ".thin").into_iter();
    let mut found = files.filter_map(|file| {
        let at = fs::read(&file).unwrap().windows(start.len()).position(|it| it == start.as_bytes())?;
        Some((file, at as u64))
    });
    found.next().unwrap()
}

#[test]
fn a_thinned_file_loses_only_its_damaged_records() {
    let mut broker = thinned();
    stop(&mut broker);
    assert_says(&store(&broker, &["verify"]).success(), &["the log is sound"]);
    let (file, byte) = find(&broker, 1);
    flip_byte(&file, byte + 100);
    assert_says(&output(store(&broker, &["verify"]), LOG_DAMAGED), &[file.to_str().unwrap()]);
    assert_says(
        &repair_and_restart(&mut broker),
        &["lost: 1 message of kept queue 0, offsets 1 to 1\n", "saved: "],
    );
    assert_eq!(served(&broker, "kept"), [0, 2, 3, 4, 5]);

    // Without its header and its directory.
    stop(&mut broker);
    let (file, byte) = find(&broker, 2);
    flip_byte(&file, 20);
    open(&file).set_len(byte + 100).unwrap();
    assert_says(&repair_and_restart(&mut broker), &["of kept queue 0, offsets 2 to "]);
    fill(&broker, "kept", 6..7, 0);
    let left = served(&broker, "kept");
    assert!(left.starts_with(&[0]) && left.ends_with(&[6]) && !left.contains(&2), "{left:?}");

    stop(&mut broker);
    files_ending(&broker.data_dir().join("log"), ".thin")
        .iter()
        .for_each(|file| fs::remove_file(file).unwrap());
    assert_says(&repair_and_restart(&mut broker), &["the file is missing", "of kept queue 0, offsets 0 to "]);
    fill(&broker, "kept", 7..8, 0);
    assert_eq!(served(&broker, "kept"), [6, 7]);
}

#[test]
fn a_damaged_snapshot_is_written_again_from_the_checkpoint_if_there_is_one() {
    let mut broker = thinned();
    stop(&mut broker);
    let snapshot = broker.data_dir().join("log/snapshot");
    flip_byte(&snapshot, 40);
    assert_says(
        &repair_and_restart(&mut broker),
        &["the snapshot is damaged", "restated: all of it", "saved: "],
    );
    assert_eq!(served(&broker, "kept"), [0, 1, 2, 3, 4, 5]);

    stop(&mut broker);
    flip_byte(&snapshot, 40);
    remove_caches(&broker);
    let before = contents(&broker.data_dir());
    store(&broker, &["repair", "--force"]).assert_error("no checkpoint can take its place");
    assert!(before == contents(&broker.data_dir()), "something was changed");
    assert_eq!(
        dump(&broker, &["--bodies"])
            .iter()
            .filter(|it| it["topic"] == "#1" && it["messages"].is_array())
            .count(),
        6
    );
}
