// SPDX-License-Identifier: GPL-2.0

//! RoCEv2 congestion control: CE marks, CNPs, and DCQCN at a bottleneck.

use rand::SeedableRng;
use softib::proto::{
    congestion::{Stream, Throttle, CNP_INTERVAL_NS},
    counter::Counter,
    time::Instant,
    transport::{Mtu, QpState, Service, WcStatus, BASE_WINDOW},
    wire::{ecn_capable, Body, Header, Nak, Network, Syndrome},
};
use softib_sim::{
    Bottleneck, Endpoint, Frame, PostedSend, Random, MICROSECOND, MILLISECOND, SECOND,
};

use crate::pair::*;

const MEGABIT: u64 = 1_000_000;
const LINE_RATE: u64 = 10_000 * MEGABIT;

fn marked(mut frames: Vec<Frame>) -> Vec<Frame> {
    frames.iter_mut().for_each(Frame::mark);
    frames
}

fn cnps(frames: &[Frame]) -> Vec<Frame> {
    let is_cnp = |frame: &&Frame| frame.header().body == Body::Cnp;
    frames.iter().filter(is_cnp).cloned().collect()
}

#[test]
fn a_marked_request_brings_a_standard_cnp_that_halves_the_rate() {
    for (service, network) in [(Service::Rc, Network::Ipv4), (Service::Uc, Network::Ipv6)] {
        let [mut a, mut b] = connect(|it| (it.attributes.service, it.network) = (service, network));
        let target = buffer(&mut b, 1024);
        post(&mut a, 1, write(target), 1024);
        let answers = answer(&mut b, marked(a.run()));

        let [cnp] = &cnps(&answers)[..] else {
            panic!("not one CNP");
        };
        let bth = [0x81, 0, 0xff, 0xff, 0x40, 0, 0, 0x11, 0, 0, 0, 0];
        assert_eq!(cnp.packet()[..28], [&bth[..], &[0; 16]].concat());
        assert_eq!(cnp.packet().len(), 32);
        let counts = [Counter::MarkedPackets, Counter::CnpsSent].map(|it| b.host.counted(it));
        assert_eq!(counts, [4, 1]);

        assert!(answer(&mut a, answers).is_empty());
        assert_eq!(statuses(&a.host.sent), [(1, WcStatus::Success)]);
        assert_eq!(a.host.counted(Counter::CnpsHandled), 1);
        assert_eq!(a.host.throttle.congested_rate(), Some(LINE_RATE / 2));
    }
}

#[test]
fn a_marked_read_response_slows_the_responder_and_a_marked_ack_nobody() {
    let [mut a, mut b] = connect(|_| {});
    let target = buffer(&mut b, 8);
    post(&mut a, 1, write(target), 8);
    let acks = marked(answer(&mut b, a.run()));
    assert!(answer(&mut a, acks).is_empty());

    post(&mut a, 2, read(target), 8);
    let responses = marked(answer(&mut b, a.run()));
    answer(&mut b, answer(&mut a, responses));
    assert_eq!(a.host.sent.len(), 2);
    assert_eq!(b.host.throttle.congested_rate(), Some(LINE_RATE / 2));
}

#[test]
fn cnps_are_50_microseconds_apart() {
    let [mut a, mut b] = connect(|_| {});
    let target = buffer(&mut b, 8);
    let times = [0, CNP_INTERVAL_NS - 1, CNP_INTERVAL_NS, CNP_INTERVAL_NS + 1];
    let sent = times.map(|time| {
        b.host.now = Instant(time);
        post(&mut a, 1, write(target), 8);
        cnps(&answer(&mut b, marked(a.run()))).len()
    });
    assert_eq!(sent, [1, 0, 1, 0]);
}

#[test]
fn a_mark_or_a_cnp_of_another_partition_does_nothing() {
    let [mut a, mut b] = connect(|_| {});
    let target = buffer(&mut b, 8);
    a.host.pkeys[0] = 0x8001;
    post(&mut a, 1, write(target), 8);
    assert!(answer(&mut b, marked(a.run())).is_empty());

    let cnp = Header {
        pkey: 0x8001,
        ..header(0, Body::Cnp)
    };
    inject(&mut b, cnp, 0);
    assert_eq!(b.host.throttle.congested_rate(), None);
    let counts = [Counter::MarkedPackets, Counter::PkeyViolations].map(|it| b.host.counted(it));
    assert_eq!(counts, [0, 2]);
}

#[test]
fn a_qp_without_a_connection_ignores_a_cnp() {
    for (service, state) in [
        (Service::Ud, QpState::ReadyToSend),
        (Service::Rc, QpState::Init),
        (Service::Rc, QpState::Error),
    ] {
        let [mut a, _] = connect(|it| it.attributes.service = service);
        a.modify(state);
        assert!(inject(&mut a, header(0, Body::Cnp), 0).is_empty());
        let counts = [Counter::CnpsIgnored, Counter::CnpsHandled].map(|it| a.host.counted(it));
        assert_eq!(counts, [1, 0]);
        assert_eq!(a.host.throttle.congested_rate(), None);
    }
}

#[test]
fn a_traffic_class_keeps_its_dscp_and_its_own_ect() {
    let classes = [0x68, 0x69, 0x6a, 0x6b].map(ecn_capable);
    assert_eq!(classes, [0x6a, 0x69, 0x6a, 0x6a]);
}

/// Returns the rate of a QP that sends all that it may at `time`.
fn rate_at(throttle: &mut Throttle, time: u64) -> Option<u64> {
    while let Ok(permit) = throttle.admit(Stream::Requests, 1024, None, Instant(time)) {
        throttle.congested_rate()?;
        throttle.spend(permit, permit.packets);
    }
    throttle.congested_rate()
}

#[test]
fn a_rate_that_is_not_used_rests_for_45_milliseconds_after_a_cut() {
    let mut throttle = Throttle::default();
    throttle.on_cnp(Instant(0), LINE_RATE);
    let mut times = (0..SECOND).step_by(100 * MICROSECOND as usize);
    let rises_at = times.find(|&time| {
        let _ = throttle.admit(Stream::Requests, 1024, None, Instant(time));
        throttle.congested_rate() != Some(LINE_RATE / 2)
    });
    assert_eq!(rises_at.unwrap() / MILLISECOND, 45);
}

#[test]
fn a_loss_after_a_cnp_leaves_an_eighth_of_the_window() {
    let [mut a, _] = connect(|_| {});
    post(&mut a, 1, SEND, 10 * 256);
    a.run();
    inject(&mut a, header(0, Body::Cnp), 0);
    let windows = [2, 3].map(|lost| {
        inject(
            &mut a,
            header(lost, verdict(Syndrome::Nak(Nak::Sequence))),
            0,
        );
        a.sender.progress().window
    });
    assert_eq!(windows, [BASE_WINDOW / 8, BASE_WINDOW / 16]);
}

#[test]
fn the_rate_is_cut_once_a_period_and_recovers_by_halves() {
    let mut throttle = Throttle::default();
    (0..20).for_each(|time| throttle.on_cnp(Instant(time), LINE_RATE));
    // A period lasts 636 µs at 5 Gbit/s, and 520 µs at 7.5. The first had CNPs after its cut.
    let rates = [1270, 1275, 1790, 1795].map(|time| rate_at(&mut throttle, time * MICROSECOND));
    assert_eq!(rates, [5000, 7500, 7500, 8750].map(|it| Some(it * MEGABIT)));
}

#[test]
fn endless_cnps_leave_a_megabit_and_the_limit_goes_after_them() {
    let congested = || {
        let mut throttle = Throttle::default();
        for time in (0..SECOND).step_by(CNP_INTERVAL_NS as usize) {
            throttle.on_cnp(Instant(time), LINE_RATE);
        }
        assert_eq!(throttle.congested_rate(), Some(MEGABIT));
        throttle
    };

    let (mut busy, mut times) = (congested(), (SECOND..4 * SECOND).step_by(100_000));
    assert!(times.any(|time| rate_at(&mut busy, time).is_none()));
    assert!(rate_at(&mut congested(), 3 * SECOND / 2).is_some());
    assert_eq!(rate_at(&mut congested(), 3 * SECOND), None);
}

/// What eight senders have made of a bottleneck, once they had settled.
#[derive(Debug)]
struct Outcome {
    /// The payload, as a share of the bottleneck's rate.
    utilisation: f64,
    /// The largest deviation of one sender from the mean.
    unfairness: f64,
    /// The share of the packets that were sent again.
    resent: f64,
}

/// Eight connections send 16 KiB messages through a bottleneck of `rate`, by WRITE or by READ.
fn incast(rate: u64, reads: bool, marks: bool) -> Outcome {
    const LEN: usize = 16 << 10;
    const DEPTH: usize = 16;
    // Jumbo frames keep the simulation of a fast network short.
    let mtu = Mtu::at_most(if rate < 1000 * MEGABIT { 1024 } else { 4096 });
    let requester = usize::from(reads);
    let (connections, requests): (Vec<_>, Vec<_>) = (0..8)
        .map(|_| {
            let mut ends = connect(|it| {
                it.attributes.mtu = mtu;
                it.attributes.timeout = 14;
                (
                    it.attributes.max_rd_atomic,
                    it.attributes.max_dest_rd_atomic,
                ) = (16, 16);
            });
            ends[0].host.line_rate = LINE_RATE.max(4 * rate);
            let remote = buffer(&mut ends[1 - requester], LEN);
            let operation = if reads { read(remote) } else { write(remote) };
            let request = PostedSend::new(0, operation, &[buffer(&mut ends[requester], LEN)]);
            (ends, request)
        })
        .unzip();
    let mut posted = [0; 8];
    let mut work = |index: usize, ends: &mut [Endpoint; 2]| {
        while posted[index] < ends[requester].host.sent.len() + DEPTH {
            ends[requester].post_send(requests[index].clone());
            posted[index] += 1;
        }
    };
    let completed = |bottleneck: &Bottleneck| -> Vec<f64> {
        let queues = bottleneck
            .connections
            .iter()
            .map(|ends| &ends[requester].host.sent);
        assert!(queues
            .clone()
            .flatten()
            .all(|it| it.status == WcStatus::Success));
        queues.map(|sent| sent.len() as f64).collect()
    };

    // That is about 900 periods: 10 seconds at 100 Mbit/s, and one at 10 Gbit/s.
    let duration = 100_000 * SECOND / rate.isqrt();
    let capacity = rate as f64 * duration as f64 / SECOND as f64;
    let mut bottleneck = Bottleneck::new(connections, rate, Random::seed_from_u64(0));
    bottleneck.marks = marks;
    bottleneck.run(duration / 2, &mut work);
    let (before, offered) = (completed(&bottleneck), bottleneck.offered);
    bottleneck.run(duration, &mut work);

    let after = completed(&bottleneck);
    let messages = || {
        after
            .iter()
            .zip(&before)
            .map(|(after, before)| after - before)
    };
    let total: f64 = messages().sum();
    Outcome {
        utilisation: total * (8 * LEN) as f64 / capacity,
        unfairness: messages()
            .map(|it| (8.0 * it / total - 1.0).abs())
            .fold(0.0, f64::max),
        resent: 1.0
            - total * f64::from(mtu.packets(LEN as u32)) / (bottleneck.offered - offered) as f64,
    }
}

fn expect_fair_shares(rate: u64, reads: bool) {
    let outcome = incast(rate, reads, true);
    assert!(outcome.utilisation > 0.85, "{outcome:?}");
    assert!(outcome.unfairness < 0.25, "{outcome:?}");
    assert!(outcome.resent < 0.01, "{outcome:?}");
}

#[test]
fn eight_writers_share_100_megabits() {
    expect_fair_shares(100 * MEGABIT, false);
}

#[test]
fn eight_writers_share_a_gigabit() {
    expect_fair_shares(1000 * MEGABIT, false);
}

/// The shares take seconds to even out, which is too long to simulate at this rate.
#[test]
fn eight_writers_fill_10_gigabits() {
    let outcome = incast(10_000 * MEGABIT, false, true);
    assert!(outcome.utilisation > 0.85, "{outcome:?}");
    assert!(outcome.resent < 0.01, "{outcome:?}");
}

#[test]
fn eight_read_responders_share_100_megabits() {
    expect_fair_shares(100 * MEGABIT, true);
}

#[test]
fn without_marks_the_same_senders_overrun_the_queue() {
    let outcome = incast(100 * MEGABIT, false, false);
    assert!(outcome.resent > 0.05, "{outcome:?}");
}
