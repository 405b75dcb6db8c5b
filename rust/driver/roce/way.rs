// SPDX-License-Identifier: GPL-2.0

//! The way to a peer's IP address.

use kernel::{prelude::*, sync::rcu};

use super::{receive, Ethernet};
use crate::{
    driver::{hca::Hca, link::Frames, qp::Qp},
    proto::wire::{Addressing, Envelope, Icrc},
    sys::{
        crc::KernelCrc,
        net::{
            Interface, InterfaceId, NamespaceId, NetDevice, Route, SendOptions, SkbBuilder, Unsent,
        },
        owner::Use,
        verbs::Address,
    },
};

/// What is known of a path once it has been set.
#[derive(Clone)]
pub(in crate::driver) struct IpPath {
    /// The network device that has the source address: the port's own, or one that is stacked on it, perhaps
    /// in another namespace.
    pub(in crate::driver) interface: Interface,
    /// Headers with the two addresses, to compare those of arrivals with.
    pub(in crate::driver) outward: Envelope,
}

/// What all packets for one peer have in common.
pub(in crate::driver) struct IpWay {
    interface: Interface,
    addressing: Addressing,
    envelope: Envelope,
    route: Option<Route>,
    /// These two describe the route as of the last [`Self::refresh`].
    is_local: bool,
    may_repeat_ids: bool,
}

impl IpPath {
    /// `netdev` is the one that the source address belongs to.
    pub(in crate::driver) fn new(
        ethernet: &Ethernet,
        address: &Address,
        netdev: &NetDevice,
    ) -> Result<Self> {
        Ok(Self {
            interface: ethernet.listeners.interface(netdev)?,
            outward: Envelope::new(&address.addressing(0, 0)),
        })
    }
}

impl IpWay {
    pub(in crate::driver) fn new(interface: Interface, addressing: Addressing) -> Self {
        Self {
            interface,
            addressing,
            envelope: Envelope::new(&addressing),
            route: None,
            is_local: false,
            may_repeat_ids: false,
        }
    }

    pub(in crate::driver) fn is(&self, interface: InterfaceId, addressing: &Addressing) -> bool {
        self.interface.id() == interface && self.addressing == *addressing
    }

    pub(in crate::driver) fn is_multicast(&self) -> bool {
        self.addressing.destination.to_canonical().is_multicast()
    }

    pub(in crate::driver) fn is_wire(&self) -> bool {
        !self.is_local
    }

    /// Whether its packets would get wrong ICRCs in a GSO buffer.
    pub(in crate::driver) fn may_repeat_ids(&self) -> bool {
        self.may_repeat_ids
    }

    pub(in crate::driver) fn has_neighbour(&self) -> bool {
        let route = self.route.as_ref();
        route.is_some_and(|route| route.has_neighbour(&self.addressing.destination))
    }

    /// A hash of what a qdisc is likely to tell flows by, but for their ports.
    #[inline]
    pub(in crate::driver) fn egress_key(&self) -> u32 {
        const GOLDEN_RATIO: u64 = 0x61c8_8646_80b5_83eb;
        let destination = self.addressing.destination.to_bits();
        let words = [
            (destination >> 64) as u64,
            destination as u64,
            self.interface.id().to_bits(),
            self.addressing.traffic_class.into(),
        ];
        let mix = |hash: u64, word: u64| (hash.rotate_left(32) ^ word).wrapping_mul(GOLDEN_RATIO);
        (words.into_iter().fold(0, mix) >> 32) as u32
    }

    /// Looks the route up again if it has changed. That decides whether packets get an ICRC, so it is for
    /// between bursts.
    #[inline]
    pub(in crate::driver) fn refresh(&mut self) {
        if !self.route.as_ref().is_some_and(Route::is_current) {
            self.route = Route::find(&self.interface, &self.addressing).ok();
        }
        let route = self.route.as_ref();
        self.is_local = route.is_some_and(Route::is_local);
        self.may_repeat_ids = !self.is_local && route.is_some_and(Route::may_repeat_ids);
    }

    /// Lets go of the route, if it is of `namespace`.
    pub(in crate::driver) fn release_route(&mut self, namespace: NamespaceId) {
        if self.interface.id().namespace == namespace {
            self.route = None;
        }
    }

    /// The same way, without its hold on a route.
    pub(in crate::driver) fn fork(&self) -> Self {
        Self {
            interface: self.interface.clone(),
            route: None,
            ..*self
        }
    }

    /// The headers for `len` bytes of a burst, from the packet at `index` on.
    #[inline]
    pub(in crate::driver) fn envelope(&self, index: u16, len: usize) -> Envelope {
        self.envelope.segment(index, len)
    }

    /// Gives their ICRCs to packets of `len` bytes, from index `first` of a burst on, if they need any.
    #[inline]
    pub(in crate::driver) fn seal(&self, first: u16, len: usize, frames: &mut [u8]) {
        if self.is_wire() {
            Icrc::new(&self.envelope, len).seal(first, frames, &mut KernelCrc::default());
        }
    }

    /// Hands a run of packets from `hca` to the network, or to a local HCA.
    #[inline]
    pub(in crate::driver) fn emit(
        &self,
        hca: &Hca,
        frames: &impl Frames,
        options: SendOptions<'_>,
    ) -> Result<(), Unsent> {
        let route = self.route.as_ref().ok_or(Unsent::NoWay)?;
        let envelope = self.envelope(frames.indices().start, frames.len());
        let skb = frames.skb(|head| SkbBuilder::udp(envelope, head));
        let skb = skb
            .and_then(|skb| skb.finish(frames.packet_len() as u16))
            .ok_or(Unsent::OutOfMemory)?;
        if self.is_wire() {
            return route.send(skb, options);
        }
        let rcu = rcu::read_lock();
        let netdev = self.local_netdev(hca, &rcu).ok_or(Unsent::NoWay)?;
        receive::from_host(&hca.registry, netdev, skb.into(), &rcu);
        Ok(())
    }

    /// The queue pair with that number which packets from `hca` would reach without a wire.
    #[inline]
    pub(in crate::driver) fn local_peer(&self, hca: &Hca, number: u32) -> Option<Use<Qp>> {
        let rcu = rcu::read_lock();
        let netdev = self.local_netdev(hca, &rcu)?;
        receive::local_qp(
            &hca.registry,
            netdev,
            self.addressing.destination,
            number,
            &rcu,
        )
    }

    #[inline]
    fn local_netdev<'a>(&self, hca: &Hca, rcu: &'a rcu::Guard) -> Option<&'a NetDevice> {
        let netdev = self.route.as_ref()?.local_netdev(rcu)?;
        hca.ethernet()?.is_active().then_some(netdev)
    }
}
