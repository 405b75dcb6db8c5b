// SPDX-License-Identifier: GPL-2.0

//! The post verbs: the doorbell of user space, and the WRs of kernel clients.

use core::ptr::NonNull;

use kernel::{c_str, prelude::*};

use super::{
    address::AhObject, memory, qp, refusal::verb, srq::SrqObject, Argument, Driver, Numbered,
    Objection, QueuePair, SharedReceiveQueue, Subject,
};
use crate::sys::bindings;

const SGE_LEN: usize = size_of::<bindings::ib_sge>();

/// A kernel client's `struct ib_send_wr`, with the longer structure that it is a part of.
pub(crate) struct SendWr<'a> {
    pub(crate) wr_id: u64,
    /// The `enum ib_wr_opcode`, which suits the QP's type.
    pub(crate) opcode: u32,
    /// The bits of `enum ib_send_flags`.
    pub(crate) flags: u32,
    /// The immediate data or the rkey to invalidate, if the opcode has one.
    pub(crate) ex: u32,
    pub(crate) operands: Operands,
    pub(crate) payload: Payload<'a>,
}

/// The fields that follow a `struct ib_send_wr`.
pub(crate) enum Operands {
    None,
    /// `struct ib_rdma_wr`.
    Rdma {
        address: u64,
        rkey: u32,
    },
    /// `struct ib_atomic_wr`.
    Atomic {
        address: u64,
        compare_add: u64,
        swap: u64,
        rkey: u32,
    },
    /// `struct ib_ud_wr`, with the number of its AH.
    Ud {
        ah: u32,
        qp: u32,
        qkey: u32,
        pkey_index: u16,
    },
    /// `struct ib_reg_wr`, with the IOVA and the length of its MR.
    Reg {
        iova: u64,
        len: u64,
        key: u32,
        access: u32,
    },
}

/// The SGE list of a send WR.
///
/// # Invariants
///
/// If `is_inline` is set, the address of each SGE is a kernel pointer to as many readable bytes as
/// its length says.
#[derive(Clone, Copy, Default)]
pub(crate) struct Payload<'a> {
    sges: &'a [u8],
    is_inline: bool,
}

impl<'a> Payload<'a> {
    /// Returns the bytes of the `struct ib_sge` array, or `None` if the data is to be sent inline.
    pub(crate) fn sges(&self) -> Option<&'a [u8]> {
        (!self.is_inline).then_some(self.sges)
    }

    /// Copies inline data to `buffer`, and returns the copy.
    pub(crate) fn copy_inline<'b>(&self, buffer: &'b mut [u8]) -> Result<&'b [u8], Objection> {
        let most = buffer.len() as u64;
        let too_long = |len| Objection::Above(Argument::InlineData, len as u64, most);
        let mut len = 0usize;
        for sge in self.sges.chunks_exact(SGE_LEN).filter(|_| self.is_inline) {
            // SAFETY: The chunk has the size of an `ib_sge`, for which any bits are valid.
            let sge = unsafe { sge.as_ptr().cast::<bindings::ib_sge>().read_unaligned() };
            let end = len.saturating_add(sge.length as usize);
            let into = buffer.get_mut(len..end).ok_or(too_long(end))?;
            // SAFETY: By the invariant the SGE names as many readable bytes as `into` has.
            unsafe {
                bindings::softib_copy(
                    into.as_mut_ptr().cast(),
                    sge.addr as *const c_void,
                    into.len(),
                )
            };
            len = end;
        }
        buffer.get(..len).ok_or(too_long(len))
    }
}

/// Reads one field of a WR without making a reference to the WR.
///
/// A WR need not be aligned (those of `ib_isert` are not), and its other fields may be
/// uninitialised.
macro_rules! field {
    ($request:ident $(.$name:ident)+) => {
        (&raw const (*$request)$(.$name)+).read_unaligned()
    };
}

/// Returns the bytes of a WR's SGE list.
///
/// # Safety
///
/// `list` has `count` entries, and does not change during `'a`.
unsafe fn sges<'a>(list: *const bindings::ib_sge, count: c_int) -> Result<&'a [u8], Objection> {
    let negative = |_| Objection::Invalid(Argument::NumSge, count as u64);
    let count = usize::try_from(count).map_err(negative)?;
    Ok(match count.saturating_mul(SGE_LEN) {
        0 => &[],
        // SAFETY: By the safety requirements `list` has `count` entries that do not change during
        // `'a`, and an `ib_sge` has no padding.
        len => unsafe { core::slice::from_raw_parts(list.cast(), len) },
    })
}

/// Copies a `struct ib_send_wr` and its operands.
///
/// # Safety
///
/// `raw` is a kernel client's WR for a QP of `D` whose type is `kind`, and is valid during `'a`. So
/// it starts the longer structure that its opcode and that type call for.
unsafe fn send_wr<'a, D: Driver>(
    raw: *const bindings::ib_send_wr,
    kind: bindings::ib_qp_type,
) -> Result<SendWr<'a>, Objection> {
    use bindings::{
        ib_atomic_wr, ib_rdma_wr, ib_reg_wr, ib_ud_wr, IB_QPT_GSI, IB_QPT_RC, IB_QPT_UC,
        IB_SEND_INLINE, IB_WR_ATOMIC_CMP_AND_SWP, IB_WR_ATOMIC_FETCH_AND_ADD, IB_WR_LOCAL_INV,
        IB_WR_RDMA_READ, IB_WR_RDMA_WRITE, IB_WR_RDMA_WRITE_WITH_IMM, IB_WR_REG_MR, IB_WR_SEND,
        IB_WR_SEND_WITH_IMM, IB_WR_SEND_WITH_INV,
    };

    // SAFETY: By the safety requirements `raw` starts the structure that its opcode and `kind` call
    // for, and each arm reads only that one. The client keeps the MR or AH that its WR names alive.
    // Any bits are a valid `wr_id` and valid immediate data.
    unsafe {
        let (opcode, flags) = (field!(raw.opcode), field!(raw.send_flags) as u32);
        let (rdma, atomic) = (raw.cast::<ib_rdma_wr>(), raw.cast::<ib_atomic_wr>());
        let (ud, reg) = (raw.cast::<ib_ud_wr>(), raw.cast::<ib_reg_wr>());
        let operands = match opcode {
            IB_WR_SEND | IB_WR_SEND_WITH_IMM if !matches!(kind, IB_QPT_RC | IB_QPT_UC) => {
                let ah = NonNull::new(field!(ud.ah)).ok_or(Objection::Invalid(Argument::Ah, 0))?;
                Operands::Ud {
                    ah: AhObject::<D>::state(ah.as_ptr()).ah.number(),
                    qp: field!(ud.remote_qpn),
                    qkey: field!(ud.remote_qkey),
                    pkey_index: if kind == IB_QPT_GSI {
                        field!(ud.pkey_index)
                    } else {
                        0
                    },
                }
            }
            _ if !matches!(kind, IB_QPT_RC | IB_QPT_UC) => {
                return Err(Objection::Invalid(Argument::Opcode, opcode.into()))
            }
            IB_WR_SEND | IB_WR_SEND_WITH_IMM | IB_WR_SEND_WITH_INV | IB_WR_LOCAL_INV => {
                Operands::None
            }
            IB_WR_RDMA_WRITE | IB_WR_RDMA_WRITE_WITH_IMM | IB_WR_RDMA_READ => Operands::Rdma {
                address: field!(rdma.remote_addr),
                rkey: field!(rdma.rkey),
            },
            IB_WR_ATOMIC_CMP_AND_SWP | IB_WR_ATOMIC_FETCH_AND_ADD => Operands::Atomic {
                address: field!(atomic.remote_addr),
                compare_add: field!(atomic.compare_add),
                swap: if opcode == IB_WR_ATOMIC_CMP_AND_SWP {
                    field!(atomic.swap)
                } else {
                    0
                },
                rkey: field!(atomic.rkey),
            },
            // Clients change the MR's IOVA after they have mapped it, so it is read only here.
            IB_WR_REG_MR => Operands::Reg {
                iova: (*field!(reg.mr)).iova,
                len: (*field!(reg.mr)).length,
                key: field!(reg.key),
                access: field!(reg.access) as u32,
            },
            _ => return Err(Objection::Invalid(Argument::Opcode, opcode.into())),
        };
        let ex = match opcode {
            IB_WR_SEND_WITH_IMM | IB_WR_RDMA_WRITE_WITH_IMM => *field!(raw.ex.imm_data),
            IB_WR_SEND_WITH_INV | IB_WR_LOCAL_INV => *field!(raw.ex.invalidate_rkey),
            _ => 0,
        };
        let payload = match opcode {
            // Clients leave the SGE list of a local operation uninitialised.
            IB_WR_LOCAL_INV | IB_WR_REG_MR => Payload::default(),
            // INVARIANT: With `IB_SEND_INLINE`, the client's SGEs name kernel memory that may be
            // read during the verb.
            _ => Payload {
                sges: sges(field!(raw.sg_list), field!(raw.num_sge))?,
                is_inline: flags & IB_SEND_INLINE as u32 != 0,
            },
        };
        let wr_id = *field!(raw.__bindgen_anon_1.wr_id);
        Ok(SendWr {
            wr_id,
            opcode,
            flags,
            ex,
            operands,
            payload,
        })
    }
}

/// Posts each WR of a chain, and stores the first that fails in `failed`.
///
/// # Safety
///
/// `failed` is writable.
unsafe fn post_chain<W, E>(
    mut request: *const W,
    failed: *mut *const W,
    post: impl Fn(*const W) -> Result<*const W, E>,
) -> Result<(), E> {
    while !request.is_null() {
        match post(request) {
            Ok(next) => request = next,
            Err(error) => {
                // SAFETY: By the safety requirements `failed` is writable.
                unsafe { failed.write(request) };
                return Err(error);
            }
        }
    }
    Ok(())
}

/// # Safety
///
/// Only the RDMA core may call this, as `post_send` of a device of `D`.
pub(super) unsafe extern "C" fn send<D: Driver>(
    raw: *mut bindings::ib_qp,
    first: *const bindings::ib_send_wr,
    failed: *mut *const bindings::ib_send_wr,
) -> c_int {
    // SAFETY: The QP is alive.
    let (driver, qp) = unsafe { qp::parts::<D>(raw) };
    // SAFETY: The QP is alive, and both fields are set when it is created.
    let (kind, from_user) = unsafe { ((*raw).qp_type, !(*raw).uobject.is_null()) };
    let name = c_str!("post_send");
    if from_user && first.is_null() {
        return verb(driver, name, Subject::Qp(qp), || qp.ring_doorbell());
    }
    let post = |raw: *const bindings::ib_send_wr| {
        // User space posts through its ring.
        if from_user {
            Err(Objection::Unsupported(Argument::Opcode, 0))?;
        }
        // SAFETY: `raw` is a kernel client's WR, valid during the verb.
        let (request, next) = unsafe { (send_wr::<D>(raw, kind)?, field!(raw.next)) };
        qp.post_send(&request).map(|()| next.cast_const())
    };
    // SAFETY: The core always passes somewhere to store the failed WR.
    let result = verb(driver, name, Subject::Qp(qp), || unsafe {
        post_chain(first, failed, post)
    });
    if !from_user {
        qp.sends_posted();
    }
    result
}

/// # Safety
///
/// Only the RDMA core may call this, as `post_recv` of a device of `D`.
pub(super) unsafe extern "C" fn receive<D: Driver>(
    raw: *mut bindings::ib_qp,
    first: *const bindings::ib_recv_wr,
    failed: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: The QP is alive.
    let (driver, qp) = unsafe { qp::parts::<D>(raw) };
    // SAFETY: `first` and `failed` are the verb's arguments. They come from a kernel client, since
    // `uverbs_cmd_mask` keeps user space from this verb.
    verb(driver, c_str!("post_recv"), Subject::Qp(qp), || unsafe {
        post_receives(first, failed, |wr_id, sges| qp.post_receive(wr_id, sges))
    })
}

/// # Safety
///
/// Only the RDMA core may call this, as `post_srq_recv` of a device of `D`.
pub(super) unsafe extern "C" fn shared_receive<D: Driver>(
    raw: *mut bindings::ib_srq,
    first: *const bindings::ib_recv_wr,
    failed: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: The SRQ is alive, and so is its PD.
    let (driver, pd) = unsafe { memory::parts::<D>((*raw).pd) };
    // SAFETY: The SRQ is alive.
    let srq = unsafe { &SrqObject::<D>::state(raw).srq };
    // SAFETY: `first` and `failed` are the verb's arguments. They come from a kernel client, since
    // `uverbs_cmd_mask` keeps user space from this verb.
    let post = || unsafe { post_receives(first, failed, |wr_id, sges| srq.post(wr_id, sges)) };
    verb(driver, c_str!("post_srq_recv"), Subject::Pd(pd), post)
}

/// Passes each receive WR of a chain to `post`, and stores the first that fails in `failed`.
///
/// # Safety
///
/// `first` starts a kernel client's chain of WRs, and `failed` is writable.
unsafe fn post_receives<E: From<Objection>>(
    first: *const bindings::ib_recv_wr,
    failed: *mut *const bindings::ib_recv_wr,
    post: impl Fn(u64, &[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let post = |raw: *const bindings::ib_recv_wr| {
        // SAFETY: The WR and its SGE list are valid during the verb.
        let sges = unsafe { sges(field!(raw.sg_list), field!(raw.num_sge)) }?;
        // SAFETY: The WR is valid during the verb, and any bits are a valid `wr_id`.
        let (wr_id, next) = unsafe { (*field!(raw.__bindgen_anon_1.wr_id), field!(raw.next)) };
        post(wr_id, sges).map(|()| next.cast_const())
    };
    // SAFETY: By the safety requirements `failed` is writable.
    unsafe { post_chain(first, failed, post) }
}
