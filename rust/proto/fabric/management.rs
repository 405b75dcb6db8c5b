// SPDX-License-Identifier: GPL-2.0

//! Carrying a MAD across the fabric to its agent, and the response back.

use super::{
    directed::{self, Hop},
    Fabric, Hosts, Kind, Load, MadResult, Nodes, PortId, Start, Stop, TrainSize,
};
use crate::proto::{
    reason::Reason,
    wire::{mad::*, performance::PmaCounter, shares_partition, subnet::port_info::LID, Lid},
};

const ONE: TrainSize = TrainSize {
    packets: 1,
    bytes: Datagram::LEN,
    packet_len: Datagram::LEN,
};
/// More than the legs of the longest directed route, there and back.
const MAX_LEGS: usize = 2 * 68;

impl<N: Nodes> Fabric<N> {
    /// Carries a MAD on from `start`, and returns whether it reached a host, an agent or a queue. A
    /// node without a host answers within the call.
    pub fn post(&mut self, start: Start, datagram: &mut Datagram, hosts: &mut impl Hosts) -> bool {
        self.carry(start, datagram, hosts, drop)
    }

    /// Does as [`Self::post`], and tells `lose` why, if a link or a switch drops the MAD or the
    /// response of an agent.
    pub fn carry(
        &mut self,
        mut start: Start,
        datagram: &mut Datagram,
        hosts: &mut impl Hosts,
        lose: impl FnOnce(Reason),
    ) -> bool {
        let mut reached = false;
        for _ in 0..MAX_LEGS {
            let load = Load {
                headers: &datagram.route_headers,
                pkey: Some(datagram.pkey),
                size: ONE,
            };
            let arrival = match load.route(self, start) {
                Ok(Stop::Arrived(arrival)) => arrival,
                Ok(Stop::Queued(queue)) => return hosts.enqueue(queue, datagram) || reached,
                Err(reason) => {
                    lose(reason);
                    break;
                }
            };
            if let Some(at) = arrival.host {
                let delivered = match self.is_for_sm(arrival.port, &datagram.mad) {
                    true => self.queue_for_sm(arrival.port, datagram, hosts),
                    false => hosts.deliver(at, arrival.path_bits, datagram),
                };
                if let Some(port) = self.port(arrival.port).filter(|_| !delivered) {
                    port.counters.add(PmaCounter::Vl15Dropped, 1);
                }
                return reached || delivered;
            }
            match self.pass(arrival.port, datagram, &mut reached, hosts) {
                Some(next) => start = Start::Sending(next),
                None => break,
            }
        }
        reached
    }

    /// Forwards or answers `datagram` at a node without a host, and returns the port from which the
    /// MAD or its response goes on. A request that neither agent takes is refused as unsupported.
    fn pass(
        &mut self,
        at: PortId,
        datagram: &mut Datagram,
        reached: &mut bool,
        hosts: &mut impl Hosts,
    ) -> Option<PortId> {
        let node = self.nodes.get(at.node)?;
        let (is_switch, end) = (
            node.kind() == Kind::Switch,
            at.node.port(node.end_port(at.number)),
        );
        self.admit(end, datagram)?;
        let is_directed = datagram.mad.get(CLASS) == class::DIRECTED;
        if is_directed {
            match directed::advance(&mut datagram.mad, at.number)? {
                Hop::Here => {}
                hop => return self.address_hop(end, hop, datagram).filter(|_| is_switch),
            }
        }

        *reached = true;
        match self.answer(at, &mut datagram.mad, hosts) {
            MadResult::Answered => {}
            MadResult::NotOurs if datagram.mad.is_request() => {
                datagram.mad.respond(Err(Refused::UnknownAttribute))
            }
            MadResult::NotOurs | MadResult::Consumed => return None,
        }
        datagram.reverse();
        let hop = match is_directed && datagram.mad.get(DIRECTED_DESTINATION) == Lid::PERMISSIVE {
            true => directed::advance(&mut datagram.mad, at.number)?,
            false => return Some(end),
        };
        self.address_hop(end, hop, datagram)
    }

    /// Checks that a MAD may enter at the end port `end`.
    ///
    /// An SMP must come on VL15 for QP0, and is exempt from P_Key and Q_Key checks. A GMP must come
    /// on a data VL for QP1, with a P_Key that matches the port's table and with QP1's Q_Key. A
    /// wrong key is counted, but raises no trap. `datagram` gets the port's own P_Key, for the
    /// response.
    pub(super) fn admit(&mut self, end: PortId, datagram: &mut Datagram) -> Option<()> {
        let is_smp = datagram.mad.is_smp();
        let qp = if is_smp { QP0 } else { QP1 };
        if datagram.route_headers.is_vl15() != is_smp || datagram.dest_qp != qp {
            return None;
        }
        if !is_smp {
            let port = self.port(end)?;
            let Some(own) = port
                .pkeys()
                .find(|&own| shares_partition(own, datagram.pkey))
            else {
                port.count_pkey_violation();
                return None;
            };
            if datagram.qkey != QP1_QKEY {
                port.count_qkey_violation();
                return None;
            }
            datagram.pkey = own;
        }
        Some(())
    }

    /// Sets the SLID and DLID of a directed-route SMP for its next hop from the node of `end`, and
    /// returns the port to send it from. Both LIDs are permissive on the directed part
    /// (IBA 14.2.2).
    fn address_hop(&self, end: PortId, hop: Hop, datagram: &mut Datagram) -> Option<PortId> {
        let (source, destination, exit) = match hop {
            Hop::Here | Hop::Out(0) => return None,
            Hop::Out(exit) => (Lid::PERMISSIVE, Lid::PERMISSIVE, end.node.port(exit)),
            Hop::Routed(lid) => (self.port(end)?.get(LID), lid, end),
        };
        (datagram.route_headers.slid, datagram.route_headers.dlid) = (source, destination);
        Some(exit)
    }
}
