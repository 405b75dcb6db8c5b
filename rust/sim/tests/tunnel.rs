// SPDX-License-Identifier: GPL-2.0

//! The two ends of a tunnel, over a network that the test controls.

use rand::Rng;
use softib::proto::{
    fabric::{
        tunnel::{Message, Token, TunnelEnd, MAX_LEN, WINDOW},
        Kind, PortId,
    },
    wire::{
        performance::PmaCounter,
        subnet::port_info::{state, STATE},
        Lid, Rate,
    },
};
use softib_sim::{for_each_seed, Subnet, MILLISECOND};

use crate::forwarding::route_headers;

const PACKET: [u8; 1016] = [0; 1016];

struct Machine {
    net: Subnet,
    port: PortId,
    end: TunnelEnd,
    /// The peer's bytes on VL0 that have not left.
    buffered: u32,
}

impl Machine {
    fn new(session: u32) -> Self {
        let mut net = Subnet::default();
        let port = net.add(Kind::Switch, 2).port(1);
        net.fabric.attach_tunnel(port).unwrap();
        Self {
            net,
            port,
            end: TunnelEnd::new(Token::new("a-shared-word").unwrap(), session),
            buffered: 0,
        }
    }

    fn receive(&mut self, message: Message<'_>) -> bool {
        let mut buffer = [0; MAX_LEN];
        assert_eq!(
            Message::parse(message.encode(&mut buffer).unwrap()),
            Ok(message)
        );
        let buffered = |vl| if vl == 0 { self.buffered } else { 0 };
        self.end.receive(&message, self.net.hosts.now, buffered)
    }

    fn tick(&mut self) -> Option<Message<'static>> {
        let Subnet { fabric, hosts } = &mut self.net;
        hosts.now = hosts.now.after(10 * MILLISECOND);
        self.end.train(fabric, self.port, hosts);
        self.end
            .status(hosts.now, |vl| if vl == 0 { self.buffered } else { 0 })
    }

    /// Whether the link is up, and how often it has gone down.
    fn link(&self) -> (bool, u64) {
        let port = self.net.port(self.port);
        (
            port.get(STATE) != state::DOWN,
            port.counters.get(PmaCounter::LinkDowned),
        )
    }
}

/// Lets time pass. `arrives` says whether a status from that end does.
fn run(
    ends: &mut [Machine; 2],
    milliseconds: u64,
    mut arrives: impl FnMut(usize) -> bool,
) -> [(bool, u64); 2] {
    for from in (0..milliseconds / 10).flat_map(|_| 0..2) {
        if let Some(status) = ends[from].tick().filter(|_| arrives(from)) {
            ends[1 - from].receive(status);
        }
    }
    ends.each_ref().map(Machine::link)
}

fn linked() -> [Machine; 2] {
    let mut ends = [Machine::new(7), Machine::new(u32::MAX)];
    assert_eq!(run(&mut ends, 50, |_| true), [(true, 0); 2]);
    ends
}

/// Sends for as long as there are credits, and returns the bytes.
fn fill([from, to]: &mut [Machine; 2], mut arrives: impl FnMut() -> bool) -> u32 {
    let mut sent = 0;
    while from.end.has_credits(0) {
        let message = from.end.wrap(route_headers(Lid(1)), 0, &PACKET);
        sent += 1024;
        if arrives() {
            assert!(to.receive(message));
            to.buffered += 1024;
        }
    }
    sent
}

#[test]
fn silence_in_either_direction_takes_both_ends_down() {
    for mute in 0..2 {
        let mut ends = linked();
        assert_eq!(run(&mut ends, 2500, |from| from != mute), [(true, 0); 2]);
        assert_eq!(run(&mut ends, 1000, |from| from != mute), [(false, 1); 2]);
        assert_eq!(run(&mut ends, 300, |_| true), [(true, 1); 2]);
    }
}

#[test]
fn each_end_sees_even_the_briefest_break() {
    let mut ends = linked();
    let Machine { net, port, .. } = &mut ends[1];
    for plugged in [false, true] {
        net.fabric.plug(*port, plugged, &mut net.hosts).unwrap();
    }
    assert_eq!(run(&mut ends, 50, |_| true), [(true, 1); 2]);

    ends[1] = Machine::new(99);
    assert_eq!(run(&mut ends, 50, |_| true), [(true, 2), (true, 0)]);
}

#[test]
fn the_link_trains_to_the_slower_end() {
    let mut ends = linked();
    let (Machine { net, port, .. }, slow) = (&mut ends[0], Rate::parse("1xDDR").unwrap());
    net.fabric
        .set_cable_rate(*port, slow, &mut net.hosts)
        .unwrap();
    assert_eq!(run(&mut ends, 50, |_| true), [(true, 1); 2]);
    assert_eq!(
        ends.each_ref().map(|end| end.net.port(end.port).rate()),
        [slow; 2]
    );
}

#[test]
fn a_full_buffer_holds_back_its_own_lane() {
    let mut ends = linked();
    assert_eq!(fill(&mut ends, || true), WINDOW);
    run(&mut ends, 1000, |_| true);
    assert!(!ends[0].end.has_credits(0) && ends[0].end.has_credits(1));

    ends[1].buffered /= 2;
    run(&mut ends, 10, |_| true);
    assert_eq!(fill(&mut ends, || true), WINDOW / 2);
}

#[test]
fn losses_cost_neither_credits_nor_the_link() {
    for_each_seed(20, |mut random| {
        let mut ends = linked();
        for _ in 0..20 {
            fill(&mut ends, || random.gen());
            assert!(ends[1].buffered <= WINDOW);
            ends[1].buffered = random.gen_range(0..=ends[1].buffered / 1024) * 1024;
            run(&mut ends, 100, |_| random.gen_ratio(4, 5));
        }
        ends[1].buffered = 0;
        assert_eq!(run(&mut ends, 600, |_| true), [(true, 0); 2]);
        assert_eq!(fill(&mut ends, || true), WINDOW);
    });
}

#[test]
fn a_peer_that_ignores_its_credits_is_cut_off() {
    let [mut from, mut to] = linked();
    to.buffered = 2 * WINDOW;
    assert!(!to.receive(from.end.wrap(route_headers(Lid(1)), 0, &PACKET)));
}
