//! What Remoting's connections share: in the whole broker, and on one shard.

use super::directory::{Address, Directory, Mail};
use super::{Session, topics};
use crate::engine::{Shard, Signal};
use crate::model::{BatchBuilder, Name};
use crate::namesrv::Registrar;
use futures_channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures_lite::{StreamExt, future};
use std::cell::RefCell;
use std::sync::Arc;
use std::{net::SocketAddr, rc::Rc, time::Duration};

const TENDING_PERIOD: Duration = Duration::from_secs(1);

/// Who the broker is to RocketMQ's clients.
#[derive(Clone, Debug)]
pub struct Identity {
    pub cluster: Name,
    pub name: Name,
    /// For routes: `host:port`.
    pub addr: String,
    /// That as numbers, for message ids.
    pub host: SocketAddr,
}

/// Shared by every shard. Sends and pulls use only the identity.
pub struct Front {
    pub(super) identity: Identity,
    pub(super) directory: Directory,
    pub(super) registrar: Registrar,
}

impl Front {
    pub fn new(identity: Identity, registrar: Registrar) -> Arc<Self> {
        Arc::new(Self { identity, directory: Directory::default(), registrar })
    }

    /// Keeps the name servers up to date with the topics, and has them drop the broker as soon as it starts to
    /// stop. One shard does so, for as long as it keeps the task.
    pub fn announce_topics(self: Arc<Self>, shard: &Rc<Shard>) -> glommio::Task<()> {
        let (registrar, stopping) = (self.registrar.clone(), shard.clone());
        shard.watch_topics(move |shard, name| topics::announce(&self, shard, name));
        glommio::spawn_local(async move {
            stopping.stopping().await;
            registrar.stop();
        })
    }
}

/// One shard's sessions that have registered something. They share a timer, as the shard's held requests do.
pub struct Office {
    pub(super) shard: Rc<Shard>,
    pub(super) front: Arc<Front>,
    /// Where sends are translated. It is empty between them.
    pub(super) batches: RefCell<BatchBuilder>,
    sessions: RefCell<foldhash::HashMap<u64, Rc<Session>>>,
    has_grown: Signal,
    mailbox: UnboundedSender<(u64, Mail)>,
}

impl Office {
    /// Also returns its work, which never ends.
    pub fn open(shard: Rc<Shard>, front: Arc<Front>) -> (Rc<Self>, impl Future<Output = ()>) {
        let ((mailbox, mail), sessions, has_grown) =
            (mpsc::unbounded(), Default::default(), Signal::default());
        let office =
            Rc::new(Self { shard, front, batches: RefCell::default(), sessions, has_grown, mailbox });
        (office.clone(), async move { future::or(office.deliver(mail), office.tend()).await })
    }

    /// Has the session tended until [`Self::forget`], and returns where mail reaches it.
    pub(super) fn register(&self, session: &Rc<Session>) -> Address {
        if !session.is_closed.get()
            && self.sessions.borrow_mut().insert(session.number, session.clone()).is_none()
        {
            self.has_grown.notify();
        }
        Address { mailbox: self.mailbox.clone(), session: session.number }
    }

    pub(super) fn forget(&self, session: &Session) {
        self.sessions.borrow_mut().remove(&session.number);
    }

    async fn deliver(&self, mut mail: UnboundedReceiver<(u64, Mail)>) {
        while let Some((number, mail)) = mail.next().await {
            self.sessions
                .borrow()
                .get(&number)
                .into_iter()
                .zip([mail])
                .for_each(|(session, mail)| session.ask(mail));
        }
    }

    async fn tend(&self) {
        loop {
            self.has_grown.until(|| !self.sessions.borrow().is_empty()).await;
            glommio::timer::sleep(TENDING_PERIOD).await;
            let sessions = Vec::from_iter(self.sessions.borrow().values().cloned());
            sessions.iter().for_each(Session::tend);
        }
    }
}
