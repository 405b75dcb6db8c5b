// SPDX-License-Identifier: GPL-2.0

//! A fabric for people to look at.

use std::{
    collections::HashSet,
    io::{Result, Write},
};

use softib::proto::{fabric::Ids, wire::Rate};

use super::{
    usage::{Usage, Usages},
    PortName, Role, Settings, Topology,
};

/// The colour of a link that is used to at least this share.
const HEAT: [(f64, &str); 3] = [(0.8, "red"), (0.4, "orange"), (0.0, "forestgreen")];
/// A link is blocked if it is held back for this share of the time.
const BLOCKED: f64 = 0.05;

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
            write_settings(cable.settings, out)?;
        }
        for (number, tunnel) in &node.tunnels {
            let state = if tunnel.up { "up" } else { "down" };
            write!(out, "{number:5} - tunnel to {}, {state}", tunnel.to)?;
            write_settings(tunnel.settings, out)?;
        }
    }
    writeln!(out, "{}.", topology.census())
}

fn write_settings(settings: Settings, out: &mut dyn Write) -> Result<()> {
    if settings.rate != Rate::default() {
        write!(out, ", {}", settings.rate)?;
    }
    if !settings.shape.is_plain() {
        write!(out, ", {}", settings.shape)?;
    }
    writeln!(
        out,
        "{}",
        if settings.plugged { "" } else { " (unplugged)" }
    )
}

pub fn write_dot(topology: &Topology, out: &mut dyn Write) -> Result<()> {
    write_dot_with_usage(topology, &Usages::new(), out)
}

/// Names and addresses need no escaping, since they have only plain characters.
pub fn write_dot_with_usage(
    topology: &Topology,
    usages: &Usages,
    out: &mut dyn Write,
) -> Result<()> {
    let peak = usages
        .values()
        .map(|usage| usage.bits_per_second)
        .fold(0.0, f64::max);
    let look_of = |settings, ends: &[&PortName]| {
        let directions = ends.iter().filter_map(|end| usages.get(end).copied());
        link_look(settings, directions.reduce(worse), peak)
    };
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
        let look = look_of(cable.settings, &[low, high]);
        writeln!(
            out,
            "  \"{}\" -- \"{}\" [taillabel={}, headlabel={}{look}];",
            low.node, high.node, low.number, high.number
        )?;
    }
    for node in &topology.nodes {
        for (&number, tunnel) in &node.tunnels {
            let end = node.port(number);
            let settings = Settings {
                plugged: tunnel.settings.plugged && tunnel.up,
                ..tunnel.settings
            };
            let look = look_of(settings, &[&end]);
            // No node has a slash in its name, so the port's name is free for the far end.
            writeln!(
                out,
                "  \"{end}\" [label=\"{}\", shape=cds, fillcolor=khaki];",
                tunnel.to
            )?;
            writeln!(
                out,
                "  \"{}\" -- \"{end}\" [taillabel={number}{look}];",
                node.name
            )?;
        }
    }
    writeln!(out, "}}")
}

/// Returns the higher of each figure of a link's two directions.
fn worse(one: Usage, other: Usage) -> Usage {
    Usage {
        bits_per_second: one.bits_per_second.max(other.bits_per_second),
        utilisation: one
            .utilisation
            .into_iter()
            .chain(other.utilisation)
            .reduce(f64::max),
        blocked: one.blocked.max(other.blocked),
    }
}

/// Returns the attributes of an edge. A cable without a rate is measured against `peak`.
fn link_look(settings: Settings, usage: Option<Usage>, peak: f64) -> String {
    let mut label =
        Vec::from_iter((!settings.shape.is_plain()).then(|| settings.shape.to_string()));
    let mut look = match usage {
        _ if !settings.plugged => ", style=dashed, color=red".into(),
        None => String::new(),
        Some(usage) if usage.bits_per_second == 0.0 && usage.blocked < BLOCKED => {
            ", color=gray".into()
        }
        Some(usage) => {
            let share = usage
                .utilisation
                .unwrap_or(usage.bits_per_second / peak.max(1.0));
            let heat = HEAT.iter().find(|(least, _)| share >= *least);
            let mut colour = heat.map_or("gray", |(_, colour)| colour);
            label.push(format!("{:.1} Mbit/s", usage.bits_per_second / 1e6));
            if usage.blocked >= BLOCKED {
                colour = "purple";
                label.push(format!("blocked {:.0}%", 100.0 * usage.blocked));
            }
            let width = 1.0 + 4.0 * share.max(usage.blocked).min(1.0);
            format!(", color={colour}, penwidth={width:.1}")
        }
    };
    if !label.is_empty() {
        look += &format!(", label=\"{}\"", label.join(r"\n"));
    }
    look
}
