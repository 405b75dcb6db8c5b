// SPDX-License-Identifier: GPL-2.0

//! The order of the switches, which tells up from down on each link between them.
//!
//! Switches are ranked breadth first from a root, and a hop to a switch of a lower rank leads up.
//! No route leads up once it has led down, so no buffers can wait for each other in a circle.

use core::cmp::Reverse;

use super::map::{CableEnd, Map, Subnet};
use crate::proto::list::{List, Lists, NoMemory};

impl<L: Lists> Map<L> {
    /// Ranks the switches of the managed subnets.
    pub(super) fn rank_switches(&mut self) -> Result<(), NoMemory> {
        let mut roots = L::List::default();
        self.managed_subnets()
            .filter_map(|subnet| self.root(subnet))
            .try_for_each(|root| roots.add(root))?;
        roots.iter().try_for_each(|&root| self.rank(root, None))?;

        let mut next = 0;
        while let Some(&end_port) = self.ranking.get(next) {
            let numbers = self.end_ports.get(end_port).map(|switch| switch.numbers());
            for number in numbers.into_iter().flatten() {
                if let Some(peer) = self.peer(CableEnd { end_port, number }) {
                    self.rank(peer.end_port, Some(peer.number))?;
                }
            }
            next = next.saturating_add(1);
        }
        Ok(())
    }

    /// Returns the links of the spanning tree from the root, each as the end port below it and the
    /// one above it. A link comes after all those above it.
    pub(super) fn tree(&self) -> impl DoubleEndedIterator<Item = [usize; 2]> + Clone + '_ {
        let switches = self.ranking.iter().filter_map(|&end_port| {
            let number = self.end_ports.get(end_port)?.uplink?;
            Some(CableEnd { end_port, number })
        });
        let adapters = self.end_ports.iter().enumerate();
        let adapters = adapters.filter_map(|(end_port, it)| {
            let number = it.entered();
            (!it.is_switch()).then_some(CableEnd { end_port, number })
        });
        switches
            .chain(adapters)
            .filter_map(|end| Some([end.end_port, self.peer(end)?.end_port]))
    }

    /// Returns the switch that has the most adapters, then the most links, then the lowest GUID.
    ///
    /// In a fat tree that is a leaf with all its uplinks, from which every shortest path between
    /// leaves is allowed. From a spine, the other spines would lie below the leaves and stay idle.
    fn root(&self, subnet: Subnet) -> Option<usize> {
        let switches = self.end_ports_of(subnet).filter(|(_, it)| it.is_switch());
        let root = switches.max_by_key(|(_, switch)| {
            let peers = || {
                self.ports_of(switch)
                    .filter_map(|(_, port)| self.end_ports.get(port.peer?.end_port))
            };
            let adapters = peers().filter(|peer| !peer.is_switch()).count();
            (adapters, peers().count(), Reverse(switch.guid()))
        });
        root.map(|(index, _)| index)
    }

    /// Gives an end port the next rank, if it is a switch that has none.
    fn rank(&mut self, index: usize, uplink: Option<u8>) -> Result<(), NoMemory> {
        let end_port = self.end_ports.get_mut(index);
        if let Some(switch) = end_port.filter(|it| it.is_switch() && it.rank.is_none()) {
            let rank = self.ranking.len();
            self.ranking.add(index)?;
            (switch.rank, switch.uplink) = (Some(rank), uplink);
        }
        Ok(())
    }
}
