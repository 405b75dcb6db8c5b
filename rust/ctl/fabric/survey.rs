// SPDX-License-Identifier: GPL-2.0

//! Reading the fabric back.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use softib::proto::{
    fabric::{Ids, Preset},
    wire::Lid,
};
use softibctl::topology::{is_name, Cable, Guid, Node, Role, Topology};

use super::{Fabric, Folder, Visit, DEFAULT_SWITCH, NEWER_MODULE};
use crate::control::{self, Hca, Link};

impl Fabric {
    pub fn survey(&self) -> Result<Topology> {
        let folders = self.folders()?;
        let mut devices = control::hcas()?;
        devices.retain(|hca| hca.link == Link::InfiniBand);
        // Those of `rdma link add` have no folder, and nor have the ports that they are cabled to.
        let mut wanted: Vec<_> = devices
            .iter()
            .map(|hca| hca.name.clone())
            .filter(|name| !folders.contains(name))
            .collect();
        let has_links = !wanted.is_empty();
        wanted.extend(has_links.then(|| DEFAULT_SWITCH.into()));
        wanted.extend(folders);

        let mut nodes = BTreeMap::new();
        while let Some(name) = wanted.pop() {
            if nodes.contains_key(&name) || !is_name(&name) {
                continue;
            }
            if let Some(visit) = Visit::node(&name)? {
                let all_ports = visit.made || (has_links && name == DEFAULT_SWITCH);
                let node = read_node(&name, &visit.folder, all_ports)?;
                wanted.extend(node.cables.values().map(|cable| cable.peer.node.clone()));
                nodes.insert(name, node);
            }
        }
        for hca in &devices {
            note_device(&mut nodes, hca);
        }
        add_far_ends(&mut nodes);
        let mut nodes: Vec<_> = nodes.into_values().collect();
        nodes.sort_by_cached_key(|node| (node.role, natural_order(&node.name)));
        Ok(Topology { nodes })
    }
}

/// Finds the node of a device by its GUID, since a folder keeps its name when the device is renamed.
fn note_device(nodes: &mut BTreeMap<String, Node>, hca: &Hca) {
    let is_own = |node: &Node| node.enabled && node.guid == Some(hca.guid);
    if nodes.get(&hca.name).is_some_and(is_own) {
        // Any other is a view that was made under an earlier name.
        nodes.retain(|name, node| *name == hca.name || !is_own(node));
    } else if let Some(node) = nodes.values_mut().find(|node| is_own(node)) {
        node.device = Some(hca.name.clone());
    }
}

fn read_ids(folder: &Folder) -> Result<Ids> {
    let text = folder.read("ids")?;
    let mut words = text.split(' ');
    let mut next =
        || u64::from_str_radix(words.next().unwrap_or("0x0").trim_start_matches("0x"), 16);
    Ok(Ids {
        vendor: next()?.try_into()?,
        device: next()?.try_into()?,
        system_guid: next()?,
    })
}

fn read_lids(node: &Node, folder: &Folder) -> Result<BTreeMap<u8, Preset>> {
    let mut lids = BTreeMap::new();
    for (number, word) in node
        .end_ports()
        .zip(folder.read("lids")?.split_whitespace())
    {
        let (lid, lmc) = word.split_once('/').context(NEWER_MODULE)?;
        let (lid, lmc) = (Lid(lid.parse()?), lmc.parse()?);
        lids.extend((lid.0 != 0).then_some((number, Preset { lid, lmc })));
    }
    Ok(lids)
}

fn read_node(name: &str, folder: &Folder, all_ports: bool) -> Result<Node> {
    let role = folder.read("type")?;
    let role = Role::ALL.into_iter().find(|known| known.name() == role);
    let mut node = Node::new(
        name.into(),
        role.context(NEWER_MODULE)?,
        folder.read("ports")?.parse()?,
    );
    node.description = folder.read("description")?;
    node.enabled = folder.is_set("enable")?;
    node.ids = read_ids(folder)?;
    node.lids = read_lids(&node, folder)?;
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
        if let Some(cable) = port.folder.cable()? {
            node.cables.insert(number, cable);
        } else if let Some((tunnel, _)) = port.folder.tunnel()? {
            node.tunnels.insert(number, tunnel);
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
                    ..*cable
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
