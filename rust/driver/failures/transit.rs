// SPDX-License-Identifier: GPL-2.0

//! Describes a packet that is dropped before it reaches a QP.

use super::Scene;
use crate::proto::{
    reason::{Effect, Failure, Reason},
    wire::peek,
};

/// Describes the drop of a packet that begins with the bytes `start`.
pub(crate) fn in_transit(reason: Reason, start: &[u8]) -> (Scene<'static>, Failure) {
    let scene = Scene {
        peer_qp: start.first_chunk().map(|bth| peek(bth).0),
        in_transit: true,
        ..Scene::default()
    };
    let failure = Failure {
        opcode: start.first().copied(),
        ..Failure::new(reason, Effect::Dropped)
    };
    (scene, failure)
}
