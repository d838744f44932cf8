//! `bindAddress`, `listenPort` and `brokerIP1`, which only together say where clients find the broker.

use super::entries::{Entries, Entry};
use crate::cli::serve::values::{Address, Advertised};
use crate::server::{Listen, RemotingConfig};
use anyhow::{Result, bail, ensure};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

const USUAL_IP: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const USUAL_PORT: u16 = 10911;

pub struct Addresses {
    bind: Option<Entry>,
    port: Option<Entry>,
    public: Option<Entry>,
}

impl Addresses {
    pub fn take(entries: &mut Entries) -> Self {
        Self {
            bind: entries.take("bindAddress"),
            port: entries.take("listenPort"),
            public: entries.take("brokerIP1"),
        }
    }

    /// Fills in what no flag has set. It comes last, since the advertised port is the one that is bound.
    pub fn complete(self, config: &mut RemotingConfig) -> Result<()> {
        let public = self.public.as_ref().filter(|_| config.advertise.is_none());
        if config.listen == Listen::Usual {
            config.listen = self.listen(public)?;
        }
        let Listen::At(bound) = config.listen else { return Ok(()) };
        let Some(public) = public else {
            ensure!(
                !bound.ip().is_unspecified() || config.advertise.is_some(),
                "clients cannot connect to {}; add brokerIP1=ADDRESS, with the address that they should use",
                bound.ip()
            );
            return Ok(());
        };
        let ip = ip_of(&public.value);
        ensure!(
            !ip.is_some_and(|ip| ip.is_unspecified()),
            "{public}: give an address that clients can connect to"
        );
        if ip != Some(bound.ip()) {
            ensure!(
                bound.port() != 0,
                "{public} needs a fixed port; give listenPort, or --advertise HOST:PORT"
            );
            let advertised = public.read(|host| join(host, bound.port()).parse::<Advertised>())?;
            config.advertise = Some(advertised.0);
        }
        Ok(())
    }

    fn listen(&self, public: Option<&Entry>) -> Result<Listen> {
        let port = self.port.as_ref().map(|entry| entry.number("a port up to 65535")).transpose()?;
        let ip = match (&self.bind, public) {
            (Some(bind), _) => bind.read(|host| join(host, 0).parse::<Address>())?.0.ip(),
            (None, None) => USUAL_IP,
            // RocketMQ would listen everywhere. With no access control, that must be asked for.
            (None, Some(public)) => match ip_of(&public.value).filter(IpAddr::is_loopback) {
                Some(ip) => ip,
                None => bail!(
                    "{public} is for clients on other machines, but ringmq listens on loopback unless told \
                     otherwise; add bindAddress=0.0.0.0, or the address of one interface"
                ),
            },
        };
        Ok(match port {
            None if ip == USUAL_IP && public.is_none_or(|public| ip_of(&public.value) == Some(ip)) => {
                Listen::Usual
            }
            port => Listen::At(SocketAddr::new(ip, port.unwrap_or(USUAL_PORT))),
        })
    }
}

/// A host's address, if it can be told without asking the network.
pub fn ip_of(host: &str) -> Option<IpAddr> {
    if host.eq_ignore_ascii_case("localhost") {
        Some(USUAL_IP)
    } else {
        host.trim_matches(['[', ']']).parse().ok()
    }
}

fn join(host: &str, port: u16) -> String {
    host.parse().map_or_else(|_| format!("{host}:{port}"), |ip| SocketAddr::new(ip, port).to_string())
}
