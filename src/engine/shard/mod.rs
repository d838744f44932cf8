//! A shard: the core that owns some of the queues, and serves some of the connections.

mod apply;
mod calls;
mod catch_up;
mod chores;
mod expiry;
mod held;
mod moves;
mod read;
mod selection;
mod submit;
mod supply;

pub use held::Awaited;
pub use read::unreadable;
pub use selection::Read;
pub use supply::{Supplied, Trigger, Visit, Want};

use super::cores::Common;
use super::links::{Job, ShardLinks, ToPeer, ToWriter};
use super::local::{Credit, Outbox, Signal};
use super::operations::Crowding;
use crate::broker::{Meters, Now, State};
use crate::hashing::HashMap;
use crate::model::{Fate, Name, Result, Timestamp};
use crate::runtime::{LowPriority, SharedReceiver, SharedSender, spawn_local};
use crate::store::StoreError;
use crate::store::index::Archive;
use crate::store::log::{LogFiles, LogReader};
use futures_channel::oneshot;
use futures_lite::future;
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};
use std::{any::Any, rc::Rc, sync::Arc};
use sync_wrapper::SyncWrapper;

/// Against 1,000 for everything else, so that a catch-up reader yields to producers and tailing readers.
const CATCH_UP_SHARES: usize = 250;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Replaying,
    Serving,
    /// Takes no new requests, and answers those it has.
    Stopping,
    /// The writer is gone, so nothing more will be committed.
    Halted,
}

type TopicWatcher = Box<dyn Fn(&Shard, Option<&Name>)>;
pub(super) type FateAnswer = calls::Answer<Result<Fate>>;

/// One shard. Protocols call the operations on it, whichever shard owns the queue.
pub struct Shard {
    pub(super) number: usize,
    pub(super) common: Arc<Common>,
    pub(super) state: RefCell<State>,
    pub(super) meters: RefCell<Meters>,
    /// The log position after the last record that it has applied.
    pub(super) applied_to: Cell<u64>,
    phase: Cell<Phase>,
    phase_changed: Signal,
    catalog_changed: Signal,
    pub(super) topic_watcher: RefCell<Option<TopicWatcher>>,

    to_writer: Outbox<ToWriter>,
    pending: submit::Pending,
    to_peers: Vec<Outbox<Job>>,
    /// What to do with the answers that other shards owe.
    continuations: RefCell<slab::Slab<Box<dyn Any>>>,

    /// Those who wait to hear what became of a parked record, by its position.
    pub(super) awaiting_fate: RefCell<HashMap<u64, SmallVec<[FateAnswer; 1]>>>,
    pub(super) held: held::HeldRequests,
    supplies: supply::Supplies,
    /// Wakes the tasks that release what is due and end leases, and when the latter next wakes by itself.
    chores: Signal,
    alarm: Cell<Option<Timestamp>>,
    /// Held from when expiries are looked for until they are applied.
    expiring: futures_util::lock::Mutex<()>,
    pub(super) crowding: RefCell<Arc<Crowding>>,
    /// How often the writer has said that the disk is worth a look.
    pub(super) surveys_due: Cell<u64>,
    pub(super) survey_due: Signal,

    pub(super) log: LogReader,
    pub(super) archive: Rc<Archive>,
    catch_up: LowPriority,
    behind: RefCell<catch_up::CatchUp>,
    disk_reads: Rc<Credit>,

    /// For sends that await their commit. A protocol reads no more from a socket while it is used up.
    pub admission: Rc<Credit>,
    /// For large requests that have partly arrived.
    pub assembly: Rc<Credit>,
    /// Lets one of them go on when that is used up, or none could ever be finished.
    pub overdraft: Rc<Credit>,
    /// For replies that await their socket.
    pub replies: Rc<Credit>,
}

impl Shard {
    fn new(number: usize, common: Arc<Common>) -> Self {
        let sizes = common.sizes;
        Self {
            number,
            state: State::new(
                number,
                common.shards,
                common.config.rules(common.shards),
                common.clock.started_at(),
            )
            .into(),
            meters: RefCell::default(),
            applied_to: Cell::default(),
            phase: Phase::Replaying.into(),
            phase_changed: Signal::default(),
            catalog_changed: Signal::default(),
            topic_watcher: RefCell::default(),
            to_writer: Outbox::new(),
            pending: submit::Pending::default(),
            to_peers: (0..common.shards).map(|_| Outbox::new()).collect(),
            continuations: RefCell::default(),
            awaiting_fate: RefCell::default(),
            held: held::HeldRequests::default(),
            supplies: supply::Supplies::default(),
            chores: Signal::default(),
            alarm: Cell::default(),
            expiring: Default::default(),
            crowding: RefCell::default(),
            surveys_due: Cell::default(),
            survey_due: Signal::default(),
            log: LogReader::new(LogFiles::new(common.disk.clone(), common.layout.clone()), sizes.read_ahead),
            archive: Archive::new(common.disk.clone(), common.layout.clone(), sizes.index_pages).into(),
            catch_up: LowPriority::new(CATCH_UP_SHARES, "catch-up"),
            behind: catch_up::CatchUp::new(sizes.read_ahead).into(),
            disk_reads: Credit::new(sizes.disk_reads),
            admission: Credit::new(sizes.admission),
            assembly: Credit::new(sizes.assembly),
            overdraft: Credit::new(1),
            replies: Credit::new(sizes.replies),
            common,
        }
    }

    #[inline]
    pub(super) fn now(&self) -> Now {
        self.common.clock.now()
    }

    /// Whether new requests are to be refused.
    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.phase.get() >= Phase::Stopping
    }

    /// Waits until the log has been recovered.
    pub(super) async fn serving(&self) {
        // A replay that fails halts the shard with a state that nothing may decide from.
        self.phase_changed.until(|| matches!(self.phase.get(), Phase::Serving | Phase::Stopping)).await;
    }

    /// Waits until new requests are to be refused.
    pub async fn stopping(&self) {
        self.reached(Phase::Stopping).await;
    }

    /// Waits until no request can be answered any more.
    pub async fn halted(&self) {
        self.reached(Phase::Halted).await;
    }

    async fn reached(&self, phase: Phase) {
        self.phase_changed.until(|| self.phase.get() >= phase).await;
    }

    fn enter(&self, phase: Phase) {
        self.phase.set(self.phase.get().max(phase));
        self.phase_changed.notify();
        if self.is_stopping() {
            self.common.space.is_stopping.store(true, std::sync::atomic::Ordering::Relaxed);
            self.held.release_if(|_| true);
        }
    }

    pub(super) fn tell_writer(&self, mail: ToWriter) {
        self.to_writer.push(mail);
    }

    async fn send_to_writer(self: Rc<Self>, channel: SharedSender<Vec<ToWriter>>) {
        let channel = channel.connect().await;
        while channel.send(self.to_writer.take().await).await.is_ok() {}
    }

    async fn send_to_peer(self: Rc<Self>, peer: usize, channel: SharedSender<ToPeer>) {
        let channel = channel.connect().await;
        loop {
            let jobs = SyncWrapper::new(self.to_peers[peer].take().await);
            if channel.send(ToPeer { catalog_version: self.catalog_version(), jobs }).await.is_err() {
                return;
            }
        }
    }

    async fn serve_peer(self: Rc<Self>, channel: SharedReceiver<ToPeer>) {
        let channel = channel.connect().await;
        self.serving().await;
        while let Some(ToPeer { catalog_version, jobs }) = channel.recv().await {
            self.catalog_changed.until(|| self.catalog_version() >= catalog_version).await;
            jobs.into_inner().into_iter().for_each(|job| job(&self));
        }
    }

    /// Rises with every change of a topic or a group.
    pub fn catalog_version(&self) -> u64 {
        self.state.borrow().catalog().version()
    }
}

/// Runs a shard until the writer ends.
pub async fn run(
    number: usize,
    common: Arc<Common>,
    links: ShardLinks,
    stop: oneshot::Receiver<()>,
    serve: impl AsyncFnOnce(Rc<Shard>) + 'static,
) -> Result<(), StoreError> {
    let shard = Rc::new(Shard::new(number, common));
    let mut tasks = vec![spawn_local(shard.clone().send_to_writer(links.to_writer))];
    tasks.extend(
        links.to_peers.into_iter().map(|(peer, to)| spawn_local(shard.clone().send_to_peer(peer, to))),
    );
    tasks.extend(links.from_peers.into_iter().map(|from| spawn_local(shard.clone().serve_peer(from))));
    let timing = shard.clone();
    tasks.push(spawn_local(async move { timing.held.expire().await }));
    tasks.push(spawn_local(shard.clone().keep_time()));
    tasks.push(spawn_local(shard.clone().charge_lapses()));
    tasks.push(spawn_local(shard.clone().release_parked()));
    tasks.push(spawn_local(shard.clone().expire_by_age()));
    tasks.push(spawn_local(shard.clone().see_to_sizes()));

    let serving = shard.clone();
    let serving = spawn_local(async move {
        serving.reached(Phase::Serving).await;
        if serving.phase.get() == Phase::Serving {
            let heed_stop = async {
                let _ = stop.await;
                serving.enter(Phase::Stopping);
                future::pending().await
            };
            future::or(serve(serving.clone()), heed_stop).await;
            serving.to_writer.push(ToWriter::Drained);
        }
    });

    let from_writer = links.from_writer.connect().await;
    let heed_all = async {
        while let Some(notices) = from_writer.recv().await {
            for notice in notices {
                shard.heed(notice).await?;
            }
            shard.follow_up();
        }
        Ok(())
    };
    let result = heed_all.await;
    shard.enter(Phase::Halted);
    serving.await;
    drop(tasks);
    // These hold the tasks that wait on them, which hold the shard.
    shard.pending.abandon();
    drop((shard.continuations.take(), shard.awaiting_fate.take()));
    result
}
