// SPDX-License-Identifier: GPL-2.0

//! The names of the base transport header's opcodes.

use softib::proto::wire::opcode::*;

const OPERATIONS: [(u8, &str); 25] = [
    (SEND_FIRST, "SEND_FIRST"),
    (SEND_MIDDLE, "SEND_MIDDLE"),
    (SEND_LAST, "SEND_LAST"),
    (SEND_LAST_IMMEDIATE, "SEND_LAST_IMM"),
    (SEND_ONLY, "SEND_ONLY"),
    (SEND_ONLY_IMMEDIATE, "SEND_ONLY_IMM"),
    (WRITE_FIRST, "WRITE_FIRST"),
    (WRITE_MIDDLE, "WRITE_MIDDLE"),
    (WRITE_LAST, "WRITE_LAST"),
    (WRITE_LAST_IMMEDIATE, "WRITE_LAST_IMM"),
    (WRITE_ONLY, "WRITE_ONLY"),
    (WRITE_ONLY_IMMEDIATE, "WRITE_ONLY_IMM"),
    (READ_REQUEST, "READ_REQUEST"),
    (READ_RESPONSE_FIRST, "READ_RESPONSE_FIRST"),
    (READ_RESPONSE_MIDDLE, "READ_RESPONSE_MIDDLE"),
    (READ_RESPONSE_LAST, "READ_RESPONSE_LAST"),
    (READ_RESPONSE_ONLY, "READ_RESPONSE_ONLY"),
    (ACK, "ACK"),
    (ATOMIC_ACK, "ATOMIC_ACK"),
    (COMPARE_SWAP, "COMPARE_SWAP"),
    (FETCH_ADD, "FETCH_ADD"),
    (SEND_LAST_INVALIDATE, "SEND_LAST_INV"),
    (SEND_ONLY_INVALIDATE, "SEND_ONLY_INV"),
    (FLUSH, "FLUSH"),
    (ATOMIC_WRITE, "ATOMIC_WRITE"),
];

/// The service and the operation.
fn parts(opcode: u8) -> Option<(&'static str, &'static str)> {
    let (service, operation) = match opcode {
        CNP => return Some(("ROCE", "CNP")),
        DATAGRAM => ("UD", SEND_ONLY),
        DATAGRAM_IMMEDIATE => ("UD", SEND_ONLY_IMMEDIATE),
        _ if is_unreliable(opcode) => ("UC", opcode & !UNRELIABLE),
        _ => ("RC", opcode),
    };
    OPERATIONS
        .iter()
        .find(|(code, _)| *code == operation)
        .map(|(_, name)| (service, *name))
}

pub fn name(opcode: u8) -> String {
    parts(opcode).map_or(format!("{opcode:#04x}"), |(service, operation)| {
        format!("{service}_{operation}")
    })
}

/// Those whose names start with these words, with or without their service.
pub fn named(words: &str) -> Vec<u8> {
    let wanted = format!("{}_", words.replace("RDMA_", ""));
    if wanted == "ATOMIC_" {
        return vec![COMPARE_SWAP, FETCH_ADD, ATOMIC_ACK];
    }
    let matches = |&opcode: &u8| {
        parts(opcode).is_some_and(|(service, operation)| {
            [format!("{operation}_"), format!("{service}_{operation}_")]
                .iter()
                .any(|name| name.starts_with(&wanted))
        })
    };
    (0..=u8::MAX).filter(matches).collect()
}
