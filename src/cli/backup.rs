//! `ringmq backup`.

use super::args::{Broker, Format};
use super::output::count;
use crate::server::offline;
use anyhow::{Result, ensure};
use async_io::block_on;
use bytesize::ByteSize;
use std::net::{SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Backup {
    /// Where to put the copy: a new or empty directory
    #[arg(value_name = "DEST")]
    destination: PathBuf,
    /// The directory to copy [default: that of the broker at --addr, which must be on this host]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    broker: Broker,
    #[command(flatten)]
    format: Format,
}

impl Backup {
    pub fn run(self) -> Result<()> {
        let data_dir = match self.data_dir {
            Some(data_dir) => data_dir,
            None => block_on(find_data_dir(&self.broker))?,
        };
        let copied = offline::backup(&data_dir, &self.destination)?;
        let (from, to) = (data_dir.display(), self.destination.display());
        let (files, bytes) = (count(copied.files, "file"), ByteSize(copied.bytes));
        self.format.report(
            &copied,
            format_args!("copied {from} to {to}: {files}, {bytes}, up to position {}", copied.position),
        )
    }
}

/// A broker on another host may name a path that exists here too, and holds another broker's log.
async fn find_data_dir(broker: &Broker) -> Result<PathBuf> {
    let data_dir = PathBuf::from(broker.connect().await?.status().await?.disk.data_dir);
    let is_own = |addr: SocketAddr| UdpSocket::bind((addr.ip(), 0)).is_ok();
    let is_here =
        broker.addr.trim().to_socket_addrs().is_ok_and(|mut all| all.any(is_own)) && data_dir.is_dir();
    ensure!(
        is_here,
        "the broker at {} keeps its log in {}, which is not on this host; run this on that one, or give --data-dir",
        broker.addr,
        data_dir.display()
    );
    Ok(data_dir)
}
