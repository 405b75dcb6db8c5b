// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues (SRQs).

use kernel::{c_str, prelude::*, sync::Mutex};

use super::{
    memory::parts,
    object::Object,
    refusal::verb,
    upcall::{Dispatcher, Target},
    user::MmapEntries,
    Argument, Driver, Objection, SharedReceiveQueue, Subject, UserCall,
};
use crate::sys::{bindings, owner::Owner};

/// The attributes of an SRQ. An event is raised when fewer than `srq_limit` receive WQEs are left.
pub(crate) type SrqAttr = bindings::ib_srq_attr;

pub(super) struct SrqState<D: Driver> {
    pub(super) srq: D::Srq,
    _dispatcher: Owner<Dispatcher>,
    mmap_entries: Pin<KBox<Mutex<MmapEntries>>>,
}

pub(super) type SrqObject<D> = Object<bindings::ib_srq, SrqState<D>>;

/// # Safety
///
/// Only the RDMA core may call this, as `create_srq` of a device of `D`.
pub(super) unsafe extern "C" fn create<D: Driver>(
    raw: *mut bindings::ib_srq,
    init: *mut bindings::ib_srq_init_attr,
    data: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes a new SRQ with its device and PD set, and attributes that are ours
    // during the verb.
    let ((driver, pd), init, mut user) =
        unsafe { (parts::<D>((*raw).pd), &mut *init, UserCall::new(data)) };
    verb(driver, c_str!("create_srq"), Subject::Pd(pd), || {
        let kind = init.srq_type;
        if kind != bindings::IB_SRQT_BASIC {
            Err(Objection::Unsupported(Argument::SrqType, kind.into()))?;
        }
        // Only `modify_srq` arms the limit.
        init.attr.srq_limit = 0;
        // SAFETY: `dispatcher` is dropped in this verb or in `destroy_srq`, while the SRQ is still
        // allocated.
        let (dispatcher, upcalls) = unsafe { Dispatcher::new(Target::Srq(raw), None) }?;
        let srq = driver.create_srq(pd, init.attr, upcalls, user.as_mut())?;
        init.attr = srq.query_attr();
        let state = SrqState {
            srq,
            _dispatcher: dispatcher,
            mmap_entries: UserCall::into_resizable_mmap_entries(user)?,
        };
        // SAFETY: This is the SRQ's create verb, and the core has allocated `size_ib_srq` bytes.
        Ok(unsafe { SrqObject::<D>::attach(raw, state, GFP_KERNEL_ACCOUNT) }?)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as `modify_srq` of a device of `D`.
pub(super) unsafe extern "C" fn modify<D: Driver>(
    raw: *mut bindings::ib_srq,
    attributes: *mut bindings::ib_srq_attr,
    mask: bindings::ib_srq_attr_mask,
    data: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The SRQ is alive, and so is its PD.
    let ((driver, pd), state) = unsafe { (parts::<D>((*raw).pd), SrqObject::<D>::state(raw)) };
    // SAFETY: `attributes` is valid during the verb, and `data` is null or this verb's user data.
    let (attributes, user) = unsafe { (&*attributes, UserCall::new(data)) };
    let depth = (mask & bindings::IB_SRQ_MAX_WR != 0).then_some(attributes.max_wr);
    let limit = (mask & bindings::IB_SRQ_LIMIT != 0).then_some(attributes.srq_limit);
    verb(driver, c_str!("modify_srq"), Subject::Pd(pd), || {
        if mask & !(bindings::IB_SRQ_MAX_WR | bindings::IB_SRQ_LIMIT) != 0 {
            Err(Objection::Invalid(Argument::AttrMask, mask.into()))?;
        }
        UserCall::resize(user, &state.mmap_entries, |user| {
            state.srq.modify(depth, limit, user)
        })
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as `query_srq` of a device of `D`.
pub(super) unsafe extern "C" fn query<D: Driver>(
    raw: *mut bindings::ib_srq,
    attributes: *mut bindings::ib_srq_attr,
) -> c_int {
    // SAFETY: The SRQ is alive, and `attributes` is ours to write.
    unsafe { attributes.write(SrqObject::<D>::state(raw).srq.query_attr()) };
    0
}

/// # Safety
///
/// Only the RDMA core may call this, as `destroy_srq` of a device of `D`.
pub(super) unsafe extern "C" fn destroy<D: Driver>(
    raw: *mut bindings::ib_srq,
    _data: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: `create` attached the state, and this is the SRQ's destroy verb.
    unsafe { SrqObject::<D>::detach(raw) }
}
