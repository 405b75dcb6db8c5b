// SPDX-License-Identifier: GPL-2.0

//! The attributes of `modify_qp` and `query_qp`: `struct ib_qp_attr` and its mask.

use kernel::prelude::*;

use super::{AddressVector, Argument, Objection};
use crate::sys::{
    bindings,
    net::{HeldNetDevice, NetDevice},
};

macro_rules! qp_attr {
    ($($field:ident: $type:ty = $bit:ident,)*) => {
        /// The numbers in `struct ib_qp_attr`. A field is `None` unless the mask selects it. No
        /// value has been checked for its range.
        #[derive(Default)]
        pub(crate) struct QpAttr {
            $(pub(crate) $field: Option<$type>,)*
        }

        impl QpAttr {
            fn read(raw: &bindings::ib_qp_attr, mask: u32) -> Self {
                Self { $($field: (mask & bindings::$bit != 0).then_some(raw.$field),)* }
            }

            pub(super) fn write(&self, raw: &mut bindings::ib_qp_attr) {
                $(raw.$field = self.$field.unwrap_or_default();)*
            }
        }
    };
}

qp_attr! {
    qp_state: u32 = IB_QP_STATE,
    cur_qp_state: u32 = IB_QP_CUR_STATE,
    en_sqd_async_notify: u8 = IB_QP_EN_SQD_ASYNC_NOTIFY,
    qp_access_flags: c_int = IB_QP_ACCESS_FLAGS,
    pkey_index: u16 = IB_QP_PKEY_INDEX,
    port_num: u32 = IB_QP_PORT,
    qkey: u32 = IB_QP_QKEY,
    path_mtu: u32 = IB_QP_PATH_MTU,
    timeout: u8 = IB_QP_TIMEOUT,
    retry_cnt: u8 = IB_QP_RETRY_CNT,
    rnr_retry: u8 = IB_QP_RNR_RETRY,
    rq_psn: u32 = IB_QP_RQ_PSN,
    max_rd_atomic: u8 = IB_QP_MAX_QP_RD_ATOMIC,
    min_rnr_timer: u8 = IB_QP_MIN_RNR_TIMER,
    sq_psn: u32 = IB_QP_SQ_PSN,
    max_dest_rd_atomic: u8 = IB_QP_MAX_DEST_RD_ATOMIC,
    path_mig_state: u32 = IB_QP_PATH_MIG_STATE,
    dest_qp_num: u32 = IB_QP_DEST_QPN,
    alt_port_num: u32 = IB_QP_ALT_PATH,
    alt_pkey_index: u16 = IB_QP_ALT_PATH,
    alt_timeout: u8 = IB_QP_ALT_PATH,
}

/// Each set of attributes that some transition requires (IBA 11.2.4.2), the smaller ones first.
const REQUIRED: [u32; 9] = {
    use bindings::*;
    const PATH: u32 = IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN;
    const RETRIES: u32 = IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY;
    [
        0,
        IB_QP_SQ_PSN,
        IB_QP_PKEY_INDEX | IB_QP_QKEY,
        IB_QP_PKEY_INDEX | IB_QP_PORT,
        IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_QKEY,
        IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS,
        PATH,
        PATH | IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER,
        RETRIES | IB_QP_SQ_PSN | IB_QP_MAX_QP_RD_ATOMIC,
    ]
};

/// What the specification has against a `modify_qp`.
pub(crate) enum BadModify {
    /// No transition leads from the one state to the other.
    Transition,
    /// The mask lacks these bits.
    Missing(u32),
    /// The mask must not have these bits.
    Excess(u32),
}

/// The arguments of a `modify_qp`.
pub(crate) struct ModifyQp {
    pub(crate) attr: QpAttr,
    address: Option<(AddressVector, Option<HeldNetDevice>)>,
    /// The alternate path's address vector. The core allows one only on InfiniBand, so it has no
    /// netdev.
    pub(crate) alt_address: Option<AddressVector>,
    /// The type of a QP that exists, which is therefore below `IB_QPT_MAX`.
    kind: bindings::ib_qp_type,
    mask: u32,
}

impl ModifyQp {
    /// Refuses attributes beyond the standard ones.
    ///
    /// # Safety
    ///
    /// `raw` and `mask` are the arguments of a `modify_qp` for a QP whose type is `kind`.
    pub(super) unsafe fn new(
        kind: bindings::ib_qp_type,
        raw: &bindings::ib_qp_attr,
        mask: u32,
    ) -> Result<Self, Objection> {
        Argument::AttrMask.reject(mask & !bindings::IB_QP_ATTR_STANDARD_BITS)?;
        // SAFETY: With `IB_QP_AV` set, the core has checked the address vector and filled in its
        // `sgid_attr`.
        let read = || unsafe { AddressVector::read(&raw.ah_attr) };
        // SAFETY: With `IB_QP_ALT_PATH` set, it has done the same for the alternate path.
        let read_alt = || unsafe { AddressVector::read(&raw.alt_ah_attr) }.map(|read| read.0);
        Ok(Self {
            attr: QpAttr::read(raw, mask),
            address: (mask & bindings::IB_QP_AV != 0).then(read).transpose()?,
            alt_address: (mask & bindings::IB_QP_ALT_PATH != 0)
                .then(read_alt)
                .transpose()?,
            kind,
            mask,
        })
    }

    /// Checks that the specification lets a QP move between two values of `enum ib_qp_state`, with
    /// the attributes that the mask selects.
    pub(crate) fn check(&self, current: u32, next: u32) -> Result<(), BadModify> {
        let is_ok = |mask| {
            current.max(next) <= bindings::IB_QPS_ERR
                // SAFETY: Both states and the type index the core's table within its bounds.
                && unsafe { bindings::ib_modify_qp_is_ok(current, next, self.kind, mask) }
        };
        if is_ok(self.mask) {
            return Ok(());
        }
        // The core keeps its table to itself, so the required attributes are found by trial.
        let required = REQUIRED.into_iter().find(|&mask| is_ok(mask));
        let required = required.ok_or(BadModify::Transition)?;
        if required & !self.mask != 0 {
            return Err(BadModify::Missing(required & !self.mask));
        }
        let bits = (0..u32::BITS).map(|bit| self.mask & (1 << bit));
        let excess = bits.filter(|bit| !is_ok(required | bit));
        Err(BadModify::Excess(excess.fold(0, |all, bit| all | bit)))
    }

    /// Returns the new address vector and, on RoCE, the netdev of its source GID.
    pub(crate) fn address(&self) -> Option<(&AddressVector, Option<&NetDevice>)> {
        let (address, netdev) = self.address.as_ref()?;
        Some((address, netdev.as_deref()))
    }
}
