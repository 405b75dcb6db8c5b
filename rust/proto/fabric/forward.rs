// SPDX-License-Identifier: GPL-2.0

//! Forwarding packets by the switches' LFTs and MFTs, and counting them for the PMA.

use core::convert::Infallible;

use super::{switch::Visit, Fabric, HostPort, Nodes, Port, PortId};
use crate::proto::{
    reason::Reason,
    wire::{
        performance::PmaCounter,
        subnet::port_info::{state, NEIGHBOUR_MTU, STATE},
        Lid, RouteHeaders,
    },
};

/// Bytes that a link allows a packet beyond its MTU, for all headers and the ICRC.
const MAX_OVERHEAD: usize = 124;

/// The size of a train: packets with the same LRH and GRH, which cross the fabric together.
#[derive(Clone, Copy, Debug)]
pub struct TrainSize {
    /// The number of packets.
    pub packets: usize,
    /// The bytes of all packets, each from BTH to ICRC.
    pub bytes: usize,
    /// The bytes of the longest packet, from BTH to ICRC.
    pub packet_len: usize,
}

/// Where a train has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// The port by which the train entered the last node.
    pub port: PortId,
    /// The host behind that port. Without one, the node's agents take the packets.
    pub host: Option<HostPort>,
    /// The path bits: the low LMC bits of the DLID.
    pub path_bits: u8,
}

impl TrainSize {
    /// Returns an empty train, which finds where packets of `packet_len` bytes would go and changes
    /// no counter.
    pub const fn probe(packet_len: usize) -> Self {
        Self {
            packets: 0,
            bytes: 0,
            packet_len,
        }
    }

    /// Sends the packets out of `port`, and returns the other end of its cable.
    ///
    /// VL15 needs a PortState of Init or above, and data needs Active. Packets that fail this, or
    /// are too long for NeighborMTU, count in PortXmitDiscards.
    #[inline]
    fn leave(self, port: &mut Port, route_headers: &RouteHeaders) -> Result<PortId, Reason> {
        use PmaCounter::*;
        let least = if route_headers.is_vl15() {
            state::INIT
        } else {
            state::ACTIVE
        };
        let Some(peer) = port.peer().filter(|_| port.get(STATE) >= least) else {
            let dlid = route_headers.dlid.0;
            return self.drop_at(port, InactiveDiscards, Reason::PortNotActive { dlid });
        };
        let mtu = 128usize.wrapping_shl(port.get(NEIGHBOUR_MTU).into());
        if route_headers.encoded_len().saturating_add(self.packet_len)
            > mtu.saturating_add(MAX_OVERHEAD)
        {
            let (len, mtu) = (self.packet_len as u32, mtu as u32);
            return self.drop_at(
                port,
                NeighborMtuDiscards,
                Reason::TooLongForLink { len, mtu },
            );
        }
        self.count(
            port,
            route_headers,
            [XmitData, XmitPkts, UnicastXmitPkts, MulticastXmitPkts],
        );
        Ok(peer)
    }

    /// Receives the packets at `port`. VL15 needs a PortState of Init or above, and data needs
    /// Armed or Active.
    #[inline]
    fn enter(self, port: &mut Port, route_headers: &RouteHeaders) -> Result<(), Reason> {
        use PmaCounter::*;
        let least = if route_headers.is_vl15() {
            state::INIT
        } else {
            state::ARMED
        };
        if port.get(STATE) < least {
            let dlid = route_headers.dlid.0;
            return self.drop_at(port, MalformedPacketErrors, Reason::PortNotActive { dlid });
        }
        self.count(
            port,
            route_headers,
            [RcvData, RcvPkts, UnicastRcvPkts, MulticastRcvPkts],
        );
        Ok(())
    }

    /// Adds the packets to the traffic counters of one direction. Data is counted in words, from
    /// the LRH to the ICRC.
    #[inline]
    fn count(
        self,
        port: &mut Port,
        route_headers: &RouteHeaders,
        [words, packets, unicast, multicast]: [PmaCounter; 4],
    ) {
        if self.packets != 0 {
            let bytes = route_headers
                .encoded_len()
                .saturating_mul(self.packets)
                .saturating_add(self.bytes);
            let kind = if route_headers.dlid.is_multicast() {
                multicast
            } else {
                unicast
            };
            port.counters.add(words, bytes as u64 / 4);
            port.counters.add(packets, self.packets as u64);
            port.counters.add(kind, self.packets as u64);
        }
    }

    fn drop_at<T>(self, port: &mut Port, counter: PmaCounter, reason: Reason) -> Result<T, Reason> {
        port.counters.add(counter, self.packets as u64);
        Err(reason)
    }
}

impl<N: Nodes> Fabric<N> {
    /// Carries unicast packets from a port to the end port with their DLID, unless they are
    /// dropped.
    ///
    /// Packets for one of the sender's own LIDs loop back without using the link. VL15 packets for
    /// the permissive LID stop at the next node. A switch drops what its LFT has no port for or
    /// would send back out of the input port, and the end port drops a DLID or DGID that is not its
    /// own. One rule is softib's own: as no packet has a lifetime, a switch drops a packet that
    /// passes it twice.
    pub fn route(
        &mut self,
        from: PortId,
        route_headers: &RouteHeaders,
        load: TrainSize,
    ) -> Result<Arrival, Reason> {
        let (lid, walk) = (route_headers.dlid, self.begin_walk());
        let (dlid, no_path) = (lid.0, || Reason::NoPath { dlid: lid.0 });
        let mut node = self.nodes.get_mut(from.node).ok_or_else(no_path)?;
        let loops_back = node.port(from.number).is_some_and(|port| {
            port.path_bits(lid).is_some()
                && (route_headers.is_vl15() || port.get(STATE) == state::ACTIVE)
        });
        // Port 0 stands for the node itself.
        let (mut at, mut exit) = (from, if loops_back { 0 } else { from.number });
        loop {
            // Finding a node is the dearest part of a hop, so each is found once.
            if exit != 0 {
                at = load.leave(node.port_mut(exit).ok_or_else(no_path)?, route_headers)?;
                node = self.nodes.get_mut(at.node).ok_or_else(no_path)?;
                load.enter(node.port_mut(at.number).ok_or_else(no_path)?, route_headers)?;
            }
            if route_headers.is_vl15() && lid == Lid::PERMISSIVE {
                return Ok(Arrival {
                    port: at,
                    host: node.host_port(at.number),
                    path_bits: 0,
                });
            }
            let Some(switching) = &mut node.switching else {
                break;
            };
            let is_loop = core::mem::replace(&mut switching.visit.walk, walk) == walk;
            exit = match switching.lft_port(lid) {
                Some(0) => break,
                Some(exit) if is_loop || exit == at.number => {
                    return load.drop_at(
                        node.port_mut(at.number).ok_or_else(no_path)?,
                        PmaCounter::LoopingErrors,
                        no_path(),
                    )
                }
                Some(exit) if exit <= node.port_count() => exit,
                _ => {
                    return load.drop_at(
                        node.port_mut(at.number).ok_or_else(no_path)?,
                        PmaCounter::DlidMappingErrors,
                        no_path(),
                    )
                }
            };
        }

        let end = node.port(node.end_port(at.number)).ok_or_else(no_path)?;
        let has_gid = route_headers.grh.is_none_or(|grh| end.has_gid(grh.dgid));
        match end.path_bits(lid).filter(|_| has_gid) {
            Some(path_bits) => Ok(Arrival {
                port: at,
                host: node.host_port(at.number),
                path_bits,
            }),
            None => load.drop_at(
                node.port_mut(at.number).ok_or_else(no_path)?,
                PmaCounter::MalformedPacketErrors,
                Reason::WrongDestination { dlid },
            ),
        }
    }

    /// Carries multicast packets from a CA's port along the MFTs, and calls `arrive` for each port
    /// with a host that they reach. The sender's own port is among those.
    pub fn flood(
        &mut self,
        from: PortId,
        route_headers: &RouteHeaders,
        load: TrainSize,
        arrive: impl FnMut(HostPort),
    ) {
        self.walk_tree(from, route_headers, load, arrive);
    }

    /// Walks the multicast tree depth first, until no switch is left to return to. A switch
    /// replicates a packet to every port in the MLID's port mask but the input port.
    fn walk_tree(
        &mut self,
        from: PortId,
        route_headers: &RouteHeaders,
        load: TrainSize,
        mut arrive: impl FnMut(HostPort),
    ) -> Option<Infallible> {
        let walk = self.begin_walk();
        let first = self.cross(from, route_headers, load)?;
        self.nodes
            .get(from.node)?
            .host_port(from.number)
            .map(&mut arrive);
        // Each switch remembers its place in the search, which therefore needs no stack.
        let (mut current, mut next) = (None, Some(first));
        loop {
            if let Some(at) = next {
                let node = self.nodes.get_mut(at.node)?;
                match &mut node.switching {
                    None => node.host_port(at.number).map(&mut arrive),
                    Some(switching)
                        if switching.visit.walk != walk
                            && switching.mft_ports(route_headers.dlid, 0).next().is_some() =>
                    {
                        switching.visit = Visit {
                            walk,
                            entered: at.number,
                            left: 0,
                        };
                        current = Some(at.node);
                        None
                    }
                    Some(switching) => {
                        let cause = match switching.visit.walk == walk {
                            true => PmaCounter::LoopingErrors,
                            false => PmaCounter::DlidMappingErrors,
                        };
                        node.port_mut(at.number)?
                            .counters
                            .add(cause, load.packets as u64);
                        None
                    }
                };
            }
            let id = current?;
            let node = self.nodes.get_mut(id)?;
            let switching = node.switching.as_mut()?;
            let Visit { entered, left, .. } = switching.visit;
            next = match switching
                .mft_ports(route_headers.dlid, left)
                .find(|&exit| exit != entered)
            {
                Some(exit) => {
                    switching.visit.left = exit;
                    self.cross(id.port(exit), route_headers, load)
                }
                None => {
                    current = node.port(entered)?.peer().map(|peer| peer.node);
                    None
                }
            };
        }
    }

    /// Counts in PortXmitWait that a full receiver has held back the packets of a port.
    pub fn count_xmit_wait(&mut self, from: PortId) {
        if let Some(port) = self.port_mut(from) {
            port.counters.add(PmaCounter::XmitWait, 1);
        }
    }

    /// Carries packets over the cable of a port, and returns its other end.
    fn cross(
        &mut self,
        out: PortId,
        route_headers: &RouteHeaders,
        load: TrainSize,
    ) -> Option<PortId> {
        let peer = load.leave(self.port_mut(out)?, route_headers).ok()?;
        load.enter(self.port_mut(peer)?, route_headers).ok()?;
        Some(peer)
    }

    fn begin_walk(&mut self) -> u64 {
        self.walks = self.walks.wrapping_add(1);
        self.walks
    }
}
