// SPDX-License-Identifier: GPL-2.0

//! The responder: sees to it that the peer's requests are executed in order, each exactly once, and
//! answers them.

use core::cmp::Ordering;

use super::{
    execute::Partial,
    gso::{GsoTrust, Loss},
    history::History,
    receive::Receive,
    reply::{Content, Reply},
    timeouts::fault_patience,
    unreliable::WrongKeys,
    world::{spend, take_one, Inbox, Later, ReceiveWorld, Rejection, SendError},
    Attributes, Cause, Event, Fault, Inbound, QpState, Service, Status, Step,
};
use crate::proto::{
    counter::Counter,
    fifo::Storage,
    time::Instant,
    wire::{psn_compare, Body, Header, Nak, Psn, Syndrome},
};

/// Why a request was not executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// It has no receive, or its memory has been absent for long.
    NotReady,
    Invalid,
    Forbidden,
    /// A fault rule has the responder fail by its own fault.
    Broken,
    /// Its memory is absent. Nothing has changed that a second attempt would not repeat.
    Later,
    /// The receive that it took cannot hold it, and completes with this status.
    BadReceive(Status),
}

impl Refusal {
    #[inline]
    fn injected(packet: &Inbound<'_>, world: &mut impl ReceiveWorld) -> Result<(), Self> {
        match world.injected_refusal(&packet.header) {
            None => Ok(()),
            Some(Rejection::NotReady) => Err(Self::NotReady),
            Some(Rejection::Nak(Nak::Access)) => Err(Self::Forbidden),
            Some(Rejection::Nak(Nak::Operation)) => Err(Self::Broken),
            Some(Rejection::Nak(_)) => Err(Self::Invalid),
        }
    }

    /// What a fault means, where a denied access means `denied`.
    pub(super) fn of(fault: Fault, denied: Self) -> Self {
        match fault {
            Fault::Denied => denied,
            Fault::Absent => Self::Later,
        }
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self::of(fault, Self::Forbidden)
    }
}

/// The receiving half of a queue pair.
pub struct Responder<S: Storage> {
    pub(super) attributes: Attributes,
    pub(super) expected: Psn,
    msn: u32,
    pub(super) partial: Option<Partial>,
    pub(super) receive: Receive<S>,
    pub(super) history: History<S>,
    pub(super) wrong_keys: WrongKeys,
    pub(super) reply: Option<Reply>,
    /// The PSN after that of the last response to a READ or an atomic. A duplicate from before it means
    /// that responses were lost.
    responded: Psn,
    gso: GsoTrust,
    /// One ACK at the end of the step answers every request that asked for one.
    ack_due: bool,
    /// A NAK has asked for the expected PSN, so later packets are dropped in silence.
    nak_sent: bool,
    /// An RNR NAK has broken off a READ response at this PSN, so later requests are dropped in silence.
    paused_at: Option<Psn>,
    established: bool,
}

impl<S: Storage> Responder<S> {
    /// Allocates the receiving half of a queue pair in the reset state.
    pub fn new(attributes: Attributes, max_sges: u32) -> Result<Self, S::Error> {
        Ok(Self {
            attributes,
            expected: Psn::default(),
            msn: 0,
            partial: None,
            receive: Receive::new(max_sges)?,
            history: History::new(0)?,
            wrong_keys: WrongKeys::default(),
            reply: None,
            responded: Psn::default(),
            gso: GsoTrust::new(),
            ack_due: false,
            nak_sent: false,
            paused_at: None,
            established: false,
        })
    }

    /// Takes new settings.
    pub fn configure(&mut self, attributes: Attributes) {
        self.attributes = attributes;
    }

    /// Moves the responder resources to `history`, which is new. Hands back the old memory, to be freed
    /// outside any lock.
    pub fn replace_history(&mut self, mut history: History<S>) -> History<S> {
        history.inherit(&self.history);
        core::mem::replace(&mut self.history, history)
    }

    /// Drops all work without completing it, and expects `psn` next.
    pub fn restart(&mut self, psn: Psn) {
        self.expected = psn;
        self.msn = 0;
        self.partial = None;
        self.receive.forget();
        self.history.clear();
        self.wrong_keys = WrongKeys::default();
        self.reply = None;
        self.responded = psn;
        self.gso = GsoTrust::new();
        self.ack_due = false;
        self.nak_sent = false;
        self.paused_at = None;
        self.established = false;
    }

    /// The PSN of the next new request.
    pub fn expected_psn(&self) -> Psn {
        self.expected
    }

    /// Runs the responder: takes or sends up to `budget` packets.
    pub fn respond(
        &mut self,
        inbox: &mut impl Inbox,
        world: &mut impl ReceiveWorld,
        budget: usize,
    ) -> Step {
        self.attributes.load_pkey(self.attributes.pkey_index, world);
        self.abandon_repeated_read(inbox, world);
        if self.paused_at.is_some() && world.paging_since().is_none() {
            self.resume();
        }
        let mut more = spend(budget, |left| {
            if let Some(reply) = self.reply {
                return self.send_reply(reply, left, world);
            }
            take_one(inbox, world, |inbound, world| {
                self.on_request(inbound, world)
            })
        });
        if self.ack_due && self.reply.is_none() {
            let ack = Reply {
                psn: self.expected.previous(),
                content: Content::Verdict(Syndrome::Ack),
            };
            self.ack_due = ack
                .send(&self.attributes, self.msn, 1, self.sends_singly(), world)
                .is_err();
        }
        if world.state() == QpState::Error {
            more |= (0..budget).all(|_| {
                let found = self.receive.take(world).is_ok();
                self.receive.fail(Status::Flushed, world);
                found
            });
        }
        Step {
            more,
            deadline: self.rnr_due(world).filter(|&due| due > world.now()),
        }
    }

    /// When the peer has to be told of the page fault in progress, before its retries run out.
    #[inline]
    fn rnr_due(&self, world: &impl ReceiveWorld) -> Option<Instant> {
        let since = world.paging_since()?;
        (self.attributes.service == Service::Reliable)
            .then(|| since.after(fault_patience(self.attributes.timeout)))
    }

    fn is_rnr_due(&self, world: &impl ReceiveWorld) -> bool {
        self.rnr_due(world).is_some_and(|due| due <= world.now())
    }

    fn resume(&mut self) {
        (self.paused_at, self.nak_sent) = (None, false);
    }

    /// Drops the READ response in progress if the requester has gone back to a PSN that it has passed. The
    /// requester would ignore the rest, and asks for it again.
    fn abandon_repeated_read(&mut self, inbox: &impl Inbox, world: &impl ReceiveWorld) {
        let Some(Reply {
            psn: next,
            content: Content::Data { .. },
        }) = self.reply
        else {
            return;
        };
        let goes_back = |header: &Header| {
            !next.precedes(header.psn) && self.attributes.admit_pkey(header.pkey, world).is_some()
        };
        if inbox.has_read(goes_back) {
            self.reply = None;
        }
    }

    fn sends_singly(&self) -> bool {
        !self.gso.allows(0)
    }

    /// Sends up to `budget` packets of `reply`, and returns how many, unless the link is busy.
    fn send_reply(
        &mut self,
        reply: Reply,
        budget: u32,
        world: &mut impl ReceiveWorld,
    ) -> Option<u32> {
        if world.state() == QpState::Error && matches!(reply.content, Content::Data { .. }) {
            self.reply = None;
            self.ack_due = false;
            return Some(0);
        }
        match reply.send(
            &self.attributes,
            self.msn,
            budget,
            self.sends_singly(),
            world,
        ) {
            Ok(packets) => {
                if !matches!(reply.content, Content::Verdict(_)) {
                    self.responded = reply.psn.plus(packets);
                    self.gso.delivered(packets);
                }
                self.reply = reply.after(packets, self.attributes.mtu);
                return Some(packets);
            }
            Err(SendError::Busy)
                if matches!(reply.content, Content::Data { .. }) && self.is_rnr_due(world) =>
            {
                self.paused_at = Some(reply.psn);
                self.refuse(reply.psn, Refusal::NotReady, world);
            }
            Err(SendError::Busy) => return None,
            // The region was deregistered in the middle of a READ. See `repeat` for a replay.
            Err(_) if matches!(reply.content, Content::Data { replay: true, .. }) => {
                self.reply = None;
                world.count(Counter::Misdirected);
            }
            Err(_) => self.refuse(reply.psn, Refusal::Forbidden, world),
        }
        Some(0)
    }

    fn on_request(
        &mut self,
        packet: &Inbound<'_>,
        world: &mut impl ReceiveWorld,
    ) -> Result<(), Later> {
        if !self.admits(&packet.header, world) {
            world.count(Counter::Misdirected);
            return Ok(());
        }
        if self.attributes.service == Service::Datagram {
            return self.on_datagram(packet, world);
        }

        if world.state() == QpState::ReadyToReceive && !self.established {
            self.established = true;
            world.raise(Event::Established);
        }
        if self.attributes.service == Service::Unreliable {
            return self.on_unreliable(packet, world);
        }
        match self.paused_at {
            Some(psn) if psn.precedes(packet.header.psn) => {
                count_each(packet.packets, Counter::EarlyRequests, world);
                return Ok(());
            }
            Some(_) => self.resume(),
            None => {}
        }
        let resumed = packet.resumed_at(self.expected);
        if resumed.is_some() {
            count_each(
                self.expected.since(packet.header.psn),
                Counter::DuplicateRequests,
                world,
            );
        }
        let packet = resumed.as_ref().unwrap_or(packet);
        match psn_compare(packet.header.psn, self.expected) {
            Ordering::Equal => {
                match Refusal::injected(packet, world).and_then(|()| self.execute(packet, world)) {
                    Ok(()) => self.acknowledge(packet, world),
                    Err(Refusal::Later) if self.is_rnr_due(world) => {
                        self.refuse(packet.header.psn, Refusal::NotReady, world)
                    }
                    Err(Refusal::Later) => return Err(Later),
                    Err(refusal) => self.refuse(packet.header.psn, refusal, world),
                }
            }
            Ordering::Less => self.repeat(packet, world),
            Ordering::Greater => {
                count_each(packet.packets, Counter::EarlyRequests, world);
                if !self.nak_sent {
                    world.count(Counter::SequenceNaksSent);
                    self.nak(self.expected, Syndrome::Nak(Nak::Sequence));
                }
            }
        }
        Ok(())
    }

    /// Whether a request is of our partition and service, and finds us in a state to take it.
    fn admits(&self, header: &Header, world: &mut impl ReceiveWorld) -> bool {
        if self.attributes.admit_pkey(header.pkey, world).is_none() {
            world.count(Counter::PkeyViolations);
            return false;
        }
        let service = match header.body {
            Body::Datagram { .. } => Service::Datagram,
            _ if header.unreliable => Service::Unreliable,
            _ => Service::Reliable,
        };
        service == self.attributes.service && world.state().receives()
    }

    fn acknowledge(&mut self, packet: &Inbound<'_>, world: &mut impl ReceiveWorld) {
        self.nak_sent = false;
        if self.partial.is_none() {
            self.msn = self.msn.wrapping_add(1);
        }
        if self.ack_due && packet.header.ack_request {
            world.count(Counter::AcksDeferred);
        }
        // A reply acknowledges everything before it.
        self.ack_due = self.reply.is_none() && (self.ack_due || packet.header.ack_request);
    }

    /// Answers a request that was executed before, because the requester missed the answer.
    fn repeat(&mut self, packet: &Inbound<'_>, world: &mut impl ReceiveWorld) {
        count_each(packet.packets, Counter::DuplicateRequests, world);
        let psn = packet.header.psn;
        let repeats_response = matches!(packet.header.body, Body::Read(_) | Body::Atomic { .. });
        if repeats_response && psn.precedes(self.responded) && self.gso.lost(Loss::RepeatedRead) {
            world.count(Counter::GsoFailures);
        }
        match packet.header.body {
            Body::Read(range) => {
                // A stale copy may name a region that has gone since, which is nobody's fault. So
                // only a duplicate that can be served is answered. Since a wrong key goes unpunished
                // here, no new one may be tried.
                let repeats = self.attributes.mtu.packets(range.len) <= self.expected.since(psn);
                let is_known = range.len == 0 || self.history.has_read(range.key);
                if repeats && (!is_known || self.start_read(psn, range, world).is_err()) {
                    world.count(Counter::Misdirected);
                }
            }
            Body::Atomic { .. } => {
                self.reply = self.history.original(psn).map(|original| Reply {
                    psn,
                    content: Content::Original(original),
                });
            }
            Body::Flush(_) | Body::AtomicWrite { .. } => self.reply = Some(Reply::done(psn)),
            _ => self.ack_due = true,
        }
    }

    /// Answers with a NAK. Any but an RNR NAK also fails the queue pair, which
    /// is reported by the receive in use, or else by an event.
    fn refuse(&mut self, psn: Psn, refusal: Refusal, world: &mut impl ReceiveWorld) {
        let (nak, status, event) = match refusal {
            Refusal::NotReady => {
                world.count(Counter::RnrNaksSent);
                return self.nak(psn, Syndrome::NotReady(self.attributes.min_rnr_timer));
            }
            Refusal::Later => return,
            Refusal::Invalid => (
                Nak::InvalidRequest,
                Status::RemoteInvalidRequest,
                Event::InvalidRequest,
            ),
            Refusal::Forbidden => (Nak::Access, Status::LocalAccess, Event::AccessViolation),
            Refusal::Broken => (Nak::Operation, Status::LocalOperation, Event::Fatal),
            Refusal::BadReceive(Status::LocalLength) => {
                (Nak::InvalidRequest, Status::LocalLength, Event::Fatal)
            }
            Refusal::BadReceive(status) => (Nak::Operation, status, Event::Fatal),
        };
        let cause = match refusal {
            Refusal::BadReceive(status) => Cause::Receive(status),
            Refusal::Broken => Cause::Injected,
            _ => Cause::Refused(nak),
        };
        world.fail(QpState::Error, cause);
        match self.receive.is_taken() {
            true => self.receive.fail(status, world),
            false => world.raise(event),
        }
        self.nak(psn, Syndrome::Nak(nak));
    }

    fn nak(&mut self, psn: Psn, syndrome: Syndrome) {
        self.reply = Some(Reply {
            psn,
            content: Content::Verdict(syndrome),
        });
        self.nak_sent = true;
        self.ack_due = false;
    }
}

fn count_each(packets: u32, counter: Counter, world: &mut impl ReceiveWorld) {
    (0..packets).for_each(|_| world.count(counter));
}
