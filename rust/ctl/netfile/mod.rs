// SPDX-License-Identifier: GPL-2.0

//! Topology files: the output of `ibnetdiscover`, and the net files of ibsim.

mod command;
mod comment;
mod console;
mod hosts;
mod line;
mod offer;
mod records;
mod resolve;
mod shape;
mod words;
mod write;

use std::{num::NonZeroU32, path::Path};

use anyhow::Result;

use self::records::{Reader, Records};
pub use self::{
    hosts::Hosts,
    write::{write, write_with_roles},
};
use crate::{
    text::{self, Warnings},
    topology::Topology,
};

/// Reads and checks a file, and prints what it has had to leave out.
pub fn read(path: &Path, hosts: &Hosts, slowdown: Option<NonZeroU32>) -> Result<Topology> {
    let (mut topology, warnings) = read_with(path, hosts, &text::open)?;
    warnings.print();
    if let Some(divisor) = slowdown {
        topology.slow_down(divisor)?;
    }
    Ok(topology)
}

/// The same at full speed, with the file and those that it includes from `reader`.
pub fn read_with(path: &Path, hosts: &Hosts, reader: Reader<'_>) -> Result<(Topology, Warnings)> {
    let mut file = Records::read(path, reader)?;
    let hcas = hosts.pick(&file)?;
    let topology = resolve::topology(&file.nodes, &file.indices, &hcas, &mut file.warnings)?;
    Ok((topology, file.warnings))
}
