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

/// The drop of a MAD or of its response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dropped {
    /// Why it was dropped.
    pub reason: Reason,
    /// The MAD had reached an agent, so its sender has to wait for a timeout.
    pub reached_agent: bool,
}

fn bad_route(smp: &Mad) -> Reason {
    Reason::BadDirectedRoute {
        hop_pointer: smp.get(HOP_POINTER),
        hop_count: smp.get(HOP_COUNT),
    }
}

impl<N: Nodes> Fabric<N> {
    /// Carries a MAD on from `start`, to a host, an agent or a queue. A node without a host answers
    /// within the call, and `datagram` then becomes its response.
    pub fn post(
        &mut self,
        start: Start,
        datagram: &mut Datagram,
        hosts: &mut impl Hosts,
    ) -> Result<(), Dropped> {
        let mut reached_agent = false;
        self.carry(start, datagram, &mut reached_agent, hosts)
            .map_err(|reason| Dropped {
                reason,
                reached_agent,
            })
    }

    /// Posts a MAD of an SMA or of the embedded SM, and tells `hosts` if it is dropped. Returns
    /// whether it has reached a host, an agent or a queue.
    pub(super) fn originate(
        &mut self,
        from: PortId,
        datagram: &mut Datagram,
        hosts: &mut impl Hosts,
    ) -> bool {
        let Err(dropped) = self.post(Start::Sending(from), datagram, hosts) else {
            return true;
        };
        hosts.lose(datagram, dropped.reason);
        dropped.reached_agent
    }

    fn carry(
        &mut self,
        mut start: Start,
        datagram: &mut Datagram,
        reached_agent: &mut bool,
        hosts: &mut impl Hosts,
    ) -> Result<(), Reason> {
        let room = |has_room: bool| has_room.then_some(()).ok_or(Reason::NoRoom);
        for _ in 0..MAX_LEGS {
            let load = Load {
                headers: &datagram.route_headers,
                pkey: Some(datagram.pkey),
                size: ONE,
            };
            let arrival = match load.route(self, start)? {
                Stop::Arrived(arrival) => arrival,
                Stop::Queued(queue) => return room(hosts.enqueue(queue, datagram)),
            };
            if let Some(at) = arrival.host {
                let outcome = match self.is_for_sm(arrival.port, &datagram.mad) {
                    true => self.queue_for_sm(arrival.port, datagram, hosts),
                    false => room(hosts.deliver(at, arrival.path_bits, datagram)),
                };
                if let Some(port) = self.port(arrival.port).filter(|_| outcome.is_err()) {
                    port.counters.add(PmaCounter::Vl15Dropped, 1);
                }
                return outcome;
            }
            match self.pass(arrival.port, datagram, reached_agent, hosts)? {
                Some(next) => start = Start::Sending(next),
                None => return Ok(()),
            }
        }
        Err(bad_route(&datagram.mad))
    }

    /// Forwards or answers `datagram` at a node without a host, and returns the port from which the
    /// MAD or its response goes on, if any. A request that neither agent takes is refused as
    /// unsupported.
    fn pass(
        &mut self,
        at: PortId,
        datagram: &mut Datagram,
        reached_agent: &mut bool,
        hosts: &mut impl Hosts,
    ) -> Result<Option<PortId>, Reason> {
        let node = self.nodes.get(at.node).ok_or(Reason::ReachedStub)?;
        let (is_switch, end) = (
            node.kind() == Kind::Switch,
            at.node.port(node.end_port(at.number)),
        );
        self.admit(end, datagram)?;
        let (is_directed, bad_route) = (
            datagram.mad.get(CLASS) == class::DIRECTED,
            bad_route(&datagram.mad),
        );
        if is_directed {
            match directed::advance(&mut datagram.mad, at.number).ok_or(bad_route)? {
                Hop::Here => {}
                hop if is_switch => {
                    return self
                        .address_hop(end, hop, datagram)
                        .map(Some)
                        .ok_or(bad_route)
                }
                _ => return Err(bad_route),
            }
        }

        *reached_agent = true;
        match self.answer(at, &mut datagram.mad, hosts) {
            MadResult::Answered => {}
            MadResult::NotOurs if datagram.mad.is_request() => {
                datagram.mad.respond(Err(Refused::UnknownAttribute))
            }
            MadResult::NotOurs => return Err(Reason::ReachedStub),
            MadResult::Dropped(reason) => return Err(reason),
            MadResult::Consumed => return Ok(None),
        }
        datagram.reverse();
        if !is_directed || datagram.mad.get(DIRECTED_DESTINATION) != Lid::PERMISSIVE {
            return Ok(Some(end));
        }
        let hop = directed::advance(&mut datagram.mad, at.number).ok_or(bad_route)?;
        self.address_hop(end, hop, datagram)
            .map(Some)
            .ok_or(bad_route)
    }

    /// Checks that a MAD may enter at the end port `end`.
    ///
    /// An SMP must come on VL15 for QP0, and is exempt from P_Key and Q_Key checks. A GMP must come
    /// on a data VL for QP1, with a P_Key that matches the port's table and with QP1's Q_Key. A
    /// wrong key is counted, but raises no trap. `datagram` gets the port's own P_Key, for the
    /// response.
    pub(super) fn admit(&mut self, end: PortId, datagram: &mut Datagram) -> Result<(), Reason> {
        if datagram.dest_qp > QP1 {
            return Err(Reason::ReachedStub);
        }
        let is_smp = datagram.mad.is_smp();
        let qp = if is_smp { QP0 } else { QP1 };
        if datagram.route_headers.is_vl15() != is_smp || datagram.dest_qp != qp {
            let class = datagram.mad.get(CLASS);
            return Err(Reason::WrongManagementQp { class });
        }
        if !is_smp {
            let (port, pkey) = (self.port(end).ok_or(Reason::ReachedStub)?, datagram.pkey);
            let Some(own) = port.pkeys().find(|&own| shares_partition(own, pkey)) else {
                port.count_pkey_violation();
                return Err(Reason::NotInPartition { pkey });
            };
            if datagram.qkey != QP1_QKEY {
                port.count_qkey_violation();
                return Err(Reason::WrongQkey { qkey: QP1_QKEY });
            }
            datagram.pkey = own;
        }
        Ok(())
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
