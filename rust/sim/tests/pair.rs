// SPDX-License-Identifier: GPL-2.0

//! Helpers for the tests that step two endpoints by hand.

use softib::proto::{
    transport::{Operation, WcStatus, WorkCompletion},
    wire::{Aeth, AtomicOp, Body, Header, MrRange, Psn, Syndrome, DEFAULT_PKEY},
};
use softib_sim::{Endpoint, Frame, PostedReceive, PostedSend, Settings, ALL_ACCESS};

pub const SEND: Operation = Operation::Send { immediate: None };
pub const IMMEDIATE: Option<[u8; 4]> = Some(*b"imm!");

/// Both ends of a connection with the default settings, after `change`.
pub fn connect(change: impl FnOnce(&mut Settings)) -> [Endpoint; 2] {
    let mut settings = Settings::default();
    change(&mut settings);
    settings.connect()
}

/// The PSN that lies `offset` packets into a default connection.
pub fn psn(offset: u32) -> Psn {
    Settings::default().first_psns[0].plus(offset)
}

/// Registers `len` zeros.
pub fn buffer(end: &mut Endpoint, len: usize) -> MrRange {
    end.host.memory.register(vec![0; len], ALL_ACCESS)
}

/// Bytes that differ from those any number of packets away.
pub fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8).collect()
}

pub fn write(MrRange { key, address, .. }: MrRange) -> Operation {
    Operation::Write {
        rkey: key,
        address,
        immediate: None,
    }
}

pub fn write_with_immediate(MrRange { key, address, .. }: MrRange) -> Operation {
    let immediate = IMMEDIATE;
    Operation::Write {
        rkey: key,
        address,
        immediate,
    }
}

pub fn read(MrRange { key, address, .. }: MrRange) -> Operation {
    Operation::Read { rkey: key, address }
}

pub fn increment(MrRange { key, address, .. }: MrRange) -> Operation {
    let op = AtomicOp::FetchAdd(1);
    Operation::Atomic {
        rkey: key,
        address,
        op,
    }
}

/// Posts `operation` with a new local buffer of `len` bytes, which it returns.
pub fn post(end: &mut Endpoint, id: u64, operation: Operation, len: usize) -> MrRange {
    let local = buffer(end, len);
    end.post_send(PostedSend::new(id, operation, &[local]));
    local
}

/// Posts a receive with a new buffer of `len` bytes, which it returns.
pub fn post_receive(end: &mut Endpoint, id: u64, len: usize) -> MrRange {
    let local = buffer(end, len);
    let sges = vec![local];
    end.post_receive(PostedReceive { id, sges });
    local
}

/// Gives `frames` to `end` all at once, and returns what it sends then.
pub fn answer(end: &mut Endpoint, frames: impl IntoIterator<Item = Frame>) -> Vec<Frame> {
    frames.into_iter().for_each(|frame| end.deliver(frame));
    end.run()
}

/// Passes packets to and fro, with the clocks stopped, until both ends are silent.
pub fn exchange(a: &mut Endpoint, b: &mut Endpoint) {
    let mut to_a = b.run();
    loop {
        to_a = answer(b, answer(a, to_a));
        if to_a.is_empty() {
            return;
        }
    }
}

/// Moves the clock to the sender's deadline. Returns how far that was, and what was sent then.
pub fn expire(end: &mut Endpoint) -> (u64, Vec<Frame>) {
    let deadline = end.deadline.expect("no timer is running");
    let waited = deadline.0 - end.host.now.0;
    end.host.now = deadline;
    (waited, end.run())
}

pub fn header(offset: u32, body: Body) -> Header {
    Header {
        pkey: DEFAULT_PKEY,
        dest_qp: 0,
        psn: psn(offset),
        unreliable: false,
        solicited: false,
        mig_req: true,
        ack_request: true,
        body,
    }
}

/// Gives `end` a made-up packet with `len` bytes of payload, and returns what it sends then.
pub fn inject(end: &mut Endpoint, header: Header, len: usize) -> Vec<Frame> {
    let frame = Frame::forge(&end.host.ip_udp, header, &vec![0x5a; len]);
    answer(end, [frame])
}

pub fn verdict(syndrome: Syndrome) -> Body {
    Body::Ack(Aeth { syndrome, msn: 0 })
}

/// The offset and the syndrome of each of `frames`, which must all be ACKs or NAKs.
pub fn verdicts(frames: &[Frame]) -> Vec<(u32, Syndrome)> {
    let verdict = |header: Header| match header.body {
        Body::Ack(aeth) => (header.psn.since(psn(0)), aeth.syndrome),
        body => panic!("{body:?} is no acknowledgement"),
    };
    frames.iter().map(Frame::header).map(verdict).collect()
}

/// How far into a default connection each of `frames` lies.
pub fn offsets(frames: &[Frame]) -> Vec<u32> {
    let offset = |frame: &Frame| frame.header().psn.since(psn(0));
    frames.iter().map(offset).collect()
}

pub fn statuses(completions: &[WorkCompletion]) -> Vec<(u64, WcStatus)> {
    completions.iter().map(|it| (it.wr_id, it.status)).collect()
}
