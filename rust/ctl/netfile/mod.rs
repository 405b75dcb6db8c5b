// SPDX-License-Identifier: GPL-2.0

//! Topology files: the output of `ibnetdiscover`, and the net files of ibsim.

mod line;
mod records;
mod resolve;

use std::{
    io::{self, Write},
    path::Path,
};

use anyhow::Result;

use self::{
    line::{DISABLED, UNPLUGGED},
    records::{Reader, Records},
};
use crate::{
    text,
    topology::{Role, Topology, DEFAULT_HCAS},
};

/// Reads and checks a file, whose first `hcas` adapters are to be devices.
pub fn read(path: &Path, hcas: Option<usize>) -> Result<Topology> {
    read_with(path, hcas, &text::read)
}

/// The same, with the text of the file and of those that it includes from `reader`.
pub fn read_with(path: &Path, hcas: Option<usize>, reader: Reader<'_>) -> Result<Topology> {
    let file = Records::read(path, reader)?;
    resolve::topology(&file.nodes, hcas.or(file.hcas).unwrap_or(DEFAULT_HCAS))
}

/// Writes a file that ibsim reads too.
pub fn write(topology: &Topology, out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        "# An InfiniBand fabric of {} nodes, for \"softibctl fabric load\".",
        topology.nodes.len()
    )?;
    for node in &topology.nodes {
        let kind = if node.role == Role::Switch {
            "Switch"
        } else {
            "Ca"
        };
        writeln!(out)?;
        if let Some(guid) = node.guid {
            writeln!(out, "{}guid={guid}", kind.to_lowercase())?;
        }
        write!(out, "{kind}\t{} \"{}\"", node.ports, node.name)?;
        if node.description != node.name || !node.enabled {
            write!(out, "\t# \"{}\"", node.plain_description())?;
        }
        writeln!(
            out,
            "{}",
            if node.enabled {
                String::new()
            } else {
                format!(" {DISABLED}")
            }
        )?;
        for (number, cable) in &node.cables {
            write!(out, "[{number}]")?;
            if let Some(guid) = node.port_guids.get(usize::from(number - 1)) {
                write!(out, "({:x})", guid.0)?;
            }
            write!(out, "\t\"{}\"[{}]", cable.peer.node, cable.peer.number)?;
            writeln!(
                out,
                "{}",
                if cable.plugged {
                    String::new()
                } else {
                    format!("\t# {UNPLUGGED}")
                }
            )?;
        }
    }
    Ok(())
}

/// The same for a topology whose devices come before its stubs, with how many they are.
pub fn write_with_roles(topology: &Topology, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "hcas={}", topology.census().hcas)?;
    write(topology, out)
}
