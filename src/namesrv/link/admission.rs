//! The wait before a broker's first registration, until no name server shows another broker of its name.
//!
//! If each link looked only at its own name server, two such brokers could each win a different one.

use super::peer::Failure;
use super::session::check_name;
use super::{Link, RETRY_WAIT_MAX, RETRY_WAIT_MIN};
use crate::namesrv::{frames, lock, requests::State};
use async_io::Timer;
use futures_lite::{FutureExt, StreamExt};
use futures_util::future::join_all;
use std::time::Duration;

/// A mute name server holds the others up for this long. It grows with each round, in case all are slow.
const LOOK_WAIT: Duration = Duration::from_secs(1);
const LOOK_WAIT_MAX: Duration = Duration::from_secs(5);

/// Ends once a name server has answered, and none that does has the name. `None` if the broker stops first.
pub async fn await_name(links: &mut [Link], own: Option<&State>) -> Option<()> {
    // The first wake says that the broker has named its topics.
    links.first_mut()?.wakes.next().await?;
    let (mut patience, mut pause, mut is_logged) = (LOOK_WAIT, RETRY_WAIT_MIN, false);
    loop {
        let answers = join_all(links.iter_mut().map(|link| link.is_name_free(patience))).await;
        let Link { member, wakes, .. } = &mut links[0];
        let at_home = own.map(|own| check_name(member, lock(&own.table).broker(&member.name).as_ref()));
        if let (Some(Err(failure)), false) = (&at_home, is_logged) {
            tracing::warn!("cannot register with its own name server, and will keep trying: {failure}");
            is_logged = true;
        }
        let answers = answers.into_iter().flatten().chain(at_home.map(|checked| checked.is_ok()));
        if answers.reduce(|all, one| all && one) == Some(true) {
            return Some(());
        }
        let stopped = async {
            while wakes.next().await.is_some() {}
            None
        };
        stopped.or(async { Some(Timer::after(pause).await) }).await?;
        (patience, pause) = ((patience + LOOK_WAIT).min(LOOK_WAIT_MAX), (2 * pause).min(RETRY_WAIT_MAX));
    }
}

impl Link {
    /// `None` if the name server does not say.
    async fn is_name_free(&mut self, patience: Duration) -> Option<bool> {
        let look = async { Ok(async { self.session().await?.check_name().await }.await) };
        let Err(failure) = frames::within(patience, look).await.unwrap_or_else(|late| Err(late.into()))
        else {
            return Some(true);
        };
        let is_taken = matches!(failure, Failure::NameTaken { .. });
        self.fail(failure);
        is_taken.then_some(false)
    }
}
