//! Someone else fills the broker's volume, and later frees it.

use crate::broker::{Broker, PATIENCE};
use crate::ledger::{Group, Ledger};
use crate::readers::{OffsetReader, subscribe};
use crate::senders::Sender;
use anyhow::{Result, bail, ensure};
use ringmq::client::blocking::Client;
use ringmq::model::{Error, ErrorCode};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

const TOPIC: &str = "backlog";
/// The slow group reads only at the end, so that the other's draining frees no space.
const GROUPS: &[Group] = &[Group::Offsets, Group::Slow];
const VOLUME_BYTES_MAX: u64 = 256 << 20;
const RESUME_WITHIN: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Settings {
    /// Where an empty file system of 64 to 256 MiB is mounted. It will be filled
    volume: PathBuf,
}

fn fill(path: &Path) -> Result<()> {
    match io::copy(&mut io::repeat(1), &mut File::create_new(path)?) {
        Err(error) if error.kind() == ErrorKind::StorageFull => Ok(()),
        other => bail!("cannot fill the volume: {other:?}"),
    }
}

/// The broker may first use up the space that it had set aside.
fn send_until_refused(sender: &Sender) -> Result<Error> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Err(error) = sender.send(Duration::ZERO, |message| message)?.1 {
            ensure!(error.code() == ErrorCode::DiskFull, "refused with {:?}: {error}", error.code());
            return Ok(error);
        }
    }
    bail!("sends go on, though the volume is full")
}

fn check_drained(client: &Client, group: Group) -> Result<()> {
    let lag = client.group(group.name())?.lag();
    ensure!(lag == 0, "the group {} still lags by {lag}", group.name());
    Ok(())
}

pub fn run(mut broker: Broker, Settings { volume }: &Settings) -> Result<()> {
    let size = rustix::fs::statvfs(volume).map(|volume| volume.f_blocks * volume.f_frsize)?;
    ensure!(size <= VOLUME_BYTES_MAX, "{} is on a file system too large to fill", volume.display());
    println!("full-volume: {} MiB", size >> 20);
    broker.data_dir = volume.join("data");
    broker.start()?;
    let (client, ledger) = (broker.connect()?, &Ledger::default());
    client.create_topic(TOPIC, Some(4))?;
    GROUPS.iter().try_for_each(|&group| subscribe(&client, TOPIC, group))?;
    let sender = Sender { ledger, producer: client.producer(TOPIC).open()?, groups: GROUPS };
    (0..100).try_for_each(|_| sender.batch(200))?;
    ledger.check_mostly_taken()?;

    let filler = volume.join("filler");
    fill(&filler)?;
    println!("  refused with: {}", send_until_refused(&sender)?);
    let mut reader = OffsetReader::new(ledger, Group::Offsets);
    reader.drain(&client, TOPIC)?;
    check_drained(&client, Group::Offsets)?;
    broker.kill()?;
    broker.start()?;
    check_drained(&client, Group::Offsets)?;
    send_until_refused(&sender)?;

    fs::remove_file(filler)?;
    let freed_at = Instant::now();
    while let Err(error) = sender.send(Duration::ZERO, |message| message)?.1 {
        ensure!(freed_at.elapsed() < RESUME_WITHIN, "still refused after {RESUME_WITHIN:?}: {error}");
        sleep(Duration::from_millis(50));
    }
    println!("  {:<28} {} ms after it was freed", "sends resumed", freed_at.elapsed().as_millis());
    // Enough to need new segments.
    (0..100).try_for_each(|_| sender.batch(200))?;
    ledger.check_mostly_taken()?;
    reader.drain(&client, TOPIC)?;
    OffsetReader::new(ledger, Group::Slow).drain(&client, TOPIC)?;
    ledger.audit(Duration::ZERO)?;
    ledger.print_counts();
    println!("  a group drained and the broker restarted while it was full, and nothing was lost");
    Ok(())
}
