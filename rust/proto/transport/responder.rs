// SPDX-License-Identifier: GPL-2.0

//! The responder: executes the peer's requests in PSN order, each exactly once, and sends the ACKs,
//! NAKs and responses.

use core::cmp::Ordering;

use super::{
    context::{
        report_drop, spend, take_one, PacketSource, RecvContext, Rejection, SendError, Unconsumed,
    },
    ecn,
    execute::Partial,
    gso::{GsoTrust, Loss},
    migration,
    receive::Receive,
    resources::ResponderResources,
    response::{Response, ResponseKind},
    timeouts::fault_patience,
    uc::WrongKeys,
    AccessError, Cause, Inbound, QpAttributes, QpEvent, QpState, Service, Step, WcStatus,
    BASE_WINDOW,
};
use crate::proto::{
    counter::Counter,
    fifo::Storage,
    reason::{Effect, Failure, Reason},
    time::Instant,
    wire::{opcode::READ_REQUEST, psn_compare, Body, Header, Nak, Psn, Syndrome},
};

/// How a request that was not executed is answered, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// No receive WQE is posted, or an ODP fault is taking long. RC answers with an RNR NAK.
    Rnr(Reason),
    /// The request breaks the protocol. RC answers with an invalid request NAK.
    Invalid(Reason),
    /// The rkey does not allow the access. RC answers with a remote access error.
    Forbidden(Reason),
    /// A fault rule simulates a failure of the responder. RC answers with a remote operational
    /// error.
    Broken(Reason),
    /// The packet must wait for an ODP page or a receive WQE. Executing it again is harmless.
    Later,
    /// The receive WQE cannot take the message, and completes with this status.
    BadReceive(WcStatus, Reason),
}

impl Refusal {
    #[inline]
    fn injected(packet: &Inbound<'_>, ctx: &mut impl RecvContext) -> Result<(), Self> {
        match ctx.injected_refusal(&packet.header) {
            None => Ok(()),
            Some(Rejection::Rnr) => Err(Self::Rnr(Reason::INJECTED)),
            Some(Rejection::Nak(Nak::Access)) => Err(Self::Forbidden(Reason::INJECTED)),
            Some(Rejection::Nak(Nak::Operation)) => Err(Self::Broken(Reason::INJECTED)),
            Some(Rejection::Nak(_)) => Err(Self::Invalid(Reason::INJECTED)),
        }
    }
}

impl From<AccessError> for Refusal {
    fn from(fault: AccessError) -> Self {
        match fault {
            AccessError::Denied(reason) => Self::Forbidden(reason),
            AccessError::Absent => Self::Later,
        }
    }
}

/// A QP's responder, which is the transport state of its receive side.
pub struct Responder<S: Storage> {
    pub(super) attributes: QpAttributes,
    pub(super) expected: Psn,
    msn: u32,
    pub(super) partial: Option<Partial>,
    pub(super) receive: Receive<S>,
    pub(super) resources: ResponderResources<S>,
    pub(super) wrong_keys: WrongKeys,
    pub(super) response: Option<Response>,
    /// The PSN after that of the last response to a READ or an atomic. A duplicate request with an
    /// earlier PSN means that responses were lost.
    responded: Psn,
    gso: GsoTrust,
    /// An ACK is to be sent at the end of the step. It answers every request that asked for one.
    ack_due: bool,
    /// A NAK has asked for the expected PSN, so packets with later PSNs are dropped silently.
    nak_sent: bool,
    /// An RNR NAK has broken off a READ response at this PSN, so later requests are dropped
    /// silently.
    paused_at: Option<Psn>,
    established: bool,
    has_executed: bool,
}

impl<S: Storage> Responder<S> {
    /// Allocates the responder of a QP in the RESET state.
    pub fn new(attributes: QpAttributes, max_sges: u32) -> Result<Self, S::Error> {
        Ok(Self {
            attributes,
            expected: Psn::default(),
            msn: 0,
            partial: None,
            receive: Receive::new(max_sges)?,
            resources: ResponderResources::new(0)?,
            wrong_keys: WrongKeys::default(),
            response: None,
            responded: Psn::default(),
            gso: GsoTrust::new(),
            ack_due: false,
            nak_sent: false,
            paused_at: None,
            established: false,
            has_executed: false,
        })
    }

    /// Applies the attributes of a `modify_qp`.
    pub fn configure(&mut self, attributes: QpAttributes) {
        self.attributes = attributes;
    }

    /// Moves the responder resources to the new allocation `resources`. Returns the old one, to be
    /// freed outside any lock.
    pub fn replace_resources(
        &mut self,
        mut resources: ResponderResources<S>,
    ) -> ResponderResources<S> {
        resources.inherit(&self.resources);
        core::mem::replace(&mut self.resources, resources)
    }

    /// Drops all work without completing it, and expects `psn` next.
    pub fn restart(&mut self, psn: Psn) {
        self.expected = psn;
        self.msn = 0;
        self.partial = None;
        self.receive.forget();
        self.resources.clear();
        self.wrong_keys = WrongKeys::default();
        self.response = None;
        self.responded = psn;
        self.gso = GsoTrust::new();
        self.ack_due = false;
        self.nak_sent = false;
        self.paused_at = None;
        self.established = false;
        self.has_executed = false;
    }

    /// Returns the PSN of the next new request.
    pub fn expected_psn(&self) -> Psn {
        self.expected
    }

    /// Returns the bytes of a READ response that have yet to be sent.
    pub fn unsent_len(&self) -> u32 {
        match self.response.map(|response| response.content) {
            Some(ResponseKind::Data { rest, .. }) => rest.len,
            _ => 0,
        }
    }

    /// Runs one step of the responder: receives or sends up to `budget` packets, and in ERR flushes
    /// the receive queue.
    pub fn respond(
        &mut self,
        inbox: &mut impl PacketSource,
        ctx: &mut impl RecvContext,
        budget: usize,
    ) -> Step {
        self.attributes.load_pkey(self.attributes.pkey_index, ctx);
        let mut has_gone_back = self.response.is_some() && self.is_response_repeated(inbox, ctx);
        if self.paused_at.is_some() && ctx.paging_since().is_none() {
            self.resume();
        }
        let mut more = spend(budget, |left| {
            if let Some(response) = self.response {
                // The READs before the repeated one are all skipped. If the pacer let a few packets
                // of each go, the requester would see gaps, and go back again and again.
                has_gone_back = has_gone_back && self.is_response_repeated(inbox, ctx);
                if !has_gone_back {
                    return self.send_response(response, left, ctx);
                }
                self.response = None;
            }
            take_one(inbox, ctx, |inbound, ctx| self.on_request(inbound, ctx))
        });
        if self.ack_due && self.response.is_none() {
            let ack = Response {
                psn: self.expected.previous(),
                content: ResponseKind::Aeth(Syndrome::Ack),
            };
            self.ack_due = ack
                .send(&self.attributes, self.msn, 1, self.sends_singly(), ctx)
                .is_err();
        }
        if ctx.state() == QpState::Error {
            more |= (0..budget).all(|_| {
                let found = self.receive.take(ctx).is_ok();
                self.receive.fail(WcStatus::Flushed, Reason::Flushed, ctx);
                found
            });
        }
        Step {
            more,
            deadline: self.rnr_due(ctx).filter(|&due| due > ctx.now()),
        }
    }

    /// Returns when the ODP fault in progress must be reported with an RNR NAK, so that the peer
    /// does not run out of retries.
    #[inline]
    fn rnr_due(&self, ctx: &impl RecvContext) -> Option<Instant> {
        let since = ctx.paging_since()?;
        (self.attributes.service == Service::Rc)
            .then(|| since.after(fault_patience(self.attributes.timeout)))
    }

    fn is_rnr_due(&self, ctx: &impl RecvContext) -> bool {
        self.rnr_due(ctx).is_some_and(|due| due <= ctx.now())
    }

    fn resume(&mut self) {
        (self.paused_at, self.nak_sent) = (None, false);
    }

    /// Returns whether the inbox holds a repeated READ for a PSN that the READ response in progress
    /// has passed. The requester would ignore the rest of the response, and asks for it again.
    fn is_response_repeated(&self, inbox: &impl PacketSource, ctx: &impl RecvContext) -> bool {
        let Some(Response {
            psn: next,
            content: ResponseKind::Data { .. },
        }) = self.response
        else {
            return false;
        };
        let goes_back = |header: &Header| {
            !next.precedes(header.psn) && self.attributes.admit_pkey(header.pkey, ctx).is_some()
        };
        inbox.has_read(goes_back)
    }

    fn sends_singly(&self) -> bool {
        !self.gso.allows(0)
    }

    /// Sends up to `budget` packets of `response`, and returns how many, unless the link is busy.
    fn send_response(
        &mut self,
        response: Response,
        budget: u32,
        ctx: &mut impl RecvContext,
    ) -> Option<u32> {
        if ctx.state() == QpState::Error && matches!(response.content, ResponseKind::Data { .. }) {
            self.response = None;
            self.ack_due = false;
            return Some(0);
        }
        let sent = response.send(&self.attributes, self.msn, budget, self.sends_singly(), ctx);
        let refusal = match sent {
            Ok(packets) => {
                if !matches!(response.content, ResponseKind::Aeth(_)) {
                    self.responded = response.psn.plus(packets);
                    self.gso.delivered(packets);
                }
                self.response = response.after(packets, self.attributes.mtu);
                return Some(packets);
            }
            Err(SendError::Busy)
                if matches!(response.content, ResponseKind::Data { .. })
                    && self.is_rnr_due(ctx) =>
            {
                self.paused_at = Some(response.psn);
                Refusal::Rnr(Reason::SlowPageFault)
            }
            Err(SendError::Busy) => return None,
            // The MR was deregistered in the middle of a READ. For a duplicate that is no error:
            // see `on_duplicate`.
            Err(SendError::Fault(reason))
                if matches!(response.content, ResponseKind::Data { replay: true, .. }) =>
            {
                self.response = None;
                report_drop(Failure::new(reason, Effect::Dropped), ctx);
                return Some(0);
            }
            Err(SendError::Fault(reason)) => Refusal::Forbidden(reason),
            Err(SendError::BadAh) => Refusal::Forbidden(Reason::BadAh),
        };
        self.refuse(response.psn, READ_REQUEST, refusal, ctx);
        Some(0)
    }

    /// Checks a request's PSN. RC executes the expected PSN, treats an earlier one as a duplicate,
    /// and answers the first later one with a sequence NAK.
    fn on_request(
        &mut self,
        packet: &Inbound<'_>,
        ctx: &mut impl RecvContext,
    ) -> Result<(), Unconsumed> {
        if !self.attributes.is_migrated {
            migration::admit(&self.attributes, packet, ctx)?;
        }
        self.admit(&packet.header, ctx)?;
        if packet.is_marked {
            ecn::on_mark(&self.attributes, packet, ctx);
        }
        if self.attributes.service == Service::Ud {
            return self.on_datagram(packet, ctx);
        }

        if ctx.state() == QpState::ReadyToReceive && !self.established {
            self.established = true;
            ctx.raise(QpEvent::CommEstablished);
        }
        if self.attributes.service == Service::Uc {
            return self.on_unreliable(packet, ctx);
        }
        match self.paused_at {
            Some(psn) if psn.precedes(packet.header.psn) => {
                count_each(packet.packets, Counter::EarlyRequests, ctx);
                return Err(self.unexpected(packet.header.psn).into());
            }
            Some(_) => self.resume(),
            None => {}
        }
        let resumed = packet.resumed_at(self.expected);
        if resumed.is_some() {
            let skipped = self.expected.since(packet.header.psn);
            count_each(skipped, Counter::DuplicateRequests, ctx);
        }
        let packet = resumed.as_ref().unwrap_or(packet);
        let psn = packet.header.psn;
        match psn_compare(psn, self.expected) {
            Ordering::Equal => {
                let executed =
                    Refusal::injected(packet, ctx).and_then(|()| self.execute(packet, ctx));
                let refusal = match executed {
                    Ok(()) => {
                        self.acknowledge(packet, ctx);
                        return Ok(());
                    }
                    Err(Refusal::Later) if self.is_rnr_due(ctx) => {
                        Refusal::Rnr(Reason::SlowPageFault)
                    }
                    Err(Refusal::Later) => return Err(Unconsumed::Later),
                    Err(refusal) => refusal,
                };
                self.refuse(psn, packet.header.body.opcode(), refusal, ctx);
                Ok(())
            }
            Ordering::Less => Ok(self.on_duplicate(packet, ctx)?),
            Ordering::Greater => {
                count_each(packet.packets, Counter::EarlyRequests, ctx);
                if !self.nak_sent {
                    ctx.count(Counter::SequenceNaksSent);
                    self.queue_nak(self.expected, Syndrome::Nak(Nak::Sequence));
                }
                Err(self.unexpected(psn).into())
            }
        }
    }

    /// Returns the reason for dropping a request that does not have the expected PSN. Before the
    /// first request, a loss explains only a PSN that is less than a window ahead.
    fn unexpected(&self, found: Psn) -> Reason {
        let (psn, expected) = (found.value(), self.expected.value());
        if !self.has_executed && found.since(self.expected) >= BASE_WINDOW {
            Reason::WrongFirstPsn { psn, expected }
        } else if found.precedes(self.expected) {
            Reason::Duplicate { psn, expected }
        } else {
            Reason::OutOfSequence { psn, expected }
        }
    }

    /// Checks that a request has a matching P_Key and the QP's service type, and finds the QP in a
    /// state that receives.
    #[inline]
    fn admit(&self, header: &Header, ctx: &mut impl RecvContext) -> Result<(), Reason> {
        let QpAttributes { pkey, service, .. } = self.attributes;
        if self.attributes.admit_pkey(header.pkey, ctx).is_none() {
            return Err(Reason::WrongPkey { pkey });
        }
        let senders = match header.body {
            Body::Datagram { .. } => Service::Ud,
            _ if header.unreliable => Service::Uc,
            _ => Service::Rc,
        };
        match ctx.state() {
            _ if senders != service => Err(Reason::WrongService { service }),
            state if state.receives() => Ok(()),
            state => Err(state.drop_reason()),
        }
    }

    /// Notes that a request was executed: advances the MSN at the end of a message, which for a
    /// READ is before its response (IBA C9-148), and schedules the ACK.
    fn acknowledge(&mut self, packet: &Inbound<'_>, ctx: &mut impl RecvContext) {
        (self.nak_sent, self.has_executed) = (false, true);
        if self.partial.is_none() {
            self.msn = self.msn.wrapping_add(1);
        }
        if self.ack_due && packet.header.ack_request {
            ctx.count(Counter::AcksDeferred);
        }
        // A READ or atomic response acknowledges everything before it.
        self.ack_due = self.response.is_none() && (self.ack_due || packet.header.ack_request);
    }

    /// Answers a duplicate request, which the requester has resent because it missed the answer.
    ///
    /// A SEND or WRITE is only acknowledged again (IBA C9-105), a READ is executed again, and an
    /// atomic is answered from its saved result.
    fn on_duplicate(
        &mut self,
        packet: &Inbound<'_>,
        ctx: &mut impl RecvContext,
    ) -> Result<(), Reason> {
        count_each(packet.packets, Counter::DuplicateRequests, ctx);
        let psn = packet.header.psn;
        let repeats_response = matches!(packet.header.body, Body::Read(_) | Body::Atomic { .. });
        if repeats_response && psn.precedes(self.responded) && self.gso.lost(Loss::RepeatedRead) {
            ctx.count(Counter::GsoFailures);
        }
        match packet.header.body {
            Body::Read(reth) => {
                // A stale duplicate may name an MR that has been deregistered since, so one that
                // cannot be served is dropped without an error. That would let a peer guess rkeys
                // freely, so only the rkey of a recent READ is accepted.
                let repeats = self.attributes.mtu.packets(reth.len) <= self.expected.since(psn);
                let is_known = reth.len == 0 || self.resources.has_read(reth.key);
                if repeats && (!is_known || self.start_read(psn, reth, ctx).is_err()) {
                    return Err(Reason::UnknownKey { key: reth.key });
                }
            }
            Body::Atomic { .. } => {
                self.response = self.resources.original(psn).map(|original| Response {
                    psn,
                    content: ResponseKind::Original(original),
                });
            }
            Body::Flush(_) | Body::AtomicWrite { .. } => self.response = Some(Response::done(psn)),
            _ => self.ack_due = true,
        }
        self.response.map(drop).ok_or_else(|| self.unexpected(psn))
    }

    /// Queues an RNR NAK or another NAK for the refused request with this PSN and `opcode`.
    /// [`Self::send_response`] sends it.
    ///
    /// An RNR NAK carries `min_rnr_timer` and leaves the QP as it is. Any other refusal moves the
    /// QP to ERR, which is reported by the CQE of the receive WQE in use, or else by an
    /// asynchronous event.
    #[cold]
    fn refuse(&mut self, psn: Psn, opcode: u8, refusal: Refusal, ctx: &mut impl RecvContext) {
        let nak_for = |reason| Failure {
            opcode: Some(opcode),
            ..Failure::new(reason, Effect::Nak)
        };
        let (nak, status, reason) = match refusal {
            Refusal::Rnr(reason) => {
                ctx.count(Counter::RnrNaksSent);
                ctx.report(nak_for(reason));
                return self.queue_nak(psn, Syndrome::Rnr(self.attributes.min_rnr_timer));
            }
            Refusal::Later => return,
            Refusal::Invalid(reason) => {
                (Nak::InvalidRequest, WcStatus::RemoteInvalidRequest, reason)
            }
            Refusal::Forbidden(reason) => (Nak::Access, WcStatus::LocalAccess, reason),
            Refusal::Broken(reason) => (Nak::Operation, WcStatus::LocalOperation, reason),
            Refusal::BadReceive(status @ WcStatus::LocalLength, reason) => {
                (Nak::InvalidRequest, status, reason)
            }
            Refusal::BadReceive(status, reason) => (Nak::Operation, status, reason),
        };
        let (cause, event) = match refusal {
            Refusal::Invalid(_) => (Cause::Refused(nak), QpEvent::InvalidRequest),
            Refusal::Forbidden(_) => (Cause::Refused(nak), QpEvent::AccessViolation),
            Refusal::BadReceive(status, _) => (Cause::Receive(status), QpEvent::Fatal),
            _ => (Cause::Injected, QpEvent::Fatal),
        };
        ctx.fail(QpState::Error, cause);
        if self.receive.is_taken() {
            self.receive.fail(status, reason, ctx);
        } else {
            ctx.report(nak_for(reason));
            ctx.raise(event);
        }
        self.queue_nak(psn, Syndrome::Nak(nak));
    }

    fn queue_nak(&mut self, psn: Psn, syndrome: Syndrome) {
        self.response = Some(Response {
            psn,
            content: ResponseKind::Aeth(syndrome),
        });
        self.nak_sent = true;
        self.ack_due = false;
    }
}

fn count_each(packets: u32, counter: Counter, ctx: &mut impl RecvContext) {
    (0..packets).for_each(|_| ctx.count(counter));
}
