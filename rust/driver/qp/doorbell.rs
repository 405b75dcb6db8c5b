// SPDX-License-Identifier: GPL-2.0

//! What follows a post to the send queue: an idle QP sends at once, and a busy one gathers a batch.
//! The rest of the driver knows nothing of the two rules that decide this.

use super::{Qp, Role};
use crate::{
    driver::{abi::SendWqe, environment},
    proto::{reason::Reason, scheduling::DoorbellAction, transport::Service},
    sys::lock::{may_run_softirqs, BottomHalvesOff},
};

impl Qp {
    /// Handles the doorbell that a program rings after it has added WQEs to the send queue.
    pub(super) fn ring_doorbell(&self) -> Result<(), Reason> {
        if !self.state().takes_sends() {
            // The `rxe` provider has queued the WQE already. The post fails, so the WQE must never
            // run.
            let mut send_side = self.send_side.lock();
            let state = self.state();
            if !state.takes_sends() {
                send_side.io.queue.discard();
                return Err(Reason::PostedTooEarly { state });
            }
        }
        if self.is_watched {
            self.ring_watched();
        } else if self.initial.service == Service::Ud || self.signal_all {
            // UD packets share no train, and with `sq_sig_all` the program waits for every WQE.
            self.start_requester();
        } else if !self.holds_back() {
            self.start_requester();
            if let Some(mut side) = self.send_side.try_lock() {
                side.timing.coalescer.sent(environment::now());
            }
        }
        Ok(())
    }

    /// Starts or defers the requester, after a kernel client has posted a chain of WRs.
    pub(super) fn sends_posted(&self) {
        let busy = (*self.posting.lock()).as_mut().is_some_and(|posting| {
            let in_use = posting.sends.len() > core::mem::take(&mut posting.chain);
            posting.batcher.post(in_use)
        });
        if busy || !may_run_softirqs() {
            self.schedule(Role::Requester);
        } else {
            self.run(Role::Requester);
        }
    }

    /// Sends the WQEs that wait for a batch, so that a change of state does not overtake them.
    pub(super) fn stop_batching(&self) {
        if self.is_watched {
            self.hurry();
        }
        let waiting = self.state().takes_sends() && self.send_side.lock().has_requests();
        if waiting {
            self.run(Role::Requester);
        }
    }

    /// Runs the requester, unless it is busy already. A program that polls would otherwise pull a
    /// long transfer onto its own CPU, each time that the scheduler has given it another.
    fn start_requester(&self) {
        // A tasklet that waits on this CPU runs when this is dropped.
        let _off = BottomHalvesOff::new();
        if !self.repeat(Role::Requester) {
            self.run(Role::Requester);
        }
    }

    /// Returns whether the new WQE is left for a later step.
    fn holds_back(&self) -> bool {
        let Some(mut side) = self.send_side.try_lock() else {
            // A step on another CPU can take long. Either task finds the WQE in its next step.
            return self.repeat(Role::Requester) || self.repeat(Role::Completer);
        };
        let side = &mut *side;
        let (queue, sender) = (&side.io.queue, &side.transport);
        let can_wait = || {
            let mtu = sender.attributes().mtu.bytes();
            queue
                .newest()
                .is_some_and(|entry: SendWqe| entry.can_wait(mtu))
        };
        let verdict = side.timing.coalescer.ring(environment::now(), can_wait);
        if let DoorbellAction::HoldUntil(due) = verdict {
            self.batch_timer.set(due.0);
        }
        verdict != DoorbellAction::Send
    }
}
