// SPDX-License-Identifier: GPL-2.0

//! One hop of a train: the checks and counters of the port that it leaves, and of the one that it
//! enters.

use super::{
    sharing::{Register, Sharing},
    Datapath, Datapaths, Port, PortId,
};
use crate::proto::{
    reason::Reason,
    wire::{
        performance::PmaCounter::{self, *},
        shares_partition,
        subnet::port_info::{
            state, INBOUND_ENFORCEMENT, NEIGHBOUR_MTU, OUTBOUND_ENFORCEMENT, STATE,
        },
        RouteHeaders, FULL_MEMBER, VL15,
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

/// What ports and switches look at in a train.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    /// The LRH and GRH.
    pub headers: &'a RouteHeaders,
    /// BTH:P_Key, unless the switches have admitted it already.
    pub pkey: Option<u16>,
    /// The train's size.
    pub size: TrainSize,
}

/// A queue of a port, in which a train stops on its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queue {
    /// The port.
    pub port: PortId,
    /// The environment's number for the queue.
    pub number: u32,
    /// The VL of the train on the port's link.
    pub vl: u8,
}

/// Where a hop has ended.
pub(super) enum Hop<'a, S: Sharing> {
    Queued(Queue),
    /// The train has entered this node by this port.
    Inside(&'a Datapath<S>, PortId),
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
}

impl Load<'_> {
    /// Returns the bytes of all packets, each from LRH to ICRC.
    #[inline]
    pub fn wire_bytes(&self) -> usize {
        let headers = self.headers.encoded_len().saturating_mul(self.size.packets);
        headers.saturating_add(self.size.bytes)
    }

    /// Counts the packets as sent by `port`.
    #[inline]
    pub fn count_sent(&self, port: &Port<impl Register>) {
        self.count(
            port,
            [XmitData, XmitPkts, UnicastXmitPkts, MulticastXmitPkts],
        );
    }

    /// Takes the train, which has entered `node` by port `entered`, out of port `exit` and over its
    /// cable.
    #[inline(always)]
    pub(super) fn cross<'a, D: Datapaths>(
        &self,
        nodes: &'a D,
        node: &Datapath<D::Storage>,
        entered: u8,
        exit: PortId,
    ) -> Result<Hop<'a, D::Storage>, Reason> {
        let port = node.port(exit.number).ok_or_else(|| self.no_path())?;
        self.may_leave(port)?;
        let (sl, is_smp) = (self.headers.sl, self.headers.is_vl15());
        let vl = match &node.tables {
            _ if is_smp => Some(VL15),
            Some(tables) => port.vl_by(tables.sl_to_vl(entered, exit.number), sl),
            None => port.vl_for(sl),
        };
        let Some(vl) = vl else {
            return Err(match node.port(entered).filter(|_| node.is_switch()) {
                Some(input) => self.drop_at(input, VlMappingErrors, Reason::SlNotMapped { sl }),
                None => self.drop_at(port, XmitDiscards, Reason::SlNotMapped { sl }),
            });
        };
        let queues = port.queues();
        match port.peer() {
            Some(peer) if queues.outbound == 0 || (is_smp && queues.inbound == 0) => {
                self.count_sent(port);
                self.approach(nodes, peer, vl)
            }
            _ => Ok(Hop::Queued(Queue {
                port: exit,
                number: queues.outbound,
                vl,
            })),
        }
    }

    /// Takes the train off the cable of the port `at`, where it has been on `vl`.
    #[inline(always)]
    pub(super) fn approach<'a, D: Datapaths>(
        &self,
        nodes: &'a D,
        at: PortId,
        vl: u8,
    ) -> Result<Hop<'a, D::Storage>, Reason> {
        let node = nodes.datapath(at.node).ok_or_else(|| self.no_path())?;
        let port = node.port(at.number).ok_or_else(|| self.no_path())?;
        match port.queues().inbound {
            0 => self.enter(port).map(|()| Hop::Inside(node, at)),
            number => Ok(Hop::Queued(Queue {
                port: at,
                number,
                vl,
            })),
        }
    }

    /// Receives the packets at `port`. VL15 needs a PortState of Init or above, and data needs Armed
    /// or Active.
    ///
    /// Inbound enforcement admits a P_Key that is in the port's table, and the limited form of one
    /// that is.
    #[inline(always)]
    pub(super) fn enter(&self, port: &Port<impl Register>) -> Result<(), Reason> {
        let least = if self.headers.is_vl15() {
            state::INIT
        } else {
            state::ARMED
        };
        if port.get(STATE) < least {
            return Err(self.drop_at(port, MalformedPacketErrors, self.not_active()));
        }
        self.count(port, [RcvData, RcvPkts, UnicastRcvPkts, MulticastRcvPkts]);
        match port.get(INBOUND_ENFORCEMENT) {
            true => self.enforce(port, RcvConstraintErrors, |own, pkey| {
                pkey << 1 != 0 && (own == pkey || own == pkey | FULL_MEMBER)
            }),
            false => Ok(()),
        }
    }

    #[cold]
    pub(super) fn drop_at(
        &self,
        port: &Port<impl Register>,
        counter: PmaCounter,
        reason: Reason,
    ) -> Reason {
        port.counters.add(counter, self.size.packets as u64);
        reason
    }

    pub(super) fn no_path(&self) -> Reason {
        Reason::NoPath {
            dlid: self.headers.dlid.0,
        }
    }

    /// Checks that the packets may leave by `port`. VL15 needs a PortState of Init or above, and data
    /// needs Active. Packets that fail this, or are too long for NeighborMTU, count in
    /// PortXmitDiscards.
    #[inline(always)]
    fn may_leave(&self, port: &Port<impl Register>) -> Result<(), Reason> {
        let least = if self.headers.is_vl15() {
            state::INIT
        } else {
            state::ACTIVE
        };
        if port.get(STATE) < least {
            return Err(self.drop_at(port, InactiveDiscards, self.not_active()));
        }
        let (len, mtu) = (
            self.size.packet_len,
            128usize.wrapping_shl(port.get(NEIGHBOUR_MTU).into()),
        );
        if self.headers.encoded_len().saturating_add(len) > mtu.saturating_add(MAX_OVERHEAD) {
            let (len, mtu) = (len as u32, mtu as u32);
            return Err(self.drop_at(
                port,
                NeighborMtuDiscards,
                Reason::TooLongForLink { len, mtu },
            ));
        }
        match port.get(OUTBOUND_ENFORCEMENT) {
            true => self.enforce(port, XmitConstraintErrors, shares_partition),
            false => Ok(()),
        }
    }

    /// Checks that an entry of the port's P_Key table `admits` the train's P_Key. SMPs are exempt.
    #[inline]
    fn enforce(
        &self,
        port: &Port<impl Register>,
        counter: PmaCounter,
        admits: impl Fn(u16, u16) -> bool,
    ) -> Result<(), Reason> {
        match self.pkey.filter(|_| !self.headers.is_vl15()) {
            Some(pkey) if !port.pkeys().any(|own| admits(own, pkey)) => {
                Err(self.drop_at(port, counter, Reason::PartitionEnforced { pkey }))
            }
            _ => Ok(()),
        }
    }

    /// Adds the packets to the traffic counters of one direction. Data is counted in words, from
    /// the LRH to the ICRC.
    #[inline(always)]
    fn count(
        &self,
        port: &Port<impl Register>,
        [words, packets, unicast, multicast]: [PmaCounter; 4],
    ) {
        let count = self.size.packets as u64;
        if count != 0 {
            port.counters.add(words, self.wire_bytes() as u64 / 4);
            port.counters.add(packets, count);
            match self.headers.dlid.is_multicast() {
                true => port.counters.add(multicast, count),
                false => port.counters.add(unicast, count),
            }
        }
    }

    fn not_active(&self) -> Reason {
        Reason::PortNotActive {
            dlid: self.headers.dlid.0,
        }
    }
}
