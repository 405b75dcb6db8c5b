// SPDX-License-Identifier: GPL-2.0

//! Protection domains and memory regions.

use core::mem::MaybeUninit;

use kernel::{error::from_result, prelude::*};

use super::{device, object::Object, Driver, Numbered};
use crate::{
    proto::transport::Access,
    sys::{bindings, region::Region},
};

/// Flags that need nothing of us: a hint, a right that only windows would use, and the optional ones.
const HARMLESS_FLAGS: u32 =
    bindings::IB_ACCESS_HUGETLB | bindings::IB_ACCESS_MW_BIND | bindings::IB_ACCESS_OPTIONAL;

pub(super) type PdObject<D> = Object<bindings::ib_pd, <D as Driver>::Pd>;

/// Unlike its other objects, the core has the driver allocate a region.
#[repr(C)]
struct MrObject<D: Driver> {
    raw: MaybeUninit<bindings::ib_mr>,
    mr: D::Mr,
}

/// # Safety
///
/// Only the RDMA core may call this, as `alloc_pd` of a device of `D`.
pub(super) unsafe extern "C" fn create_pd<D: Driver>(
    raw: *mut bindings::ib_pd,
    _data: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: This is the create verb, and the core has allocated our size and set the device.
    from_result(|| unsafe {
        PdObject::<D>::attach(
            raw,
            device::driver::<D>((*raw).device).create_pd(),
            GFP_KERNEL_ACCOUNT,
        )
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as `dealloc_pd` of a device of `D`.
pub(super) unsafe extern "C" fn destroy_pd<D: Driver>(
    raw: *mut bindings::ib_pd,
    _data: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: This is the destroy verb.
    unsafe { PdObject::<D>::detach(raw) }
}

/// # Safety
///
/// `pd` is a live protection domain of a device of `D`.
unsafe fn create_mr<D: Driver>(
    pd: *mut bindings::ib_pd,
    start: u64,
    len: u64,
    flags: c_int,
    region: impl FnOnce() -> Result<Region>,
) -> *mut bindings::ib_mr {
    // SAFETY: As the caller promises.
    let (driver, pd) = unsafe { (device::driver::<D>((*pd).device), PdObject::<D>::state(pd)) };
    let create = || {
        let access = Access::from_flags(flags as u32);
        if flags as u32 & !(access.flags() | HARMLESS_FLAGS) != 0 {
            return Err(EOPNOTSUPP);
        }
        let mr = driver.create_mr(pd, region()?, start, len, access)?;
        let key = mr.number();
        let object = KBox::new(
            MrObject::<D> {
                raw: MaybeUninit::zeroed(),
                mr,
            },
            GFP_KERNEL_ACCOUNT,
        )?;
        let raw = KBox::into_raw(object).cast::<bindings::ib_mr>();
        // SAFETY: The new object starts with a zeroed `ib_mr`, which nobody else has seen.
        unsafe { ((*raw).lkey, (*raw).rkey) = (key, key) };
        Ok(raw)
    };
    create().unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// Only the RDMA core may call this, as `get_dma_mr` of a device of `D`.
pub(super) unsafe extern "C" fn create_dma_mr<D: Driver>(
    pd: *mut bindings::ib_pd,
    flags: c_int,
) -> *mut bindings::ib_mr {
    // SAFETY: The domain is alive, and only kernel clients can reach this verb.
    unsafe { create_mr::<D>(pd, 0, u64::MAX, flags, || Ok(Region::kernel())) }
}

/// # Safety
///
/// Only the RDMA core may call this, as `reg_user_mr` of a device of `D`.
pub(super) unsafe extern "C" fn create_user_mr<D: Driver>(
    pd: *mut bindings::ib_pd,
    address: u64,
    len: u64,
    start: u64,
    flags: c_int,
    dma_handle: *mut bindings::ib_dmah,
    _data: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    if !dma_handle.is_null() {
        return EOPNOTSUPP.to_ptr();
    }
    if start.checked_add(len).is_none() {
        return EINVAL.to_ptr();
    }
    // SAFETY: The domain is alive. The region goes with its `Mr`, and so before the device.
    unsafe {
        create_mr::<D>(pd, start, len, flags, || {
            Region::pin((*pd).device, address, len, flags)
        })
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as `dereg_mr` of a device of `D`.
pub(super) unsafe extern "C" fn destroy_mr<D: Driver>(
    raw: *mut bindings::ib_mr,
    _data: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The region starts a box that `create_mr` gave up, and the core is done with it.
    drop(unsafe { KBox::from_raw(raw.cast::<MrObject<D>>()) });
    0
}
