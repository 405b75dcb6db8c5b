// SPDX-License-Identifier: GPL-2.0

//! What a requester puts on the wire, and what it says of itself.

use softib::proto::{
    counter::Counter,
    scheduling::Role,
    transport::{Operation, Progress, WcOpcode, BASE_WINDOW},
    wire::{AtomicOp, Body, Flush, MrRange, Nak, Part, Syndrome, BTH_LEN},
};
use softib_sim::PostedSend;

use crate::pair::*;

#[test]
fn each_operation_has_the_opcodes_that_it_says() {
    let range = buffer(&mut connect(|_| {})[0], 8);
    let MrRange { key, address, .. } = range;
    let op = AtomicOp::CompareSwap {
        compare: 1,
        swap: 2,
    };
    let flush = Flush {
        reth: range,
        whole_region: false,
        placement: 1,
    };
    let immediate = IMMEDIATE;
    for (operation, on_the_wire, in_the_completion) in [
        (SEND, 0x04, WcOpcode::Send),
        (Operation::Send { immediate }, 0x05, WcOpcode::Send),
        (write(range), 0x0a, WcOpcode::Write),
        (write_with_immediate(range), 0x0b, WcOpcode::Write),
        (read(range), 0x0c, WcOpcode::Read),
        (
            Operation::Atomic {
                rkey: key,
                address,
                op,
            },
            0x13,
            WcOpcode::CompareSwap,
        ),
        (increment(range), 0x14, WcOpcode::FetchAdd),
        (
            Operation::SendInvalidate { rkey: key },
            0x17,
            WcOpcode::Send,
        ),
        (Operation::Flush(flush), 0x1c, WcOpcode::Flush),
        (
            Operation::AtomicWrite { rkey: key, address },
            0x1d,
            WcOpcode::AtomicWrite,
        ),
    ] {
        let [mut a, _] = connect(|_| {});
        let local = buffer(&mut a, 8);
        a.post_send(match operation {
            Operation::Flush(_) => PostedSend::new(1, operation, &[]),
            Operation::AtomicWrite { .. } => PostedSend::inline(1, operation, &[0; 8]),
            _ => PostedSend::new(1, operation, &[local]),
        });
        assert_eq!(a.run()[0].packet()[0], on_the_wire);
        assert_eq!(operation.packet_opcode(), Some(on_the_wire));
        let part = Part {
            first: true,
            last: true,
        };
        let response = Body::ReadResponse { part, msn: 0 };
        let (answer, len) = match operation {
            Operation::Atomic { .. } => (
                Body::AtomicAck {
                    msn: 0,
                    original: 0,
                },
                0,
            ),
            Operation::Read { .. } => (response, 8),
            Operation::Flush(_) | Operation::AtomicWrite { .. } => (response, 0),
            _ => (verdict(Syndrome::Ack), 0),
        };
        inject(&mut a, header(0, answer), len);
        assert_eq!(a.host.sent[0].opcode, in_the_completion);
    }
    assert_eq!(Operation::Invalid.packet_opcode(), None);
}

#[test]
fn a_failed_completion_has_no_opcode_and_no_length() {
    let [mut a, mut b] = connect(|_| {});
    let remote = buffer(&mut b, 8);
    post(&mut a, 1, read(remote), 9);
    post(&mut a, 2, write(remote), 8);
    post_receive(&mut a, 3, 8);
    exchange(&mut a, &mut b);
    let all = a.host.sent.iter().chain(&a.host.received);
    let fields: Vec<_> = all.map(|it| (it.opcode as u8, it.byte_len)).collect();
    assert_eq!(fields, [(0, 0); 3]);
}

#[test]
fn only_the_last_packet_of_a_message_that_takes_a_receive_solicits_an_event() {
    let target = buffer(&mut connect(|_| {})[1], 300);
    for (operation, takes_receive) in [
        (SEND, true),
        (Operation::SendInvalidate { rkey: 1 }, true),
        (write_with_immediate(target), true),
        (write(target), false),
    ] {
        for asked in [false, true] {
            let [mut a, _] = connect(|_| {});
            let mut send = PostedSend::new(1, operation, &[buffer(&mut a, 300)]);
            send.request.solicited = asked;
            a.post_send(send);
            let bits: Vec<_> = a.run().iter().map(|it| it.header().solicited).collect();
            assert_eq!(bits, [false, asked && takes_receive], "{operation:?}");
        }
    }
}

#[test]
fn a_step_keeps_to_its_budget_and_says_that_more_is_unsent() {
    let [mut a, _] = connect(|_| {});
    post(&mut a, 1, SEND, 10 * 256);
    assert_eq!(a.step(Role::Requester, 7).len(), 7);
    assert!(a.sender.has_unsent() && a.is_due(Role::Requester));
    assert_eq!(a.step(Role::Requester, 7).len(), 3);
    assert!(!a.sender.has_unsent() && !a.is_due(Role::Requester));
    assert_eq!(a.sender.next_psn(), psn(10));
}

#[test]
fn progress_shows_each_kind_of_wait() {
    let [mut a, _] = connect(|_| {});
    post(&mut a, 1, SEND, 10 * 256);
    a.run();
    inject(&mut a, header(2, verdict(Syndrome::Nak(Nak::Sequence))), 0);
    let resending = Progress {
        oldest: psn(2),
        in_flight: 8,
        window: BASE_WINDOW / 2,
        retries: 1,
        rnr_retries: 0,
        awaits_receiver: false,
    };
    assert_eq!(a.sender.progress(), resending);

    inject(&mut a, header(2, verdict(Syndrome::Rnr(1))), 0);
    let waiting = Progress {
        in_flight: 0,
        window: BASE_WINDOW / 4,
        retries: 0,
        rnr_retries: 1,
        awaits_receiver: true,
        ..resending
    };
    assert_eq!(a.sender.progress(), waiting);
}

#[test]
fn the_window_halves_down_to_eight_and_regrows_by_one_for_eight_packets() {
    let [mut a, _] = connect(|_| {});
    post(&mut a, 1, SEND, 1000 * 256);
    a.run();
    let resent = [(); 6].map(|()| expire(&mut a).1.len());
    assert_eq!(resent, [128, 64, 32, 16, 8, 8]);
    assert_eq!(
        inject(&mut a, header(6, verdict(Syndrome::Ack)), 0).len(),
        7
    );
    assert_eq!(
        inject(&mut a, header(7, verdict(Syndrome::Ack)), 0).len(),
        2
    );
}

#[test]
fn padding_is_zeros() {
    let [mut a, _] = connect(|_| {});
    a.post_send(PostedSend::inline(1, SEND, b"x"));
    assert_eq!(a.run()[0].packet()[BTH_LEN..][..4], *b"x\0\0\0");
}

#[test]
fn only_sends_that_succeed_are_counted_as_such() {
    let [mut a, mut b] = connect(|_| {});
    let target = buffer(&mut b, 8);
    for (id, operation) in (0..).zip([SEND, SEND, SEND, write_with_immediate(target)]) {
        post_receive(&mut b, id, 8);
        post(&mut a, id, operation, 8);
    }
    post_receive(&mut b, 4, 7);
    post(&mut a, 4, SEND, 8);
    exchange(&mut a, &mut b);
    assert_eq!((a.host.sent.len(), b.host.received.len()), (5, 5));
    assert_eq!(a.host.counted(Counter::Sends), 3);
    assert_eq!(b.host.counted(Counter::Receives), 3);
}

#[test]
fn an_answer_of_another_partition_is_counted_and_dropped() {
    let [mut a, _] = connect(|_| {});
    post(&mut a, 1, SEND, 1);
    a.run();
    let mut ack = header(0, verdict(Syndrome::Ack));
    ack.pkey = 0xfffe;
    inject(&mut a, ack, 0);
    assert_eq!(a.host.sent, []);
    let counters = [Counter::PkeyViolations, Counter::Misdirected];
    assert_eq!(counters.map(|it| a.host.counted(it)), [1, 1]);
}
