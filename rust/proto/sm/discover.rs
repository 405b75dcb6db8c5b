// SPDX-License-Identifier: GPL-2.0

//! Finding the stations and cables, breadth first from each HCA. This changes nothing in them.

use super::{
    exchange::{Exchange, Target},
    map::End,
    World,
};
use crate::proto::{
    list::NoMemory,
    wire::{mad::MAX_HOPS, subnet::*},
};

impl<W: World> Exchange<'_, W> {
    pub(super) fn discover(&mut self) -> Result<(), NoMemory> {
        let mut last = None;
        while let Some((port, guid)) = self.world.next_port(last) {
            last = Some(port);
            if self.map.find(guid).is_none() {
                self.map.add_part(port)?;
                self.explore()?;
            }
        }
        Ok(())
    }

    fn explore(&mut self) -> Result<(), NoMemory> {
        let mut done = self.map.stations.len();
        self.get(Target::Seat, NODE_INFO, 0);
        loop {
            self.finish();
            self.memory()?;
            let level = done..self.map.stations.len();
            if level.is_empty() {
                return Ok(());
            }
            done = level.end;
            level.clone().for_each(|station| self.read(station));
            self.finish();
            level.for_each(|station| self.look_beyond(station));
        }
    }

    fn read(&mut self, index: usize) {
        let (target, numbers) = (
            Target::Station(index),
            self.map
                .stations
                .get(index)
                .map(|station| station.numbers()),
        );
        self.get(target, NODE_DESCRIPTION, 0);
        self.get(target, PKEY_TABLE, 0);
        for number in numbers.into_iter().flatten() {
            self.get(target, PORT_INFO, number.into());
        }
    }

    fn look_beyond(&mut self, index: usize) {
        let station = self.map.stations.get(index);
        let forwards = station.filter(|station| {
            station.depth < MAX_HOPS && (station.is_switch() || station.depth == 0)
        });
        for number in forwards
            .map(|station| station.numbers())
            .into_iter()
            .flatten()
        {
            let end = End {
                station: index,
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
