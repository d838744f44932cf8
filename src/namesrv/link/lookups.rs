//! Asks remote name servers for routes, on a broker's behalf.

use super::peer::{Failure, Peer};
use crate::namesrv::frames;
use crate::wire::remoting::routes::Route;
use futures_channel::{mpsc, oneshot};
use futures_lite::StreamExt;
use hashlink::LruCache;
use smol_str::SmolStr;
use std::time::{Duration, Instant};

/// Clients give the request that needs the route three seconds.
const LOOKUP_WAIT: Duration = Duration::from_secs(2);
const NAME_SERVER_WAIT: Duration = Duration::from_secs(1);
const REMEMBERED_ROUTES_MAX: usize = 16_384;

pub struct Lookup {
    pub topic: SmolStr,
    pub asked_at: Instant,
    pub answer: oneshot::Sender<Option<Route>>,
}

/// Answers until `lookups` is closed. While no name server does, the answer is the last one given.
pub async fn serve(mut addrs: Vec<String>, mut lookups: mpsc::Receiver<Lookup>) {
    let (mut peer, mut remembered) = (None, LruCache::new(REMEMBERED_ROUTES_MAX));
    while let Some(Lookup { topic, asked_at, answer }) = lookups.next().await {
        // One try more than there are name servers, since the first may find its connection closed.
        for _ in 0..=addrs.len() {
            let Some(left) = LOOKUP_WAIT.checked_sub(asked_at.elapsed()) else { break };
            let asked = async { Ok(ask(&addrs[0], peer.take(), &topic).await) };
            if let Ok(Ok((used, route))) = frames::within(left.min(NAME_SERVER_WAIT), asked).await {
                peer = Some(used);
                remembered.insert(topic.clone(), route);
                break;
            }
            addrs.rotate_left(1);
        }
        _ = answer.send(remembered.get(&topic).cloned().flatten());
    }
}

async fn ask(addr: &str, peer: Option<Peer>, topic: &str) -> Result<(Peer, Option<Route>), Failure> {
    let mut peer = match peer {
        Some(peer) => peer,
        None => Peer::connect(addr).await?,
    };
    let route = peer.route(topic).await?;
    Ok((peer, route))
}
