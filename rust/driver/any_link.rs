// SPDX-License-Identifier: GPL-2.0

//! The choice between RoCE and the fabric. No other file above the two looks at an HCA's link type.

use core::any::Any;

use kernel::{
    prelude::*,
    sync::{rcu, Arc},
};

use super::{
    fabric::{FabricPorts, FabricRoute},
    link::{
        BitRates, Directory, EgressQueue, Endpoint, Host, Link, LinkAttr, Path, Route, Ticket,
        Train,
    },
    roce::{RocePort, RoceRoute},
};
use crate::{
    proto::{
        counter::Counter,
        fabric::{MadResult, TrainSize},
        reason::Reason,
        time::Instant,
        transport::Mtu,
        wire::{mad::Mad, Encapsulation},
    },
    sys::{
        net::{HeldNetDevice, Lease, NamespaceId, NetDevice, RoutedSkb, SendOptions, Skb, Unsent},
        verbs::{AddressVector, NodeDescription, PortStatus},
    },
};

/// An HCA's ports, on either link layer.
pub(crate) enum AnyLink {
    Roce(Pin<KBox<RocePort>>),
    Fabric(Arc<FabricPorts>),
}

/// A route on either link layer. An enum needs no allocation, and lets the packet path be inlined.
pub(crate) enum AnyRoute {
    Roce(RoceRoute),
    Fabric(FabricRoute),
}

/// Implements methods by calling those of the variant. Generic parameters go in square brackets.
macro_rules! forward {
    ($(fn $name:ident $([$($generic:tt)*])?
        ($this:ident: $receiver:ty $(, $argument:ident: $type:ty)*) $(-> $result:ty)?;)*) => {$(
        #[inline(always)]
        fn $name $(<$($generic)*>)? ($this: $receiver $(, $argument: $type)*) $(-> $result)? {
            match $this {
                Self::Roce(inner) => inner.$name($($argument),*),
                Self::Fabric(inner) => inner.$name($($argument),*),
            }
        }
    )*};
}

impl AnyLink {
    /// Returns the link if it is an `L`, so that a link layer can recognise its own HCAs.
    #[inline(always)]
    pub(crate) fn downcast<L: 'static>(&self) -> Option<&L> {
        match self {
            Self::Roce(inner) => <dyn Any>::downcast_ref(&**inner),
            Self::Fabric(inner) => <dyn Any>::downcast_ref(&**inner),
        }
    }
}

#[deny(
    clippy::missing_trait_methods,
    reason = "a default would hide the variants' own methods"
)]
impl Link for AnyLink {
    type Route = AnyRoute;

    fn route(&self, path: &Path, sender: &impl Endpoint, dest_qp: u32) -> Option<AnyRoute> {
        match self {
            Self::Roce(inner) => inner.route(path, sender, dest_qp).map(AnyRoute::Roce),
            Self::Fabric(inner) => inner.route(path, sender, dest_qp).map(AnyRoute::Fabric),
        }
    }

    forward! {
        fn attributes(self: &Self) -> LinkAttr;
        fn netdev(self: &Self) -> Option<&HeldNetDevice>;
        fn mtu(self: &Self, port: u8) -> Mtu;
        fn bit_rates(self: &Self, port: u8) -> BitRates;
        fn pkey(self: &Self, port: u8, index: u16) -> Option<u16>;
        fn status(self: &Self, host: &impl Host, port: u8) -> Result<PortStatus>;
        fn change_capabilities(self: &Self, port: u8, set: u32, clear: u32);
        fn process_mad(self: &Self, host: &impl Host, port: u8, mad: &mut Mad) -> MadResult;
        fn count_violation(self: &Self, port: u8, counter: Counter);
        fn set_outage(self: &Self, host: &(impl Host + ?Sized), port: u8, begins: bool);
        fn is_cut_off(self: &Self) -> bool;
        fn add_gid(self: &Self, netdev: &NetDevice) -> Result<Option<Lease>>;
        fn netdev_changed(self: &Self, host: &impl Host);
        fn describe(self: &Self, description: &NodeDescription);
        fn rename(self: &Self, name: &[u8]);
        fn detach(self: &Self);
        fn path(self: &Self, address: &AddressVector, netdev: Option<&NetDevice>) -> Result<Path, Reason>;
        fn encapsulation(self: &Self, skb: &Skb) -> Option<Encapsulation>;
        fn is_echo(self: &Self, host: &(impl Host + ?Sized), port: u8, headers: &Encapsulation,
            is_wire: bool) -> bool;
    }
}

#[deny(
    clippy::missing_trait_methods,
    reason = "a default would hide the variants' own methods"
)]
impl Route for AnyRoute {
    fn fork(&self) -> Self {
        match self {
            Self::Roce(inner) => Self::Roce(inner.fork()),
            Self::Fabric(inner) => Self::Fabric(inner.fork()),
        }
    }

    forward! {
        fn serves(self: &Self, path: &Path, sender: &impl Endpoint, dest_qp: u32) -> bool;
        fn refresh(self: &mut Self);
        fn release(self: &mut Self, namespace: NamespaceId);
        fn is_multicast(self: &Self) -> bool;
        fn is_wire(self: &Self) -> bool;
        fn distrusts_gso(self: &Self) -> bool;
        fn has_neighbour(self: &Self) -> bool;
        fn egress_queue['a](self: &Self, host: &'a impl Host, ticket: Option<&Ticket>)
            -> Option<&'a EgressQueue>;
        fn backlog_until(self: &Self) -> Option<Instant>;
        fn train_sent(self: &mut Self, packets: u16);
        fn forget_trains(self: &mut Self);
        fn encapsulation(self: &Self, host: &impl Host) -> Option<Encapsulation>;
        fn seal(self: &Self, first: u16, len: usize, packets: &mut [u8]);
        fn transmit[D: Directory](self: &Self, directory: &D, host: &D::Host, train: &Train<'_>,
            options: SendOptions<'_>) -> Result<(), Unsent>;
        fn prepare['a](self: &Self, train: &Train<'_>, options: SendOptions<'a>, rcu: &'a rcu::Guard)
            -> Result<RoutedSkb<'a>, Unsent>;
        fn reaches(self: &Self, host: &impl Host, peer: &impl Endpoint, pkey: u16, len: usize) -> bool;
        fn count_direct_copy(self: &Self, host: &impl Host, size: TrainSize);
    }
}
