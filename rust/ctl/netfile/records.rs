// SPDX-License-Identifier: GPL-2.0

//! The nodes of a file as it lists them, each with its ports.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{bail, ensure, Context, Result};

use super::line::{self, Header, Kind, Line, Port};
use crate::{
    text::{self, Place},
    topology::{Guid, MAX_NODES},
};

const MAX_INCLUDES: usize = 64;

pub struct Record {
    pub place: Place,
    pub header: Header,
    pub guid: Option<Guid>,
    pub ports: BTreeMap<u8, (Place, Port)>,
}

#[derive(Default)]
pub struct Records {
    pub nodes: Vec<Record>,
    pub hcas: Option<usize>,
    /// By kind.
    next_guids: [Option<Guid>; 2],
    /// A GUID's line, until its node follows.
    unfinished: Option<Place>,
    includes: usize,
}

/// Gives the text of a file.
pub type Reader<'a> = &'a dyn Fn(&Path) -> Result<String>;

impl Records {
    pub fn read(path: &Path, reader: Reader<'_>) -> Result<Self> {
        let mut records = Self::default();
        records.add_file(path, &reader(path)?, reader)?;
        if let Some(place) = &records.unfinished {
            return Err(place.error("no node follows this GUID; is the file cut off?"));
        }
        ensure!(
            !records.nodes.is_empty(),
            "{} has no nodes: \"softibctl fabric generate ring\" prints an example",
            text::name(path)
        );
        Ok(records)
    }

    fn add_file(&mut self, path: &Path, text: &str, reader: Reader<'_>) -> Result<()> {
        for (place, text) in text::lines(path, text) {
            let included = line::parse(text).and_then(|line| self.add_line(line, &place, path));
            if let Some(path) = included.with_context(|| place.to_string())? {
                self.add_file(
                    &path,
                    &reader(&path).with_context(|| place.to_string())?,
                    reader,
                )?;
            }
        }
        Ok(())
    }

    /// Returns the file that it includes.
    fn add_line(&mut self, line: Line<'_>, place: &Place, path: &Path) -> Result<Option<PathBuf>> {
        match line {
            Line::Blank => {}
            Line::Hcas(count) => self.hcas = Some(count),
            Line::Guid(kind, guid) => {
                (self.next_guids[kind as usize], self.unfinished) =
                    (Some(guid), Some(place.clone()))
            }
            Line::Include(name) => {
                self.includes += 1;
                ensure!(
                    self.includes <= MAX_INCLUDES,
                    "there are more than {MAX_INCLUDES} includes; does a file include itself?"
                );
                return Ok(Some(path.with_file_name(name)));
            }
            Line::Node(header) => {
                ensure!(
                    self.nodes.len() < MAX_NODES,
                    "a fabric can have at most {MAX_NODES} nodes"
                );
                let next = &mut self.next_guids[header.kind as usize];
                let guid = *next;
                *next = guid.map(|guid| {
                    guid.of_port(if header.kind == Kind::Switch {
                        1
                    } else {
                        header.ports + 1
                    })
                });
                self.unfinished = None;
                self.nodes.push(Record {
                    place: place.clone(),
                    header,
                    guid,
                    ports: BTreeMap::new(),
                });
            }
            Line::Port(port) => {
                let node = self
                    .nodes
                    .last_mut()
                    .context("a port needs a Switch or Ca line above it")?;
                let (number, Header { id, ports, .. }) = (port.number, &node.header);
                ensure!(
                    number <= *ports,
                    "{id:?} has no port {number}: line {} gives it {ports}",
                    node.place.line
                );
                if let Some((first, _)) = node.ports.insert(number, (place.clone(), port)) {
                    bail!(
                        "port {number} of {id:?} is used twice: here and on line {}",
                        first.line
                    );
                }
            }
        }
        Ok(None)
    }
}
