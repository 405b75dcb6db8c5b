// SPDX-License-Identifier: GPL-2.0

//! Packets that stay in the sender's memory, while a peer on this host takes a step to place them.
//!
//! The sender holds the lock of its own half, so it only tries the peer's. That step lends nothing in
//! turn, and runs no other task.

use super::{Half, Qp, Role};
use crate::{
    driver::{keys::View, link::Wrapping, traffic::Volume},
    proto::{
        fabric::Load,
        transport::{Inbound, Outbound},
    },
};

pub(super) struct Loan<'a> {
    /// Gone once the peer has dealt with it.
    pub(super) run: Option<Inbound<'a>>,
    pub(super) memory: Option<View<'a>>,
}

impl Loan<'_> {
    /// For a step of a task's own.
    pub(super) const fn none() -> Self {
        Self {
            run: None,
            memory: None,
        }
    }

    /// Returns whether `peer` has taken `run`, in `wrapping`, from the task of `sender` in `role`.
    pub(super) fn offer(
        sender: &Qp,
        role: Role,
        peer: &Qp,
        wrapping: &Wrapping,
        run: &Outbound<'_>,
    ) -> bool {
        // Probes have to see each packet.
        if sender.hca.probes.exist() || peer.hca.probes.exist() {
            return false;
        }
        let load = Load {
            packets: run.packets as usize,
            bytes: run.total_len(),
            packet_len: run.wire_len(),
        };
        let mut loan = Loan {
            run: Some(Inbound::lent(run)),
            memory: Some(sender.view(role)),
        };
        if role == Role::Responder {
            if let Some(mut half) = peer
                .sending
                .try_lock()
                .filter(|half| half.expects(wrapping))
            {
                if peer.complete(&mut half, &mut loan) {
                    peer.schedule(Role::Completer);
                }
                loan.count_if_taken(&mut half.received, load);
                if half.has_requests() {
                    peer.schedule(Role::Requester);
                }
            }
        } else if let Some(mut half) = peer
            .receiving
            .try_lock()
            .filter(|half| half.expects(wrapping))
        {
            if peer.respond(&mut half, &mut loan) {
                peer.schedule(Role::Responder);
            }
            loan.count_if_taken(&mut half.received, load);
        }

        let taken = loan.run.is_none();
        if taken {
            wrapping.count_loan(sender, peer, load);
        }
        taken
    }

    fn count_if_taken(&self, received: &mut Volume, load: Load) {
        if self.run.is_none() {
            received.add(load.packets, load.bytes);
        }
    }
}

impl<T, Timing> Half<T, Timing> {
    /// Whether it is connected to the sender of packets in these headers.
    fn expects(&self, wrapping: &Wrapping) -> bool {
        self.path
            .as_ref()
            .is_some_and(|own| own.is_source_of(wrapping))
    }
}
