// SPDX-License-Identifier: GPL-2.0

//! The hooks of a watched send queue.

use super::{Area, Watch, EMPTY_AREA};
use crate::{
    driver::{
        abi::{sge_bytes, SendWqe},
        qp::{context::StepContext, Qp, Role, SendSide},
        ring::Consumer,
    },
    proto::{
        reason::{Effect, Reason},
        time::Instant,
        transport::{Access, SendWr},
    },
};

impl Qp {
    /// A profile may allow less inline data than the SGEs take.
    fn send_area_len(&self) -> usize {
        sge_bytes(self.capacity.max_send_sge).max(self.capacity.max_inline_data as usize)
    }

    /// Copies the send WQE at `position` among those that have not completed.
    pub(super) fn peek_send(
        &self,
        queue: &Consumer,
        position: u32,
        area: &mut Area,
    ) -> Option<SendWr> {
        let area = area.get_mut(..self.send_area_len())?;
        Some(self.decode(&queue.peek(position, area, SendWqe::data_len)?))
    }

    /// Returns the part of `area` that [`Self::peek_send`] can have filled.
    pub(super) fn filled<'a>(&self, area: &'a Area) -> &'a [u8] {
        area.get(..self.send_area_len()).unwrap_or_default()
    }

    pub(super) fn find_in(&self, request: &SendWr, reason: Reason) {
        self.report(&request.failure(reason, Effect::Finding), None);
    }

    /// Looks at the WQEs that have been posted since the last call.
    #[inline(never)]
    pub(super) fn inspect_sends(&self, queue: &Consumer, watch: &mut Watch, now: Instant) {
        let Some(sends) = &mut watch.sends else {
            return;
        };
        let (mut area, mut memory) = (EMPTY_AREA, self.view(Role::Requester));
        while let Some(request) = sends
            .next_position()
            .and_then(|position| self.peek_send(queue, position, &mut area))
        {
            let mistakes = sends.add(
                &request,
                self.filled(&area),
                &mut memory,
                watch.shaker.as_mut(),
                now,
            );
            mistakes.for_each(|reason| self.find_in(&request, reason));
        }
        let signalled = sends.signalled();
        self.find(watch.promise(signalled));
    }

    /// Checks that the buffer of the WQE at `position` has not changed.
    #[inline(never)]
    fn verify_send(&self, queue: &Consumer, watch: &mut Watch, position: u32) -> Option<()> {
        let (sends, mut area) = (watch.sends.as_mut().filter(|_| watch.checks)?, EMPTY_AREA);
        let request = self.peek_send(queue, position, &mut area)?;
        let verdict = sends.verify(
            position,
            &request,
            self.filled(&area),
            &mut self.view(Role::Requester),
        );
        verdict.err().map(|reason| self.find_in(&request, reason))
    }

    /// Checks the buffer of a WQE that the requester is about to go on with, or to send again.
    #[inline]
    pub(in crate::driver::qp) fn verify_unsent(&self, side: &mut SendSide) {
        if let Some(watch) = side
            .io
            .watch
            .as_mut()
            .filter(|_| side.transport.has_unsent())
        {
            self.verify_send(&side.io.queue, watch, side.transport.sent_wqes() as u32);
        }
    }
}

impl StepContext<'_> {
    /// Returns whether the next WQE of a watched QP has waited long enough, and checks it if so.
    #[inline(never)]
    pub(in crate::driver::qp) fn may_read_send_wqe(&mut self) -> bool {
        let (qp, position) = (self.qp, self.queue.in_progress());
        let Some(watch) = self.watch.as_mut().filter(|_| !qp.state().flushes_sends()) else {
            return true;
        };
        qp.inspect_sends(self.queue, watch, self.now);
        let due = watch.sends.as_ref().and_then(|sends| sends.due(position));
        if due.is_none_or(|due| due > self.now) {
            watch.wake_at = due;
            return false;
        }
        if watch.checks {
            qp.verify_send(self.queue, watch, position);
            self.check_send_wqe(position);
        }
        true
    }

    /// Checks that the memory of the send WQE at `position` is still mapped.
    #[inline(never)]
    fn check_send_wqe(&mut self, position: u32) -> Option<()> {
        let (qp, mut area) = (self.qp, EMPTY_AREA);
        let request = qp.peek_send(self.queue, position, &mut area)?;
        for sge in request.sges(qp.filled(&area)).entries() {
            self.check_mapping(sge, Access::LOCAL_READ, |reason| {
                request.failure(reason, Effect::Finding)
            });
        }
        Some(())
    }

    #[inline(never)]
    pub(in crate::driver::qp) fn retire_watched(&mut self) -> Option<()> {
        let watch = self.watch.as_mut()?;
        let sends = watch.sends.as_mut()?;
        sends.retire();
        let signalled = sends.signalled();
        watch.promise(signalled).ok()
    }
}
