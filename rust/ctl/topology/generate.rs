// SPDX-License-Identifier: GPL-2.0

//! Fabrics of regular shapes.
//!
//! The adapters are dealt out to the switches in turn, so that the first few, which become devices,
//! are far apart. They take each switch's first ports.

use anyhow::{ensure, Result};

use super::{Cable, Node, Role, Settings, Topology, DEFAULT_HCAS, MAX_NODES, MAX_PORTS};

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
    tree.deal_adapters(0..leaves.into(), adapters);
    Ok(tree)
}

/// Each pod is a fat tree of two levels. The cores are shared out among the spines of a pod, so that
/// each core has one cable to every pod.
pub fn three_level_fat_tree(
    pods: u8,
    leaves: u8,
    spines: u8,
    cores: Option<u16>,
    adapters: u8,
) -> Result<Topology> {
    let [pod_count, leaf_count, spine_count] = [pods, leaves, spines].map(usize::from);
    let cores = cores.map_or(leaf_count * spine_count, usize::from);
    ensure!(
        cores % spine_count == 0,
        "{cores} cores cannot be shared out evenly among the {spines} spines of a pod"
    );
    let uplinks = cores / spine_count;
    let ports = port_count(
        pod_count
            .max(leaf_count + uplinks)
            .max(usize::from(adapters) + spine_count),
    )?;
    require_room(pod_count * (leaf_count * (usize::from(adapters) + 1) + spine_count) + cores)?;

    let names = grid_names("leaf", pod_count, leaf_count)
        .chain(grid_names("spine", pod_count, spine_count))
        .chain((0..cores).map(|core| format!("core{core}")));
    let mut tree = Topology::of_switches(names, ports);
    let first_spine = pod_count * leaf_count;
    let first_core = first_spine + pod_count * spine_count;
    for (pod, spine) in pairs(pod_count, spine_count) {
        let index = first_spine + pod * spine_count + spine;
        for leaf in 0..leaf_count {
            tree.cable(
                (pod * leaf_count + leaf, port(usize::from(adapters) + spine)),
                (index, port(leaf)),
            );
        }
        for uplink in 0..uplinks {
            tree.cable(
                (index, port(leaf_count + uplink)),
                (first_core + spine * uplinks + uplink, port(pod)),
            );
        }
    }
    tree.deal_adapters(by_columns(pod_count, leaf_count), adapters);
    Ok(tree)
}

/// The switches of a group are all cabled to each other. Any two groups are joined by `cables` cables,
/// which a group's switches take in turn.
pub fn dragonfly(groups: u16, switches: u8, cables: u8, adapters: u8) -> Result<Topology> {
    let (groups, switches, cables) = (
        usize::from(groups),
        usize::from(switches),
        usize::from(cables),
    );
    let first_local = usize::from(adapters);
    let first_global = first_local + switches - 1;
    let ports = port_count(first_global + ((groups - 1) * cables).div_ceil(switches))?;
    require_room(groups * switches * (usize::from(adapters) + 1))?;

    let mut dragonfly = Topology::of_switches(grid_names("switch", groups, switches), ports);
    for group in 0..groups {
        let first = group * switches;
        for (low, high) in pairs(switches, switches).filter(|(low, high)| low < high) {
            dragonfly.cable(
                (first + low, port(first_local + high - 1)),
                (first + high, port(first_local + low)),
            );
        }
    }
    let global_end = |group: usize, towards: usize, cable: usize| {
        let turn = (towards + groups - group - 1) % groups * cables + cable;
        (
            group * switches + turn % switches,
            port(first_global + turn / switches),
        )
    };
    for (low, high) in pairs(groups, groups).filter(|(low, high)| low < high) {
        for cable in 0..cables {
            dragonfly.cable(global_end(low, high, cable), global_end(high, low, cable));
        }
    }
    dragonfly.deal_adapters(by_columns(groups, switches), adapters);
    Ok(dragonfly)
}

/// A host has an adapter on each rail, and a unit of hosts has a leaf for each rail. Every leaf is
/// cabled to every spine. The adapters are numbered host by host.
pub fn rail_optimised(units: u8, hosts: u8, rails: u8, spines: u8) -> Result<Topology> {
    let [units, hosts, rails, spines] = [units, hosts, rails, spines].map(usize::from);
    let leaves = units * rails;
    let ports = port_count((hosts + spines).max(if spines == 0 { 0 } else { leaves }))?;
    require_room(leaves * (hosts + 1) + spines)?;

    let names =
        grid_names("leaf", units, rails).chain((0..spines).map(|spine| format!("spine{spine}")));
    let mut cluster = Topology::of_switches(names, ports);
    for (leaf, spine) in pairs(leaves, spines) {
        cluster.cable((leaf, port(hosts + spine)), (leaves + spine, port(leaf)));
    }
    for (number, (host, rail)) in pairs(units * hosts, rails).enumerate() {
        let seat = (host / hosts * rails + rail, port(host % hosts));
        // This is how a host describes its adapters, and what `--hca HOST` goes by.
        cluster.add_adapter(number, seat).description = format!("host{host} rail{rail}");
    }
    Ok(cluster)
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
    torus.deal_adapters(0..switches, adapters);
    Ok(torus)
}

/// Every row with every column, row by row.
fn pairs(rows: usize, columns: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
    (0..rows).flat_map(move |row| (0..columns).map(move |column| (row, column)))
}

fn grid_names(stem: &str, rows: usize, columns: usize) -> impl Iterator<Item = String> + '_ {
    pairs(rows, columns).map(move |(row, column)| format!("{stem}{row}-{column}"))
}

/// The indices of a grid, such that each is in another row than the one before.
fn by_columns(rows: usize, columns: usize) -> impl Iterator<Item = usize> + Clone {
    pairs(columns, rows).map(move |(column, row)| row * columns + column)
}

/// The number of the port that follows `earlier` others, of as many as [`port_count`] has allowed.
fn port(earlier: usize) -> u8 {
    earlier as u8 + 1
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
    pub fn add_spare_ports(&mut self, count: u8) -> Result<()> {
        for switch in self
            .nodes
            .iter_mut()
            .filter(|node| node.role == Role::Switch)
        {
            switch.ports = port_count(usize::from(switch.ports) + usize::from(count))?;
        }
        Ok(())
    }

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
                    settings: Settings::default(),
                },
            );
        }
    }

    fn deal_adapters(&mut self, switches: impl Iterator<Item = usize> + Clone, each: u8) {
        let seats = (1..=each).flat_map(|port| switches.clone().map(move |switch| (switch, port)));
        for (number, seat) in seats.enumerate() {
            self.add_adapter(number, seat);
        }
    }

    fn add_adapter(&mut self, number: usize, seat: (usize, u8)) -> &mut Node {
        let role = if number < DEFAULT_HCAS {
            Role::Hca
        } else {
            Role::Stub
        };
        let index = self.nodes.len();
        self.nodes.push(Node::new(format!("hca{number}"), role, 1));
        self.cable((index, 1), seat);
        &mut self.nodes[index]
    }
}
