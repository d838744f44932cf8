//! Keeps one remote name server up to date: at once on a change, in full every half minute, and again
//! after it was lost.

pub mod admission;
pub mod lookups;
mod peer;
mod session;

use super::lock;
use super::registrar::{Backlog, Ledger};
use super::registration::{Member, TopicRoute};
use super::routes::Routes;
use async_io::Timer;
use futures_channel::mpsc;
use futures_lite::{FutureExt, StreamExt, future};
use peer::Failure;
use session::Session;
use smol_str::SmolStr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const REFRESH_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_WAIT_MIN: Duration = Duration::from_millis(200);
const RETRY_WAIT_MAX: Duration = Duration::from_secs(2);

pub struct Link {
    addr: String,
    member: Member,
    ledger: Arc<Mutex<Ledger>>,
    /// Of its backlog in the ledger.
    place: usize,
    /// Closed to stop.
    wakes: mpsc::Receiver<()>,
    session: Option<Session>,
    /// When every topic is next named, or after a failure, when to try again.
    due: Instant,
    /// The last failure and the wait after it, until a success.
    trouble: Option<(String, Duration)>,
}

enum Event {
    Changed,
    Due,
    Stirred,
    Stopped,
}

/// What a name server is to be told.
struct News {
    all: Option<Vec<(SmolStr, TopicRoute)>>,
    is_stale: bool,
    changes: Vec<(SmolStr, TopicRoute)>,
}

impl Link {
    pub fn new(
        addr: String,
        member: Member,
        ledger: Arc<Mutex<Ledger>>,
        place: usize,
        wakes: mpsc::Receiver<()>,
    ) -> Self {
        Self { addr, member, ledger, place, wakes, session: None, due: Instant::now(), trouble: None }
    }

    /// Call [`admission::await_name`] first.
    pub async fn run(mut self) {
        let mut event = Event::Due;
        loop {
            let outcome = match (event, &self.session) {
                (Event::Stopped, _) => break,
                (Event::Stirred, Some(session)) => session.peer.skip().await.map_err(Failure::from),
                (Event::Changed, _) if self.trouble.is_some() => Ok(()),
                _ => self.update().await,
            };
            if let Err(failure) = outcome {
                self.fail(failure);
            }
            event = self.next_event().await;
        }
        if let Some(session) = self.session {
            session.unregister().await;
        }
    }

    async fn next_event(&mut self) -> Event {
        let due = async {
            Timer::at(self.due).await;
            Event::Due
        };
        let stirred = async {
            match &self.session {
                Some(session) => session.peer.stirred().await,
                None => future::pending().await,
            }
            Event::Stirred
        };
        let woken = async { self.wakes.next().await.map_or(Event::Stopped, |()| Event::Changed) };
        due.or(stirred).or(woken).await
    }

    async fn session(&mut self) -> Result<&mut Session, Failure> {
        Ok(match &mut self.session {
            Some(session) => session,
            none => none.insert(Session::open(&self.addr, self.member.clone()).await?),
        })
    }

    async fn update(&mut self) -> Result<(), Failure> {
        let is_new = !self.session().await?.is_registered();
        let Some((topics, backlog)) = lock(&self.ledger).take_backlog(self.place) else {
            // The broker has stopped, and the next event says so.
            self.due = Instant::now() + REFRESH_INTERVAL;
            return Ok(());
        };
        let news = News::of(&topics, backlog, Instant::now() >= self.due);
        // While it is kept, changes cost a copy.
        drop(topics);
        if let Err(failure) = news.tell(self.session().await?).await {
            news.put_back(&mut lock(&self.ledger).backlogs[self.place]);
            return Err(failure);
        }
        if news.all.is_some() {
            self.due = Instant::now() + REFRESH_INTERVAL;
        }
        if self.trouble.take().is_some() || is_new {
            tracing::info!("registered with the name server at {} as {}", self.addr, self.member.name);
        }
        Ok(())
    }

    fn fail(&mut self, failure: Failure) {
        if matches!(failure, Failure::Broken(_)) {
            self.session = None;
            lock(&self.ledger).backlogs[self.place].is_stale = true;
        }
        let (cause, earlier) = (failure.to_string(), self.trouble.take());
        if earlier.as_ref().is_none_or(|(earlier, _)| *earlier != cause) {
            tracing::warn!(
                "cannot register with the name server at {}, and will keep trying: {cause}",
                self.addr
            );
        }
        let wait = earlier.map_or(RETRY_WAIT_MIN, |(_, wait)| (2 * wait).min(RETRY_WAIT_MAX));
        (self.due, self.trouble) = (Instant::now() + wait, Some((cause, wait)));
    }
}

impl News {
    fn of(topics: &Routes, Backlog { changed, is_stale }: Backlog, is_due: bool) -> Self {
        let all = (is_stale || is_due).then(|| topics.iter().collect());
        let changes = changed.into_iter().filter_map(|name| match topics.get(&name) {
            Some(_) if is_stale => None,
            route => Some((name, route.unwrap_or(TopicRoute::GONE))),
        });
        Self { all, is_stale, changes: changes.collect() }
    }

    async fn tell(&self, session: &mut Session) -> Result<(), Failure> {
        if let Some(all) = &self.all {
            session.register_all(all, self.is_stale).await?;
        }
        session.change(&self.changes).await
    }

    fn put_back(self, backlog: &mut Backlog) {
        backlog.is_stale |= self.is_stale;
        self.changes.into_iter().for_each(|(name, _)| backlog.note(name));
    }
}
