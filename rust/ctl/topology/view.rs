// SPDX-License-Identifier: GPL-2.0

//! A fabric for people to look at.

use std::{
    collections::HashSet,
    io::{Result, Write},
};

use softib::proto::{fabric::Ids, wire::Rate};

use super::{Role, Topology};

pub fn write_text(topology: &Topology, out: &mut dyn Write) -> Result<()> {
    for node in &topology.nodes {
        let plural = if node.ports == 1 { "" } else { "s" };
        write!(
            out,
            "{}: {}, {} port{plural}",
            node.name,
            node.role.name(),
            node.ports
        )?;
        if let Some(guid) = node.guid {
            write!(out, ", {guid}")?;
        }
        if let Some(device) = &node.device {
            write!(out, ", device {device:?}")?;
        }
        let (ids, usual) = (node.ids, Ids::default());
        if (ids.vendor, ids.device) != (usual.vendor, usual.device) {
            write!(out, ", id {:#x}:{:#x}", ids.vendor, ids.device)?;
        }
        for preset in node.lids.values() {
            write!(out, ", lid {}", preset.lid.0)?;
            if preset.lmc != 0 {
                write!(out, " lmc {}", preset.lmc)?;
            }
        }
        if node.description != node.name {
            write!(out, ", \"{}\"", node.plain_description())?;
        }
        writeln!(out, "{}", if node.enabled { "" } else { " (disabled)" })?;
        for (number, cable) in &node.cables {
            write!(out, "{number:5} - {}", cable.peer)?;
            if cable.rate != Rate::default() {
                write!(out, ", {}", cable.rate)?;
            }
            writeln!(out, "{}", if cable.plugged { "" } else { " (unplugged)" })?;
        }
    }
    writeln!(out, "{}.", topology.census())
}

/// Names need no escaping, since they have only plain characters.
pub fn write_dot(topology: &Topology, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "graph fabric {{")?;
    writeln!(out, "  graph [rankdir=BT, nodesep=0.5, ranksep=0.8];")?;
    writeln!(out, "  node [fontname=sans, style=filled];")?;
    writeln!(
        out,
        "  edge [fontname=sans, fontsize=9, labeldistance=1.5];"
    )?;
    for node in &topology.nodes {
        let look = match node.role {
            Role::Switch => "shape=box, fillcolor=lightblue",
            Role::Hca => "fillcolor=palegreen",
            Role::Stub => "fillcolor=gray90",
            Role::Router => "shape=hexagon, fillcolor=gray90",
        };
        let mut label = node.name.clone();
        if node.description != node.name {
            let text = node
                .plain_description()
                .replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('&', "&amp;");
            label = format!(r"{label}\n{text}");
        }
        let off = if node.enabled { "" } else { ", style=dashed" };
        writeln!(out, "  \"{}\" [label=\"{label}\", {look}{off}];", node.name)?;
    }
    // Graphviz puts an edge's second node above its first.
    let adapters: HashSet<_> = topology
        .nodes
        .iter()
        .filter(|node| node.role != Role::Switch)
        .map(|node| &node.name)
        .collect();
    for (end, cable) in topology.cables() {
        let (low, high) = if adapters.contains(&cable.peer.node) {
            (&cable.peer, &end)
        } else {
            (&end, &cable.peer)
        };
        let pulled = if cable.plugged {
            ""
        } else {
            ", style=dashed, color=red"
        };
        writeln!(
            out,
            "  \"{}\" -- \"{}\" [taillabel={}, headlabel={}{pulled}];",
            low.node, high.node, low.number, high.number
        )?;
    }
    writeln!(out, "}}")
}
