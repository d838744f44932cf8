//! Where a broker is, and making sure that what answers there is that broker.

use super::connection::exchange;
use super::{BrokerName, Connection, within};
use crate::model::{Error, ErrorCode, Result};
use crate::wire::remoting::{Command, codes::request};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, time::Duration};

const NAMING_TIME_MAX: Duration = Duration::from_secs(5);

/// Clones are the same place, so that all links follow a broker that has moved.
#[derive(Clone, Debug)]
pub(super) struct Address {
    /// Known only in a cluster.
    pub broker: Option<BrokerName>,
    place: Arc<Mutex<String>>,
}

impl Address {
    pub fn new(broker: Option<BrokerName>, addr: &str) -> Self {
        Self { broker, place: Arc::new(Mutex::new(addr.to_owned())) }
    }

    pub fn get(&self) -> String {
        self.place.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn set(&self, addr: &str) {
        addr.clone_into(&mut self.place.lock().unwrap_or_else(PoisonError::into_inner));
    }

    pub async fn connect(&self) -> Result<Connection> {
        let addr = self.get();
        let connection = Connection::open(&addr).await?;
        if let Some(broker) = self.broker {
            require_name(broker, &addr).await?;
        }
        Ok(connection)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.get())
    }
}

/// Fails if another broker answers at `addr`. Containers inherit each other's addresses, and the heir would
/// be sent this one's keys, and be read twice.
pub(super) async fn require_name(broker: BrokerName, addr: &str) -> Result<()> {
    let request = Command::request(request::GET_BROKER_CONFIG);
    let cause = match within(NAMING_TIME_MAX, exchange(addr, &request)).await {
        Some(Ok(answer)) => {
            let settings = String::from_utf8_lossy(&answer.body);
            match settings.lines().find_map(|line| line.strip_prefix("brokerName=")) {
                Some(name) if name != broker.as_str() => format!("{name:?} has that address now"),
                _ => return Ok(()),
            }
        }
        Some(Err(cause)) => cause.to_string(),
        None => "it did not give its name in time".into(),
    };
    Err(Error::new(ErrorCode::Unreachable, format!("broker {broker} does not answer at {addr}: {cause}")))
}
