// SPDX-License-Identifier: GPL-2.0

//! Network devices.

use core::{ops::Deref, ptr::NonNull};

use kernel::{sync::rcu, types::Opaque};

use super::{ipv4, ipv6, InterfaceId, NamespaceId};
use crate::{
    proto::wire::{Gid, Network},
    sys::bindings,
};

pub(in crate::sys) const NO_VLAN: u16 = 0xffff;

/// A `struct net_device`.
#[repr(transparent)]
pub(crate) struct NetDevice(Opaque<bindings::net_device>);

/// A reference to a network device, which cannot finish being deleted while this exists.
///
/// # Invariants
///
/// It owns a `dev_hold` of `device`. `home` is only compared, never followed.
pub(crate) struct HeldNetDevice {
    device: NonNull<NetDevice>,
    home: Option<*mut bindings::net>,
}

// SAFETY: A device may be read and released from any thread.
unsafe impl Send for HeldNetDevice {}
// SAFETY: As above.
unsafe impl Sync for HeldNetDevice {}

impl NetDevice {
    /// # Safety
    ///
    /// `raw` is a network device that stays allocated for `'a`.
    pub(in crate::sys) unsafe fn from_raw<'a>(raw: *mut bindings::net_device) -> &'a Self {
        // SAFETY: As the caller promises, and the type is transparent.
        unsafe { &*raw.cast() }
    }

    /// # Safety
    ///
    /// `raw` is null, or as for [`Self::from_raw`].
    pub(super) unsafe fn from_nullable<'a>(raw: *mut bindings::net_device) -> Option<&'a Self> {
        // SAFETY: As the caller promises.
        (!raw.is_null()).then(|| unsafe { Self::from_raw(raw) })
    }

    pub(in crate::sys) fn as_raw(&self) -> *mut bindings::net_device {
        self.0.get()
    }

    /// Takes a reference, and remembers the namespace that the device is in now.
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

    /// The hardware address, if it has one that is long enough.
    pub(crate) fn mac(&self) -> Option<[u8; 6]> {
        // SAFETY: The device is valid, and the result is null or points to six bytes inside it.
        unsafe {
            NonNull::new(bindings::softib_dev_mac(self.as_raw()).cast_mut())
                .map(|mac| mac.cast().read_volatile())
        }
    }

    /// It stays so while it moves to another namespace.
    pub(crate) fn is_registered(&self) -> bool {
        // SAFETY: The device is valid.
        unsafe { bindings::softib_dev_is_registered(self.as_raw()) }
    }

    pub(crate) fn is_running(&self) -> bool {
        // SAFETY: The device is valid.
        unsafe { bindings::softib_netif_running(self.as_raw()) }
    }

    /// Whether it is up and has a carrier.
    #[inline]
    pub(crate) fn is_active(&self) -> bool {
        // SAFETY: The device is valid.
        self.is_running() && unsafe { bindings::softib_netif_carrier_ok(self.as_raw()) }
    }

    /// Its tag, if it is a VLAN device.
    pub(crate) fn vlan(&self) -> Option<u16> {
        // SAFETY: The device is valid.
        Some(unsafe { bindings::softib_vlan_id(self.as_raw()) }).filter(|&id| id != NO_VLAN)
    }

    /// Whether `upper` is this device, or is stacked on it as a VLAN, a macvlan or a bond is.
    pub(crate) fn carries(&self, upper: &Self, _rcu: &rcu::Guard) -> bool {
        self.is(upper)
            // SAFETY: Both devices are valid, and we are an RCU reader.
            || unsafe { bindings::netdev_has_upper_dev_all_rcu(self.as_raw(), upper.as_raw()) }
    }

    /// The device of the same namespace that has `address`.
    pub(crate) fn holder_of<'a>(&self, address: &Gid, rcu: &'a rcu::Guard) -> Option<&'a Self> {
        let net = self.namespace(rcu)?;
        // A link-local address means something only on its own link.
        let only = match address.is_unicast_link_local() {
            true => self.as_raw(),
            false => core::ptr::null_mut(),
        };
        // SAFETY: The namespace is usable under `rcu`, which keeps the device that is found allocated.
        unsafe {
            Self::from_nullable(match Network::of(address) {
                Network::Ipv4 => bindings::__ip_dev_find(net, ipv4(address), false),
                Network::Ipv6 => bindings::softib_ip6_dev_find(net, &ipv6(address), only),
            })
        }
    }

    /// Its namespace, while it is registered. A namespace is dismantled only a grace period after its devices
    /// have left, so it can be used until the guard is dropped.
    pub(in crate::sys) fn namespace(&self, _rcu: &rcu::Guard) -> Option<*mut bindings::net> {
        // SAFETY: The device is valid, and we are an RCU reader.
        unsafe {
            bindings::softib_dev_is_registered(self.as_raw())
                .then(|| bindings::softib_dev_net_rcu(self.as_raw()))
        }
    }
}

impl HeldNetDevice {
    /// Whether the device is still registered, in the namespace where we took hold of it.
    pub(crate) fn is_home(&self) -> bool {
        self.home.is_some() && self.namespace(&rcu::read_lock()) == self.home
    }
}

impl Deref for HeldNetDevice {
    type Target = NetDevice;

    fn deref(&self) -> &NetDevice {
        // SAFETY: By the invariant, we keep it allocated.
        unsafe { self.device.as_ref() }
    }
}

impl Drop for HeldNetDevice {
    fn drop(&mut self) {
        // SAFETY: By the invariant, we own a reference.
        unsafe { bindings::softib_dev_put(self.as_raw()) };
    }
}
