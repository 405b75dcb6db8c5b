// SPDX-License-Identifier: GPL-2.0

//! The check of all routes of a managed fabric, against a search of its cables.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use softib::proto::{
    fabric::{Kind, NodeId, Nodes, PortId, TrainSize},
    wire::{
        mad::{self, class, method, Mad},
        subnet::{port_info::*, switch_info, LFT, SWITCH_INFO},
        Lid, RouteHeaders,
    },
};

use crate::{Managed, Subnet};

pub fn lid(net: &Subnet, port: PortId) -> Lid {
    net.port(port).get(LID)
}

pub fn route_headers(source: Lid, destination: Lid) -> RouteHeaders {
    RouteHeaders {
        slid: source,
        dlid: destination,
        sl: 0,
        vl: 0,
        grh: None,
    }
}

fn is_switch(net: &Subnet, node: NodeId) -> bool {
    net.fabric.nodes.get(node).unwrap().kind() == Kind::Switch
}

/// The port with the address, for a packet that has come in by `port`.
fn end_port(net: &Subnet, port: PortId) -> PortId {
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
            let (next, further) = (end_port(net, peer), found[&here] + 1);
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
    let ports = (0..=top / 64).flat_map(|block| get(LFT, block));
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

fn assert_part(net: &mut Managed, sm_port: PortId, part: &[PortId]) {
    let mut owners = BTreeMap::new();
    for &each in part {
        let port = net.port(each);
        assert_eq!(
            (port.get(STATE), port.get(SM_LID)),
            (state::ACTIVE, lid(net, sm_port))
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
                    to[&end_port(net, linked_peer(net, switch.node.port(exit)).unwrap())] + 1,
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
            let arrival = net.route(from, &route_headers(Lid(0), to), TrainSize::probe(0));
            assert_eq!(end_port(net, arrival.unwrap().port), owner);
        }
    }
}
