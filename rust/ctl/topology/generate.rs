// SPDX-License-Identifier: GPL-2.0

//! Fabrics of regular shapes.
//!
//! The adapters are dealt out to the switches in turn, so that the first few, which become devices,
//! are far apart. They take each switch's first ports.

use anyhow::{ensure, Result};

use super::{Cable, Node, Role, Topology, DEFAULT_HCAS, MAX_NODES, MAX_PORTS};

pub fn fat_tree(leaves: u8, spines: u8, adapters: u8) -> Result<Topology> {
    let ports = port_count(usize::from(leaves).max(usize::from(adapters) + usize::from(spines)))?;
    require_room(usize::from(leaves) * (usize::from(adapters) + 1) + usize::from(spines))?;
    let names = (0..leaves)
        .map(|leaf| format!("leaf{leaf}"))
        .chain((0..spines).map(|spine| format!("spine{spine}")));
    let mut tree = Topology::of_switches(names, ports);
    for (leaf, spine) in (0..leaves).flat_map(|leaf| (0..spines).map(move |spine| (leaf, spine))) {
        tree.cable(
            (leaf.into(), adapters + spine + 1),
            (usize::from(leaves) + usize::from(spine), leaf + 1),
        );
    }
    tree.deal_adapters(leaves.into(), adapters);
    Ok(tree)
}

pub fn torus(size: &[u16], adapters: u8) -> Result<Topology> {
    let ports = port_count(usize::from(adapters) + 2 * size.len())?;
    let switches = size
        .iter()
        .fold(1, |product: usize, &len| product.saturating_mul(len.into()));
    require_room(switches.saturating_mul(usize::from(adapters) + 1))?;
    // Each dimension's length, and the distance between the indices of two neighbours in it.
    let dimensions: Vec<_> = size
        .iter()
        .scan(switches, |stride, &len| {
            *stride /= usize::from(len);
            Some((usize::from(len), *stride))
        })
        .collect();
    let name = |index: usize| {
        let coordinates: Vec<_> = dimensions
            .iter()
            .map(|(len, stride)| (index / stride % len).to_string())
            .collect();
        format!("switch{}", coordinates.join("-"))
    };
    let mut torus = Topology::of_switches((0..switches).map(name), ports);
    for index in 0..switches {
        for (&(len, stride), port) in dimensions.iter().zip((adapters + 1..=ports).step_by(2)) {
            let position = index / stride % len;
            let next = index - position * stride + (position + 1) % len * stride;
            torus.cable((index, port), (next, port + 1));
        }
    }
    torus.deal_adapters(switches, adapters);
    Ok(torus)
}

fn port_count(needed: usize) -> Result<u8> {
    ensure!(
        needed <= MAX_PORTS.into(),
        "a switch would need {needed} ports, and can have {MAX_PORTS}"
    );
    Ok(needed as u8)
}

fn require_room(nodes: usize) -> Result<()> {
    ensure!(
        nodes <= MAX_NODES,
        "that is more than the {MAX_NODES} nodes that a fabric can have"
    );
    Ok(())
}

impl Topology {
    fn of_switches(names: impl Iterator<Item = String>, ports: u8) -> Self {
        Self {
            nodes: names
                .map(|name| Node::new(name, Role::Switch, ports))
                .collect(),
        }
    }

    /// Each end is the index of a node, and a port.
    fn cable(&mut self, one: (usize, u8), other: (usize, u8)) {
        for ((index, port), (far_index, far_port)) in [(one, other), (other, one)] {
            let peer = self.nodes[far_index].port(far_port);
            self.nodes[index].cables.insert(
                port,
                Cable {
                    peer,
                    plugged: true,
                    rate: Default::default(),
                },
            );
        }
    }

    fn deal_adapters(&mut self, switches: usize, each: u8) {
        let seats = (1..=each).flat_map(|port| (0..switches).map(move |switch| (switch, port)));
        for (number, seat) in seats.enumerate() {
            let role = if number < DEFAULT_HCAS {
                Role::Hca
            } else {
                Role::Stub
            };
            self.nodes.push(Node::new(format!("hca{number}"), role, 1));
            self.cable((self.nodes.len() - 1, 1), seat);
        }
    }
}
