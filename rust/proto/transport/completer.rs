// SPDX-License-Identifier: GPL-2.0

//! The completer: matches responses to requests, notices loss, and completes the send queue.

use super::{
    gso::Loss,
    inbound::Carried,
    sender::{Retries, Timer},
    timeouts::rnr_delay,
    world::{spend, take_one, Inbox, Later, SendWorld},
    Cause, Event, Fault, Inbound, Operation, QpState, Sender, Service, Status, Step,
};
use crate::proto::{
    counter::Counter,
    fifo::Storage,
    wire::{Aeth, Body, Header, Nak, Psn, Syndrome},
};

const RNR_RETRY_FOR_EVER: u8 = 7;

impl<S: Storage> Sender<S> {
    /// Runs the completer: handles up to `budget` responses, and then the timer.
    ///
    /// The window may have opened or been rewound, so the requester should run afterwards.
    pub fn complete(
        &mut self,
        inbox: &mut impl Inbox,
        world: &mut impl SendWorld,
        budget: usize,
    ) -> Step {
        let mut more = spend(budget, |_| {
            take_one(inbox, world, |inbound, world| {
                self.on_response(inbound, world)
            })
        });
        // An answer that is still in the inbox is not late.
        if !more && world.state().sends() {
            self.check_timer(world);
        }
        more |= self.settle(world, budget);
        self.step(more)
    }

    fn on_response(
        &mut self,
        packet: &Inbound<'_>,
        world: &mut impl SendWorld,
    ) -> Result<(), Later> {
        let resumed = packet.resumed_at(self.window.oldest());
        let packet = resumed.as_ref().unwrap_or(packet);
        if !self.is_next_answer(&packet.header, world) {
            return Ok(());
        }
        match packet.header.body {
            Body::Ack(aeth) => self.on_syndrome(aeth.syndrome, world),
            Body::ReadResponse { .. } => self.on_fetched(packet, world)?,
            Body::AtomicAck { original, .. } => {
                let original = original.to_ne_bytes();
                let payload = Carried::Bytes(&original);
                self.on_fetched(&Inbound { payload, ..*packet }, world)?
            }
            _ => world.count(Counter::Misdirected),
        }
        Ok(())
    }

    /// Acknowledges what a response vouches for. Returns whether its own content is to be acted on.
    fn is_next_answer(&mut self, header: &Header, world: &mut impl SendWorld) -> bool {
        let shares_partition = self.attributes.admit_pkey(header.pkey, world).is_some();
        if !shares_partition {
            world.count(Counter::PkeyViolations);
        }
        if !shares_partition
            || self.attributes.service != Service::Reliable
            || !world.state().sends()
        {
            world.count(Counter::Misdirected);
            return false;
        }
        if !self.window.contains(header.psn) {
            return false;
        }

        // Any response vouches for all that was sent before its PSN.
        let is_ack = matches!(
            header.body,
            Body::Ack(Aeth {
                syndrome: Syndrome::Ack,
                ..
            })
        );
        let in_order = self.acknowledge_before(header.psn.plus(is_ack.into()), world);
        if !in_order {
            self.on_loss(world);
        }
        in_order
    }

    /// Acknowledges the packets before `end`. Returns false if it had to stop short, at a request
    /// whose own response has not come.
    fn acknowledge_before(&mut self, end: Psn, world: &mut impl SendWorld) -> bool {
        while self.window.oldest().precedes(end) {
            let oldest = self.window.oldest();
            match self.messages.queue.get(0) {
                Some(message) if !message.request.operation.fetches() => {
                    let packets = end.since(oldest).min(message.end_psn().since(oldest));
                    self.advance(packets, world);
                }
                _ => return false,
            }
        }
        true
    }

    /// Counts that many packets of the oldest message as delivered.
    pub(super) fn advance(&mut self, packets: u32, world: &mut impl SendWorld) {
        self.window.acknowledged(packets);
        self.gso.delivered(packets);
        self.retries = Retries::default();
        self.early_resend.answered(world.now());
        self.restart_ack_timer(world.now());
        let oldest = self.messages.queue.get(0);
        if oldest.is_some_and(|message| message.end_psn() == self.window.oldest()) {
            self.retire(Status::Success, world);
            self.retire_performed(world);
        }
    }

    /// Completes the local operations that only had to wait for their turn.
    pub(super) fn retire_performed(&mut self, world: &mut impl SendWorld) {
        while self
            .messages
            .queue
            .get(0)
            .is_some_and(|message| message.performed)
        {
            self.retire(Status::Success, world);
        }
    }

    /// Places the data that answers the oldest PSNs.
    ///
    /// A READ response's place in its message is not checked: `rdma_rxe` resumes with a middle one.
    fn on_fetched(
        &mut self,
        answer: &Inbound<'_>,
        world: &mut impl SendWorld,
    ) -> Result<(), Later> {
        let Some(message) = self.messages.queue.get(0) else {
            return Ok(());
        };
        let index = self.window.oldest().since(message.first_psn);
        let offset = self.attributes.mtu.span(index);
        let (len, outstanding) = (answer.len(), message.psns_at(index));
        let expected = message
            .len
            .saturating_sub(offset)
            .min(self.attributes.mtu.span(answer.packets));
        let atomic = matches!(answer.header.body, Body::AtomicAck { .. });
        let fits = match message.request.operation {
            Operation::Read { .. } => !atomic && len == expected && answer.packets <= outstanding,
            Operation::Atomic { .. } => atomic,
            Operation::Flush(_) | Operation::AtomicWrite { .. } => !atomic && len == 0,
            _ => false,
        };
        if !fits {
            self.fail(Status::BadResponse, world);
            return Ok(());
        }
        match self
            .messages
            .sges(0)
            .map(|sges| sges.scatter(offset, answer.payload, len, world))
        {
            Some(Err(Fault::Absent)) => return Err(Later),
            Some(Err(Fault::Denied)) => self.fail(Status::LocalProtection, world),
            Some(Ok(())) | None => {
                // After a rewind, answers to the earlier attempt may overtake the cursor.
                let counted = self.window.oldest().precedes(self.window.next());
                if counted && outstanding == answer.packets {
                    self.fetches = self.fetches.saturating_sub(1);
                }
                self.advance(answer.packets, world);
            }
        }
        Ok(())
    }

    fn on_syndrome(&mut self, syndrome: Syndrome, world: &mut impl SendWorld) {
        match syndrome {
            Syndrome::Ack => {}
            Syndrome::NotReady(code) => self.on_not_ready(code, world),
            Syndrome::Nak(Nak::Sequence) => {
                world.count(Counter::SequenceNaksReceived);
                self.on_loss(world);
            }
            Syndrome::Nak(Nak::InvalidRequest) => self.fail(Status::RemoteInvalidRequest, world),
            Syndrome::Nak(Nak::Access) => self.fail(Status::RemoteAccess, world),
            Syndrome::Nak(Nak::Operation) => self.fail(Status::RemoteOperation, world),
        }
    }

    fn on_not_ready(&mut self, code: u8, world: &mut impl SendWorld) {
        world.count(Counter::RnrNaksReceived);
        if matches!(self.timer, Timer::NotReady(_)) {
            return;
        }
        let allowed = self.attributes.rnr_retry;
        if allowed != RNR_RETRY_FOR_EVER && self.retries.not_ready >= allowed {
            world.count(Counter::RnrRetriesExceeded);
            return self.fail(Status::RnrRetryExceeded, world);
        }
        // The peer has answered, so the retries for loss are renewed.
        self.retries = Retries {
            lost: 0,
            not_ready: self.retries.not_ready.saturating_add(1),
            resending: true,
        };
        self.window.halve();
        self.rewind();
        self.timer = Timer::NotReady(world.now().after(rnr_delay(code)));
    }

    fn on_loss(&mut self, world: &mut impl SendWorld) {
        self.early_resend.enabled = true;
        if !self.retries.resending {
            self.retry(Loss::Gap, world);
        }
    }

    fn check_timer(&mut self, world: &mut impl SendWorld) {
        match self.timer {
            Timer::NotReady(end) if end <= world.now() => self.timer = Timer::Off,
            Timer::Ack(end) if end <= world.now() => self.on_timeout(world),
            Timer::Ack(_)
                if self
                    .early_resend
                    .due()
                    .is_some_and(|due| due <= world.now()) =>
            {
                self.resend_early(world)
            }
            _ => {}
        }
    }

    /// The time that packets have spent on our own side does not count against the peer.
    fn on_timeout(&mut self, world: &mut impl SendWorld) {
        let is_recent = |&held: &_| self.ack_deadline(held) > Some(world.now());
        match world.held_until().filter(is_recent) {
            Some(held) => self.restart_ack_timer(held),
            None => {
                self.early_resend.enabled = false;
                self.retry(Loss::Timeout, world);
            }
        }
    }

    /// It may be in vain, so it uses up no retry, and leaves the window and the ACK timer as they are.
    fn resend_early(&mut self, world: &mut impl SendWorld) {
        let was_held = world
            .held_until()
            .is_some_and(|held| self.early_resend.includes(held));
        self.early_resend.expired();
        if self.retries.lost < self.attributes.retry_count && !was_held {
            world.count(Counter::EarlyResends);
            self.suspect_gso(Loss::Overdue, world);
            self.retries.resending = true;
            self.rewind();
        }
    }

    fn retry(&mut self, loss: Loss, world: &mut impl SendWorld) {
        if self.retries.lost >= self.attributes.retry_count {
            world.count(Counter::RetriesExceeded);
            return self.fail(Status::RetryExceeded, world);
        }
        world.count(Counter::Retries);
        self.suspect_gso(loss, world);
        self.retries.lost = self.retries.lost.saturating_add(1);
        self.retries.resending = true;
        self.window.halve();
        self.rewind();
        // The first resent packet starts the timer again.
        self.timer = Timer::Off;
    }

    fn suspect_gso(&mut self, loss: Loss, world: &mut impl SendWorld) {
        if self.window.in_flight() > 1 && self.gso.lost(loss) {
            world.count(Counter::GsoFailures);
        }
    }

    fn rewind(&mut self) {
        self.window.rewind();
        self.cursor = 0;
        self.fetches = 0;
    }

    /// Fails the queue pair, with `status` for its oldest message.
    fn fail(&mut self, status: Status, world: &mut impl SendWorld) {
        // The state changes first, so that whoever polls the completion finds it changed.
        let state = match self.attributes.service {
            Service::Reliable => QpState::Error,
            Service::Unreliable | Service::Datagram => QpState::SendQueueError,
        };
        world.fail(state, Cause::Send(status));
        self.retire(status, world);
    }

    /// Ends a step: reports a local failure whose turn has come, flushes up to `budget` requests in
    /// an error state, and reports a finished drain. Returns whether more remain to be flushed.
    pub(super) fn settle(&mut self, world: &mut impl SendWorld, budget: usize) -> bool {
        let failure = self
            .messages
            .queue
            .get(0)
            .and_then(|message| message.failure);
        if let Some(status) = failure.filter(|_| world.state().sends()) {
            self.fail(status, world);
        }

        let state = world.state();
        if state.flushes_sends() {
            self.window.abandon();
            self.forget_progress();
            return (0..budget).all(|_| {
                let found = self.is_busy() || self.take_request(world).is_some();
                self.retire(Status::Flushed, world);
                found
            });
        }
        if state == QpState::SendQueueDrain && self.report_drained && !self.is_busy() {
            self.report_drained = false;
            world.raise(Event::Drained);
        }
        false
    }
}
