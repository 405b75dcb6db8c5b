// SPDX-License-Identifier: GPL-2.0

//! Queue pairs (QPs): creating, modifying, querying and destroying them.

use core::ptr::NonNull;

use kernel::{c_str, prelude::*};

use super::{
    cq::CqObject,
    device,
    memory::PdObject,
    object::Object,
    refusal::{client, verb},
    srq::SrqObject,
    upcall::{Dispatcher, Target},
    user::MmapEntries,
    AddressVector, Argument, Caller, Driver, ModifyQp, Numbered, Objection, QpAttr, QueuePair,
    Subject, UserCall,
};
use crate::sys::{bindings, owner::Owner};

/// The supported values of `enum ib_qp_type`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum QpType {
    Rc,
    Uc,
    Ud,
    /// QP0 of the port with this number.
    Smi(u8),
    /// QP1 of the port with this number.
    Gsi(u8),
}

/// The sizes of a QP's send and receive queues.
pub(crate) type QpCap = bindings::ib_qp_cap;

/// The attributes of a new QP, from `struct ib_qp_init_attr`.
pub(crate) struct QpInitAttr<'a, D: Driver> {
    pub(crate) kind: QpType,
    pub(crate) pd: &'a D::Pd,
    pub(crate) send_cq: &'a D::Cq,
    pub(crate) receive_cq: &'a D::Cq,
    pub(crate) srq: Option<&'a D::Srq>,
    /// The minimum capacity. The driver may provide more.
    pub(crate) capacity: QpCap,
    pub(crate) signal_all: bool,
    /// The module name of the kernel client that creates the QP.
    pub(crate) client: Option<&'a CStr>,
}

/// The state and attributes of a QP, which `query_qp` reports in `struct ib_qp_attr`.
pub(crate) struct QpDescription {
    pub(crate) attr: QpAttr,
    pub(crate) draining: bool,
    pub(crate) capacity: QpCap,
    pub(crate) signal_all: bool,
    pub(crate) address: Option<AddressVector>,
    pub(crate) alt_address: Option<AddressVector>,
}

pub(super) struct QpEntry<D: Driver> {
    pub(super) qp: D::Qp,
    _dispatcher: Owner<Dispatcher>,
    _mmap_entries: MmapEntries,
}

pub(super) type QpObject<D> = Object<bindings::ib_qp, QpEntry<D>>;

/// # Safety
///
/// Only the RDMA core may call this, as `create_qp` of a device of `D`.
pub(super) unsafe extern "C" fn create<D: Driver>(
    raw: *mut bindings::ib_qp,
    init: *mut bindings::ib_qp_init_attr,
    data: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core passes a new QP with its device set, and `init` is ours during the verb.
    let (device, init) = unsafe { (device::state::<D>((*raw).device), &mut *init) };
    // SAFETY: `data` is null or this verb's user data.
    let mut user = unsafe { UserCall::new(data) };
    // SAFETY: The PD is live and of the same device. Only a type of QP that we refuse has none.
    let pd = unsafe { NonNull::new((*raw).pd).map(|pd| &**PdObject::<D>::state(pd.as_ptr())) };
    let caller = Subject::Caller(Caller::new(user.is_some()));
    let subject = pd.map_or(caller, Subject::Pd);
    verb(&*device.driver, c_str!("create_qp"), subject, || {
        let unsupported = Objection::Unsupported(Argument::QpType, init.qp_type.into());
        let kind = match init.qp_type {
            bindings::IB_QPT_RC => QpType::Rc,
            bindings::IB_QPT_UC => QpType::Uc,
            bindings::IB_QPT_UD => QpType::Ud,
            bindings::IB_QPT_SMI => QpType::Smi(init.port_num as u8),
            bindings::IB_QPT_GSI => QpType::Gsi(init.port_num as u8),
            _ => Err(unsupported)?,
        };
        let pd = pd.ok_or(unsupported)?;
        if init.create_flags != 0 || !init.rwq_ind_tbl.is_null() {
            let flags = init.create_flags.into();
            Err(Objection::Unsupported(Argument::CreateFlags, flags))?;
        }
        if init.send_cq.is_null() || init.recv_cq.is_null() {
            Err(Objection::Invalid(Argument::Cq, 0))?;
        }
        let request = QpInitAttr {
            kind,
            pd,
            // SAFETY: The core passes a live CQ of the same device.
            send_cq: unsafe { &CqObject::<D>::state(init.send_cq).cq },
            // SAFETY: The core passes a live CQ of the same device.
            receive_cq: unsafe { &CqObject::<D>::state(init.recv_cq).cq },
            srq: NonNull::new(init.srq).map(|srq| {
                // SAFETY: The core passes a live SRQ of the same device.
                unsafe { &SrqObject::<D>::state(srq.as_ptr()).srq }
            }),
            capacity: init.cap,
            signal_all: init.sq_sig_type == bindings::IB_SIGNAL_ALL_WR,
            // SAFETY: The core has named the QP's creator before this verb.
            client: unsafe { client(&raw const (*raw).res) },
        };

        // SAFETY: `dispatcher` is dropped in this verb or in `destroy_qp`, while the QP is still
        // allocated.
        let (dispatcher, upcalls) = unsafe { Dispatcher::new(Target::Qp(raw), None) }?;
        let qp = device.driver.create_qp(request, upcalls, user.as_mut())?;
        init.cap = qp.query_attr().capacity;
        // SAFETY: This is the QP's create verb, and the core has allocated `size_ib_qp` bytes.
        // `destroy` calls the `forget` that `note` requires.
        unsafe {
            (*raw).qp_num = qp.number();
            let entry = QpEntry {
                qp,
                _dispatcher: dispatcher,
                _mmap_entries: UserCall::into_mmap_entries(user),
            };
            QpObject::<D>::attach(raw, entry, GFP_KERNEL_ACCOUNT)?;
            device.agents.note(init);
        }
        Ok(())
    })
}

/// Returns the driver of a QP, and its state of the QP.
///
/// # Safety
///
/// `raw` is a QP of a device of `D`, and is not destroyed during `'a`.
#[inline(always)]
pub(super) unsafe fn parts<'a, D: Driver>(raw: *mut bindings::ib_qp) -> (&'a D, &'a D::Qp) {
    // SAFETY: By the safety requirements the QP is alive.
    let (device, state) = unsafe { ((*raw).device, QpObject::<D>::state(raw)) };
    // SAFETY: A device outlives its QPs.
    (unsafe { device::driver::<D>(device) }, &state.qp)
}

/// # Safety
///
/// Only the RDMA core may call this, as `modify_qp` of a device of `D`.
pub(super) unsafe extern "C" fn modify<D: Driver>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_attr,
    mask: c_int,
    _data: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The QP is alive.
    let (driver, qp) = unsafe { parts::<D>(raw) };
    verb(driver, c_str!("modify_qp"), Subject::Qp(qp), || {
        // SAFETY: The QP is alive, and `attributes` and `mask` are this verb's arguments.
        qp.modify(&unsafe { ModifyQp::new((*raw).qp_type, &*attributes, mask as u32) }?)
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as `query_qp` of a device of `D`.
pub(super) unsafe extern "C" fn query<D: Driver>(
    raw: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_attr,
    _mask: c_int,
    init: *mut bindings::ib_qp_init_attr,
) -> c_int {
    // SAFETY: The QP is alive, and both structures are ours to write. Zeros are valid for both.
    let (to, init) = unsafe {
        attributes.write_bytes(0, 1);
        init.write_bytes(0, 1);
        (*init).qp_type = (*raw).qp_type;
        (*init).qp_context = (*raw).qp_context;
        (*init).srq = (*raw).srq;
        ((*init).send_cq, (*init).recv_cq) = ((*raw).send_cq, (*raw).recv_cq);
        (&mut *attributes, &mut *init)
    };
    // SAFETY: The QP is alive.
    let description = unsafe { QpObject::<D>::state(raw) }.qp.query_attr();
    description.attr.write(to);
    to.sq_draining = description.draining.into();
    init.port_num = to.port_num;
    init.sq_sig_type = match description.signal_all {
        true => bindings::IB_SIGNAL_ALL_WR,
        false => bindings::IB_SIGNAL_REQ_WR,
    };
    (init.cap, to.cap) = (description.capacity, description.capacity);
    if let Some(address) = description.address {
        address.write(&mut to.ah_attr);
    }
    if let Some(address) = description.alt_address {
        address.write(&mut to.alt_ah_attr);
    }
    0
}

/// # Safety
///
/// Only the RDMA core may call this, as `destroy_qp` of a device of `D`.
pub(super) unsafe extern "C" fn destroy<D: Driver>(
    raw: *mut bindings::ib_qp,
    _data: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: `create` attached the state, this is the QP's destroy verb, and the device outlives
    // its QPs.
    unsafe {
        device::state::<D>((*raw).device).agents.forget(raw);
        QpObject::<D>::detach(raw)
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as `attach_mcast` of a device of `D`.
pub(super) unsafe extern "C" fn attach<D: Driver>(
    raw: *mut bindings::ib_qp,
    group: *mut bindings::ib_gid,
    _lid: u16,
) -> c_int {
    // SAFETY: The QP is alive, and the GID is plain bytes that are valid during the verb.
    let ((driver, qp), group) = unsafe { (parts::<D>(raw), *(*group).raw) };
    verb(driver, c_str!("attach_mcast"), Subject::Qp(qp), || {
        qp.attach(group.into())
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as `detach_mcast` of a device of `D`.
pub(super) unsafe extern "C" fn detach<D: Driver>(
    raw: *mut bindings::ib_qp,
    group: *mut bindings::ib_gid,
    _lid: u16,
) -> c_int {
    // SAFETY: The QP is alive, and the GID is plain bytes that are valid during the verb.
    let ((driver, qp), group) = unsafe { (parts::<D>(raw), *(*group).raw) };
    verb(driver, c_str!("detach_mcast"), Subject::Qp(qp), || {
        qp.detach(group.into())
    })
}
