// SPDX-License-Identifier: GPL-2.0

//! Multicast routes. A group's tree is as much of the tree of discovery as joins its members.
//!
//! A block of a multicast table has 32 groups, and they are worked out together, a bit for each.

use super::{
    administration::Groups,
    exchange::Exchange,
    map::{End, Map},
    World,
};
use crate::proto::{
    list::{List, Lists, NoMemory},
    wire::subnet::MULTICAST_TABLE,
};

const PORTS_AT_ONCE: u8 = 16;

/// Sets of groups, at one station.
#[derive(Clone, Copy, Default)]
struct Branch {
    /// It is a member itself.
    own: u32,
    /// It or a station below it is.
    below: u32,
    /// Two of the branches that meet here have members.
    forks: u32,
    /// There are members on both sides of the cable to its parent.
    crossing: u32,
}

fn grow<L: Lists>(map: &Map<L>, groups: &Groups<L>, block: u32, branches: &mut [Branch]) {
    branches.fill(Branch::default());
    for (guid, group) in groups.members_in(block) {
        if let Some(branch) = map.find(guid).and_then(|station| branches.get_mut(station)) {
            branch.own |= group;
            branch.below |= group;
        }
    }
    let stations = map.stations.iter().enumerate();
    let edges = stations.filter_map(|(child, station)| Some([child, station.parent?.station]));
    for [child, parent] in edges.clone().rev() {
        let below = branches.get(child).map_or(0, |child| child.below);
        if let Some(parent) = branches.get_mut(parent) {
            parent.forks |= parent.below & below;
            parent.below |= below;
        }
    }
    for [child, parent] in edges {
        let elsewhere = branches
            .get(parent)
            .map_or(0, |parent| parent.crossing | parent.forks);
        if let Some(child) = branches.get_mut(child) {
            child.crossing = child.below & elsewhere;
        }
    }
}

/// The groups that leave a switch by this port. A lone member's port is among them, or else the switch
/// would count its packets as errors.
fn exits<L: Lists>(map: &Map<L>, branches: &[Branch], end: End) -> Option<u32> {
    let peer = map.port(end)?.peer?;
    let crossing = |child: End, parent: End| {
        let is_edge = map.stations.get(child.station)?.parent == Some(parent);
        Some(branches.get(child.station).filter(|_| is_edge)?.crossing)
    };
    Some(crossing(end, peer).or(crossing(peer, end)).unwrap_or(0) | branches.get(peer.station)?.own)
}

impl<W: World> Exchange<'_, W> {
    /// Writes these blocks, to the switches that have or had entries in them.
    pub(super) fn plant_trees(
        &mut self,
        groups: &Groups<W::Lists>,
        blocks: u32,
    ) -> Result<(), NoMemory> {
        if blocks == 0 {
            return Ok(());
        }
        let mut branches =
            <W::Lists as Lists>::List::of(self.map.stations.len(), Branch::default())?;
        let in_use = self
            .map
            .stations
            .iter()
            .fold(groups.blocks(), |blocks, station| blocks | station.blocks);
        for block in (0..u32::BITS).filter(|block| ((blocks & in_use) >> block) & 1 != 0) {
            grow(self.map, groups, block, &mut branches);
            for station in 0..self.map.stations.len() {
                self.write_block(station, block, &branches);
            }
        }
        self.finish();
        Ok(())
    }

    fn write_block(&mut self, station: usize, block: u32, branches: &[Branch]) -> Option<()> {
        let numbers = self
            .map
            .managed(station)
            .filter(|station| station.is_switch())?
            .numbers();
        let exits =
            |map: &Map<_>, number| exits(map, branches, End { station, number }).unwrap_or(0);
        let has_entries = numbers.clone().any(|number| exits(self.map, number) != 0);
        let blocks = &mut self.map.stations.get_mut(station)?.blocks;
        let bit = 1u32.wrapping_shl(block);
        if !has_entries && *blocks & bit == 0 {
            return None;
        }
        *blocks = (*blocks & !bit) | if has_entries { bit } else { 0 };
        for first in numbers.step_by(PORTS_AT_ONCE.into()) {
            let ports: [u32; PORTS_AT_ONCE as usize] =
                core::array::from_fn(|port| exits(self.map, first | port as u8));
            let mut masks = [0; 64];
            for (group, word) in masks.chunks_exact_mut(2).enumerate() {
                let mask = ports.iter().rev().fold(0u16, |mask, groups| {
                    (mask << 1) | ((groups >> group) & 1) as u16
                });
                word.copy_from_slice(&mask.to_be_bytes());
            }
            self.set(
                station,
                MULTICAST_TABLE,
                (u32::from(first / PORTS_AT_ONCE) << 28) | block,
                &masks,
            );
        }
        Some(())
    }
}
