// SPDX-License-Identifier: GPL-2.0

//! Sends a requester's long train while the lock of the send side is free.
//!
//! The network stack takes longer over a GSO buffer than the requester took to build it, and
//! meanwhile the completer needs the lock. So the transport stops with the train still in the outbox,
//! and goes on once that has left.

use kernel::sync::rcu;

use super::{Qp, SendSide};
use crate::{
    driver::link::Route,
    proto::time::Instant,
    sys::{
        lock::BhGuard,
        net::{RoutedSkb, SendOptions, Unsent},
    },
};

/// A shorter train is sent under the lock, since that costs less than taking the lock again.
pub(super) const LONG_TRAIN_LEN: usize = 16 << 10;

impl Qp {
    /// Sends the train that a step has left in the outbox, and returns with the lock taken again.
    /// `is_counted` is that of the step's turn.
    pub(super) fn send_unlocked<'a>(
        &'a self,
        mut side: BhGuard<'a, SendSide>,
        is_counted: bool,
        now: Instant,
    ) -> BhGuard<'a, SendSide> {
        let (rcu, outbox) = (rcu::read_lock(), &mut side.io.outbox);
        // The train is taken out, so that the completer's step does not send it too.
        let train = core::mem::take(&mut outbox.tx_train);
        outbox.is_train_out = true;
        let (packets, cpu) = (train.packets(), Some(outbox.cpu()));
        let route = outbox.route.as_ref().ok_or(Unsent::NoRoute);
        let queue = route
            .ok()
            .and_then(|route| route.egress_queue(&*self.hca, outbox.ticket.as_ref()));
        let options = SendOptions {
            cpu,
            charge_to: queue.filter(|_| is_counted).map(|queue| queue.account()),
            without_loopback: None,
        };
        let skb = route.and_then(|route| route.prepare(&train.part(0..packets), options, &rcu));

        drop(side);
        let outcome = skb.and_then(RoutedSkb::send);
        let mut side = self.send_side.lock();

        let outbox = &mut side.io.outbox;
        // A change of path has cleared the outbox meanwhile, and the train goes with the old path.
        if !core::mem::take(&mut outbox.is_train_out) {
            return side;
        }
        let len = train.len();
        outbox.tx_train = train;
        outbox.was_refused = outcome == Err(Unsent::NoRoom);
        outbox.is_held = match outcome {
            Ok(()) => {
                outbox.traffic.add(packets.into(), len);
                self.counters().add_sent(packets.into(), len);
                false
            }
            Err(Unsent::OutOfMemory) => true,
            Err(Unsent::NoRoom) if queue.is_some_and(|queue| queue.refused(now)) => true,
            Err(Unsent::NoRoom | Unsent::NoRoute) => {
                outbox.report_unsent(self);
                false
            }
        };
        if !outbox.is_held {
            outbox.finish_train();
            outbox.ticket = None;
        }
        side
    }
}
