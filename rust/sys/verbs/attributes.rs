// SPDX-License-Identifier: GPL-2.0

//! Device attributes: `query_device`, `modify_device` and `get_dev_fw_str`.

use kernel::prelude::*;

use super::{device, Driver};
use crate::sys::{
    bindings,
    compat::{DeviceLimit, EOPNOTSUPP},
    region::MIN_PAGE_SIZE,
};

/// The values for the capability fields of [`DeviceAttr`].
pub(crate) mod capability {
    pub(crate) use crate::sys::bindings::{
        IB_ATOMIC_HCA, IB_DEVICE_ATOMIC_WRITE, IB_DEVICE_AUTO_PATH_MIG, IB_DEVICE_BAD_PKEY_CNTR,
        IB_DEVICE_BAD_QKEY_CNTR, IB_DEVICE_CURR_QP_STATE_MOD, IB_DEVICE_FLUSH_GLOBAL,
        IB_DEVICE_FLUSH_PERSISTENT, IB_DEVICE_MEM_MGT_EXTENSIONS, IB_DEVICE_MEM_WINDOW,
        IB_DEVICE_MEM_WINDOW_TYPE_2B, IB_DEVICE_PORT_ACTIVE_EVENT, IB_DEVICE_RC_RNR_NAK_GEN,
        IB_DEVICE_SRQ_RESIZE, IB_DEVICE_SYS_IMAGE_GUID, IB_DEVICE_UD_IP_CSUM,
        IB_ODP_SUPPORT_ATOMIC, IB_ODP_SUPPORT_ATOMIC_WRITE, IB_ODP_SUPPORT_FLUSH,
        IB_ODP_SUPPORT_READ, IB_ODP_SUPPORT_RECV, IB_ODP_SUPPORT_SEND, IB_ODP_SUPPORT_SRQ_RECV,
        IB_ODP_SUPPORT_WRITE,
    };
}

/// A node description, padded with NULs.
pub(crate) type NodeDescription = [u8; bindings::IB_DEVICE_NODE_DESC_MAX as usize];

/// The capabilities and limits that `query_device` reports in `struct ib_device_attr`.
pub(crate) struct DeviceAttr {
    pub(crate) vendor_id: u32,
    pub(crate) sys_image_guid: u64,
    /// The bits of `enum ib_device_cap_flags`.
    pub(crate) device_cap_flags: u64,
    /// The `enum ib_atomic_cap`.
    pub(crate) atomic_cap: u32,
    /// The operations of RC, UC and UD that work on ODP MRs. Without them, the core refuses such
    /// MRs.
    pub(crate) odp_caps: Option<[u32; 3]>,
    /// An ODP MR may cover a whole address space.
    pub(crate) implicit_odp: bool,
    pub(crate) local_ca_ack_delay: u8,
    pub(crate) max_pkeys: u16,
    /// Pages in one fast-registration MR.
    pub(crate) fast_reg_pages: u32,
    pub(crate) max_mr_size: u64,
    pub(crate) max_pd: u32,
    pub(crate) max_ah: u32,
    pub(crate) max_mr: u32,
    pub(crate) max_mw: u32,
    pub(crate) max_cq: u32,
    pub(crate) max_srq: u32,
    pub(crate) max_qp: u32,
    pub(crate) max_qp_wr: u32,
    pub(crate) max_send_sge: u32,
    pub(crate) max_recv_sge: u32,
    pub(crate) max_sge_rd: u32,
    pub(crate) max_qp_rd_atom: u32,
    pub(crate) max_qp_init_rd_atom: u32,
    pub(crate) max_cqe: u32,
    pub(crate) max_srq_wr: u32,
    pub(crate) max_srq_sge: u32,
    pub(crate) max_mcast_grp: u32,
    pub(crate) max_mcast_qp_attach: u32,
}

/// # Safety
///
/// Only the RDMA core may call this, as `query_device` of a device of `D`.
pub(super) unsafe extern "C" fn query<D: Driver>(
    raw: *mut bindings::ib_device,
    attributes: *mut bindings::ib_device_attr,
    _data: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The device is alive, and `attributes` is ours to write. Zeros are a valid
    // `ib_device_attr`.
    let (driver, to) = unsafe {
        attributes.write_bytes(0, 1);
        (device::driver::<D>(raw), &mut *attributes)
    };
    let from = driver.attributes();
    to.sys_image_guid = from.sys_image_guid.to_be();
    to.vendor_id = from.vendor_id;
    to.device_cap_flags = from.device_cap_flags;
    // What `rdma link add` has made, `rdma link delete` may remove.
    to.kernel_cap_flags = bindings::IBK_ALLOW_USER_UNREG.into();
    if let Some(odp_caps) = from.odp_caps {
        to.kernel_cap_flags |= u64::from(bindings::IBK_ON_DEMAND_PAGING);
        to.odp_caps.general_caps = bindings::IB_ODP_SUPPORT.into();
        if from.implicit_odp {
            to.odp_caps.general_caps |= u64::from(bindings::IB_ODP_SUPPORT_IMPLICIT);
        }
        let caps = &mut to.odp_caps.per_transport_caps;
        [caps.rc_odp_caps, caps.uc_odp_caps, caps.ud_odp_caps] = odp_caps;
    }
    to.atomic_cap = from.atomic_cap;
    to.local_ca_ack_delay = from.local_ca_ack_delay;
    to.max_pkeys = from.max_pkeys;
    to.max_mr_size = from.max_mr_size;
    to.page_size_cap = u64::from(MIN_PAGE_SIZE).wrapping_neg();
    to.max_fast_reg_page_list_len = from.fast_reg_pages;
    macro_rules! copy_limits {
        ($($name:ident)*) => { $(to.$name = from.$name as DeviceLimit;)* };
    }
    copy_limits! {
        max_pd max_ah max_mr max_mw max_cq max_cqe max_srq max_srq_wr max_srq_sge
        max_qp max_qp_wr max_send_sge max_recv_sge max_sge_rd max_qp_rd_atom max_qp_init_rd_atom
        max_mcast_grp max_mcast_qp_attach
    }
    to.max_total_mcast_qp_attach = to.max_mcast_grp.saturating_mul(to.max_mcast_qp_attach);
    to.max_res_rd_atom = to.max_qp_rd_atom.saturating_mul(to.max_qp);
    0
}

/// # Safety
///
/// Only the RDMA core may call this, as `modify_device` of a device of `D`.
pub(super) unsafe extern "C" fn modify<D: Driver>(
    raw: *mut bindings::ib_device,
    mask: c_int,
    change: *mut bindings::ib_device_modify,
) -> c_int {
    if mask != bindings::IB_DEVICE_MODIFY_NODE_DESC as c_int {
        return EOPNOTSUPP.to_errno();
    }
    // SAFETY: The device and `change` are alive during the call.
    unsafe {
        let description = (*change).node_desc;
        store_description(raw, &description);
        device::driver::<D>(raw).description_changed(&description);
    }
    0
}

/// Sets the device's `node_desc`.
///
/// # Safety
///
/// `raw` is an allocated device.
pub(super) unsafe fn store_description(
    raw: *mut bindings::ib_device,
    description: &NodeDescription,
) {
    // SAFETY: `node_desc` is as long as `description`. Its readers take no lock, which a copy in C
    // tolerates.
    unsafe {
        bindings::softib_copy(
            (&raw mut (*raw).node_desc).cast(),
            description.as_ptr().cast(),
            description.len(),
        )
    };
}

/// # Safety
///
/// Only the RDMA core may call this, as `get_dev_fw_str`.
pub(super) unsafe extern "C" fn firmware_version<D: Driver>(
    _raw: *mut bindings::ib_device,
    text: *mut c_char,
) {
    const { assert!(D::FIRMWARE.to_bytes_with_nul().len() <= bindings::IB_FW_VERSION_NAME_MAX as usize) };
    let bytes = D::FIRMWARE.to_bytes_with_nul();
    // SAFETY: The core's buffer has `IB_FW_VERSION_NAME_MAX` bytes.
    unsafe { text.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
}
