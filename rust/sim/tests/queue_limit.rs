// SPDX-License-Identifier: GPL-2.0

//! The limit on bytes in the network stack, before links of several rates.

use std::collections::VecDeque;

use softib::proto::{
    scheduling::{Admission, Occupancy, QueueLimit},
    time::Instant,
};
use softib_sim::{MICROSECOND, MILLISECOND};

const PACKET: usize = 1024;
const SECOND: u64 = 1000 * MILLISECOND;
const START: Instant = Instant(10 * SECOND);

/// A sender that always has more, before a link that takes a fixed time for each packet.
struct Link {
    limit: QueueLimit,
    now: Instant,
    packet_ns: u64,
    /// How long the sender takes to react to a wake-up.
    wake_ns: u64,
    /// When each queued packet leaves.
    departures: VecDeque<Instant>,
    accepted: usize,
    longest_delay: u64,
}

impl Link {
    fn new(packet_ns: u64, wake_ns: u64) -> Self {
        Self {
            limit: QueueLimit::default(),
            now: START,
            packet_ns,
            wake_ns,
            departures: VecDeque::new(),
            accepted: 0,
            longest_delay: 0,
        }
    }

    /// Runs for `duration`, and returns the share of that in which the link was busy.
    fn run(&mut self, duration: u64) -> f64 {
        let (end, before) = (self.now.after(duration), self.accepted);
        self.longest_delay = 0;
        while self.now < end {
            self.departures.retain(|&at| at > self.now);
            let stack = occupancy(self.departures.len() * PACKET, self.accepted);
            match self.limit.admit(stack, true, self.now) {
                Admission::Send(bytes) => (0..(bytes / PACKET).max(1)).for_each(|_| self.enqueue()),
                Admission::SendUncounted(_) => panic!("a link that moves was taken for dead"),
                Admission::Wait { below, until } => {
                    let may_stay = (below - 1) / PACKET;
                    let room = self.departures[self.departures.len() - may_stay - 1];
                    self.now = room.min(until).after(self.wake_ns);
                }
            }
        }
        ((self.accepted - before) / PACKET) as f64 * self.packet_ns as f64 / duration as f64
    }

    fn enqueue(&mut self) {
        let start = self.departures.back().copied().unwrap_or(self.now);
        self.departures.push_back(start.after(self.packet_ns));
        self.longest_delay = self.longest_delay.max(start.0 - self.now.0);
        self.accepted += PACKET;
    }
}

fn occupancy(queued: usize, accepted: usize) -> Occupancy {
    Occupancy { queued, accepted }
}

fn waits(admission: Admission) -> bool {
    matches!(admission, Admission::Wait { .. })
}

#[test]
fn a_link_of_any_rate_stays_busy_with_little_in_its_queue() {
    for packet_ns in [300, 8 * MICROSECOND, 400 * MICROSECOND, 2 * MILLISECOND] {
        let mut link = Link::new(packet_ns, 50 * MICROSECOND);
        link.run(5 * MILLISECOND + 100 * packet_ns);
        assert!(link.run(5000 * packet_ns) > 0.95, "{packet_ns}");
        let enough = 4 * link.wake_ns + 2 * packet_ns;
        assert!(link.longest_delay <= enough, "{}", link.longest_delay);
    }
}

#[test]
fn a_link_that_is_slower_than_codels_target_gets_one_packet_at_a_time() {
    let mut link = Link::new(20 * MILLISECOND, 50 * MICROSECOND);
    link.run(SECOND);
    assert!(link.run(SECOND) > 0.95);
    assert_eq!(link.longest_delay, 0);
}

#[test]
fn the_limit_follows_a_link_that_slows_down_and_recovers() {
    let mut link = Link::new(MICROSECOND, 100 * MICROSECOND);
    link.run(10 * MILLISECOND);
    link.packet_ns = MILLISECOND;
    link.run(SECOND / 2);
    link.run(SECOND);
    assert!(link.longest_delay < 5 * MILLISECOND);

    link.packet_ns = MICROSECOND;
    link.run(10 * MILLISECOND);
    assert!(link.run(10 * MILLISECOND) > 0.95);
}

#[test]
fn a_pause_takes_the_limit_back_to_the_start() {
    let mut link = Link::new(MICROSECOND, 100 * MICROSECOND);
    let first = QueueLimit::default().admit(occupancy(0, 0), true, START);
    link.run(10 * MILLISECOND);
    let empty = occupancy(0, link.accepted);

    let after = |link: &mut Link, pause| {
        link.now = link.now.after(pause);
        link.limit.admit(empty, true, link.now)
    };
    assert_ne!(after(&mut link, SECOND / 2), first);
    assert_eq!(after(&mut link, SECOND), first);
}

#[test]
fn a_stalled_link_is_waited_for_only_so_long() {
    for (has_neighbour, patience) in [(true, SECOND), (false, 50 * MILLISECOND)] {
        let mut limit = QueueLimit::default();
        let mut admit = |stack, time| limit.admit(stack, has_neighbour, START.after(time));
        admit(occupancy(0, 0), 0);
        let stuck = occupancy(8 * PACKET, 8 * PACKET);
        assert!(waits(admit(stuck, patience - 1)));
        assert!(matches!(
            admit(stuck, patience),
            Admission::SendUncounted(_)
        ));
        assert!(waits(admit(occupancy(7 * PACKET, 8 * PACKET), patience)));
    }
}

#[test]
fn a_refusal_waits_for_a_departure_or_else_for_a_timer() {
    let mut limit = QueueLimit::default();
    limit.admit(occupancy(0, 0), true, START);
    let stack = occupancy(PACKET, PACKET);
    assert!(limit.refused(stack, START));
    let answer = limit.admit(stack, true, START);
    assert!(matches!(answer, Admission::Wait { below: PACKET, .. }));

    let (empty, until) = (occupancy(0, PACKET), START.after(MILLISECOND));
    assert!(!waits(limit.admit(empty, true, START)));
    assert!(limit.refused(empty, START));
    let answer = limit.admit(empty, true, START);
    assert_eq!(answer, Admission::Wait { below: 0, until });
}

#[test]
fn a_qdisc_that_refuses_for_a_second_loses_packets_until_it_takes_one() {
    let mut limit = QueueLimit::default();
    let mut offer = |accepted, milliseconds| {
        let (stack, now) = (
            occupancy(0, accepted),
            START.after(milliseconds * MILLISECOND),
        );
        assert!(!waits(limit.admit(stack, true, now)));
        limit.refused(stack, now)
    };
    assert!((0..1000).all(|time| offer(0, time)));
    assert_eq!([offer(0, 1000), offer(0, 1000)], [false; 2]);
    assert!(offer(PACKET, 1001));
}
