// SPDX-License-Identifier: GPL-2.0

//! Protection domains (PDs), memory regions (MRs) and memory windows (MWs).

use core::{mem::MaybeUninit, ops::Deref};

use kernel::{c_str, error::to_result, prelude::*};

use super::{
    device,
    object::Object,
    refusal::{attempt, client, verb},
    Argument, Caller, Driver, MemoryRegion, Numbered, Objection, Subject,
};
use crate::sys::{
    bindings,
    region::{PageIn, Region},
};

/// The access flags that grant no access: ODP, the hugetlb hint and the optional range.
const OTHER_FLAGS: u32 =
    bindings::IB_ACCESS_ON_DEMAND | bindings::IB_ACCESS_HUGETLB | bindings::IB_ACCESS_OPTIONAL;

pub(super) type PdObject<D> = Object<bindings::ib_pd, PdState<D>>;

/// The driver's PD, with padding for the sake of cgroup accounting.
///
/// The core charges its `ib_pd` and `ib_uobject` to no cgroup, and they are most of a PD's memory.
/// Padding of their size makes the limit of the owner's cgroup bound them too.
pub(super) struct PdState<D: Driver> {
    pd: D::Pd,
    _charge: MaybeUninit<(bindings::ib_pd, bindings::ib_uobject)>,
}

impl<D: Driver> Deref for PdState<D> {
    type Target = D::Pd;

    fn deref(&self) -> &D::Pd {
        &self.pd
    }
}

pub(super) type MwObject<D> = Object<bindings::ib_mw, <D as Driver>::Mw>;

/// The type of an MW: `enum ib_mw_type`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MwType {
    /// Any QP of the MW's PD may use the MW, which can be bound again at any time.
    Type1,
    /// Only the QP that bound the MW may use it, until it is invalidated.
    Type2,
}

/// A `struct ib_mr` and the driver's MR. Unlike other objects, an MR is allocated by the driver.
#[repr(C)]
struct MrObject<D: Driver> {
    raw: MaybeUninit<bindings::ib_mr>,
    mr: D::Mr,
    /// The region whose page list is being built. Valid only during `map_mr_sg`.
    listing: *mut Region,
}

impl<D: Driver> MrObject<D> {
    /// Hands a new MR over to the core, with its key as both lkey and rkey.
    fn publish(mr: D::Mr) -> Result<*mut bindings::ib_mr, D::Refusal> {
        let key = mr.number();
        let object = Self {
            raw: MaybeUninit::zeroed(),
            mr,
            listing: core::ptr::null_mut(),
        };
        let object =
            KBox::new(object, GFP_KERNEL_ACCOUNT).map_err(|_| Objection::Failed(ENOMEM))?;
        let raw = KBox::into_raw(object).cast::<bindings::ib_mr>();
        // SAFETY: The new object starts with a zeroed `ib_mr`, which nobody else has seen.
        unsafe { ((*raw).lkey, (*raw).rkey) = (key, key) };
        Ok(raw)
    }
}

/// Returns the driver of a PD, and its state of the PD.
///
/// # Safety
///
/// `raw` is a PD of a device of `D`, and is not destroyed during `'a`.
pub(super) unsafe fn parts<'a, D: Driver>(raw: *mut bindings::ib_pd) -> (&'a D, &'a D::Pd) {
    // SAFETY: By the safety requirements the PD is alive.
    let (device, state) = unsafe { ((*raw).device, PdObject::<D>::state(raw)) };
    // SAFETY: A PD keeps its device alive.
    (unsafe { device::driver::<D>(device) }, state)
}

/// # Safety
///
/// Only the RDMA core may call this, as `alloc_pd` of a device of `D`.
pub(super) unsafe extern "C" fn create_pd<D: Driver>(
    raw: *mut bindings::ib_pd,
    data: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the PD's device.
    let driver = unsafe { &**device::driver::<D>((*raw).device) };
    let caller = match data.is_null() {
        // SAFETY: The core has named the PD's creator before this verb.
        true => Caller::Kernel(unsafe { client(&raw const (*raw).res) }),
        false => Caller::User,
    };
    verb(driver, c_str!("alloc_pd"), Subject::Caller(caller), || {
        let state = PdState {
            pd: driver.create_pd(caller)?,
            _charge: MaybeUninit::uninit(),
        };
        // SAFETY: This is the PD's create verb, and the core has allocated `size_ib_pd` bytes.
        Ok(unsafe { PdObject::<D>::attach(raw, state, GFP_KERNEL_ACCOUNT) }?)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as `dealloc_pd` of a device of `D`.
pub(super) unsafe extern "C" fn destroy_pd<D: Driver>(
    raw: *mut bindings::ib_pd,
    _data: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: `create_pd` attached the state, and this is the PD's destroy verb.
    unsafe { PdObject::<D>::detach(raw) }
}

/// Checks the access `flags` and creates an MR of the memory that `region` returns.
///
/// # Safety
///
/// `pd` is a live PD of a device of `D`.
unsafe fn create_mr<D: Driver>(
    pd: *mut bindings::ib_pd,
    start: u64,
    len: u64,
    flags: c_int,
    region: impl FnOnce() -> Result<Region, Objection>,
) -> *mut bindings::ib_mr {
    // SAFETY: By the safety requirements `pd` is a live PD of a device of `D`.
    let (driver, pd) = unsafe { parts::<D>(pd) };
    let created = attempt(driver, c_str!("reg_mr"), Subject::Pd(pd), || {
        let access = flags as u32 & !OTHER_FLAGS;
        Argument::Access.reject(access & !D::MR_ACCESS)?;
        let region = region()?;
        if access & bindings::IB_ACCESS_FLUSH_PERSISTENT != 0 && !region.is_persistent() {
            Err(Objection::Invalid(Argument::Access, access.into()))?;
        }
        MrObject::<D>::publish(driver.create_mr(pd, region, start, len, access)?)
    });
    created.unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// Only the RDMA core may call this, as `get_dma_mr` of a device of `D`.
pub(super) unsafe extern "C" fn create_dma_mr<D: Driver>(
    pd: *mut bindings::ib_pd,
    flags: c_int,
) -> *mut bindings::ib_mr {
    // SAFETY: The PD is alive, and only kernel clients can reach this verb.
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
    let region = || {
        let access = flags as u32;
        if !dma_handle.is_null() {
            return Err(Objection::Unsupported(Argument::MrType, 0));
        }
        if start.checked_add(len).is_none() {
            return Err(Objection::Above(Argument::Iova, start, !len));
        }
        // SAFETY: The PD is alive, and so is its device.
        let region = unsafe { Region::user((*pd).device, address, len, flags) };
        region.map_err(|error| Objection::CannotPin {
            address,
            len,
            access,
            error,
        })
    };
    // SAFETY: The PD is alive.
    unsafe { create_mr::<D>(pd, start, len, flags, region) }
}

/// # Safety
///
/// Only the RDMA core may call this, as `advise_mr` of a device of `D`.
pub(super) unsafe extern "C" fn advise<D: Driver>(
    pd: *mut bindings::ib_pd,
    advice: bindings::ib_uverbs_advise_mr_advice,
    flags: u32,
    list: *mut bindings::ib_sge,
    count: u32,
    _bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The PD is alive.
    let (driver, pd) = unsafe { parts::<D>(pd) };
    let len = (count as usize).saturating_mul(size_of::<bindings::ib_sge>());
    // SAFETY: `list` is the kernel's own copy of `count` SGEs.
    let list = unsafe { core::slice::from_raw_parts(list.cast(), len) };
    let wait = flags & bindings::IB_UVERBS_ADVISE_MR_FLAG_FLUSH != 0;
    verb(driver, c_str!("advise_mr"), Subject::Pd(pd), || {
        let how = match advice {
            bindings::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH => PageIn::ForReading,
            bindings::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE => PageIn::ForWriting,
            bindings::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT => PageIn::IfMapped,
            _ => Err(Objection::Unsupported(Argument::Advice, advice.into()))?,
        };
        driver.prefetch(pd, list, how, wait)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as `dereg_mr` of a device of `D`.
pub(super) unsafe extern "C" fn destroy_mr<D: Driver>(
    raw: *mut bindings::ib_mr,
    _data: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: Every MR of this device is the first field of an `MrObject`. The core has set its PD,
    // which outlives it.
    let ((driver, pd), mr) = unsafe { (parts::<D>((*raw).pd), &(*raw.cast::<MrObject<D>>()).mr) };
    let result = verb(driver, c_str!("dereg_mr"), Subject::Pd(pd), || {
        driver.release_mr(pd, mr)
    });
    if result == 0 {
        // SAFETY: `raw` is the box that `publish` gave up, and the core is done with it.
        drop(unsafe { KBox::from_raw(raw.cast::<MrObject<D>>()) });
    }
    result
}

/// # Safety
///
/// Only the RDMA core may call this, as `alloc_mr` of a device of `D`.
pub(super) unsafe extern "C" fn create_fast_mr<D: Driver>(
    pd: *mut bindings::ib_pd,
    kind: bindings::ib_mr_type,
    pages: u32,
) -> *mut bindings::ib_mr {
    // SAFETY: The PD is alive.
    let (driver, pd) = unsafe { parts::<D>(pd) };
    let created = attempt(driver, c_str!("alloc_mr"), Subject::Pd(pd), || {
        if kind != bindings::IB_MR_TYPE_MEM_REG {
            Err(Objection::Invalid(Argument::MrType, kind.into()))?;
        }
        Argument::MaxNumSg.at_most(pages, driver.attributes().fast_reg_pages)?;
        let region = Region::for_fast_reg(pages as usize).map_err(Objection::Failed)?;
        MrObject::<D>::publish(driver.create_fast_mr(pd, region)?)
    });
    created.unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// Only the RDMA core may call this, as `map_mr_sg` of a device of `D`.
pub(super) unsafe extern "C" fn map_mr<D: Driver>(
    raw: *mut bindings::ib_mr,
    list: *mut bindings::scatterlist,
    entries: c_int,
    offset: *mut c_uint,
) -> c_int {
    /// # Safety
    ///
    /// Only `ib_sg_to_pages` may call this, from `map_mr`.
    unsafe extern "C" fn add_page<D: Driver>(raw: *mut bindings::ib_mr, address: u64) -> c_int {
        // SAFETY: `listing` is set while `ib_sg_to_pages` runs, and `address` comes from a kernel
        // client's scatterlist.
        let listed = unsafe { (*(*raw.cast::<MrObject<D>>()).listing).list_page(address) };
        listed.map_or_else(Error::to_errno, |()| 0)
    }

    let object = raw.cast::<MrObject<D>>();
    // SAFETY: Only its client uses the MR during the verb, and the core has set its page size.
    // `list` has `entries` mapped entries, and `offset` is null or valid.
    let map = |region: &mut Region| unsafe {
        let start = bindings::sg_dma_address(list)
            .wrapping_add(offset.as_ref().map_or(0, |&offset| offset.into()));
        region.start_list((*raw).page_size, start)?;
        (*object).listing = region;
        let mapped = bindings::ib_sg_to_pages(raw, list, entries, offset, Some(add_page::<D>));
        to_result(mapped).map(|()| mapped)
    };
    // SAFETY: Every MR of this device is the first field of an `MrObject`. The core has set its PD,
    // which outlives it.
    let ((driver, pd), mr) = unsafe { (parts::<D>((*raw).pd), &(*object).mr) };
    let mapped = attempt(driver, c_str!("map_mr_sg"), Subject::Pd(pd), || {
        if entries <= 0 {
            Err(Objection::Invalid(Argument::NumSge, entries as u64))?;
        }
        Ok(mr.remap(map).map_err(Objection::Failed)?)
    });
    mapped.unwrap_or_else(Error::to_errno)
}

/// # Safety
///
/// Only the RDMA core may call this, as `alloc_mw` of a device of `D`.
pub(super) unsafe extern "C" fn create_mw<D: Driver>(
    raw: *mut bindings::ib_mw,
    _data: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core has set the MW's type and its PD.
    let ((driver, pd), kind) = unsafe { (parts::<D>((*raw).pd), (*raw).type_) };
    verb(driver, c_str!("alloc_mw"), Subject::Pd(pd), || {
        let kind = match kind {
            bindings::IB_MW_TYPE_1 => MwType::Type1,
            _ => MwType::Type2,
        };
        let mw = driver.create_mw(pd, kind)?;
        // SAFETY: This is the MW's create verb, and the core has allocated `size_ib_mw` bytes.
        Ok(unsafe {
            (*raw).rkey = mw.number();
            MwObject::<D>::attach(raw, mw, GFP_KERNEL_ACCOUNT)
        }?)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as `dealloc_mw` of a device of `D`.
pub(super) unsafe extern "C" fn destroy_mw<D: Driver>(raw: *mut bindings::ib_mw) -> c_int {
    // SAFETY: `create_mw` attached the state, and this is the MW's destroy verb.
    unsafe { MwObject::<D>::detach(raw) }
}
