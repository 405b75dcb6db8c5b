// SPDX-License-Identifier: GPL-2.0

//! Checks that the records of a file fit together, and gives the nodes their names.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{bail, ensure, Context, Result};
use softib::proto::fabric::{Kind, Preset};

use super::{line::Port, records::Record, shape};
use crate::{
    text::{Place, Warnings},
    topology::{
        is_name, is_name_character, Cable, Guid, Node, PortName, Role, Settings, Topology,
        MAX_DESCRIPTION_LEN, MAX_HCA_PORTS, MAX_NAME_LEN,
    },
};

/// Where each GUID and LID is first used by a node that is on. A port may have the GUID of a node.
#[derive(Default)]
struct Claims<'a> {
    nodes: HashMap<Guid, &'a Place>,
    ports: HashMap<Guid, &'a Place>,
    lids: HashMap<u16, &'a Place>,
}

/// `hcas` are the indices of the records that become devices.
pub fn topology(
    records: &[Record],
    indices: &HashMap<String, usize>,
    hcas: &[usize],
    warnings: &mut Warnings,
) -> Result<Topology> {
    let mut claims = Claims::default();
    for record in records {
        claims.add(record)?;
    }

    let named = roles_and_names(records, hcas);
    let mut nodes = Vec::new();
    for (record, (role, name)) in records.iter().zip(&named) {
        let mut node = node(record, *role, name, &mut claims, warnings)
            .with_context(|| record.place.to_string())?;
        for (&number, (place, port)) in &record.ports {
            let (index, far_place, far) =
                far_end(record, port, records, indices).with_context(|| place.to_string())?;
            let peer = PortName {
                node: named[index].1.clone(),
                number: far.number,
            };
            let (rate, do_clash) = port.offer.meet(far.offer);
            if do_clash && node.port(number) < peer {
                let line = far_place.line;
                warnings.add(
                    place,
                    format_args!("line {line} gives this cable another rate, so it gets {rate}"),
                );
            }
            let (shape, do_clash) = shape::meet(port.shape, far.shape);
            if do_clash && node.port(number) < peer {
                let line = far_place.line;
                warnings.add(
                    place,
                    format_args!("line {line} gives this cable another shape, so it gets {shape}"),
                );
            }
            let settings = Settings {
                plugged: port.plugged && far.plugged,
                rate,
                shape,
            };
            node.cables.insert(number, Cable { peer, settings });
        }
        nodes.push(node);
    }
    Ok(Topology { nodes })
}

fn node<'a>(
    record: &'a Record,
    role: Role,
    name: &str,
    claims: &mut Claims<'a>,
    warnings: &mut Warnings,
) -> Result<Node> {
    let header = &record.header;
    let mut description = record.description().to_owned();
    // A device cuts its description off anywhere, and half a character reads as a longer one.
    if description
        .trim_end_matches(char::REPLACEMENT_CHARACTER)
        .len()
        > MAX_DESCRIPTION_LEN
    {
        warnings.add(
            &record.place,
            format_args!("the description is cut to {MAX_DESCRIPTION_LEN} bytes"),
        );
    }
    while description.len() > MAX_DESCRIPTION_LEN {
        description.pop();
    }
    let enabled = header.comment.enabled;
    ensure!(role != Role::Hca || !enabled || header.ports <= MAX_HCA_PORTS, "a device can have at most {MAX_HCA_PORTS} ports: make this adapter a stub, with a smaller --hcas");
    let stated = record.port_guids.values().next();
    if let (Some((place, _)), None) = (stated, record.guid.filter(|_| role != Role::Switch)) {
        warnings.add(place, "the port's GUID is ignored: only an adapter after caguid= or a router after rtguid= has any");
    }
    let port_guids = match record.guid.filter(|_| role != Role::Switch) {
        Some(guid) => (1..=header.ports)
            .map(|number| claims.port_guid(record, guid, number))
            .collect(),
        None => Vec::new(),
    };
    Ok(Node {
        guid: record.guid,
        port_guids,
        ids: record.ids,
        lids: claims.lids(record, warnings),
        description,
        enabled,
        place: Some(record.place.clone()),
        ..Node::new(name.into(), role, header.ports)
    })
}

/// The index of the node that `port` leads to, and its port, which has to lead back.
fn far_end<'a>(
    own: &Record,
    port: &Port,
    records: &'a [Record],
    indices: &HashMap<String, usize>,
) -> Result<(usize, &'a Place, &'a Port)> {
    let Port {
        peer,
        peer_number: number,
        ..
    } = port;
    let Some(&index) = indices.get(peer) else {
        match records
            .iter()
            .find(|record| record.header.id.eq_ignore_ascii_case(peer.trim()))
        {
            Some(similar) => bail!(
                "unknown peer {peer:?}: line {} spells it {:?}",
                similar.place.line,
                similar.header.id
            ),
            None => bail!(
                "unknown peer {peer:?}: no Switch, Ca or Rt line defines it; is the file cut off?"
            ),
        }
    };
    let Record {
        header,
        place,
        ports,
        ..
    } = &records[index];
    ensure!(
        *number <= header.ports,
        "{peer:?} has no port {number}: line {} gives it {}",
        place.line,
        header.ports
    );
    ensure!(
        (peer, *number) != (&own.header.id, port.number),
        "a port cannot be cabled to itself"
    );
    let Some((far_place, far)) = ports.get(number) else {
        bail!("{peer:?} (line {}) does not list this cable at its port {number}; is the file cut off?", place.line);
    };
    ensure!(
        (&far.peer, far.peer_number) == (&own.header.id, port.number),
        "port {number} of {peer:?} is used twice: line {} cables it to {:?}[{}]",
        far_place.line,
        far.peer,
        far.peer_number
    );
    Ok((index, far_place, far))
}

/// Devices are numbered. The other nodes keep their names as far as the kernel allows.
fn roles_and_names(records: &[Record], hcas: &[usize]) -> Vec<(Role, String)> {
    let mut named: Vec<_> = records
        .iter()
        .map(|record| match record.header.kind {
            Kind::Switch => (Role::Switch, None),
            Kind::Adapter => (Role::Stub, None),
            Kind::Router => (Role::Router, None),
        })
        .collect();
    for (number, &index) in hcas.iter().enumerate() {
        named[index] = (Role::Hca, Some(format!("hca{number}")));
    }
    let mut taken: HashSet<_> = named.iter().filter_map(|(_, name)| name.clone()).collect();
    for (Record { header, .. }, (_, name)) in records.iter().zip(&mut named) {
        if name.is_none() && is_name(&header.id) && taken.insert(header.id.clone()) {
            *name = Some(header.id.clone());
        }
    }
    let mut suffix = 1;
    let mut adapt = |id: &str| {
        let mut stem = id
            .replace(|character| !is_name_character(character), "_")
            .trim_start_matches('.')
            .to_owned();
        stem.truncate(MAX_NAME_LEN - 8);
        let mut name = stem.clone();
        while !is_name(&name) || !taken.insert(name.clone()) {
            suffix += 1;
            name = format!("{stem}_{suffix}");
        }
        name
    };
    records
        .iter()
        .zip(named)
        .map(|(record, (role, name))| (role, name.unwrap_or_else(|| adapt(&record.header.id))))
        .collect()
}

impl<'a> Claims<'a> {
    /// Those that the file states.
    fn add(&mut self, record: &'a Record) -> Result<()> {
        if !record.header.comment.enabled {
            return Ok(());
        }
        let claim = |claims: &mut HashMap<_, &'a Place>, guid, place: &'a Place| match claims
            .insert(guid, place)
        {
            Some(first) => Err(place.error(format_args!(
                "duplicate GUID {guid}: line {} has it too",
                first.line
            ))),
            None => Ok(()),
        };
        if let Some(guid) = record.guid {
            claim(&mut self.nodes, guid, &record.place)?;
            if record.header.kind == Kind::Switch {
                return claim(&mut self.ports, guid, &record.place);
            }
        }
        if record.header.kind != Kind::Switch {
            for (place, guid) in record.port_guids.values() {
                claim(&mut self.ports, *guid, place)?;
            }
        }
        Ok(())
    }

    /// The LIDs of a node's ports, but for those that another port has.
    fn lids(&mut self, record: &'a Record, warnings: &mut Warnings) -> BTreeMap<u8, Preset> {
        let mut lids = BTreeMap::new();
        for (&number, &(ref place, preset)) in &record.lids {
            if preset.lid.0 == 0 || (number == 0) != (record.header.kind == Kind::Switch) {
                continue;
            }
            let range = preset.lid.0..preset.lid.0 + (1 << preset.lmc);
            if record.header.comment.enabled {
                if let Some(first) = range.clone().find_map(|lid| self.lids.get(&lid)) {
                    let warning = format!(
                        "lid {} is ignored: line {} has it too",
                        preset.lid.0, first.line
                    );
                    warnings.add(place, warning);
                    continue;
                }
                self.lids.extend(range.map(|lid| (lid, place)));
            }
            lids.insert(number, preset);
        }
        lids
    }

    /// A port whose GUID the file does not state gets a free one.
    fn port_guid(&mut self, record: &'a Record, node: Guid, number: u8) -> Guid {
        record
            .port_guids
            .get(&number)
            .map(|(_, guid)| *guid)
            .unwrap_or_else(|| {
                let mut guid = node.of_port(number);
                while guid.0 == 0 || self.ports.contains_key(&guid) {
                    guid.0 = guid.0.wrapping_add(1 << 32);
                }
                self.ports.insert(guid, &record.place);
                guid
            })
    }
}
