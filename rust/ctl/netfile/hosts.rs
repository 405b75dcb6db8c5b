// SPDX-License-Identifier: GPL-2.0

//! Which of a file's adapters become RDMA devices.

use anyhow::{ensure, Result};
use clap::Args;
use serde::Serialize;
use softib::proto::fabric::Kind;

use super::records::{Record, Records};
use crate::{text::excerpt, topology::DEFAULT_HCAS};

/// The device id of a SHARP aggregation node, which is part of a switch.
const AGGREGATION_NODE: u16 = 0xcf09;

/// The user's choice.
#[derive(Args, Default, Serialize)]
pub struct Hosts {
    /// This many hosts become the devices hca0, hca1, ..., starting with the one that made the file.
    /// The other adapters become stubs [default: 16, or what a dumped file says]
    #[arg(long, value_name = "N", requires = "file")]
    pub hcas: Option<usize>,
    /// Start with this adapter instead, by its name, GUID or description, or with all of this host.
    /// It may be repeated. Without --hcas, no others follow
    #[arg(long, value_name = "NAME", requires = "file")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hca: Vec<String>,
}

impl Record {
    fn is_aggregation_node(&self) -> bool {
        self.ids.device == AGGREGATION_NODE || self.description().contains("Aggregation Node")
    }

    /// A host's adapters are described as `HOST DEVICE`.
    fn is_called(&self, name: &str) -> bool {
        let description = self.description();
        [&self.header.id, description].contains(&name)
            || description.split_whitespace().next() == Some(name)
            || self
                .guid
                .is_some_and(|guid| name.parse().is_ok_and(|it| guid == it))
    }
}

impl Hosts {
    /// The indices of the nodes that become `hca0`, `hca1` and so on.
    pub(super) fn pick(&self, file: &Records) -> Result<Vec<usize>> {
        let nodes = &file.nodes;
        let adapters = (0..nodes.len()).filter(|&index| nodes[index].header.kind == Kind::Adapter);
        let mut picked = Vec::new();
        for name in &self.hca {
            let found = adapters
                .clone()
                .filter(|&index| nodes[index].is_called(name));
            let found: Vec<_> = found.collect();
            ensure!(
                !found.is_empty(),
                "no adapter is called {:?}: \"softibctl fabric show FILE\" lists them",
                excerpt(name)
            );
            for index in found {
                if !picked.contains(&index) {
                    picked.push(index);
                }
            }
        }
        let count = match self.hcas {
            Some(count) => count,
            None if picked.is_empty() => file.hcas.unwrap_or(DEFAULT_HCAS),
            None => picked.len(),
        };
        ensure!(
            picked.len() <= count,
            "{} adapters are named, but the number of HCAs is {count}",
            picked.len()
        );
        let mut others: Vec<_> = adapters.filter(|index| !picked.contains(index)).collect();
        // A file that counts its HCAs has put them first.
        if file.hcas.is_none() {
            others.retain(|&index| !nodes[index].is_aggregation_node());
            others.sort_by_key(|&index| {
                file.initiator.is_none() || nodes[index].guid != file.initiator
            });
        }
        picked.extend(others);
        picked.truncate(count);
        Ok(picked)
    }
}
