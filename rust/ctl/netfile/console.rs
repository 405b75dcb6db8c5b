// SPDX-License-Identifier: GPL-2.0

//! Applies the commands of ibsim's console to the nodes that a file has listed so far.
//!
//! ibsim runs each command as it reads it, and connects the cables of port lines only at the end of the
//! file. So a command can pull only a cable that another command has laid.

use anyhow::{bail, ensure, Context, Result};
use softib::proto::fabric::{Kind, Preset, Shape};

use super::{command::Target, line::Port, records::Records};
use crate::{text::Place, topology::Guid};

impl Records {
    pub(super) fn link(&mut self, ends: [Target<'_>; 2], place: &Place) -> Result<()> {
        let [one, other] = [self.port(&ends[0])?, self.port(&ends[1])?];
        ensure!(one != other, "a port cannot be cabled to itself");
        for end in [one, other] {
            self.forget_pulled_cable(end);
        }
        for (near, far) in [(one, other), (other, one)] {
            let node = &self.nodes[near.0];
            let port = Port {
                number: near.1,
                guid: None,
                lids: Preset::default(),
                peer: self.nodes[far.0].header.id.clone(),
                peer_number: far.1,
                offer: node.offer,
                shape: Shape::default(),
                plugged: true,
            };
            self.nodes[near.0].add(place, port)?;
            self.laid.insert(near, far);
        }
        Ok(())
    }

    pub(super) fn plug(&mut self, target: &Target<'_>, plugged: bool, place: &Place) -> Result<()> {
        let (index, number) = self.find(target)?;
        let listed = self.nodes[index].ports.keys().copied();
        let chosen: Vec<_> = listed
            .filter(|&each| number.is_none_or(|number| number == each))
            .collect();
        for near in chosen.into_iter().map(|number| (index, number)) {
            let Some(&far) = self.laid.get(&near) else {
                let warning = format!(
                    "port {} stays as it is, as in ibsim: end its own line with \"# unplugged\" to pull that cable",
                    near.1
                );
                self.warnings.add(place, warning);
                continue;
            };
            for (index, number) in [near, far] {
                let entry = self.nodes[index].ports.entry(number);
                entry.and_modify(|(_, port)| port.plugged = plugged);
            }
        }
        Ok(())
    }

    pub(super) fn set_guid(
        &mut self,
        target: &Target<'_>,
        guid: Guid,
        place: &Place,
    ) -> Result<()> {
        let (index, number) = self.find(target)?;
        let node = &mut self.nodes[index];
        match number.filter(|_| node.header.kind != Kind::Switch) {
            Some(number) => _ = node.port_guids.insert(number, (place.clone(), guid)),
            None => node.guid = Some(guid),
        }
        Ok(())
    }

    pub(super) fn set_lids(
        &mut self,
        target: &Target<'_>,
        lids: Preset,
        place: &Place,
    ) -> Result<()> {
        let (index, number) = self.find(target)?;
        let node = &mut self.nodes[index];
        let number = number.context("expected [PORT] after the node's name")?;
        match number != 0 && node.header.kind == Kind::Switch {
            true => self
                .warnings
                .add(place, "this is ignored: a switch has its LID at port 0"),
            false => _ = node.lids.insert(number, (place.clone(), lids)),
        }
        Ok(())
    }

    /// A port that is cabled anew can no longer get its old cable back, nor can the other end of that.
    fn forget_pulled_cable(&mut self, near: (usize, u8)) {
        let ports = &self.nodes[near.0].ports;
        let is_pulled = ports.get(&near.1).is_some_and(|(_, port)| !port.plugged);
        if let Some(&far) = self.laid.get(&near).filter(|_| is_pulled) {
            for end in [near, far] {
                self.laid.remove(&end);
                self.nodes[end.0].ports.remove(&end.1);
            }
        }
    }

    /// The index of a node, and the number of a port that can have a cable.
    fn port(&self, target: &Target<'_>) -> Result<(usize, u8)> {
        match self.find(target)? {
            (index, Some(number @ 1..)) => Ok((index, number)),
            _ => bail!("expected a [PORT] from 1 on after {:?}", target.name),
        }
    }

    fn find(&self, target: &Target<'_>) -> Result<(usize, Option<u8>)> {
        let name = self.full_name(target.name);
        if let Some((index, _, port)) = self.aliases.get(&name) {
            return Ok((*index, Some(port.number)));
        }
        let index = self.indices.get(&name);
        let &index = index.with_context(|| format!("no line above defines {name:?}"))?;
        let header = &self.nodes[index].header;
        let first = u8::from(header.kind != Kind::Switch);
        if let Some(number) = target
            .port
            .filter(|it| !(first..=header.ports).contains(it))
        {
            bail!("{name:?} has no port {number}");
        }
        Ok((index, target.port))
    }
}
