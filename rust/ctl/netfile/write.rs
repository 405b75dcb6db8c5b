// SPDX-License-Identifier: GPL-2.0

//! Writing a topology file.

use std::io::{Result, Write};

use softib::proto::{
    fabric::{Ids, Preset},
    wire::Rate,
};

use super::comment::{DISABLED, UNPLUGGED};
use crate::topology::{Cable, Node, Role, Settings, Topology};

/// Writes a file that ibsim reads too.
pub fn write(topology: &Topology, out: &mut dyn Write) -> Result<()> {
    writeln!(
        out,
        "# An InfiniBand fabric of {} nodes, for \"softibctl fabric load\".",
        topology.nodes.len()
    )?;
    // Unlike the other ids, that of a device holds until the next.
    let mut device = 0;
    for node in &topology.nodes {
        writeln!(out)?;
        write_tunnels(node, out)?;
        write_ids(
            node.ids,
            std::mem::replace(&mut device, node.ids.device),
            out,
        )?;
        write_header(node, out)?;
        for (&number, cable) in &node.cables {
            write_cable(node, number, cable, out)?;
        }
    }
    Ok(())
}

/// The same for a topology whose devices come before its stubs, with how many they are.
pub fn write_with_roles(topology: &Topology, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "hcas={}", topology.census().hcas)?;
    write(topology, out)
}

/// These are only comments, since a tunnel needs its token, which no file should give away.
fn write_tunnels(node: &Node, out: &mut dyn Write) -> Result<()> {
    for (&number, tunnel) in &node.tunnels {
        let (end, to, port) = (node.port(number), tunnel.to, tunnel.local_port);
        write!(out, "# {end} had a tunnel to {to} from UDP port {port}")?;
        if !tunnel.settings.shape.is_plain() {
            write!(out, ", with {}", tunnel.settings.shape)?;
        }
        writeln!(out, ".")?;
    }
    Ok(())
}

fn write_ids(ids: Ids, last_device: u16, out: &mut dyn Write) -> Result<()> {
    if ids.vendor != Ids::default().vendor {
        writeln!(out, "vendid={:#x}", ids.vendor)?;
    }
    if ids.device != last_device {
        writeln!(out, "devid={:#x}", ids.device)?;
    }
    if ids.system_guid != 0 {
        writeln!(out, "sysimgguid={:#018x}", ids.system_guid)?;
    }
    Ok(())
}

fn write_header(node: &Node, out: &mut dyn Write) -> Result<()> {
    let kind = match node.role {
        Role::Switch => "Switch",
        Role::Hca | Role::Stub => "Ca",
        Role::Router => "Rt",
    };
    if let Some(guid) = node.guid {
        writeln!(out, "{}guid={guid}", kind.to_lowercase())?;
    }
    write!(out, "{kind}\t{} \"{}\"", node.ports, node.name)?;
    let lids = node.lids.get(&0);
    if node.description != node.name || !node.enabled || lids.is_some() {
        write!(out, "\t# \"{}\"", node.plain_description())?;
    }
    if let Some(Preset { lid, lmc }) = lids {
        write!(out, " base port 0 lid {} lmc {lmc}", lid.0)?;
    }
    if !node.enabled {
        write!(out, " {DISABLED}")?;
    }
    writeln!(out)
}

fn write_cable(node: &Node, number: u8, cable: &Cable, out: &mut dyn Write) -> Result<()> {
    write!(out, "[{number}]")?;
    if let Some(guid) = node.port_guids.get(usize::from(number - 1)) {
        write!(out, "({:x})", guid.0)?;
    }
    write!(out, "\t\"{}\"[{}]", cable.peer.node, cable.peer.number)?;
    let Settings {
        plugged,
        rate,
        shape,
    } = cable.settings;
    let mut comment = Vec::new();
    if let Some(Preset { lid, lmc }) = node.lids.get(&number) {
        comment.push(format!("lid {} lmc {lmc}", lid.0));
    }
    if !comment.is_empty() || rate != Rate::default() || !shape.is_plain() {
        // Readers find the rate after the peer's LID, which they ignore.
        comment.push(format!("\"{}\" lid 0 {rate}", cable.peer.node));
    }
    if !shape.is_plain() {
        // ibsim takes any "e=" for its extended speed, even in a comment, but only in lower case.
        let words = shape.to_string().replace("rate=", "RATE=");
        comment.push(words.replace("delay=", "DELAY="));
    }
    if !plugged {
        comment.push(UNPLUGGED.into());
    }
    if !comment.is_empty() {
        write!(out, "\t# {}", comment.join(" "))?;
    }
    writeln!(out)
}
