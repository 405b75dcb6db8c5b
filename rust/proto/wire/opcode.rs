// SPDX-License-Identifier: GPL-2.0

//! The opcodes of the BTH. All are RC opcodes unless their comments say otherwise.

#![expect(missing_docs, reason = "the constants have the specification's names")]

pub const SEND_FIRST: u8 = 0x00;
pub const SEND_MIDDLE: u8 = 0x01;
pub const SEND_LAST: u8 = 0x02;
pub const SEND_LAST_IMMEDIATE: u8 = 0x03;
pub const SEND_ONLY: u8 = 0x04;
pub const SEND_ONLY_IMMEDIATE: u8 = 0x05;
pub const WRITE_FIRST: u8 = 0x06;
pub const WRITE_MIDDLE: u8 = 0x07;
pub const WRITE_LAST: u8 = 0x08;
pub const WRITE_LAST_IMMEDIATE: u8 = 0x09;
pub const WRITE_ONLY: u8 = 0x0a;
pub const WRITE_ONLY_IMMEDIATE: u8 = 0x0b;
pub const READ_REQUEST: u8 = 0x0c;
pub const READ_RESPONSE_FIRST: u8 = 0x0d;
pub const READ_RESPONSE_MIDDLE: u8 = 0x0e;
pub const READ_RESPONSE_LAST: u8 = 0x0f;
pub const READ_RESPONSE_ONLY: u8 = 0x10;
pub const ACK: u8 = 0x11;
pub const ATOMIC_ACK: u8 = 0x12;
pub const COMPARE_SWAP: u8 = 0x13;
pub const FETCH_ADD: u8 = 0x14;
pub const SEND_LAST_INVALIDATE: u8 = 0x16;
pub const SEND_ONLY_INVALIDATE: u8 = 0x17;
pub const FLUSH: u8 = 0x1c;
pub const ATOMIC_WRITE: u8 = 0x1d;
/// UD SEND Only.
pub const DATAGRAM: u8 = 0x64;
/// UD SEND Only with Immediate.
pub const DATAGRAM_IMMEDIATE: u8 = 0x65;
/// RoCEv2's congestion notification packet (CNP).
pub const CNP: u8 = 0x81;

/// The bit that turns the RC opcode of a SEND or an RDMA WRITE into the UC opcode.
pub const UNRELIABLE: u8 = 0x20;

/// Returns whether `opcode` is a UC opcode.
pub fn is_unreliable(opcode: u8) -> bool {
    (UNRELIABLE | SEND_FIRST..=UNRELIABLE | WRITE_ONLY_IMMEDIATE).contains(&opcode)
}

/// Returns whether `opcode` is a First or a Middle, so that more of its message follows.
pub(super) fn is_first_or_middle(opcode: u8) -> bool {
    matches!(
        opcode & !UNRELIABLE,
        SEND_FIRST
            | SEND_MIDDLE
            | WRITE_FIRST
            | WRITE_MIDDLE
            | READ_RESPONSE_FIRST
            | READ_RESPONSE_MIDDLE
    )
}

/// Returns whether the completer takes a packet with `opcode`: one that a responder sends, or a CNP.
/// At the responder, a CNP would wait behind the very READ response that it is to slow down.
pub(super) fn is_response(opcode: u8) -> bool {
    matches!(opcode, READ_RESPONSE_FIRST..=ATOMIC_ACK | CNP)
}
