// SPDX-License-Identifier: GPL-2.0

//! The hooks in the verbs of a watched QP. No lock of a QP may be held.

use kernel::sync::Arc;

use super::EMPTY_AREA;
use crate::{
    driver::{
        abi::{sge_bytes, RecvWqe},
        cq::Cq,
        environment,
        link::Endpoint,
        qp::{Qp, Role},
    },
    proto::{
        reason::{Effect, Failure, Reason},
        transport::SgeList,
    },
    sys::process,
};

/// The most WQEs or CQEs that a verb looks through.
const MAX_SEARCHED: u32 = 4096;

impl Qp {
    /// Looks at what a program has posted, before the post returns.
    #[inline(never)]
    pub(in crate::driver::qp) fn ring_watched(&self) {
        self.compare_ends();
        if !self.state().flushes_sends() {
            self.inspect_posted();
            let io = &mut self.recv_side.lock().io;
            if let Some(watch) = &mut io.watch {
                self.find(watch.promise(io.queue.unread()));
            }
        }
        self.run(Role::Requester);
    }

    fn inspect_posted(&self) {
        let io = &mut self.send_side.lock().io;
        let state = self.state();
        if let Some(watch) = io
            .watch
            .as_mut()
            .filter(|_| state.takes_sends() && !state.flushes_sends())
        {
            self.inspect_sends(&io.queue, watch, environment::now());
        }
    }

    /// Lets the WQEs go that are held back, which an adapter would have read before a verb could
    /// change or destroy the QP.
    pub(in crate::driver::qp) fn hurry(&self) {
        self.inspect_posted();
        let io = &mut self.send_side.lock().io;
        if let Some(sends) = io.watch.as_mut().and_then(|watch| watch.sends.as_mut()) {
            sends.hurry();
        }
    }

    /// Sends the WQEs that are held back, if they complete on `cq`.
    pub(crate) fn hurry_if_on(&self, cq: &Arc<Cq>) {
        if self.is_watched && Arc::ptr_eq(&self.send_cq, cq) {
            self.stop_batching();
        }
    }

    /// Returns whether the QP's objects are being destroyed by the kernel, in any order.
    fn is_abandoned(&self) -> bool {
        self.hca.is_withdrawn() || (self.from_user && process::is_exiting())
    }

    /// Ends the watch over a QP that is being destroyed.
    pub(in crate::driver::qp) fn end_watch(&self) {
        let unpolled = |cq: &Cq| cq.unpolled(self.number(), MAX_SEARCHED);
        let mut count = unpolled(&self.send_cq);
        if !Arc::ptr_eq(&self.send_cq, &self.receive_cq) {
            count = count.saturating_add(unpolled(&self.receive_cq));
        }
        if count != 0 && self.creator.is_checked() && !self.is_abandoned() {
            self.find(Err(Reason::UnpolledCompletions { count }));
        }
        self.stop_batching();
    }

    /// Looks for an outstanding WR that uses the lkey `key`, whose MR in `pd` is being deregistered.
    pub(crate) fn check_deregistration(&self, pd: u64, key: u32) {
        if pd != self.pd || self.is_abandoned() {
            return;
        }
        let (state, reason, mut area) =
            (self.state(), Reason::DeregisteredInUse { key }, EMPTY_AREA);
        let uses_key = |sges: SgeList<'_>| sges.entries().any(|sge| sge.key == key);
        for position in (0..MAX_SEARCHED).filter(|_| !state.flushes_sends()) {
            let Some(request) =
                self.peek_send(&self.send_side.lock().io.queue, position, &mut area)
            else {
                break;
            };
            if uses_key(request.sges(self.filled(&area))) {
                return self.find_in(&request, reason);
            }
        }
        let area = area
            .get_mut(..sge_bytes(self.capacity.max_recv_sge))
            .unwrap_or_default();
        for position in (0..MAX_SEARCHED).filter(|_| state.receives()) {
            let Some(request) = RecvWqe::peek(&self.recv_side.lock().io.queue, position, area)
            else {
                break;
            };
            if SgeList::new(area, request.num_sge).is_some_and(uses_key) {
                let failure = Failure {
                    wr_id: Some(request.wr_id),
                    ..Failure::new(reason, Effect::Finding)
                };
                return self.report(&failure, None);
            }
        }
    }
}
