//! How a broker presents itself to RocketMQ's clients and name servers.

use crate::model::Name;
use std::net::SocketAddr;

/// Whether and where something listens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Listen<T = SocketAddr> {
    /// Where RocketMQ does, on loopback. If the native or the Remoting port is left to be picked, so is this one.
    #[default]
    Usual,
    /// Nowhere.
    Off,
    /// Here. Port 0 picks a free port.
    At(T),
}

/// The settings for RocketMQ's clients and name servers.
#[derive(Clone, Debug)]
pub struct RemotingConfig {
    /// Where Remoting is served. Usually `127.0.0.1:10911`.
    pub listen: Listen,
    /// A second port on that address. Usually two below the first, or none if that was picked.
    pub vip_port: Listen<u16>,
    /// The broker's own name server. Usually `127.0.0.1:9876`, or none if there are `name_servers`.
    pub namesrv_listen: Listen,
    /// The name servers to register with, each as `host:port`. Default: none.
    pub name_servers: Vec<String>,
    /// The `host:port` that routes and message ids carry. Default: the one that is bound.
    pub advertise: Option<String>,
    /// Default: `DefaultCluster`.
    pub cluster_name: Name,
    /// Must differ from every other broker's. Default: `broker-a`, or with `name_servers`, one made from the
    /// advertised address.
    pub broker_name: Option<Name>,
    /// Whether a RocketMQ producer's first send makes its topic. Default: it does.
    pub creates_topics: bool,
    /// Whether a RocketMQ consumer's first request makes its group. Default: it does.
    pub creates_groups: bool,
}

impl Default for RemotingConfig {
    fn default() -> Self {
        Self {
            listen: Listen::Usual,
            vip_port: Listen::Usual,
            namesrv_listen: Listen::Usual,
            name_servers: Vec::new(),
            advertise: None,
            cluster_name: "DefaultCluster".parse().expect("it is a name"),
            broker_name: None,
            creates_topics: true,
            creates_groups: true,
        }
    }
}
