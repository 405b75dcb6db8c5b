// SPDX-License-Identifier: GPL-2.0

//! The bytes of a packet.

mod bytes;
mod envelope;
mod header;
mod opcode;
mod psn;

pub use envelope::{Addressing, Crc32, Envelope, Gid, Network, ROCE_PORT};
pub use header::{
    peek, Aeth, AtomicOp, Body, Header, Malformed, Nak, Packet, Part, Range, Syndrome,
};
pub use psn::{psn_compare, Psn};

/// Bytes in the base transport header.
pub const BTH_LEN: usize = 12;
/// Bytes in the invariant CRC.
pub const ICRC_LEN: usize = 4;
/// Bytes in the global route header, which starts every received datagram.
pub const GRH_LEN: usize = 40;
/// Bytes in the longest packet, from BTH to ICRC: a full WRITE with immediate data.
pub const MAX_PACKET_LEN: usize = BTH_LEN + 20 + 4096 + ICRC_LEN;
/// The full-member key of the default partition.
pub const DEFAULT_PKEY: u16 = 0xffff;
