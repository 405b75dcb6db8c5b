// SPDX-License-Identifier: GPL-2.0

//! Completion queues (CQs).

use core::mem::{ManuallyDrop, MaybeUninit};

use kernel::{c_str, prelude::*, sync::Mutex};

use super::{
    device,
    object::Object,
    refusal::verb,
    upcall::{Dispatcher, Target},
    user::MmapEntries,
    Argument, Caller, CompletionQueue, Driver, Objection, Subject, Upcalls, UserCall,
};
use crate::sys::{bindings, compat::CqSize, net::Family, owner::Owner, plain::flag};

/// The kind of completion for which a CQ is armed. Arming never narrows an earlier request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Notify {
    /// A solicited completion, or one with an error (`IB_CQ_SOLICITED`).
    Solicited,
    /// Any completion (`IB_CQ_NEXT_COMP`).
    Any,
}

/// The attributes of a new CQ, from `struct ib_cq_init_attr`.
pub(crate) struct CqInitAttr {
    pub(crate) entries: u32,
    /// If set, a CQE that finds the CQ full is dropped without an error.
    pub(crate) ignores_overrun: bool,
}

/// A work completion: `struct ib_wc`.
pub(crate) struct Wc {
    pub(crate) wr_id: u64,
    /// The `enum ib_wc_status`.
    pub(crate) status: u32,
    pub(crate) vendor_err: u32,
    /// The `enum ib_wc_opcode`.
    pub(crate) opcode: u32,
    pub(crate) byte_len: u32,
    pub(crate) immediate: Option<[u8; 4]>,
    pub(crate) invalidated_rkey: Option<u32>,
    pub(crate) src_qp: u32,
    pub(crate) pkey_index: u16,
    pub(crate) has_grh: bool,
    pub(crate) checksums_good: bool,
    pub(crate) port: u8,
    pub(crate) slid: u16,
    pub(crate) sl: u8,
    pub(crate) path_bits: u8,
    pub(crate) vlan: Option<u16>,
    /// The IP version of the header that takes the GRH's place on RoCE.
    pub(crate) family: Option<Family>,
}

/// The array of `struct ib_wc` that a kernel client passes to `poll_cq`.
pub(crate) struct WcArray<'a> {
    unused: core::slice::IterMut<'a, MaybeUninit<bindings::ib_wc>>,
}

pub(super) struct CqState<D: Driver> {
    pub(super) cq: D::Cq,
    dispatcher: Owner<Dispatcher>,
    mmap_entries: Pin<KBox<Mutex<MmapEntries>>>,
}

pub(super) type CqObject<D> = Object<bindings::ib_cq, CqState<D>>;

impl WcArray<'_> {
    pub(crate) fn has_room(&self) -> bool {
        self.unused.len() != 0
    }

    /// Adds a work completion of the QP behind `qp`, unless that QP has been destroyed.
    pub(crate) fn push(&mut self, wc: &Wc, qp: &Upcalls) {
        let Some((qp, slot)) = qp.qp().and_then(|qp| Some((qp, self.unused.next()?))) else {
            return;
        };
        let flags = flag(wc.immediate.is_some(), bindings::IB_WC_WITH_IMM)
            | flag(wc.has_grh, bindings::IB_WC_GRH)
            | flag(wc.checksums_good, bindings::IB_WC_IP_CSUM_OK)
            | flag(wc.family.is_some(), bindings::IB_WC_WITH_NETWORK_HDR_TYPE)
            | flag(
                wc.invalidated_rkey.is_some(),
                bindings::IB_WC_WITH_INVALIDATE,
            )
            | flag(wc.vlan.is_some(), bindings::IB_WC_WITH_VLAN);
        let ex = wc.immediate.map(u32::from_ne_bytes).or(wc.invalidated_rkey);
        slot.write(bindings::ib_wc {
            __bindgen_anon_1: bindings::ib_wc__bindgen_ty_1 {
                wr_id: ManuallyDrop::new(wc.wr_id),
            },
            status: wc.status,
            opcode: wc.opcode,
            vendor_err: wc.vendor_err,
            byte_len: wc.byte_len,
            qp,
            ex: bindings::ib_wc__bindgen_ty_2 {
                imm_data: ManuallyDrop::new(ex.unwrap_or(0)),
            },
            src_qp: wc.src_qp,
            slid: wc.slid.into(),
            wc_flags: flags as c_int,
            pkey_index: wc.pkey_index,
            sl: wc.sl,
            dlid_path_bits: wc.path_bits,
            port_num: wc.port.into(),
            smac: [0; 6],
            vlan_id: wc.vlan.unwrap_or(0),
            network_hdr_type: wc.family.map_or(0, |family| match family {
                Family::Ipv4 => bindings::RDMA_NETWORK_IPV4 as u8,
                Family::Ipv6 => bindings::RDMA_NETWORK_IPV6 as u8,
            }),
        });
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as `create_cq` of a device of `D`.
pub(super) unsafe extern "C" fn create<D: Driver>(
    raw: *mut bindings::ib_cq,
    init: *const bindings::ib_cq_init_attr,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: The core passes a new CQ with its device set, and attributes for this verb.
    let (driver, init) = unsafe { (&**device::driver::<D>((*raw).device), &*init) };
    // SAFETY: `bundle` is this verb's, or null for a kernel client.
    let mut user = unsafe { UserCall::new(bindings::softib_driver_udata(bundle)) };
    let caller = Caller::new(user.is_some());
    verb(driver, c_str!("create_cq"), Subject::Caller(caller), || {
        Argument::CreateFlags.reject(init.flags & !bindings::IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN)?;
        let last = kernel::cpu::nr_cpu_ids().saturating_sub(1);
        Argument::CompVector.at_most(init.comp_vector, last)?;
        let request = CqInitAttr {
            entries: init.cqe,
            ignores_overrun: init.flags != 0,
        };
        // For user space the handler only wakes a process, which any CPU can do equally well.
        let cpu = user.is_none().then_some(init.comp_vector);
        // SAFETY: `dispatcher` is dropped in this verb or in `destroy_cq`, while the CQ is still
        // allocated.
        let (dispatcher, upcalls) = unsafe { Dispatcher::new(Target::Cq(raw), cpu) }?;
        let cq = driver.create_cq(request, upcalls, user.as_mut())?;
        let state = CqState::<D> {
            cq,
            dispatcher,
            mmap_entries: UserCall::into_resizable_mmap_entries(user)?,
        };
        // SAFETY: This is the CQ's create verb, and the core has allocated `size_ib_cq` bytes.
        unsafe {
            (*raw).cqe = state.cq.capacity() as c_int;
            Ok(CqObject::<D>::attach(raw, state, GFP_KERNEL_ACCOUNT)?)
        }
    })
}

/// Stops all calls of the CQ's handlers.
///
/// The core cancels a CQ's polling work before it destroys the CQ, and a late call would queue that
/// work again.
///
/// # Safety
///
/// Only the RDMA core may call this, as `pre_destroy_cq` of a device of `D`.
pub(super) unsafe extern "C" fn pre_destroy<D: Driver>(raw: *mut bindings::ib_cq) -> c_int {
    // SAFETY: The CQ is alive.
    unsafe { CqObject::<D>::state(raw) }.dispatcher.close();
    0
}

/// # Safety
///
/// Only the RDMA core may call this, as `destroy_cq` of a device of `D`.
pub(super) unsafe extern "C" fn destroy<D: Driver>(
    raw: *mut bindings::ib_cq,
    _data: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: `create` attached the state, and this is the CQ's destroy verb.
    unsafe { CqObject::<D>::detach(raw) }
}

/// # Safety
///
/// Only the RDMA core may call this, as `poll_cq` of a device of `D`.
pub(super) unsafe extern "C" fn poll<D: Driver>(
    raw: *mut bindings::ib_cq,
    room: c_int,
    array: *mut bindings::ib_wc,
) -> c_int {
    let Ok(room @ 1..) = usize::try_from(room) else {
        return 0;
    };
    // SAFETY: The caller gives us an array of `room` entries to write.
    let unused = unsafe { core::slice::from_raw_parts_mut(array.cast(), room) }.iter_mut();
    let mut array = WcArray { unused };
    // SAFETY: The CQ is alive.
    unsafe { CqObject::<D>::state(raw) }.cq.poll(&mut array);
    room.saturating_sub(array.unused.len()) as c_int
}

/// # Safety
///
/// Only the RDMA core may call this, as `req_notify_cq` of a device of `D`.
pub(super) unsafe extern "C" fn arm<D: Driver>(
    raw: *mut bindings::ib_cq,
    flags: bindings::ib_cq_notify_flags,
) -> c_int {
    let notify = match flags & bindings::IB_CQ_SOLICITED_MASK {
        bindings::IB_CQ_SOLICITED => Notify::Solicited,
        _ => Notify::Any,
    };
    // Missed completions raise an event instead of a positive return value, which would make IPoIB
    // misuse NAPI.
    let catch_up = flags & bindings::IB_CQ_REPORT_MISSED_EVENTS != 0;
    // SAFETY: The CQ is alive.
    unsafe { CqObject::<D>::state(raw) }
        .cq
        .arm(notify, catch_up);
    0
}

/// # Safety
///
/// Only the RDMA core may call this, as `resize_user_cq` of a device of `D`.
pub(super) unsafe extern "C" fn resize<D: Driver>(
    raw: *mut bindings::ib_cq,
    entries: CqSize,
    data: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The CQ is alive, and so is its device.
    let driver = unsafe { &**device::driver::<D>((*raw).device) };
    // SAFETY: The CQ is alive, and `data` is null or this verb's user data.
    let (state, user) = unsafe { (CqObject::<D>::state(raw), UserCall::new(data)) };
    let caller = Caller::new(user.is_some());
    let resize = |user: Option<&mut UserCall<'_>>| {
        let user = user.ok_or(Objection::Invalid(Argument::Cq, 0))?;
        driver.resize_cq(&state.cq, i64::from(entries) as u32, user)?;
        // SAFETY: The CQ is alive, and the mutex of `mmap_entries` excludes another resize.
        unsafe { (*raw).cqe = state.cq.capacity() as c_int };
        Ok(())
    };
    verb(driver, c_str!("resize_cq"), Subject::Caller(caller), || {
        UserCall::resize(user, &state.mmap_entries, resize)
    })
}
