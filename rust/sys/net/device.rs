// SPDX-License-Identifier: GPL-2.0

//! Network devices.

use core::{ops::Deref, ptr::NonNull};

use kernel::{sync::rcu, types::Opaque};

use crate::sys::bindings;

const NO_VLAN: u16 = 0xffff;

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
    home: *mut bindings::net,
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

    pub(crate) fn is_running(&self) -> bool {
        // SAFETY: The device is valid.
        unsafe { bindings::softib_netif_running(self.as_raw()) }
    }

    pub(crate) fn has_carrier(&self) -> bool {
        // SAFETY: The device is valid.
        unsafe { bindings::softib_netif_carrier_ok(self.as_raw()) }
    }

    /// Its tag, if it is a VLAN device.
    pub(crate) fn vlan(&self) -> Option<u16> {
        // SAFETY: The device is valid.
        Some(unsafe { bindings::softib_vlan_id(self.as_raw()) }).filter(|&id| id != NO_VLAN)
    }

    /// Whether `upper` is stacked on this device, as a VLAN, a macvlan or a bond is.
    pub(crate) fn is_below(&self, upper: &Self, _rcu: &rcu::Guard) -> bool {
        // SAFETY: Both devices are valid, and we are an RCU reader.
        unsafe { bindings::netdev_has_upper_dev_all_rcu(self.as_raw(), upper.as_raw()) }
    }

    pub(super) fn namespace(&self, _rcu: &rcu::Guard) -> *mut bindings::net {
        // SAFETY: The device is valid, and we are an RCU reader.
        unsafe { bindings::softib_dev_net_rcu(self.as_raw()) }
    }
}

impl HeldNetDevice {
    /// Whether the device is still registered, in the namespace where we took hold of it.
    pub(crate) fn is_home(&self) -> bool {
        self.home(&rcu::read_lock()).is_some()
    }

    /// Whether `other` is in the namespace where we took hold of this device.
    pub(crate) fn is_neighbour(&self, other: &NetDevice) -> bool {
        other.namespace(&rcu::read_lock()) == self.home
    }

    /// That namespace, if the device is still in it. A namespace is dismantled only a grace period
    /// after its devices have left, so it can be used until the guard is dropped.
    pub(super) fn home(&self, rcu: &rcu::Guard) -> Option<*mut bindings::net> {
        // SAFETY: The device is valid.
        let registered = unsafe { bindings::softib_dev_is_registered(self.as_raw()) };
        Some(self.namespace(rcu)).filter(|&net| registered && net == self.home)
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
