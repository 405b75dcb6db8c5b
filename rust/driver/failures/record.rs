// SPDX-License-Identifier: GPL-2.0

//! A failure with all that is known of where it happened, in the form that user space gets.

use kernel::prelude::*;

use super::Creator;
use crate::{
    proto::{
        reason::{Effect, Failure, Topic, User},
        wire::{Encapsulation, Gid, Lid},
    },
    sys::{plain::flag, timer, trace, uapi},
};

/// Where on an HCA a failure has happened.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scene<'a> {
    pub(crate) creator: Option<&'a Creator>,
    pub(crate) verb: Option<&'static CStr>,
    pub(crate) qp: Option<u32>,
    pub(crate) peer_qp: Option<u32>,
    /// The headers of packets to the peer.
    pub(crate) outward: Option<&'a Encapsulation>,
    /// A packet for `peer_qp` was dropped before it reached a QP.
    pub(crate) in_transit: bool,
    /// The reason's values have come from a QP of another user.
    pub(crate) quotes_stranger: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Record {
    /// Its `pid` is that of the initial PID namespace.
    pub(super) info: uapi::Failure,
    pub(super) topic: Topic,
    pub(super) namespace: u32,
    pub(super) local_pid: u32,
    pub(super) quotes_stranger: bool,
}

/// Returns as much of `bytes` as fits before a NUL.
pub(crate) fn text<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let kept = bytes.get(..N.saturating_sub(1)).unwrap_or(bytes);
    core::array::from_fn(|index| kept.get(index).copied().unwrap_or(0))
}

fn effect_and_code(effect: Effect) -> (u32, u32) {
    match effect {
        Effect::Refused(errno) => (uapi::EFFECT_REFUSED, errno.into()),
        Effect::SendFailed(status) => (uapi::EFFECT_SEND_FAILED, status as u32),
        Effect::ReceiveFailed(status) => (uapi::EFFECT_RECEIVE_FAILED, status as u32),
        Effect::Retry => (uapi::EFFECT_RETRY, 0),
        Effect::Nak => (uapi::EFFECT_NAK, 0),
        Effect::Dropped => (uapi::EFFECT_DROPPED, 0),
        Effect::QpFailed => (uapi::EFFECT_QP_FAILED, 0),
        Effect::Finding => (uapi::EFFECT_FINDING, 0),
    }
}

impl Record {
    /// Describes a failure on `hca`, and fires the tracepoint. Any context may call this.
    pub(crate) fn trace(hca: &uapi::HcaInfo, scene: Scene<'_>, failure: &Failure) -> Self {
        let user = scene.creator.map_or(User::Nobody, |creator| creator.user);
        let process = scene
            .creator
            .map(|creator| creator.process)
            .unwrap_or_default();
        // A kernel client's `wr_id` is a pointer.
        let wr_id = failure.wr_id.filter(|_| user != User::Kernel);
        let (effect, code) = effect_and_code(failure.effect);
        let (peer_gid, Lid(peer_lid)) = scene
            .outward
            .map(Encapsulation::destination)
            .unwrap_or_default();
        let info = uapi::Failure {
            serial: 0,
            count: 0,
            time_ns: timer::wall_clock(),
            wr_id: wr_id.unwrap_or(0),
            values: failure.reason.values(),
            reason: failure.reason.number().into(),
            effect,
            code,
            flags: flag(scene.qp.is_some(), uapi::FAILURE_QP)
                | flag(scene.peer_qp.is_some(), uapi::FAILURE_PEER_QP)
                | flag(wr_id.is_some(), uapi::FAILURE_WR_ID)
                | flag(failure.opcode.is_some(), uapi::FAILURE_OPCODE)
                | flag(user == User::Kernel, uapi::FAILURE_KERNEL)
                | flag(scene.in_transit, uapi::FAILURE_IN_TRANSIT),
            opcode: failure.opcode.unwrap_or(0).into(),
            qp: scene.qp.unwrap_or(0),
            peer_qp: scene.peer_qp.unwrap_or(0),
            peer_lid: peer_lid.into(),
            pid: process.id,
            hca: hca.id,
            peer_gid: peer_gid.unwrap_or(Gid::UNSPECIFIED).octets(),
            process: process.name,
            verb: text(scene.verb.map_or(&[], |verb| verb.to_bytes())),
            device: hca.name,
        };
        trace::failure(&info, failure.reason.name());

        // The first value of a verb's reason tells one attribute or transition from another. The
        // peers of a UD QP share an entry, since anybody can send to it.
        let [first, ..] = info.values;
        let detail = match failure.effect {
            Effect::Refused(_) => first as u32,
            _ if scene.qp.is_none() => info.peer_qp,
            _ => 0,
        };
        Self {
            info,
            topic: Topic {
                user,
                is_routine: failure.reason.is_routine(),
                key: [info.reason, info.qp, effect, info.hca, info.pid, detail],
            },
            namespace: process.namespace,
            local_pid: process.local_id,
            quotes_stranger: scene.quotes_stranger,
        }
    }
}
