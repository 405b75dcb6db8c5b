// SPDX-License-Identifier: GPL-2.0

//! The port of a RoCE device, which follows its netdev.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc, Mutex,
    },
};

use super::{pma, receive, route, RoceRoute};
use crate::{
    driver::{
        failures::kernel_error,
        link::{self, BitRates, Egress, Endpoint, Host, Link, LinkAttr, Path},
    },
    proto::{
        counter::Counter,
        fabric::MadResult,
        reason::{Attribute, Reason},
        transport::Mtu,
        wire::{
            mad::Mad,
            subnet::port_info::{capability, physical, state},
            Encapsulation, IpUdpHeaders, Rate, DEFAULT_PKEY, ROCE_OVERHEAD,
        },
    },
    sys::{
        compat::AtomicBool,
        net::{HeldNetDevice, Lease, Listeners, NetDevice, Skb},
        uapi,
        verbs::{AddressVector, LinkLayer, PortEvent, PortStatus},
    },
};

/// The slowest rate, as speed and width, for a netdev that does not report one.
const UNKNOWN_RATE: (u16, u8) = (1, 1);

fn megabits((speed, width): (u16, u8)) -> u32 {
    Rate::from_verbs(speed, width)
        .unwrap_or_default()
        .megabits()
}

#[pin_data]
pub(crate) struct RocePort {
    pub(super) netdev: HeldNetDevice,
    /// Keeps UDP port 4791 open in the link's own namespace, even while the link has no GID.
    _lease: Lease,
    listeners: Arc<Listeners>,
    pub(super) egress: Egress,
    max_gids: u16,
    was_active: AtomicBool,
    /// How many fault rules keep the port down.
    outages: Atomic<i32>,
    #[pin]
    capabilities: Mutex<u32>,
    /// The cached speed and width. Asking the netdev may log a warning, so only a change of link
    /// does that, and not each `query_port`.
    #[pin]
    rate: Mutex<(u16, u8)>,
    rate_is_stale: AtomicBool,
    /// A copy of `rate` in Mb/s, for those that must not sleep.
    megabits: Atomic<u32>,
}

impl RocePort {
    pub(crate) fn new(
        netdev: &NetDevice,
        listeners: Arc<Listeners>,
        max_gids: u16,
    ) -> Result<Pin<KBox<Self>>> {
        let port = try_pin_init!(Self {
            netdev: netdev.hold(),
            _lease: listeners.listen(netdev)?,
            listeners,
            egress: Egress::new()?,
            max_gids,
            was_active: AtomicBool::new(netdev.is_active()),
            outages: Atomic::new(0),
            capabilities <- new_mutex!(0),
            rate <- new_mutex!(UNKNOWN_RATE),
            rate_is_stale: AtomicBool::new(true),
            megabits: Atomic::new(megabits(UNKNOWN_RATE)),
        });
        KBox::pin_init(port, GFP_KERNEL)
    }

    #[inline]
    pub(super) fn is_active(&self) -> bool {
        self.netdev.is_active() && !self.is_cut_off()
    }

    /// Counts and announces a change of the port's state. Returns whether the port is active, if
    /// that has changed.
    fn note_state(&self, host: &(impl Host + ?Sized)) -> Option<bool> {
        let active = self.is_active();
        (self.was_active.xchg(active, Relaxed) != active).then(|| {
            host.counters()
                .of(1)
                .add(Counter::LinkDowned, (!active).into());
            host.port_changed(1, active);
            active
        })
    }

    fn rate(&self, host: &impl Host) -> (u16, u8) {
        let mut rate = self.rate.lock();
        if self.rate_is_stale.xchg(false, Full) {
            *rate = host.device().ethernet_rate().unwrap_or(UNKNOWN_RATE);
            self.megabits.store(megabits(*rate), Relaxed);
        }
        *rate
    }
}

impl Link for RocePort {
    type Route = RoceRoute;

    fn attributes(&self) -> LinkAttr {
        LinkAttr {
            ports: link::ports(1, LinkLayer::Ethernet, self.max_gids, 1),
            link_type: uapi::LINK_ROCE,
            system_guid: None,
            // Matches what `rdma_rxe` reports, though the table holds only the default P_Key.
            max_pkeys: 64,
            has_qp0: false,
            has_checksum_offload: false,
            is_lossless: false,
            has_path_migration: false,
        }
    }

    fn netdev(&self) -> Option<&HeldNetDevice> {
        Some(&self.netdev)
    }

    /// Returns the largest IB MTU whose packets fit through the netdev.
    fn mtu(&self, _port: u8) -> Mtu {
        Mtu::at_most(self.netdev.mtu().saturating_sub(ROCE_OVERHEAD))
    }

    fn bit_rates(&self, _port: u8) -> BitRates {
        BitRates::unshaped(self.megabits.load(Relaxed))
    }

    #[inline]
    fn pkey(&self, _port: u8, index: u16) -> Option<u16> {
        (index == 0).then_some(DEFAULT_PKEY)
    }

    fn status(&self, host: &impl Host, port: u8) -> Result<PortStatus> {
        let (state, physical_state) = match (self.is_active(), self.netdev.is_running()) {
            (true, _) => (state::ACTIVE, physical::LINK_UP),
            (false, true) => (state::DOWN, physical::POLLING),
            (false, false) => (state::DOWN, physical::DISABLED),
        };
        // The specification's counters have 16 bits, and stop at their maximum.
        let narrow = |counter| {
            host.counters()
                .read(port, counter as usize)
                .min(u16::MAX.into()) as u16
        };
        Ok(PortStatus {
            state,
            physical_state,
            mtu: self.mtu(port).code(),
            rate: self.rate(host),
            capabilities: capability::CONNECTION_MANAGER | *self.capabilities.lock(),
            pkey_violations: narrow(Counter::PkeyViolations),
            qkey_violations: narrow(Counter::QkeyViolations),
            subnet: None,
        })
    }

    fn change_capabilities(&self, _port: u8, set: u32, clear: u32) {
        let mut capabilities = self.capabilities.lock();
        *capabilities = (*capabilities | set) & !clear;
    }

    fn process_mad(&self, host: &impl Host, _port: u8, mad: &mut Mad) -> MadResult {
        pma::answer(host.counters(), mad)
    }

    fn set_outage(&self, host: &(impl Host + ?Sized), port: u8, begins: bool) {
        self.outages.fetch_add(if begins { 1 } else { -1 }, Full);
        match self.note_state(host) {
            Some(true) => host.device().report(port, PortEvent::Active),
            Some(false) => host.device().report(port, PortEvent::Err),
            None => {}
        }
    }

    /// Returns whether there is an outage, during which the netdev could still carry packets.
    fn is_cut_off(&self) -> bool {
        self.outages.load(Relaxed) != 0
    }

    /// Opens UDP port 4791 for a GID of `netdev`, which may be a container's netdev on top of the
    /// port's.
    fn add_gid(&self, netdev: &NetDevice) -> Result<Option<Lease>> {
        match self.listeners.listen(netdev) {
            // The RDMA core is about to remove the GID again, and would log a refusal.
            Err(error) if error == ENODEV => Ok(None),
            result => result.map(Some),
        }
    }

    fn netdev_changed(&self, host: &impl Host) {
        self.note_state(host);
        self.rate_is_stale.store(true, Relaxed);
        host.device().report_port_state(&self.netdev);
    }

    fn path(&self, address: &AddressVector, netdev: Option<&NetDevice>) -> Result<Path, Reason> {
        Attribute::Sl.check(address.sl.into(), 0..=15)?;
        let (flow, netdev) = route::flow(address, 0, 0)
            .zip(netdev)
            .ok_or(Reason::MixedIpVersions)?;
        Ok(Path {
            address: *address,
            interface: Some(self.listeners.interface(netdev).map_err(kernel_error)?),
            outward: Encapsulation::Ip(IpUdpHeaders::new(&flow)),
        })
    }

    fn route(&self, path: &Path, sender: &impl Endpoint, dest_qp: u32) -> Option<RoceRoute> {
        let flow = route::flow_from(sender, &path.address, dest_qp)?;
        Some(RoceRoute::new(
            path.interface.clone()?,
            flow,
            path.address.sl,
        ))
    }

    #[inline(always)]
    fn encapsulation(&self, skb: &Skb) -> Option<Encapsulation> {
        receive::ip_udp(skb).map(Encapsulation::Ip)
    }

    fn is_echo(
        &self,
        host: &(impl Host + ?Sized),
        _port: u8,
        headers: &Encapsulation,
        is_wire: bool,
    ) -> bool {
        let Encapsulation::Ip(ip_udp) = headers else {
            return false;
        };
        let may_be_own = !is_wire || ip_udp.destination().to_canonical().is_multicast();
        may_be_own && host.device().find_gid(&ip_udp.source(), None).is_some()
    }
}
