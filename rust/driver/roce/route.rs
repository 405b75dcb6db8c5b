// SPDX-License-Identifier: GPL-2.0

//! The RoCE send path: the IP route to a peer, the ICRC, and the hand-over to the network stack.

use kernel::sync::rcu;

use super::{demux::Demux, receive, RocePort};
use crate::{
    driver::link::{Directory, EgressQueue, Endpoint, Host, Path, Route, Ticket, Train},
    proto::wire::{ecn_capable, Encapsulation, Icrc, IpUdpHeaders, Network, UdpFlow},
    sys::{
        crc::KernelCrc,
        net::{
            Flow, Interface, IpRoute, NamespaceId, NetDevice, RoutedSkb, SendOptions, UdpSkb,
            Unsent,
        },
        verbs::{udp_source_port, AddressVector},
    },
};

/// The bits of the SL that become the VLAN priority.
const PCP_BITS: u8 = 0b111;

/// The IP and UDP headers and the cached IP route for all packets to one peer.
pub(crate) struct RoceRoute {
    interface: Interface,
    flow: UdpFlow,
    sl: u8,
    ip_udp: IpUdpHeaders,
    /// The IPv4 identification of the next train, which is zero until a GSO buffer has been sent.
    ///
    /// The peer's GRO may hold the packets of that buffer, and lets any packet without a UDP
    /// checksum overtake them. So the following ones get a checksum. They count on, since GRO would
    /// also gather packets of one identification, which a router's GSO would then renumber.
    next_id: u16,
    route: Option<IpRoute>,
    /// The destination is in this namespace, as of the last [`Self::refresh`].
    is_local: bool,
    may_repeat_ids: bool,
}

/// Returns the IP and UDP header fields of packets from `local_qp` to `remote_qp`, if `address` has
/// two GIDs of one IP version.
pub(super) fn flow(address: &AddressVector, local_qp: u32, remote_qp: u32) -> Option<UdpFlow> {
    let grh = address
        .grh
        .filter(|grh| Network::of(&grh.sgid) == Network::of(&grh.dgid))?;
    Some(UdpFlow {
        source: grh.sgid,
        destination: grh.dgid,
        source_port: udp_source_port(grh.flow_label, local_qp, remote_qp),
        flow_label: grh.flow_label,
        traffic_class: grh.traffic_class,
        hop_limit: grh.hop_limit,
    })
}

/// Does as [`flow`], for a QP. Only a connected one can act on a CNP, so only its packets are
/// ECN-capable.
pub(super) fn flow_from(
    sender: &impl Endpoint,
    address: &AddressVector,
    remote_qp: u32,
) -> Option<UdpFlow> {
    let mut flow = flow(address, sender.number(), remote_qp)?;
    if sender.is_connected() {
        flow.traffic_class = ecn_capable(flow.traffic_class);
    }
    Some(flow)
}

impl RoceRoute {
    pub(super) fn new(interface: Interface, flow: UdpFlow, sl: u8) -> Self {
        Self {
            interface,
            flow,
            sl,
            ip_udp: IpUdpHeaders::new(&flow),
            next_id: 0,
            route: None,
            is_local: false,
            may_repeat_ids: false,
        }
    }

    fn number_from(&mut self, id: u16) {
        (self.next_id, self.ip_udp) = (id, self.ip_udp.with_id(id));
    }

    #[inline(always)]
    fn skb(&self, train: &Train<'_>) -> Result<UdpSkb, Unsent> {
        let ip_udp = self.ip_udp.segment(train.indices.start, train.len());
        let follows_gso = self.next_id != 0 || train.indices.start != 0;
        train
            .skb(ip_udp.as_bytes())
            .and_then(|skb| skb.finish_udp(train.packet_len as u16, follows_gso))
            .ok_or(Unsent::OutOfMemory)
    }

    /// Returns the hash that picks the egress queue. It covers what a qdisc is likely to tell flows
    /// by, except for the UDP ports.
    #[inline]
    fn egress_key(&self) -> u32 {
        const GOLDEN_RATIO: u64 = 0x61c8_8646_80b5_83eb;
        let destination = self.flow.destination.to_bits();
        let words = [
            (destination >> 64) as u64,
            destination as u64,
            self.interface.id().to_bits(),
            u16::from_ne_bytes([self.flow.traffic_class, self.sl]).into(),
        ];
        let mix = |hash: u64, word: u64| (hash.rotate_left(32) ^ word).wrapping_mul(GOLDEN_RATIO);
        (words.into_iter().fold(0, mix) >> 32) as u32
    }

    /// Returns the netdev that has the destination, if the route is local and the port is active.
    #[inline]
    fn local_netdev<'a>(&self, host: &impl Host, rcu: &'a rcu::Guard) -> Option<&'a NetDevice> {
        let netdev = self.route.as_ref()?.local_netdev(rcu)?;
        host.link_as::<RocePort>()?.is_active().then_some(netdev)
    }
}

impl Route for RoceRoute {
    fn serves(&self, path: &Path, sender: &impl Endpoint, dest_qp: u32) -> bool {
        path.interface.as_ref().map(Interface::id) == Some(self.interface.id())
            && path.address.sl == self.sl
            && flow_from(sender, &path.address, dest_qp) == Some(self.flow)
    }

    #[inline]
    fn refresh(&mut self) {
        if !self.route.as_ref().is_some_and(IpRoute::is_current) {
            let flow = Flow {
                source: self.flow.source,
                destination: self.flow.destination,
                source_port: self.flow.source_port,
                flow_label: self.flow.flow_label,
                traffic_class: self.flow.traffic_class,
                pcp: self.sl & PCP_BITS,
            };
            self.route = IpRoute::find(&self.interface, &flow).ok();
        }
        let route = self.route.as_ref();
        self.is_local = route.is_some_and(IpRoute::is_local);
        self.may_repeat_ids = !self.is_local && route.is_some_and(IpRoute::may_repeat_ids);
    }

    fn release(&mut self, namespace: NamespaceId) {
        if self.interface.id().namespace == namespace {
            self.route = None;
        }
    }

    fn fork(&self) -> Self {
        Self {
            interface: self.interface.clone(),
            route: None,
            ..*self
        }
    }

    fn is_multicast(&self) -> bool {
        self.flow.destination.to_canonical().is_multicast()
    }

    fn is_wire(&self) -> bool {
        !self.is_local
    }

    /// Returns whether GSO might repeat the IPv4 identification, which the ICRC covers.
    fn distrusts_gso(&self) -> bool {
        self.may_repeat_ids
    }

    fn has_neighbour(&self) -> bool {
        let route = self.route.as_ref();
        route.is_some_and(|route| route.has_neighbour(&self.flow.destination))
    }

    #[inline]
    fn egress_queue<'a>(
        &self,
        host: &'a impl Host,
        ticket: Option<&Ticket>,
    ) -> Option<&'a EgressQueue> {
        host.link_as::<RocePort>()?
            .egress
            .queue(ticket, self.egress_key())
    }

    #[inline]
    fn train_sent(&mut self, packets: u16) {
        if self.is_wire() && (self.next_id != 0 || packets > 1) {
            self.number_from(self.next_id.wrapping_add(packets).max(1));
        }
    }

    #[inline]
    fn forget_trains(&mut self) {
        if self.next_id != 0 {
            self.number_from(0);
        }
    }

    #[inline]
    fn encapsulation(&self, _host: &impl Host) -> Option<Encapsulation> {
        Some(Encapsulation::Ip(self.ip_udp))
    }

    #[inline]
    fn seal(&self, first: u16, len: usize, packets: &mut [u8]) {
        if self.is_wire() {
            Icrc::new(&self.ip_udp, len).seal(first, packets, &mut KernelCrc::default());
        }
    }

    /// Hands a train to the network stack, or on a local route straight to the receive path.
    #[inline]
    fn transmit<D: Directory>(
        &self,
        directory: &D,
        host: &D::Host,
        train: &Train<'_>,
        options: SendOptions<'_>,
    ) -> Result<(), Unsent> {
        let rcu = rcu::read_lock();
        if self.is_wire() {
            return self.prepare(train, options, &rcu)?.send();
        }
        let netdev = self.local_netdev(host, &rcu).ok_or(Unsent::NoRoute)?;
        receive::distribute(directory, netdev, true, self.skb(train)?.into(), &rcu);
        Ok(())
    }

    #[inline(always)]
    fn prepare<'a>(
        &self,
        train: &Train<'_>,
        options: SendOptions<'a>,
        rcu: &'a rcu::Guard,
    ) -> Result<RoutedSkb<'a>, Unsent> {
        let route = self.route.as_ref().ok_or(Unsent::NoRoute)?;
        route.attach(self.skb(train)?, options, rcu)
    }

    #[inline]
    fn reaches(&self, host: &impl Host, peer: &impl Endpoint, _pkey: u16, _len: usize) -> bool {
        let rcu = &rcu::read_lock();
        self.local_netdev(host, rcu).is_some_and(|netdev| {
            let demux = Demux {
                netdev,
                destination: self.flow.destination,
                is_local: true,
                rcu,
            };
            demux.admits(peer).is_some()
        })
    }
}
