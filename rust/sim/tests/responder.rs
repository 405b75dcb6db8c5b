// SPDX-License-Identifier: GPL-2.0

//! What a responder answers.

use rand::Rng;
use softib::proto::{
    counter::Counter,
    scheduling::Role,
    transport::{Access, Inbound, QpEvent, QpState, ResponderResources, WcStatus},
    wire::{Aeth, AtomicOp, Body, Header, MrRange, Nak, Part, Syndrome},
};
use softib_sim::{for_each_seed, Endpoint, Frame, Pieces};

use crate::pair::*;

fn send(first: bool, last: bool) -> Body {
    Body::Send {
        part: Part { first, last },
        immediate: None,
    }
}

fn write_part(target: Option<MrRange>, last: bool) -> Body {
    Body::Write {
        reth: target,
        last,
        immediate: None,
    }
}

#[test]
fn one_ack_answers_a_whole_train() {
    let [mut a, mut b] = connect(|_| {});
    let target = buffer(&mut b, 8);
    for id in 0..20 {
        post(&mut a, id, write(target), 8);
    }
    let acks = answer(&mut b, a.run());
    assert_eq!(offsets(&acks), [19]);
    let (syndrome, msn) = (Syndrome::Ack, 20);
    assert_eq!(acks[0].header().body, Body::Ack(Aeth { syndrome, msn }));
    answer(&mut a, acks);
    assert_eq!(a.host.sent.len(), 20);
}

#[test]
fn a_long_message_is_acknowledged_four_times_a_window_and_at_its_end() {
    let [mut a, mut b] = connect(|_| {});
    post(&mut a, 1, write(buffer(&mut b, 200 * 256)), 200 * 256);
    let one_by_one = a.run().into_iter();
    let acks: Vec<_> = one_by_one.flat_map(|it| answer(&mut b, [it])).collect();
    assert_eq!(offsets(&acks), [63, 127, 191, 199]);
}

#[test]
fn each_gap_gets_one_sequence_nak() {
    let [mut a, mut b] = connect(|_| {});
    post(&mut a, 1, write(buffer(&mut b, 6 * 256)), 6 * 256);
    let sent = a.run();
    let mut arrive = |order: &[usize]| {
        let frames = order.iter().map(|&index| sent[index].clone());
        verdicts(&answer(&mut b, frames))
    };
    assert_eq!(arrive(&[0, 2, 3]), [(1, Syndrome::Nak(Nak::Sequence))]);
    assert_eq!(arrive(&[4, 5]), []);
    assert_eq!(arrive(&[1, 2, 4, 5]), [(3, Syndrome::Nak(Nak::Sequence))]);
}

#[test]
fn a_duplicate_send_is_acknowledged_and_takes_no_receive() {
    let [mut a, mut b] = connect(|_| {});
    post_receive(&mut b, 8, 1);
    post_receive(&mut b, 9, 1);
    post(&mut a, 1, SEND, 1);
    let sent = a.run();
    answer(&mut b, sent.clone());
    assert_eq!(verdicts(&answer(&mut b, sent)), [(0, Syndrome::Ack)]);
    assert_eq!(statuses(&b.host.received), [(8, WcStatus::Success)]);
}

#[test]
fn duplicate_atomics_get_their_saved_results_even_after_the_history_moves() {
    let [mut a, mut b] = connect(|_| {});
    let counter = buffer(&mut b, 8);
    for id in 0..4 {
        post(&mut a, id, increment(counter), 8);
    }
    let sent = a.run();
    answer(&mut b, sent.clone());
    let Ok(history) = ResponderResources::new(8);
    b.responder.replace_resources(history);
    let again = answer(&mut b, sent);
    let bodies: Vec<_> = again.iter().map(|frame| frame.header().body).collect();
    let saved = [0, 1, 2, 3].map(|original| Body::AtomicAck { msn: 4, original });
    assert_eq!(bodies, saved);
    assert_eq!(b.host.memory.read(counter), 4u64.to_ne_bytes());
}

#[test]
fn a_stale_read_of_a_region_that_has_gone_fails_nothing() {
    let [mut a, mut b] = connect(|_| {});
    let remote = buffer(&mut b, 1024);
    post(&mut a, 1, read(remote), 1024);
    let request = a.run();
    answer(&mut b, request.clone());
    b.host.memory.deregister(remote);
    assert!(answer(&mut b, request).is_empty());
    assert_eq!(b.host.state, QpState::ReadyToSend);
}

#[test]
fn a_region_that_goes_during_the_replay_of_a_stale_read_fails_nothing() {
    let [mut a, mut b] = connect(|_| {});
    let remote = buffer(&mut b, 1024);
    post(&mut a, 1, read(remote), 1024);
    let request = a.run();
    answer(&mut a, answer(&mut b, request.clone()));
    assert_eq!(statuses(&a.host.sent), [(1, WcStatus::Success)]);

    b.deliver(request[0].clone());
    assert_eq!(offsets(&b.step(Role::Responder, 2)), [0]);
    b.host.memory.deregister(remote);
    assert!(b.run().is_empty());
    assert_eq!(b.host.state, QpState::ReadyToSend);
}

#[test]
fn a_packet_that_breaks_the_protocol_is_an_invalid_request() {
    let target = buffer(&mut connect(|_| {})[1], 1024);
    let sized = |len| Some(MrRange { len, ..target });
    let begun = (write_part(sized(600), false), 256);
    for packets in [
        &[(send(false, false), 256)][..],
        &[(send(false, true), 1)],
        &[(send(true, false), 252)],
        &[(send(true, true), 260)],
        &[(write_part(None, true), 1)],
        &[(write_part(sized(8), true), 4)],
        &[(write_part(sized(8), true), 12)],
        &[(write_part(sized(256), false), 256)],
        &[(Body::Read(sized((1 << 31) + 1).unwrap()), 0)],
        &[(
            Body::SendInvalidate {
                first: false,
                rkey: 1,
            },
            4,
        )],
        &[begun, begun],
        &[
            (write_part(sized(300), false), 256),
            (write_part(None, false), 256),
        ],
        &[begun, (send(false, true), 1)],
        &[begun, (Body::Read(target), 0)],
        &[begun, (write_part(None, true), 256)],
    ] {
        let [_, mut b] = connect(|_| {});
        assert_eq!(buffer(&mut b, 1024), target);
        let mut answers = Vec::new();
        for (offset, &(body, len)) in (0..).zip(packets) {
            answers = inject(&mut b, header(offset, body), len);
        }
        let nak = (packets.len() as u32 - 1, Syndrome::Nak(Nak::InvalidRequest));
        assert_eq!(verdicts(&answers), [nak], "{packets:?}");
        assert_eq!(b.host.events, [QpEvent::InvalidRequest]);
        assert_eq!(b.host.state, QpState::Error);
    }
}

#[test]
fn a_packet_of_another_partition_is_counted_and_dropped() {
    for (own, theirs, accepted) in [
        (0xffff, 0x7fff, true),
        (0x7fff, 0xffff, true),
        (0x7fff, 0x7fff, false),
        (0xffff, 0xfffe, false),
    ] {
        let [_, mut b] = connect(|_| {});
        b.host.pkeys = vec![own];
        let mut request = header(0, send(true, true));
        request.pkey = theirs;
        assert_eq!(inject(&mut b, request, 0).len(), usize::from(accepted));
        let violations = b.host.counted(Counter::PkeyViolations);
        assert_eq!(violations, u64::from(!accepted));
    }
}

#[test]
fn random_packets_change_no_memory_that_the_peer_may_only_read() {
    for_each_seed(2000, |mut random| {
        let [_, mut b] = connect(|_| {});
        let guarded = b.host.memory.register(vec![7; 1024], Access::REMOTE_READ);
        let open = buffer(&mut b, 1024);
        post_receive(&mut b, 1, 600);
        post(&mut b, 2, read(open), 300);
        b.run();
        for _ in 0..20 {
            let lens = [0, 8, 44, 256, 300, 512, 1 << 31, u32::MAX];
            let mut len = || lens[random.gen_range(0..lens.len())];
            let (offset, range_len, payload_len) = (len(), len(), len() % 1024);
            let range = MrRange {
                len: range_len,
                ..[guarded, open][random.gen_range(0..2)].slice(offset, 0)
            };
            let (MrRange { key, address, .. }, op) = (range, AtomicOp::FetchAdd(1));
            let (first, last) = random.gen();
            let (part, msn) = (Part { first, last }, 0);
            let (body, payload_len) = match random.gen_range(0..7) {
                0 => (send(first, last), payload_len),
                1 => (write_part(first.then_some(range), last), payload_len),
                2 => (Body::Read(range), 0),
                3 => (
                    Body::Atomic {
                        rkey: key,
                        address,
                        op,
                    },
                    0,
                ),
                4 => (Body::ReadResponse { part, msn }, payload_len),
                5 => (Body::AtomicAck { msn, original: 1 }, 0),
                _ => (verdict(Syndrome::Rnr(random.gen())), 0),
            };
            let expected = b.responder.expected_psn().since(psn(0));
            let at = [0, 1, expected, expected, random.gen()][random.gen_range(0..5)];
            inject(&mut b, header(at, body), payload_len as usize);
        }
        assert_eq!(b.host.memory.read(guarded), [7; 1024]);
    });
}

#[test]
fn each_packet_that_is_out_of_turn_and_each_ack_that_is_saved_is_counted() {
    let [mut a, mut b] = connect(|_| {});
    let target = buffer(&mut b, 10 * 256);
    post(&mut a, 1, write(target), 10 * 256);
    (2..=4).for_each(|id| _ = post(&mut a, id, write(target), 8));
    let sent = a.run();
    let counters = [
        Counter::EarlyRequests,
        Counter::DuplicateRequests,
        Counter::AcksDeferred,
    ];
    for (arriving, counts) in [
        (2..5, [3, 0, 0]),
        (0..4, [3, 0, 0]),
        (1..3, [3, 2, 0]),
        (1..13, [3, 5, 3]),
    ] {
        answer(&mut b, sent[arriving].to_vec());
        assert_eq!(counters.map(|it| b.host.counted(it)), counts);
    }
    assert_eq!(b.responder.expected_psn(), psn(13));
}

#[test]
fn a_packet_that_asks_for_no_ack_gets_none() {
    let [mut a, mut b] = connect(|_| {});
    post(&mut a, 1, write(buffer(&mut b, 600)), 600);
    assert!(answer(&mut b, a.run().drain(..2)).is_empty());
}

#[test]
fn a_duplicate_read_cannot_reach_past_what_was_executed() {
    let [_, mut b] = connect(|_| {});
    let remote = buffer(&mut b, 1024);
    let mut responses = |len| inject(&mut b, header(0, Body::Read(remote.slice(0, len))), 0).len();
    assert_eq!([512, 512, 513].map(&mut responses), [2, 2, 0]);
}

#[test]
fn a_duplicate_read_cannot_try_a_key_that_no_read_has_used() {
    let [_, mut b] = connect(|_| {});
    let [first, second, secret] = [(); 3].map(|()| buffer(&mut b, 8));
    let mut responses =
        |(offset, range)| inject(&mut b, header(offset, Body::Read(range)), 0).len();
    let reads = [
        (0, first),
        (1, second),
        (0, secret),
        (0, first),
        (1, second),
    ];
    assert_eq!(reads.map(&mut responses), [1, 1, 0, 1, 1]);
}

#[test]
fn a_write_with_immediate_and_a_bad_key_fails_its_receive() {
    let [mut a, mut b] = connect(|_| {});
    let gone = buffer(&mut b, 8);
    b.host.memory.deregister(gone);
    post_receive(&mut b, 7, 0);
    post_receive(&mut b, 8, 0);
    post(&mut a, 1, write_with_immediate(gone), 8);
    exchange(&mut a, &mut b);
    assert_eq!(statuses(&a.host.sent), [(1, WcStatus::RemoteAccess)]);
    let expected = [(7, WcStatus::LocalAccess), (8, WcStatus::Flushed)];
    assert_eq!(statuses(&b.host.received), expected);
}

#[test]
fn a_repeated_read_ends_the_response_in_progress() {
    let [_, mut b] = connect(|_| {});
    let remote = buffer(&mut b, 100 * 256);
    let request = |b: &Endpoint, offset, skipped: u32| {
        let rest = Body::Read(remote.slice(skipped * 256, u32::MAX));
        Frame::forge(&b.host.ip_udp, header(offset + skipped, rest), &[])
    };
    // The second READ was on its way before the requester missed a response to the first.
    b.deliver(request(&b, 0, 0));
    b.deliver(request(&b, 100, 0));
    assert_eq!(offsets(&b.step(Role::Responder, 11)), Vec::from_iter(0..10));
    b.deliver(request(&b, 0, 5));
    b.deliver(request(&b, 100, 0));

    // The second READ is not answered out of turn, and its repeat does not end the new response to
    // the first.
    assert_eq!(offsets(&b.step(Role::Responder, 4)), [5, 6]);
    assert_eq!(offsets(&b.run()), Vec::from_iter(7..200));
}

#[test]
fn a_repeated_read_of_another_partition_ends_nothing() {
    let [_, mut b] = connect(|_| {});
    let request = header(0, Body::Read(buffer(&mut b, 10 * 256)));
    b.deliver(Frame::forge(&b.host.ip_udp, request, &[]));
    assert_eq!(offsets(&b.step(Role::Responder, 2)), [0]);
    let foreign = Header {
        pkey: 0x8001,
        ..request
    };
    assert_eq!(offsets(&inject(&mut b, foreign, 0)), Vec::from_iter(1..10));
}

#[test]
fn the_error_state_ends_the_answer_to_a_read() {
    let [mut a, mut b] = connect(|_| {});
    post(&mut a, 1, read(buffer(&mut b, 1024)), 1024);
    b.deliver(a.run().remove(0));
    assert_eq!(offsets(&b.step(Role::Responder, 2)), [0]);
    b.modify(QpState::Error);
    assert!(b.run().is_empty());
}

#[test]
fn a_refused_write_is_reported_by_the_receive_that_it_has_taken() {
    let [_, mut b] = connect(|_| {});
    let target = buffer(&mut b, 257);
    post_receive(&mut b, 9, 0);
    inject(&mut b, header(0, write_part(Some(target), false)), 256);
    b.host.memory.deregister(target);
    let last = Body::Write {
        reth: None,
        last: true,
        immediate: Some(*b"imm!"),
    };
    inject(&mut b, header(1, last), 1);
    assert_eq!(statuses(&b.host.received), [(9, WcStatus::LocalAccess)]);
    assert_eq!(b.host.events, []);
}

#[test]
fn a_send_cannot_end_with_an_empty_packet() {
    let [_, mut b] = connect(|_| {});
    post_receive(&mut b, 9, 256);
    inject(&mut b, header(0, send(true, false)), 256);
    let nak = inject(&mut b, header(1, send(false, true)), 0);
    assert_eq!(verdicts(&nak), [(1, Syndrome::Nak(Nak::InvalidRequest))]);
}

#[test]
fn the_longest_message_is_not_too_long() {
    let [_, mut b] = connect(|_| {});
    let unknown = MrRange {
        key: 1,
        address: 0,
        len: 1 << 31,
    };
    let nak = inject(&mut b, header(0, Body::Read(unknown)), 0);
    assert_eq!(verdicts(&nak), [(0, Syndrome::Nak(Nak::Access))]);
}

#[test]
fn a_duplicate_train_that_ends_just_before_the_expected_packet_is_acknowledged() {
    let [mut a, mut b] = connect(|_| {});
    post(&mut a, 1, write(buffer(&mut b, 6 * 256)), 6 * 256);
    let sent = a.run();
    answer(&mut b, sent[..4].to_vec());
    let again = answer(&mut b, sent[1..4].to_vec());
    assert_eq!(verdicts(&again), [(3, Syndrome::Ack)]);
}

#[test]
fn middle_packets_that_are_empty_or_padded_make_no_run() {
    let [a, _] = connect(|_| {});
    for (len, packets) in [(256, 2), (255, 1), (0, 1)] {
        let frames = [0, 1].map(|offset| {
            let mut middle = header(offset, send(false, false));
            middle.ack_request = false;
            let frame = Frame::forge(&a.host.ip_udp, middle, &vec![0; len]);
            frame.packet().to_vec()
        });
        let pieces = Pieces {
            bytes: frames.concat(),
            piece_len: frames[0].len(),
        };
        let run = Inbound::parse(&frames[0], &pieces, 0..pieces.bytes.len(), |_| true).unwrap();
        assert_eq!(run.packets, packets, "{len} bytes");
    }
}
