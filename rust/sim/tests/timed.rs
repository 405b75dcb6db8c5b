// SPDX-License-Identifier: GPL-2.0

//! Timed cables: rates, delays, shares, arbitration and credit loops.

use softib::proto::{
    fabric::{Kind, NodeId, PortId, Shape, ShapeError},
    time::Instant,
    wire::subnet::{port_info::*, VL_ARBITRATION},
};
use softib_sim::{add_stub, Managed, Timed, MILLISECOND, SECOND};

use crate::forwarding::Ring;

const MBIT: u64 = 1_000_000;
const PACKET_LEN: usize = 4096 + 16;
const WIRE_BITS: u64 = (PACKET_LEN as u64 + 8) * 8;

/// Two switches with a cable between their ports 8, and five adapters on each.
struct Dumbbell {
    net: Managed,
    timed: Timed<usize>,
    trunk: PortId,
    left: [PortId; 5],
    right: [PortId; 5],
}

fn megabits(rate: u64) -> Shape {
    Shape {
        rate: rate * MBIT,
        delay_ns: 0,
    }
}

fn assert_near<const N: usize>(found: [f64; N], expected: [f64; N]) {
    let is_near = |(found, expected): (&f64, f64)| (found - expected).abs() <= 0.03 * expected;
    assert!(
        found.iter().zip(expected).all(is_near),
        "{found:?} is not {expected:?}"
    );
}

impl Dumbbell {
    fn new(trunk_shape: Shape) -> Self {
        let (mut net, mut timed) = (Managed::default(), Timed::default());
        let switches = [(); 2].map(|()| net.add(Kind::Switch, 8));
        let trunk = switches[0].port(8);
        net.connect(trunk, switches[1].port(8));
        net.add_host(switches[0].port(7));
        let [left, right] = switches.map(|switch: NodeId| {
            [1, 2, 3, 4, 5].map(|number| add_stub(&mut net, switch.port(number)))
        });
        net.settle();
        timed.shape(&mut net, trunk, trunk_shape);
        Self {
            net,
            timed,
            trunk,
            left,
            right,
        }
    }

    /// Returns the Mbit/s of flows from each adapter on the left to one on the right, with an SL.
    fn rates<const N: usize>(&mut self, flows: [(usize, u8); N]) -> [f64; N] {
        for (from, (to, sl)) in flows.into_iter().enumerate() {
            for train in 0..1000 {
                let ends = [self.left[from], self.right[to]];
                self.timed.send(
                    &self.net,
                    ends,
                    sl,
                    PACKET_LEN,
                    train * 15..(train + 1) * 15,
                );
            }
        }
        self.timed.run(&self.net, Instant(4 * SECOND));
        assert_eq!(self.timed.expired, 0);
        assert!(self.timed.longest_queue() < 1 << 20);
        std::array::from_fn(|from| {
            let own = self
                .timed
                .arrived
                .iter()
                .filter(|(.., train)| train.sender == self.left[from]);
            let labels: Vec<_> = own.flat_map(|(.., train)| &train.labels).copied().collect();
            assert!(
                labels.iter().copied().eq(0..labels.len()),
                "packets are out of order"
            );
            (labels.len() as u64 * WIRE_BITS / 4) as f64 / MBIT as f64
        })
    }

    fn arbitrate(&mut self, block: u32, entries: &[u8]) {
        let status = self
            .net
            .update(self.trunk, VL_ARBITRATION, (block << 16) | 8, |table| {
                *table = [0; 64];
                table[..entries.len()].copy_from_slice(entries);
            });
        assert_eq!(status, 0);
    }
}

#[test]
fn a_packet_takes_its_length_and_the_delay() {
    let mut fabric = Dumbbell::new(Shape {
        delay_ns: 5 * MILLISECOND,
        ..megabits(8)
    });
    fabric
        .timed
        .send(&fabric.net, [fabric.left[0], fabric.right[0]], 0, 992, 0..2);
    fabric.timed.run(&fabric.net, Instant(SECOND));
    let times: Vec<_> = fabric
        .timed
        .arrived
        .iter()
        .map(|(time, ..)| time.0)
        .collect();
    assert_eq!(times, [6 * MILLISECOND, 7 * MILLISECOND]);
}

#[test]
fn a_cable_does_not_make_up_for_time_without_credits() {
    let mut fabric = Dumbbell::new(megabits(100));
    fabric
        .timed
        .shape(&mut fabric.net, fabric.right[0], megabits(1));
    for (to, packets) in [(0, 14), (1, 1)] {
        fabric.timed.send(
            &fabric.net,
            [fabric.left[0], fabric.right[to]],
            0,
            PACKET_LEN,
            0..packets,
        );
    }
    fabric.timed.run(&fabric.net, Instant(SECOND));
    let first_at = |port| {
        fabric
            .timed
            .arrived
            .iter()
            .find(|(_, at, _)| *at == port)
            .unwrap()
            .0
    };
    // The last packet gets its credits when the second begins to leave for the slow port.
    assert_eq!(
        first_at(fabric.right[1]),
        first_at(fabric.right[0]).after(WIRE_BITS * 10)
    );
}

#[test]
fn credits_cover_a_long_cable() {
    let mut fabric = Dumbbell::new(Shape {
        delay_ns: 50 * MILLISECOND,
        ..megabits(100)
    });
    assert_near(fabric.rates([(0, 0)]), [100.0]);
}

#[test]
fn four_senders_into_one_port_get_a_quarter_each() {
    let mut fabric = Dumbbell::new(megabits(100));
    // A longer cable has more credits, but gets no more for them.
    fabric.timed.shape(
        &mut fabric.net,
        fabric.left[0],
        Shape {
            delay_ns: 20 * MILLISECOND,
            ..megabits(200)
        },
    );
    fabric
        .timed
        .shape(&mut fabric.net, fabric.left[1], megabits(100));
    assert_near(fabric.rates([(0, 0); 4]), [25.0; 4]);
}

#[test]
fn congestion_spreads_to_its_own_lane_alone() {
    for (sl, victim) in [(0, 5.0), (8, 5.0), (1, 80.0)] {
        let mut fabric = Dumbbell::new(megabits(100));
        fabric
            .timed
            .shape(&mut fabric.net, fabric.right[0], megabits(20));
        assert_near(
            fabric.rates([(0, 0), (0, 0), (0, 0), (0, 0), (1, sl)]),
            [5.0, 5.0, 5.0, 5.0, victim],
        );
    }
}

#[test]
fn lanes_share_a_cable_by_their_weights() {
    for table in [&[0, 192, 1, 64][..], &[0, 3, 1, 1], &[0, 64, 1, 64, 0, 128]] {
        let mut fabric = Dumbbell::new(megabits(100));
        fabric.arbitrate(1, table);
        assert_near(fabric.rates([(0, 0), (1, 1)]), [75.0, 25.0]);
    }
}

#[test]
fn the_high_limit_bounds_what_high_priority_takes() {
    for (limit, high) in [(0, 50.0), (3, 75.0), (255, 100.0)] {
        let mut fabric = Dumbbell::new(megabits(100));
        fabric.arbitrate(1, &[1, 255]);
        fabric.arbitrate(3, &[0, 1]);
        assert_eq!(
            fabric
                .net
                .control(fabric.trunk, |info| VL_HIGH_LIMIT.set(info, limit)),
            0
        );
        assert_near(fabric.rates([(0, 0), (1, 1)]), [high, 100.0 - high]);
    }
}

/// Each host sends to the one two hops on, so that every packet takes two cables of the ring.
fn cyclic_traffic(lifetime: u8, sls: [u8; 3], has_timed_hosts: bool) -> (Ring, Timed<usize>) {
    let (mut ring, mut timed) = (Ring::routed(), Timed::default());
    for switch in ring.switches {
        timed.shape(&mut ring.subnet, switch.port(1), megabits(100));
        if has_timed_hosts {
            timed.shape(&mut ring.subnet, switch.port(20), megabits(100));
        }
        let status = ring.subnet.control(switch.port(1), |info| {
            HEAD_OF_QUEUE_LIFE.set(info, lifetime);
            VL_STALL_COUNT.set(info, 2);
        });
        assert_eq!(status, 0);
    }
    for (from, sl) in sls.into_iter().enumerate() {
        for _ in 0..100 {
            timed.send(
                &ring.subnet,
                [ring.hosts[from], ring.hosts[(from + 2) % 3]],
                sl,
                PACKET_LEN,
                0..15,
            );
        }
    }
    timed.run(&ring.subnet, Instant(200 * SECOND));
    (ring, timed)
}

fn delivered(timed: &Timed<usize>) -> usize {
    timed
        .arrived
        .iter()
        .map(|(.., train)| train.labels.len())
        .sum()
}

#[test]
fn a_credit_loop_deadlocks() {
    for has_timed_hosts in [false, true] {
        let (ring, timed) = cyclic_traffic(20, [0; 3], has_timed_hosts);
        let mut stalled = timed.stalled();
        stalled.retain(|port| ring.switches.contains(&port.node));
        assert_eq!(stalled, ring.switches.map(|switch| switch.port(1)));
        assert!(delivered(&timed) < 1500 && timed.expired == 0);
    }
}

#[test]
fn a_second_lane_breaks_the_loop() {
    let (_, timed) = cyclic_traffic(20, [0, 0, 1], false);
    assert_eq!((delivered(&timed), timed.expired), (4500, 0));
}

#[test]
fn the_head_of_queue_lifetime_ends_a_deadlock_by_discarding() {
    let (_, timed) = cyclic_traffic(12, [0; 3], false);
    assert!(timed.expired > 0 && timed.stalled().is_empty());
    assert_eq!(delivered(&timed) + timed.expired, 4500);
}

#[test]
fn a_shape_is_written_as_tc_does() {
    for (text, expected) in [
        ("", Ok("")),
        ("delay=0", Ok("")),
        ("Rate=100Mbit", Ok("rate=100mbit")),
        ("delay=250 rate=8000", Ok("rate=8kbit delay=250us")),
        ("rate=1.5gbps delay=.5sec", Ok("rate=12gbit delay=500ms")),
        ("rate=1mibit delay=1s", Ok("rate=1048576bit delay=1s")),
        ("rate=999", Err(ShapeError::OutOfRange)),
        ("rate=99999999999999999999tbit", Err(ShapeError::OutOfRange)),
        ("delay=1001ms", Err(ShapeError::OutOfRange)),
        ("rate=-5mbit", Err(ShapeError::Malformed)),
        ("rate=5m", Err(ShapeError::Malformed)),
        ("rate=1.2.3mbit", Err(ShapeError::Malformed)),
        ("delay=ms", Err(ShapeError::Malformed)),
        ("delay=5µs", Err(ShapeError::Malformed)),
        ("loss=1%", Err(ShapeError::Malformed)),
    ] {
        let shown = Shape::parse(text).map(|shape| shape.to_string());
        assert_eq!(shown, expected.map(String::from), "{text}");
    }
}
