// SPDX-License-Identifier: GPL-2.0

//! Unicast routing, which fills the LFTs: up\*/down\* routes by the [ranks](super::ranks) of the
//! switches, spread over the ports that are equally good.

use core::{cell::Cell, ops::Range};

use super::{
    exchange::SmpBatch,
    map::{EndPort, Map},
    SmContext,
};
use crate::proto::{
    list::{List, Lists, NoMemory},
    wire::{
        mad::Attribute,
        subnet::{
            switch_info::{self, NO_ROUTE},
            LFT, SWITCH_INFO,
        },
        Lid,
    },
};

/// The LFT of each switch, by its rank. The SA answers from these copies.
pub(super) struct Routes<L: Lists>(L::List<L::List<u8>>);

/// The state of one computation of all routes. Switches are known by their ranks.
struct Router<L: Lists> {
    switches: L::List<Switch>,
    trunks: L::List<Trunk>,
    /// The hop table: how far each switch is from the present destination.
    hops: L::List<Option<Distance>>,
    /// The switches that can reach the present destination, nearest first.
    nearest: L::List<usize>,
}

struct Switch {
    trunks: Range<usize>,
    /// Those of the trunks that are the best for the present destination.
    choices: Range<usize>,
    /// The number of adapter ports on the switch.
    adapters: u32,
    /// The number of adapter ports elsewhere whose route to the present LID enters the switch.
    passing: u32,
}

/// One direction of a link between switches.
#[derive(Clone, Copy)]
struct Trunk {
    port: u8,
    to: usize,
    /// The number of routes between adapters that take this trunk.
    load: u32,
}

/// The length of a route. Of two that are equally long, the one that only leads down is the less,
/// since switches above may use it too.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    hops: u16,
    climbs: bool,
}

impl Distance {
    /// Returns the distance of the switch `from` by way of its neighbour `via`, whose distance this
    /// is, unless that route would lead down and then up.
    fn extend(self, from: usize, via: usize) -> Option<Self> {
        let (hops, climbs) = (self.hops.checked_add(1)?, via < from);
        (climbs || !self.climbs).then_some(Self { hops, climbs })
    }
}

impl<L: Lists> Routes<L> {
    pub(super) fn new() -> Self {
        Self(Default::default())
    }

    /// Returns the LFT of an end port, which is empty unless that is a managed switch.
    pub(super) fn table(&self, end_port: &EndPort) -> &[u8] {
        let table = end_port.rank.and_then(|rank| self.0.get(rank));
        table.map_or(&[], |table| table)
    }

    /// Computes all routes from `map` alone.
    fn compute(map: &Map<L>, mut pause: impl FnMut()) -> Result<Self, NoMemory> {
        let len = map.owners.len().next_multiple_of(size_of::<Attribute>());
        let (mut routes, mut router) = (Self::new(), Router::survey(map)?);
        for _ in map.ranking.iter() {
            routes.0.add(List::of(len, NO_ROUTE)?)?;
        }
        for (rank, switch) in ranked(map).enumerate() {
            router.search(rank)?;
            router.narrow_choices();
            let adapters = peers(map, switch).filter(|(_, peer)| !peer.is_switch());
            for (port, end_port) in adapters.chain([(0, switch)]) {
                for lid in end_port.lids() {
                    // A switch's own LID draws next to no traffic.
                    router.spread(port != 0, |from, exit| routes.enter(from, lid, exit));
                    routes.enter(rank, lid, port);
                }
            }
            pause();
        }
        Ok(routes)
    }

    fn enter(&mut self, rank: usize, lid: u16, port: u8) {
        let table = self.0.get_mut(rank);
        if let Some(entry) = table.and_then(|table| table.get_mut(usize::from(lid))) {
            *entry = port;
        }
    }
}

fn ranked<L: Lists>(map: &Map<L>) -> impl Iterator<Item = &EndPort> {
    map.ranking.iter().filter_map(|&it| map.end_ports.get(it))
}

/// Returns the linked ports of a switch, each with the end port beyond it.
fn peers<'a, L: Lists>(
    map: &'a Map<L>,
    switch: &'a EndPort,
) -> impl Iterator<Item = (u8, &'a EndPort)> {
    map.ports_of(switch)
        .filter_map(|(number, port)| Some((number, map.end_ports.get(port.peer?.end_port)?)))
}

impl<L: Lists> Router<L> {
    /// Takes the switches and their cables from the map.
    fn survey(map: &Map<L>) -> Result<Self, NoMemory> {
        let mut router = Self {
            switches: Default::default(),
            trunks: Default::default(),
            hops: List::of(map.ranking.len(), None)?,
            nearest: Default::default(),
        };
        for switch in ranked(map) {
            let (first, mut adapters) = (router.trunks.len(), 0u32);
            for (port, peer) in peers(map, switch) {
                match peer.rank {
                    Some(to) => router.trunks.add(Trunk { port, to, load: 0 })?,
                    None => adapters = adapters.saturating_add(1),
                }
            }
            router.switches.add(Switch {
                trunks: first..router.trunks.len(),
                choices: 0..0,
                adapters,
                passing: 0,
            })?;
        }
        Ok(router)
    }

    /// Rebuilds the hop table for the switch `destination`, breadth first.
    ///
    /// Every switch of the subnet gets a route. The spanning tree's way down from the root is a
    /// shortest path, so the switches on it do not climb, and all others can climb to the root.
    fn search(&mut self, destination: usize) -> Result<(), NoMemory> {
        self.hops.fill(None);
        self.nearest.keep(|_| false);
        self.nearest.add(destination)?;
        if let Some(own) = self.hops.get_mut(destination) {
            *own = Some(Distance {
                hops: 0,
                climbs: false,
            });
        }
        let mut next = 0;
        while let Some(&via) = self.nearest.get(next) {
            let distance = self.hops.get(via).copied().flatten();
            let trunks = self.switches.get(via).map(|it| it.trunks.clone());
            for trunk in trunks.and_then(|it| self.trunks.get(it)).unwrap_or(&[]) {
                let offer = distance.and_then(|it| it.extend(trunk.to, via));
                let (Some(offer), Some(known)) = (offer, self.hops.get_mut(trunk.to)) else {
                    continue;
                };
                if known.is_none() {
                    self.nearest.add(trunk.to)?;
                }
                *known = Some(known.map_or(offer, |known| known.min(offer)));
            }
            next = next.saturating_add(1);
        }
        Ok(())
    }

    /// Moves to the front of each switch's trunks those that give it its distance.
    fn narrow_choices(&mut self) {
        let distance = |rank: usize| self.hops.get(rank).copied().flatten();
        for (from, switch) in self.switches.iter_mut().enumerate() {
            let trunks = self.trunks.get_mut(switch.trunks.clone());
            let count = distance(from).map_or(0, |own| {
                partition(trunks.unwrap_or_default(), |trunk| {
                    distance(trunk.to).and_then(|it| it.extend(from, trunk.to)) == Some(own)
                })
            });
            switch.choices = switch.trunks.start..switch.trunks.start.saturating_add(count);
        }
    }

    /// Routes one LID of the present destination, and gives `enter` each other switch with its
    /// port: the least loaded of its choices.
    ///
    /// The farthest switches come first, so each knows how many routes really pass through it. If
    /// every entry of its LFT counted, the few LIDs that it does carry could all share one port.
    fn spread(&mut self, is_loading: bool, mut enter: impl FnMut(usize, u8)) {
        for &from in self.nearest.iter().rev() {
            let Some(switch) = self.switches.get_mut(from) else {
                continue;
            };
            let routes = core::mem::take(&mut switch.passing).saturating_add(switch.adapters);
            let choices = self.trunks.get_mut(switch.choices.clone());
            let choices = choices.unwrap_or_default().iter_mut();
            let Some(trunk) = choices.min_by_key(|trunk| (trunk.load, trunk.port)) else {
                continue;
            };
            enter(from, trunk.port);
            if let Some(next) = self.switches.get_mut(trunk.to).filter(|_| is_loading) {
                trunk.load = trunk.load.saturating_add(routes);
                next.passing = next.passing.saturating_add(routes);
            }
        }
    }
}

/// Moves the `wanted` trunks to the front, and returns their number.
fn partition(trunks: &mut [Trunk], wanted: impl Fn(&Trunk) -> bool) -> usize {
    let cells = Cell::from_mut(trunks).as_slice_of_cells();
    let found = cells.iter().filter(|cell| wanted(&cell.get()));
    found
        .zip(cells)
        .map(|(found, place)| place.set(found.replace(place.get())))
        .count()
}

impl<W: SmContext> SmpBatch<'_, W> {
    /// Replaces `routes` with those of the present map, and writes every switch's LFT anew.
    pub(super) fn route(&mut self, routes: &mut Routes<W::Lists>) -> Result<(), NoMemory> {
        // The old tables go first, since they are by the ranks of an earlier map.
        *routes = Routes::new();
        self.map.rank_switches()?;
        let (map, pause) = self.map_and_pause();
        *routes = Routes::compute(map, pause)?;
        self.write_lfts(routes);
        self.finish();
        Ok(())
    }

    /// Writes each switch's LFT and then its SwitchInfo, which also clears PortStateChange.
    fn write_lfts(&mut self, routes: &Routes<W::Lists>) {
        let mut info = [0; 64];
        let top = self.map.owners.len().saturating_sub(1);
        switch_info::LINEAR_TOP.set(&mut info, Lid(top as u16));
        switch_info::LIFETIME.set(&mut info, super::PACKET_LIFETIME);
        switch_info::PORT_STATE_CHANGE.set(&mut info, true);
        for (rank, table) in routes.0.iter().enumerate() {
            let switch = self.map.ranking.get(rank).copied();
            let Some(end_port) = switch.filter(|_| !self.is_displaced()) else {
                break;
            };
            let blocks = table
                .chunks_exact(size_of::<Attribute>())
                .filter_map(<[u8]>::first_chunk);
            for (block, ports) in (0..).zip(blocks) {
                self.set(end_port, LFT, block, ports);
            }
            // LinearFDBTop is set last, since the LFT may have stale entries above its old top.
            self.set(end_port, SWITCH_INFO, 0, &info);
        }
    }
}
