// SPDX-License-Identifier: GPL-2.0

//! Naming a network device without holding it, as a connection must that may outlive the device.

use kernel::sync::rcu;

use super::{listener::Namespace, NetDevice};
use crate::sys::{bindings, owner::Handle};

/// Tells a network namespace from others. Unlike its address, the number is not reused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct NamespaceId(u32);

/// Tells a network device from those of all namespaces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct InterfaceId {
    pub(crate) namespace: NamespaceId,
    pub(super) index: i32,
}

/// A network device that may have gone since.
#[derive(Clone)]
pub(crate) struct Interface {
    pub(super) namespace: Handle<Namespace>,
    id: InterfaceId,
}

impl NamespaceId {
    /// # Safety
    ///
    /// `net` is allocated.
    pub(super) unsafe fn of(net: *mut bindings::net) -> Self {
        // SAFETY: As the caller promises.
        Self(unsafe { bindings::softib_net_cookie(net) } as u32)
    }
}

impl InterfaceId {
    /// The id as a number, which is never zero.
    pub(crate) fn to_bits(self) -> u64 {
        (u64::from(self.namespace.0) << 32) | u64::from(self.index as u32)
    }
}

impl Interface {
    pub(super) fn new(namespace: Handle<Namespace>, id: InterfaceId) -> Self {
        Self { namespace, id }
    }

    pub(crate) fn id(&self) -> InterfaceId {
        self.id
    }
}

impl Namespace {
    /// The device with that index. While there is one, all of the namespace can be used under `rcu`: it is
    /// dismantled only a grace period after its last device has left.
    #[inline]
    pub(super) fn netdev<'a>(&self, index: i32, _rcu: &'a rcu::Guard) -> Option<&'a NetDevice> {
        // SAFETY: The namespace's list of devices outlasts our part of it, and we are an RCU reader, which
        // keeps a listed device allocated.
        unsafe { NetDevice::from_nullable(bindings::dev_get_by_index_rcu(self.net, index)) }
    }
}
