// SPDX-License-Identifier: GPL-2.0

//! Building a topology, or else leaving the fabric as it was.

use std::{collections::BTreeMap, iter::once};

use anyhow::{anyhow, bail, ensure, Context, Error, Result};
use nix::{
    errno::Errno,
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
};
use softib::proto::{fabric::Ids, limits::Limits};
use softibctl::{
    profile::Profile,
    topology::{Node, Role, Settings, Topology, MAX_HCA_PORTS, MAX_NODES},
};

use super::{errno_of, Fabric, Folder};

/// Nodes of the topology that exist already, by name, with those of their cables that are laid.
type Kept<'a> = BTreeMap<&'a String, Node>;

struct Loader<'a> {
    kept: &'a Kept<'a>,
    /// Those of each new HCA.
    limits: Option<Limits>,
    made: Vec<Folder>,
    interruptions: SignalFd,
}

impl Fabric {
    pub fn load(&self, topology: &Topology, like: Option<&Profile>) -> Result<()> {
        let limits = like.map(|profile| self.fit(profile)).transpose()?;
        self.load_around(topology, &Kept::new(), limits)
    }

    /// Adds what `kept` lacks. A failure removes the new nodes again.
    pub(super) fn load_around(
        &self,
        topology: &Topology,
        kept: &Kept<'_>,
        limits: Option<Limits>,
    ) -> Result<()> {
        let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
        signals.thread_block()?;
        let mut loader = Loader {
            kept,
            limits,
            made: Vec::new(),
            interruptions: SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK)?,
        };
        let outcome = loader.build(topology);
        if let Err(error) = &outcome {
            loader
                .made
                .iter()
                .rev()
                .try_for_each(Folder::remove)
                .with_context(|| format!("{error:#}, and undoing the rest failed too"))?;
        }
        signals.thread_unblock()?;
        outcome
    }
}

impl Loader<'_> {
    /// Nothing is turned on before all is in place. The devices come last, by their numbers, so that the first
    /// gets the embedded manager.
    fn build(&mut self, topology: &Topology) -> Result<()> {
        let mut nodes: Vec<_> = topology.nodes.iter().collect();
        nodes
            .sort_by_key(|&node| (node.role == Role::Hca).then_some((node.name.len(), &node.name)));
        for step in [Self::make, Self::lay_cables, Self::enable] {
            for node in &nodes {
                ensure!(
                    self.interruptions.read_signal()?.is_none(),
                    "interrupted; nothing was loaded"
                );
                step(self, node, Folder::root().child(&node.name))
                    .map_err(|error| blame(node, error))?;
            }
        }
        Ok(())
    }

    fn make(&mut self, node: &Node, folder: Folder) -> Result<()> {
        if self.kept.contains_key(&node.name) {
            return Ok(());
        }
        folder.remove_if_stale()?;
        folder.make()?;
        self.made.push(folder.clone());
        if folder.is_set("enable")? {
            bail!(
                "\"rdma link add\" has made a node {} already: delete its link first",
                node.name
            );
        }
        folder.write("type", node.role.name())?;
        folder.write("ports", node.ports)?;
        folder.write("description", &node.description)?;
        if let Some(limits) = self.limits.filter(|_| node.role == Role::Hca) {
            folder.write("limits", limits)?;
        }
        if node.ids != Ids::default() {
            let Ids {
                vendor,
                device,
                system_guid,
            } = node.ids;
            folder.write("ids", format!("{vendor:#x} {device:#x} {system_guid:#x}"))?;
        }
        if !node.lids.is_empty() {
            let presets = node
                .end_ports()
                .map(|number| node.lids.get(&number).copied().unwrap_or_default());
            let words: Vec<_> = presets
                .map(|it| format!("{}/{}", it.lid.0, it.lmc))
                .collect();
            folder.write("lids", words.join(" "))?;
        }
        if let Some(guid) = node.guid {
            // The kernel takes only the first few, and counts on from the node's for the others.
            let mut ports = node.port_guids.iter().zip(1..=node.ports);
            let guids: Vec<_> = once(&guid)
                .chain(
                    ports
                        .by_ref()
                        .take(MAX_HCA_PORTS.into())
                        .map(|(own, _)| own),
                )
                .map(ToString::to_string)
                .collect();
            ensure!(
                ports.all(|(&own, number)| own == guid.of_port(number)),
                "only the first {MAX_HCA_PORTS} ports of an adapter can be given GUIDs"
            );
            folder.write("guid", guids.join(" "))?;
        }
        Ok(())
    }

    fn lay_cables(&mut self, node: &Node, folder: Folder) -> Result<()> {
        for (&number, cable) in node
            .cables
            .iter()
            .filter(|(&number, cable)| node.port(number) < cable.peer)
        {
            let kept = self.kept.get(&node.name);
            let laid = kept.and_then(|kept| kept.cables.get(&number));
            if laid == Some(cable) {
                continue;
            }
            let port = folder.child(number);
            if kept.is_none() || !port.0.exists() {
                port.make()?;
            }
            if laid.is_none() {
                port.write("peer", &cable.peer)?;
            }
            let old = laid.map_or_else(Settings::default, |laid| laid.settings);
            port.change_settings(old, cable.settings)?;
        }
        Ok(())
    }

    fn enable(&mut self, node: &Node, folder: Folder) -> Result<()> {
        match self.kept.get(&node.name) {
            Some(kept) if kept.enabled == node.enabled => Ok(()),
            _ => folder.write("enable", u8::from(node.enabled)),
        }
    }
}

fn blame(node: &Node, error: Error) -> Error {
    let name = &node.name;
    let error = match errno_of(&error) {
        Some(Errno::EEXIST) => anyhow!("a node or an RDMA device is named {name} already: run \"softibctl fabric clear\" or \"rdma link delete {name}\" first"),
        Some(Errno::EADDRINUSE) => anyhow!("duplicate GUID: another node has one of those of {name}; \"softibctl fabric show\" lists them"),
        Some(Errno::ENOSPC) => anyhow!("with the nodes that it has already, the fabric would have more than {MAX_NODES}"),
        _ => error,
    };
    match &node.place {
        Some(place) => error.context(place.to_string()),
        None => error,
    }
}
