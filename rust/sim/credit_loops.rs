// SPDX-License-Identifier: GPL-2.0

//! The search for credit loops in the tables that the switches hold.

use std::collections::{BTreeMap, BTreeSet};

use softib::proto::{
    fabric::{Kind, NodeId, PortId},
    wire::{
        mad::{self, class, method, Mad},
        subnet::MFT,
    },
};

use crate::{routes::linear_table, Subnet};

/// The channel dependency graph: for each switch port, the ports whose credits its packets may
/// wait for at the next switch.
type Dependencies = BTreeMap<PortId, BTreeSet<PortId>>;

/// For each of the first 32 MLIDs, the ports in a switch's MFT.
fn multicast_table(net: &mut Subnet, switch: NodeId) -> [BTreeSet<u8>; 32] {
    let mut groups: [BTreeSet<u8>; 32] = Default::default();
    for position in 0..=net.node(switch).cable_ports().end() / 16 {
        let mut smp = Mad::new(class::SUBNET, method::GET, MFT);
        smp.set(mad::MODIFIER, u32::from(position) << 28);
        let masks = net.ask(switch.port(0), smp).unwrap().attribute();
        for (ports, mask) in groups.iter_mut().zip(masks.chunks(2)) {
            let mask = u16::from_be_bytes([mask[0], mask[1]]);
            let bits = (0..16).filter(|bit| (mask >> bit) & 1 != 0);
            ports.extend(bits.map(|bit| position * 16 + bit));
        }
    }
    groups
}

fn dependencies(net: &mut Subnet, switches: &[NodeId]) -> Dependencies {
    let tables: BTreeMap<_, _> = switches
        .iter()
        .map(|&id| (id, (linear_table(net, id), multicast_table(net, id))))
        .collect();
    let mut graph = Dependencies::new();
    for (&switch, (lids, groups)) in &tables {
        let next = |exit: u8| {
            let entry = net.port(switch.port(exit)).peer()?;
            Some((entry, tables.get(&entry.node)?))
        };
        let mut add = |exit, entry: PortId, onward| {
            let waits = graph.entry(switch.port(exit)).or_default();
            waits.insert(entry.node.port(onward));
        };
        for (lid, &exit) in lids {
            if let Some((entry, (lids, _))) = next(exit) {
                add(exit, entry, lids[lid]);
            }
        }
        for (group, exits) in groups.iter().enumerate() {
            for (exit, (entry, (_, groups))) in exits.iter().filter_map(|&it| Some((it, next(it)?)))
            {
                for &onward in groups[group].iter().filter(|&&it| it != entry.number) {
                    add(exit, entry, onward);
                }
            }
        }
    }
    graph
}

/// The ports among `part` that can wait for ever, by unicast and multicast routes together.
pub fn deadlocked_ports(net: &mut Subnet, part: &[PortId]) -> Vec<PortId> {
    let nodes = part.iter().map(|port| port.node);
    let switches: Vec<_> = nodes
        .filter(|&id| net.node(id).kind() == Kind::Switch)
        .collect();
    let mut graph = dependencies(net, &switches);
    loop {
        let waiting: BTreeSet<_> = graph.keys().copied().collect();
        graph.retain(|_, waits| !waits.is_disjoint(&waiting));
        if graph.len() == waiting.len() {
            return waiting.into_iter().collect();
        }
    }
}
