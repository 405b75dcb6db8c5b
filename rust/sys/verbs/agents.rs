// SPDX-License-Identifier: GPL-2.0

//! `process_mad`, and protection against races in the teardown of the core's MAD service.
//!
//! The core handles received MADs in the work item of a CQ. On teardown it frees first the agents
//! through which that work replies, and then the QPs to which it posts, without waiting for the
//! work. So we flush the work before each of the two, once no new handler can get that far.

use core::{marker::PhantomData, ptr};

use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Full, Relaxed, Release},
};

use super::{
    device::{self, State},
    Driver, LinkType,
};
use crate::sys::{
    bindings,
    compat::{atomic_null, AtomicBool, AtomicPtr, EOPNOTSUPP},
};

/// The bytes of a `struct ib_mad`.
pub(crate) type Mad = [u8; size_of::<bindings::ib_mad>()];

/// What a driver has done with a MAD: `enum ib_mad_result`.
pub(crate) enum MadResult {
    /// The MAD has been turned into its response.
    Reply,
    /// The MAD gets no response.
    Consumed,
    /// The core is to pass the MAD on to its agents.
    NotConsumed,
}

/// The state with which a device guards the teardown of its MAD service.
///
/// # Invariants
///
/// Each of `queues` is null, or points to a CQ that is polled by a work item and whose port's MAD
/// service still exists.
pub(super) struct Agents {
    may_answer: AtomicBool,
    /// The receive CQ of each port's QP1 (GSI).
    queues: KVec<AtomicPtr<bindings::ib_cq>>,
}

impl Agents {
    pub(super) fn new(ports: u8) -> Result<Self> {
        let mut queues = KVec::new();
        for _ in 0..ports {
            queues.push(atomic_null(), GFP_KERNEL)?;
        }
        Ok(Self {
            may_answer: AtomicBool::new(true),
            queues,
        })
    }

    /// Records the receive CQ of a new QP, if that QP is a port's QP1 (GSI).
    ///
    /// # Safety
    ///
    /// `init` belongs to a QP of this device that has been created. The caller must call
    /// [`Self::forget`] when that QP is destroyed.
    pub(super) unsafe fn note(&self, init: &bindings::ib_qp_init_attr) {
        // SAFETY: A live QP keeps its receive CQ alive.
        let context = unsafe { (*init.recv_cq).poll_ctx };
        if let (bindings::IB_QPT_GSI, bindings::IB_POLL_UNBOUND_WORKQUEUE, Some(queue)) = (
            init.qp_type,
            context,
            self.queues.get((init.port_num as usize).wrapping_sub(1)),
        ) {
            // INVARIANT: The CQ outlives its QP, and `forget` clears the pointer before the QP is
            // destroyed.
            queue.store(init.recv_cq, Release);
        }
    }

    /// If `qp` is a port's QP1, waits for the MAD handlers that may still post to QP0 or QP1.
    ///
    /// The core destroys QP1 first, and its own check stops later handlers.
    ///
    /// # Safety
    ///
    /// `qp` is a QP of this device, and the caller is its destroy verb.
    pub(super) unsafe fn forget(&self, qp: *const bindings::ib_qp) {
        // SAFETY: `qp` is alive, and both fields are set when it is created.
        let (kind, receives) = unsafe { ((*qp).qp_type, (*qp).recv_cq) };
        let is_own =
            |queue: &&AtomicPtr<_>| kind == bindings::IB_QPT_GSI && queue.load(Relaxed) == receives;
        if let Some(queue) = self.queues.iter().find(is_own) {
            Self::flush(queue);
            queue.store(ptr::null_mut(), Release);
        }
    }

    /// Waits for the polling work of `queue`, which must be one of `queues`.
    fn flush(queue: &AtomicPtr<bindings::ib_cq>) {
        let queue = queue.load(Acquire);
        if !queue.is_null() {
            // SAFETY: By the invariant the CQ is polled by this work item. The CQ cannot be freed
            // meanwhile: the core removes a device's clients one by one, and we are called from the
            // removal of either its MAD client or our client.
            unsafe { bindings::flush_work((&raw mut (*queue).__bindgen_anon_1.work).cast()) };
        }
    }
}

/// Our `struct ib_client` for the devices of `T`.
///
/// Clients are removed in reverse order of registration, so this one goes before the core's own,
/// whatever unregisters the device or moves it to another namespace.
pub(super) struct Client<T>(PhantomData<T>);

impl<T: LinkType> Client<T> {
    pub(super) fn describe() -> bindings::ib_client {
        bindings::ib_client {
            name: T::NAME.as_char_ptr(),
            add: Some(Self::add),
            remove: Some(Self::remove),
            rename: Some(Self::rename),
            // SAFETY: Zeros are valid for the other fields, which `ib_register_client` initialises.
            ..unsafe { core::mem::zeroed() }
        }
    }

    /// # Safety
    ///
    /// Only the RDMA core may call this, as `add`.
    unsafe extern "C" fn add(raw: *mut bindings::ib_device) -> c_int {
        // SAFETY: The core holds the device.
        if !T::slot().has_operations(unsafe { (*raw).link_ops }) {
            return EOPNOTSUPP.to_errno();
        }
        // SAFETY: Only devices of `T` have its `link_ops`, so the driver is a `T::Driver`.
        let State { driver, agents, .. } = unsafe { device::state::<T::Driver>(raw) };
        agents.may_answer.store(true, Relaxed);
        driver.set_enabled(true);
        0
    }

    /// # Safety
    ///
    /// Only the RDMA core may call this, as `remove`.
    unsafe extern "C" fn remove(raw: *mut bindings::ib_device, _data: *mut c_void) {
        // SAFETY: The core holds the device, which `add` has accepted.
        let State { driver, agents, .. } = unsafe { device::state::<T::Driver>(raw) };
        driver.set_enabled(false);
        agents.may_answer.xchg(false, Full);
        agents.queues.iter().for_each(Agents::flush);
    }

    /// # Safety
    ///
    /// Only the RDMA core may call this, as `rename`.
    unsafe extern "C" fn rename(raw: *mut bindings::ib_device, _data: *mut c_void) {
        // SAFETY: The core holds the device, which `add` has accepted.
        unsafe { device::driver::<T::Driver>(raw) }.renamed();
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as `process_mad` of a device of `D`.
pub(super) unsafe extern "C" fn process_mad<D: Driver>(
    raw: *mut bindings::ib_device,
    _flags: c_int,
    port: u32,
    _completion: *const bindings::ib_wc,
    _grh: *const bindings::ib_grh,
    request: *const bindings::ib_mad,
    response: *mut bindings::ib_mad,
    _response_len: *mut usize,
    _pkey_index: *mut u16,
) -> c_int {
    // SAFETY: The device is alive.
    let State { driver, agents, .. } = unsafe { device::state::<D>(raw) };
    // SAFETY: `request` points to a whole MAD.
    let mut mad = unsafe { request.cast::<Mad>().read() };
    // The core replies to a Get or a Set itself if none of its agents takes it.
    let [_, _, _, method, ..] = mad;
    let needs_answer = matches!(
        method.into(),
        bindings::IB_MGMT_METHOD_GET | bindings::IB_MGMT_METHOD_SET
    );
    let result = match driver.process_mad(port as u8, &mut mad) {
        MadResult::Reply if !agents.may_answer.load(Relaxed) => bindings::IB_MAD_RESULT_CONSUMED,
        MadResult::NotConsumed if needs_answer && !agents.may_answer.load(Relaxed) => {
            bindings::IB_MAD_RESULT_CONSUMED
        }
        MadResult::Reply => {
            // SAFETY: `response` has room for a whole MAD, and is ours to write.
            unsafe { response.cast::<Mad>().write(mad) };
            bindings::IB_MAD_RESULT_REPLY
        }
        MadResult::Consumed => bindings::IB_MAD_RESULT_CONSUMED,
        MadResult::NotConsumed => 0,
    };
    (bindings::IB_MAD_RESULT_SUCCESS | result) as c_int
}
