// SPDX-License-Identifier: GPL-2.0

//! The attributes of a QP, and the states of the QP state machine.

use super::{context::QueuePair, Access};
use crate::proto::{
    reason::Reason,
    wire::{
        mad::{QP0, QP1},
        shares_partition, Body, Header, Psn, DEFAULT_PKEY,
    },
};

/// A QP's transport service type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// Reliable connection (RC).
    Rc,
    /// Unreliable connection (UC).
    Uc,
    /// Unreliable datagram (UD), which QP0 (SMI) and QP1 (GSI) use too.
    Ud,
}

/// A state of the QP state machine, numbered as in `enum ibv_qp_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpState {
    /// RESET: nothing may be posted (IBA C10-97.2.1 for receives).
    Reset = 0,
    /// INIT: receives may be posted, but no packet is accepted.
    Init = 1,
    /// RTR: the responder runs.
    ReadyToReceive = 2,
    /// RTS: the requester runs too.
    ReadyToSend = 3,
    /// SQD: send WQEs that have begun are finished, and the others wait.
    SendQueueDrain = 4,
    /// SQE: a UC or UD send has failed. The send queue is flushed, and the responder goes on.
    SendQueueError = 5,
    /// ERR: both work queues are flushed.
    Error = 6,
}

/// A path MTU, numbered as in `enum ibv_mtu`: the most payload that a packet carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mtu(u8);

/// The QP attributes that the transport acts on.
#[derive(Clone, Copy, Debug)]
pub struct QpAttributes {
    /// The transport service type.
    pub service: Service,
    /// The QP number (QPN).
    pub number: u32,
    /// The index of the QP's P_Key in the port's table.
    pub pkey_index: u16,
    /// The P_Key at `pkey_index`, as of the last step of the requester or the responder.
    pub pkey: u16,
    /// The Q_Key that a UD packet must carry.
    pub qkey: u32,
    /// The peer's QP number.
    pub dest_qp: u32,
    /// The path MTU.
    pub mtu: Mtu,
    /// The remote operations that the QP allows its peer: `qp_access_flags`.
    pub access: Access,
    /// The code of the local ACK timeout. Zero means no timeout.
    pub timeout: u8,
    /// How often to resend without progress, before the WQE fails with `RETRY_EXC_ERR`.
    pub retry_count: u8,
    /// How often to resend after an RNR NAK, before the WQE fails with `RNR_RETRY_EXC_ERR`. 7 means
    /// no limit.
    pub rnr_retry: u8,
    /// The code of the delay that our RNR NAKs ask for.
    pub min_rnr_timer: u8,
    /// How many READ and atomic requests we may have outstanding.
    pub max_rd_atomic: u8,
    /// How many READ and atomic requests the peer may have outstanding.
    pub max_dest_rd_atomic: u8,
    /// The migration state is [`Migrated`](super::Migration::Migrated).
    pub is_migrated: bool,
}

impl QpState {
    /// Returns the state with this number.
    pub fn from_code(code: u32) -> Option<Self> {
        use QpState::*;
        let states = [
            Reset,
            Init,
            ReadyToReceive,
            ReadyToSend,
            SendQueueDrain,
            SendQueueError,
            Error,
        ];
        states.get(code as usize).copied()
    }

    /// Returns whether WRs may be posted to the send queue, if only to be flushed (IBA C10-96).
    pub fn takes_sends(self) -> bool {
        !matches!(self, Self::Reset | Self::Init | Self::ReadyToReceive)
    }

    /// Returns whether the responder takes requests.
    pub fn receives(self) -> bool {
        !matches!(self, Self::Reset | Self::Init | Self::Error)
    }

    /// Returns why a QP in this state has no use for a packet.
    pub(super) fn drop_reason(self) -> Reason {
        match self {
            Self::Error => Reason::QpFailed,
            state => Reason::QpNotReady { state },
        }
    }

    pub(super) fn sends(self) -> bool {
        matches!(self, Self::ReadyToSend | Self::SendQueueDrain)
    }

    /// Returns whether the send queue is flushed.
    pub fn flushes_sends(self) -> bool {
        matches!(self, Self::SendQueueError | Self::Error)
    }
}

impl Mtu {
    /// The MTU of 256 bytes.
    pub const MIN: Self = Self(1);
    /// The MTU of 4096 bytes.
    pub const MAX: Self = Self(5);

    /// Returns the MTU with this number.
    pub fn from_code(code: u32) -> Option<Self> {
        matches!(code, 1..=5).then_some(Self(code as u8))
    }

    /// Returns the largest MTU of at most `bytes`, or failing that the smallest of all.
    pub fn at_most(bytes: u32) -> Self {
        let fitting = (1..=5).rev().map(Self).find(|mtu| mtu.bytes() <= bytes);
        fitting.unwrap_or(Self::MIN)
    }

    /// Returns the MTU's number in `enum ibv_mtu`.
    pub fn code(self) -> u32 {
        self.0.into()
    }

    /// Returns the MTU in bytes.
    pub fn bytes(self) -> u32 {
        128u32.wrapping_shl(self.code())
    }

    /// Returns the number of packets in a message of `len` bytes. An empty message takes one.
    pub fn packets(self, len: u32) -> u32 {
        (len.saturating_sub(1) >> 7)
            .wrapping_shr(self.code())
            .saturating_add(1)
    }

    /// Returns the payload bytes in `packets` full packets.
    pub fn span(self, packets: u32) -> u32 {
        packets.saturating_mul(self.bytes())
    }
}

impl QpAttributes {
    /// Returns the attributes of a QP in the RESET state.
    pub fn new(service: Service, number: u32) -> Self {
        Self {
            service,
            number,
            pkey_index: 0,
            pkey: DEFAULT_PKEY,
            qkey: 0,
            dest_qp: 0,
            mtu: Mtu::MIN,
            access: Access::default(),
            timeout: 0,
            retry_count: 0,
            rnr_retry: 0,
            min_rnr_timer: 0,
            max_rd_atomic: 0,
            max_dest_rd_atomic: 0,
            is_migrated: true,
        }
    }

    /// Reloads the P_Key from the port's table, which the SM may change at any time.
    #[inline]
    pub(super) fn load_pkey(&mut self, index: u16, ctx: &impl QueuePair) {
        self.pkey = ctx.pkey(index).unwrap_or(0);
    }

    /// Checks a packet's P_Key, and returns the index of the entry that matches it.
    ///
    /// QP0 accepts any P_Key, QP1 any that matches an entry of the port's table, and any other QP
    /// only one that matches its own.
    #[inline(always)]
    pub(super) fn admit_pkey(&self, pkey: u16, ctx: &impl QueuePair) -> Option<u16> {
        match self.number {
            QP0 => Some(0),
            QP1 => find_pkey(pkey, ctx),
            _ => shares_partition(self.pkey, pkey).then_some(self.pkey_index),
        }
    }

    /// Returns the headers of a packet to the connected peer.
    pub(super) fn header(&self, psn: Psn, body: Body) -> Header {
        Header {
            pkey: self.pkey,
            dest_qp: self.dest_qp,
            psn,
            unreliable: self.service == Service::Uc,
            solicited: false,
            mig_req: self.is_migrated,
            ack_request: false,
            body,
        }
    }
}

/// Returns the index of the first entry in the port's table that matches `pkey`.
#[cold]
fn find_pkey(pkey: u16, ctx: &impl QueuePair) -> Option<u16> {
    let mut table = (0..=u16::MAX).map_while(|index| Some((index, ctx.pkey(index)?)));
    table
        .find(|&(_, own)| shares_partition(own, pkey))
        .map(|(index, _)| index)
}
