//! `ringmq namesrv`.

use super::output;
use super::serve::{Address, raise_open_files_limit};
use crate::namesrv::NameServer;
use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use std::net::TcpListener;

#[derive(clap::Args)]
pub struct Namesrv {
    /// Where brokers and clients connect; port 0 picks a free port
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9876")]
    listen: Address,
}

impl Namesrv {
    pub fn run(self) -> Result<()> {
        raise_open_files_limit();
        let (Address(addr), mut signals) = (self.listen, Signals::new([SIGINT, SIGTERM])?);
        let listener = TcpListener::bind(addr)
            .with_context(|| format!("cannot listen on {addr} (choose another address with --listen)"))?;
        let server = NameServer::start(listener)?;
        // A name server whose stdout is closed can still serve.
        _ = output::line(format_args!("ringmq ready namesrv={}", server.addr()));
        signals.forever().next();
        Ok(())
    }
}
