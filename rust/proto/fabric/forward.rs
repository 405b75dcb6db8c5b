// SPDX-License-Identifier: GPL-2.0

//! Forwarding by the switches' LFTs and MFTs, hop by hop and with no lock.
//!
//! A walk takes a train over plain cables until it arrives, or reaches a queue. Whoever empties that
//! queue starts the next walk.

use core::convert::Infallible;

use super::{
    hop::Hop, sharing::Sharing, Datapath, Datapaths, HostPort, Load, NodeId, PortId, Queue,
};
use crate::proto::{
    reason::Reason,
    wire::{
        performance::PmaCounter,
        subnet::port_info::{state, STATE},
        Lid,
    },
};

/// The most switches in a row on a multicast tree. No two nodes that an SM can reach by directed
/// routes are farther apart.
const MAX_TREE_DEPTH: usize = 128;

/// Where a walk begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// The node of this port sends the train. Port 0 of a switch leaves the choice to its LFT.
    Sending(PortId),
    /// The train comes off the cable of this port.
    Entering(PortId),
    /// The train comes out of the inbound queue of this port.
    Entered(PortId),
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

/// Where a walk has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// At the train's destination.
    Arrived(Arrival),
    /// In a queue on the way.
    Queued(Queue),
}

/// A switch on the way from a multicast train's source to the present one.
#[derive(Clone, Copy)]
struct Branch {
    node: NodeId,
    entered: u8,
    /// The port by which the train has left last.
    left: u8,
}

impl Load<'_> {
    /// Carries a unicast train towards the end port with its DLID, unless it is dropped.
    ///
    /// Packets for one of the sender's own LIDs loop back without using the link. VL15 packets for
    /// the permissive LID stop at the next node. A switch drops what its LFT has no port for or
    /// would send back out of the input port, and the end port drops a DLID or DGID that is not its
    /// own. One rule is softib's own: as a plain cable takes no time, a switch drops a packet that is
    /// found to go round in a loop.
    pub fn route<D: Datapaths>(&self, nodes: &D, start: Start) -> Result<Stop, Reason> {
        let (lid, is_smp) = (self.headers.dlid, self.headers.is_vl15());
        let mut hop = self.begin(nodes, start, |node, number| {
            number == 0
                || node.port(number).is_some_and(|port| {
                    port.path_bits(lid).is_some() && (is_smp || port.get(STATE) == state::ACTIVE)
                })
        })?;
        // This is Brent's algorithm: a loop leads back to the switch that was marked last.
        let mut marked = None;
        for switches in 1..=u16::MAX {
            let (node, at) = match hop {
                Hop::Queued(queue) => return Ok(Stop::Queued(queue)),
                Hop::Inside(node, at) => (node, at),
            };
            if is_smp && lid == Lid::PERMISSIVE {
                return Ok(arrival(node, at, 0));
            }
            let no_path = |counter| Err(self.drop_in(node, at, counter, self.no_path()));
            let tables = node.tables.as_ref();
            let exit = match tables.map_or(Some(0), |tables| tables.lft_port(lid)) {
                Some(0) => return self.arrive(node, at),
                Some(exit) if exit == at.number || marked == Some(at.node) => {
                    return no_path(PmaCounter::LoopingErrors)
                }
                Some(exit) if exit <= node.port_count() => exit,
                _ => return no_path(PmaCounter::DlidMappingErrors),
            };
            if switches.is_power_of_two() {
                marked = Some(at.node);
            }
            hop = self.cross(nodes, node, at.number, at.node.port(exit))?;
        }
        Err(self.no_path())
    }

    /// Carries a multicast train along the MFTs, and calls `stop` for each queue, and each port with a
    /// host, that it reaches. The sender's own port is among those.
    ///
    /// A switch replicates a packet to every port in the MLID's port mask but the input port. Once
    /// the tables have led round a loop, the train enters no further switch. Returns why the first
    /// copy was dropped, if any was.
    #[inline(never)]
    pub fn flood<D: Datapaths>(
        &self,
        nodes: &D,
        start: Start,
        stop: impl FnMut(Stop),
    ) -> Option<Reason> {
        let mut first = None;
        self.walk_tree(nodes, start, stop, |reason| first = first.or(Some(reason)));
        first
    }

    /// Walks the tree depth first, until no switch is left to return to.
    fn walk_tree<D: Datapaths>(
        &self,
        nodes: &D,
        start: Start,
        mut stop: impl FnMut(Stop),
        mut lose: impl FnMut(Reason),
    ) -> Option<Infallible> {
        let mut next = Some(
            self.begin(nodes, start, |_, _| false)
                .map_err(&mut lose)
                .ok()?,
        );
        if let Start::Sending(from) = start {
            stop(arrival(nodes.datapath(from.node)?, from, 0));
        }
        let mut path = [Branch {
            node: NodeId(0),
            entered: 0,
            left: 0,
        }; MAX_TREE_DEPTH];
        // Tables without a loop may still lead to a switch in very many ways.
        let (mut depth, mut switches_left) = (0, u16::MAX);
        loop {
            match next {
                Some(Hop::Queued(queue)) => stop(Stop::Queued(queue)),
                Some(Hop::Inside(
                    node @ Datapath {
                        tables: Some(tables),
                        ..
                    },
                    at,
                )) => {
                    let above = path.get(..depth)?;
                    if above.iter().any(|branch| branch.node == at.node) {
                        switches_left = 0;
                    }
                    let no_path = |counter| self.drop_in(node, at, counter, self.no_path());
                    match path.get_mut(depth).filter(|_| switches_left != 0) {
                        None => lose(no_path(PmaCounter::LoopingErrors)),
                        Some(_) if tables.mft_port(self.headers.dlid, 0).is_none() => {
                            lose(no_path(PmaCounter::DlidMappingErrors));
                        }
                        Some(branch) => {
                            *branch = Branch {
                                node: at.node,
                                entered: at.number,
                                left: 0,
                            };
                            (depth, switches_left) =
                                (depth.wrapping_add(1), switches_left.wrapping_sub(1));
                        }
                    }
                }
                Some(Hop::Inside(node, at)) if node.host_port(at.number).is_some() => {
                    stop(arrival(node, at, 0))
                }
                Some(Hop::Inside(..)) | None => {}
            }
            let branch = path.get_mut(depth.checked_sub(1)?)?;
            let node = nodes.datapath(branch.node);
            let exit = node.and_then(|node| {
                node.tables
                    .as_ref()?
                    .mft_port(self.headers.dlid, branch.left)
            });
            branch.left = exit.unwrap_or(0);
            next = match node.zip(exit) {
                Some((_, exit)) if exit == branch.entered => None,
                Some((node, exit)) => self
                    .cross(nodes, node, branch.entered, branch.node.port(exit))
                    .map_err(&mut lose)
                    .ok(),
                None => {
                    depth = depth.wrapping_sub(1);
                    None
                }
            };
        }
    }

    /// Makes the first hop. A train that is sent from a port where it `stays` uses no link.
    #[inline(always)]
    fn begin<'a, D: Datapaths>(
        &self,
        nodes: &'a D,
        start: Start,
        stays: impl FnOnce(&Datapath<D::Storage>, u8) -> bool,
    ) -> Result<Hop<'a, D::Storage>, Reason> {
        let find = |at: PortId| nodes.datapath(at.node).ok_or_else(|| self.no_path());
        match start {
            Start::Sending(from) => match find(from)? {
                node if stays(node, from.number) => Ok(Hop::Inside(node, from)),
                node => self.cross(nodes, node, 0, from),
            },
            Start::Entering(at) => self.approach(nodes, at, self.headers.vl),
            Start::Entered(at) => {
                let node = find(at)?;
                self.enter(node.port(at.number).ok_or_else(|| self.no_path())?)?;
                Ok(Hop::Inside(node, at))
            }
        }
    }

    /// Checks that the train is addressed to the node that it has entered by the port `at`.
    #[inline]
    fn arrive(&self, node: &Datapath<impl Sharing>, at: PortId) -> Result<Stop, Reason> {
        let end = node
            .port(node.end_port(at.number))
            .ok_or_else(|| self.no_path())?;
        let (dlid, has_gid) = (
            self.headers.dlid,
            self.headers.grh.is_none_or(|grh| end.has_gid(grh.dgid)),
        );
        match end.path_bits(dlid).filter(|_| has_gid) {
            Some(path_bits) => Ok(arrival(node, at, path_bits)),
            None => Err(self.drop_in(
                node,
                at,
                PmaCounter::MalformedPacketErrors,
                Reason::WrongDestination { dlid: dlid.0 },
            )),
        }
    }

    fn drop_in(
        &self,
        node: &Datapath<impl Sharing>,
        at: PortId,
        counter: PmaCounter,
        reason: Reason,
    ) -> Reason {
        node.port(at.number)
            .map_or(reason, |port| self.drop_at(port, counter, reason))
    }
}

#[inline]
fn arrival(node: &Datapath<impl Sharing>, port: PortId, path_bits: u8) -> Stop {
    Stop::Arrived(Arrival {
        port,
        host: node.host_port(port.number),
        path_bits,
    })
}
