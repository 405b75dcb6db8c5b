// SPDX-License-Identifier: GPL-2.0

//! The failures that the module records, and what they mean.

mod advice;
mod join;
mod print;
mod words;

use std::{
    ffi::CStr,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use nix::errno::Errno;
use softib::proto::{
    reason::{Description, Effect, Reason},
    transport::WcStatus,
    wire::Gid,
};

pub use self::join::{explain, Explanation};
use crate::control::uapi::*;

/// A failure and its repeats.
pub struct Report {
    /// Tells apart the reports that are not routine.
    pub serial: u64,
    pub device: String,
    pub reason: Reason,
    count: u64,
    time: SystemTime,
    effect: Effect,
    /// The values of `reason` are another user's, and have been zeroed.
    is_withheld: bool,
    /// A packet for `peer_qp` was dropped before it reached a QP.
    in_transit: bool,
    /// The fabric has dropped a packet that no QP of this kernel has sent.
    is_of_fabric: bool,
    is_kernel: bool,
    process: String,
    pid: Option<u32>,
    verb: String,
    qp: Option<u32>,
    peer_qp: Option<u32>,
    /// The peer's IP address, GID or LID.
    peer_address: Option<String>,
    wr_id: Option<u64>,
    opcode: Option<u8>,
}

fn text(bytes: &[u8]) -> Result<String> {
    Ok(CStr::from_bytes_until_nul(bytes)?.to_string_lossy().into())
}

fn effect(raw: &softib_failure) -> Option<Effect> {
    Some(match raw.effect {
        SOFTIB_EFFECT_REFUSED => Effect::Refused(raw.code.try_into().ok()?),
        SOFTIB_EFFECT_SEND_FAILED => Effect::SendFailed(WcStatus::failure(raw.code)?),
        SOFTIB_EFFECT_RECEIVE_FAILED => Effect::ReceiveFailed(WcStatus::failure(raw.code)?),
        SOFTIB_EFFECT_RETRY => Effect::Retry,
        SOFTIB_EFFECT_NAK => Effect::Nak,
        SOFTIB_EFFECT_DROPPED => Effect::Dropped,
        SOFTIB_EFFECT_QP_FAILED => Effect::QpFailed,
        SOFTIB_EFFECT_FINDING => Effect::Finding,
        _ => return None,
    })
}

fn errno_name(errno: u16) -> String {
    match Errno::from_raw(errno.into()) {
        Errno::UnknownErrno => format!("errno {errno}"),
        known => format!("{known:?}"),
    }
}

impl Report {
    pub fn decode(raw: &softib_failure) -> Result<Self> {
        let has = |flag| raw.flags & flag != 0;
        let reason = Reason::from_parts(raw.reason.try_into()?, raw.values);
        let (reason, effect) = reason.zip(effect(raw)).with_context(|| {
            format!(
                "the module reports the unknown reason {}: upgrade softibctl",
                raw.reason
            )
        })?;
        let gid = Gid::from(raw.peer_gid);
        Ok(Self {
            serial: raw.serial,
            device: text(&raw.device)?,
            reason,
            count: raw.count,
            time: SystemTime::UNIX_EPOCH + Duration::from_nanos(raw.time_ns),
            effect,
            is_withheld: has(SOFTIB_FAILURE_WITHHELD),
            in_transit: has(SOFTIB_FAILURE_IN_TRANSIT),
            is_of_fabric: raw.hca == 0,
            is_kernel: has(SOFTIB_FAILURE_KERNEL),
            process: text(&raw.process)?,
            pid: (raw.pid != 0).then_some(raw.pid),
            verb: text(&raw.verb)?,
            qp: has(SOFTIB_FAILURE_QP).then_some(raw.qp),
            peer_qp: has(SOFTIB_FAILURE_PEER_QP).then_some(raw.peer_qp),
            peer_address: match raw.peer_lid {
                0 => (!gid.is_unspecified()).then(|| gid.to_canonical().to_string()),
                lid => Some(format!("LID {lid}")),
            },
            wr_id: has(SOFTIB_FAILURE_WR_ID).then_some(raw.wr_id),
            opcode: has(SOFTIB_FAILURE_OPCODE).then_some(raw.opcode as u8),
        })
    }

    /// Returns the report as one of another log, whose serials mean nothing here.
    pub fn without_serial(self) -> Self {
        Self { serial: 0, ..self }
    }

    /// Returns the reason's entry in the reference.
    fn description(&self) -> Option<&'static Description> {
        let number = self.reason.number();
        Reason::ALL.iter().find(|entry| entry.number == number)
    }

    /// Returns whether correct programs have such failures too. Among them are answers that come
    /// after their QP has been destroyed, and the fabric's own SMPs when a link has just gone down.
    pub fn is_routine(&self) -> bool {
        let is_late_answer =
            self.reason == Reason::NoSuchQp && self.opcode.is_some_and(words::is_response);
        let is_cut_off_smp = self.is_of_fabric
            && self.peer_qp == Some(0)
            && matches!(
                self.reason,
                Reason::NoPath { .. } | Reason::PortNotActive { .. }
            );
        self.reason.is_routine() || is_late_answer || is_cut_off_smp
    }
}
