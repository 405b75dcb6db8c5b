// SPDX-License-Identifier: GPL-2.0

//! What the tests of the embedded manager share: a fat tree, a client, and the check of all routes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use softib::proto::{
    fabric::{Kind, Load, NodeId, Nodes, PortId},
    wire::{
        administration::{rmpp, DATA_LEN, HEADER_LEN, MASK, STRIDE, VERSION},
        mad::{self, class, method, Datagram, Mad},
        subnet::{port_info::*, switch_info, LINEAR_TABLE, SWITCH_INFO},
        Lid, Routing,
    },
};
use softib_sim::{Managed, Subnet};

/// Each leaf has an HCA on port 1, a stub on 2, and the spines on 3 and 4.
pub struct Tree {
    pub net: Managed,
    pub leaves: [NodeId; 3],
    pub hosts: [PortId; 3],
    pub stubs: [PortId; 3],
}

impl Tree {
    pub fn new() -> Self {
        let mut net = Managed::default();
        let spines = [(); 2].map(|()| net.add(Kind::Switch, 3));
        let leaves = [(); 3].map(|()| net.add(Kind::Switch, 20));
        for (leaf, down) in leaves.into_iter().zip(1..) {
            for (spine, up) in spines.into_iter().zip(3..) {
                net.connect(leaf.port(up), spine.port(down));
            }
        }
        let hosts = leaves.map(|leaf| net.add_host(leaf.port(1)));
        let stubs = leaves.map(|leaf| add_stub(&mut net, leaf.port(2)));
        Self {
            net,
            leaves,
            hosts,
            stubs,
        }
    }

    pub fn settled() -> Self {
        let mut tree = Self::new();
        tree.net.settle();
        tree.net.hosts.events.clear();
        tree
    }
}

pub fn add_stub(net: &mut Subnet, to: PortId) -> PortId {
    let stub = net.add(Kind::Adapter, 1).port(1);
    net.connect(stub, to);
    stub
}

pub fn lid(net: &Subnet, port: PortId) -> Lid {
    net.port(port).get(LID)
}

pub fn routing(source: Lid, destination: Lid) -> Routing {
    Routing {
        source,
        destination,
        service_level: 0,
        management: false,
        global: None,
    }
}

fn is_switch(net: &Subnet, node: NodeId) -> bool {
    net.fabric.nodes.get(node).unwrap().kind() == Kind::Switch
}

/// The port with the address, for a packet that has come in by `port`.
fn station(net: &Subnet, port: PortId) -> PortId {
    if is_switch(net, port.node) {
        port.node.port(0)
    } else {
        port
    }
}

fn linked_peer(net: &Subnet, port: PortId) -> Option<PortId> {
    net.port(port)
        .peer()
        .filter(|_| net.port(port).get(STATE) != state::DOWN)
}

/// The cables from `from` to all that it can reach, by the fabric's own cables and not by the manager's map.
pub fn distances(net: &Subnet, from: PortId) -> BTreeMap<PortId, u8> {
    let (mut found, mut queue) = (BTreeMap::from([(from, 0)]), VecDeque::from([from]));
    while let Some(here) = queue.pop_front() {
        let numbers = match here.number {
            0 => net.fabric.nodes.get(here.node).unwrap().cable_ports(),
            own => own..=own,
        };
        for peer in numbers.filter_map(|number| linked_peer(net, here.node.port(number))) {
            let (next, further) = (station(net, peer), found[&here] + 1);
            found.entry(next).or_insert_with(|| {
                queue.push_back(next);
                further
            });
        }
    }
    found
}

/// A switch's routes, as it tells them to anybody.
pub fn linear_table(net: &mut Subnet, switch: NodeId) -> BTreeMap<Lid, u8> {
    let mut get = |attribute, modifier: u16| {
        let mut smp = Mad::new(class::SUBNET, method::GET, attribute);
        smp.set(mad::MODIFIER, modifier.into());
        net.ask(switch.port(0), smp).unwrap().attribute()
    };
    let top = switch_info::LINEAR_TOP.get(&get(SWITCH_INFO, 0)).0;
    let ports = (0..=top / 64).flat_map(|block| get(LINEAR_TABLE, block));
    (0..=top)
        .map(Lid)
        .zip(ports)
        .filter(|&(_, port)| port != switch_info::NO_ROUTE)
        .collect()
}

/// Checks each part that has an HCA: its ports, every route in every switch, and the hop tables.
pub fn assert_fresh_routes(net: &mut Managed) {
    let account = net.bench.smps;
    assert_eq!((account.outstanding, account.on_the_wire), (0, 0));
    let mut seen = BTreeSet::new();
    for host in net.hosts.ports.clone() {
        if linked_peer(net, host).is_some() && !seen.contains(&host) {
            let part: Vec<_> = distances(net, host).into_keys().collect();
            assert!(net.manager.last_sweep().is_complete);
            assert_part(net, host, &part);
            seen.extend(part);
        }
    }
}

fn assert_part(net: &mut Managed, seat: PortId, part: &[PortId]) {
    let mut owners = BTreeMap::new();
    for &each in part {
        let port = net.port(each);
        assert_eq!(
            (port.get(STATE), port.get(SM_LID)),
            (state::ACTIVE, lid(net, seat))
        );
        assert!(port.get(LID).is_unicast());
        for offset in 0..1 << port.get(LMC) {
            assert_eq!(
                owners.insert(Lid(port.get(LID).0 + offset), each),
                None,
                "a LID is used twice"
            );
        }
    }
    let ways: BTreeMap<_, _> = part
        .iter()
        .map(|&each| (each, distances(net, each)))
        .collect();
    for &switch in part.iter().filter(|each| each.number == 0) {
        let table = linear_table(net, switch.node);
        assert!(
            table.keys().eq(owners.keys()),
            "{switch:?} has {table:?}, but the LIDs are {owners:?}"
        );
        for (lid, exit) in table {
            let to = &ways[&owners[&lid]];
            match exit {
                0 => assert_eq!(owners[&lid], switch),
                _ => assert_eq!(
                    to[&station(net, linked_peer(net, switch.node.port(exit)).unwrap())] + 1,
                    to[&switch]
                ),
            }
        }
        for (other, node) in net.nodes().filter(|(_, node)| node.kind() == Kind::Switch) {
            let hops = net.manager.hops(net.port(switch).guid(), node.guid());
            assert_eq!(
                hops,
                ways[&switch].get(&other.port(0)).copied(),
                "from {switch:?} to {other:?}"
            );
        }
    }
    for &from in part.iter().filter(|each| each.number != 0) {
        for (&to, &owner) in &owners {
            let arrival = net.fabric.route(from, &routing(Lid(0), to), Load::NONE);
            assert_eq!(station(net, arrival.unwrap().port), owner);
        }
    }
}

pub fn request(method: u8, attribute: u16, mask: u64, record: &[u8]) -> Mad {
    let mut request = Mad::new(class::ADMINISTRATION, method, attribute);
    request.set(mad::CLASS_VERSION, VERSION);
    request.set(MASK, mask);
    request.set_records(record);
    request
}

/// Sends a MAD to the port's manager, and returns what has come back by the time that it rests.
pub fn tell(net: &mut Managed, from: PortId, mad: Mad) -> Vec<Mad> {
    let mut datagram = Datagram::gmp(lid(net, from), net.port(from).get(SM_LID), mad);
    let Subnet { fabric, hosts } = &mut **net;
    assert!(fabric.post(from, &mut datagram, hosts));
    net.run();
    take_mads(net, from)
}

pub fn take_mads(net: &mut Subnet, at: PortId) -> Vec<Mad> {
    let own: Vec<_>;
    (own, net.hosts.mads) = net.hosts.mads.drain(..).partition(|&(port, _)| port == at);
    own.into_iter().map(|(_, datagram)| datagram.mad).collect()
}

/// The record of the one answer, or its status.
pub fn ask(net: &mut Managed, from: PortId, request: Mad) -> Result<Vec<u8>, u16> {
    let [answer] = tell(net, from, request)[..] else {
        panic!("there is not exactly one answer");
    };
    assert!(!answer.is_request() && !answer.get(rmpp::ACTIVE));
    match answer.get(mad::STATUS) {
        0 => Ok(answer.template().record.to_vec()),
        status => Err(status),
    }
}

pub fn acknowledgement(mut segment: Mad, window: u32) -> Mad {
    segment.set(mad::METHOD, method::GET_TABLE);
    segment.set(rmpp::TYPE, rmpp::ACK);
    segment.set(rmpp::WINDOW_END, segment.get(rmpp::SEGMENT) + window);
    segment
}

/// Receives a table with a window of three, and waits for the manager whenever nothing comes.
pub fn table(net: &mut Managed, from: PortId, request: Mad) -> Vec<Vec<u8>> {
    let mut segments = Vec::<Mad>::new();
    let mut arrived = tell(net, from, request);
    while !segments.last().is_some_and(|last| last.get(rmpp::LAST)) {
        let before = segments.len();
        for segment in arrived {
            assert_eq!(
                (segment.get(rmpp::TYPE), segment.get(mad::STATUS)),
                (rmpp::DATA, 0)
            );
            assert!(
                segment.get(rmpp::SEGMENT) as usize <= if before == 0 { 1 } else { before + 3 }
            );
            if segment.get(rmpp::SEGMENT) as usize == segments.len() + 1 {
                assert_eq!(segment.get(rmpp::FIRST), segments.is_empty());
                segments.push(segment);
            }
        }
        arrived = match segments[before..].last() {
            Some(&last) => tell(net, from, acknowledgement(last, 3)),
            None => {
                net.hosts.now = net.run().expect("the transfer goes on");
                net.run();
                take_mads(net, from)
            }
        };
    }
    let len = segments[0].get(rmpp::LENGTH) as usize - HEADER_LEN * segments.len();
    let last_len = segments.last().unwrap().get(rmpp::LENGTH) as usize - HEADER_LEN;
    assert_eq!(len, DATA_LEN * (segments.len() - 1) + last_len);
    let bytes: Vec<u8> = segments
        .iter()
        .flat_map(|segment| segment.template().record)
        .copied()
        .take(len)
        .collect();
    bytes
        .chunks(8 * usize::from(segments[0].get(STRIDE)).max(1))
        .map(<[u8]>::to_vec)
        .collect()
}
