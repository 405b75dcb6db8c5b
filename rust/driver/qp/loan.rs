// SPDX-License-Identifier: GPL-2.0

//! Packets that stay in the sender's memory, while a peer on this host takes a step to place them.
//!
//! The sender holds the lock of its own half, so it only tries the peer's. That step lends nothing in
//! turn, and runs no other task.

use kernel::sync::rcu;

use super::{Half, Qp, Role};
use crate::{
    driver::{keys::View, roce::Path},
    proto::transport::{Inbound, Outbound},
    sys::owner::Handle,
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

    /// Returns whether the peer has taken `run` from the task of `sender` in `role`.
    pub(super) fn offer(sender: &Qp, role: Role, path: &Path, run: &Outbound<'_>) -> bool {
        let rcu = rcu::read_lock();
        let hca = path.local_peer(&sender.hca, &rcu);
        let Some(peer) = hca.and_then(|hca| hca.qps.find(run.header.dest_qp, Handle::get)) else {
            return false;
        };
        let mut loan = Loan {
            run: Some(Inbound::lent(run)),
            memory: Some(sender.view(role)),
        };
        if role == Role::Responder {
            if let Some(mut half) = peer.sending.try_lock().filter(|half| half.faces(path)) {
                if peer.complete(&mut half, &mut loan) {
                    peer.schedule(Role::Completer);
                }
                if half.has_requests() {
                    peer.schedule(Role::Requester);
                }
            }
        } else if let Some(mut half) = peer.receiving.try_lock().filter(|half| half.faces(path)) {
            if peer.respond(&mut half, &mut loan) {
                peer.schedule(Role::Responder);
            }
        }

        let taken = loan.run.is_none();
        if taken {
            let (packets, bytes) = (run.packets as usize, run.total_len());
            sender.hca.counters.add_sent(packets, bytes);
            peer.hca.counters.add_received(packets, bytes);
        }
        taken
    }
}

impl<T, Timing> Half<T, Timing> {
    /// Whether it is connected to the address that `path` starts from.
    fn faces(&self, path: &Path) -> bool {
        self.path
            .as_ref()
            .is_some_and(|own| own.is_reverse_of(path))
    }
}
