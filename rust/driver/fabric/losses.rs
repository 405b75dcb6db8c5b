// SPDX-License-Identifier: GPL-2.0

//! Records the dropped packets that no HCA of this kernel has sent: traps, the embedded SM's MADs,
//! and what has come through a tunnel.

use kernel::sync::Arc;

use crate::{
    driver::failures::{in_transit, text, Journal, Record},
    proto::reason::{Reason, FABRIC},
    sys::{net::show_drop, uapi},
};

/// The fabric's access to the log of failures.
#[derive(Clone)]
pub(super) struct Losses(Arc<Journal>);

impl Losses {
    pub(super) fn new(journal: Arc<Journal>) -> Self {
        Self(journal)
    }

    /// Records the drop of a `packet` that is in no skb, and shows it to `dropwatch`.
    #[cold]
    pub(super) fn lose(&self, reason: Reason, packet: &[u8]) {
        self.record(reason, packet);
        show_drop(packet);
    }

    /// Records the drop of a packet that begins with the bytes `start`. Any context may call this.
    #[cold]
    pub(super) fn record(&self, reason: Reason, start: &[u8]) {
        // No HCA has the id zero.
        let fabric = uapi::HcaInfo {
            id: 0,
            link_type: 0,
            node_guid: 0,
            name: text(FABRIC.as_bytes()),
        };
        let (scene, failure) = in_transit(reason, start);
        self.0.add(&Record::trace(&fabric, scene, &failure));
    }
}
