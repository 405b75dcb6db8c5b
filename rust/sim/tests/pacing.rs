// SPDX-License-Identifier: GPL-2.0

//! The pacer, at a static rate.

use softib::proto::{
    counter::Counter,
    transport::{Mtu, WcStatus},
    wire::{BTH_LEN, ICRC_LEN},
};
use softib_sim::{Endpoint, MILLISECOND, SECOND, TASKS};

use crate::pair::*;

const PACKET_BITS: u64 = 8 * (1024 + BTH_LEN + ICRC_LEN) as u64;

/// A connection whose first end keeps to `rate`.
fn paced(rate: u64) -> [Endpoint; 2] {
    let mut ends = connect(|it| it.attributes.mtu = Mtu::at_most(1024));
    ends[0].host.static_rate = Some(rate);
    ends
}

/// Runs both ends, each `lateness` after it is due, until `is_done`. Returns the time then.
fn run_until(
    [a, b]: &mut [Endpoint; 2],
    lateness: u64,
    is_done: impl Fn(&Endpoint, &Endpoint) -> bool,
) -> u64 {
    loop {
        exchange(a, b);
        if is_done(a, b) {
            return a.host.now.0;
        }
        let due = TASKS
            .into_iter()
            .flat_map(|task| [a.due(task), b.due(task)]);
        let now = due.flatten().min().expect("nothing is left to do");
        (a.host.now, b.host.now) = (now.after(lateness), now.after(lateness));
    }
}

#[test]
fn a_message_takes_the_time_of_its_rate_even_if_timers_are_late() {
    const PACKETS: u64 = 2048;
    for (rate, lateness) in [
        (25_000_000, 0),
        (25_000_000, 3 * MILLISECOND),
        (2_500_000_000, 0),
    ] {
        let mut ends = paced(rate);
        let target = buffer(&mut ends[1], PACKETS as usize * 1024);
        post(&mut ends[0], 1, write(target), target.len as usize);
        let took = run_until(&mut ends, lateness, |a, _| !a.host.sent.is_empty());
        let expected = PACKETS * PACKET_BITS * SECOND / rate;
        assert!(took.abs_diff(expected) < expected / 100, "{took} ns");
    }
}

#[test]
fn waiting_for_the_pacer_causes_no_timeout() {
    // Each packet takes five ACK timeouts.
    let mut ends = paced(100_000);
    let target = buffer(&mut ends[1], 32 << 10);
    post(&mut ends[0], 1, write(target), 32 << 10);
    run_until(&mut ends, 0, |a, _| !a.host.sent.is_empty());
    assert_eq!(statuses(&ends[0].host.sent), [(1, WcStatus::Success)]);
    assert_eq!(ends[0].host.counted(Counter::SentPackets), 32);
}

#[test]
fn requests_and_read_responses_get_half_of_the_rate_each() {
    const LEN: usize = 256 << 10;
    let mut ends = paced(25_000_000);
    let [near, far] = ends.each_mut().map(|end| buffer(end, 4 * LEN));
    post(&mut ends[0], 1, write(far), 4 * LEN);
    post(&mut ends[1], 2, read(near), LEN);
    let took = run_until(&mut ends, 0, |_, b| !b.host.sent.is_empty());
    let expected = 2 * 256 * PACKET_BITS * SECOND / 25_000_000;
    assert!(took.abs_diff(expected) < expected / 20, "{took} ns");
    assert_eq!(ends[1].host.counted(Counter::Retries), 0);
}

#[test]
fn acks_do_not_wait_for_the_pacer() {
    let [mut a, mut b] = paced(100_000);
    let [near, far] = [&mut a, &mut b].map(|end| buffer(end, 8192));
    post(&mut a, 1, write(far), 8192);
    post(&mut b, 2, write(near), 8192);
    exchange(&mut a, &mut b);
    assert_eq!((a.host.sent.len(), b.host.sent.len()), (0, 1));
}
