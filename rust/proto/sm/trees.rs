// SPDX-License-Identifier: GPL-2.0

//! Multicast routing, which fills the MFTs. A group's tree is the part of the ranks' spanning tree
//! that joins its members. Its paths lead up and then down, so they add no credit loop to those of
//! unicast.
//!
//! An MFT block has 32 MLIDs, and their trees are worked out together, a bit for each.

use core::ops::RangeInclusive;

use super::{
    administration::Groups,
    exchange::SmpBatch,
    map::{CableEnd, EndPort, Map},
    SmContext,
};
use crate::proto::{
    list::{List, Lists, NoMemory},
    wire::{mad::Attribute, subnet::MFT},
};

/// The ports in one position of an MFT block.
const PORTS_AT_ONCE: u8 = 16;

/// The groups of one MFT block at one end port, as sets with a bit for each group.
#[derive(Clone, Copy, Default)]
struct Branch {
    /// The groups of which the end port is a member itself.
    own: u32,
    /// The groups with a member at or below the end port.
    below: u32,
    /// The groups with members in at least two of the branches that meet here.
    forks: u32,
    /// The groups with members on both sides of the link to the parent.
    crossing: u32,
}

fn grow<L: Lists>(map: &Map<L>, groups: &Groups<L>, block: u32, branches: &mut [Branch]) {
    branches.fill(Branch::default());
    for (guid, group) in groups.members_in(block) {
        if let Some(branch) = map
            .find(guid)
            .and_then(|end_port| branches.get_mut(end_port))
        {
            branch.own |= group;
            branch.below |= group;
        }
    }
    let edges = map.tree();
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

/// Returns the groups whose port mask includes the switch port `end`. Even a group's only member
/// has its port there, or else the switch would count that member's packets as errors.
fn exits<L: Lists>(map: &Map<L>, branches: &[Branch], end: CableEnd) -> Option<u32> {
    let peer = map.peer(end)?;
    let crossing = |child: CableEnd| {
        let is_edge = map.end_ports.get(child.end_port)?.uplink == Some(child.number);
        Some(branches.get(child.end_port).filter(|_| is_edge)?.crossing)
    };
    Some(crossing(end).or(crossing(peer)).unwrap_or(0) | branches.get(peer.end_port)?.own)
}

/// The multicast trees of the groups in one MFT block.
pub(super) struct Forest<L: Lists>(L::List<Branch>);

impl<L: Lists> Forest<L> {
    pub(super) fn new(map: &Map<L>) -> Result<Self, NoMemory> {
        L::List::of(map.end_ports.len(), Branch::default()).map(Self)
    }

    pub(super) fn grow(&mut self, map: &Map<L>, groups: &Groups<L>, block: u32) {
        grow(map, groups, block, &mut self.0);
    }

    /// Returns the positions of a switch's MFT, of which there is one for each 16 ports.
    pub(super) fn positions(switch: &EndPort) -> RangeInclusive<u8> {
        0..=switch.numbers().end() / PORTS_AT_ONCE
    }

    /// Returns the MulticastForwardingTable attribute of a switch for this block and `position`.
    pub(super) fn masks(&self, map: &Map<L>, end_port: usize, position: u8) -> Attribute {
        let first = position.wrapping_mul(PORTS_AT_ONCE);
        let ports: [u32; PORTS_AT_ONCE as usize] =
            core::array::from_fn(|port| self.exits(map, end_port, first | port as u8));
        let mut masks = [0; 64];
        for (group, word) in masks.chunks_exact_mut(2).enumerate() {
            let mask = ports.iter().rev().fold(0u16, |mask, groups| {
                (mask << 1) | ((groups >> group) & 1) as u16
            });
            word.copy_from_slice(&mask.to_be_bytes());
        }
        masks
    }

    fn exits(&self, map: &Map<L>, end_port: usize, number: u8) -> u32 {
        exits(map, &self.0, CableEnd { end_port, number }).unwrap_or(0)
    }
}

impl<W: SmContext> SmpBatch<'_, W> {
    /// Writes the MFT blocks whose bits are in `blocks`, to the switches that have or had entries
    /// in them.
    pub(super) fn write_mfts(
        &mut self,
        groups: &Groups<W::Lists>,
        blocks: u32,
    ) -> Result<(), NoMemory> {
        if blocks == 0 {
            return Ok(());
        }
        let mut forest = Forest::new(self.map)?;
        let in_use = self
            .map
            .end_ports
            .iter()
            .fold(groups.blocks(), |blocks, end_port| blocks | end_port.blocks);
        for block in (0..u32::BITS).filter(|block| ((blocks & in_use) >> block) & 1 != 0) {
            forest.grow(self.map, groups, block);
            for end_port in 0..self.map.end_ports.len() {
                self.write_block(end_port, block, &forest);
            }
        }
        self.finish();
        Ok(())
    }

    fn write_block(
        &mut self,
        end_port: usize,
        block: u32,
        forest: &Forest<W::Lists>,
    ) -> Option<()> {
        let switch = self.map.managed(end_port).filter(|it| it.is_switch())?;
        let (mut numbers, positions) = (switch.numbers(), Forest::<W::Lists>::positions(switch));
        let has_entries = numbers.any(|number| forest.exits(self.map, end_port, number) != 0);
        let blocks = &mut self.map.end_ports.get_mut(end_port)?.blocks;
        let bit = 1u32.wrapping_shl(block);
        if !has_entries && *blocks & bit == 0 {
            return None;
        }
        *blocks = (*blocks & !bit) | if has_entries { bit } else { 0 };
        for position in positions {
            let masks = forest.masks(self.map, end_port, position);
            let modifier = (u32::from(position) << 28) | block;
            self.set(end_port, MFT, modifier, &masks);
        }
        Some(())
    }
}
