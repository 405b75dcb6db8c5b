// SPDX-License-Identifier: GPL-2.0

//! Reading the fabric back.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use softibctl::topology::{is_name, Cable, Guid, Node, Role, Topology};

use super::{Fabric, Folder, Visit};
use crate::control::{self, Link};

const DEFAULT_SWITCH: &str = "default";

impl Fabric {
    pub fn survey(&self) -> Result<Topology> {
        let folders = BTreeSet::from_iter(Folder::root().children()?);
        let devices = control::hcas()?
            .into_iter()
            .filter(|hca| hca.link == Link::InfiniBand);
        // Those of `rdma link add` have no folder, and nor have the ports that they are cabled to.
        let mut wanted: Vec<_> = devices
            .map(|hca| hca.name)
            .filter(|name| is_name(name) && !folders.contains(name))
            .collect();
        let has_links = !wanted.is_empty();
        wanted.extend(has_links.then(|| DEFAULT_SWITCH.into()));
        wanted.extend(folders);

        let mut nodes = BTreeMap::new();
        while let Some(name) = wanted.pop() {
            if nodes.contains_key(&name) {
                continue;
            }
            if let Some(visit) = Visit::node(&name)? {
                let all_ports = visit.made || (has_links && name == DEFAULT_SWITCH);
                let node = read_node(&name, &visit.folder, all_ports)?;
                wanted.extend(node.cables.values().map(|cable| cable.peer.node.clone()));
                nodes.insert(name, node);
            }
        }
        add_far_ends(&mut nodes);
        let mut nodes: Vec<_> = nodes.into_values().collect();
        nodes.sort_by_cached_key(|node| (node.role, natural_order(&node.name)));
        Ok(Topology { nodes })
    }
}

fn read_node(name: &str, folder: &Folder, all_ports: bool) -> Result<Node> {
    let role = folder.read("type")?;
    let role = Role::ALL.into_iter().find(|known| known.name() == role);
    let mut node = Node::new(
        name.into(),
        role.context("the module is newer than softibctl: build that again")?,
        folder.read("ports")?.parse()?,
    );
    node.description = folder.read("description")?;
    node.enabled = folder.is_set("enable")?;
    let guids = folder
        .read("guid")?
        .split(' ')
        .map(str::parse)
        .collect::<Result<Vec<Guid>>>()?;
    node.guid = guids.first().copied();
    if let Some(guid) = node.guid.filter(|_| node.role != Role::Switch) {
        node.port_guids = (1..=node.ports)
            .map(|number| {
                *guids
                    .get(usize::from(number))
                    .unwrap_or(&guid.of_port(number))
            })
            .collect();
    }

    let numbers: Vec<u8> = match all_ports {
        true => (1..=node.ports).collect(),
        false => folder
            .children()?
            .iter()
            .flat_map(|name| name.parse())
            .collect(),
    };
    for number in numbers.into_iter().filter(|&number| number <= node.ports) {
        let port = folder.child(number).visit()?;
        let peer = port.folder.read("peer")?;
        if !peer.is_empty() {
            node.cables.insert(
                number,
                Cable {
                    peer: peer.parse()?,
                    plugged: port.folder.is_set("plugged")?,
                },
            );
        }
    }
    Ok(node)
}

fn add_far_ends(nodes: &mut BTreeMap<String, Node>) {
    let ends = nodes.values().flat_map(|node| {
        node.cables.iter().map(|(&number, cable)| {
            (
                cable.peer.clone(),
                Cable {
                    peer: node.port(number),
                    plugged: cable.plugged,
                },
            )
        })
    });
    for (end, cable) in ends.collect::<Vec<_>>() {
        if let Some(node) = nodes.get_mut(&end.node) {
            node.cables.insert(end.number, cable);
        }
    }
}

/// Puts hca2 before hca10.
fn natural_order(name: &str) -> (String, usize, String) {
    let stem = name.trim_end_matches(|last: char| last.is_ascii_digit());
    (stem.into(), name.len(), name.into())
}
