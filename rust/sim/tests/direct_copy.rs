// SPDX-License-Identifier: GPL-2.0

//! A peer on the same host takes trains of packets straight from the sender's memory.

use softib::proto::{
    transport::{context::Memory, AccessError, Mtu, Operation, WcStatus},
    wire::MrRange,
};
use softib_sim::{Endpoint, Frame, PostedReceive, PostedSend, ALL_ACCESS};

use crate::pair::*;

/// Runs the tasks of `copy_source`, with `local_peer` on the same host. Returns what it had to
/// send.
fn copy_directly(copy_source: &mut Endpoint, local_peer: &mut Endpoint) -> Vec<Frame> {
    let [stand_in, _] = connect(|_| {});
    copy_source.host.local_peer = Some(Box::new(std::mem::replace(local_peer, stand_in)));
    let sent = copy_source.run();
    *local_peer = *copy_source.host.local_peer.take().unwrap();
    sent
}

fn packets_copied_directly(end: &Endpoint) -> Vec<u32> {
    end.host
        .direct_copies
        .iter()
        .map(|direct_copy| direct_copy.0)
        .collect()
}

fn filled(end: &mut Endpoint, len: usize) -> MrRange {
    end.host.memory.register(pattern(len), ALL_ACCESS)
}

#[test]
fn a_send_is_placed_across_the_entries_of_both_sides() {
    let [mut a, mut b] = connect(|_| {});
    let source = filled(&mut a, 20_000);
    let sges = vec![buffer(&mut b, 17_000), buffer(&mut b, 3_000)];
    b.post_receive(PostedReceive {
        id: 7,
        sges: sges.clone(),
    });
    let pieces = [source.slice(0, 300), source.slice(300, 19_700)];
    a.post_send(PostedSend::new(1, SEND, &pieces));
    assert!(copy_directly(&mut a, &mut b).is_empty());
    assert_eq!(packets_copied_directly(&a), [79]);

    exchange(&mut a, &mut b);
    assert_eq!(statuses(&a.host.sent), [(1, WcStatus::Success)]);
    assert_eq!(b.host.received[0].byte_len, 20_000);
    let placed: Vec<_> = sges.iter().flat_map(|&it| b.host.memory.read(it)).collect();
    assert_eq!(placed, pattern(20_000));
}

#[test]
fn a_read_is_answered_in_trains_of_at_most_256_kib() {
    let [mut a, mut b] = connect(|it| it.attributes.mtu = Mtu::MAX);
    let local = post(&mut a, 1, read(filled(&mut b, 480_000)), 480_000);
    b.deliver(a.run().remove(0));
    assert!(copy_directly(&mut b, &mut a).is_empty());
    assert_eq!(packets_copied_directly(&b), [64, 54]);
    assert_eq!(statuses(&a.host.sent), [(1, WcStatus::Success)]);
    assert_eq!(a.host.memory.read(local), pattern(480_000));
}

#[test]
fn a_direct_copy_counts_the_bytes_that_its_packets_would_have() {
    let [mut a, mut b] = connect(|it| it.limits.inline = 512);
    let target = buffer(&mut b, 301);
    let operation = write_with_immediate(target);
    for id in 0..2 {
        post_receive(&mut b, id, 0);
    }
    a.post_send(PostedSend::inline(0, operation, &pattern(301)));
    assert!(copy_directly(&mut a, &mut b).is_empty());
    assert_eq!(b.host.memory.read(target), pattern(301));

    a.post_send(PostedSend::inline(1, operation, &pattern(301)));
    let on_the_wire = a.run().iter().map(|frame| frame.packet().len()).sum();
    assert_eq!(a.host.direct_copies, [(2, on_the_wire)]);
}

#[test]
fn a_single_packet_is_sent() {
    let [mut a, mut b] = connect(|_| {});
    post(&mut a, 1, write(buffer(&mut b, 256)), 256);
    assert_eq!(offsets(&copy_directly(&mut a, &mut b)), [0]);
}

#[test]
fn a_train_that_the_peer_cannot_take_now_is_sent() {
    let [mut a, mut b] = connect(|_| {});
    let (source, target) = (filled(&mut a, 600), buffer(&mut b, 600));
    a.post_send(PostedSend::new(1, write(target), &[source]));
    b.host.memory.absent = Some(target.key);
    let sent = copy_directly(&mut a, &mut b);
    assert_eq!(offsets(&sent), [0, 1, 2]);

    b.host.memory.absent = None;
    answer(&mut a, answer(&mut b, sent));
    assert_eq!(statuses(&a.host.sent), [(1, WcStatus::Success)]);
    assert_eq!(b.host.memory.read(target), pattern(600));
}

#[test]
fn a_direct_copy_passes_no_check_that_its_packets_would_fail() {
    let [mut a, mut b] = connect(|_| {});
    post(&mut a, 1, write(buffer(&mut b, 599)), 600);
    assert!(copy_directly(&mut a, &mut b).is_empty());
    exchange(&mut a, &mut b);
    assert_eq!(statuses(&a.host.sent), [(1, WcStatus::RemoteAccess)]);
    assert_eq!(b.host.memory.bytes_placed, 0);
}

#[test]
fn a_direct_copy_without_a_source_is_refused() {
    let [mut a, _] = connect(|_| {});
    let (range, memory) = (buffer(&mut a, 8), &mut a.host.memory);
    let outcome = memory.copy_from_source(range, ALL_ACCESS, range, ALL_ACCESS);
    assert_eq!(outcome, Err(AccessError::Absent));
}

#[test]
fn a_capture_is_shown_the_packets_that_would_have_been_sent() {
    let immediate = Some([1, 2, 3, 4]);
    let operations = |range: MrRange| {
        [
            SEND,
            Operation::Send { immediate },
            Operation::SendInvalidate { rkey: 0x100 },
            write(range),
            Operation::Write {
                rkey: range.key,
                address: range.address,
                immediate,
            },
            read(range),
        ]
    };
    for (len, index) in [257, 512, 769, 2049]
        .into_iter()
        .flat_map(|len| (0..6).map(move |index| (len, index)))
    {
        let [as_packets, as_captured] = [false, true].map(|is_direct| {
            let [mut a, mut b] = connect(|_| {});
            let (operation, target) = (operations(filled(&mut b, len))[index], buffer(&mut b, len));
            b.post_receive(PostedReceive {
                id: 7,
                sges: vec![target],
            });
            let mut send = PostedSend::new(1, operation, &[filled(&mut a, len)]);
            send.request.solicited = true;
            a.post_send(send);
            if matches!(operation, Operation::Read { .. }) {
                b.deliver(a.run().remove(0));
                std::mem::swap(&mut a, &mut b);
            }
            let frames = match is_direct {
                true => {
                    assert!(copy_directly(&mut a, &mut b).is_empty());
                    a.host.captured
                }
                false => a.run(),
            };
            frames
                .into_iter()
                .map(|frame| frame.bytes)
                .collect::<Vec<_>>()
        });
        assert_eq!(as_packets.len(), len.div_ceil(256));
        assert_eq!(as_captured, as_packets, "operation {index} of {len} bytes");
    }
}
