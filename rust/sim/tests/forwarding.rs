// SPDX-License-Identifier: GPL-2.0

//! Switches, by their tables and on directed routes.

use rand::Rng;
use softib::proto::{
    fabric::{Kind, NodeId, PortId, Start, TrainSize},
    reason::Reason,
    wire::{
        mad::{self, class, method, Datagram, Mad},
        performance::PmaCounter,
        subnet::{node_info, port_info, NODE_INFO},
        Lid, RouteHeaders,
    },
};
use softib_sim::{for_each_seed, Subnet};

const LOAD: TrainSize = TrainSize {
    packet_len: 100,
    packets: 2,
    bytes: 80,
};
const GROUP: Lid = Lid(0xc021);

/// Three switches in a ring, from port 1 of each to port 2 of the next, with a host on each port
/// 20.
pub(crate) struct Ring {
    pub(crate) subnet: Subnet,
    pub(crate) switches: [NodeId; 3],
    pub(crate) hosts: [PortId; 3],
}

pub(crate) fn lid(node: NodeId) -> Lid {
    Lid(node.0 as u16)
}

pub(crate) fn route_headers(destination: Lid) -> RouteHeaders {
    RouteHeaders {
        slid: Lid(4),
        dlid: destination,
        sl: 0,
        vl: 0,
        grh: None,
    }
}

impl Ring {
    pub(crate) fn new() -> Self {
        let mut subnet = Subnet::default();
        let switches = [(); 3].map(|()| subnet.add(Kind::Switch, 24));
        for (index, switch) in switches.iter().enumerate() {
            subnet.connect(switch.port(1), switches[(index + 1) % 3].port(2));
        }
        let hosts = switches.map(|switch| subnet.add_host(switch.port(20)));
        Self {
            subnet,
            switches,
            hosts,
        }
    }

    /// With the first host as its manager, and all routes one way round.
    pub(crate) fn routed() -> Self {
        let mut ring = Self::new();
        ring.subnet.activate(lid(ring.hosts[0].node));
        for switch in ring.switches {
            for (target, host) in ring.switches.into_iter().zip(ring.hosts) {
                let [to_switch, to_host] = if target == switch { [0, 20] } else { [1, 1] };
                ring.subnet.add_route(switch.port(to_switch), lid(target));
                ring.subnet.add_route(switch.port(to_host), lid(host.node));
            }
        }
        ring
    }

    fn send(&mut self, to: Lid) -> Option<PortId> {
        self.subnet
            .route(self.hosts[0], &route_headers(to), LOAD)
            .ok()
            .map(|arrival| arrival.port)
    }

    fn flood(&mut self) -> Vec<u32> {
        let mut reached = Vec::new();
        self.subnet
            .flood(self.hosts[0], &route_headers(GROUP), LOAD, |at| {
                reached.push(at.host)
            });
        reached.sort();
        reached
    }

    /// The switches' ports where `counter` is not zero, as index, number and value.
    fn counted(&self, counter: PmaCounter) -> Vec<(usize, u8, u64)> {
        let ports = (0..3).flat_map(|index| (0..=24).map(move |number| (index, number)));
        let value = |index: usize, number| {
            self.subnet
                .port(self.switches[index].port(number))
                .counters
                .get(counter)
        };
        ports
            .map(|(index, number)| (index, number, value(index, number)))
            .filter(|it| it.2 != 0)
            .collect()
    }

    /// Sends an SMP from the first host, as the kernel does, and returns what comes back.
    fn ask_along(&mut self, path: &[u8], change: impl FnOnce(&mut Datagram)) -> Option<Mad> {
        let mut smp = Mad::new(class::DIRECTED, method::GET, NODE_INFO);
        smp.set(mad::HOP_POINTER, 1);
        smp.set(mad::HOP_COUNT, path.len() as u8);
        smp.set(mad::DIRECTED_SOURCE, Lid::PERMISSIVE);
        smp.set(mad::DIRECTED_DESTINATION, Lid::PERMISSIVE);
        smp.initial_path()[1..=path.len()].copy_from_slice(path);
        let mut datagram = Datagram::smp(Lid::PERMISSIVE, Lid::PERMISSIVE, smp);
        change(&mut datagram);
        let Subnet { fabric, hosts } = &mut self.subnet;
        if let Err(dropped) = fabric.post(Start::Sending(self.hosts[0]), &mut datagram, hosts) {
            hosts.losses.push(dropped.reason);
        }
        let (at, reply) = hosts.mads.pop()?;
        (at == self.hosts[0]).then_some(reply.mad)
    }
}

fn who(reply: Option<Mad>) -> Option<PortId> {
    let info = reply?.attribute();
    Some(
        NodeId((node_info::NODE_GUID.get(&info) >> 8) as u32)
            .port(node_info::LOCAL_PORT.get(&info)),
    )
}

#[test]
fn packets_follow_the_tables_and_count_on_their_way_alone() {
    let mut ring = Ring::routed();
    assert_eq!(ring.send(lid(ring.hosts[2].node)), Some(ring.hosts[2]));
    assert_eq!(
        ring.counted(PmaCounter::XmitPkts),
        [(0, 1, 2), (1, 1, 2), (2, 20, 2)]
    );
    assert_eq!(
        ring.counted(PmaCounter::RcvData),
        [(0, 20, 24), (1, 2, 24), (2, 2, 24)]
    );
}

#[test]
fn a_missing_route_a_loop_and_a_dead_link_drop_and_count() {
    let mut ring = Ring::routed();
    assert_eq!(ring.send(Lid(99)), None);
    assert_eq!(ring.counted(PmaCounter::RcvSwitchRelayErrors), [(0, 20, 2)]);

    for switch in ring.switches {
        ring.subnet.add_route(switch.port(1), Lid(99));
    }
    assert_eq!(ring.send(Lid(99)), None);
    assert_eq!(
        ring.counted(PmaCounter::RcvSwitchRelayErrors),
        [(0, 2, 2), (0, 20, 2)]
    );

    ring.subnet
        .fabric
        .plug(ring.switches[2].port(2), false, &mut ring.subnet.hosts)
        .unwrap();
    assert_eq!(ring.send(lid(ring.hosts[2].node)), None);
    assert_eq!(ring.counted(PmaCounter::XmitDiscards), [(1, 1, 2)]);
}

#[test]
fn a_port_takes_just_the_lids_that_its_lmc_covers() {
    let mut ring = Ring::routed();
    let status = ring.subnet.control(ring.hosts[1], |info| {
        port_info::LID.set(info, Lid(64));
        port_info::LMC.set(info, 2);
    });
    assert_eq!(status, 0);
    let path_bits = (63..=68).map(Lid).map(|lid| {
        ring.subnet.add_route(ring.switches[0].port(1), lid);
        ring.subnet.add_route(ring.switches[1].port(20), lid);
        ring.subnet
            .route(ring.hosts[0], &route_headers(lid), LOAD)
            .ok()
            .map(|arrival| arrival.path_bits)
    });
    assert_eq!(
        path_bits.collect::<Vec<_>>(),
        [None, Some(0), Some(1), Some(2), Some(3), None]
    );
}

#[test]
fn multicast_reaches_each_member_once_even_around_a_loop() {
    let mut ring = Ring::routed();
    for switch in ring.switches {
        ring.subnet.add_member(switch.port(1), GROUP);
        ring.subnet.add_member(switch.port(2), GROUP);
    }
    ring.subnet.add_member(ring.switches[2].port(20), GROUP);
    assert_eq!(ring.flood(), [4, 6]);
    assert_eq!(
        ring.counted(PmaCounter::RcvSwitchRelayErrors),
        [(0, 2, 2), (2, 1, 2)]
    );
    ring.subnet.add_member(ring.switches[0].port(20), GROUP);
    ring.subnet.add_member(ring.switches[1].port(20), GROUP);
    assert_eq!(ring.flood(), [4, 5, 6]);
}

#[test]
fn a_directed_route_needs_no_tables() {
    let mut ring = Ring::new();
    let [a, b, c] = ring.switches;
    let stub = ring.subnet.add(Kind::Adapter, 2);
    ring.subnet.connect(stub.port(2), c.port(5));
    ring.subnet.connect(stub.port(1), b.port(5));
    let longest = [1; 63];
    for (path, expected) in [
        (&[1][..], Some(a.port(20))),
        (&[1, 1], Some(b.port(2))),
        (&[1, 2, 2], Some(b.port(1))),
        (&[1, 2, 5], Some(stub.port(2))),
        (&longest, Some(c.port(2))),
        (&[1, 2, 5, 1], None),
        (&[1, 3], None),
        (&[1, 0], None),
        (&[1, 25], None),
    ] {
        assert_eq!(who(ring.ask_along(path, |_| {})), expected, "{path:?}");
    }
}

#[test]
fn an_smp_that_gets_no_answer_has_a_reason() {
    let mut ring = Ring::routed();
    let (hop_pointer, hop_count) = (1, 2);
    ring.ask_along(&[1, 0], |_| {});
    ring.ask_along(&[1], |smp| smp.dest_qp = mad::QP1);
    ring.ask_along(&[1], |smp| smp.dest_qp = 2);
    ring.ask_along(&[1], |smp| smp.mad.set(mad::METHOD, method::GET_RESPONSE));
    ring.subnet.hosts.listens = false;
    ring.ask_along(&[1], |_| {});
    assert_eq!(
        ring.subnet.hosts.losses,
        [
            Reason::BadDirectedRoute {
                hop_pointer,
                hop_count
            },
            Reason::WrongManagementQp {
                class: class::DIRECTED
            },
            Reason::ReachedStub,
            Reason::ReachedStub,
            Reason::NoRoom,
        ]
    );
}

#[test]
fn a_directed_route_may_begin_and_end_by_lid() {
    let mut ring = Ring::routed();
    let ([_, b, c], own) = (ring.switches, lid(ring.hosts[0].node));
    let begins = ring.ask_along(&[1], |smp| {
        smp.mad.set(mad::HOP_POINTER, 0);
        smp.mad.set(mad::DIRECTED_SOURCE, own);
        (smp.route_headers.slid, smp.route_headers.dlid) = (own, lid(b));
    });
    assert_eq!(who(begins), Some(c.port(2)));
    let ends = ring.ask_along(&[1], |smp| smp.mad.set(mad::DIRECTED_DESTINATION, lid(c)));
    assert_eq!(who(ends), Some(c.port(2)));
}

#[test]
fn random_smps_end_and_get_at_most_one_answer() {
    for_each_seed(200, |mut random| {
        let mut ring = Ring::routed();
        for _ in 0..200 {
            let path = [1, 1, 2, 20].map(|usual| {
                if random.gen_ratio(1, 8) {
                    random.gen()
                } else {
                    usual
                }
            });
            ring.ask_along(&path[..random.gen_range(1..=4)], |smp| {
                smp.mad.set(mad::METHOD, random.gen_range(1..=2));
                smp.mad.set(mad::ATTRIBUTE, random.gen_range(0x10..=0x1b));
                smp.mad.set(
                    mad::MODIFIER,
                    random.gen::<u32>() >> random.gen_range(0..32),
                );
                for _ in 0..random.gen_range(0..8) {
                    smp.mad.0[random.gen_range(0..128)] = random.gen();
                }
            });
            assert_eq!(ring.subnet.hosts.mads, []);
        }
    });
}

#[test]
fn a_link_discards_and_counts_a_packet_above_its_mtu() {
    let mut ring = Ring::routed();
    ring.subnet.control(ring.switches[1].port(1), |info| {
        port_info::NEIGHBOUR_MTU.set(info, 3)
    });
    let arrives = [(1, 2048), (2, 1024), (2, 2048)].map(|(host, payload)| {
        let load = TrainSize {
            packet_len: payload + 32,
            ..LOAD
        };
        let route_headers = route_headers(lid(ring.hosts[host].node));
        ring.subnet
            .route(ring.hosts[0], &route_headers, load)
            .is_ok()
    });
    assert_eq!(arrives, [true, true, false]);
    assert_eq!(ring.counted(PmaCounter::NeighborMtuDiscards), [(1, 1, 2)]);
    assert_eq!(ring.counted(PmaCounter::XmitDiscards), [(1, 1, 2)]);
}
