//! Which addresses a broker listens on, and which it gives out.

use super::remoting::Identity;
use super::{Config, Listen, ServerError, listener};
use socket2::Socket;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};

const REMOTING_PORT: u16 = 10911;
const NAMESRV_PORT: u16 = 9876;
/// RocketMQ's clients take the VIP port to be this far below the one in a route.
const VIP_PORT_BELOW: u16 = 2;

/// Everything that is bound.
pub struct Ports {
    pub native: SocketAddr,
    pub remoting: Option<(SocketAddr, Identity)>,
    pub namesrv: Option<TcpListener>,
    /// For each shard.
    pub listeners: Vec<Listeners>,
}

pub struct Listeners {
    pub native: Socket,
    pub remoting: Vec<Socket>,
}

impl Ports {
    pub fn bind(config: &Config, shards: usize) -> Result<Self, ServerError> {
        let settings = &config.remoting;
        // Where the port before it is left to be picked, as for tests, a usual one is picked too.
        let address = |listen, usual, before: SocketAddr| match listen {
            Listen::Usual => Some((Ipv4Addr::LOCALHOST, if before.port() == 0 { 0 } else { usual }).into()),
            Listen::Off => None,
            Listen::At(addr) => Some(addr),
        };
        let (native, sockets) = listener::bind("listen", config.listen, shards)?;
        let listeners = sockets.into_iter().map(|native| Listeners { native, remoting: Vec::new() });
        let mut ports = Self { native, remoting: None, namesrv: None, listeners: listeners.collect() };
        let Some(asked) = address(settings.listen, REMOTING_PORT, config.listen) else {
            return match settings.namesrv_listen {
                Listen::Usual | Listen::Off if settings.name_servers.is_empty() => Ok(ports),
                _ => {
                    Err(refusal("remoting", "cannot be off with a name server: routes name that port".into()))
                }
            };
        };
        let bound = ports.add_remoting("remoting", asked)?;
        let vip_port = match settings.vip_port {
            Listen::Usual => asked.port().checked_sub(VIP_PORT_BELOW),
            Listen::Off => None,
            Listen::At(port) => Some(port),
        };
        vip_port.map(|port| ports.add_remoting("vip-port", (asked.ip(), port).into())).transpose()?;
        ports.remoting = Some((bound, identify(config, bound)?));
        let is_left_to_others = settings.namesrv_listen == Listen::Usual && !settings.name_servers.is_empty();
        if let Some(addr) =
            address(settings.namesrv_listen, NAMESRV_PORT, asked).filter(|_| !is_left_to_others)
        {
            ports.namesrv = Some(
                TcpListener::bind(addr).map_err(|cause| listener::refusal("namesrv-listen", addr, cause))?,
            );
        }
        Ok(ports)
    }

    fn add_remoting(&mut self, setting: &'static str, addr: SocketAddr) -> Result<SocketAddr, ServerError> {
        let (bound, sockets) = listener::bind(setting, addr, self.listeners.len())?;
        self.listeners
            .iter_mut()
            .zip(sockets)
            .for_each(|(listeners, socket)| listeners.remoting.push(socket));
        Ok(bound)
    }
}

fn identify(config: &Config, bound: SocketAddr) -> Result<Identity, ServerError> {
    let settings = &config.remoting;
    let addr = settings.advertise.clone().unwrap_or_else(|| bound.to_string());
    let found = addr
        .to_socket_addrs()
        .map_err(|cause| refusal("advertise", format!("{addr} is not a HOST:PORT that resolves: {cause}")))?;
    let Some(host) =
        found.min_by_key(SocketAddr::is_ipv6).filter(|host| !host.ip().is_unspecified() && host.port() != 0)
    else {
        return Err(refusal(
            "advertise",
            format!(
                "must give the HOST:PORT at which clients reach the broker, since they cannot use {addr}"
            ),
        ));
    };
    // Two brokers of one name would take each other's routes.
    let usual = if settings.name_servers.is_empty() { "broker-a".into() } else { format!("ringmq-{addr}") };
    let usual = usual.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-").parse();
    let name = settings
        .broker_name
        .clone()
        .map_or(usual, Ok)
        .map_err(|cause| refusal("broker-name", format!("is needed: {cause}")))?;
    Ok(Identity { cluster: settings.cluster_name.clone(), name, addr, host })
}

fn refusal(setting: &'static str, problem: String) -> ServerError {
    ServerError::Setting { setting, problem }
}
