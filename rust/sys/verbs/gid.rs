// SPDX-License-Identifier: GPL-2.0

//! The GID table of a RoCE port, which the core fills with the addresses of netdevs.

use core::{mem::ManuallyDrop, ptr};

use kernel::{
    error::{from_err_ptr, from_result, to_result},
    prelude::*,
};

use super::{
    device::{self, PORT},
    Driver,
};
use crate::sys::{
    bindings,
    net::{NetDevice, NO_VLAN},
};

/// A GID: `union ib_gid`.
pub(crate) type Gid = core::net::Ipv6Addr;

/// An entry of a RoCE port's GID table, from `struct ib_gid_attr`.
pub(crate) struct GidEntry {
    /// The VLAN ID that a work completion must carry for the core to find this entry again.
    pub(crate) vlan: Option<u16>,
}

/// Looks up the RoCEv2 entry for `gid`, only among the addresses of `netdev` if that is given.
///
/// # Safety
///
/// `device` is registered.
pub(super) unsafe fn find(
    device: *mut bindings::ib_device,
    gid: &Gid,
    netdev: Option<&NetDevice>,
) -> Option<GidEntry> {
    let gid = bindings::ib_gid {
        raw: ManuallyDrop::new(gid.octets()),
    };
    let netdev = netdev.map_or(ptr::null_mut(), NetDevice::as_raw);
    let mut vlan = NO_VLAN;
    // SAFETY: A registered device has its GID table. We put the reference that the lookup takes on
    // the entry.
    let read = unsafe {
        let kind = bindings::IB_GID_TYPE_ROCE_UDP_ENCAP;
        let entry = bindings::rdma_find_gid_by_port(device, &gid, kind, PORT, netdev);
        let entry = from_err_ptr(entry.cast_mut()).ok()?;
        let read = bindings::rdma_read_gid_l2_fields(entry, &mut vlan, ptr::null_mut());
        bindings::rdma_put_gid_attr(entry);
        read
    };
    to_result(read).ok()?;
    Some(GidEntry {
        vlan: (vlan != NO_VLAN).then_some(vlan),
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as `add_gid` of a device of `D`.
pub(super) unsafe extern "C" fn add<D: Driver>(
    entry: *const bindings::ib_gid_attr,
    context: *mut *mut c_void,
) -> c_int {
    from_result(|| {
        // SAFETY: The entry is new, and holds its device.
        let driver = unsafe { device::driver::<D>((*entry).device) };
        // SAFETY: A new entry holds its netdev too, which is not null.
        let netdev = unsafe { NetDevice::from_raw((*entry).ndev) };
        let state = KBox::new(driver.add_gid(netdev)?, GFP_KERNEL)?;
        // SAFETY: `context` is ours to write.
        unsafe { context.write(KBox::into_raw(state).cast()) };
        Ok(0)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as `del_gid` of a device of `D`.
pub(super) unsafe extern "C" fn delete<D: Driver>(
    _entry: *const bindings::ib_gid_attr,
    context: *mut *mut c_void,
) -> c_int {
    // SAFETY: `add` left the box in `context`, and the core deletes an entry only once.
    drop(unsafe { KBox::<D::Gid>::from_raw(context.replace(ptr::null_mut()).cast()) });
    0
}
