// SPDX-License-Identifier: GPL-2.0

//! Where the RDMA core's structures differ.

use kernel::prelude::*;

use crate::sys::bindings;

/// Whether the kernel tells of changes to a page table, without which there is no on-demand paging.
pub(in crate::sys) const HAS_PAGING: bool = cfg!(CONFIG_MMU_NOTIFIER);

/// The type of the limits in `ib_device_attr`.
#[cfg(has_unsigned_limits)]
pub(in crate::sys) type DeviceLimit = u32;
#[cfg(not(has_unsigned_limits))]
pub(in crate::sys) type DeviceLimit = i32;

/// The type in which a completion queue's new size is asked for.
#[cfg(has_resize_user_cq)]
pub(in crate::sys) type CqSize = c_uint;
#[cfg(not(has_resize_user_cq))]
pub(in crate::sys) type CqSize = c_int;

type ResizeCq =
    unsafe extern "C" fn(*mut bindings::ib_cq, CqSize, *mut bindings::ib_udata) -> c_int;

/// A table with no operation but the one that resizes a program's completion queue.
pub(in crate::sys) const fn device_ops_with(resize: ResizeCq) -> bindings::ib_device_ops {
    bindings::ib_device_ops {
        #[cfg(has_resize_user_cq)]
        resize_user_cq: Some(resize),
        #[cfg(not(has_resize_user_cq))]
        resize_cq: Some(resize),
        // SAFETY: The rest are integers and optional pointers, for which zeros are valid.
        ..unsafe { core::mem::zeroed() }
    }
}
