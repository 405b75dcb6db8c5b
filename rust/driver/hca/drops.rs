// SPDX-License-Identifier: GPL-2.0

//! The packets that are dropped before they reach a QP.

use super::{Hca, HostedQp};
use crate::{
    driver::failures::{in_transit, Scene},
    proto::{reason::Reason, wire::peek_source_qp},
};

impl<Q: HostedQp> Hca<Q> {
    /// Counts and records the drop of `packets` at `port`, which begin with the bytes `start`.
    #[cold]
    pub(super) fn drop_in_transit(&self, reason: Reason, port: u8, start: &[u8], packets: usize) {
        for &counter in reason.drop_counters() {
            self.counters.of(port).add(counter, packets);
        }
        self.record_drop(reason, start);
    }

    /// Records the drop of a packet that begins with the bytes `start`.
    ///
    /// The failure is nobody's, unless it is a datagram from a QP in this kernel. No other trace of
    /// it would reach that sender.
    #[cold]
    pub(super) fn record_drop(&self, reason: Reason, start: &[u8]) {
        let sender = peek_source_qp(start).and_then(|number| self.registry.qps.find(number));
        let (scene, failure) = in_transit(reason, start);
        let scene = Scene {
            creator: sender.as_deref().map(Q::creator),
            qp: sender.as_deref().map(Q::number),
            ..scene
        };
        sender
            .as_deref()
            .map_or(self, Q::host)
            .report(scene, &failure);
    }
}
