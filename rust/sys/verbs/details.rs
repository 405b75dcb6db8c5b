// SPDX-License-Identifier: GPL-2.0

//! Driver-specific QP attributes, which `rdma resource show qp -dd` prints.

use kernel::{
    error::{from_result, to_result},
    prelude::*,
};

use super::{qp::QpObject, Driver, QueuePair};
use crate::sys::{bindings, compat::EMSGSIZE};

/// The driver's attributes in a netlink message. Adding one fails once the message is full.
///
/// # Invariants
///
/// The pointer is to a netlink message that is ours to append to.
pub(crate) struct DriverDetails(*mut bindings::sk_buff);

impl DriverDetails {
    /// Appends a named integer.
    pub(crate) fn number(&mut self, name: &CStr, value: impl Into<u64>) -> Result {
        // SAFETY: By the invariant the message is ours, and the name ends with NUL.
        to_result(unsafe {
            bindings::rdma_nl_put_driver_u64(self.0, name.as_char_ptr(), value.into())
        })
    }

    /// Appends a named string.
    pub(crate) fn text(&mut self, name: &CStr, value: &core::ffi::CStr) -> Result {
        // SAFETY: By the invariant the message is ours, and both strings end with NUL.
        to_result(unsafe {
            bindings::rdma_nl_put_driver_string(
                self.0,
                name.as_char_ptr(),
                value.to_bytes_with_nul().as_ptr(),
            )
        })
    }
}

/// # Safety
///
/// Only the RDMA core may call this, as `fill_res_qp_entry` of a device of `D`.
pub(super) unsafe extern "C" fn of_qp<D: Driver>(
    message: *mut bindings::sk_buff,
    raw: *mut bindings::ib_qp,
) -> c_int {
    from_result(|| {
        // SAFETY: The core keeps the QP alive.
        let entry = unsafe { QpObject::<D>::state(raw) };
        // SAFETY: The message is ours to append to during the call.
        let nest = unsafe { bindings::softib_nla_nest_start(message) };
        if nest.is_null() {
            return Err(EMSGSIZE);
        }
        // After a failure the core discards the whole entry, so the nest needs no cancelling.
        entry.qp.fill_res_entry(&mut DriverDetails(message))?;
        // SAFETY: The nest was started in this message.
        unsafe { bindings::softib_nla_nest_end(message, nest) };
        Ok(0)
    })
}
