// SPDX-License-Identifier: GPL-2.0

//! One step of each task: takes the side's lock, builds the context, runs the transport and sets
//! the timer.

use super::{
    context::StepContext, debts::Debt, direct_copy::DirectCopy, reader::InboxReader, Qp, RecvSide,
    Role, SendSide, Side,
};
use crate::{
    driver::environment,
    proto::{
        scheduling::BULK_BYTES,
        time::Instant,
        transport::{Inbound, QpState, Step, BASE_WINDOW},
    },
    sys::verbs::QpEvent,
};

/// The most packets that a step handles.
const BUDGET: usize = 128;
/// The budget of a route through the network stack: one full train. A veth passes nothing on until
/// the step ends, so a longer step would leave the peer idle.
pub(super) const WIRE_BUDGET: usize = 64;

/// An inbox that takes no more memory than this holds little but ACKs.
const ACKS_FOOTPRINT: usize = 16 << 10;

/// The bounds of the interval at which a QP in ERR polls its receive queue, since user space posts
/// receives with no doorbell. The interval is a quarter of the time since a WQE was last found.
const FLUSH_POLL_NS: (u64, u64) = (1_000_000, 1_000_000_000);

impl<T, Timing> Side<T, Timing> {
    fn budget(&self) -> usize {
        match self.io.outbox.uses_wire() {
            true => WIRE_BUDGET,
            false => BUDGET,
        }
    }

    /// Returns whether the side has sent enough for a bulk transfer, since its byte count was
    /// `before`.
    #[inline]
    fn has_sent_bulk(&self, before: u64) -> bool {
        let outbox = &self.io.outbox;
        outbox.traffic.bytes().wrapping_sub(before) >= BULK_BYTES && outbox.uses_wire()
    }
}

impl SendSide {
    /// Returns whether the requester has anything to do.
    pub(super) fn has_requests(&self) -> bool {
        self.transport.has_unsent() || self.io.queue.has_unread() || self.io.outbox.awaits_turn()
    }
}

impl Qp {
    /// Runs one step of the task in `role`. Returns whether the task has more to do.
    pub(super) fn step(&self, role: Role) -> bool {
        match role {
            Role::Requester => self.step_requester(),
            Role::Completer => self.step_completer(),
            Role::Responder => self.respond(&mut self.recv_side.lock(), &mut DirectCopy::default()),
        }
    }

    fn step_requester(&self) -> bool {
        let mut side = self.send_side.lock();
        if self.steering.debts.take(Debt::Completion) && self.complete_responses(&mut side) {
            self.schedule(Role::Completer);
        }
        if !self.may_send_here(&mut side) {
            return false;
        }
        self.verify_unsent(&mut side);
        let (mut budget, sent) = (side.budget(), side.io.outbox.traffic.bytes());
        let was_busy = side.transport.is_busy();
        let mut direct_copy = DirectCopy::default();
        let (step, now) = loop {
            let before = side.io.outbox.traffic.packets();
            let (mut step, now) = self.request(&mut side, &mut direct_copy, budget);
            if let Some(is_counted) = side.io.outbox.unlocked_turn.take() {
                side = self.send_unlocked(side, is_counted, now);
                step.more |= side.io.outbox.is_held;
            }
            if !core::mem::take(&mut side.io.outbox.was_cut_short) {
                break (step, now);
            }
            let packets = side.io.outbox.traffic.packets().wrapping_sub(before);
            budget = budget.saturating_sub(packets as usize);
            // A train that is lost spends no budget, and so has to end the step too.
            step.more |= budget == 0 || packets == 0;
            if step.more {
                break (step, now);
            }
        };
        // A window that losses keep small cannot cover the delay of a second CPU.
        if side.has_sent_bulk(sent) && side.transport.progress().window >= BASE_WINDOW {
            self.note_bulk(Role::Requester, was_busy || self.is_pipelined(&side), now);
        }
        if direct_copy.acks.latest.is_none() {
            return step.more;
        }
        side.timing.ack = direct_copy.acks.latest;
        side.received.merge(direct_copy.acks.traffic);
        if self.complete_responses(&mut side) {
            self.schedule(Role::Completer);
        }
        step.more || side.has_requests()
    }

    #[inline(never)]
    fn request(
        &self,
        side: &mut SendSide,
        direct_copy: &mut DirectCopy<'_>,
        budget: usize,
    ) -> (Step, Instant) {
        let (step, now) =
            self.with_context(side, Role::Requester, direct_copy, |sender, _, ctx| {
                sender.request(ctx, budget)
            });
        side.alarm.set(&self.send_timer, step.deadline, now);
        (step, now)
    }

    /// Returns whether the program posts without waiting for each completion. On a veth each of its
    /// messages may complete all the same, before the doorbell returns.
    fn is_pipelined(&self, side: &SendSide) -> bool {
        side.has_requests() || side.io.queue.has_retired() || self.send_cq.has_unpolled()
    }

    fn step_completer(&self) -> bool {
        let mut side = match self.send_side.try_lock() {
            Some(side) => side,
            // A requester takes long to build a train.
            None if self.leave_to_requester() => return false,
            None => self.send_side.lock(),
        };
        let more = self.complete_responses(&mut side);
        let has_requests = side.has_requests();
        drop(side);
        if has_requests {
            self.run(Role::Requester);
        }
        more
    }

    /// Leaves the completer's step to the requester if that is running, and returns whether it has.
    /// READ responses are not left to it, since they take long too.
    fn leave_to_requester(&self) -> bool {
        if self.responses.footprint() > ACKS_FOOTPRINT {
            return false;
        }
        self.steering.debts.owe(Debt::Completion);
        self.repeat(Role::Requester)
    }

    /// Runs a step of the completer, for its inbox and then for the ACK that a direct copy has
    /// brought back.
    fn complete_responses(&self, side: &mut SendSide) -> bool {
        let mut direct_copy = DirectCopy {
            train: side.timing.ack.map(Inbound::without_payload),
            ..DirectCopy::default()
        };
        let more = self.complete(side, &mut direct_copy);
        side.timing.ack = direct_copy.train.map(|ack| ack.header);
        more
    }

    pub(super) fn complete(&self, side: &mut SendSide, direct_copy: &mut DirectCopy<'_>) -> bool {
        let budget = side.budget().saturating_add(direct_copy.packets());
        let (step, now) =
            self.with_context(side, Role::Completer, direct_copy, |sender, inbox, ctx| {
                sender.complete(inbox, ctx, budget)
            });
        // The timer fires once more after the last WQE, which is the moment to free a busy QP's
        // memory.
        if side.alarm.take_expiry(now) {
            side.transport.rest();
        }
        side.alarm.set(&self.send_timer, step.deadline, now);
        step.more
    }

    pub(super) fn respond(&self, side: &mut RecvSide, direct_copy: &mut DirectCopy<'_>) -> bool {
        let failed = self.state() == QpState::Error;
        let found = failed && side.io.queue.has_unread();
        let budget = side.budget().saturating_add(direct_copy.packets());
        let sent = side.io.outbox.traffic.bytes();
        let (step, now) = self.with_context(
            side,
            Role::Responder,
            direct_copy,
            |responder, inbox, ctx| responder.respond(inbox, ctx, budget),
        );

        if side.has_sent_bulk(sent) {
            let has_more = u64::from(side.transport.unsent_len()) >= BULK_BYTES
                || self.requests.footprint() != 0;
            self.note_bulk(Role::Responder, has_more, now);
        }
        if failed && self.srq.is_some() && side.timing.quiet_since.is_none() {
            self.upcalls.event(QpEvent::LastWqeReached);
        }
        side.timing.quiet_since =
            failed.then(|| side.timing.quiet_since.filter(|_| !found).unwrap_or(now));
        let polls = self.from_user && self.srq.is_none();
        let poll = side.timing.quiet_since.filter(|_| polls).map(|since| {
            let (shortest, longest) = FLUSH_POLL_NS;
            now.after((now.0.saturating_sub(since.0) / 4).clamp(shortest, longest))
        });
        side.alarm.set(
            &self.receive_timer,
            Instant::earliest(step.deadline, poll),
            now,
        );
        step.more
    }

    /// Calls `step` with the inbox and the context, and sends the train that results. Returns the
    /// step's result, with the link's own deadline included, and the time at which the step began.
    #[inline(always)]
    fn with_context<T, Timing>(
        &self,
        side: &mut Side<T, Timing>,
        role: Role,
        direct_copy: &mut DirectCopy<'_>,
        step: impl FnOnce(&mut T, &mut InboxReader<'_>, &mut StepContext<'_>) -> Step,
    ) -> (Step, Instant) {
        let now = direct_copy
            .copy_source
            .as_ref()
            .map_or_else(environment::now, |copy_source| copy_source.now);
        let path = side.path.as_ref();
        let mut inbox = InboxReader::new(
            self.inbox(role),
            &mut side.received,
            path,
            self,
            direct_copy.train.as_ref(),
        );
        let mut ctx = StepContext::new(
            self,
            role,
            &mut side.io,
            path,
            // Unlike `take`, this copies nothing if there is no source.
            direct_copy.copy_source.take_if(|_| true),
            &mut direct_copy.acks,
            now,
        );
        let Step { more, deadline } = step(&mut side.transport, &mut inbox, &mut ctx);
        let (is_taken, is_stalled) = (inbox.has_taken_direct_copy(), inbox.is_stalled());
        inbox.finish();
        drop(inbox);
        if is_taken {
            direct_copy.train = None;
        }
        ctx.show_direct_copy(is_taken);
        (
            Step {
                more: more || is_stalled,
                deadline: Instant::earliest(deadline, ctx.finish()),
            },
            now,
        )
    }
}
