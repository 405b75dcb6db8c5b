// SPDX-License-Identifier: GPL-2.0

//! The traits that a link layer implements. A method's default suits a link without that feature.
//! No method sleeps unless it says so.
//!
//! A new link implements [`Link`] and [`Route`], and needs a variant in `any_link.rs`, a type in
//! `link_types/` and, if its headers are new, a variant of [`Encapsulation`].

use kernel::{prelude::*, sync::rcu};

use super::{Directory, EgressQueue, Endpoint, Host, Ticket, Train};
use crate::{
    proto::{
        counter::Counter,
        fabric::{MadResult, TrainSize},
        reason::Reason,
        time::Instant,
        transport::{Mtu, MAX_MESSAGE_LEN},
        wire::{mad::Mad, Encapsulation, Rate},
    },
    sys::{
        net::{
            HeldNetDevice, Interface, Lease, NamespaceId, NetDevice, RoutedSkb, SendOptions, Skb,
            Unsent,
        },
        verbs::{AddressVector, LinkLayer, NodeDescription, PortStatus, Ports},
    },
};

/// The attributes of an HCA that follow from its link, and never change.
#[derive(Clone, Copy)]
pub(crate) struct LinkAttr {
    pub(crate) ports: Ports,
    /// The link's `SOFTIB_LINK_*` number.
    pub(crate) link_type: u32,
    /// The system image GUID, unless that is the node GUID.
    pub(crate) system_guid: Option<u64>,
    pub(crate) max_pkeys: u16,
    pub(crate) has_qp0: bool,
    /// The HCA fills in and verifies the checksums of IP packets in UD messages.
    pub(crate) has_checksum_offload: bool,
    /// A full inbox holds its sender back, instead of dropping packets.
    pub(crate) is_lossless: bool,
    /// A connected QP can have an alternate path.
    pub(crate) has_path_migration: bool,
}

/// The speed of a port, in bits per second.
#[derive(Clone, Copy)]
pub(crate) struct BitRates {
    /// The rate that the port reports.
    pub(crate) nominal: u64,
    /// The rate of the port's timed cable, or else the nominal one.
    pub(crate) shaped: u64,
}

impl BitRates {
    pub(crate) fn unshaped(megabits: u32) -> Self {
        let nominal = u64::from(megabits).saturating_mul(1_000_000);
        Self {
            nominal,
            shaped: nominal,
        }
    }

    /// Returns the rate at which a path with a static rate of `megabits` is paced, if that is below
    /// the port's. A timed cable slows the path as much as it slows the port.
    pub(crate) fn pace(self, megabits: u32) -> Option<u64> {
        let (megabits, nominal) = (u64::from(megabits), self.nominal / 1_000_000);
        let pace = self.shaped.saturating_mul(megabits).checked_div(nominal)?;
        (1..nominal).contains(&megabits).then_some(pace.max(1))
    }
}

/// The path to a peer: the address vector of a connected QP or of an AH, as its link has checked
/// it.
#[derive(Clone)]
pub(crate) struct Path {
    pub(crate) address: AddressVector,
    /// The netdev that has the SGID, if any: the port's own, or one that is stacked on it, perhaps
    /// in another namespace.
    pub(crate) interface: Option<Interface>,
    /// Headers for the far end, whose addresses those of received packets must mirror. Only the
    /// route knows the final SLID and UDP source port.
    pub(crate) outward: Encapsulation,
}

impl Path {
    /// Returns the path's static rate in Mb/s, or zero if it leaves the rate to the port.
    pub(crate) fn static_megabits(&self) -> u32 {
        Rate::megabits_of(self.address.static_rate).unwrap_or(0)
    }
}

/// Returns the attributes of `count` ports, whose tables have `gids` and `pkeys` entries, and which
/// have only VL0.
pub(crate) fn ports(count: u8, link_layer: LinkLayer, gids: u16, pkeys: u16) -> Ports {
    Ports {
        count,
        link_layer,
        gids,
        pkeys,
        max_mtu: Mtu::MAX.code(),
        max_message_len: MAX_MESSAGE_LEN,
        max_vls: 1,
    }
}

/// The ports of one HCA, which is passed as `host`.
pub(crate) trait Link {
    type Route: Route;

    fn attributes(&self) -> LinkAttr;
    /// Returns the netdev that the HCA is bound to.
    fn netdev(&self) -> Option<&HeldNetDevice> {
        None
    }
    /// Returns the port's active MTU.
    fn mtu(&self, port: u8) -> Mtu;
    /// Returns the port's speed. Interrupts must be on.
    fn bit_rates(&self, port: u8) -> BitRates;
    /// Returns the entry at `index` of the port's P_Key table.
    fn pkey(&self, port: u8, index: u16) -> Option<u16>;
    /// Returns the port's present attributes. This may sleep.
    fn status(&self, host: &impl Host, port: u8) -> Result<PortStatus>;
    /// Sets and clears bits of the port's capability mask. This may sleep.
    fn change_capabilities(&self, port: u8, set: u32, clear: u32);
    /// Lets the port's SMA or PMA answer `mad`.
    fn process_mad(&self, host: &impl Host, port: u8, mad: &mut Mad) -> MadResult;
    /// Counts a bad P_Key, Q_Key or ICRC, if the port's agents do not read the HCA's counters.
    fn count_violation(&self, _port: u8, _counter: Counter) {}
    /// Begins or ends an outage of a port, for a fault rule.
    fn set_outage(&self, host: &(impl Host + ?Sized), port: u8, begins: bool);
    /// Returns whether there is an outage that the link cannot enforce, so that the taps must.
    fn is_cut_off(&self) -> bool {
        false
    }

    /// Called before an address of `netdev` enters the GID table. This may sleep.
    fn add_gid(&self, _netdev: &NetDevice) -> Result<Option<Lease>> {
        Err(EINVAL)
    }
    /// Called when the HCA's netdev may have gone up or down.
    fn netdev_changed(&self, _host: &impl Host) {}
    /// Called after the HCA's node description has been changed.
    fn describe(&self, _description: &NodeDescription) {}
    /// Called after the HCA has been renamed to `name`, which ends with NUL. This may sleep.
    fn rename(&self, _name: &[u8]) {}
    /// Called once the HCA has been unregistered. This may sleep.
    fn detach(&self) {}

    /// Checks an address vector, whose SGID belongs to `netdev` if it has one.
    fn path(&self, address: &AddressVector, netdev: Option<&NetDevice>) -> Result<Path, Reason>;
    /// Resolves one of this link's paths, for packets from `sender` to the QP `dest_qp`.
    fn route(&self, path: &Path, sender: &impl Endpoint, dest_qp: u32) -> Option<Self::Route>;
    /// Parses the headers that an skb of this link starts with.
    fn encapsulation(&self, skb: &Skb) -> Option<Encapsulation>;
    /// Returns whether a packet that has arrived at `port` has also left from there.
    fn is_echo(
        &self,
        host: &(impl Host + ?Sized),
        port: u8,
        headers: &Encapsulation,
        is_wire: bool,
    ) -> bool;
}

/// What all packets from one QP to one peer have in common. `host` is the HCA that sends them.
pub(crate) trait Route {
    /// Returns whether [`Link::route`] would give the same route for these arguments. False is
    /// always safe.
    fn serves(&self, _path: &Path, _sender: &impl Endpoint, _dest_qp: u32) -> bool {
        false
    }
    /// Follows a change of the routing table. That may change [`Self::is_wire`], so it may be
    /// called only between trains.
    fn refresh(&mut self) {}
    /// Drops whatever keeps `namespace` from being dismantled.
    fn release(&mut self, _namespace: NamespaceId) {}
    /// Returns a copy for a packet that is sent apart from its train. It holds no namespace until
    /// it is refreshed.
    fn fork(&self) -> Self;

    fn is_multicast(&self) -> bool;
    /// Returns whether the route leads through the network stack.
    fn is_wire(&self) -> bool {
        false
    }
    /// Returns whether GSO on this route might break the packets' ICRCs.
    fn distrusts_gso(&self) -> bool {
        false
    }
    /// Returns whether packets can leave without waiting for neighbour resolution.
    fn has_neighbour(&self) -> bool {
        true
    }
    /// Returns the queue in which the sender needs a turn: that of its `ticket`, if it has one.
    fn egress_queue<'a>(
        &self,
        _host: &'a impl Host,
        _ticket: Option<&Ticket>,
    ) -> Option<&'a EgressQueue> {
        None
    }

    /// Returns about when the packets that the link has queued for this sender will have left, as of
    /// the last [`Self::transmit`].
    fn backlog_until(&self) -> Option<Instant> {
        None
    }

    /// Notes that all `packets` of a train have left, so that the next train can stay behind them.
    fn train_sent(&mut self, _packets: u16) {}
    /// Lets the next train overtake those that have left.
    fn forget_trains(&mut self) {}

    /// Returns the headers before the BTH, as they are now.
    fn encapsulation(&self, host: &impl Host) -> Option<Encapsulation>;
    /// Fills in the ICRCs of `packets` of `len` bytes, from index `first` of a train on.
    fn seal(&self, _first: u16, _len: usize, _packets: &mut [u8]) {}
    /// Sends a train. The link may deliver it before this returns.
    fn transmit<D: Directory>(
        &self,
        directory: &D,
        host: &D::Host,
        train: &Train<'_>,
        options: SendOptions<'_>,
    ) -> Result<(), Unsent>;
    /// Builds the skb that [`Self::transmit`] would send through the network stack, for the caller to
    /// send once it has released its lock.
    fn prepare<'a>(
        &self,
        _train: &Train<'_>,
        _options: SendOptions<'a>,
        _rcu: &'a rcu::Guard,
    ) -> Result<RoutedSkb<'a>, Unsent> {
        Err(Unsent::NoRoute)
    }

    /// Returns whether packets of `len` bytes with this P_Key, addressed to the QP number of `peer`,
    /// would reach it within [`Self::transmit`]. Such a train may go as a direct copy.
    fn reaches(&self, host: &impl Host, peer: &impl Endpoint, pkey: u16, len: usize) -> bool;
    /// Counts the packets of a direct copy wherever they would have passed between the two HCAs.
    fn count_direct_copy(&self, _host: &impl Host, _size: TrainSize) {}
}
