// SPDX-License-Identifier: GPL-2.0

//! Network devices (netdevs).

use core::{net::Ipv6Addr, ops::Deref, ptr::NonNull};

use kernel::{sync::rcu, types::Opaque};

use super::{ipv4, ipv6, Family, InterfaceId, NamespaceId};
use crate::sys::bindings;

pub(in crate::sys) const NO_VLAN: u16 = 0xffff;
/// `TC_PRIO_MAX`.
const MAX_PRIORITY: u32 = 15;

/// A `struct net_device`.
#[repr(transparent)]
pub(crate) struct NetDevice(Opaque<bindings::net_device>);

/// A counted reference to a netdev, whose unregistration cannot finish while the reference exists.
///
/// # Invariants
///
/// The value owns a `dev_hold` of `device`. `home` is only compared, never dereferenced.
pub(crate) struct HeldNetDevice {
    device: NonNull<NetDevice>,
    home: Option<*mut bindings::net>,
}

// SAFETY: `dev_put` may be called from any thread.
unsafe impl Send for HeldNetDevice {}
// SAFETY: A shared reference only reads the netdev, which any number of threads may do.
unsafe impl Sync for HeldNetDevice {}

impl NetDevice {
    /// # Safety
    ///
    /// `raw` is a netdev that stays allocated for `'a`.
    pub(in crate::sys) unsafe fn from_raw<'a>(raw: *mut bindings::net_device) -> &'a Self {
        // SAFETY: By the safety requirements `raw` is valid for `'a`, and `Self` is a transparent
        // wrapper.
        unsafe { &*raw.cast() }
    }

    /// # Safety
    ///
    /// `raw` is null, or a netdev that stays allocated for `'a`.
    pub(super) unsafe fn from_nullable<'a>(raw: *mut bindings::net_device) -> Option<&'a Self> {
        // SAFETY: `raw` is not null, so by the safety requirements it is valid for `'a`.
        (!raw.is_null()).then(|| unsafe { Self::from_raw(raw) })
    }

    pub(in crate::sys) fn as_raw(&self) -> *mut bindings::net_device {
        self.0.get()
    }

    /// Takes a reference, and records the netdev's current namespace.
    pub(crate) fn hold(&self) -> HeldNetDevice {
        // SAFETY: The device is valid.
        unsafe { bindings::softib_dev_hold(self.as_raw()) };
        // INVARIANT: We have just taken the reference.
        HeldNetDevice {
            device: self.into(),
            home: self.namespace(&rcu::read_lock()),
        }
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        core::ptr::eq(self, other)
    }

    pub(crate) fn index(&self) -> i32 {
        // SAFETY: The device is valid.
        unsafe { bindings::softib_dev_ifindex(self.as_raw()) }
    }

    #[inline]
    pub(crate) fn id(&self, _rcu: &rcu::Guard) -> InterfaceId {
        InterfaceId {
            // SAFETY: The device is valid, and its namespace is allocated for an RCU reader.
            namespace: unsafe { NamespaceId::of(bindings::softib_dev_net_rcu(self.as_raw())) },
            index: self.index(),
        }
    }

    pub(crate) fn mtu(&self) -> u32 {
        // SAFETY: The device is valid.
        unsafe { bindings::softib_dev_mtu(self.as_raw()) }
    }

    /// Returns the MAC address, unless the hardware address is shorter than six bytes.
    pub(crate) fn mac(&self) -> Option<[u8; 6]> {
        // SAFETY: The device is valid, and the result is null or points to six bytes inside it.
        unsafe {
            NonNull::new(bindings::softib_dev_mac(self.as_raw()).cast_mut())
                .map(|mac| mac.cast().read_volatile())
        }
    }

    /// Returns whether the netdev is registered, as it remains while it moves to another namespace.
    pub(crate) fn is_registered(&self) -> bool {
        // SAFETY: The device is valid.
        unsafe { bindings::softib_dev_is_registered(self.as_raw()) }
    }

    pub(crate) fn is_running(&self) -> bool {
        // SAFETY: The device is valid.
        unsafe { bindings::softib_netif_running(self.as_raw()) }
    }

    /// Returns whether the netdev is up and has a carrier.
    #[inline]
    pub(crate) fn is_active(&self) -> bool {
        // SAFETY: The device is valid.
        self.is_running() && unsafe { bindings::softib_netif_carrier_ok(self.as_raw()) }
    }

    /// Returns the VLAN ID, if this is a VLAN device.
    pub(crate) fn vlan(&self) -> Option<u16> {
        // SAFETY: The device is valid.
        Some(unsafe { bindings::softib_vlan_id(self.as_raw()) }).filter(|&id| id != NO_VLAN)
    }

    /// Returns an skb priority that this VLAN's `egress-qos-map` turns into `pcp`. Where there is
    /// none, and on any other netdev, that is `pcp` itself.
    pub(super) fn priority_for(&self, pcp: u8, _rcu: &rcu::Guard) -> u32 {
        let fits = |&priority: &u32| {
            // SAFETY: The device is valid, and we are an RCU reader.
            pcp == unsafe { bindings::softib_vlan_pcp(self.as_raw(), priority) }
        };
        let mut candidates = Iterator::chain(core::iter::once(pcp.into()), 0..=MAX_PRIORITY);
        candidates.find(fits).unwrap_or(pcp.into())
    }

    /// Returns whether `upper` is this netdev, or is stacked on it as a VLAN, a macvlan or a bond
    /// is.
    pub(crate) fn carries(&self, upper: &Self, _rcu: &rcu::Guard) -> bool {
        self.is(upper)
            // SAFETY: Both devices are valid, and we are an RCU reader.
            || unsafe { bindings::netdev_has_upper_dev_all_rcu(self.as_raw(), upper.as_raw()) }
    }

    /// Returns the netdev in the same namespace that has `address`.
    pub(crate) fn holder_of<'a>(
        &self,
        address: &Ipv6Addr,
        rcu: &'a rcu::Guard,
    ) -> Option<&'a Self> {
        let net = self.namespace(rcu)?;
        // A link-local address means something only on its own link.
        let only = match address.is_unicast_link_local() {
            true => self.as_raw(),
            false => core::ptr::null_mut(),
        };
        // SAFETY: The namespace is usable under `rcu`, which keeps the device that is found
        // allocated.
        unsafe {
            Self::from_nullable(match Family::of(address) {
                Family::Ipv4 => bindings::__ip_dev_find(net, ipv4(address), false),
                Family::Ipv6 => bindings::softib_ip6_dev_find(net, &ipv6(address), only),
            })
        }
    }

    /// Returns the netdev's namespace, unless the netdev is no longer registered.
    ///
    /// A namespace is dismantled only a grace period after its netdevs have left, so it can be used
    /// until the guard is dropped.
    pub(in crate::sys) fn namespace(&self, _rcu: &rcu::Guard) -> Option<*mut bindings::net> {
        // SAFETY: The device is valid, and we are an RCU reader.
        unsafe {
            bindings::softib_dev_is_registered(self.as_raw())
                .then(|| bindings::softib_dev_net_rcu(self.as_raw()))
        }
    }
}

impl HeldNetDevice {
    /// Returns whether the netdev is still registered, in the namespace where the reference was
    /// taken.
    pub(crate) fn is_home(&self) -> bool {
        self.home.is_some() && self.namespace(&rcu::read_lock()) == self.home
    }
}

impl Deref for HeldNetDevice {
    type Target = NetDevice;

    fn deref(&self) -> &NetDevice {
        // SAFETY: By the invariant we own a reference, which keeps the netdev allocated.
        unsafe { self.device.as_ref() }
    }
}

impl Drop for HeldNetDevice {
    fn drop(&mut self) {
        // SAFETY: By the invariant, we own a reference.
        unsafe { bindings::softib_dev_put(self.as_raw()) };
    }
}
