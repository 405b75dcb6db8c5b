// SPDX-License-Identifier: GPL-2.0

//! User space's doorbell, which runs the requester, or lets a small message wait for company.

use kernel::prelude::*;

use super::{Qp, Role};
use crate::{
    driver::abi::SendEntry,
    proto::transport::{Service, Verdict},
    sys::timer,
};

impl Qp {
    pub(super) fn ring_doorbell(&self) -> Result {
        if !self.state().takes_sends() {
            // The provider has queued the request already. It is refused, so it must never run.
            let mut sending = self.sending.lock();
            if !self.state().takes_sends() {
                sending.around.queue.discard();
                return Err(EINVAL);
            }
        }
        // Datagrams share no burst, and a request that always completes is always waited for.
        if self.initial.service == Service::Datagram || self.signal_all {
            self.run(Role::Requester);
        } else if !self.holds_back() {
            self.run(Role::Requester);
            if let Some(mut half) = self.sending.try_lock() {
                half.pace.sent(timer::now());
            }
        }
        Ok(())
    }

    fn holds_back(&self) -> bool {
        let half = &mut *self.sending.lock();
        let (queue, sender) = (&half.around.queue, &half.transport);
        let can_wait = || {
            let mtu = sender.attributes().mtu.bytes();
            queue
                .newest()
                .is_some_and(|entry: SendEntry| entry.can_wait(mtu))
        };
        let verdict = half.pace.ring(timer::now(), queue.unread(), can_wait);
        if let Verdict::HoldUntil(due) = verdict {
            self.batch_timer.set(due);
        }
        verdict != Verdict::Send
    }
}
