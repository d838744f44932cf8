//! One connection: handing each request to its translator, and asking things of the client.

use super::directory::Mail;
use super::held_sends::HeldSends;
use super::members::Registration;
use super::pop::Poppers;
use super::refusal::{Answer, Refusal};
use super::seats::Seating;
use super::{Identity, Office, admin};
use crate::engine::Shard;
use crate::model::{Error, Name, Result};
use crate::server::connection::{Protocol, spawn};
use crate::server::gate::Gate;
use crate::server::replies::Replies;
use crate::wire::Outbound;
use crate::wire::remoting::codes::{reply, request::*};
use crate::wire::remoting::{self, Command, FRAME_BYTES_MAX};
use bytes::Bytes;
use futures_channel::oneshot;
use futures_lite::future::BoxedLocal;
use std::cell::{Cell, RefCell};
use std::{net::SocketAddr, rc::Rc};

/// The groups of RocketMQ's own tools and proxy, which exist on any broker.
const SYSTEM_GROUP_PREFIXES: [&str; 3] =
    ["TOOLS_CONSUMER", "CID_RMQ_SYS_", "CID_DefaultHeartBeatSyncerTopic"];

pub struct Session {
    pub(super) office: Rc<Office>,
    pub(super) shard: Rc<Shard>,
    pub(super) gate: Rc<Gate>,
    pub(super) replies: Rc<Replies>,
    pub(super) peer: SocketAddr,
    pub(super) number: u64,
    pub(super) is_closed: Cell<bool>,
    pub(super) held_sends: HeldSends,
    pub(super) registration: Registration,
    pub(super) seating: Seating,
    pub(super) poppers: Poppers,
    /// The broker's own requests that await the client's reply, by their `opaque`.
    awaited: RefCell<foldhash::HashMap<i32, oneshot::Sender<Command>>>,
    last_opaque: Cell<i32>,
}

/// Where a request's reply goes, if it wants one.
#[derive(Clone, Copy)]
pub struct ReplyTo {
    opaque: Option<i32>,
    /// The Go client takes any reply to a send-back as success, and drops the message. With none, it keeps it.
    hides_refusal: bool,
}

impl ReplyTo {
    #[inline]
    pub fn of(request: &Command) -> Self {
        let hides_refusal = request.code == CONSUMER_SEND_MSG_BACK && request.language == "GO";
        Self { opaque: (!request.is_one_way()).then_some(request.opaque), hides_refusal }
    }

    #[inline]
    fn write(self, answer: Answer, out: &mut Outbound) {
        let Some(opaque) = self.opaque.filter(|_| answer.is_ok() || !self.hides_refusal) else { return };
        let mut reply = answer.unwrap_or_else(Command::from);
        // A client closes the connection on a larger frame.
        if reply.body.len() > FRAME_BYTES_MAX - (64 << 10) {
            reply = Refusal::from(Error::over_limit("bytes in a reply", reply.body.len(), FRAME_BYTES_MAX))
                .into();
        }
        reply.opaque = opaque;
        reply.write(out);
    }
}

impl Protocol for Session {
    #[inline]
    fn frame_len(bytes: &[u8]) -> Result<Option<usize>> {
        remoting::frame_len(bytes)
    }

    #[inline]
    fn handle(self: &Rc<Self>, frame: &Bytes) -> Result<Option<BoxedLocal<()>>> {
        let request = Command::read(frame)?;
        match request.code {
            _ if request.is_reply() => {
                _ = self.awaited.borrow_mut().remove(&request.opaque).map(|to| to.send(request).is_ok())
            }
            _ if self.shard.is_stopping() => {
                self.promise(&request)(Err(Shard::refusal_when_stopping().into()))
            }
            SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE => {
                return Ok(self.admit(request, frame.len()));
            }
            END_TRANSACTION => self.end_transaction(&request, self.gate.run(frame.len(), true)),
            PULL_MESSAGE | LITE_PULL_MESSAGE | POP_MESSAGE => self.start_poll(request, frame.len()),
            _ => self.start(request, frame.len()),
        }
        Ok(None)
    }

    fn close(self: &Rc<Self>) {
        self.is_closed.set(true);
        self.awaited.take();
        self.office.forget(self);
        self.end_pops(|_, _| true);
        self.unregister_all();
    }
}

impl Session {
    pub fn new(office: &Rc<Office>, gate: &Rc<Gate>, peer: SocketAddr) -> Rc<Self> {
        Rc::new(Self {
            office: office.clone(),
            shard: office.shard.clone(),
            gate: gate.clone(),
            replies: gate.replies.clone(),
            peer: (peer.ip().to_canonical(), peer.port()).into(),
            number: office.front.directory.number(),
            is_closed: false.into(),
            held_sends: HeldSends::default(),
            registration: Registration::default(),
            seating: Seating::default(),
            poppers: Poppers::default(),
            awaited: RefCell::default(),
            last_opaque: Cell::default(),
        })
    }

    /// Answers the first request of a connection that is not to be served.
    pub fn turn_away(&self, frame: &Bytes, refusal: Error) {
        if let Ok(request) = Command::read(frame) {
            self.promise(&request)(Err(refusal.into()));
        }
    }

    #[inline]
    pub(super) fn identity(&self) -> &Identity {
        &self.office.front.identity
    }

    /// Notes that `request` is owed a reply, and returns what sends it.
    #[inline]
    pub(super) fn promise(&self, request: &Command) -> impl FnOnce(Answer) + use<> {
        self.replies.owe();
        self.payment(ReplyTo::of(request))
    }

    /// What sends a reply that is already owed.
    #[inline]
    pub(super) fn payment(&self, to: ReplyTo) -> impl FnOnce(Answer) + use<> {
        let replies = self.replies.clone();
        move |answer| replies.pay(|out| to.write(answer, out))
    }

    fn start(self: &Rc<Self>, mut request: Command, size: usize) {
        let is_frequent = matches!(
            request.code,
            ACK_MESSAGE
                | CHANGE_MESSAGE_INVISIBLETIME
                | UPDATE_CONSUMER_OFFSET
                | SEND_REPLY_MESSAGE
                | SEND_REPLY_MESSAGE_V2
        );
        let memory = self.gate.run(size, is_frequent);
        // It may wait, and its slice would keep the whole of the shard's read buffer.
        request.body = Bytes::copy_from_slice(&request.body);
        let (session, answer) = (self.clone(), self.promise(&request));
        spawn(async move {
            answer(match request.code {
                ACK_MESSAGE => session.ack(&request).await,
                UPDATE_CONSUMER_OFFSET => session.update_offset(&request).await,
                // Boxed, or every acknowledgement's task would be as large as the largest of these.
                _ => Box::pin(session.perform(&request)).await,
            });
            drop(memory);
        });
    }

    /// Starts a request that may wait. A connection that is ending does not wait for what may never come.
    fn start_poll(self: &Rc<Self>, mut request: Command, size: usize) {
        let (session, memory) = match self.gate.poll(size) {
            Ok(memory) => (self.clone(), memory),
            Err(refusal) => return self.promise(&request)(Err(refusal.into())),
        };
        self.replies.hold();
        request.body = Bytes::new();
        spawn(async move {
            let answer = match request.code {
                POP_MESSAGE => Box::pin(session.pop(&request)).await,
                _ => session.pull(&request).await,
            };
            drop(memory);
            session.replies.release(|out| ReplyTo::of(&request).write(answer, out));
        });
    }

    async fn perform(self: &Rc<Self>, request: &Command) -> Answer {
        match request.code {
            HEART_BEAT => self.heartbeat(request).await,
            UNREGISTER_CLIENT => self.unregister(request).await,
            GET_CONSUMER_LIST_BY_GROUP => self.list_members(request),
            CHECK_CLIENT_CONFIG => Self::check_subscription(request),
            QUERY_ASSIGNMENT => self.assign(request).await,
            QUERY_CONSUMER_OFFSET => self.query_offset(request).await,
            SEARCH_OFFSET_BY_TIMESTAMP | GET_MAX_OFFSET | GET_MIN_OFFSET => self.seek(request).await,
            LOCK_BATCH_MQ | UNLOCK_BATCH_MQ => self.lock(request).await,
            CONSUMER_SEND_MSG_BACK => self.send_back(request).await,
            SEND_REPLY_MESSAGE | SEND_REPLY_MESSAGE_V2 => self.send_reply(request).await,
            RECALL_MESSAGE => self.recall(request).await,
            BATCH_ACK_MESSAGE => self.ack_batch(request).await,
            CHANGE_MESSAGE_INVISIBLETIME => self.change_invisible_time(request).await,
            _ => {
                let _turn = self.gate.listing_turn().await;
                admin::perform(self, request).await
            }
        }
    }

    /// Sends the client a request, unless it has stopped reading.
    pub(super) fn ask(&self, Mail(mut request, answer): Mail) {
        if self.replies.has_room() {
            self.last_opaque.update(|last| last.wrapping_add(1));
            request.opaque = self.last_opaque.get();
            self.awaited.borrow_mut().extend(answer.map(|answer| (request.opaque, answer)));
            self.replies.push(|out| request.write(out));
        }
    }

    /// Called every second once the session has registered with its office.
    pub(super) fn tend(self: &Rc<Self>) {
        self.awaited.borrow_mut().retain(|_, answer| !answer.is_canceled());
        self.end_idle_pops();
        self.tend_registration();
    }

    /// Makes the group if it is missing and the broker's settings allow that.
    pub(super) async fn ensure_group(&self, group: &Name) -> Answer<()> {
        if self.shard.has_group(group) {
            return Ok(());
        }
        if !self.shard.config().remoting.creates_groups
            && !SYSTEM_GROUP_PREFIXES.iter().any(|it| group.as_str().starts_with(it))
        {
            return Err(Refusal::new(
                reply::SUBSCRIPTION_GROUP_NOT_EXIST,
                format!("there is no group {group}, and this broker does not make groups on first use"),
            ));
        }
        Box::pin(self.shard.configure_group(group.clone(), true, Vec::new())).await?;
        Ok(())
    }
}
