//! `ringmq serve`.

mod broker_conf;
mod settings;
mod values;

pub use values::Address;

use super::output;
use crate::server::{Config, Server};
use crate::testing;
use anyhow::{Result, ensure};
use broker_conf::BrokerConf;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use settings::Settings;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{iterator::Signals, low_level};
use std::{path::PathBuf, thread};

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    settings: Settings,
    /// A TOML file with any of the settings, named as their flags. Flags win
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A RocketMQ broker's own broker.conf. Flags and --config win
    #[arg(long, value_name = "FILE", conflicts_with = "dev")]
    rocketmq_config: Option<PathBuf>,
    /// Run a small throwaway broker for tests: a free port, data that is removed at the end, retries after 10 ms
    #[arg(long)]
    dev: bool,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let from_file = self.config.as_deref().map(Settings::read).transpose()?.unwrap_or_default();
        raise_open_files_limit();
        let (settings, keeps_data) =
            ([from_file, self.settings], |settings: &Settings| settings.names_data_dir());
        ensure!(
            !self.dev || !settings.iter().any(keeps_data),
            "--dev keeps no data, so it takes no data directory"
        );
        let configure =
            |config: &mut Config| settings.into_iter().for_each(|settings| settings.apply(config));
        if self.dev {
            return serve(testing::Broker::start_with(configure)?.server());
        }
        if let Some(path) = &self.rocketmq_config {
            let (config, file) = BrokerConf::read(path, configure)?;
            return serve(&mut Server::start(config).map_err(|error| file.explain(error))?);
        }
        let mut config = Config::new("./ringmq-data");
        configure(&mut config);
        serve(&mut Server::start(config)?)
    }
}

/// Says that the broker is ready, and waits until it stops.
fn serve(server: &mut Server) -> Result<()> {
    // Only now: until it is ready, a broker has nothing to drain and a signal may simply end it.
    let (mut signals, stopper) = (Signals::new([SIGINT, SIGTERM])?, server.stopper());
    thread::Builder::new().name("signals".into()).spawn(move || {
        let mut signals = signals.forever();
        signals.next();
        tracing::info!("stopping; a second signal ends the broker at once");
        stopper.stop();
        signals.next().map(low_level::emulate_default_handler)
    })?;
    // A broker whose stdout is closed can still serve.
    let addrs = [
        ("native", Some(server.addr())),
        ("remoting", server.remoting_addr()),
        ("namesrv", server.namesrv_addr()),
    ];
    let addrs =
        String::from_iter(addrs.into_iter().filter_map(|(name, addr)| Some(format!(" {name}={}", addr?))));
    _ = output::line(format_args!("ringmq ready{addrs}"));
    Ok(server.wait()?)
}

/// The usual soft limit of 1,024 descriptors would cap the connections.
pub fn raise_open_files_limit() {
    let files = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
}
