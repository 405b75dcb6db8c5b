// SPDX-License-Identifier: GPL-2.0

//! Packets that no honest peer would send, but that pass the ICRC and lie near the window.

use std::collections::VecDeque;

use softib::proto::{
    transport::Service,
    wire::{Aeth, Body, Header, MrRange, Nak, Part, Syndrome, BTH_LEN, DEFAULT_PKEY},
};
use softib_sim::{Endpoint, Frame, Host};

use super::{
    regions,
    work::{atomic_op, flush, immediate, Care},
};
use crate::input::Input;

/// Bytes in the longest transport headers, those of an atomic request.
const HEADERS_LEN: usize = BTH_LEN + 28;

fn syndrome(input: &mut Input<'_>) -> Syndrome {
    match input.up_to(7) {
        0..=3 => Syndrome::Ack,
        4 => Syndrome::Rnr(input.any()),
        5..=6 => Syndrome::Nak(Nak::Sequence),
        _ => Syndrome::Nak(input.pick(&[Nak::InvalidRequest, Nak::Access, Nak::Operation])),
    }
}

/// The body of the packet that is this `part` of a message about `range`.
fn body(kind: u32, part: Part, range: MrRange, input: &mut Input<'_>) -> Body {
    let MrRange { key, address, .. } = range;
    let immediate = if part.last { immediate(input) } else { None };
    match kind {
        1 => Body::Write {
            reth: part.first.then_some(range),
            last: part.last,
            immediate,
        },
        2 if part.last => Body::SendInvalidate {
            first: part.first,
            rkey: input.mostly_among(&[key, Host::FIXED_KEY]),
        },
        0 | 2 => Body::Send { part, immediate },
        3 => Body::ReadResponse { part, msn: 0 },
        4 => Body::Read(range),
        5 => Body::Atomic {
            rkey: key,
            address,
            op: atomic_op(input),
        },
        6 => Body::AtomicWrite {
            rkey: key,
            address,
            value: [7; 8],
        },
        7 => Body::Flush(flush(range, input)),
        8 => Body::AtomicAck {
            msn: 0,
            original: 7,
        },
        9..=10 => Body::Ack(Aeth {
            syndrome: syndrome(input),
            msn: 0,
        }),
        _ => Body::Datagram {
            qkey: input.near(0),
            source_qp: input.near(2),
            immediate,
        },
    }
}

/// The packets of one message for `end`, or some of them.
pub(super) fn invent(end: &Endpoint, input: &mut Input<'_>) -> Vec<Frame> {
    let (attributes, progress) = (end.sender.attributes(), end.sender.progress());
    let kind = match attributes.service {
        _ if input.is_odd() => input.up_to(11),
        Service::Rc => input.up_to(10),
        Service::Uc => input.up_to(1),
        Service::Ud => 11,
    };
    let range = Care::Careless.range(regions::length(input), input);
    let (len, mtu) = match kind {
        0..=3 => (range.len.min(40 * 256), attributes.mtu.bytes()),
        11 => (range.len.min(4096), 4096),
        _ => (0, 1),
    };
    let first_psn = match kind {
        3 | 8..=10 if input.any() => progress.oldest,
        3 | 8..=10 => progress.oldest.plus(input.up_to(progress.in_flight + 1)),
        _ if input.one_in(4) => end
            .responder
            .expected_psn()
            .plus(2u32.wrapping_sub(input.up_to(40))),
        _ => end.responder.expected_psn(),
    };
    let first_psn = first_psn.plus(input.near(0));
    let packets = len.div_ceil(mtu).max(1);
    let (pkey, unreliable) = (
        input.mostly(DEFAULT_PKEY),
        attributes.service == Service::Uc,
    );
    let (start, stop) = (input.near(0), input.near(packets).min(packets));
    let forge = |index: u32| {
        let part = Part {
            first: index == 0,
            last: index + 1 == packets,
        };
        let header = Header {
            pkey,
            dest_qp: attributes.number,
            psn: first_psn.plus(index),
            unreliable,
            solicited: false,
            mig_req: true,
            ack_request: part.last && !input.one_in(4),
            body: body(kind, part, range, input),
        };
        let payload = vec![1; (len - index * mtu).min(mtu) as usize];
        Frame::forge(&end.host.ip_udp, header, &payload)
    };
    let mut frames: Vec<_> = (start..stop).map(forge).collect();
    if !frames.is_empty() && input.one_in(4) {
        let index = input.index(frames.len());
        frames[index] = alter(&frames[index], end, input);
    }
    frames
}

fn alter(frame: &Frame, end: &Endpoint, input: &mut Input<'_>) -> Frame {
    let mut packet = frame.packet().to_vec();
    let headers_len = packet.len().min(HEADERS_LEN);
    match input.up_to(3) {
        0 => input.garble(&mut packet[..headers_len], 3),
        1 => packet.resize((packet.len() + input.index(17)).saturating_sub(8), 0),
        2 => packet.resize(input.index(4400), 0),
        _ => packet = input.bytes(64).to_vec(),
    }
    Frame::seal(&end.host.ip_udp, &packet)
}

/// Loses, repeats, reorders, damages or alters one of the packets on their way to `end`.
pub(super) fn meddle(wire: &mut VecDeque<Frame>, end: &Endpoint, input: &mut Input<'_>) {
    if wire.is_empty() {
        return;
    }
    let (one, other) = (input.index(wire.len()), input.index(wire.len()));
    match input.up_to(5) {
        0 => drop(wire.remove(one)),
        1 => wire.insert(other, wire[one].clone()),
        2 => wire.swap(one, other),
        3 => input.garble(&mut wire[one].bytes, 1),
        _ => wire[one] = alter(&wire[one], end, input),
    }
}
