// SPDX-License-Identifier: GPL-2.0

//! The check of all routes of a managed fabric, against a search of its cables.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, VecDeque},
};

use softib::proto::{
    fabric::{Kind, NodeId, PortId, TrainSize},
    wire::{
        mad::{self, class, method, Mad},
        subnet::{port_info::*, switch_info, LFT, SWITCH_INFO},
        Lid, RouteHeaders,
    },
};

use crate::{deadlocked_ports, Managed, Subnet};

/// The LFT of each switch.
pub type Tables = BTreeMap<NodeId, BTreeMap<Lid, u8>>;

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
    net.node(node).kind() == Kind::Switch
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
            0 => net.node(here.node).cable_ports(),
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

/// The ports by which a packet for `lid` leaves each switch, from `first` on. Port 0 is left out.
pub fn follow(net: &Subnet, tables: &Tables, first: NodeId, lid: Lid) -> Vec<PortId> {
    let (mut exits, mut here) = (Vec::new(), first);
    while let Some(&exit @ 1..) = tables.get(&here).map(|table| &table[&lid]) {
        assert!(exits.len() < tables.len(), "the route to {lid:?} is a loop");
        exits.push(here.port(exit));
        here = linked_peer(net, here.port(exit)).unwrap().node;
    }
    exits
}

/// The switch of `part` that manager.md calls the root.
fn root(net: &Subnet, part: &[PortId]) -> Option<PortId> {
    let switches = part.iter().copied().filter(|each| each.number == 0);
    switches.max_by_key(|switch| {
        let ports = net.node(switch.node).cable_ports();
        let peers = ports.filter_map(|number| linked_peer(net, switch.node.port(number)));
        let adapters = peers.clone().filter(|peer| !is_switch(net, peer.node));
        let guid = net.port(*switch).guid();
        (adapters.count(), peers.count(), Reverse(guid))
    })
}

/// Checks each part that has an HCA: its ports, and every route in every switch. A route arrives, is
/// no longer than the way by the root, and is part of no credit loop.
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
    let switches = part.iter().filter(|each| each.number == 0);
    let tables: Tables = switches
        .map(|switch| (switch.node, linear_table(net, switch.node)))
        .collect();
    let depths = root(net, part).map_or_else(BTreeMap::new, |root| distances(net, root));
    for (&switch, table) in &tables {
        assert!(
            table.keys().eq(owners.keys()),
            "{switch:?} has {table:?}, but the LIDs are {owners:?}"
        );
        for (&lid, owner) in &owners {
            let exits = follow(net, &tables, switch, lid);
            let last = exits.last().and_then(|&exit| linked_peer(net, exit));
            assert_eq!(end_port(net, last.unwrap_or(switch.port(0))), *owner);
            assert!(exits.len() <= usize::from(depths[&switch.port(0)] + depths[owner]));
        }
    }
    assert_eq!(deadlocked_ports(net, part), []);
    for &from in part.iter().filter(|each| each.number != 0) {
        for (&to, &owner) in &owners {
            let arrival = net.route(from, &route_headers(Lid(0), to), TrainSize::probe(0));
            assert_eq!(end_port(net, arrival.unwrap().port), owner);
        }
    }
}
