// SPDX-License-Identifier: GPL-2.0

//! The reasons for which something fails. `vendor_err`, the counters of dropped packets, the
//! tracepoint and `softibctl why` all come from a [`Reason`].

mod list;
mod log;
mod values;

use core::ops::RangeInclusive;

pub use list::{Description, Reason};
pub use log::{Entry, FailureLog, Topic, User, LOG_LEN, ROUTINE_KEPT, USER_SHARE};
use values::Value;
pub use values::{Attribute, MAX_VALUES};

use super::{
    counter::Counter,
    transport::WcStatus,
    wire::{Body, Header},
};

/// The device's name in a failure of the fabric itself, which belongs to no HCA.
pub const FABRIC: &str = "fabric";

/// What a failure has led to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// A verb returned this errno.
    Refused(u16),
    /// A send WR completed with this status.
    SendFailed(WcStatus),
    /// A receive WR completed with this status.
    ReceiveFailed(WcStatus),
    /// The requester resends.
    Retry,
    /// The responder sent a NAK.
    Nak,
    /// A packet was dropped.
    Dropped,
    /// The QP entered ERR with no completion that says why.
    QpFailed,
    /// Nothing has failed, but the checker has found a mistake.
    Finding,
}

/// One occurrence of a reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    /// Why it happened.
    pub reason: Reason,
    /// What it led to.
    pub effect: Effect,
    /// The WR that it concerns.
    pub wr_id: Option<u64>,
    /// The BTH opcode of the packet, or the one that the WR would have as a single packet.
    pub opcode: Option<u8>,
    /// The QP at the other end of a datagram.
    pub datagram_peer: Option<u32>,
}

impl Failure {
    /// Returns a failure that concerns no WR and no packet.
    pub fn new(reason: Reason, effect: Effect) -> Self {
        Self {
            reason,
            effect,
            wr_id: None,
            opcode: None,
            datagram_peer: None,
        }
    }

    /// Returns a failure that concerns a received packet with this `header`.
    pub fn of_packet(header: &Header, reason: Reason, effect: Effect) -> Self {
        Self {
            opcode: Some(header.body.opcode()),
            datagram_peer: match header.body {
                Body::Datagram { source_qp, .. } => Some(source_qp),
                _ => None,
            },
            ..Self::new(reason, effect)
        }
    }

    /// Returns whether the failure concerns the peer's access to memory, and so an rkey.
    pub fn is_peers_access(&self) -> bool {
        matches!(
            self.effect,
            Effect::Nak | Effect::Dropped | Effect::ReceiveFailed(WcStatus::LocalAccess)
        )
    }

    /// Returns whether the values repeat a key or an address that the peer has sent.
    pub fn quotes_peer(&self) -> bool {
        self.is_peers_access()
            && (self.reason.is_about_key() || matches!(self.reason, Reason::Misaligned { .. }))
    }
}

impl Attribute {
    /// Checks that the device's profile has left it this feature.
    pub fn require(self, is_there: bool) -> Result<(), Reason> {
        is_there
            .then_some(())
            .ok_or(Reason::NotInProfile { attribute: self })
    }

    /// Checks that one more object may join the `count` that this limit of `most` applies to.
    pub fn admit(self, count: usize, most: u32) -> Result<(), Reason> {
        let attribute = self;
        (count < most as usize)
            .then_some(())
            .ok_or(Reason::TooManyObjects { attribute, most })
    }

    /// Checks that the attribute's `value` is in `range`.
    pub fn check(self, value: u32, range: RangeInclusive<u32>) -> Result<(), Reason> {
        match range.contains(&value) {
            true => Ok(()),
            false => Err(Reason::OutOfRange {
                attribute: self,
                value: value.into(),
                least: (*range.start()).into(),
                most: (*range.end()).into(),
            }),
        }
    }
}

impl Reason {
    /// A fault rule has fired on something other than a verb.
    pub const INJECTED: Self = Self::Injected { errno: 0 };

    /// Returns whether correct programs meet the reason too, on a network that loses packets or
    /// while they disconnect.
    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::Flushed
                | Self::AckTimeout { .. }
                | Self::PacketLost { .. }
                | Self::FailedOver { .. }
                | Self::SlowPageFault
                | Self::OutOfSequence { .. }
                | Self::Duplicate { .. }
                | Self::CnpIgnored
                | Self::QpFailed
                | Self::StaleResponse { .. }
                | Self::NoMembers
        )
    }

    /// Returns whether the reason is the verdict on an lkey or rkey, which is then its first value.
    pub fn is_about_key(&self) -> bool {
        (200..300).contains(&self.number())
    }

    /// Returns the counters of a port that count a packet which is dropped for this reason. The
    /// responder counts PSNs itself.
    pub fn drop_counters(&self) -> &'static [Counter] {
        match self {
            Self::Malformed => &[Counter::Malformed],
            Self::BadIcrc => &[Counter::IcrcErrors],
            Self::CnpIgnored => &[Counter::CnpsIgnored],
            Self::WrongPkey { .. } => &[Counter::PkeyViolations, Counter::Misdirected],
            Self::WrongQkey { .. } => &[Counter::QkeyViolations, Counter::Misdirected],
            Self::NoReceive | Self::ReceiveTooShort { .. } | Self::NoRoom => {
                &[Counter::ReceiveOverflow]
            }
            Self::CannotSend => &[Counter::SendErrors],
            Self::OutOfSequence { .. }
            | Self::Duplicate { .. }
            | Self::WrongFirstPsn { .. }
            | Self::StaleResponse { .. }
            | Self::Injected { .. } => &[],
            _ => &[Counter::Misdirected],
        }
    }
}
