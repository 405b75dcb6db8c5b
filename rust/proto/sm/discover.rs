// SPDX-License-Identifier: GPL-2.0

//! Discovery of the end ports and links by directed-route SMPs, breadth first from each HCA. It
//! sends only Gets.

use core::iter::successors;

use super::{
    exchange::{SmpBatch, Target},
    map::CableEnd,
    SmContext,
};
use crate::proto::{
    list::NoMemory,
    wire::{mad::MAX_HOPS, subnet::*},
};

impl<W: SmContext> SmpBatch<'_, W> {
    /// Discovers a subnet from each HCA port that no earlier subnet includes. That port becomes the
    /// subnet's SM port.
    pub(super) fn discover(&mut self) -> Result<(), NoMemory> {
        let mut last = None;
        while let Some((port, guid)) = self.ctx.next_port(last) {
            last = Some(port);
            if self.map.find(guid).is_none() {
                self.map.add_subnet(port)?;
                self.explore()?;
            }
        }
        self.mark_local_ports();
        Ok(())
    }

    fn mark_local_ports(&mut self) {
        let ports = successors(self.ctx.next_port(None), |&(last, _)| {
            self.ctx.next_port(Some(last))
        });
        for (_, guid) in ports {
            let found = self.map.find(guid);
            if let Some(end_port) = found.and_then(|index| self.map.end_ports.get_mut(index)) {
                end_port.is_local = true;
            }
        }
    }

    fn explore(&mut self) -> Result<(), NoMemory> {
        let mut done = self.map.end_ports.len();
        self.get(Target::SmPort, NODE_INFO, 0);
        loop {
            self.finish();
            self.memory()?;
            let level = done..self.map.end_ports.len();
            if level.is_empty() {
                return Ok(());
            }
            done = level.end;
            level.clone().for_each(|end_port| self.read(end_port));
            self.finish();
            level.for_each(|end_port| self.look_beyond(end_port));
        }
    }

    /// Asks for an end port's NodeDescription and P_KeyTable, and for the PortInfo of each of its
    /// ports.
    fn read(&mut self, index: usize) {
        let (target, numbers) = (
            Target::EndPort(index),
            self.map
                .end_ports
                .get(index)
                .map(|end_port| end_port.numbers()),
        );
        self.get(target, NODE_DESCRIPTION, 0);
        self.get(target, PKEY_TABLE, 0);
        for number in numbers.into_iter().flatten() {
            self.get(target, PORT_INFO, number.into());
        }
    }

    /// Asks for the NodeInfo beyond each link whose far end is unknown. A directed route continues
    /// only through switches, or out of the SM port.
    fn look_beyond(&mut self, index: usize) {
        let end_port = self.map.end_ports.get(index);
        let forwards = end_port.filter(|end_port| {
            end_port.depth < MAX_HOPS && (end_port.is_switch() || end_port.depth == 0)
        });
        for number in forwards
            .map(|end_port| end_port.numbers())
            .into_iter()
            .flatten()
        {
            let end = CableEnd {
                end_port: index,
                number,
            };
            if number != 0
                && self
                    .map
                    .port(end)
                    .is_some_and(|port| port.is_up() && port.peer.is_none())
            {
                self.get(Target::Beyond(end), NODE_INFO, 0);
            }
        }
    }
}
