// SPDX-License-Identifier: GPL-2.0

//! The completer: matches ACKs, NAKs and responses to send WQEs, retries after a loss, and
//! completes the send queue.

use super::{
    context::{spend, take_one, PacketSource, SendContext, Unconsumed},
    ecn,
    gso::Loss,
    inbound::RxPayload,
    migration,
    sender::{Retries, Timer, Verdict},
    timeouts::rnr_delay,
    AccessError, Cause, Inbound, Operation, QpAttributes, QpEvent, QpState, Sender, Service, Step,
    WcStatus,
};
use crate::proto::{
    counter::Counter,
    fifo::Storage,
    reason::{Effect, Reason},
    wire::{Aeth, Body, Header, Nak, Psn, Syndrome},
};

const RNR_RETRY_FOR_EVER: u8 = 7;

impl<S: Storage> Sender<S> {
    /// Runs one step of the completer: handles up to `budget` response packets, and then the
    /// timers.
    ///
    /// The PSN window may have opened or been rewound, so the requester should run afterwards.
    pub fn complete(
        &mut self,
        inbox: &mut impl PacketSource,
        ctx: &mut impl SendContext,
        budget: usize,
    ) -> Step {
        let mut more = spend(budget, |_| {
            take_one(inbox, ctx, |inbound, ctx| self.on_response(inbound, ctx))
        });
        // An ACK that is still in the inbox is not late.
        if !more && ctx.state().sends() {
            self.check_timer(ctx);
        }
        more |= self.settle(ctx, budget);
        self.step(more)
    }

    fn on_response(
        &mut self,
        packet: &Inbound<'_>,
        ctx: &mut impl SendContext,
    ) -> Result<(), Unconsumed> {
        if !self.attributes.is_migrated {
            migration::admit(&self.attributes, packet, ctx)?;
        }
        if self
            .attributes
            .admit_pkey(packet.header.pkey, ctx)
            .is_none()
        {
            let pkey = self.attributes.pkey;
            return Err(Reason::WrongPkey { pkey }.into());
        }
        if matches!(packet.header.body, Body::Cnp) {
            ecn::on_cnp(&self.attributes, ctx)?;
            self.note_congestion();
            return Ok(());
        }
        // A stale response has taken its room in the queue like any other.
        if packet.is_marked && !packet.header.body.is_acknowledgement() {
            ecn::on_mark(&self.attributes, packet, ctx);
            self.note_congestion();
        }
        let resumed = packet.resumed_at(self.window.oldest());
        let packet = resumed.as_ref().unwrap_or(packet);
        self.admit(&packet.header, ctx)?;
        if !self.is_next_answer(&packet.header, ctx) {
            return Ok(());
        }
        match packet.header.body {
            Body::Ack(aeth) => self.on_syndrome(aeth.syndrome, ctx),
            Body::ReadResponse { .. } => self.on_rd_atomic_response(packet, ctx)?,
            Body::AtomicAck { original, .. } => {
                let original = original.to_ne_bytes();
                let payload = RxPayload::Bytes(&original);
                self.on_rd_atomic_response(&Inbound { payload, ..*packet }, ctx)?
            }
            _ => return Err(Reason::OpcodeSequence.into()),
        }
        Ok(())
    }

    /// Notes that the network has marked a packet. A queue is growing and its senders are about to
    /// slow down, so late answers are no sign of a loss.
    #[cold]
    fn note_congestion(&mut self) {
        self.early_resend.disable();
        self.window.note_congestion();
    }

    /// Checks that a response has a PSN that the QP is waiting for.
    #[inline]
    fn admit(&self, header: &Header, ctx: &mut impl SendContext) -> Result<(), Reason> {
        let QpAttributes { service, .. } = self.attributes;
        if service != Service::Rc {
            return Err(Reason::WrongService { service });
        }
        match ctx.state() {
            state if state.sends() && self.window.contains(header.psn) => Ok(()),
            state if state.sends() => Err(Reason::StaleResponse {
                psn: header.psn.value(),
            }),
            state => Err(state.drop_reason()),
        }
    }

    /// Acknowledges the packets before a response's PSN. Returns whether the response itself is the
    /// next one to act on.
    fn is_next_answer(&mut self, header: &Header, ctx: &mut impl SendContext) -> bool {
        // Acknowledgements are cumulative: any response acknowledges all that was sent before its
        // PSN.
        let is_ack = matches!(
            header.body,
            Body::Ack(Aeth {
                syndrome: Syndrome::Ack,
                ..
            })
        );
        let in_order = self.acknowledge_before(header.psn.plus(is_ack.into()), ctx);
        if !in_order {
            self.on_loss(ctx);
        }
        in_order
    }

    /// Acknowledges the packets before `end`. Returns false if it had to stop at a READ or an
    /// atomic whose own response is missing, which is an implied NAK.
    fn acknowledge_before(&mut self, end: Psn, ctx: &mut impl SendContext) -> bool {
        while self.window.oldest().precedes(end) {
            let oldest = self.window.oldest();
            match self.wqes.queue.get(0) {
                Some(wqe) if !wqe.request.operation.is_rd_atomic() => {
                    let packets = end.since(oldest).min(wqe.end_psn().since(oldest));
                    self.advance(packets, ctx);
                }
                _ => return false,
            }
        }
        true
    }

    /// Counts `packets` of the oldest WQE as delivered, and completes the WQE after its last
    /// packet.
    pub(super) fn advance(&mut self, packets: u32, ctx: &mut impl SendContext) {
        self.window.acknowledged(packets, ctx.now());
        self.gso.delivered(packets);
        self.retries = Retries::default();
        self.early_resend.answered(ctx.now());
        self.restart_ack_timer(ctx.now());
        let oldest = self.wqes.queue.get(0);
        if oldest.is_some_and(|wqe| wqe.end_psn() == self.window.oldest()) {
            self.retire(ctx);
            self.retire_performed(ctx);
        }
    }

    /// Completes the local operations that were executed early and have now become the oldest WQE.
    pub(super) fn retire_performed(&mut self, ctx: &mut impl SendContext) {
        while self.wqes.queue.get(0).is_some_and(|wqe| wqe.performed) {
            self.retire(ctx);
        }
    }

    /// Scatters a READ response or an atomic's result to the SGEs of the oldest WQE. A response
    /// that does not fit the request fails it with `BAD_RESP_ERR`.
    ///
    /// The opcode's place in the message is not checked, because `rdma_rxe` resumes a READ with a
    /// middle packet.
    fn on_rd_atomic_response(
        &mut self,
        answer: &Inbound<'_>,
        ctx: &mut impl SendContext,
    ) -> Result<(), Unconsumed> {
        let Some(wqe) = self.wqes.queue.get(0) else {
            return Ok(());
        };
        let index = self.window.oldest().since(wqe.first_psn);
        let offset = self.attributes.mtu.span(index);
        let (len, outstanding) = (answer.len(), wqe.psns_at(index));
        let expected = wqe
            .len
            .saturating_sub(offset)
            .min(self.attributes.mtu.span(answer.packets));
        let atomic = matches!(answer.header.body, Body::AtomicAck { .. });
        let fits = match wqe.request.operation {
            Operation::Read { .. } => !atomic && len == expected && answer.packets <= outstanding,
            Operation::Atomic { .. } => atomic,
            Operation::Flush(_) | Operation::AtomicWrite { .. } => !atomic && len == 0,
            _ => false,
        };
        if !fits {
            self.fail(
                (WcStatus::BadResponse, Reason::BadResponse { len, expected }),
                ctx,
            );
            return Ok(());
        }
        match self
            .wqes
            .sges(0)
            .map(|sges| sges.scatter(offset, answer.payload, len, ctx))
        {
            Some(Err(AccessError::Absent)) => return Err(Unconsumed::Later),
            Some(Err(AccessError::Denied(reason))) => {
                self.fail((WcStatus::LocalProtection, reason), ctx)
            }
            Some(Ok(())) | None => {
                // After a rewind, responses to the earlier attempt may overtake the resent
                // requests.
                let counted = self.window.oldest().precedes(self.window.next());
                if counted && outstanding == answer.packets {
                    self.rd_atomic_in_flight = self.rd_atomic_in_flight.saturating_sub(1);
                }
                self.advance(answer.packets, ctx);
            }
        }
        Ok(())
    }

    /// Acts on the syndrome of an AETH. Any NAK but an RNR NAK or a sequence NAK fails the oldest
    /// WQE.
    fn on_syndrome(&mut self, syndrome: Syndrome, ctx: &mut impl SendContext) {
        match syndrome {
            Syndrome::Ack => {}
            Syndrome::Rnr(code) => self.on_rnr_nak(code, ctx),
            Syndrome::Nak(Nak::Sequence) => {
                ctx.count(Counter::SequenceNaksReceived);
                self.on_loss(ctx);
            }
            Syndrome::Nak(nak) => self.on_fatal_nak(nak, ctx),
        }
    }

    #[cold]
    fn on_fatal_nak(&mut self, nak: Nak, ctx: &mut impl SendContext) {
        let wqe = self.wqes.queue.get(0);
        let target = wqe.and_then(|wqe| wqe.request.operation.target());
        let ((key, address), len) = (target.unwrap_or_default(), wqe.map_or(0, |wqe| wqe.len));
        let verdict = match nak {
            Nak::InvalidRequest => (
                WcStatus::RemoteInvalidRequest,
                Reason::PeerFoundInvalid { len },
            ),
            Nak::Access => (
                WcStatus::RemoteAccess,
                Reason::PeerDeniedAccess { key, address, len },
            ),
            _ => (WcStatus::RemoteOperation, Reason::PeerFailed),
        };
        self.fail(verdict, ctx);
    }

    /// Handles an RNR NAK: rewinds, and stops the requester for the time that `code` gives. Once
    /// `rnr_retry` is used up, the WQE fails with `RNR_RETRY_EXC_ERR`.
    fn on_rnr_nak(&mut self, code: u8, ctx: &mut impl SendContext) {
        ctx.count(Counter::RnrNaksReceived);
        if matches!(self.timer, Timer::Rnr(_)) {
            return;
        }
        let rnr_retry = self.attributes.rnr_retry;
        if rnr_retry != RNR_RETRY_FOR_EVER && self.retries.rnr >= rnr_retry {
            ctx.count(Counter::RnrRetriesExceeded);
            let reason = Reason::RnrRetriesExceeded { rnr_retry };
            return self.fail((WcStatus::RnrRetryExceeded, reason), ctx);
        }
        self.report_retry(Reason::PeerNotReady { rnr_retry }, ctx);
        // The peer has answered, so the count for `retry_cnt` starts again.
        self.retries = Retries {
            lost: 0,
            rnr: self.retries.rnr.saturating_add(1),
            resending: true,
        };
        self.window.halve();
        self.rewind();
        self.timer = Timer::Rnr(ctx.now().after(rnr_delay(code)));
    }

    /// Handles a sequence NAK or an implied NAK, unless the same loss is being repaired already.
    fn on_loss(&mut self, ctx: &mut impl SendContext) {
        self.early_resend.enabled = true;
        if !self.retries.resending {
            self.retry(Loss::Gap, ctx);
        }
    }

    fn check_timer(&mut self, ctx: &mut impl SendContext) {
        match self.timer {
            Timer::Rnr(end) if end <= ctx.now() => self.timer = Timer::Off,
            Timer::Ack(end) if end <= ctx.now() => self.on_timeout(ctx),
            Timer::Ack(_) if self.early_resend.due().is_some_and(|due| due <= ctx.now()) => {
                self.resend_early(ctx)
            }
            _ => {}
        }
    }

    /// Handles the local ACK timeout. Time that packets spent waiting on this host does not count
    /// against the peer.
    fn on_timeout(&mut self, ctx: &mut impl SendContext) {
        let is_recent = |&held: &_| self.ack_deadline(held) > Some(ctx.now());
        match ctx.held_until().filter(is_recent) {
            Some(held) => self.restart_ack_timer(held),
            None => {
                self.early_resend.disable();
                self.retry(Loss::Timeout, ctx);
            }
        }
    }

    /// Resends before the ACK timer expires, which is softib's own rule. The resend may be
    /// needless, so it uses up no retry and leaves the window and the timer alone.
    fn resend_early(&mut self, ctx: &mut impl SendContext) {
        let was_held = ctx
            .held_until()
            .is_some_and(|held| self.early_resend.includes(held));
        self.early_resend.expired();
        if self.retries.lost < self.attributes.retry_count && !was_held {
            ctx.count(Counter::EarlyResends);
            self.suspect_gso(Loss::Overdue, ctx);
            self.retries.resending = true;
            self.rewind();
        }
    }

    /// Rewinds to the oldest unacknowledged PSN (go-back-N). Once `retry_cnt` is used up, an armed
    /// QP migrates, and on any other the WQE fails with `RETRY_EXC_ERR`.
    fn retry(&mut self, loss: Loss, ctx: &mut impl SendContext) {
        let (psn, retry_cnt) = (self.window.oldest().value(), self.attributes.retry_count);
        if self.retries.lost >= retry_cnt {
            if migration::begin(ctx) {
                self.timer = Timer::Off;
                return self.report_retry(Reason::FailedOver { psn, retry_cnt }, ctx);
            }
            ctx.count(Counter::RetriesExceeded);
            let timeout = self.attributes.timeout;
            let reason = Reason::RetriesExceeded {
                psn,
                retry_cnt,
                timeout,
            };
            return self.fail((WcStatus::RetryExceeded, reason), ctx);
        }
        let reason = match loss {
            Loss::Gap => Reason::PacketLost { psn },
            _ => Reason::AckTimeout { psn },
        };
        self.report_retry(reason, ctx);
        ctx.count(Counter::Retries);
        self.suspect_gso(loss, ctx);
        self.retries.lost = self.retries.lost.saturating_add(1);
        self.retries.resending = true;
        self.window.lost();
        self.rewind();
        // The first resent packet starts the timer again.
        self.timer = Timer::Off;
    }

    fn report_retry(&self, reason: Reason, ctx: &mut impl SendContext) {
        if let Some(wqe) = self.wqes.queue.get(0) {
            ctx.report(wqe.request.failure(reason, Effect::Retry));
        }
    }

    fn suspect_gso(&mut self, loss: Loss, ctx: &mut impl SendContext) {
        if self.window.in_flight() > 1 && self.gso.lost(loss) {
            ctx.count(Counter::GsoFailures);
        }
    }

    /// Resends all that is unacknowledged, with fresh retries, once the QP has migrated. The old
    /// path may have lost those packets or their responses.
    pub fn resume_on_new_path(&mut self) {
        self.retries.lost = 0;
        self.retries.resending = !self.window.is_empty();
        if !matches!(self.timer, Timer::Rnr(_)) {
            self.timer = Timer::Off;
        }
        self.rewind();
    }

    fn rewind(&mut self) {
        self.window.rewind();
        self.cursor = 0;
        self.rd_atomic_in_flight = 0;
    }

    /// Completes the oldest WQE with an error. An RC QP enters ERR, and a UC or UD QP
    /// enters SQE.
    #[cold]
    fn fail(&mut self, verdict: Verdict, ctx: &mut impl SendContext) {
        // The state changes first, so that whoever polls the CQE finds the QP in its error state.
        let state = match self.attributes.service {
            Service::Rc => QpState::Error,
            Service::Uc | Service::Ud => QpState::SendQueueError,
        };
        ctx.fail(state, Cause::Send(verdict.0));
        self.retire_failed(verdict, ctx);
    }

    /// Ends a step. Completes the oldest WQE if it has failed locally, flushes up to `budget` WQEs
    /// in ERR or SQE, and raises `SQ_DRAINED` in SQD. Returns whether more WQEs remain to be
    /// flushed.
    pub(super) fn settle(&mut self, ctx: &mut impl SendContext, budget: usize) -> bool {
        match self.failed {
            Some((0, verdict)) if ctx.state().sends() => self.fail(verdict, ctx),
            _ => {}
        }

        let state = ctx.state();
        if state.flushes_sends() {
            self.window.abandon();
            self.forget_progress();
            return (0..budget).all(|_| {
                let found = self.is_busy() || self.take_wqe(ctx).is_some();
                self.retire_failed((WcStatus::Flushed, Reason::Flushed), ctx);
                found
            });
        }
        if state == QpState::SendQueueDrain && self.report_drained && !self.is_busy() {
            self.report_drained = false;
            ctx.raise(QpEvent::SqDrained);
        }
        false
    }
}
