// SPDX-License-Identifier: GPL-2.0

//! Bringing the fabric to what a topology says, while the nodes that are right already stay on.

use std::collections::BTreeMap;

use anyhow::Result;
use softib::proto::limits::Limits;
use softibctl::{
    profile::Profile,
    topology::{Node, Role, Topology},
};

use super::{Fabric, Folder};

/// What [`Fabric::update`] has had to do.
pub enum Change {
    None,
    /// The fabric had none of the topology's nodes.
    Added,
    Updated,
}

impl Fabric {
    /// Nodes that `topology` does not name stay, but lose their cables to those that it does. A tunnel
    /// stays unless `topology` has a cable for its port.
    pub fn update(&self, topology: &Topology, like: Option<&Profile>) -> Result<Change> {
        let limits = like.map(|profile| self.fit(profile)).transpose()?;
        let root = Folder::root();
        let folders = self.folders()?;
        let present = self.survey()?.nodes.into_iter();
        let mut present: BTreeMap<_, _> = present
            .filter(|node| folders.contains(&node.name))
            .map(|node| (node.name.clone(), node))
            .collect();

        let mut kept = BTreeMap::new();
        let mut outdated = Vec::new();
        for wanted in &topology.nodes {
            match present.remove(&wanted.name) {
                Some(node) if can_become(&node, wanted) && has_limits(&node, limits) => {
                    drop(kept.insert(&wanted.name, node))
                }
                Some(node) => outdated.push(node.name),
                None => {}
            }
        }
        let is_new = kept.is_empty() && outdated.is_empty();
        let mut is_right = kept.len() == topology.nodes.len();

        for wanted in &topology.nodes {
            let Some(node) = kept.get_mut(&wanted.name) else {
                continue;
            };
            let folder = root.child(&node.name);
            for (number, cable) in std::mem::take(&mut node.cables) {
                let is_wanted = match wanted.cables.get(&number) {
                    Some(own) => own.peer == cable.peer && !outdated.contains(&cable.peer.node),
                    // An HCA of `rdma link add` has taken a free port.
                    None => !folders.contains(&cable.peer.node),
                };
                if !is_wanted {
                    folder.child(number).visit()?.folder.write("peer", "")?;
                    is_right = false;
                } else if wanted.cables.contains_key(&number) {
                    node.cables.insert(number, cable);
                }
            }
            for number in node
                .tunnels
                .keys()
                .filter(|&number| wanted.cables.contains_key(number))
            {
                folder.child(number).write("tunnel", "")?;
            }
            if node.description != wanted.description.trim_end() {
                folder.write("description", &wanted.description)?;
                is_right = false;
            }
            is_right &= node.enabled == wanted.enabled && node.cables == wanted.cables;
        }
        if is_right {
            return Ok(Change::None);
        }
        outdated
            .iter()
            .try_for_each(|name| root.child(name).remove())?;
        self.load_around(topology, &kept, limits)?;
        Ok(if is_new {
            Change::Added
        } else {
            Change::Updated
        })
    }
}

/// Whether an HCA has the limits that are `wanted`. Without those, it must have no profile.
fn has_limits(node: &Node, wanted: Option<Limits>) -> bool {
    if node.role != Role::Hca {
        return true;
    }
    // A module that is too old to show limits has no profiles either.
    let present = Folder::root().child(&node.name).limits().ok();
    present.filter(|limits| !limits.rxe_vendor_id) == wanted
}

/// Whether `node` has all that cannot change while it is on.
fn can_become(node: &Node, wanted: &Node) -> bool {
    let has_guids =
        wanted.guid.is_none() || (node.guid == wanted.guid && node.port_guids == wanted.port_guids);
    (node.role, node.ports, node.ids, &node.lids)
        == (wanted.role, wanted.ports, wanted.ids, &wanted.lids)
        && has_guids
}
