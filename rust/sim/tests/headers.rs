// SPDX-License-Identifier: GPL-2.0

//! The transport headers, against bytes written out from the specification's layouts.

use rand::Rng;
use softib::proto::wire::{
    peek, Aeth, AtomicOp, Body, Flush, Header, Malformed, MrRange, Nak, Packet, Part, Psn, Syndrome,
};
use softib_sim::for_each_seed;

const RANGE: MrRange = MrRange {
    address: 0x0102_0304_0506_0708,
    key: 0x1112_1314,
    len: 0x2122_2324,
};
const RETH: &str = "0102030405060708 11121314 21222324";
const IMMEDIATE: Option<[u8; 4]> = Some([0xa1, 0xa2, 0xa3, 0xa4]);

pub fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

fn header(body: Body) -> Header {
    Header {
        pkey: 0x8001,
        dest_qp: 0x12_3456,
        psn: Psn::new(0xab_cdef),
        unreliable: false,
        solicited: false,
        mig_req: true,
        ack_request: false,
        body,
    }
}

fn packet(opcode: u8, rest: &str) -> Vec<u8> {
    hex(&format!("{opcode:02x} 40 8001 00123456 00abcdef {rest}"))
}

fn encode(header: Header, payload: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0xee; header.encoded_len()];
    assert_eq!(header.encode(payload.len() as u32, &mut bytes), bytes.len());
    bytes.extend(payload);
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// Each opcode, with its body and the bytes that follow its BTH.
#[rustfmt::skip]
fn golden() -> Vec<(u8, Body, String)> {
    let [first, middle, last, only] = [(true, false), (false, false), (false, true), (true, true)]
        .map(|(first, last)| Part { first, last });
    let (MrRange { key, address, .. }, msn) = (RANGE, 0x31_3233);
    let send = |part, immediate| Body::Send { part, immediate };
    let write = |target, last, immediate| Body::Write { reth: target, last, immediate };
    let ack = |syndrome| Body::Ack(Aeth { syndrome, msn });
    let atomic = |op| Body::Atomic { rkey: key, address, op };
    let datagram = |immediate| Body::Datagram { qkey: 0x8001_0000, source_qp: 0x41_4243, immediate };
    let atomic_eth = |operands| format!("0102030405060708 11121314 {operands}");
    vec![
        (0x00, send(first, None), "".into()),
        (0x01, send(middle, None), "".into()),
        (0x02, send(last, None), "".into()),
        (0x03, send(last, IMMEDIATE), "a1a2a3a4".into()),
        (0x04, send(only, None), "".into()),
        (0x05, send(only, IMMEDIATE), "a1a2a3a4".into()),
        (0x06, write(Some(RANGE), false, None), RETH.into()),
        (0x07, write(None, false, None), "".into()),
        (0x08, write(None, true, None), "".into()),
        (0x09, write(None, true, IMMEDIATE), "a1a2a3a4".into()),
        (0x0a, write(Some(RANGE), true, None), RETH.into()),
        (0x0b, write(Some(RANGE), true, IMMEDIATE), format!("{RETH} a1a2a3a4")),
        (0x0c, Body::Read(RANGE), RETH.into()),
        (0x0d, Body::ReadResponse { part: first, msn }, "1f313233".into()),
        (0x0e, Body::ReadResponse { part: middle, msn: 0 }, "".into()),
        (0x0f, Body::ReadResponse { part: last, msn }, "1f313233".into()),
        (0x10, Body::ReadResponse { part: only, msn }, "1f313233".into()),
        (0x11, ack(Syndrome::Ack), "1f313233".into()),
        (0x11, ack(Syndrome::Rnr(0x15)), "35313233".into()),
        (0x11, ack(Syndrome::Nak(Nak::Sequence)), "60313233".into()),
        (0x11, ack(Syndrome::Nak(Nak::InvalidRequest)), "61313233".into()),
        (0x11, ack(Syndrome::Nak(Nak::Access)), "62313233".into()),
        (0x11, ack(Syndrome::Nak(Nak::Operation)), "63313233".into()),
        (0x12, Body::AtomicAck { msn, original: 0x51 }, "1f313233 0000000000000051".into()),
        (0x13, atomic(AtomicOp::CompareSwap { compare: 0x61, swap: 0x71 }),
            atomic_eth("0000000000000071 0000000000000061")),
        (0x14, atomic(AtomicOp::FetchAdd(0x71)), atomic_eth("0000000000000071 0000000000000000")),
        (0x16, Body::SendInvalidate { first: false, rkey: key }, "11121314".into()),
        (0x17, Body::SendInvalidate { first: true, rkey: key }, "11121314".into()),
        (0x1c, Body::Flush(Flush { reth: RANGE, whole_region: true, placement: 2 }),
            format!("00000012 {RETH}")),
        (0x1d, Body::AtomicWrite { rkey: key, address, value: *b"12345678" },
            "0102030405060708 11121314 00000008 3132333435363738".into()),
        (0x64, datagram(None), "80010000 00414243".into()),
        (0x65, datagram(IMMEDIATE), "80010000 00414243 a1a2a3a4".into()),
    ]
}

#[test]
fn every_opcode_has_its_golden_bytes() {
    for (opcode, body, rest) in golden() {
        let (header, bytes) = (header(body), packet(opcode, &rest));
        assert_eq!(encode(header, &[]), bytes, "{body:?}");
        let payload = &[];
        assert_eq!(Packet::parse(&bytes), Ok(Packet { header, payload }));
        let is_response = (0x0d..=0x12).contains(&opcode);
        assert_eq!(peek(bytes.first_chunk().unwrap()), (0x12_3456, is_response));
    }
}

#[test]
fn an_unreliable_connection_has_the_opcodes_of_send_and_write() {
    for (opcode, body, rest) in golden().into_iter().filter(|row| row.0 <= 0x0b) {
        let header = Header {
            unreliable: true,
            ..header(body)
        };
        let (bytes, payload) = (packet(0x20 + opcode, &rest), &[]);
        assert_eq!(encode(header, payload), bytes);
        assert_eq!(Packet::parse(&bytes), Ok(Packet { header, payload }));
    }
}

#[test]
fn no_other_opcode_parses() {
    let known: Vec<u8> = golden()
        .iter()
        .map(|row| row.0)
        .chain(0x20..=0x2b)
        .chain([0x81])
        .collect();
    for opcode in (0..=u8::MAX).filter(|opcode| !known.contains(opcode)) {
        for words in 0..10 {
            let bytes = packet(opcode, &"00000000".repeat(words));
            assert_eq!(Packet::parse(&bytes), Err(Malformed), "{opcode:#x}");
        }
    }
}

#[test]
fn flags_and_padding_round_trip() {
    let header = Header {
        solicited: true,
        ack_request: true,
        ..header(golden()[4].1)
    };
    let expected = hex("04 f0 8001 00123456 80abcdef 68000000");
    assert_eq!(encode(header, b"h"), expected);
    for len in 0..=8 {
        let payload = &b"12345678"[..len];
        let bytes = encode(header, payload);
        assert_eq!(Packet::parse(&bytes), Ok(Packet { header, payload }));
    }
}

#[test]
fn a_truncated_header_is_malformed() {
    for (opcode, _, rest) in golden() {
        let bytes = packet(opcode, &rest);
        for len in 0..bytes.len() {
            assert_eq!(Packet::parse(&bytes[..len]), Err(Malformed), "{opcode:#x}");
        }
    }
}

#[test]
fn nonsense_is_malformed() {
    for (what, bytes) in [
        ("version 1", hex("04 41 8001 00123456 00abcdef")),
        ("padding alone", hex("04 50 8001 00123456 00abcdef")),
        ("a ragged end", packet(0x04, "0102")),
        ("an ACK with a payload", packet(0x11, "1f000000 01020304")),
        ("a reserved syndrome", packet(0x11, "40000000")),
        ("a reserved NAK", packet(0x11, "65000000")),
        ("READ data with a NAK", packet(0x10, "60000000 01020304")),
    ] {
        assert_eq!(Packet::parse(&bytes), Err(Malformed), "{what}");
    }
}

#[test]
fn random_bytes_are_refused_or_round_trip() {
    for_each_seed(20, |mut random| {
        let mut accepted = 0;
        for _ in 0..10_000 {
            let mut bytes = vec![0; random.gen_range(0..64)];
            random.fill(&mut bytes[..]);
            // Most random bytes would fail at the opcode or the version.
            if let ([opcode, flags, ..], true) = (&mut bytes[..], random.gen_bool(0.9)) {
                *opcode &= 0x7f >> random.gen_range(0..3);
                *flags &= 0xf0;
            }
            if let Ok(packet) = Packet::parse(&bytes) {
                accepted += 1;
                let again = encode(packet.header, packet.payload);
                assert_eq!(Packet::parse(&again), Ok(packet));
            }
        }
        assert!(accepted > 100, "only {accepted} got past the parser");
    });
}
