// SPDX-License-Identifier: GPL-2.0

//! Records the failures of a QP.

use kernel::{prelude::*, sync::atomic::Relaxed};

use super::Qp;
use crate::{
    driver::{failures::Scene, link::Endpoint},
    proto::{
        reason::{Effect, Failure, Reason},
        wire::Encapsulation,
    },
};

impl Qp {
    fn scene(&self) -> Scene<'_> {
        let is_connected = self.is_connected();
        Scene {
            creator: Some(&self.creator),
            qp: Some(self.number()),
            peer_qp: Some(self.dest_qp.load(Relaxed)).filter(|&peer| is_connected && peer != 0),
            ..Scene::default()
        }
    }

    /// Records a failure of the QP, whose packets have the headers `outward`. Any context may call
    /// this.
    #[cold]
    #[inline(never)]
    pub(super) fn report(&self, failure: &Failure, outward: Option<&Encapsulation>) {
        let scene = self.scene();
        let peer_qp = failure.datagram_peer.or(scene.peer_qp);
        let is_stranger = |number| {
            let peer = self.hca.registry.qps.find(number);
            peer.is_some_and(|peer| peer.creator.user != self.creator.user)
        };
        let quotes_stranger = failure.quotes_peer() && peer_qp.is_some_and(is_stranger);
        self.hca.report(
            Scene {
                peer_qp,
                outward,
                quotes_stranger,
                ..scene
            },
            failure,
        );
    }

    /// Counts and records the drop of `packets` that the transport never sees.
    #[cold]
    pub(super) fn report_drop(
        &self,
        reason: Reason,
        packets: usize,
        outward: Option<&Encapsulation>,
    ) {
        for &counter in reason.drop_counters() {
            self.counters().add(counter, packets);
        }
        self.report(&Failure::new(reason, Effect::Dropped), outward);
    }

    /// Records that the `verb` was refused on this QP.
    pub(crate) fn report_refusal(&self, verb: &'static CStr, failure: &Failure) {
        self.hca.report(
            Scene {
                verb: Some(verb),
                ..self.scene()
            },
            failure,
        );
    }
}
