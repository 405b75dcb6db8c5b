// SPDX-License-Identifier: GPL-2.0

//! The invariant *PSN window*: PSNs compare modulo 2^24, and the limit on unacknowledged packets
//! holds exactly, across the wrap and with a READ counted by its responses.

use std::cmp::Ordering::{Equal, Greater, Less};

use rand::SeedableRng;
use softib::proto::{
    counter::Counter,
    time::Instant,
    transport::{
        Mtu, Operation, WcStatus, BASE_WINDOW, MAX_MESSAGE_LEN, MAX_READ_PACKETS, MAX_WINDOW,
    },
    wire::{psn_compare, Body, MrRange, Psn, Syndrome},
};
use softib_sim::{
    Bottleneck, PostedSend, Random, Settings, Simulation, MICROSECOND, MILLISECOND, SECOND,
};

use crate::pair::*;

const MTU: usize = 256;
/// A full packet of [`long_path`], with its IPv4 and UDP headers.
const PACKET_BITS: u64 = 8 * (1024 + 44);
const WINDOW: usize = BASE_WINDOW as usize;

#[test]
fn compares_by_the_sign_of_the_difference() {
    for base in [0, 1, 0x7f_ffff, 0x80_0000, 0xff_ff00, 0xff_ffff].map(Psn::new) {
        let ahead = |distance| psn_compare(base.plus(distance), base);
        assert_eq!([0, 1, 256].map(ahead), [Equal, Greater, Greater]);
        // The specification counts exactly half of the PSNs as duplicates.
        let far = [0x7f_ffff, 0x80_0000, 0xff_ffff];
        assert_eq!(far.map(ahead), [Greater, Less, Less]);
        assert!(base.previous().precedes(base) && !base.precedes(base));
    }
    assert_eq!(Psn::new(0xff_ffff).plus(1).value(), 0);
    assert_eq!(Psn::new(0).previous().value(), 0xff_ffff);
    assert_eq!(Psn::new(2).since(Psn::new(0x1ff_fffe)), 4);
}

#[test]
fn holds_exactly_across_the_wrap_with_acks_withheld() {
    for below in [1, 2, 100, BASE_WINDOW - 1, BASE_WINDOW, BASE_WINDOW + 1] {
        let start = Psn::new((1 << 24) - below);
        let [mut a, mut b] = connect(|it| it.first_psns[0] = start);
        let target = buffer(&mut b, 3 * WINDOW * MTU);
        post(&mut a, 1, write(target), 3 * WINDOW * MTU);
        assert_eq!(a.run().len(), WINDOW, "from {start:x?}");

        // Each packet that is acknowledged lets exactly one more out.
        for acknowledged in 0..BASE_WINDOW {
            let mut ack = header(0, verdict(Syndrome::Ack));
            ack.psn = start.plus(acknowledged);
            let sent = inject(&mut a, ack, 0);
            let psns: Vec<_> = sent.iter().map(|frame| frame.header().psn).collect();
            assert_eq!(psns, [ack.psn.plus(BASE_WINDOW)], "from {start:x?}");
        }
    }
}

#[test]
fn ignores_acks_outside_it() {
    let [mut a, _] = connect(|_| {});
    post(&mut a, 1, SEND, 4 * MTU);
    a.run();
    for offset in [4, 5, 0x7f_ffff, 0x80_0000, 0x80_0003, 0xff_ffff] {
        inject(&mut a, header(offset, verdict(Syndrome::Ack)), 0);
        assert_eq!(a.host.sent, [], "at offset {offset:#x}");
    }
    inject(&mut a, header(3, verdict(Syndrome::Ack)), 0);
    assert_eq!(statuses(&a.host.sent), [(1, WcStatus::Success)]);
}

#[test]
fn counts_a_read_by_its_responses() {
    for (responses, admitted) in [(100, true), (101, false)] {
        let [mut a, mut b] = connect(|_| {});
        let remote = buffer(&mut b, WINDOW * MTU);
        post(&mut a, 1, write(remote), (WINDOW - 100) * MTU);
        post(&mut a, 2, read(remote), responses * MTU);
        post(&mut a, 3, write(remote), 1);
        assert_eq!(a.run().len(), WINDOW - 100 + usize::from(admitted));
    }
}

#[test]
fn splits_a_large_read_to_fit() {
    let [mut a, mut b] = connect(|_| {});
    let remote = buffer(&mut b, 4 * WINDOW * MTU);
    post(&mut a, 1, read(remote), 4 * WINDOW * MTU);
    let requests = a.run();
    assert_eq!(offsets(&requests), [0, MAX_READ_PACKETS]);
    let piece = MAX_READ_PACKETS * MTU as u32;
    let second = remote.slice(piece, piece);
    assert_eq!(requests[1].header().body, Body::Read(second));
    assert_eq!(answer(&mut b, requests).len(), WINDOW);
}

/// A connection whose data passes a port of `rate` bits per second, on a round trip of 10 ms. The
/// port's queue holds half of the BDP beyond the base window, and the PSNs wrap early on.
fn long_path(rate: u64, reads: bool) -> Bottleneck {
    let mut ends = connect(|it| {
        it.first_psns = [Psn::new(0xff_0000); 2];
        (it.attributes.mtu, it.attributes.timeout) = (Mtu::at_most(1024), 14);
        (
            it.attributes.max_rd_atomic,
            it.attributes.max_dest_rd_atomic,
        ) = (128, 128);
    });
    let [local, remote] = [reads, !reads].map(|side| {
        let memory = &mut ends[usize::from(side)].host.memory;
        memory.register_synthetic(MAX_MESSAGE_LEN)
    });
    let operation = if reads { read(remote) } else { write(remote) };
    ends[usize::from(reads)].post_send(PostedSend::new(1, operation, &[local]));
    let mut path = Bottleneck::new(vec![ends], rate, Random::seed_from_u64(0));
    (path.marks, path.latency) = (false, 5 * MILLISECOND);
    path.limit += rate / 100 / PACKET_BITS / 2;
    path
}

/// Returns the share of `rate` that the connection's packets take, after it has had time to grow.
fn utilisation(path: &mut Bottleneck, rate: u64) -> f64 {
    path.run(SECOND / 2, |_, _| {});
    let before = path.offered;
    path.run(SECOND / 2, |_, _| {});
    (2 * (path.offered - before) * PACKET_BITS) as f64 / rate as f64
}

#[test]
fn grows_to_fill_a_long_path_and_never_overruns_its_slowest_queue() {
    for reads in [false, true] {
        for rate in [100_000_000, 1_000_000_000, 2_000_000_000] {
            let mut path = long_path(rate, reads);
            let used = utilisation(&mut path, rate);
            assert!(used > 0.95, "{used} of {rate} bit/s, reads: {reads}");
            assert_eq!(path.dropped, 0, "at {rate} bit/s, reads: {reads}");
        }
    }
}

#[test]
fn does_without_headroom_once_a_short_queue_has_overflowed() {
    let mut path = long_path(1_000_000_000, false);
    path.limit = 280;
    while path.dropped == 0 {
        path.run(MILLISECOND, |_, _| {});
    }
    path.run(SECOND / 5, |_, _| {});
    let dropped = path.dropped;
    path.run(SECOND / 2, |_, _| {});
    assert_eq!(path.dropped, dropped);

    // The headroom is tried again now and then, at ever less cost.
    path.run(4 * SECOND, |_, _| {});
    let acknowledged = |path: &Bottleneck| path.connections[0][0].monitor.acknowledged();
    let before = acknowledged(&path);
    path.run(4 * SECOND, |_, _| {});
    let rate = (acknowledged(&path) - before) * PACKET_BITS / 4;
    assert!(path.dropped > dropped && rate > 850_000_000, "{rate} bit/s");
}

/// As [`long_path`], but with a round trip of 20 µs.
fn short_path(rate: u64, queue: u64) -> Bottleneck {
    let mut path = long_path(rate, false);
    (path.latency, path.limit) = (10 * MICROSECOND, queue);
    path
}

#[test]
fn lasts_through_a_stall_of_4_ms_on_a_short_path() {
    for (rate, expected) in [
        (100_000_000, 256..=256),
        (1_000_000_000, 468..=550),
        (4_000_000_000, 512..=600),
    ] {
        let mut path = short_path(rate, 1000);
        path.run(SECOND / 5, |_, _| {});
        let widest = path.connections[0][0].monitor.widest;
        assert!(expected.contains(&widest), "{widest} at {rate} bit/s");
    }
}

#[test]
fn keeps_a_short_and_fast_path_full_whose_queue_holds_only_the_base_window() {
    let mut path = short_path(1_000_000_000, 280);
    path.run(4 * SECOND, |_, _| {});
    let acknowledged = |path: &Bottleneck| path.connections[0][0].monitor.acknowledged();
    let (before, offered) = (acknowledged(&path), path.offered);
    path.run(4 * SECOND, |_, _| {});
    let (useful, offered) = (acknowledged(&path) - before, path.offered - offered);
    assert!(useful * PACKET_BITS / 4 > 980_000_000, "{useful} packets");
    assert!(offered < useful + useful / 100, "{offered} for {useful}");
}

#[test]
fn stops_growing_exactly_at_its_maximum() {
    let mut path = long_path(10_000_000_000, false);
    path.run(SECOND / 2, |_, _| {});
    assert_eq!(path.connections[0][0].monitor.widest, MAX_WINDOW.into());
}

#[test]
fn carries_a_write_of_half_the_psn_space() {
    carry_longest_message(write, 1);
}

#[test]
fn carries_a_read_of_half_the_psn_space() {
    carry_longest_message(read, 0);
}

/// 2 GiB at MTU 256 is exactly 2^23 packets, where the sign of a difference flips.
fn carry_longest_message(operation: fn(MrRange) -> Operation, receiver: usize) {
    let mut simulation = Simulation::new(&Settings::default(), Random::seed_from_u64(1));
    simulation.max_budget = 2 * WINDOW;
    let [a, b] = &mut simulation.ends;
    let local = a.host.memory.register_synthetic(MAX_MESSAGE_LEN);
    let remote = b.host.memory.register_synthetic(MAX_MESSAGE_LEN);
    a.post_send(PostedSend::new(1, operation(remote), &[local]));
    post(a, 2, write(remote), 0);
    while simulation.step(Instant(10 * SECOND)) {}

    let a = &simulation.ends[0];
    let expected = [(1, WcStatus::Success), (2, WcStatus::Success)];
    assert_eq!(statuses(&a.host.sent), expected);
    assert_eq!(a.host.sent[0].byte_len, MAX_MESSAGE_LEN);
    assert_eq!(a.host.counted(Counter::Retries), 0);
    assert_eq!(a.monitor.acknowledged(), (1 << 23) + 1);
    assert!(a.monitor.widest >= BASE_WINDOW.into());
    let placed = simulation.ends[receiver].host.memory.bytes_placed;
    assert_eq!(placed, MAX_MESSAGE_LEN.into());
}
